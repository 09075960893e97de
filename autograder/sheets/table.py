"""A delimited text file in which single cells can be changed while every other byte stays as it was."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from autograder import encoding
from autograder.course import CourseError

MAX_BYTES = 50 * 2**20
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class SheetCell:
    text: str
    start: int
    end: int
    quoted: bool = False


@dataclass(frozen=True)
class SheetRow:
    number: int  #: As a spreadsheet shows it.
    cells: list[SheetCell]

    def __getitem__(self, column: int | None) -> str:
        return self.cells[column].text if column is not None and column < len(self.cells) else ""

    @property
    def texts(self) -> list[str]:
        return [cell.text for cell in self.cells]


@dataclass(frozen=True)
class Table:
    text: str
    opening: bytes  #: The first bytes of the file, which say how it is encoded.
    separator: str
    saved: float  #: When the file was, which tells a fresh sheet from a stale one.

    def rows(self) -> Iterator[SheetRow]:
        mark = re.escape(self.separator)
        pattern = re.compile(rf' *+"((?:[^"]++|"")*+)" *+(?={mark}|[\r\n]|\Z)|[^{mark}\r\n]*')
        at, number = 0, 1
        cells: list[SheetCell] = []
        while match := pattern.match(self.text, at):
            quoted = match[1] is not None
            text = match[1].replace('""', '"') if quoted else match[0]
            cells.append(SheetCell(text.strip().strip("\ufeff\u200b"), *match.span(), quoted))
            at = match.end() + (2 if self.text.startswith("\r\n", match.end()) else 1)
            if not self.text.startswith(self.separator, match.end()):
                yield SheetRow(number, cells)
                if at >= len(self.text):
                    return
                cells, number = [], number + 1

    def changed(self, rows: list[SheetRow], column: int, values: Mapping[int, str]) -> "Table":
        """Gives the file with `values`, by row number, in one column."""
        pieces, at = [], 0
        for row in rows:
            if row.number not in values:
                continue
            # Some programs drop the empty cells at the end of a row.
            missing = max(0, column + 1 - len(row.cells))
            cell = SheetCell("", row.cells[-1].end, row.cells[-1].end) if missing else row.cells[column]
            value = values[row.number]
            value = f'"{value}"' if cell.quoted or self.separator in value else value
            pieces += [self.text[at : cell.start], self.separator * missing, value]
            at = cell.end
        return replace(self, text="".join([*pieces, self.text[at:]]))

    def as_bytes(self) -> bytes:
        return encoding.encode_like(self.text, self.opening)

    def without(self, columns: Collection[int], first_row: int) -> "Table":
        """Gives the file without these columns from `first_row` on. The first column can't be removed."""
        pieces, at = [], 0
        for row in islice(self.rows(), first_row - 1, None):
            for column, cell in enumerate(row.cells):
                if column and column in columns:
                    pieces.append(self.text[at : cell.start - 1])
                    at = cell.end
        return replace(self, text="".join([*pieces, self.text[at:]]))


def readings(path: Path, lone_column: bool = False) -> Iterator[Table]:
    """Yields the file as it reads with each separator that it has."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CourseError(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise CourseError(f"{path} is over the limit of {MAX_BYTES // 2**20} MB for a grade sheet.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise CourseError(
            f"{path} is a workbook or a zip. Save the sheet as CSV, which is what gets uploaded."
        )
    try:
        # Bytes that are not UTF-8 are carried along, so that a sheet can be filled where no name matters.
        text = encoding.exactly(data, "surrogateescape")
    except UnicodeError:
        raise not_utf8(path) from None
    marks = (mark for mark in SEPARATORS if mark in text or lone_column)
    yield from (Table(text, data[:4], mark, path.stat().st_mtime) for mark in marks)


def is_garbled(text: str) -> bool:
    """Says whether it holds bytes of a legacy encoding, which read one way in each country."""
    return bool(re.search("[\udc80-\udcff]", text))


def not_utf8(path: Path, row: SheetRow | None = None) -> CourseError:
    return CourseError(
        f"{path}{f', row {row.number},' if row else ''} is not UTF-8 text, so its letters may be read "
        'wrongly. Save it as "CSV UTF-8", or give the file as it was downloaded.'
    )


def number(text: str) -> float | None:
    """Reads a number with either decimal mark. `1,000` reads as 1: see `is_ambiguous`."""
    text = re.sub(r"[\s']", "", text)
    if match := re.fullmatch(r"(\d{1,3}([.,])\d{3}(?:\2\d{3})*)(?!\2)[.,](\d+)", text):
        text = f"{match[1].replace(match[2], '')}.{match[3]}"
    if not re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        return None
    return float(text.replace(",", "."))


def unformatted(text: str) -> str:
    """Undoes what a spreadsheet does to an id that it formats as a number."""
    text = re.sub(r"""^['="]+|"$""", "", text)
    is_number = re.fullmatch(r"\d[\d\s.,']*", text)
    return re.sub(r"(?<=\d)[.,]0{1,2}$|(?<=\d)[\s.,'](?=\d{3})", "", text) if is_number else text


def is_ambiguous(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text))
