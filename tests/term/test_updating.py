"""A student takes in real bundles, with the engine that came in the first of them."""

import os
import shutil
import subprocess
import sys

import pytest

from course_utils.grading.reading import began_as
from course_utils.grading.saved import read_saved
from tests.term.office import A, B

LIGHT = """import atexit, runpy, sys
atexit.register(lambda: print("heavy" if {"tvm", "torch", "nbformat"} & sys.modules.keys() else "light"))
runpy.run_module("course_utils.launcher", run_name="__main__")"""


@pytest.mark.parametrize("is_unpacked_over", [False, True])
def test_merged_work_is_judged_against_the_corrected_release(office, tmp_path, is_unpacked_over):
    def run(*words):
        command, path = [sys.executable, "-P", "-c", LIGHT, *words], {"PYTHONPATH": str(root)}
        done = subprocess.run(command, cwd=root, env=os.environ | path, capture_output=True, text=True)
        assert done.returncode == 0 and done.stdout.endswith("light\n"), done.stderr
        return done.stdout

    office.run("bundle", A)
    shutil.unpack_archive(bundle := office.root / "loopcraft-course.zip", tmp_path)
    root = tmp_path / "loopcraft-course"
    with (root / "course_utils/updating/notebooks.py").open("a") as file:
        file.write("# As an earlier engine had it.\n")
    early = office.work(A, tiled=8, why="Because.")
    early.set("start(", "".join(early["start("]["source"]) + "\nimport math")
    (notebook := root / "assignments" / A / f"{A}.ipynb").write_text(early.text())
    office.append("loopcraft.toml", "tile = [2, 8, 2, 2]")
    office.run("build")
    office.run("bundle", A, B)
    if is_unpacked_over:
        run("doctor", "--help")
        shutil.unpack_archive(bundle, tmp_path)
    assert "You had changed the cell" in run("update", bundle)
    assert "earlier engine" not in (root / "course_utils/updating/notebooks.py").read_text()
    assert (root / "assignments" / B / f"{B}.ipynb").is_file()

    office.run("grade", A, office.zip({"s01/a.ipynb": notebook.read_text(), "s02/a.ipynb": early}))
    assert office.grades() == {"s01": 6, "s02": 2} and office.report_rows(A)["s01"][2] == "waiting"
    # By this, grading knows that the student may have answered the earlier release.
    assert began_as(notebook.read_bytes()) == early.data["metadata"]["loopcraft"]["cells"]
    saved = read_saved(notebook)
    assert saved.kept.release.settings == {"tile": [2, 8, 2, 2]} and not saved.layout.repairs
