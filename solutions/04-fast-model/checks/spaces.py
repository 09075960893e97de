"""A search space, judged by replaying its trace with other decisions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

from tvm import s_tir

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Placed,
    Property,
    Wrong,
    exercise,
    explained,
)

from ..helpers.kernels import FEATURES
from . import tiles
from .schedules import block_of
from .tiles import COLUMN, IMAGE, ORDER, PANEL, SHORTEST_BLOCK, TERM, uneven_axis

#: A register tile has at least 4 images on any of the course's CPUs, and none has over 32 registers.
_FEWEST_IMAGES, _MOST_IMAGES = 4, 32
_MOST_DRAWS, _MOST_FACTORS = 8, 4
_MISFIT = r'Schedule.split.*gets: "List|values to unpack \(expected 2'


def _sample(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    def misused_draw(error: Exception) -> Finding | None:
        counts = [len(step.outputs) for step in sch.trace.insts if step.kind.name == "SamplePerfectTile"]
        if not (counts and re.search(_MISFIT, str(error), re.DOTALL)):
            return None
        message = (
            f"`sample_perfect_tile` returned a list of {counts[-1]} factors, which does not fit its use."
        )
        advice = "Draw `n=2` factors, and give that whole list to `split`, which returns two loops."
        return Finding("draw-misused", message, advice=advice)

    with explained(misused_draw):
        answer(sch, given["lanes"])


def _factorings(size: int, count: int) -> Iterator[list[int]]:
    if count == 1:
        yield [size]
        return
    for first in (n for n in range(1, min(size, FEATURES) + 1) if size % n == 0):
        yield from ([first, *rest] for rest in _factorings(size // first, count - 1))


def _telling(kind: str, attributes: list[Any], drawn: Any) -> list[Any]:
    """Picks decisions that show what an instruction can draw: a middling one first, and then the extremes."""
    if kind == "SampleCategorical":
        possible = [number for number, chance in enumerate(attributes[1]) if chance > 0]
        possible.sort(key=lambda number: attributes[0][number])
        return [possible[(len(possible) - 1) // 2], possible[-1], *possible]
    if kind != "SamplePerfectTile" or len(drawn) > _MOST_FACTORS:
        return [drawn]
    most = attributes[1] if attributes[1] > 0 else prod(drawn)
    every = [factors for factors in _factorings(prod(drawn), len(drawn)) if factors[-1] <= most] or [drawn]
    by_last = sorted(every, key=lambda factors: (factors[-1], factors[0]))
    return [max(every, key=min), by_last[-1], by_last[0]]


def _draws(attempt: Attempt) -> Iterator[Placed]:
    """Loads each draw in turn, and last the one that was run. Nothing is compiled."""
    own = attempt.artefact
    instructions, decisions = own.trace or ([], [])
    choices = {at: _telling(instructions[at][0], instructions[at][2], drawn) for at, drawn in decisions}
    # `hoist_init` chose its loop for one draw, and the search calls it anew for each.
    steps = len(instructions) - (attempt.steps[-1] == "DecomposeReduction")
    count = min(max(map(len, choices.values()), default=0), _MOST_DRAWS)
    others = [[[at, among[n % len(among)]] for at, among in choices.items()] for n in range(count)]
    for chosen in (*others, decisions):
        attempt.artefact = replace(own, trace=(instructions, chosen))
        with suppress(Wrong):  # The search, too, passes over a draw that TVM refuses.
            attempt.load(steps)
            yield block_of(attempt, "dense")


def _positions(dense: Placed, axis: int) -> list[int]:
    """Finds the loops over an axis. One of a single turn moves no axis, but TVM names it after its own."""
    return [
        number
        for number, loop in enumerate(dense.loops)
        if any(cover.axis == axis for cover in dense.covers(loop))
        or (loop.extent == 1 and "npjk"[axis] in loop.var.split("_"))
    ]


def _is_drawn(name: str, draws: list[Placed], axis: int) -> Property:
    def splits(among: list[Placed]) -> int:
        return len({tuple(dense.loops[at].extent for at in _positions(dense, axis)) for dense in among})

    found, advice = "sampled", "Draw factors with `sample_perfect_tile`, and give them to `split`."
    if splits(draws) < 2:
        found = "fixed"
        advice += " `max_innermost_factor` must leave it a choice."
    elif splits([dense for dense in draws if uneven_axis(dense) != axis]) < 2:
        found = f"draws that do not divide the {draws[0].block.axes[axis].extent}, and leave a guard"
    return Property(name, found == "sampled", found, "sampled", advice)


def _order(dense: Placed) -> Property:
    images, panels, columns, terms = (_positions(dense, axis) for axis in (IMAGE, PANEL, COLUMN, TERM))
    found = "blocked"
    if not (images and panels and columns) or len(terms) < 2:
        found = "no loop over blocks of terms"
    elif images[0] < terms[0] or panels[0] < terms[0]:
        outer = "tiles of images" if images[0] < terms[0] else "panels"
        found = f"the loop over the blocks of terms inside the one over the {outer}"
    elif images[0] > terms[-1] or panels[-1] > terms[-1]:
        inner = "images" if images[0] > terms[-1] else "panels"
        found = f"all the {inner} inside the loop over a block's terms"
    elif images[-1] < terms[-1] or columns[0] < terms[-1]:
        outer = "images" if images[-1] < terms[-1] else "vectors"
        found = f"the tile's {outer} outside the loop over the terms"
    advice = f"From the outside in, put: blocks of terms, {ORDER}."
    return Property("Loop order", found == "blocked", found, "the blocked order of step 8", advice)


def _size(draws: list[Placed]) -> Property:
    def innermost(axis: int) -> int:
        return max(d.span(axis, [d.loops[at] for at in _positions(d, axis)[1:]]) for d in draws)

    def tile(dense: Placed) -> int:
        return dense.span(IMAGE, dense.loops[max(_positions(dense, TERM), default=-1) + 1 :])

    images, terms = max(map(tile, draws)), innermost(TERM)
    found = f"tiles of up to {images} images, and blocks of up to {terms:,} terms"
    wanted = f"a largest tile of {_FEWEST_IMAGES} to {_MOST_IMAGES} images"
    advice = "No such tile fits the registers. `max_innermost_factor` bounds the last factor of a draw."
    if images <= _MOST_IMAGES:
        wanted += f", and blocks that reach {SHORTEST_BLOCK} terms"
        advice = "No draw is as good as your schedule of step 8. Allow a larger inner factor."
    is_ok = _FEWEST_IMAGES <= images <= _MOST_IMAGES and terms >= SHORTEST_BLOCK
    return Property("Size of the space", is_ok, found, wanted, advice)


def _whole_space(attempt: Attempt) -> Iterator[Property]:
    """Only what holds for the whole space is asked: a poor draw is for the search to reject."""
    draws, lanes, unrolled = [], [], []
    for dense in _draws(attempt):
        draws.append(dense)
        lanes.append(tiles.dense_lanes(attempt))
        # A block of one term, or a tile of one image, has lost the loop that tells where the tile starts.
        is_whole = all(dense.loops[_positions(dense, a)[-1]].extent != 1 for a in (IMAGE, TERM))
        if is_whole and uneven_axis(dense) is None:
            unrolled.append(tiles.straight_line(attempt, dense))
    yield _is_drawn("Images in a tile", draws, IMAGE)
    yield _is_drawn("Terms in a block", draws, TERM)
    yield min(lanes, key=lambda verdict: verdict.ok)
    yield _order(draws[0])
    yield from sorted(unrolled, key=lambda verdict: verdict.ok)[:1]
    yield _size(draws)


@exercise(tiles.dense_form(_sample), structure=_whole_space)
def search_space(draw: Draw) -> Iterator[Case]:
    for lanes in (8, 4):
        yield tiles.dense_case(draw, f"one draw, with {lanes} lanes", 120, 2 * lanes, lanes=lanes)
