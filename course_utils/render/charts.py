"""Bars for timings, and little labelled matrices."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np
from markupsafe import Markup

from course_utils.render import markup as m
from course_utils.render.view import View

_MOST_CELLS = 1024


def duration(seconds: float) -> str:
    scale, unit = next(
        ((s, u) for s, u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= s), (1e-9, "ns")
    )
    return f"{_rounded(seconds / scale)} {unit}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(value: float, base: float, is_time: bool) -> str:
    if not (value and base):
        return ""
    if not is_time:
        return f"{_rounded(value / base)}×"
    factor = max(value / base, base / value)
    return "about the same" if factor < 1.05 else f"{factor:,.1f}× {'slower' if value > base else 'faster'}"


def bar(share: float, hue: str) -> Markup:
    look = f"width:{share:.1%};min-width:2px;height:10px;border-radius:3px;background-color:{hue}"
    return m.div(m.div(style=look), style=f"border-radius:3px;background-color:{m.tint(m.GREY, 0.12)}")


def bars_view(
    values: Mapping[str, float], unit: str = "s", baseline: str | None = None, title: str = ""
) -> View:
    if not values or not all(isfinite(value) and value >= 0 for value in values.values()):
        raise ValueError("Bars need at least one value, and each must be a finite number, 0 or more.")
    baseline = next(iter(values)) if baseline is None else baseline
    if baseline not in values:
        raise ValueError(f"The baseline `{baseline}` is not one of: {', '.join(map(str, values))}.")
    cells, lines, longest = [], [title] * bool(title), max(values.values()) or 1
    for name, value in values.items():
        amount = duration(value) if unit == "s" else f"{_rounded(value)} {unit}".strip()
        ratio = "baseline" if name == baseline else _ratio(value, values[baseline], unit == "s")
        ratio = ratio if len(values) > 1 else ""
        hue = (
            m.GREY if ratio == "baseline" else {"slower": m.AMBER, "faster": m.GREEN}.get(ratio[-6:], m.BLUE)
        )
        figures = m.span(m.span(amount, style=m.BOLD), " ", m.quiet(ratio), style="white-space:nowrap")
        label = m.div(m.span(name), figures, style="display:flex;justify-content:space-between;gap:12px")
        cells.append(m.div(label, bar(value / longest, hue), style="margin:6px 0"))
        lines.append(
            f"{name!s:<28} {'#' * max(1, round(24 * value / longest)):<24} {amount}  {ratio}".rstrip()
        )
    head = m.div(title, style=m.BOLD) if title else None
    return View(m.root(m.div(head, *cells, style="max-width:600px")), "\n".join(lines))


def _mask(array: np.ndarray, mark: Any) -> np.ndarray:
    mask = np.zeros(array.shape, bool)
    if mark is not None:
        mask[mark] = True
    return mask


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _cell(value: object, marked: bool, width: int) -> Markup:
    fill = m.tint(m.BLUE, 0.25) if marked else m.tint(m.GREY, 0.13)
    edge = f"border:2px solid {m.BLUE};{m.BOLD}" if marked else "border:2px solid transparent;"
    return m.span(_number(value), style=f"{_box(width)}border-radius:3px;{edge}background-color:{fill}")


def _box(width: int) -> str:
    return f"display:inline-block;box-sizing:border-box;width:{width}px;margin:1px;"


def _matrix(values: np.ndarray, mask: np.ndarray, width: int, numbered_rows: bool) -> Markup:
    def index(text: object, size: int) -> Markup:
        return m.span(text, style=f"{_box(size)}opacity:0.6;font-size:10px;line-height:14px")

    side = 16 * numbered_rows
    lines = [
        m.div(index("", side), *(index(n, width) for n in range(values.shape[1])), style="line-height:14px")
    ]
    for n, (numbers, marks) in enumerate(zip(values.tolist(), mask.tolist(), strict=True)):
        cells = (_cell(value, marked, width) for value, marked in zip(numbers, marks, strict=True))
        lines.append(m.div(index(n if numbered_rows else "", side), *cells))
    return m.div(*lines, style=f"white-space:nowrap;{m.SCROLL}")


def _figure(array: np.ndarray, mask: np.ndarray, title: str, memory: bool) -> Markup:
    width = max(28, 12 + 8 * max((len(_number(value)) for value in array.ravel().tolist()), default=0))
    shape = (1, 1, 1, *array.shape)[-3:]
    planes = [
        m.div(
            m.quiet(f"[{n}]") if array.ndim == 3 else None,
            _matrix(*plane, width, array.ndim > 1),
            style="max-width:100%",
        )
        for n, plane in enumerate(zip(array.reshape(shape), mask.reshape(shape), strict=True))
    ]
    parts = [m.row(*planes, gap=10)]
    if memory:
        strip = _matrix(array.reshape(1, -1), mask.reshape(1, -1), width, False)
        parts += [m.div(m.quiet("in memory, row after row"), style="margin-top:6px;text-align:left"), strip]
    head = m.div(m.mono(title, style=m.BOLD), " ", m.quiet(str(array.shape)))
    body = m.div(*parts, style=f"{m.MONO}font-size:12.5px;line-height:22px;text-align:center")
    return m.div(head, body, style="max-width:100%")


def _grid_text(array: np.ndarray, mask: np.ndarray, title: str) -> str:
    pairs = zip(array.ravel().tolist(), mask.ravel(), strict=True)
    words = [f"[{_number(value)}]" if marked else f" {_number(value)} " for value, marked in pairs]
    width, columns = max(map(len, words), default=0), max((1, *array.shape)[-1], 1)
    rows = (
        "".join(word.rjust(width) for word in words[n : n + columns]) for n in range(0, len(words), columns)
    )
    return "\n".join([f"{title} {array.shape}".strip(), *rows])


def grid_view(
    arrays: Sequence[np.ndarray],
    titles: Sequence[str] = (),
    marks: Sequence[Any] = (),
    between: Sequence[str] = (),
    memory: bool = False,
    caption: str = "",
) -> View:
    if len(marks) > len(arrays):
        raise ValueError("`mark` is a list with one index for each array, such as [np.s_[0, 1]].")
    parts, texts = [], []
    for n, array in enumerate(arrays):
        if array.ndim > 3 or array.size > _MOST_CELLS:
            limit = f"up to 3 dimensions and {_MOST_CELLS} elements"
            raise ValueError(f"A grid has {limit}, and this array is {array.shape}. Draw a slice of it.")
        title, mask = titles[n] if n < len(titles) else "", _mask(array, marks[n] if n < len(marks) else None)
        if 0 < n <= len(between):
            parts.append(m.div(between[n - 1], style="font-size:20px;padding-top:34px"))
            texts.append(between[n - 1])
        parts.append(_figure(array, mask, title, memory))
        texts.append(_grid_text(array, mask, title))
    note = m.div(m.quiet(m.prose(caption)), style="margin-top:4px") if caption else None
    html = m.root(m.row(*parts, align="center" if between else "flex-start"), note)
    return View(html, "\n".join([*texts, caption]).rstrip())
