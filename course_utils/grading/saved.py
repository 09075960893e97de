"""One saved notebook outside of grading: whether it is the user's own, and how grading will read it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from course_utils import lessons
from course_utils.grading.cell_roles import Layout, lay_out
from course_utils.grading.find_notebook import Submission, open_one
from course_utils.grading.reading import Refused
from course_utils.grading.release import STARTER, KeptStarter

_SETTINGS = "loopcraft.toml"
_SIGNS_OF_A_CLASS = ("gradebook.db", "submitted", ".loopcraft/results", ".loopcraft/releases")


@dataclass(frozen=True)
class WrittenAnswer:
    id: str
    points: float
    is_blank: bool  #: Grading gives it 0. Any other waits for a person.
    is_found: bool = True  #: False where its cell is gone, so that a person has to look for it.


@dataclass(frozen=True)
class Saved:
    folder: Path  #: The lesson's, which is usually the notebook's too.
    kept: KeptStarter
    submission: Submission
    layout: Layout

    @property
    def written(self) -> list[WrittenAnswer]:
        release, layout = self.kept.release, self.layout
        return [
            WrittenAnswer(name, release.all_points[name], name in layout.blank, name in layout.places)
            for name in release.questions
        ]


def read_saved(path: Path, course: Path | None = None) -> Saved:
    """Reads a notebook, or raises `Refused`. With a `course`, its lesson is never one that lies beside it."""
    if path.is_dir():
        raise Refused(f"{path} is a folder. Name the notebook in it.")
    if not path.is_file():
        raise Refused(f"There is no file {path}.")
    kept = _kept_starters(course or path.resolve().parent)
    if not kept:
        raise Refused(
            f"The lesson's {STARTER} is missing or damaged. It belongs beside the notebook: take it from the "
            "course's zip, or run `loopcraft build` if the course is yours."
        )
    megabytes = next(iter(kept.values()))[1].limits.notebook_megabytes
    submission, release = open_one(path, [entry.release for _, entry in kept.values()], megabytes)
    return Saved(*kept[release.name], submission, lay_out(submission.cells, release))


def _kept_starters(here: Path) -> dict[str, tuple[Path, KeptStarter]]:
    """Finds each lesson's starter and folder. Of two, the one nearer to the notebook counts."""
    tops = (top for start in (here, Path.cwd()) for top in (start, *start.parents))
    near = (folder for top in dict.fromkeys(tops) for folder in sorted(top.glob("assignments/*/")))
    found: dict[str, tuple[Path, KeptStarter]] = {}
    for folder in dict.fromkeys([here, *near, *lessons.stock().values()]):
        if kept := KeptStarter.of(folder):
            found.setdefault(kept.release.name, (folder, kept))
    return found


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
