"""What an instructor decides: deadlines, extensions, excuses, and which attempt counts and when it came."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path

from nbgrader.api import Assignment, MissingEntry

from autograder import times
from autograder.build.assignment import Lesson
from autograder.course import CourseError, suggest
from autograder.gradebook import cells, paper
from autograder.gradebook.book import Book
from autograder.gradebook.placing import submission_of
from autograder.gradebook.plan import TermPlan
from autograder.gradebook.which import TimedAttempt
from autograder.intake.layouts import Stamp
from autograder.people.person import Person
from autograder.sheets import class_list
from autograder.times import spelled

_EXAMPLE = "Write it as '2026-03-02 17:00'. A zone may follow, as UTC, +01:00 or Europe/Berlin."


def parse(when: str) -> datetime | None:
    """Reads a time that the instructor typed. Gives None for `none`."""
    if when.strip().lower() == "none":
        return None
    try:
        return times.read(when)
    except times.Unclear as error:
        raise CourseError(f"{when!r} is not clearly one time: it {error}. {_EXAMPLE}") from None


def deadline(when: str) -> datetime | None:
    """Reads a deadline, in UTC with no zone as the gradebook keeps it. A date alone means that day's end."""
    time = parse(re.sub(r"^\s*(\d{4}-\d\d-\d\d)(?![ T]*\d)", r"\1 23:59:59", when))
    return time and time.replace(tzinfo=None)


def student_named(book: Book, name: str) -> str:
    """Finds a student by their id, or by a login, an address or a number that only they have."""
    known = book.plan.people
    found = [name] if name in known else book.plan.successors.get(name, [])
    for kind in ("login", "canvas"):
        found = found or book.plan.directory.find(Person.having("", "", **{kind: name})).students
    if len(found) != 1:
        raise CourseError(
            f"The gradebook has no student {name!r}. `loopcraft roster FILE` adds those who have "
            f"handed in nothing yet.{suggest(name, found or get_close_matches(name, known))}"
        )
    if found[0] in book.facts.roster.entered and found[0] not in book.students():
        raise CourseError(f"{found[0]} {book.left_out()[found[0]]}")
    return found[0]


def excuse(book: Book, name: str, student: str, undo: bool) -> str:
    _assignment(book, name)
    with book.learning() as facts:
        facts.of(name).decided(student).excused = not undo
    if undo:
        return f"{name} counts for {student}."
    return f"{student} is excused from {name}. It is left out of their total and their maximum."


def attempts(book: Book, name: str, student: str) -> list[TimedAttempt]:
    """Lists a student's attempts, the oldest first, and then the held ones that may be theirs."""
    _assignment(book, name)
    found = book.plan.of(name)
    own = found.rows[student].attempts if student in found.rows and not found.rows[student].held else []
    if not (listed := [*own, *found.offered.get(student, [])]):
        raise CourseError(f"{student} has handed in nothing for {name}.")
    return listed


def describe(book: Book, name: str, student: str) -> Iterator[str]:
    own = book.plan.of(name).rows.get(student)
    for number, attempt in enumerate(attempts(book, name, student), 1):
        upload, timing = attempt.upload, attempt.timing
        when = f"{spelled(attempt.time)} {timing.source}" if attempt.time else "no time known"
        is_ours = own is not None and not own.held and attempt in own.attempts
        remarks = {
            "COUNTS": is_ours and own and attempt is own.counted,
            "may be another's": not is_ours,
            upload.lacks: not upload.mended,
            "mended": upload.mended,
        }
        sender = f"{upload.who.kind}: {upload.who.name} {upload.who.number}"
        said = [when.strip(), sender.strip(), f"files {upload.now or 'unknown'}"]
        yield f"{number}. {'; '.join([*said, *(text for text, holds in remarks.items() if text and holds)])}"


def use(book: Book, name: str, student: str, number: str) -> None:
    """Makes the attempt with this number count. `none` leaves the choice to the rules again."""
    listed, offered = attempts(book, name, student), book.plan.of(name).offered.get(student, [])
    choices = {str(at): attempt for at, attempt in enumerate(listed, 1)}
    if not (chosen := choices.get(number)) and number != "none":
        raise CourseError(f"{student} has no attempt {number} at {name}. The last is {len(listed)}.")
    with book.learning() as facts:
        work = facts.of(name)
        for other in work.decisions.values() if chosen in offered and chosen and not chosen.team else ():
            if other.chosen and chosen and other.chosen[0] == chosen.id:  # It was chosen for a namesake.
                other.chosen = "", ""
        work.decided(student).chosen = (chosen.id, chosen.sent.text) if chosen else ("", "")


def times_in(book: Book, assignment: str, path: Path) -> dict[str, str]:
    """Reads each student's time from a CSV. One row that is unclear stops them all."""
    found: dict[str, str] = {}
    for number, name, when in class_list.read_times(path):
        try:
            time, student = parse(when), student_named(book, name)
            _counted(book.plan, assignment, student)
            if parse(found.setdefault(student, when)) != time:
                raise CourseError(f"an earlier row gives {student} another time.")
        except CourseError as error:
            raise CourseError(f"{path}, row {number}: {error.message} Nothing was changed.") from None
    # A platform may list a group's work under one member.
    for partners in book.plan.of(assignment).partners():
        if given := next((found[student] for student in partners if student in found), None):
            found = dict.fromkeys(partners, given) | found
    return found


def _counted(plan: TermPlan, name: str, student: str) -> TimedAttempt:
    if not (own := plan.of(name).rows.get(student)) or own.held:
        raise CourseError(f"No attempt of {student} counts for {name}, so there is no time to set.")
    return own.counted


def set_times(book: Book, name: str, given: Mapping[str, str]) -> None:
    """Sets the time of each student's attempt that counts. `none` goes back to what the platform says."""
    _assignment(book, name)
    plan = book.plan
    with book.learning() as facts:
        for student, when in given.items():
            attempt = _counted(plan, name, student)
            for former, decided in facts.of(name).decisions.items():
                if student in plan.successors.get(former, [former]):
                    decided.times.pop(attempt.id, None)
            if time := parse(when):
                facts.of(name).decided(student).times[attempt.id] = Stamp(when, time)
            else:
                attempt.upload.redated = None


def set_deadline(book: Book, name: str, when: datetime | None) -> list[str]:
    """Sets the class's deadline. nbgrader keeps an extension as a length, so each is set to end as before."""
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
    book.place()  # An extension that was given under a former id must not come back over this one.
    if assignment.duedate is None:
        raise CourseError(f"{name} has no deadline to extend. First run `loopcraft due {name} WHEN`.")
    if when and when < assignment.duedate:
        raise CourseError(f"That is before the class's own deadline, {spelled(assignment.duedate)}.")
    submission_of(book.gradebook, student, name).extension = when and when - assignment.duedate
    book.gradebook.db.commit()
    return [f"For {student}, {name} is due at {spelled(when or assignment.duedate)}."]


def _assignment(book: Book, name: str) -> Assignment:
    """Finds the assignment, or enters it. One that is entered stays as it is: only `grade` changes points."""
    if worth := paper.points(book.course, book.facts, name):
        paper.register(book.gradebook, book.facts, name, worth)
    try:
        assignment = book.gradebook.find_assignment(name)
        if assignment.notebooks or name not in book.course.lessons():
            return assignment
    except MissingEntry:
        if name not in book.course.lessons():
            known = {*book.course.lessons(), *(entry.name for entry in book.gradebook.assignments)}
            known |= book.course.settings.out_of.keys()
            raise CourseError(f"There is no assignment {name!r}.{suggest(name, sorted(known))}") from None
    lesson = Lesson.of(book.course, name).with_released(book.course)
    cells.register(book.gradebook, lesson, book.facts.of(name))
    return book.gradebook.find_assignment(name)
