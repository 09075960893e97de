"""Sets an assignment's deadline, and students' extensions."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from nbgrader.api import Assignment, MissingEntry

from autograder.course import CourseError, suggest
from autograder.grading.lesson import Lesson
from autograder.record.gradebook import Book

_WHEN = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T]+(\d\d?:\d\d(?::\d\d)?))? *(Z|[+-]\d\d:?\d\d|UTC|\w+/[\w/+-]+)?")


def parse(when: str) -> datetime | None:
    """In UTC with no zone, as the gradebook keeps it. None for `none`."""
    if when.strip().lower() == "none":
        return None
    try:
        if match := _WHEN.fullmatch(when.strip()):
            clock = re.sub(r"^(?=\d:)", "0", match[2] or "23:59:59")
            time = datetime.fromisoformat(f"{match[1]} {clock}").replace(tzinfo=_zone(match[3]))
            return time.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError, OSError, ZoneInfoNotFoundError):
        pass
    raise CourseError(
        f"{when!r} is not clearly one time. Write it as '2026-03-02 17:00', year first and on a 24-hour "
        "clock. A zone may follow, as UTC, +01:00 or Europe/Berlin."
    )


def _zone(name: str | None) -> tzinfo | None:
    if not name:
        return None
    return ZoneInfo(name) if "/" in name else datetime.strptime(name.replace("UTC", "Z"), "%z").tzinfo


def spelled(time: datetime) -> str:
    """In UTC, and in this computer's zone where that differs."""
    local = time.replace(tzinfo=UTC).astimezone()
    return f"{time:%Y-%m-%d %H:%M} UTC" + (f" ({local:%Y-%m-%d %H:%M %Z} here)" if local.utcoffset() else "")


def set_deadline(book: Book, name: str, when: datetime | None) -> list[str]:
    """nbgrader keeps an extension as a length of time, so each is worked out anew to end when it did."""
    assignment = _assignment(book, name)
    lines = [f"{name} is due at {spelled(when)}." if when else f"{name} has no deadline."]
    for submission in assignment.submissions:
        if submission.extension and assignment.duedate:
            own = assignment.duedate + submission.extension
            submission.extension = own - when if when and own > when else None
            fate = "stands" if submission.extension else "is no longer needed, and was removed"
            lines.append(f"The extension of {submission.student_id} to {spelled(own)} {fate}.")
    assignment.duedate = when
    book.gradebook.db.commit()
    return lines


def extend(book: Book, name: str, student: str, when: datetime | None) -> list[str]:
    assignment = _assignment(book, name)
    if assignment.duedate is None:
        raise CourseError(f"{name} has no deadline to extend. First run `loopcraft due {name} WHEN`.")
    if when and when < assignment.duedate:
        raise CourseError(f"That is before the class's own deadline, {spelled(assignment.duedate)}.")
    book.submission(student, name).extension = (when - assignment.duedate) or None if when else None
    book.gradebook.db.commit()
    return [f"For {student}, {name} is due at {spelled(when or assignment.duedate)}."]


def _assignment(book: Book, name: str) -> Assignment:
    """One that has been graded stays as it is, since a change of points is for `grade` to bring in."""
    try:
        assignment = book.gradebook.find_assignment(name)
        if assignment.notebooks or name not in book.course.lessons():
            return assignment
    except MissingEntry:
        if name not in book.course.lessons():
            known = {*book.course.lessons(), *(entry.name for entry in book.gradebook.assignments)}
            raise CourseError(f"There is no assignment {name!r}.{suggest(name, sorted(known))}") from None
    book.register(Lesson.of(book.course, name))
    return book.gradebook.find_assignment(name)
