"""Writes every export of one assignment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.export import filling, summary
from autograder.export.feedback import page_of, write_feedback, write_zips
from autograder.export.tables import grades
from autograder.gradebook.book import Book, sole_writer
from autograder.gradebook.results import Result
from autograder.gradebook.term import Intake
from autograder.intake.identity import Identity
from autograder.sheets.grade_sheet import read_sheet
from autograder.store import replace_file
from autograder.terminal import explained, say
from course_utils.archives import printable

GRADES = "grades.csv"
_NOTES_SHOWN = 12


def publish(course: Course, assignment: str, out: Path) -> list[Path]:
    """Write feedback/, grades.csv and the other exports to `out`."""
    with explained(), Book.of(course) as book, sole_writer(course):
        book.put_right(f"export {assignment}")
        return write_views(book, assignment, book.results(assignment), out)


def write_views(
    book: Book,
    assignment: str,
    results: Sequence[Result],
    out: Path,
    sheet: Path | None = None,
    column: str = "",
) -> list[Path]:
    """Writes the feedback and every export of one assignment, and gives their paths."""
    ignoring.keep_out(book.course, out / "feedback", sheet)
    write_feedback(book, assignment, results)
    for result in results:
        page = page_of(book, result)
        copy = out / "feedback" / result.student / assignment / page.name
        if not page.exists():
            copy.unlink(missing_ok=True)
        elif copy.resolve() != page.resolve():
            replace_file(copy, page.read_bytes())
    # Pages are made again from the gradebook, so those of students who have left can go.
    for page in out.glob(f"feedback/*/{assignment}/{assignment}.html"):
        if page.parts[-3] not in {result.student for result in results}:
            page.unlink()
    return [*write_all(book, assignment, results, out, sheet, column), out / "feedback"]


def write_all(
    book: Book,
    assignment: str,
    results: Sequence[Result],
    out: Path,
    sheet: Path | None = None,
    column: str = "",
) -> list[Path]:
    """Returns the files written, and prints what to know before uploading the sheet.

    A sheet that can't be filled raises CourseError, after everything else has been written.
    """
    course, intake = book.course, Intake.of(book, assignment)
    results = _with_problems(assignment, results, intake.problems)
    whos = {r.student: Identity("folder", r.student) for r in results} | intake.identities
    held = {student for student, own in book.plan.of(assignment).rows.items() if own.held}
    people = [r for r in results if r.student in book.plan.people and r.student not in held]
    # Programs read grades.csv, which the next assignment replaces. The copy is this one's to keep.
    tables = (out / GRADES, out / f"{assignment}-{GRADES}")
    if sheet and sheet.resolve() in [table.resolve() for table in tables]:
        raise CourseError(f"{sheet} would be written over by Loopcraft's own {sheet.name}. Rename the sheet.")
    try:
        written = [_write(table, grades(results, whos)) for table in tables]
        sheet_notes, failure = list[str](), None
        if sheet:
            try:
                rows = read_sheet(course, assignment, sheet, column)
                filled, sheet_notes = filling.fill(rows, people, whos, book.plan.people)
                written.append(_write(out / f"{sheet.stem}-filled{sheet.suffix}", filled))
            except CourseError as error:
                sheet_notes, failure = [f"It was not filled in. {error.message}"], error
        unsent = list[str]()
        written += write_zips(book, assignment, results, whos, out, unsent)
        strays = {name: cause for name, cause in intake.problems.items() if name not in whos}
        notes = [*intake.notes, *unsent, *(f"{r.student}: {repair}" for r in results for repair in r.repairs)]
        page = summary.page(assignment, course.title(assignment), results, strays, notes, sheet_notes)
        written.append(_write(out / f"{assignment}-report.html", page.encode(errors="replace")))
    except OSError as error:
        raise CourseError(
            f"Can't write to {out}: {error}. See that the disk is not full and that no spreadsheet has the "
            "file open, and run this again."
        ) from None
    ignoring.keep_out(course, *written)
    say(unsent)
    if failure:
        raise CourseError(f"{failure.message}\nThe other files were written to {out}.")
    for note in sheet_notes[:_NOTES_SHOWN]:
        click.echo(f"Sheet: {printable(note)}", err=True)
    if rest := sheet_notes[_NOTES_SHOWN:]:
        click.echo(f"Sheet: and {len(rest)} more, in {written[-1]}", err=True)
    return written


def _with_problems(assignment: str, results: Sequence[Result], problems: Mapping[str, str]) -> list[Result]:
    """Work that never reached the grader still has a row, and intake knows best why it has no score."""
    rows = {result.student: result for result in results}
    top = max((result.max_score for result in results), default=0)
    for name, cause in problems.items():
        if name in rows and rows[name].status == "flagged":
            rows[name] = replace(rows[name], cause=cause)
        elif name not in rows and not name.startswith("../"):
            rows[name] = Result(name, assignment, "flagged", max_score=top, cause=cause)
    return [row if row.status == "graded" else replace(row, score=None) for _, row in sorted(rows.items())]


def write_files(out: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Writes each file into `out` under its name."""
    try:
        return [_write(out / name, data) for name, data in files.items()]
    except OSError as error:
        raise CourseError(f"Can't write to {out}: {error}.") from None


def _write(path: Path, data: bytes) -> Path:
    replace_file(path, data)
    return path
