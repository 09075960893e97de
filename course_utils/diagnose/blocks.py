"""Rules for a kernel's blocks: where stores lie, the kinds of axes, a sum's start, and buffers' bounds."""

import re
from collections.abc import Iterator, Mapping
from math import prod

import numpy as np

from course_utils.diagnose.locate import Located
from course_utils.ir.index import evaluate, is_known, variables
from course_utils.ir.loops import Access, Axis, Block, Kernel, Loop, Placed
from course_utils.ir.outline import Outline
from course_utils.ir.places import block_place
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
            if not block.loads(output):
                message = f"Each step of the reduction overwrites `{output}`, so only the last term is left."
                yield Finding(
                    "overwrites-sum", message, place, "Combine each term with what is already there."
                )
            elif not block.has_init and output not in started:
                message = f"The reduction has no `T.init()` to give `{output}` its starting value."
                advice = "Set it under `with T.init():`, which runs only before an element's first term."
                yield Finding("no-init", message, place, advice)
        started |= {access.buffer for access in block.writes}


_MOST_LOOPS = 12
_MOST_ITERATIONS = 1 << 18


def out_of_bounds(outline: Outline, lines: Mapping[str, str]) -> Located | None:
    graph = outline.graph
    calls = (
        [(node.name, node.callee) for node in graph.calls if node.kind == "kernel"]
        if graph
        else [("", outline.entry)]
    )
    for node, kernel in ((node, outline.kernels[name]) for node, name in calls if name in outline.kernels):
        for placed in kernel.blocks():
            if message := _stray_access(kernel, placed):
                advice = "Check which index goes with that axis, and how far that index runs."
                where = block_place(kernel, placed.block, node, lines)
                return Located(Finding("out-of-bounds", message, where, advice), node)
    return None


def _stray_access(kernel: Kernel, placed: Placed) -> str:
    """Tries every iteration of a small nest, and each loop of a large one at its two ends. Those iterations
    really happen, so there are no false alarms."""
    loops = [loop for loop in placed.loops if loop.extent != 1]
    known: set[str] = set()
    for node in (*placed.path, placed.block):
        if isinstance(node, Loop) and node.extent and node.extent > 0 and is_known(node.start, known):
            known.add(node.var)
        elif isinstance(node, Block) and node.where is None:
            known.update(axis.name for axis in node.axes if is_known(axis.binding, known))
        else:
            return ""
    if len(loops) > _MOST_LOOPS:
        return ""
    extents = [min(loop.extent or 1, 1 << 62) for loop in loops]
    is_small = prod(extents) <= _MOST_ITERATIONS
    steps = np.meshgrid(*(np.arange(n) if is_small else [0, n - 1] for n in extents), sparse=True)
    values = placed.at({loop.var: step for loop, step in zip(loops, steps, strict=True)})
    for verb, accesses in (("read", placed.block.reads), ("written", placed.block.writes)):
        for access in (access for access in accesses if is_known(access.guard, known)):
            shape = kernel.buffer(access.buffer).shape
            for axis, (index, size) in enumerate(zip(access.indices, shape, strict=False)):
                if isinstance(size, int) and is_known(index, known):
                    reached = np.ravel(np.where(evaluate(access.guard, values), evaluate(index, values), 0))
                    if len(outside := reached[(reached < 0) | (reached >= size)]):
                        return (
                            f"`{access.buffer}` is {verb} out of bounds: it has shape {shape}, "
                            "and the index of "
                            f"its axis {axis} reaches {outside[np.abs(outside).argmax()]}."
                            + " Its condition lets that index through."
                            * access.conditional
                        )
    return ""
