import os
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell

import course_utils
from course_utils import check, hint, notebook, progress, solved, start
from course_utils.exercises import assignments, find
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
        "import tvm\nfrom course_utils.exercises.schedule import conv2d\n"
        "sch = tvm.s_tir.Schedule(conv2d())\nloops = sch.get_loops('conv2d_nchw')\n"
        "sch.decompose_reduction('conv2d_nchw', loops[4]);"
    )
    for cell, words in (
        ("sch.parallel(loops[0])", "`decompose_reduction` last"),
        ("import tvm.tir", "tvm.tirx"),
    ):
        assert not shell.run_cell(cell).success
        text = capsys.readouterr().out
        assert words in text and cell in text and len(text.splitlines()) <= 5
    shell.run_cell("1 / 0")
    assert "Traceback" in capsys.readouterr().out
