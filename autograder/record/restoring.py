"""Goes back to a kept state: the gradebook, the results, and which attempt of each student counts."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

from nbgrader.coursedir import CourseDirectory
from nbgrader.utils import rmtree

from autograder.build import release
from autograder.course import Course, CourseError
from autograder.intake import attempts
from autograder.intake.collecting import some
from autograder.intake.ledger import Ledger
from autograder.record import changes
from autograder.record.gradebook import Book, LostGradebook, sole_writer
from autograder.record.history import History, State

#: The digest of each collected attempt, by assignment and student. None for a damaged ledger.
_Collected = dict[str, dict[str, str] | None]


def history_of(course: Course) -> History:
    history = History(course, CourseDirectory(config=release.configuration_of(course)))
    if not history.database:
        raise CourseError("This course's gradebook is on a database server. Use the server's own backups.")
    return history


def restore(course: Course, number: int) -> list[str]:
    history = history_of(course)
    with sole_writer(course):
        if not (state := next((state for state in history.states() if state.number == number), None)):
            raise CourseError(f"No state {number} is kept. `loopcraft restore` lists those that are.")
        lines = [f"The record is back at state {number}, of {state.time} UTC ({state.label})."]
        wanted = _collected(history.contents(state, "intake"))
        paths = (course.state / "intake" / "assignments").glob("*.json")
        now = _collected({f"intake/assignments/{path.name}": path.read_bytes() for path in paths})
        try:
            with Book.of(course) as book:
                before = book.totals()
            # Keeping the present must not thin out the very state that is wanted.
            present = history.keep(f"before restore {number}", before, prune=False)
        except LostGradebook:
            before, present = history.last_totals(), None
            lines += _set_aside(history)
        lines += _swap_attempts(course, now, wanted)
        history.put_back(state)
        with Book.of(course) as book:
            after = book.totals()
            _drop_feedback(book)
        history.keep(f"after restore {number}", after)
    lines += changes.told(before, after, present)
    if present:
        lines.append(f"`loopcraft restore {present.number}` undoes this.")
    return [*lines, "Run `loopcraft export` for each assignment, to write its grades and feedback anew."]


def describe(state: State) -> str:
    return f"{state.number:>4}  {state.time} UTC  {state.marks:>5} totals  {state.label}"


def _set_aside(history: History) -> list[str]:
    assert history.database
    if not history.database.exists() or not history.database.stat().st_size:
        return []
    copy = history.database.with_name(f"{history.database.name}.damaged-{datetime.now(UTC):%Y%m%d-%H%M%S}")
    shutil.copyfile(history.database, copy)
    history.database.write_bytes(b"")
    return [f"The gradebook as it was found is kept as {copy.name}."]


def _collected(files: dict[str, bytes]) -> _Collected:
    found: _Collected = {}
    for name, data in files.items():
        if name.startswith("intake/assignments/"):
            try:
                students = Ledger.model_validate_json(data).students
                found[Path(name).stem] = {student: record.digest for student, record in students.items()}
            except ValueError:
                found[Path(name).stem] = None
    return found


def _swap_attempts(course: Course, now: _Collected, wanted: _Collected) -> list[str]:
    """Otherwise the next run of `grade` would bring back just what was undone."""
    lines = []
    for name in sorted({*now, *wanted}):
        present, past = now.get(name, {}), wanted.get(name, {})
        if present is None or past is None:
            continue
        differing = [
            student for student in sorted({*present, *past}) if present.get(student) != past.get(student)
        ]
        retired = [s for s in differing if attempts.retire(course, s, name, present.get(s, ""))]
        for student in differing:
            if student in past and not attempts.bring_back(course, student, name, past[student]):
                lines.append(
                    f"The files that {student} handed in for {name} are gone, but the marks are back."
                )
        if retired:
            lines.append(
                f"Other attempts at {name} are kept in each student's .earlier/ folder: {some(retired)}."
            )
    return lines


def _drop_feedback(book: Book) -> None:
    """A page for work that has no score in this state would hand out a mark that no longer holds."""
    totals = book.totals()
    for assignment in book.course.lessons():
        for student in book.students_in("feedback", assignment):
            if (assignment, student) not in totals:
                rmtree(str(book.folder("feedback", student, assignment)))
