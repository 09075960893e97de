"""`loopcraft leaderboard`."""

from pathlib import Path

import click

from autograder.course import Course, CourseError


@click.command()
@click.argument("assignment", default="04-fast-model")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the page and the table go.  [default: the course folder]",
)
def command(assignment: str, out: Path | None) -> None:
    """Time the answers in submitted/, one at a time, against PyTorch. No mark changes."""
    from rich.console import Console
    from rich.progress import track

    from autograder import ignoring
    from autograder.export import leaderboard
    from autograder.grading.answer_timing import AnswerTimer
    from autograder.grading.grader import Grader
    from autograder.record.batch import private_paths, submitters
    from autograder.record.gradebook import Book
    from course_utils.judge.verdict import cases_of
    from course_utils.processes.launch import support

    course, assignment, console = Course.find(), Path(assignment).name, Console(stderr=True)
    with Book.of(course) as book:
        folders = {name: book.folder("submitted", name, assignment) for name in submitters(book, assignment)}
        timer = AnswerTimer(Grader(course, assignment, private_paths(book)))
    if not folders:
        raise CourseError(f"Nobody has handed in {assignment}. Run `loopcraft grade` on the class first.")
    if obstacle := support().obstacle:
        click.secho(f"Students' code runs without a sandbox: {obstacle}.", fg="yellow", err=True)
    queue = track(folders.items(), "Timing", console=console, disable=not console.is_terminal)
    entries = [timer.time(student, folder) for student, folder in queue]
    click.echo(f"Timed {sum(bool(entry.speedup) for entry in entries)} of {len(entries)} submissions.")
    for path in leaderboard.write(
        assignment, cases_of(timer.exercise, None)[0].label, entries, out or course.root
    ):
        ignoring.keep_out(course, path)
        click.echo(f"Wrote {path}")
