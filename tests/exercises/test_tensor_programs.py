import pytest

from course_utils.diagnose.frames import Raised
from course_utils.diagnose.script_rules import script_mistake
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from tests.solutions import solution
from tests.verdicts import assert_wrong

MOVE = "    sch.reverse_compute_at(relu, j0)\n"


def test_grading_tries_other_sizes():
    exercise = find("small_conv")
    report = judge(exercise, LocalAnswer(solution("small_conv"), exercise), secret=7)
    assert report.passed and report.notes[0].count("kh=") == 3


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (("A[vi, vr])", "A[i, vr])"), "loop-variable-in-block"),
        (("M[vi] = T.max(M[vi], A[vi, vr])", "M = A[vi, vr]"), "buffer-rebound"),
        (("T.max(M[vi], A[vi, vr])", "A[vi][vr]"), "chained-index"),
        (("T.max(M[vi], A[vi, vr])", "2 * A"), "whole-buffer"),
        (("T.max(M[vi], A[vi, vr])", "2**vr"), "script-power"),
        (("T.max(M[vi]", "T.max(M[vi, vr]"), "index-count"),
        (('"SR"', '"S"'), "remap-count"),
        (("T.max(", "max("), "python-condition"),
        (("A[vi, vr])", "a[vi, vr])"), "undefined-name"),
    ],
)
def test_the_parsers_errors_are_put_plainly(edit, code):
    with pytest.raises(Exception, match=r"\w") as caught:
        solution("row_max", edit)(3, 4)
    assert script_mistake(Raised(caught.value)).code == code


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ((MOVE, ""), ("a loop nest of its own", "reverse_compute_at")),
        (("(relu, j0)", "(relu, i)"), ("found under the loop over 32 rows", "10 groups of 8 columns")),
        (("sch.vectorize(sch.get_loops(relu)[-1])", "pass"), ("right place", "8 columns (serial)")),
    ],
)
def test_a_misplaced_relu_costs_one_property(edit, words):
    answer = solution("bmm_schedule", edit)
    report = assert_wrong("bmm_schedule", answer, "structure: Block `C`", *words, status="partial")
    assert sum(not entry.ok for entry in report.properties) == 1
