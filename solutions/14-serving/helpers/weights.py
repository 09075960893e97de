"""Rounds a model's weights, and lays them out as the dot-product instruction loads them."""

from typing import Any, NamedTuple

import numpy as np

from course_utils.intrinsics import signed_dot
from course_utils.llm.checkpoint import Checkpoint
from course_utils.llm.packing import GROUP, in_reading_order

_SLAB = 1024  # Rows to round at once, so that the copies stay in a cache.


class Form(NamedTuple):
    """How one matrix is stored."""

    outputs: int
    inputs: int
    group: (
        int  #: So many neighbouring inputs share a scale, in the weights and in the rows that they multiply.
    )
    panel: int  #: So many outputs lie side by side.
    bits: int = 8
    offset: int = 128  #: This is added to each code. With 0 the stored bytes are signed.


def form_for(outputs: int, inputs: int, bits: int, target: Any = None) -> Form:
    """Chooses the form that suits a target, for sizes that are multiples of 32."""
    dot = signed_dot(target, bits)
    # Scaling a group's sum costs as much as eight terms, so wide groups are faster. 4 bits need narrow ones.
    group = 2 * GROUP if bits == 8 and inputs % (2 * GROUP) == 0 else GROUP
    # The sums of four rows of a panel must fit the registers.
    panel = max(16, 2 * dot.lanes)
    return Form(outputs, inputs, group, panel, bits, dot.offset)


def pack(matrix: np.ndarray, form: Form) -> tuple[np.ndarray, np.ndarray]:
    """Gives the weights as (panels, groups, quads, panel, 4), and their scales as (panels, groups, panel).

    A quad is four neighbouring inputs. At 4 bits two quads share their bytes, the first in the low halves.
    """
    lowest = -(1 << form.bits - 1)
    blocks = matrix.reshape(form.outputs, -1, form.group)
    stored, scales = np.empty(blocks.shape, "uint8"), np.empty((*blocks.shape[:2], 1), "float16")
    for rows in (slice(first, first + _SLAB) for first in range(0, form.outputs, _SLAB)):
        # The weight that is furthest from 0 gets the lowest code, which has no positive twin.
        furthest = np.abs(blocks[rows]).argmax(2, keepdims=True)
        scales[rows] = np.take_along_axis(blocks[rows], furthest, 2) / lowest
        levels = blocks[rows] / (scales[rows] + (scales[rows] == 0)).astype("float32")
        stored[rows] = np.rint(levels).clip(lowest, ~lowest).astype("int16") + form.offset
    quads = stored.view("uint32")
    if form.bits == 4:
        quads = quads[..., ::2] | quads[..., 1::2] << 4
    quads, scales = (
        np.ascontiguousarray(np.moveaxis(array.reshape(-1, form.panel, *array.shape[1:]), 1, -1))
        for array in (quads, scales[..., 0])
    )
    return quads[..., None].view("uint8" if form.offset else "int8"), scales


def pack_model(
    checkpoint: Checkpoint, bits: int, target: Any = None
) -> tuple[dict[str, Form], dict[str, np.ndarray]]:
    """Gives each matrix's form, and the arrays: NAME.weights and NAME.scales for a matrix, and the norms."""
    if bits not in (4, 8):
        raise ValueError(f"bits must be 4 or 8, not {bits!r}.")
    forms, arrays = {}, {}
    for name, floats, its_bits in in_reading_order(checkpoint, bits):
        if floats.ndim == 1:
            arrays[name] = floats
        else:
            forms[name] = form_for(len(floats), floats.shape[1], its_bits, target)
            arrays[f"{name}.weights"], arrays[f"{name}.scales"] = pack(floats, forms[name])
    return forms, arrays
