"""Which lessons' solutions a site must keep back: those on which somebody can still earn marks."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nbformat import NotebookNode
from nbgrader.api import Assignment
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from autograder.build import needed, regions, release
from autograder.build.leaks import Secrets
from autograder.course import Course
from autograder.record import database
from autograder.record.gradebook import Book
from course_utils.settings import Late

_UNDATED = "no deadline is set"


def withheld(course: Course, sources: Mapping[str, NotebookNode], named: Collection[str]) -> dict[str, str]:
    """The reason for each such lesson of the course. `sources` are those that the site is to have."""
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
    has_work = any(
        any(place.glob("[!.]*")) for place in (course.root / folders.submitted_directory, outbound)
    )
    if (path := database.path_of(folders)) and not path.is_file():  # It is not made yet, or it is lost.
        return dict.fromkeys(
            course.lessons() if has_work or (course.state / "history").exists() else (), _UNDATED
        )
    with Book.of(course) as book:
        dated = {found.name: found for found in book.gradebook.assignments if found.duedate}
        if not (book.students() or dated or has_work):
            return {}
        reasons = {
            name: _why_open(dated.get(name), course.settings.late, config) for name in course.lessons()
        }
    return {name: reason for name, reason in reasons.items() if reason}


def _why_open(assignment: Assignment | None, late: Late | None, config: Config) -> str:
    if assignment is None:
        return _UNDATED
    now, due = datetime.now(UTC).replace(tzinfo=None), assignment.duedate
    last = due + max([timedelta(), *(work.extension for work in assignment.submissions if work.extension)])
    if now <= due:
        return f"it is due at {due:%Y-%m-%d %H:%M} UTC"
    if now <= last:
        return f"an extension runs until {last:%Y-%m-%d %H:%M} UTC"
    if late is None:
        has_plugin = "plugin_class" in config.AssignLatePenalties
        return "a plug-in decides how long late work earns marks" if has_plugin else ""
    days = _days_with_marks(late)
    return f"late work earns marks for {days:.3g} days" if (now - last) / timedelta(days=1) <= days else ""


def _days_with_marks(late: Late) -> float:
    """A policy that never comes down to nothing sets no window, so its deadline is the end."""
    ends = [] if late.zero_after_days is None else [late.zero_after_days]
    if late.percent_per_day:  # Each day that has begun counts in full.
        ends.append(math.ceil(100 / late.percent_per_day) - 1)
    return max(min(ends, default=0), late.grace_minutes / (24 * 60))
