"""Turns what is in the gradebook into the files that an instructor hands on."""

from collections.abc import Callable, Sequence
from pathlib import Path

from autograder.course import Course
from autograder.export.feedback import write_feedback
from autograder.export.writing import write_all
from autograder.grading.results import Result
from autograder.intake import Intake, recall
from autograder.record import faults
from autograder.record.gradebook import Book
from autograder.record.term import of_the_class
from autograder.store import replace_file


def publish(
    course: Course,
    assignment: str,
    out: Path,
    intake: Intake | None = None,
    sheet: Path | None = None,
    column: str = "",
    advance: Callable[[], None] = lambda: None,
) -> list[Path]:
    """Write feedback/, grades.csv and the other exports to `out`. `advance` is called once a student."""
    with faults.explained(), Book.of(course) as book, book.changing(f"export {assignment}"):
        return write_views(book, assignment, book.results(assignment), out, intake, sheet, column, advance)


def write_views(
    book: Book,
    assignment: str,
    results: Sequence[Result],
    out: Path,
    intake: Intake | None = None,
    sheet: Path | None = None,
    column: str = "",
    advance: Callable[[], None] = lambda: None,
) -> list[Path]:
    write_feedback(book, assignment, results, advance)
    for result in results:
        page = book.folder("feedback", result.student, assignment) / f"{assignment}.html"
        copy = out / "feedback" / result.student / assignment / page.name
        if not page.exists():
            copy.unlink(missing_ok=True)
        elif copy.resolve() != page.resolve():
            replace_file(copy, page.read_bytes())
    # Pages are made again from the gradebook, so those of students who have left can go.
    for page in out.glob(f"feedback/*/{assignment}/{assignment}.html"):
        if page.parts[-3] not in {result.student for result in results}:
            page.unlink()
    intake = of_the_class(book, intake or recall(book.course, assignment))
    return [*write_all(book.course, assignment, results, intake, out, sheet, column, book), out / "feedback"]
