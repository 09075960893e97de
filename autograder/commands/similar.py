"""`loopcraft similar`."""

from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course


@click.command()
@click.argument("assignment")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the page and the table go.  [default: the course folder]",
)
def command(assignment: str, out: Path | None) -> None:
    """Show answers in submitted/ that are like each other or the published solution. No mark changes."""
    from autograder.intake.entries import printable
    from autograder.similar import report
    from autograder.similar.answers import read_class
    from autograder.similar.pairing import find_pairs
    from course_utils.render.markup import plural

    course = Course.find()
    work = read_class(course, Path(assignment).name)
    for student, cause in work.unread.items():
        click.secho(printable(f"{student} was not compared: {cause}"), fg="yellow", err=True)
    pairing = find_pairs(work, work.partners)
    published = sum(pair.other is None for pair in pairing.pairs)
    click.echo(
        f"Compared {plural(len(work.answers), 'submission')}: "
        f"{plural(len(pairing.pairs) - published, 'pair')} of students to look at, "
        f"and {published} like the published solution."
    )
    written = report.write(work, pairing, out or course.root)
    ignoring.keep_out(course, *written)
    for path in written:
        click.echo(f"Wrote {path}")
