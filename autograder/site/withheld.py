"""Which lessons' solutions a site must keep back: those on which somebody can still earn marks."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nbformat import NotebookNode
from nbgrader.api import Assignment
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from autograder import ignoring
from autograder.build import handouts, needed, recovery, release
from autograder.build.leaks import Secrets
from autograder.course import Course
from autograder.gradebook import database
from autograder.gradebook.book import Book
from autograder.gradebook.facts import AssignmentFacts
from course_utils.grading import regions
from course_utils.settings import Late

_UNDATED = "no deadline is set"
_HANDED_OUT = "the course has been handed out, and no deadline is set"
_ELSEWHERE = "another copy of this repository may have a class, which git does not carry"


def withheld(course: Course, sources: Mapping[str, NotebookNode], named: Collection[str]) -> dict[str, str]:
    """Names the lessons to keep back, each with the reason. `sources` are those that the site is to have."""
    kept = {name: reason for name, reason in _open(course).items() if name not in named}
    if not kept or not (over := [name for name in sources if name not in {*kept, *named}]):
        return kept
    secrets = Secrets.of(course, sources).without(set(course.lessons()) - kept.keys())
    for name in over:  # A later lesson's answer may repeat an earlier one's.
        text = "\n".join(cell.source for cell in sources[name].cells)
        files = (course.solutions / name / file for file in needed.side_files(course, name, solved=True))
        if leaks := secrets.in_text(text, own=regions.BEGIN) + secrets.in_files(files):
            kept[name] = f"it holds {leaks[0].what}"
    return kept


def _open(course: Course) -> dict[str, str]:
    config = release.configuration_of(course)
    folders = CourseDirectory(config=config)
    outbound = Path(config.Exchange.get("root", ""), folders.course_id, "outbound")
    places = (course.root / folders.submitted_directory, outbound)
    has_work = any(any(place.glob("[!.]*")) for place in places)
    if (path := database.path_of(folders)) and not path.is_file():  # It is not made yet, or it is lost.
        return _all_open(course, has_work or (course.state / "history").exists())
    with Book.of(course) as book:
        dated = {found.name: found for found in book.gradebook.assignments if found.duedate}
        if not dated:
            return _all_open(course, has_work or bool(book.students()))
        works, late = book.facts.assignments, course.settings.late
        reasons = {
            name: _why_open(dated.get(name), works.get(name, AssignmentFacts()), late, config)
            for name in course.lessons()
        }
    return {name: reason for name, reason in reasons.items() if reason}


def _all_open(course: Course, has_class: bool) -> dict[str, str]:
    """Decides for a course with no deadline. A solution can't be recalled, so any sign of a class counts."""
    names = course.lessons()
    if has_class:
        return dict.fromkeys(names, _UNDATED)
    if any(_is_handed_out(course, name) for name in names):
        return dict.fromkeys(names, _HANDED_OUT)
    # A clone of the kit itself, as it came, is a self-learner's.
    is_taught = course.settings.late or course.settings.colab or not (course.root / "autograder").is_dir()
    return dict.fromkeys(names if is_taught and ignoring.is_shared(course) else (), _ELSEWHERE)


def _is_handed_out(course: Course, name: str) -> bool:
    return handouts.is_released(course, name) or any(recovery.copies(course, name))


def _why_open(assignment: Assignment | None, work: AssignmentFacts, late: Late | None, config: Config) -> str:
    if assignment is None:
        return _UNDATED
    now, due = datetime.now(UTC).replace(tzinfo=None), assignment.duedate
    # From the worksheet itself, since a student with an extension may have handed nothing in yet.
    shown = [s.extension.time for row in work.worksheet.values() for s in row.sightings if s.extension]
    given = (due + row.extension for row in assignment.submissions if row.extension)
    last = max([due, *given, *(end.astimezone(UTC).replace(tzinfo=None) for end in shown if end)])
    if now <= due:
        return f"it is due at {due:%Y-%m-%d %H:%M} UTC"
    if now <= last:
        return f"an extension runs until {last:%Y-%m-%d %H:%M} UTC"
    if None in shown:
        return "Moodle's worksheet shows an extension whose end can't be read"
    if not (late and late.sets_penalty) and "plugin_class" in config.AssignLatePenalties:
        return "a plug-in decides how long late work earns marks"
    days = _days_with_marks(late) + late.slip_days if late else 0
    return f"late work earns marks for {days:.3g} days" if (now - last) / timedelta(days=1) <= days else ""


def _days_with_marks(late: Late) -> float:
    """A policy that never comes down to nothing sets no window, so its deadline is the end."""
    ends = [] if late.zero_after_days is None else [late.zero_after_days]
    if late.percent_per_day:  # Each day that has begun counts in full.
        ends.append(math.ceil(100 / late.percent_per_day) - 1)
    return max(min(ends, default=0), late.grace_minutes / (24 * 60))
