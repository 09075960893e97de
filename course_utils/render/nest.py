"""A loop nest, alone or beside its target. Differences are found by structure, never by a variable's name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from markupsafe import Markup

from course_utils.ir.loops import Block, Kernel, Loop, place
from course_utils.render import markup as m
from course_utils.render.view import View

Signature = tuple[tuple[str, int | None], ...]  #: The kind and extent of each axis of a block.
_KIND_HUES = {"parallel": m.GREEN, "thread": m.GREEN, "vectorized": m.PINK, "unrolled": m.AMBER}


@dataclass(frozen=True)
class Row:
    """A loop or a block. Rows with equal keys are the same in structure."""

    depth: int
    kind: str  #: A loop's kind, or `block`.
    label: str  #: A loop's extent, or a block's name.
    about: str
    key: tuple[object, ...]
    optional: bool = False  #: A serial loop of extent 1 changes nothing, so it is never a difference.
    differs: bool = False
    body: tuple["Row", ...] = ()
    thread: str = ""

    @property
    def word(self) -> str:
        """What the row starts with."""
        return self.thread or self.kind.replace("serial", "for")


def rows(kernel: Kernel, like: Kernel | None = None) -> list[Row]:
    """Blocks with the same axes as a block of `like` borrow its names, so that the two read alike."""
    names = {_signature(placed.block): axis_names(placed.block) for placed in (like.blocks() if like else ())}
    return list(_flatten(_read(kernel.body, (), names)))


def _signature(block: Block) -> Signature:
    return tuple((axis.kind, axis.extent) for axis in block.axes)


def _read(
    nodes: tuple[Loop | Block, ...], path: tuple[Loop | Block, ...], names: dict[Signature, list[str]]
) -> tuple[Row, ...]:
    found: list[Row] = []
    for node in nodes:
        if isinstance(node, Block) and node.name == "root" and not node.axes:
            found += _read(node.body, path, names)
            continue
        row = _loop(node, path, names) if isinstance(node, Loop) else _block(node, len(path))
        if not row.label:
            continue  # It only names an index, or does nothing.
        found.append(replace(row, body=_read(node.body, (*path, node), names)))
    return tuple(found)


def _flatten(tree: tuple[Row, ...]) -> Iterator[Row]:
    for row in tree:
        yield row
        yield from _flatten(row.body)


def axis_names(block: Block) -> list[str]:
    """Short names for a block's axes, without the suffix that makes them unique within the kernel."""
    full = [axis.name.removeprefix("v_") for axis in block.axes]
    short = [re.sub(r"_\d+$", "", name) for name in full]
    return short if len(set(short)) == len(short) else full


def _loop(loop: Loop, path: tuple[Loop | Block, ...], borrowed: dict[Signature, list[str]]) -> Row:
    # A loop is described by the block under it that has most axes: the update, not the init.
    placed = max(place((loop,), path), key=lambda placed: len(placed.block.axes), default=None)
    covers = placed.covers(loop) if placed else ()
    axes = [placed.block.axes[cover.axis] for cover in covers] if placed else []
    names = borrowed.get(_signature(placed.block), axis_names(placed.block)) if placed else []
    parts = []
    for cover in covers:
        facts = [str(cover.count)] * (len(covers) > 1) + [f"step {cover.step}"] * (cover.step != 1)
        parts.append(names[cover.axis] + f" ({', '.join(facts)})" * bool(facts))
    reduces = bool(axes) and all(axis.kind == "reduce" for axis in axes)
    about = ("reduces " if reduces else "over ") + ", ".join(parts) if parts else ""
    extent = "?" if loop.extent is None else str(loop.extent)
    optional = loop.extent == 1 and loop.kind == "serial"
    key = (loop.kind, loop.thread, loop.extent, covers)
    return Row(len(path), loop.kind, extent, about, key, optional, thread=loop.thread)


def _block(block: Block, depth: int) -> Row:
    notes = ["with its init" if block.has_init else "", "guarded" if block.where is not None else ""]
    key = ("block", _signature(block), block.has_init)
    return Row(depth, "block", block.name or _statement(block), ", ".join(filter(None, notes)), key)


def _statement(block: Block) -> str:
    """What a statement outside any `T.sblock` does."""
    reads = ", ".join(dict.fromkeys(access.buffer for access in block.reads))
    if block.writes:
        return block.writes[0].buffer + f" ← {reads}" * bool(reads)
    if reads:
        return f"reads {reads}"
    return "barrier" if "tirx.tvm_storage_sync" in block.calls else ""


def compare(found: list[Row], wanted: list[Row]) -> tuple[list[Row], list[Row]]:
    """Gives the rows of both nests, with `differs` set on those that have no counterpart in the other."""
    sides = [[n for n, row in enumerate(side) if not row.optional] for side in (found, wanted)]
    keys = [[side[n].key for n in kept] for side, kept in zip((found, wanted), sides, strict=True)]
    blocks = SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_matching_blocks()
    pairs = {sides[0][a + k]: sides[1][b + k] for a, b, size in blocks for k in range(size)}
    # The same rows in the same order can still nest differently.
    above = [_ancestors(found), _ancestors(wanted)]
    partners = set(pairs.values())
    pairs = {
        a: b
        for a, b in pairs.items()
        if {pairs[n] for n in above[0][a] if n in pairs} == above[1][b] & partners
    }

    def marked(side: list[Row], matched: set[int]) -> list[Row]:
        return [replace(row, differs=not row.optional and n not in matched) for n, row in enumerate(side)]

    return marked(found, set(pairs)), marked(wanted, set(pairs.values()))


def _ancestors(nest: list[Row]) -> list[set[int]]:
    result, path = [], list[int]()
    for number, row in enumerate(nest):
        path = path[: row.depth]
        result.append(set(path))
        path.append(number)
    return result


def _column(title: str, nest: list[Row], hue: str) -> Markup:
    lines = []
    guide = m.div(style=f"flex:none;width:9px;margin-left:5px;{m.border('left')}")
    for row in nest:
        if row.kind == "block":
            what = m.mono("■ ", row.label, style=m.ink(m.BLUE) + m.BOLD)
        else:
            kind = m.chip(row.word, _KIND_HUES[row.kind]) if row.kind in _KIND_HUES else m.mono(row.word)
            what = m.join([kind, " ", m.mono(row.label, style=m.BOLD)])
        sign = m.div("≠" if row.differs else "", style=f"flex:none;width:16px;{m.BOLD}{m.ink(hue)}")
        text = m.div(what, " ", m.quiet(row.about), style="padding:1px 0")
        fill = f"background-color:{m.tint(hue)}" if row.differs else ""
        lines.append(m.div(sign, guide * row.depth, text, style=f"display:flex;padding:0 6px;{fill}"))
    head = m.div(title, style=f"{m.BOLD}padding:0 10px 4px;margin-bottom:4px;{m.border('bottom')}")
    look = f"flex:1 1 270px;max-width:520px;padding:6px 0;border-radius:6px;overflow-x:auto;{m.border()}"
    return m.div(head if title else None, *lines, style=look)


def _text(title: str, nest: list[Row]) -> str:
    lines = (
        f"{'!' if row.differs else ' '} {'  ' * row.depth}{row.word} {row.label}"
        + (f": {row.about}" if row.about else "")
        for row in nest
    )
    return "\n".join([title, *lines] if title else lines)


def loops_view(
    found: Kernel, wanted: Kernel | None = None, titles: tuple[str, str] = ("Yours", "Target")
) -> View:
    if wanted is None:
        nest = rows(found)
        return View(m.root(_column("", nest, m.RED)), _text("", nest))
    left, right = compare(rows(found, like=wanted), rows(wanted))
    same = not any(row.differs for row in left + right)
    verdict = (
        "The two nests have the same structure." if same else "{} marks what the other nest lacks there."
    )
    columns = m.row(
        _column(titles[0], left, m.RED), _column(titles[1], right, m.BLUE), gap=12, align="stretch"
    )
    text = "\n".join([_text(titles[0], left), _text(titles[1], right), verdict.format("!")])
    return View(m.root(columns, m.div(m.quiet(verdict.format("≠")), style="margin-top:4px")), text)
