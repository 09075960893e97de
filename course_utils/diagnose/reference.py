"""The right computation as a list of PyTorch steps, each knowing the ways in which it is often got wrong."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from course_utils.diagnose.mistakes import Mistake, tried
from course_utils.diagnose.numbers import region

Compute = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Layer:
    """One step. `inputs` lists earlier layers by name and the case's inputs by number; by default it is the
    layer before, or for the first layer the first input. Floating-point values arrive as float64."""

    name: str  #: Unique, and fit for a sentence, as in "the first ReLU".
    compute: Compute
    inputs: tuple[str | int, ...] = ()
    mistakes: tuple[Mistake, ...] = ()
    axes: tuple[str, ...] = ()
    #: Values that right answers may make on the way. They narrow down the line within a layer of several
    #: steps.
    parts: Callable[..., Sequence[torch.Tensor]] | None = None

    def with_mistakes(self, *mistakes: Mistake) -> Self:
        return replace(self, mistakes=(*self.mistakes, *mistakes))

    def region(self, mask: np.ndarray) -> str:
        """Says where the marked elements of this layer's value lie, in the words of its axes."""
        return region(mask, self.axes)


def sources(layers: Sequence[Layer], number: int) -> tuple[str | int, ...]:
    return layers[number].inputs or (layers[number - 1].name if number else 0,)


def as_torch(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))


def arguments(
    layers: Sequence[Layer], number: int, inputs: Sequence[np.ndarray], values: Sequence[np.ndarray]
) -> list[torch.Tensor]:
    """What layer `number` is given, from the values of the layers before it."""
    known = {layer.name: value for layer, value in zip(layers, values, strict=False)}
    return [as_torch(inputs[s] if isinstance(s, int) else known[s]) for s in sources(layers, number)]


def evaluate(
    layers: Sequence[Layer], inputs: Sequence[np.ndarray], values: list[np.ndarray] | None = None
) -> list[np.ndarray]:
    """Gives each layer's value. If `values` holds those of the first layers, the others are added to it."""
    values = values or []
    for number in range(len(values), len(layers)):
        value = layers[number].compute(*arguments(layers, number, inputs, values))
        values.append(value.detach().contiguous().numpy())
    return values


def suppose(
    layers: Sequence[Layer], inputs: Sequence[np.ndarray], before: Sequence[np.ndarray], compute: Compute
) -> list[np.ndarray]:
    """Each layer's value if the one after `before` did `compute`. The list ends where shapes stop fitting."""
    values = list(before)
    if (
        wrong := tried("A layer's mistake", compute, *arguments(layers, len(before), inputs, values))
    ) is None:
        return values
    with suppress(Exception):  # A later layer may refuse a mistaken value in any way that it likes.
        values.append(wrong.detach().contiguous().numpy())
        return evaluate(layers, inputs, values)
    return values
