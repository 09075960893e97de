import os
import shutil

import pytest

from tests.no_sandbox import skip_the_sandbox
from tests.term.office import WEEKS, Office, make_course


@pytest.fixture(autouse=True)
def no_identity(tmp_path, monkeypatch):
    """git knows no user here, and would refuse an ordinary commit."""
    (tmp_path / "gitconfig").write_text("[user]\nuseConfigOnly = true\n[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "jupyter"))
    (tmp_path / "jupyter").mkdir()
    (tmp_path / "jupyter/migrated").touch()


@pytest.fixture(scope="session")
def two_weeks(tmp_path_factory):
    return make_course(tmp_path_factory.mktemp("two-weeks"), WEEKS[:2]).root


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """A small stand-in for course_utils' files, which a test may change."""
    (folder := tmp_path / "engine/course_utils").mkdir(parents=True)
    (folder / "__init__.py").write_text("WEEK = 1\n")
    (folder / "old.py").write_text("")
    monkeypatch.setattr("course_utils.__file__", str(folder / "__init__.py"))
    return folder


@pytest.fixture
def office(two_weeks, engine, tmp_path, monkeypatch):
    skip_the_sandbox(monkeypatch)
    monkeypatch.chdir(shutil.copytree(two_weeks, tmp_path / "course"))
    return Office(tmp_path / "course")
