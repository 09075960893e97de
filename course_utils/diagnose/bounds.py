"""Finds reads outside a buffer. Compiled code does not check, so their only symptom is stray numbers."""

import numpy as np

from course_utils.ir.index import evaluate
from course_utils.ir.loops import Block, Kernel
from course_utils.report import Finding

_MOST_AXES = 12


def out_of_bounds(kernel: Kernel) -> Finding | None:
    """The first read that leaves its buffer when each of its block's axes is at one of its two ends."""
    for placed in kernel.blocks():
        block = placed.block
        if (ends := _ends(block)) is None:
            continue
        for read in block.reads:
            shape = kernel.buffer(read.buffer).shape
            for number, (index, size) in enumerate(zip(read.indices, shape, strict=False)):
                values = np.ravel(evaluate(index, ends))
                if isinstance(size, int) and len(outside := values[(values < 0) | (values >= size)]):
                    return Finding(
                        "out-of-bounds",
                        f"`{read.buffer}` is read out of bounds: it has shape {shape}, and the index of its "
                        f"axis {number} reaches {outside[np.abs(outside).argmax()]}.",
                        f"the computation named `{block.name}`",
                        "Check which index goes with that axis, and how far that index runs.",
                    )
    return None


def _ends(block: Block) -> dict[str, np.ndarray] | None:
    """None where a condition may keep a read from happening, as in padding, or the ends are unknown."""
    guarded = block.where is not None or any("if_then_else" in call for call in block.calls)
    lasts = {axis.name: axis.extent - 1 for axis in block.axes if axis.extent}
    if guarded or not 0 < len(lasts) == len(block.axes) <= _MOST_AXES:
        return None
    return dict(zip(lasts, np.meshgrid(*([0, last] for last in lasts.values())), strict=True))
