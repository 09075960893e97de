"""Moves one assignment's work from one id to another: files, marks, comments and the extension.

The ledger changes last, and each step can be done again, so the next run finishes what a kill left.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from nbgrader.api import Grade, MissingEntry
from nbgrader.utils import rmtree

from autograder.intake import attempts
from autograder.intake.ledger import Ledger, Roster
from autograder.record import cells
from autograder.record.gradebook import Book

_AUTOMATIC = ("auto_score", "needs_manual_grade")


def hand_over(book: Book, assignment: str, ledger: Ledger, giver: str, taker: str, keep: bool) -> None:
    """With `keep`, the giver's own copy stays."""
    course, record, held = book.course, ledger.students[giver], ledger.students.get(taker)
    source = attempts.folder(course, giver, assignment)
    # The same attempt again leaves the folder alone, even where the instructor has mended it since.
    is_there = held and held.digest == record.digest and attempts.folder(course, taker, assignment).exists()
    if source.exists() and not is_there:
        attempts.retire(course, taker, assignment, held.digest if held else "")
        attempts.copy(source, course, taker, assignment)
    if _copy_marks(book, assignment, giver, taker):
        for step in ("autograded", "feedback"):
            _copy(book.folder(step, giver, assignment), book.folder(step, taker, assignment))
        if book.record_path(giver, assignment).exists():
            shutil.copy(book.record_path(giver, assignment), book.record_path(taker, assignment))
        book.moved[assignment, giver] = (assignment, taker)
    ledger.students[taker] = record.model_copy()
    if keep:
        return
    _copy(source.parent / ".earlier" / assignment, course.submitted / taker / ".earlier" / assignment)
    for folder in (source.parent / ".earlier" / assignment, source):
        _remove(folder)
    for step in ("autograded", "feedback"):
        _remove(book.folder(step, giver, assignment))
    for suffix in (".json", ".feedback"):
        book.record_path(giver, assignment).with_suffix(suffix).unlink(missing_ok=True)
    with suppress(MissingEntry):
        book.gradebook.remove_submission(assignment, giver)
    del ledger.students[giver]


def forget(book: Book, roster: Roster, student: str, successor: str | None) -> None:
    """Takes out an id once nothing is left under it. Later downloads go to the `successor`."""
    if any((book.course.submitted / student).glob("[!.]*")):
        return
    with suppress(MissingEntry):
        submissions = book.gradebook.find_student(student).submissions
        if any(submission.notebooks for submission in submissions) or (submissions and not successor):
            return
        for submission in submissions if successor else ():
            _copy_marks(book, submission.assignment.name, student, successor or "")
        book.gradebook.remove_student(student)
    del roster.people[student]
    for key in [key for key, own in roster.ids.items() if own == student]:
        if successor:
            roster.ids[key] = successor
        else:
            del roster.ids[key]


def _copy_marks(book: Book, assignment: str, giver: str, taker: str) -> bool:
    """Whether there were any. What a marker entered for the taker stays."""
    try:
        old = book.gradebook.find_submission(assignment, giver)
    except MissingEntry:
        return False
    new = book.submission(taker, assignment)
    new.timestamp, new.extension = old.timestamp or new.timestamp, new.extension or old.extension
    is_moved = bool(old.notebooks) and not new.notebooks
    if is_moved:
        notebook = book.notebook(taker, assignment)
        notebook.late_submission_penalty = old.notebooks[0].late_submission_penalty
        notebook.flagged = old.notebooks[0].flagged
        rows = (cells.rows_of(book.gradebook, own) for own in (old.notebooks[0], notebook))
        for (_, theirs), (_, ours) in zip(*rows, strict=True):
            automatic = _AUTOMATIC if isinstance(ours, Grade) else ("auto_comment",)
            for column in (*cells.BY_HAND[type(ours)], *automatic):
                setattr(ours, column, getattr(theirs, column))
    book.gradebook.db.commit()
    return bool(old.notebooks)


def _copy(source: Path, place: Path) -> None:
    if source.exists():
        shutil.copytree(source, place, symlinks=True, dirs_exist_ok=True, copy_function=_copy_over)


def _copy_over(source: str, place: str) -> None:
    Path(place).unlink(missing_ok=True)  # nbgrader makes its files read-only.
    shutil.copy2(source, place)


def _remove(folder: Path) -> None:
    if folder.exists():
        rmtree(str(folder))
    with suppress(OSError):
        folder.parent.rmdir()
