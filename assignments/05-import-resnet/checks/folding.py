"""The exercise of 05-import-resnet that folds one batch norm into a convolution's weight and bias."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Value,
    Wrong,
    WrongResult,
    exercise,
    same,
)

from .layers import SLIPS, Statistics, called, normalise, require_unchanged, statistics_of, with_quiet_channel
from .networks import draw, in_float64, rebuild

_SETTINGS = ("stride", "padding", "dilation", "groups", "padding_mode")
_Parameters = tuple[torch.Tensor, torch.Tensor]
_FILTERS = "There is one factor for each filter, and filters lie along axis 0 of the weight."


def _fold(answer: Answer, given: Given) -> tuple[np.ndarray, np.ndarray]:
    conv, norm = rebuild(given)
    before = deepcopy(conv.state_dict()), deepcopy(norm.state_dict())
    folded = called(lambda: answer(conv, norm), conv)
    if not isinstance(folded, nn.Conv2d):
        raise WrongResult(folded, "an `nn.Conv2d`")
    if folded.weight is conv.weight and not conv.weight.equal(before[0]["weight"]):
        message = "Your function changed `conv.weight`: the layer that it returns shares that with `conv`."
        raise Wrong(Finding("input-changed", message, advice="Start from `copy.deepcopy(conv)`."))
    require_unchanged(before[0], conv, "conv")
    require_unchanged(before[1], norm, "norm")
    for name in _SETTINGS:
        if (found := getattr(folded, name)) != (wanted := getattr(conv, name)):
            message = f"The folded convolution has the {name} {found!r}, and the original has {wanted!r}."
            raise Wrong(Finding("setting-lost", message, advice="Start from `copy.deepcopy(conv)`."))
    bias = torch.zeros(conv.out_channels) if folded.bias is None else folded.bias
    for name, value, shape in (("weight", folded.weight, conv.weight.shape), ("bias", bias, norm.bias.shape)):
        if value.shape != shape:
            message = f"The folded {name} has shape {tuple(value.shape)}; it should have {tuple(shape)}."
            advice = (
                _FILTERS if name == "weight" else "Only the factor that meets the weight needs more axes."
            )
            raise Wrong(Finding("wrong-shape", message, advice=advice))
        if value.dtype != conv.weight.dtype:
            message = f"The folded {name} holds {value.dtype}, so the layer can't take a float32 image."
            raise Wrong(Finding("wrong-dtype", message, advice="Give it the `dtype` of `conv.weight`."))
    return folded.weight.detach().numpy(), bias.detach().numpy()


def _line(s: Statistics) -> _Parameters:
    """Each channel's slope and its value at 0."""
    at_0, at_1 = normalise(s, torch.arange(2.0).double()[:, None].repeat(1, len(s["mean"])))
    return at_1 - at_0, at_0


def _own_bias(conv: nn.Conv2d) -> torch.Tensor:
    return torch.zeros(conv.out_channels).double() if conv.bias is None else conv.bias


def _fold_causes(attempt: Attempt) -> Iterator[Finding]:
    def folded(s: Statistics) -> _Parameters:
        """Kept in here, where an answer can't call it."""
        slope, shift = _line(s)
        return torch.einsum("f...,f->f...", conv.weight, slope), slope * own + shift

    conv, norm = in_float64(attempt.case.given)
    s, own, (weight, bias) = statistics_of(norm), _own_bias(conv), attempt.artefact.value
    (slope, shift), right_weight = _line(s), folded(s)[0]
    for code, message, change, advice in SLIPS:
        slipped = folded(s | change(s))
        if same(weight, slipped[0].numpy()) and same(bias, slipped[1].numpy()):
            yield Finding(code, f"The folded convolution {message}.", advice=advice)
            return
    whole = "The batch norm acts on all that the convolution gives: its sum and its bias."
    paper = "Put `sum + bias` in place of `x` in the batch norm's formula, and multiply out."
    if not same(weight, right_weight.numpy()):
        part, found = "The folded weight", weight
        guesses = [
            ("weight-unscaled", "is still the original one", conv.weight, whole),
            ("weight-divided", "is divided by the factor", conv.weight / slope.view(-1, 1, 1, 1), paper),
            *((code, message, folded(s | change(s))[0], advice) for code, message, change, advice in SLIPS),
            *(
                (
                    "wrong-axis",
                    f"is scaled by {word}",
                    conv.weight * slope.view(-1, *[1] * (3 - axis)),
                    _FILTERS,
                )
                for axis, word in ((1, "input channel"), (2, "kernel row"), (3, "kernel column"))
                if conv.weight.shape[axis] == len(slope)
            ),
        ]
    else:
        part, found, mean = "The weight is right, but the bias", bias, s["mean"]
        guesses = [
            ("bias-dropped", "has lost the original convolution's", shift, whole),
            ("bias-unscaled", "keeps the original convolution's unscaled", shift + own, whole),
            ("bias-unchanged", "is still the original one", own, paper),
            ("bias-of-norm", "is only the batch norm's", s["bias"], paper),
            ("mean-unscaled", "has the mean subtracted unscaled", own * slope - mean + s["bias"], paper),
            ("bias-unscaled", "is not scaled at all", own - mean + s["bias"], paper),
            ("shift-scaled", "scales the batch norm's `bias` too", (own - mean + s["bias"]) * slope, paper),
            *((code, message, folded(s | change(s))[1], advice) for code, message, change, advice in SLIPS),
        ]
    fitting = (guess for guess in guesses if same(found, guess[2].numpy()))
    code, message, _, advice = next(fitting, ("wrong-values", "differs from the right one", None, paper))
    yield Finding(code, f"{part} {message}.", advice=advice)


def _fold_case(rng: np.random.Generator, label: str, eps: float, channels: int, **options: Any) -> Case:
    given = with_quiet_channel(draw(rng, "conv_norm", {"in_channels": channels, **options}, eps))
    folded = fuse_conv_bn_eval(*in_float64(given))
    return Case(label, (), (folded.weight.detach().numpy(), folded.bias.detach().numpy()), given)


def _fold_cases(rng: np.random.Generator) -> Iterator[Case]:
    # The weight is 3 x 3 x 3 x 3, so a factor on any wrong axis runs, and can be named.
    yield _fold_case(rng, "a convolution with a bias", 1e-5, 3, out_channels=3, kernel_size=3)
    options = {"out_channels": 5, "kernel_size": 3, "stride": 2, "padding": 1, "bias": False}
    yield _fold_case(rng, "one without, and another eps", 0.01, 2, **options)
    options = {
        "out_channels": 6,
        "kernel_size": (1, 2),
        "dilation": 2,
        "groups": 2,
        "padding_mode": "reflect",
    }
    yield _fold_case(rng, "one with dilation and groups", 1e-3, 4, **options)


fold_weights = exercise(
    Value(_fold),
    cases=_fold_cases,
    secret_cases=lambda rng: [
        _fold_case(rng, "other sizes", 0.003, 4, out_channels=int(rng.integers(5, 9)), kernel_size=(1, 2))
    ],
    explain=_fold_causes,
)
