"""Runs a wrong answer again, for the hooks that look for its cause."""

from collections.abc import Callable, Iterator

import numpy as np

from course_utils.authoring import Attempt, Case, differs

#: A part of a layer's computation, which a known mistake can replace.
Step = Callable[..., np.ndarray]


def wrong_runs(attempt: Attempt) -> Iterator[tuple[Case, np.ndarray]]:
    """Yields each case whose output has the right shape and wrong numbers, with that output.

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
