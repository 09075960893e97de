"""The exercise on attention over the cache."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Invocation,
    MistakeTable,
    Property,
    differs,
    exercise,
)

from .cache import CALLS, LONG, SHORT, OverCache, function_for, misuses, position, watch_step

_FORM = OverCache(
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


def _top(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.where(seen, scores, -np.inf).max(2, keepdims=True)


def _powers(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.exp(np.where(seen, scores, -np.inf) - _top(scores, seen))


def _mix(weights: np.ndarray, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.einsum("ihj,hjc->ihc", weights, values)


def _attend(
    q: np.ndarray,
    start: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    key_head: Callable = lambda h, share: h // share,
    dot: Callable = lambda terms: terms.sum(3),
    scale: Callable = lambda size: size**-0.5,
    sees: Callable = lambda slot, position: slot <= position,
    weights: Callable = _powers,
    mix: Callable = _mix,
    summands: Callable = _powers,
    add: Callable = lambda summands, seen: summands.sum(2, keepdims=True),
    divide: Callable = np.divide,
    store: Callable = np.float32,
) -> np.ndarray:
    """Computes the right result. Scores, weights and `seen` are indexed by (row, head, slot)."""
    (rows, heads, size), (kv_heads, capacity, _) = q.shape, keys.shape
    head = key_head(np.arange(heads), heads // kv_heads)
    scores = dot(q[:, :, None].astype("float64") * keys[head]) * scale(size)
    seen = sees(np.arange(capacity), start + np.arange(rows)[:, None, None])
    mixed = mix(weights(scores, seen), values[head], seen)
    total = add(summands(scores, seen), seen)  # In a right answer the summands are the weights.
    return store(divide(mixed, total))


def _mistakes(q: np.ndarray, start: np.ndarray, keys: np.ndarray) -> MistakeTable:
    """Lists the mistakes for one call. Each replaces steps or inputs of `_attend`."""
    (rows, heads, size), (kv_heads, capacity, _) = q.shape, keys.shape
    table, is_filled = MistakeTable(_attend, at_once=2), np.arange(capacity) < start + rows

    def family(name: str, advice: str) -> Callable[..., None]:
        return lambda way, message, **steps: table.add(f"{name}-{way}", message, advice, **steps)

    def below(end: Any) -> Callable:
        return lambda slot, position: slot < np.full_like(position, end)

    def last(weights: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return weights * (seen & (seen.cumsum(2) == seen.sum(2, keepdims=True)))

    def running(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return np.where(seen, np.exp(scores - np.maximum.accumulate(np.where(seen, scores, -np.inf), 2)), 0)

    def unmasked(slots: Any) -> Callable:
        return lambda scores, seen: np.exp(scores - _top(scores, seen)) * slots

    def zeroed(slots: Any) -> Callable:
        return lambda scores, seen: np.exp(scores * seen - _top(scores, seen)) * slots

    slip = family("scale", _SCALE)
    slip("none", "The scores are not scaled.", scale=lambda _: 1)
    slip("size", "The scores are divided by `size`, and not by its square root.", scale=lambda _: 1 / size)
    slip("inverse", "The scores are multiplied by the square root of `size`.", scale=np.sqrt)
    message = "The scores are scaled by the width of all heads together."
    slip("width", message, scale=lambda _: (heads * size) ** -0.5)
    slip("capacity", "The scores are scaled by the capacity of the cache.", scale=lambda _: capacity**-0.5)
    message = "The lowest score gets the largest weight: the scores are negated."
    table.add("scale-negated", message, _SOFTMAX, scale=lambda _: -(size**-0.5))
    message = "The scale is applied to the result, after the softmax."
    slip("twice", message, scale=lambda _: 1, store=lambda result: result * size**-0.5)

    slip = family("mask", _SEEN)
    message = "Each row sees only `i + 1` slots, as if no token were cached."
    slip("ignores-cache", message, sees=lambda slot, position: slot <= position - start)
    message = "Each row sees only the new tokens, and none of the cached ones."
    slip("only-new", message, sees=lambda slot, position: (start <= slot) & (slot <= position))
    message = "A token does not see itself: the loop over the slots ends one too early."
    slip("not-itself", message, sees=np.less)
    slip("one-ahead", "A token sees one slot beyond its own.", sees=lambda slot, own: slot <= own + 1)
    slip("future", "Each row sees all the new tokens, those after it too.", sees=below(start + rows))
    slip("first-row", "Every row sees only as far as the first row does.", sees=below(start + 1))
    message = "Each row sees only the `start[0]` cached tokens, and none of the new ones."
    slip("only-cached", message, sees=below(start))
    message = "Each row sees the whole cache, with its later tokens and left-over slots."
    slip("stale", message, sees=below(capacity))

    slip = family("heads", _GROUP)
    message = "Query heads are grouped by remainder: head `h` uses `h % kv_heads`."
    slip("remainder", message, key_head=lambda h, _: h % kv_heads)
    message = "Head `h` uses the key head `h // kv_heads`."
    slip("by-kv-heads", message, key_head=lambda h, _: h // kv_heads % kv_heads)
    message = "Head `h` uses its place within its group as its key head."
    slip("within", message, key_head=lambda h, share: h % share % kv_heads)
    slip("first", "Every query head uses key head 0.", key_head=lambda h, _: 0 * h)

    slip, undivided = family("softmax", _SOFTMAX), {"summands": lambda *_: np.ones((1, 1, 1))}
    message = "The weights are never divided by their sum."
    slip("not-divided", message, **undivided)
    slip("plain-exp", message, weights=lambda scores, seen: np.exp(scores) * seen, **undivided)
    slip("none", "The scores are used as weights, with no softmax.", weights=np.multiply, **undivided)
    message = "The sum is of exponentials, but the values are weighted by raw scores."
    slip("exp-not-kept", message, weights=np.multiply)
    message = "Each weight uses the largest score so far, not the largest of all."
    slip("running-top", message, weights=running, summands=running)
    message = "The mask comes after the softmax, so unseen slots count in its sum."
    slip("mask-after", message, summands=unmasked(True))
    message = "The mask comes after the softmax, so later tokens count in its sum."
    slip("mask-after-new", message, summands=unmasked(is_filled))
    slip = family("softmax", _SEEN)
    message = "Unseen slots get a score of 0, which is a weight of exp(0), not of 0."
    slip("mask-zero", message, weights=zeroed(True), summands=zeroed(True))
    message = "Later tokens get a score of 0, which is a weight of exp(0), not of 0."
    slip("mask-zero-new", message, weights=zeroed(is_filled), summands=zeroed(is_filled))
    slip = family("softmax", _RESCALE)
    slip("old-sum", "The running sum is not rescaled when the largest score grows.", summands=running)
    slip("old-mixture", "The running mixture is not rescaled when the largest score grows.", weights=running)

    message = "The result is a mixture of the keys."
    table.add("mixes-keys", message, "The keys give the scores. Mix `values`.", values=keys)
    table.add(
        "mixes-last",
        "Only the last slot's value reaches the result.",
        "Add each slot's share with `+=`.",
        mix=lambda weights, values, seen: _mix(last(weights, seen), values, seen),
    )
    message = "A score has only the last term of its dot product."
    table.add("sums-dot", message, "Add each term with `+=`.", q=q * (np.arange(size) == size - 1))
    table.add(
        "sums-total",
        "The result is divided by the last weight alone.",
        "Add each weight with `+=`.",
        add=lambda summands, seen: last(summands, seen).sum(2, keepdims=True),
    )
    table.add(
        "sums-slot",
        "Every slot's weight multiplies the value of slot `i`.",
        "Take the slot's own value.",
        mix=lambda weights, values, _: np.einsum("ihj,hic->ihc", weights, values[:, :rows]),
    )

    slip = family("carries", _AFRESH)
    message = "A dot product starts from the one before it, and not from 0."
    slip("dot", message, dot=lambda terms: terms.sum(3).cumsum(2))
    message = "The sum of the weights starts from the row before, and not from 0."
    slip("total", message, divide=lambda mixed, total: mixed / total.cumsum(0))
    message = "The mixture of values starts from the row before, and not from 0."
    slip("mixed", message, divide=lambda mixed, total: mixed.cumsum(0) / total)
    return table


def _explain(attempt: Attempt) -> Iterator[Finding]:
    (q, start), (keys, values) = attempt.invocation.inputs, attempt.case.state
    (wanted,), found = attempt.invocation.expected, attempt.outputs[0]
    if found.shape != wanted.shape:
        return
    is_wrong = differs(found, wanted)
    # Extreme scores make unrelated mistakes give the same result, so the table is not asked about them.
    if attempt.invocation.label == _LOW:
        message = "The search for the largest score starts from a number that real scores can lie below."
        yield Finding("maximum-floor", message, advice='Start it at `T.min_value("float32")`.')
    elif attempt.case.label == _LARGE:
        message = "It is right for small scores only. For scores in the hundreds `exp` overflows or gives 0."
        advice = (
            "Subtract the largest of the scaled scores that the row sees before you take `exp`. Start the "
            "search for it below any score, anew for each row."
        )
        yield Finding("overflow", message, advice=advice)
    elif known := _mistakes(q, start, keys).matching(found, q=q, start=start, keys=keys, values=values):
        yield from known
    elif not is_wrong[:, 0].any() and is_wrong[:, 1].any():
        yield Finding("heads-other", "Query head 0 is right, and head 1 is not.", advice=_GROUP)
    elif np.isnan(found).all():
        message = "Every result is NaN, as when `out` is never written or a row sees no slot at all."
        yield Finding("all-nan", message, advice=_SEEN)


def _step(attempt: Attempt, capacity: int, length: int) -> Any:
    """Watches the kernel attend for the last of `length` tokens."""
    (heads, kv_heads, _, size), draw = attempt.case.given["sizes"], Draw(np.random.PCG64(0))
    inputs = draw.signed(1, heads, size), position(length - 1)
    caches = tuple(draw.signed(2, kv_heads, capacity, size))
    label = f"token {length} in a cache of {capacity}"
    return watch_step(attempt, Invocation(label, inputs, (_attend(*inputs, *caches),)), caches)


def _structure(attempt: Attempt) -> Iterator[Property]:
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


def _conversation(draw: Draw, heads: int, kv_heads: int, capacity: int, size: int, is_counted: bool) -> Case:
    # Every slot is filled, so what lies beyond a call's own tokens is left over from earlier talk.
    cache, calls = tuple(draw.signed(2, kv_heads, capacity, size)), []
    for label, start, rows in CALLS:
        inputs = (draw.signed(rows, heads, size), position(start))
        calls.append(Invocation(label, inputs, (_attend(*inputs, *cache),), function_for(rows)))
    label = f"a conversation with {heads} query heads and {kv_heads} for keys"
    sizes = [heads, kv_heads, capacity, size]
    return Case.sequence(label, calls, cache, sizes=sizes, rows=[1, 4], is_counted=is_counted)


def _large_scores(draw: Draw) -> Case:
    """Whole numbers and a scale of 1/4 keep the scores exact. A left-over slot has the most extreme."""
    q, keys = (draw.integers(-1, 2, shape).astype("float32") for shape in ((1, 3, 16), (1, 12, 16)))
    q[0, :, 0], keys[..., 0], keys[:, 9:, 0] = (40, -40, 0), 30, 60
    q[0, 2, 1], keys[..., 1] = 40, 30 * (-1) ** np.arange(12)
    cache, inputs = (keys, draw.signed(1, 12, 16)), (q, position(5))
    call = Invocation("a token with large scores of both signs", inputs, (_attend(*inputs, *cache),))
    # These are either equal or far apart, so rounding does not move the weights.
    low = np.zeros_like(q)
    low[..., 0], low[..., 1] = -40_000, (40, -40, 40)
    lowest = Invocation(_LOW, (low, position(5)), (_attend(low, position(5), *cache),))
    return Case.sequence(_LARGE, [call, lowest], cache, sizes=[3, 1, 12, 16], rows=[1], is_counted=False)


@exercise(_FORM, before_run=misuses, explain=_explain, structure=_structure)
def cached_attention(draw: Draw) -> Iterator[Case]:
    yield _conversation(draw, 6, 3, SHORT, 8, is_counted=True)
    yield _large_scores(draw)
    kv_heads = int(draw.integers(1, 3))
    yield _conversation(draw, 4 * kv_heads, kv_heads, 11, int(draw.choice([13, 19, 21])), is_counted=False)
