"""The exercises on the product's two schedules: for one token, and for a prompt."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from math import prod

import numpy as np
from tvm import tirx
from tvm.script import tirx as T

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Placed,
    Property,
    Scheduled,
    Wrong,
    case,
    exercise,
)
from course_utils.llm.packing import GROUP, PANEL, interleave

_ROW, _OUTPUT, _GROUP, _TERM = range(4)  # The axes of the block `dots`.
_TILE_ROWS = 4


def _kernel(given: Given) -> tirx.PrimFunc:
    """Makes the product at 8 bits, with the blocks and loops that the student's own has."""
    rows, inputs, outputs = given["shape"]
    panels, groups = outputs // PANEL, inputs // GROUP

    @T.prim_func(s_tir=True)
    def main(
        x: T.Buffer((rows, inputs), "float32"),
        packed: T.Buffer((panels, inputs, PANEL), "int8"),
        scales: T.Buffer((panels, groups, PANEL), "float16"),
        product: T.Buffer((rows, outputs), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        codes = T.sblock_alloc_buffer((inputs, outputs))
        dots = T.sblock_alloc_buffer((rows, outputs, groups))
        for k, j in T.grid(inputs, outputs):
            with T.sblock("codes"):
                vk, vj = T.axis.remap("SS", [k, j])
                codes[vk, vj] = T.Cast("float32", packed[vj // PANEL, vk, vj % PANEL])
        for i, j, g, k in T.grid(rows, outputs, groups, GROUP):
            with T.sblock("dots"):
                vi, vj, vg, vk = T.axis.remap("SSSR", [i, j, g, k])
                with T.init():
                    dots[vi, vj, vg] = T.float32(0)
                dots[vi, vj, vg] += x[vi, vg * GROUP + vk] * codes[vg * GROUP + vk, vj]
        for i, j, g in T.grid(rows, outputs, groups):
            with T.sblock("product"):
                vi, vj, vg = T.axis.remap("SSR", [i, j, g])
                with T.init():
                    product[vi, vj] = T.float32(0)
                product[vi, vj] += dots[vi, vj, vg] * T.Cast("float32", scales[vj // PANEL, vg, vj % PANEL])

    return main


def _case(draw: Draw, label: str, rows: int, inputs: int, outputs: int, **given: int) -> Case:
    x, codes = draw.signed(rows, inputs), draw.integers(-128, 128, (outputs, inputs), dtype="int8")
    scales = draw.uniform(0.002, 0.02, (outputs, inputs // GROUP)).astype("float16")
    expected = x @ (codes * np.repeat(scales, GROUP, 1).astype("float64")).T
    label = f"{label}{inputs} inputs and {outputs} outputs"
    arrays = x, interleave(codes), interleave(scales)
    return case(*arrays, label=label, expected=expected, shape=[rows, inputs, outputs], **given)


def _sums(attempt: Attempt) -> tuple[Placed, Placed]:
    dots, product = attempt.kernel.computing("dots"), attempt.kernel.computing("product")
    if not dots or not product:
        raise Wrong(Finding("block-missing", "The schedule should keep the blocks `dots` and `product`."))
    return dots, product


def _kept(attempt: Attempt, name: str) -> int:
    """Counts the elements that are stored in the buffer of this name, or in any copy of it."""
    writing = (placed for placed in attempt.kernel.blocks() if placed.block.writes)
    copies = [placed for placed in writing if placed.block.writes[0].buffer.startswith(name)]
    return max((attempt.kernel.stored(placed)[0] for placed in copies), default=0)


def _small_dots(attempt: Attempt, most: int, wanted: str) -> Property:
    kept = _kept(attempt, "dots")
    advice = "Put the loop over the groups outside the lanes of `product`, and `compute_at` `dots` under it."
    return Property("`dots` in registers", kept <= most, f"{kept:,} sums stored", wanted, advice)


def _lanes(attempt: Attempt, least: int) -> Property:
    """Asks for lanes in every block that is left. A vector may be several under an unrolled loop."""
    wanted = f"{least} neighbouring outputs of one panel at once"
    for placed in (*_sums(attempt), *filter(None, [attempt.kernel.computing("codes")])):
        name = placed.block.name.removesuffix("_update")
        vectors = [
            cover for loop in placed.loops if loop.kind == "vectorized" for cover in placed.covers(loop)
        ]
        wide = placed.span(_OUTPUT, [o for o in placed.loops if o.kind in ("vectorized", "unrolled")])
        if not vectors:
            found = f"no vectorized loop around `{name}`"
        elif any((cover.axis, cover.step) != (_OUTPUT, 1) for cover in vectors):
            found = f"lanes in `{name}` that are not neighbouring outputs"
        elif PANEL % placed.lanes or placed.lanes < 4 or wide < least:
            found = f"{placed.lanes} lanes in `{name}`"
        else:
            continue
        advice = f"Split the outputs by {least}, and vectorize the inner piece in each block by itself."
        return Property("Lanes", False, found, wanted, advice)
    return Property("Lanes", True, wanted, wanted)


def _threads(attempt: Attempt) -> Property:
    dots, product = _sums(attempt)
    first = next(loop for loop in dots.loops if loop.extent != 1)
    is_shared = first.var in [loop.var for loop in product.loops]
    is_right = first.kind == "parallel" and is_shared and dots.covers(first)[0].axis == _OUTPUT
    wanted = "one parallel loop over the outputs, around all the work"
    if is_right:
        found = "the outermost loop, over the outputs"
    else:
        found = f"the {first.kind} loop `{first.var}` outermost"
    advice = (
        "Each thread should read its own part of the weights: make the outer loop over outputs `parallel`."
    )
    return Property("Threads", is_right, found, wanted, advice)


def _decoding(attempt: Attempt) -> Iterator[Property]:
    kept, dots = _kept(attempt, "codes"), _sums(attempt)[0]
    found = f"{kept:,} unpacked codes stored" if kept else "no unpacked code stored"
    advice = "Each code is used once, so `compute_inline` the block that unpacks it."
    yield Property("No float copy", kept == 0, found, "none", advice, weight=2)
    yield _small_dots(attempt, 4 * PANEL, f"the {PANEL} of one group and panel, or at most {4 * PANEL}")
    yield _lanes(attempt, PANEL)
    terms = dots.loops_over(_TERM)
    unrolled = prod(loop.extent or 1 for loop in takewhile(lambda loop: loop.kind == "unrolled", terms[::-1]))
    advice = "Split the terms of `dots` by 4, and `unroll` the inner piece."
    found = f"{unrolled} neighbouring terms unrolled" if unrolled > 1 else "no neighbouring terms unrolled"
    yield Property("A word at a time", unrolled % 4 == 0, found, "4 neighbouring terms unrolled", advice)
    yield _threads(attempt)


@exercise(Scheduled(_kernel), structure=_decoding)
def decode_schedule(draw: Draw) -> Iterator[Case]:
    yield _case(draw, "", 1, 192, 256)
    yield _case(draw, "", 1, GROUP * int(draw.choice([3, 5])), PANEL * int(draw.choice([5, 7])))


def _strip_advice(attempt: Attempt, lanes: int) -> str:
    """Gives advice if `dots` is computed in strips of the wrong width, and otherwise the empty string."""
    dots, product = _sums(attempt)
    shared = {loop.var for loop in product.loops}
    width = dots.span(_OUTPUT, [loop for loop in dots.loops if loop.var not in shared])
    if width in (1, 2 * lanes, attempt.case.given["shape"][2]):
        return ""
    return (
        f"Your strips are {width} outputs wide when `lanes` is {lanes}, which calls for {2 * lanes}. "
        "Split the outputs by `2 * lanes`."
    )


def _prompting(attempt: Attempt) -> Iterator[Property]:
    (_, inputs, outputs), lanes = attempt.case.given["shape"], attempt.case.given["lanes"]
    codes, dots, kept = attempt.kernel.computing("codes"), _sums(attempt)[0], _kept(attempt, "codes")
    times = codes.turns // (inputs * outputs) if codes else 0
    words = {0: "the unpacking inlined into the sum", 1: "once"}
    found = words.get(times, f"each code unpacked {times} times")
    advice = "`compute_at` `codes` under the loop over the strips, outside the loop over the tiles of rows."
    yield Property("Unpacked once", times == 1, found, "each code unpacked once, for all the rows", advice)
    strip, of_strip = inputs * 2 * lanes, _strip_advice(attempt, lanes)
    found, wanted = f"{kept:,} unpacked codes stored", f"at most one strip's {strip:,}"
    # Strips of another width cost their marks below.
    most = inputs * PANEL if of_strip else strip
    yield Property("No float copy", kept <= most, found, wanted, advice, weight=2)
    sums = _TILE_ROWS * 2 * lanes
    small = _small_dots(attempt, sums, f"at most one tile's {sums}")
    yield replace(small, advice=of_strip or small.advice)

    tile = attempt.kernel.tile(dots)
    rows, wide = dots.span(_ROW, tile.loops), dots.span(_OUTPUT, tile.loops)
    rolled = [loop.var for loop in tile.loops if loop.kind == "serial"]
    found = f"{rows} × {wide} sums inside the loop over the terms"
    yield Property(
        "Register tile",
        (rows, wide) == (_TILE_ROWS, 2 * lanes) and not rolled,
        found + (f", under the plain loop `{rolled[0]}`" if rolled else ""),
        f"{_TILE_ROWS} unrolled rows × {2 * lanes} outputs",
        of_strip or "In `dots`, put the terms outside the tile's rows and lanes, and `unroll` the rows.",
    )
    yield _lanes(attempt, 2 * lanes)
    yield _threads(attempt)


@exercise(Scheduled(_kernel, lambda answer, sch, given: answer(sch, given["lanes"])), structure=_prompting)
def prompt_schedule(draw: Draw) -> Iterator[Case]:
    for lanes, rows, inputs, outputs in ((8, 32, 96, 128), (16, 8, 64, 96), (4, 12, 96, 64)):
        yield _case(draw, f"{lanes} lanes, {rows} rows, ", rows, inputs, outputs, lanes=lanes)
