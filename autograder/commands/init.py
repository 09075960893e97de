"""`loopcraft init`"""

from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Make a new course folder, built and ready to teach from."""
    from autograder import kit
    from autograder.build import sync
    from autograder.course import Course

    kit.copy_course(folder)
    course = Course(folder)
    sync.build(course)
    click.echo(f"Made a course in {course.root} with {', '.join(course.lessons())}.")
    click.echo(
        "In that folder: loopcraft.toml has the term's settings, `loopcraft lab` opens the first lesson,"
    )
    click.echo("and `loopcraft bundle` makes the zip for your students.")
