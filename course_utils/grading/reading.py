"""Reads a file that claims to be a notebook. Only its cells' text is used for a mark."""

import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from course_utils.migration import migrated

MOST_CELLS = 2000
MOST_CHARACTERS = 500_000
_SHOWN = ("image/png", "image/jpeg")
_PICTURE = re.compile(r"[A-Za-z0-9+/=\s]{1,4000000}")
_INLINE = re.compile(
    r"data:([\w.+/-]{1,100})(?:;[\w=-]{1,40}){0,3};base64,([\w+/=%]{60,}(?:\n[\w+/=]{60,})*)"
)
_OTHER_FORMATS = {
    b"%PDF": "a PDF",
    b"PK\x03\x04": "a zip archive",
    b"<": "a web page",
    b"{\\rtf": "rich text",
}


class Refused(Exception):
    """The submission can't be graded; the message says why, as a sentence."""


def clip(text: str, most: int) -> str:
    """Untrusted text, cut to length and made safe to encode."""
    short = text if len(text) <= most else f"{text[:most]} [cut short]"
    return short.replace("\0", "").encode(errors="replace").decode()


@dataclass(frozen=True)
class Cell:
    kind: str
    source: str
    id: str = ""
    grade_id: str = ""
    pictures: dict[str, str] = field(default_factory=dict)  #: Attachments, as data URIs by name.

    @cached_property
    def text(self) -> tuple[str, str]:
        """Its kind and its `normal` source, by which a cell of the lesson's is recognised."""
        return self.kind, normal(self.source)


def normal(source: str) -> str:
    """A cell's text without the white space that editors change, and with today's imports."""
    return "\n".join(line.rstrip() for line in migrated(source).strip().splitlines())


def read_cells(data: bytes) -> tuple[list[Cell], list[str]]:
    """Gives the cells, and what had to be mended. A refusal's text is to follow the file's name."""
    _, entries, repairs = read_json(data)
    cells = list(map(as_cell, entries))
    if _length(cells) > MOST_CHARACTERS:
        cells = list(map(_with_pictures_attached, cells))
    if _length(cells) > MOST_CHARACTERS:
        raise Refused(f"has more than the limit of {MOST_CHARACTERS:,} characters of code and text")
    return cells, repairs


def began_as(data: bytes) -> str:
    """The digest of the starter that a notebook says it began as. `update` leaves that as it is."""
    return _text(as_table(as_table(read_json(data)[0].get("metadata")).get("loopcraft")).get("cells"))


def read_json(data: bytes) -> tuple[dict[str, Any], list[dict[str, Any]], list[str]]:
    """The notebook and its cells as they were saved, and what had to be mended."""
    text, repairs = _decode(data)
    try:
        notebook = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise Refused(_damage(text, error)) from None
    entries = notebook.get("cells") if isinstance(notebook, dict) else None
    match notebook:
        case {"worksheets": [{"cells": entries}]}:
            repairs.append("The notebook was in the old format 3.")
    if not isinstance(entries, list):
        raise Refused("is not a notebook: it has no cells")
    if len(entries) > MOST_CELLS:
        raise Refused(f"has {len(entries)} cells; the limit is {MOST_CELLS}")
    return notebook, [entry for entry in entries if isinstance(entry, dict)], repairs


def _length(cells: list[Cell]) -> int:
    return sum(len(cell.source) for cell in cells)


def _with_pictures_attached(cell: Cell) -> Cell:
    """Colab pastes a picture into the text itself, where it must not count as text."""
    pictures = dict(cell.pictures)

    def attach(match: re.Match[str]) -> str:
        name = f"pasted-{match.start()}"
        if match[1] in _SHOWN and _PICTURE.fullmatch(match[2]):
            pictures[name] = f"data:{match[1]};base64,{''.join(match[2].split())}"
        return f"attachment:{name}"

    return replace(cell, source=_INLINE.sub(attach, cell.source), pictures=pictures)


def is_shown(address: str) -> bool:
    """Whether this is a picture itself, of a kind that can hold no script."""
    head, _, data = address.partition(";base64,")
    return (
        head.removeprefix("data:") in _SHOWN and head.startswith("data:") and bool(_PICTURE.fullmatch(data))
    )


def _decode(data: bytes) -> tuple[str, list[str]]:
    if not data.strip():
        raise Refused("is empty")
    for signature, kind in _OTHER_FORMATS.items():
        if data[:100].lstrip().startswith(signature):
            raise Refused(f"is {kind}, not a notebook")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace"), [
            "The file was not UTF-8, and was read as Windows text."
        ]
    saved = "with a byte-order mark" if encoding == "utf-8-sig" else f"as {encoding.upper()}"
    return text, [] if encoding == "utf-8" else [f"The file was saved {saved}."]


def _damage(text: str, error: Exception) -> str:
    if not text.lstrip().startswith("{"):
        return "is not a notebook"
    if "\n<<<<<<< " in text:
        return "holds an unresolved merge conflict"
    if not isinstance(error, json.JSONDecodeError):
        return "is damaged: its JSON can't be read"
    if error.msg.startswith("Unterminated") or len(text.rstrip()) - error.pos < 8:
        return "is truncated: its JSON ends too early"
    return f"is damaged: its JSON is invalid at line {error.lineno}"


def _text(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    return "".join(part for part in parts if isinstance(part, str))


def as_table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_cell(entry: dict[str, Any]) -> Cell:
    source = _text(entry.get("source", entry.get("input"))).replace("\r\n", "\n").replace("\r", "\n")
    kind = entry.get("cell_type")
    if kind not in ("code", "markdown", "raw"):
        kind = "code" if "outputs" in entry or "execution_count" in entry else "markdown"
    pictures = {
        name: f"data:{mime};base64,{''.join(data.split())}"
        for name, bundle in as_table(entry.get("attachments")).items()
        for mime in _SHOWN
        if _PICTURE.fullmatch(data := _text(as_table(bundle).get(mime)))
    }
    claimed = as_table(as_table(entry.get("metadata")).get("nbgrader")).get("grade_id")
    return Cell(kind, clip(source, len(source)), _text(entry.get("id")), _text(claimed), pictures)
