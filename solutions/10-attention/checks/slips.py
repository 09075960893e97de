"""Finds the slip, or the two or three at once, that give exactly an answer's numbers.

A layer is written once in NumPy, with a keyword for each part that can go wrong. A slip sets one keyword.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, groupby, islice
from typing import Any

import numpy as np

from course_utils.authoring import Attempt, Case, Finding, differs


@dataclass(frozen=True)
class Slip:
    part: str
    value: Any
    code: str
    message: str
    advice: str

    @property
    def finding(self) -> Finding:
        return Finding(self.code, self.message, advice=self.advice)


def slips_of(part: str, code: str, advice: str, *entries: tuple[Any, str]) -> list[Slip]:
    """Several slips in one part, each a value and its message."""
    return [Slip(part, value, code, message, advice) for value, message in entries]


def matching(slips: Sequence[Slip], compute: Callable[..., np.ndarray], found: np.ndarray) -> list[Finding]:
    """The fewest slips with which `compute` gives `found`. List each part's commonest slips first.

    Where a slip leaves an element undefined, `compute` gives NaN, and the answer may hold anything.
    """

    def result(chosen: Sequence[Slip]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return compute(**{slip.part: slip.value for slip in chosen})

    right = result(())
    if right.shape != found.shape:
        return []
    telling = [slip for slip in slips if differs(result([slip]), right).any()]
    parts = groupby(sorted(telling, key=lambda slip: slip.part), lambda slip: slip.part)
    commonest = {id(slip) for _, group in parts for slip in islice(group, 2)}
    triples = combinations([slip for slip in telling if id(slip) in commonest], 3)
    for chosen in chain(combinations(telling, 1), combinations(telling, 2), triples):
        if len({slip.part for slip in chosen}) == len(chosen):
            supposed = result(chosen)
            defined = np.isfinite(supposed)
            # Both ways round, since one huge value in the second widens the tolerance for all the others.
            pair = found[defined], supposed[defined]
            if defined.mean() >= 0.5 and not (differs(*pair) | differs(*pair[::-1])).any():
                return list(dict.fromkeys(slip.finding for slip in chosen))
    return []


def wrong_runs(attempt: Attempt) -> Iterator[tuple[Case, np.ndarray]]:
    """For an `explain` hook: each case whose output has the right shape and wrong numbers, with that output.

    It ends the hook if the answer provably strays outside a buffer, which the judge then reports.
    """
    attempt.exercise.form.check_bounds(attempt)
    for case in (*attempt.case.also, attempt.case):
        outputs, wanted = attempt.run(case), case.expected[0]
        if len(outputs) == 1 and outputs[0].shape == wanted.shape and differs(outputs[0], wanted).any():
            yield case, outputs[0]


def run_on(attempt: Attempt, *inputs: np.ndarray) -> np.ndarray:
    """The answer's output for other inputs of its case's shapes."""
    return attempt.run(Case("", tuple(x.astype("float32") for x in inputs), attempt.case.expected))[0]


def wide(case: Case) -> list[np.ndarray]:
    return [array.astype("float64") for array in case.inputs]
