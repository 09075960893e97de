"""Says what an answer does on one case, for a job that asks what a changed line brings about."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from course_utils.grading.jobs import Effect, Observation, clipped
from course_utils.judge.diagnosis import wrong_value
from course_utils.judge.exercise import Exercise
from course_utils.judge.verdict import cases_of
from course_utils.report import Finding, Report

#: The codes of failures that depend on the machine, or on what its memory held.
_BY_CHANCE = re.compile(
    r"timeout|too-long|crash|exit|out-of-memory|bad-message|bounds|stray|no-init|written|read-first|race|barrier"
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
    seen = Observation(case.label, "right", properties=report.properties)
    if report.status in ("passed", "partial"):
        return seen
    findings = list(report.findings)
    effect, symptom = _effect(exercise, report)
    if symptom and not any(found.code == symptom.code or " should be " in found.message for found in findings):
        findings.append(symptom)
    is_chance = any(_BY_CHANCE.search(found.code) or _LEFTOVERS.search(found.message) for found in findings)
    if report.status != "failed" or is_chance or (effect == "numbers" and run().findings != report.findings):
        effect = "unsure"
    return replace(seen, effect=effect, findings=tuple(clipped(replace(f, detail="")) for f in findings[:4]))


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
