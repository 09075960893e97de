"""The kinds of quiz question on 08-gradients. Each key comes from PyTorch's autograd or from the check."""

from dataclasses import replace

import numpy as np
import torch

from course_utils.authoring import (
    Draw,
    MistakeTable,
    as_torch,
    ask,
    crossed,
    mistaken,
    printed,
    question,
    which,
)

from .checks import take_grad
from .checks.conv import MARGIN, Conv, _mistakes

_FORMULA = (
    "A convolution's `y[i]` is the sum over `r` of `x[i * stride + r * dilation - padding] * weight[r]`."
)


def _image(row: np.ndarray) -> torch.Tensor:
    return as_torch(row).view(1, 1, 1, -1)


def _row(wide: torch.Tensor, length: int) -> torch.Tensor:
    """Cuts a gradient of one row out of the margin with which the check works."""
    return wide[0, 0, MARGIN, MARGIN : MARGIN + length]


@question
def chained_gradient(draw: Draw):
    # `w` pulls against `h`, or else the sum of both uses would mostly be the largest choice.
    shape, lines = draw.pick([(2,), (2, 1), (1, 2)]), "h = x + b\nloss = (h * (h + w)).sum()"
    x, b, w = draw.small(2, 2, low=1), draw.small(*shape, low=-1), draw.small(2, 2, low=-9, high=-1)
    sign = draw.pick([1, -1])
    x, b, w = sign * x, sign * b, sign * w

    def gradient(lines: str = lines, is_turned: bool = False) -> torch.Tensor:
        values = {"x": as_torch(x), "w": as_torch(w), "b": as_torch(b).expand(2, 2).clone().requires_grad_()}
        exec(lines, values)
        (copies,) = torch.autograd.grad(values["loss"], values["b"])
        return (copies.T if is_turned else copies).sum_to_size(shape).flatten()

    once = lines.replace(*draw.pick([("(h *", "(h.detach() *"), ("(h +", "(h.detach() +")]))
    uses = "`h` is used twice, and collects a gradient from both uses."
    axis = "An element of `b` collects from its own copies, and broadcasting lines axes up from the right."
    text = (
        f"Here `*` works element by element, and `b`, of shape {shape}, is broadcast.\n\n```\n{lines}\n```"
        f"{printed(x=x, w=w, b=b)}What are the two elements of the gradient of `loss` for `b`?"
    )
    return ask(text, *crossed(draw, gradient, {uses: {"lines": once}, axis: {"is_turned": True}}))


@question(needs="take_grad")
def take_mistake(draw: Draw):
    twice, *once = draw.picks(range(4), 3)
    indices, grad = draw.permutation([twice, twice, *once]), np.float32(draw.picks(range(2, 20, 2), 4))
    # The other mistakes don't use `grad`, which shows at a glance.
    codes = ("repeats-overwritten", "grad-scaled", "grad-gathers", "grad-unmoved")
    table = MistakeTable(
        take_grad.table.steps, rows=[row for row in take_grad.table.rows if row.code in codes]
    )
    wrong = mistaken(table, grad, indices, shape=(4,), axis=0)[1]
    got = draw.pick(wrong.values())
    text = (
        "`x` has four elements, `y = np.take(x, indices)`, and `grad` is the gradient for `y`. A faulty "
        f"rule gives `result` as the gradient for `x`.{printed(indices=indices, grad=grad, result=got)}What "
        "is its mistake?"
    )
    return which(text, got, wrong)


@question(needs="conv_data_grad")
def data_gradient(draw: Draw):
    weight, grad = np.float32(draw.picks([-3, -2, -1, 1, 2, 3], 3)), draw.small(3, high=4)
    conv = Conv((1, 1, 1, 6), (1, 1, 1, 3), (1, 2), (0, 1))

    def gradient(conv: Conv = conv, weight: np.ndarray = weight) -> torch.Tensor:
        return _row(conv.wide("data", _image(grad), _image(weight.copy())), 6)

    slips = {
        "A window's first pixel gets `grad[i] * weight[0]`: the weights are not flipped.": {
            "weight": weight[::-1]
        },
        "With the padding, the first window starts at pixel -1.": {"conv": replace(conv, padding=(0, 0))},
    }
    text = (
        f"{_FORMULA} Here `x` has 6 pixels and counts as 0 beyond its ends. The stride is 2, the dilation 1 "
        f"and the padding 1. `grad` is the gradient for `y`.{printed(weight=weight, grad=grad)}"
        "What is the gradient for `x`?"
    )
    return ask(text, *crossed(draw, gradient, slips))


@question(needs="conv_weight_grad")
def weight_mistake(draw: Draw):
    stride, dilation = draw.picks([2, 3], 2)
    x, grad = np.float32(draw.picks(range(1, 10), 6)), draw.small(2)
    conv = Conv((1, 1, 1, 6), (1, 1, 1, 2), (stride, stride), (0, 0), (dilation, dilation))
    given = "weight", _image(grad), _image(x)
    results = {row.message: _row(row.compute, 2) for row in _mistakes(conv, *given).rows}
    wrong = {words: one for words, one in results.items() if not one.equal(_row(conv.wide(*given), 2))}
    got = draw.pick(wrong.values())
    text = (
        f"{_FORMULA} Here there are two weights, the stride is {stride}, the dilation {dilation} and the "
        "padding 0. `grad` is the gradient for `y`. A faulty rule gives `result` as the gradient for "
        f"`weight`.{printed(x=x, grad=grad, result=got)}What is its mistake?"
    )
    return which(text, got, wrong)
