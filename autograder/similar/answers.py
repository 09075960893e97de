"""Reads a class's answers, and the published ones, as text."""

import re
from dataclasses import dataclass, field
from itertools import combinations

from autograder.build.assignment import Lesson
from autograder.build.stamp import read_notebook
from autograder.course import Course, CourseError
from autograder.gradebook.book import Book
from autograder.gradebook.results import Result
from autograder.gradebook.term import admitted
from autograder.grading.grader import Grader
from autograder.similar.phrases import top_level
from course_utils import lessons
from course_utils.grading import regions
from course_utils.grading.cell_roles import Layout
from course_utils.grading.find_notebook import Submission
from course_utils.grading.reading import Refused
from course_utils.grading.release import grade_id
from course_utils.grading.statements import Statement, parse


@dataclass(frozen=True)
class Classwork:
    lesson: Lesson
    published: dict[str, str]  #: By exercise or question.
    answers: dict[str, dict[str, str]]  #: By student, and then by exercise or question.
    results: list[Result]  #: Empty before grading.
    unread: dict[str, str]  #: Why a student's files could not be compared.
    partners: list[tuple[str, str]] = field(default_factory=list)  #: Those who handed in joint work.


def read_class(course: Course, assignment: str) -> Classwork:
    grader, answers, unread = Grader(course, assignment), {}, {}
    given = _given(grader.lesson)
    ours = {path.read_text(encoding="utf-8") for path in lessons.sources(course.solutions / assignment)}
    with Book.of(course) as book:
        for student in admitted(book, assignment)[0]:
            try:
                work = grader.prepare(book.folder("submitted", student, assignment))
                in_files = _in_files(work.submission, ours)
                answers[student] = _answers(work.layout, grader.lesson, given, in_files)
            except Refused as refusal:
                unread[student] = str(refusal)
        teams = book.plan.of(assignment).partners()
        results = [result for result in book.results(assignment) if result.status == "graded"]
    if not answers and not unread:
        raise CourseError(f"Nobody has handed in {assignment}. Run `loopcraft grade` on the class first.")
    partners = [pair for team in teams for pair in combinations(team, 2)]
    return Classwork(grader.lesson, published_answers(course, assignment), answers, results, unread, partners)


def published_answers(course: Course, assignment: str) -> dict[str, str]:
    solution = read_notebook(course.solution(assignment))
    solved = [cell for cell in solution.cells if regions.solutions(cell.source)] if solution else []
    return {grade_id(cell): regions.unmarked(cell.source) for cell in solved}


def _given(lesson: Lesson) -> set[tuple[str, bool]]:
    """Lists what the lesson defines. A student who edits a setup cell has not written its functions."""
    cells = (cell for cell in lesson.starter.cells if cell.cell_type == "code")
    statements = (statement for cell in cells for statement in parse(cell.source).statements)
    return {(name, statement.defines) for statement in statements for name in _provides(statement)}


def _in_files(submission: Submission, ours: set[str]) -> dict[str, str]:
    """Reads the functions and classes in the student's own .py files. `ours` has the lesson's files."""
    sources = (submission.modules[name] for name in submission.helpers.named if name.endswith(".py"))
    return {
        name: text
        for source in sorted({source.replace("\r\n", "\n") for source in sources} - ours)
        for statement, text in zip(parse(source).statements, top_level(source), strict=True)
        for name in statement.binds
        if statement.defines and not text.startswith(("import ", "from "))
    }


def _answers(
    layout: Layout, lesson: Lesson, given: set[tuple[str, bool]], in_files: dict[str, str]
) -> dict[str, str]:
    """An answer in code is its cell, after the definitions that it uses from added cells and files."""
    helpers = {
        name: text
        for at, cell in enumerate(layout.cells)
        if cell.kind == "code" and layout.originals[at] is None and at not in layout.places.values()
        for statement, text in zip(parse(cell.source).statements, top_level(cell.source), strict=True)
        for name in _provides(statement)
        if statement.light and (name, statement.defines) not in given
    }
    answers = {}
    for name, at in layout.places.items():
        if name in lesson.answers:
            answers[name] = _with_files(_with_helpers(layout.cells[at].source, helpers), in_files)
        elif name in lesson.questions and layout.is_answered(name):
            answers[name] = layout.cells[at].source
    return answers


def _with_helpers(source: str, helpers: dict[str, str]) -> str:
    words = set(re.findall(r"\w+", source))
    if not any(name in words if name.isidentifier() else name in source for name in helpers):
        return source  # Parsing is slow, and most answers use no helper.
    parts, known = [source], {name for statement in parse(source).statements for name in _provides(statement)}
    for part in parts:  # It grows, since helpers have helpers.
        for statement in parse(part).statements:
            needed = (statement.uses | statement.uses_later | statement.strings) - known
            known |= needed
            parts += [helpers[name] for name in sorted(needed) if name in helpers]
    return "\n\n\n".join(dict.fromkeys(reversed(parts)))


def _with_files(source: str, in_files: dict[str, str]) -> str:
    """Puts first what the answer uses from files. It goes by words, as a helper may be imported anyhow."""
    parts = [source]
    for part in parts:
        named = (in_files[word] for word in sorted(set(re.findall(r"\w+", part)) & in_files.keys()))
        parts += [text for text in named if text not in parts]
    return "\n\n\n".join(reversed(parts))


def _provides(statement: Statement) -> frozenset[str]:
    """A registered function is called by a name in a string."""
    return statement.binds | statement.strings if statement.registers else statement.binds
