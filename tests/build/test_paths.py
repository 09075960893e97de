"""A course whose path holds characters that mean something in a URL or a glob pattern."""

import os
import zipfile

import pytest
from nbgrader.api import Gradebook
from nbgrader.apps import NbGraderAPI
from nbgrader.apps.dbapp import DbUpgradeApp
from nbgrader.coursedir import CourseDirectory

from autograder.build import release
from tests.build.sample import GIVEN, NAME, loopcraft, make_course

ODD = "Why compile? 100%20 #2 [1] é"


@pytest.fixture
def odd(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    course = make_course(tmp_path / "top" / ODD, monkeypatch)
    assert loopcraft("build").exit_code == 0
    return course


def register():
    """Enters the lesson in the gradebook, as any decision about it does."""
    assert loopcraft("due", NAME, "none").exit_code == 0


def test_the_gradebook_lies_in_the_course_and_nbgrader_finds_its_files(odd, tmp_path):
    config = release.configuration_of(odd)
    api = NbGraderAPI(CourseDirectory(config=config), config=config)
    register()
    with Gradebook(api.coursedir.db_url, release.COURSE_ID) as book:
        assert book.find_assignment(NAME).max_score == 7
    assert (odd.root / "gradebook.db").is_file() and os.listdir(tmp_path / "top") == [ODD]
    assert api.get_source_assignments() == {NAME}
    assert api.generate_assignment(NAME)["success"] and api.release_assignment(NAME)["success"]
    assert api.get_released_assignments() == {NAME}
    assert set(os.listdir(odd.root / "exchange/loopcraft/outbound" / NAME)) == GIVEN
    assert loopcraft("bundle").exit_code == 0
    with zipfile.ZipFile(odd.root / "loopcraft-course.zip") as archive:
        assert {name.split("/")[-1] for name in archive.namelist() if f"/{NAME}/" in name} == GIVEN


@pytest.mark.whole_lessons
def test_nbgrader_upgrades_that_gradebook(odd):
    register()
    app = DbUpgradeApp()
    app.initialize([])
    app.start()
    assert len(list(odd.root.glob("gradebook.db.*"))) == 1


def test_a_gradebook_that_the_user_has_named_stays(odd, tmp_path):
    (tmp_path / "jupyter").mkdir(exist_ok=True)
    (tmp_path / "jupyter/nbgrader_config.py").write_text("c.CourseDirectory.db_url = 'sqlite:///mine.db'")
    assert release.configuration_of(odd).CourseDirectory.db_url == "sqlite:///mine.db"
