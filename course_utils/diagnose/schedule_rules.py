"""A ScheduleError's hundreds of lines, as one or two."""

import re

from tvm import s_tir

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.text_rules import first_match
from course_utils.ir.read_module import outline
from course_utils.report import Finding

# code, pattern, cause, next step; {step} is the primitive's name
_RULES = (
    (
        "reduction-loop-kind",
        r"cannot be fulfilled with regard to block .* not a data parallel",
        "`{step}` was applied to a reduction loop. Its iterations all add into one element, so "
        "they can't run at once.",
        "Apply it to a loop over the output's axes.",
    ),
    (
        "fuse-not-adjacent",
        r"can't be fused because the outer loop .* is not the parent",
        "`fuse` takes loops that lie directly inside one another, outermost first, and these do not.",
        "`reorder` them next to each other first, and list them in the order in which they nest.",
    ),
    (
        "split-too-small",
        r"product of factors is not larger than or equal to the extent",
        "The factors given to `split` multiply to less than the loop's extent.",
        "Write `None` for one factor, and TVM works it out.",
    ),
    (
        "inline-reduction",
        r"The block has init statement",
        "`{step}` was applied to a reduction. Only a block whose elements are each one expression "
        "can be inlined.",
        "Inline elementwise blocks; move a reduction with `compute_at`.",
    ),
    (
        "inline-output",
        r"is an output block",
        "`{step}` was applied to the block that writes the function's output, and no later block "
        "can take it in.",
        "A consumer moves towards its producer: see `reverse_compute_at` and `reverse_compute_inline`.",
    ),
    (
        "decompose-too-deep",
        r"expect the loop .* to be higher than all the loops related to reduce",
        "`decompose_reduction` was given a loop inside a reduction loop, where zeroing would wipe "
        "a half-made sum.",
        "Give it the outermost reduction loop, or a loop outside that.",
    ),
    (
        "reorder-not-one-nest",
        r"loops are not in a chain|not in a chain|multiple children|has more than one child",
        "`{step}` needs loops that form a single chain, but another block or loop lies between these.",
        "Rearrange loops before `decompose_reduction` or `compute_at` puts a second block among them.",
    ),
    (
        "loop-already-marked",
        r"can't be applied because the loop .* has annotation|has annotation or thread binding",
        "`{step}` was applied to a loop that is already annotated.",
        "Shape the loops first, and mark them afterwards.",
    ),
)


def schedule_error(raised: Raised) -> Finding | None:
    primitive = re.match(r"ScheduleError: An error occurred in the schedule primitive '(.*?)'", raised.text)
    if not primitive:
        return None
    step = primitive[1].replace("-", "_")
    reason = raised.text.rpartition("Error message: ")[2].removeprefix("ScheduleError: ")
    schedules = raised.values(s_tir.Schedule)
    sch = schedules[-1] if schedules else None

    if missing := re.match(r"Cannot find a block with the name: (\S+)", reason):
        kernels = outline(sch).kernels.values() if sch is not None else ()
        names = ", ".join(f"`{p.block.name}`" for kernel in kernels for p in kernel.blocks() if p.block.name)
        advice = f"The blocks at this point are {names}." if names else ""
        return Finding("no-such-block", f"There is no block named `{missing[1]}`.", advice=advice)
    decomposed = sch is not None and any(i.kind.name == "DecomposeReduction" for i in sch.trace.insts)
    if decomposed and re.search("compact dataflow|complete block|reduction block", reason):
        return Finding(
            "decompose-too-early",
            f"`{step}` came after `decompose_reduction`. With the init and the update in "
            "separate blocks, both "
            "writing one buffer, TVM can no longer prove that the iterations are independent.",
            advice=(
                f"Call `decompose_reduction` last, after `{step}`: the init block inherits the loops' kinds."
            ),
        )
    if finding := first_match(_RULES, reason, step=step):
        return finding
    first_line = re.sub(r"\s*(s_tir|tirx)\.\w+#\d+", "", reason.strip().partition("\n")[0])
    return Finding("schedule-refused", f"TVM refused `{step}`: {first_line[:300]}")
