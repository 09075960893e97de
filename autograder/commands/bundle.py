"""`loopcraft bundle`"""

from pathlib import Path

import click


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
def command(
    names: tuple[str, ...], out: Path | None, folder: Path | None, as_wheel: bool, force: bool
) -> None:
    """Make the zip that students get: the named assignments, or all of them.

    --git and --wheel make those in place of the zip, and may be given together.
    """
    from autograder import bundle
    from autograder.build import needed
    from autograder.bundle import repository, wheel
    from autograder.course import Course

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
            path /= f"{bundle.TOP_FOLDER}.zip"
        bundle.write(course, names, path)
        _wrote(path, course.lessons(names))
    for line in needed.news(course, wheel.lessons_in(course, names) if as_wheel else course.lessons(names)):
        click.echo(line)


def _wrote(path: Path, names: list[str]) -> None:
    click.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB): {', '.join(names)}.")
