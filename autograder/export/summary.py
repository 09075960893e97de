"""The class report: marks by exercise, the commonest mistakes, and what needs attention."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from autograder.export.filling import two_decimals
from autograder.grading.results import ExerciseResult, Result
from autograder.grading.summary import before_use
from course_utils.render.markup import prose
from course_utils.report import Finding

_MOST_MISTAKES = 12
_OUTCOMES = {
    "passed": "passed",
    "partial": "partly right",
    "failed": "wrong",
    "unanswered": "not answered",
    "error": "no mark",
    "marked": "marked by hand",
    "waiting": "waiting to be marked",
}


@dataclass(frozen=True)
class _Exercise:
    id: str
    title: str
    points: float
    mean: float | None
    outcomes: Counter[str]


@dataclass(frozen=True)
class _Answer:
    title: str
    points: float
    score: float | None
    outcome: str


@dataclass(frozen=True)
class _Mistake:
    exercise: str
    example: Finding
    students: list[str]


def page(
    assignment: str,
    title: str,
    results: Sequence[Result],
    problems: dict[str, str],
    notes: Sequence[str],
    sheet_notes: Sequence[str],
) -> str:
    graded = [result for result in results if result.status == "graded"]
    # A mark of 30 for a question worth 3 would make the mean meaningless.
    scores = [result.score for result in graded if result.score is not None and not result.doubts]
    top = max((result.max_score for result in results), default=0)
    mistakes = _mistakes(graded)
    return template("report.html.j2").render(
        assignment=assignment,
        title=title,
        results=results,
        graded=graded,
        top=top,
        mean=statistics.fmean(scores) if scores else None,
        median=statistics.median(scores) if scores else None,
        tenths=Counter(min(9, max(0, int(10 * score / top + 1e-9))) for score in scores if top),
        exercises=_exercises(graded),
        outcomes=_OUTCOMES,
        mistakes=mistakes[:_MOST_MISTAKES],
        rarer=len(mistakes[_MOST_MISTAKES:]),
        problems=problems,
        cautions=list(before_use(results)),
        marks={
            result.student: {name: own.score for name, own in _answers(result).items()} for result in graded
        },
        notes=notes,
        sheet_notes=sheet_notes,
    )


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"mark": two_decimals, "prose": _prose}
    return environment.get_template(name)


def _by_exercise(graded: Iterable[Result]) -> dict[str, dict[str, ExerciseResult]]:
    answers: dict[str, dict[str, ExerciseResult]] = defaultdict(dict)
    for result in graded:
        for exercise in result.exercises:
            answers[exercise.id][result.student] = exercise
    return answers


def _answers(result: Result) -> dict[str, _Answer]:
    """The gradebook's marks, with the judge's word on those that it gave."""
    judged = {
        e.id: _Answer(e.title, e.points, None if e.status == "error" else e.score, e.status)
        for e in result.exercises
    }
    answers = {}
    for mark in result.marks:
        title = (
            judged[mark.id].title if mark.id in judged else "Written answer" if mark.is_written else mark.id
        )
        if mark.score is None:
            outcome = "waiting"
        elif mark.manual is None and mark.id in judged:
            outcome = judged[mark.id].outcome
        else:
            outcome = "unanswered" if mark.is_written and mark.manual is None and not mark.score else "marked"
        answers[mark.id] = _Answer(title, mark.points, mark.score, outcome)
    return answers or judged


def _exercises(graded: Sequence[Result]) -> list[_Exercise]:
    by_id = defaultdict(list)
    for result in graded:
        for name, answer in _answers(result).items():
            by_id[name].append(answer)
    rows = []
    for name, answers in by_id.items():
        marks = [answer.score for answer in answers if answer.score is not None]
        outcomes = Counter(answer.outcome for answer in answers)
        rows.append(
            _Exercise(
                name,
                answers[0].title,
                answers[0].points,
                statistics.fmean(marks) if marks else None,
                outcomes,
            )
        )
    return rows


def _mistakes(graded: Sequence[Result]) -> list[_Mistake]:
    """Each wrong answer counts once, under its diagnosed cause. The example is the commonest wording."""
    mistakes = []
    for by_student in _by_exercise(graded).values():
        causes: dict[str, dict[str, Finding]] = defaultdict(dict)
        for student, answer in by_student.items():
            if answer.status in ("failed", "partial") and answer.findings:
                causes[answer.findings[0].code][student] = answer.findings[0]
        title = next(iter(by_student.values())).title
        for found in causes.values():
            mistakes.append(_Mistake(title, statistics.mode(found.values()), list(found)))
    return sorted(mistakes, key=lambda mistake: -len(mistake.students))


def _prose(text: str) -> Markup:
    """Untrusted text, cut to a readable length, with `code` set as code."""
    return prose(text if len(text) <= 600 else f"{text[:600]}…")
