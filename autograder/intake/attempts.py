"""Where a student's attempts lie: the one that counts, and the earlier ones beside it."""

import shutil
from pathlib import Path

from autograder.course import Course
from autograder.intake.ledger import digest

_CAME_AS = ".came-as"


def folder(course: Course, student: str, assignment: str) -> Path:
    return course.submitted / student / assignment


def incoming(course: Course, student: str) -> Path:
    """A place that holds nothing, from which one rename puts a whole attempt where it belongs."""
    place = course.submitted / student / ".earlier" / ".incoming"
    if place.exists():
        shutil.rmtree(place)
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def set_aside(course: Course, student: str, assignment: str, attempt: Path) -> Path:
    place = course.submitted / student / ".earlier" / assignment / digest(attempt)
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.exists():
        # Renamed first, so that a kill never leaves half of a submission in place.
        spare = course.submitted / student / ".earlier" / ".spare"
        shutil.rmtree(spare, ignore_errors=True)
        shutil.rmtree(attempt.rename(spare))
    else:
        attempt.rename(place)
    return place


def retire(course: Course, student: str, assignment: str, came_as: str) -> Path | None:
    """Sets aside the attempt that counts. `came_as` is its digest from before any mending."""
    if not (attempt := folder(course, student, assignment)).exists():
        return None
    place = set_aside(course, student, assignment, attempt)
    if came_as and came_as != place.name:
        place.with_name(f"{came_as}{_CAME_AS}").write_text(place.name)
    return place


def bring_back(course: Course, student: str, assignment: str, came_as: str) -> bool:
    """It may have been set aside under another id, if the student's has changed since."""
    for home in (course.submitted / student, *course.submitted.iterdir()):
        place = home / ".earlier" / assignment / came_as
        if (pointer := place.with_name(f"{came_as}{_CAME_AS}")).exists():
            place = place.with_name(pointer.read_text())
        if place.is_dir():
            copy(place, course, student, assignment)
            return True
    return False


def copy(attempt: Path, course: Course, student: str, assignment: str) -> None:
    staged = shutil.copytree(attempt, incoming(course, student), symlinks=True)
    Path(staged).rename(folder(course, student, assignment))
