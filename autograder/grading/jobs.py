"""What goes to a worker and what comes back. A job is complete in itself, so it can go to any machine."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import course_utils
from autograder.grading.results import ExerciseResult
from course_utils.settings import Settings

#: A `demonstration` is one of the lesson's own, unchanged; it runs only as far as other code needs it.
Role = Literal["setup", "demonstration", "student"]


@dataclass(frozen=True)
class Code:
    number: int  #: The cell's place in the submitted notebook, from 1; 0 for one that was put back.
    source: str
    role: Role
    answer: str = ""  #: The exercise whose answer cell this is.


@dataclass(frozen=True)
class Terms:
    """What all jobs of a run share."""

    assignment: str
    points: dict[str, float]  #: By exercise, as the built notebook has them.
    settings: Settings
    secret: int | None = field(repr=False)
    preload: tuple[str, ...]
    hidden: tuple[str, ...]
    grader: str  #: The `fingerprint` of the code that must do the work.
    #: The course's own checks, by lesson and path. A submission's copy of them is never used.
    lessons: dict[str, bytes] = field(default_factory=dict, repr=False)

    def lesson_digest(self, name: str = "") -> str:
        """Of one lesson's files, or of all."""
        files = [
            (path, data) for path, data in self.lessons.items() if not name or path.startswith(f"{name}/")
        ]
        return digest([(path, hashlib.sha256(data).hexdigest()) for path, data in files])


@dataclass(frozen=True)
class Job:
    terms: Terms
    cells: tuple[Code, ...]
    files: dict[str, str]  #: The student's own modules, by file name.
    only: str = ""  #: The one exercise to judge, if not all.

    @property
    def key(self) -> str:
        """Equal for two jobs only if they must get the same verdict."""
        terms = self.terms
        settings = terms.settings.model_dump(
            exclude={"grading": {"jobs", "scheduler", "require_sandbox"}, "late": True}
        )
        cells = list(map(asdict, self.cells))
        course = [terms.grader, terms.secret, terms.assignment, terms.lesson_digest(terms.assignment)]
        return digest([*course, terms.points, settings, cells, self.files, self.only])


@dataclass(frozen=True)
class Judged:
    result: ExerciseResult
    html: str
    text: str
    faults: tuple[str, ...] = ()  #: Hooks of the lesson's that raised, and cost no mark.


@dataclass(frozen=True)
class JobOutcome:
    exercises: tuple[Judged, ...] = ()
    outputs: dict[int, str] = field(default_factory=dict)  #: By cell number.
    notes: tuple[str, ...] = ()
    sandboxed: bool = True
    refusal: str = ""  #: The limit that the notebook as a whole is past.
    fault: str = ""  #: A failure of the grader's own.

    @property
    def is_final(self) -> bool:
        """Whether it may be reused. SIGKILL can be the work of a machine that ran out of memory."""
        findings = (finding.message for judged in self.exercises for finding in judged.result.findings)
        return not self.fault and not any("SIGKILL" in text for text in (*self.notes, *findings))


Verdict = JobOutcome  # Its earlier name.


class Refused(Exception):
    """The submission can't be graded; the message says why, as a sentence."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def clip(text: str, most: int) -> str:
    """Untrusted text, cut to length and made safe to encode."""
    short = text if len(text) <= most else f"{text[:most]} [cut short]"
    return short.replace("\0", "").encode(errors="replace").decode()


@cache
def fingerprint() -> str:
    """Of all the code and data that a mark or a feedback page depends on: both packages, whole."""
    total = hashlib.sha256()
    for folder in (Path(course_utils.__file__).parent, Path(__file__).parents[1]):
        for path in sorted(folder.rglob("*")):
            # Only an installed kit has kit_files, and it must match a checkout on another machine.
            is_ours = not {"__pycache__", "kit_files"} & {*path.relative_to(folder).parts}
            if path.is_file() and is_ours and not path.name.startswith("."):
                total.update(path.read_bytes())
    # A local part, as in 2.13.0+cpu, only names the build.
    versions = [metadata.version(name).partition("+")[0] for name in ("apache-tvm", "torch", "numpy")]
    return digest([total.hexdigest(), versions])
