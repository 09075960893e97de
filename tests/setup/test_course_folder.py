"""`init` and `bundle`, and the wheel that has to carry what they copy."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import course_utils
from autograder import kit
from autograder.build import bundle, sync
from autograder.build.needed import side_files
from autograder.cli import main
from autograder.course import Course
from course_utils.grading import regions

ROOT = Path(__file__).parents[2]


def loopcraft(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init") / "my course"
    result = loopcraft("init", folder)
    assert result.exit_code == 0, result.output
    return folder


@pytest.fixture
def course(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made, tmp_path / "course"))
    return Course.find()


def test_init_leaves_every_lesson_built(course):
    assert course.lessons() == Course(ROOT).lessons() != []
    assert all(
        course.starter(name).is_file() and course.solution(name).is_file() for name in course.lessons()
    )


def test_init_writes_over_nothing(tmp_path):
    (tmp_path / "loopcraft.toml").write_text("mine")
    result = loopcraft("init", tmp_path)
    assert result.exit_code == 1 and "not empty" in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_zip_holds_what_students_need_and_no_more(course):
    first = course.lessons()[0]
    (course.assignments / first / "marks.csv").write_text("private")
    assert loopcraft("bundle", first).exit_code == 0
    with zipfile.ZipFile("loopcraft-course.zip") as archive:
        names = {name.removeprefix("loopcraft-course/") for name in archive.namelist()}
        for page in ("README.md", "docs/students.md", "docs/pictures.md"):
            links = re.findall(r"\]\(([\w./-]+\.md)", archive.read(f"loopcraft-course/{page}").decode())
            assert {(Path(page).parent / link).as_posix() for link in links} <= names
        project = tomllib.loads(archive.read("loopcraft-course/pyproject.toml").decode())["project"]
    package = {name for name in names if name.startswith("course_utils/")}
    beside = {f"assignments/{first}/{path}" for path in side_files(course, first)}
    assert names - package - beside == {
        *("run.py", "pyproject.toml", "environment.yml", "LICENSE", "README.md", "bundle.json"),
        *("docs/students.md", "docs/pictures.md", "docs/gpu.md", "docs/web.md"),
        *(f"docs/course/{page}.md" for page in ("syllabus", "glossary", "tvm-names", "compilers")),
        *(f"assignments/{first}/{file}" for file in (f"{first}.ipynb", "starter.json")),
    }
    files = (path for path in (ROOT / "course_utils").rglob("*.*") if path.suffix not in (".pyc", ".bak"))
    assert package == {path.relative_to(ROOT).as_posix() for path in files if not path.name.startswith(".")}
    assert "apache-tvm-ffi==0.1.14.post1" in project["dependencies"] and "scripts" not in project
    assert not any(pin.startswith("merge3") for pin in project["dependencies"])
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert project["optional-dependencies"] == {name: ours[name] for name in ours.keys() - {"cluster", "dev"}}


def test_a_starter_that_someone_worked_in_is_not_bundled(course):
    first = course.lessons()[0]
    shutil.copy(course.solution(first), course.starter(first))
    result = loopcraft("bundle", first)
    assert result.exit_code == 1 and f"{first}.ipynb" in result.output
    assert not list(course.root.glob("*.zip"))


def test_a_solution_in_the_package_stops_the_bundle(course, tmp_path, monkeypatch):
    first = course.lessons()[0]
    cells = sync.solution_notebooks(course, [first])[first].cells
    (tmp_path / "course_utils").mkdir()
    (tmp_path / "course_utils" / "oops.py").write_text(
        "\n".join(text for cell in cells for text in regions.solutions(cell.source)), encoding="utf-8"
    )
    monkeypatch.setattr(course_utils, "__file__", str(tmp_path / "course_utils" / "__init__.py"))
    Path("old.zip").write_text("last week's")
    result = loopcraft("bundle", first, "--out", "old.zip")
    assert result.exit_code == 1 and "oops.py holds the answer" in result.output
    assert Path("old.zip").read_text() == "last week's"


def test_the_wheel_carries_all_that_init_and_bundle_copy(tmp_path, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    kit.copy_course(tmp_path / "from checkout")
    monkeypatch.setattr(kit, "__file__", str(tmp_path / "site" / "autograder" / "kit.py"))
    kit.copy_course(tmp_path / "from wheel")

    def listing(folder):
        return {p.relative_to(folder) for p in folder.rglob("*.*") if p.suffix not in (".pyc", ".bak")}

    assert listing(tmp_path / "from wheel") == listing(tmp_path / "from checkout")
    assert all(
        (kit.folder() / name).is_file()
        for name in (*bundle.KIT_FILES, *bundle.MANUAL, "pyproject.toml", kit.FIRST_BASE)
    )
    for package in ("autograder", "course_utils"):
        assert listing(ROOT / package) - listing(tmp_path / "site" / package) == set()
