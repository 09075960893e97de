"""The exercises of 05-import-resnet that concern one layer: two converters, and the algebra of folding."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import tvm
from torch import nn
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Layer,
    Mistake,
    Module,
    WrongResult,
    exercise,
    layers,
    signed,
)

from ..helpers import Converter, resnet_table
from .networks import draw, in_float64, rebuild


def _one_layer(converter: Converter, layer: nn.Module, shape: tuple[int, ...]) -> tvm.IRModule:
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            y = converter(builder, layer, x)
            if not isinstance(y, relax.Expr):
                raise WrongResult(y, "a Relax value, such as `bb.emit_te` gives")
            y = builder.emit_output(y)
        builder.emit_func_output(y)
    return builder.get()


def _convert(answer: Answer, given: Given) -> tvm.IRModule:
    return _one_layer(answer, rebuild(given), given["shape"])


def _through_emit_te(attempt: Attempt) -> Iterator[Finding]:
    harmless = ("relax.reshape", "relax.expand_dims")
    if ready_made := [n.callee for n in attempt.graph.calls if n.kind == "op" and n.callee not in harmless]:
        yield Finding(
            "not-emit-te",
            f"The numbers are right, but they come from Relax's ready-made operator `{ready_made[0]}`.",
            advice="Do all arithmetic through `bb.emit_te`, with a function of TOPI's or your own.",
        )


def _conv_layer(conv: nn.Conv2d) -> Layer:
    settings = {"stride": conv.stride, "padding": conv.padding, "dilation": conv.dilation}

    def convolve(x: torch.Tensor, weight: torch.Tensor = conv.weight, **changed: Any) -> torch.Tensor:
        return F.conv2d(x, weight, **(settings | changed))

    mistakes = [
        Mistake(
            f"conv-{name}",
            words.format(f"`layer.{name}`"),
            partial(convolve, **{name: value}),
            f"`layer.{name}` is {pair} here: one number for rows, then one for columns.",
        )
        for name, pair in settings.items()
        for words, value in (
            ("ignores {}", (0, 0) if name == "padding" else (1, 1)),
            ("uses the first number of {} for both rows and columns", (pair[0], pair[0])),
            ("has the two numbers of {} swapped", pair[::-1]),
        )
        if value != pair
    ]
    forward = "A deep-learning convolution reads the window and the kernel in the same direction."
    flipped = partial(convolve, weight=conv.weight.flip(2, 3))
    mistakes.append(Mistake("kernel-flipped", "uses its kernel flipped", flipped, forward))
    return Layer("the convolution", convolve, (), tuple(mistakes), layers.IMAGE_AXES)


def _conv_case(rng: np.random.Generator, label: str, shape: tuple[int, ...], **options: Any) -> Case:
    given = draw(rng, "conv", {"in_channels": shape[1], **options})
    steps = [_conv_layer(in_float64(given))]
    if "bias" in given["weights"]:
        steps.append(layers.with_weight(layers.bias(axes=layers.IMAGE_AXES), given["weights"]["bias"]))
    return Case.of(label, [signed(rng, *shape)], steps, **given, shape=shape)


def _conv_cases(rng: np.random.Generator) -> Iterator[Case]:
    # As many columns as channels come out, so a bias on the wrong axis runs, and can be named.
    label = "stride 2, padding 1 and a bias"
    yield _conv_case(rng, label, (2, 3, 10, 8), out_channels=4, kernel_size=3, stride=2, padding=1)
    yield _conv_case(rng, "no bias", (1, 4, 5, 6), out_channels=3, kernel_size=1, bias=False)
    uneven = {"kernel_size": (2, 3), "stride": (2, 1), "padding": (1, 3), "dilation": (1, 2)}
    yield _conv_case(
        rng, "rows and columns that differ in everything", (2, 2, 9, 7), out_channels=5, **uneven
    )


def _secret_conv_cases(rng: np.random.Generator) -> Iterator[Case]:
    names = ("kernel_size", "stride", "padding", "dilation")
    options = {name: tuple(rng.integers(1, 4, 2).tolist()) for name in names}
    shape = (3, int(rng.integers(2, 6)), 10, 12)
    yield _conv_case(rng, "other settings", shape, out_channels=int(rng.integers(2, 7)), **options)


import_conv = exercise(
    Module(_convert), cases=_conv_cases, secret_cases=_secret_conv_cases, requires=_through_emit_te
)

_Statistics = dict[str, Any]
_Change = Callable[[_Statistics], _Statistics]
_FORMULA = "Compare your arithmetic with the formula, term by term."
#: Slips in the formula, as the statistics for which the right formula would do the same.
_SLIPS: tuple[tuple[str, str, _Change, str], ...] = (
    (
        "no-sqrt",
        "divides by the variance instead of its square root",
        lambda s: {"var": (s["var"] + s["eps"]) ** 2 - s["eps"]},
        "The variance is the square of the spread.",
    ),
    ("no-eps", "leaves out `eps`", lambda s: {"eps": 0}, "It matters in channels whose variance is tiny."),
    ("fixed-eps", "uses 1e-5 for `eps`", lambda s: {"eps": 1e-5}, "Each layer has its own `eps`."),
    (
        "eps-outside",
        "adds `eps` after taking the square root",
        lambda s: {"var": (s["var"].sqrt() + s["eps"]) ** 2 - s["eps"]},
        "It goes under the root.",
    ),
    ("no-mean", "leaves out the running mean", lambda s: {"mean": s["mean"] * 0}, _FORMULA),
    (
        "wrong-sign",
        "adds the running mean instead of subtracting it",
        lambda s: {"mean": -s["mean"]},
        _FORMULA,
    ),
    ("no-scale", "leaves out the batch norm's `weight`", lambda s: {"weight": s["weight"] ** 0}, _FORMULA),
    ("no-shift", "leaves out the batch norm's `bias`", lambda s: {"bias": s["bias"] * 0}, _FORMULA),
)


def _statistics(norm: nn.BatchNorm2d) -> _Statistics:
    vectors = {"mean": norm.running_mean, "var": norm.running_var, "weight": norm.weight, "bias": norm.bias}
    return {**vectors, "eps": norm.eps}


def _normalise(s: _Statistics, x: torch.Tensor) -> torch.Tensor:
    return torch.batch_norm(x, s["weight"], s["bias"], s["mean"], s["var"], False, 0, s["eps"], False)


def _slips(s: _Statistics, before: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[Mistake]:
    for code, message, change, advice in _SLIPS:
        slipped = s | change(s)
        yield Mistake(code, message, lambda x, t=slipped: _normalise(t, before(x)), advice)


def _with_quiet_channel(given: Given) -> Given:
    """Trained networks have channels whose variance is as small as `eps`."""
    next(array for name, array in given["weights"].items() if name.endswith("running_var"))[1] = 3e-4
    return given


def _norm_case(rng: np.random.Generator, eps: float, *shape: int) -> Case:
    given = _with_quiet_channel(draw(rng, "norm", shape[1], eps))
    s = _statistics(in_float64(given))
    mistakes = (
        *_slips(s, lambda x: x),
        Mistake(
            "wrong-axis",
            "picks its statistics by the column instead of the channel",
            lambda x: _normalise(s, x.transpose(1, 3)).transpose(1, 3),
            "The channel is axis 1, and broadcasting lines shapes up from the last axis.",
        ),
        Mistake(
            "batch-statistics",
            "uses the mean and variance of this batch, as in training",
            lambda x: F.batch_norm(x, None, None, s["weight"], s["bias"], True, eps=eps),
            "At inference they are the stored `running_mean` and `running_var`.",
        ),
    )
    layer = Layer("the batch norm", partial(_normalise, s), (), mistakes, layers.IMAGE_AXES)
    return Case.of(f"shape {shape} and eps {eps:g}", [signed(rng, *shape)], [layer], **given, shape=shape)


import_batch_norm = exercise(
    Module(_convert),
    cases=lambda rng: [_norm_case(rng, 1e-5, 2, 4, 3, 4), _norm_case(rng, 0.01, 3, 5, 2, 6)],
    secret_cases=lambda rng: [_norm_case(rng, 0.003, *rng.integers(2, 8, 4).tolist())],
    requires=_through_emit_te,
)


def _fold(answer: Answer, given: Given) -> tvm.IRModule:
    pair = rebuild(given)
    before = deepcopy(pair.state_dict())
    folded = answer(*pair)
    if not isinstance(folded, nn.Conv2d):
        raise WrongResult(folded, "an `nn.Conv2d`")
    after = pair.state_dict()
    if changed := [name for name in after if name not in before or not after[name].equal(before[name])]:
        name = ("conv", "norm")[int(changed[0][0])] + changed[0][1:]
        raise ValueError(f"Your function changed `{name}`, which the original network still needs.")
    if folded.bias is not None and folded.bias.shape != (folded.out_channels,):
        shapes = f"{tuple(folded.bias.shape)}; it should have {(folded.out_channels,)}"
        raise ValueError(f"The folded convolution's bias has shape {shapes}.")
    return _one_layer(resnet_table()[nn.Conv2d], folded, given["shape"])


def _fold_case(rng: np.random.Generator, label: str, eps: float, channels: int, **options: Any) -> Case:
    given = _with_quiet_channel(draw(rng, "conv_norm", {"in_channels": channels, **options}, eps))
    conv, norm = in_float64(given)
    s, zero = _statistics(norm), torch.zeros(1, conv.out_channels, 1, 1).double()
    own = zero if conv.bias is None else conv.bias.view_as(zero)
    shift = norm(zero)
    scale = norm(zero + 1) - shift

    def sums(x: torch.Tensor) -> torch.Tensor:
        return conv(x) - own

    def other_axis(axis: int, x: torch.Tensor) -> torch.Tensor:
        weight = conv.weight * scale.view([-1 if number == axis else 1 for number in range(4)])
        return F.conv2d(x, weight, None, conv.stride, conv.padding) + norm(own)

    whole = "The batch norm acts on all that the convolution gives: its sum and its bias."
    filters = "There is one factor for each filter, and filters lie along axis 0 of the weight."
    mistakes = (
        Mistake("bias-dropped", "has lost the original convolution's bias", lambda x: norm(sums(x)), whole),
        Mistake("bias-unscaled", "keeps the original bias unscaled", lambda x: norm(sums(x)) + own, whole),
        Mistake(
            "mean-unscaled",
            "subtracts the running mean without scaling it",
            lambda x: norm(conv(x)) + (scale - 1) * s["mean"].view_as(zero),
            "The mean is subtracted before the multiplication, so it is multiplied too.",
        ),
        Mistake("weight-unscaled", "still has the original weight", lambda x: sums(x) + norm(own), whole),
        Mistake("wrong-axis", "scales its weight by input channel", partial(other_axis, 1), filters),
        Mistake("wrong-axis", "scales its weight by kernel column", partial(other_axis, 3), filters),
        *_slips(s, conv),
    )
    layer = Layer("the folded convolution", lambda x: norm(conv(x)), (), mistakes, layers.IMAGE_AXES)
    shape = (2, channels, 6, 7)
    return Case.of(label, [signed(rng, *shape)], [layer], **given, shape=shape)


def _fold_cases(rng: np.random.Generator) -> Iterator[Case]:
    # The weight is 3 x 3 x 3 x 3, so a factor on any wrong axis runs, and can be named.
    yield _fold_case(rng, "a convolution with a bias", 1e-5, 3, out_channels=3, kernel_size=3)
    options = {"out_channels": 5, "kernel_size": 3, "stride": 2, "padding": 1, "bias": False}
    yield _fold_case(rng, "one without, and another eps", 0.01, 2, **options)


fold_weights = exercise(
    Module(_fold),
    cases=_fold_cases,
    secret_cases=lambda rng: [
        _fold_case(rng, "other sizes", 0.003, 4, out_channels=int(rng.integers(5, 9)), kernel_size=(1, 2))
    ],
)
