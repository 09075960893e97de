"""The judge: tries an answer on an exercise's cases, and gives the mark. `check` and grading both end
here."""

import hashlib
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from course_utils.diagnose.bounds import out_of_bounds
from course_utils.diagnose.externs import ANSWER_PREFIX, not_registered
from course_utils.diagnose.places import buffer_place
from course_utils.diagnose.text_rules import from_text
from course_utils.diagnose.unanswered import placeholder
from course_utils.ir.read_trace import changes_program
from course_utils.judge import diagnosis
from course_utils.judge.answer import AnswerSide
from course_utils.judge.attempt import Attempt, Runner, Wrong
from course_utils.judge.exercise import Case, Exercise
from course_utils.judge.forms import Extern, Scheduled, Value
from course_utils.judge.launch import local_launcher
from course_utils.judge.messages import Failure
from course_utils.judge.process import Launcher
from course_utils.report import Finding, GraphPicture, LoopPicture, Picture, Property, Report, Status


def judge(
    exercise: Exercise, answer: AnswerSide, launcher: Launcher | None = None, secret: int | None = None
) -> Report:
    """Never raises. With a `secret`, further cases are drawn from it."""
    runner = Runner(launcher or (lambda: local_launcher()()))
    try:
        return _judge(exercise, answer, runner, cases_of(exercise, secret))
    except Exception as error:
        finding = Finding(
            "grader-error",
            f"The checker failed with {type(error).__name__}: {str(error)[:200]}",
            advice="This is not your mistake. Try again, and tell your instructor if it goes on.",
            detail=traceback.format_exc(),
        )
        return Report(exercise.id, "error", 0, exercise.points, (finding,))
    finally:
        runner.close()


@lru_cache(maxsize=16)
def cases_of(exercise: Exercise, secret: int | None = None) -> tuple[Case, ...]:
    digest = hashlib.sha256(f"{exercise.id} {secret}".encode()).digest()
    rng = np.random.default_rng(int.from_bytes(digest))
    if secret is None:
        return tuple(exercise.cases(rng))
    extra = exercise.secret_cases(rng) if exercise.secret_cases else list(exercise.cases(rng))[-1:]
    return (*cases_of(exercise, None), *extra)


def _judge(exercise: Exercise, answer: AnswerSide, runner: Runner, cases: tuple[Case, ...]) -> Report:
    properties: dict[str, Property] = {}
    pictures: list[Picture] = []
    notes: list[str] = []
    for number, case in enumerate(cases):
        try:
            attempt = _try(exercise, case, answer, runner)
            found = list(exercise.structure(attempt)) if exercise.structure else []
            if number == 0 and exercise.notes:
                notes += exercise.notes(attempt)
        except Wrong as wrong:
            return _failed(exercise, wrong, case, cases[:number])
        if not pictures and not all(entry.ok for entry in found):
            pictures = _structure_pictures(attempt)
        for entry in found:
            if entry.name not in properties or properties[entry.name].ok and not entry.ok:
                properties[entry.name] = entry
                notes += [f"{entry.name} was judged for {case.label}."] if number and not entry.ok else []

    labels = dict.fromkeys(tried.label for case in cases for tried in (case, *case.also))
    notes.insert(
        0,
        f"The {'results' if isinstance(exercise.form, Value) else 'numbers'} are right for "
        f"{'; '.join(labels)}.",
    )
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
        findings,
        tuple(properties.values()),
        tuple(notes),
        tuple(pictures),
    )


def _structure_pictures(attempt: Attempt) -> list[Picture]:
    if not hasattr(attempt, "outline"):
        return []
    if attempt.outline.kernel:
        return [LoopPicture(attempt.outline.kernel, attempt.exercise.target_nest)]
    return [GraphPicture(attempt.graph)]


def _failed(exercise: Exercise, wrong: Wrong, case: Case, passed: tuple[Case, ...]) -> Report:
    if wrong.failure and wrong.failure.unanswered:
        return Report(exercise.id, "unanswered", 0, exercise.points, wrong.findings)
    findings, notes = wrong.findings, (f"Tried with {case.label}.",)
    if right := [label for label in dict.fromkeys(other.label for other in passed) if label != case.label]:
        contrast = Finding(
            "fails-one-case", f"It is right for {'; '.join(right)}. It is wrong for {case.label}."
        )
        findings = (*findings[:1], contrast, *findings[1:])
    return Report(exercise.id, "failed", 0, exercise.points, findings, notes=notes, pictures=wrong.pictures)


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
        if isinstance(exercise.form, Value):
            if case.expected and (
                mistake := diagnosis.wrong_value(attempt.artefact.value, case, exercise.tolerance)
            ):
                known = tuple(exercise.explain(attempt)) if exercise.explain else ()
                raise Wrong(*known, *mistake.findings, pictures=mistake.pictures)
        else:
            _load(attempt)
            for tried in (*case.also, case) if case.expected else ():
                _run(attempt, tried)
            _check_bounds(attempt)
        _require(attempt, exercise.requires)
    except Wrong as wrong:
        if not attempt.artefact.has_placeholder:
            raise
        raise Wrong(placeholder(wrong.findings), failure=Failure((), unanswered=True)) from None
    return attempt


def _require(attempt: Attempt, rule: Callable[[Attempt], Iterable[Finding]] | None) -> None:
    if findings := tuple(rule(attempt) if rule else ()):
        raise Wrong(*findings, pictures=_structure_pictures(attempt))


def _load(attempt: Attempt) -> None:
    artefact, case = attempt.artefact, attempt.case
    if isinstance(attempt.exercise.form, Scheduled) and not any(map(changes_program, attempt.steps)):
        advice = (
            "Call its primitives, such as `sch.split`. Another schedule, or pasted TVMScript, does not count."
        )
        raise Wrong(
            Finding(
                "schedule-unchanged", "The schedule that your function was given is unchanged.", advice=advice
            )
        )
    if artefact.missing and "extern" in attempt.exercise.allows:
        own = set(attempt.tvm_functions())
        names = [
            name for name in artefact.registered if name not in own and not name.startswith(ANSWER_PREFIX)
        ]
        raise Wrong(not_registered(artefact.missing[0], names[:1000]))
    outline = attempt.load()
    if outline.ill_formed:
        message = f"The module is ill-formed: {outline.ill_formed.strip()[:300]}"
        raise Wrong(
            replace(
                from_text(outline.ill_formed) or Finding("ill-formed", message), detail=outline.ill_formed
            )
        )
    if not outline.graph and not outline.kernel:
        names_text = ", ".join(f"`{name}`" for name in (*outline.graphs, *outline.kernels)) or "none"
        raise Wrong(
            Finding("no-main", f"The module has no function named `main`. Its functions: {names_text}.")
        )
    _require(attempt, attempt.exercise.before_run)
    if case.expected:
        _check_signature(attempt)


def _check_signature(attempt: Attempt) -> None:
    outline, case = attempt.outline, attempt.case
    name_of_entry = f"`{outline.entry}`" if outline.graph else "Your PrimFunc"
    if outline.graph:
        params = [(node.name, node.shape, node.dtype) for node in outline.graph.nodes if node.kind == "input"]
        count, wanted = len(case.inputs), "its inputs; weights go in as constants"
    else:
        params = [(buffer.name, buffer.shape, buffer.dtype) for buffer in attempt.kernel.params]
        count, wanted = len(case.inputs) + len(case.expected), "its inputs, then its output"
    if len(params) != count:
        raise Wrong(
            Finding(
                "wrong-signature",
                f"{name_of_entry} takes {len(params)} tensors. It should take {count}: {wanted}.",
            )
        )
    for (name, shape, _), wanted_array in zip(params[len(case.inputs) :], case.expected, strict=False):
        if any(isinstance(size, int) and size <= 0 for size in shape or ()):
            where = buffer_place(attempt.kernel, name, "", attempt.artefact.lines)
            raise Wrong(
                Finding(
                    "wrong-shape",
                    f"The output has shape {shape}; it should have {wanted_array.shape}.",
                    where,
                )
            )
    for tried in (case, *case.also):
        for (name, shape, dtype), array in zip(params, tried.inputs, strict=False):
            fits = shape is None or (
                len(shape) == array.ndim
                and all(isinstance(a, str) or a == b for a, b in zip(shape, array.shape, strict=True))
            )
            if not fits or dtype not in ("", array.dtype.name):
                message = (
                    f"{name_of_entry} declares `{name}` as {dtype} of shape {shape}, but for "
                    f"{tried.label} it is "
                    f"given {array.dtype} of shape {array.shape}."
                )
                code = (
                    "fixed-batch"
                    if shape and shape[1:] == array.shape[1:] and not fits
                    else "wrong-signature"
                )
                raise Wrong(
                    Finding(code, message, advice="Take sizes from the arguments instead of writing numbers.")
                )


def _check_bounds(attempt: Attempt, *symptoms: Finding) -> None:
    if not isinstance(attempt.exercise.form, Scheduled) and (
        stray := out_of_bounds(attempt.outline, attempt.artefact.lines)
    ):
        raise Wrong(stray.finding, *symptoms)


def _run(attempt: Attempt, case: Case) -> None:
    form = attempt.exercise.form
    try:
        refilled = attempt.run(case, second=True)
        attempt.outputs = attempt.run(case)
    except Wrong as wrong:
        if isinstance(form, Scheduled) and wrong.findings and wrong.findings[0].code != "timeout":
            raise diagnosis.broken_schedule(attempt, case, wrong) from None
        _check_bounds(attempt, *wrong.findings[:1])
        if isinstance(form, Extern) or (wrong.failure and wrong.failure.unanswered):
            raise
        raise diagnosis.with_graph_cause(
            wrong, attempt.outline.graph, attempt.artefact.lines, case, True
        ) from None
    tolerance = attempt.exercise.tolerance
    if observed := diagnosis.mismatch(attempt.outputs, case, tolerance) or diagnosis.mismatch(
        refilled, case, tolerance
    ):
        if isinstance(form, Scheduled):
            symptom = Wrong(observed.finding, pictures=[observed.picture] if observed.picture else [])
            raise diagnosis.broken_schedule(attempt, case, symptom)
        raise diagnosis.wrong_numbers(attempt, case, attempt.outputs, observed)
