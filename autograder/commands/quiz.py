"""The command that writes quizzes."""

from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course

_MOST_IN_TITLE = 2


@click.command()
@click.argument("assignments", nargs=-1, required=True, metavar="ASSIGNMENT...")
@click.option("--forms", default=4, show_default=True, type=click.IntRange(1, 10_000), help="How many.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="[default: a folder in quizzes/]"
)
def quiz(assignments: tuple[str, ...], forms: int, out: Path | None) -> None:
    """Draw different, equally hard forms of a paper quiz on these lessons, with a key.

    The forms come from the course's secret seed, so the same call gives the same forms.
    """
    from autograder.export.writing import write_files
    from autograder.quiz import pages
    from autograder.quiz.forms import draw_forms, questions_file

    course = Course.find()
    names = course.lessons(assignments)
    for name in names:
        if (path := questions_file(course, name)) and path.parent != course.solutions / name:
            click.echo(f"{name} has no {path.name}, so the kit's is used. See that it fits your lesson.")
    drawn = draw_forms(course, names, forms, course.secret_seed())
    title = "; ".join(map(course.title, names)) if len(names) <= _MOST_IN_TITLE else ", ".join(names)
    files = pages.files(title, drawn)
    out = out or course.root / "quizzes" / (names[0] + f"-to-{names[-1]}" * (len(names) > 1))
    # Its forms may have been printed, and an edited lesson would never draw them again.
    if (key := out / pages.KEY).is_file() and key.read_bytes() != files[pages.KEY]:
        click.echo(f"The key that was here is kept as {course.keep_copy(key)}")
    written = write_files(out, files)
    ignoring.keep_out(course, *written)
    for path in written:
        click.echo(f"Wrote {path}")
