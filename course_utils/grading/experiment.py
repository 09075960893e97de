"""Says what an answer does on one case, for a job that asks what a changed line brings about."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from course_utils.grading.jobs import Effect, Observation, clipped
from course_utils.judge.cases import Case
from course_utils.judge.diagnosis import wrong_value
from course_utils.judge.exercise import Exercise
from course_utils.judge.forms import Value
from course_utils.judge.verdict import cases_of
from course_utils.report import Finding, Report

#: The codes of failures that depend on the machine or on what its memory held, and of code that never ran.
_BY_CHANCE = re.compile(
    r"timeout|too-long|crash|exit|out-of-memory|bad-message|bounds|stray|no-init|written|read-first|\brace"
    r"|barrier|syntax-error"
)
_LEFTOVERS = re.compile(r"\bnan\b|unwritten|never written|before (being|it is|anything has) written", re.I)


@lru_cache(maxsize=32)
def on_first_case(exercise: Exercise) -> Exercise:
    """The first case is the one that is simplest to reason about, and it takes a part of the time."""
    first = cases_of(exercise, None)[:1]
    return replace(exercise, cases=lambda _: first, smaller=None, notes=None, pictures=None)


def observe(exercise: Exercise, run: Callable[[], Report]) -> Observation:
    """`run` judges the answer. Wrong numbers count only if a second run gives the same."""
    case, report = cases_of(exercise, None)[0], run()
    seen = Observation(case.label, "; ".join(_details(exercise, case)), "right", properties=report.properties)
    if report.status in ("passed", "partial"):
        return seen
    findings = list(report.findings)
    if [found.code for found in findings] == ["output-never-written"]:  # This one quotes no leftovers.
        return replace(seen, effect="unwritten", findings=(clipped(findings[0]),))
    effect, symptom = _effect(exercise, report)
    if symptom and symptom.code not in {found.code for found in findings}:
        findings.append(symptom)
    is_chance = any(_BY_CHANCE.search(found.code) or _LEFTOVERS.search(found.message) for found in findings)
    if report.status != "failed" or is_chance or (effect == "numbers" and run().findings != report.findings):
        effect = "unsure"
    return replace(seen, effect=effect, findings=tuple(clipped(replace(f, detail="")) for f in findings[:4]))


def _details(exercise: Exercise, case: Case) -> Iterator[str]:
    # Only a form's default `call` hands the answer the given values as they are.
    given = case.given if getattr(exercise.form, "call", None) is Value.call else {}
    arguments = ", ".join(f"{name}={value!r}" for name, value in given.items())
    if 0 < len(arguments) <= 200 and "\n" not in arguments and arguments not in case.label:
        yield f"your function is given `{arguments}`"
    shapes = [str(array.shape) for array in case.inputs]
    if len(shapes) <= 4 and not all(shape in case.label for shape in shapes):
        yield f"the input{'s have shapes' if shapes[1:] else ' has shape'} {', '.join(shapes)}"


def _effect(exercise: Exercise, report: Report) -> tuple[Effect, Finding | None]:
    codes, tried = {found.code for found in report.findings}, report.case
    if any(found.detail for found in report.findings):  # That is the text of an exception.
        return "error", None
    if not tried or not tried.got:
        return "shape" if "wrong-shape" in codes else "refused", None
    case = replace(cases_of(exercise, None)[0], expected=tried.expected, layers=())
    got = tried.got[0] if len(tried.got) == 1 else tried.got
    if tried.expected and (wrong := wrong_value(got, case, exercise.tolerance)):
        effects: dict[str, Effect] = {"wrong-values": "numbers", "wrong-shape": "shape"}
        return effects.get(wrong.findings[0].code, "rule"), wrong.findings[0]
    return "numbers" if "wrong-values" in codes else "rule", None
