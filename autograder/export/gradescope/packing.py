"""Makes the zip from a list of what grading needs, and searches the result for solutions."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import nbformat
from packaging.requirements import Requirement

import autograder
import course_utils
from autograder import kit
from autograder.build import checks, guard, handouts
from autograder.build.assignment import Lesson, built_assignments
from autograder.course import SETTINGS_FILE, Course, CourseError
from autograder.grading.grader import Grader
from autograder.store import replace_file, zipped
from course_utils.grading.regions import BEGIN
from course_utils.lessons import PRIVATE_CASES

_NOT_FOR_GRADING = ("sphinx", "myst-nb", "furo", "dateparser", "merge3", "hatchling")
_SEED = "course/.loopcraft/seed"


def write(course: Course, assignment: str, path: Path, torch_index: str = "") -> None:
    terms = Grader(course, assignment).terms  # Refuses what could not be graded here either.
    files = dict(_contents(course, assignment))
    if torch_index:
        files["torch-index.txt"] = torch_index.encode()
    # The build's own source spells out the marker.
    searched = [(name, content) for name, content in files.items() if name != _SEED]
    guard.search(course, searched, "No zip was made", own=BEGIN)
    handouts.release(course, assignment)
    files |= dict(_releases(course, assignment))
    if terms.private:  # It lies beside the seed, where students' code can't read.
        files[f"course/solutions/{assignment}/{PRIVATE_CASES}"] = terms.private.encode()
    try:
        replace_file(path, zipped(sorted(files.items())))
    except OSError as error:
        raise CourseError(f"Can't make {path}: {error}") from None


def _releases(course: Course, assignment: str) -> Iterator[tuple[str, bytes]]:
    for release in handouts.folder(course, assignment).glob("*.json"):
        yield f"course/{release.relative_to(course.root).as_posix()}", release.read_bytes()


def _contents(course: Course, assignment: str) -> Iterator[tuple[str, bytes]]:
    for name in ("setup.sh", "run_autograder"):
        # As text, so that a checkout with Windows line ends still gives scripts that run.
        yield name, Path(__file__).with_name(name).read_text(encoding="utf-8").encode()
    project = tomllib.loads((kit.folder() / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pins = [pin for pin in project["dependencies"] if Requirement(pin).name not in _NOT_FOR_GRADING]
    yield "requirements.txt", "".join(f"{pin}\n" for pin in pins).encode()
    yield "assignment.txt", assignment.encode()
    yield f"course/{SETTINGS_FILE}", (course.root / SETTINGS_FILE).read_bytes()
    yield _SEED, f"{course.secret_seed()}\n".encode()
    yield from _releases(course, assignment)
    # Starters stand in for the solutions. Those of other lessons let the grader name a wrong notebook.
    for name in built_assignments(course):
        place = course.solution(name).relative_to(course.root).as_posix()
        yield f"course/{place}", nbformat.writes(Lesson.of(course, name).starter).encode()
        yield from (
            (f"course/solutions/{name}/{file}", data) for file, data in checks.files(course, name).items()
        )
    for package in (course_utils, autograder):
        top = Path(package.__path__[0])
        for file in top.rglob("*"):
            parts = file.relative_to(top.parent).parts
            # An installed kit keeps the lessons in kit_files, and `new` starts from one with a solution.
            if file.is_file() and not any(
                p in ("kit_files", "new_lesson", "__pycache__") or p[0] == "." for p in parts
            ):
                yield "/".join(("packages", *parts)), file.read_bytes()
