"""The exercises of 05-import-resnet that convert one layer."""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
import tvm
from torch import nn
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Layer,
    Mistake,
    MistakeTable,
    Module,
    Wrong,
    case,
    exercise,
    explained,
    layers,
)

from .networks import in_float64, random_network, rebuild

_HAND_IT = "Hand it to `emit_te` as a `constant`, and index the TE tensor that your function then gets."
_ERRORS = (
    (
        "torch-on-expression",
        r"sqrt.*must be Tensor, not (Add|\w*Load|Tensor|\w*Slice)",
        "`torch.sqrt` was given a tensor expression.",
        "Use `te.sqrt`.",
    ),
    ("torch-indexed", "'Var' has no len", "A PyTorch tensor was indexed with a rule's variable.", _HAND_IT),
    (
        "relax-indexed",
        "requires a constant integer index",
        "A Relax value was indexed with a rule's variable.",
        _HAND_IT,
    ),
    (
        "number-as-constant",
        "'float' object has no attribute 'detach'",
        "`constant` was given a Python number.",
        "A rule can use a number as it is.",
    ),
    (
        "not-a-parameter",
        "cannot assign .* as parameter",
        "A plain tensor was made a layer's parameter.",
        "Wrap it in `nn.Parameter`.",
    ),
    (
        "input-changed",
        "leaf Variable that requires grad",
        "Your function writes into a parameter of the layer.",
        "Make a new tensor.",
    ),
    (
        "tensor-as-truth",
        "Boolean value of Tensor",
        "A tensor was used as a condition.",
        "Test the bias with `is None`.",
    ),
)


def errors_with(layer: nn.Module) -> AbstractContextManager[None]:
    """Explains what Python or PyTorch report in their own terms, while an answer works on this layer."""

    def cause(error: Exception) -> Finding | None:
        functions = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        if "sqrt" in functions and re.search("Variant<ir.Expr.*ffi.Tensor", str(error), re.S):
            return Finding("te-on-torch", "`te.sqrt` was given a PyTorch tensor.", advice="Use `torch.sqrt`.")
        if layer.bias is None and isinstance(error, AttributeError | TypeError) and "NoneType" in str(error):
            message = "This convolution's `bias` is `None`, and was used as a tensor."
            return Finding("no-bias", message, advice="Test for that: no bias is the same as a bias of 0.")
        return None

    return explained(*_ERRORS, cause)


def _one_layer(converter: Answer, given: Given) -> tvm.IRModule:
    layer, builder = rebuild(given), relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType(given["shape"], "float32"))
    with errors_with(layer), builder.function("main", [x]):
        with builder.dataflow():
            y = converter(builder, layer, x)
            if isinstance(builder.normalize(y).ty, relax.TupleType):
                message = "The converter returns a tuple, because the function given to `emit_te` does."
                raise Wrong(Finding("tuple-result", message, advice="Keep only the layer's result."))
            y = builder.emit_output(y)
        builder.emit_func_output(y)
    return builder.get()


def _through_emit_te(attempt: Attempt) -> Iterator[Finding]:
    moving = ("reshape", "expand_dims", "squeeze", "permute_dims", "broadcast_to")  # These do no arithmetic.
    operators = [node.callee for node in attempt.graph.calls if node.kind == "op"]
    if ready_made := [name for name in operators if name.removeprefix("relax.") not in moving]:
        advice = "Do all arithmetic through `bb.emit_te`, with a function of TOPI's or your own."
        if ready_made[0].removeprefix("relax.") in ("add", "subtract", "multiply", "divide"):
            advice += " A sign such as `+` between two Relax values makes such an operator too."
        message = f"The numbers are right, but they come from Relax's ready-made operator `{ready_made[0]}`."
        yield Finding("not-emit-te", message, advice=advice)


#: Both exercises are made with these options.
_converter = partial(
    exercise,
    Module(_one_layer),
    returns=(relax.Expr, "a Relax value, such as `bb.emit_te` gives"),
    changes_first=True,
    requires=_through_emit_te,
)


def _conv_layer(conv: nn.Conv2d) -> Layer:
    settings = {"stride": conv.stride, "padding": conv.padding, "dilation": conv.dilation}
    convolve, mistakes = partial(F.conv2d, weight=conv.weight, **settings), []

    def slip(code: str, message: str, advice: str, **changed: Any) -> None:
        mistakes.append(Mistake(code, message, partial(convolve, **changed), advice))

    for name, (rows, columns) in settings.items():
        advice = f"`layer.{name}` is {rows, columns} here: one number for rows, then one for columns."
        for words, value in (
            ("ignores {}", (0, 0) if name == "padding" else (1, 1)),
            ("uses the first number of {} for both rows and columns", (rows, rows)),
            ("uses the second number of {} for both rows and columns", (columns, columns)),
            ("uses the fixed number 1 in place of {}", (1, 1)),
            ("uses the fixed number 2 in place of {}", (2, 2)),
            ("has the two numbers of {} swapped", (columns, rows)),
        ):
            if value != (rows, columns):
                slip(f"conv-{name}", words.format(f"`layer.{name}`"), advice, **{name: value})
    advice = "`topi.nn.conv2d` takes the strides, then the padding, then the dilation."
    for one, other in (("stride", "padding"), ("stride", "dilation"), ("padding", "dilation")):
        swapped = {one: settings[other], other: settings[one]}
        slip("settings-swapped", f"has its {one} and its {other} swapped", advice, **swapped)
    message = "pads the top and the left by the rows' number, and the other sides by the columns'"
    advice = "Four numbers are (top, left, bottom, right). TOPI also takes `layer.padding` as it is."
    sides = conv.padding * 2
    mistakes.append(Mistake("conv-padding", message, lambda x: convolve(F.pad(x, sides), padding=0), advice))
    advice = "A deep-learning convolution reads the window and the kernel in the same direction."
    slip("kernel-flipped", "uses its kernel flipped", advice, weight=conv.weight.flip(2, 3))
    return Layer("the convolution", convolve, (), tuple(mistakes), layers.IMAGE_AXES)


def _conv_case(draw: Draw, label: str, shape: tuple[int, ...], filters: int, **options: Any) -> Case:
    given = random_network(draw, "conv", {"in_channels": shape[1], "out_channels": filters, **options})
    steps = [_conv_layer(in_float64(given))]
    if "bias" in given["weights"]:
        steps.append(layers.with_weight(layers.bias(axes=layers.IMAGE_AXES), given["weights"]["bias"]))
    return case(draw.signed(*shape), label=label, expected=steps, **given, shape=shape)


def _secret_conv_cases(draw: Draw) -> Iterator[Case]:
    names = ("kernel_size", "stride", "padding", "dilation")
    options = {name: tuple(draw.integers(1, 4, 2).tolist()) for name in names}
    shape = (3, int(draw.integers(2, 6)), 10, 12)
    yield _conv_case(draw, "other settings", shape, int(draw.integers(2, 7)), **options)


@_converter(secret_cases=_secret_conv_cases)
def import_conv(draw: Draw) -> Iterator[Case]:
    # As many columns as channels come out, so a bias on the wrong axis runs, and can be named.
    label = "stride 2, padding 1 and a bias"
    yield _conv_case(draw, label, (2, 3, 10, 8), 4, kernel_size=3, stride=2, padding=1)
    # With these numbers, each known slip gives a shape of its own.
    uneven = {"kernel_size": (2, 3), "stride": (2, 3), "padding": (2, 5), "dilation": (5, 7)}
    yield _conv_case(draw, "rows and columns that differ in everything", (2, 2, 16, 30), 5, **uneven)
    yield _conv_case(draw, "no bias", (1, 4, 5, 6), 3, kernel_size=1, bias=False)


def _spread(s: SimpleNamespace) -> torch.Tensor:
    return (s.var + s.eps).sqrt()


def normalised(
    x: torch.Tensor,
    norm: nn.BatchNorm2d,
    axis: int = 1,
    centre: Callable[..., Any] = lambda x, s: x - s.mean,
    divide: Callable[..., Any] = lambda x, s: x / _spread(s),
    scale: Callable[..., Any] = lambda x, s: x * s.weight,
    shift: Callable[..., Any] = lambda x, s: x + s.bias,
) -> torch.Tensor:
    """Applies a batch norm in steps. Each gets the statistics as `s`, laid out along `axis` of `x`."""
    vectors = {"mean": norm.running_mean, "var": norm.running_var, "weight": norm.weight, "bias": norm.bias}
    laid_out = {name: one[: x.shape[axis]].view(-1, *[1] * (3 - axis)) for name, one in vectors.items()}
    s = SimpleNamespace(**laid_out, eps=norm.eps)
    return shift(scale(divide(centre(x, s), s), s), s)


#: These mistakes can be made in folding a batch norm too. Each message follows a subject.
FORMULA = MistakeTable(normalised)
_COMPARE, _LAST = "Compare your arithmetic with the formula, term by term.", "The bias is added last."
slip = FORMULA.mistakes("no-sqrt", "The variance is the square of the spread.")
slip("divides by the variance instead of its square root", divide=lambda x, s: x / (s.var + s.eps))
slip = FORMULA.mistakes("no-eps", "It matters in channels whose variance is tiny.")
slip("leaves out `eps`", divide=lambda x, s: x / s.var.sqrt())
slip = FORMULA.mistakes("fixed-eps", "Each layer has its own `eps`.")
slip("uses 1e-5 for `eps`", divide=lambda x, s: x / (s.var + 1e-5).sqrt())
slip = FORMULA.mistakes("eps-outside", "It goes under the root.")
slip("adds `eps` after taking the square root", divide=lambda x, s: x / (s.var.sqrt() + s.eps))
FORMULA.add("no-mean", "leaves out the running mean", _COMPARE, centre=lambda x, s: x)
slip = FORMULA.mistakes("wrong-sign", _COMPARE)
slip("adds the running mean instead of subtracting it", centre=lambda x, s: x + s.mean)
FORMULA.add("no-scale", "leaves out the batch norm's `weight`", _COMPARE, scale=lambda x, s: x)
FORMULA.add(
    "swapped-statistics",
    "has the batch norm's `weight` and `bias` swapped",
    _COMPARE,
    scale=lambda x, s: x * s.bias,
    shift=lambda x, s: x + s.weight,
)
FORMULA.add(
    "swapped-statistics",
    "has the running mean and the running variance swapped",
    "`emit_te` hands your function the tensors in the order in which you list them.",
    centre=lambda x, s: x - s.var,
    divide=lambda x, s: x / (s.mean + s.eps).sqrt(),
)
FORMULA.add(
    "brackets",
    "multiplies by the sum of the batch norm's `weight` and `bias`",
    _LAST,
    scale=lambda x, s: x * (s.weight + s.bias),
    shift=lambda x, s: x,
)
slip = FORMULA.mistakes("times-spread", _COMPARE)
slip("multiplies by the square root instead of dividing by it", divide=lambda x, s: x * _spread(s))
slip = FORMULA.mistakes("over-weight", "Check the brackets around the square root.")
slip("divides by the batch norm's `weight` instead of multiplying by it", scale=lambda x, s: x / s.weight)
slip = FORMULA.mistakes("shift-scaled", _LAST)
slip("multiplies the batch norm's `bias` by its `weight` too", shift=lambda x, s: x + s.bias * s.weight)
FORMULA.add("no-shift", "leaves out the batch norm's `bias`", _COMPARE, shift=lambda x, s: x)


def _norm_layer(norm: nn.BatchNorm2d) -> Layer:
    right, table = partial(normalised, norm=norm), MistakeTable(normalised, rows=[*FORMULA.rows])
    last_axis = "The channel is axis 1, and broadcasting lines shapes up from the last axis."
    second = "Of the four indices, the channel is the second."
    for axis, word, advice in ((3, "column", last_axis), (0, "image", second), (2, "row", second)):
        message = f"picks its statistics by the {word} instead of the channel"
        table.add("wrong-axis", message, advice, axis=axis)
    slip = table.mistakes("brackets", "The difference of `x` and the mean needs brackets.")
    weight = norm.weight.view(-1, 1, 1)
    slip("scales only the mean, and not `x`", lambda x: x + right(x * 0))
    slip("divides only the mean by the square root, and not `x`", lambda x: x * weight + right(x * 0))
    message = "uses the mean and variance of this batch, as in training"
    advice = "At inference they are the stored `running_mean` and `running_var`."
    table.add("batch-statistics", message, advice, deepcopy(norm).train())
    mistakes = tuple(replace(row, compute=row.compute or partial(right, **row.steps)) for row in table.rows)
    return Layer("the batch norm", right, (), mistakes, layers.IMAGE_AXES)


def with_quiet_channel(given: Given) -> Given:
    """Gives one channel a variance as small as `eps`, since trained networks have such channels."""
    next(array for name, array in given["weights"].items() if name.endswith("running_var"))[1] = 3e-4
    return given


def _norm_case(draw: Draw, eps: float, *shape: int) -> Case:
    given = with_quiet_channel(random_network(draw, "norm", shape[1], eps))
    label, layer = f"shape {shape} and eps {eps:g}", _norm_layer(in_float64(given))
    return case(draw.signed(*shape), label=label, expected=layer, **given, shape=shape)


@_converter(secret_cases=lambda draw: [_norm_case(draw, 0.003, *draw.integers(2, 8, 4).tolist())])
def import_batch_norm(draw: Draw) -> Iterator[Case]:
    yield _norm_case(draw, 1e-5, 2, 4, 3, 4)
    yield _norm_case(draw, 0.01, 3, 5, 2, 6)
