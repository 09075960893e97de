"""What the five backward rules share: TOPI's errors in plain words, and findings for when no mistake fits."""

from collections.abc import Iterator
from itertools import combinations
from math import prod
from traceback import walk_tb

from tvm import te

from course_utils.authoring import Answer, Artefact, Attempt, Build, ErrorRule, Finding, Tensors, explained

Shape = tuple[int, ...]

_EVERY_AXIS = "Give it a number for every axis of the tensor, those of the images and the channels too."
_ERRORS: tuple[ErrorRule, ...] = (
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
_INDEX_COUNT = r"Need to provide (\d+) index in tensor but (\d+) was provided"
_NEGATIVE_AXIS: ErrorRule = (
    "negative-axis",
    _INDEX_COUNT,
    "With a negative `axis`, a tensor of {0} axes is indexed with {1}. For -1, `axis + 1` is 0, the front.",
    "Turn `axis` into its number from the front of `shape` first.",
)
_SUM_INSIDE: ErrorRule = (
    "reduction-not-whole",
    r"Reductions are only allowed at the top level",
    "`te.sum` must be the whole body of its `te.compute`, and here it stands inside another expression.",
    "The condition differs from term to term, so it goes inside the sum.",
)


class Rule(Tensors):
    def produce(self, answer: Answer, request: Build) -> Artefact:
        axis = request.given.get("axis")  # Only `take` has one.
        try:
            with explained(*_ERRORS, *[_SUM_INSIDE] * (axis is not None), *[_NEGATIVE_AXIS] * (axis == -1)):
                return super().produce(answer, request)
        except Exception as error:
            with explained(*self._index_count(error, is_take=axis is not None)):
                raise

    def _index_count(self, error: Exception, is_take: bool) -> Iterator[ErrorRule]:
        """TVM's message does not say which tensor was indexed, but the frame that raised it does."""
        *_, (frame, _) = walk_tb((error.__cause__ or error).__traceback__)
        if isinstance(tensor := frame.f_locals.get("self"), te.Tensor):
            name = f"`{tensor.op.name}`" if tensor.op.name in self.names else "A tensor that you made"
            advice = "A tensor expression reads one element, so give one index for each axis."
            if is_take:
                advice += " `indices` may have any number of axes, and `grad` has them in place of `axis`."
            yield (
                "index-count",
                _INDEX_COUNT,
                f"{name} has shape {tuple(tensor.shape)}, so the number of indices must be {{0}}, not {{1}}.",
                advice,
            )


def _sum_cause(new: Shape, shape: Shape, axes: Shape) -> tuple[str, str]:
    """Why `grad` does not fit the shape `new` in a sum's rule, if that can be told, and a next step."""
    cause, advice = "", "Give length 1 to just the axes in `axes`, which need not be neighbours."
    if len(new) == len(shape):
        for axis, (found, size) in enumerate(zip(new, shape, strict=True)):
            if found != (1 if axis in axes else size):
                cause = f" Axis {axis} is {'' if axis in axes else 'not '}summed, yet gets length {found}."
                break
    return cause, advice


def _broadcast_cause(old: Shape, shape: Shape, wide: Shape) -> tuple[str, str]:
    """The same for a broadcast's rule, where `old` is what a sum has left of `wide`."""
    copied = [axis for axis, size in enumerate((1,) * (len(wide) - len(shape)) + shape) if size != wide[axis]]
    fitting = [
        list(axes)
        for count in range(1, len(wide) + 1)
        for axes in combinations(range(len(wide)), count)
        if old == tuple(size for axis, size in enumerate(wide) if axis not in axes)
        or old == tuple(1 if axis in axes else size for axis, size in enumerate(wide))
    ]
    cause = f" The copies lie along axes {copied} of `grad`, which has shape {wide}"
    if len(fitting) == 1 and fitting[0] != copied:
        cause += f"; {old} is what a sum over {fitting[0]} leaves"
    return f"{cause}.", "Line `shape` up with `grad` from the right: the new axes in front shift the others."


def bad_reshape(attempt: Attempt) -> Iterator[Finding]:
    """`topi.reshape` takes any shape: it drops elements, or starts again from the first."""
    kernel, given, grad = attempt.kernel, attempt.case.given, attempt.case.inputs[0]
    for block in (placed.block for placed in kernel.blocks()):
        if block.name.startswith("T_reshape") and block.reads and block.writes:
            old, new = (
                tuple(map(int, kernel.buffer(accesses[0].buffer).shape))
                for accesses in (block.reads, block.writes)
            )
            if prod(old) == prod(new):
                continue
            cause, advice = "", "Look at the step before it, and at the new shape."
            if "axes" in given and old == grad.shape and new != given["shape"]:
                cause, advice = _sum_cause(new, given["shape"], given["axes"])
            elif list(given) == ["shape"] and new == given["shape"]:
                cause, advice = _broadcast_cause(old, new, grad.shape)
            arguments = ", ".join(f"`{name}={value}`" for name, value in given.items())
            yield Finding(
                "reshape-size",
                f"With {arguments}, a `topi.reshape` turns shape {old} into {new}, which has another number "
                f"of elements.{cause}",
                advice=f"A reshape neither sums nor copies, and TOPI does not check its sizes. {advice}",
            )
            return


def new_feature(what: str, advice: str) -> Finding:
    """Cases add one feature at a time, and are tried in order. So the first to fail names the feature."""
    return Finding(
        "new-feature", f"The gradient is right for the simpler cases, and goes wrong {what}.", advice=advice
    )
