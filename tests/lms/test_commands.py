import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from nbgrader.api import Gradebook

from autograder.build.leaks import Secrets
from autograder.cli import main
from autograder.course import Course
from autograder.export.gradescope import run
from autograder.gradebook.results import ExerciseResult, Result
from course_utils.grading.regions import BEGIN, replace, stubbed
from course_utils.report import Finding

KIT = Path(__file__).parents[2]
NAME = "01-emit-te"


@pytest.fixture
def kit(tmp_path, monkeypatch):
    root = tmp_path / "course"
    shutil.copytree(KIT / "solutions" / NAME, root / "solutions" / NAME)
    shutil.copy(KIT / "loopcraft.toml", root)
    monkeypatch.chdir(root)
    return Course(root)


def loopcraft(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.mark.skipif(sys.platform != "linux", reason="Gradescope runs Linux")
@pytest.mark.whole_lessons
def test_the_gradescope_zip_grades_by_its_own_script(kit, tmp_path):
    assert loopcraft("gradescope", NAME).exit_code == 0
    root = tmp_path / "autograder"
    with zipfile.ZipFile(kit.root / f"{NAME}-gradescope.zip") as archive:
        archive.extractall(root / "source")
        assert all(archive.getinfo(n).external_attr >> 16 & 0o100 for n in ("setup.sh", "run_autograder"))
    assert not Secrets.of(kit).in_files([root / "source/course"])
    assert not Secrets.of(kit).in_files([root / "source/packages"], own=BEGIN)
    assert Course(root / "source/course").secret_seed() == kit.secret_seed()
    subprocess.run(["bash", "-n", root / "source/setup.sh"], check=True)
    shutil.copy(root / "source/run_autograder", root)
    (root / "submission").mkdir()

    handed_in, written = root / "submission/mine (1).ipynb", root / "results/results.json"
    notebook = nbformat.read(kit.solution(NAME), 4)
    right, wrong, *blank = [c for c in notebook.cells if c.cell_type == "code" and BEGIN in c.source]
    wrong.source = replace(wrong.source, lambda _: "raise ValueError('on purpose')")
    for cell in blank:
        cell.source = stubbed(cell.source)
    nbformat.write(notebook, handed_in)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", root / "run_autograder"], env=os.environ | {"PATH": path}, check=True, cwd=root)
    results = json.loads(written.read_text())
    first, second, *rest = results["tests"]
    assert first["name"].endswith(f"({right.metadata.nbgrader.grade_id})") and first["status"] == "passed"
    assert results["score"] == first["score"] == first["max_score"] > 0
    assert second["status"] == "failed" and "on purpose" in second["output"]
    assert [test["score"] for test in rest] == [0] * len(blank)

    handed_in.write_bytes(handed_in.read_bytes()[:500])
    run.main(root)
    results = json.loads(written.read_text())
    assert "not graded. mine (1).ipynb" in results["output"] and "submit again" in results["output"]
    assert (results["score"], results["extra_data"]["status"]) == (0, "ungraded")


def test_no_zip_is_made_with_a_solution_in_it(kit):
    answers = (cell.source for cell in nbformat.read(kit.solution(NAME), 4).cells if BEGIN in cell.source)
    (kit.root / "loopcraft.toml").write_text(
        "".join(f"# {line}\n" for a in answers for line in a.splitlines())
    )
    assert "holds the answer" in loopcraft("gradescope", NAME).output
    assert not list(kit.root.glob("*.zip"))


def test_a_fault_of_the_grader_is_no_score_on_gradescope():
    exercises = (ExerciseResult("cnn", "CNN", "error", 0, 8, (Finding("fault", "No LLVM"),)),)
    results = run.as_results(Result("s", NAME, "error", cause="No LLVM", exercises=exercises))
    assert "No LLVM" in results["output"] and '"score"' not in json.dumps(results)


def test_export_takes_up_manual_marks(kit, tmp_path):
    assert "Did you mean" in loopcraft("export", "01-emit").output
    assert "graded yet" in loopcraft("export", NAME).output
    # An untouched starter is the cheapest work to grade.
    source = tmp_path / "download"
    source.mkdir()
    shutil.copy(KIT / "assignments" / NAME / f"{NAME}.ipynb", source / "s_1001_501_a.ipynb")
    assert loopcraft("grade", NAME, str(source), "--jobs", "1").exit_code == 0
    with Gradebook(f"sqlite:///{kit.root / 'gradebook.db'}", "loopcraft") as book:
        notebook = book.find_submission_notebook(NAME, NAME, "s_1001")
        notebook.grades[0].manual_score, points = 1, notebook.max_score
        notebook.comments[0].manual_comment = "Come to office hours"
        book.db.commit()
    sheet = f"Student,ID,Section,Lab (1)\nPoints Possible,,,{2 * points:g}\nS,1001,A,"
    (tmp_path / "sheet.csv").write_text(sheet)
    assert loopcraft("export", NAME, "--sheet", str(tmp_path / "sheet.csv"), "--out", "out").exit_code == 0
    assert (kit.root / "out/sheet-filled.csv").read_text() == f"{sheet}2"
    with (kit.root / "out/grades.csv").open() as file:
        assert [row["score"] for row in csv.DictReader(file)] == ["1"]
    with zipfile.ZipFile(kit.root / f"out/{NAME}-feedback-canvas.zip") as archive:
        feedback = nbformat.reads(archive.read("s_1001_501_a.ipynb"), 4)
    nbformat.validate(feedback)
    assert any("Come to office hours" in cell.source for cell in feedback.cells)
