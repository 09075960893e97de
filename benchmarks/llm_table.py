"""Prints the table of docs/llm.md from the files that llm.py and serving.py wrote with --save.

Runs of one model, build and number of threads fill one row, and a later figure replaces an earlier one.
"""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

sys.path.append(str(Path(__file__).parents[1]))  # An installed kit has no benchmarks.

from benchmarks.llm_peer import PEERS, Workload
from benchmarks.rounds import head, row

OURS = "loopcraft"
ONE, LONG, EIGHT = Workload(1, 128, 64), Workload(1, 1024, 0), Workload(8, 128, 64)
SAMPLING, REPEATING, CHATTING = "8 users, sampling", "speculation, repeating", "speculation, free chat"
#: Each column of speeds has our test, its figure, and the peers' workload that it is held to.
COLUMNS = {
    "Prompt of 128": (ONE, "prompt", ONE),
    "Prompt of 1,024": (LONG, "prompt", LONG),
    "Eight users": (EIGHT, "whole", EIGHT),
    "Eight, sampling": (SAMPLING, "whole", EIGHT),
    "Decoding": (ONE, "decoding", ONE),
    "Speculation, repeating": (REPEATING, "decoding", ONE),
    "Speculation, chat": (CHATTING, "decoding", ONE),
}
#: What one run measured, as JSON holds it. `speeds` has the medians by test, contender and figure.
Record = dict[str, Any]


def _speed(speeds: Record, test: Workload | str, figure: str, load: Workload) -> str:
    """Gives our speed, and how many times that of the faster peer it is. A dagger marks llama.cpp."""
    if not (ours := speeds.get(str(test), {}).get(OURS, {}).get(figure)):
        return ""
    peers = {name: found[figure] for name, found in speeds.get(str(load), {}).items() if name in PEERS}
    if not peers:
        return f"{ours:,.0f}"
    faster = max(peers, key=peers.__getitem__)
    return f"{ours:,.0f} (**{ours / peers[faster]:.2f}**{'†' * (faster == 'llama.cpp')})"


def _timed_cells(record: Record) -> dict[str, str]:
    cells = {title: _speed(record["speeds"], *column) for title, column in COLUMNS.items()}
    if reading := record.get("bandwidth"):
        cells["Bandwidth"] = f"{reading['used'] / reading['most']:.0%} of {reading['most'] / 1e9:.0f} GB/s"
    return cells | {"Memory": f"{record['memory'] / 1e9:.2f} GB", "Compiling": f"{record['compiling']:.0f} s"}


def print_table(records: Iterable[Record]) -> None:
    rows: dict[tuple[Any, ...], dict[str, str]] = {}
    losses = {}
    for record in records:
        model = (record["lesson"], f"{record['model']}, {record['bits']} bits{', AVX2' * record['avx2']}")
        if scores := record.get("perplexity"):  # It is the same on any number of threads.
            losses[model] = f"{scores[OURS] / scores['float32'] - 1:+.2%}"
        if record["speeds"]:
            cells = rows.setdefault((*model, record["threads"]), {})
            cells |= {title: cell for title, cell in _timed_cells(record).items() if cell}
    rows |= {(*model, ""): {} for model in losses if all(key[:2] != model for key in rows)}
    titles = [*COLUMNS, "Bandwidth", "Perplexity", "Memory", "Compiling"]
    head("Lesson", "Model", "Threads", *titles)
    for key in sorted(rows, key=lambda key: (-key[0], "AVX2" in key[1], "4 bits" in key[1], *key[1:])):
        cells = rows[key] | {"Perplexity": losses.get(key[:2], "")}
        row(*key, *(cells.get(title, "") for title in titles))


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.File(encoding="utf-8"))
def main(files: list[Any]) -> None:
    try:
        print_table(json.loads(line) for file in files for line in file if line.strip())
    except (KeyError, TypeError, ValueError) as error:
        raise click.ClickException(f"A line is not one that --save wrote: {error!r}") from None


if __name__ == "__main__":
    main()
