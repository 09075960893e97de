"""Writes every export of one assignment."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.export import feedback_zips, filling, summary
from autograder.gradebook.book import Book
from autograder.gradebook.results import Result
from autograder.gradebook.term import Intake
from autograder.intake.identity import Identity, is_respelled
from autograder.sheets import grade_sheet
from autograder.store import replace_file
from autograder.terminal import say
from course_utils.archives import printable

GRADES = "grades.csv"

_NOTES_SHOWN = 12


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
        written = [_write(table, _grades(results, whos)) for table in tables]
        sheet_notes, failure = list[str](), None
        if sheet:
            try:
                filled, sheet_notes = filling.fill(
                    read_sheet(course, assignment, sheet, column), people, whos, book.plan.people
                )
                written.append(_write(out / f"{sheet.stem}-filled{sheet.suffix}", filled))
            except CourseError as error:
                sheet_notes, failure = [f"It was not filled in. {error.message}"], error
        unsent = list[str]()
        written += feedback_zips.write(assignment, results, whos, book.folder, out, unsent)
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


def read_sheet(course: Course, assignment: str, path: Path, column: str) -> grade_sheet.Sheet:
    others = {name: course.title(name) for name in course.lessons() if name != assignment}
    return grade_sheet.read(path, grade_sheet.Wanted(assignment, course.title(assignment), others, column))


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


def _grades(results: Sequence[Result], whos: Mapping[str, Identity]) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["student", "assignment", "score", "max_score", "status"])
    ids = {result.student for result in results}
    for result in results:
        # The instructor's own name for a student, where the id had to be spelled otherwise.
        who = whos[result.student]
        name = who.name if who.name not in ids and is_respelled(who, result.student) else result.student
        status = "excused" if result.excused else "flagged" if result.doubts else result.status
        score = as_number(result.score if status == "graded" else None)
        table.writerow([as_text(name), as_text(result.assignment), score, f"{result.max_score:g}", status])
    return text.getvalue().encode()


def as_number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 6):.10g}"


def as_text(value: str) -> str:
    """Spreadsheets run a cell that starts like a formula; some also split cells at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", printable(value))


def write_texts(out: Path, files: Mapping[str, str]) -> list[Path]:
    """Writes each text into `out` under its file name."""
    try:
        return [_write(out / name, text.encode(errors="replace")) for name, text in files.items()]
    except OSError as error:
        raise CourseError(f"Can't write to {out}: {error}.") from None


def _write(path: Path, data: bytes) -> Path:
    replace_file(path, data)
    return path
