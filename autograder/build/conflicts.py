"""Finds the markers that `loopcraft upgrade` or git leaves where two edits clash."""

import re
from collections.abc import Iterable
from pathlib import Path

from autograder import kit
from autograder.course import CourseError
from autograder.encoding import decode

HOW_TO_SETTLE = (
    "Between the lines that start with <<<<<<< and >>>>>>>, keep the text that you want, and delete "
    "the marker lines."
)

_MARKER = re.compile(r"^(<{7}|\|{7}|>{7}) \S", re.MULTILINE)


def first_line(data: bytes) -> int | None:
    """The number of the first line that is a marker."""
    text = decode(data, "replace")
    found = None if "\0" in text else _MARKER.search(text)
    return text.count("\n", 0, found.start()) + 1 if found else None


def refuse(folders: Iterable[Path]) -> None:
    """Raises if a file that people edit in these folders holds a marker."""
    places = [
        f"{path}, line {line}"
        for folder in folders
        for path in kit.sources(folder)
        if (line := first_line(path.read_bytes()))
    ]
    if places:
        raise CourseError("\n  ".join(["A conflict is not settled yet:", *places]) + f"\n{HOW_TO_SETTLE}")
