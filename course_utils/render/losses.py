"""Loss curves, redrawn in place while training runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from math import floor, isfinite, log10

import numpy as np

from course_utils.render import markup as m
from course_utils.render.view import View, growing

_HEIGHT, _LEFT, _TOP, _BOTTOM = 270, 48, 12, 228
_SECONDS_A_FRAME = 0.2
# Curves that agree lie on top of each other, so the first is broad and pale and the others are thin.
_FIRST = (m.BLUE, 5, 0.55)
_OTHERS = ((m.AMBER, 1.5, 1.0), (m.PINK, 1.5, 1.0), (m.GREEN, 1.5, 1.0))


def ticks(low: float, high: float, least: float = 0) -> list[float]:
    """About five round numbers between the two."""
    unit = 10.0 ** floor(log10((high - low) / 6))
    step = max(least, next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) <= 7))
    return [n * step for n in range(-floor(-low / step), floor(high / step) + 1)]


def _summary(curves: Mapping[str, Sequence[float]], steps: int) -> str:
    done = min(map(len, curves.values()))
    words = [f"Step {done:,} of {steps:,}."]
    values = np.array([curve[:done] for curve in curves.values()])
    if not (finite := np.isfinite(values).all(axis=0)).all():
        words.append(f"A loss is not a finite number at step {finite.argmin() + 1}: is the rate too high?")
    elif len(curves) > 1 and done:
        gaps = np.ptp(values, axis=0)
        words.append(f"The curves are at most {gaps.max():.1e} apart.")
    return " ".join(words)


def _looks(count: int) -> list[tuple[str, float, float]]:
    return [_FIRST, *islice(cycle(_OTHERS), count - 1)]


def _shapes(curves: Mapping[str, Sequence[float]], steps: int, room: int) -> list[str]:
    right = room - 16
    seen = [value for curve in curves.values() for value in curve if isfinite(value)]
    low = min([0.0, *seen])
    high = low + ((max(seen, default=1) - low) * 1.05 or 1)

    def across(step: float) -> float:
        return _LEFT + (right - _LEFT) * step / steps

    def up(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - low) / (high - low)

    shapes = [m.label((_LEFT + right) / 2, _HEIGHT - 6, "step")]
    for tick in ticks(low, high):
        shapes.append(f'<path d="M{_LEFT} {up(tick):.1f}H{right}" stroke="{m.GREY}" stroke-opacity="0.3"/>')
        shapes.append(m.label(_LEFT - 6, up(tick) + 4, f"{tick:.3g}", m.END))
    shapes += [m.label(across(tick), _BOTTOM + 18, f"{tick:,.0f}") for tick in ticks(0, steps, least=1)]

    for curve, (hue, width, opacity) in zip(curves.values(), _looks(len(curves)), strict=True):
        points = " ".join(f"{across(n):.1f},{up(v):.1f}" for n, v in enumerate(curve, 1) if isfinite(v))
        shapes.append(
            f'<polyline points="{points}" fill="none" stroke="{hue}" stroke-width="{width}" '
            f'stroke-opacity="{opacity}" stroke-linejoin="round" stroke-linecap="round"/>'
        )
    return shapes


def losses_view(curves: Mapping[str, Sequence[float]], steps: int) -> View:
    """The losses so far, on an axis with room for `steps` of them."""
    legend, lines = [], []
    for (name, curve), (hue, width, opacity) in zip(curves.items(), _looks(len(curves)), strict=True):
        line = f"border-top:{width}px solid {m.tint(hue, opacity)}"
        swatch = m.span(
            style=f"display:inline-block;width:22px;margin-right:6px;vertical-align:middle;{line}"
        )
        change = f"{curve[0]:.4f} → {curve[-1]:.4f}" if curve else "not started"
        legend.append(m.span(swatch, m.span(name, style=m.BOLD), " ", m.mono(change)))
        lines.append(f"{name}: {change}")
    summary = _summary(curves, steps)
    chart = m.chart(partial(_shapes, curves, steps), _HEIGHT, f"Loss at each step. {'; '.join(lines)}.")
    html = m.root(m.row(m.span("Loss", style=m.BOLD), *legend), chart, m.div(m.quiet(summary)))
    return View(html, "\n".join([*lines, summary]))


def follow(sources: Mapping[str, Iterable[float]], steps: int) -> None:
    """Take a loss from each source in turn, for `steps` steps or until one ends, and draw them."""
    if not sources or steps < 1:
        raise ValueError("Loss curves need at least one source of losses, and at least one step.")
    curves: dict[str, list[float]] = {name: [] for name in sources}
    with growing(lambda: losses_view(curves, steps), _SECONDS_A_FRAME) as redraw:
        for losses in islice(zip(*sources.values(), strict=False), steps):
            for curve, loss in zip(curves.values(), losses, strict=True):
                curve.append(float(loss))
            redraw()
