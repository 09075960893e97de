"""Takes into the record what a grade sheet adds to a download: who is who, and Moodle's times."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

from autograder import store
from autograder.intake import recall
from autograder.intake.collecting import some
from autograder.intake.ledger import Roster, load
from autograder.record import entries
from autograder.record.gradebook import Book
from autograder.record.joining import join
from autograder.record.standing import Files, Record
from autograder.sheets import class_list, worksheet
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.matching import match, rows_by_id


def take_in(book: Book, assignment: str, sheet: Sheet | None, fresh: Collection[str] = ()) -> list[str]:
    """Joins the collected work to the roster, with the sheet's help if there is one."""
    if sheet is None:
        return join(book, assignment, fresh)
    places = class_list.columns(sheet.header, sheet.rows)
    people = {
        student: [listed.person for row in rows if (listed := class_list.person_in(row, places))]
        for student, rows in rows_by_id(sheet, recall(book.course, assignment).identities).items()
    }
    notes = join(book, assignment, fresh, people)
    return [*notes, *_take_times(book, assignment, sheet)] if sheet.kind == "moodle" else notes


def _take_times(book: Book, assignment: str, sheet: Sheet) -> list[str]:
    intake, known = recall(book.course, assignment), entries.read(book.gradebook, assignment)
    whos = {s: intake.identities[s] for s in intake.students if intake.identities[s].kind == "moodle"}
    due = {given.name: given.duedate for given in book.gradebook.assignments}.get(assignment)
    taken, newer, extended = [], [], []
    for student, (row, *_) in match(sheet, whos, load(Roster, Roster.path(book.course)).people)[0].items():
        folder, entry = book.folder("submitted", student, assignment), known.get((assignment, student))
        if worksheet.is_draft(sheet, row) or not (time := worksheet.time_of(sheet, row)):
            continue
        if time > datetime.fromtimestamp(folder.stat().st_mtime, UTC):
            newer.append(student)
        elif (folder / "timestamp.txt").exists():
            continue
        elif worksheet.has_extension(sheet, row) and (not entry or entry.deadline == due):
            extended.append(student)
        else:
            _set_time(book, assignment, student, time, is_entered=bool(entry))
            taken.append(student)
    notes = {
        "The worksheet's times have no zone; they were read in this computer's.": taken,
        f"Changed in Moodle since the work was collected, so download it again: {some(newer)}.": newer,
        f"Moodle shows an extension, so no lateness is counted until you give it with `loopcraft due`: "
        f"{some(extended)}.": extended,
    }
    return [note for note, students in notes.items() if students]


def _set_time(book: Book, assignment: str, student: str, time: datetime, is_entered: bool) -> None:
    folder, path = book.folder("submitted", student, assignment), book.record_path(student, assignment)
    record = store.load(path, Record)
    was_graded = record and record.files and record.files.are_in(folder)
    if is_entered:
        book.submission(student, assignment).timestamp = time.replace(tzinfo=None)
        book.gradebook.db.commit()
    store.write_whole(folder / "timestamp.txt", f"{time:%Y-%m-%d %H:%M:%S.%f} UTC", 0o644)
    if record and was_graded:
        store.save(path, replace(record, files=Files.of(folder)))
