"""`bundle --wheel`: what the wheel holds, and what it asks pip for."""

import ast
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from autograder.build import handouts, wheel
from course_utils import lessons
from tests.hub.test_repository import SECRET
from tests.term.office import A, B

ROOT = Path(__file__).parents[2]
NEEDS = {need.name: need for need in map(Requirement, wheel.ranged("1")["dependencies"])}


def test_it_holds_the_lessons_that_students_have_but_no_notebook(office):
    assert f"MB): {B}." in office.run("bundle", B, "--wheel", "--out", "first")
    assert [handout.released for handout in handouts.kept(office.course, B)] == [True]
    assert f"MB): {A}, {B}." in office.run("bundle", A, "--wheel")
    with zipfile.ZipFile(*office.root.glob("*.whl")) as archive:
        names = [name for name in archive.namelist() if not name.startswith("loopcraft-")]
        found = PathDistribution(next(p for p in zipfile.Path(archive).iterdir() if "dist-info" in p.name))
        assert found.name == "loopcraft" and Version(found.version).local.startswith("students.")
        assert {"apache-tvm-ffi==0.1.14.post1", "ipython>=7.34"} <= set(found.requires)
    files = ("checks.py", "settings.py", "exercises.json", "starter.json")
    assert set(names) == {
        *("course_utils/__init__.py", "course_utils/old.py"),
        *(f"course_utils/packaged/{week}/{file}" for week in (A, B) for file in files),
    }


def test_a_solution_stops_the_wheel(office, engine):
    office.edit(f"solutions/{B}/lesson.md", 'return int("1")', SECRET)
    assert "Run `loopcraft build` first" in office.run("bundle", "--wheel", code=1)
    office.run("build")
    (engine / "oops.py").write_text(SECRET)
    assert "oops.py holds the answer to 'easy02'" in office.run("bundle", A, "--wheel", code=1)
    assert not list(office.root.glob("*.whl"))


@pytest.mark.parametrize(
    "options", [["--force"], ["--git", "d", "--out", "o"], ["--wheel", "--out", "a.whl"]]
)
def test_options_that_do_not_go_together(office, options):
    assert "Usage:" in office.run("bundle", *options, code=2)


@pytest.mark.whole_lessons
def test_a_later_wheel_replaces_the_earlier_under_pip(office, engine, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [
        sys.executable,
        "-I",
        "-m",
        "pip",
        "--python",
        tmp_path / "env",
        "install",
        "--no-deps",
        "--no-index",
    ]
    first = wheel.write(office.course, [A], tmp_path)
    (engine / "__init__.py").write_text("WEEK = 2\n")
    (engine / "old.py").unlink()
    for made in (first, wheel.write(office.course, [A], tmp_path)):
        subprocess.run([*pip, made], check=True)
    assert [path.read_text() for path in tmp_path.glob("env/**/course_utils/*.py")] == ["WEEK = 2\n"]


def test_the_ranges_admit_colabs_pins_and_the_kits():
    lines = Path(__file__).with_name("colab-pins.txt").read_text().splitlines()
    colab = dict(line.split("==") for line in lines if not line.startswith("#"))
    kit = dict(pin.split("==") for pin in wheel.ranged("1")["optional-dependencies"]["pinned"])
    assert NEEDS.keys() - colab.keys() == {"apache-tvm", "apache-tvm-ffi"}
    for pins in (colab, kit):
        assert [name for name in NEEDS.keys() & pins.keys() if pins[name] not in NEEDS[name].specifier] == []


def test_it_asks_for_just_what_lessons_and_checks_import():
    """Apart from the extras, and from the parts of `lab`, Validate and `update` that use Jupyter's tools."""
    files = [
        path
        for path in (ROOT / "course_utils").rglob("*.py")
        if path.name not in ("lab.py", "validate.py", "pairing.py")
    ]
    files += [path for folder in lessons.stock().values() for path in lessons.sources(folder)]
    modules = set()
    for node in (node for path in files for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module.partition(".")[0])
    owners = packages_distributions()
    outside = modules - {"course_utils", *sys.stdlib_module_names}
    used = {canonicalize_name(owners.get(module, [module])[0]) for module in outside}
    extras = wheel.ranged("1")["optional-dependencies"]
    optional = {Requirement(pin).name for name in extras.keys() - {"pinned"} for pin in extras[name]}
    assert used - optional == NEEDS.keys()
