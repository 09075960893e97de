"""`update ZIP`, and the zips that people have."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from course_utils.launcher import lab
from course_utils.updating import incoming, manifest
from tests.build import sample
from tests.update.student import (
    ENGINE,
    GIVEN,
    NAME,
    NOTEBOOK,
    PROSE,
    SETUP,
    SQUARES,
    STUB,
    Notebook,
    Student,
    bundled,
    lesson,
    second_lesson,
    starter,
    unpack,
    zipped,
)

CHECKS = f"assignments/{NAME}/checks"
WITHOUT = (f"{CHECKS}.py", "course_utils/judge.py")
MORE = {
    f"{CHECKS}/__init__.py": b"# A package.",
    "course_utils/judge/__init__.py": b"# A package.",
    "run.py": b"# The second run.py.",
    "pyproject.toml": b"# The second pins.",
}


def later(*corrections):
    return bundled(*corrections, more=MORE | second_lesson(), without=WITHOUT)


def test_a_later_zip_replaces_all_but_the_work_and_a_second_run_changes_nothing(student):
    before, files = student.path.read_bytes(), later(GIVEN)
    own = {f"assignments/{NAME}/helpers.py": b"# Mine.", "notes.txt": b"Mine.", ".venv/pyvenv.cfg": b"home"}
    unpack(own, student.root)
    said = student.update(files)
    assert student.files("backups", NOTEBOOK) == {n: d for n, d in (files | own).items() if n != NOTEBOOK}
    assert student.notebook.sources == starter(GIVEN).worked().sources
    assert student.backups("*.*") == [before]
    for words in "New: 02-more", "1 cell corrected", "your work is kept", "install", "backups/", "Reload":
        assert words in said
    after = student.files()
    assert student.update(files) == "This folder has all that the zip holds.\n" and student.files() == after


def test_a_lesson_that_is_unchanged_or_absent_is_left_alone(student):
    before = student.files()
    assert student.update(bundled(more=second_lesson())) == "New: 02-more.\n"
    student.update(bundled(more=second_lesson(), without=[f"assignments/{NAME}"]))
    assert student.files("assignments/02", manifest.FILE).items() < before.items()
    assert student.path.read_bytes() == before[NOTEBOOK] and not student.backups()


def test_files_that_the_student_changed_are_backed_up_and_named(student):
    student.run("update")
    unpack(
        {
            f"{CHECKS}.py": b"# Edited.",
            "course_utils/mine.py": b"# Mine.",
            f"{CHECKS}/__init__.py": b"# Own.",
        },
        student.root,
    )
    said = student.update(later())
    assert (
        sorted(student.backups("*.py")) == [b"# Edited.", b"# Mine.", b"# Own."]
        and "course_utils/mine.py" in said
    )


def test_an_older_zip_gives_only_the_lessons_that_are_missing(student):
    week_2, week_3 = bundled(more=second_lesson()), bundled(PROSE, more={"run.py": b"# The third."})
    student.update(week_3)
    before = student.files()
    said = student.update(week_2)
    assert "New: 02-more" in said and f"left as they are: the engine, {NAME}" in said
    assert student.files("assignments/02") == before
    assert "older" in student.update(ENGINE | lesson(), code=1) and student.files("assignments/02") == before
    student.update(week_2, "--force")
    assert student.notebook.sources == starter().worked().sources


@pytest.mark.parametrize(
    "saved",
    [
        lambda notebook: b"\xef\xbb\xbf" + notebook.dumped().replace(b"\n", b"\r\n"),
        lambda notebook: notebook.dumped().replace(b"\\n", b"\\r\\n"),
        lambda notebook: notebook.dumped().decode().encode("utf-16"),
        lambda notebook: notebook.dumped().decode().encode("cp1252"),
        lambda notebook: notebook.stripped().dumped(),
    ],
)
def test_notebooks_as_editors_save_them(student, saved):
    student.path.write_bytes(saved(student.notebook))
    student.update(bundled(GIVEN))
    assert student.notebook.sources == starter(GIVEN).worked().sources


def test_a_renamed_notebook_is_merged_and_opened_and_a_scratch_one_is_not(student):
    mine = student.path.rename(student.path.with_name("mine.ipynb"))
    scratch = student.path.with_name("scratch.ipynb")
    scratch.write_text(text := '{"cells": [{"cell_type": "code", "source": "def squares(n): pass"}]}')
    student.update(bundled(GIVEN))
    assert Notebook(mine.read_bytes()).sources == starter(GIVEN).worked().sources
    assert scratch.read_text() == text and not student.path.exists()
    assert lab.find_notebook(student.root, "1") == mine


def test_a_damaged_notebook_is_left_and_is_merged_once_it_is_mended(student):
    student.run("update")
    good = student.path.read_bytes()
    student.path.write_bytes(good[:900])
    said = student.update(later(GIVEN), code=1)
    assert "is truncated" in said and "New: 02-more" in said and "the last good copy" in said
    assert student.path.read_bytes() == good[:900] and student.backups() == [good]
    student.path.write_bytes(good)
    student.run("update")
    assert student.notebook.sources == starter(GIVEN).worked().sources


def test_a_tab_that_saves_the_old_version_again_needs_only_another_update(student):
    student.update(bundled(STUB, GIVEN))
    wanted = student.notebook.sources
    student.save(starter().worked())
    student.run("update")
    assert student.notebook.sources == wanted


FINDERS = {"__MACOSX/loopcraft-course/._run.py": b"x", "loopcraft-course/.DS_Store": b"x"}
FORMS = {
    "unpacked": lambda files, to: unpack(
        files | {".DS_Store": b"", ".venv/x": b""}, to / "loopcraft-course 2"
    ),
    "unpacked in a folder": lambda files, to: unpack(files, to / "week" / "loopcraft-course").parent,
    "no top folder": lambda files, to: zipped(to / "a.zip", files, ""),
    "two top folders": lambda files, to: zipped(to / "a (1).ZIP", files, "week 2/loopcraft-course/"),
    "by Finder": lambda files, to: zipped(
        to / "a", {f"loopcraft-course/{n}": d for n, d in files.items()} | FINDERS, ""
    ),
    "backslashes": lambda files, to: zipped(
        to / "a.zip", {n.replace("/", "\\"): d for n, d in files.items()}, "a\\"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_bundles_as_people_have_them(student, tmp_path, monkeypatch, form):
    files = later(GIVEN)
    monkeypatch.chdir(student.path.parent)
    student.run("update", os.path.relpath(FORMS[form](files, tmp_path)))
    assert student.files("backups").keys() == files.keys()
    assert student.notebook.sources == starter(GIVEN).worked().sources


def changed(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def with_link(path):
    with zipfile.ZipFile(zipped(path, later()), "a") as archive:
        (link := zipfile.ZipInfo("loopcraft-course/docs")).external_attr = 0o120777 << 16
        archive.writestr(link, "..")
    return path


def lacking(name):
    return {key: data for key, data in later().items() if key != name}


BAD = [
    ("There is no file", lambda path: path),
    ("If your browser has unpacked it", lambda path: unpack(later(), path.with_suffix("")) and path),
    ("cut off or damaged", lambda path: changed(zipped(path, later()), lambda data: data[:-200])),
    (
        "cut off or damaged",
        lambda path: changed(zipped(path, later()), lambda d: d[:900] + bytes(9) + d[909:]),
    ),
    ("cut off or damaged", lambda path: changed(zipped(path, {}), lambda data: b"")),
    ("is not a zip", lambda path: changed(zipped(path, {}), lambda data: b"<html>Sign in</html>")),
    ("is not the course's zip", lambda path: zipped(path, {"essay.txt": b""})),
    ("is not the course's zip", lambda path: unpack({"essay.txt": b""}, path)),
    ("several bundles", lambda path: unpack(later(), path / "a") and unpack(later(), path / "b").parent),
    ("is the whole kit", lambda path: zipped(path, later() | {"loopcraft.toml": b""})),
    ("leads out of the folder", lambda path: zipped(path, later() | {"../../escaped.py": b""})),
    ("leads out of the folder", lambda path: zipped(path, later() | {"..\\escaped.py": b""})),
    ("leads out of the folder", lambda path: zipped(path, later(), f"{path.parent}/")),
    ("leads out of the folder", lambda path: zipped(path, later() | {"C:/escaped.py": b""}, "")),
    ("unusual way", lambda path: zipped(path, later(), method=zipfile.ZIP_BZIP2)),
    ("is a link", with_link),
    ("the limit is 1 MB", lambda path: zipped(path, later() | {"data": bytes(2_000_000)})),
    ("limit of 50 files", lambda path: zipped(path, later() | {f"data/{n}": b"" for n in range(50)})),
    (f"lacks {CHECKS}/__init__.py", lambda path: unpack(lacking(f"{CHECKS}/__init__.py"), path)),
    (f"lacks {NOTEBOOK}", lambda path: zipped(path, lacking(NOTEBOOK))),
    ("damaged bundle.json", lambda path: zipped(path, later() | {manifest.FILE: b"{"})),
    ("is truncated", lambda path: zipped(path, later() | {NOTEBOOK: b'{"cells": ['})),
    ("someone has worked in", lambda path: unpack(later() | {NOTEBOOK: starter().worked().dumped()}, path)),
]


@pytest.mark.parametrize("words, make", BAD)
def test_a_bad_bundle_is_named_and_changes_nothing(student, tmp_path, monkeypatch, words, make):
    monkeypatch.setattr(incoming, "MOST_MEGABYTES", 1)
    monkeypatch.setattr(incoming, "MOST_FILES", 50)
    before = student.files()
    assert words in student.run("update", make(tmp_path / "bad.zip"), code=1)
    assert student.files() == before and not list(tmp_path.rglob("escaped.py"))


@pytest.mark.parametrize("has_starter", [True, False])
def test_it_may_be_interrupted_at_any_step(student, tmp_path, monkeypatch, has_starter):
    student.save(student.notebook.set("start(", "start('01-sums')  # Mine."))
    for name in () if has_starter else (manifest.FILE, f"assignments/{NAME}/starter.json"):
        (student.root / name).unlink()
    path, results, left = zipped(tmp_path / "later.zip", later(STUB, SETUP, GIVEN)), [], [0]

    def failing(real):
        def call(*arguments):
            left[0] -= 1
            if left[0] == -1:
                raise OSError(28, "No space left on device")
            return real(*arguments)

        return call

    for name in "replace", "rename":
        monkeypatch.setattr(Path, name, failing(getattr(Path, name)))
    while left[0] < 0 or not results:
        left[0] = len(results)
        twin = Student(shutil.copytree(student.root, tmp_path / f"twin-{len(results)}"))
        monkeypatch.chdir(twin.root)
        said = sample.loopcraft("update", path).output
        assert (left[0] < 0) == ("No space left" in said) and SQUARES in twin.notebook.sources
        engine = {name for name in twin.files() if name.startswith("course_utils/j")}
        assert engine in ({"course_utils/judge.py"}, {"course_utils/judge/__init__.py"})
        if left[0] < 0:
            twin.run("update", path)
        results.append((twin.files("backups", NOTEBOOK), twin.notebook.sources))
    assert len(results) > 15 and all(result == results[-1] for result in results)


def test_a_first_releases_lesson_is_not_left_without_its_checks(student):
    for name in manifest.FILE, f"{CHECKS}.py", f"assignments/{NAME}/starter.json":
        (student.root / name).unlink()
    unpack({"course_utils/exercises/__init__.py": b"# All the checks."}, student.root)
    said = student.update(bundled(more=second_lesson(), without=[f"assignments/{NAME}"]), code=1)
    assert f"The checks of {NAME} would stop working" in said
    student.update(later(GIVEN))
    assert student.notebook.sources == starter(GIVEN).worked().sources
    assert not (student.root / "course_utils/exercises").exists()


def test_an_instructor_is_pointed_to_upgrade(tmp_path, monkeypatch):
    sample.make_course(tmp_path, monkeypatch)
    done = sample.loopcraft("update", "any.zip")
    assert done.exit_code == 1 and "`loopcraft upgrade`" in done.output
    monkeypatch.chdir(tmp_path)
    assert "Run `update` in the folder" in sample.loopcraft("update", "any.zip").output


def test_an_import_of_format_1_is_rewritten_and_the_notebook_is_kept(student):
    student.save(before := student.notebook.add(SQUARES, "from course_utils.speed.tuning import search"))
    student.update(bundled())
    assert "from course_utils.lessons.fast_model.helpers.tuning import search" in student.notebook.sources
    assert SQUARES in student.notebook.sources and student.backups() == [before.dumped()]
