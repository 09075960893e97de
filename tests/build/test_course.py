import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from autograder import kit
from autograder.course import Course, CourseError
from course_utils.settings import Settings


def test_the_shipped_settings_are_the_defaults():
    assert Course(kit.folder()).settings == Settings()


def test_a_course_is_found_from_below_and_not_from_outside(course):
    assert Course.find(course.solutions).root == course.root
    with pytest.raises(CourseError, match="loopcraft init"):
        Course.find(course.root.parent)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(course, encoding):
    text = 'omit = ["order"]\r\n[points]\r\nsquares = 4.5\r\n'
    (course.root / "loopcraft.toml").write_bytes(text.encode(encoding))
    assert course.settings == Settings(omit=("order",), points={"squares": 4.5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"omit = [", "not valid TOML"),
        (b"# caf\xe9", "line 1: this is not UTF-8"),
        (b"omitt = []", "Did you mean 'omit'"),
        (b'omit = "double"', "must be a list"),
        (b'omit = ["sqares"]', "Did you mean 'squares'"),
        (b"[points]\nnothing = 2", "no exercise or question has the id 'nothing'"),
        (b"[points]\ndouble = -1", "points.double: .* greater than 0"),
        (b"[points]\ntile = [1, 2, 2, 2]", r"`tile` must stand above the line \[points\]"),
        (b"tile = [3, 4, 2, 2]", "3 does not divide"),
    ],
)
def test_bad_settings_are_explained(course, text, message):
    (course.root / "loopcraft.toml").write_bytes(text)
    with pytest.raises(CourseError, match=message):
        _ = course.settings


def test_the_seed_is_made_once_and_is_private(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        seeds = set(pool.map(lambda _: Course(tmp_path / "a").secret_seed(), range(16)))
    assert len(seeds) == 1
    assert Course(tmp_path / "b").secret_seed() not in seeds
    (file,) = Course(tmp_path / "a").state.iterdir()
    assert os.name == "nt" or file.stat().st_mode & 0o077 == 0


def test_a_damaged_seed_is_not_replaced(course):
    course.secret_seed()
    (course.state / "seed").write_text("oops")
    with pytest.raises(CourseError, match="backup"):
        course.secret_seed()
    assert (course.state / "seed").read_text() == "oops"
