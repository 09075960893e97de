"""What the checks of a schedule that is given the 16 by 4 dot intrinsic have in common."""

from collections.abc import Iterator
from traceback import walk_tb
from typing import Any

from tvm import s_tir, tirx

from course_utils.judge.attempt import Attempt
from course_utils.report import Finding

#: A check registers its intrinsic under this name. No lesson shows it, so an answer has to use its argument.
NAME = "dot_16x4_of_the_check"
_UNKNOWN_NAME = (
    "fixed-intrinsic",
    r"TensorIntrin '(.*?)' is not registered",
    "The schedule tensorizes with `{0}`, which is no intrinsic's name.",
    "The argument `intrinsic` holds the name. Pass it on, without quotes.",
)


def _why_unmatched(loop: tirx.For, uneven: str) -> Finding | None:
    """Says what keeps the nest from `loop` inwards from being the description's."""
    nest = [loop]
    while isinstance(nest[-1].body, tirx.For):
        nest.append(nest[-1].body)
    extents, inside = [int(level.extent) for level in nest], nest[-1].body
    if isinstance(inside, tirx.SeqStmt):
        message = "The loop that `tensorize` is given holds the zeroing as well as the sum."
        advice = "Only the 16 outputs and the 4 terms may lie inside the loop over groups of terms."
    elif extents != [16, 4]:
        message = f"From this loop inwards the extents are {extents}, and the description's are [16, 4]."
        advice = "Split off the inner 16 outputs and the inner 4 terms, put them last, and name the first."
    elif any(level.kind != tirx.ForKind.SERIAL for level in nest):
        message = "One of the two innermost loops is marked, and the description's loops are plain."
        advice = "Neither vectorize nor unroll them: the intrinsic replaces both."
    elif isinstance(inside, s_tir.SBlockRealize) and not isinstance(inside.predicate, tirx.IntImm):
        message = "A split does not divide its loop, so the block has a condition that the description lacks."
        advice = uneven
    else:
        return None
    return Finding("tensorize-loops", message, advice=advice)


def _failed_tensorize(error: Exception, uneven: str) -> Finding | None:
    """TVM's message does not say which loop `tensorize` was given, but the frame of that call does."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "tensorize" and "block_or_loop" in frame.f_locals:
            sch, loop = frame.f_locals["self"], frame.f_locals["block_or_loop"]
            is_loop = isinstance(loop, s_tir.schedule.LoopRV) and "no longer exists" not in str(error)
            return _why_unmatched(sch.get(loop), uneven) if is_loop else None
    return None


def errors(uneven: str) -> list[Any]:
    """Gives the rules for an exercise's `errors`. `uneven` is the advice for a split that leaves a rest."""
    return [lambda error: _failed_tensorize(error, uneven), _UNKNOWN_NAME]


def uses_its_argument(attempt: Attempt) -> Iterator[Finding]:
    for name in attempt.artefact.intrinsics.keys() - {NAME}:
        message = f"The schedule tensorizes with `{name}`, not with the intrinsic that it was given."
        advice = "Pass `intrinsic` on: another CPU needs another one."
        yield Finding("fixed-intrinsic", message, advice=advice)
