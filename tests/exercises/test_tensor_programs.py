import pytest

from autograder.build.regions import stubbed
from course_utils import assess
from course_utils.diagnose.frames import Raised
from course_utils.diagnose.script_rules import script_mistake
from course_utils.exercises import find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from tests.solutions import answer_from, solution, source_of
from tests.verdicts import assert_right, assert_wrong

INIT = "with T.init():\n                    C[vi, vj] = T.float32(0)"
MOVE = "    sch.reverse_compute_at(relu, j0)\n"

ZEROED_FIRST = """
def make_matmul(m, k, n):
    @T.prim_func(s_tir=True)
    def mm(A: T.Buffer((m, k), "float32"), B: T.Buffer((k, n), "float32"), C: T.Buffer((m, n), "float32")):
        for i in range(m):
            for j in range(n):
                with T.sblock("zero"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] = 0.0
            for r, j in T.grid(k, n):
                with T.sblock("add"):
                    vr = T.axis.reduce(k, r)
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] += B[vr, vj] * A[vi, vr]
    return mm
"""
NO_BLOCK = """
def make_transpose(m, n):
    @T.prim_func(s_tir=True)
    def f(A: T.Buffer((m, n), "float32"), B: T.Buffer((n, m), "float32")):
        for i, j in T.grid(m, n):
            B[j, i] = A[i, j]
    return f
"""


@pytest.mark.parametrize(
    ("exercise", "edits"),
    [
        (
            "transpose_loops",
            [("grid(n, m)", "grid(m, n)"), ("B[vi, vj] = A[vj, vi]", "B[vj, vi] = A[vi, vj]")],
        ),
        ("row_max", [('T.min_value("float32")', "A[vi, 0]")]),
        ("row_max", [("M[vi] = T.max(M[vi], A[vi, vr])", "if A[vi, vr] > M[vi]: M[vi] = A[vi, vr]")]),
        ("bmm_schedule", [(MOVE, ""), ("    sch.vectorize(j1)\n", f"    sch.vectorize(j1)\n{MOVE}")]),
    ],
)
def test_other_styles_pass(exercise, edits):
    assert_right(exercise, solution(exercise, *edits))


def test_a_sum_may_be_zeroed_in_a_block_of_its_own():
    assert_right("matmul_loops", answer_from("matmul_loops", ZEROED_FIRST))


def test_grading_tries_other_sizes():
    exercise = find("small_conv")
    report = judge(exercise, LocalAnswer(solution("small_conv"), exercise.form), secret=7)
    assert report.passed and report.notes[0].count("kh=") == 3


@pytest.mark.parametrize(
    ("exercise", "edit", "expected"),
    [
        ("scale_add", ("2 * X[vi] + Y[vi]", "X[vi] + 2 * Y[vi]"), ("wrong-operand", "doubles `Y`")),
        ("transpose_loops", ("A[vj, vi]", "A[vi, vj]"), ("missing-step", "plain copy")),
        ("transpose_loops", ("grid(n, m)", "grid(m, n)"), ("out-of-bounds", "reaches 4")),
        ("broadcast_add", ("B[vj]", "B[vi]"), ("wrong-axis", "by the row")),
        ("row_max", ('T.min_value("float32")', "0.0"), ("wrong-init", "negative")),
        ("row_max", ('T.min_value("float32")', "-100.0"), ("wrong-values", "minus a million")),
        ("row_max", ('M[vi] = T.min_value("float32")', "pass"), ("output-read-first",)),
        (
            "transpose_loops",
            ('vi, vj = T.axis.remap("SS", [i, j])', "vi = T.axis.spatial(m, i); vj = T.axis.spatial(n, j)"),
            ("axis-extent",),
        ),
        ("matmul_loops", ('"SSR"', '"SSS"'), ("axis-kind", "`vr`", "declared spatial")),
        ("matmul_loops", (INIT, "pass"), ("no-init", "T.init()")),
        ("matmul_loops", (INIT, "C[vi, vj] = 0"), ("no-init", "T.init()")),
        ("matmul_loops", ("= C[vi, vj] + ", "= "), ("overwrites-sum", "last term")),
        ("matmul_loops", ("B[vr, vj]", "B[vj, vr]"), ("operand-transposed", "`B`")),
        ("small_conv", ("K[vdi, vdj]", "K[vdj, vdi]"), ("kernel-transposed",)),
        ("small_conv", ("vi + vdi", "vi"), ("window-still", "down")),
    ],
)
def test_mistakes_get_their_cause(exercise, edit, expected):
    assert_wrong(exercise, solution(exercise, edit), *expected)


def test_right_numbers_need_blocks_and_the_right_kinds_too():
    answer = answer_from("transpose_loops", NO_BLOCK)
    assert_wrong("transpose_loops", answer, "structure: Blocks", "T.sblock", status="partial")
    answer = solution("transpose_loops", ('"SS"', '"SR"'))
    assert_wrong("transpose_loops", answer, "structure: Axis kinds", "`vj`", status="partial")


@pytest.mark.parametrize("exercise", ["scale_add", "transpose_loops"])
def test_dots_inside_tvmscript_are_not_an_answer(exercise):
    assert "not answered yet" in str(assess(exercise, answer_from(exercise, stubbed(source_of(exercise)))))


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (("A[vi, vr])", "A[i, vr])"), "loop-variable-in-block"),
        (("M[vi] = T.max(M[vi], A[vi, vr])", "M = A[vi, vr]"), "buffer-rebound"),
        (("T.max(M[vi], A[vi, vr])", "A[vi][vr]"), "chained-index"),
        (("T.max(M[vi], A[vi, vr])", "2 * A"), "whole-buffer"),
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


def test_a_relu_moved_under_the_vector_loop_is_traced_to_that_step():
    def schedule(sch):
        _, lanes = sch.split(sch.get_loops(sch.get_sblock("Y"))[2], [None, 8])
        sch.vectorize(lanes)
        sch.reverse_compute_at(sch.get_sblock("C"), lanes)
        sch.parallel(sch.get_loops(sch.get_sblock("Y"))[0])

    words = "numbers are wrong", "step 3", "sch.reverse_compute_at("
    assert_wrong("bmm_schedule", schedule, "schedule-breaks", *words)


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
