"""An exercise, as its author writes it down: a form, a reference, cases, known mistakes and hooks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import fx

from course_utils.diagnose import faults
from course_utils.diagnose.mistakes import Mistake, MistakeTable
from course_utils.diagnose.numbers import TOLERANCE
from course_utils.diagnose.reference import Compute, Layer, as_torch
from course_utils.ir.loops import Kernel
from course_utils.judge.cases import Case, Draw, as_outputs, place_of_caller
from course_utils.processes.process import Limits
from course_utils.report import FailingCase, Finding, LessonPicture, Property

if TYPE_CHECKING:
    from course_utils.judge.attempt import Attempt
    from course_utils.judge.forms import Form

Cases = Callable[[Draw], Iterable[Case]]
#: A code, a pattern for an error's text, its cause and a next step; the pattern's groups fill in those two.
#: A function that gives an error's finding, or None, will do too.
ErrorRule = tuple[str, str, str, str] | Callable[[Exception], Finding | None]

_RESULT = "the result"
_NO_REFERENCE = "a mistake needs its exercise to have a `reference`."
_FROM_THE_LESSON = ("id", "title", "points", "answer", "hints")


class LessonError(Exception):
    """A mistake of the lesson's author. The message starts with the file and the line."""


@dataclass(frozen=True, eq=False)
class Exercise:
    """The fields from `cases` to `limits` are the options of `exercise`."""

    form: Form
    cases: Cases | None = None
    #: Grading adds these, drawn from the course's secret seed. By default it draws the last of `cases` again.
    secret_cases: Cases | None = None
    #: Gives a case's right result from its inputs, as PyTorch tensors, and its given values, by name.
    reference: Callable[..., Any] | None = None
    #: What an error that is raised while the answer is called means in this exercise.
    errors: Sequence[ErrorRule] = ()
    #: A class or a test for what the answer must return, and words that complete "it should return ...".
    returns: tuple[Any, str] | None = None
    #: The classes of argument that an answer may change, though it returns a result. FX passes do so.
    may_change: tuple[type, ...] = (fx.GraphModule,)
    #: Whether a changed argument is named as soon as the answer returns, and not only if all else is right.
    changes_first: bool = False
    #: Asked of the outline before compiling, where a mistake would give only an error from deep inside TVM.
    before_run: Callable[[Attempt], Iterable[Finding]] | None = None
    #: Asked once the numbers are right. Any finding fails the answer.
    requires: Callable[[Attempt], Iterable[Finding]] | None = None
    #: Asked once the numbers are right. The mark is the weighted share that holds in every case.
    structure: Callable[[Attempt], Iterable[Property]] | None = None
    #: Asked for the cause when the numbers are wrong, and no mistake of `table` gives them.
    explain: Callable[[Attempt], Iterable[Finding]] | None = None
    #: Asked after the first case, for lines that carry no marks.
    notes: Callable[[Attempt], Iterable[str]] | None = None
    #: Given a case that an answer fails, yields simpler ones. The report shows the last that fails alike.
    smaller: Callable[[Case], Iterable[Case]] | None = None
    #: Draws the case that an answer fails, and what the answer gave for it.
    pictures: Callable[[FailingCase], Iterable[LessonPicture]] | None = None
    #: For the ungraded leaderboard: makes the run of the first case that answers are timed against.
    baseline: Callable[[Case], Callable[[], object]] | None = None
    #: For the leaderboard too: gives options that replace the exercise's own there, such as larger `cases`.
    when_timed: Callable[[], dict[str, Any]] = dict
    target_nest: Kernel | None = None  #: Drawn beside the learner's loops.
    #: What the module may call: `extern` for registered functions, and names from `Outline.outside_calls`.
    allows: tuple[str, ...] = ()
    target: dict[str, Any] | str | None = None  #: To compile for; `host`, or by default a quick portable one.
    tolerance: float = TOLERANCE
    limits: Limits = Limits()

    table: MistakeTable = field(default_factory=MistakeTable)
    wrong_references: list[Mistake] = field(default_factory=list)  #: Added by `add_mistake`.
    place: str = ""  #: The line of the checks that defines it.

    # These come from lesson.md.
    lesson: str = ""
    id: str = ""
    title: str = ""
    points: float = 0
    answer: str = ""  #: The function's name in the notebook.
    hints: tuple[str, ...] = ()

    def __call__(self, cases: Cases) -> Exercise:
        return replace(self, cases=cases)

    def mistakes(self, code: str, advice: str = "") -> Callable[..., None]:
        """Gives `slip`, which adds a mistake with this code and advice to the exercise's table."""
        return self.table.mistakes(code, advice)

    def add_mistake(
        self, code: str, words: str, advice: str, compute: Compute | None = None, /, **misread: Compute
    ) -> None:
        """Adds a wrong version of the whole reference. `words` complete "The result ...".

        It is `compute`, or else the reference after `misread` has changed the arguments of these names.
        """
        if (reference := self.reference) is None:
            raise LessonError(f"{place_of_caller()}: {_NO_REFERENCE}")

        def misreading(*inputs: Any, **given: Any) -> Any:
            call = inspect.signature(reference).bind(*inputs, **given)
            call.arguments.update({name: change(call.arguments[name]) for name, change in misread.items()})
            return reference(*call.args, **call.kwargs)

        self.wrong_references.append(Mistake(code, words, compute or misreading, advice))

    def mistake(self, message: str, advice: str = "") -> Callable[[Compute], Compute]:
        """This is `add_mistake` as a decorator, which takes the code from the function's name."""
        if self.reference is None:
            raise LessonError(f"{place_of_caller()}: {_NO_REFERENCE}")

        def keep(compute: Compute) -> Compute:
            self.add_mistake(compute.__name__.strip("_").replace("_", "-"), message, advice, compute)
            return compute

        return keep

    def table_for(self, case: Case) -> MistakeTable:
        """The table, with the wrong references too unless the case has them in a layer."""
        if any(layer.name == _RESULT for layer in case.layers) or not self.wrong_references:
            return self.table
        whole = [replace(one, message=f"The result {one.message}.") for one in self.wrong_references]
        return replace(self.table, rows=[*self.table.rows, *whole])

    def mistakes_faults(self, case: Case) -> list[str]:
        """Tries each known mistake on a case, and says which of them can't be computed, and why."""
        table = replace(
            self.table, rows=[*self.table.rows, *self.wrong_references], fits=lambda *_: False, at_once=1
        )
        with faults.collecting() as raised:
            table.matching(None, *map(as_torch, case.inputs), **case.given)
        return raised

    def drawn(self, rng: np.random.Generator, secret: bool = False) -> list[Case]:
        """The visible cases, or those that grading adds, each with its expected result."""
        cases = self.secret_cases if secret and self.secret_cases else self.cases
        if cases is None:
            raise LessonError(
                f"{self.place}: `{self.id}` has no cases. Decorate a function, or give `cases`."
            )
        # A lesson's own `examine` may know what is right without an expected value.
        has_rule = self.requires or not self.form.examine.__module__.startswith(f"{__package__}.")
        found: list[Case] = []
        for one in cases(Draw(rng.bit_generator)) or ():
            if not isinstance(one, Case):
                kind = type(one).__name__
                raise LessonError(f"{self.place}: `{self.id}` gives a {kind}, where `case(...)` belongs.")
            is_only_built = bool(self.structure and found and found[0].inputs and not one.inputs)
            one = one if is_only_built else self._worked_out(one)
            if not (one.expected or one.calls or has_rule or (self.structure and found)):
                raise LessonError(
                    f"{one.place or self.place}: this case of `{self.id}` has no expected value, so any "
                    "answer would pass. Give it `expected`, or give the exercise a `reference` or a "
                    "`requires` rule."
                )
            found.append(one)
        if not found:
            raise LessonError(f"{self.place}: `{self.id}` has no cases, so any answer would pass. Yield one.")
        return found[-1:] if secret and not self.secret_cases else found

    def _worked_out(self, one: Case) -> Case:
        one = replace(one, also=tuple(map(self._worked_out, one.also)))
        if one.expected or not one.place or not self.reference:
            return one
        expected = as_outputs(self.reference(*map(as_torch, one.inputs), **one.given), one.inputs)
        if not expected:
            raise LessonError(f"{self.place}: the reference returns nothing for {one.label}.")
        if len(expected) > 1 or not one.inputs:
            return replace(one, expected=expected)

        def bound(compute: Compute) -> Compute:
            return lambda *tensors: torch.as_tensor(compute(*tensors, **one.given))

        # As a layer, the reference also gets the mistakes that any layer can suffer, and each gets its line.
        mistakes = tuple(replace(wrong, compute=bound(wrong.compute)) for wrong in self.wrong_references)
        layer = Layer(_RESULT, bound(self.reference), tuple(range(len(one.inputs))), mistakes)
        return replace(one, expected=expected, layers=(layer,))


def exercise(
    form: Form, *, steps: Callable[..., Any] | None = None, at_once: int = 1, **options: Any
) -> Exercise:
    """Decorates the function that yields an exercise's cases. That function's name is the exercise's id.

    `steps` and `at_once` are those of its `MistakeTable`, and `options` are fields of `Exercise`.
    """
    names = [entry.name for entry in fields(Exercise)]
    known = [*names[1 : names.index("table")], "steps", "at_once"]
    for key in options.keys() - known:
        remedy = (
            "That belongs in lesson.md." if key in _FROM_THE_LESSON else f"There are: {', '.join(known)}."
        )
        raise LessonError(f"{place_of_caller()}: an exercise has no option `{key}`. {remedy}")
    if inspect.isclass(form) or not hasattr(form, "produce"):
        raise LessonError(
            f"{place_of_caller()}: an exercise starts with its form, such as `Tensors()` or `Value()`."
        )
    return Exercise(form, table=MistakeTable(steps, at_once), place=place_of_caller(), **options)


@dataclass(frozen=True)
class Assignment:
    name: str
    title: str
    exercises: tuple[Exercise, ...]
