"""The gradient of take, which sends each use of an element back to that element."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Layer,
    MistakeTable,
    Tensors,
    as_torch,
    case,
    exercise,
    explained,
)

from .backward import ALL_ONES, INDEX_COUNT, Shape, bad_reshape, new_feature, pull_back, rule_errors

_ALONG = (
    "It is the result's index at `axis` that is compared with `indices`, and replaced when `grad` is read."
)
_FROM_THE_END = "A negative axis counts from the end of `shape`. `grad` may have more axes than that."
_EACH_AXIS = "Each axis of `indices` needs a reduction axis, in the same order in `indices` and in `grad`."

#: A case has a shape, indices and an axis. Then come the feature that it adds, and advice on that feature.
_TAKES: dict[str, tuple[Shape, list, int, str, str]] = {
    "each row taken once": ((4, 3), [2, 0, 3, 1], 0, "", ""),
    "repeated and unused indices": ((5, 3), [3, 0, 3, 1, 3, 0], 0, "", ""),
    "axis 1 of 3": ((2, 5, 3), [4, 1, 1, 2], 1, "when `axis` is not 0", _ALONG),
    "axis -1": ((2, 3, 5), [0, 4, 2, 4], -1, "when `axis` is negative", _FROM_THE_END),
    "axis -3 of 3": ((4, 2, 3), [3, 1, 3], -3, "for a negative axis other than -1", _FROM_THE_END),
    "a matrix of indices": ((2, 6), [[5, 1, 0], [1, 1, 3]], 1, "when `indices` has two axes", _EACH_AXIS),
    "a matrix of indices on axis -2": (
        *((4, 6, 5), [[5, 1, 0], [1, 1, 3]], -2),
        *("when `axis` is negative and `indices` has two axes", _FROM_THE_END),
    ),
    "indices with three axes, into a vector": (
        *((5,), [[[4, 0, 1]] * 2, [[2, 2, 0], [1, 4, 4]]], 0),
        *("when `indices` has three axes, and `x` has one", _EACH_AXIS),
    ),
}
_NEGATIVE_AXIS = (
    "negative-axis",
    INDEX_COUNT,
    "With a negative `axis`, a tensor of {0} axes is indexed with {1}. For -1, `axis + 1` is 0, the front.",
    "Turn `axis` into its number from the front of `shape` first.",
)
_SUM_INSIDE = (
    "reduction-not-whole",
    r"Reductions are only allowed at the top level",
    "`te.sum` must be the whole body of its `te.compute`, and here it stands inside another expression.",
    "The condition differs from term to term, so it goes inside the sum.",
)


def _call(answer: Answer, given: Given) -> object:
    with explained(*[_NEGATIVE_AXIS] * (given["axis"] == -1)):
        return answer(*given.values())


def _scattered(
    grad: torch.Tensor,
    indices: torch.Tensor,
    shape: Shape,
    axis: int,
    terms: Callable = lambda grad: grad,
    share: Callable = lambda twins: 1,
    counts: Callable = torch.eq,
    other: float = 0,
    finish: Callable = lambda total: total,
) -> torch.Tensor:
    """`share` gives each use a factor, from the matrix that says which uses have the same index.
    `counts` says, for a use's index and a position, whether the use's term is added there. If it is not,
    `other` is added."""
    uses, axis = indices.reshape(-1, 1), axis % len(shape)
    by_use = terms(grad).flatten(axis, axis + indices.ndim - 1).movedim(axis, -1) * share(uses == uses.T)
    is_added = counts(uses, torch.arange(shape[axis]))
    return finish(torch.where(is_added, by_use[..., None], other).sum(-2)).movedim(-1, axis)


def _taken(x: torch.Tensor, indices: torch.Tensor, axis: int) -> torch.Tensor:
    return x[*(slice(None),) * axis, indices]


def _case(draw: Draw, label: str, shape: Shape, chosen: np.ndarray, axis: int) -> Case:
    def right(grad: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        return pull_back(lambda x: _taken(x, indices, axis % len(shape)), shape, grad)

    grad, layer = draw.signed(*np.zeros(shape).take(chosen, axis).shape), Layer("the gradient", right, (0, 1))
    return case(grad, chosen.astype(np.int64), label=label, expected=[layer], shape=shape, axis=axis)


def _secret_cases(draw: Draw) -> Iterator[Case]:
    for count in ((9,), (3, 4)):  # There are more indices than any axis has places, so some repeat.
        shape, axis = tuple(draw.sizes(3)), int(draw.integers(-3, 3))
        label = f"indices of shape {count} on axis {axis} of {shape}"
        yield _case(draw, label, shape, draw.integers(shape[axis], size=count), axis)


def _causes(attempt: Attempt) -> Iterator[Finding]:
    found, wanted, given = attempt.outputs[0], attempt.case.expected[0], attempt.case.given
    *_, feature, advice = _TAKES.get(attempt.case.label, ("", ""))
    table, length = MistakeTable(_scattered), wanted.shape[given["axis"]]
    table.add(
        "uses-missed",
        f"The gradient looks through only the first {length} indices.",
        "The reduction runs over `indices`, whose length has nothing to do with `shape`.",
        share=lambda twins: torch.arange(len(twins)) < length,
    )
    if (found == 1).all():
        yield ALL_ONES
    elif known := table.matching(found, *map(as_torch, attempt.case.inputs), **given) or bad_reshape(attempt):
        yield from known
    elif found.shape != wanted.shape:
        message = f"The gradient has shape {found.shape}, and `x` has shape {wanted.shape}."
        yield Finding("grad-shape", message, advice="Its shape is the argument `shape`, not that of `grad`.")
    elif feature:
        yield new_feature(feature, advice)


@exercise(
    Tensors(("grad", "indices"), _call),
    errors=[_SUM_INSIDE, *rule_errors("grad", "indices")],
    secret_cases=_secret_cases,
    steps=_scattered,
    explain=_causes,
)
def take_grad(draw: Draw) -> Iterator[Case]:
    for label, (shape, chosen, axis, *_) in _TAKES.items():
        yield _case(draw, label, shape, np.array(chosen), axis)


_ADD = "An element that was taken several times gets the sum of all their gradients."
# This stands first because counting the uses gives ones too, where each row is taken once.
take_grad.table.add(ALL_ONES.code, ALL_ONES.message, ALL_ONES.advice, lambda *_, shape, axis: np.ones(shape))
slip = take_grad.mistakes("repeats-overwritten", _ADD)
slip(
    "The gradient keeps only the last use of a repeated index, which overwrites the others.",
    share=lambda twins: ~twins.triu(1).any(1),
)
slip("The gradient keeps only the first use of a repeated index.", share=lambda twins: ~twins.tril(-1).any(1))
slip = take_grad.mistakes("grad-scaled", _ADD)
slip("The gradient averages over repeated indices.", share=lambda twins: 1 / twins.sum(1))
take_grad.table.add(
    "grad-gathers",
    "The gradient takes from `grad` at the indices, as the forward operator does.",
    "The gradient goes the other way: position k of `grad` belongs to position `indices[k]`.",
    lambda grad, indices, shape, axis: _taken(grad, indices, axis % len(shape)),
)
slip = take_grad.mistakes("grad-ignored", "Each use contributes its own element of `grad`.")
slip("The gradient counts how often each element was taken, and does not use `grad`.", terms=torch.ones_like)
slip = take_grad.mistakes(
    "wrong-condition",
    "A use counts just where its index equals the position along `axis`, and gives 0 elsewhere.",
)
slip("The gradient adds up the uses that name another position.", counts=torch.ne)
slip("The gradient adds up the uses whose index is at most the position.", counts=torch.le)
slip("The gradient adds up the uses whose index is at least the position.", counts=torch.ge)
slip("The gradient adds up the uses of every index, at every position.", counts=lambda i, at: i + at >= 0)
slip("The gradient adds 1 for each use that names another position.", other=1)
take_grad.table.add(
    "grad-unmoved",
    "The gradient reads `grad` at the element's own position, not at that of its use.",
    "Along `axis`, `grad` has one entry for each use. Index it there with the reduction axes.",
    lambda grad, indices, **given: grad * _scattered(grad, indices, **given, terms=torch.ones_like),
)
slip = take_grad.mistakes("wrong-reduction", _ADD)
slip("The gradient takes the largest of the terms, zeros among them.", finish=torch.relu)
