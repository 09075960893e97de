"""`loopcraft upgrade`."""

import click

from autograder.course import Course, CourseError
from autograder.terminal import say


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--all", "is_all", is_flag=True, help="Upgrade every lesson that has gone out too.")
def command(names: tuple[str, ...], is_all: bool) -> None:
    """Bring this course's lessons up to the installed kit's, keeping your edits.

    A lesson that has gone out to students stays as it is, unless you name it.
    """
    from autograder import kit
    from autograder.build.conflicts import HOW_TO_SETTLE
    from autograder.upgrade.applying import upgrade

    course = Course.find()
    if course.root == kit.folder().resolve():
        click.echo("This folder is the kit itself, so there is nothing to merge. `git pull` updates it.")
        return
    plan = upgrade(course, course.lessons() if is_all else names and course.lessons(names))
    say(plan.news)
    if plan.waiting:
        click.echo(
            f"Left as students have them, so that no total or maximum changes: {', '.join(plan.waiting)}. To "
            "take the kit's changes to one, run `loopcraft upgrade NAME`, or `loopcraft upgrade --all` when "
            "the term is over."
        )
    if plan.conflicts:
        raise CourseError(
            "\n  ".join(["The upgrade is done but for these conflicts:", *plan.conflicts])
            + f"\nWhere a line is named, the file holds both sides. {HOW_TO_SETTLE}"
            + "\nYour files as they were are in .loopcraft/replaced/. When all is settled, run "
            "`loopcraft upgrade` again, and then `loopcraft build`."
        )
    if not plan.news and not plan.waiting:
        click.echo("The lessons have all of the installed kit's changes.")
    click.echo("Run `loopcraft build` to bring the notebooks up to date.")
