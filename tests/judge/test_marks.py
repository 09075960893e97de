"""What `progress` remembers, and when it says that a result is stale."""

import os
import time

import nbformat
import pytest

from course_utils.exercises import assignment
from course_utils.marks import Marks
from course_utils.render.report import progress_view
from course_utils.report import Report
from tests.handed_out import hand_out

NAME = "01-emit-te"
HELPER = "FLOOR = 0.0\n\n\ndef clip(v):\n    return te.max(v, FLOOR)"
ANSWER = "def relu(x):\n    return te.compute(x.shape, lambda *i: clip(x[i]))"


@pytest.fixture
def path(tmp_path):
    folder = hand_out(NAME, tmp_path / NAME)
    return folder / f"{NAME}.ipynb"


def save(path, code, written=None):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if cell.metadata.get("nbgrader", {}).get("solution"):
            if "def relu(" in cell.source:
                cell.source = code
            elif cell.cell_type == "markdown" and written:
                cell.source = written
    nbformat.write(notebook, path)
    os.utime(path, (time.time() + 1,) * 2)


def checked(path, name="relu", run=(HELPER, ANSWER)):
    marks = Marks(path)
    marks.keep(Report("relu", "passed", 1, 1), name, run)
    return marks


def states(marks, run=()):
    return {row.id: row.state for row in marks.standing(assignment(NAME), run)}


@pytest.mark.parametrize(
    ("later", "state"),
    [
        ("", "passed"),
        ("x = 3\ndef other():\n    pass", "passed"),
        (ANSWER.replace("\n", "\n    # A comment.\n"), "passed"),
        (ANSWER.replace("x[i]", "-x[i]"), "stale"),
        (HELPER.replace("max", "min"), "stale"),
        ("FLOOR = 1.0", "stale"),
    ],
)
def test_a_result_is_stale_once_what_it_rests_on_changes(path, later, state):
    marks = checked(path)
    assert states(marks, [HELPER, ANSWER, later])["relu"] == state
    save(path, "\n".join([HELPER, ANSWER, later]))
    assert states(marks, [HELPER, ANSWER])["relu"] == state, "edited and saved, but not run"
    assert states(Marks(path))["relu"] == state, "after a restart"


def test_an_answer_that_was_never_saved_or_is_not_the_graded_one_is_stale(path):
    checked(path)
    assert states(Marks(path))["relu"] == "stale"
    run = [HELPER, ANSWER, ANSWER.replace("relu", "second_try")]
    assert states(checked(path, "second_try", run), run)["relu"] == "stale"


def test_a_result_is_stale_once_an_update_has_changed_the_checks(path):
    marks = checked(path)
    assert states(marks, [HELPER, ANSWER])["relu"] == "passed"
    path.with_name("checks.py").write_text("# Corrected.")
    assert states(marks, [HELPER, ANSWER])["relu"] == "stale"


def test_a_registered_function_is_part_of_the_answer_that_names_it(path):
    extern = "@tvm.register_global_func('my.relu')\ndef body(x, out):\n    pass"
    run = [extern, "def relu(x):\n    return call('my.relu', x)"]
    assert states(checked(path, run=run), [*run, extern.replace("pass", "x")])["relu"] == "stale"


def test_full_automatic_marks_are_not_green_while_the_written_answer_is_blank(path):
    marks, lesson = Marks(path), assignment(NAME)
    for exercise in lesson.exercises:
        marks.keep(Report(exercise.id, "passed", exercise.points, exercise.points), exercise.answer, [])
    automatic = sum(exercise.points for exercise in lesson.exercises)
    view = progress_view("A", marks.standing(lesson, []))
    assert view.text.startswith(f"A: {automatic:g} of {automatic + 3:g} points; 3 left blank")
    assert view.html.index("◐") < view.html.index("A: ")
    save(path, ANSWER, "One kernel holds every layer.")
    view = progress_view("A", marks.standing(lesson, []))
    assert "; 3 for a person to mark" in view.text and "◐" not in view.html


def test_damaged_files_cost_only_the_reminder(path):
    checked(path)
    next((path.parent / ".ipynb_checkpoints").iterdir()).write_text('{"relu": 3')
    path.write_text("{")
    assert set(states(Marks(path)).values()) == {"unchecked", "unread"}
