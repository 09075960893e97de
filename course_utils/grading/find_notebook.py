"""Finds the one notebook to grade among a student's files, or says why there is none."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from course_utils.grading.helper_files import HelperFiles, helper_files
from course_utils.grading.reading import Cell, Refused, clip, normal, read_cells
from course_utils.grading.release import STARTER, Release
from course_utils.grading.statements import defines

_MOST_NOTEBOOKS = 20
_TELLING = 60  #: A cell of fewer characters, such as an import, may be any course's.
_NOTEBOOK = re.compile(r"\.ipynb|\.json$|\.txt$|^[^.]+$", re.IGNORECASE)


@dataclass(frozen=True)
class Submission:
    file: str
    cells: list[Cell]
    modules: dict[str, str]  #: The code that was handed in with it, by its path from the notebook.
    repairs: list[str]
    #: False when only its functions' names suggest that it is this assignment's.
    is_certain: bool = True
    helpers: HelperFiles = field(default_factory=HelperFiles)
    path: Path | None = None

    def doubt(self, assignment: str) -> str:
        """Why it is not graded if it earns no mark, or "". Another course may use the same names."""
        cause = f"{self.file} was not made from the starter of {assignment}, and no answer in it is right."
        return "" if self.is_certain else cause


class Misplaced(Refused):
    """The notebooks are of something else: the assignment `other`, or none of this course's."""

    def __init__(self, message: str, other: str = "") -> None:
        super().__init__(message)
        self.other = other


def closest(cells: list[Cell], releases: Sequence[Release]) -> Release:
    """The release that a notebook was made from, or the first of those that fit alike.

    Only the cells' text counts. What the notebook says of itself is the student's to change.
    """
    return all_closest(cells, releases)[0]


def all_closest(cells: list[Cell], releases: Sequence[Release]) -> list[Release]:
    texts = {cell.text for cell in cells}
    distances = [len(texts ^ release.by_text.keys()) for release in releases]
    return [release for release, own in zip(releases, distances, strict=True) if own == min(distances)]


def choose(
    folder: Path,
    lesson: Release,
    others: Callable[[], Sequence[Release]],
    megabytes: float,
    earlier: Sequence[Release] = (),
) -> Submission:
    """Finds the notebook to grade in a student's folder. It raises `Refused` rather than guess.

    `others` gives the course's other lessons, and `earlier` this lesson's other builds.
    """
    files, releases = list(_files(folder)), [lesson, *earlier]
    candidates = [path for path in files if _NOTEBOOK.search(path.name)]
    if sum(".ipynb" in path.name for path in candidates) > _MOST_NOTEBOOKS:
        raise Refused(f"There are more than {_MOST_NOTEBOOKS} notebooks.")
    found: dict[tuple[str, ...], tuple[Path, list[Cell], list[str]]] = {}
    problems: list[str] = []
    misplaced: list[str] = []
    for path in sorted(candidates, key=lambda path: path.name != f"{lesson.name}.ipynb"):
        try:
            cells, repairs = _read(path, megabytes)
            _confirm(cells, closest(cells, releases), others)
            found.setdefault(tuple(filter(None, (normal(c.source) for c in cells))), (path, cells, repairs))
        except Refused as refusal:
            if ".ipynb" in path.name.lower():
                problems.append(f"{_name(path, folder)} {refusal}.")
                misplaced += [refusal.other] if isinstance(refusal, Misplaced) else []
    worked = [entry for entry in found.values() if _has_work(entry[1], releases)]
    worked = [entry for entry in worked if _bears_traces(entry[1], releases)] or worked
    if len(worked) > 1:
        names = ", ".join(_name(path, folder) for path, _, _ in worked)
        raise Refused(f"There are {len(worked)} different notebooks ({names}). Remove all but one.")
    # Beside a file that can't be read, an untouched starter is probably not what was meant.
    if not worked and (problems or not found):
        if misplaced:
            raise Misplaced(" ".join(problems), max(misplaced))
        names = ", ".join(_name(path, folder) for path in files[:5])
        raise Refused(" ".join(problems) or f"There is no notebook{f', only {names}' if files else ''}.")
    path, cells, repairs = (worked or list(found.values()))[0]
    name, helpers = _name(path, folder), helper_files(path, cells, folder)
    run = {_name(Path(os.path.normpath(path.parent / file)), folder) for file in helpers.code}
    if name != f"{lesson.name}.ipynb":
        repairs.insert(0, f"The notebook was handed in as {name}.")
    repairs += [
        f"Left out: {_name(other, folder)} was not made from the starter."
        if _has_work(theirs, releases)
        else "An untouched copy of the starter was left out."
        for other, theirs, _ in found.values()
        if other != path and _name(other, folder) not in run
    ]
    repairs += [f"Left out: {problem}" for problem in problems if not problem.startswith(tuple(run))]
    repairs += helpers.repairs
    return Submission(name, cells, helpers.code, repairs, _bears_traces(cells, releases), helpers, path)


def open_one(path: Path, releases: Sequence[Release], megabytes: float) -> tuple[Submission, Release]:
    """Reads this very file, and finds which of several lessons it was made from. Raises `Refused`."""
    try:
        cells, repairs = _read(path, megabytes)
        release = max(releases, key=lambda release: sum(_likeness(cells, release)))
        _confirm(cells, release, list)
    except Misplaced:
        names = ", ".join(release.name for release in releases)
        raise Refused(f"{path.name} is not the notebook of an assignment that is here: {names}.") from None
    except Refused as refusal:
        raise Refused(f"{path.name} {refusal}.") from None
    helpers, is_certain = helper_files(path, cells, path.parent), _bears_traces(cells, [release])
    return Submission(path.name, cells, helpers.code, repairs + helpers.repairs, is_certain, helpers), release


def _files(folder: Path) -> Iterator[Path]:
    """Lists a student's files, without programs' litter, and without links, which could reach solutions."""
    for parent, folders, names in [] if folder.is_symlink() else os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for path in (Path(parent, name) for name in sorted(names)):
            ours = path.name in ("timestamp.txt", "submission_secret.txt", STARTER)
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


def _likeness(cells: list[Cell], lesson: Release) -> tuple[int, int]:
    """How many of the lesson's answers are there, and how many of its cells."""
    code = "\n".join(cell.source for cell in cells)
    claimed = {cell.grade_id for cell in cells}
    answers = sum(exercise in claimed or defines(code, name) for exercise, name in lesson.answers.items())
    return answers, len({cell.text for cell in cells} & lesson.by_text.keys())


def _confirm(cells: list[Cell], lesson: Release, others: Callable[[], Sequence[Release]]) -> None:
    answers, same = _likeness(cells, lesson)
    if same > len(lesson.by_text) / 2:
        return
    for other in others():
        if sum(_likeness(cells, other)) > answers + same and answers < len(lesson.answers):
            raise Misplaced(f"is the notebook of another assignment, {other.name}", other.name)
    if not answers:
        raise Misplaced(f"holds none of the exercises of {lesson.name}")
    if answers <= len(lesson.answers) / 2 and not _bears_traces(cells, [lesson]):
        raise Misplaced(f"was not made from the starter of {lesson.name}, and lacks most of its exercises")


def _bears_traces(cells: list[Cell], releases: Sequence[Release]) -> bool:
    """Whether anything but a function's name, which another course may use too, ties it to the lesson."""
    for release in releases:
        names = "|".join(map(re.escape, (release.name, *release.answers)))
        call = re.compile(rf"""^(?:start|check)\(\s*["'](?:{names})["']""", re.MULTILINE)
        ids = {cell.id for cell in release.graded.values()}
        for cell in cells:
            is_ours = len(cell.source) > _TELLING and cell.text in release.by_text
            if is_ours or cell.id in ids or call.search(cell.source):
                return True
    return False


def _has_work(cells: list[Cell], releases: Sequence[Release]) -> bool:
    texts = {cell.text for cell in cells if cell.source.strip()}
    return not any(texts <= release.by_text.keys() for release in releases)
