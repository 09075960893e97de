"""Reads a file of marks: one that a marking page saved, one from a spreadsheet, or one typed by hand."""

import re
from dataclasses import dataclass
from pathlib import Path

from autograder.course import CourseError
from autograder.sheets import headers
from autograder.sheets.class_list import with_columns
from autograder.sheets.table import SheetRow, is_garbled, not_utf8, unformatted
from course_utils.archives import printable

_NEEDED = ("student", "assignment", "question", "mark")
_TITLES = {name: {name, f"{name}s"} for name in (*_NEEDED, "comment", "marker", "rubric")} | {
    "ticks": {"ticks"}
}
#: The apostrophe that keeps a spreadsheet from running a comment as a formula.
_GUARD = re.compile(r"(^|;)'(?=[\s\"]*[=+\-@＝＋－＠])")


@dataclass(frozen=True)
class MarkRow:
    file: str
    number: int
    student: str  #: An id, or an answer's label.
    assignment: str
    question: str
    mark: str
    marker: str
    comment: str | None  #: None if the file has no such column.
    ticks: tuple[int, ...] | None  #: The numbers of the rubric's items that the answer has.
    rubric: str  #: A code for the rubric that was ticked.
    fault: str

    @property
    def place(self) -> str:
        return f"{self.file}, row {self.number}"

    @property
    def is_marked(self) -> bool:
        return bool(self.mark or self.ticks is not None or self.fault)


def read(path: Path) -> list[MarkRow]:
    def places(header: SheetRow) -> dict[str, list[int]]:
        return {name: found for name, titles in _TITLES.items() if (found := headers.where(header, titles))}

    header, rows = with_columns(path, lambda header, _: len(places(header)))
    found = places(header)
    if missing := [name for name in _NEEDED if name not in found]:
        raise CourseError(
            f"{path} needs a header row with the columns {', '.join(_NEEDED)}. It lacks {', '.join(missing)}."
        )
    if doubled := [name for name, columns in found.items() if columns[1:]]:
        raise CourseError(f"{path} has two columns called {doubled[0]}. Rename the one that is not to count.")
    at = {name: columns[0] for name, columns in found.items()}
    for row in rows:
        if any(is_garbled(row[column]) for column in at.values()):
            raise not_utf8(path, row)
    # Files that were joined end to end have the header again.
    return [_row(path, header, row, at) for row in rows if any(row.texts) and row.texts != header.texts]


def _row(path: Path, header: SheetRow, row: SheetRow, at: dict[str, int]) -> MarkRow:
    cell = {name: printable(row[at.get(name)]).strip() for name in _TITLES}
    comment = "\n".join(printable(_GUARD.sub(r"\1", line)) for line in row[at.get("comment")].splitlines())
    ticks, fault, after = None, "", at["mark"] + 1
    if re.fullmatch(r"[1-9]([+,;. ]*[1-9])*", cell["ticks"]):
        ticks = tuple(sorted({int(digit) for digit in cell["ticks"] if digit.isdecimal()}))
    elif cell["ticks"].casefold() in ("0", "none"):
        ticks = ()
    elif cell["ticks"]:
        fault = f"The ticks {cell['ticks']!r} can't be read. Write them as 1+3, or as none."
    # With no quotes around it, the mark 2,5 is two cells, and what follows it is in the wrong column.
    is_split = cell["mark"].isdecimal() and row[after].isdecimal() and not row.cells[after].quoted
    if any(row.texts[len(header.cells) :]) or (is_split and after == at.get("comment")):
        fault = (
            "A comma seems to have split a cell. Put quotes around a mark such as 2,5 and around a comment."
        )
    return MarkRow(
        path.name,
        row.number,
        unformatted(cell["student"]),
        cell["assignment"],
        unformatted(cell["question"]) if cell["question"][:1] in "'=" else cell["question"],
        cell["mark"],
        cell["marker"],
        comment if "comment" in at else None,
        ticks,
        cell["rubric"].casefold(),
        fault,
    )
