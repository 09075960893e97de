"""Enters scores in the instructor's own grade sheet."""

import re
from collections.abc import Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal

from autograder.course import CourseError
from autograder.export.matching import match
from autograder.gradebook.results import Result
from autograder.intake.identity import Identity
from autograder.people.person import Person, plain
from autograder.sheets import headers, worksheet
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import Row, number
from autograder.terminal import some


def fill(
    sheet: Sheet,
    results: Sequence[Result],
    whos: Mapping[str, Identity],
    people: Mapping[str, Person] | None = None,
) -> tuple[bytes, list[str]]:
    """The filled sheet, and what the instructor should know before uploading it."""
    rows, missing = match(sheet, {result.student: whos[result.student] for result in results}, people)
    if missing and not rows:
        student, reason = next(iter(missing.items()))
        raise CourseError(
            f"None of the students is in the grade sheet ({student}: {reason}). "
            "Download the sheet from the same course and assignment as the submissions."
        )
    maximum, mark = number(sheet.maximum), _decimal_mark(sheet)
    values: dict[int, str] = {}
    notes = [f"{student} is not in the sheet: {reason}." for student, reason in missing.items()]
    for result in results:
        for row in rows.get(result.student, []):
            old = row[sheet.column]
            where = f"{result.student} (row {row.number})"
            holds = f"still holds {old}" if old else "stays empty"
            if plain(old) in headers.EXCUSED or row.number in sheet.locked:
                notes.append(f"{where} is {'locked' if row.number in sheet.locked else 'excused'}; left so.")
            elif result.excused:
                notes.append(
                    f"{where} is excused: enter that on the platform, or `excuse --undo`; the cell {holds}."
                )
            elif result.status != "graded" or result.score is None:
                notes.append(f"{where} has no score; the cell {holds}.")
            elif why := _why_held(sheet, row, result):
                notes.append(f"{where} {why}, and was held back; the cell {holds}.")
            else:
                score = max(result.score, 0)
                if maximum and result.max_score:
                    score *= maximum / result.max_score
                if maximum and sheet.kind == "moodle" and round(score, 2) > maximum:
                    notes.append(f"{where} has {score:g}; entered {maximum:g}, as Moodle takes no more.")
                    score = maximum
                if maximum and sheet.kind == "brightspace" and round(score, 2) > maximum:
                    notes.append(
                        f"{where} has {score:g}, which Brightspace cuts unless the item may exceed "
                        f"{maximum:g}."
                    )
                new = two_decimals(score)
                if number(old) != float(new):
                    values[row.number] = new.replace(".", mark)
                    if number(old) is not None:
                        notes.append(f"{where} had {old}, and now has {values[row.number]}.")
    taken = {row.number for own in rows.values() for row in own}
    first = min(set(sheet.about) - {sheet.key}, default=sheet.key)
    if absent := [row[first] or row[sheet.key] for row in sheet.rows if row.number not in taken]:
        notes.append(f"No submission was matched to these rows, left as they were: {some(absent, '; ')}.")
    ours = max((result.max_score for result in results), default=0)
    if ours and not maximum:
        notes.append(f"The sheet gives no maximum, so scores are out of {ours:g}.")
    elif ours and maximum != ours:
        notes.append(f"Scores out of {ours:g} were scaled to the sheet's {maximum:g}.")
    named = f"Filled in the column {sheet.header[sheet.column]!r}."
    if sheet.others:
        named += " The other grades' columns are left out, so that an upload can't change them."
    first_notes = [named, *sheet.notes]
    if sheet.kind == "moodle":
        first_notes += worksheet.notes(
            sheet, rows, {result.student for result in results if result.late_penalty}
        )
    table = sheet.table.changed(sheet.rows, sheet.column, values).without(sheet.others, sheet.header.number)
    return table.as_bytes(), first_notes + notes


def _why_held(sheet: Sheet, row: Row, result: Result) -> str:
    if result.doubts:
        return "is a draft, not submitted" if worksheet.is_draft(sheet, row) else "has a score in doubt"
    return "has a manual mark from before the answer changed" if result.has_old_mark else ""


def two_decimals(score: float) -> str:
    if not abs(score) < 1e15:  # A marker's slip, which has more digits than Decimal keeps.
        return f"{score:g}"
    rounded = Decimal(f"{score:.8f}").quantize(Decimal("0.01"), ROUND_HALF_UP)
    return f"{rounded:f}".rstrip("0").removesuffix(".")


def _decimal_mark(sheet: Sheet) -> str:
    """The sheet's own; where it shows none, the one that goes with its separator."""
    own = [sheet.maximum, *(row[sheet.column] for row in sheet.rows)]
    for texts in (own, (text for row in sheet.table.rows() for text in row.texts)):
        for text in texts:
            if (found := re.search(r"([.,])\d\d?$", text)) and number(text) is not None:
                return found[1]
    return "," if sheet.table.separator == ";" else "."
