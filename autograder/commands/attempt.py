"""`loopcraft attempt`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say

if TYPE_CHECKING:
    from autograder.record.gradebook import Book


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
def command(
    assignment: str, student: str | None, use: str | None, at: str | None, times: Path | None
) -> None:
    """List a student's attempts, choose the one that counts, or set its time.

    WHEN is a time such as "2026-03-02 17:00", in this computer's zone unless UTC, +01:00 or Europe/Berlin
    follows.
    """
    from autograder.record import decisions
    from autograder.record.gradebook import Book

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
    from autograder.record.batch import Batch, admitted

    try:
        batch = Batch(book, name)
        batch.grader.require_sandbox()
    except CourseError:
        return
    list(batch.run(own for own in admitted(book, name)[0] if own == student))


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
