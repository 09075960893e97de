"""The lessons' own solutions as functions, optionally with edits that make them wrong or merely different."""

import itertools
from functools import cache
from pathlib import Path

from autograder.build.checks import run_cell
from autograder.build.lesson import read_lesson
from course_utils.exercises import assignments, find
from course_utils.settings import Settings

SOLUTIONS = Path(__file__).parents[1] / "solutions"


@cache
def _cells(exercise):
    name = next(a.name for a in assignments().values() if any(e.id == exercise for e in a.exercises))
    cells = read_lesson(SOLUTIONS / name / "lesson.md", Settings())
    return [cell for cell in cells if cell.options.answer or "setup" in cell.options.tags]


def source_of(exercise):
    return next(cell.source for cell in _cells(exercise) if cell.options.answer == exercise)


def names_after(exercise, source):
    """All that is defined once `source` has run after the lesson's set-up cells and its earlier solutions."""
    namespace = {"__name__": "__main__"}
    for cell in itertools.takewhile(lambda cell: cell.options.answer != exercise, _cells(exercise)):
        run_cell(cell.source, namespace)
    run_cell(source, namespace)
    return namespace


def answer_from(exercise, source):
    return names_after(exercise, source)[find(exercise).answer]


def solution(exercise, *edits):
    """Each edit is a pair: text that the solution holds, and what replaces it."""
    source = source_of(exercise)
    for old, new in edits:
        assert old in source, f"the solution of {exercise} has no {old!r}"
        source = source.replace(old, new)
    return answer_from(exercise, source)
