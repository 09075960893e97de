"""The two rules that legalise a convolution: one shifts its image to unsigned, and one pads its sizes."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Module,
    Property,
    exercise,
)

from .convs import RULE_ERRORS, as_pass, causes, conv_case, convolved, hardware_convs, operand_types, products

_rule = partial(exercise, Module(as_pass, "IRModule"), errors=RULE_ERRORS)


def _totals(weight: torch.Tensor) -> torch.Tensor:
    return weight.sum((1, 2, 3)).view(-1, 1, 1)


def _compensated(
    x: torch.Tensor,
    weight: torch.Tensor,
    given: Given,
    shift: Callable = lambda x: x + 128,
    border: int = 128,
    factor: int = 128,
    totals: Callable = _totals,
) -> torch.Tensor:
    return convolved(shift(x), weight, given, border) - factor * totals(weight).long()


def _shift_mistakes(is_signed: bool) -> MistakeTable:
    """`is_signed` says that the answer convolves an int8 image."""
    table = MistakeTable(_compensated)
    zero, spoilt = "A zero of the original image is 128 after the shift", "The border is spoilt"
    slip = table.mistakes("zero-border", f"{zero}, and `conv2d` itself pads only with 0.")
    slip(f"{spoilt}: the shifted image is padded with 0, which now stands for -128.", border=0)
    slip = table.mistakes("wrong-border", f"{zero}.")
    for n in (1, 127, 129, 255):
        slip(f"{spoilt}: the shifted image is padded with {n}, which stands for {n - 128}.", border=n)
    slip = table.mistakes("shift-amount", "The lowest value must become 0.")
    message = "The image is shifted by 127, so -128 becomes -1, which wraps round to 255."
    slip(message, shift=lambda x: (x + 127) % 256, border=127, factor=127)
    # This gives the same numbers as a compensation with twice the factor, so the types must tell.
    if is_signed:
        slip = table.mistakes("not-shifted", "Give the convolution the shifted uint8 image.")
        message = "The compensation is subtracted, but the image that is convolved has not been shifted."
        slip(message, shift=lambda x: x, border=0)

    less = "Subtract 128 times the sum of each filter's own weights from that filter's output channel."
    slip = table.mistakes("compensation-sign", less)
    message = "Every sign is flipped: the convolution is subtracted from the compensation."
    slip(message, lambda x, weight, given: -convolved(x, weight, given))
    slip("The compensation is added instead of subtracted.", factor=-128)
    slip = table.mistakes("compensation-factor", less)
    for factor in (127, 255, 256):
        slip(f"The compensation has a factor of {factor}, and the shift is 128.", factor=factor)
    slip("The compensation lacks its factor of 128.", factor=1)
    table.add("no-compensation", "The compensation for the shift is missing.", less, factor=0)
    slip = table.mistakes("compensation-axes", less)
    slip("The compensation sums the weights of all filters together.", totals=torch.sum)

    wide = "Convert the weights to int32 before you sum them, and multiply in int32 too."
    slip, narrow = table.mistakes("narrow-accumulator", wide), "which is too narrow: it wraps round."
    slip(f"The compensation's sum is accumulated in int16, {narrow}", totals=lambda w: _totals(w).short())
    slip(f"The compensation's sum is accumulated in int8, {narrow}", totals=lambda w: _totals(w).char())
    message = f"The compensation is worked out in int16, {narrow}"
    slip(message, factor=1, totals=lambda w: (128 * _totals(w)).short())
    room = "Add 128 in a type that has room for the result, and then convert."
    message = "The image is converted to uint8 without being shifted, so -1 becomes 255."
    for factor in (128, 0):
        table.add("cast-without-shift", message, room, shift=lambda x: x % 256, border=0, factor=factor)
    return table


def _shift_causes(attempt: Attempt) -> Iterator[Finding]:
    """Where no mistake fits, this still tells a wrong compensation from a wrong convolution."""
    found, wanted, weight = attempt.outputs[0], attempt.case.expected[0], attempt.case.inputs[1]
    is_signed = any(operand_types(attempt.graph, node)[0] == "int8" for node in products(attempt.graph))
    if known := list(causes(attempt, _shift_mistakes(is_signed))):
        yield from known
    elif found.shape == wanted.shape and (excess := found.astype("int64") - wanted).any():
        if (excess == excess[:1, :, :1, :1]).all():
            number = int(np.flatnonzero(excess[0, :, 0, 0])[0])
            due = 128 * int(weight[number].sum())
            message = (
                f"The convolution is right and its compensation is not: filter {number} has "
                f"{due - excess[0, number, 0, 0]} subtracted, and needs {due}."
            )
            yield Finding("compensation-value", message, advice="That is 128 times the sum of its weights.")
        elif not any(attempt.case.given["padding"]):
            message = (
                "The error differs from pixel to pixel, so no compensation from the weights can mend it."
            )
            advice = (
                "See that the convolution gets exactly `x + 128`, from 0 to 255, and the weight as it is."
            )
            yield Finding("wrong-operands", message, advice=advice)


def _border_fits(attempt: Attempt) -> Iterator[Finding]:
    for node in attempt.graph.calls:
        if node.callee == "relax.nn.pad" and node.dtype == "int8" and float(node.attrs["pad_value"]) > 127:
            message = "An int8 tensor is padded with a value above 127, which it can't hold."
            advice = "128 stands for zero only once the image is shifted and converted to uint8."
            yield Finding("still-signed", message, advice=advice)


@_rule(
    secret_cases=lambda draw: [
        conv_case(draw, "int8", (3, *draw.sizes(3, least=5)), 7, (1, 2, 0, 1), (1, 2))
    ],
    before_run=_border_fits,
    explain=_shift_causes,
    requires=hardware_convs,
)
def unsigned_conv(draw: Draw) -> Iterator[Case]:
    yield conv_case(draw, "int8", (2, 5, 6, 8), 4)
    yield conv_case(draw, "int8", (2, 5, 6, 8), 4, (1, 1, 1, 1))
    yield conv_case(draw, "int8", (2, 64, 7, 9), 3, (2, 0, 1, 3), (2, 1))


_PAIRS = "`pad` takes two numbers for each axis in turn"


def _after(tensor: torch.Tensor, axis: int, multiple: int) -> torch.Tensor:
    return F.pad(tensor, (0, 0) * (3 - axis) + (0, -tensor.shape[axis] % multiple))


def _before(tensor: torch.Tensor, axis: int, multiple: int) -> torch.Tensor:
    return _after(tensor.flip(axis), axis, multiple).flip(axis)


_PADDINGS = MistakeTable(convolved)
slip = _PADDINGS.mistakes("padding-side", f"{_PAIRS}: how many before, and how many after.")
slip(
    "The new filters stand before the real ones, and the slice keeps them.",
    lambda x, w, given: convolved(x, _before(w, 0, 16)[: len(w)], given),
)
_CROSSED = "The new channels stand first in one operand and last in the other, so the wrong ones meet."
slip(_CROSSED, lambda x, w, given: convolved(_before(x, 1, 4), _after(w, 1, 4), given))
slip(_CROSSED, lambda x, w, given: convolved(_after(x, 1, 4), _before(w, 1, 4), given))
slip = _PADDINGS.mistakes(
    "padding-side", "Keep the channels of the real filters, wherever the padding left those."
)
slip(
    "The new filters stand after the real ones, and the slice keeps the last.",
    lambda x, w, given: convolved(x, _after(w, 0, 16)[-len(w) :], given),
)


def _sizes(attempt: Attempt) -> Iterator[tuple[str, int, int, int]]:
    """Yields the name, count, needed multiple and first count of each convolution's filters and channels."""
    graph, before = attempt.graph, attempt.case.inputs[1].shape
    for node in products(graph):
        counts = [size if isinstance(size, int) else -1 for size in graph.node(node.inputs[-1]).shape or ()]
        yield from zip(("filters", "input channels"), counts, (16, 4), before, strict=False)


def _padding_causes(attempt: Attempt) -> Iterator[Finding]:
    found, wanted, padding = attempt.outputs[0], attempt.case.expected[0], attempt.case.given["padding"]
    images, filters = wanted.shape[:2]
    for name, count, _, first in _sizes(attempt):
        if count < first:
            fewer = f"The convolution has {count} {name}, fewer than the {first} that it had"
            advice = "`-count % 4` is `(-count) % 4`, which is 0 to 3."
            yield Finding("padding-negative", f"{fewer}: a width is negative.", advice=advice)
            return
    if found.ndim == 4 and found.shape[1] != filters:
        message = f"The result has {found.shape[1]} channels, and the layer has {filters} filters."
        advice = "The filters lie along axis 1 of the result. Keep from 0 to `filters`."
        yield Finding("padding-kept" if found.shape[1] > filters else "filters-lost", message, advice=advice)
    elif found.ndim == 4 and len(found) != images:
        message = f"The result has {len(found)} images, and the input has {images}."
        advice = f"{_PAIRS}. The image's axis 0 is the batch, and needs none."
        yield Finding("padding-axis", message, advice=advice)
    elif found.shape == wanted.shape and len(extra := np.unique(found - wanted)) == 1 and not any(padding):
        message = f"Every sum is off by {extra[0]}, as when the new channels are not 0 in either operand."
        yield Finding("padding-value", message, advice="Pad the weight with 0, so that they add nothing.")
    else:
        yield from causes(attempt, _PADDINGS)


def _aligned(attempt: Attempt) -> Iterator[Finding]:
    yield from hardware_convs(attempt)
    for name, count, multiple, first in _sizes(attempt):
        if count % multiple:
            added = "so nothing was added" if count == first else f"and {count - first} were added"
            message = f"The convolution has {count} {name}, which is no multiple of {multiple}."
            advice = f"{first} needs {-first % multiple} more. "
            advice += "Either size may need padding when the other does not."
            yield Finding("not-aligned", f"{message} It had {first}, {added}.", advice=advice)


def _no_waste(attempt: Attempt) -> Iterator[Property]:
    for name, count, multiple, first in _sizes(attempt):
        least = first + -first % multiple
        advice = (
            f"Go only as far as the next multiple of {multiple}. A count that is one already needs nothing."
        )
        yield Property(f"Padded {name}", count == least, f"{first} became {count}", str(least), advice)
    yield Property("Legal sizes", True, "multiples of 4 and 16", "multiples of 4 and 16", weight=2)


@_rule(
    secret_cases=lambda draw: [
        conv_case(draw, "uint8", (3, *draw.sizes(3, least=5)), 33, (1, 2, 0, 1), (1, 2))
    ],
    explain=_padding_causes,
    requires=_aligned,
    structure=_no_waste,
)
def aligned_conv(draw: Draw) -> Iterator[Case]:
    yield conv_case(draw, "uint8", (2, 3, 6, 8), 10)
    yield conv_case(draw, "uint8", (2, 9, 7, 8), 20, (2, 0, 1, 3), (2, 1))
    yield conv_case(draw, "uint8", (1, 8, 5, 6), 16)
    yield conv_case(draw, "uint8", (1, 12, 4, 3), 33)
    yield conv_case(draw, "uint8", (1, 18, 4, 3), 48)
