import os
import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from tvm import te

import course_utils
from course_utils import check, hint, notebook, progress, solved, start
from course_utils.exercises import assignments, find
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.verdict import judge
from tests.networks import conv_schedule


@pytest.fixture(autouse=True)
def fresh_notebook(monkeypatch):
    monkeypatch.setattr(notebook, "_state", notebook._Notebook())


def test_check_gives_a_number_that_nbgrader_can_read_and_keeps_stderr_clean(capfd):
    def noisy(sch):
        os.write(2, b"a warning from C\n")
        print("a warning from Python", file=sys.stderr)
        conv_schedule()(sch)

    score = check("conv_schedule", noisy)
    assert float(repr(score)) == find("conv_schedule").points
    assert capfd.readouterr().err == ""
    assert "a warning from C" in notebook._state.reports["conv_schedule"].output


def test_progress_and_solved_follow_the_latest_check(capsys):
    start("03-schedule", {"points": {"conv_schedule": 16}})
    assert not solved("conv_schedule")
    check("conv_schedule", conv_schedule())
    assert solved("conv_schedule")
    assert check("conv_schedule", conv_schedule(inline=False)) == 14
    assert not solved("conv_schedule")
    capsys.readouterr()
    progress()
    assert ": 14 of " in capsys.readouterr().out.splitlines()[0]


def test_hints_come_one_at_a_time(capsys):
    for count in (1, 2, 3, 3):
        hint("cnn")
        text = capsys.readouterr().out
        assert [line in text for line in find("cnn").hints] == [number < count for number in range(3)]


def test_ids_are_unique_and_every_exercise_has_hints():
    every = [exercise for assignment in assignments().values() for exercise in assignment.exercises]
    assert len({exercise.id for exercise in every}) == len(every)
    assert [exercise.id for exercise in every if not 1 <= len(exercise.hints) <= 3] == []


def test_a_misspelt_id_is_named():
    with pytest.raises(LookupError, match="Did you mean 'conv_schedule'"):
        course_utils.assess("conv_shedule", None)


def test_tvm_errors_are_short_in_any_cell_and_others_are_left_alone(capsys, monkeypatch):
    shell = InteractiveShell()
    monkeypatch.setattr(notebook, "get_ipython", lambda: shell)
    start("03-schedule")
    shell.run_cell(
        "import tvm\nfrom course_utils.lessons.schedule.helpers import conv2d\n"
        "sch = tvm.s_tir.Schedule(conv2d())\nloops = sch.get_loops('conv2d_nchw')\n"
        "sch.decompose_reduction('conv2d_nchw', loops[4]);"
    )
    for cell, words in (
        ("sch.parallel(loops[0])", "`decompose_reduction` after `parallel`"),
        ("import tvm.tir", "tvm.tirx"),
    ):
        assert not shell.run_cell(cell).success
        text = capsys.readouterr().out
        assert words in text and cell in text and len(text.splitlines()) <= 5
    shell.run_cell("1 / 0")
    assert "Traceback" in capsys.readouterr().out


def test_a_silent_slip_in_any_cell_is_told_once(capsys, monkeypatch):
    shell = InteractiveShell()
    monkeypatch.setattr(notebook, "get_ipython", lambda: shell)
    start("01-emit-te")
    shell.run_cell("from tvm import te\nx = te.placeholder((2,))")
    assert shell.run_cell("y = te.compute((2,), lambda i: x[i] if i == 0 else -x[i])").success
    shell.run_cell("1")
    assert capsys.readouterr().out.count("decided once") == 1


def test_an_interrupted_check_prints_one_line_and_stops_the_run(capsys):
    def interrupted(x):
        raise KeyboardInterrupt

    shell = InteractiveShell(user_ns={"check": check, "answer": interrupted})
    assert not shell.run_cell("check('relu', answer)").success
    assert capsys.readouterr().out.splitlines() == [
        "The check of `relu` was interrupted, so it gave no mark."
    ]


def test_a_failed_report_hands_over_its_case_but_never_a_secret_one(capsys):
    def leaky(x):
        return te.compute(x.shape, lambda *i: te.max(x[i], 0.1 * x[i]))

    case = course_utils.assess("relu", leaky).case
    (x,) = case.inputs
    np.testing.assert_array_equal(case.expected[0], np.maximum(x, 0))
    np.testing.assert_allclose(case.got[0], np.maximum(x, 0.1 * x), rtol=1e-6)
    assert f".got: float32 array {x.shape}" in repr(case)
    case.expected[0][...] = case.got[0]
    assert check("relu", leaky) == 0, "the judge's own arrays must not change with the student's"
    assert 'assess("relu", leaky).case' in capsys.readouterr().out
    assert course_utils.assess("relu", lambda x: 1 / 0).case.got == ()
    assert judge(find("relu"), LocalAnswer(leaky, find("relu")), secret=1).case is None
