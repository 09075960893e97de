"""11-language-model: attention over the cache."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Invocation,
    Property,
    Watched,
    differs,
    signed,
)

from .conversation import CALLS, LONG, SHORT, OverCache, function_for, position, watch_step
from .slips import equal

ATTENDING = OverCache(
    order=(0, 3, 1, 2, 4),
    axes="`q` and `out` are indexed by (row, head, element), and `keys` and `values` by (key head, slot, "
    "element). Neighbouring query heads share a key head.",
)
_LARGE = "large scores"
_LOW = "a token whose scores are all near -300,000"

_SCALE = "Divide each dot product by the square root of `size`."
_SEEN = "Row `i` has the position `start[0] + i`, and sees the slots from 0 to that one."
_GROUP = "Neighbouring query heads share a key head: the first `heads // kv_heads` of them use head 0."
_AFRESH = "Set it to 0 inside the loop that needs a new sum, just before you add to it."
_SOFTMAX = "The weights are exp(score - largest), divided by their sum over the slots that the row sees."
_RESCALE = "Multiply both the sum and the mixture by exp(old largest - new largest)."
#: A step of the computation, a wrong way to take it, and what to say.
_SLIPS = (
    ("scale", "none", "The scores are not scaled.", _SCALE),
    ("scale", "size", "The scores are divided by `size`, and not by its square root.", _SCALE),
    ("scale", "inverse", "The scores are multiplied by the square root of `size`.", _SCALE),
    ("scale", "width", "The scores are scaled by the width of all heads together.", _SCALE),
    ("scale", "capacity", "The scores are scaled by the capacity of the cache.", _SCALE),
    ("scale", "negated", "The lowest score gets the largest weight: the scores are negated.", _SOFTMAX),
    ("scale", "twice", "The scale is applied to the result, after the softmax.", _SCALE),
    ("mask", "ignores-cache", "Each row sees only `i + 1` slots, as if no token were cached.", _SEEN),
    ("mask", "only-new", "Each row sees only the new tokens, and none of the cached ones.", _SEEN),
    ("mask", "not-itself", "A token does not see itself: the loop over the slots ends one too early.", _SEEN),
    ("mask", "one-ahead", "A token sees one slot beyond its own.", _SEEN),
    ("mask", "future", "Each row sees all the new tokens, those after it too.", _SEEN),
    ("mask", "first-row", "Every row sees only as far as the first row does.", _SEEN),
    (
        "mask",
        "only-cached",
        "Each row sees only the `start[0]` cached tokens, and none of the new ones.",
        _SEEN,
    ),
    ("mask", "stale", "Each row sees the whole cache, with its later tokens and left-over slots.", _SEEN),
    ("heads", "remainder", "Query heads are grouped by remainder: head `h` uses `h % kv_heads`.", _GROUP),
    ("heads", "by-kv-heads", "Head `h` uses the key head `h // kv_heads`.", _GROUP),
    ("heads", "within", "Head `h` uses its place within its group as its key head.", _GROUP),
    ("heads", "first", "Every query head uses key head 0.", _GROUP),
    ("softmax", "not-divided", "The weights are never divided by their sum.", _SOFTMAX),
    ("softmax", "plain-exp", "The weights are never divided by their sum.", _SOFTMAX),
    ("softmax", "none", "The scores are used as weights, with no softmax.", _SOFTMAX),
    (
        "softmax",
        "exp-not-kept",
        "The sum is of exponentials, but the values are weighted by raw scores.",
        _SOFTMAX,
    ),
    (
        "softmax",
        "running-top",
        "Each weight uses the largest score so far, not the largest of all.",
        _SOFTMAX,
    ),
    (
        "softmax",
        "mask-after",
        "The mask comes after the softmax, so unseen slots count in its sum.",
        _SOFTMAX,
    ),
    (
        "softmax",
        "mask-after-new",
        "The mask comes after the softmax, so later tokens count in its sum.",
        _SOFTMAX,
    ),
    ("softmax", "mask-zero", "Unseen slots get a score of 0, which is a weight of exp(0), not of 0.", _SEEN),
    (
        "softmax",
        "mask-zero-new",
        "Later tokens get a score of 0, which is a weight of exp(0), not of 0.",
        _SEEN,
    ),
    ("softmax", "old-sum", "The running sum is not rescaled when the largest score grows.", _RESCALE),
    ("softmax", "old-mixture", "The running mixture is not rescaled when the largest score grows.", _RESCALE),
    ("mixes", "keys", "The result is a mixture of the keys.", "The keys give the scores. Mix `values`."),
    ("mixes", "last", "Only the last slot's value reaches the result.", "Add each slot's share with `+=`."),
    ("sums", "dot", "A score has only the last term of its dot product.", "Add each term with `+=`."),
    ("sums", "total", "The result is divided by the last weight alone.", "Add each weight with `+=`."),
    ("sums", "slot", "Every slot's weight multiplies the value of slot `i`.", "Take the slot's own value."),
    ("carries", "dot", "A dot product starts from the one before it, and not from 0.", _AFRESH),
    ("carries", "total", "The sum of the weights starts from the row before, and not from 0.", _AFRESH),
    ("carries", "mixed", "The mixture of values starts from the row before, and not from 0.", _AFRESH),
)


def attend(
    q: np.ndarray, start: np.ndarray, keys: np.ndarray, values: np.ndarray, **slips: str
) -> np.ndarray:
    """The right result, or with `slips` that of an answer which takes these steps in these wrong ways."""
    (rows, heads, size), (kv_heads, capacity, _), first = q.shape, keys.shape, int(start[0])
    h, i, j = np.arange(heads), np.arange(rows)[:, None, None], np.arange(capacity)

    def chosen(step: str, right: Any, wrong: dict[str, Any]) -> Any:
        return wrong.get(slips.get(step, ""), right)

    share = heads // kv_heads
    others = {"remainder": h, "by-kv-heads": h // kv_heads, "within": h % share, "first": 0 * h}
    head = chosen("heads", h // share, others) % kv_heads
    scales = {"none": 1, "twice": 1, "size": 1 / size, "inverse": size**0.5, "width": (heads * size) ** -0.5}
    scales |= {"capacity": capacity**-0.5, "negated": -(size**-0.5)}
    dots = np.einsum("ihc,hjc->ihj", q.astype("float64"), keys[head])
    dots = chosen("sums", dots, {"dot": q[..., -1:] * keys[head, :, -1]})
    scores = chosen("carries", dots, {"dot": dots.cumsum(2)}) * chosen("scale", size**-0.5, scales)
    ends = {"ignores-cache": i + 1, "not-itself": first + i, "one-ahead": first + i + 2, "stale": capacity}
    ends |= {"future": first + rows, "first-row": first + 1, "only-cached": first}
    end = chosen("mask", first + i + 1, ends)
    sees, is_new = (j < end) & (j >= chosen("mask", 0, {"only-new": first})), j < first + rows
    with np.errstate(all="ignore"):
        masked = np.where(sees, scores, -np.inf)
        top = masked.max(2, keepdims=True)
        powers = np.exp(masked - top)
        running = np.where(sees, np.exp(masked - np.maximum.accumulate(masked, 2)), 0)
        zeroed, every = np.exp(scores * sees - top), np.exp(scores - top)
        both = {"mask-zero": zeroed, "mask-zero-new": zeroed * is_new, "running-top": running}
        raw = {"none": scores * sees, "exp-not-kept": scores * sees, "plain-exp": np.exp(masked)}
        weights = chosen("softmax", powers, both | raw | {"old-mixture": running})
        sums = both | {"mask-after": every, "mask-after-new": every * is_new, "old-sum": running}
        total = chosen("softmax", powers, sums).sum(2, keepdims=True)
        total = chosen(
            "softmax", total, dict.fromkeys(("none", "not-divided", "plain-exp"), np.ones((1, 1, 1)))
        )
        total = chosen("sums", total, {"total": (powers * (j == end - 1)).sum(2, keepdims=True)})
        weights = chosen("sums", weights, {"slot": weights.sum(2, keepdims=True) * (j == i)})
        weights = chosen("mixes", weights, {"last": weights * (j == end - 1)})
        mixed = np.einsum("ihj,hjc->ihc", weights, chosen("mixes", values, {"keys": keys})[head])
        mixed = chosen("carries", mixed, {"mixed": mixed.cumsum(0)})
        result = mixed / chosen("carries", total, {"total": total.cumsum(0)})
    return (result * chosen("scale", 1, {"twice": size**-0.5})).astype("float32")


def _conversation(draw: Draw, heads: int, kv_heads: int, capacity: int, size: int, is_counted: bool) -> Case:
    # Every slot is filled, so what lies beyond a call's own tokens is left over from earlier talk.
    cache, calls = tuple(draw.signed(2, kv_heads, capacity, size)), []
    for label, start, rows in CALLS:
        inputs = (draw.signed(rows, heads, size), position(start))
        calls.append(Invocation(label, inputs, (attend(*inputs, *cache),), function_for(rows)))
    label = f"a conversation with {heads} query heads and {kv_heads} for keys"
    sizes = [heads, kv_heads, capacity, size]
    return Case.sequence(label, calls, cache, sizes=sizes, rows=[1, 4], is_counted=is_counted)


def _large_scores(draw: Draw) -> Case:
    """Whole numbers and a scale of 1/4 keep the scores exact. A left-over slot has the most extreme."""
    q, keys = (draw.integers(-1, 2, shape).astype("float32") for shape in ((1, 3, 16), (1, 12, 16)))
    q[0, :, 0], keys[..., 0], keys[:, 9:, 0] = (40, -40, 0), 30, 60
    q[0, 2, 1], keys[..., 1] = 40, 30 * (-1) ** np.arange(12)
    cache, inputs = (keys, draw.signed(1, 12, 16)), (q, position(5))
    call = Invocation("a token with large scores of both signs", inputs, (attend(*inputs, *cache),))
    # These are either equal or far apart, so rounding does not move the weights.
    low = np.zeros_like(q)
    low[..., 0], low[..., 1] = -40_000, (40, -40, 40)
    lowest = Invocation(_LOW, (low, position(5)), (attend(low, position(5), *cache),))
    return Case.sequence(_LARGE, [call, lowest], cache, sizes=[3, 1, 12, 16], rows=[1], is_counted=False)


def cases(draw: Draw) -> Iterator[Case]:
    yield _conversation(draw, 6, 3, SHORT, 8, is_counted=True)
    yield _large_scores(draw)
    kv_heads = int(draw.integers(1, 3))
    yield _conversation(draw, 4 * kv_heads, kv_heads, 11, int(draw.choice([13, 19, 21])), is_counted=False)


def explain(attempt: Attempt) -> Iterator[Finding]:
    inputs = (*attempt.invocation.inputs, *attempt.case.state)
    (wanted,), found = attempt.invocation.expected, attempt.outputs[0]
    if found.shape != wanted.shape:
        return
    if attempt.invocation.label == _LOW:
        message = "The search for the largest score starts from a number that real scores can lie below."
        yield Finding("maximum-floor", message, advice='Start it at `T.min_value("float32")`.')
        return
    if attempt.case.label == _LARGE:
        message = "It is right for small scores only. For scores in the hundreds `exp` overflows or gives 0."
        advice = (
            "Subtract the largest of the scaled scores that the row sees before you take `exp`. Start the "
            "search for it below any score, anew for each row."
        )
        yield Finding("overflow", message, advice=advice)
        return
    pairs = (pair for pair in combinations(_SLIPS, 2) if pair[0][0] != pair[1][0])
    for slips in (*((slip,) for slip in _SLIPS), *pairs):
        supposed = attend(*inputs, **{step: way for step, way, *_ in slips})
        # A result of nothing but NaN has too many causes.
        if np.isfinite(supposed).any() and equal(found, supposed):
            yield from (Finding(f"{step}-{way}", text, advice=advice) for step, way, text, advice in slips)
            return
    is_wrong = differs(found, wanted)
    if not is_wrong[:, 0].any() and is_wrong[:, 1].any():
        yield Finding("heads-other", "Query head 0 is right, and head 1 is not.", advice=_GROUP)
    elif np.isnan(found).all():
        message = "Every result is NaN, as when `out` is never written or a row sees no slot at all."
        yield Finding("all-nan", message, advice=_SEEN)


def _step(attempt: Attempt, capacity: int, length: int) -> Watched:
    """The last token of `length`."""
    (heads, kv_heads, _, size), draw = attempt.case.given["sizes"], np.random.default_rng(0)
    inputs = signed(draw, 1, heads, size), position(length - 1)
    caches = tuple(signed(draw, 2, kv_heads, capacity, size))
    label = f"token {length} in a cache of {capacity}"
    return watch_step(attempt, Invocation(label, inputs, (attend(*inputs, *caches),)), caches)


def structure(attempt: Attempt) -> Iterator[Property]:
    if not attempt.case.given["is_counted"]:
        return
    runs = [_step(attempt, *sizes) for sizes in ((SHORT, SHORT), (LONG, LONG), (SHORT, 8), (LONG, 8))]
    short, long, early, roomy = (run.turns + sum(run.reads.values()) for run in runs)
    growth, (heads, *_, size) = long / short, attempt.case.given["sizes"]
    yield Property(
        "Work for one token",
        growth <= 1.2 * LONG / SHORT,
        f"{growth:.1f} times the steps after {LONG} tokens as after {SHORT}",
        f"about {LONG // SHORT} times, in proportion to the length",
        "Put no loop over the slots inside another. Find the largest score and the sum once for each row.",
    )
    yield Property(
        "Only the filled slots",
        roomy - early <= 2 * heads * (LONG - SHORT),  # A loop that only clears the scores is let through.
        f"{early:,} steps for the 8th token in a cache of {SHORT}, and {roomy:,} in one of {LONG}",
        "the same work however long the cache is",
        "End the loops over the slots at the row's own position, and not at `capacity`.",
    )
    before, after = (run.allocated for run in runs[:2])
    copies = [name for name in after if after[name] - before.get(name, 0) >= 4 * size * (LONG - SHORT)]
    yield Property(
        "The cache is not copied",
        not copies,
        f"`{copies[0]}`, which has room for a whole head of the cache" if copies else "no buffer of its size",
        "no buffer as large as one head of the cache",
        "Read `keys` and `values` where they lie. One score for each slot is all that has to be kept.",
    )
