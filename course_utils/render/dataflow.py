"""A dataflow graph as a railway: one row for each call, and a track for each value still to be used."""

from collections import Counter
from dataclasses import dataclass

from markupsafe import Markup

from course_utils.ir.outline import Graph, Node, Outline
from course_utils.render import markup as m
from course_utils.render.view import View

_TRACK = 18  #: Pixels between tracks.
_MOST_ROWS = 400
_NOTE = 16  #: The height of a line under a title.
_BACKEND_HUES = (m.TEAL, m.AMBER, m.PINK, m.GREEN)
_KINDS = {
    "kernel": "call_tir",
    "extern": "extern",
    "op": "operator",
    "function": "function",
    "input": "input",
}


@dataclass(frozen=True)
class Stop:
    """A node as it is drawn. Constants and aliases get no row of their own."""

    node: Node
    inputs: tuple[str, ...]
    constants: tuple[Node, ...]
    members: str
    hue: str
    flags: tuple[tuple[str, str], ...]  #: Words that go beside it, each with its hue.
    dead: bool
    wrong: bool

    @property
    def title(self) -> str:
        if self.node.backend:  # TVM names a region after everything in it.
            return "region"
        return self.node.callee.removeprefix("relax.") or self.node.name

    @property
    def arguments(self) -> str:
        constants = [m.plural(len(self.constants), "const").removeprefix("1 ")] if self.constants else []
        return ", ".join([*self.inputs, *constants])

    @property
    def shape(self) -> str:
        unknown = "? (unknown)" if self.node.dtype else ""
        shape = unknown if self.node.shape is None else m.shape_text(self.node.shape)
        return shape if self.node.dtype in ("", "float32") else f"{shape} {self.node.dtype}"


def stops(graph: Graph, wrong: str = "", outline: Outline | None = None) -> list[Stop]:
    live, nodes = graph.live(), {node.name: node for node in graph.nodes}
    backends = list(dict.fromkeys(node.backend for node in graph.nodes if node.backend))
    origins: dict[str, tuple[str, ...]] = {}

    def resolve(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(origin for name in names for origin in origins.get(name, ()))

    for node in graph.nodes:
        origins[node.name] = resolve(node.inputs) if node.kind == "alias" else (node.name,)
    outputs, marked, found = resolve(graph.outputs), resolve((wrong,)), []
    for node in graph.nodes:
        if node.kind in ("alias", "const"):
            continue
        sources = resolve(node.inputs)
        dead, hue, flags = node.name not in live, m.BLUE if node.is_call else m.GREY, []
        if node.backend:
            hue = _BACKEND_HUES[backends.index(node.backend) % len(_BACKEND_HUES)]
            flags.append((f"backend: {node.backend}", hue))
        elif node.kind == "extern":
            hue = m.VIOLET
            flags.append(("extern", hue))
        flags += [("input", m.GREY)] * (node.kind == "input") + [("output", m.GREEN)] * (node.name in outputs)
        flags += [("unused", m.GREY)] * dead + [("✗ first wrong layer", m.RED)] * (node.name in marked)
        found.append(
            Stop(
                node,
                inputs=tuple(dict.fromkeys(name for name in sources if nodes[name].kind != "const")),
                constants=tuple(nodes[name] for name in sources if nodes[name].kind == "const"),
                members=" → ".join(_members(node, outline)),
                hue=m.RED if node.name in marked else m.GREY if dead else hue,
                flags=tuple(flags),
                dead=dead,
                wrong=node.name in marked,
            )
        )
    return found


def _members(node: Node, outline: Outline | None) -> list[str]:
    """What a fused group holds: a function's calls, or a fused kernel's blocks."""
    if outline and node.kind == "function" and node.callee in outline.graphs:
        return [call.callee.removeprefix("relax.") for call in outline.graphs[node.callee].calls]
    if outline and node.callee.startswith("fused") and node.callee in outline.kernels:
        blocks = outline.kernels[node.callee].blocks()
        return [placed.block.name for placed in blocks if placed.block.writes]
    return []


def tracks(line: list[Stop]) -> dict[str, int]:
    """A track for each value, held from its row to its last use. A chain stays on one track."""
    last_use = {name: n for n, stop in enumerate(line) for name in stop.inputs}
    track: dict[str, int] = {}
    for number, stop in enumerate(line):
        busy = {track[name] for name in track if last_use.get(name, -1) > number}
        track[stop.node.name] = min(set(range(len(busy) + 1)) - busy)
    return track


def _rails(line: list[Stop], heights: list[int]) -> Markup:
    track, y, top = tracks(line), {}, 0
    for stop, height in zip(line, heights, strict=True):
        y[stop.node.name], top = top + height // 2, top + height
    x = {name: 10 + _TRACK * number for name, number in track.items()}
    edges, marks = [], []
    for stop in line:
        cx, cy = x[stop.node.name], y[stop.node.name]
        dashes = ' stroke-dasharray="3 3"' * stop.dead
        for source in stop.inputs:
            bend = f"V{cy - 24}C{x[source]} {cy - 13} {cx} {cy - 22} {cx} {cy - 11}"
            edges.append(f'<path d="M{x[source]} {y[source] + 6}{bend}"{dashes}/>')
        if stop.inputs:
            marks.append(f'<path d="M{cx - 3.5} {cy - 12}h7l-3.5 5z" fill="{m.GREY}"/>')
        paint = f'fill="{stop.hue if stop.node.is_call and not stop.dead else "none"}" stroke="{stop.hue}"'
        if stop.node.kind == "extern" or stop.node.backend:
            marks.append(f'<path d="M{cx} {cy - 6}l6 6-6 6-6-6z" {paint}/>')
        else:
            marks.append(f'<circle cx="{cx}" cy="{cy}" r="5" {paint}/>')
    width = max(x.values(), default=0) + 14
    shapes = ['<g stroke-width="1.6">', f'<g fill="none" stroke="{m.GREY}">', *edges, "</g>", *marks, "</g>"]
    alt = "Arrows between the calls. Each row also names its inputs."
    return m.drawing(shapes, width, top, alt, "flex:none;max-width:none;align-self:flex-start")


def _notes(stop: Stop) -> list[str]:
    """The lines under a title. Beside it they would push the shape off a phone's screen."""
    constants = ", ".join(m.shape_text(node.shape or ()) for node in stop.constants)
    call = f"{stop.node.name} ← {stop.arguments}" + f" ({constants})" * bool(constants)
    return [call] * stop.node.is_call + [f"fuses {stop.members}"] * bool(stop.members)


def _card(stop: Stop, height: int) -> Markup:
    strike = "text-decoration:line-through;" * stop.dead
    parts = [
        m.mono(stop.title, style=m.BOLD + strike),
        *(m.chip(*flag) for flag in stop.flags),
        m.mono(stop.shape, style="margin-left:auto"),
    ]
    in_sight = "min-width:min-content;max-width:calc(100vw - 100px)"  # However long the notes make a card.
    first = m.div(*parts, style=f"display:flex;gap:8px;align-items:center;{in_sight}")
    notes = (m.div(m.quiet(note), style=f"line-height:{_NOTE}px") for note in _notes(stop))
    edge = f"{2 if stop.wrong else 1}px {'dashed' if stop.dead or stop.node.kind == 'extern' else 'solid'}"
    look = (
        f"box-sizing:border-box;height:{height - 6}px;margin:3px 0 6px;padding:0 10px;border-radius:6px;"
        f"display:flex;flex-direction:column;justify-content:center;border:{edge} {m.tint(stop.hue, 0.55)};"
        f"background-color:{m.tint(stop.hue, 0.09)}"
    )
    return m.div(first, *notes, style=look)


def graph_view(graph: Graph, wrong: str = "", outline: Outline | None = None) -> View:
    """Draws a graph. Given the module's `outline`, it lists the members of each fused group."""
    whole = stops(graph, wrong, outline)
    line = whole[:_MOST_ROWS]
    heights = [34 + _NOTE * len(_notes(stop)) for stop in line]
    rails = _rails(line, heights)
    cards = m.div(*map(_card, line, heights), style="flex:1 0 auto;white-space:nowrap")
    counts = Counter(stop.node.backend or _KINDS[stop.node.kind] for stop in whole if stop.node.is_call)
    summary = f"{graph.name}: {m.plural(counts.total(), 'call')}"
    if len(counts) > 1:
        summary += f" ({', '.join(f'{count} {kind}' for kind, count in counts.items())})"
    if len(whole) > len(line):
        summary += f"; the first {len(line)} rows are drawn"
    body = m.div(m.div(rails, cards, style="display:flex;max-width:680px"), style=m.SCROLL)
    return View(m.root(m.div(m.quiet(summary)), body), "\n".join([summary, *map(_text, line)]))


def _text(stop: Stop) -> str:
    call = f" = {stop.title}({stop.arguments})" if stop.node.is_call else ""
    notes = [word for word, _ in stop.flags] + [f"fuses {stop.members}"] * bool(stop.members)
    return f"  {stop.node.name}{call}: {stop.shape}" + "".join(f"  [{note}]" for note in notes)
