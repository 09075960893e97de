"""The lesson's pictures. Each function gives a `View`, which `draw` shows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from statistics import fmean

import numpy as np

from course_utils.render import markup as m
from course_utils.render.view import View

from .dag import Dag, Operation
from .loops import Use

_HUES = (m.BLUE, m.AMBER, m.GREEN, m.VIOLET, m.TEAL, m.PINK)
_BOX, _GAP, _TALL, _ROW = 120, 14, 36, 62  #: A box's width and height, and the room around it, in pixels.
_MOST_OPS = 60

#: A value in one row of a drawn graph: its box, or its edge on the way to a later row.
Slot = tuple[str, int]


def draw(*views: View) -> None:
    """Shows pictures side by side."""
    html = m.root(m.row(*(view.html for view in views), gap=28))
    View(html, "\n\n".join(view.text for view in views)).draw()


def dataflow(dag: Dag, groups: Sequence[Collection[str]] = (), title: str = "") -> View:
    """Draws a graph from top to bottom. The calls of a group share a colour and a number."""
    home = {name: number for number, group in enumerate(groups) for name in group}
    heading = f"{title}: " * bool(title) + m.plural(len(dag.calls), "call")
    heading += f" in {m.plural(len(groups), 'group')}" * bool(groups)
    lines = [f"  {op}" + (f"  [group {home[op.name]}]" if op.name in home else "") for op in dag.ops]
    text = "\n".join([heading, *lines, f"  return {', '.join(dag.outputs)}"])
    if not 0 < len(dag.ops) <= _MOST_OPS:
        return View(m.root(m.folded(heading, m.verbatim(text))), text)
    depth, x, width = _layout(dag)
    shapes = []
    for op in dag.ops:
        for place, name in enumerate(op.inputs):
            stops = [(x[name, row], row) for row in range(depth[name], depth[op.name])]
            end = x[op.name, depth[op.name]] + 28 * (place - (len(op.inputs) - 1) / 2)
            is_inside = name in home and home[name] == home.get(op.name)
            shapes.append(_edge([*stops, (end, depth[op.name])], _hue(home[name]) if is_inside else ""))
    for op in dag.ops:
        at = x[op.name, depth[op.name]], depth[op.name] * _ROW + 2
        shapes += _box(op, *at, home.get(op.name), op.name in dag.outputs)
    picture = m.drawing(shapes, width, max(depth.values()) * _ROW + _TALL + 6, text, "max-width:none")
    return View(m.root(m.div(m.quiet(heading)), picture), text)


def _hue(number: int) -> str:
    return _HUES[number % len(_HUES)]


def _layout(dag: Dag) -> tuple[dict[str, int], dict[Slot, float], float]:
    """Gives each value's row, the middle of each slot, and the whole width."""
    depth: dict[str, int] = {}
    for op in dag.ops:
        depth[op.name] = max((depth[name] + 1 for name in op.inputs), default=0)
    for op in dag.ops:
        if not op.inputs:  # An input stands just above its first reader.
            depth[op.name] = min((depth[reader.name] - 1 for reader in dag.readers(op.name)), default=0)
    last = {
        op.name: max((depth[reader.name] for reader in dag.readers(op.name)), default=0) for op in dag.ops
    }
    x: dict[Slot, float] = {}
    width = 0.0
    for row in range(max(depth.values()) + 1):
        above = {op.name: op.inputs for op in dag.ops if depth[op.name] == row}
        above |= {name: (name,) for name in depth if depth[name] < row < last[name]}
        pull = {name: fmean([x[read, row - 1] for read in above[name]] or [np.inf]) for name in above}
        sizes = {name: _GAP + _BOX * (depth[name] == row) for name in sorted(above, key=pull.__getitem__)}
        left = -sum(sizes.values()) / 2
        width = max(width, -2 * left)
        for name, size in sizes.items():
            x[name, row], left = left + size / 2, left + size
    return depth, {slot: at + width / 2 for slot, at in x.items()}, width


def _edge(stops: Sequence[tuple[float, int]], hue: str) -> str:
    path = ""
    for (start, row), (end, _) in pairwise(stops):
        top, bottom = row * _ROW + _TALL + 2, (row + 1) * _ROW - 3
        path += f"{'L' if path else 'M'}{start} {top}C{start} {top + 12} {end} {bottom - 12} {end} {bottom}"
    line = f'<path d="{path}" fill="none" stroke="{hue or m.GREY}" stroke-width="{3 if hue else 1.3}"/>'
    return f'{line}<path d="M{end - 4} {bottom - 1}h8l-4 6z" fill="{hue or m.GREY}"/>'


def _box(op: Operation, x: float, y: float, group: int | None, is_output: bool) -> Iterator[str]:
    hue = _hue(group) if group is not None else m.BLUE if op.is_call else m.GREY
    yield (
        f'<rect x="{x - _BOX / 2}" y="{y}" width="{_BOX}" height="{_TALL}" rx="{2 if op.is_heavy else 12}" '
        f'fill="{m.tint(hue)}" stroke="{hue}" stroke-width="{3 if op.is_heavy else 1}"/>'
    )
    options = ",".join(map(str, op.options)) if op.is_call and op.source is None else ""
    words = f"{op.name} {op.kind.removesuffix('_dims')} {options}".strip()
    squeeze = f'textLength="{_BOX - 8}" lengthAdjust="spacingAndGlyphs"' * (len(words) > 16)
    yield m.label(x, y + 15, words, f'font-weight="600" {squeeze}', hue)
    note = m.shape_text(op.shape) if group is None else f"group {group}"
    yield m.label(x, y + 30, note + ", output" * is_output, fill=m.GREEN if is_output else m.GREY)


def plan(tensors: Sequence[Sequence[int]], offsets: Sequence[int], title: str = "") -> View:
    """Draws each tensor as a rectangle: its lifetime across, and its bytes in the arena upwards."""
    placed = [(at, at + size, first, last) for (size, first, last), at in zip(tensors, offsets, strict=True)]
    steps, top = max((one[3] + 1 for one in placed), default=1), max((one[1] for one in placed), default=0)
    peak = max(sum(size for size, first, last in tensors if first <= step <= last) for step in range(steps))
    shared = [
        (max(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), min(a[3], b[3]))
        for a, b in combinations(placed, 2)
    ]
    clashes = [(low, high, first, last) for low, high, first, last in shared if low < high and first <= last]
    heading = (
        f"{title}: " * bool(title) + f"an arena of {top:,} bytes; at most {peak:,} are alive at once (dashed)"
    )
    heading += "; ✗ marks bytes that two living tensors share" * bool(clashes)

    def shapes(width: int) -> Iterator[str]:
        across, up = (width - 74) / steps, 200 / max(top, peak, 1)
        marks = [(one, _hue(number), 0.2, str(number)) for number, one in enumerate(placed)]
        for (low, high, first, last), hue, alpha, words in [
            *marks,
            *((one, m.RED, 0.5, "✗") for one in clashes),
        ]:
            x, y, wide, tall = (
                70 + first * across,
                212 - high * up,
                (last + 1 - first) * across,
                (high - low) * up,
            )
            yield (
                f'<rect x="{x:.1f}" y="{y:.1f}" width="{wide:.1f}" height="{tall:.1f}" '
                f'fill="{m.tint(hue, alpha)}" stroke="{hue}"/>'
            )
            if hue == m.RED or (tall > 11 and wide > 13):
                yield m.label(x + wide / 2, y + tall / 2 + 4, words, fill=hue)
        yield f'<path d="M66 {212 - peak * up:.1f}H{width}" stroke="{m.GREY}" stroke-dasharray="5 4"/>'
        yield from (m.label(64, 216 - size * up, f"{size:,}", m.END) for size in (0, top))
        yield m.label(64, 116, "bytes", m.END)
        yield from (
            m.label(70 + (step + 0.5) * across, 228, str(step)) for step in range(0, steps, steps // 12 + 1)
        )
        yield m.label(70 + steps * across / 2, 244, "step")

    lines = (
        f"  {n}: bytes {low} to {high - 1}, steps {a} to {b}" for n, (low, high, a, b) in enumerate(placed)
    )
    text = "\n".join([heading, *lines])
    return View(m.root(m.div(m.quiet(heading)), m.chart(shapes, 250, text)), text)


def turns(uses: Sequence[Use], rows: int = 4, columns: int = 4, swapped: bool = False) -> View:
    """Numbers the turns of two loops in the order of running, and joins those that touch one element."""
    rows, columns = min(rows, 6), min(columns, 6)
    grid = [(i, j) for i in range(rows) for j in range(columns)]
    order = {turn: n for n, turn in enumerate(sorted(grid, key=lambda turn: turn[::-1] if swapped else turn))}
    touched = {(i, j): {(u.buffer, i + u.di, j + u.dj) for u in uses} for i, j in grid}
    written = {(i, j): {(u.buffer, i + u.di, j + u.dj) for u in uses if u.writes} for i, j in grid}
    pairs = [(a, b) for a, b in combinations(grid, 2) if written[a] & touched[b] or touched[a] & written[b]]
    broken = sum(order[a] > order[b] for a, b in pairs)
    heading = f"{'j' if swapped else 'i'} outside: " + (
        f"{m.plural(broken, 'dependence')} broken (dashed)" if broken else "every dependence kept"
    )
    shapes = [m.label(8, 48 + 52 * i, f"i={i}", 'text-anchor="start"') for i in range(rows)]
    shapes += [m.label(56 + 52 * j, 16, f"j={j}") for j in range(columns)]
    for a, b in pairs:
        start, end = (np.array([56 + 52 * j, 44 + 52 * i]) for i, j in (a, b))
        angle, length = np.degrees(np.arctan2(*(end - start)[::-1])), np.hypot(*(end - start)) - 14
        hue, dashes = (m.RED, 'stroke-dasharray="4 3"') if order[a] > order[b] else (m.GREEN, "")
        shapes.append(
            f'<g transform="translate({start[0]} {start[1]}) rotate({angle:.1f})" '
            f'stroke="{hue}" fill="{hue}">'
            f'<path d="M14 0H{length:.1f}" {dashes}/><path d="M{length:.1f} 0l-6 3v-6z"/></g>'
        )
    for (i, j), number in order.items():
        shapes.append(f'<circle cx="{56 + 52 * j}" cy="{44 + 52 * i}" r="13" fill="{m.tint(m.BLUE)}"/>')
        shapes.append(m.label(56 + 52 * j, 48 + 52 * i, str(number), fill=m.BLUE))
    text = f"{'; '.join(map(str, uses))}. With {heading}."
    return View(
        m.root(m.div(m.quiet(heading)), m.drawing(shapes, 24 + 52 * columns, 12 + 52 * rows, text)), text
    )


def error_curves(x: np.ndarray, errors: Mapping[str, np.ndarray], bound: float | None = None) -> View:
    """Draws the size of each error against an ascending `x`, on a scale of powers of ten."""
    sizes = {name: np.nan_to_num(np.abs(error), nan=np.inf) for name, error in errors.items()}
    lines = [
        f"{name}: at most {size.max():.1e}, at x = {x[size.argmax()]:.3g}" for name, size in sizes.items()
    ]
    parts = np.array_split(np.arange(len(x)), min(len(x), 150))

    def height(size: float) -> float:
        return 10 - 20 * np.log10(np.clip(size, 1e-9, 1))

    def shapes(width: int) -> Iterator[str]:
        def across(value: float) -> float:
            return 50 + (width - 66) * (value - x[0]) / (x[-1] - x[0])

        for power in (0, 3, 6, 9):
            yield f'<path d="M50 {10 + 20 * power}H{width - 16}" stroke="{m.tint(m.GREY, 0.3)}"/>'
            yield m.label(44, 14 + 20 * power, f"1e-{power}" if power else "1", m.END)
        yield from (m.label(across(value), 208, f"{value:.3g}") for value in np.linspace(x[0], x[-1], 5))
        if bound:
            yield f'<path d="M50 {height(bound):.1f}H{width - 16}" stroke="{m.RED}" stroke-dasharray="5 4"/>'
            yield m.label(width - 16, height(bound) - 5, "bound", m.END, m.RED)
        for number, size in enumerate(sizes.values()):
            points = " ".join(
                f"{across(x[part].mean()):.1f},{height(size[part].max()):.1f}" for part in parts
            )
            yield f'<polyline points="{points}" fill="none" stroke="{_hue(number)}" stroke-width="1.8"/>'

    legend = m.row(*(m.chip(line, _hue(number)) for number, line in enumerate(lines)), gap=6)
    return View(
        m.root(legend, m.chart(shapes, 214, f"Errors against x. {'; '.join(lines)}")), "\n".join(lines)
    )
