"""Proves a lesson by grading its solution, its starter, its sample answers and mutants of the solution."""

import json
import random
import runpy
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from autograder.build import private
from autograder.build.stamp import read_notebook
from autograder.course import ANSWERS_FILE, Course, CourseError, suggest
from autograder.grading.grader import Grader
from autograder.mutations import mutations
from course_utils.grading import regions
from course_utils.grading.cell_roles import lay_out
from course_utils.grading.jobs import Job, JobOutcome
from course_utils.grading.reading import Cell
from course_utils.grading.release import grade_id
from course_utils.lessons import MANIFEST

if TYPE_CHECKING:
    from course_utils.authoring.answers import Sample

SEEDS = 3
_MOST_LINES = 20  # Of the report on a known mistake. A student does not read on.


@dataclass(frozen=True)
class Trial:
    kind: Literal["solution", "starter", "right", "wrong", "mutant"]
    label: str
    job: Job
    code: str = ""
    says: tuple[str, ...] = ()
    share: float | None = None  #: Of the points.

    def objections(self, verdict: JobOutcome) -> Iterator[str]:
        """What is not as it must be. A mutant that passes is only listed, since it may well be right."""
        if cause := verdict.refusal or verdict.fault:
            yield f"{self.label} can't be judged: {cause}"
            return
        yield from (f"{self.label.rstrip(',')}: {fault}" for fault in verdict.hook_faults)
        for result in verdict.exercises:
            first, report = next(iter(result.findings), None), verdict.text[result.id]
            got = f"{self.label} gets {result.score:g} of {result.points:g} for `{result.id}`"
            if self.kind in ("solution", "right") and result.status != "passed":
                yield f"{got}: {first.message if first else result.status}"
            elif (self.kind == "starter" and result.score) or (
                self.kind == "wrong" and result.status == "passed"
            ):
                yield f"{got}."
            elif self.kind == "wrong" and result.status == "unanswered":
                yield f"{self.label} is taken for no answer at all."
            elif self.code and self.code != (first and first.code):
                found = f"{first.code!r}: {first.message}" if first else "no finding."
                yield f"{self.label} should be diagnosed as {self.code!r}, and gets {found}"
            elif unsaid := [text for text in self.says if text not in report]:
                yield f"{self.label} should be told {unsaid[0]!r}, and is told: {first and first.message}"
            elif self.share is not None and abs(result.score - self.share * result.points) > 0.01:
                yield f"{got}, and should get {self.share * result.points:.3g}."
            elif self.code and (lines := len(report.splitlines())) > _MOST_LINES:
                yield f"{self.label} gets a report of {lines} lines. Keep it to {_MOST_LINES}."


def trials(course: Course, name: str, mutants: int, seeds: int = SEEDS) -> Iterator[Trial]:
    private.proved(course, name, again=True)
    grader, notebook = Grader(course, name), read_notebook(course.solution(name))
    assert notebook
    lesson = grader.lesson
    marked = {grade_id(cell): cell.source for cell in notebook.cells if grade_id(cell) in lesson.answers}
    solved = {key: regions.unmarked(source) for key, source in marked.items()}

    # A sample's score is out of these, whatever the term's settings make of them.
    listed = json.loads(grader.terms.lessons[f"{name}/{MANIFEST}"])["exercises"]
    points = {entry["id"]: entry["points"] for entry in listed}

    def job(answers: dict[str, str], secret: int | None, only: str = "") -> Job:
        cells = [
            Cell(c.cell_type, answers.get(grade_id(c), c.source), c.id, grade_id(c))
            for c in lesson.starter.cells
        ]
        return Job(
            replace(grader.terms, secret=secret), lay_out(cells, lesson).code, {}, only, starter=lesson.code
        )

    # Grading always tries the visible cases first.
    for number, secret in enumerate([grader.terms.secret, *range(1, seeds)], 1):
        yield Trial("solution", f"The solution, on secret seed {number},", job(solved, secret))
    yield Trial("starter", "The starter", job({}, None))
    for sample in _samples(course, name):
        label, key = f"{name}/{ANSWERS_FILE}, line {sample.line},", sample.exercise
        if key in course.settings.omit:
            continue
        try:
            source = sample.source(solved[key])
        except KeyError:
            raise CourseError(f"{label} names no exercise of the lesson.{suggest(key, solved)}") from None
        except LookupError as error:
            raise CourseError(f"{label} does not fit: {error}.") from None
        # A student must learn of a mistake in the notebook, so the visible cases alone have to catch it.
        own = job(solved | {key: source}, grader.terms.secret if sample.is_right else None, key)
        # Grading would hold one that imports the checks. This proves what `check` makes of it in a notebook.
        own = replace(own, may_be_held=sample.code != "given-away")
        share = None if sample.score is None else sample.score / (points[key] or 1)
        yield Trial("right" if sample.is_right else "wrong", label, own, sample.code, sample.says, share)
    for key, source in marked.items():
        pool = list(mutations(source))
        for mutant in random.Random(key).sample(pool, min(mutants, len(pool))):
            now = " ".join(" ".join(mutant.source.splitlines()[line - 1] for line in mutant.lines).split())
            label = f"`{key}` with `{mutant.statement[:150]}` changed to `{now[:150]}`"
            yield Trial("mutant", label, job(solved | {key: regions.unmarked(mutant.source)}, None, key))


def _samples(course: Course, name: str) -> "list[Sample]":
    if not (path := course.solutions / name / ANSWERS_FILE).is_file():
        return []
    try:
        return list(runpy.run_path(str(path))["ANSWERS"])
    except Exception as error:
        lines = [
            f", line {frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(path)
        ]
        raise CourseError(
            f"{path}{''.join(lines[-1:])} should define a list `ANSWERS`, and fails with "
            f"{type(error).__name__}: {error}"
        ) from None
