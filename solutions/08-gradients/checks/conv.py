"""A convolution's two gradients.

Each mistake is the gradient, by autograd, of a convolution that is wrong in one way. It is worked out with a
wide margin, because a learner's mistake tends to move and resize the result as well as change its values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Layer,
    MistakeTable,
    Tensors,
    as_torch,
    case,
    exercise,
    same,
)

from .backward import Shape, bad_reshape, new_feature, pull_back, rule_errors

Side = Literal["data", "weight"]
MARGIN = 10


@dataclass(frozen=True)
class Conv:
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
        """The gradient as if the operand went on for `MARGIN` rows and columns on every side."""

        def forward(operand: torch.Tensor) -> torch.Tensor:
            x, weight = (operand, other) if side == "data" else (other, operand)
            before = self.padding + MARGIN * np.array((-1, -1) if side == "data" else self.dilation)
            after = self.reach(grad.shape[2:], weight.shape[2:]) - x.shape[2:] - before
            x = F.pad(x, [int(n) for n in (before[1], after[1], before[0], after[0])])
            return replace(self, padding=(0, 0))(x, weight)

        shape = self.x if side == "data" else self.weight
        return pull_back(forward, (*shape[:2], *(size + 2 * MARGIN for size in shape[2:])), grad)


# Each drops one assumption, so the first that fails names the assumption that an answer made. The early ones
# have as many filters as channels, so that mixing up those two shows in the values and not as an error.
_CONVS = {
    "a plain convolution": Conv((2, 3, 6, 6), (3, 3, 3, 3)),
    "padding 1": Conv((2, 3, 6, 6), (4, 3, 3, 3), padding=(1, 1)),
    "stride 2": Conv((2, 3, 11, 11), (4, 3, 3, 3), stride=(2, 2)),
    "dilation 2": Conv((2, 3, 9, 9), (4, 3, 3, 3), dilation=(2, 2)),
    "stride 3 with rows left over": Conv((2, 3, 9, 9), (4, 3, 3, 3), stride=(3, 3), padding=(1, 1)),
    "2 groups": Conv((3, 4, 6, 6), (6, 2, 3, 3), groups=2),
    "rows unlike columns": Conv((2, 3, 12, 15), (4, 3, 2, 4), (3, 2), (0, 2), (2, 1)),
    "everything at once, with a group for each channel": Conv(
        (2, 3, 10, 13), (6, 1, 4, 2), (2, 3), (2, 1), (2, 3), 3
    ),
}

#: When no mistake fits, a student is told the feature that the case adds, and the advice for their side.
_FEATURES = {
    "padding 1": (
        "with padding, and with more filters than channels",
        "The forward padding takes away from the zeros that `grad` needs. The kernel's first two axes swap.",
        "The new convolution pads `x` just as the forward one did. The result's first axis is the filter.",
    ),
    "stride 2": (
        "with a stride",
        "The stride spreads `grad` out. The convolution after that moves one step at a time.",
        "Neighbouring elements of `grad` meet pixels that lie `stride` apart.",
    ),
    "dilation 2": (
        "with a dilation",
        "The dilation widens the kernel's reach, and the new convolution has it too.",
        "Neighbouring weights meet pixels that lie `dilation` apart.",
    ),
    "stride 3 with rows left over": (
        "when the stride does not divide the input evenly",
        "Work out the padding at the far edges from `shape`.",
        "`grad` then fits into `x` at more places than the kernel has weights. Only the first ones count.",
    ),
    "2 groups": (
        "with groups",
        "A group is a run of `channels // groups` channels, and hears only from its own `filters // groups` "
        "filters. Within each group, those two axes of the kernel swap.",
        "A group is a run of `channels // groups` channels. So when the channels are split in two axes, or "
        "two axes are merged, the group is the outer one.",
    ),
    "rows unlike columns": (
        "when rows and columns differ in their sizes and settings",
        *["Each pair is (rows, columns), and the kernel need not be square."] * 2,
    ),
}


def _case(draw: Draw, side: Side, label: str, conv: Conv) -> Case:
    shape, other = (conv.x, conv.weight) if side == "data" else (conv.weight, conv.x)

    def right(grad: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
        return pull_back(lambda t: conv(t, known) if side == "data" else conv(known, t), shape, grad)

    grad = draw.signed(*conv(torch.zeros(conv.x), torch.zeros(conv.weight)).shape)
    axes = ("image" if side == "data" else "filter", "channel", "row", "column")
    layer = Layer(f"the {side} gradient", right, (0, 1), axes=axes)
    settings = {name: getattr(conv, name) for name in ("stride", "padding", "dilation", "groups")}
    return case(grad, draw.signed(*other), label=label, expected=[layer], shape=shape, **settings)


def _secret_cases(side: Side, draw: Draw) -> Iterator[Case]:
    for groups in (1, int(draw.integers(2, 4))):
        batch, channels, filters = draw.sizes(3)
        kernel, stride, dilation = (tuple((draw.permutation(3)[:2] + low).tolist()) for low in (2, 1, 1))
        padding = tuple(int(draw.integers(min(size, 3))) for size in kernel)
        x = (batch, channels * groups, *draw.sizes(2, least=13))
        conv = Conv(x, (filters * groups, channels, *kernel), stride, padding, dilation, groups)
        label = ", ".join(f"{name} {value}" for name, value in vars(conv).items())
        yield _case(draw, side, label, conv)


def _offset(found: np.ndarray, wide: torch.Tensor) -> tuple[int, int] | None:
    """The row and column at which `found` starts, if it is a cut from `wide`."""
    if found.shape[:2] != wide.shape[:2] or (np.array(found.shape) > wide.shape).any():
        return None
    cuts = sliding_window_view(wide.numpy(), found.shape[2:], axis=(2, 3))
    for row, column in np.argwhere(np.isclose(cuts[0, 0], found[0, 0], 1e-3, 1e-3).all(axis=(2, 3))).tolist():
        if same(found, cuts[:, :, row, column]):
            return row - MARGIN, column - MARGIN
    return None


def _mistakes(conv: Conv, side: Side, grad: torch.Tensor, other: torch.Tensor) -> MistakeTable:
    """The table of one side's mistakes. `other` is the operand that the gradient is not for."""
    table = MistakeTable(fits=_offset)

    def slip(code: str, words: str, advice: str, result: torch.Tensor) -> None:
        table.add(code, f"The {side} gradient {words}.", advice, result)

    def setting(code: str, words: str, advice: str, **changed: Shape) -> None:
        if (wrong := replace(conv, **changed)) != conv:
            slip(code, words, advice, wrong.wide(side, grad, other))

    roles = "Neighbouring elements of `grad` lie `stride` pixels apart, and neighbouring weights `dilation`."
    words = "has the stride and the dilation in each other's roles"
    setting("stride-dilation-swapped", words, roles, stride=conv.dilation, dilation=conv.stride)
    setting("stride-ignored", "is that of a stride of 1", roles, stride=(1, 1))
    setting("dilation-ignored", "is that of a dilation of 1", roles, dilation=(1, 1))
    pairs = "Each pair is (rows, columns)."
    setting("pair-swapped", "has the two strides swapped", pairs, stride=conv.stride[::-1])
    setting("pair-swapped", "has the two dilations swapped", pairs, dilation=conv.dilation[::-1])
    for name, (rows, columns) in (("stride", conv.stride), ("dilation", conv.dilation)):
        setting("pair-ignored", f"uses the rows' {name} for both", pairs, **{name: (rows, rows)})
        setting("pair-ignored", f"uses the columns' {name} for both", pairs, **{name: (columns, columns)})
    (_data_mistakes if side == "data" else _weight_mistakes)(slip, conv, grad, other)
    return table


def _first_group(tensor: torch.Tensor, groups: int) -> torch.Tensor:
    return tensor.chunk(groups, 1)[0].repeat(1, groups, 1, 1)


def _data_mistakes(slip: Callable, conv: Conv, grad: torch.Tensor, w: torch.Tensor) -> None:
    def using(weight: torch.Tensor) -> torch.Tensor:
        return conv.wide("data", grad, weight)

    def unswapped(weight: torch.Tensor) -> torch.Tensor:
        return using(weight.reshape(groups, channels, -1, *kernel).transpose(1, 2).flatten(0, 1))

    (filters, channels, *kernel), groups = conv.weight, conv.groups
    flip = "A pixel meets the weights in reverse order as the window moves over it: reverse both kernel axes."
    slip("kernel-unflipped", "uses the kernel unflipped", flip, using(w.flip(2, 3)))
    slip("kernel-unflipped", "flips the kernel's columns, but not its rows", flip, using(w.flip(2)))
    slip("kernel-unflipped", "flips the kernel's rows, but not its columns", flip, using(w.flip(3)))
    if kernel[0] == kernel[1]:
        for turned in (w.mT, w.mT.flip(2, 3)):
            slip("kernel-transposed", "swaps the kernel's rows and columns", flip, using(turned))
    cut, (rows, columns) = using(w), MARGIN + np.array(conv.x[2:]) - conv.left_over()
    cut[:, :, rows:] = cut[:, :, :, columns:] = 0
    room = "The stride leaves a remainder here. Make room for it before you convolve, not afterwards."
    words = "has zeros in its last rows or columns, although the last window reaches them"
    slip("rows-lost", words, room, cut)
    swap = "Going backwards, the filters are the input channels. Transpose those two axes within each group."
    no_swap = "does not swap the kernel's filter and channel axes"
    if filters == channels * groups:
        slip("channels-unswapped", no_swap, swap, unswapped(w))
    if filters == channels and groups == 1:
        words = (
            "uses the forward kernel as it is, neither flipped nor with its filter and channel axes swapped"
        )
        slip("kernel-unchanged", words, f"{flip} {swap}", unswapped(w.flip(2, 3)))
        words = "reverses the kernel's filters and channels, not its rows and columns"
        advice = "The rows and the columns are axes 2 and 3."
        slip("kernel-unflipped", words, advice, using(w.flip(0, 1, 2, 3)))
    if groups > 1:
        slip("groups-mixed", no_swap, swap, unswapped(w))
        words = "swaps the kernel's filter and channel axes across the groups"
        slip("groups-mixed", words, swap, unswapped(w.transpose(0, 1)))
        own = "A channel hears only from the filters of its own group."
        first = using(w.chunk(groups)[0].repeat(groups, 1, 1, 1))
        slip("groups-mixed", "gives every group the weights of the first", own, first)
        first = conv.wide("data", _first_group(grad, groups), w)
        slip("groups-mixed", "gives every group the `grad` of the first", own, first)


def _weight_mistakes(slip: Callable, conv: Conv, grad: torch.Tensor, x: torch.Tensor) -> None:
    def reshaped(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.reshape(tensor.shape[1], len(tensor), *tensor.shape[2:]).transpose(0, 1)

    using = partial(conv.wide, "weight")
    right, batch, groups = using(grad, x), len(x), conv.groups
    no_flip = "Only the data gradient flips anything."
    slip("kernel-flipped", "comes out flipped", no_flip, right.flip(2, 3))
    slip("kernel-flipped", "uses `grad` flipped", no_flip, using(grad.flip(2, 3), x))
    images = "Every image uses the same weights, so all their gradients add up."
    slip("grad-scaled", "averages over the images", images, right / batch)
    slip("one-image", "comes from the first image alone", images, using(grad[:1], x[:1]))
    first_axis = "The result's first axis is the filter, as in the weight."
    slip("channels-unswapped", "has its filter and channel axes swapped", first_axis, right.transpose(0, 1))
    moves = "A reshape keeps the elements in their order. Only `transpose` swaps two axes."
    for which, result in (
        ("`grad`", using(reshaped(grad), x)),
        ("`x`", using(grad, reshaped(x))),
        ("both `x` and `grad`", using(reshaped(grad), reshaped(x))),
    ):
        slip("reshape-only", f"reshapes {which} where two axes must trade places", moves, result)
    if groups > 1:
        own, first = "A filter sees only the channels of its own group.", using(grad, _first_group(x, groups))
        slip("groups-mixed", "pairs every filter with the first group's channels", own, first)
        slip(
            "groups-mixed",
            "mixes up the images and the groups",
            "A grouped convolution cuts its channels into consecutive runs. When you merge two axes into "
            "those channels, the group must be the outer one.",
            using(grad, x.reshape(groups, batch, -1).transpose(0, 1).reshape(x.shape)),
        )


def _misplaced(conv: Conv, side: Side, found: Shape, wanted: Shape, offset: tuple[int, int]) -> Finding:
    """The finding for a result whose values are right, but which starts or ends in the wrong place."""
    shapes = f"it has shape {found}, and should have {wanted}"
    if shift := offset[0] or offset[1]:
        ways = ("row", "down", "up"), ("column", "right", "left")
        moves = " and ".join(
            f"{abs(start)} {unit}{'s' * (abs(start) > 1)} too far {later if start < 0 else earlier}"
            for start, (unit, later, earlier) in zip(offset, ways, strict=True)
            if start
        )
        message = f"The {side} gradient has the right values, but each lies {moves}"
        advice = (
            "Either the padding in front is not the forward one's, or the result is cut at the wrong end."
        )
        if side == "data":
            advice = (
                f"That happens when `grad` has {abs(shift)} too {'few' if shift > 0 else 'many'} zeros in "
                f"front of its {'rows' if offset[0] else 'columns'}. The count depends on the reach and the "
                "forward padding."
            )
        return Finding("grad-shifted", message + (f"; {shapes}." if found != wanted else "."), advice=advice)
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
    message = f"The {side} gradient starts rightly, but ends in the wrong place: {shapes}."
    return Finding("grad-shape", message, advice="Check the padding at the far edges.")


def _search(side: Side, attempt: Attempt) -> list[Finding]:
    """Finds the result, wherever it lies, in the right gradient or in a mistaken one."""
    found, settings = attempt.outputs[0], dict(attempt.case.given)
    if found.ndim != 4 or not np.isfinite(found).all() or not found.any():
        return []
    shape, (grad, other) = settings.pop("shape"), map(as_torch, attempt.case.inputs)
    conv = Conv(shape, other.shape, **settings) if side == "data" else Conv(other.shape, shape, **settings)
    if offset := _offset(found, conv.wide(side, grad, other)):
        is_right = same(found, attempt.case.expected[0])
        return [] if is_right else [_misplaced(conv, side, found.shape, shape, offset)]
    return _mistakes(conv, side, grad, other).matching(found)


def _causes(side: Side, attempt: Attempt) -> Iterator[Finding]:
    if known := _search(side, attempt) or bad_reshape(attempt):
        yield from known
    elif attempt.case.label in _FEATURES:
        feature, for_data, for_weight = _FEATURES[attempt.case.label]
        yield new_feature(feature, for_data if side == "data" else for_weight)


@exercise(
    Tensors(("grad", "weight")),
    errors=rule_errors("grad", "weight"),
    secret_cases=partial(_secret_cases, "data"),
    explain=partial(_causes, "data"),
)
def conv_data_grad(draw: Draw) -> list[Case]:
    return [_case(draw, "data", label, conv) for label, conv in _CONVS.items()]


@exercise(
    Tensors(("grad", "x")),
    errors=rule_errors("grad", "x"),
    secret_cases=partial(_secret_cases, "weight"),
    explain=partial(_causes, "weight"),
)
def conv_weight_grad(draw: Draw) -> list[Case]:
    return [_case(draw, "weight", label, conv) for label, conv in _CONVS.items()]
