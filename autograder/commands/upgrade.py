"""`loopcraft upgrade`."""

import click

from autograder.course import Course, CourseError
from autograder.terminal import say


@click.command()
def command() -> None:
    """Bring this course's lessons up to the installed kit's, keeping your edits."""
    from autograder import kit
    from autograder.build.conflicts import HOW_TO_SETTLE
    from autograder.upgrade.applying import upgrade

    course = Course.find()
    if course.root == kit.folder().resolve():
        click.echo("This folder is the kit itself, so there is nothing to merge. `git pull` updates it.")
        return
    plan = upgrade(course)
    say(plan.news)
    if plan.conflicts:
        raise CourseError(
            "\n  ".join(["The upgrade is done but for these conflicts:", *plan.conflicts])
            + f"\nWhere a line is named, the file holds both sides. {HOW_TO_SETTLE}"
            + "\nYour files as they were are in .loopcraft/replaced/. When all is settled, run "
            "`loopcraft upgrade` again, and then `loopcraft build`."
        )
    if not plan.news:
        click.echo("The lessons have all of the installed kit's changes.")
    click.echo("Run `loopcraft build` to bring the notebooks up to date.")
