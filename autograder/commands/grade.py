"""`loopcraft grade`."""

from pathlib import Path

import click

from autograder.course import Course, CourseError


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
def command(
    assignment: str,
    source: Path | None,
    out: Path | None,
    jobs: int | None,
    sheet: Path | None,
    column: str,
    scheduler: str | None,
) -> None:
    """Grade a class into nbgrader's gradebook, and write grades and feedback.

    SOURCE is a Canvas, Moodle or Blackboard zip, a folder of <student>/*.ipynb, or nbgrader's exchange.
    Without it, what is already in submitted/ is graded. Unchanged work is not run again.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from autograder.export import check_sheet
    from autograder.grading.batch import Batch, submitters
    from autograder.grading.book import Book
    from autograder.grading.publish import publish
    from autograder.grading.summary import attention, overview
    from autograder.intake import collect, recall
    from autograder.intake.entries import printable

    course, assignment, console = Course.find(), Path(assignment).name, Console(stderr=True)
    out = (out or course.root).resolve()
    bars = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not console.is_terminal,
    )
    with Book.of(course) as book:
        batch = Batch(book, assignment)
        if sheet:
            check_sheet(course, assignment, sheet, column)
        intake = collect(source, course, assignment) if source else recall(course, assignment)
        if not (students := submitters(book, assignment)):
            raise CourseError(f"Nobody has handed in {assignment}. Name a zip or a folder of submissions.")
        with bars:
            grading = bars.add_task("Grading", total=len(students))
            for _ in batch.run(students, jobs, scheduler):
                bars.advance(grading)
            results = book.results(assignment)
            pages = bars.add_task("Feedback", total=len(results))
            written = publish(course, assignment, out, intake, sheet, column, lambda: bars.advance(pages))
    for line in (*intake.notes, *overview(results, batch.judged)):
        click.echo(printable(line))
    for path in written:
        click.echo(f"Wrote {path}")
    if lines := list(attention(results, intake.problems)):
        click.secho("Needs your attention:", fg="yellow", bold=True)
        click.echo("\n".join(f"  {line}" for line in lines))
    if any(result.status == "error" for result in results):
        raise CourseError("The grader itself failed on some submissions. Mend the cause and run this again.")
