"""What only Moodle's worksheet says of a submission: whether it is a draft, and when it came."""

import re
from collections.abc import Iterator, Mapping

from autograder.intake.layouts import Stamp
from autograder.sheets import headers
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import Row

_DRAFT = re.compile(
    r"draft|entwurf|borrador|brouillon|bozza|concept|rascunho|utkast|черновик|下書き|草稿", re.I
)
_SUBMITTED = re.compile(r"submi|abge|envi|remis|consegn|ingest|inl[äe]|ответ|提出|提交", re.I)
_EXTENSION = re.compile(r"extensi|verläng|prórroga|ampliaci|prolong|prorog|uitstel", re.I)
_LATE = re.compile(r"\blate\b|spät|retraso|tarde|después|retard|ritardo|te laat|atras", re.I)


def status(sheet: Sheet, row: Row) -> str:
    return (
        row[next(iter(headers.where(sheet.header, headers.STATUS)), None)] if sheet.kind == "moodle" else ""
    )


def is_draft(sheet: Sheet, row: Row) -> bool:
    return bool(_DRAFT.search(status(sheet, row).partition(" - ")[0]))


def is_late(sheet: Sheet, row: Row) -> bool:
    return bool(_LATE.search(status(sheet, row)))


def extension(sheet: Sheet, row: Row) -> Stamp | None:
    """Its end, if there is one. Moodle writes that after a colon."""
    shown = next((part for part in status(sheet, row).split(" - ") if _EXTENSION.search(part)), None)
    return None if shown is None else Stamp.read(shown.partition(": ")[2])


def stamp_of(sheet: Sheet, row: Row) -> Stamp:
    """Of the two columns that start `Last modified`, in any language, the submission's is the first."""
    dated = [
        column for column, text in enumerate(sheet.header.texts) if column > sheet.column and "(" in text
    ]
    places = headers.where(sheet.header, {"lastmodifiedsubmission"}) or dated[: len(dated) > 1]
    return Stamp.read(row[places[0]].strip("-") if places else "")


def notes(sheet: Sheet, rows: Mapping[str, list[Row]], penalised: set[str]) -> Iterator[str]:
    said = {student: status(sheet, own[0]) for student, own in rows.items()}
    if late := [student for student, text in said.items() if _LATE.search(text) and student not in penalised]:
        yield (
            f"Moodle marks as late, and no penalty was taken: {', '.join(late)}. A penalty needs a "
            "deadline, from `loopcraft due`, and a late policy."
        )
    opening = {text.partition(" - ")[0] for text in said.values()}
    if unknown := sorted(
        text for text in opening if text and not _DRAFT.search(text) and not _SUBMITTED.search(text)
    ):
        yield (
            "Drafts and extensions can't be told in this language. Look at the rows with the status "
            f"{unknown}."
        )
    yield (
        "Upload this once. Moodle skips a row whose grade has changed since the worksheet was downloaded, "
        "so for a second upload, download the worksheet again."
    )
