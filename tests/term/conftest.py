import shutil
import time

import pytest

from tests.no_sandbox import skip_the_sandbox
from tests.term.office import WEEKS, Office, make_course


@pytest.fixture(scope="session")
def three_weeks(tmp_path_factory):
    return make_course(tmp_path_factory.mktemp("three-weeks"), WEEKS[:3]).root


@pytest.fixture
def quick_grading(tmp_path, monkeypatch):
    skip_the_sandbox(monkeypatch)
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    (tmp_path / "jupyter").mkdir()
    (tmp_path / "jupyter/migrated").touch()


@pytest.fixture
def office(three_weeks, quick_grading, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(three_weeks, tmp_path / "course"))
    return Office(tmp_path / "course")


@pytest.fixture
def graded(office):
    """Both have 6 of 9, and a written answer that waits. s01's came a day after DUE."""
    works = dict.fromkeys(["s01", "s02"], office.work(WEEKS[0], why="Because."))
    office.source = office.folders(works, {"s01": "2026-03-03 12:00:00", "s02": "2026-03-01 12:00:00"})
    office.run("grade", WEEKS[0], office.source)
    return office


@pytest.fixture
def in_utc(monkeypatch):
    """Some platforms' times are read in the computer's zone."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def deadline(office, in_utc):
    """Each day after noon on 2 March costs 0.9 of the 9 points."""
    office.append("loopcraft.toml", "[late]\npercent_per_day = 10")
    office.run("due", WEEKS[0], "2026-03-02 12:00 UTC")
