"""The checks for a lesson of the kit's first release, whose course folders hold none.

Today's checks would not do: they ask for things that those lessons never said.
"""

import zipfile
from pathlib import Path

from autograder import kit, store
from autograder.course import LESSON_FILE, Course, read_text
from course_utils import lessons

CHECKS = "upgrades/first-release-checks.zip"


def folder(course: Course, name: str) -> Path | None:
    """None unless the lesson, however edited, still has a quarter of the first release's lines."""
    if not course.lesson(name).is_file():
        return None
    with zipfile.ZipFile(kit.folder() / kit.FIRST_BASE) as archive:
        original = zipfile.Path(archive, f"solutions/{name}/{LESSON_FILE}")
        lines = set(original.read_text(encoding="utf-8").splitlines()) if original.exists() else set()
    if len(lines.intersection(read_text(course.lesson(name)).splitlines())) <= len(lines) / 4:
        return None
    # They are unpacked where the instructor's own notebooks find them too.
    shelf = course.root / lessons.BORROWED
    course.state.mkdir(mode=0o700, exist_ok=True)
    with zipfile.ZipFile(kit.folder() / CHECKS) as archive:
        for file in archive.namelist():
            if file.startswith(f"{name}/"):
                store.replace_file(shelf / file, archive.read(file))
    return shelf / name
