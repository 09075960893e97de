"""Reads a platform's grade sheet: its students' rows, the column to fill, and Moodle's statuses."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from pathlib import Path

from autograder.course import Course, CourseError
from autograder.intake.identity import Kind
from autograder.intake.layouts import Stamp
from autograder.people.person import Sighting, plain
from autograder.sheets import headers
from autograder.sheets.headers import (
    BLACKBOARD_COLUMN,
    BRIGHTSPACE_COLUMN,
    CANVAS_COLUMN,
    CANVAS_TOTAL,
    PARTICIPANT,
    where,
)
from autograder.sheets.table import (
    SheetRow,
    Table,
    is_ambiguous,
    is_garbled,
    not_utf8,
    number,
    readings,
    unformatted,
)

_TERM = "Term total"
_NOT_POINTS = re.compile(r"%|p[eo]u?rcent|pro[cz]ent|letter|lettre|letra|buchstabe|complete|text", re.I)

_DRAFT = re.compile(
    r"draft|entwurf|borrador|brouillon|bozza|concept|rascunho|utkast|черновик|下書き|草稿", re.I
)
_SUBMITTED = re.compile(r"submi|abge|envi|remis|consegn|ingest|inl[äe]|ответ|提出|提交", re.I)
_EXTENSION = re.compile(r"extensi|verläng|prórroga|ampliaci|prolong|prorog|uitstel", re.I)
_LATE = re.compile(r"\blate\b|spät|retraso|tarde|después|retard|ritardo|te laat|atras", re.I)


@dataclass(frozen=True)
class Wanted:
    """How to tell the assignment's column. With no `assignment`, it is the one for the term's percent."""

    assignment: str
    title: str = ""
    #: The course's other assignments, and their titles.
    others: Mapping[str, str] = field(default_factory=dict)
    column: str = ""  #: The instructor's choice.


@dataclass
class Sheet:
    kind: Kind
    table: Table
    header: SheetRow
    rows: list[SheetRow]  #: The students'.
    column: int
    maximum: str  #: As written; empty if the sheet gives none.
    key: int  #: The column of the platform's own id.
    about: list[int]  #: The columns that say who a student is.
    group: int | None = None
    locked: set[int] = field(default_factory=set)  #: Row numbers.
    notes: list[str] = field(default_factory=list)
    #: The columns of other grades. An upload would put their old values back, so the copy leaves them out.
    others: set[int] = field(default_factory=set)

    def id_of(self, row: SheetRow) -> str:
        text = row[self.key]
        if self.kind == "moodle":
            return re.sub(r"\D", "", text)
        return unformatted(text.removeprefix("#"))


def read(path: Path, wanted: Wanted) -> Sheet:
    try:
        sheet = next(_sheets(path, wanted), None)
    except CourseError as error:
        is_named = str(path) in error.message
        raise CourseError(error.message if is_named else f"{path}: {error.message}") from None
    if sheet is None and any(is_garbled(table.text) for table in readings(path)):
        raise not_utf8(path)
    if sheet is None:
        raise CourseError(
            f"{path} is not a grade sheet that can be filled in. Give the CSV from Canvas's Grades > Export "
            "(Student, ID, ..., Section), Moodle's grading worksheet for this assignment (Identifier, "
            "Grade), Blackboard's Work Offline download or Brightspace's export of points, with its header "
            "row and its students."
        )
    if sheet.maximum and (is_ambiguous(sheet.maximum) or number(sheet.maximum) is None):
        raise CourseError(
            f"{path}: the maximum {sheet.maximum!r} in column {sheet.column + 1} is not clearly one number. "
            "Write it with two decimals and no other mark, such as 1000.00."
        )
    # A name that can't be read costs only a match by name, but a worksheet's other cells decide marks.
    for row in (sheet.header, *sheet.rows) if sheet.kind == "moodle" else ():
        if any(is_garbled(text) for at, text in enumerate(row.texts) if at != sheet.key + 1):
            raise not_utf8(path, row)
    return sheet


def _sheets(path: Path, wanted: Wanted) -> Iterator[Sheet]:
    # Known headers come before a guess from the shape.
    for readers in ((_brightspace, _canvas, _blackboard, _moodle), (_moodle_by_shape,)):
        for table in readings(path):
            top = list(islice(table.rows(), headers.MOST_TITLE_ROWS))
            for index, header in enumerate(top):
                for reader in readers:
                    if sheet := reader(table, header, top[index + 1 :], wanted):
                        yield sheet


def _below(table: Table, header: SheetRow) -> list[SheetRow]:
    return list(islice(table.rows(), header.number, None))


def _canvas(table: Table, header: SheetRow, _: list[SheetRow], wanted: Wanted) -> Sheet | None:
    ids, who = where(header, {"id"}), where(header, {"student", "lastname", "studentname"})
    if not (ids and who):
        return None
    about = sorted([*who, *ids, *where(header, {"firstname", "sisuserid", "sisloginid"})])
    fixed = about + where(header, {"section", "integrationid", "rootaccount"})
    rows = _below(table, header)
    labelled = [row for row in rows if "pointspossible" in map(plain, row.texts)]
    # If its label is translated or lost, it is still the row of numbers above the first student.
    above = takewhile(lambda row: not row[ids[0]], rows)
    points = [*labelled, *(row for row in above if any(map(number, row.texts))), SheetRow(0, [])][0]
    titles = {
        column: match[1] if (match := CANVAS_COLUMN.fullmatch(text)) else text
        for column, text in enumerate(header.texts)
        if text
        and column not in fixed
        and not CANVAS_TOTAL.search(text)
        and plain(points[column]) != "readonly"
    }
    # Canvas numbers the assignments that it knows; other columns are the instructor's own.
    known = {column for column in titles if CANVAS_COLUMN.fullmatch(header[column]) or points[column]}
    students = [row for row in rows if row is not points and any(row[c] for c in about)]
    students = [row for row in students if row[ids[0]] != header[ids[0]]]
    choices = {c: title for c, title in titles.items() if c in known or not known or wanted.column}
    column = _choose(header, choices, wanted, students)
    graded = {c for c, text in enumerate(header.texts) if c > max(fixed) or CANVAS_TOTAL.search(text)} | known
    others = graded - {column}
    return Sheet("canvas", table, header, students, column, points[column], ids[0], about, others=others)


def _blackboard(table: Table, header: SheetRow, _: list[SheetRow], wanted: Wanted) -> Sheet | None:
    if (login := headers.blackboard_login(header)) is None:
        return None
    found = {c: match for c, text in enumerate(header.texts) if (match := BLACKBOARD_COLUMN.fullmatch(text))}
    rows = [row for row in _below(table, header) if row[login]]
    # `up to 40.5` is a total, which Blackboard works out itself.
    titles = {column: match["title"] for column, match in found.items() if not match["before"].strip()}
    column = _choose(header, titles, wanted, rows)
    if _NOT_POINTS.search(display := found[column]["display"].strip()):
        raise CourseError(
            f"the column {header[column]!r} is shown as {display}, so Blackboard might not read an upload as "
            "points. Set its primary display to Score, and download the sheet again."
        )
    about = list(range(login + 1)) + where(header, {"studentid"})
    sheet = Sheet("blackboard", table, header, rows, column, found[column]["points"], login, about)
    sheet.others = found.keys() - {column}
    if plain(header[login]) not in headers.ABOUT["login"]:
        sheet.notes.append(f"Took {header[login]!r} for the username's column, from its place in the sheet.")
    if plain(display) not in ("", "score"):
        sheet.notes.append(f"Points were entered. See that the column's display, {display!r}, means points.")
    return sheet


def _brightspace(table: Table, header: SheetRow, _: list[SheetRow], wanted: Wanted) -> Sheet | None:
    keys = where(header, {"username"}) + where(header, {"orgdefinedid"})
    found = {c: match for c, text in enumerate(header.texts) if (match := BRIGHTSPACE_COLUMN.fullmatch(text))}
    if not keys or not found:
        return None
    if not (ends := where(header, {"endoflineindicator"})):
        raise CourseError(
            "it lacks the last column, End-of-Line Indicator, which Brightspace's import needs."
        )
    rows = [row for row in _below(table, header) if any(row[key].strip("#") for key in keys)]
    column = _choose(header, {column: match["title"] for column, match in found.items()}, wanted, rows)
    maximum = re.search(r"MaxPoints:\s*([\d.,]+)", found[column]["about"] or "")
    about = keys + where(header, {"lastname", "firstname", "email"})
    sheet = Sheet("brightspace", table, header, rows, column, maximum[1] if maximum else "", keys[0], about)
    sheet.others = set(range(len(header.cells))) - {column, *about, *ends}
    sheet.notes.append("Brightspace publishes an assignment's scores to the students as it imports them.")
    return sheet


def _moodle(table: Table, header: SheetRow, _: list[SheetRow], wanted: Wanted) -> Sheet | None:
    keys, grades = where(header, headers.IDENTIFIER), where(header, headers.GRADE)
    if not keys or not grades:
        return None
    return _worksheet(table, header, keys[0], grades, wanted)


def _moodle_by_shape(
    table: Table, header: SheetRow, following: list[SheetRow], wanted: Wanted
) -> Sheet | None:
    """`Participant 4711` starts each row, in any language, and the grade stands before its maximum."""
    key = next((column for column, text in enumerate(header.texts) if text), 0)
    first = next((row for row in following if any(row.texts)), None)
    if first is None or sum(map(bool, header.texts)) < 7 or re.search(r"\d", header[key]):
        return None
    if not PARTICIPANT.fullmatch(first[key]):
        return None
    rows = [row for row in _below(table, header) if PARTICIPANT.fullmatch(row[key])]
    grades = [
        column - 1
        for column in range(key + 2, len(header.cells))
        if len({row[column] for row in rows}) == 1
        and number(first[column])
        and all(not row[column - 1] or number(row[column - 1]) is not None for row in rows)
    ]
    sheet = _worksheet(table, header, key, grades, wanted) if grades or wanted.column else None
    if sheet and not wanted.column:
        sheet.notes.append(
            f"Took {header[sheet.column]!r} for the grade's column, from its place in the sheet."
        )
    return sheet


def _worksheet(table: Table, header: SheetRow, key: int, grades: list[int], wanted: Wanted) -> Sheet | None:
    rows = [row for row in _below(table, header) if PARTICIPANT.fullmatch(row[key]) or row[key].isdecimal()]
    if not rows:
        return None
    if wanted.column or len(grades) > 1:
        grades = [_choose(header, dict(enumerate(header.texts)), wanted, rows)]
    column = grades[0]
    top = next(iter(where(header, headers.MAXIMUM)), column + 1)
    maxima = sorted({row[top] for row in rows if row[top]})
    if len({number(text) for text in maxima}) != 1 or not number(maxima[0]):
        raise CourseError(
            f"the column {header[top]!r} should give one maximum grade, and holds {maxima[:3]}. "
            "Set the assignment's grade type to Point in Moodle, and download the worksheet again."
        )
    group = headers.first(header, headers.GROUP)
    about = [c for c in range(len(header.cells)) if c not in (column, top, group)]
    if column > key + 1:
        about = [c for c in about if c < column]
    changeable = next(iter(where(header, {"gradecanbechanged"})), top + 1)
    locked = {row.number for row in rows if plain(row[changeable]) in headers.NO}
    return Sheet("moodle", table, header, rows, column, maxima[0], key, about, group, locked)


def _choose(header: SheetRow, titles: dict[int, str], wanted: Wanted, rows: list[SheetRow]) -> int:
    if wanted.column:
        names = {column: (header[column], title) for column, title in titles.items()}
        tries = [
            [c for c in titles if wanted.column == header[c]],
            [c for c in titles if plain(wanted.column) in map(plain, names[c])],
            [c for c in titles if re.search(rf"[(|]{re.escape(wanted.column)}\)?$", header[c])],
        ]
    else:
        ours = {plain(name) for name in (wanted.assignment, wanted.title) if name}
        taken = [plain(other) for other in chain(*wanted.others.items())]
        free = [c for c in titles if not any(other in plain(titles[c]) for other in taken)]
        # The only column is taken on trust just while it is empty: its grades may be another assignment's.
        free = [c for c in free if all(number(row[c]) is None for row in rows)]
        tries = [
            [c for c in titles if plain(titles[c]) in ours],
            [c for c in titles if any(name in plain(titles[c]) for name in ours)],
            free if len(titles) == 1 else [],
        ]
    found = next(filter(None, tries), [])
    if len(found) == 1:
        return found[0]
    if not titles:
        raise CourseError(
            "it has no assignment's column. Create the assignment, then download the sheet again."
        )
    command = f"loopcraft export {wanted.assignment}".strip()
    problem = "several columns fit" if found else "no column is named for"
    raise CourseError(
        f"{problem} {wanted.column or wanted.assignment or wanted.title!r}. Choose one with `{command} "
        '--sheet FILE --column "NAME"`: '
        f"{', '.join(repr(header[column]) for column in found or titles)}."
    )


def read_sheet(course: Course, assignment: str, path: Path, column: str) -> Sheet:
    names = (*course.lessons(), *course.settings.out_of)
    others = {name: course.title(name) for name in names if name != assignment}
    return read(path, Wanted(assignment, course.title(assignment) if assignment else _TERM, others, column))


def _status(sheet: Sheet, row: SheetRow) -> str:
    column = headers.first(sheet.header, headers.STATUS)
    return row[column] if sheet.kind == "moodle" else ""


def is_draft(sheet: Sheet, row: SheetRow) -> bool:
    return bool(_DRAFT.search(_status(sheet, row).partition(" - ")[0]))


def sighting(sheet: Sheet, row: SheetRow) -> Sighting:
    """Reads what a row of Moodle's worksheet says of the submission: its time, and its status."""
    # Of the two columns that start `Last modified`, in any language, the submission's is the first.
    dated = [c for c, text in enumerate(sheet.header.texts) if c > sheet.column and "(" in text]
    column = headers.first(sheet.header, {"lastmodifiedsubmission"}, dated[0] if dated[1:] else None)
    status = _status(sheet, row)
    # Moodle writes an extension's end after a colon.
    ends = (Stamp.read(part.partition(": ")[2]) for part in status.split(" - ") if _EXTENSION.search(part))
    is_late = bool(_LATE.search(status))
    return Sighting(Stamp.read(row[column].strip("-")), is_draft(sheet, row), is_late, next(ends, None))


def moodle_notes(sheet: Sheet, rows: Mapping[str, list[SheetRow]], penalised: set[str]) -> Iterator[str]:
    said = {student: _status(sheet, own[0]) for student, own in rows.items()}
    if late := [student for student, text in said.items() if _LATE.search(text) and student not in penalised]:
        yield (
            f"Moodle marks as late, and no penalty was taken: {', '.join(late)}. A penalty needs a "
            "deadline, from `loopcraft due`, and a late policy."
        )
    opening = {text.partition(" - ")[0] for text in said.values()} - {""}
    if unknown := sorted(text for text in opening if not _DRAFT.search(text) and not _SUBMITTED.search(text)):
        yield (
            "Drafts and extensions can't be told in this language. Look at the rows with the status "
            f"{unknown}."
        )
    yield (
        "Upload this once. Moodle skips a row whose grade has changed since the worksheet was downloaded, "
        "so for a second upload, download the worksheet again."
    )
