"""The commands that pack the lessons for students, for readers and for Gradescope."""

from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--out", type=click.Path(path_type=Path), help="The zip to write, or a folder for it or for the wheel."
)
@click.option(
    "--git",
    "folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Add a commit to the students' repository in DIR, for nbgitpuller.",
)
@click.option("--wheel", "as_wheel", is_flag=True, help="Make the students' package, for a hub or Colab.")
@click.option("--force", is_flag=True, help="With --git: publish a setting that changes the right answers.")
def bundle(
    names: tuple[str, ...], out: Path | None, folder: Path | None, as_wheel: bool, force: bool
) -> None:
    """Make the zip that students get: the named assignments, or all of them.

    --git and --wheel make those in place of the zip, and may be given together.
    """
    from autograder.build import needed, repository, wheel
    from autograder.build.bundle import TOP_FOLDER, write

    if force and not folder:
        raise click.UsageError("--force goes only with --git.")
    if out and folder and not as_wheel:
        raise click.UsageError("--git makes no file for --out to name.")
    if out and as_wheel and out.suffix.lower() in (".whl", ".zip"):
        raise click.UsageError("pip reads a wheel's version from its name, so give --out a folder.")
    course = Course.find()
    path = out or course.root
    if folder:
        click.echo("\n".join(repository.publish(course, names, folder, force=force)))
    if as_wheel:
        _wrote(wheel.write(course, names, path), wheel.lessons_in(course, names))
        if colab := course.settings.colab:
            click.echo(f"For Colab, upload it so that {colab.url} serves it.")
            click.echo(f"The notebooks to hand out are in {path / wheel.COLAB}.")
    elif not folder:
        if path.suffix.lower() != ".zip":
            path /= f"{TOP_FOLDER}.zip"
        write(course, names, path)
        _wrote(path, course.lessons(names))
    for line in needed.news(course, wheel.lessons_in(course, names) if as_wheel else course.lessons(names)):
        click.echo(line)


def _wrote(path: Path, names: list[str]) -> None:
    click.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB): {', '.join(names)}.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: site/ in the course.")
@click.option("--no-solutions", is_flag=True, help="Leave out every answer, even of lessons that are over.")
@click.option(
    "--solutions",
    "named",
    multiple=True,
    metavar="NAME",
    help="Show this lesson's solutions though it is not over, or `all`. May be given several times.",
)
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    help="Lessons to run at once; default: 1. More is quicker, but spoils the timings, and the pages say so.",
)
def site(
    names: tuple[str, ...], out: Path | None, no_solutions: bool, named: tuple[str, ...], jobs: int | None
) -> None:
    """Run the lessons and publish them as HTML that works offline.

    In a course that has a class, only the lessons that are over for everybody show their solutions.
    """
    from autograder.site.publish import publish
    from course_utils.render.markup import plural

    if no_solutions and named:
        raise click.UsageError("--no-solutions does not go with --solutions.")
    course = Course.find()
    out = out or course.root / "site"
    click.echo(
        f"Running {plural(len(course.lessons(names)), 'lesson')}, unless unchanged since the last time."
    )
    warnings = publish(
        course,
        out,
        names,
        solutions=not no_solutions,
        named=course.lessons() if "all" in named else named,
        jobs=jobs,
        say=click.echo,
        on_done=lambda name: click.echo(f"  {name}"),
    )
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"The site is at {out / 'index.html'}")


@click.command()
@click.argument("assignment")
@click.option("--out", type=click.Path(path_type=Path), help="The zip to write, or a folder for it.")
@click.option("--torch-index", metavar="URL", default="", help="A package index with PyTorch's CPU build.")
def gradescope(assignment: str, out: Path | None, torch_index: str) -> None:
    """Make the autograder zip for a Gradescope programming assignment."""
    from autograder.export.gradescope import packing

    course, assignment = Course.find(), Path(assignment).name
    path = out or course.root
    if path.suffix.lower() != ".zip":
        path /= f"{assignment}-gradescope.zip"
    packing.write(course, assignment, path, torch_index)
    ignoring.keep_out(course, path)  # It holds the secret seed.
    click.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). Upload it under Configure Autograder.")
    click.echo("It holds no solution, but it does hold the course's secret seed: keep it from students.")
