"""The leaderboard: it times the answers, and writes a page for the class and a table for the instructor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from autograder.build import checks
from autograder.course import CourseError
from autograder.export.summary import template
from autograder.export.tables import as_csv, as_text
from autograder.export.writing import write_files
from autograder.grading.grader import Grader
from autograder.grading.workers import warm_sandbox
from course_utils.exercises import assignment
from course_utils.grading.plan import Plan
from course_utils.grading.reach import Held
from course_utils.grading.reading import Refused, clip
from course_utils.grading.runner import NotebookRunner
from course_utils.judge.attempt import Attempt
from course_utils.judge.verdict import judge
from course_utils.render.charts import duration
from course_utils.report import Property
from course_utils.timing import compare

_SECONDS = 0.3


@dataclass(frozen=True)
class TimedAnswer:
    student: str
    seconds: float | None = None
    baseline: float | None = None  #: Measured just before and after, so that both met the same machine.
    cause: str = ""  #: Why there is no time.

    @property
    def speedup(self) -> float:
        return self.baseline / self.seconds if self.baseline and self.seconds else 0


class AnswerTimer:
    def __init__(self, grader: Grader) -> None:
        grader.require_sandbox()
        self._grader, terms = grader, grader.terms
        with checks.in_use(grader.course, terms.assignment):
            self._exercises = assignment(terms.assignment, terms.settings).exercises
        ranked = [exercise for exercise in self._exercises if exercise.baseline]
        if not ranked:
            raise CourseError(f"{terms.assignment} has no exercise that is timed for a leaderboard.")
        self.exercise = replace(ranked[0], **ranked[0].when_timed())
        torch.set_num_threads(1)  # As for the answers.

    def time(self, student: str, folder: Path) -> TimedAnswer:
        entries: list[TimedAnswer] = []

        def measure(attempt: Attempt) -> list[Property]:
            if entries:  # Only the first case is timed.
                return []
            assert self.exercise.baseline
            baseline = {"": self.exercise.baseline(attempt.case)}
            before = compare(baseline, seconds=_SECONDS / 2)[""]
            seconds = attempt.time(_SECONDS)
            entries.append(
                TimedAnswer(student, seconds, min(before, compare(baseline, seconds=_SECONDS / 2)[""]))
            )
            return []

        # Right numbers on every case are the entry ticket; structure is not. The timing takes its place,
        # since an answer that fails while it is timed must be told why.
        timed = replace(self.exercise, structure=measure, notes=None)
        try:
            job = self._grader.prepare(folder).job
            plan, sandbox = (
                Plan(job.cells, {e.id: e.answer for e in self._exercises}, job.files),
                warm_sandbox(job.terms),
            )
            kernel = NotebookRunner(job, plan, sandbox.notebook)
            try:
                # The other answers are not judged here, and get the benefit of the doubt.
                kernel.checks = {e.id: ("passed", e.points, e.points) for e in self._exercises}
                for stop in (plan.stops[timed.id], *plan.retries[timed.id]):
                    entries.clear()
                    report = judge(timed, kernel.answer(timed.id, stop), sandbox.throwaway, job.terms.secret)
                    if report.passed:
                        return entries[-1]
            finally:
                kernel.close()
        except (Refused, Held) as refusal:
            return TimedAnswer(student, cause=str(refusal))
        is_explained = report.findings and report.status != "unanswered"
        return TimedAnswer(
            student, cause=clip(report.findings[0].message, 300) if is_explained else "Not answered."
        )


def write(assignment: str, case: str, entries: Sequence[TimedAnswer], out: Path) -> list[Path]:
    """Writes the page, which names only those with a time, and the table, which says why others have none."""
    entries = sorted(entries, key=lambda entry: (-entry.speedup, entry.student))
    rows = [["student", "speedup", "seconds", "baseline_seconds", "cause"]]
    for entry in entries:
        values = (entry.speedup, entry.seconds, entry.baseline)
        figures = (f"{value:.4g}" if value else "" for value in values)
        rows.append([as_text(entry.student), *figures, as_text(entry.cause)])
    timed = [entry for entry in entries if entry.speedup]
    page = template("leaderboard.html.j2").render(
        assignment=assignment, case=case, entries=timed, duration=duration
    )
    files = {
        f"{assignment}-leaderboard.html": page.encode(errors="replace"),
        f"{assignment}-leaderboard.csv": as_csv(rows),
    }
    return write_files(out, files)
