"""A made-up class. Its answers are derived from the solutions, so they follow the lessons."""

import ast
import copy
import re
from collections.abc import Callable
from dataclasses import dataclass

from nbformat import NotebookNode

from course_utils.grading import regions

# Slips that learners make. A wrong answer gets the first that fits its solution.
_SLIPS = (
    (r"^(\s*)(\S+)\.copy_\(", r"\1_result = ("),
    (r", out=[^,()]+(\([^()]*\))?", ""),
    (r"\.vectorize\(", ".unroll("),
    (r'"max"', '"avg"'),
    (r"\bte\.max\(", "te.min("),
    (r" \+ ", " - "),
    (r"^(\s*)sch\.\w+\(.*\)$", r"\1pass"),
)


@dataclass(frozen=True)
class Student:
    id: str
    habit: str
    #: From a solution's cell, its position and the number of exercises, the cell that is handed in.
    answer: Callable[[str, int, int], str]
    writes: bool = False  #: Whether the written questions are answered.


def _right(source: str, position: int, count: int) -> str:
    return regions.unmarked(source)


def _blank(source: str, position: int, count: int) -> str:
    return regions.stubbed(source)


def _partly(source: str, position: int, count: int) -> str:
    return (_right if position < count / 2 else _blank)(source, position, count)


def _wrong(source: str, position: int, count: int) -> str:
    for pattern, slip in _SLIPS:
        for solution in regions.solutions(source):
            changed = re.sub(pattern, slip, solution, count=1, flags=re.MULTILINE)
            if changed != solution:
                return regions.unmarked(source.replace(solution, changed, 1))
    return regions.stubbed(source)


def _copying(source: str, position: int, count: int) -> str:
    """The wrong answers again, with other comments and layout."""
    return "# My own work.\n" + ast.unparse(ast.parse(_wrong(source, position, count)))


def _crashing(source: str, position: int, count: int) -> str:
    if position > 0:
        return _partly(source, position, count)
    return "import ctypes\n\n\n" + regions.replace(
        source, lambda _: "ctypes.string_at(0)  # Reads address 0."
    )


CLASS = (
    Student("student-01", "right", _right, writes=True),
    Student("student-02", "partly right", _partly, writes=True),
    Student("student-03", "wrong", _wrong),
    Student("student-04", "blank", _blank),
    Student("student-05", "one answer crashes", _crashing),
    Student("student-06", "copies student-03", _copying),
)


def submission(student: Student, solution: NotebookNode, starter: NotebookNode) -> NotebookNode:
    notebook = copy.deepcopy(starter)
    pairs = zip(notebook.cells, solution.cells, strict=True)
    graded = [(cell, model.source) for cell, model in pairs if regions.solutions(model.source)]
    answers = [(cell, source) for cell, source in graded if cell.cell_type == "code"]
    for position, (cell, source) in enumerate(answers):
        cell.source = student.answer(source, position, len(answers))
    for cell, _ in graded:
        if cell.cell_type == "markdown" and student.writes:
            cell.source = "A made-up written answer, to try marking in the formgrader."
    return notebook
