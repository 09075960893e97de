"""Cases and diagnoses for a convolution's two gradients.

Each mistake is the gradient, by autograd, of a convolution that is wrong in one way. It is worked out with a
wide margin, because a learner's mistake tends to move and resize the result as well as change its values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view

from course_utils.authoring import (
    Attempt,
    Case,
    Finding,
    Layer,
    Mistake,
    as_torch,
    differs,
    first_match,
    same,
    signed,
    sizes,
)

from .rules import Shape, pull_back

Side = Literal["data", "weight"]
_MARGIN = 10


@dataclass(frozen=True)
class _Conv:
    """A forward convolution. Its pairs are (rows, columns)."""

    x: Shape
    weight: Shape
    stride: Shape = (1, 1)
    padding: Shape = (0, 0)
    dilation: Shape = (1, 1)
    groups: int = 1

    def __call__(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x, weight, None, self.stride, self.padding, self.dilation, self.groups)

    def reach(self, outputs: Shape, kernel: Shape) -> np.ndarray:
        """How many rows and columns these windows span."""
        return (np.array(outputs) - 1) * self.stride + (np.array(kernel) - 1) * self.dilation + 1

    def left_over(self) -> np.ndarray:
        """The rows and columns of the padded input that lie beyond the last window."""
        padded = np.array(self.x[2:]) + 2 * np.array(self.padding)
        return (padded - self.reach((1, 1), self.weight[2:])) % self.stride

    def wide(self, side: Side, grad: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        """The gradient as if the operand went on for `_MARGIN` rows and columns on every side."""

        def forward(operand: torch.Tensor) -> torch.Tensor:
            x, weight = (operand, other) if side == "data" else (other, operand)
            before = self.padding + _MARGIN * np.array((-1, -1) if side == "data" else self.dilation)
            after = self.reach(grad.shape[2:], weight.shape[2:]) - x.shape[2:] - before
            x = F.pad(x, [int(n) for n in (before[1], after[1], before[0], after[0])])
            return replace(self, padding=(0, 0))(x, weight)

        shape = self.x if side == "data" else self.weight
        return pull_back(forward, (*shape[:2], *(size + 2 * _MARGIN for size in shape[2:])), grad)


def _setting_mistakes(conv: _Conv, side: Side) -> Iterator[Mistake]:
    roles = "Neighbouring elements of `grad` lie `stride` pixels apart, and neighbouring weights `dilation`."
    pairs = "Each pair is (rows, columns)."
    for code, message, wrong, advice in (
        (
            "stride-dilation-swapped",
            "has the stride and the dilation in each other's roles",
            replace(conv, stride=conv.dilation, dilation=conv.stride),
            roles,
        ),
        ("stride-ignored", "is that of a stride of 1", replace(conv, stride=(1, 1)), roles),
        ("dilation-ignored", "is that of a dilation of 1", replace(conv, dilation=(1, 1)), roles),
        ("pair-swapped", "has the two strides swapped", replace(conv, stride=conv.stride[::-1]), pairs),
        ("pair-swapped", "has the two dilations swapped", replace(conv, dilation=conv.dilation[::-1]), pairs),
    ):
        if wrong != conv:
            yield Mistake(code, message, lambda g, other, wrong=wrong: wrong.wide(side, g, other), advice)


def _first_group(tensor: torch.Tensor, groups: int) -> torch.Tensor:
    return tensor.chunk(groups, 1)[0].repeat(1, groups, 1, 1)


def _data_mistakes(conv: _Conv) -> Iterator[Mistake]:
    def right(grad: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return conv.wide("data", grad, weight)

    def cut_short(grad: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        value, (rows, columns) = right(grad, weight), _MARGIN + np.array(conv.x[2:]) - conv.left_over()
        value[:, :, rows:] = value[:, :, :, columns:] = 0
        return value

    flip = "A pixel meets the weights in reverse order as the window moves over it: reverse both kernel axes."
    for message, axes in (
        ("uses the kernel unflipped", (2, 3)),
        ("flips the kernel's columns, but not its rows", (2,)),
        ("flips the kernel's rows, but not its columns", (3,)),
    ):
        yield Mistake("kernel-unflipped", message, lambda g, w, axes=axes: right(g, w.flip(axes)), flip)
    yield Mistake(
        "rows-lost",
        "has zeros in its last rows or columns, although the last window reaches them",
        cut_short,
        "The stride leaves a remainder here. Make room for it before you convolve, not afterwards.",
    )
    swap = "Going backwards, the filters are the input channels. Transpose those two axes within each group."
    filters, channels, *kernel = conv.weight
    swapped = "does not swap the kernel's filter and channel axes"
    if filters == channels * conv.groups:
        yield Mistake(
            "channels-unswapped",
            swapped,
            lambda g, w: right(g, w.reshape(-1, channels, channels, *kernel).transpose(1, 2).flatten(0, 1)),
            swap,
        )
    if conv.groups > 1:
        split = (conv.groups, channels, filters // conv.groups, *kernel)
        for message, arranged in (
            (swapped, lambda w: w),
            ("swaps the kernel's filter and channel axes across the groups", lambda w: w.transpose(0, 1)),
        ):
            yield Mistake(
                "groups-mixed",
                message,
                lambda g, w, f=arranged: right(g, f(w).reshape(split).transpose(1, 2).flatten(0, 1)),
                swap,
            )
        own = "A channel hears only from the filters of its own group."
        yield Mistake(
            "groups-mixed",
            "gives every group the weights of the first",
            lambda g, w: right(g, w.chunk(conv.groups)[0].repeat(conv.groups, 1, 1, 1)),
            own,
        )
        yield Mistake(
            "groups-mixed",
            "gives every group the `grad` of the first",
            lambda g, w: right(_first_group(g, conv.groups), w),
            own,
        )


def _weight_mistakes(conv: _Conv) -> Iterator[Mistake]:
    def right(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return conv.wide("weight", grad, x)

    batch, groups = conv.x[0], conv.groups
    no_flip = "Only the data gradient flips anything."
    images = "Every image uses the same weights, so all their gradients add up."
    yield Mistake("kernel-flipped", "comes out flipped", lambda g, x: right(g, x).flip(2, 3), no_flip)
    yield Mistake("kernel-flipped", "uses `grad` flipped", lambda g, x: right(g.flip(2, 3), x), no_flip)
    yield Mistake("grad-scaled", "averages over the images", lambda g, x: right(g, x) / batch, images)
    yield Mistake("one-image", "comes from the first image alone", lambda g, x: right(g[:1], x[:1]), images)
    yield Mistake(
        "channels-unswapped",
        "has its filter and channel axes swapped",
        lambda g, x: right(g, x).transpose(0, 1),
        "The result's first axis is the filter, as in the weight.",
    )
    if groups > 1:
        yield Mistake(
            "groups-mixed",
            "pairs every filter with the first group's channels",
            lambda g, x: right(g, _first_group(x, groups)),
            "A filter sees only the channels of its own group.",
        )
        yield Mistake(
            "groups-mixed",
            "mixes up the images and the groups",
            lambda g, x: right(g, x.reshape(groups, batch, -1).transpose(0, 1).reshape(x.shape)),
            "A grouped convolution cuts its channels into consecutive runs. When you merge two axes into "
            "those channels, the group must be the outer one.",
        )


def _case(rng: np.random.Generator, side: Side, label: str, conv: _Conv) -> Case:
    shape, other = (conv.x, conv.weight) if side == "data" else (conv.weight, conv.x)

    def right(grad: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        return pull_back(lambda t: conv(t, known) if side == "data" else conv(known, t), shape, grad)

    grad = signed(rng, *conv(torch.zeros(conv.x), torch.zeros(conv.weight)).shape)
    axes = ("image" if side == "data" else "filter", "channel", "row", "column")
    return Case.of(
        label,
        [grad, signed(rng, *other)],
        [Layer(f"the {side} gradient", right, (0, 1), axes=axes)],
        shape=shape,
        stride=conv.stride,
        padding=conv.padding,
        dilation=conv.dilation,
        groups=conv.groups,
    )


# Each drops one assumption, so the first that fails names the assumption that an answer made. The early ones
# have as many filters as channels, so that mixing up those two shows in the values and not as an error.
_PUBLIC = {
    "a plain convolution": _Conv((2, 3, 6, 6), (3, 3, 3, 3)),
    "padding 1": _Conv((2, 3, 6, 6), (4, 3, 3, 3), padding=(1, 1)),
    "stride 2": _Conv((2, 3, 11, 11), (4, 3, 3, 3), stride=(2, 2)),
    "dilation 2": _Conv((2, 3, 9, 9), (4, 3, 3, 3), dilation=(2, 2)),
    "stride 3 with rows left over": _Conv((2, 3, 9, 9), (4, 3, 3, 3), stride=(3, 3), padding=(1, 1)),
    "2 groups": _Conv((3, 4, 6, 6), (6, 2, 3, 3), groups=2),
    "rows unlike columns": _Conv((2, 3, 12, 15), (4, 3, 2, 4), (3, 2), (0, 2), (2, 1)),
    "everything at once, with a group for each channel": _Conv(
        (2, 3, 10, 13), (6, 1, 4, 2), (2, 3), (2, 1), (2, 3), 3
    ),
}


def conv_cases(side: Side) -> Callable[[np.random.Generator], Iterator[Case]]:
    return lambda rng: (_case(rng, side, label, conv) for label, conv in _PUBLIC.items())


def secret_conv_cases(side: Side) -> Callable[[np.random.Generator], Iterator[Case]]:
    def cases(rng: np.random.Generator) -> Iterator[Case]:
        for groups in (1, int(rng.integers(2, 4))):
            batch, channels, filters = sizes(rng, 3)
            kernel, stride, dilation = (tuple((rng.permutation(3)[:2] + low).tolist()) for low in (2, 1, 1))
            padding = tuple(int(rng.integers(min(size, 3))) for size in kernel)
            x = (batch, channels * groups, *sizes(rng, 2, least=13))
            conv = _Conv(x, (filters * groups, channels, *kernel), stride, padding, dilation, groups)
            label = (
                f"x {x}, weight {conv.weight}, stride {stride}, padding {padding}, dilation {dilation}, "
                f"groups {groups}"
            )
            yield _case(rng, side, label, conv)

    return cases


def _offset(found: np.ndarray, wide: np.ndarray) -> tuple[int, int] | None:
    """The row and column at which `found` starts, if it is a cut from `wide`."""
    if found.shape[:2] != wide.shape[:2] or (np.array(found.shape) > wide.shape).any():
        return None
    cuts = sliding_window_view(wide, found.shape[2:], axis=(2, 3))
    for row, column in np.argwhere(np.isclose(cuts[0, 0], found[0, 0], 1e-3, 1e-3).all(axis=(2, 3))).tolist():
        if not differs(found, cuts[:, :, row, column]).any():
            return row - _MARGIN, column - _MARGIN
    return None


def _misplaced(conv: _Conv, side: Side, found: Shape, wanted: Shape, offset: tuple[int, int]) -> Finding:
    """For values that are right, in a frame that is not."""
    shapes = f"it has shape {found}, and should have {wanted}"
    if offset != (0, 0):
        return Finding(
            "grad-shifted",
            f"The {side} gradient has the right values in the wrong place: it starts at row {offset[0]}, "
            f"column {offset[1]} of the right one" + (f"; {shapes}." if found != wanted else "."),
            advice="Check the padding in front. Which elements of `grad` should the first result collect?",
        )
    excess, left_over = np.array(found[2:]) - wanted[2:], conv.left_over()
    if side == "data" and (excess == -left_over).all():
        return Finding(
            "rows-lost",
            f"The data gradient has lost its last rows or columns: {shapes}. The stride does not divide "
            "the input evenly, so the size of `grad` alone does not tell the size of `x`.",
            advice="Work out the padding at the far edges from `shape`.",
        )
    if side == "weight" and (excess == left_over // conv.dilation).all():
        return Finding(
            "rows-extra",
            f"The weight gradient has rows or columns to spare: {shapes}. The stride does not divide the "
            "input evenly, so `grad` fits into `x` at more places than the kernel has weights.",
            advice="The first ones are right. Cut the result down to `shape`.",
        )
    return Finding(
        "grad-shape",
        f"The {side} gradient starts rightly, but ends in the wrong place: {shapes}.",
        advice="Check the padding at the far edges.",
    )


def conv_causes(side: Side) -> Callable[[Attempt], Iterator[Finding]]:
    """Finds the result, wherever it lies, in the right gradient or in a mistaken one."""

    def explain(attempt: Attempt) -> Iterator[Finding]:
        found, settings = attempt.outputs[0], dict(attempt.case.given)
        if found.ndim != 4 or not np.isfinite(found).all() or not found.any():
            return
        shape, (grad, other) = settings.pop("shape"), map(as_torch, attempt.case.inputs)
        shapes = (shape, tuple(other.shape)) if side == "data" else (tuple(other.shape), shape)
        conv = _Conv(*shapes, **settings)
        if offset := _offset(found, conv.wide(side, grad, other).numpy()):
            if not same(found, attempt.case.expected[0]):
                yield _misplaced(conv, side, found.shape, shape, offset)
            return
        own = _data_mistakes if side == "data" else _weight_mistakes
        mistakes = (*_setting_mistakes(conv, side), *own(conv))
        if mistake := first_match(mistakes, attempt.case.inputs, lambda value: _offset(found, value)):
            yield Finding(mistake.code, f"The {side} gradient {mistake.message}.", advice=mistake.advice)

    return explain
