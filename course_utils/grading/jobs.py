"""What goes to a worker and what comes back. A job is complete in itself, so it can go to any machine."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from course_utils.grading.cell_roles import Code
from course_utils.grading.reading import clip
from course_utils.grading.release import NO_LIMITS
from course_utils.report import Finding, Property, Status
from course_utils.settings import Settings


@dataclass(frozen=True)
class Terms:
    """What all jobs of a run share."""

    assignment: str
    points: dict[str, float]  #: Each exercise's points in the built notebook.
    settings: Settings
    secret: int | None = field(repr=False)
    preload: tuple[str, ...]
    hidden: tuple[str, ...]
    grader: str  #: The `fingerprint` of the code that must do the work.
    #: The course's own checks, by lesson and path. A submission's copy of them is never used.
    lessons: dict[str, bytes] = field(default_factory=dict, repr=False)
    private: str = field(default="", repr=False)  #: The source of its private cases, which no sandbox gets.

    def lesson_digest(self, name: str = "") -> str:
        """A digest of one lesson's files, or with no name of every lesson's."""
        files = [
            (path, data) for path, data in self.lessons.items() if not name or path.startswith(f"{name}/")
        ]
        return digest([(path, hashlib.sha256(data).hexdigest()) for path, data in files])


@dataclass(frozen=True)
class Job:
    terms: Terms
    cells: tuple[Code, ...]
    files: dict[str, str]  #: The student's own code, by its path from the notebook.
    only: str = ""  #: The one exercise to judge, if not all.
    data: dict[str, bytes] = field(default_factory=dict, repr=False)  #: Their other files, likewise.
    #: The code cells of the starter that it was made from. What they do, the student may do too.
    starter: tuple[str, ...] = field(default=(), repr=False)
    may_be_held: bool = True  #: Off only for an author's sample that calls the checks on purpose.
    is_experiment: bool = False  #: It asks only what the answer to `only` does on its first case.

    @property
    def key(self) -> str:
        """A digest that two jobs share only if they must get the same verdict."""
        terms = self.terms
        unread = dict.fromkeys(("late", "term", "colab", "out_of"), True)  # These change no verdict.
        settings = terms.settings.model_dump(exclude={"grading": NO_LIMITS, **unread})
        cells = list(map(asdict, self.cells))
        course = [terms.grader, terms.secret, terms.assignment, terms.lesson_digest(terms.assignment)]
        course += [terms.private, self.is_experiment]
        data = {name: hashlib.sha256(content).hexdigest() for name, content in self.data.items()}
        return digest([*course, terms.points, settings, cells, self.files, data, self.only, self.starter])


@dataclass(frozen=True)
class ExerciseResult:
    """What is kept of the judge's `Report`. It goes unchanged from the worker into the term's record."""

    id: str
    title: str
    status: Status
    score: float  #: The judge's mark; the one that counts is in the gradebook.
    points: float
    findings: tuple[Finding, ...] = ()  #: The first is the diagnosed cause. Their text is untrusted.


#: `refused` is a program that the check will not run, and `rule` a result that breaks one of the exercise's
#: rules. What is `unsure` may be otherwise on another run.
Effect = Literal["right", "error", "refused", "shape", "numbers", "unwritten", "rule", "unsure"]


@dataclass(frozen=True)
class Observation:
    """What an answer did in an experiment."""

    case: str  #: Completes "It is wrong for ...".
    details: str  #: The case's arguments and shapes in words, if they are few and `case` lacks them.
    effect: Effect
    findings: tuple[Finding, ...] = ()
    properties: tuple[Property, ...] = ()


@dataclass(frozen=True)
class JobOutcome:
    """The verdict on one notebook."""

    exercises: tuple[ExerciseResult, ...] = ()
    outputs: dict[int, str] = field(default_factory=dict)  #: What was printed, by cell number.
    notes: tuple[str, ...] = ()
    sandboxed: bool = True
    refusal: str = ""  #: The limit that the notebook as a whole is past.
    fault: str = ""  #: A failure of the grader's own.
    html: dict[str, str] = field(default_factory=dict)  #: Each exercise's report, as `check` shows it.
    text: dict[str, str] = field(default_factory=dict)  #: The same reports as plain text.
    hook_faults: tuple[str, ...] = ()  #: A sentence for each hook of the lesson's that raised, at no cost.
    observed: Observation | None = None  #: All that an experiment gives.

    @property
    def is_final(self) -> bool:
        """Whether it may be reused. SIGKILL can be the work of a machine that ran out of memory."""
        findings = (finding.message for result in self.exercises for finding in result.findings)
        return not self.fault and not any("SIGKILL" in text for text in (*self.notes, *findings))


def clipped(finding: Finding) -> Finding:
    """Cuts a finding's untrusted text to length."""
    return Finding(
        clip(finding.code, 100),
        clip(finding.message, 2000),
        clip(finding.where, 500),
        clip(finding.advice, 2000),
        clip(finding.detail, 20_000),
    )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
