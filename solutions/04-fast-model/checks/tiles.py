"""The dense layer's tile for the registers, its blocks for the cache, and its turns for the threads."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any

from tvm import s_tir

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Layer,
    Placed,
    Property,
    Scheduled,
    Wrong,
    case,
    exercise,
)

from ..helpers.kernels import FEATURES, HIDDEN, dense_kernel, hoist_init
from .schedules import UNITS, block_of, contiguous, one_register, speed

IMAGE, PANEL, COLUMN, TERM = range(4)  # The axes of the block `dense`.
_NOUNS = ("images", "panels", "vectors of a panel", "terms")
_AXES = ("images", "panels", "columns", "terms")
SHORTEST_BLOCK, _MOST_SUMS = 16, 1024
ORDER = "tiles of images, panels, terms, and then the tile's images, vectors and lanes"
_BALANCE = 0.9
_DENSE = Layer("the product", lambda x, w: (x @ w).transpose(0, 1), (0, 1), axes=("image", "panel", "column"))
_speed = partial(speed, terms=FEATURES * HIDDEN)


def _is_changed(sch: s_tir.Schedule) -> bool:
    return any(not step.kind.name.startswith(("Get", "Sample", "EnterPostproc")) for step in sch.trace.insts)


def dense_form(call: Callable[[Answer, s_tir.Schedule, Given], None]) -> Scheduled:
    """The answer schedules the dense layer, and then `hoist_init` finishes its work."""

    def finished(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
        call(answer, sch, given)
        if _is_changed(sch):
            hoist_init(sch)

    return Scheduled(lambda given: dense_kernel(given["batch"], given["width"], given["terms"]), finished)


def dense_case(draw: Draw, label: str, batch: int, width: int, terms: int = FEATURES, **given: Any) -> Case:
    inputs = draw.signed(batch, terms), draw.signed(-(-HIDDEN // width), terms, width)
    return case(*inputs, label=label, expected=[_DENSE], batch=batch, width=width, terms=terms, **given)


def dense_lanes(attempt: Attempt) -> Property:
    lanes = contiguous(attempt, "dense")
    return one_register(attempt, "dense", lanes.name) if lanes.ok else lanes


def uneven_axis(dense: Placed) -> int | None:
    """Gives the first axis that was split by a factor that does not divide it, with a guard or without."""
    sizes = [axis.extent or 1 for axis in dense.block.axes]
    if dense.turns == prod(sizes):
        return None
    return next((axis for axis, size in enumerate(sizes[:4]) if dense.span(axis, dense.loops) > size), IMAGE)


def _overrun(attempt: Attempt) -> Iterator[Finding]:
    dense = block_of(attempt, "dense")
    if dense.block.where is None and (axis := uneven_axis(dense)) is not None:
        message = f"A split does not divide the {_AXES[axis]}, and with no guard it runs past their end."
        yield Finding("overrun", message, advice="Leave out `disable_predication`, and split by a divisor.")


def _accumulators(attempt: Attempt, dense: Placed) -> Property:
    given, tile = attempt.case.given, attempt.kernel.tile(dense)
    least, most = given["registers"] // 2, given["registers"] - 3
    needed = tile.registers(given["lanes"]) if tile.lanes > 1 else 0
    images, panels, columns = (dense.span(axis, tile.loops) for axis in (IMAGE, PANEL, COLUMN))
    found, wanted = str(tile), f"{least} to {most}, of {given['registers']} registers"
    count = f"The inner piece of your split has {images} images, and each has {needed // images} accumulators"
    is_one_panel = (panels, columns) == (1, given["width"])
    if panels > 1 or images == given["batch"]:
        advice = f"The loop over all the {'panels' if panels > 1 else 'images'} lies inside the one over "
        advice += f"the terms. From the outside in, put: {ORDER}."
    elif images == 1 and not is_one_panel:
        advice = f"The loop over the terms stands inside the tile. From the outside in, put: {ORDER}."
    elif not is_one_panel:
        advice = "A panel's two vectors both belong to the tile: move their loop inside the terms."
    elif images == 1:
        advice = "The tile has one image. Split the images, and move the inner piece inside the terms."
    elif not needed:
        advice = "An accumulator is a whole vector, and this tile has none: vectorize the lanes first."
    elif needed > most:
        advice = f"{count}, one for each vector of the panel. With 3 more registers for the weights and a "
        advice += f"feature, that makes {needed + 3} of {given['registers']}, so the tile would spill."
    else:
        advice = f"{count}: too few to keep this core busy. The more `registers`, the more images it needs."
    if least <= needed <= most and not is_one_panel:
        found, wanted = f"{tile}, over {panels * columns} columns", f"one panel of {given['width']} columns"
    return Property("Accumulators", least <= needed <= most and is_one_panel, found, wanted, advice, weight=2)


def straight_line(attempt: Attempt, dense: Placed) -> Property:
    tile = attempt.kernel.tile(dense)
    found, advice = "unrolled", "A register cannot be picked by a loop variable: `unroll` the tile's loops."
    if tile.rolled:
        axis = min((cover.axis for cover in dense.covers(tile.rolled[0])), default=IMAGE)
        found = f"that the loop over {tile.rolled[0].extent} {_NOUNS[min(axis, TERM)]} is not unrolled"
    elif not any(loop.kind == "unrolled" for loop in tile.loops):
        found = "no unrolled tile"
    elif (uneven := uneven_axis(dense)) is not None:
        size = dense.block.axes[uneven].extent
        found = f"a split that does not divide the {size} {_AXES[uneven]}, and leaves a `T.where` guard"
        advice = f"Split by a divisor of {'24, which suits every batch' if uneven == IMAGE else size}."
    return Property("Straight-line tile", found == "unrolled", found, "unrolled, with no guard", advice)


def _tiled(attempt: Attempt) -> list[Property]:
    dense = block_of(attempt, "dense")
    return [dense_lanes(attempt), _accumulators(attempt, dense), straight_line(attempt, dense)]


_TILING = dense_form(lambda answer, sch, given: answer(sch, given["lanes"], given["registers"]))


@exercise(_TILING, before_run=_overrun, structure=_tiled, notes=_speed)
def register_tile(draw: Draw) -> Iterator[Case]:
    for batch, (name, (lanes, registers)) in zip((48, 24, 72), UNITS.items(), strict=True):
        label = f"{registers} registers of {lanes} lanes ({name}), batch {batch}"
        yield dense_case(draw, label, batch, 2 * lanes, lanes=lanes, registers=registers)


def _between_uses(dense: Placed, reused_along: tuple[int, ...]) -> list[int]:
    """Counts the images, panels, columns and terms of one turn of the outermost loop along these axes."""
    covers = [cover for loop in dense.loops for cover in dense.covers(loop)]
    outermost = next((number for number, cover in enumerate(covers) if cover.axis in reused_along), -1)
    return [prod(c.count for c in covers[outermost + 1 :] if c.axis == axis) for axis in range(4)]


def _block_length(dense: Placed) -> int:
    """Counts the terms that are added to the accumulators before they go back to memory."""
    length = 1
    for loop in reversed(dense.loops):
        if length > 1 and loop.kind != "unrolled" and any(cover.axis != TERM for cover in dense.covers(loop)):
            break
        length *= dense.span(TERM, [loop])
    return length


def _how_to_reuse(dense: Placed, outer: str, images: int, columns: int, terms: int) -> str:
    if len(dense.loops_over(TERM)) < 2:
        return "All the terms are one block. Split them by a length that you work out from `cache`."
    if terms == dense.span(TERM, dense.loops):
        return f"The loop over the blocks stands inside the one over {outer}. Make it the outermost."
    return (
        f"A block of {terms} terms is too long: each term reads {images} features and {columns} weights, of "
        "4 bytes each. Work the length out from `cache`, and give it to `split` as the last factor."
    )


def _blocked(attempt: Attempt) -> Iterator[Property]:
    dense, cache, parts = block_of(attempt, "dense"), attempt.case.given["cache"], _tiled(attempt)
    yield replace(next((part for part in parts if not part.ok), parts[1]), name="Register tile", weight=1)

    length, tile = _block_length(dense), attempt.kernel.tile(dense)
    for name, axes, outer in ("weights", (IMAGE,), "the images"), ("features", (PANEL, COLUMN), "the panels"):
        images, panels, columns, terms = _between_uses(dense, axes)
        size = 4 * terms * (images + panels * columns)
        found = f"{size / 1024:,.0f} KB read between two uses"
        wanted = f"at most the cache's {cache // 1024} KB"
        advice = _how_to_reuse(dense, outer, images, panels * columns, terms)
        # With the terms outermost and not blocked at all, the sums themselves stream through memory.
        streams = size <= cache and (length < SHORTEST_BLOCK or tile.sums > _MOST_SUMS)
        if streams:
            found = f"{tile.sums:,} sums stored after every {length:,} terms"
            wanted = f"a tile that stays in registers for {SHORTEST_BLOCK} terms or more"
            advice = "The tile is loaded and stored once for each block: keep it small, and the blocks long."
        yield Property(f"Reuse of the {name}", size <= cache and not streams, found, wanted, advice, weight=2)


def _block(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    answer(sch, given["lanes"], given["registers"], given["cache"])


@exercise(dense_form(_block), before_run=_overrun, structure=_blocked, notes=_speed)
def cache_blocks(draw: Draw) -> Iterator[Case]:
    """112 KB holds the weights of 208 terms, but not their features too. Wide panels leave least room."""
    for name, size, batch in ("AVX2", 256, 120), ("AVX-512", 112, 24), ("NEON", 16, 48), ("AVX-512", 16, 24):
        (lanes, registers), label = UNITS[name], f"{name} with a cache of {size} KB, batch {batch}"
        yield dense_case(draw, label, batch, 2 * lanes, lanes=lanes, registers=registers, cache=size * 1024)


def _balance(tasks: int, threads: int) -> float:
    return tasks / (-(-tasks // threads) * threads)


def _spread(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    answer(sch, list(sch.get_loops("dense"))[: given["loops"]], given["threads"])
    if not _is_changed(sch):
        advice = "If no choice reaches 90%, fuse all of `loops`. Either way, call `parallel` on the result."
        raise Wrong(Finding("not-parallel", "Your function made no loop parallel.", advice=advice))


def _threaded(attempt: Attempt) -> Iterator[Property]:
    dense, given = block_of(attempt, "dense"), attempt.case.given
    loops = [loop for loop in dense.loops if loop.extent != 1 or loop.kind == "parallel"]
    parallel = [loop for loop in loops if loop.kind == "parallel"]
    is_first = len(parallel) == 1 and parallel[0] is loops[0]
    found = "the outermost" if is_first else ", ".join(f"`{loop.var}`" for loop in parallel) or "none"
    advice = "Each start of a parallel loop wakes the threads, so have one, with nothing around it."
    if not parallel:
        advice = "Call `parallel` on the loop that `fuse` returns, also when no choice reaches 90%."
    yield Property("Parallel loop", is_first, found, "one, the outermost", advice)

    sizes, threads = [axis.extent or 1 for axis in dense.block.axes[: given["loops"]]], given["threads"]
    counts = list(accumulate(sizes, mul))
    enough = next((count for count in counts if _balance(count, threads) >= _BALANCE), counts[-1])
    tasks = (parallel[0].extent or 1) if parallel else 1
    share, is_reached = _balance(tasks, threads), _balance(enough, threads) >= _BALANCE
    found = f"{tasks} for {threads} threads, which are busy {share:.1%} of the time"
    wanted = (
        f"at least {_BALANCE:.0%}" if is_reached else f"all {enough}, since no fewer reach {_BALANCE:.0%}"
    )
    advice = "`fuse` the next loop in as well: the turns are the product of the fused loops' extents."
    is_whole = tasks in counts or tasks > counts[-1] or not is_first
    if not is_whole:
        wanted = f"{enough}, from fusing whole loops of {' × '.join(map(str, sizes))}"
        advice = "Take the loops whole and in their order. `parallel` deals out the turns by itself."
    is_enough = is_whole and (tasks >= enough or share >= _BALANCE)
    yield Property("Turns", is_enough, found, wanted, advice, weight=2)

    wanted = f"{enough}, which keep {threads} threads busy {_balance(enough, threads):.1%} of the time"
    needed = sizes[: counts.index(enough) + 1]
    advice = f"The outermost loop's {enough} turns are enough by themselves, so stop there."
    if len(needed) > 1:
        product = f"{' × '.join(map(str, needed))} = {enough}"
        advice = f"The turns are the product of all the extents so far. {product} is enough, so stop there."
    if _balance(enough, threads) == _BALANCE:
        advice += f" Exactly {_BALANCE:.0%} counts as enough."
    if tasks > counts[-1]:
        wanted, advice = f"at most the {counts[-1]} of `loops`", "Fuse only the loops that you are given."
    found = f"{tasks} turns in parallel" if parallel else "no parallel loop"
    yield Property("No more than needed", bool(parallel) and tasks <= enough, found, wanted, advice)


@exercise(dense_form(_spread), structure=_threaded)
def threads(draw: Draw) -> Iterator[Case]:
    """9 turns on 2 threads are exactly 90%, and 17 on 19 just under. On 16, two loops never get there."""
    settings = (24, 4, 3), (6, 4, 3), (1, 2, 3), (9, 2, 3), (17, 19, 3), (5, 4, 1), (3, 16, 2)
    for batch, count, loops in settings:
        label = f"loops of {' × '.join(map(str, (batch, 7, 16)[:loops]))} on {count} threads"
        yield dense_case(draw, label, batch, 16, terms=32, threads=count, loops=loops)
