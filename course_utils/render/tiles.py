"""The tile explorer: what one tile and one vector touch, in the grid and in memory order."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup, escape

from course_utils.ir.index import Index, evaluate
from course_utils.ir.loops import Kernel
from course_utils.render import markup as m
from course_utils.render.nest import axis_names
from course_utils.render.touched_elements import (
    MOST_STEPS,
    Touch,
    Walk,
    conv_extents,
    size,
    tiled_conv,
    walk_script,
)
from course_utils.render.view import Slider, View, sliding

_LANE = "#c2307f"  #: Dark enough for white numbers.


def _cells(hue: str, opacity: float) -> str:
    """Thick dashed lines are far shorter to write than a rectangle each."""
    pen = 'stroke-width="{cell}" stroke-dasharray="{cell} 1"'
    return f'<path d="{{path}}" stroke="{hue}" opacity="{opacity}" {pen}/>'


def _key(colour: str, text: str) -> Markup:
    swatch = m.span(style=f"display:inline-block;width:10px;height:10px;background-color:{colour}")
    return m.quiet(swatch, f" {text}")


VERDICTS = {
    "none": ("nothing in this step", m.GREY),
    "one": ("one element", m.GREY),
    "broadcast": ("✓ one element for all lanes", m.GREEN),
    "contiguous": ("✓ {lanes} lanes, contiguous", m.GREEN),
    "scattered": ("✗ {lanes} lanes in {pieces} separate pieces", m.RED),
}

TEMPLATES: dict[str, str] = {name: m.chip(*verdict) for name, verdict in VERDICTS.items()} | {
    "empty": _cells(m.GREY, 0.22),
    "tile": _cells(m.BLUE, 0.6),
    "lane": '<svg x="{x}" y="{y}" width="{cell}" height="{cell}">'
    f'<rect width="100%" height="100%" fill="{_LANE}"/>'
    '<text x="50%" y="50%" dy=".36em" fill="#fff" font-size="{font}">{label}</text></svg>',
    "gap": f'<text x="{{x}}" y="{{y}}" fill="{m.GREY}" font-size="11">{{text}}</text>',
    "svg": '<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
    'viewBox="0 0 {width} {height}" font-family="sans-serif" text-anchor="middle">{shapes}</svg>',
    "image": m.tag(
        "img",
        src="data:image/svg+xml;base64,{svg}",
        alt="{alt}",
        width="{width}",
        style=f"{m.IMAGE}min-width:{{width}}px",
    ),
    "planeAlt": "{buffer}{name}: this step touches {lanes}",
    "plane": m.div(m.quiet(m.mono("{name}", style="font-size:11.5px")), "{image}", style=m.SCROLL),
    "memoryAlt": "In memory, the lanes lie at offsets {offsets}",
    "memory": m.div(
        m.quiet("in memory: {offsets}"), "{image}", style=f"margin-top:2px;min-height:46px;{m.SCROLL}"
    ),
    "more": m.quiet("and {planes}"),
    "panel": m.div(
        m.div(m.mono("{buffer}", style=m.BOLD), " ", m.quiet("{role}")),
        "{verdict}{memory}",
        m.row("{planes}", gap=6),
        "{more}",
        m.div(m.quiet("{elements} in the whole tile")),
        style="width:{width}px;max-width:100%",
    ),
}


def frame_template(title: str, block: str, summary: str, axes: list[str], has_lanes: bool) -> str:
    """A whole frame. `title` and `summary` may have slots, and the names from the program may not."""

    def name(text: str) -> Markup:
        return Markup(str(m.join([text])).replace("{", "&#123;").replace("}", "&#125;"))

    status = Markup(", ").join(name(axis) + f"={{axis{n}}}" for n, axis in enumerate(axes))
    lanes = "this step, numbered by lane" if has_lanes else "this step (•)"
    return m.join(
        [
            m.div(title, style=m.BOLD) if title else None,
            m.div(m.mono(name(block), style=m.BOLD), f": {summary}."),
            m.div(m.span("Tile {tile}, step {step}: ", style=m.BOLD), m.mono(status)),
            m.row("{panels}", gap=8, style="margin:8px 0"),
            m.row(_key(_LANE, lanes), _key(m.tint(m.BLUE, 0.6), "the rest of the tile")),
        ]
    )


_WIDTH = 308  #: Of a panel. One fits a phone, and a convolution's three fit the site's column.
_COLUMNS = 29
_PANELS = 6


def _fill(template: str, /, **slots: object) -> str:
    return str(TEMPLATES[template]).format(**slots)


def _kind(touch: Touch) -> str:
    if len(touch.lanes) <= 1:
        return "one" if len(touch.lanes) else "none"
    return "broadcast" if touch.is_broadcast else "contiguous" if touch.pieces == 1 else "scattered"


def verdict(touch: Touch) -> tuple[str, str]:
    """How the lanes lie in memory, and the hue that goes with it."""
    words, hue = VERDICTS[_kind(touch)]
    return words.format(lanes=len(touch.lanes), pieces=touch.pieces), hue


def _drawing(shapes: Sequence[str], width: int, height: int, alt: str) -> str:
    svg = _fill("svg", shapes="".join(shapes), width=width, height=height)
    return _fill("image", svg=base64.b64encode(svg.encode()).decode(), width=width, alt=alt)


def _run(row: int, start: int, stop: int, side: int) -> str:
    return f"M{start * side + 0.5:g} {(row + 0.5) * side:g}h{(stop - start) * side - 1}"


def _ruled(rows: int, columns: int, side: int) -> str:
    return _fill("empty", path="".join(_run(row, 0, columns, side) for row in range(rows)), cell=side - 1)


def _lanes(touch: Touch, places: Mapping[int, tuple[int, int]], side: int) -> list[str]:
    """The lanes' cells, from each lane's row and column. Two digits fit only in large cells."""
    single, font = touch.is_broadcast or len(touch.lanes) == 1, max(9, side * 3 // 4)
    cells: dict[tuple[int, int], str] = {}
    for lane, (row, column) in places.items():
        label = "&#8226;" if single else lane if lane < 10 or side >= 16 else ""
        cell = _fill("lane", x=column * side + 0.5, y=row * side + 0.5, cell=side - 1, label=label, font=font)
        cells.setdefault((row, column), cell)
    return list(cells.values())


def _window(extent: int, most: int, tile: np.ndarray, lane: int) -> range:
    # Pages that start at fixed rows let the eye follow the tile as it moves.
    start = int(tile.min(initial=lane)) // (most // 2) * (most // 2)
    if lane >= start + most:
        start = lane - most // 2
    start = max(0, min(start, extent - most))
    return range(start, min(start + most, extent))


def _plane(touch: Touch, lead: tuple[int, ...], most_rows: int) -> str:
    pad = ((0, 0), (max(2 - len(touch.shape), 0), 0))
    tile, lanes = np.pad(touch.tile, pad), np.pad(touch.lanes, pad)
    height, width = (1, *touch.shape)[-2:]
    tile = tile[(tile[:, :-2] == lead).all(1), -2:]
    here = {n: point[-2:] for n, point in enumerate(lanes.tolist()) if tuple(point[:-2]) == lead}
    anchor = next(iter(here.values()), (0, 0))
    rows = _window(height, most_rows, tile[:, 0], anchor[0])
    columns = _window(width, _COLUMNS, tile[:, 1], anchor[1])
    side = min(22, _WIDTH // max(len(columns), len(rows)))
    seen = np.zeros((len(rows), len(columns) + 2), int)
    tile = tile - (rows.start, columns.start)
    tile = tile[((tile >= 0) & (tile < (len(rows), len(columns)))).all(1)]
    seen[tile[:, 0], tile[:, 1] + 1] = 1
    starts, ends = np.argwhere(np.diff(seen) == 1), np.argwhere(np.diff(seen) == -1)
    path = "".join(_run(row, a, b, side) for (row, a), (_, b) in zip(starts, ends, strict=True))
    places = {
        lane: (row - rows.start, column - columns.start)
        for lane, (row, column) in here.items()
        if row in rows and column in columns
    }
    cuts = [":" if len(r) == n else f"{r.start}:{r.stop}" for r, n in ((rows, height), (columns, width))]
    name = f"[{', '.join([*map(str, lead), *cuts[-len(touch.shape) :]])}]"
    alt = _fill(
        "planeAlt", buffer=escape(touch.buffer), name=name, lanes=_listed([*map(tuple, here.values())])
    )
    shapes = [_ruled(len(rows), len(columns), side), _fill("tile", path=path, cell=side - 1)]
    shapes += _lanes(touch, places, side)
    return _fill("plane", name=name, image=_drawing(shapes, len(columns) * side, len(rows) * side, alt))


def _listed(values: Sequence[object]) -> str:
    return ", ".join(map(str, values[:4])) + (f" … {values[-1]}" if len(values) > 4 else "") or "nothing"


def _memory(touch: Touch) -> str:
    """The lanes along the buffer's one row of addresses. A gap too long to draw is given as a number."""
    offsets = touch.offsets.tolist()
    ordered = sorted(set(offsets))
    to_scale = ordered[-1] - ordered[0] < 32
    slots, gaps = {ordered[0]: 1}, {}
    for before, offset in zip(ordered, ordered[1:], strict=False):
        gap = offset - before - 1
        slot = slots[before] + 1 + (gap if to_scale or gap < 4 else 4)
        if slot > 32:
            break
        slots[offset] = slot
        if gap >= 4:
            gaps[(slots[before] + 1 + slot) / 2] = f"{gap} between" if to_scale else f"&#8230; {gap}"
    count = max(slots.values()) + 2
    side = max(9, min(22, _WIDTH // count))
    places = {lane: (0, slots[at]) for lane, at in enumerate(offsets) if at in slots}
    labels = (_fill("gap", x=f"{at * side:g}", y=side + 11, text=text) for at, text in gaps.items())
    shapes = [_ruled(1, count, side), *_lanes(touch, places, side), *labels]
    alt = _fill("memoryAlt", offsets=_listed(offsets))
    image = _drawing(shapes, count * side, side + 14 * bool(gaps), alt)
    return _fill("memory", offsets=_listed(list(dict.fromkeys(offsets))), image=image)


def _panel(touch: Touch) -> str:
    leads = list(dict.fromkeys(tuple(point[:-2]) for point in (touch.lanes.tolist() or touch.tile.tolist())))
    narrow = touch.shape[-1] <= 8 and (touch.is_broadcast or len(touch.lanes) <= 1)
    return _fill(
        "panel",
        buffer=escape(touch.buffer),
        role=touch.role,
        verdict=_fill(_kind(touch), lanes=len(touch.lanes), pieces=touch.pieces),
        memory=_memory(touch) if len(touch.lanes) else "",
        planes="".join(_plane(touch, lead, 14 if len(leads) == 1 else 5) for lead in leads[:3]),
        more=_fill("more", planes=m.plural(len(leads) - 3, "more plane")) if len(leads) > 3 else "",
        elements=m.plural(len(touch.tile), "element"),
        width=190 if narrow else _WIDTH,
    )


def _summary(walk: Walk) -> str:
    """A template, which `_counts` fills."""
    lanes = "a vector of {lanes} lanes" if walk.lanes else "one element (no loop is vectorized)"
    cut = f", too many to draw, so each is shown as {walk.parts:,} smaller tiles" if walk.parts > 1 else ""
    return f"{{tiles}} of {{steps}}{cut}; each step is {lanes}"


def _counts(walk: Walk) -> dict[str, object]:
    steps = m.plural(size(walk.inner) * walk.parts, "step")
    return {"tiles": m.plural(walk.tiles, "tile"), "steps": steps, "lanes": size(walk.lanes)}


def _template(walk: Walk, nouns: Sequence[str]) -> str:
    title = "A tile of " + " × ".join(f"{{{noun}}}" for noun in nouns) if nouns else ""
    block = walk.placed.block
    return str(frame_template(title, block.name, _summary(walk), axis_names(block), bool(walk.lanes)))


def frame(walk: Walk, tile: int = 0, step: int = 0, factors: Mapping[str, int] | None = None) -> Markup:
    """One moment of the walk. `factors` gives the tile's size for a title, as in `{"row": 2}`."""
    sizes = {noun: m.plural(factor, noun) for noun, factor in (factors or {}).items()}
    values = walk.placed.at(walk.iteration(tile, step))
    axes = {f"axis{n}": evaluate(axis.name, values) for n, axis in enumerate(walk.placed.block.axes)}
    panels = "".join(map(_panel, walk.touches(tile, step)[-_PANELS:]))
    slots = {"tile": tile, "step": step, "panels": panels, **sizes, **axes, **_counts(walk)}
    return Markup(_template(walk, list(sizes)).format(**slots))


def _text(walk: Walk) -> str:
    lines = (
        f"  {touch.buffer} ({touch.role}): {verdict(touch)[0].lstrip('✓✗ ')}, at offsets "
        f"{_listed(touch.offsets.tolist())}; the tile touches {len(touch.tile)}"
        for touch in walk.touches(0, 0)
    )
    summary = _summary(walk).format(**_counts(walk))
    return "\n".join([f"{walk.placed.block.name}: {summary}. The first step:", *lines])


def _explorer(
    walk: Walk,
    sliders: Sequence[Slider],
    first: Markup,
    extents: Mapping[str, Index],
    nouns: Sequence[str] = (),
) -> Markup:
    roles = dict(list(walk.accesses().items())[-_PANELS:])
    data = {
        "templates": TEMPLATES | {"frame": _template(walk, nouns)},
        "accesses": [
            {"buffer": escape(access.buffer), "shape": walk.shape(access), "role": role}
            for access, role in roles.items()
        ],
        "nouns": nouns,
        "parts": walk.parts,
        "width": _WIDTH,
        "columns": _COLUMNS,
        "most": MOST_STEPS,
    }
    script = walk_script(walk, list(roles), nouns or ("tile", "step"), extents)
    draw = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    return sliding(sliders, first, f"(data, values) => (\n{draw})(data, ({script})(values))", data)


def tiles_view(kernel: Kernel, block: str | None = None) -> View:
    walk = Walk(kernel, block)
    sliders = [Slider("Tile", range(size(walk.outer))), Slider("Step", range(size(walk.inner)))]
    return View(_explorer(walk, sliders, frame(walk), {}), _text(walk))


def factors_view(extents: Mapping[str, int], tile: Sequence[int]) -> View:
    """Sliders for the split factors of a convolution whose output has these `extents`."""
    if len(tile) != len(extents):
        raise ValueError(f"A tile has one factor for each of: {', '.join(extents)}.")
    sliders = []
    for (name, extent), factor in zip(extents.items(), tile, strict=True):
        divisors = [n for n in range(1, extent + 1) if extent % n == 0]
        if factor not in divisors:
            raise ValueError(f"{factor} does not divide the {extent} {name}. Choose from {divisors}.")
        sliders.append(Slider(name.capitalize(), divisors, divisors.index(factor)))
    sizes, nouns = list(extents.values()), [name.removesuffix("s") for name in extents]
    walk = Walk(tiled_conv(sizes, tile))
    first = frame(walk, factors=dict(zip(nouns, tile, strict=True)))
    general = Walk(tiled_conv(sizes, tile, nouns))
    return View(_explorer(general, sliders, first, conv_extents(sizes, nouns), nouns), _text(walk))
