"""git carries only the notebook of assignments/NAME/, so the copies beside it may be missing or stale."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from autograder import kit
from autograder.build import release, sync
from autograder.course import Course
from course_utils import lessons
from course_utils.grading.release import KeptStarter
from course_utils.grading.saved import read_saved
from course_utils.launcher.lab import find_notebook
from tests.build.sample import edit, loopcraft

NAME = "20-bounds"


def git(folder, *words):
    who = ("-c", "user.name=Sample", "-c", "user.email=sample@example.org")
    subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)


def publish(course, monkeypatch):
    monkeypatch.chdir(course.root)
    sync.build(course)
    git(course.root, "add", "-A")
    git(course.root, "commit", "-m", "A lesson")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=["fresh", "pulled"])
def courses(request, tmp_path, monkeypatch):
    """The author's course and a clone. One that has pulled holds the copies of an earlier build."""
    monkeypatch.setattr("autograder.build.checks.try_out", lambda *_: [])
    author, clone = Course(tmp_path / "author"), Course(tmp_path / "clone")
    author.root.mkdir()
    (author.root / "loopcraft.toml").touch()
    for name in (".gitignore", "nbgrader_config.py"):
        shutil.copy(kit.folder() / name, author.root)
    monkeypatch.chdir(author.root)
    loopcraft("new", NAME)
    git(author.root, "init")
    publish(author, monkeypatch)
    git(tmp_path, "clone", author.root, clone.root)
    assert list(contents(clone.assignments / NAME)) == [f"{NAME}.ipynb"]
    if request.param == "pulled":
        monkeypatch.chdir(clone.root)
        sync.build(clone)
        (clone.assignments / NAME / "checks.py").write_text("raise SystemExit('stale')")
        digest = lessons.manifest(clone.assignments / NAME)["checks"]
        edit(clone.assignments / NAME / "exercises.json", digest, lessons.digest(clone.assignments / NAME))
        shutil.copytree(clone.assignments / NAME, clone.assignments / "19-bounds")  # Since renumbered.
        (clone.assignments / "19-bounds" / f"{NAME}.ipynb").unlink()
    with (author.solutions / NAME / "checks.py").open("a") as checks:
        checks.write("\n# Mended.\n")
    (author.solutions / NAME / "table.csv").write_text("1,2")
    (author.solutions / NAME / "rubric.txt").write_text("Private.")
    with author.lesson(NAME).open("a") as lesson:
        lesson.write("\nSee `table.csv`.\n")
    (author.root / "loopcraft.toml").write_text("[grading]\ncell_seconds = 7")
    publish(author := Course(author.root), monkeypatch)
    git(clone.root, "pull")
    monkeypatch.chdir(clone.root)
    return author, Course(clone.root)


def test_a_notebook_goes_by_the_lesson_as_it_now_is(courses, monkeypatch):
    _, clone = courses
    mine = clone.starter(NAME).rename(clone.assignments / NAME / "mine.ipynb")
    assert find_notebook(clone.root, "20") == mine
    monkeypatch.chdir(mine.parent)
    assert [f for name, f in lessons.folders().items() if "bounds" in name] == [clone.solutions / NAME]
    kept = read_saved(mine).kept
    assert (kept.limits.cell_seconds, kept.files) == (7, ("table.csv",))
    assert any("See `table.csv`" in cell.source for cell in kept.release.starter.cells)


def test_students_get_what_the_author_built(courses):
    author, clone = courses
    assert loopcraft("build", "--check").exit_code == 0
    assert loopcraft("bundle").exit_code == 0
    inside = f"loopcraft-course/assignments/{NAME}/"
    assert contents(zipfile.Path("loopcraft-course.zip", inside)) == contents(author.assignments / NAME)
    assert "kept as" not in loopcraft("build").output
    assert contents(clone.assignments / NAME) == contents(author.assignments / NAME)


@pytest.mark.whole_lessons
def test_check_and_nbgrader_need_no_build(courses):
    def run(*words):
        done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    author, clone = courses
    run("nbgrader", "release_assignment", NAME)
    (released,) = clone.root.glob(f"exchange/*/outbound/{NAME}")
    assert contents(released) == contents(author.assignments / NAME)
    said = run("autograder", "check", shutil.copy(clone.solution(NAME), clone.assignments / NAME / "a.ipynb"))
    (points,) = KeptStarter.of(released).release.points.values()
    assert f"Total: {points:g} of {points:g}" in said and "missing" not in said and "changed" not in said
    (clone.assignments / NAME / "a.ipynb").unlink()
    shutil.rmtree(clone.assignments / "19-bounds", ignore_errors=True)
    run("nbgrader", "generate_assignment", NAME)
    assert contents(clone.assignments / NAME) == contents(author.assignments / NAME)


def test_the_starter_that_check_derives_is_the_one_that_students_get():
    def gist(cells):
        return [(c.id, c.cell_type, c.source, c.metadata.get("tags")) for c in cells]

    course = Course(kit.folder())
    for name in course.lessons():
        derived, built = KeptStarter.of(course.assignments / name), release.built_starter(course, name)
        assert gist(derived.release.starter.cells) == gist(built.cells)
        assert derived.files == KeptStarter.read(sync.kept_starter(course, name, built)).files
