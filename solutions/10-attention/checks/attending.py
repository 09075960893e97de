"""Attention in NumPy as named steps, and the mistakes that are made in each step."""

from collections.abc import Callable

import numpy as np

from course_utils.authoring import MistakeTable

#: The score of a hidden key.
LOWEST = -1e30
SCALE = "Multiply each score by 1 / sqrt(d), once, before the softmax."
MASK = (
    "Query i is the token at position total - new + i. It sees the keys up to that position, itself included."
)
HIDE = 'Replace the score of a hidden key by `te.min_value("float32")`, before the maximum and the `exp`.'
GROUP = (
    "Consecutive query heads share a key head: head h reads head h // (heads // kv_heads) of `k` and of `v`."
)
SOFTMAX = "For each head and query, take the maximum and the sum over the keys, and divide by that sum."


def _causal(i: np.ndarray, j: np.ndarray, cached: int) -> np.ndarray:
    return j <= i + cached


def visible(new: int, total: int, mask: Callable = _causal) -> np.ndarray:
    """Says which keys each query sees."""
    return mask(*np.indices((new, total)), total - new)


def _consecutive(h: np.ndarray, heads: int, kv_heads: int) -> np.ndarray:
    return h // (heads // kv_heads)


_GROUPED = _consecutive, _consecutive


def heads_read(heads: int, kv_heads: int, group: tuple[Callable, Callable] = _GROUPED) -> list[np.ndarray]:
    """Gives the head of `k` that each query head reads, and then the head of `v`."""
    return [pick(np.arange(heads), heads, kv_heads) for pick in group]


def peak(scores: np.ndarray) -> np.ndarray:
    return scores.max(2, keepdims=True)


def _sum(terms: np.ndarray) -> np.ndarray:
    return terms.sum(2, keepdims=True)


def _shifted(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores - peak(scores))


def _softmax(scores: np.ndarray, peak_axis: int = 2, sum_axis: int | tuple[int, ...] = 2) -> np.ndarray:
    powers = np.exp(scores - scores.max(peak_axis, keepdims=True))
    return powers / powers.sum(sum_axis, keepdims=True)


def attended(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    group: tuple[Callable, Callable] = _GROUPED,
    operands: Callable = lambda q, k, v: (q, k, v),
    scale: Callable = lambda d: d**-0.5,
    mask: Callable = _causal,
    reach: Callable = lambda total: total,
    hide: Callable = lambda s, seen, softmax: softmax(np.where(seen, s, LOWEST)),
    softmax: Callable = _softmax,
    sweep: Callable = lambda s, softmax: softmax(s),
    mix: Callable = np.matmul,
) -> np.ndarray:
    """`reach` and `sweep` say how far and how the softmax goes over the keys. Only tiles get those wrong."""
    (heads, new, d), (kv_heads, total, _) = q.shape, k.shape
    of_keys, of_values = heads_read(heads, kv_heads, group)
    q, k, v = operands(q, k.take(of_keys, 0, mode="clip"), v.take(of_values, 0, mode="clip"))
    seen = visible(new, total, mask) & (np.arange(total) < reach(total))
    weights = hide(q @ k.transpose(0, 2, 1) * scale(d), seen, lambda s: sweep(s, softmax))
    # What a query that sees no key gives depends on how keys are hidden.
    return np.where(seen.any(1)[:, None] | ~seen.any(), mix(weights, v), np.nan)


MASKS = MistakeTable(visible)

slip = MASKS.mistakes("no-mask", MASK)
slip(
    "There is no causal mask, or it never holds: every query sees every key, later ones too.",
    mask=lambda i, j, cached: j >= 0,
)

slip = MASKS.mistakes("mask-ignores-cache", MASK)
slip(
    "The mask ignores the cached tokens: query i sees only keys 0 to i, as if it were at position i.",
    mask=lambda i, j, cached: j <= i,
)

slip = MASKS.mistakes("mask-off-by-one", MASK)
slip("The mask is off by one: it hides each query's own key.", mask=lambda i, j, cached: j < i + cached)
slip(
    "The mask is off by one: each query also sees the next token's key.",
    mask=lambda i, j, cached: j <= i + cached + 1,
)

slip = MASKS.mistakes("mask-reversed", MASK)
for mask in (lambda i, j, cached: j >= i + cached, lambda i, j, cached: j > i + cached):
    slip("The mask is the wrong way round: it hides the earlier keys, and shows the later ones.", mask=mask)
for mask in (lambda i, j, cached: j >= i, lambda i, j, cached: j > i):
    slip(
        "The mask is the wrong way round, hiding the earlier keys, and it ignores the cached tokens.",
        mask=mask,
    )

slip = MASKS.mistakes("mask-ignores-cache", MASK)
slip(
    "The mask ignores the cached tokens, and is off by one too: query i sees only the keys before i.",
    mask=lambda i, j, cached: j < i,
)
slip(
    "The mask ignores the cached tokens, and is off by one too: query i sees keys 0 to i + 1.",
    mask=lambda i, j, cached: j <= i + 1,
)
slip(
    "The mask hides the cached tokens: the queries see only new ones.",
    mask=lambda i, j, cached: (j >= cached) & (j <= i + cached),
)

slip = MASKS.mistakes("wrong-mask", MASK)
slip(
    "The mask counts `new` cached tokens, and there are total - new.",
    mask=lambda i, j, cached: j <= i + len(i),
)
slip(
    "The mask hides all the new tokens: the queries see only cached ones.",
    mask=lambda i, j, cached: j < cached,
)
slip(
    "The mask is the same for every query: it stops at the first new token.",
    mask=lambda i, j, cached: j <= cached,
)
slip("Each query sees only its own key.", mask=lambda i, j, cached: j == i + cached)
slip(
    "Every key gets the same weight, as when the mask hides them all. Is its offset the wrong way round?",
    mask=lambda i, j, cached: j < 0,
)

# An answer shows only which heads of `v` it reads.
GROUPINGS = MistakeTable(heads_read, fits=lambda found, supposed: np.array_equal(found, supposed[1]))


def _grouping(code: str, how: str, pick: Callable) -> None:
    slip = GROUPINGS.mistakes(code, GROUP)
    slip(f"{how}.", group=(pick, pick))
    slip(f"{how}, where `v` is read.", group=(_consecutive, pick))
    slip(f"{how}, where `k` is read.", group=(pick, _consecutive))


_grouping("heads-by-remainder", "Heads are grouped by remainder, h % kv_heads", lambda h, heads, kv: h % kv)
_grouping(
    "wrong-heads",
    "The head's index is divided by kv_heads, not by the size of a group",
    lambda h, heads, kv: h // kv,
)
_grouping(
    "heads-by-remainder",
    "Heads are grouped by remainder, h % (heads // kv_heads)",
    lambda h, heads, kv: h % (heads // kv),
)
_grouping("wrong-heads", "Every query head uses key head 0", lambda h, heads, kv: 0 * h)

KNOWN = MistakeTable(attended, rows=[*MASKS.rows, *GROUPINGS.rows])

slip = KNOWN.mistakes("mask-by-zero", f"A score of 0 still gets weight, since exp(0) is 1. {HIDE}")
slip(
    "The scores of hidden keys are set to 0, or multiplied by 0, which does not hide them.",
    hide=lambda s, seen, softmax: softmax(s * seen),
)

slip = KNOWN.mistakes("mask-after-softmax", HIDE)
slip(
    "The mask comes after the softmax: hidden keys count in the sum, so the weights that are left "
    "add up to less than 1.",
    hide=lambda s, seen, softmax: softmax(s) * seen,
)

slip = KNOWN.mistakes("wrong-hiding", HIDE)
slip(
    "Hidden keys are given a huge positive score, so they take all the weight.",
    hide=lambda s, seen, softmax: softmax(np.where(seen, s, 1e30)),
)
slip(
    "Hidden scores are multiplied by a huge negative number, which makes the negative ones huge "
    "and positive.",
    hide=lambda s, seen, softmax: softmax(np.where(seen, s, s * -1e30)),
)
slip(
    "A mask of ones and zeros is added to the scores, which hides nothing.",
    hide=lambda s, seen, softmax: softmax(s + seen),
)
slip(
    "Hidden keys are left out of the softmax's sum, but their values are still mixed in.",
    hide=lambda s, seen, softmax: np.exp(s) / _sum(np.exp(s) * seen),
)

slip = KNOWN.mistakes("softmax-axis", SOFTMAX)
slip(
    "The softmax runs along the wrong axis: over the queries, not over the keys.",
    softmax=lambda s: _softmax(s, 1, 1),
)
slip(
    "The softmax's sum runs along the wrong axis: over the queries, not over the keys.",
    softmax=lambda s: _softmax(s, 2, 1),
)
slip(
    "The softmax runs along the wrong axis: over the heads, not over the keys.",
    softmax=lambda s: _softmax(s, 0, 0),
)
for softmax in (lambda s: _softmax(s, 2, (1, 2)), lambda s: _softmax(s, (1, 2), (1, 2))):
    slip("The softmax's sum runs over all of a head's queries together.", softmax=softmax)

slip = KNOWN.mistakes(
    "maximum-axis", f"A shift cancels only if it is the same for all of a query's keys. {SOFTMAX}"
)
slip(
    "The maximum is taken along the wrong axis: over the queries, not over the keys.",
    softmax=lambda s: _softmax(s, 1),
)
slip(
    "The maximum is taken along the wrong axis: over the heads, not over the keys.",
    softmax=lambda s: _softmax(s, 0),
)

slip = KNOWN.mistakes("not-normalised", SOFTMAX)
slip("The weights are never divided by their sum.", softmax=_shifted)
slip("The weights are never divided by their sum.", softmax=np.exp)
slip(
    "The weights are divided by the sum of the scores, not of their exponentials.",
    softmax=lambda s: _shifted(s) / _sum(s),
)
slip(
    "The weights are divided by the number of keys, not by their sum.",
    softmax=lambda s: _shifted(s) / s.shape[2],
)
slip("The weights are divided by the maximum, not by their sum.", softmax=lambda s: _shifted(s) / peak(s))
slip("The weights are multiplied by their sum.", softmax=lambda s: _shifted(s) * _sum(_shifted(s)))
slip("The weights are divided by their sum twice.", softmax=lambda s: _softmax(s) / _sum(_shifted(s)))
slip(
    "The maximum is subtracted in the weights, but not in the sum that divides them.",
    softmax=lambda s: _shifted(s) / _sum(np.exp(s)),
)
slip(
    "The maximum is subtracted in the sum, but not in the weights that it divides.",
    softmax=lambda s: np.exp(s) / _sum(_shifted(s)),
)

slip = KNOWN.mistakes("wrong-softmax", SOFTMAX)
slip("The softmax is applied twice.", softmax=lambda s: _softmax(_softmax(s)))
slip(
    "The maximum is subtracted after the `exp`, not inside it.",
    softmax=lambda s: (np.exp(s) - peak(s)) / _sum(np.exp(s) - peak(s)),
)
slip(
    "The values are mixed by the scores themselves: the softmax is missing.",
    softmax=lambda s: s * (s > LOWEST),
)
slip("The softmax has no `exp`.", softmax=lambda s: s * (s > LOWEST) / _sum(s * (s > LOWEST)))

slip = KNOWN.mistakes(
    "wrong-operand",
    "A score is a query times a key, over all d columns. The weight of key j multiplies row j of `v`.",
)
slip("The weights mix the keys, not the values.", operands=lambda q, k, v: (q, k, k))
slip("The keys and the values are swapped.", operands=lambda q, k, v: (q, v, k))
slip("The scores are made from the values, not from the keys.", operands=lambda q, k, v: (q, v, v))
slip(
    "Each score leaves out the last of its d products.",
    operands=lambda q, k, v: (q * (np.arange(q.shape[2]) < q.shape[2] - 1), k, v),
)
slip(
    "Each score sums only `total` of its d products.",
    operands=lambda q, k, v: (q * (np.arange(q.shape[2]) < k.shape[1]), k, v),
)
slip(
    "Each score is only the last of its d products: they are not added up.",
    operands=lambda q, k, v: (q * (np.arange(q.shape[2]) == q.shape[2] - 1), k, v),
)
slip(
    "The sum over the values stops after `new` keys, and there are `total`.",
    operands=lambda q, k, v: (q, k, v * (np.arange(k.shape[1]) < q.shape[1])[:, None]),
)
