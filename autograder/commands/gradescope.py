"""`loopcraft gradescope`."""

from pathlib import Path

import click

from autograder.course import Course


@click.command()
@click.argument("assignment")
@click.option("--out", type=click.Path(path_type=Path), help="The zip to write, or a folder for it.")
@click.option("--torch-index", metavar="URL", default="", help="A package index with PyTorch's CPU build.")
def command(assignment: str, out: Path | None, torch_index: str) -> None:
    """Make the autograder zip for a Gradescope programming assignment."""
    from autograder import ignoring
    from autograder.export.gradescope import packing

    course, assignment = Course.find(), Path(assignment).name
    path = out or course.root
    if path.suffix.lower() != ".zip":
        path /= f"{assignment}-gradescope.zip"
    packing.write(course, assignment, path, torch_index)
    ignoring.keep_out(course, path)  # It holds the secret seed.
    click.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). Upload it under Configure Autograder.")
    click.echo("It holds no solution, but it does hold the course's secret seed: keep it from students.")
