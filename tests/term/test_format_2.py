"""A term's record as commit 1e4af8a left it, with the downloads that it was made from.

It holds a Canvas pair with two attempts and a shared manual mark, a student on no list, Moodle's times, an
extension, work that is held, a mended notebook, the mark of an omitted question, and kept states.
"""

import os
import shutil
import zipfile
from pathlib import Path

import pytest

from autograder.build.checks import fresh_manifest
from course_utils.lessons import MANIFEST
from tests.term.crashes import FAULTS, state_of
from tests.term.office import A, B, C, Office, write_lesson
from tests.term.test_crashes import each_break

TOTALS = {"fivesample_105": 6, "s01": 11.3, "s02": 14, "s03": 17.4, "s04": 6}


@pytest.fixture
def old(quick_grading, in_utc, tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("format-2.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path / "course")
    office = Office(tmp_path / "course")
    for week in (A, B, C):  # The archive's lessons came without their checks.
        write_lesson(office.course, week)
        (office.course.solutions / week / MANIFEST).write_bytes(fresh_manifest(office.course, week))
    return office


def test_it_opens_whole(old):
    def table():
        return [row | {"notes": "", "percent": ""} for row in old.table("term-grades.csv").values()]

    written = table()
    assert "Sample Nine is not on the roster" in old.run("status")
    assert "went down" not in old.run("export") and table() == written
    old.run("export", A)
    assert "Well put." in old.page(A, "s01")


def test_its_downloads_are_known_when_they_come_again(old):
    old.run("grade", A, "../canvas.zip")
    old.run("grade", B, "../moodle.zip", "--sheet", "../worksheet.csv")
    old.run("grade", C, "../blackboard.zip")
    assert old.totals() == TOTALS
    assert "2." not in old.run("attempt", C, "--student", "s03")
    assert "s03 has 4 of 9" in old.run("attempt", A, "--student", "s03", "--use", 1)


def test_its_omitted_mark_and_its_unlisted_student_come_back(old):
    old.edit("loopcraft.toml", 'omit = ["why03"]', "")
    old.run("build")
    old.run("grade", C)
    old.run("roster", old.file("id,lms_user_id\ns05,105"))
    assert old.totals() == {"s01": 11.3, "s02": 14, "s03": 17.1, "s04": 9, "s05": 6}


@pytest.mark.parametrize("is_opened", [False, True])
def test_its_kept_states_can_be_restored(old, is_opened):
    if is_opened:
        old.run("export")
    else:
        (old.root / "gradebook.db").write_bytes(b"")
    old.run("restore", 6)
    old.run("grade", A)
    assert old.totals() == {"fivesample_105": 6, "s01": 4, "s02": 4, "s03": 4, "s04": 0}
    old.run("restore", 13)
    old.run("grade", C)
    assert old.totals() == TOTALS


@pytest.mark.whole_lessons
@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_migration_can_be_broken_off_anywhere(old, fault):
    for at in each_break(old, ["export"], fault, 3):
        old.run("export")
        assert state_of(old.root) == old.unbroken, f"write {at}"


def test_work_whose_folder_was_deleted_can_be_handed_in_again(old):
    shutil.rmtree(old.root / "submitted/s03")
    old.run("grade", B, old.zip({"Sample Three_3_assignsubmission_file/a.ipynb": old.work(B, easy=0)}))
    assert old.grades()["s03"] == 4
