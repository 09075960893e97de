"""`loopcraft export`."""

from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say

_FIRST = "Before you use these grades:"


@click.command()
@click.argument("assignment", required=False)
@click.option(
    "--sheet",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A grade sheet from your learning platform; a copy is filled in.",
)
@click.option("--column", default="", help="The sheet's column to fill in, where its title doesn't tell.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where grades.csv, feedback/ and the class report go.  [default: the course folder]",
)
def command(assignment: str | None, sheet: Path | None, column: str, out: Path | None) -> None:
    """Write grades, feedback and the class report from the gradebook, without grading again.

    With no ASSIGNMENT, write the term's table: a row a student, a column an assignment, and the total.
    """
    if assignment is None and (sheet or column):
        raise click.UsageError("A sheet is filled in for one assignment at a time. Name the assignment.")
    course = Course.find()
    out = (out or course.root).resolve()
    if assignment is None:
        _export_term(course, out)
    else:
        _export_one(course, Path(assignment).name, sheet, column, out)


def _export_one(course: Course, assignment: str, sheet: Path | None, column: str, out: Path) -> None:
    from autograder.export.publish import write_views
    from autograder.export.writing import read_sheet
    from autograder.grading.lesson import Lesson
    from autograder.grading.summary import attention, before_use
    from autograder.record import from_sheet
    from autograder.record.gradebook import Book, sole_writer
    from autograder.record.term import Intake

    Lesson.of(course, assignment)  # Names a misspelt assignment.
    with Book.of(course) as book, sole_writer(course):
        try:
            rows = read_sheet(course, assignment, sheet, column) if sheet else None
        except CourseError:
            rows = None  # It is raised again below, once the other files are written.
        with book.changing(f"export {assignment}"), book.learning() as facts:
            if rows:
                from_sheet.take_in(facts, course, assignment, rows)
        say(book.tell())
        results, intake = book.results(assignment), Intake.of(book, assignment)
        if not results and not intake.problems:
            raise CourseError(
                f"Nothing of {assignment} is graded yet. Run `loopcraft grade {assignment} SOURCE`."
            )
        say([*before_use(results), *attention(results, intake.problems)], _FIRST)
        say(f"Wrote {path}" for path in write_views(book, assignment, results, out, sheet, column))


def _export_term(course: Course, out: Path) -> None:
    from autograder.export import term_table
    from autograder.grading.summary import attention, before_use
    from autograder.record.gradebook import Book, sole_writer
    from autograder.record.term import Term, unjoined

    with Book.of(course) as book, sole_writer(course):
        book.put_right("export")
        term, lines = Term.of(book), unjoined(book)
        say(book.tell())
        for own in term.columns:
            results = list(own.results.values())
            lines += [
                f"{own.name}: {line}" for line in (*before_use(results), *attention(results, own.problems))
            ]
        say(lines, _FIRST)
        ignoring.keep_out(course, path := term_table.write(term, out))
        click.echo(f"Wrote {path}")
