"""A delimited text file in which single cells can be changed while every other byte stays as it was."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from autograder.course import CourseError
from autograder.encoding import detect

MAX_BYTES = 50 * 2**20
SEPARATORS = ",;\t|"

#: What spreadsheets write as plain "CSV". Only names depend on the choice, and no byte is changed by it.
_LEGACY = ("cp1252", "cp1250", "cp1251", "mac-roman", "cp932", "gbk", "cp949", "cp950", "latin-1")


@dataclass(frozen=True)
class Cell:
    text: str
    start: int
    end: int
    quoted: bool = False


@dataclass(frozen=True)
class Row:
    number: int  #: As a spreadsheet shows it.
    cells: list[Cell]

    def __getitem__(self, column: int | None) -> str:
        return self.cells[column].text if column is not None and column < len(self.cells) else ""

    @property
    def texts(self) -> list[str]:
        return [cell.text for cell in self.cells]


@dataclass(frozen=True)
class Table:
    text: str
    encoding: str
    bom: bytes
    separator: str

    def rows(self) -> Iterator[Row]:
        mark = re.escape(self.separator)
        pattern = re.compile(rf' *+"((?:[^"]++|"")*+)" *+(?={mark}|[\r\n]|\Z)|[^{mark}\r\n]*')
        at, number = 0, 1
        cells: list[Cell] = []
        while match := pattern.match(self.text, at):
            quoted = match[1] is not None
            text = match[1].replace('""', '"') if quoted else match[0]
            cells.append(Cell(text.strip().strip("\ufeff\u200b"), *match.span(), quoted))
            at = match.end() + (2 if self.text.startswith("\r\n", match.end()) else 1)
            if not self.text.startswith(self.separator, match.end()):
                yield Row(number, cells)
                if at >= len(self.text):
                    return
                cells, number = [], number + 1

    def changed(self, rows: list[Row], column: int, values: Mapping[int, str]) -> bytes:
        """The file with `values`, by row number, in one column."""
        pieces, at = [], 0
        for row in rows:
            if row.number not in values:
                continue
            # Some programs drop the empty cells at the end of a row.
            missing = max(0, column + 1 - len(row.cells))
            cell = Cell("", row.cells[-1].end, row.cells[-1].end) if missing else row.cells[column]
            value = values[row.number]
            value = f'"{value}"' if cell.quoted or self.separator in value else value
            pieces += [self.text[at : cell.start], self.separator * missing, value]
            at = cell.end
        return self.bom + "".join([*pieces, self.text[at:]]).encode(self.encoding)

    def without(self, columns: Collection[int], first_row: int) -> "Table":
        """Each of these cells goes with the separator before it. None of them is the first."""
        pieces, at = [], 0
        for row in islice(self.rows(), first_row - 1, None):
            for column, cell in enumerate(row.cells):
                if column and column in columns:
                    pieces.append(self.text[at : cell.start - 1])
                    at = cell.end
        return replace(self, text="".join([*pieces, self.text[at:]]))


def readings(path: Path, lone_column: bool = False) -> Iterator[Table]:
    """Each way to read the file that would write back the same bytes, the likeliest first."""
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
    bom, marked = detect(data)
    data = data[len(bom) :]
    if bom:
        encodings = [marked, "latin-1"]
    elif data[:200].count(0) > len(data[:200]) // 8:
        encodings = ["utf-16-be" if data[:200:2].count(0) > data[1:200:2].count(0) else "utf-16-le"]
    else:
        encodings = ["utf-8", *_LEGACY]
    for encoding in encodings:
        try:
            if (text := data.decode(encoding)).encode(encoding) != data:
                continue
        except UnicodeError:
            continue
        yield from (Table(text, encoding, bom, mark) for mark in SEPARATORS if mark in text or lone_column)
        if encoding.startswith("utf"):
            return


def number(text: str) -> float | None:
    """A number with either decimal mark. `1,000` reads as 1: see `is_ambiguous`."""
    text = re.sub(r"[\s']", "", text)
    if match := re.fullmatch(r"(\d{1,3}([.,])\d{3}(?:\2\d{3})*)(?!\2)[.,](\d+)", text):
        text = f"{match[1].replace(match[2], '')}.{match[3]}"
    if not re.fullmatch(r"[-+]?(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", text):
        return None
    return float(text.replace(",", "."))


def unformatted(text: str) -> str:
    """An id that a spreadsheet may have formatted as a number."""
    text = re.sub(r"""^['="]+|"$""", "", text)
    is_number = re.fullmatch(r"\d[\d\s.,']*", text)
    return re.sub(r"(?<=\d)[.,]0{1,2}$|(?<=\d)[\s.,'](?=\d{3})", "", text) if is_number else text


def is_ambiguous(text: str) -> bool:
    return bool(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text))
