"""Tells a student's notebook on the instructor's machine from the user's own."""

import tomllib
from pathlib import Path

_SETTINGS = "loopcraft.toml"
_SIGNS_OF_A_CLASS = ("gradebook.db", "submitted", ".loopcraft/results", ".loopcraft/releases")


def course_of_handed_in(notebook: Path) -> Path | None:
    """The course with a class around this notebook or the working folder, unless the notebook is its own."""
    notebook, here = notebook.resolve(), Path.cwd()
    # From the outside in, since a student can hand in a folder that looks like a course.
    for top in (*reversed(notebook.parents), *reversed(here.parents), here):
        if (top / _SETTINGS).is_file() and any((top / sign).exists() for sign in _SIGNS_OF_A_CLASS):
            is_own = any(notebook.is_relative_to(top / name) for name in ("solutions", "assignments"))
            return None if is_own else top
    return None


def has_opted_out(course: Path) -> bool:
    try:
        settings = tomllib.loads((course / _SETTINGS).read_text(encoding="utf-8-sig"))
        return settings["grading"]["require_sandbox"] is False
    except (ValueError, KeyError, TypeError):
        return False
