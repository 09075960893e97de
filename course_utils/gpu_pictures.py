"""Pictures of what `gpu.simulate` returns. Each call draws at once and returns None."""

from collections.abc import Mapping

from course_utils.render.gpu_accesses import race_view, threads_view, warp_view
from course_utils.render.rooflines import traffic_view
from course_utils.simulation import Simulation


def threads(run: Simulation, buffer: str, *, writes: bool | None = None) -> None:
    """Which thread writes each element of `buffer`, or reads it if none writes."""
    threads_view(_checked(run), buffer, writes).draw()


def warp(run: Simulation, buffer: str, *, writes: bool | None = None, title: str = "") -> None:
    """The first warp's first read of `buffer`, or its first write if it reads none, over sectors or banks."""
    warp_view(_checked(run), buffer, writes, title).draw()


def race(run: Simulation) -> None:
    """The first race, as its two threads on a timeline."""
    race_view(_checked(run)).draw()


def traffic(runs: Mapping[str, Simulation], *, peak: float, bandwidth: float) -> None:
    """Schedules on the roofline of a GPU with `peak` operations and `bandwidth` bytes a second."""
    traffic_view({name: _checked(run) for name, run in runs.items()}, peak, bandwidth).draw()


def _checked(run: Simulation) -> Simulation:
    if not isinstance(run, Simulation):
        raise TypeError(f"This picture draws what `gpu.simulate` returns, not a {type(run).__name__}.")
    return run
