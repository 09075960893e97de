"""The integer product's schedule. It runs with the portable intrinsic, so every CPU gives the same mark."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from math import prod
from typing import Any

import numpy as np
from tvm import s_tir, tirx

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Placed,
    Property,
    Scheduled,
    case,
    exercise,
    explained,
    tensorizing,
    vector_lanes,
)
from course_utils.intrinsics import signed_dot

from ..helpers.product import integer_product
from ..helpers.weights import Form

_PANEL = 2  # Among the axes of `dots`.
_ORDER = "First move, split and mark the loops, then call `decompose_reduction`, and then `tensorize`."


def _start(given: Given) -> tirx.PrimFunc:
    tiles = 1 if given["tile"] == 1 else tirx.Var("tiles", "int32")
    return integer_product(Form(*given["form"]), tiles, given["tile"])


def _cause(error: Exception, sch: s_tir.Schedule, tile: int) -> Finding | None:
    """The first case has a whole tile, so an error that is reported for a lone row comes only with that."""
    text, steps = str(error), {step.kind.name for step in sch.trace.insts}
    if tile == 1 and "ComputeAt" in steps and re.search("in a chain|to unpack|index out of range", text):
        message = (
            "With a tile of one row, `dots` has no loop over the rows, since `compute_at` has dropped it."
        )
        return Finding("lone-row", message, advice="Let its row loops be a list, which may be empty.")
    if re.search(r"match the tensor intrin.*with T\.init\(\)", text, re.DOTALL):
        message = "`tensorize` was given a sum that still sets itself to 0, and the intrinsic only adds."
        return Finding("tensorize-init", message, advice=_ORDER)
    late = re.search(r"primitive '(?!decompose)(\w+)'.*compact dataflow", text, re.DOTALL)
    if late and "DecomposeReduction" in steps:
        message = f"`{late[1]}` came after `decompose_reduction`, when TVM can no longer prove it safe."
        return Finding("decompose-too-early", message, advice=_ORDER)
    return None


def _call(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    with explained(lambda error: _cause(error, sch, given["tile"])):
        answer(sch, signed_dot("llvm")._replace(name=tensorizing.NAME).register())


def _sums(placed: Placed, loops: Iterable[Any]) -> int:
    """Counts the sums that these loops run over. A variable number of tiles counts as two."""
    return prod(loop.extent or 2 for loop in loops if not _is_summing(placed, loop))


def _is_summing(placed: Placed, loop: Any) -> bool:
    return any(placed.block.axes[cover.axis].kind == "reduce" for cover in placed.covers(loop))


def _straight(placed: Placed) -> int:
    """Counts the sums that a turn of the outermost summing loop updates, with no further loop."""
    inside = dropwhile(lambda loop: not _is_summing(placed, loop), placed.loops)
    return _sums(placed, [loop for loop in inside if loop.is_flat])


def _budget(attempt: Attempt) -> Iterator[Property]:
    kernel, form = attempt.kernel, Form(*attempt.case.given["form"])
    dots, product = (
        next(p for p in kernel.blocks() if p.block.reduces and p.block.name.startswith(name))
        for name in ("dots", "product")
    )
    most, each = attempt.case.given["tile"] * form.panel, 16 if "Tensorize" in attempt.steps else 1
    found = "the intrinsic" if each == 16 else "ordinary loops"
    advice = "The intrinsic stands for 16 lanes by 4 bytes, with no zeroing among them."
    yield Property("Multipliers", each == 16, found, "the intrinsic", advice, weight=2)
    kept = each * _sums(dots, [loop for loop in dots.loops if loop.var not in {o.var for o in product.loops}])
    advice = "Scale each group's sums as soon as they are complete, before the next group's are begun."
    yield Property("Registers", kept <= most, f"{kept:,} integer sums at a time", f"at most {most}", advice)
    sums = each * _straight(dots)
    advice = "Put the loops over a tile's rows and a panel's lanes inside the quads, and unroll them."
    yield Property("Independent sums", sums >= most, f"{sums} in straight code", f"{most}", advice)
    sums, is_wide = _straight(product), vector_lanes(kernel, product, "", 16).ok
    found = f"{sums} in straight code, {product.lanes} at once"
    advice = "In `product`, the groups go outside the tile. Unroll the rows, and vectorize the lanes."
    yield Property("Scaling", is_wide and sums >= most, found, f"{most}, at least 16 at once", advice)
    first = next(loop for loop in dots.loops if loop.extent != 1)
    is_first = first.kind == "parallel" and [cover.axis for cover in dots.covers(first)] == [_PANEL]
    wanted = "a parallel loop over the panels, outermost"
    found = wanted if is_first else f"the {first.kind} loop `{first.var}` outermost"
    yield Property("Weights read once", is_first, found, wanted, "A thread should take whole panels.")


def _case(draw: Draw, tiles: int, tile: int, *sizes: Any) -> Case:
    form = Form(*sizes)
    panels, groups, quads = form.outputs // form.panel, form.inputs // form.group, form.group // 4
    codes = draw.integers(-127, 128, (tiles, tile, groups, quads, 4), dtype="int8")
    weights = draw.integers(0, 256, (panels, groups, quads, form.panel, 4), dtype="uint8")
    units = draw.uniform(0.005, 0.02, codes.shape[:3]).astype("float32")
    scales = draw.uniform(0.005, 0.02, (panels, groups, form.panel)).astype("float16")
    sums = np.einsum("trgqb,pgqlb->trpgl", codes.astype("float64"), weights - 128.0)
    expected = np.einsum("trpgl,trg,pgl->trpl", sums, units, scales)
    inputs = codes, units, 128 * codes.sum((3, 4), "int32"), weights, scales
    label = f"{tiles} × {tile} rows, panels of {form.panel} and groups of {form.group}"
    return case(*inputs, label=label, expected=expected, form=list(sizes), tile=tile)


@exercise(
    Scheduled(_start, _call),
    errors=tensorizing.errors("A panel has 16 or 32 lanes, and a tile 4 rows or only 1."),
    before_run=tensorizing.uses_its_argument,
    structure=_budget,
    allows=("tirx.call_llvm_pure_intrin",),
)
def integer_schedule(draw: Draw) -> Iterator[Case]:
    yield _case(draw, 2, 4, 96, 128, 64, 32)
    yield _case(draw, 1, 1, 96, 64, 32, 32)
    yield _case(draw, 3, 4, 80, 96, 32, 16)
