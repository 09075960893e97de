"""What the benchmarks of speed share: medians of interleaved rounds, printed as a Markdown table."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import click

from course_utils.speed.measure import wait_for_idle_threads

#: What one turn of a contender measured, by name.
Figures = dict[str, float]
Key = TypeVar("Key")


def in_turns(contenders: Mapping[Key, Callable[[], Figures]], rounds: int) -> dict[Key, Figures]:
    """Gives each contender one turn in each round, and returns the median of each of its figures."""
    seen: dict[Key, list[Figures]] = {key: [] for key in contenders}
    for _ in range(rounds):
        for key, measure in contenders.items():
            wait_for_idle_threads()
            seen[key].append(measure())
    return {
        key: {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
        for key, turns in seen.items()
    }


def medians(
    contenders: Mapping[str, Callable[[], object]], rounds: int, turn: float = 0.04
) -> dict[str, float]:
    """Gives each contender's seconds for one call: the median of its rounds, each the median of a turn."""

    def timed(call: Callable[[], object]) -> Figures:
        call()  # The others have pushed its weights out of the caches.
        times, end = list[float](), time.perf_counter() + turn
        while not times or time.perf_counter() < end:
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
        return {"seconds": statistics.median(times)}

    found = in_turns({name: partial(timed, call) for name, call in contenders.items()}, rounds)
    return {name: figures["seconds"] for name, figures in found.items()}


def row(*cells: object) -> None:
    click.echo("| " + " | ".join(map(str, cells)) + " |")


def head(*names: str) -> None:
    click.echo()
    row(*names)
    row(*["---"] * len(names))
