import shutil

import pytest

from autograder import kit
from autograder.build.assignment import Lesson
from autograder.course import Course
from autograder.similar.answers import published_answers
from tests.similar.samples import NAME


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """One of the kit's lessons, as it ships. Shared, so leave it as it is."""
    root = tmp_path_factory.mktemp("similar")
    for folder in ("solutions", "assignments"):
        shutil.copytree(kit.folder() / folder / NAME, root / folder / NAME)
    shutil.copy(kit.folder() / "loopcraft.toml", root)
    return Course(root)


@pytest.fixture(scope="session")
def lesson(built):
    return Lesson.of(built, NAME)


@pytest.fixture(scope="session")
def published(built):
    return published_answers(built, NAME)
