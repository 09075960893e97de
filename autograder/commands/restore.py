"""`loopcraft restore`."""

import click

from autograder.course import Course
from autograder.terminal import say


@click.command()
@click.argument("state", required=False, type=int)
def command(state: int | None) -> None:
    """List the kept states of the term's record, or go back to the one with the number STATE."""
    from autograder.record import restoring

    course = Course.find()
    if state is not None:
        say(restoring.restore(course, state))
    elif states := restoring.history_of(course).states():
        say(map(restoring.describe, states))
        click.echo(f"To go back to one, give its number: `loopcraft restore {states[-1].number}`.")
    else:
        click.echo("No state is kept yet. Each command that changes marks keeps one.")
