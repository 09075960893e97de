"""The kinds of quiz question on 10-attention. Logarithms and right angles spare the reader a calculator."""

from fractions import Fraction

import numpy as np

from course_utils.authoring import Draw, MistakeTable, ask, crossed, mistaken, printed, question, which

from .checks import online_softmax, rotary
from .checks.attending import GROUPINGS, KNOWN, MASKS

_SLIP = "That comes of a mistake. {}"
_LOGS = "`ln` is the natural logarithm, so `exp(ln a - ln b)` is `a / b`."


def _only(table: MistakeTable, *phrases: str) -> MistakeTable:
    """Keeps the mistakes whose sentences hold one of these phrases: those that can be tried by hand."""
    return MistakeTable(
        table.steps, rows=[row for row in table.rows if any(p in row.message for p in phrases)]
    )


def _logs(numbers: list[int]) -> str:
    return f"`[{', '.join(f'ln {n}' for n in numbers)}]`"


@question(needs="rotary")
def rotary_mistake(draw: Draw):
    x, degrees = np.float32([[draw.picks(range(1, 10), 4)]]), draw.picks([90, 180, 270], 2)
    table = _only(rotary.table, "Neighbouring", "wrong way", "Both halves", "Sine and", "Only the first")
    results = mistaken(table, x, offset=1, speed=lambda i, d, base: np.radians(degrees)[i])[1]
    wrong = {sentence.split(" That is")[0]: result.ravel() for sentence, result in results.items()}
    got = draw.pick(wrong.values())
    text = (
        "Rotary positions pair column `i` with column `i + d / 2`, and turn a pair `(a, b)` into `(a cos - "
        f"b sin, b cos + a sin)`. Here `d` is 4, and pair 0 should turn by {degrees[0]}° and pair 1 by "
        f"{degrees[1]}°. A faulty kernel gives `result`.{printed(x=x.ravel(), result=got)}What is its "
        "mistake?"
    )
    return which(text, got, wrong)


@question(needs="attention")
def keys_seen(draw: Draw):
    (kv_heads, group), new, cached = (
        draw.picks([2, 3, 4, 5], 2),
        draw.pick([3, 4, 5]),
        draw.pick(range(6, 13)),
    )
    query = draw.pick(range(1, new - 1))
    heads, other_heads = mistaken(_only(GROUPINGS, "remainder", "divided"), kv_heads * group, kv_heads)
    mask, other_masks = mistaken(_only(MASKS, "own key.", "next token", "as if", "counts"), new, new + cached)
    by_head, wrong_heads = draw.pick((why, one) for why, one in other_heads.items() if "where" not in why)
    # Each mistake errs upwards as often as downwards, so that the highest choice is no good guess.
    up, more = draw.pick([1, -1]), draw.pick([1, -1])
    telling = np.flatnonzero((np.sign(wrong_heads[0] - heads[0]) == up) & (wrong_heads[0] < kv_heads))
    if not telling.size:
        return None
    head = draw.pick(telling)
    by_mask, wrong_mask = draw.pick(
        (why, one)
        for why, one in other_masks.items()
        if one[query, 0] and np.sign(one[query].sum() - mask[query].sum()) == more
    )

    def read(heads: list[np.ndarray] = heads, mask: np.ndarray = mask) -> str:
        return f"keys 0 to {np.flatnonzero(mask[query])[-1]} of key head {heads[0][head]}"

    slips = {by_head: {"heads": wrong_heads}, by_mask: {"mask": wrong_mask}}
    text = (
        f"A causal attention has {kv_heads * group} query heads on {kv_heads} key heads, grouped as in "
        f"SmolLM2. There are {new + cached} tokens in all, and the last {new} are new, so each head has "
        f"{new} queries. All counts start at 0. Which keys does query {query} of head {head} see?"
    )
    return ask(text, *crossed(draw, read, slips), _SLIP)


@question(needs="attention")
def hiding_mistake(draw: Draw):
    terms = draw.picks(range(2, 10), 4)
    # With d = 1 a query of 1 has its keys as its scores, and the rows of an identity matrix show the weights.
    q, k, v = np.ones((1, 2, 1)), np.log(terms).reshape(1, 4, 1), np.eye(4)[None]
    table = _only(KNOWN, "set to 0", "after the softmax", "left out of", "no causal", "query's own key")
    wrong = {
        sentence: f"`[{', '.join(str(Fraction(one).limit_denominator(99)) for one in result[0, 0])}]`"
        for sentence, result in mistaken(table, q=q, k=k, v=v)[1].items()
    }
    got = draw.pick(wrong.values())
    text = (
        f"In a causal attention over 4 tokens, the third token's scaled scores are {_logs(terms)}. {_LOGS} "
        f"A faulty kernel mixes the four values for this token with the weights {got}. What is its mistake?"
    )
    return which(text, got, wrong)


@question(needs="online_softmax")
def running_sum(draw: Draw):
    unit, norm = draw.pick([2, 3, 5]), draw.pick(range(2, 8))
    peak, *tile = (unit * draw.pick([1, 2]) for _ in range(3))
    tile = draw.picks([*tile, 4 * unit], 3)
    table = _only(
        online_softmax.table, "rescaled", "is dropped", "by the old peak", "largest term", "never added"
    )
    right, wrong = mistaken(table, np.log([peak]), np.float64([norm]), np.log([tile]))
    text = (
        f"After some tiles, an online softmax has the peak `ln {peak}` and the running sum {norm}. The next "
        f"tile's scores are {_logs(tile)}. {_LOGS} What is the running sum after that tile?"
    )
    # A sum that needs rounding would be ruled out at a glance, since the right one never does.
    sums = {why: round(one[1, 0], 6) for why, one in wrong.items()}
    sums = {why: one for why, one in sums.items() if one % (0.25 if one < 10 else 0.5) == 0}
    return ask(text, right[1, 0], sums, _SLIP)
