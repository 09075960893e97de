"""`loopcraft upgrade`, against a stand-in kit."""

import itertools
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from nbformat import v4

from autograder import kit
from autograder.build import handouts
from autograder.course import Course
from course_utils import files
from tests.build.sample import edit, loopcraft

ROOT = Path(__file__).parents[2]
LESSON, CHECKS, PICTURE = (f"solutions/a/{name}" for name in ("lesson.md", "checks.py", "plot.png"))
PAGE = "docs/course/syllabus.md"
TEXT = "# A\n\none\n\ntwo\n\nthree\n"


def put(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def contents(root):
    paths = (path for path in root.rglob("*") if path.is_file() and ".loopcraft" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def upgrade(code=0, *names):
    result = loopcraft("upgrade", *names)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    root = tmp_path / "kit"
    put(root, {LESSON: TEXT, CHECKS: "x = 1\n", PICTURE: b"\0old", PAGE: "# Syllabus\n"})
    put(root, {"solutions/b/lesson.md": "# B\n", "loopcraft.toml": "", "nbgrader_config.py": ""})
    monkeypatch.setattr(kit, "folder", lambda: root)
    return root


@pytest.fixture
def mine(theirs, tmp_path, monkeypatch):
    kit.copy_course(root := tmp_path / "course")
    monkeypatch.chdir(root)
    return root


def test_both_sides_edits_are_kept_and_a_second_run_changes_nothing(mine, theirs):
    own = {"solutions/own/lesson.md": "# Own\n", "solutions/a/notes.txt": "", "solutions/a/a.ipynb": "mine"}
    own["solutions/a/private_cases.py"] = "x = 2\n"
    put(mine, {LESSON: TEXT.replace("one", "mine"), **own})
    new = {"solutions/c/lesson.md": "# C\n", "solutions/a/checks/__init__.py": "", PICTURE: b"\0new"}
    put(theirs, {LESSON: TEXT.replace("three", "theirs"), PAGE: "# Plan\n", **new})
    put(theirs, {"solutions/a/a.ipynb": "theirs", "solutions/a/exercises.json": "{}"})
    (theirs / CHECKS).unlink()
    before, kits = contents(mine), contents(theirs)
    assert "`loopcraft build`" in upgrade().splitlines()[-1]
    after = contents(mine)
    assert after[LESSON] == b"# A\n\nmine\n\ntwo\n\ntheirs\n"
    assert all(after[name] == before[name] for name in own)
    assert all(after[name] == kits[name] for name in (*new, PAGE))
    assert not {CHECKS, "solutions/a/exercises.json"} & after.keys()
    assert "have all" in upgrade() and contents(mine) == after


def test_a_lesson_that_has_gone_out_waits_until_it_is_named(mine, theirs, monkeypatch):
    handouts.save(Course(mine), "a", handouts.Handout(v4.new_notebook(), {}, True, "2026"))
    put(mine, {LESSON: (yours := TEXT.replace("one", "mine"))})
    put(theirs, {LESSON: TEXT + "four\n", CHECKS: "x = 2\n", "solutions/b/lesson.md": "# Later\n"})
    for _ in range(2):
        assert "maximum changes: a. " in upgrade()
        assert [(mine / name).read_text() for name in (LESSON, CHECKS)] == [yours, "x = 1\n"]
    assert (mine / "solutions/b/lesson.md").read_text() == "# Later\n"
    write = files.replacing
    with monkeypatch.context() as patch:
        patch.setattr(
            "autograder.build.upgrade.write_whole",
            lambda p, *a: sys.exit(9) if p == mine / LESSON else write(p, *a),
        )
        upgrade(9, "a")
    upgrade()  # It finishes what the run that was cut short had begun.
    assert [(mine / name).read_text() for name in (LESSON, CHECKS)] == [yours + "four\n", "x = 2\n"]


def test_what_was_deleted_stays_deleted(mine, theirs):
    shutil.rmtree(mine / "solutions/b")
    (mine / PAGE).unlink()
    for version in "12":
        put(theirs, dict.fromkeys(["solutions/b/lesson.md", f"solutions/b/new{version}.py", PAGE], version))
        upgrade()
        assert not (mine / "solutions/b").exists() and not (mine / PAGE).exists()


def test_a_lesson_that_the_kit_dropped_is_kept_whole(mine, theirs):
    shutil.rmtree(theirs / "solutions/a")
    assert "Kept solutions/a" in upgrade()
    assert {LESSON, CHECKS, PICTURE} <= contents(mine).keys()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_windows_text_is_no_edit_and_stays_windows_text(mine, theirs, encoding):
    def saved(text):
        return ("\ufeff" + text).replace("\n", "\r\n").encode(encoding)

    put(mine, {LESSON: saved(TEXT.replace("one", "é")), CHECKS: saved("x = 1")})
    edit(theirs / LESSON, "three", "3")
    (theirs / CHECKS).unlink()
    upgrade()
    assert (mine / LESSON).read_bytes() == saved("# A\n\né\n\ntwo\n\n3\n") and not (mine / CHECKS).exists()


def test_a_conflict_holds_both_sides_until_it_is_settled(mine, theirs):
    put(mine, {LESSON: (yours := TEXT.replace("three\n", "mine"))})
    put(theirs, {LESSON: TEXT.replace("three", "theirs"), PAGE: "new\n"})
    assert f"{LESSON}, line 7" in upgrade(1)
    marked = (mine / LESSON).read_text()
    assert "<<<<<<< yours\nmine\n" in marked and "=======\ntheirs\n>>>>>>> " in marked
    assert (mine / PAGE).read_text() == "new\n"
    assert [path.read_text() for path in mine.glob(".loopcraft/replaced/*/lesson.md")] == [yours]
    edit(theirs / LESSON, "# A", "# Later")
    assert LESSON in upgrade(1) and (mine / LESSON).read_text() == marked
    put(mine, {LESSON: yours})
    upgrade()
    assert (mine / LESSON).read_text() == "# Later\n\none\n\ntwo\n\nmine\n"


def test_conflicts_that_markers_cannot_show_leave_my_files_alone(mine, theirs):
    put(mine, own := {PICTURE: b"\0mine", CHECKS: b"x = 2\n", "solutions/c/lesson.md": b"# Mine\n"})
    put(theirs, {PICTURE: b"\0new", "solutions/c/lesson.md": "# C\n", "solutions/c/checks.py": ""})
    (theirs / CHECKS).unlink()
    said = upgrade(1)
    assert all(f"{name}: " in said for name in (PICTURE, CHECKS, "solutions/c"))
    assert own.items() <= contents(mine).items() and not (mine / "solutions/c/checks.py").exists()
    assert (mine / f"{PICTURE}.kit~").read_bytes() == b"\0new" and PICTURE in upgrade(1)
    (mine / f"{PICTURE}.kit~").unlink()
    (mine / "solutions/c").rename(mine / "solutions/own")
    upgrade()
    assert (mine / "solutions/c/lesson.md").read_text() == "# C\n"
    assert (mine / PICTURE).read_bytes() == b"\0mine"


@pytest.mark.parametrize(
    ("file", "command"), [(LESSON, "build"), (CHECKS, "build"), (LESSON, "bundle"), (PAGE, "site")]
)
def test_conflicted_text_is_never_handed_out(mine, theirs, file, command):
    put(mine, {file: "mine\n"})
    put(theirs, {file: "theirs\n"})
    upgrade(1)
    before, result = contents(mine), loopcraft(command)
    assert result.exit_code == 1 and f"{mine / file}, line 1" in result.output and "marker" in result.output
    assert contents(mine) == before


def test_a_run_that_is_killed_at_any_write_is_finished_by_the_next(mine, theirs, tmp_path, monkeypatch):
    put(mine, {LESSON: TEXT.replace("one", "mine"), PAGE: "mine\n", PICTURE: b"\0mine"})
    put(theirs, {LESSON: TEXT + "four\n", PAGE: "theirs\n", PICTURE: b"\0new"})
    put(theirs, {"solutions/c/lesson.md": "# C\n", "solutions/c/checks.py": ""})
    (theirs / CHECKS).unlink()
    start, write = shutil.copytree(mine, tmp_path / "start"), files.replacing
    upgrade(1)
    for allowed in itertools.count():
        monkeypatch.chdir(root := shutil.copytree(start, tmp_path / str(allowed)))
        left = list(range(allowed))

        def dying(*arguments, left=left):
            if not left:
                raise SystemExit(9)
            left.pop()
            return write(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(files, "replacing", dying)
            if loopcraft("upgrade").exit_code != 9:
                break
        upgrade(1)
        assert contents(root) == contents(mine), allowed
    assert allowed > 6


def test_the_base_survives_a_clone(mine, theirs, tmp_path, monkeypatch, need):
    git = [need("git"), "-c", "user.name=a", "-c", "user.email=a@example.edu", "-c", "core.autocrlf=true"]
    git += ["-c", "commit.gpgsign=false"]
    edit(mine / LESSON, "one", "mine")
    for step in (["init"], ["add", "."], ["commit", "-m", "a"], ["clone", ".", tmp_path / "clone"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    monkeypatch.chdir(tmp_path / "clone")
    edit(theirs / LESSON, "three", "3")
    upgrade()
    assert Path(LESSON).read_text() == "# A\n\nmine\n\ntwo\n\n3\n"


def test_a_course_of_the_first_release_gains_the_kits_new_files(tmp_path, monkeypatch):
    with zipfile.ZipFile(ROOT / kit.FIRST_BASE) as archive:
        archive.extractall(tmp_path)
    lesson = "solutions/01-emit-te/lesson.md"
    old = (tmp_path / lesson).read_bytes()
    put(tmp_path, {"loopcraft.toml": "", lesson: old.replace(b"# ", b"# Week 2: ", 1)})
    assert (tmp_path / lesson).read_bytes() != old
    monkeypatch.chdir(tmp_path)
    upgrade()
    now = contents(tmp_path)
    now[lesson] = now[lesson].replace(b"Week 2: ", b"", 1)
    assert b"Week 2: " in (tmp_path / lesson).read_bytes() and kit.course_files().items() <= now.items()


@pytest.mark.parametrize("obstacle", [kit.BASE, "solutions/c"])
def test_a_damaged_base_or_a_file_in_the_way_changes_nothing(mine, theirs, obstacle):
    put(theirs, {PAGE: "new\n", "solutions/c/lesson.md": "# C\n"})
    put(mine, {obstacle: "junk"})
    before = contents(mine)
    assert obstacle in upgrade(1) and contents(mine) == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_a_read_only_kit_gives_files_that_can_be_edited(theirs, tmp_path, monkeypatch):
    def protect(mode):
        for path in theirs.rglob("*"):
            path.chmod(mode | (0o111 if path.is_dir() else 0))

    protect(0o444)
    kit.copy_course(root := tmp_path / "course")
    protect(0o644)
    put(theirs, {"solutions/c/lesson.md": "# C\n"})
    protect(0o444)
    monkeypatch.chdir(root)
    upgrade()
    assert (root / "solutions/c").is_dir() and all(path.stat().st_mode & 0o200 for path in root.rglob("*"))


def test_the_kits_own_folder_is_left_alone(theirs, monkeypatch):
    monkeypatch.chdir(theirs)
    before = contents(theirs)
    assert "git pull" in upgrade() and contents(theirs) == before


@pytest.mark.parametrize(
    ("own", "key", "cause"), [("own", "plan", "the id 'plan'"), ("20-new", "mine", "name in Python")]
)
def test_a_new_lesson_that_would_stop_the_build_waits(mine, theirs, own, key, cause):
    put(mine, {f"solutions/{own}/lesson.md": f"# Own\n\n:answer: {key}\n"})
    put(theirs, {"solutions/12-new/lesson.md": "# New\n\n:answer: plan\n", "solutions/12-new/checks.py": ""})
    assert cause in upgrade() and not (mine / "solutions/12-new").exists()
    shutil.rmtree(mine / "solutions" / own)
    upgrade()
    assert (mine / "solutions/12-new/checks.py").exists()
