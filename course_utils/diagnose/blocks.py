"""Rules for hand-written TVMScript: stores lie in blocks, axes have the right kind, sums have a start."""

import re
from collections.abc import Iterator, Mapping

from course_utils.diagnose.places import block_place
from course_utils.ir.index import variables
from course_utils.ir.loops import Access, Axis, Kernel
from course_utils.report import Finding


def _written(name: str) -> str:
    """A variable's name without the suffix that makes it unique within its kernel."""
    return re.sub(r"_\d+$", "", name)


def _used(accesses: tuple[Access, ...]) -> set[str]:
    return {name for access in accesses for index in access.indices for name in variables(index)}


def outside_blocks(kernel: Kernel) -> list[str]:
    """The buffers that are written outside any block that has axes."""
    loose = (
        placed.block
        for placed in kernel.blocks()
        if not any(getattr(node, "axes", ()) for node in (*placed.path, placed.block))
    )
    return list(dict.fromkeys(access.buffer for block in loose for access in block.writes))


def wrong_kinds(kernel: Kernel, lines: Mapping[str, str]) -> Iterator[Finding]:
    """An axis is spatial if it picks the element that is written, and a reduction axis if it does not."""
    for block in (placed.block for placed in kernel.blocks() if placed.block.writes):
        picks, read = _used(block.writes), _used(block.reads)
        output, place = block.writes[0].buffer, block_place(kernel, block, "", lines)
        for axis in block.axes:
            name, kind = _written(axis.name), _kind(axis)
            if axis.name in picks and axis.kind != "spatial":
                message = f"`{name}` picks the element of `{output}` to write, yet is {kind}."
                advice = "Declare it spatial (`S`). `T.init()` runs only when every reduction axis is at 0."
            elif axis.name in read - picks and axis.kind != "reduce":
                message = f"All values of `{name}` go into one element of `{output}`, yet it is {kind}."
                advice = (
                    "If they are to be combined, it is a reduction axis (`R`). "
                    f"If not, it is missing from the index of `{output}`."
                )
            else:
                continue
            yield Finding("axis-kind", message, place, advice)


def wrong_extents(kernel: Kernel, lines: Mapping[str, str]) -> Iterator[Finding]:
    """An axis that is declared shorter than the loop which drives it. It runs, but misleads every
    schedule."""
    for placed in kernel.blocks():
        extents = {loop.var: loop.extent for loop in placed.loops if loop.start == 0}
        for axis in placed.block.axes if placed.block.where is None else ():
            steps = extents.get(axis.binding) if isinstance(axis.binding, str) else None
            if steps and axis.extent and steps > axis.extent:
                message = (
                    f"`{_written(axis.name)}` is declared with {axis.extent} values, but its "
                    f"loop has {steps}."
                )
                place = block_place(kernel, placed.block, "", lines)
                yield Finding("axis-extent", message, place, "Give each axis the extent of its own loop.")


def _kind(axis: Axis) -> str:
    return {"spatial": "declared spatial", "reduce": "declared a reduction axis"}.get(axis.kind, "opaque")


def lost_terms(kernel: Kernel, lines: Mapping[str, str]) -> Iterator[Finding]:
    """A reduction that never reads its running result, or that has no starting value."""
    started: set[str] = set()
    for block in (placed.block for placed in kernel.blocks()):
        for output in (access.buffer for access in block.writes if block.reduces):
            place = block_place(kernel, block, "", lines)
            if output not in {access.buffer for access in block.reads}:
                message = f"Each step of the reduction overwrites `{output}`, so only the last term is left."
                yield Finding(
                    "overwrites-sum", message, place, "Combine each term with what is already there."
                )
            elif not block.has_init and output not in started:
                message = f"The reduction has no `T.init()` to give `{output}` its starting value."
                advice = "Set it under `with T.init():`, which runs only before an element's first term."
                yield Finding("no-init", message, place, advice)
        started |= {access.buffer for access in block.writes}
