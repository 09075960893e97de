"""The judge: tries an answer on an exercise's cases, and gives the mark. `check` and grading both end
here."""

import hashlib
import traceback
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import numpy as np

from course_utils.diagnose import faults
from course_utils.diagnose.unanswered import placeholder
from course_utils.judge import calling, diagnosis, hooks
from course_utils.judge.attempt import AnswerSide, Attempt, Runner, Wrong
from course_utils.judge.cases import Case
from course_utils.judge.exercise import Exercise
from course_utils.judge.messages import Failure
from course_utils.judge.shrinking import shrunk
from course_utils.processes.launch import local_launcher
from course_utils.processes.process import Process
from course_utils.report import FailingCase, Finding, LessonPicture, Picture, Property, Report, Status

_WRAPPED = Finding(
    "wrong-result",
    "The numbers are right, but they come in a list or a tuple of one item. The tensor itself is wanted.",
    advice="Look for brackets around the result, or a comma after it.",
)


def judge(
    exercise: Exercise,
    answer: AnswerSide,
    launcher: Callable[[], Process] | None = None,
    secret: int | None = None,
) -> Report:
    """Gives an answer's report, and never raises. With a `secret`, further cases are drawn from it."""
    runner = Runner(launcher or (lambda: local_launcher().throwaway()))
    with closing(runner), faults.collecting() as raised:
        try:
            report = _judge(exercise, answer, runner, cases_of(exercise, secret))
        except hooks.HookFailed as failed:
            report = _no_mark(exercise, f"The checker failed. {failed}")
        except Exception as error:
            report = _no_mark(exercise, f"The checker failed with {type(error).__name__}: {str(error)[:200]}")
    # A copy, since the judge keeps its cases and the student may change these arrays.
    return replace(report, faults=tuple(raised), case=deepcopy(report.case) if secret is None else None)


def _no_mark(exercise: Exercise, message: str) -> Report:
    advice = "This is not your mistake. Try again, and tell your instructor if it goes on."
    finding = Finding("grader-error", message, advice=advice, detail=traceback.format_exc())
    return Report(exercise.id, "error", 0, exercise.points, (finding,))


@lru_cache(maxsize=16)
def cases_of(exercise: Exercise, secret: int | None = None) -> tuple[Case, ...]:
    digest = hashlib.sha256(f"{exercise.id} {secret}".encode()).digest()
    rng = np.random.default_rng(int.from_bytes(digest))
    visible = () if secret is None else cases_of(exercise, None)
    return (*visible, *exercise.drawn(rng, secret is not None))


def _judge(exercise: Exercise, answer: AnswerSide, runner: Runner, cases: tuple[Case, ...]) -> Report:
    properties: dict[str, Property] = {}
    pictures: list[Picture] = []
    short: Attempt | None = None  # The first to miss a property.
    notes: list[str] = []
    # Where another case has several outputs, a list of one is in order.
    wants_one = max((len(case.expected) for case in cases), default=0) == 1
    for number, case in enumerate(cases):
        try:
            attempt = _try(exercise, case, answer, runner)
            if wants_one and attempt.artefact.is_wrapped:
                raise Wrong(_WRAPPED)
            found = hooks.decide("structure", exercise.structure, attempt, Property)
        except Wrong as wrong:
            small, cause = shrunk(
                case,
                wrong,
                lambda one: hooks.consult("smaller", exercise.smaller, one, Case),
                lambda one: _try(exercise, one, answer, runner),
            )
            return _failed(exercise, cause, small, cases[:number] if small is case else ())
        if number == 0:
            notes += hooks.consult("notes", exercise.notes, attempt, str)
        if short is None and not all(entry.ok for entry in found):
            short, pictures = attempt, attempt.pictures()
        for entry in found:
            if entry.name not in properties or properties[entry.name].ok and not entry.ok:
                properties[entry.name] = entry
                notes += [f"{entry.name} was judged for {case.label}."] if number and not entry.ok else []

    # Among cases that have an expected value, one without is there for its structure alone.
    compared = [case for case in cases if case.expected or case.calls] or cases
    labels = dict.fromkeys(tried.label for case in compared for tried in (case, *case.also))
    notes.insert(0, f"The {exercise.form.results} are right for {'; '.join(labels)}.")
    missed = [entry for entry in properties.values() if not entry.ok]
    lost = (
        sum(entry.weight for entry in missed) / sum(entry.weight for entry in properties.values())
        if missed
        else 0
    )
    findings = tuple(
        Finding(
            f"structure: {entry.name}",
            f"{entry.name}: found {entry.found}; wanted {entry.wanted}.",
            advice=entry.advice,
        )
        for entry in missed[:1]
    )
    score = round(exercise.points * (1 - lost), 2) if missed else exercise.points
    status: Status = "partial" if missed else "passed"
    return Report(
        exercise.id,
        status,
        score,
        exercise.points,
        _after_doubts(short, findings) if short else findings,
        tuple(properties.values()),
        tuple(notes),
        tuple(pictures),
        case=short.failing_case() if short else None,
    )


def _failed(exercise: Exercise, wrong: Wrong, case: Case, passed: tuple[Case, ...]) -> Report:
    if wrong.failure and wrong.failure.unanswered:
        return Report(exercise.id, "unanswered", 0, exercise.points, wrong.findings)
    findings, notes = wrong.findings, (f"Tried with {case.label}.",)
    if right := [label for label in dict.fromkeys(other.label for other in passed) if label != case.label]:
        contrast = Finding(
            "fails-one-case", f"It is right for {'; '.join(right)}. It is wrong for {case.label}."
        )
        findings = (*findings[:1], contrast, *findings[1:])
    failing = wrong.case or FailingCase(case.label, case.given, case.inputs, case.expected)
    return Report(
        exercise.id,
        "failed",
        0,
        exercise.points,
        findings,
        notes=notes,
        pictures=(*hooks.consult("pictures", exercise.pictures, failing, LessonPicture), *wrong.pictures),
        case=failing,
    )


def _after_doubts(attempt: Attempt, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """A slip that was seen comes before its symptoms, whose advice may be for what the answer has done."""
    doubts = attempt.artefact.doubts[:2]
    symptoms = (found for found in findings if found.code not in {doubt.code for doubt in doubts})
    return (*doubts, *(replace(found, advice="") for found in symptoms)) if doubts else findings


def _try(exercise: Exercise, case: Case, answer: AnswerSide, runner: Runner) -> Attempt:
    """Raises `Wrong` unless the numbers are right and everything that the exercise requires is there."""
    try:
        attempt = Attempt(exercise, case, answer, runner)
    except Wrong as wrong:
        if wrong.failure is None or wrong.failure.unanswered:
            raise
        raise diagnosis.with_graph_cause(
            wrong, wrong.failure.graph, wrong.failure.lines, case, False
        ) from None
    try:
        exercise.form.examine(attempt)
        hooks.require("requires", exercise.requires, attempt)
        if changed := next(calling.changes(attempt), None):
            raise Wrong(changed)
    except Wrong as wrong:
        if attempt.artefact.has_placeholder:
            raise Wrong(placeholder(wrong.findings), failure=Failure((), unanswered=True)) from None
        wrong.findings, wrong.case = _after_doubts(attempt, wrong.findings), attempt.failing_case()
        raise
    return attempt
