"""The right computation as a list of PyTorch steps, each knowing the ways in which it is often got wrong."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from course_utils.diagnose import faults

Compute = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Mistake:
    """A hypothesis about a layer: `compute` takes the layer's arguments and does the wrong thing."""

    code: str
    message: str  #: Completes "<the layer> ...", as in "uses its kernel flipped".
    compute: Compute
    advice: str = ""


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


def evaluate(layers: Sequence[Layer], inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each layer's value."""
    values: list[np.ndarray] = []
    for number, layer in enumerate(layers):
        values.append(layer.compute(*arguments(layers, number, inputs, values)).detach().contiguous().numpy())
    return values


def suppose(
    layers: Sequence[Layer], inputs: Sequence[np.ndarray], before: Sequence[np.ndarray], compute: Compute
) -> list[np.ndarray]:
    """Each layer's value if the one after `before` did `compute`. The list ends where shapes stop fitting."""
    values = list(before)
    for number in range(len(before), len(layers)):
        step = compute if number == len(before) else layers[number].compute
        try:
            values.append(step(*arguments(layers, number, inputs, values)).detach().contiguous().numpy())
        except Exception as error:
            # A later layer may refuse a mistaken value in any way that it likes.
            if number == len(before) and not _is_misfit(error):
                faults.record("A mistake's `compute`", compute, error)
            break
    return values


def first_match(
    mistakes: Iterable[Mistake], inputs: Sequence[np.ndarray], fits: Callable[[np.ndarray], object]
) -> Mistake | None:
    """For an `explain` hook: the first mistake whose result on `inputs` `fits` what the answer gave."""
    for mistake in mistakes:
        alone = Layer(mistake.code, mistake.compute, tuple(range(len(inputs))))
        if any(map(fits, suppose([alone], inputs, [], mistake.compute))):
            return mistake
    return None


def _is_misfit(error: Exception) -> bool:
    """Whether an operation refused its operands' shapes: not every mistake can be made in every case."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_authors = faults.is_authors(last.filename) and (last.line or "").startswith("raise ")
    return isinstance(error, RuntimeError | IndexError | ValueError) and not is_authors
