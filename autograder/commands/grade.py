"""`loopcraft grade`."""

from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say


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
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from autograder.export.writing import write_views
    from autograder.gradebook import receiving
    from autograder.gradebook.book import Book, sole_writer
    from autograder.gradebook.term import Intake, admitted
    from autograder.grading import isolation
    from autograder.grading.batch import Batch
    from autograder.grading.summary import attention, before_use, overview
    from autograder.intake.collecting import Collected, collect
    from autograder.sheets.grade_sheet import read_sheet

    course, assignment, console = Course.find(), Path(assignment).name, Console(stderr=True)
    out = (out or course.root).resolve()
    bars = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=not console.is_terminal,
    )
    ignoring.keep_out(course, source, sheet)
    if no_sandbox:
        isolation.waive(course)
    with Book.of(course) as book, sole_writer(course):
        batch, collected = Batch(book, assignment), Collected()
        if not (scheduler or course.settings.grading.scheduler):
            batch.grader.require_sandbox()
        rows = read_sheet(course, assignment, sheet, column) if sheet else None
        with book.changing(f"grade {assignment}"):
            with book.learning() as facts:
                fresh = []
                if source:
                    has_work = bool(facts.of(assignment).uploads)
                    collected = collect(source, course, book.submitted, assignment, batch.recognise, has_work)
                    fresh = receiving.receive(facts, assignment, collected)
                if rows:
                    receiving.take_in_sheet(facts, course, assignment, rows, fresh)
            intake = Intake.of(book, assignment)
            say([*collected.notes, *intake.notes, *receiving.passed_over(book.plan.of(assignment), fresh)])
            students, kept_out = admitted(book, assignment)
            if not students and not kept_out:
                raise CourseError(
                    f"Nobody has handed in {assignment}. Name a zip or a folder of submissions."
                )
            with bars:
                grading = bars.add_task("Grading", total=len(students))
                for _ in batch.run(students, jobs, scheduler):
                    bars.advance(grading)
        results = book.results(assignment)
        say([*overview(results, batch.judged), *book.tell()])
        say([*before_use(results), *attention(results, kept_out | intake.problems)], "Needs your attention:")
        say(f"Wrote {path}" for path in write_views(book, assignment, results, out, sheet, column))
    if any(result.status == "error" for result in results):
        raise CourseError("The grader itself failed on some submissions. Mend the cause and run this again.")
