"""Pictures of a language model: its tokens, its cache, its rounded weights, and a reply as it is written."""

import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from markupsafe import Markup

from course_utils.interrupts import interruptible
from course_utils.render import markup as m
from course_utils.render.view import View, growing

_SECONDS_A_FRAME = 0.05
_MOST_CELLS = 64
#: For each state of a cache's slot: its sign, its meaning and its look.
_SLOTS = {
    "+": ("written by this call", f"background-color:{m.tint(m.GREEN, 0.35)};border:2px solid {m.GREEN}"),
    "●": ("read again", f"background-color:{m.tint(m.BLUE, 0.22)};border:2px solid transparent"),
    "×": ("left over, and never read", f"{m.ink(m.RED)}border:2px dashed {m.tint(m.RED, 0.5)}"),
    "·": ("empty", f"background-color:{m.tint(m.GREY, 0.12)};border:2px solid transparent"),
}
_SLOT = (
    "display:inline-block;box-sizing:border-box;width:24px;margin:1px;text-align:center;border-radius:3px;"
)


def _require_few(count: int, what: str) -> None:
    if not 0 < count <= _MOST_CELLS:
        raise ValueError(f"This picture shows 1 to {_MOST_CELLS} {what}, and was given {count}.")


def token_strip(pieces: Sequence[str], numbers: Sequence[int]) -> None:
    """Draw each token's text above its number."""
    shown = [piece.replace(" ", "␣").replace("\n", "↵") for piece in pieces]
    cells = [
        m.div(
            m.div(
                m.mono(piece),
                style=f"padding:1px 6px;border-radius:3px;background-color:{m.tint(m.BLUE, 0.2)}",
            ),
            m.quiet(number),
            style="text-align:center",
        )
        for piece, number in zip(shown, numbers, strict=True)
    ]
    text = " ".join(f"{piece}={number}" for piece, number in zip(shown, numbers, strict=True))
    View(m.root(m.row(*cells, gap=4)), text).draw()


def cache_calls(calls: Mapping[str, tuple[int, int]], capacity: int) -> None:
    """Draw a cache's slots during each call, which is a pair: its position, and how many tokens it adds."""
    _require_few(capacity, "slots")

    def slot(sign: str) -> Markup:
        return m.span(sign, style=_SLOT + _SLOTS[sign][1])

    rows, lines, used = [], [], 0
    for name, (position, count) in calls.items():
        if not 0 <= position < position + count <= capacity:
            raise ValueError(f"{count} tokens at position {position} don't fit a cache of {capacity}.")
        used = max(used, position + count)
        signs = ("●" * position + "+" * count).ljust(used, "×").ljust(capacity, "·")
        rows.append((name, m.mono(position), m.div(*map(slot, signs), style="white-space:nowrap")))
        lines.append(f"{name:<24}{position:>3}  {signs}")
    numbers = m.span(*(m.span(n, style=_SLOT) for n in range(capacity)), style="white-space:nowrap")
    legend = m.row(*(m.span(slot(sign), " ", m.quiet(words)) for sign, (words, _) in _SLOTS.items()), gap=12)
    lines.append(", ".join(f"{sign} {words}" for sign, (words, _) in _SLOTS.items()))
    View(m.root(m.table(("call", "position", numbers), rows), legend), "\n".join(lines)).draw()


def rounding_levels(weights: Sequence[float], groups: Sequence[int], top: int) -> None:
    """Draw `weights` among the levels -top to top, once for each length of group that shares a scale."""
    values = np.asarray(weights, np.float64)
    _require_few(len(values), "weights")
    if not np.isfinite(values).all() or not values.any() or any(len(values) % group for group in groups):
        raise ValueError("The weights must be finite, not all 0, and fill whole groups.")
    width, height, largest = 340, 250, np.abs(values).max()
    pitch = width / len(values)

    def y(value: float) -> str:
        return f"{height / 2 - value / largest * (height / 2 - 8):.1f}"

    panels, lines = [], []
    for group in groups:
        steps = np.abs(values).reshape(-1, group).max(1) / top
        each = np.repeat(np.where(steps > 0, steps, 1), group)
        rounded = np.rint(values / each) * each
        shapes = [
            f'<path d="M{n * group * pitch + 2:.1f} {y(level * step)}h{group * pitch - 4:.1f}" '
            f'stroke="{m.GREY}" stroke-opacity="{0.35 if level else 0.9}"/>'
            for n, step in enumerate(steps)
            for level in range(-top, top + 1)
        ]
        for n, (value, kept) in enumerate(zip(values, rounded, strict=True)):
            x = f"{(n + 0.5) * pitch:.1f}"
            shapes += [
                f'<path d="M{x} {y(value)}V{y(kept)}" stroke="{m.RED}" stroke-width="2.5"/>',
                f'<circle cx="{x}" cy="{y(kept)}" r="2.6" fill="{m.BLUE}"/>',
                f'<circle cx="{x}" cy="{y(value)}" r="3.8" fill="none" stroke="{m.AMBER}"/>',
            ]
        title = f"One scale for {'all' if group == len(values) else 'each'} {group} weights"
        error = np.linalg.norm(rounded - values) / np.linalg.norm(values)
        result = f"error {error:.1%}, with {np.sum(rounded == 0)} of them rounded to 0"
        lines.append(f"{title}: {result}")
        picture = m.drawing(shapes, width, height, lines[-1])
        panels.append(m.div(m.div(title, style=m.BOLD), picture, m.quiet(result), style="max-width:100%"))
    keys = (
        ("○", m.AMBER, "a weight"),
        ("●", m.BLUE, "the level that stands for it"),
        ("|", m.RED, "the error"),
    )
    legend = m.row(
        *(m.span(m.span(sign, style=m.BOLD + m.ink(hue)), " ", m.quiet(t)) for sign, hue, t in keys)
    )
    View(m.root(m.row(*panels, gap=28), legend), "\n".join(lines)).draw()


def reply_view(message: str, pieces: Sequence[str], times: Sequence[float]) -> View:
    """`times` has the seconds after which each piece came."""
    note = m.plural(len(pieces), "token")
    if pieces:
        note += f"; the first after {times[0]:.2f} s"
    if len(pieces) > 1 and times[-1] > times[0]:
        note += f", then {(len(pieces) - 1) / (times[-1] - times[0]):,.1f} tokens a second"
    bubble = "padding:6px 12px;border-radius:12px;white-space:pre-wrap;overflow-x:auto;max-width:85%;"
    asked = m.div(message, style=f"{bubble}background-color:{m.tint(m.BLUE, 0.2)}")
    reply = m.div("".join(pieces) or "…", style=f"{bubble}background-color:{m.tint(m.GREY, 0.16)}")
    html = m.div(
        m.row(asked, style="justify-content:flex-end;margin-bottom:6px"),
        m.row(reply),
        m.quiet(note),
        style="max-width:680px",
    )
    return View(m.root(html), f"> {message}\n{''.join(pieces)}\n({note})")


def stream(message: str, source: Iterable[str]) -> None:
    """Draw a message, and under it a reply that grows as `source` yields each token's text."""
    pieces: list[str] = []
    times: list[float] = []
    with growing(lambda: reply_view(message, pieces, times), _SECONDS_A_FRAME) as redraw:
        started = time.perf_counter()
        with interruptible("The reply was interrupted."):
            for piece in source:
                times.append(time.perf_counter() - started)
                pieces.append(piece)
                redraw()
