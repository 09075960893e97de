"""`loopcraft due`."""

from pathlib import Path

import click

from autograder.course import Course
from autograder.terminal import say


@click.command()
@click.argument("assignment")
@click.argument("when", nargs=-1, required=True, metavar="WHEN")
@click.option("--student", metavar="ID", help="Give only this student an extension until then.")
def command(assignment: str, when: tuple[str, ...], student: str | None) -> None:
    """Set an assignment's deadline, or one student's extension.

    WHEN is a time such as 2026-03-02 17:00, in this computer's zone unless UTC, +01:00 or Europe/Berlin
    follows. A date alone means the end of that day, and `none` removes the deadline or the extension.
    """
    from autograder.record import decisions
    from autograder.record.gradebook import Book

    course, name, time = Course.find(), Path(assignment).name, decisions.deadline(" ".join(when))
    with Book.of(course) as book:
        with book.changing(f"due {name}"):
            if student is None:
                lines = decisions.set_deadline(book, name, time)
            else:
                lines = decisions.extend(book, name, decisions.student_named(book, student), time)
        say([*lines, str(book.policy), *book.tell()])
