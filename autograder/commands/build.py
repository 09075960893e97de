"""`loopcraft build`."""

import click

from autograder.course import Course, CourseError


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--check", is_flag=True, help="Write nothing; fail if a notebook is stale or holds a leak.")
@click.option("--force", is_flag=True, help="Replace notebooks that have been edited, keeping a copy.")
def command(names: tuple[str, ...], check: bool, force: bool) -> None:
    """Derive the solution and student notebooks from the lessons."""
    from autograder import ignoring
    from autograder.build import needed, sync

    if check and force:
        raise click.UsageError("--check writes nothing, so it does not go with --force.")
    course = Course.find()
    if not check:
        click.echo("\n".join(sync.build(course, names, force=force)) or "Everything is up to date.")
        ignoring.keep_out(course)
        for line in (*needed.news(course, course.lessons(names)), *ignoring.news(course)):
            click.echo(line)
    elif problems := sync.problems(course, names):
        raise CourseError("\n  ".join(["The notebooks are not what `loopcraft build` makes:", *problems]))
    else:
        click.echo("The notebooks are up to date, and the starters hold no solution.")
