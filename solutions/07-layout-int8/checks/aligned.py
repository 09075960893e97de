"""The rule that pads a convolution's channels and filters to whole pieces."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    MistakeTable,
    Module,
    Property,
    exercise,
)

from .convs import RULE_ERRORS, as_pass, causes, conv_case, convolved, hardware_convs, products

_PAIRS = "`pad` takes two numbers for each axis in turn"


def _after(tensor: torch.Tensor, axis: int, multiple: int) -> torch.Tensor:
    return F.pad(tensor, (0, 0) * (3 - axis) + (0, -tensor.shape[axis] % multiple))


def _before(tensor: torch.Tensor, axis: int, multiple: int) -> torch.Tensor:
    return _after(tensor.flip(axis), axis, multiple).flip(axis)


_MISTAKES = MistakeTable(convolved)
slip = _MISTAKES.mistakes("padding-side", f"{_PAIRS}: how many before, and how many after.")
slip(
    "The new filters stand before the real ones, and the slice keeps them.",
    lambda x, w, given: convolved(x, _before(w, 0, 16)[: len(w)], given),
)
_CROSSED = "The new channels stand first in one operand and last in the other, so the wrong ones meet."
slip(_CROSSED, lambda x, w, given: convolved(_before(x, 1, 4), _after(w, 1, 4), given))
slip(_CROSSED, lambda x, w, given: convolved(_after(x, 1, 4), _before(w, 1, 4), given))
slip = _MISTAKES.mistakes(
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


def _causes(attempt: Attempt) -> Iterator[Finding]:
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
        yield from causes(attempt, _MISTAKES)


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


@exercise(
    Module(as_pass, "IRModule"),
    errors=RULE_ERRORS,
    secret_cases=lambda draw: [
        conv_case(draw, "uint8", (3, *draw.sizes(3, least=5)), 33, (1, 2, 0, 1), (1, 2))
    ],
    explain=_causes,
    requires=_aligned,
    structure=_no_waste,
)
def aligned_conv(draw: Draw) -> Iterator[Case]:
    yield conv_case(draw, "uint8", (2, 3, 6, 8), 10)
    yield conv_case(draw, "uint8", (2, 9, 7, 8), 20, (2, 0, 1, 3), (2, 1))
    yield conv_case(draw, "uint8", (1, 8, 5, 6), 16)
    yield conv_case(draw, "uint8", (1, 12, 4, 3), 33)
    yield conv_case(draw, "uint8", (1, 18, 4, 3), 48)
