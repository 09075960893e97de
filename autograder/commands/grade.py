"""`loopcraft grade`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say

T = TypeVar("T")


@click.command()
@click.argument("assignment")
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where grades.csv, feedback/ and the class report go.  [default: the course folder]",
)
@click.option("--jobs", type=click.IntRange(min=1), help="Notebooks at a time.  [default: one a core]")
@click.option(
    "--sheet",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A grade sheet from your learning platform; a copy is filled in.",
)
@click.option("--column", default="", help="The sheet's column to fill in, where its title doesn't tell.")
@click.option("--scheduler", metavar="ADDRESS", help="Grade on the Dask cluster with this scheduler.")
@click.option("--no-sandbox", is_flag=True, help="Run students' code even where it can't be isolated.")
def command(
    assignment: str,
    source: Path | None,
    out: Path | None,
    jobs: int | None,
    sheet: Path | None,
    column: str,
    scheduler: str | None,
    no_sandbox: bool,
) -> None:
    """Grade a class into nbgrader's gradebook, and write grades and feedback.

    SOURCE is a download from Canvas, Moodle, Blackboard, Brightspace or Gradescope, a folder of
    <student>/*.ipynb, or nbgrader's exchange. Without it, what is already in submitted/ is graded.
    Unchanged work is not run again.
    """
    from autograder.export.writing import write_views
    from autograder.gradebook.book import Book, sole_writer
    from autograder.gradebook.term import Intake, submitters
    from autograder.grading import isolation
    from autograder.grading.batch import grade_class, grader_for, take_in
    from autograder.grading.summary import attention, before_use, overview
    from autograder.sheets.grade_sheet import read_sheet

    course, assignment = Course.find(), Path(assignment).name
    out = (out or course.root).resolve()
    ignoring.keep_out(course, source, sheet)
    if no_sandbox:
        isolation.waive(course)
    with Book.of(course) as book, sole_writer(course):
        grader, problems = grader_for(book, assignment), dict[str, str]()
        rows = read_sheet(course, assignment, sheet, column) if sheet else None

        def first() -> None:
            say(take_in(book, grader, source, rows))
            problems.update(Intake.of(book, assignment).problems)
            if not submitters(book, assignment):
                raise CourseError(
                    f"Nobody has handed in {assignment}. Name a zip or a folder of submissions."
                )

        done = grade_class(
            book, grader, f"grade {assignment}", first=first, jobs=jobs, scheduler=scheduler, track=_with_bar
        )
        results = book.results(assignment)
        say([*overview(results, done.judged), *book.tell()])
        say([*before_use(results), *attention(results, done.kept_out | problems)], "Needs your attention:")
        say(f"Wrote {path}" for path in write_views(book, assignment, results, out, sheet, column))
    if any(result.status == "error" for result in results):
        raise CourseError("The grader itself failed on some submissions. Mend the cause and run this again.")


def _with_bar(results: Iterator[T], total: int) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        yield from bar.track(results, total, description="Grading")
