"""Tensorizing a dense layer. The mark is the same on every CPU."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import tvm
from tvm import s_tir

from course_utils import intrinsics
from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Draw,
    Given,
    Placed,
    Property,
    Scheduled,
    Wrong,
    case,
    exercise,
    tensorizing,
)

from ..helpers.programs import int8_dense, pack_weight
from .convs import full_range


def _with_implementation(artefact: Artefact, name: str) -> Artefact:
    pair = (tvm.ir.save_json(intrinsics.description), tvm.ir.save_json(intrinsics.implementation(name)))
    return replace(artefact, intrinsics=dict.fromkeys(artefact.intrinsics, pair))


class _Portable(Scheduled):
    """Whichever intrinsic the answer names, the portable one runs in its place."""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        return _with_implementation(super().produce(answer, request), intrinsics.PORTABLE)


def _call(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
    portable = intrinsics.implementation(intrinsics.PORTABLE)
    s_tir.TensorIntrin.register(tensorizing.NAME, intrinsics.description, portable, override=True)
    answer(sch, tensorizing.NAME, given["rows"])


def _case(draw: Draw, rows: int, batch: int, inputs: int, outputs: int) -> Case:
    x, weight = full_range(draw, "uint8", batch, inputs), full_range(draw, "int8", outputs, inputs)
    label = f"a batch of {batch} with {inputs} inputs and {outputs} outputs, in tiles of {rows} rows"
    expected, sizes = x.astype("int32") @ weight.T.astype("int32"), (batch, inputs, outputs)
    return case(x, pack_weight(weight), label=label, expected=expected, sizes=sizes, rows=rows)


def _row_loop(placed: Placed, rows: int) -> tuple[str, bool]:
    """The kind of the loop over a tile's rows, if there is one, and whether it lies inside the sum."""
    is_inside = False
    for loop in placed.loops:
        covers = placed.covers(loop)
        if [(cover.axis, cover.count, cover.step) for cover in covers] == [(0, rows, 1)]:
            return loop.kind, is_inside
        is_inside |= any(placed.block.axes[cover.axis].kind == "reduce" for cover in covers)
    return "", False


def _structure(attempt: Attempt) -> Iterator[Property]:
    done, rows = "Tensorize" in attempt.steps, attempt.case.given["rows"]
    found = "16 outputs × 4 terms at a time" if done else "ordinary loops"
    wanted = "the intrinsic in place of the two innermost loops"
    advice = "Call `sch.tensorize` on the loop over 16 outputs, after `decompose_reduction`."
    yield Property("Dot product", done, found, wanted, advice, weight=2)
    sums = (_row_loop(placed, rows) for placed in attempt.kernel.blocks() if placed.block.reduces)
    kind, is_inside = next(sums, ("", False))
    found = f"{rows} rows, {kind}, {'inside' if is_inside else 'outside'} the sum"
    if not kind:
        found = f"no loop over {rows} rows"
        advice = "Splitting the batch by `[None, rows]` gives that loop, as the inner one. `rows` varies."
    elif not is_inside:
        advice = "Move that loop below the loop over groups of terms, so that the rows share each load."
    else:
        advice = "It is in the right place. It is this loop that must be unrolled."
    wanted = f"{rows} rows, unrolled, inside the loop over the groups of 4 terms"
    yield Property("Row tile", is_inside and kind == "unrolled", found, wanted, advice)


def _in_assembly(attempt: Attempt) -> Iterator[str]:
    if "Tensorize" not in attempt.steps:
        return
    # No mark depends on this, as an LLVM may have been built without the x86 back end.
    with suppress(Wrong):
        attempt.artefact = _with_implementation(attempt.artefact, "dot_16x4_vpdpbusd")
        attempt.load()
        count = attempt.assembly(intrinsics.CASCADE_LAKE | {"opt-level": 0}).count("\tvpdpbusd")
        yield f"It ran with the portable intrinsic. Compiled for Cascade Lake, it holds {count} × `vpdpbusd`."


@exercise(
    _Portable(lambda given: int8_dense(*given["sizes"]), _call),
    errors=tensorizing.errors(
        "The batch is a multiple of the argument `rows`, and not always of any other number."
    ),
    secret_cases=lambda draw: [
        _case(draw, 2, 10, 4 * int(draw.integers(5, 12)), 16 * int(draw.integers(2, 5)))
    ],
    requires=tensorizing.uses_its_argument,
    structure=_structure,
    notes=_in_assembly,
    allows=("tirx.call_llvm_pure_intrin",),
)
def tensorize_dense(draw: Draw) -> list[Case]:
    return [_case(draw, 4, 8, 24, 48), _case(draw, 3, 12, 40, 32)]
