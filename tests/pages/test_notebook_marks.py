"""What `check`, `progress` and `solved` say as a notebook is edited, renamed and restarted."""

import os
import shutil
from itertools import count

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from course_utils import lessons, notebook
from course_utils.marks import Marks, definitions, reached
from course_utils.report import Report
from tests.handed_out import hand_out

NAME = "01-emit-te"
HELPER = "def clip(v):\n    return max(v, FLOOR)\nFLOOR = 0"
RIGHT, WRONG = "def relu(x):\n    return clip(x)", "def relu(x):\n    return x"
CHECK = 'check("relu", relu);'


class Student:
    def __init__(self, path, monkeypatch, capsys):
        self.path, self.patch, self.capsys, self.seconds = path, monkeypatch, capsys, count(1_000_000)

    def restart(self, is_named=True):
        self.patch.setenv("JPY_SESSION_NAME", str(self.path) if is_named else "")
        self.patch.setattr(notebook, "_state", state := notebook._Notebook())
        config = Config({"HistoryManager": {"hist_file": ":memory:"}})
        self.shell = InteractiveShell(config=config, user_ns={"check": notebook.check})
        self.patch.setattr(notebook, "get_ipython", lambda: self.shell)
        notebook.start(NAME)
        state.marks = Marks.of_kernel(NAME, state.runs)

    def run(self, *cells):
        self.capsys.readouterr()
        for cell in cells:
            self.shell.run_cell(cell, store_history=True)
        return self.capsys.readouterr().out

    def save(self, *cells):
        found = nbformat.read(lessons.stock()[NAME].parents[1] / "assignments" / NAME / f"{NAME}.ipynb", 4)
        at = next(at for at, cell in enumerate(found.cells) if cell.source.startswith("def relu("))
        found.cells[at : at + 1] = map(nbformat.v4.new_code_cell, cells)
        nbformat.write(found, self.path)
        os.utime(self.path, (next(self.seconds),) * 2)  # The file server's clock need not be ours.

    def move(self, name):
        (self.path.parent / name).parent.mkdir(exist_ok=True)
        self.path = self.path.rename(self.path.parent / name)

    def state(self):
        self.capsys.readouterr()
        notebook.progress()
        return self.capsys.readouterr().out.partition("  relu: ")[2].partition(",")[0]


@pytest.fixture
def student(tmp_path, monkeypatch, capsys):
    folder = hand_out(NAME, tmp_path / "assignments" / NAME)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(
        notebook,
        "assess",
        lambda key, answer: Report(key, "failed", 0, 1) if answer(-1) else Report(key, "passed", 1, 1),
    )
    student = Student(folder / f"{NAME}.ipynb", monkeypatch, capsys)
    student.restart()
    assert student.run(HELPER, RIGHT, CHECK) == "relu: passed (1 / 1)\n"
    student.save(HELPER, RIGHT)
    return student


@pytest.mark.parametrize(
    "name, is_named", [("mine.ipynb", True), ("mine.ipynb", False), ("../x.ipynb", True)]
)
def test_marks_follow_a_notebook_that_is_renamed_or_moved(student, name, is_named):
    student.move(name)
    student.restart(is_named)
    assert student.state() == "passed"
    student.save(HELPER, WRONG)
    assert student.state() == "stale: check it again"


def test_a_rename_under_a_running_kernel_is_followed(student):
    student.move("mine.ipynb")
    student.save(HELPER, WRONG)
    assert "has not been run" in student.run(CHECK)


def test_a_copy_shares_only_the_marks_of_the_same_code(student):
    original, student.path = student.path, shutil.copy(student.path, student.path.with_name("copy.ipynb"))
    student.restart()
    assert student.state() == "passed"
    student.save(HELPER, WRONG)
    assert student.state() == "not checked yet"
    student.run(WRONG, CHECK)
    assert student.state() == "not right yet"
    student.path = original
    student.restart()
    assert student.state() == "passed"


def test_solved_agrees_with_progress_and_never_lets_a_cell_use_what_is_not_there(student, capsys):
    student.restart()
    assert not notebook.solved("relu") and "passed before the kernel was restarted" in capsys.readouterr().out
    student.run(HELPER, RIGHT)
    assert notebook.solved("relu") and student.state() == "passed"
    student.run(WRONG)
    assert not notebook.solved("relu") and "stale" in capsys.readouterr().out and "stale" in student.state()


@pytest.mark.parametrize(
    "saved, says",
    [
        ((HELPER, WRONG), "`relu` has not been run"),
        ((HELPER, RIGHT, WRONG), "`relu` has not been run"),
        ((HELPER, RIGHT + "("), "`relu` has not been run"),
        ((HELPER.replace("max", "min"), RIGHT), "`clip` has not been run"),
        ((HELPER.replace("0", "1"), RIGHT), "`FLOOR` has not been run"),
        ((RIGHT,), "defines `clip` any more"),
    ],
)
def test_a_check_of_code_that_has_been_edited_since_says_so(student, saved, says):
    student.save(*saved)
    assert says in student.run(CHECK).splitlines()[0]
    assert student.state() == "stale: check it again" and not notebook.solved("relu")


def test_comments_later_cells_and_edits_that_were_run_draw_no_caution(student):
    student.save(HELPER, f"{RIGHT}  # Done.", "FLOOR = 5")
    assert student.run(CHECK) == "relu: passed (1 / 1)\n" and student.state() == "passed"
    assert student.run(WRONG, CHECK).startswith("relu: not right yet"), "run, but not yet saved"
    assert student.run(f"{RIGHT}\n1 / 0") and student.run(CHECK) == "relu: passed (1 / 1)\n"


@pytest.mark.parametrize("cell", [WRONG + "(", f"1 / 0\n{WRONG}", f"@missing\n{WRONG}"])
def test_a_check_after_the_answers_cell_has_failed_says_so(student, cell):
    student.run(cell)
    assert "`relu` failed when you last ran it" in student.run(CHECK) and "stale" in student.state()
    assert student.run(RIGHT, CHECK) == "relu: passed (1 / 1)\n"


def test_an_interrupted_cell_gets_one_line(student):
    (line,) = student.run("def slow():\n    raise KeyboardInterrupt\nslow()").splitlines()
    assert line.startswith("Interrupted at") and "line 2" in line


@pytest.mark.parametrize("name", lessons.stock())
def test_no_later_cell_of_a_lesson_makes_a_solutions_mark_stale(name):
    folder = lessons.stock()[name]
    cells = [c.source for c in nbformat.read(folder / f"{name}.ipynb", 4).cells if c.cell_type == "code"]
    known, at_check = {}, {}
    for cell in cells:
        known |= definitions([cell])
        for entry in lessons.manifest(folder)["exercises"]:
            if f'check("{entry["id"]}"' in cell:
                at_check[entry["answer"]] = reached(known, entry["answer"])
    assert at_check and {answer: reached(known, answer) for answer in at_check} == at_check
