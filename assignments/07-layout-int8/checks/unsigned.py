"""07-layout-int8: the rule that shifts a convolution's image to unsigned."""

from collections.abc import Iterator

import numpy as np
import torch

from course_utils.authoring import (
    Attempt,
    Case,
    Finding,
    Mistake,
    Module,
    exercise,
    sizes,
)

from .convs import as_pass, causes, conv_case, convolved, hardware_convs, operand_types, products


def _shift_causes(attempt: Attempt) -> Iterator[Finding]:
    given = attempt.case.given

    def shifted(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return convolved(x + 128, w, given, border=128)

    def total(w: torch.Tensor) -> torch.Tensor:
        return w.sum((1, 2, 3)).view(-1, 1, 1)

    less = "Subtract 128 times the sum of each filter's own weights from that filter's output channel."
    wide = "Convert the weights to int32 before you sum them, and multiply in int32 too."
    return causes(
        attempt,
        Mistake(
            "zero-border",
            "The border is spoilt: the shifted image is padded with 0, which now stands for -128",
            lambda x, w: convolved(x, w, given, border=-128),
            "A zero of the original image is 128 after the shift, and `conv2d` itself pads only with 0.",
        ),
        *(
            Mistake(
                "wrong-border",
                f"The border is spoilt: the shifted image is padded with {value}, which stands for "
                f"{value - 128}",
                lambda x, w, value=value: convolved(x, w, given, border=value - 128),
                "A zero of the original image is 128 after the shift.",
            )
            for value in (1, 127, 129, 255)
        ),
        Mistake(
            "shift-amount",
            "The image is shifted by 127, so -128 becomes -1, which wraps round to 255",
            lambda x, w: convolved((x + 127) % 256 - 127, w, given),
            "The lowest value must become 0.",
        ),
        # This gives the same numbers as a compensation with twice the factor, so the types must tell.
        *[
            Mistake(
                "not-shifted",
                "The compensation is subtracted, but the image that is convolved has not been shifted",
                lambda x, w: convolved(x, w, given) - 128 * total(w),
                "Give the convolution the shifted uint8 image.",
            )
        ]
        * any(operand_types(attempt.graph, node)[0] == "int8" for node in products(attempt.graph)),
        Mistake(
            "compensation-sign",
            "Every sign is flipped: the convolution is subtracted from the compensation",
            lambda x, w: -convolved(x, w, given),
            less,
        ),
        *(
            Mistake(
                "compensation-factor",
                f"The compensation has a factor of {factor}, and the shift is 128",
                lambda x, w, factor=factor: shifted(x, w) - factor * total(w),
                less,
            )
            for factor in (127, 255, 256)
        ),
        Mistake(
            "narrow-accumulator",
            "The compensation's sum is accumulated in int16, which is too narrow: it wraps round",
            lambda x, w: shifted(x, w) - 128 * total(w).to(torch.int16).long(),
            wide,
        ),
        Mistake("no-compensation", "The compensation for the shift is missing", shifted, less),
        Mistake(
            "compensation-sign",
            "The compensation is added instead of subtracted",
            lambda x, w: shifted(x, w) + 128 * total(w),
            less,
        ),
        Mistake(
            "compensation-factor",
            "The compensation lacks its factor of 128",
            lambda x, w: shifted(x, w) - total(w),
            less,
        ),
        Mistake(
            "compensation-axes",
            "The compensation sums the weights of all filters together",
            lambda x, w: shifted(x, w) - 128 * w.sum(),
            less,
        ),
        Mistake(
            "narrow-accumulator",
            "The compensation's sum is accumulated in int8, which is too narrow: it wraps round",
            lambda x, w: shifted(x, w) - 128 * total(w).to(torch.int8).long(),
            wide,
        ),
        Mistake(
            "narrow-accumulator",
            "The compensation is worked out in int16, which is too narrow: it wraps round",
            lambda x, w: shifted(x, w) - (128 * total(w)).to(torch.int16),
            wide,
        ),
        *(
            Mistake(
                "cast-without-shift",
                "The image is converted to uint8 without being shifted, so -1 becomes 255",
                lambda x, w, factor=factor: convolved(x % 256, w, given) - factor * total(w),
                "Add 128 in a type that has room for the result, and then convert.",
            )
            for factor in (128, 0)
        ),
    )


def _explain(attempt: Attempt) -> Iterator[Finding]:
    """Where no mistake fits, it still tells a wrong compensation from a wrong convolution."""
    found, wanted, weight = attempt.outputs[0], attempt.case.expected[0], attempt.case.inputs[1]
    if known := list(_shift_causes(attempt)):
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


def _unsigned_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield conv_case(rng, "int8", (2, 5, 6, 8), 4)
    yield conv_case(rng, "int8", (2, 5, 6, 8), 4, (1, 1, 1, 1))
    yield conv_case(rng, "int8", (2, 64, 7, 9), 3, (2, 0, 1, 3), (2, 1))


unsigned_conv = exercise(
    Module(as_pass, "IRModule"),
    cases=_unsigned_cases,
    secret_cases=lambda rng: [conv_case(rng, "int8", (3, *sizes(rng, 3, least=5)), 7, (1, 2, 0, 1), (1, 2))],
    before_run=_border_fits,
    explain=_explain,
    requires=hardware_convs,
)
