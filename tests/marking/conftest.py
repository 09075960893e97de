import shutil

import pytest

from autograder.build import sync
from tests.marking.desk import RUBRIC, SECOND, Desk
from tests.term.conftest import quick_grading  # noqa: F401
from tests.term.office import A, B, make_course


@pytest.fixture(scope="session")
def with_rubrics(tmp_path_factory):
    """The first week has a question with a rubric. The second has one with a rubric and one without."""
    course = make_course(tmp_path_factory.mktemp("rubrics"), [A, B])
    for week, more in ((A, ""), (B, SECOND)):
        text = course.lesson(week).read_text().replace("opinion.\n", f"opinion.\n{RUBRIC}")
        course.lesson(week).write_text(text + more)
    sync.build(course)
    return course.root


@pytest.fixture
def desk(with_rubrics, quick_grading, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(shutil.copytree(with_rubrics, tmp_path / "course"))
    return Desk(tmp_path / "course")


@pytest.fixture
def three(desk):
    """Three students have 6 of 9, and a written answer that waits."""
    desk.hand_in(s01="One.", s02="Two.", s03="Three.")
    return desk
