"""`python -m tests.pins`, which compares what a lesson's checks say today with what is pinned here."""

import os
from pathlib import Path

import click

from course_utils.processes.bubblewrap import ONE_THREAD
from tests.pins import files

FOLDER = Path(__file__).parent


@click.command()
@click.argument("name")
@click.argument("exercises", nargs=-1, metavar="[EXERCISE]...")
@click.option("--write", is_flag=True, help="Pin what is found, in place of what was pinned.")
@click.option("--secret-cases", is_flag=True, help="Try the right answers on the secret cases too.")
@click.option("--mistakes", is_flag=True, help="Compare the known mistakes too.")
def main(name: str, exercises: tuple[str, ...], write: bool, secret_cases: bool, mistakes: bool) -> None:
    """Grade the solution, starter and sample answers of the lesson NAME, and print what has changed.

    NAME may be just the lesson's number. Whatever `loopcraft verify` would object to is printed too.
    """
    os.environ.update(ONE_THREAD)  # NumPy and TVM read these when they are imported.
    from autograder.course import Course
    from autograder.grading import isolation, workers
    from course_utils.exercises import assignment
    from tests.pins.known_mistakes import KnownMistakes
    from tests.pins.samples import grade_samples

    course = Course(FOLDER.parents[1])
    isolation.waive(course)  # Only the lessons' own code runs.
    (name,) = course.lessons([next((n for n in course.lessons() if n.startswith(f"{name}-")), name)])
    if unknown := set(exercises) - set(course.ids(name)):
        raise click.UsageError(f"{name} has no exercise {min(unknown)!r}.")
    known = None
    if mistakes:
        known = KnownMistakes(e for e in assignment(name).exercises if not exercises or e.id in exercises)
    try:
        reports, objections = grade_samples(course, name, exercises, secret_cases, known)
    finally:
        workers.close_sandbox()

    holds = [_compare(FOLDER / f"{name}.txt", reports, exercises, write)]
    if known:
        holds.append(_compare(FOLDER / f"{name}.mistakes.txt", known.entries(), exercises, write))
    for objection in objections:
        click.echo(objection)
    raise SystemExit(1 if objections or not all(holds) else 0)


def _compare(path: Path, found: files.Entries, exercises: tuple[str, ...], write: bool) -> bool:
    """Prints the differences, and says whether the file now holds what was found."""
    pinned, others = files.split(files.read(path), exercises)
    found = files.settled(pinned, found)
    changes = list(files.differences(pinned, found))
    click.echo("\n".join([*changes, f"{path.name}: {len(changes)} of {len(pinned | found)} pins differ."]))
    if write:
        files.write(path, others | found)
    return write or not changes


if __name__ == "__main__":
    main()
