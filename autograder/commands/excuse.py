"""`loopcraft excuse`."""

from pathlib import Path

import click

from autograder.course import Course
from autograder.terminal import say


@click.command()
@click.argument("assignment")
@click.option("--student", metavar="ID", required=True, help="The student to excuse.")
@click.option("--undo", is_flag=True, help="Let the assignment count for them again.")
def command(assignment: str, student: str, undo: bool) -> None:
    """Leave an assignment out of one student's total and maximum. Any marks that they have are kept."""
    from autograder.record import decisions
    from autograder.record.gradebook import Book

    name = Path(assignment).name
    with Book.of(Course.find()) as book:
        with book.changing(f"excuse {name}"):
            line = decisions.excuse(book, name, decisions.student_named(book, student), undo)
        say([line, *book.tell()])
