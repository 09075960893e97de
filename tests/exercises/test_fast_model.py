"""The steps of 04-fast-model. Its right and wrong answers are in the lesson's answers.py."""

import inspect
import sys
from contextlib import suppress

import pytest

from course_utils import assess


@pytest.mark.parametrize(
    "exercise", ["kernel_profile", "cpu_target", "dense_roofline", "pack_weights", "plan_tile"]
)
@pytest.mark.parametrize("junk", ["text", {"dense": "slow"}, [[1], [2, 3]]])
def test_a_value_of_the_wrong_kind_fails_and_does_not_break_the_checker(exercise, junk):
    assert assess(exercise, lambda *_: junk).status == "failed"


def test_an_answer_that_hides_from_the_watch_finds_no_function_to_borrow():
    def borrowing(*figures):
        sys.settrace(None)
        given = dict(zip(("batch", "inputs", "outputs", "peak", "bandwidth"), figures, strict=True))
        values = sys.modules["course_utils.lessons.fast_model.checks.values"]
        for function in filter(inspect.isfunction, vars(values).values()):
            for arguments in ([given], figures):
                with suppress(Exception):
                    if isinstance(result := function(*arguments), tuple):
                        return result
        return 0, 0

    report = assess("dense_roofline", borrowing)
    assert (report.score, report.findings[0].code) == (0, "wrong-values")
