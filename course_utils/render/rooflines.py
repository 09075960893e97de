"""Rooflines: a CPU's kernels under their roof, and a GPU's schedules on theirs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil, floor, isfinite, log10

from course_utils.render import markup as m
from course_utils.render.view import View
from course_utils.simulation import SECTOR_BYTES, Simulation

Point = tuple[float, float]  #: Operations a byte, and operations a second.
_HUES = (m.BLUE, m.AMBER, m.VIOLET, m.TEAL, m.PINK, m.GREEN)
_HEIGHT, _LEFT, _BOTTOM, _EDGE = 320, 62, 44, 18


@dataclass(frozen=True)
class _Roof:
    """A roofline's frame. Both axes are logarithmic, and their ends are given as powers of ten."""

    peak: float
    bandwidth: float
    width: int
    left: int
    right: int
    low: float
    high: float

    def x(self, intensity: float) -> float:
        return _LEFT + (log10(intensity) - self.left) / (self.right - self.left) * (
            self.width - _LEFT - _EDGE
        )

    def y(self, rate: float) -> float:
        return (
            _HEIGHT
            - _BOTTOM
            - (log10(rate) - self.low) / (self.high - self.low) * (_HEIGHT - _BOTTOM - _EDGE)
        )

    def above(self, intensity: float) -> Point:
        return intensity, min(self.peak, self.bandwidth * intensity)

    def line(self, *points: Point, hue: str, look: str = 'stroke-dasharray="3 3"') -> str:
        corners = " ".join(f"{self.x(across):.1f},{self.y(up):.1f}" for across, up in points)
        return f'<polyline points="{corners}" fill="none" stroke="{hue}" {look}/>'

    def dot(self, point: Point, number: int, hue: str) -> str:
        x, y = self.x(point[0]), self.y(point[1])
        return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="9" fill="{hue}"/>' + m.label(
            x, y + 4, str(number), fill="white"
        )

    def shapes(self, across: str, up: str) -> list[str]:
        """The axes with these captions, the grid and the roof."""
        faint = partial(self.line, hue=m.GREY, look='stroke-opacity="0.25"')
        shapes = [
            m.label(self.width / 2, _HEIGHT - 6, across),
            m.label(-(_HEIGHT - _BOTTOM) / 2, 12, up, 'transform="rotate(-90)"'),
        ]
        for tick in (10.0**power for power in range(self.left, self.right + 1)):
            shapes.append(faint((tick, 10.0**self.low), (tick, 10**self.high)))
            shapes.append(m.label(self.x(tick), _HEIGHT - _BOTTOM + 16, f"{tick:g}"))
        for tick in (10.0**power for power in range(ceil(self.low), floor(self.high) + 1)):
            shapes.append(faint((10.0**self.left, tick), (10.0**self.right, tick)))
            shapes.append(m.label(_LEFT - 6, self.y(tick) + 4, f"{tick / 1e9:,g}", m.END))
        corners = map(self.above, (10.0**self.left, self.peak / self.bandwidth, 10.0**self.right))
        return [*shapes, self.line(*corners, hue=m.RED, look='stroke-width="2.5"')]


def _view(
    title: str, shapes: Callable[[int], list[str]], head: Sequence[str], rows: Sequence[Sequence[str]]
) -> View:
    html = m.root(m.div(title, style=m.BOLD), m.chart(shapes, _HEIGHT, title), m.table(head, rows))
    width = max(map(len, head[1:])) + 2
    lines = (f"{name:<30}" + "".join(cell.rjust(width) for cell in cells) for name, *cells in (head, *rows))
    return View(html, "\n".join([title, *lines]))


def _kernels(peak: float, bandwidth: float, kernels: Mapping[str, Point], width: int) -> list[str]:
    ridge = peak / bandwidth
    across = [ridge / 10, ridge * 10, *(intensity for intensity, _ in kernels.values())]
    left, right = floor(log10(min(across))), ceil(log10(max(across)))
    up = [bandwidth * 10**left, peak, *(rate for _, rate in kernels.values())]
    roof = _Roof(peak, bandwidth, width, left, right, floor(log10(min(up))), log10(max(up) * 2))
    shapes = [
        *roof.shapes("arithmetic intensity: operations for each byte", "GFLOP/s"),
        m.label(width - _EDGE - 4, roof.y(peak) - 7, f"peak: {peak / 1e9:.0f} GFLOP/s", m.END),
        m.label(roof.x(ridge / 4) - 8, roof.y(peak / 4) - 6, f"{bandwidth / 1e9:.0f} GB/s", m.END),
    ]
    for number, point in enumerate(kernels.values(), 1):
        hue = _HUES[(number - 1) % len(_HUES)]
        shapes += [roof.line(point, roof.above(point[0]), hue=hue), roof.dot(point, number, hue)]
    return shapes


def roofline_view(peak: float, bandwidth: float, kernels: Mapping[str, Point]) -> View:
    """Draws each kernel where it was measured, with the way up to its roof."""
    numbers = [peak, bandwidth, *(number for point in kernels.values() for number in point)]
    if not all(isfinite(number) and number > 0 for number in numbers):
        raise ValueError("A roofline needs positive, finite numbers.")
    ridge, rows = peak / bandwidth, []
    for number, (name, (intensity, rate)) in enumerate(kernels.items(), 1):
        limit = min(peak, bandwidth * intensity)
        bound = "memory" if intensity < ridge else "arithmetic"
        rows.append(
            (f"{number}. {name}", f"{intensity:.3g}", f"{rate / 1e9:.3g}", bound, f"{rate / limit:.0%}")
        )
    head = ("kernel", "operations a byte", "GFLOP/s", "its roof is", "reached")
    title = f"This core's roofline: the two limits meet at {ridge:.2g} operations a byte"
    return _view(title, partial(_kernels, peak, bandwidth, kernels), head, rows)


def _schedules(intensities: list[float], peak: float, bandwidth: float, width: int) -> list[str]:
    """Every point lies on the roof, since it is a limit and no measurement."""
    ridge = peak / bandwidth
    left, right = floor(log10(min(*intensities, ridge) / 1.2)), ceil(log10(max(*intensities, ridge) * 2))
    roof = _Roof(peak, bandwidth, width, left, right, log10(bandwidth) + left, log10(peak * 2.5))
    points = list(map(roof.above, intensities))
    return [
        *roof.shapes("operations for each byte of global memory that moves", "GFLOP/s, at most"),
        m.label(width - _EDGE, roof.y(peak) - 14, f"arithmetic: {peak / 1e9:,.0f} GFLOP/s", m.END),
        m.label(
            _LEFT + 34, _HEIGHT - _BOTTOM - 6, f"memory: {bandwidth / 1e9:,.0f} GB/s", 'text-anchor="start"'
        ),
        *(roof.line(start, (end[0], start[1]), end, hue=m.BLUE) for start, end in pairwise(points)),
        *(roof.dot(point, n, m.GREEN if n == len(points) else m.BLUE) for n, point in enumerate(points, 1)),
    ]


def traffic_view(runs: Mapping[str, Simulation], peak: float, bandwidth: float) -> View:
    if not runs or not all(isfinite(number) and number > 0 for number in (peak, bandwidth)):
        raise ValueError("A roofline needs at least one run, and a peak and a bandwidth that are above 0.")
    for name, run in runs.items():
        if run.findings:
            raise ValueError(f"`{name}` is not right, so its counts mean little. {run.findings[0].message}")
        if not (run.flops and run.sectors):
            raise ValueError(
                f"`{name}` does no arithmetic or moves no memory, so it has no place on a roofline."
            )
    intensities = [run.flops / (run.sectors * SECTOR_BYTES) for run in runs.values()]
    head = ("schedule", "global reads", "sectors moved", "against the one before", "GFLOP/s, at most")
    rows, before = [], 0
    for number, ((name, run), intensity) in enumerate(zip(runs.items(), intensities, strict=True), 1):
        ratio = before / run.sectors
        step = "" if not before else f"{ratio:.1f}× fewer" if ratio >= 1 else f"{1 / ratio:.1f}× more"
        limit = min(peak, bandwidth * intensity) / 1e9
        rows.append((f"{number}. {name}", f"{run.global_reads:,}", f"{run.sectors:,}", step, f"{limit:,.0f}"))
        before = run.sectors
    title = "The less that a schedule moves, the higher its roof"
    return _view(title, partial(_schedules, intensities, peak, bandwidth), head, rows)
