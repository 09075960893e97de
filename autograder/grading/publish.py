"""Turns what is in the gradebook into the files that an instructor hands on."""

import shutil
from collections.abc import Callable
from pathlib import Path

from autograder.course import Course, CourseError
from autograder.export import write_all
from autograder.grading.book import Book
from autograder.grading.feedback import write_feedback
from autograder.intake import Intake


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
    with Book.of(course) as book, book.sole_writer():
        results = book.results(assignment)
        write_feedback(book, assignment, results, advance)
        try:
            for result in results:
                page = book.folder("feedback", result.student, assignment) / f"{assignment}.html"
                copy = out / "feedback" / result.student / assignment / page.name
                if not page.exists():
                    copy.unlink(missing_ok=True)
                elif copy.resolve() != page.resolve():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(page, copy)
        except OSError as error:
            raise CourseError(f"Can't write to {out}: {error}.") from None
        return [*write_all(course, assignment, results, intake, out, sheet, column), out / "feedback"]
