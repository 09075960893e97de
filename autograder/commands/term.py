"""The commands that change the term's record without grading a class."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say

if TYPE_CHECKING:
    from autograder.gradebook.book import Book


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def roster(file: Path) -> None:
    """Take in or update the class list.

    FILE is a grade sheet from Canvas, Moodle, Blackboard or Brightspace, or a CSV with any of the columns
    id, name, first_name, last_name, email, lms_user_id and group. A student who is no longer on it is
    dropped, and their marks are kept.
    """
    from autograder.gradebook.book import Book
    from autograder.gradebook.enrolment import enrol
    from autograder.sheets import class_list

    course, given = Course.find(), class_list.read(file)
    ignoring.keep_out(course, file)
    with Book.of(course) as book:
        with book.changing(f"roster {file.name}"):
            lines = enrol(book, given)
        say([*lines, *book.tell()])


@click.command()
@click.argument("assignment")
@click.argument("when", nargs=-1, required=True, metavar="WHEN")
@click.option("--student", metavar="ID", help="Give only this student an extension until then.")
def due(assignment: str, when: tuple[str, ...], student: str | None) -> None:
    """Set an assignment's deadline, or one student's extension.

    WHEN is a time such as 2026-03-02 17:00, in this computer's zone unless UTC, +01:00 or Europe/Berlin
    follows. A date alone means the end of that day, and `none` removes the deadline or the extension.
    """
    from autograder.gradebook import decisions
    from autograder.gradebook.book import Book

    course, name, time = Course.find(), Path(assignment).name, decisions.deadline(" ".join(when))
    with Book.of(course) as book:
        with book.changing(f"due {name}"):
            if student is None:
                lines = decisions.set_deadline(book, name, time)
            else:
                lines = decisions.extend(book, name, decisions.student_named(book, student), time)
        say([*lines, str(book.policy), *book.tell()])


@click.command()
@click.argument("assignment")
@click.option("--student", metavar="ID", required=True, help="The student to excuse.")
@click.option("--undo", is_flag=True, help="Let the assignment count for them again.")
def excuse(assignment: str, student: str, undo: bool) -> None:
    """Leave an assignment out of one student's total and maximum. Any marks that they have are kept."""
    from autograder.gradebook import decisions
    from autograder.gradebook.book import Book

    name = Path(assignment).name
    with Book.of(Course.find()) as book:
        with book.changing(f"excuse {name}"):
            line = decisions.excuse(book, name, decisions.student_named(book, student), undo)
        say([line, *book.tell()])


@click.command()
@click.argument("assignment")
@click.option("--student", metavar="ID", help="The student whose attempts to list.")
@click.option("--use", metavar="N", help="Make this attempt count, whatever comes later; `none` undoes that.")
@click.option("--at", metavar="WHEN", help="Set the time of the attempt that counts; `none` undoes that.")
@click.option(
    "--times",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Set many times at once, from a CSV with the columns student and time.",
)
def attempt(
    assignment: str, student: str | None, use: str | None, at: str | None, times: Path | None
) -> None:
    """List a student's attempts, choose the one that counts, or set its time.

    WHEN is a time such as "2026-03-02 17:00", in this computer's zone unless UTC, +01:00 or Europe/Berlin
    follows.
    """
    from autograder.gradebook import decisions
    from autograder.gradebook.book import Book

    if bool(student) == bool(times) or (times and (use is not None or at is not None)):
        raise click.UsageError("Give --student, with --use and --at if wanted, or else --times alone.")
    course, name = Course.find(), Path(assignment).name
    ignoring.keep_out(course, times)
    with Book.of(course) as book:
        with book.changing(f"attempt {name}"):
            given = decisions.times_in(book, name, times) if times else {}
            if student:
                student = decisions.student_named(book, student)
                if use is not None:
                    decisions.use(book, name, student, use)
                    _grade(book, name, student)
                given = {student: at} if at is not None else {}
            decisions.set_times(book, name, given)
            lines = list(decisions.describe(book, name, student)) if student else [f"Set {len(given)} times."]
        say([*lines, *_totals(book, name, [student] if student else list(given)), *book.tell()])


def _grade(book: "Book", name: str, student: str) -> None:
    """Where that can't be done here, the score is held back until `loopcraft grade` has run."""
    from autograder.grading.batch import grade_class, grader_for

    try:
        grader = grader_for(book, name)
        grader.require_sandbox()
    except CourseError:
        return
    grade_class(book, grader, f"grade {name}", glob.escape(student))


def _totals(book: "Book", name: str, students: list[str]) -> list[str]:
    from autograder.grading.summary import attention, before_use

    results = [result for result in book.results(name) if result.student in students]
    lines = [
        f"{r.student} has {r.score:g} of {r.max_score:g}"
        + (f", after a late penalty of {r.late_penalty:g}." if r.late_penalty else ".")
        for r in results
        if r.is_sure
    ]
    lines += [f"{student} {why}" for student, why in book.left_out().items() if student in students]
    return [*lines, *before_use(results), *attention(results, {})]


@click.command()
@click.argument("state", required=False, type=int)
def restore(state: int | None) -> None:
    """List the kept states of the term's record, or go back to the one with the number STATE."""
    from autograder.gradebook import restoring

    course = Course.find()
    if state is not None:
        say(restoring.restore(course, state))
    elif states := restoring.history_of(course).states():
        say(map(restoring.describe, states))
        click.echo(f"To go back to one, give its number: `loopcraft restore {states[-1].number}`.")
    else:
        click.echo("No state is kept yet. Each command that changes marks keeps one.")
