"""Judges every exercise of one notebook. Trusted code: it holds the secret seed and gives the marks."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from course_utils import lessons
from course_utils.exercises import assignment
from course_utils.grading import experiment, private
from course_utils.grading.causes import not_followed, with_causes
from course_utils.grading.jobs import ExerciseResult, Job, JobOutcome, Observation, clipped
from course_utils.grading.plan import Plan, Stop
from course_utils.grading.reach import HELD, Held
from course_utils.grading.reading import Refused, clip
from course_utils.grading.runner import NotebookRunner
from course_utils.grading.session import Checks
from course_utils.judge.exercise import Exercise
from course_utils.judge.verdict import judge
from course_utils.migration import migrated
from course_utils.processes.launch import Sandbox
from course_utils.render.report import report_html
from course_utils.report import Report

_MOST_HTML = 1 << 20


def examine(job: Job, sandbox: Sandbox) -> JobOutcome:
    cells = tuple(replace(code, source=migrated(code.source)) for code in job.cells)
    with lessons.using(*sandbox.lessons):
        return _examine(replace(job, cells=cells, starter=tuple(map(migrated, job.starter))), sandbox)


def _examine(job: Job, sandbox: Sandbox) -> JobOutcome:
    exercises = assignment(job.terms.assignment, job.terms.settings).exercises
    if {exercise.id: exercise.points for exercise in exercises} != job.terms.points:
        return JobOutcome(fault="The notebook's exercises or points are out of date. Run `loopcraft build`.")
    try:
        plan = Plan(job.cells, {exercise.id: exercise.answer for exercise in exercises}, job.files)
        exercises = tuple(exercise for exercise in exercises if job.only in ("", exercise.id))
        examination = _Examination(job, plan, sandbox)
        if job.is_experiment:
            return JobOutcome(sandboxed=sandbox.isolated, observed=examination.observation(exercises[0]))
        reports = examination.reports(exercises)
        reports |= _on_private_cases(job, plan, sandbox, exercises, reports, examination.kernel.checks)
    except (Refused, Held) as refusal:
        return JobOutcome(refusal=str(refusal), sandboxed=sandbox.isolated)
    faults = (f"{r.exercise}: {r.findings[0].message}" for r in reports.values() if r.status == "error")
    kept = {
        e.id: replace(reports[e.id], findings=tuple(map(clipped, reports[e.id].findings[:8])))
        for e in exercises
    }
    return JobOutcome(
        tuple(_result(exercise, kept[exercise.id]) for exercise in exercises),
        dict(examination.kernel.outputs),
        tuple(clip(note, 900) for note in examination.notes()),
        sandbox.isolated,
        fault=clip(next(faults, ""), 500),
        html={key: _html(report) for key, report in kept.items()},
        text={key: clip(str(report), 20_000) for key, report in kept.items()},
        hook_faults=tuple(fault for report in kept.values() for fault in report.faults),
    )


def _on_private_cases(
    job: Job,
    plan: Plan,
    sandbox: Sandbox,
    exercises: tuple[Exercise, ...],
    public: dict[str, Report],
    checks: Checks,
) -> dict[str, Report]:
    """Gives a report for each answer that loses marks on a private case.

    The notebook runs anew, and no text of that run is kept, since any of it could repeat a case.
    """
    source, secret = job.terms.private, job.terms.secret
    if not source or secret is None:
        return {}
    examination, lower = _Examination(job, plan, sandbox), {}
    examination.kernel.checks = dict(checks)
    try:
        harder = {e: private.with_private(e, source, secret) for e in exercises if public[e.id].score}
        reports = examination.reports(tuple(exercise for exercise, cases in harder.values() if cases))
    except Held:
        raise Refused(f"An answer reaches into the judge when it is given a private case. {HELD}") from None
    except Refused:
        raise
    except Exception:
        raise RuntimeError("the private cases could not be tried; `loopcraft verify` tries them") from None
    for exercise, (_, cases) in harder.items():
        if cases and (report := reports[exercise.id]).score < public[exercise.id].score:
            lower[exercise.id] = private.veiled(report, public[exercise.id], exercise, cases)
    return lower


class _Examination:
    def __init__(self, job: Job, plan: Plan, sandbox: Sandbox) -> None:
        self._job, self._plan, self._sandbox = job, plan, sandbox
        self.kernel = NotebookRunner(job, plan, sandbox.notebook)
        self._retried: dict[str, Stop] = {}  #: Where a mark was earned, if not at the first stop.

    def reports(self, exercises: tuple[Exercise, ...]) -> dict[str, Report]:
        stops = self._plan.stops
        try:
            ordered = sorted(exercises, key=lambda exercise: stops[exercise.id].position)
            reports = {e.id: self._report(e, stops[e.id]) for e in ordered}
            retries = [(e, stop) for e in ordered for stop in self._plan.retries[e.id]]
            # Those that ask how other checks went come last, from the top down.
            for exercise, stop in sorted(retries, key=lambda retry: retry[1].position * retry[1].asks):
                reports[exercise.id] = self._better(exercise, reports[exercise.id], stop)
            return reports
        finally:
            self.kernel.close()

    def observation(self, exercise: Exercise) -> Observation:
        """Tries no other stop, where another definition might stand in for the one that was changed."""
        exercise, stop = experiment.on_first_case(exercise), self._plan.stops[exercise.id]
        self.kernel.checks = {key: ("passed", n, n) for key, n in self._job.terms.points.items()}
        with closing(self.kernel):
            return experiment.observe(exercise, lambda: self._judge(exercise, stop, None))

    def _better(self, exercise: Exercise, known: Report, stop: Stop) -> Report:
        """Tries a further stop, since cells are not always run in the order in which they stand."""
        first, is_blank = self._plan.stops[exercise.id], known.status == "unanswered"
        if known.status in ("passed", "error") or (is_blank and stop.any_order and not first.changes_later):
            return known
        if stop.asks:  # Checks may have passed since its cells ran.
            self.kernel.close()
        report = self._report(exercise, stop)
        if report.score > known.score:
            self._retried[exercise.id] = stop
        return report if report.score > known.score or is_blank or report.status == "error" else known

    def _report(self, exercise: Exercise, stop: Stop) -> Report:
        report = self._judge(exercise, stop, self._job.terms.secret)
        if self._plan.asks:
            # `solved` knows only the visible cases, so an answer's slip on another costs no second mark.
            is_same = report.status in ("passed", "unanswered") or self._job.terms.secret is None
            seen = report if is_same else self._judge(exercise, stop, None)
            if seen.score >= self.kernel.checks.get(exercise.id, ("", 0))[1]:
                self.kernel.checks[exercise.id] = seen.status, seen.score, seen.points
        return report

    def _judge(self, exercise: Exercise, stop: Stop, secret: int | None) -> Report:
        answer = self.kernel.answer(exercise.id, stop)
        report = judge(exercise, answer, self._sandbox.throwaway, secret=secret)
        if report.status in ("passed", "error"):
            return report
        # What a failed answer leaves behind, such as an open BlockBuilder, must not fail the next one.
        if report.findings and report.status != "partial":
            self.kernel.close()
        return with_causes(report, stop, self._job.cells, self._plan, self.kernel)

    def notes(self) -> Iterator[str]:
        yield from not_followed(self._job.cells, self._plan, self.kernel)
        for exercise, stop in self._retried.items():
            first = self._plan.stops[exercise]
            if stop.answer != first.answer:
                yield f"`{exercise}` was graded with `{stop.answer}`, which its check was given."
            elif stop.any_order:
                yield f"`{exercise}` was graded with code that stands below its check."
            elif stop.position < first.position:
                yield f"`{exercise}` was graded as it stood before it was changed further down."


def _result(exercise: Exercise, report: Report) -> ExerciseResult:
    brief = tuple(replace(finding, detail="") for finding in report.findings)
    return ExerciseResult(exercise.id, exercise.title, report.status, report.score, report.points, brief)


def _html(report: Report) -> str:
    html = report_html(report)
    if len(html) > _MOST_HTML:
        html = report_html(replace(report, pictures=(), properties=(), notes=()))
    return clip(html, len(html))
