"""Turns what is in the gradebook into the files that an instructor hands on."""

from collections.abc import Sequence
from pathlib import Path

from autograder import ignoring
from autograder.course import Course
from autograder.export.feedback import write_feedback
from autograder.export.writing import write_all
from autograder.gradebook.book import Book, sole_writer
from autograder.gradebook.results import Result
from autograder.store import replace_file
from autograder.terminal import explained


def publish(course: Course, assignment: str, out: Path) -> list[Path]:
    """Write feedback/, grades.csv and the other exports to `out`."""
    with explained(), Book.of(course) as book, sole_writer(course):
        book.put_right(f"export {assignment}")
        return write_views(book, assignment, book.results(assignment), out)


def write_views(
    book: Book,
    assignment: str,
    results: Sequence[Result],
    out: Path,
    sheet: Path | None = None,
    column: str = "",
) -> list[Path]:
    ignoring.keep_out(book.course, out / "feedback", sheet)
    write_feedback(book, assignment, results)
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
    return [*write_all(book, assignment, results, out, sheet, column), out / "feedback"]
