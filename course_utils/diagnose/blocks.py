"""Rules for hand-written TVMScript: statements belong in blocks, axes have the right kind, indices stay in range."""

import re
from collections.abc import Iterator

import numpy as np

from course_utils.ir.index import evaluate, variables
from course_utils.ir.loops import Access, Axis, Kernel, Placed
from course_utils.report import Finding

_SAMPLES = 4096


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


def wrong_kinds(kernel: Kernel) -> Iterator[Finding]:
    """An axis is spatial if it picks the element that is written, and a reduction axis if it does not."""
    for block in (placed.block for placed in kernel.blocks() if placed.block.writes):
        picks, read = _used(block.writes), _used(block.reads)
        output, place = block.writes[0].buffer, f'block "{block.name}"'
        for axis in block.axes:
            if axis.name in picks and axis.kind != "spatial":
                message = (
                    f"`{_written(axis.name)}` picks the element of `{output}` to write, yet is {_kind(axis)}."
                )
                advice = "Declare it spatial (`S`). `T.init()` runs only when every reduction axis is at 0."
            elif axis.name in read - picks and axis.kind != "reduce":
                message = f"All values of `{_written(axis.name)}` go into one element of `{output}`, yet it is {_kind(axis)}."
                advice = (
                    "If they are to be combined, it is a reduction axis (`R`). "
                    f"If not, it is missing from the index of `{output}`."
                )
            else:
                continue
            yield Finding("axis-kind", message, place, advice)


def _kind(axis: Axis) -> str:
    return {"spatial": "declared spatial", "reduce": "declared a reduction axis"}.get(axis.kind, "opaque")


def lost_terms(kernel: Kernel) -> Iterator[Finding]:
    """A reduction that never reads its running result, or that has no starting value."""
    started: set[str] = set()
    for block in (placed.block for placed in kernel.blocks()):
        for output in (access.buffer for access in block.writes if block.reduces):
            place = f'block "{block.name}"'
            if output not in {access.buffer for access in block.reads}:
                message = f"Each step of the reduction overwrites `{output}`, so only the last term is left."
                yield Finding(
                    "overwrites-sum", message, place, "Combine each term with what is already there."
                )
            elif not block.has_init and output not in started:
                message = f"The reduction reads `{output}` before anything has given it a starting value."
                advice = (
                    "A buffer starts with whatever was in memory. Set the element under `with T.init():`."
                )
                yield Finding("no-init", message, place, advice)
        started |= {access.buffer for access in block.writes}


def out_of_range(kernel: Kernel, writes_only: bool = False) -> Iterator[Finding]:
    """Indices that leave their buffer. A condition in the code may still keep such an access from running."""
    for placed in kernel.blocks():
        block, values = placed.block, _some_iterations(placed)
        runs = np.broadcast_to(True if block.where is None else evaluate(block.where, values), _SAMPLES)
        for access in (*block.writes, *(() if writes_only else block.reads)):
            shape = kernel.buffer(access.buffer).shape
            for number, (size, index) in enumerate(zip(shape, access.indices, strict=False)):
                reached = np.broadcast_to(evaluate(index, values), _SAMPLES)[runs.astype(bool)]
                if isinstance(size, int) and reached.size and not 0 <= reached.min() <= reached.max() < size:
                    worst = reached.min() if reached.min() < 0 else reached.max()
                    yield Finding(
                        "out-of-range",
                        f"`{access.buffer}` has shape {shape}, but its index on axis {number} reaches {worst}. "
                        "Compiled code checks no index: it touches whatever memory lies there.",
                        f'block "{block.name}"' if block.name else "",
                        "Compare each loop's extent with the axis that its variable indexes.",
                    )


def _some_iterations(placed: Placed) -> dict[str, np.ndarray]:
    """Every loop at its first or last step, in many combinations: that is where indices are extreme."""
    rng = np.random.default_rng(0)
    return placed.at({v.var: rng.integers(2, size=_SAMPLES) * ((v.extent or 1) - 1) for v in placed.loops})
