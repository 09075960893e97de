"""The two exercises on attention: as a tensor expression, and in tiles.

The second is marked by the memory that it allocates, and by how often it reads its keys.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, te, tirx

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Compiled,
    Draw,
    Finding,
    Given,
    Property,
    Tensors,
    Wrong,
    differs,
    exercise,
    module_artefact,
    note,
)

from .attending import GROUP, HIDE, MASK, visible
from .cases import SIZES, any_sizes, attention_case, large_case
from .causes import causes, head_too_high

_WHERE_IGNORED = (
    "A reduction has a `where=`. TVM accepts that and then ignores it, so no key is hidden there."
)
_UPSIDE_DOWN = "An index is divided by 0. Is the size of a group upside down, as `kv_heads // heads`?"


def _noting_where(answer: Answer, given: Given) -> object:
    """Notes a reduction with `where=`, which TVM accepts and then drops from the PrimFunc."""
    result = answer()
    if isinstance(result, te.Tensor) and _has_where(result):
        note(Finding("where-ignored", _WHERE_IGNORED, advice=HIDE))
    return result


def _has_where(tensor: te.Tensor) -> bool:
    if not isinstance(tensor.op, te.ComputeOp):
        return False
    body = tensor.op.body[0]
    is_conditional = isinstance(body, te.Reduce) and not isinstance(body.condition, tirx.IntImm)
    return is_conditional or any(map(_has_where, tensor.op.input_tensors))


@exercise(
    Tensors(("q", "k", "v"), _noting_where),
    secret_cases=lambda draw: [attention_case(draw, any_sizes(draw))],
    errors=[("wrong-heads", "Divide by zero", _UPSIDE_DOWN, GROUP)],
    explain=lambda attempt: chain(attempt.noted(Finding), causes(attempt)),
)
def attention(draw: Draw) -> Iterator[Case]:
    yield attention_case(draw, SIZES)
    yield attention_case(
        draw, (3, 3, 7, 7, 5), "a prompt of 7 tokens with none cached, a key head for each head, and d = 5"
    )
    yield attention_case(draw, (4, 1, 1, 70, 6), "one new token of 70, with 4 heads on one key head")
    yield attention_case(draw, (6, 2, 9, 11, 3))
    yield large_case(draw)


#: The bytes that a kernel may allocate. The lesson states it, with the sizes of the long case.
BUDGET = 8192
_LONG = 5003
#: Reads of a key for each query that sees it. Two passes make 2. One pass makes more than 1 if it scores
#: hidden keys or pads its tiles: with the 9 queries padded to a tile of 16, it makes 1.8.
_MOST_READS = 1.9


class Tiled(Compiled):
    """The answer gets the sizes and returns a PrimFunc, which is watched first and then run as it is."""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        (heads, new, d), (kv_heads, total, _) = (shape for shape, _ in request.inputs[:2])
        result = answer(heads, kv_heads, new, total, d, request.given["tile"])
        result = result.mod if isinstance(result, s_tir.Schedule) else result
        if isinstance(result, tvm.IRModule) and len(result.functions) == 1:
            (result,) = result.functions.values()
        return module_artefact(result)

    def run(self, attempt: Attempt, case: Case) -> None:
        watched = attempt.watch(case.inputs, case.expected)
        if watched.stop:
            raise Wrong(_why_it_stopped(attempt, watched.doubts.get("rounded", watched.stop)))
        try:
            super().run(attempt, case)
        except Wrong as wrong:
            raise Wrong(watched.cause.finding) if watched.cause else wrong from None


def _why_it_stopped(attempt: Attempt, stop: Any) -> Finding:
    """Says in attention's own terms what stopped the watched run."""
    name, where = stop.buffer, stop.where
    if stop.kind != "outside":
        return stop.finding
    (kv_heads, total, _), tile = attempt.case.inputs[1].shape, attempt.case.given["tile"]
    is_shared = name in [buffer.name for buffer in attempt.kernel.params[1:3]]
    if is_shared and stop.axis == 0:
        return head_too_high(name, kv_heads, where)
    if is_shared and stop.axis == 1 and total % tile:
        message = (
            f"The last tile runs past the end of `{name}`: {total} keys don't divide into tiles of {tile}."
        )
        advice = "Stop every loop over a tile's keys at `total`, even where the weight is 0."
        return Finding("last-tile", message, where, advice)
    if is_shared and stop.axis == 1:
        message = (
            f"`{name}` is read outside its {total} keys, as when the mask is off by one or there is a tile "
            "too many."
        )
        return Finding("out-of-bounds", message, where, f"Check where each tile starts and stops. {MASK}")
    if stop.shape == (tile,):
        advice = "A tile's own buffer takes the index within the tile, from 0, not the key's position."
        return replace(stop.finding, advice=advice)
    return stop.finding


def _one_kernel(attempt: Attempt) -> Iterator[Finding]:
    if attempt.kernel and len(attempt.outline.kernels) > 1:
        yield Finding("wrong-result", "This exercise wants one PrimFunc, and was given several.")


def _causes(attempt: Attempt) -> Iterator[Finding]:
    # The judge has a better word for an output that is not written, or is read first.
    if not np.array_equal(attempt.run()[0], attempt.run(second=True)[0], equal_nan=True):
        return
    yield from causes(attempt)


def _structure(attempt: Attempt) -> Iterator[Property]:
    (_, new, _), (_, total, _) = (x.shape for x in attempt.case.inputs[:2])
    if total < _LONG:
        return
    watched = attempt.watch(attempt.case.inputs, attempt.case.expected)
    if watched.stop or differs(watched.arrays[-1], attempt.case.expected[0]).any():
        raise Wrong(Finding("wrong-values", "The numbers are wrong when the kernel's loops run in order."))
    sizes = watched.allocated
    used, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__, default="")
    found = f"{used:,} bytes allocated" + (
        f", {sizes[largest]:,} of them for `{largest}`" if used > BUDGET else ""
    )
    advice = "Keep one tile's scores at a time, and carry only the peak, the running sum and the running mix."
    matrix = 4 * new * total
    yield Property(
        "No matrix of scores", used < matrix, found, f"less than one head's matrix, {matrix:,}", advice
    )
    yield Property("No whole row of scores", used <= BUDGET, found, f"at most {BUDGET:,}", advice)
    # One pass earns nothing by itself, since it is easy for a kernel that stores its scores.
    if used <= BUDGET:
        yield _one_pass(attempt, watched.reads[attempt.kernel.params[1].name])


def _one_pass(attempt: Attempt, elements: int) -> Property:
    (heads, new, d), (_, total, _) = (x.shape for x in attempt.case.inputs[:2])
    reads = float(elements / (heads * visible(new, total).sum() * d))
    found = f"{reads:.1f} reads of each key for each query"
    advice = (
        "Compute each score once, and keep it until its tile is done. Don't look ahead for the maximum: "
        "when a tile raises the peak, rescale the running sum and the running mix."
    )
    return Property("One pass over the keys", reads < _MOST_READS, found, "1", advice, weight=2)


@exercise(
    Tiled(),
    secret_cases=lambda draw: [attention_case(draw, any_sizes(draw), tile=int(draw.integers(5, 8)))],
    before_run=_one_kernel,
    explain=_causes,
    structure=_structure,
)
def tiled_attention(draw: Draw) -> Iterator[Case]:
    yield attention_case(draw, SIZES, "12 keys in tiles of 4, with 5 new tokens and 6 heads on 3", tile=4)
    yield attention_case(draw, (6, 2, 11, 11, 5), "a prompt of 11 tokens in tiles of 3", tile=3)
    yield attention_case(draw, (2, 2, 1, 5, 3), "one new token of 5, in a tile of 8", tile=8)
    yield large_case(draw, tile=4)
    yield attention_case(draw, (1, 1, 2, 75, 66), "d = 66, in tiles of 70", tile=70)
    yield attention_case(draw, (2, 1, 9, _LONG, 8), f"{_LONG:,} keys in tiles of 16", tile=16)
