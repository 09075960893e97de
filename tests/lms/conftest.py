import shutil

import pytest

from autograder.course import Course
from autograder.gradebook.book import Book


@pytest.fixture(scope="session")
def empty_gradebook(tmp_path_factory):
    """nbgrader starts a program to make one."""
    with Book.of(course := Course(tmp_path_factory.mktemp("empty"))):
        return course.root / "gradebook.db"


@pytest.fixture
def course(tmp_path, empty_gradebook):
    root = tmp_path / "course"
    for name, title in [("01-lab", "Tensors by hand"), ("02-next", "Schedules")]:
        (root / "solutions" / name).mkdir(parents=True)
        (root / "solutions" / name / "lesson.md").write_text(f"# {title}\n")
    (root / "loopcraft.toml").write_text("")
    shutil.copy(empty_gradebook, root)
    return Course(root)
