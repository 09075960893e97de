"""What the five backward rules share: autograd as their reference, and causes for TOPI's errors."""

import re
from collections.abc import Callable
from itertools import combinations
from math import prod
from traceback import walk_tb

import numpy as np
import torch
from tvm import te

from course_utils.authoring import Attempt, Finding

Shape = tuple[int, ...]

INDEX_COUNT = r"Need to provide (\d+) index in tensor but (\d+) was provided"
ALL_ONES = Finding(
    "grad-ignored",
    "Every element is 1: that is the derivative of the operator alone, and `grad` plays no part.",
    advice="The chain rule multiplies it by the gradient of the output that the element went into.",
)
_EVERY_AXIS = "Give it a number for every axis of the tensor, those of the images and the channels too."
_TOPI_ERRORS = (
    (
        "broadcast-narrower",
        r"Not a broadcast, output dimensionality smaller than input\.\s*output: (\(.*?\))",
        "A tensor is broadcast to {0}, and has more axes than that. A broadcast never removes one.",
        "Print the shape of `grad`, and of each step after it.",
    ),
    (
        "no-such-axis",
        r"exceeds the maximum dimension (\d+)",
        "This sum names an axis that its tensor, which has {0}, does not have.",
        "`grad` has the shape of the operator's result. Print it, and compare it with `shape`.",
    ),
    (
        "shape-tuple",
        r"'tuple' object (?:does not support item assignment|has no attribute '(?:insert|append|pop)')",
        "A tuple, such as `shape`, can't be changed in place.",
        "Make a list from it first.",
    ),
    (
        "axis-count",
        r"data dimension and strides size dismatch : (\d+) vs (\d+)",
        "`dilate` was given {1} numbers for a tensor with {0} axes.",
        f"{_EVERY_AXIS} A 1 leaves an axis alone.",
    ),
    (
        "axis-count",
        r"Input dimension and pad_(?:before|after) dismatch : (\d+) vs (\d+)",
        "`pad` was given {1} widths for a tensor with {0} axes.",
        f"{_EVERY_AXIS} A 0 leaves an axis alone.",
    ),
    (
        "groups-indivisible",
        r"(input|output) channels must divide group size",
        "The new convolution's {0} channels can't be cut into `groups` equal runs.",
        "Its data have the channels on axis 1, and its kernel has the filters on axis 0. Print both shapes.",
    ),
    (
        "conv-arguments",
        r"unsupported operand type\(s\) for %: 'int' and 'tuple'",
        "A pair stands where one number belongs, such as a convolution's `groups`.",
        "It takes the data, the kernel, the stride, the padding, the dilation and the groups, in that order.",
    ),
    (
        "kernel-too-large",
        r"lead to negative output shape",
        "The new convolution's kernel reaches further than its padded data, so no window fits.",
        "It takes the data, the kernel, the stride, the padding and the dilation, in that order.",
    ),
)


def rule_errors(*arguments: str) -> tuple:
    """The error rules for a backward rule whose tensor arguments have these names."""

    def index_count(error: Exception) -> Finding | None:
        # TVM's message does not say which tensor was indexed, but the frame that raised it does.
        *_, (frame, _) = walk_tb((error.__cause__ or error).__traceback__)
        tensor = frame.f_locals.get("self")
        if not (isinstance(tensor, te.Tensor) and (counts := re.search(INDEX_COUNT, str(error)))):
            return None
        name = f"`{tensor.op.name}`" if tensor.op.name in arguments else "A tensor that you made"
        shape = tuple(getattr(size, "value", size) for size in tensor.shape)
        message = f"{name} has shape {shape}, so the number of indices must be {counts[1]}, not {counts[2]}."
        advice = "A tensor expression reads one element, so give one index for each axis."
        if "indices" in arguments:
            advice += " `indices` may have any number of axes, and `grad` has them in place of `axis`."
        return Finding("index-count", message, advice=advice)

    return (*_TOPI_ERRORS, index_count)


def pull_back(forward: Callable, shape: Shape, grad: torch.Tensor) -> torch.Tensor:
    """The gradient for the input of a linear `forward`, given `grad` for its output."""
    x = torch.zeros(shape, dtype=torch.float64)
    return torch.autograd.functional.vjp(lambda x: (forward(x) * grad).sum(), x)[1]


def _sum_cause(new: Shape, shape: Shape, axes: Shape) -> str:
    """Says why `grad` does not fit the shape `new` in a sum's rule, if that can be told."""
    for axis, found in enumerate(new) if len(new) == len(shape) else ():
        if found != (1 if axis in axes else shape[axis]):
            return f" Axis {axis} is {'' if axis in axes else 'not '}summed, yet gets length {found}."
    return ""


def axis_sets(grad: np.ndarray | torch.Tensor) -> list[Shape]:
    """Every choice of one or more axes of `grad`, the smallest choices first."""
    return [axes for count in range(grad.ndim) for axes in combinations(range(grad.ndim), count + 1)]


def copied_axes(shape: Shape, wide: Shape) -> list[int]:
    """The axes of `wide` along which a broadcast of `shape` makes copies."""
    return [axis for axis, size in enumerate((1,) * (len(wide) - len(shape)) + shape) if size != wide[axis]]


def _broadcast_cause(old: Shape, shape: Shape, grad: np.ndarray) -> str:
    """Says why a broadcast's rule can't give `shape` to `old`, which is what its sum has left of `grad`."""
    copied = copied_axes(shape, grad.shape)
    left = {axes: (grad.sum(axes).shape, grad.sum(axes, keepdims=True).shape) for axes in axis_sets(grad)}
    fitting = [list(axes) for axes, shapes in left.items() if old in shapes]
    cause = f" The copies lie along axes {copied} of `grad`, which has shape {grad.shape}"
    if len(fitting) == 1 and fitting[0] != copied:
        cause += f"; {old} is what a sum over {fitting[0]} leaves"
    return f"{cause}."


def bad_reshape(attempt: Attempt) -> list[Finding]:
    """`topi.reshape` takes any shape: it drops elements, or starts again from the first."""
    kernel, given, grad = attempt.kernel, attempt.case.given, attempt.case.inputs[0]
    for block in (placed.block for placed in kernel.blocks()):
        if not (block.name.startswith("T_reshape") and block.reads and block.writes):
            continue
        old, new = (tuple(map(int, kernel.buffer(a.buffer).shape)) for a in (block.reads[0], block.writes[0]))
        if prod(old) == prod(new):
            continue
        cause, advice = "", "Look at the step before it, and at the new shape."
        if "axes" in given and old == grad.shape and new != given["shape"]:
            cause = _sum_cause(new, given["shape"], given["axes"])
            advice = "Give length 1 to just the axes in `axes`, which need not be neighbours."
        elif list(given) == ["shape"] and new == given["shape"]:
            cause = _broadcast_cause(old, new, grad)
            advice = "Line `shape` up with `grad` from the right: the new axes in front shift the others."
        arguments = ", ".join(f"`{name}={value}`" for name, value in given.items())
        message = (
            f"With {arguments}, a `topi.reshape` turns shape {old} into {new}, which has another number of "
            f"elements.{cause}"
        )
        advice = f"A reshape neither sums nor copies, and TOPI does not check its sizes. {advice}"
        return [Finding("reshape-size", message, advice=advice)]
    return []


def new_feature(what: str, advice: str) -> Finding:
    """Cases add one feature at a time, and are tried in order. So the first to fail names the feature."""
    message = f"The gradient is right for the simpler cases, and goes wrong {what}."
    return Finding("new-feature", message, advice=advice)
