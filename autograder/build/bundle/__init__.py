"""The students' side of a course, as a zip. `repository` and `wheel` give the same contents other forms."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from nbformat import NotebookNode

from autograder import store
from autograder.build import guard, handouts
from autograder.build.bundle import contents
from autograder.course import Course, CourseError
from course_utils.files import replacing
from course_utils.updating import manifest

TOP_FOLDER = "loopcraft-course"


def write(course: Course, names: Sequence[str], path: Path) -> None:
    """On any error, an earlier zip at `path` stays as it was."""
    solutions = guard.built(course, names, "No zip was made")
    try:
        with replacing(path) as draft:
            write_from(course, solutions, draft)
            for name in solutions:
                handouts.release(course, name)
    except OSError as error:
        raise CourseError(f"Can't make {path}: {error}") from error


def write_from(course: Course, solutions: Mapping[str, NotebookNode], path: Path) -> None:
    """The zip of these lessons, built or not. It records no release."""
    files = manifest.added_to(contents.of(course, solutions, "zip"))
    members = ((f"{TOP_FOLDER}/{name}", content) for name, content in sorted(files.items()))
    path.write_bytes(store.zipped(members, time.localtime()[:6]))
