"""Times `status` and `export` on a large term. Run: python -m benchmarks.term [--students 400] [--keep DIR]

The term is graded with no sandbox, as in the tests, on small lessons that have nine marks each, as a real
lesson does. It has deadlines, slip days and weights, and a fifth of the work is late. Each time includes
starting the command.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import click
import pytest

from tests.no_sandbox import skip_the_sandbox
from tests.term import office as sample

WEEKS = [f"week-{number:02}" for number in range(1, 16)]
_MORE_QUESTIONS = "".join(
    f'\n+++\n\nQuestion {n} of week NN.\n\n+++ {{"question": "more{n}NN", "points": 1}}\n\n'
    f"### BEGIN SOLUTION\nAnswer {n}.\n### END SOLUTION\n"
    for n in range(6)
)
_POLICY = "[late]\npercent_per_day = 10\nslip_days = 3\n[term]\ndrop_lowest = 2\n[term.weights]\n"


def make_term(root: Path, students: int) -> None:
    with pytest.MonkeyPatch.context() as patch:
        skip_the_sandbox(patch)
        patch.setattr(sample, "LESSON", sample.LESSON + _MORE_QUESTIONS)
        office = sample.Office(sample.make_course(root, WEEKS).root)
        ids = [f"s{number:03}" for number in range(students)]
        with chdir(root):
            office.run("roster", office.file("\n".join(["id", *ids])))
            for day, week in enumerate(WEEKS, 1):
                times = {s: f"2026-03-{day + 2 * ((at + day) % 5 == 0):02} 11:00" for at, s in enumerate(ids)}
                office.run("due", week, f"2026-03-{day:02} 12:00 UTC")
                works = dict.fromkeys(ids, office.work(week, why="Because."))
                office.run("grade", week, office.folders(works, times))
        office.mark(sample.A, ids[0], "why", 3)
        office.append("loopcraft.toml", _POLICY + "".join(f"{w} = {n}\n" for n, w in enumerate(WEEKS, 1)))


def timed(root: Path, words: list[str]) -> tuple[float, float]:
    """Runs a command, and gives the seconds that it took by the clock and on the CPU."""
    started, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "autograder", *words], cwd=root, check=True, capture_output=True)
    return time.monotonic() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


@click.command()
@click.option("--students", default=400, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Build the term here once, and use it again.")
@click.option("--runs", default=3, show_default=True)
def main(students: int, keep: Path | None, runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if not (root := Path(os.path.abspath(keep or folder), "course")).exists():
            make_term(root, students)
        click.echo(f"{'seconds':<24}{'first':>7}{'median':>7}{'on CPU':>7}")
        for words in (["status"], ["status", "--student", "s001"], ["export"], ["export", sample.A]):
            clock, cpu = zip(*(timed(root, words) for _ in range(runs)), strict=True)
            figures = (clock[0], statistics.median(clock), statistics.median(cpu))
            click.echo(f"{' '.join(words):<24}" + "".join(f"{seconds:>7.1f}" for seconds in figures))
        kept = sum(path.stat().st_size for path in root.glob(".loopcraft/history/**/*"))
        click.echo(f"The kept states take {kept / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
