"""An instructor's private cases: adds them to the exercises, and words a report that does not show them.

Their source comes with a job, and is run only where the marks are given, outside the sandbox.
"""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from course_utils import lessons
from course_utils.diagnose.locate import hypotheses, sentence
from course_utils.judge.cases import Case
from course_utils.judge.exercise import Cases, Exercise, LessonError
from course_utils.judge.verdict import cases_of
from course_utils.migration import migrated
from course_utils.report import Finding, Report

_SYMPTOMS = {
    "wrong-values": "Some of its numbers are wrong.",
    "wrong-shape": "Its result has the wrong shape.",
    "wrong-dtype": "Its result has the wrong type of number.",
    "wrong-result": "It returns the wrong kind of result.",
    "wrong-signature": "Its parameters do not fit the inputs.",
    "fixed-batch": "It is made for another batch size.",
    "out-of-bounds": "An index goes past the end of a buffer.",
    "output-partly-written": "A part of its output is never written.",
    "output-read-first": "It reads memory that has not been written.",
    "input-changed": "It changes one of its inputs.",
    "schedule-refused": "TVM refuses a step of the schedule.",
    "timeout": "It runs past the time limit.",
    "out-of-memory": "It runs out of memory.",
    "crash": "It crashes.",
}
_ADVICE = "The case is not shown. Try your answer on other sizes and values that the statement allows."


def declared(lesson: str, source: str) -> dict[str, Cases]:
    """Runs the file, and gives its functions by name. Those that start with `_` are the author's helpers."""
    name, package = f"{lesson}/{lessons.PRIVATE_CASES}", lessons.PREFIX + lessons.package_name(lesson)
    lessons.files[name] = name
    tree, seen = ast.parse(migrated(source), name), set()
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            if node.name in seen:
                raise LessonError(
                    f"{name}, line {node.lineno}: `{node.name}` is defined twice, so the first would be "
                    "lost. Yield all of an exercise's cases from one function."
                )
            seen.add(node.name)
    names = {"__name__": f"{package}.private_cases", "__package__": package}
    exec(compile(tree, name, "exec"), names)
    return {key: names[key] for key in sorted(seen) if key[0] != "_"}  # type: ignore[misc]


@lru_cache(maxsize=16)
def with_private(exercise: Exercise, source: str, secret: int) -> tuple[Exercise, tuple[Case, ...]]:
    """Gives the exercise with its private cases after those of the secret seed, and those cases alone."""
    if not (function := declared(exercise.lesson, source).get(exercise.id)):
        return exercise, ()
    place = f"{exercise.lesson}/{lessons.PRIVATE_CASES}"
    if not inspect.isfunction(function):
        raise LessonError(
            f"{place}: `{exercise.id}` should be a plain function of `draw`, with no decorator."
        )
    place += f", line {function.__code__.co_firstlineno}"
    rng = np.random.default_rng([secret, *exercise.id.encode()])
    drawn = replace(exercise, secret_cases=function, place=place).drawn(rng, secret=True)
    visible = cases_of(exercise, None)
    for one in drawn:
        if visible[0].expected and one.inputs and not (one.expected or one.calls):
            raise LessonError(
                f"{one.place or place}: this case of `{exercise.id}` has no expected value, so any numbers "
                "would pass. Give it `expected`."
            )
    private = tuple(replace(one, label=f"private case {n} of {len(drawn)}") for n, one in enumerate(drawn, 1))
    added = (*cases_of(exercise, secret)[len(visible) :], *private)
    return replace(exercise, cases=lambda _: visible, secret_cases=lambda _: added, smaller=None), private


def failed_case(report: Report, private: tuple[Case, ...]) -> Case | None:
    """Finds the first private case at which the report says that marks were lost."""
    endings = (note for note in report.notes if note.startswith("Tried with") or " was judged for " in note)
    return next((one for note in endings for one in private if note.endswith(f" {one.label}.")), None)


def veiled(report: Report, public: Report, exercise: Exercise, private: tuple[Case, ...]) -> Report:
    """Gives the mark of `report`, which has the private cases, in words that `public` or the checks have.

    None of its own text is kept: a finding quotes sizes and values, and an answer can raise any message.
    """
    if report.status == "error":
        failure = Finding("grader-error", "The checker failed on a private case. This is not your mistake.")
        return Report(report.exercise, "error", 0, report.points, (failure,))
    case = failed_case(report, private)
    where = f"{case.label}, which your instructor added" if case else "a private case of your instructor's"
    if report.status == "partial":
        lost = {entry.name for entry in report.properties if not entry.ok}
        names = [entry.name for entry in public.properties if entry.ok and entry.name in lost]
        message = f"Its numbers are right, but it misses a requirement on {where}"
        message += f": {', '.join(names)}." if names else "."
        findings = (Finding("private-case", message, advice=_ADVICE), *public.findings)
        kept = tuple(entry for entry in public.properties if entry.name not in names)
        return Report(report.exercise, "partial", report.score, report.points, findings, kept)
    cause = next(_causes(report, exercise), Finding("", "It raises an error, or breaks a rule of the check."))
    message = f"It is right for the cases that `check` tries, and fails {where}. {cause.message}"
    finding = Finding("private-case", message, advice=cause.advice or _ADVICE)
    return Report(report.exercise, "failed", 0, report.points, (finding,))


def _causes(report: Report, exercise: Exercise) -> Iterator[Finding]:
    """Yields the known mistakes that the report names, as the visible cases word them, and its symptoms."""
    for case in cases_of(exercise, None):
        known = [(one, one.message) for one in exercise.table_for(case).rows]
        for layer in case.layers:
            known += [(one, f"{sentence(layer.name)} {one.message}.") for one in hypotheses(layer)]
        for mistake, words in known:
            if any(found.code == mistake.code and words in found.message for found in report.findings):
                yield Finding(mistake.code, words, advice=mistake.advice)
    for found in report.findings:
        if found.code in _SYMPTOMS:
            yield Finding(found.code, _SYMPTOMS[found.code])
        elif found.code.startswith("raised-"):
            yield Finding("raised", "It raises an error.")
