"""The class report: marks by exercise, the commonest mistakes, and what needs attention."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from autograder.export.outcomes import WORDS, Answer, answers
from autograder.export.tables import two_decimals
from autograder.gradebook.results import Result
from autograder.grading.summary import before_use
from course_utils.render.markup import prose
from course_utils.report import Finding

_MOST_MISTAKES = 12


@dataclass(frozen=True)
class _Exercise:
    id: str
    title: str
    points: float
    mean: float | None
    outcomes: Counter[str]
    by_hand: int  #: How many of the marks a person gave.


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
    counted = [result for result in results if not result.excused]
    graded = [result for result in counted if result.status == "graded"]
    # A mark of 30 for a question worth 3 would make the mean meaningless.
    sound = [(r.score, r.max_score) for r in graded if r.score is not None and not r.doubts]
    scores = [score for score, _ in sound]
    top = max((result.max_score for result in results), default=0)
    by_exercise: dict[str, dict[str, Answer]] = defaultdict(dict)
    for result in graded:
        for name, answer in answers(result).items():
            by_exercise[name][result.student] = answer
    mistakes = [mistake for own in by_exercise.values() for mistake in _mistakes(own)]
    mistakes.sort(key=lambda mistake: -len(mistake.students))
    return template("report.html.j2").render(
        assignment=assignment,
        title=title,
        results=results,
        counted=counted,
        graded=graded,
        top=top,
        mean=statistics.fmean(scores) if scores else None,
        median=statistics.median(scores) if scores else None,
        tenths=Counter(min(9, max(0, int(10 * score / most + 1e-9))) for score, most in sound if most),
        exercises=[_exercise(list(own.values())) for own in by_exercise.values()],
        outcomes=WORDS,
        mistakes=mistakes[:_MOST_MISTAKES],
        rarer=len(mistakes[_MOST_MISTAKES:]),
        problems=problems,
        cautions=list(before_use(results)),
        answers=by_exercise,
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


def _exercise(own: Sequence[Answer]) -> _Exercise:
    first = own[0].mark
    titles = (answer.judged.title for answer in own if answer.judged)
    scores = [a.given + a.mark.extra for a in own if a.given is not None and 0 <= a.given <= a.mark.points]
    return _Exercise(
        first.id,
        next(titles, "Written answer" if first.is_written else first.id),
        first.points,
        statistics.fmean(scores) if scores else None,
        Counter(answer.outcome for answer in own),
        sum(answer.mark.manual is not None for answer in own),
    )


def _mistakes(by_student: dict[str, Answer]) -> list[_Mistake]:
    """Each answer that lost marks counts once, under its cause. The example is the commonest wording."""
    causes: dict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    for student, answer in by_student.items():
        if answer.judged and answer.judged.status in ("failed", "partial") and answer.findings:
            causes[answer.judged.title, answer.findings[0].code][student] = answer.findings[0]
    return [
        _Mistake(title, statistics.mode(found.values()), list(found)) for (title, _), found in causes.items()
    ]


def _prose(text: str) -> Markup:
    """Draws untrusted text, cut to a readable length, with `code` set as code."""
    return prose(text if len(text) <= 600 else f"{text[:600]}…")
