"""Rounding rows to 8 bits, and what both hand-written kernels are watched for."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tvm import tirx

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    MistakeTable,
    Module,
    Placed,
    Property,
    alike,
    case,
    exercise,
    vector_lanes,
)

#: The pairs that set a group's unit.
_PEAKS = ((127, -40.2), (80.3, 46.7), (-9.3, 127))


def strays(attempt: Attempt) -> Iterator[Finding]:
    """A race, a stray index or a read of fresh memory shows in the numbers only by luck."""
    run = attempt.watch(attempt.case.inputs, attempt.case.expected)
    if event := run.doubts.get("open-length", run.stop):
        yield event.finding


def doubts(attempt: Attempt) -> list[Finding]:
    """Gives what the watched run saw that may explain wrong numbers."""
    cause = attempt.watch(attempt.case.inputs, attempt.case.expected).cause
    return [cause.finding] if cause else []


def _top(x: np.ndarray, size: Callable[..., Any] = abs) -> np.ndarray:
    return np.maximum(size(x).max(2), size(x[..., ::2] + x[..., 1::2]).max(2))


def _rounded(
    x: np.ndarray,
    offset: int,
    top: Callable[..., Any] = _top,
    levels: int = 127,
    whole: Callable[..., Any] = np.rint,
    total: Callable[..., Any] = lambda codes: codes.sum(2),
    times: int | None = None,
) -> tuple[np.ndarray, ...]:
    units = top(x) / levels
    codes = whole(x / units[..., None]).astype("int64").astype("int8")
    return codes, units, (total(codes).astype("int32") * (offset if times is None else times))


def _fits(found: Any, supposed: Any) -> bool:
    """Without rounding, a division's last digit decides whether a group's largest code is 126 or 127."""
    is_other = found[0] != supposed[0]
    is_near = is_other.any() and (abs(supposed[0][is_other]) >= 126).all() and alike(found[1], supposed[1])
    return bool(is_near or alike(found, supposed))


_TABLE = MistakeTable(_rounded, at_once=2, fits=_fits)
_slip = _TABLE.mistakes(
    "unit", "Take the largest of `abs(a)`, `abs(b)` and `abs(a + b)` in the group, over 127."
)
_slip("The unit ignores the sums of pairs.", top=lambda x: abs(x).max(2))
_slip("The unit comes from the pairs' sums alone.", top=lambda x: abs(x[..., ::2] + x[..., 1::2]).max(2))
_slip(
    "The unit comes from the largest number, and not the largest magnitude.", top=lambda x: _top(x, np.array)
)
_slip("A pair's magnitudes are added, though opposite signs cancel.", top=lambda x: _top(abs(x)))
_slip("The search carries on from the group before.", top=lambda x: np.maximum.accumulate(_top(x), 1))
_slip("The unit is the largest magnitude over 128, and the code 128 does not fit a byte.", levels=128)
_slip = _TABLE.mistakes("rounding", "Apply `T.nearbyint` before the cast.")
_slip("The codes are cut towards 0, and not rounded.", whole=np.trunc)
_slip("Adding a half before the cast rounds only the positive codes.", whole=lambda x: np.trunc(x + 0.5))
_slip = _TABLE.mistakes("excess", "Add each group's codes to a new `T.int32(0)`, and multiply by `offset`.")
_slip("The excess is not multiplied by `offset`.", times=1)
_slip("The excess uses 128, where this CPU has another `offset`.", times=128)
_slip("The sum of the codes overflows a byte.", total=lambda codes: codes.sum(2).astype("int8"))
_slip("The sum of the codes carries on from the group before.", total=lambda codes: codes.sum(2).cumsum(1))


def _explain(attempt: Attempt) -> list[Finding]:
    known = _TABLE.matching(tuple(attempt.outputs), attempt.case.inputs[0], attempt.case.given["offset"])
    if not known and attempt.outputs[1].max() > 1e-11 > attempt.case.expected[1].max():
        message, advice = "Small groups get too large a unit.", "Guard against 0 with a far smaller number."
        return [Finding("unit-floor", message, advice=advice)]
    return known or doubts(attempt)


def _shares_rows(placed: Placed) -> bool:
    """Only the rows' number is symbolic. A parallel loop of a fixed length may deal them out in chunks."""
    within = [index for access in placed.block.writes for index in access.indices[1:]]
    return any(
        loop.extent is None
        or (loop.extent > 1 and loop.var not in within and None in [one.extent for one in placed.loops[n:]])
        for n, loop in enumerate(placed.loops)
        if loop.kind == "parallel"
    )


def _budget(attempt: Attempt) -> Iterator[Property]:
    kernel = attempt.kernel
    writing = [placed for placed in kernel.blocks() if placed.block.stores(kernel.params[1].name)]
    yield min((vector_lanes(kernel, placed, "Codes on vectors") for placed in writing), key=lambda p: p.ok)
    unshared = [
        output.name
        for output in kernel.params[1:]
        for placed in kernel.blocks()
        if placed.block.stores(output.name) and placed.block.reads and not _shares_rows(placed)
    ]
    wanted = "a parallel loop over the rows"
    found = f"no such loop around `{unshared[0]}`" if unshared else wanted
    yield Property("Threads", not unshared, found, wanted, "Loop over the rows with `T.parallel(rows)`.")


def _case(draw: Draw, label: str, shape: tuple[int, int, int], offset: int, scale: float = 1) -> Case:
    """No element lies near the middle of two codes, where the last digit of a division would decide."""
    levels = draw.integers(-63, 64, shape) + draw.uniform(-0.45, 0.45, shape)
    for n, pairs in enumerate(levels.reshape(-1, shape[2] // 2, 2)):
        pairs[draw.integers(len(pairs))] = np.multiply(_PEAKS[n % 3], (-1) ** n)
    x = (levels * scale * draw.uniform(0.002, 0.05, (*shape[:2], 1))).astype("float32")
    return case(x, label=label, expected=_rounded(x, offset), groups=shape[1], group=shape[2], offset=offset)


@exercise(
    Module(lambda answer, given: answer(tirx.Var("rows", "int32"), *given.values()), returns="PrimFunc"),
    before_run=strays,
    explain=_explain,
    structure=_budget,
)
def round_rows(draw: Draw) -> Iterator[Case]:
    yield _case(draw, "3 rows of 4 groups of 32", (3, 4, 32), 128)
    yield _case(draw, "groups of 64 near 1e-12, and an offset of 8", (2, 3, 64), 8, 4e-12)
