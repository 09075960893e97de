"""05-import-resnet: what the lesson's answers.py can't express."""

import numpy as np
import pytest

from course_utils.judge import verdict
from tests.solutions import solution
from tests.verdicts import assert_right, assert_wrong


@pytest.fixture
def only(monkeypatch):
    """Judge on the cases whose labels hold these words, secret ones too: each case costs a compilation."""

    def choose(*words):
        def chosen(exercise, _):
            rng = np.random.default_rng(7)
            every = (*exercise.drawn(rng), *exercise.drawn(rng, secret=True))
            cases = tuple(case for case in every if any(w in case.label for w in words))
            assert cases, words
            return cases

        monkeypatch.setattr(verdict, "cases_of", chosen)

    return choose


def test_the_error_for_an_unsupported_operator_leaves_no_warning_behind(only):
    only("chain")
    assert assert_right("translate", solution("translate")).output == ""


def test_a_secret_network_names_a_translator_that_passes_on_the_previous_value(only):
    only("another ResNet")
    answer = solution("translate", ("*args, **kwargs", "list(values.values())[-1], *args[1:], **kwargs"))
    assert_wrong("translate", answer, "previous-value")
