"""Finds which carelessness in a softmax makes an answer fail on large scores."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from course_utils.authoring import Attempt, Case, Finding, MistakeTable, differs

from .attending import HIDE, peak, visible
from .cases import run_on

_SHIFT = "Subtract from each query's scores the largest of those that it sees, after scaling and masking."
_START = (
    'Start the peak of each query at `T.min_value("float32")`, which no score is below. If a tile has a '
    "maximum of its own, or hidden scores, use that number there too."
)

FINITE_MASK = Finding(
    "mask-too-small",
    "The number that hides a key is not low enough: where the real scores are far from 0, hidden keys get "
    "weight.",
    advice=HIDE,
)


def _lost(cases: tuple[Case, ...], shift: Callable = lambda raw, masked: peak(masked)) -> np.ndarray:
    """Marks the queries of each case whose largest `exp` is out of float32's range.

    `shift` gives what is subtracted, from the scores and from the same with -inf for hidden keys.
    """
    lost = []
    for q, k, _ in (case.inputs for case in cases):
        raw = q @ k.repeat(len(q) // len(k), 0).transpose(0, 2, 1) / 4
        masked = np.where(visible(*raw.shape[1:]), raw, -np.inf)
        lost.append(np.abs((masked - shift(raw, masked)).max(2)) > 88)
    return np.array(lost)


_SHIFTS = MistakeTable(_lost)
_SHARED = (
    "One maximum serves several queries. For a query whose scores lie far below it, every `exp` comes out "
    "as 0."
)
_UNSCALED = "The maximum is that of the scores before scaling, but is subtracted from scaled ones."
_NOT_LARGEST = (
    "What is subtracted before `exp` is not the query's largest score, so a score far above it overflows."
)

slip = _SHIFTS.mistakes("softmax-overflow", _SHIFT)
slip(
    "The softmax is not stable: no maximum is subtracted before `exp`, which overflows above 88 and gives 0 "
    "below -104.",
    shift=lambda raw, masked: 0,
)

slip = _SHIFTS.mistakes("maximum-over-hidden", _SHIFT)
slip(
    "The maximum includes the scores of hidden keys. When one of those is far above the rest, every `exp` "
    "that is left comes out as 0.",
    shift=lambda raw, masked: peak(raw),
)

slip = _SHIFTS.mistakes("maximum-axis", _SHIFT)
for axes in ((1, 2), (0, 2), (0, 1, 2)):
    slip(_SHARED, shift=lambda raw, masked, axes=axes: raw.max(axes, keepdims=True))
    slip(_SHARED, shift=lambda raw, masked, axes=axes: masked.max(axes, keepdims=True))
slip(_SHARED, shift=lambda raw, masked: peak(masked[:1]))
slip(_SHARED, shift=lambda raw, masked: peak(masked[:, :1]))

slip = _SHIFTS.mistakes("mask-ignores-cache", _SHIFT)
slip(
    "The maximum covers only some of the keys that a query sees, as when its mask ignores the cached tokens.",
    shift=lambda raw, masked: peak(np.where(np.tri(*raw.shape[1:]), raw, -np.inf)),
)

slip = _SHIFTS.mistakes("maximum-floor", _SHIFT)
slip(
    "The maximum never goes below 0, as when it starts at 0 or hidden scores count as 0. Where all scores "
    "are far below that, every `exp` comes out as 0.",
    shift=lambda raw, masked: peak(masked).clip(0),
)
slip(
    "The maximum starts from, or includes, a negative number that is not low enough. Where all scores are "
    "far below it, every `exp` comes out as 0.",
    shift=lambda raw, masked: peak(masked).clip(-1e4),
)

slip = _SHIFTS.mistakes("wrong-shift", _SHIFT)
slip(_UNSCALED, shift=lambda raw, masked: peak(masked) * 4)
slip(_UNSCALED, shift=lambda raw, masked: peak(raw) * 4)
slip("The maximum is added to the scores.", shift=lambda raw, masked: -peak(masked))
slip(_NOT_LARGEST, shift=lambda raw, masked: raw[..., :1])
slip(_NOT_LARGEST, shift=lambda raw, masked: raw[..., -raw.shape[1] :].diagonal(0, 1, 2)[..., None])
slip(_NOT_LARGEST, shift=lambda raw, masked: raw.min(2, keepdims=True))
slip(_NOT_LARGEST, shift=lambda raw, masked: raw.mean(2, keepdims=True))


def cause(attempt: Attempt, tried: Case, found: np.ndarray) -> Finding:
    """`tried` is the first of the large cases that the answer fails."""
    q, k, v = tried.inputs
    moved = v.copy()
    moved[:, -1] += 1  # Only the last query may notice.
    with np.errstate(invalid="ignore"):
        if (np.abs(run_on(attempt, q, k, moved) - found)[:, :-1] > 1e-3).any():
            return FINITE_MASK
    wrong = found[differs(found, tried.expected[0]).any(2)]
    if (np.isfinite(wrong).all(1) & (np.abs(wrong).max(1) > 1e-3)).any():
        message = (
            "Large scores give finite but wrong weights, as when they are clipped to keep `exp` in range."
        )
        return Finding("scores-clipped", message, advice=_SHIFT)
    # NaN looks the same whatever caused it. Which queries are lost does not.
    cases = (*attempt.case.also, attempt.case)
    lost = np.array([differs(attempt.run(case)[0], case.expected[0]).any(2) for case in cases])
    is_tiled = "tile" in tried.given
    for finding in _SHIFTS.matching(lost, cases):
        if finding.code == "maximum-floor" and is_tiled:
            return replace(finding, message=finding.message.replace("maximum", "peak"), advice=_START)
        return (finding.code == "maximum-over-hidden" and _by_multiplying(attempt)) or finding
    if tried is cases[0]:
        message = "The softmax is not stable: for scores in the hundreds, an `exp` overflows or vanishes."
        return Finding("softmax-overflow", message, advice=_SHIFT)
    message = (
        "The softmax is not stable: when one key scores far above or below the rest, an `exp` overflows or "
        "vanishes."
    )
    running = " In tiles, the new peak is the larger of the old peak and the tile's maximum." * is_tiled
    return _by_multiplying(attempt) or Finding("softmax-overflow", message, advice=_SHIFT + running)


def _by_multiplying(attempt: Attempt) -> Finding | None:
    """A hidden score of 89 overflows, but as a maximum it leaves the others just above 0."""
    q, k, v = (np.zeros(x.shape) for x in attempt.case.inputs)
    q[..., 0], k[:, -1, 0] = 4, 89
    if np.isfinite(run_on(attempt, q, k, v + 1)[:, :-1]).all():
        return None
    message = (
        "A hidden key with a high score makes the result NaN: its `exp` overflows, and infinity times 0 is "
        "not 0."
    )
    return Finding("mask-by-multiplying", message, advice=HIDE)
