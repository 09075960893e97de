"""`loopcraft demo`."""

import csv
import shlex
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import click


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default="demo", show_default=True, metavar="DIR")
def command(out: Path) -> None:
    """Build a course, grade a made-up class, and publish the site."""
    from autograder.demo import cycle
    from autograder.export.term_table import TERM

    started = time.monotonic()

    def say(news: str) -> None:
        click.echo(f"[{time.monotonic() - started:3.0f} s] {news}")

    course = cycle.prepare(out, say)
    say(f"Built {len(course.lessons())} lessons in {out}. For true timings, leave the machine idle a minute")
    for warning in cycle.run(course, say):
        click.echo(f"Warning: {warning}", err=True)
    say("Done")
    _print_term(out / TERM, cycle.graded(course))
    similar = out / f"{cycle.COMPARED}-similar.html"
    _print_pairs(similar.with_suffix(".csv"))
    click.echo(
        f"\nSelf-study site  {out / 'site' / 'index.html'}\n"
        f"Feedback         {out / 'feedback'}\n"
        f"Term's table     {out / TERM}\n"
        f"Grades           {out / 'grades.csv'}\n"
        f"Class reports    {out / '*-report.html'}\n"
        f"Similar answers  {similar}\n"
        f"Gradebook        {out / 'gradebook.db'}\n\n"
        f"The site has every lesson, and the outputs of {' and '.join(cycle.RUN)}.\n"
        "\nThe demo is a course of its own, so go to its folder first:\n\n"
        f"  cd {_quoted(out)}\n"
        f"  {(loopcraft := _program(out))} lab\n\n"
        "Then Nbgrader > Formgrader has its class, and the written answers to mark.\n"
        f"In that folder, `{loopcraft} site --solutions all` runs every lesson."
    )


def _program(out: Path) -> str:
    """How to start Loopcraft in the demo's folder. Those who came by run.py have no `loopcraft`."""
    from autograder import kit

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

    from autograder.demo.classroom import CLASS

    habits = {student.id: student.habit for student in CLASS}
    table = Table("Student", "Answers", *names, "Total", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in _rows(path):
        marks = (row[name] or "no mark" for name in names)
        table.add_row(row["student"], habits[row["student"]], *marks, f"{row['total']} / {row['max_total']}")
    Console(width=120).print(table)
    click.echo("The written questions count towards the maximum, and wait for a person to mark them.\n")


def _print_pairs(path: Path) -> None:
    alike = Counter((row["student"], row["other"]) for row in _rows(path) if row["other"] != "published")
    for (student, other), count in alike.items():
        click.echo(f"Alike answers: {student} and {other}, in {count} of the exercises.")
