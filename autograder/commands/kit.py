"""The commands that start from the installed kit: a new course, an upgrade, the demo and the weights."""

import csv
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import click

from autograder import kit
from autograder.course import Course, CourseError
from autograder.terminal import say


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Make a new course folder, built and ready to teach from."""
    from autograder.build import sync

    kit.copy_course(folder)
    course = Course(folder)
    sync.build(course)
    click.echo(f"Made a course in {course.root} with {', '.join(course.lessons())}.")
    click.echo(
        "In that folder: loopcraft.toml has the term's settings, `loopcraft lab` opens the first lesson,"
    )
    click.echo("and `loopcraft bundle` makes the zip for your students.")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--all", "is_all", is_flag=True, help="Upgrade every lesson that has gone out too.")
def upgrade(names: tuple[str, ...], is_all: bool) -> None:
    """Bring this course's lessons up to the installed kit's, keeping your edits.

    A lesson that has gone out to students stays as it is, unless you name it.
    """
    from autograder.build.sync import HOW_TO_SETTLE
    from autograder.build.upgrade import upgrade as upgrade_lessons

    course = Course.find()
    if course.root == kit.folder().resolve():
        click.echo("This folder is the kit itself, so there is nothing to merge. `git pull` updates it.")
        return
    plan = upgrade_lessons(course, course.lessons() if is_all else names and course.lessons(names))
    say(plan.news)
    if plan.waiting:
        click.echo(
            f"Left as students have them, so that no total or maximum changes: {', '.join(plan.waiting)}. To "
            "take the kit's changes to one, run `loopcraft upgrade NAME`, or `loopcraft upgrade --all` when "
            "the term is over."
        )
    if plan.conflicts:
        raise CourseError.listing(
            "The upgrade is done but for these conflicts:",
            plan.conflicts,
            f"Where a line is named, the file holds both sides. {HOW_TO_SETTLE}",
            "Your files as they were are in .loopcraft/replaced/. When all is settled, run "
            "`loopcraft upgrade` again, and then `loopcraft build`.",
        )
    if not plan.news and not plan.waiting:
        click.echo("The lessons have all of the installed kit's changes.")
    click.echo("Run `loopcraft build` to bring the notebooks up to date.")


@click.command("demo")
@click.option("--out", type=click.Path(path_type=Path), default="demo", show_default=True, metavar="DIR")
def run_demo(out: Path) -> None:
    """Build a course, grade a made-up class, and publish the site."""
    from autograder import demo
    from autograder.export.term import TERM

    started = time.monotonic()

    def say(news: str) -> None:
        click.echo(f"[{time.monotonic() - started:3.0f} s] {news}")

    course = demo.prepare(out, say)
    say(f"Built {len(course.lessons())} lessons in {out}. For true timings, leave the machine idle now")
    for warning in demo.run(course, say):
        click.echo(f"Warning: {warning}", err=True)
    say("Done")
    _print_term(out / TERM, demo.graded(course))
    similar = out / f"{demo.COMPARED}-similar.html"
    _print_pairs(similar.with_suffix(".csv"))
    click.echo(
        f"\nSelf-study site  {out / 'site' / 'index.html'}\n"
        f"Feedback         {out / 'feedback'}\n"
        f"Term's table     {out / TERM}\n"
        f"Grades           {out / 'grades.csv'}\n"
        f"Class reports    {out / '*-report.html'}\n"
        f"Similar answers  {similar}\n"
        f"Gradebook        {out / 'gradebook.db'}\n\n"
        "The demo is a course of its own, so go to its folder first:\n\n"
        f"  cd {_quoted(out)}\n"
        f"  {(loopcraft := _program(out))} lab\n\n"
        "Then Nbgrader > Formgrader has its class, and the written answers to mark.\n"
        f"The site has the outputs of {demo.RUN[0][:2]} to {demo.RUN[-1][:2]}. "
        f"In that folder, `{loopcraft} site --solutions all` runs the rest."
    )


def _program(out: Path) -> str:
    """Says how to start Loopcraft in the demo's folder. Users of run.py have no `loopcraft`."""
    if Path(sys.argv[0]).name != "__main__.py" or not (kit.folder() / "autograder").is_dir():
        return "loopcraft"
    top = Path("..") if out.resolve().parent == kit.folder() else kit.folder()
    return f"python {_quoted(top / 'run.py')}"


def _quoted(path: Path) -> str:
    return subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(str(path))


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _print_term(path: Path, names: list[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    from autograder.demo import CLASS

    habits = {student.id: student.habit for student in CLASS}
    table = Table("Student", "Answers", *names, "Total", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in _rows(path):
        marks = (row[name] or "no mark" for name in names)
        table.add_row(row["student"], habits[row["student"]], *marks, f"{row['total']} / {row['max_total']}")
    Console(width=120).print(table)
    click.echo("The written questions count towards the maximum, and wait for a person to mark them.\n")


def _print_pairs(path: Path) -> None:
    alike = Counter((row["student"], row["other"]) for row in _rows(path) if row["other"] != "published")
    for (student, other), exercises in alike.items():
        click.echo(f"Alike answers: {student} and {other}, in {exercises} of the exercises.")


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--download", type=click.Choice(["mnist", "fashion-mnist"]), help="Fetch this data set first.")
@click.option("--mirror", metavar="URL", help="Download from the folder at this address instead.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the weights here instead."
)
@click.option("--epochs", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
def train(
    folder: Path | None, download: str | None, mirror: str | None, out: Path | None, epochs: int, seed: int
) -> None:
    """Remake the network's weights from a FOLDER of IDX files, or from a download.

    The course's weights are replaced, and the old ones kept beside them as a .bak file. With other images
    than the course's own, such as Fashion-MNIST, the 5,000 that the lessons show are replaced as well.
    """
    if mirror and not download:
        raise click.UsageError("--mirror needs --download, which says whose checksums to expect.")
    if folder is None and download is None:
        raise click.UsageError("Give a folder of IDX files, or --download mnist.")
    folder = folder or Path(".loopcraft", "downloads", str(download))
    if not download and not folder.is_dir():
        raise click.UsageError(f"There is no folder {folder}.")

    from autograder import training

    for line in training.remake(folder, download, mirror, out, epochs, seed):
        click.echo(line)
