"""What the benchmarks of speed share: medians of interleaved rounds, printed as a Markdown table."""

import statistics
import time
from collections.abc import Callable, Mapping

import click

from course_utils.speed.measure import wait_for_idle_threads


def medians(
    contenders: Mapping[str, Callable[[], object]], rounds: int, turn: float = 0.04
) -> dict[str, float]:
    """Gives each contender's seconds for one call: the median of its rounds, each the median of a turn."""
    seen: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            wait_for_idle_threads()
            call()  # The others have pushed its weights out of the caches.
            times, end = list[float](), time.perf_counter() + turn
            while not times or time.perf_counter() < end:
                started = time.perf_counter()
                call()
                times.append(time.perf_counter() - started)
            seen[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in seen.items()}


def row(*cells: object) -> None:
    click.echo("| " + " | ".join(map(str, cells)) + " |")


def head(*names: str) -> None:
    click.echo()
    row(*names)
    row(*["---"] * len(names))
