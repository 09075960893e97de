"""One step of the online softmax. The answer sees one tile only, so it can't look back at the others."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike

from course_utils.authoring import Attempt, Case, Draw, Finding, Tensors, alike, case, differs, exercise, same

_LARGE = "scores in the hundreds"
_PEAK = "The new peak is the larger of the old peak and the row's largest score in this tile."
_FACTOR = "The old sum was taken against the old peak. Multiply it, and only it, by exp(old peak - new peak)."
_TERMS = "Each score of the tile adds exp(score - new peak) to the sum."


def _reference(peak: torch.Tensor, norm: torch.Tensor, scores: torch.Tensor) -> tuple[torch.Tensor, ...]:
    # All that came before counts as much as the one score peak + log(norm).
    whole = torch.cat([(peak + norm.log())[:, None], scores], 1).logsumexp(1)
    highest = torch.cat([peak[:, None], scores], 1).amax(1)
    return highest, (whole - highest).exp()


def _stepped(
    *inputs: ArrayLike,
    raised: Callable = lambda old, s: np.maximum(old, s.max(1)),
    terms: Callable = lambda s, old, new: np.exp(s - new).sum(1),
    carry: Callable = lambda old, new, norm, fresh, s: norm * np.exp(old - new) + fresh,
) -> np.ndarray:
    """`old` and `new` are the peaks before and after the tile, and `fresh` is the sum of its own terms."""
    old, norm, scores = map(np.asarray, inputs)
    new = raised(old, scores)
    fresh = terms(scores, old[:, None], new[:, None])
    return np.stack([new, carry(old, new, norm, fresh, scores)])


def _two_results(attempt: Attempt) -> Iterator[Finding]:
    shapes, wanted = [buffer.shape for buffer in attempt.kernel.params[3:]], attempt.case.inputs[0].shape
    if shapes != [wanted] * 2:
        found = " and ".join(map(str, shapes))
        message = f"It should return two tensors of shape {wanted}, and what it returns has shape {found}."
        advice = "Return the new peak and the new norm, with one number a row."
        yield Finding("wrong-outputs", message, advice=advice)


def _causes(attempt: Attempt) -> Iterator[Finding]:
    attempt.exercise.form.check_bounds(attempt)
    outputs, peak = attempt.outputs, attempt.case.expected[0]
    if same(outputs[1], peak):
        yield Finding("wrong-outputs", "The two results are swapped.", advice="Return the peak first.")
    elif differs(outputs[0], peak).any():
        yield Finding("running-peak", "The new peak is wrong.", advice=_PEAK)
    elif attempt.case.label == _LARGE or not np.isfinite(outputs[1]).all():
        message = "The peak is right, but an `exp` overflows or vanishes on the way to the sum."
        advice = "Subtract the new peak inside each `exp`, so that no exponent is above 0."
        yield Finding("softmax-unstable", message, advice=advice)
    else:
        message = "The new peak is right, and the new sum is not."
        yield Finding("running-sum", message, advice=f"{_FACTOR} {_TERMS}")


def _step(draw: Draw, label: str, levels: list[int], rises: list[int], tile: int) -> Case:
    """Each row's old peak is near its level, and the tile's scores lie about `rises` above that."""
    level, rise = np.float32(levels), np.float32(rises)
    scores = (level + rise)[:, None] + draw.signed(len(levels), tile)
    scores[0].sort()  # So that some row has its maximum last.
    norm = draw.uniform(1, 5, len(levels)).astype("float32")
    return case(level + draw.signed(len(levels)) / 4, norm, scores, label=label)


@exercise(
    Tensors(("peak", "norm", "scores")),
    reference=_reference,
    steps=_stepped,
    at_once=3,
    before_run=_two_results,
    explain=_causes,
)
def online_softmax(draw: Draw) -> Iterator[Case]:
    yield _step(draw, "a tile that raises some peaks and not others", [1, 2, -5, -2, 3], [1, -3, 1, -3, 0], 7)
    empty = np.full(3, -np.inf, "float32"), np.zeros(3, "float32")
    yield case(*empty, draw.signed(3, 4), label="the first tile, with a peak of -inf and a sum of 0")
    yield _step(draw, _LARGE, [150, -150, 100, -100, 150, -150], [0, 0, -200, 200, -3, -3], *draw.sizes(1))


# A NaN looks the same whatever caused it, so it is no sign of any one mistake.
online_softmax.table.fits = lambda found, supposed: np.isfinite(found).all() and alike(found, supposed)

slip = online_softmax.mistakes("running-peak", _PEAK)
slip("The new peak is the tile's own maximum: the old peak is forgotten.", raised=lambda old, s: s.max(1))
slip("The peak is never raised: the old one is returned.", raised=lambda old, s: old)
slip("The new peak is the smaller of the two maxima.", raised=lambda old, s: np.minimum(old, s.max(1)))
slip("The tile's maximum is added to the old peak.", raised=lambda old, s: old + s.max(1))
slip("The tile's maximum is taken over all rows together.", raised=lambda old, s: np.maximum(old, s.max()))
slip(
    "The tile's scores are summed where their maximum is wanted.",
    raised=lambda old, s: np.maximum(old, s.sum(1)),
)
slip(
    "The tile's minimum is taken where its maximum is wanted.",
    raised=lambda old, s: np.maximum(old, s.min(1)),
)
slip(
    "Only the tile's first score is compared with the old peak.",
    raised=lambda old, s: np.maximum(old, s[:, 0]),
)
slip(
    "The maximum covers only as many scores as there are rows.",
    raised=lambda old, s: np.maximum(old, s[:, : len(s)].max(1)),
)
slip(
    "The peak never goes below 0, even where every score does.",
    raised=lambda old, s: np.maximum(old, s.max(1)).clip(0),
)

slip = online_softmax.mistakes("not-rescaled", _FACTOR)
slip(
    "The running sum is not rescaled when the peak rises.",
    carry=lambda old, new, norm, fresh, s: norm + fresh,
)

slip = online_softmax.mistakes("wrong-rescaling", _FACTOR)
slip(
    "The running sum is rescaled the wrong way: it grows when the peak rises.",
    carry=lambda old, new, norm, fresh, s: norm * np.exp(new - old) + fresh,
)
slip(
    "The tile's own terms are rescaled too, along with the old sum.",
    carry=lambda old, new, norm, fresh, s: (norm + fresh) * np.exp(old - new),
)
slip(
    "The tile's terms are rescaled, in place of the old sum.",
    carry=lambda old, new, norm, fresh, s: norm + fresh * np.exp(old - new),
)
slip(
    "The old sum is multiplied by the difference of the peaks, with no `exp`.",
    carry=lambda old, new, norm, fresh, s: norm * (old - new) + fresh,
)
slip(
    "The old sum is multiplied by the ratio of the peaks.",
    carry=lambda old, new, norm, fresh, s: norm * old / new + fresh,
)
slip(
    "The old peak is missing from the old sum's factor.",
    carry=lambda old, new, norm, fresh, s: norm * np.exp(-new) + fresh,
)
slip(
    "The new peak is missing from the old sum's factor.",
    carry=lambda old, new, norm, fresh, s: norm * np.exp(old) + fresh,
)
slip(
    "The factor is added to the old sum.",
    carry=lambda old, new, norm, fresh, s: norm + np.exp(old - new) + fresh,
)
slip(
    "The old sum is missing: only its factor is added.",
    carry=lambda old, new, norm, fresh, s: np.exp(old - new) + fresh,
)
slip(
    "The old sum is dropped: the result counts this tile alone.", carry=lambda old, new, norm, fresh, s: fresh
)

slip = online_softmax.mistakes("tile-terms", _TERMS)
slip(
    "The tile's scores are shifted by the old peak, not the new one.",
    terms=lambda s, old, new: np.exp(s - old).sum(1),
)
slip(
    "The tile's scores are shifted by the tile's own maximum, not by the new peak.",
    terms=lambda s, old, new: np.exp(s - s.max(1)[:, None]).sum(1),
)
slip("The tile's scores are not shifted before `exp`.", terms=lambda s, old, new: np.exp(s).sum(1))
slip("The tile's scores are summed with no `exp`.", terms=lambda s, old, new: (s - new).sum(1))
slip("Only the tile's largest term is added.", terms=lambda s, old, new: np.exp(s - new).max(1))
slip(
    "The sum covers only as many scores as there are rows.",
    terms=lambda s, old, new: np.exp(s - new)[:, : len(s)].sum(1),
)
slip("The tile's own terms are never added.", terms=lambda s, old, new: np.zeros(len(s)))

slip = online_softmax.mistakes("wrong-rescaling", _FACTOR)
slip(
    "The old sum is inside the reduction, so it is added once for each score.",
    carry=lambda old, new, norm, fresh, s: s.shape[1] * norm * np.exp(old - new) + fresh,
)
slip(
    "The old sum's factor uses the tile's own maximum, not the new peak.",
    carry=lambda old, new, norm, fresh, s: norm * np.exp(old - s.max(1)) + fresh,
)
slip(
    "The old sum's factor uses the tile's own maximum, not the old peak.",
    carry=lambda old, new, norm, fresh, s: norm * np.exp(s.max(1) - new) + fresh,
)
