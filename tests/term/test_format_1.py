"""A course folder as commit d0c3c68 left it, with the real judge.

It holds a Canvas download and two late folders, a manual mark with extra credit, a comment and an extension.
"""

import zipfile
from pathlib import Path

import pytest

from autograder.grading import workers
from tests.grading.classroom import NAME, in_this_process
from tests.term.office import Office

MARKS = {"s01student_101": 5.75, "s02student_102": 2, "s03student_103": None, "s04": 0, "s05": 3}


@pytest.fixture
def old(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path / "course")
    monkeypatch.chdir(tmp_path / "course")
    monkeypatch.setattr(workers, "open_workers", in_this_process)
    return Office(tmp_path / "course")


def test_it_opens_whole(old):
    written = (old.root / "grades.csv").read_bytes()
    assert "5 students" in old.run("status")
    assert "went down" not in old.run("export", NAME)
    assert (old.root / "grades.csv").read_bytes() == written and old.grades() == MARKS
    assert "Well put." in old.page(NAME, "s01student_101")


def test_it_takes_a_rewording_a_regrade_and_a_roster(old):
    old.edit(f"solutions/{NAME}/lesson.md", "Why does assigning", "Say why assigning")
    assert "Students already have" in old.run("build")
    assert "went down" not in old.run("grade", NAME) and old.grades() == MARKS
    assert [row[2] for row in old.report_rows(NAME).values()] == ["2.75", "waiting", "–", "0", "0"]
    old.run("roster", old.file("id,lms_user_id\ns01,101\ns02,102\ns03,103\ns04,104\ns05,105"))
    old.run("export", NAME)
    assert old.grades() == {student[:3]: total for student, total in MARKS.items()}
    assert "Well put." in old.page(NAME, "s01")


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (":answer: share_memory", ":answer: share_memroy", "Did you mean 'share_memory'"),
        (
            ":answer: share_memory",
            ":answer: share_memory\n:points: 2",
            "takes its points from the kit's checks",
        ),
        ("def clip_in_place", "def clip", "must define `clip_in_place`"),
    ],
)
def test_its_lesson_must_fit_the_checks_that_it_borrows(old, before, after, message):
    old.edit(f"solutions/{NAME}/lesson.md", before, after)
    assert message in old.run("build", code=1)


def test_its_lesson_needs_a_cell_for_each_borrowed_exercise(old):
    lesson = old.course.lesson(NAME)
    lesson.write_text(lesson.read_text().rpartition('+++ {"needs"')[0])
    assert "the exercise 'extern_cnn' has no cell" in old.run("build", code=1)
