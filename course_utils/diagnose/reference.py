"""The right computation as a list of PyTorch steps, each knowing the ways in which it is often got wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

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


def sources(layers: Sequence[Layer], number: int) -> tuple[str | int, ...]:
    return layers[number].inputs or (layers[number - 1].name if number else 0,)


def as_torch(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float64 if array.dtype.kind == "f" else np.int64))


def evaluate(
    layers: Sequence[Layer], inputs: Sequence[np.ndarray], swap: tuple[int, Compute] | None = None
) -> list[np.ndarray]:
    """Each layer's value. `swap` replaces one layer's computation; the list then ends where shapes stop
    fitting."""
    values: dict[str | int, torch.Tensor] = {number: as_torch(array) for number, array in enumerate(inputs)}
    results = []
    for number, layer in enumerate(layers):
        compute = swap[1] if swap and swap[0] == number else layer.compute
        try:
            values[layer.name] = compute(*(values[source] for source in sources(layers, number)))
        except (RuntimeError, IndexError, ValueError):
            if swap is None:
                raise
            break
        results.append(values[layer.name].detach().contiguous().numpy())
    return results
