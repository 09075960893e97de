"""Goes back to a kept state. The gradebook changes in one step, and the folders then follow from it."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

from nbgrader.coursedir import CourseDirectory
from sqlalchemy import StaticPool, create_engine

from autograder import store
from autograder.build import release
from autograder.course import Course, CourseError
from autograder.gradebook import database, migration
from autograder.gradebook.book import Book, sole_writer
from autograder.gradebook.database import LostGradebook
from autograder.gradebook.history import History, KeptState, lowered


@dataclass(frozen=True)
class _Begun:
    """Lets a rerun after a kill name the same way back as the first run would have."""

    wanted: int
    undo: int


def history_of(course: Course) -> History:
    history = History(course, CourseDirectory(config=release.configuration_of(course)))
    if not history.database:
        raise CourseError("This course's gradebook is on a database server. Use the server's own backups.")
    return history


def restore(course: Course, number: int) -> list[str]:
    history, command, note = history_of(course), f"restore {number}", course.state / "restoring.json"
    assert history.database
    with sole_writer(course), closing(sqlite3.connect(":memory:")) as copy:
        if not (state := _numbered(history, number)):
            raise CourseError(f"No state {number} is kept. `loopcraft restore` lists those that are.")
        lines = [f"The record is back at state {number}, of {state.time} UTC ({state.label})."]
        # All is read before anything is written, so that a damaged state changes nothing.
        copy.deserialize(history.get(state.gradebook))
        older, present, is_lost = history.older_files(state), None, False
        try:
            with Book.of(course) as book:
                with book.changing(command):  # This takes in what was changed by hand, so it can come back.
                    is_there = book.totals() == history.totals(state)
                book.tell()
            present, begun = history.states()[-1], store.load(note, _Begun)
            if is_there and begun and begun.wanted == number:
                present = _numbered(history, begun.undo) or present
            store.save(note, _Begun(number, present.number))
        except LostGradebook:
            is_lost = True
        before = history.totals(present or history.states()[-1])
        if older is not None:
            with create_engine("sqlite://", creator=lambda: copy, poolclass=StaticPool).begin() as connection:
                database.save(connection, migration.of_a_state(course, older, history, connection))
        lines += _set_aside(history) if is_lost else []
        # Into the same file, which a running formgrader has open.
        with closing(sqlite3.connect(history.database, timeout=60)) as live:
            copy.backup(live)
        with Book.of(course) as book:
            book.put_right(command)
            after = book.totals()
            book.tell()
    lines += lowered(before, after, present)
    if present:
        lines.append(f"`loopcraft restore {present.number}` undoes this.")
    return [*lines, "Run `loopcraft export` for each assignment, to write its grades and feedback anew."]


def describe(state: KeptState) -> str:
    return f"{state.number:>4}  {state.time} UTC  {state.marks:>5} totals  {state.label}"


def _numbered(history: History, number: int) -> KeptState | None:
    return next((state for state in history.states() if state.number == number), None)


def _set_aside(history: History) -> list[str]:
    assert history.database
    if not history.database.exists() or not history.database.stat().st_size:
        return []
    copy = history.database.with_name(f"{history.database.name}.damaged-{datetime.now(UTC):%Y%m%d-%H%M%S}")
    shutil.copyfile(history.database, copy)
    history.database.write_bytes(b"")
    return [f"The gradebook as it was found is kept as {copy.name}."]
