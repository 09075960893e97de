"""The checks for a lesson of the kit's first release, whose course folders hold none.

Today's checks would not do: they ask for things that those lessons never said.
"""

import zipfile
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from autograder import kit
from autograder.course import LESSON_FILE, Course, read_text

CHECKS = "upgrades/first-release-checks.zip"


def folder(course: Course, name: str) -> Path | None:
    """None unless the lesson, however edited, still has a quarter of the first release's lines."""
    if not course.lesson(name).is_file():
        return None
    with zipfile.ZipFile(kit.folder() / kit.FIRST_BASE) as archive:
        original = zipfile.Path(archive, f"solutions/{name}/{LESSON_FILE}")
        lines = set(original.read_text(encoding="utf-8").splitlines()) if original.exists() else set()
    is_theirs = len(lines.intersection(read_text(course.lesson(name)).splitlines())) > len(lines) / 4
    return Path(_unpacked().name, name) if is_theirs else None


@cache
def _unpacked() -> "TemporaryDirectory[str]":
    scratch = TemporaryDirectory(prefix="loopcraft-")
    with zipfile.ZipFile(kit.folder() / CHECKS) as archive:
        archive.extractall(scratch.name)
    return scratch
