"""What `git add` would take from a course folder."""

import os
import shlex
import subprocess

import pytest

from autograder import ignoring, kit
from autograder.build import release
from tests.build.sample import NAME, loopcraft
from tests.build.test_guard import put

OLD_RULES = b"\xef\xbb\xbf/submitted/\r\n/gradebook.db*\r\n/docs/private/\r\n!/keep.csv"
DATA = (
    *("class.csv", "Grades 2027.xlsx", "returns/s01.html", "week 1/Sample One_31_assignsubmission/a.ipynb"),
    *("sampleone_1001_2002_helpers.py", "sampleone_1001_2003_notes.md", "handins/s01/a.ipynb", "marks.db"),
)
OWN = ("solutions/20-mine/lesson.md", "solutions/20-mine/data.csv", "docs/course/plan.md", "README.md")


@pytest.fixture(autouse=True)
def plain_git(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, check=True)
    return set(done.stdout.split("\0"))


def staged(folder):
    git(folder, "add", "-A", ".")
    return git(folder, "ls-files", "-z")


def test_a_new_course_stages_its_lessons_and_no_students_data(tmp_path):
    kit.copy_course(root := tmp_path / "new")
    git(root, "init")
    before = {path.relative_to(root).as_posix() for path in root.glob("[!.]*/**/*") if path.is_file()}
    put(root, *DATA, *OWN)
    assert staged(root) - {""} == {*before, *OWN, ".gitignore", "loopcraft.toml", "nbgrader_config.py"}


def test_the_kits_own_checkout_has_the_same_rules():
    assert (kit.folder() / ".gitignore").read_text().startswith(ignoring.RULES)


def test_an_old_course_gets_the_rules_once_and_keeps_its_own(course, capsys):
    (course.root / ".gitignore").write_bytes(OLD_RULES)
    git(course.root, "init")
    put(course.root, "slides/1.tex", "returns/s00.html")
    tracked = staged(course.root)
    put(course.root, *DATA, *OWN, "slides/2.tex", "docs/private/a.md", "keep.csv")
    for _ in range(2):
        release.configuration_of(course)
    assert capsys.readouterr().err.count(".gitignore now keeps out") == 1
    assert staged(course.root) - tracked == {*OWN, "slides/2.tex", "keep.csv"}


def test_data_that_git_already_tracks_is_named_with_a_command_that_works(course, capsys):
    git(course.root, "init")
    data = {"class list.csv", "returns/s01.html", f"solutions/{NAME}/roster.txt"}
    put(course.root, *data, "Makefile")
    before = staged(course.root)
    for _ in range(2):
        ignoring.keep_out(course, f"solutions/{NAME}/roster.txt", ".")
    (command,) = [line for line in capsys.readouterr().err.splitlines() if "git rm" in line]
    assert "git rm -r --cached -- 'class list.csv' returns" in "".join(ignoring.news(course))
    git(course.root, *shlex.split(command)[1:])
    assert before - staged(course.root) == data and all((course.root / name).exists() for name in data)
    assert "git rm" not in "".join(ignoring.news(course))


def test_the_build_names_what_git_leaves_out(course):
    git(course.root, "init")
    put(course.root, "talks/1.tex", "Makefile", "class.csv", "submitted/s01/a.ipynb", "quizzes/a/key.html")
    assert "git leaves out Makefile, talks." in loopcraft("build").output
    with (course.root / ".gitignore").open("a") as file:
        file.write("!/talks\n!/Makefile\n")
    assert "git" not in loopcraft("build").output and {"talks/1.tex", "Makefile"} < staged(course.root)


def test_data_that_a_command_is_given_stays_out_wherever_it_lies(course, tmp_path):
    git(tmp_path, "init")
    ignoring.keep_out(course)
    before = staged(tmp_path)
    files = [
        "docs/class [2].csv",
        f"solutions/{NAME}/download/a.py",
        "../returns/s01.html",
        "Sample One.ipynb",
    ]
    put(course.root, *files, "docs/class 2.csv")
    given = [files[0], f"solutions/{NAME}/download", "../returns", files[3], "docs", ".", f"solutions/{NAME}"]
    for _ in range(2):
        ignoring.keep_out(course, *given, None)
    assert staged(tmp_path) - before == {".gitignore", "my course/docs/class 2.csv"}
    rules = (course.root / ".gitignore").read_text()
    assert rules.count("download") == ignoring.RULES.count("download") + 1 and "Sample" not in rules
