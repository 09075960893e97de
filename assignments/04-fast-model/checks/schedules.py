"""04-fast-model: what is asked of the schedules of single kernels.

A case names the lanes, registers, cache and threads to schedule for, so no mark depends on the grader's CPU.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from course_utils.authoring import (
    Attempt,
    Finding,
    Placed,
    Property,
    Wrong,
    lanes_of,
    tile_of,
    turns,
    vector_lanes,
)

from .network import SCRATCH, stored

_IMAGE, _PANEL, _COLUMN, _TERM = range(4)  # The axes of the block `dense`.
_BALANCE = 0.9
_SHORTEST_BLOCK, _MOST_SUMS = 16, 1024


def _block(attempt: Attempt, name: str) -> Placed:
    """The block that does the work of `name`, even after `decompose_reduction` has renamed it."""
    found = [p for p in attempt.kernel.blocks() if p.block.name.startswith(name) and p.block.writes]
    if not found:
        raise Wrong(Finding("block-missing", f"The schedule has no block `{name}` left."))
    return max(found, key=lambda placed: (placed.block.reduces, turns(placed)))


def _lanes(attempt: Attempt, block: str, name: str = "Contiguous lanes") -> Property:
    return vector_lanes(attempt.kernel, _block(attempt, block), name)


def _one_register(attempt: Attempt, block: str) -> Property:
    lanes, found = attempt.case.given["lanes"], lanes_of(_block(attempt, block))
    text = f"{found} lanes" if found > 1 else "no vector"
    advice = "Split the loop by the argument `lanes`, and vectorize only the inner piece."
    return Property("Vector width", found == lanes, text, f"{lanes} lanes, which fill one register", advice)


def channels_last(attempt: Attempt) -> Iterator[Property]:
    conv = _block(attempt, "conv")
    lanes = replace(_lanes(attempt, "conv"), weight=2)
    yield lanes
    yield _one_register(attempt, "conv")
    innermost = [loop for loop in conv.loops if loop.extent != 1][-1]
    is_outside = innermost.kind == "vectorized"
    yield Property(
        "Loop order",
        is_outside,
        "the lanes innermost" if is_outside else f"`{innermost.var}` innermost",
        "the vectorized loop innermost, inside the window's loops",
        "`reorder` takes the loops from the outermost to the innermost.",
    )


def fused(attempt: Attempt) -> Iterator[Property]:
    kernel = attempt.kernel
    for names, title, advice, weight in (
        (("bias", "relu"), "Bias and ReLU", "`compute_inline` puts a block into the one that reads it.", 1),
        (("conv",), "Convolution", "`compute_at` it under a loop of `pool` that is far enough inside.", 2),
    ):
        blocks = [p for p in kernel.blocks() if p.block.name.startswith(names) and p.block.writes]
        kept = max((stored(kernel, placed)[0] for placed in blocks), default=0)
        found = f"{kept:,} values stored at a time" if kept else "nothing stored"
        yield Property(title, kept <= SCRATCH, found, f"at most {SCRATCH:,} (32 KB)", advice, weight)
    yield _lanes(attempt, "conv", "Lanes of `conv`")
    yield _lanes(attempt, "pool", "Lanes of `pool`")


def register_tile(attempt: Attempt) -> Iterator[Property]:
    dense, given = _block(attempt, "dense"), attempt.case.given
    tile = tile_of(attempt.kernel, dense)
    lanes, width = _lanes(attempt, "dense"), _one_register(attempt, "dense")
    yield lanes if not lanes.ok else replace(width, name=lanes.name)

    registers = given["registers"]
    least, most = registers // 2, registers - 3
    needed = tile.registers(given["lanes"]) if tile.lanes > 1 else 0
    advice = "Put the loop over the terms outside the loops over several images and a panel's vectors."
    if needed > most:
        advice = "The weights and one feature need registers too, so these would spill. Take fewer images."
    wanted = f"{least} to {most}, of {registers} registers"
    yield Property("Accumulators", least <= needed <= most, str(tile), wanted, advice, weight=2)

    found, advice = "unrolled", "A register cannot be picked by a loop variable: `unroll` the tile's loops."
    if rolled := [loop.var for loop in tile.loops if loop.kind == "serial"]:
        found = f"the plain loop `{rolled[0]}`"
    elif not any(loop.kind == "unrolled" for loop in tile.loops):
        found = "no unrolled tile"
    elif dense.block.where is not None:
        found, advice = "a `T.where` guard in the tile", "Split each loop by a factor that divides it."
    yield Property("Straight-line tile", found == "unrolled", found, "unrolled, with no guard", advice)


def _between_uses(dense: Placed, reused_along: tuple[int, ...]) -> int:
    """The bytes of features and weights that one turn of the outermost loop along these axes reads."""
    covers = [cover for loop in dense.loops for cover in dense.covers(loop)]
    outermost = next(number for number, cover in enumerate(covers) if cover.axis in reused_along)
    images, panels, columns, terms = (
        prod(cover.count for cover in covers[outermost + 1 :] if cover.axis == axis) for axis in range(4)
    )
    return 4 * terms * (images + panels * columns)


def _block_length(dense: Placed) -> int:
    """How many terms are added to the accumulators before they go back to memory."""
    length = 1
    for loop in reversed(dense.loops):
        covers = dense.covers(loop)
        if length > 1 and loop.kind == "serial" and any(cover.axis != _TERM for cover in covers):
            break
        length *= prod(cover.count for cover in covers if cover.axis == _TERM)
    return length


def cache_blocks(attempt: Attempt) -> Iterator[Property]:
    dense, cache = _block(attempt, "dense"), attempt.case.given["cache"]
    parts = list(register_tile(attempt))
    yield replace(next((part for part in parts if not part.ok), parts[1]), name="Register tile", weight=1)

    length, tile = _block_length(dense), tile_of(attempt.kernel, dense)
    for name, axes in (("weights", (_IMAGE,)), ("features", (_PANEL, _COLUMN))):
        size = _between_uses(dense, axes)
        found, wanted = (
            f"{size / 1024:,.0f} KB read between two uses",
            f"at most the cache's {cache // 1024} KB",
        )
        advice = "Split the terms into blocks that suit `cache`, and put the loop over the blocks outermost."
        # With the terms outermost and not blocked at all, the sums themselves stream through memory.
        streams = size <= cache and (length < _SHORTEST_BLOCK or tile.sums > _MOST_SUMS)
        if streams:
            found = f"{tile.sums:,} sums stored after every {length:,} terms"
            wanted = f"a tile that stays in registers for {_SHORTEST_BLOCK} terms or more"
            advice = "The tile is loaded and stored once for each block: keep it small, and the blocks long."
        yield Property(f"Reuse of the {name}", size <= cache and not streams, found, wanted, advice, weight=2)


def _balance(tasks: int, threads: int) -> float:
    return tasks / (-(-tasks // threads) * threads)


def threaded(attempt: Attempt) -> Iterator[Property]:
    dense, threads = _block(attempt, "dense"), attempt.case.given["threads"]
    loops = [loop for loop in dense.loops if loop.extent != 1 or loop.kind == "parallel"]
    parallel = [loop for loop in loops if loop.kind == "parallel"]
    is_first = len(parallel) == 1 and parallel[0] is loops[0]
    found = "the outermost" if is_first else ", ".join(f"`{loop.var}`" for loop in parallel) or "none"
    advice = "Each start of a parallel loop wakes the threads, so have one, with nothing around it."
    yield Property("Parallel loop", is_first, found, "one, the outermost", advice)

    tasks = (parallel[0].extent or 1) if parallel else 1
    share = _balance(tasks, threads)
    found = f"{tasks} for {threads} threads, which are busy {share:.0%} of the time"
    advice = "`fuse` the next loop in as well, so that there are more turns to share out."
    yield Property("Turns", share >= _BALANCE, found, f"at least {_BALANCE:.0%}", advice, weight=2)

    sizes = [axis.extent or 1 for axis in dense.block.axes[:_TERM]]
    counts = [prod(sizes[: number + 1]) for number in range(len(sizes))]
    enough = next((count for count in counts if _balance(count, threads) >= _BALANCE), counts[-1])
    yield Property(
        "No more than needed",
        bool(parallel) and tasks <= enough,
        f"{tasks} turns in parallel" if parallel else "no parallel loop",
        f"at most {enough}",
        "Stop fusing as soon as the threads are busy enough.",
    )


def _is_a_choice(kind: str, attributes: list[Any]) -> bool:
    """Whether an instruction draws from more than one outcome."""
    if kind == "SamplePerfectTile":
        return attributes[:2] != [2, 1]  # Two factors, of which the inner is at most 1.
    return kind == "SampleCategorical" and len(attributes[0]) > 1


def _sampled_axes(instructions: list[Any]) -> set[int]:
    """The axes of `dense` whose loops a trace splits by a drawn factor."""
    nest = [(axis, str(axis)) for axis in range(4)]  # Each loop's axis, and a name that tells it apart.
    handles: dict[str, tuple[int, str]] = {}
    drawn: set[str] = set()
    sampled = set()
    for kind, inputs, attributes, outputs in instructions:
        loops = [handles[name] for name in map(str, inputs) if handles.get(name) in nest]
        places = sorted(map(nest.index, loops))
        if kind == "GetLoops" and len(outputs) == len(nest):
            handles.update(zip(outputs, nest, strict=True))
        elif _is_a_choice(kind, attributes):
            drawn.update(outputs)
        elif kind == "Reorder":
            for place, loop in zip(places, loops, strict=True):
                nest[place] = loop
        elif kind in ("Split", "Fuse") and loops:
            axis = loops[0][0]
            nest[places[0] : places[-1] + 1] = made = [(axis, name) for name in outputs]
            handles.update(zip(outputs, made, strict=True))
            sampled |= {axis} if drawn.intersection(map(str, inputs)) else set()
    return sampled


def search_space(attempt: Attempt) -> Iterator[Property]:
    """Only what holds for every draw is asked: a poor draw is for the search to reject."""
    sampled = _sampled_axes(list(attempt.artefact.trace[0]) if attempt.artefact.trace else [])
    for axis, name in ((_IMAGE, "Images in a tile"), (_TERM, "Terms in a block")):
        advice = "Draw factors with `sample_perfect_tile`, and give them to `split`."
        found = "sampled" if axis in sampled else "fixed"
        yield Property(name, axis in sampled, found, "sampled", advice)
    lanes = _lanes(attempt, "dense")
    yield lanes if not lanes.ok else replace(_one_register(attempt, "dense"), name=lanes.name)
    dense = _block(attempt, "dense")
    inside = [loop.kind for loop in dense.loops if loop.kind != "serial" or loop.extent != 1][-2:]
    is_tiled = inside == ["unrolled", "vectorized"]
    yield Property(
        "Register tile",
        is_tiled,
        "unrolled around the lanes" if is_tiled else f"innermost loops that are {' and '.join(inside)}",
        "the tile's unrolled loops innermost, around the lanes",
        "Only the factors are left to the search. Order and mark the loops as you did by hand.",
    )
