"""07-layout-int8: the rule that pads a convolution's channels and filters to whole pieces."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Finding,
    Mistake,
    Module,
    Property,
    exercise,
    sizes,
)

from .convs import as_pass, causes, conv_case, convolved, hardware_convs, products


def _alignment_causes(attempt: Attempt) -> Iterator[Finding]:
    found, wanted, given = attempt.outputs[0], attempt.case.expected[0], attempt.case.given
    (filters, channels), pairs = (
        attempt.case.inputs[1].shape[:2],
        "`pad` takes two numbers for each axis in turn",
    )
    for name, count, _, first in _sizes(attempt):
        if count < first:
            message = (
                f"The convolution has {count} {name}, fewer than the {first} that it had: a width is "
                "negative."
            )
            yield Finding(
                "padding-negative", message, advice="`-count % 4` is `(-count) % 4`, which is 0 to 3."
            )
            return
    if found.ndim == 4 and found.shape[1] != filters:
        code = "padding-kept" if found.shape[1] > filters else "filters-lost"
        message = f"The result has {found.shape[1]} channels, and the layer has {filters} filters."
        yield Finding(
            code, message, advice="The filters lie along axis 1 of the result. Keep from 0 to `filters`."
        )
        return
    if found.ndim == 4 and len(found) != len(wanted):
        message = f"The result has {len(found)} images, and the input has {len(wanted)}."
        yield Finding(
            "padding-axis", message, advice=f"{pairs}. The image's axis 0 is the batch, and needs none."
        )
        return
    if (
        found.shape == wanted.shape
        and len(extra := np.unique(found - wanted)) == 1
        and not any(given["padding"])
    ):
        message = f"Every sum is off by {extra[0]}, as when the new channels are not 0 in either operand."
        yield Finding("padding-value", message, advice="Pad the weight with 0, so that they add nothing.")
        return

    def widened(tensor: torch.Tensor, in_front: bool) -> torch.Tensor:
        return F.pad(tensor, (0, 0, 0, 0, *((-channels % 4, 0) if in_front else (0, -channels % 4))))

    yield from causes(
        attempt,
        Mistake(
            "padding-side",
            "The new filters stand before the real ones, and the slice keeps them",
            lambda x, w: convolved(x, F.pad(w, (0, 0, 0, 0, 0, 0, -filters % 16, 0))[:filters], given),
            f"{pairs}: how many before, and how many after.",
        ),
        Mistake(
            "padding-side",
            "The new filters stand after the real ones, and the slice keeps the last",
            lambda x, w: convolved(x, F.pad(w, (0, 0, 0, 0, 0, 0, 0, -filters % 16))[-filters:], given),
            "Keep the channels of the real filters, wherever the padding left those.",
        ),
        *(
            Mistake(
                "padding-side",
                "The new channels stand first in one operand and last in the other, so the wrong ones meet",
                lambda x, w, front=front: convolved(widened(x, front), widened(w, not front), given),
                f"{pairs}: how many before, and how many after.",
            )
            for front in (True, False)
        ),
    )


def _sizes(attempt: Attempt) -> Iterator[tuple[str, int, int, int]]:
    """For each convolution's filters and channels: their name, count, needed multiple and first count."""
    graph, before = attempt.graph, attempt.case.inputs[1].shape
    for node in products(graph):
        shape = graph.node(node.inputs[-1]).shape or ()
        for name, count, multiple, first in zip(
            ("filters", "input channels"), shape, (16, 4), before, strict=False
        ):
            yield name, count if isinstance(count, int) else -1, multiple, first


def _aligned(attempt: Attempt) -> Iterator[Finding]:
    yield from hardware_convs(attempt)
    for name, count, multiple, first in _sizes(attempt):
        if count % multiple:
            message = (
                f"The convolution has {count} {name}, which is no multiple of {multiple}. It had {first}, "
                + ("so nothing was added." if count == first else f"and {count - first} were added.")
            )
            advice = (
                f"{first} needs {-first % multiple} more. Either size may need padding when the other "
                "does not."
            )
            yield Finding("not-aligned", message, advice=advice)


def _no_waste(attempt: Attempt) -> Iterator[Property]:
    for name, count, multiple, first in _sizes(attempt):
        least = first + -first % multiple
        advice = (
            f"Go only as far as the next multiple of {multiple}. A count that is one already needs nothing."
        )
        yield Property(f"Padded {name}", count == least, f"{first} became {count}", str(least), advice)
    yield Property("Legal sizes", True, "multiples of 4 and 16", "multiples of 4 and 16", weight=2)


def _aligned_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield conv_case(rng, "uint8", (2, 3, 6, 8), 10)
    yield conv_case(rng, "uint8", (2, 9, 7, 8), 20, (2, 0, 1, 3), (2, 1))
    yield conv_case(rng, "uint8", (1, 8, 5, 6), 16)
    yield conv_case(rng, "uint8", (1, 12, 4, 3), 33)
    yield conv_case(rng, "uint8", (1, 18, 4, 3), 48)


aligned_conv = exercise(
    Module(as_pass, "IRModule"),
    cases=_aligned_cases,
    secret_cases=lambda rng: [
        conv_case(rng, "uint8", (3, *sizes(rng, 3, least=5)), 33, (1, 2, 0, 1), (1, 2))
    ],
    explain=_alignment_causes,
    requires=_aligned,
    structure=_no_waste,
)
