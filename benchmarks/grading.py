"""Times grading beside stock nbgrader, a regrade, and a class ten times the size.

Run: python benchmarks/grading.py [--students 40] [--large 400]

Stock nbgrader executes the same notebooks, whose check cells call the same judge. Targets: the whole of
`loopcraft grade` 8 times as fast as its autograde plus its feedback, 20 times for a regrade, and for the
large class no more time a student and no more memory.
"""

import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click
import psutil
from nbgrader.api import Gradebook

from autograder import kit
from autograder.build import release, sync
from autograder.build.assignment import Lesson
from autograder.course import Course
from course_utils.grading.release import grade_id
from course_utils.processes.launch import support

FIRST, AGAIN, SLACK = 8, 20, 1.25


@dataclass
class Run:
    seconds: float
    own: float  #: Peak megabytes of the command's own process, which writes the gradebook.
    largest: float  #: Of any process that it started.


def hand_in(course: Course, name: str, count: int) -> None:
    """Each student leaves one answer in seven blank, and no two have the same code."""
    lesson, rng = Lesson.of(course, name), random.Random(0)
    for number in range(count):
        notebook = json.loads(course.starter(name).read_text())
        solution = json.loads(course.solution(name).read_text())
        for cell, solved, known in zip(
            notebook["cells"], solution["cells"], lesson.starter.cells, strict=True
        ):
            if grade_id(known) in lesson.answers:
                source = "".join((cell if rng.random() < 1 / 7 else solved)["source"])
                cell["source"] = f"{source}\n\n\nstudent = {number}"
        path = course.root / "submitted" / f"student-{number:03}" / name / f"{name}.ipynb"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(notebook))


def new_class(built: Course, label: str, name: str, count: int) -> Course:
    course = Course(shutil.copytree(built.root, built.root.with_name(label)))
    hand_in(course, name, count)
    if label != "stock":  # `loopcraft grade` has to collect the work too.
        (course.root / "submitted").rename(course.root / "download")
    return course


def timed(label: str, course: Course, count: int, *arguments: str) -> Run:
    own = largest = 0
    with tempfile.TemporaryFile() as log:
        started = time.monotonic()
        process = psutil.Popen([sys.executable, "-m", *arguments], cwd=course.root, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                own = max(own, process.memory_info().rss)
                largest = max([largest, *(p.memory_info().rss for p in process.children(recursive=True))])
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.5)
        run = Run(time.monotonic() - started, own / 1e6, largest / 1e6)
        if process.returncode:
            log.seek(0)
            raise click.ClickException(log.read().decode()[-3000:])
    click.echo(
        f"{label:<42}{count:>5} students{run.seconds:>8.1f} s{run.seconds / count:>7.2f} s each"
        f"{run.own:>6.0f} MB own{run.largest:>6.0f} MB largest"
    )
    return run


def scores(course: Course, name: str) -> dict[str, float]:
    with Gradebook(f"sqlite:///{course.root / 'gradebook.db'}", release.COURSE_ID) as book:
        return {entry.student_id: round(entry.score, 2) for entry in book.assignment_submissions(name)}


@click.command()
@click.option("--assignment", "name", default="01-emit-te", show_default=True)
@click.option("--students", default=40, show_default=True)
@click.option("--large", default=400, show_default=True, help="The large class; 0 leaves it out.")
@click.option("--stock/--no-stock", default=True, help="Whether to run stock nbgrader too.")
def main(name: str, students: int, large: int, stock: bool) -> None:
    click.echo(f"{name} on {psutil.cpu_count()} cores; sandbox: {support().obstacle or 'on'}")
    grade, met = ("autograder", "grade", name, "download"), []
    with tempfile.TemporaryDirectory() as folder:
        built = Course(Path(folder, "built"))
        kit.copy_course(built.root)
        sync.build(built, [name])
        # Stock nbgrader grades only what the gradebook lists.
        subprocess.run(
            [sys.executable, "-m", "nbgrader", "generate_assignment", name], cwd=built.root, check=True
        )

        ours = new_class(built, "ours", name, students)
        first = timed("loopcraft grade", ours, students, *grade)
        again = timed("loopcraft grade, nothing changed", ours, students, *grade)
        if stock:
            theirs = new_class(built, "stock", name, students)
            config = theirs.root / "nbgrader_config.py"
            config.write_text(config.read_text().replace("plugin.configure(c)", "c.Execute.timeout = 600"))
            usual = timed("stock nbgrader autograde", theirs, students, "nbgrader", "autograde", name)
            pages = timed("stock generate_feedback", theirs, students, "nbgrader", "generate_feedback", name)
            usual.seconds += pages.seconds
            same = scores(ours, name) == scores(theirs, name)
            click.echo(f"The same marks: {same}")
            click.echo(f"Throughput: {usual.seconds / first.seconds:.1f} times stock (target {FIRST})")
            click.echo(f"Regrade: {usual.seconds / again.seconds:.0f} times stock (target {AGAIN})")
            met += [same, usual.seconds >= FIRST * first.seconds, usual.seconds >= AGAIN * again.seconds]
        if large:
            big = timed("loopcraft grade", new_class(built, "large", name, large), large, *grade)
            each = big.seconds / large / (first.seconds / students)
            memory = big.own / first.own, big.largest / first.largest
            click.echo(
                f"At {large}: {each:.2f} times the time a student; memory {memory[0]:.2f} times in the"
            )
            click.echo(f"command's own process and {memory[1]:.2f} times in the largest (targets {SLACK})")
            met.append(max(each, *memory) <= SLACK)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
