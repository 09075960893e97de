"""Puts a ScheduleError's hundreds of lines, or what TVM raises about a GPU schedule, into one or two."""

import re

from tvm import s_tir

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.plain import tidied
from course_utils.diagnose.text_rules import first_match
from course_utils.ir.read_module import outline
from course_utils.report import Finding

# code, pattern, cause, next step; {step} is the primitive's name, and {block} the block that it was given
_RULES = (
    (
        "reader-elsewhere",
        r"requires all the consumer.*List of the consumer\(s\):\s*(.*?)\s*$",
        "`{step}` can move {block} only under a loop that holds every block that reads its result, and "
        "this loop does not hold {0}.",
        "Move {0} under that loop first, or choose a loop that is around it.",
    ),
    (
        "writer-elsewhere",
        r"requires all the producer.*List of the producer\(s\):\s*(.*?)\s*$",
        "`{step}` can move {block} only under a loop that holds every block whose result it reads, and "
        "this loop does not hold {0}.",
        "To move a block under a loop of its reader, use `compute_at`. Otherwise choose a loop around {0}.",
    ),
    (
        "inline-no-writer",
        r"only allowed to read a single buffer region|required to have only a single producer block",
        "`{step}` folds a block into the one block whose result it reads, which must be no reduction and "
        "have no other reader. There is no such block for {block}.",
        "To fold a block into its readers, use `compute_inline`.",
    ),
    (
        "not-a-reduction",
        r"The block (\S+) is not a reduction block - it violates condition #1",
        "`{step}` works on a sum that still has its `T.init`, and {0} has none.",
        "Give it the block that sums, or one of that block's loops, before any `decompose_reduction` of it.",
    ),
    (
        "two-writers",
        r"The buffer (\S+) is expected to be written by single block",
        "`{step}` needs a buffer that one block writes, and several write `{0}`, as after "
        "`decompose_reduction`.",
        "Call `{step}` earlier.",
    ),
    (
        "rfactor-too-late",
        r"required to have only one child block|rfactor is required to be `Serial`|first child block of the",
        "`{step}` needs plain loops that hold nothing but the sum.",
        "Call it straight after the `split`, before you mark a loop or move a block under one.",
    ),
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
        "Rearrange loops before `decompose_reduction` or `compute_at` puts a second block among them. A "
        "block that has moved has new loops of its own, the last of those that `get_loops` gives.",
    ),
    (
        "loop-already-marked",
        r"can't be applied because the loop .* has annotation|has annotation or thread binding",
        "`{step}` was applied to a loop that is already annotated.",
        "Shape the loops first, and mark them afterwards.",
    ),
    (
        "split-two-unknowns",
        r"Only one factor can be specified as -1",
        "`split` was given `None` for more than one factor, and TVM can work out only one.",
        "Give the others as numbers.",
    ),
    (
        "split-not-positive",
        r"constant factors are required to be positive.* is (-?\d+)",
        "One of the factors given to `split` is {0}, and each must be at least 1.",
        "If it comes from `//`, the divisor is larger than the loop.",
    ),
    (
        "loop-listed-twice",
        r"appears in the input array for multiple times",
        "`{step}` was given the same loop twice.",
        "List each loop once. Two names may have come to hold one loop.",
    ),
    (
        "buffer-index",
        r" has (\d+) (read|write) regions.*`buffer_index` is (-?\d+)",
        "`{step}` was asked for buffer {2}, and the block {1}s {0}, counted from 0.",
        "`show(sch, exact=True)` lists them in order, in `T.{1}s`.",
    ),
    (
        "attach-to-own-loop",
        r"loop not to be the ancestor of block",
        "`{step}` moves a block under a loop of another block in the same scope, and this loop is not one.",
        "Give it a loop of the block that reads, or writes, what this one writes, or reads.",
    ),
    (
        "rfactor-spatial",
        r"data parallel block iters touch this loop",
        "`rfactor` was given a loop that runs over the output, not over the terms of the sum.",
        "Split the reduction loop, and give it one of the parts.",
    ),
    (
        "decompose-other-loop",
        r"decompose_reduction is required to be an ancestor",
        "`decompose_reduction` was given a loop that is not around its block.",
        "Give it the block that sums, and one of that block's own loops.",
    ),
)


def schedule_error(raised: Raised) -> Finding | None:
    primitive = re.match(r"ScheduleError: An error occurred in the schedule primitive '(.*?)'", raised.text)
    if not primitive:
        return _loops_miscounted(raised)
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
    is_late = decomposed and step != "decompose_reduction"
    if is_late and re.search("compact dataflow|complete block|reduction block", reason):
        return Finding(
            "decompose-too-early",
            f"`{step}` came after `decompose_reduction`. With the init and the update in "
            "separate blocks, both "
            "writing one buffer, TVM can no longer prove that the iterations are independent.",
            advice=(f"Call `decompose_reduction` after `{step}`: the init block inherits the loops' kinds."),
        )
    if "compact dataflow" in reason:
        return _not_independent(step, raised.text, reason)
    # TVM calls the blocks by numbers, which it marks in the program that it prints.
    for mark, name in re.findall(r'(s_tir\.SBlock#\d+)\s+with \w+\.sblock\("(.*?)"', raised.text):
        reason = re.sub(rf"{re.escape(mark)}\b", f"`{name}`", reason)
    reason = reason.replace("``", "`, `")
    if finding := first_match(_RULES, reason, step=step, block=_given_block(raised, sch, step)):
        return finding
    first_line = reason.strip().partition("\n")[0]
    return Finding("schedule-refused", f"TVM refused `{step}`: {tidied(first_line)}")


def _given_block(raised: Raised, sch: s_tir.Schedule | None, step: str) -> str:
    block = raised.inside(step).get("block")
    if sch is not None and isinstance(block, s_tir.schedule.SBlockRV):
        block = sch.get(block).name_hint
    return f"`{block}`" if isinstance(block, str) else "the block"


def _loops_miscounted(raised: Raised) -> Finding | None:
    count = re.match(r"(too many|not enough) values to unpack \(expected (\d+)", raised.text)
    if not count or not re.search(r"= *\w+\.get_loops\([^()]*\)`$", raised.where):
        return None
    return Finding(
        "loop-count",
        f"This line has names for {count[2]} loops, and the block has "
        f"{'more' if count[1] == 'too many' else 'fewer'} around it.",
        advice="`get_loops` gives all of them, from the outermost. After `compute_at` those include the "
        f"loops that it moved under, so take the block's own from the end, as with `[-{count[2]}:]`.",
    )


def _not_independent(step: str, text: str, reason: str) -> Finding:
    """TVM numbers the conditions for a block that writes each element once, and for a reduction."""
    block = re.search(r'SBlock#\d+\s+with \w+\.sblock\("(.*?)"', text)
    plain, summing = re.findall(r"violates condition #(\d)", reason) or ("", "")
    if plain == "2" or summing == "4":
        cause = "shares its output with another block under that loop"
        advice = "Let one block write each buffer. A sum's first value goes under `with T.init():`."
    elif summing == "1":
        cause = "builds on what it wrote before, and has no `T.init` that makes it a reduction"
        advice = "Set its first value under `with T.init():`, and give the summed axis as `T.axis.reduce`."
    elif summing == "2":
        cause = "is a reduction whose indices are no longer simple sums of the loops"
        advice = f"Try `{step}` before the `fuse`, uneven `split` or `compute_at` that made them so."
    else:
        cause, advice = "is neither a plain block nor a reduction", f"Try `{step}` on a loop further in."
    return Finding(
        "not-independent",
        f"`{step}` needs a loop whose iterations are independent, and TVM can't prove that of this one: "
        f"{f'the block `{block[1]}`' if block else 'a block'} {cause}.",
        advice=advice,
    )


# code, pattern, cause, next step
_GPU_RULES = (
    (
        "reduction-across-blocks",
        r'The "bind" cannot be fulfilled with regard to block',
        "A reduction loop was bound to blocks or to virtual threads. Its steps all add into one element, and "
        "only the real threads of one block can combine their sums.",
        "Bind it to `threadIdx.x`. To use several blocks, `rfactor` it first, which makes a second kernel.",
    ),
    (
        "barrier-needed-in-branch",
        r"Cannot insert syncs inside condition",
        "Threads exchange values through shared memory inside an `if` or a `while`. That needs a barrier "
        "between the read and the write, and TVM puts none there, since some threads might not reach it.",
        'Write the barriers yourself, with `T.tvm_storage_sync("shared")`, at a place that every thread '
        "reaches: guard the read, wait, and then guard the write.",
    ),
    (
        "barrier-scope",
        r"tvm_storage_sync\(\) missing 1 required",
        "This barrier does not say which memory it is for.",
        'Write `T.tvm_storage_sync("shared")`.',
    ),
    (
        "rfactor-axis",
        r"`factor_axis` is required to be in \[\S+ (\d+)\].*? `factor_axis` is (-?\d+)",
        "`rfactor`'s second argument says where the new axis stands among the output's. It can be 0 to {0}, "
        "and is {1}.",
        "With {0}, the partial sums of one element lie side by side.",
    ),
    (
        "not-the-blocks-buffer",
        r"The input buffer (\S+) is not allocated by a block",
        "That step was applied to the block that writes `{0}`. This is a parameter, whose layout and scope "
        "are the caller's.",
        "Apply it to the block that fills your own buffer, such as the one that `cache_read` returned.",
    ),
    (
        "fuse-not-only-child",
        r"can't be fused because the inner loop .* is not the only child",
        "`fuse` was given an outer loop that also holds another block or loop.",
        "Fuse only a block's own loops. `compute_at` drops those of one step, so there may be fewer than you "
        "expect; `preserve_unit_loops=True` keeps them.",
    ),
    (
        "unknown-scope",
        r'The input storage scope "(.*?)" is invalid',
        'There is no memory of the scope "{0}".',
        'Use "global", "shared" or "local".',
    ),
    (
        "vector-too-wide",
        r"only allows vector with lanes in",
        "WebGPU has vectors of only 2, 3 or 4 lanes, and a vectorized loop here has another length.",
        "Split it, and vectorize an inner loop of 2 or 4 steps.",
    ),
    (
        "type-too-wide",
        r"CodeGenWebGPU: (do not support [iu]64|only support f16 or f32)",
        "WebGPU has no numbers of 64 bits.",
        "Use int32 or float32 in their place.",
    ),
    (
        "no-third-grid-axis",
        r"blockIdx.z is not supported in WebGPU",
        "TVM's WGSL keeps `blockIdx.z` for itself. That is a limit of TVM's, and no mistake.",
        "To run it for real, `fuse` that loop with one that is bound to `blockIdx.x` or `blockIdx.y`.",
    ),
    (
        "vector-not-written",
        r"me->coeff == 0 \|\| info.factor\(\) % me->coeff == 0",
        "TVM cannot write WGSL for a buffer that is filled in vectors and read by single elements at these "
        "indices. That is a limit of TVM's, and no mistake.",
        "To run it for real, leave out `vectorize` on the copy, or `unroll` on the loops that read it.",
    ),
    (
        "reduction-not-innermost",
        r"Cross-thread reduction requires all the reduction-related loops to be the deepest",
        "A reduction loop is bound to threads, and a loop over the output stands inside a reduction loop.",
        "`reorder` the reduction's loops to be the innermost, or bind a loop over the output instead.",
    ),
)


def unknown_axis(name: str, where: str = "") -> Finding:
    advice = "The axes are `blockIdx` and `threadIdx`, each with `.x`, `.y` or `.z`. The capital I matters."
    return Finding("unknown-axis", f'There is no thread axis "{name}".', where, advice)


def gpu_error(raised: Raised) -> Finding | None:
    if axis := re.search(r"Unknown threadscope (\S+)", raised.text):
        return unknown_axis(axis[1])
    return first_match(_GPU_RULES, raised.text)
