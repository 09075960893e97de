"""Cases for the gradients of sum, broadcast_to and take. Right and wrong values alike come from autograd."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np
import torch

from course_utils.authoring import (
    Attempt,
    Case,
    Compute,
    Finding,
    Layer,
    Mistake,
    first_match,
    same,
    signed,
    sizes,
)

Shape = tuple[int, ...]


def pull_back(forward: Compute, shape: Sequence[int], grad: torch.Tensor) -> torch.Tensor:
    """The gradient for the input of a linear `forward`, given `grad` for its output."""
    with torch.enable_grad():
        x = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad((forward(x) * grad).sum(), x)[0]


def rule_causes(attempt: Attempt) -> Iterator[Finding]:
    """Only the output counts: a wrong rule often has the right gradient among its intermediate values."""
    found, case = attempt.outputs[0], attempt.case
    if (found == 1).all():
        yield Finding(
            "grad-ignored",
            "Every element is 1: that is the derivative of the operator alone, and `grad` plays no part.",
            advice="The chain rule multiplies it by the gradient of the output that the element went into.",
        )
        return
    mistakes = case.layers[0].mistakes
    if mistake := first_match(
        mistakes, case.inputs, lambda value: value.shape == found.shape and same(found, value)
    ):
        yield Finding(mistake.code, f"The gradient {mistake.message}.", advice=mistake.advice)


def _sum_case(rng: np.random.Generator, shape: Shape, axes: Shape, keepdims: bool) -> Case:
    def right(grad: torch.Tensor) -> torch.Tensor:
        return pull_back(lambda x: x.sum(axes, keepdims), shape, grad)

    count = prod(shape[axis] for axis in axes)
    whole = "Each term enters a sum with a factor of 1, so it gets the sum's gradient unchanged."
    mistakes = (
        Mistake("grad-scaled", f"is divided by {count}, as a mean's is", lambda g: right(g) / count, whole),
        Mistake("grad-scaled", f"is multiplied by {count}", lambda g: right(g) * count, whole),
        Mistake(
            "grad-misaligned",
            "is spread along the wrong axis",
            lambda g: g.expand(shape),
            "Broadcasting lines axes up from the right. Put the summed axes back first, with length 1.",
        ),
        Mistake(
            "grad-shape",
            "is not spread over the summed axes",
            lambda g: g.reshape([1 if axis in axes else size for axis, size in enumerate(shape)]),
            "Every element of the input needs a gradient of its own.",
        ),
        Mistake("grad-shape", "is `grad` itself", lambda g: g, "It must have the shape of the input."),
    )
    grad = signed(rng, *np.zeros(shape).sum(axes, keepdims=keepdims).shape)
    label = f"shape {shape} summed over {axes}" + " with keepdims" * keepdims
    layer = Layer("the gradient", right, mistakes=mistakes)
    return Case.of(label, [grad], [layer], shape=shape, axes=axes, keepdims=keepdims)


def sum_cases(rng: np.random.Generator) -> Iterator[Case]:
    # A square comes first: the wrong axis then fits, and the values tell that it was taken.
    yield _sum_case(rng, (4, 4), (1,), False)
    yield _sum_case(rng, (3, 5), (0,), True)
    yield _sum_case(rng, (2, 3, 4, 5), (0, 2), False)
    yield _sum_case(rng, (2, 3, 4, 5), (1, 3), True)
    yield _sum_case(rng, (3, 2, 4), (0, 1, 2), False)


def secret_sum_cases(rng: np.random.Generator) -> Iterator[Case]:
    for keepdims in (False, True):
        axes = tuple(sorted(map(int, rng.permutation(4)[:2])))
        yield _sum_case(rng, tuple(sizes(rng, 4)), axes, keepdims)


def _broadcast_case(rng: np.random.Generator, shape: Shape, wide: Shape) -> Case:
    def onto(target: Shape, source: Shape = wide) -> Compute:
        return lambda grad: pull_back(lambda x: x.expand(source), target, grad.reshape(source))

    right, added = onto(shape), len(wide) - len(shape)
    copies = "Each copy of an element sends its gradient back, and they all add up."
    exact = "The result must have exactly the shape of the input."
    corner = (0,) * added + tuple(slice(size) for size in shape)
    mistakes = (
        Mistake(
            "grad-scaled",
            "averages over the copies",
            lambda g: right(g) * prod(shape) / prod(wide),
            copies,
        ),
        Mistake("grad-one-copy", "comes from the first copy alone", lambda g: g[corner], copies),
        Mistake(
            "grad-misaligned",
            "is summed over the wrong axis",
            lambda g: onto(shape + (1,) * added)(g).reshape(shape),
            "Broadcasting lines axes up from the right, so the new axes are the first ones.",
        ),
        Mistake("grad-shape", "has lost the input's axes of length 1", lambda g: right(g).squeeze(), exact),
        Mistake("grad-shape", "keeps the new axes, with length 1", onto((1,) * added + shape), exact),
        Mistake(
            "grad-axes-missed",
            "is not summed over the axes that were stretched from length 1",
            onto(wide[added:]),
            copies,
        ),
        Mistake(
            "grad-axes-missed",
            "is not summed over the new axes in front",
            onto(wide[:added] + shape),
            copies,
        ),
    )
    layer = Layer("the gradient", right, mistakes=mistakes)
    return Case.of(f"shape {shape} broadcast to {wide}", [signed(rng, *wide)], [layer], shape=shape)


def broadcast_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _broadcast_case(rng, (4,), (4, 4))
    yield _broadcast_case(rng, (3, 1), (3, 5))
    yield _broadcast_case(rng, (3, 1, 5, 1), (4, 2, 3, 6, 5, 7))
    yield _broadcast_case(rng, (2, 3), (2, 3))


def secret_broadcast_cases(rng: np.random.Generator) -> Iterator[Case]:
    wide, stretched = tuple(sizes(rng, 4)), rng.integers(1, 4)
    yield _broadcast_case(rng, tuple(1 if axis == stretched else wide[axis] for axis in (1, 2, 3)), wide)


def _take_case(rng: np.random.Generator, label: str, shape: Shape, chosen: np.ndarray, axis: int) -> Case:
    before = (slice(None),) * (axis % len(shape))

    def right(grad: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        return pull_back(lambda x: x[(*before, indices)], shape, grad)

    def weighted(share: Callable[[torch.Tensor], torch.Tensor]) -> Compute:
        """`share` gets a matrix that says which uses have the same index, and gives each use a factor."""

        def compute(grad: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
            factors = share(indices.reshape(-1, 1) == indices.reshape(1, -1))
            after = (1,) * (len(shape) - len(before) - 1)
            return right(grad * factors.reshape(indices.shape + after), indices)

        return compute

    add = "An element that was taken several times gets the sum of all their gradients."
    mistakes = (
        Mistake(
            "repeats-overwritten",
            "keeps only the last use of a repeated index, which overwrites the others",
            weighted(lambda alike: ~alike.triu(1).any(1)),
            add,
        ),
        Mistake(
            "repeats-overwritten",
            "keeps only the first use of a repeated index",
            weighted(lambda alike: ~alike.tril(-1).any(1)),
            add,
        ),
        Mistake(
            "grad-scaled", "averages over repeated indices", weighted(lambda alike: 1 / alike.sum(1)), add
        ),
        Mistake(
            "grad-gathers",
            "takes from `grad` at the indices, as the forward operator does",
            lambda g, indices: g[(*before, indices)],
            "The gradient goes the other way: position k of `grad` belongs to position `indices[k]`.",
        ),
        Mistake(
            "grad-ignored",
            "counts how often each element was taken, and does not use `grad`",
            lambda g, indices: right(torch.ones_like(g), indices),
            "Each use contributes its own element of `grad`.",
        ),
    )
    grad = signed(rng, *np.zeros(shape).take(chosen, axis).shape)
    layer = Layer("the gradient", right, (0, 1), mistakes)
    return Case.of(label, [grad, chosen.astype(np.int64)], [layer], shape=shape, axis=axis)


def take_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _take_case(rng, "each row taken once", (4, 3), np.array([2, 0, 3, 1]), 0)
    yield _take_case(rng, "repeated and unused indices", (5, 3), np.array([3, 0, 3, 1, 3, 0]), 0)
    yield _take_case(rng, "axis 1 of 3", (2, 5, 3), np.array([4, 1, 1, 2]), 1)
    yield _take_case(rng, "axis -1", (2, 3, 5), np.array([0, 4, 2, 4]), -1)
    yield _take_case(rng, "a matrix of indices on axis -2", (4, 6, 5), np.array([[5, 1, 0], [1, 1, 3]]), -2)


def secret_take_cases(rng: np.random.Generator) -> Iterator[Case]:
    for count in ((9,), (3, 4)):  # More indices than any axis has places, so some repeat.
        shape, axis = tuple(sizes(rng, 3)), int(rng.integers(-3, 3))
        label = f"indices of shape {count} on axis {axis} of {shape}"
        yield _take_case(rng, label, shape, rng.integers(shape[axis], size=count), axis)
