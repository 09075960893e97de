"""Compares the generated files with what the lessons give, and brings them up to date."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from autograder import kit, store
from autograder.build import checks, handouts, needed, private
from autograder.build.leaks import Secrets
from autograder.build.release import built_starter, is_as_built, starter_notebook
from autograder.build.source import source_notebook
from autograder.build.stamp import State, content_digest, read_notebook, state_of
from autograder.course import Course, CourseError
from autograder.encoding import decode
from course_utils import lessons
from course_utils.grading.release import STARTER, KeptStarter, Release

_NEWS = {
    None: "is missing",
    State.AS_BUILT: "is stale",
    State.RESAVED: "has been run or saved again",
    State.EDITED: "has been edited",
}
_CHECKPOINTS = ".ipynb_checkpoints"
_GONE = "is no longer in the lesson"

HOW_TO_SETTLE = (
    "Between the lines that start with <<<<<<< and >>>>>>>, keep the text that you want, and delete "
    "the marker lines."
)
_CONFLICT = re.compile(r"^(<{7}|\|{7}|>{7}) \S", re.MULTILINE)


@dataclass(frozen=True)
class _Change:
    path: Path
    content: bytes | None  #: None for a file that is to go.
    found: State | None  #: None when the file is missing.


def build(course: Course, names: Iterable[str] = (), *, force: bool = False) -> list[str]:
    """Write whatever is out of date, and return a line about each file. On an error nothing is written."""
    solutions = solution_notebooks(course, names)
    starters = {name: starter_notebook(solution) for name, solution in solutions.items()}
    secrets, leaks = Secrets.of(course, solutions), []
    for name, starter in starters.items():
        leaks += secrets.in_text("\n".join(cell.source for cell in starter.cells), f"The starter of {name}")
        leaks += secrets.in_files(course.solutions / name / file for file in needed.side_files(course, name))
    if leaks:
        raise CourseError.listing("Students would see a solution; nothing was written.", leaks)
    own = (name for name in solutions if checks.has_own(course, name))
    untried = [name for name in own if not checks.is_tried(course, name)]
    warnings = [warning for name in untried for warning in checks.try_out(course, name)]
    changes = list(_changes(course, solutions, starters))
    edited = [_short(course, change.path) for change in changes if change.found is State.EDITED]
    if edited and not force:
        advice = (
            "Move the edits into lesson.md, or pass --force to replace the files and keep a copy of each."
        )
        raise CourseError.listing(
            "These generated files have been edited, so nothing was written:", edited, advice
        )
    changed = {change.path for change in changes}
    for name in solutions:
        private.proved(course, name, again=course.solution(name) in changed)
    news = [
        handouts.supersede(course, name, old, starter)
        for name, starter in starters.items()
        if course.solution(name) in changed and (old := built_starter(course, name))
    ]
    return [*(_write(course, change) for change in changes), *filter(None, news), *warnings]


def problems(course: Course, names: Iterable[str] = (), *, may_be_run: bool = False) -> list[str]:
    """Gives a line for each generated file that is not what the lessons give, and for each leak.

    With `may_be_run`, a starter that JupyterLab has only run or saved again is no problem.
    """
    names = list(names)
    solutions = solution_notebooks(course, names)
    starters = {name: starter_notebook(solution) for name, solution in solutions.items()}
    changes = (c for c in _changes(course, solutions, starters) if not _is_unread(course, c.path))
    fine = {
        course.starter(name)
        for name, starter in starters.items()
        if may_be_run
        and (found := read_notebook(course.starter(name)))
        and content_digest(found) == content_digest(starter)
    }
    changes = (c for c in changes if c.path not in fine and c.path.parent.name != _CHECKPOINTS)
    lines = [f"{_short(course, c.path)} {_GONE if c.content is None else _NEWS[c.found]}" for c in changes]
    if not names:
        for path in sorted(course.assignments.glob("*/*.ipynb")):
            if path.parent.name not in solutions and state_of(read_notebook(path)) is State.AS_BUILT:
                lines.append(f"{_short(course, path)} has no lesson any more: delete it")
    folders = [course.assignments / name for name in solutions] if names else [course.assignments]
    leaks = Secrets.of(course, solutions).in_files(folders)
    return lines + [f"{leak}: move your work out of assignments/" for leak in leaks]


def solution_notebooks(course: Course, names: Iterable[str] = ()) -> dict[str, NotebookNode]:
    """Makes each lesson's solution as lesson.md now gives it, whatever the built files hold."""
    if not (chosen := course.lessons(names)):
        raise CourseError(f"There are no lessons: {course.lesson('NAME')} is where one belongs.")
    refuse_conflicts(course.solutions / name for name in chosen)
    _check_distinct(course)
    _check_working_folder(course)
    return {name: source_notebook(course, name) for name in chosen}


def kept_starter(course: Course, name: str, starter: NotebookNode) -> bytes:
    """Makes the file that lets `check NOTEBOOK` tell the lesson's cells from the student's."""
    folder = checks.folder_of(course, name) or course.solutions / name
    parts = {*lessons.sources(folder), folder / lessons.MANIFEST}
    files = [file for file in checks.files(course, name) if folder / file not in parts]
    return KeptStarter(Release(name, starter), course.settings.grading, tuple(files)).dumped()


def _check_working_folder(course: Course) -> None:
    """Checks are also looked for around the working folder, and those of a student must never be loaded."""
    own = (course.solutions, course.assignments, course.state, *lessons.stock().values())
    for folder in lessons.folders().values():
        if folder.is_relative_to(course.root) and not any(map(folder.is_relative_to, own)):
            raise CourseError(
                f"{folder} holds checks that are not the course's, and may be a student's. "
                f"Run this in {course.root}."
            )


def _check_distinct(course: Course) -> None:
    """An id stands alone in `check` and in loopcraft.toml, and a lesson's name in an import."""
    owners: dict[str, str] = {}
    for name in course.lessons():
        ids = (f"the id {key!r}" for key in course.ids(name))
        for what in (f"the Python name {lessons.package_name(name)!r}", *ids):
            first = owners.setdefault(what, name)
            if first != name and (checks.has_own(course, name) or checks.has_own(course, first)):
                raise CourseError(f"The lessons {first} and {name} both have {what}. Change one of them.")


def _changes(
    course: Course, solutions: dict[str, NotebookNode], starters: dict[str, NotebookNode]
) -> Iterator[_Change]:
    for name in solutions:
        yield from _left_over(course, name)  # First, since a folder may take a file's name.
        for path, wanted in (course.solution(name), solutions[name]), (course.starter(name), starters[name]):
            # Parsed, not byte for byte: git on Windows changes line ends.
            if (found := read_notebook(path)) != wanted:
                content = f"{nbformat.writes(wanted)}\n".encode()
                yield _Change(path, content, state_of(found) if path.exists() else None)
                # JupyterLab's copy of what is replaced would go on holding the same answers.
                if (checkpoint := path.parent / _CHECKPOINTS / f"{name}-checkpoint.ipynb").is_file():
                    yield _Change(checkpoint, None, State.RESAVED)
        beside = needed.side_contents(course, name)
        derived = {course.assignments / name / STARTER: kept_starter(course, name, starters[name])}
        if checks.has_own(course, name):
            beside.pop(lessons.MANIFEST, None)
            paths = (top / name / lessons.MANIFEST for top in (course.solutions, course.assignments))
            derived |= dict.fromkeys(paths, checks.fresh_manifest(course, name))
        for path, content in derived.items():  # By line, as git on Windows changes line ends.
            if not path.exists() or path.read_bytes().splitlines() != content.splitlines():
                yield _Change(path, content, State.AS_BUILT if path.exists() else None)
        for file, content in beside.items():
            path = course.assignments / name / file
            if not path.is_file():
                yield _Change(path, content, None)
            elif path.read_bytes() != content:
                # Only the checks have a digest to tell an edit from an old copy. Any other file is kept.
                yield _Change(path, content, State.AS_BUILT if is_as_built(course, path) else State.RESAVED)


def _left_over(course: Course, name: str) -> Iterator[_Change]:
    """Yields the removal of each copy that an earlier build made of a file that students no longer get."""
    folder = course.assignments / name
    kept, code = KeptStarter.in_file(folder), lessons.sources(folder)
    copies = {*code, *(folder / file for file in (kept.files if kept else ()))}
    copies |= {folder / file for file in needed.left_out(course, name)}
    wanted = {folder / file for file in needed.side_files(course, name)}
    for path in sorted(copies.intersection(folder.rglob("*")) - wanted):
        if path.is_file():
            is_ours = path in code and is_as_built(course, path)
            yield _Change(path, None, State.AS_BUILT if is_ours else State.RESAVED)


def _is_unread(course: Course, path: Path) -> bool:
    """Says whether it is a copy that git leaves out. The course itself goes by solutions/."""
    top, name, part, *_ = path.relative_to(course.root).parts
    is_checks = part == lessons.MANIFEST or part.removesuffix(".py") in lessons.PARTS
    return part == STARTER or (top == course.assignments.name and is_checks and checks.has_own(course, name))


def _write(course: Course, change: _Change) -> str:
    path, line = change.path, f"Wrote {_short(course, change.path)}"
    try:
        if change.content is None:
            return _remove(course, change)
        if change.found in (State.RESAVED, State.EDITED):
            copy = course.keep_copy(path)
            line += f". The old one {_NEWS[change.found]}, so it is kept as {_short(course, copy)}"
        store.replace_file(path, change.content)
    except OSError as error:
        raise CourseError(f"Cannot write {error.filename or path}: {error.strerror}.") from None
    return line


def _remove(course: Course, change: _Change) -> str:
    line = f"Removed {_short(course, change.path)}, which {_GONE}"
    if change.found is not State.AS_BUILT:
        line += f". It is kept as {_short(course, course.keep_copy(change.path))}"
    change.path.unlink()
    with suppress(OSError):  # This stops at the first folder that is not empty.
        os.removedirs(change.path.parent)
    return line


def _short(course: Course, path: Path) -> str:
    return path.relative_to(course.root).as_posix()


def conflict_line(data: bytes) -> int | None:
    """Gives the number of the first line that is a marker."""
    text = decode(data, "replace")
    found = None if "\0" in text else _CONFLICT.search(text)
    return text.count("\n", 0, found.start()) + 1 if found else None


def refuse_conflicts(folders: Iterable[Path]) -> None:
    """Raises if a file that people edit in these folders holds a marker."""
    places = [
        f"{path}, line {line}"
        for folder in folders
        for path in kit.sources(folder)
        if (line := conflict_line(path.read_bytes()))
    ]
    if places:
        raise CourseError.listing("A conflict is not settled yet:", places, HOW_TO_SETTLE)
