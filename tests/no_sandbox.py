"""Grades with the real judge and the job's own checks, but in this process.

A sandbox takes seconds to start for each course folder, and most tests of a term have a folder of their own.
"""

import ast
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from autograder.build import checks
from autograder.grading import workers
from course_utils import exercises, lessons
from course_utils.grading.jobs import ExerciseResult, JobOutcome
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from course_utils.render.report import report_html
from tests.grading.classroom import in_this_process

# Each set of checks keeps one folder here, so that it is loaded only once.
_SHELF = TemporaryDirectory(prefix="loopcraft-")


def skip_the_sandbox(monkeypatch):
    monkeypatch.setattr(workers, "open_workers", in_this_process)
    monkeypatch.setattr(workers, "work_one", _work_one)


def _work_one(job, kind=None):
    name = job.terms.assignment
    if not (folder := Path(_SHELF.name, job.terms.lesson_digest(name), name)).exists():
        own = {path: data for path, data in job.terms.lessons.items() if path.startswith(f"{name}/")}
        checks.lay_out(own, folder.parent)
    with lessons.using(folder):
        try:
            found = exercises.assignment(name, job.terms.settings).exercises
        except ImportError as error:
            return JobOutcome(fault=str(error))
        assert {exercise.id: exercise.points for exercise in found} == job.terms.points
        names = _defined_by(job.cells)
        reports = {e: judge(e, LocalAnswer(names.get(e.answer), e)) for e in found}
    return JobOutcome(
        tuple(
            ExerciseResult(e.id, e.title, r.status, r.score, r.points, r.findings) for e, r in reports.items()
        ),
        html={report.exercise: report_html(report) for report in reports.values()},
        text={report.exercise: str(report) for report in reports.values()},
    )


def _defined_by(cells):
    """Runs every statement but bare calls, such as those of `start` and `check`."""
    names = {}
    for node in (node for cell in cells for node in ast.parse(cell.source).body):
        with suppress(ImportError):
            exec("" if isinstance(node, ast.Expr) else ast.unparse(node), names)
    return names
