"""`loopcraft roster`."""

from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course
from autograder.terminal import say


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(file: Path) -> None:
    """Take in or update the class list.

    FILE is a grade sheet from Canvas, Moodle, Blackboard or Brightspace, or a CSV with any of the columns
    id, name, first_name, last_name, email, lms_user_id and group. A student who is no longer on it is
    dropped, and their marks are kept.
    """
    from autograder.record.enrolment import enrol
    from autograder.record.gradebook import Book
    from autograder.sheets import class_list

    course, given = Course.find(), class_list.read(file)
    ignoring.keep_out(course, file)
    with Book.of(course) as book:
        with book.changing(f"roster {file.name}"):
            lines = enrol(book, given)
        say([*lines, *book.tell()])
