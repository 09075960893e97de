"""The cases on which an answer is tried, and the random generator that draws them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from course_utils import lessons
from course_utils.diagnose.reference import Layer, evaluate

_T = TypeVar("_T")


class Draw(np.random.Generator):
    """NumPy's random generator, with what cases usually need. Grading seeds it from the course's secret."""

    def signed(self, *shape: int) -> np.ndarray:
        """Draws float32 values on both sides of 0."""
        return self.standard_normal(shape, dtype=np.float32)

    def sizes(self, count: int, least: int = 2) -> list[int]:
        """Draws small sizes that all differ, so that no axis can stand in for another."""
        return [least + int(step) for step in self.permutation(count + 3)[:count]]

    def small(self, *shape: int, low: int = -3, high: int = 3) -> np.ndarray:
        """Draws whole numbers from `low` to `high` as float32, to work with by hand. None of them is 0."""
        return self.choice([n for n in range(low, high + 1) if n], shape).astype(np.float32)

    def picks(self, among: Iterable[_T], count: int) -> list[_T]:
        """Draws some of these, in any order and none twice. Unlike `choice`, it leaves them as they are."""
        items = list(among)
        return [items[n] for n in self.choice(len(items), count, replace=False)]

    def pick(self, among: Iterable[_T]) -> _T:
        return self.picks(among, 1)[0]


@dataclass(frozen=True, eq=False)
class Invocation:
    """One call in a sequence. The function gets `inputs`, and then the case's state."""

    label: str  #: Completes "call 2 of 5, `step` for ...", as in "the first new token".
    inputs: tuple[np.ndarray, ...] = ()
    expected: tuple[np.ndarray, ...] = ()  #: With none, whatever it returns is ignored.
    function: str = "main"
    state: tuple[np.ndarray, ...] | None = None  #: What the state must hold afterwards, if prescribed.


@dataclass(frozen=True, eq=False)
class Case:
    """One trial of an answer. Only `given`, and the inputs' shapes and dtypes, reach the answer."""

    label: str  #: Completes "It is wrong for ...", as in "a batch of 3".
    inputs: tuple[np.ndarray, ...]
    expected: tuple[np.ndarray, ...]
    given: dict[str, Any] = field(default_factory=dict)  #: Plain data.
    layers: tuple[Layer, ...] = ()  #: How the first output is reached, so that a mistake can be located.
    also: tuple[Case, ...] = ()  #: Further inputs that the same artefact must get right.
    calls: tuple[Invocation, ...] = ()  #: Set by `sequence`.
    state: tuple[np.ndarray, ...] = ()  #: What the tensors that pass from call to call hold at first.
    place: str = ""  #: The line of the lesson that called `case`.

    @classmethod
    def sequence(
        cls, label: str, calls: Iterable[Invocation], state: Sequence[np.ndarray] = (), **given: Any
    ) -> Case:
        """Calls made in order on one loaded module. Each may write into `state`, which the next one gets."""
        if not (calls := tuple(calls)):
            raise ValueError(f"The sequence {label!r} needs at least one call.")
        inputs = (*calls[0].inputs, *state)
        return cls(label, inputs, calls[0].expected, given, calls=calls, state=tuple(state))


def case(*inputs: np.ndarray, label: str = "", expected: Any = None, **given: Any) -> Case:
    """The artefact is run on `inputs`, and the answer is handed `given`, which is plain data.

    `expected` is the right result, a tuple of several, or the `Layer`s that compute it. Without it, the
    exercise's reference supplies the result.
    """
    inputs = tuple(map(np.asarray, inputs))
    shapes = " and ".join(str(array.shape) for array in inputs)
    parts = [f"shape{'s' * (len(inputs) > 1)} {shapes}"] * bool(inputs)
    label = label or ", ".join([*(f"{key}={value!r:.30}" for key, value in given.items()), *parts])
    several = expected if isinstance(expected, list | tuple) else [expected]
    layers = tuple(one for one in several if isinstance(one, Layer))
    outputs = as_outputs(evaluate(layers, inputs)[-1] if layers else expected, inputs)
    return Case(label or "its one case", inputs, outputs, given, layers, place=place_of_caller())


def as_outputs(value: Any, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """A reference works in 64 bits, so its results are narrowed to the type of a program's inputs."""

    def narrowed(part: Any) -> np.ndarray:
        array = np.asarray(part.detach() if hasattr(part, "detach") else part)
        alike = [given.dtype for given in inputs if given.dtype.kind == array.dtype.kind]
        return array.astype(alike[0]) if alike and array.dtype.itemsize == 8 else array

    return () if value is None else tuple(map(narrowed, value if isinstance(value, tuple) else [value]))


def place_of_caller() -> str:
    """The file and line from which the function that asks this was called."""
    frame = sys._getframe(2)
    return f"{lessons.files.get(frame.f_code.co_filename, frame.f_code.co_filename)}, line {frame.f_lineno}"
