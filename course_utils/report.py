"""The judge's verdict on one answer, as plain data."""

import reprlib
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, Literal

import numpy as np
from markupsafe import Markup

from course_utils.ir.loops import Kernel
from course_utils.ir.outline import Graph

#: `error` is a fault of the grader's own: the answer has no mark, which is not a mark of 0.
Status = Literal["passed", "partial", "failed", "unanswered", "error"]


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong: its cause, its place, and what to try next."""

    code: str  #: A stable name for the kind of mistake; the class report counts these.
    message: str
    where: str = ""
    advice: str = ""
    detail: str = ""  #: TVM's or Python's full text, shown folded.

    def __str__(self) -> str:
        lines = [self.message, self.where and f"Where: {self.where}", self.advice and f"Next: {self.advice}"]
        return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class Property:
    """One structural requirement, found beside wanted."""

    name: str
    ok: bool
    found: str
    wanted: str
    advice: str = ""
    weight: float = 1

    def __str__(self) -> str:
        if self.ok:
            return f"[ok] {self.name}: {self.found}"
        return f"[--] {self.name}: found {self.found}; wanted {self.wanted}"


@dataclass(frozen=True)
class LoopPicture:
    """The learner's loop nest, and the target's where the exercise has one."""

    found: Kernel
    wanted: Kernel | None = None


@dataclass(frozen=True)
class ScriptPicture:
    """The learner's TVMScript by line number; `marked` are the lines at fault."""

    lines: dict[int, str]
    marked: tuple[int, ...] = ()


@dataclass(frozen=True)
class GraphPicture:
    """The learner's dataflow graph; `wrong` names the node where it first goes wrong."""

    graph: Graph
    wrong: str = ""


@dataclass(frozen=True, eq=False)
class ErrorPicture:
    """An array beside the right one, of the same shape; `wrong` marks the elements out of tolerance."""

    title: str
    found: np.ndarray
    wanted: np.ndarray
    wrong: np.ndarray


@dataclass(frozen=True)
class LessonPicture:
    """A picture that a lesson has drawn itself, with `render.markup`."""

    title: str
    html: Markup


@dataclass(frozen=True, eq=False, repr=False)
class FailingCase:
    """The case on which an answer failed, for the student to experiment with."""

    label: str
    given: dict[str, Any]  #: Sizes, options and weights, from which the answer's arguments were made.
    inputs: tuple[np.ndarray, ...]
    expected: tuple[np.ndarray, ...]  #: Empty where no one result is the right one.
    got: tuple[Any, ...] = ()  #: Empty if the answer gave no result.

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            is_array = isinstance(value, np.ndarray)
            return f"{value.dtype} array {value.shape}" if is_array else reprlib.repr(value)

        parts = {name: map(brief, getattr(self, name)) for name in ("inputs", "expected", "got")}
        given = ", ".join(f"{name}={brief(value)}" for name, value in self.given.items())
        lines = (f"  .{name}: {', '.join(values) or 'none'}" for name, values in parts.items())
        return "\n".join([f"The case of {self.label}", f"  .given: {given or 'none'}", *lines])


Picture = LoopPicture | GraphPicture | ErrorPicture | ScriptPicture | LessonPicture

_HEADLINES = {
    "passed": "passed",
    "partial": "right numbers, structure not there yet",
    "failed": "not right yet",
    "unanswered": "not answered yet",
    "error": "the checker itself failed, so there is no mark",
}


@dataclass(frozen=True)
class Standing:
    """One row of `progress`. The last three states are a written question's, as it was last saved."""

    title: str
    id: str
    points: float
    state: Status | Literal["unchecked", "stale", "blank", "written", "unread"]
    score: float = 0  #: For a stale result, what it was.


@dataclass(frozen=True, repr=False)
class Report:
    """What `assess` returns. `score` is the mark earned, out of `points`."""

    exercise: str
    status: Status
    score: float
    points: float
    findings: tuple[Finding, ...] = ()
    properties: tuple[Property, ...] = ()
    notes: tuple[str, ...] = ()  #: What was tried, and measurements that carry no marks.
    pictures: tuple[Picture, ...] = field(default=(), compare=False)
    output: str = field(default="", compare=False)  #: What the answer wrote to stderr.
    faults: tuple[str, ...] = ()  #: For the lesson's author: a sentence for each hook that raised.
    case: FailingCase | None = field(
        default=None, compare=False
    )  #: Never in grading, whose cases are secret.

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def headline(self) -> str:
        marks = "" if self.status == "error" else f" ({self.score:g} / {self.points:g})"
        return f"{self.exercise}: {_HEADLINES[self.status]}{marks}"

    def __str__(self) -> str:
        parts = [*self.findings, *self.properties, *self.notes]
        return "\n".join([self.headline, *(indent(str(part), "  ") for part in parts)])

    __repr__ = __str__
