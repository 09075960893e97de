"""What an exercise's author writes down."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import fx

from course_utils.diagnose.numbers import TOLERANCE
from course_utils.diagnose.reference import Layer, evaluate
from course_utils.processes.process import Limits
from course_utils.report import Finding, Property

if TYPE_CHECKING:
    from course_utils.ir.loops import Kernel
    from course_utils.judge.attempt import Attempt
    from course_utils.judge.forms import Form


def signed(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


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

    @classmethod
    def of(
        cls,
        label: str,
        inputs: Sequence[np.ndarray],
        layers: Sequence[Layer],
        dtype: str = "float32",
        **given: Any,
    ) -> Case:
        """The case whose one output is what `layers` make of `inputs`."""
        return cls(label, tuple(inputs), (evaluate(layers, inputs)[-1].astype(dtype),), given, tuple(layers))

    @classmethod
    def sequence(
        cls, label: str, calls: Iterable[Invocation], state: Sequence[np.ndarray] = (), **given: Any
    ) -> Case:
        """Calls made in order on one loaded module. Each may write into `state`, which the next one gets."""
        if not (calls := tuple(calls)):
            raise ValueError(f"The sequence {label!r} needs at least one call.")
        inputs = (*calls[0].inputs, *state)
        return cls(label, inputs, calls[0].expected, given, calls=calls, state=tuple(state))


Cases = Callable[[np.random.Generator], Iterable[Case]]


@dataclass(frozen=True, eq=False)
class Exercise:
    id: str
    title: str
    points: float
    answer: str  #: The function's name in the notebook.
    form: Form
    cases: Cases
    hints: tuple[str, ...]  #: Up to three, from a nudge to nearly the method.
    #: What grading adds, drawn from the course's secret seed. By default, the last of `cases` with other
    #: numbers.
    secret_cases: Cases | None = None
    #: Asked of the outline before compiling, where a mistake would give only an error from deep inside TVM.
    before_run: Callable[[Attempt], Iterable[Finding]] | None = None
    #: Asked once the numbers are right. Any finding fails the answer.
    requires: Callable[[Attempt], Iterable[Finding]] | None = None
    #: Asked once the numbers are right. The mark is the weighted share of the properties that hold in every
    #: case.
    structure: Callable[[Attempt], Iterable[Property]] | None = None
    #: Asked when the numbers are wrong, for causes that this exercise knows and the general search does not.
    explain: Callable[[Attempt], Iterable[Finding]] | None = None
    #: Lines that carry no marks, from the first case.
    notes: Callable[[Attempt], Iterable[str]] | None = None
    #: For the ungraded leaderboard: makes the run of the first case that answers are timed against.
    baseline: Callable[[Case], Callable[[], object]] | None = None
    target_nest: Kernel | None = None  #: Drawn beside the learner's loops.
    allows: tuple[
        str, ...
    ] = ()  #: `extern` for registered functions, and names from `Outline.outside_calls`.
    target: dict[str, Any] | str | None = None  #: To compile for; `host`, or by default a quick portable one.
    #: The classes of argument that an answer may change, though it returns a result. FX passes do so.
    may_change: tuple[type, ...] = (fx.GraphModule,)
    tolerance: float = TOLERANCE
    limits: Limits = Limits()


@dataclass(frozen=True)
class Assignment:
    name: str
    title: str
    exercises: tuple[Exercise, ...]
