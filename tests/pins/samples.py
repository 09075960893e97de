"""Grades a lesson's solution, starter and sample answers as `verify` does, and keeps their whole reports."""

import hashlib
import runpy
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

from autograder.course import ANSWERS_FILE, Course
from autograder.grading import workers
from autograder.verify import Trial, trials
from course_utils.authoring.answers import Sample
from course_utils.grading import examine
from course_utils.grading.jobs import Job, JobOutcome
from course_utils.report import Report
from tests.pins.files import Entries
from tests.pins.known_mistakes import KnownMistakes
from tests.pins.reports import report_lines


def grade_samples(
    course: Course, name: str, exercises: Collection[str], secret_cases: bool, known: KnownMistakes | None
) -> tuple[Entries, list[str]]:
    """Gives the reports, and the objections that `verify` would make.

    With `secret_cases`, the right answers must also pass the secret cases, as in `verify`. `known` gains
    the mistakes that the wrong answers are compared with.
    """
    entries, objections = Entries(), list[str]()
    for title, trial in _titled_trials(course, name):
        jobs = [replace(trial.job, only=key) for key in exercises if trial.job.only in ("", key)]
        for job in jobs if exercises else [trial.job]:
            if secret_cases and trial.kind == "solution":
                objections += trial.objections(workers.work(job))
            if not (secret_cases and trial.kind == "right"):
                job = replace(job, terms=replace(job.terms, secret=None))
            with known.watching(job.only) if known and trial.kind == "wrong" else nullcontext():
                outcome, reports = grade(job)
            objections += trial.objections(outcome)
            for report in reports:
                # The first note names the cases, among them the secret ones. The solution's entry pins it.
                notes = report.notes[1:] if trial.kind == "right" and report.passed else report.notes
                entries[f"{report.exercise}: {title}"] = report_lines(replace(report, notes=notes))
    return entries, objections


def grade(job: Job) -> tuple[JobOutcome, list[Report]]:
    """An outcome holds only a part of each report, so the reports are taken as they go to be rendered."""
    with mock.patch.object(examine, "report_html", wraps=examine.report_html) as render:
        outcome = workers.work(job)
    return outcome, [call.args[0] for call in render.call_args_list]


def _titled_trials(course: Course, name: str) -> Iterator[tuple[str, Trial]]:
    samples = iter(runpy.run_path(str(course.solutions / name / ANSWERS_FILE))["ANSWERS"])
    for trial in trials(course, name, mutants=0, seeds=1):
        is_sample = trial.kind in ("right", "wrong")
        yield f"{trial.kind} {title_of(next(samples))}" if is_sample else trial.kind, trial


def title_of(sample: Sample) -> str:
    """Names a sample by a digest of its text and the end of that text, wherever in answers.py it stands."""
    digest = hashlib.sha256(repr(sample.changes).encode()).hexdigest()[:6]
    texts = (change if isinstance(change, str) else " => ".join(change) for change in sample.changes)
    text = " ".join(" | ".join(texts).split())
    return f"{digest} {text if len(text) <= 80 else '...' + text[-77:]}".strip()
