"""The command that writes quizzes."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from autograder import ignoring
from autograder.course import Course
from autograder.terminal import say, some

if TYPE_CHECKING:
    from autograder.quiz.forms import Form

_MOST_IN_TITLE = 2


@click.command()
@click.argument("assignments", nargs=-1, required=True, metavar="ASSIGNMENT...")
@click.option("--forms", default=4, show_default=True, type=click.IntRange(1, 10_000), help="How many.")
@click.option("--own", is_flag=True, help="Ask each student about the code that they handed in.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="[default: a folder in quizzes/]"
)
def quiz(assignments: tuple[str, ...], forms: int, own: bool, out: Path | None) -> None:
    """Draw different, equally hard forms of a paper quiz on these lessons, with a key.

    The forms come from the course's secret seed, so the same call gives the same forms. With --own, each
    student gets a page of their own code with one line changed, for a short talk. No mark changes.
    """
    from autograder.export.writing import write_files
    from autograder.quiz import pages

    if own and click.get_current_context().get_parameter_source("forms") is not ParameterSource.DEFAULT:
        raise click.UsageError("--own makes one page for each student, so it does not go with --forms.")
    course = Course.find()
    names = course.lessons(assignments)
    title = "; ".join(map(course.title, names)) if len(names) <= _MOST_IN_TITLE else ", ".join(names)
    files = _own(course, names, title) if own else pages.files(title, _drawn(course, names, forms))
    out = out or course.root / "quizzes" / (names[0] + f"-to-{names[-1]}" * (len(names) > 1) + "-own" * own)
    # Its forms may have been printed, and an edited lesson would never draw them again.
    if (key := out / pages.KEY).is_file() and key.read_bytes() != files[pages.KEY]:
        click.echo(f"The key that was here is kept as {course.keep_copy(key)}")
    written = write_files(out, files)
    ignoring.keep_out(course, *written)
    for path in written:
        click.echo(f"Wrote {path}")


def _drawn(course: Course, names: list[str], count: int) -> "list[Form]":
    from autograder.quiz.forms import draw_forms, questions_file

    for name in names:
        if (path := questions_file(course, name)) and path.parent != course.solutions / name:
            click.echo(f"{name} has no {path.name}, so the kit's is used. See that it fits your lesson.")
    return draw_forms(course, names, count, course.secret_seed())


def _own(course: Course, names: list[str], title: str) -> dict[str, bytes]:
    from rich.console import Console
    from rich.progress import track

    from autograder.gradebook.book import Book
    from autograder.quiz import pages
    from autograder.quiz.own import own_forms
    from course_utils.processes.launch import support
    from course_utils.render.markup import plural

    console = Console(stderr=True)
    bar = partial(track, description="Trying changes", console=console, disable=not console.is_terminal)
    with Book.of(course) as book:
        forms, without = own_forms(book, names, bar)
    if not course.settings.grading.scheduler and (obstacle := support().obstacle):
        click.secho(f"Students' code ran without a sandbox: {obstacle}.", fg="yellow", err=True)
    click.echo(f"Made a page for {plural(len(forms), 'student')}.")
    say([f"The key says why there is none for {some(list(without))}."] if without else [])
    return pages.files(title, forms, without)
