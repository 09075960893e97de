"""`loopcraft bundle`"""

from pathlib import Path

import click


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--out", type=click.Path(path_type=Path), help="The zip to write, or a folder for it.")
def command(names: tuple[str, ...], out: Path | None) -> None:
    """Make the zip that students get: the named assignments, or all of them."""
    from autograder import bundle
    from autograder.course import Course

    course = Course.find()
    path = out or course.root
    if path.suffix.lower() != ".zip":
        path /= f"{bundle.TOP_FOLDER}.zip"
    bundle.write(course, names, path)
    click.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB): {', '.join(course.lessons(names))}.")
