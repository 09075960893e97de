"""The cases that plain and tiled attention share, and further runs that show why an answer is wrong."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from course_utils.authoring import Attempt, Case, Draw, as_torch, case, differs

from ..helpers import torch_attention

LARGE = "large scores"
#: The large case's heads, kv_heads, new, total and d. An ordinary case of these sizes must come before it.
SIZES = 6, 3, 5, 12, 16


def _case(label: str, *inputs: np.ndarray, **given: int) -> Case:
    return case(*inputs, label=label, expected=torch_attention(*map(as_torch, inputs)), **given)


def attention_case(draw: Draw, sizes: tuple[int, ...], label: str = "", **given: int) -> Case:
    """`sizes` are heads, kv_heads, new, total and d."""
    heads, kv_heads, new, total, d = sizes
    inputs = draw.signed(heads, new, d), draw.signed(kv_heads, total, d), draw.signed(kv_heads, total, d)
    label = label or f"{heads} heads on {kv_heads} key heads, with {new} new tokens of {total}"
    return _case(label, *inputs, **given)


def any_sizes(draw: Draw) -> tuple[int, ...]:
    kv_heads, group = draw.permutation([2, 3, 4])[:2].tolist()
    new, d = int(draw.integers(2, 7)), int(draw.integers(7, 14))
    return kv_heads * group, kv_heads, new, new + int(draw.integers(9, 20)), d


def large_case(draw: Draw, **given: int) -> Case:
    """Draws scores that are too large for a careless softmax.

    Every input is a multiple of 1/4 and the scale is 1/4, so the scores are exact in float32, in any order of
    summing. The largest lie so far apart that one key takes all the weight, however they are rounded later.
    """
    heads, kv_heads, new, total, d = SIZES

    def one(label: str, of_query: np.ndarray, of_key: np.ndarray) -> Case:
        """Each score is `of_query` times `of_key`, give or take a few."""
        q, k = (np.round(draw.signed(*shape) * 4) / 4 for shape in ((heads, new, d), (kv_heads, total, d)))
        q[..., 0], k[..., 0] = 4 * of_query, of_key
        return _case(label, q, k, draw.signed(kv_heads, total, d), **given)

    levels = np.resize([192, -192, 64, 0, -64, 192, 0], (heads, new))
    levels[-1] = -64  # A head with no high score tells a maximum for each head from one for all.
    apart = np.zeros((kv_heads, total))
    apart[0, -1] = apart[1, 1] = apart[2, 5] = 256
    extreme = np.append(draw.permutation(total - 1) * 256 - 98_304, 98_304)
    both_signs = np.resize([1, -1], (heads, 1))
    hundreds = one("scores in the hundreds", levels, np.ones(total))
    far = one("one key far from the rest", both_signs, apart)
    return replace(one(LARGE, both_signs, extreme), also=(hundreds, far))


def wrong_runs(attempt: Attempt) -> Iterator[tuple[Case, np.ndarray]]:
    """Yields each case whose output has the right shape and wrong numbers, with that output.

    It ends the hook if the answer provably strays outside a buffer, which the judge then reports.
    """
    attempt.exercise.form.check_bounds(attempt)
    for tried in (*attempt.case.also, attempt.case):
        outputs, wanted = attempt.run(tried), tried.expected[0]
        if len(outputs) == 1 and outputs[0].shape == wanted.shape and differs(outputs[0], wanted).any():
            yield tried, outputs[0]


def run_on(attempt: Attempt, *inputs: np.ndarray) -> np.ndarray:
    """The answer's output for other inputs of its case's shapes."""
    return attempt.run(Case("", tuple(x.astype("float32") for x in inputs), attempt.case.expected))[0]
