"""The gradients of sum and of broadcast_to, each of which is the other operator."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np
import torch

from course_utils.authoring import Attempt, Case, Draw, Finding, Layer, MistakeTable, Tensors, case, exercise

from .backward import ALL_ONES, Shape, axis_sets, bad_reshape, copied_axes, pull_back, rule_errors

_FORM, _ERRORS = Tensors(("grad",)), rule_errors("grad")


def _causes(attempt: Attempt, table: MistakeTable) -> list[Finding]:
    """Only the output counts: a wrong rule often has the right gradient among its intermediate values."""
    found = attempt.outputs[0]
    return [ALL_ONES] if (found == 1).all() else table.matching(found) or bad_reshape(attempt)


def _sum_case(draw: Draw, shape: Shape, axes: Shape, keepdims: bool) -> Case:
    grad = draw.signed(*np.zeros(shape).sum(axes, keepdims=keepdims).shape)
    label = f"shape {shape} summed over {axes}" + " with keepdims" * keepdims
    layer = Layer("the gradient", lambda grad: pull_back(lambda x: x.sum(axes, keepdims), shape, grad))
    return case(grad, label=label, expected=[layer], shape=shape, axes=axes, keepdims=keepdims)


def _secret_sums(draw: Draw) -> Iterator[Case]:
    for keepdims in (False, True):
        axes = tuple(sorted(map(int, draw.permutation(4)[:2])))
        yield _sum_case(draw, tuple(draw.sizes(4)), axes, keepdims)


def _sum_causes(attempt: Attempt) -> Iterator[Finding]:
    found, wanted, (grad,) = attempt.outputs[0], attempt.case.expected[0], attempt.case.inputs
    table, count = MistakeTable(), wanted.size // grad.size
    whole = "Each term enters a sum with a factor of 1, so it gets the sum's gradient unchanged."
    table.add("grad-scaled", f"The gradient is divided by {count}, as a mean's is.", whole, wanted / count)
    table.add("grad-scaled", f"The gradient is multiplied by {count}.", whole, wanted * count)
    if known := _causes(attempt, table):
        yield from known
    elif found.shape == wanted.shape and (found != wanted).any() and np.isin(found, grad).all():
        at = np.argwhere(found != wanted)[0].tolist()
        taken, due = (np.argwhere(grad == array[*at])[0].tolist() for array in (found, wanted))
        message = (
            f"Element {at} of the gradient is a copy of `grad{taken}`, and should be one of `grad{due}`."
        )
        advice = "Its index into `grad` is its own, with each summed axis left out, or 0 with `keepdims`."
        yield Finding("grad-misaligned", message, advice=advice)


@exercise(_FORM, errors=_ERRORS, secret_cases=_secret_sums, explain=_sum_causes)
def sum_grad(draw: Draw) -> Iterator[Case]:
    # A square comes first: the wrong axis then fits, and the values tell that it was taken.
    yield _sum_case(draw, (4, 4), (1,), False)
    yield _sum_case(draw, (3, 5), (0,), True)
    yield _sum_case(draw, (2, 3, 4, 5), (0, 2), False)
    yield _sum_case(draw, (2, 3, 4, 5), (1, 3), True)
    yield _sum_case(draw, (3, 2, 4), (0, 1, 2), False)
    # An axis of length 1 need not be a summed one.
    yield _sum_case(draw, (3, 1, 4), (2,), True)
    yield _sum_case(draw, (1, 3, 2, 1, 4), (2, 3), False)
    yield _sum_case(draw, (5,), (0,), False)


slip = sum_grad.mistakes(
    "grad-misaligned",
    "Broadcasting lines axes up from the right. Put the summed axes back first, with length 1.",
)
slip("The gradient is spread along the wrong axis.", lambda grad, shape, **_: grad.expand(shape))
slip = sum_grad.mistakes("grad-shape", "Every element of the input needs a gradient of its own.")
slip(
    "The gradient is not spread over the summed axes.",
    lambda grad, shape, axes, **_: grad.reshape([1 if n in axes else size for n, size in enumerate(shape)]),
)
slip = sum_grad.mistakes("grad-shape", "It must have the shape of the input.")
slip("The gradient is `grad` itself.", lambda grad, **_: grad)


def _summed_to(grad: torch.Tensor, shape: Shape) -> torch.Tensor:
    return pull_back(lambda x: x.expand(grad.shape), shape, grad)


def _broadcast_case(draw: Draw, shape: Shape, wide: Shape) -> Case:
    layer = Layer("the gradient", lambda grad: _summed_to(grad, shape))
    return case(draw.signed(*wide), label=f"shape {shape} broadcast to {wide}", expected=[layer], shape=shape)


def _secret_broadcasts(draw: Draw) -> Iterator[Case]:
    wide, stretched = tuple(draw.sizes(4)), draw.integers(1, 4)
    yield _broadcast_case(draw, tuple(1 if axis == stretched else wide[axis] for axis in (1, 2, 3)), wide)


def _broadcast_causes(attempt: Attempt) -> list[Finding]:
    grad, (right,) = torch.tensor(attempt.case.inputs[0], dtype=torch.float64), attempt.case.expected
    table, shape, wide = MistakeTable(), right.shape, tuple(grad.shape)
    added, copied = len(wide) - len(shape), copied_axes(shape, wide)

    def slip(code: str, words: str, advice: str, result: object) -> None:
        table.add(code, f"The gradient {words}.", advice, result)

    copies = "Each copy of an element sends its gradient back, and they all add up."
    slip("grad-scaled", "averages over the copies", copies, right * prod(shape) / prod(wide))
    slip("grad-one-copy", "comes from the first copy alone", copies, grad[(0,) * added][*map(slice, shape)])
    slip(
        "grad-misaligned",
        "is summed over the wrong axis",
        "Broadcasting lines axes up from the right, so the new axes are the first ones.",
        lambda: _summed_to(grad, shape + (1,) * added).reshape(shape),
    )
    exact = "The result must have exactly the shape of the input."
    slip("grad-shape", "has lost the input's axes of length 1", exact, right.squeeze())
    slip("grad-shape", "keeps the new axes, with length 1", exact, right[(None,) * added])
    for axes, kept in (
        ("the axes that were stretched from length 1", wide[added:]),
        ("the new axes in front", wide[:added] + shape),
    ):
        slip("grad-axes-missed", f"is not summed over {axes}", copies, _summed_to(grad, kept))
    slip("grad-one-copy", "keeps only the largest copy", copies, lambda: grad.amax(copied or 0).view(shape))
    own, total = "An element collects only from its own copies.", grad.sum().expand(shape)
    slip("grad-misaligned", "gives every element the sum of the whole of `grad`", own, total)
    line_up = "Line `shape` up with `grad` from the right. Summing one axis away renumbers the later ones."
    for axes, keepdims in product(axis_sets(grad), (False, True)):
        if [axis for axis in axes if wide[axis] > 1] != copied:
            words = f"is summed over axes {list(axes)} of `grad`, and the copies lie along {copied}"
            slip("grad-axes-missed", words, line_up, grad.sum(axes, keepdims))
    return _causes(attempt, table)


@exercise(_FORM, errors=_ERRORS, secret_cases=_secret_broadcasts, explain=_broadcast_causes)
def broadcast_grad(draw: Draw) -> Iterator[Case]:
    yield _broadcast_case(draw, (4,), (4, 4))
    yield _broadcast_case(draw, (3, 1), (3, 5))
    yield _broadcast_case(draw, (3, 1, 5, 1), (4, 2, 3, 6, 5, 7))
    yield _broadcast_case(draw, (2, 3), (2, 3))
    yield _broadcast_case(draw, (1, 1), (2, 4, 3))
    # An axis may be new, or have length 1, without making any copies.
    yield _broadcast_case(draw, (3, 1), (1, 3, 1))
    yield _broadcast_case(draw, (1, 4), (3, 1, 4))
