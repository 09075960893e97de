"""Compares a loop nest with a target, property by property.

Structure means which axes each loop covers, its extent, kind, thread axis and nesting, which blocks exist,
and in what order they run. Variable names and loops of extent 1 play no part. As far as possible one mistake
costs one property.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from course_utils.ir.loops import Cover, Kernel, Loop, LoopKind, Placed
from course_utils.report import Property

_PRIMITIVE = {"parallel": "parallel", "unrolled": "unroll", "vectorized": "vectorize"}
_MOVE_CONSUMER = "`reverse_compute_at(block, loop)` moves a consumer under one of its producer's loops."


@dataclass(frozen=True)
class _Level:
    """A loop, as the pieces of axes that it covers: (axis, piece's number from the coarsest) -> steps."""

    loop: Loop
    pieces: dict[tuple[int, int], int]
    reduces: bool
    text: str


def _levels(placed: Placed, names: Sequence[str]) -> list[_Level]:
    loops = [(loop, placed.covers(loop)) for loop in placed.loops if loop.extent != 1]
    steps: dict[int, list[int]] = {}
    for cover in (cover for _, covers in loops for cover in covers):
        steps.setdefault(cover.axis, []).append(cover.step)
    levels: list[_Level] = []
    for loop, covers in loops:
        pieces = {(c.axis, sum(step > c.step for step in steps[c.axis])): c.count for c in covers}
        text = _in_words(covers, names)
        if prod(pieces.values()) != loop.extent:
            pieces, text = {(-1, len(levels)): loop.extent or 0}, f"{loop.extent} steps"
        reduces = any(placed.block.axes[cover.axis].kind == "reduce" for cover in covers)
        levels.append(_Level(loop, pieces, reduces, text))
    return levels


def _in_words(covers: Sequence[Cover], names: Sequence[str]) -> str:
    """Describes a loop, as in "2 rows × 2 columns", "8 groups of 4 channels" or "169 tiles of 2 rows"."""

    def amount(count: int, axis: int) -> str:
        name = names[axis].replace("_", " ") if axis < len(names) else "others"
        return f"{count} {name.removesuffix('s') if count == 1 else name}"

    if all(cover.step == 1 for cover in covers):
        return " × ".join(amount(cover.count, cover.axis) for cover in covers)
    sizes = " × ".join(amount(cover.step, cover.axis) for cover in covers)
    return f"{prod(cover.count for cover in covers)} {'tiles' if len(covers) > 1 else 'groups'} of {sizes}"


def _nest(levels: Sequence[_Level]) -> str:
    return " > ".join(level.text for level in levels) or "no loop"


def _mark(loop: Loop) -> str:
    return f"bound to {loop.thread}" if loop.thread else loop.kind


def _marked(levels: Sequence[_Level]) -> str:
    return " > ".join(f"{level.text} ({_mark(level.loop)})" for level in levels) or "no loop"


def _stem(name: str) -> str:
    return name.removesuffix("_update")


def _find(kernel: Kernel, name: str) -> Placed | None:
    """`decompose_reduction` renames a block, which is still the same one."""
    return kernel.computing(name) or kernel.find(_stem(name))


def _shared(one: Placed, other: Placed) -> set[str]:
    return {loop.var for loop in one.loops} & {loop.var for loop in other.loops}


def compare(found: Kernel, wanted: Kernel, before: Kernel | None = None) -> list[Property]:
    """Whatever was already true of `before`, the unscheduled nest, must stay true but earns nothing."""
    properties = list(_compare(found, wanted, before))
    if all(entry.ok for entry in properties):  # A block in the wrong place would fail this one too.
        properties += _arrangement(found, wanted)
    if before is None:
        return properties
    free = {entry.name for entry in _compare(before, wanted, before) if entry.ok}
    return [entry for entry in properties if not (entry.ok and entry.name in free)]


def compare_tiling(found: Kernel, wanted: Kernel, before: Kernel | None = None) -> Iterator[Property]:
    """Compares only the target's outermost loop and the blocks under it. What is inside a tile is left free,
    such as its loops, or a block that caches it."""
    main = next(placed for placed in wanted.blocks() if placed.block.reduces)
    names = [axis.name for axis in main.block.axes]
    mine = _find(found, main.block.name)
    if mine is None:
        yield Property(f"Block `{main.block.name}`", False, "none", "the main computation", weight=100)
        return
    inside = (placed.block.name for placed in found.blocks() if _shared(placed, mine))
    added = {f"Block `{name}`" for name in inside if before and not _find(before, name)}
    yield from (entry for entry in _unwanted_blocks(found, wanted, before) if entry.name not in added)
    have, want = _levels(mine, names)[0], _levels(main, names)[0]
    yield Property(
        "Tile loop",
        (mine.covers(have.loop), _mark(have.loop)) == (main.covers(want.loop), _mark(want.loop)),
        f"an outermost loop over {_marked([have])}",
        f"one over {_marked([want])}",
        "Split each output loop, bring the outer halves to the top, then fuse and mark them.",
    )
    for name in (placed.block.name for placed in wanted.blocks() if placed.block is not main.block):
        placed = _find(found, name)
        is_under = placed is not None and have.loop.var in _shared(placed, mine)
        under = f"under the loop over {have.text}"
        text = under if is_under else "it in a loop nest of its own" if placed else "none"
        where = "it under the tile loop" + ("" if is_under else ", by `reverse_compute_at`")
        shared = _shared(placed, mine) if placed else set()
        if any(level.reduces and level.loop.var in shared for level in _levels(mine, names)):
            text, where = "it inside a reduction loop, where it runs once for every term", "it after the sum"
            is_under = False
        yield Property(f"Block `{name}`", is_under, text, where, _MOVE_CONSUMER, weight=2)


def _unwanted_blocks(found: Kernel, wanted: Kernel, before: Kernel | None) -> Iterator[Property]:
    wanted_names = {_stem(placed.block.name) for placed in wanted.blocks()}
    names = (_stem(placed.block.name) for kernel in (before or found, found) for placed in kernel.blocks())
    for name in dict.fromkeys(names):
        # An init block belongs to its reduction, and is judged with it.
        if name in wanted_names or name.removesuffix("_init") in wanted_names:
            continue
        is_gone = _find(found, name) is None
        advice = "The target has no such block: inline it, or do not create it."
        text = "inlined" if is_gone else "a block of its own"
        yield Property(f"Block `{name}`", is_gone, text, "it inlined", advice)


def _compare(found: Kernel, wanted: Kernel, before: Kernel | None) -> Iterator[Property]:
    blocks = wanted.blocks()
    main = next((placed for placed in blocks if placed.block.reduces), blocks[-1])
    names = [axis.name for axis in main.block.axes]
    yield from _unwanted_blocks(found, wanted, before)
    mine = _find(found, main.block.name)
    if mine is None:
        yield Property(f"Block `{main.block.name}`", False, "none", "the main computation", weight=100)
        return
    have, want = _levels(mine, names), _levels(main, names)
    yield from _loops(have, want, names)
    for kind in dict.fromkeys(level.loop.kind for level in (*want, *have) if level.loop.kind in _PRIMITIVE):
        yield _kind(kind, have, want)
    for thread in dict.fromkeys(level.loop.thread for level in (*want, *have) if level.loop.thread):
        yield _binding(thread, have, want)
    for other in (placed for placed in blocks if placed is not main):
        yield _companion(found, mine, other, main, have, want)
    for init in (f"{_stem(placed.block.name)}_init" for placed in blocks):
        if found.find(init) and not wanted.find(init):
            advice = "This target keeps `T.init()` inside the reduction: leave out `decompose_reduction`."
            yield Property(_title(init, main), False, "a block of its own", "none", advice)


def _title(name: str, main: Placed) -> str:
    return "Init block" if name == f"{_stem(main.block.name)}_init" else f"Block `{name}`"


def _arrangement(found: Kernel, wanted: Kernel) -> Iterator[Property]:
    """How each block stands to the next, where that differs. All else is judged against the main block."""

    def depth(one: Placed, other: Placed) -> int:
        return sum(loop.extent != 1 and loop.var in _shared(one, other) for loop in one.loops)

    for first, second in pairwise(wanted.blocks()):
        one, other = _find(found, first.block.name), _find(found, second.block.name)
        if one is None or other is None:
            continue
        names = f"`{first.block.name}`", f"`{second.block.name}`"
        if depth(one, other) != depth(first, second):
            text = f"{depth(one, other)} around both {' and '.join(names)}"
            advice = "`compute_at` and `reverse_compute_at` choose the innermost loop that two blocks share."
            yield Property("Shared loops", False, text, str(depth(first, second)), advice)
            return
        if found.blocks().index(one) > found.blocks().index(other):
            advice = (
                "Move the two blocks in the other order, or give the primitive that moves one an `index`."
            )
            yield Property("Block order", False, " before ".join(names[::-1]), " before ".join(names), advice)
            return


def _loops(have: list[_Level], want: list[_Level], names: Sequence[str]) -> Iterator[Property]:
    def sizes(levels: list[_Level]) -> dict[tuple[int, int], int]:
        return {piece: count for level in levels for piece, count in level.pieces.items()}

    def factors(pieces: dict[tuple[int, int], int], axis: int) -> str:
        return " × ".join(str(count) for (a, _), count in sorted(pieces.items()) if a == axis) or "1"

    mine, theirs = sizes(have), sizes(want)
    axes = [axis for axis in range(len(names)) if factors(mine, axis) != factors(theirs, axis)]
    shown = axes or [axis for axis in range(len(names)) if (axis, 1) in theirs] or range(len(names))
    found, wanted = (
        "; ".join(f"{names[a].replace('_', ' ')} {factors(p, a)}" for a in shown) for p in (mine, theirs)
    )
    advice = "`split` lists its factors from the outer loop to the inner one."
    yield Property("Split factors", mine == theirs, found, wanted, advice)

    position = {piece: number for number, level in enumerate(want) for piece in level.pieces}
    order = [sorted(position.get(piece, -1) for piece in level.pieces) for level in have]
    flat = [number for numbers in order for number in numbers]
    in_order = mine.keys() == theirs.keys() and flat == sorted(flat)
    found, wanted, advice = (
        _nest(have),
        _nest(want),
        "`reorder` takes the loops from the outermost to the innermost.",
    )
    if not in_order and have and want and have[-1].reduces and not want[-1].reduces:
        inside = want[max(number for number, level in enumerate(want) if level.reduces) + 1 :]
        found = "the reduction loops innermost"
        wanted = f"them outside the {'loop' if len(inside) == 1 else 'loops'} over {_nest(inside)}"
    yield Property("Loop order", in_order, found, wanted, advice)

    groups = [{tuple(level.pieces) for level in levels if len(level.pieces) > 1} for levels in (have, want)]
    if any(groups):
        same = groups[0] & groups[1] if groups[0] != groups[1] else set()
        found, wanted = (
            " and ".join(v.text for v in levels if len(v.pieces) > 1 and tuple(v.pieces) not in same)
            or ("no other" if same else "none")
            for levels in (have, want)
        )
        advice = "`fuse` turns loops that lie directly inside one another into one, outermost first."
        if groups[0] != groups[1] and set(map(frozenset, groups[0])) == set(map(frozenset, groups[1])):
            advice = "The right loops are fused, in another order. `reorder` them first."
        yield Property("Fused loops", groups[0] == groups[1], found, wanted, advice)


def _kind(kind: LoopKind, have: list[_Level], want: list[_Level]) -> Property:
    mine, theirs = ([level for level in levels if level.loop.kind == kind] for levels in (have, want))
    pieces = [{piece for level in levels for piece in level.pieces} for levels in (mine, theirs)]
    title, primitive = f"{kind.capitalize()} loop", _PRIMITIVE[kind]
    found = " and ".join(f"the loop over {level.text}" for level in mine) or "none"
    wanted = " and ".join(f"the loop over {level.text} {kind}" for level in theirs) or "none"
    advice = f"Apply `{primitive}` to " + ("that loop, and to no other." if theirs else "no loop.")
    if pieces[0] == pieces[1]:
        return Property(title, True, found, wanted, advice)
    unmarked = [level for level in have if level.loop.kind != kind and pieces[1].intersection(level.pieces)]
    if unmarked:
        found = f"that the loop over {unmarked[0].text} is {_mark(unmarked[0].loop)}"
        advice += " Do it after `split` and `fuse`: the loops that they make are unmarked."
    elif pieces[0] > pieces[1]:
        extra = next(level for level in mine if not pieces[1].issuperset(level.pieces))
        if same := next((level for level in want if level.pieces.keys() == extra.pieces.keys()), None):
            found, wanted = f"that the loop over {extra.text} is {kind}", f"it {_mark(same.loop)}"
            advice = f"Do not apply `{primitive}` to that loop."
    return Property(title, False, found, wanted, advice)


def _binding(thread: str, have: list[_Level], want: list[_Level]) -> Property:
    mine, theirs = ([level for level in levels if level.loop.thread == thread] for levels in (have, want))
    pieces = [{piece for level in levels for piece in level.pieces} for levels in (mine, theirs)]
    found, wanted = (
        " and ".join(f"the loop over {level.text}" for level in levels) or "none" for levels in (mine, theirs)
    )
    advice = f'Apply `bind(loop, "{thread}")` to ' + ("that loop, and to no other." if theirs else "no loop.")
    return Property(f"Loop bound to {thread}", pieces[0] == pieces[1], found, wanted, advice)


def _companion(
    found: Kernel, mine: Placed, other: Placed, main: Placed, have: list[_Level], want: list[_Level]
) -> Property:
    """Where a block other than the main one stands, and the loops that are its own."""
    name, names = other.block.name, [axis.name for axis in other.block.axes]
    is_init = name.endswith("_init")
    title = _title(name, main)
    want_under = [level for level in want if level.loop.var in _shared(other, main)]
    want_own = [level for level in _levels(other, names) if level.loop.var not in _shared(other, main)]
    wanted = f"under the loop over {want_under[-1].text}" if want_under else "in a loop nest of its own"
    runs_after = [p.block.name for p in found.blocks()].index(mine.block.name)
    placed = _find(found, name)
    if is_init:
        advice = "`decompose_reduction(block, loop)` puts the init just before `loop`. Call it last."
    elif placed is not None and found.blocks().index(placed) < runs_after:
        advice = "`compute_at(block, loop)` moves a producer under one of its consumer's loops."
    else:
        advice = _MOVE_CONSUMER
    if placed is None:
        return Property(
            title,
            False,
            "none: `T.init()` is still inside the reduction" if is_init else "none",
            wanted,
            advice,
        )

    under = [level for level in have if level.loop.var in _shared(placed, mine)]
    own = [level for level in _levels(placed, names) if level.loop.var not in _shared(placed, mine)]
    text = f"under the loop over {under[-1].text}" if under else "in a loop nest of its own"
    is_placed = {p for level in under for p in level.pieces} == {
        p for level in want_under for p in level.pieces
    }

    def copies(levels: list[_Level], update: list[_Level], around: list[_Level]) -> bool:
        return _outline(levels) == _outline([v for v in update if v not in around and not v.reduces])

    # An init block copies the update's loops, so a mistake in those has been counted already.
    is_copy = title == "Init block" and copies(want_own, want, want_under) and copies(own, have, under)
    has_loops = is_copy or _outline(own) == _outline(want_own)
    if is_placed:  # A block's own loops follow from its place, so they are worth a word only then.
        text += f", with {_marked(own)}" if own else ""
        wanted += f", with {_marked(want_own)}" if want_own else ""
    elif under and not is_init:
        advice = "It has been moved under another loop than the target's. Choose the loop again."
    if is_placed and not has_loops:
        advice = (
            "It stands in the right place. Fetch its own loops with `get_loops`, and shape them as wanted."
        )
    return Property(title, is_placed and has_loops, text, wanted, advice)


def _outline(levels: list[_Level]) -> list[tuple[list[tuple[int, int, int]], str]]:
    """Each loop's mark, and its pieces with their steps. A piece is numbered among these loops alone, since
    the loops around them may move this block's axes in ways that a target can't say."""
    pieces = [piece for level in levels for piece in level.pieces]

    def rank(axis: int, number: int) -> int:
        return sum(other == axis and coarser < number for other, coarser in pieces)

    return [
        ([(axis, rank(axis, number), count) for (axis, number), count in v.pieces.items()], _mark(v.loop))
        for v in levels
    ]
