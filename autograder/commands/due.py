"""`loopcraft due`."""

from difflib import get_close_matches
from pathlib import Path

import click

from autograder.course import Course, CourseError, suggest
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
    from autograder.intake.people import Directory, Person
    from autograder.record import deadlines
    from autograder.record.gradebook import Book
    from autograder.record.joining import load_roster

    course, name, time = Course.find(), Path(assignment).name, deadlines.parse(" ".join(when))
    with Book.of(course) as book, book.changing(f"due {name}"):
        if student is None:
            say(deadlines.set_deadline(book, name, time))
        else:
            present = book.students()
            known = {s: person for s, person in load_roster(book).people.items() if s in present}
            found = (
                [student]
                if student in known
                else Directory(known).find(Person.having(login=student)).students
            )
            if len(found) != 1:
                raise CourseError(
                    f"The gradebook has no student {student!r}. `loopcraft roster FILE` adds those who have "
                    f"handed in nothing yet.{suggest(student, found or get_close_matches(student, known))}"
                )
            say(deadlines.extend(book, name, found[0], time))
    say([str(book.policy), *book.tell()])
