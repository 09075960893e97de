import shutil
import sys

import pytest

from autograder.course import Course
from autograder.gradebook import cells
from autograder.gradebook.book import Book
from autograder.grading import workers
from autograder.grading.batch import grade_class, grader_for
from course_utils.processes import launch
from tests.grading.classroom import NAME, in_this_process, make_course


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Shared, so leave it as it is."""
    return make_course(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="session")
def copy_of(tmp_path_factory):
    return lambda course: Course(shutil.copytree(course.root, tmp_path_factory.mktemp("copy") / "course"))


@pytest.fixture(scope="session")
def _workspace(built, copy_of):
    course = copy_of(built)
    with Book.of(course) as book, book.changing("register"):
        cells.register(book.gradebook, grader_for(book, NAME).lesson, book.facts.of(NAME))
    return course.root, copy_of(course).root


@pytest.fixture
def course(_workspace):
    """A fresh course, always in one place, so that the warm sandbox serves every test."""
    root, fresh = _workspace
    shutil.rmtree(root)
    return Course(shutil.copytree(fresh, root))


@pytest.fixture
def grade(monkeypatch):
    """Grades submitted/ without starting workers. Gives the results by student."""
    monkeypatch.setattr(workers, "open_workers", in_this_process)

    def run(course, name=NAME):
        with Book.of(Course(course.root)) as book:
            run.batch = grade_class(book, grader_for(book, name), f"grade {name}")
            return {result.student: result for result in book.results(name)}

    return run


@pytest.fixture
def pretend(monkeypatch):
    """Makes this a machine with other support for the sandbox."""

    def machine(support):
        real = launch.support
        for name, module in list(sys.modules.items()):
            if name.startswith(("autograder", "course_utils")) and vars(module).get("support") is real:
                monkeypatch.setattr(module, "support", lambda: support)

    return machine
