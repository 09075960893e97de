"""Finds the one notebook to grade among a student's files, or says why there is none."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from autograder.grading.jobs import Refused, clip
from autograder.grading.lesson import Lesson, normal
from autograder.grading.reading import MOST_CHARACTERS, Cell, read_cells
from autograder.grading.statements import defines

_MOST_NOTEBOOKS = 20
_NOTEBOOK = re.compile(r"\.ipynb|\.json$|\.txt$|^[^.]+$", re.IGNORECASE)


@dataclass(frozen=True)
class Submission:
    file: str
    cells: list[Cell]
    modules: dict[str, str]  #: Python files that lie beside it.
    repairs: list[str]


def choose(folder: Path, lesson: Lesson, others: Callable[[], list[Lesson]], megabytes: float) -> Submission:
    """Raises `Refused` rather than guess. `others` gives the course's other lessons."""
    files = list(_files(folder))
    candidates = [path for path in files if _NOTEBOOK.search(path.name)]
    if sum(".ipynb" in path.name for path in candidates) > _MOST_NOTEBOOKS:
        raise Refused(f"There are more than {_MOST_NOTEBOOKS} notebooks.")
    found: dict[tuple[str, ...], tuple[Path, list[Cell], list[str]]] = {}
    problems = []
    for path in sorted(candidates, key=lambda path: path.name != f"{lesson.name}.ipynb"):
        try:
            cells, repairs = _read(path, megabytes)
            _confirm(cells, lesson, others)
            found.setdefault(tuple(filter(None, (normal(c.source) for c in cells))), (path, cells, repairs))
        except Refused as refusal:
            if ".ipynb" in path.name.lower():
                problems.append(f"{_name(path, folder)} {refusal}.")
    worked = [entry for entry in found.values() if _has_work(entry[1], lesson)]
    if len(worked) > 1:
        names = ", ".join(_name(path, folder) for path, _, _ in worked)
        raise Refused(f"There are {len(worked)} different notebooks ({names}). Remove all but one.")
    # Beside a file that can't be read, an untouched starter is probably not what was meant.
    if not worked and (problems or not found):
        names = ", ".join(_name(path, folder) for path in files[:5])
        raise Refused(" ".join(problems) or f"There is no notebook{f', only {names}' if files else ''}.")
    path, cells, repairs = (worked or list(found.values()))[0]
    name = _name(path, folder)
    if name != f"{lesson.name}.ipynb":
        repairs.insert(0, f"The notebook was handed in as {name}.")
    if len(found) > 1:
        repairs.append("An untouched copy of the starter was left out.")
    repairs += [f"Left out: {problem}" for problem in problems]
    return Submission(name, cells, _modules([file for file in files if file.parent == path.parent]), repairs)


def _files(folder: Path) -> Iterator[Path]:
    """No links, since one could lead to the solutions; and nothing that an editor or an archiver left."""
    for parent, folders, names in [] if folder.is_symlink() else os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for path in (Path(parent, name) for name in sorted(names)):
            ours = path.name in ("timestamp.txt", "submission_secret.txt")
            if not ours and not path.name.startswith(".") and not path.is_symlink() and path.is_file():
                yield path


def _name(path: Path, folder: Path) -> str:
    return clip(path.relative_to(folder).as_posix(), 200)


def _read(path: Path, megabytes: float) -> tuple[list[Cell], list[str]]:
    try:
        if (size := path.stat().st_size / 1e6) > megabytes:
            raise Refused(f"is {size:.3g} MB; the limit is {megabytes:g} MB")
        return read_cells(path.read_bytes())
    except OSError as error:
        raise Refused(f"can't be read: {error.strerror}") from None


def _likeness(cells: list[Cell], lesson: Lesson) -> tuple[int, int]:
    """How many of the lesson's answers are there, and how many of its cells."""
    code = "\n".join(cell.source for cell in cells)
    claimed = {cell.grade_id for cell in cells}
    answers = sum(exercise in claimed or defines(code, name) for exercise, name in lesson.answers.items())
    return answers, len({(cell.kind, normal(cell.source)) for cell in cells} & lesson.by_text.keys())


def _confirm(cells: list[Cell], lesson: Lesson, others: Callable[[], list[Lesson]]) -> None:
    answers, same = _likeness(cells, lesson)
    if same > len(lesson.by_text) / 2:
        return
    for other in others():
        if sum(_likeness(cells, other)) > answers + same and answers < len(lesson.answers):
            raise Refused(f"is the notebook of another assignment, {other.name}")
    if not answers:
        raise Refused(f"holds none of the exercises of {lesson.name}")


def _has_work(cells: list[Cell], lesson: Lesson) -> bool:
    return any(
        cell.source.strip() and (cell.kind, normal(cell.source)) not in lesson.by_text for cell in cells
    )


def _modules(files: list[Path]) -> dict[str, str]:
    modules, room = {}, MOST_CHARACTERS
    for path in files:
        if path.suffix == ".py" and path.stem.isidentifier() and (size := path.stat().st_size) <= room:
            modules[path.name] = path.read_bytes().decode("utf-8-sig", errors="replace")
            room -= size
    return modules
