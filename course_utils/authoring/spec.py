"""The short way to write an exercise: a form, a reference, and a function that draws cases."""

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from course_utils import lessons
from course_utils.diagnose.reference import Layer, Mistake, as_torch
from course_utils.judge.exercise import Case, Cases, Exercise, signed
from course_utils.judge.forms import Form
from course_utils.settings import own_settings


class LessonError(Exception):
    """A mistake of the lesson's author. The message starts with the file and the line."""


class Draw(np.random.Generator):
    """NumPy's random generator, with what cases usually need. Grading seeds it from the course's secret."""

    def signed(self, *shape: int) -> np.ndarray:
        """float32 values on both sides of 0."""
        return signed(self, *shape)

    def sizes(self, count: int, least: int = 2) -> list[int]:
        return sizes(self, count, least)


def sizes(rng: np.random.Generator, count: int, least: int = 2) -> list[int]:
    """Small sizes that all differ, so that no axis can stand in for another."""
    return [least + int(step) for step in rng.permutation(count + 3)[:count]]


@dataclass(frozen=True)
class Example:
    """A case whose expected value is still to be worked out."""

    inputs: tuple[np.ndarray, ...]
    given: dict[str, Any]
    label: str
    expected: Any
    place: str


def case(*inputs: np.ndarray, label: str = "", expected: Any = None, **given: Any) -> Example:
    """The artefact is run on `inputs`, and the answer is handed `given`, which is plain data.

    The right result is `expected`, or else what the exercise's reference makes of both.
    """
    shapes = " and ".join(str(np.shape(array)) for array in inputs)
    parts = [f"shape{'s' * (len(inputs) > 1)} {shapes}"] * bool(inputs)
    label = label or ", ".join([*(f"{key}={value!r:.30}" for key, value in given.items()), *parts])
    return Example(inputs, given, label or "its one case", expected, place_of_caller())


Drawn = Callable[[Any], Iterable[Case | Example]]


@dataclass(eq=False)
class Spec:
    """An exercise's checks. Its id is its name in the module, and the rest of it stands in lesson.md."""

    form: Form
    place: str
    options: dict[str, Any]
    cases: Drawn | None = None
    secret_cases: Drawn | None = None
    reference: Callable[..., Any] | None = None
    mistakes: list[Mistake] = field(default_factory=list)

    def __call__(self, cases: Drawn) -> "Spec":
        self.cases = cases
        return self

    def mistake(self, message: str, advice: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Decorates a wrong version of the reference. `message` completes "The result ..."."""
        if self.reference is None:
            raise LessonError(f"{place_of_caller()}: a mistake needs its exercise to have a `reference`.")

        def keep(compute: Callable[..., Any]) -> Callable[..., Any]:
            self.mistakes.append(
                Mistake(compute.__name__.strip("_").replace("_", "-"), message, compute, advice)
            )
            return compute

        return keep

    def exercise(self, key: str, title: str, points: float, answer: str, hints: tuple[str, ...]) -> Exercise:
        if self.cases is None:
            raise LessonError(f"{self.place}: `{key}` has no cases. Decorate a function, or give `cases`.")
        secret = self._resolved(key, self.secret_cases) if self.secret_cases else None
        cases = self._resolved(key, self.cases)
        return Exercise(key, title, points, answer, self.form, cases, hints, secret, **self.options)

    def _resolved(self, key: str, drawn: Drawn) -> Cases:
        def cases(rng: np.random.Generator) -> list[Case]:
            found: list[Case] = []
            for one in drawn(Draw(rng.bit_generator)) or ():
                found.append(self._case(key, one, is_first=not found))
            if not found:
                raise LessonError(f"{self.place}: `{key}` has no cases, so any answer would pass. Yield one.")
            return found

        return cases

    def _case(self, key: str, one: Case | Example, is_first: bool) -> Case:
        if not isinstance(one, Case | Example):
            raise LessonError(
                f"{self.place}: `{key}` gives a {type(one).__name__}, where `case(...)` belongs."
            )
        place, found = (one.place, self._worked_out(one)) if isinstance(one, Example) else (self.place, one)
        is_judged = "requires" in self.options or ("structure" in self.options and not is_first)
        if not found.expected and not found.calls and not is_judged:
            raise LessonError(
                f"{place}: this case of `{key}` has no expected value, so any answer would pass. Give it "
                "`expected`, or give the exercise a `reference` or a `requires` rule."
            )
        return found

    def _worked_out(self, one: Example) -> Case:
        inputs, value = tuple(map(np.asarray, one.inputs)), one.expected
        if value is None and self.reference:
            value = self.reference(*map(as_torch, inputs), **one.given)
            if value is None:
                raise LessonError(f"{self.place}: the reference returns nothing for {one.label}.")
        parts = () if value is None else value if isinstance(value, tuple) else (value,)
        found = Case(one.label, inputs, tuple(_as_computed(part, inputs) for part in parts), one.given)
        if len(parts) != 1 or not inputs or not self.reference or one.expected is not None:
            return found
        bound = [replace(m, compute=_on_tensors(m.compute, one.given)) for m in self.mistakes]
        reference = _on_tensors(self.reference, one.given)
        return replace(
            found, layers=(Layer("the result", reference, tuple(range(len(inputs))), tuple(bound)),)
        )


_FROM_THE_LESSON = ("id", "title", "points", "answer", "hints")


def exercise(
    form: Form,
    *,
    cases: Drawn | None = None,
    reference: Callable[..., Any] | None = None,
    secret_cases: Drawn | None = None,
    **options: Any,
) -> Spec:
    """Use it as a decorator on the function that yields the cases, or give `cases`.

    `reference` gets a case's inputs as PyTorch tensors and its given values by name. `options` are the hooks
    and limits of `judge.exercise.Exercise`.
    """
    known = [entry.name for entry in fields(Exercise) if entry.name not in _FROM_THE_LESSON]
    for key in options:
        if key not in known:
            remedy = (
                "That belongs in lesson.md." if key in _FROM_THE_LESSON else f"There are: {', '.join(known)}."
            )
            raise LessonError(f"{place_of_caller()}: an exercise has no option `{key}`. {remedy}")
    if inspect.isclass(form) or not hasattr(form, "produce"):
        raise LessonError(
            f"{place_of_caller()}: an exercise starts with its form, such as `Tensors()` or `Value()`."
        )
    return Spec(form, place_of_caller(), options, cases, secret_cases, reference)


def term_settings() -> Any:
    """The lesson's own settings, as its settings.py declares them and the term's loopcraft.toml sets them."""
    module = sys._getframe(1).f_globals["__name__"]
    return own_settings(lessons.folder_of(module), lessons.settings_of(module))


def place_of_caller() -> str:
    frame = sys._getframe(2)
    return f"{lessons.files.get(frame.f_code.co_filename, frame.f_code.co_filename)}, line {frame.f_lineno}"


def _as_computed(value: Any, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
    """The reference works in 64 bits, and a program in the type of its inputs."""
    array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    alike = [given.dtype for given in inputs if given.dtype.kind == array.dtype.kind]
    return array.astype(alike[0]) if alike and array.dtype.itemsize == 8 else array


def _on_tensors(compute: Callable[..., Any], given: dict[str, Any]) -> Callable[..., Any]:
    import torch

    bound = partial(compute, **given)
    return lambda *tensors: torch.as_tensor(bound(*tensors))
