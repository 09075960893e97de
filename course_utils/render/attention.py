"""Pictures of attention: turning pairs, the causal mask, shared heads, a running softmax, and memory."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from math import ceil, cos, floor, log, log2, sin

import numpy as np
from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.view import View

_HUES = (m.BLUE, m.AMBER, m.GREEN, m.PINK, m.VIOLET, m.TEAL)
_PENS = ((m.RED, "solid", "none"), (m.BLUE, "dashed", "8 4"), (m.GREEN, "dotted", "2.5 3"))
_MEMORY_HEIGHT = 256


def _hue(number: int) -> str:
    return _HUES[number % len(_HUES)]


def _cell(*content: object, width: int, style: str = "") -> Markup:
    return m.div(*content, style=f"flex:none;box-sizing:border-box;width:{width}px;text-align:center;{style}")


def _filled(hue: str, alpha: float = 0.22) -> str:
    return f"border-radius:3px;line-height:26px;font-size:12.5px;background-color:{m.tint(hue, alpha)};"


def _line(*cells: object, align: str = "center", style: str = "") -> Markup:
    return m.div(*cells, style=f"display:flex;gap:2px;margin-bottom:2px;align-items:{align};{style}")


def _side(*content: object, width: int) -> Markup:
    return _cell(*content, width=width, style="text-align:left;line-height:1.3")


def _draw(lines: Sequence[Markup], caption: str, text: Sequence[str]) -> None:
    note = m.div(m.quiet(m.prose(caption)), style="margin-top:6px;max-width:620px")
    View(m.root(m.div(*lines, style=m.SCROLL), note), "\n".join([*text, caption])).draw()


def _dial(angle: float, hue: str) -> Markup:
    x, y = 23 + 18 * cos(angle), 23 - 18 * sin(angle)
    shapes = [
        f'<circle cx="23" cy="23" r="18" fill="none" stroke="{m.GREY}" stroke-opacity="0.6"/>',
        f'<path d="M23 23H41A18 18 0 {int(sin(angle) < 0)} 0 {x:.1f} {y:.1f}Z" fill="{hue}" '
        'fill-opacity="0.25"/>',
        f'<path d="M23 23L{x:.1f} {y:.1f}" stroke="{hue}" stroke-width="2.5" stroke-linecap="round"/>',
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{hue}"/>',
    ]
    return m.drawing(shapes, 46, 46, f"turned by {angle:.2f} radians")


def turning_pairs(speeds: Sequence[float], positions: Sequence[int]) -> None:
    """Which columns make a pair, and how far each pair has turned at each position."""
    half, side = len(speeds), 96
    columns = (_cell(c, width=32, style=_filled(_hue(c % half), 0.3)) for c in range(2 * half))
    pairs = (_cell(m.quiet(f"{'ab'[c // half]}{c % half}"), width=32) for c in range(2 * half))
    lines = [
        _line(_side(m.quiet("column"), width=side), *columns),
        _line(_side(m.quiet("its part"), width=side), *pairs, style="margin-bottom:12px"),
        _line(_side(m.quiet("position"), width=side), *(_cell(p, width=46) for p in positions)),
    ]
    text = []
    for i, speed in enumerate(speeds):
        name = m.div(f"(a{i}, b{i})", style=m.BOLD + m.ink(_hue(i)))
        dials = (_cell(_dial(p * speed, _hue(i)), width=46) for p in positions)
        lines.append(_line(_side(name, m.quiet(f"speed {speed:.2g}"), width=side), *dials))
        text.append(f"columns {i} and {i + half}: " + " ".join(f"{p * speed:5.2f}" for p in positions))
    caption = (
        "Each pair of columns is a point, here (1, 0) at first. It turns by position × speed, in radians."
    )
    _draw(lines, caption, text)


def causal_mask(words: Sequence[str], new: int) -> None:
    """Which keys each of the last `new` words sees."""
    if not 0 < new <= len(words):
        raise ValueError(
            f"There are {len(words)} words, so 1 to {len(words)} of them are new, and not {new}."
        )
    cached, side, width = len(words) - new, 104, 42
    spans = [("cached", cached, m.AMBER), ("new", new, m.BLUE)]
    bands = (
        _cell(name, width=count * (width + 2) - 2, style=f"{m.BOLD}{m.ink(hue)}border-bottom:2px solid {hue}")
        for name, count, hue in spans
        if count
    )
    heads = (
        _cell(m.div(word), m.quiet(j), width=width, style="font-size:13px") for j, word in enumerate(words)
    )
    lines = [
        _line(_side(width=side), *bands),
        _line(_side(m.quiet("key"), width=side), *heads, align="flex-end"),
    ]
    text = []
    for i, word in enumerate(words[cached:]):
        signs = ["✓" if j <= cached + i else "·" for j in range(len(words))]
        looks = [_filled(m.AMBER)] * cached + [_filled(m.BLUE)] * i + [_filled(m.BLUE, 0.5) + m.BOLD]
        looks += [_filled(m.GREY, 0.08)] * (new - i - 1)
        cells = (_cell(sign, width=width, style=look) for sign, look in zip(signs, looks, strict=True))
        lines.append(_line(_side(m.quiet(f"query {i}"), " ", word, width=side), *cells))
        text.append(f"query {i}: {' '.join(signs)}  {word}")
    caption = (
        f"new = {new}, total = {len(words)}. A query sees the keys with a ✓, of which the last is its own."
    )
    _draw(lines, caption, text)


def shared_heads(heads: int, kv_heads: int) -> None:
    """Which query heads share each key head."""
    groups, boxes = np.arange(heads).reshape(kv_heads, -1).tolist(), []
    for number, group in enumerate(groups):
        look = _filled(_hue(number), 0.25) + m.MONO
        shared = _cell(f"k[{number}] v[{number}]", width=max(44 * len(group) - 2, 86), style=look + m.BOLD)
        queries = _line(*(_cell(f"q[{head}]", width=42, style=look) for head in group))
        arrows = _line(*(_cell("↓", width=42, style=m.ink(_hue(number))) for _ in group))
        boxes.append(m.div(queries, arrows, shared))
    text = [f"query heads {', '.join(map(str, group))} -> key head {n}" for n, group in enumerate(groups)]
    _draw([m.row(*boxes, gap=14)], f"heads = {heads}, kv_heads = {kv_heads}.", text)


def running_softmax(scores: Sequence[float], tile: int) -> None:
    """A row for each tile, with exp(score - peak) for all the scores so far."""
    side, width, height = 150, 34, 40
    head = (_cell(f"{s:g}", width=width, style=_filled(_hue(j // tile))) for j, s in enumerate(scores))
    lines, text, before = [_line(_side(m.quiet("scores"), width=side), *head)], [], None
    for number, start in enumerate(range(0, len(scores), tile)):
        so_far = np.array(scores[: start + tile], float)
        peak, bars = so_far.max(), []
        terms = np.exp(so_far - peak)
        for j, term in enumerate(terms):
            hue = _hue(j // tile)
            # What an earlier term was, before the peak rose, stays as an outline.
            was = np.exp(so_far[j] - before) if j < start else term
            lost = (
                f"height:{(was - term) * height:.0f}px;box-sizing:border-box;border:1px dashed "
                f"{hue};border-bottom:none"
            )
            bar = m.div(style=f"height:{max(term * height, 1):.0f}px;background-color:{hue}")
            column = m.div(
                m.div(style=lost) if (was - term) * height > 1 else None, bar, style="margin:0 6px"
            )
            bars.append(_cell(column, m.div(f"{term:.2f}", style="font-size:11px"), width=width))
        change = (
            ""
            if before is None
            else "the peak stays"
            if peak == before
            else f"old terms × {np.exp(before - peak):.2f}"
        )
        state = f"peak {peak:g}, sum {terms.sum():.2f}"
        label = (
            m.div(f"after tile {number}", style=m.BOLD + m.ink(_hue(number))),
            m.div(state),
            m.quiet(change),
        )
        rule = f"min-height:64px;padding-top:4px;width:{side + len(scores) * (width + 2)}px;{m.border('top')}"
        lines.append(_line(_side(*label, width=side), *bars, align="flex-end", style=rule))
        text.append(f"after tile {number}: {state}  {change}".rstrip())
        before = peak
    _draw(
        lines,
        "Each bar is exp(score - peak). When the peak rises, all the earlier bars shrink by one factor.",
        text,
    )


def _size(count: float) -> str:
    power = min(int(log2(max(count, 1))) // 10, 4)
    return (
        f"{count / 1024**power:,.{0 if count / 1024**power >= 100 else 1}f}".removesuffix(".0")
        + " "
        + ("bytes", "KB", "MB", "GB", "TB")[power]
    )


def _memory_curves(lengths: Sequence[int], curves: Mapping[str, Sequence[int]], width: int) -> list[str]:
    left, right, top, bottom = 64, width - 24, 12, _MEMORY_HEIGHT - 48
    steps = [log2(max(count, 1)) / 5 for curve in curves.values() for count in curve]
    low, high = floor(min(steps)), max(ceil(max(steps)), floor(min(steps)) + 1)

    def across(length: int) -> float:
        return left + (right - left) * log(length / lengths[0]) / log(lengths[-1] / lengths[0])

    def up(count: float) -> float:
        return bottom - (bottom - top) * (log2(max(count, 1)) / 5 - low) / (high - low)

    ticks = lengths[:: ceil(len(lengths) * 44 / (width - left))]  # As many as have room.
    shapes = [m.label(across(n), bottom + 20, f"{n:,}") for n in ticks]
    shapes.append(m.label((left + right) / 2, bottom + 40, "tokens"))
    for tick in (32**step for step in range(low, high + 1)):
        shapes.append(f'<path d="M{left} {up(tick):.1f}H{right}" stroke="{m.GREY}" stroke-opacity="0.3"/>')
        shapes.append(m.label(left - 8, up(tick) + 4, _size(tick), m.END))
    for curve, (hue, _, pattern) in zip(curves.values(), cycle(_PENS)):
        points = [(across(n), up(count)) for n, count in zip(lengths, curve, strict=True)]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        shapes.append(
            f'<polyline points="{path}" fill="none" stroke="{hue}" stroke-width="2.5" '
            f'stroke-dasharray="{pattern}"/>'
        )
        shapes += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{hue}"/>' for x, y in points]
    return shapes


def memory_by_length(lengths: Sequence[int], curves: Mapping[str, Sequence[int]]) -> None:
    """Bytes against tokens, for two lengths or more, with both axes logarithmic."""
    legend, text = [], []
    for (name, curve), (hue, dashes, _) in zip(curves.items(), cycle(_PENS)):
        swatch = (
            "display:inline-block;width:26px;margin-right:8px;vertical-align:middle;border-top:3px "
            f"{dashes} {hue}"
        )
        change = f"{_size(curve[0])} → {_size(curve[-1])}"
        legend.append(m.div(m.span(style=swatch), m.span(name, style=m.BOLD), " ", m.mono(change)))
        text.append(f"{name}: {change}")
    alt = f"Memory against length. {'; '.join(text)}."
    chart = m.chart(partial(_memory_curves, lengths, curves), _MEMORY_HEIGHT, alt)
    caption = f"From {lengths[0]:,} to {lengths[-1]:,} tokens. Each grid line is 32 times the one below it."
    _draw([*legend, chart], caption, text)
