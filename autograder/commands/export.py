"""`loopcraft export`."""

from pathlib import Path

import click

from autograder.course import Course, CourseError


@click.command()
@click.argument("assignment")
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
def command(assignment: str, sheet: Path | None, column: str, out: Path | None) -> None:
    """Write grades, feedback and the class report from the gradebook, without grading again."""
    from autograder.grading.lesson import Lesson
    from autograder.grading.publish import publish
    from autograder.grading.results import load_results
    from autograder.grading.summary import attention
    from autograder.intake import recall

    course, assignment = Course.find(), Path(assignment).name
    Lesson.of(course, assignment)  # Names a misspelt assignment.
    if not (results := load_results(course, assignment)):
        raise CourseError(
            f"Nothing of {assignment} is graded yet. Run `loopcraft grade {assignment} SOURCE`."
        )
    intake = recall(course, assignment)
    for path in publish(course, assignment, (out or course.root).resolve(), intake, sheet, column):
        click.echo(f"Wrote {path}")
    lines = list(attention(results, intake.problems))
    if waiting := sum(result.needs_manual_grade for result in results):
        lines.append(f"Totals that still lack a manual mark from the formgrader: {waiting}.")
    if lines:
        click.secho("Needs your attention:", fg="yellow", bold=True)
        click.echo("\n".join(f"  {line}" for line in lines))
