"""Writes every export of one assignment."""

import csv
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click

from autograder.course import Course, CourseError, read_text
from autograder.export import filling, sheets, summary
from autograder.grading.results import Result
from autograder.intake import Identity, Intake, recall
from autograder.intake.entries import printable
from autograder.intake.ledger import replace_file

GRADES = "grades.csv"

_PLATFORMS = ("canvas", "moodle", "blackboard")
_NOTES_SHOWN = 12


def write_all(
    course: Course,
    assignment: str,
    results: Sequence[Result],
    intake: Intake | None,
    out: Path,
    sheet: Path | None = None,
    column: str = "",
) -> list[Path]:
    """Returns the files written, and prints what to know before uploading the sheet.

    A sheet that can't be filled raises CourseError, after everything else has been written.
    """
    known = recall(course, assignment)
    intake = intake or known
    problems = known.problems | intake.problems
    results = _with_problems(assignment, results, problems)
    whos = {r.student: Identity("folder", r.student) for r in results} | known.identities | intake.identities
    people = [r for r in results if r.student not in problems or r.student in intake.students]
    if sheet and sheet.resolve() == (out / GRADES).resolve():
        raise CourseError(f"{sheet} would be written over by Loopcraft's own {GRADES}. Rename the sheet.")
    try:
        written = [_write(out / GRADES, _grades(results, whos))]
        sheet_notes, failure = list[str](), None
        if sheet:
            try:
                filled, sheet_notes = filling.fill(_read(course, assignment, sheet, column), people, whos)
                written.append(_write(out / f"{sheet.stem}-filled{sheet.suffix}", filled))
            except CourseError as error:
                sheet_notes, failure = [f"It was not filled in. {error.message}"], error
        written += _feedback_zips(course, assignment, results, whos, out)
        strays = {name: cause for name, cause in problems.items() if name not in whos}
        notes = [*intake.notes, *(f"{r.student}: {repair}" for r in results for repair in r.repairs)]
        page = summary.page(assignment, title_of(course, assignment), results, strays, notes, sheet_notes)
        written.append(_write(out / f"{assignment}-report.html", page.encode(errors="replace")))
    except OSError as error:
        raise CourseError(f"Can't write to {out}: {error}. Is the file open in a spreadsheet?") from None
    if failure:
        raise CourseError(f"{failure.message}\nThe other files were written to {out}.")
    for note in sheet_notes[:_NOTES_SHOWN]:
        click.echo(f"Sheet: {printable(note)}", err=True)
    if rest := sheet_notes[_NOTES_SHOWN:]:
        click.echo(f"Sheet: and {len(rest)} more, in {written[-1]}", err=True)
    return written


def check_sheet(course: Course, assignment: str, sheet: Path, column: str = "") -> None:
    """Raises what is wrong with a sheet, before any time is spent on grading."""
    _read(course, assignment, sheet, column)


def title_of(course: Course, assignment: str) -> str:
    lesson = course.lesson(assignment)
    heading = re.search(r"^# +(.+)", read_text(lesson), re.MULTILINE) if lesson.is_file() else None
    return heading[1].strip() if heading else assignment


def _read(course: Course, assignment: str, path: Path, column: str) -> sheets.Sheet:
    others = [name for name in course.lessons() if name != assignment]
    return sheets.read(path, sheets.Wanted(assignment, title_of(course, assignment), others, column))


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
        name = result.student if who.kind in ("canvas", "moodle") or who.name in ids else who.name
        score = "" if result.score is None else f"{round(result.score, 6):.10g}"
        table.writerow(
            [as_text(name), as_text(result.assignment), score, f"{result.max_score:g}", result.status]
        )
    return text.getvalue().encode()


def as_text(value: str) -> str:
    """Spreadsheets run a cell that starts like a formula; some also split cells at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", printable(value))


def _feedback_zips(
    course: Course, assignment: str, results: Sequence[Result], whos: Mapping[str, Identity], out: Path
) -> Iterator[Path]:
    """A platform gives each file to the student whose numbers start its name."""
    pages: dict[str, dict[str, Path]] = defaultdict(dict)
    for result in results:
        who = whos[result.student]
        page = course.root / "feedback" / result.student / assignment / f"{assignment}.html"
        if who.kind in _PLATFORMS and result.status == "graded" and page.is_file():
            pages[who.kind][f"{who.prefix}{assignment}-feedback.html"] = page
    for kind in _PLATFORMS:
        path = out / f"{assignment}-feedback-{kind}.zip"
        if kind not in pages:
            path.unlink(missing_ok=True)  # An earlier run's would hand out marks that no longer hold.
            continue
        draft = path.with_name(f".{path.name}.part")
        with zipfile.ZipFile(draft, "w") as archive:
            for name, page in pages[kind].items():
                archive.writestr(member(name), page.read_bytes())
        yield draft.replace(path)


def member(name: str, mode: int = 0o644) -> zipfile.ZipInfo:
    """With no date, so that the same content makes the same zip."""
    info = zipfile.ZipInfo(name)
    info.create_system = 3
    info.external_attr = (0o100000 | mode) << 16
    info.compress_type = zipfile.ZIP_DEFLATED
    return info


def _write(path: Path, data: bytes) -> Path:
    replace_file(path, data)
    return path
