"""`python -m tests.pins`, which compares what a lesson's checks say today with what is pinned here."""

import os
from pathlib import Path

import click

from course_utils.processes.bubblewrap import ONE_THREAD

FOLDER = Path(__file__).parent


@click.command()
@click.argument("name")
@click.argument("exercises", nargs=-1, metavar="[EXERCISE]...")
@click.option("--write", is_flag=True, help="Pin what is found, in place of what was pinned.")
@click.option("--secret-cases", is_flag=True, help="Try the right answers on the secret cases too.")
def main(name: str, exercises: tuple[str, ...], write: bool, secret_cases: bool) -> None:
    """Grade the solution, starter and sample answers of the lesson NAME, and print what has changed.

    NAME may be just the lesson's number. Whatever `loopcraft verify` would object to is printed too.
    """
    os.environ.update(ONE_THREAD)  # NumPy and TVM read these when they are imported.
    from autograder.course import Course
    from autograder.grading import isolation, workers
    from tests.pins import files
    from tests.pins.samples import grade_samples

    course = Course(FOLDER.parents[1])
    isolation.waive(course)  # Only the lessons' own code runs.
    (name,) = course.lessons([next((n for n in course.lessons() if n.startswith(f"{name}-")), name)])
    if unknown := set(exercises) - set(course.ids(name)):
        raise click.UsageError(f"{name} has no exercise {min(unknown)!r}.")
    try:
        found, faults = grade_samples(course, name, exercises, secret_cases)
    finally:
        workers.close_sandbox()

    path = FOLDER / f"{name}.txt"
    pinned, others = files.split(files.read(path), exercises)
    found = files.settled(pinned, found)
    changes = list(files.differences(pinned, found))
    if write:
        files.write(path, others | found)
    for text in (*changes, *faults):
        click.echo(text)
    click.echo(f"{name}: {len(changes)} of {len(pinned | found)} pins differ.")
    raise SystemExit(1 if faults or (changes and not write) else 0)


if __name__ == "__main__":
    main()
