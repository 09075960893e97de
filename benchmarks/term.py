"""Times `status` and `export` on a large term. Run: python -m benchmarks.term [--students 400]

The term is graded with no sandbox, as in the tests, on small lessons that have nine marks each, as
a real lesson does. Each time includes starting the command.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import pytest

from tests.no_sandbox import skip_the_sandbox
from tests.term import office as sample

_MORE_QUESTIONS = "".join(
    f'\n+++\n\nQuestion {n} of week NN.\n\n+++ {{"question": "more{n}NN", "points": 1}}\n\n'
    f"### BEGIN SOLUTION\nAnswer {n}.\n### END SOLUTION\n"
    for n in range(6)
)


@click.command()
@click.option("--students", default=400, show_default=True)
def main(students: int) -> None:
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        skip_the_sandbox(patch)
        patch.setattr(sample, "LESSON", sample.LESSON + _MORE_QUESTIONS)
        office = sample.Office(sample.make_course(Path(folder, "course"), sample.WEEKS).root)
        os.chdir(office.root)
        ids = [f"s{number:03}" for number in range(students)]
        office.run("roster", office.file("\n".join(["id", *ids])))
        for week in sample.WEEKS:
            office.run("grade", week, office.folders(dict.fromkeys(ids, office.work(week, why="Because."))))
        office.mark(sample.A, ids[0], "why", 3)
        for words in (["status"], ["export"], ["export", sample.A]):
            started = time.monotonic()
            subprocess.run([sys.executable, "-m", "autograder", *words], check=True, capture_output=True)
            click.echo(f"{' '.join(words):<16}{time.monotonic() - started:>6.1f} s")
        kept = sum(path.stat().st_size for path in office.root.glob(".loopcraft/history/**/*"))
        click.echo(
            f"{students} students, {len(sample.WEEKS)} assignments; kept states take {kept / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
