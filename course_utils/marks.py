"""The marks that `check` gave, kept across restarts, and whether each answer has changed since."""

import ast
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from course_utils import lessons
from course_utils.grading.reading import Refused, read_cells
from course_utils.grading.release import KeptStarter
from course_utils.grading.saved import read_saved
from course_utils.grading.statements import Statement, defines, parse
from course_utils.judge.exercise import Assignment, Exercise
from course_utils.report import Report, Standing, Status

#: By name: the statement, and a digest of it that ignores comments and layout.
Definitions = dict[str, tuple[Statement, str]]
# Git, nbgrader and JupyterLab's file list all pass over this folder.
_SHELF, _ENDING = ".ipynb_checkpoints", "-marks.json"


def definitions(cells: Iterable[str]) -> Definitions:
    """Each name's last definition."""
    found: Definitions = {}
    for parsed in map(parse, cells):
        for statement, node in zip(parsed.statements, ast.parse(parsed.python).body, strict=True):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                digest = hashlib.sha256(ast.dump(node).encode()).hexdigest()[:16]
                registered = statement.strings if statement.registers else ()
                names = [*statement.binds, *map(repr, registered)]
                found |= dict.fromkeys(names, (statement, digest))
    return found


def reached(known: Definitions, name: str) -> dict[str, str]:
    """The digests of all that `name` rests on. An answer reaches a registered function through a string."""
    found, waiting = {}, [name]
    while waiting:
        if (name := waiting.pop()) in known and name not in found:
            statement, found[name] = known[name]
            waiting += [*statement.uses_later, *map(repr, statement.strings)]
            waiting += statement.uses if statement.defines else ()
    return found


class Runs:
    """What IPython's history lacks: which save of the notebook a cell ran after, and whether it failed."""

    def __init__(self) -> None:
        #: By name, the saved file's time of change when its cell last ran. No two clocks are compared.
        self.saves: dict[str, int] = {}
        #: Functions that are as they were, because their cell failed before it came to them.
        self.failed: set[str] = set()
        self._before: dict[str, object] = {}

    def begin(self, source: str, namespace: Mapping[str, object], save: int) -> None:
        self.saves |= dict.fromkeys(definitions([source]), save)
        names = re.findall(r"^(?:def|class) +(\w+)", source, re.MULTILINE)  # It may have a syntax error.
        self._before = {name: namespace[name] for name in names if name in namespace}
        self.failed -= set(names)

    def end(self, namespace: Mapping[str, object], has_failed: bool) -> None:
        if has_failed:
            self.failed |= {name for name, was in self._before.items() if namespace.get(name) is was}
        self._before = {}


@dataclass(frozen=True)
class _Mark:
    status: Status
    score: float
    points: float
    time: float
    code: dict[str, str]  #: A digest for the answer, and for each name of the notebook's that it uses.
    checks: str = ""  #: A digest of the lesson's checks and settings, which an update may change.
    is_behind: bool = False  #: The kernel held older code than the notebook did.


_FILE = TypeAdapter(dict[str, _Mark])


class Marks:
    """A notebook's marks. With no `notebook`, as in a script, they last as long as the process.

    `run`, in each method, holds the cells that have been run so far.
    """

    def __init__(self, notebook: Path | None = None, assignment: str = "", runs: Runs | None = None) -> None:
        self._named, self._assignment, self._runs = notebook, assignment, runs or Runs()
        self._folder = notebook and notebook.parent
        self._marks: dict[str, _Mark] = {}
        #: Where the checks are. The student may have moved the notebook away from them.
        self._lesson = lessons.folders().get(assignment, self._folder)

    @classmethod
    def of_kernel(cls, assignment: str, runs: Runs) -> "Marks":
        session = Path(os.environ.get("JPY_SESSION_NAME", ""))
        return cls(session.resolve() if session.is_file() else Path.cwd() / "unnamed", assignment, runs)

    @property
    def _notebook(self) -> Path | None:
        """Finds the notebook's file. Not every editor names it, and none tells a kernel of a new name."""
        if not self._named or not self._folder or self._named.is_file():
            return self._named
        with suppress(OSError):
            for path in sorted(self._folder.glob("[!.]*.ipynb"), key=os.path.getmtime, reverse=True):
                if self._assignment.encode() in path.read_bytes():
                    return path
        return self._folder / f"{self._assignment}.ipynb"

    def last_save(self) -> int:
        """The saved notebook's time of change, or 0."""
        with suppress(OSError):
            return path.stat().st_mtime_ns if (path := self._notebook) else 0
        return 0

    def keep(self, report: Report, name: str, run: Iterable[str]) -> str:
        """Keeps the mark of the function `name`. Gives a caution if the notebook has newer code."""
        kernel = definitions(run)
        code = reached(kernel, name)
        caution = self._caution(kernel, code)
        self._marks[report.exercise] = _Mark(
            report.status, report.score, report.points, time.time(), code, self._checks(), bool(caution)
        )
        if notebook := self._notebook:
            with suppress(OSError):
                (file := _file_of(notebook)).parent.mkdir(exist_ok=True)
                file.write_bytes(_FILE.dump_json(_read(file) | self._marks))
        return caution

    def standing(self, assignment: Assignment, run: Iterable[str]) -> list[Standing]:
        """A row for each exercise, and then one for each written question."""
        questions = _unread(assignment)
        if notebook := self._notebook:
            with suppress(Refused):
                questions = [
                    Standing("Written question", q.id, q.points, "blank" if q.is_blank else "written")
                    for q in read_saved(notebook).written
                ]
        return [*(row for row, _ in self._rows(assignment.exercises, definitions(run))), *questions]

    def obstacle(self, exercise: Exercise, run: Iterable[str]) -> str:
        """Why a cell can't use this answer yet, or ""."""
        kernel, waiting = definitions(run), f"This cell runs once the check of `{exercise.id}` has passed."
        ((row, code),) = self._rows([exercise], kernel)
        if row.state == "stale":
            return f"{waiting} Its last result is stale, so check it again."
        if row.state != "passed":
            return waiting
        if code.keys() - kernel.keys():
            return (
                f"`{exercise.id}` passed before the kernel was restarted. Run the cells above this one "
                "again, so that it can use your answer."
            )
        return ""

    def _rows(
        self, exercises: Iterable[Exercise], kernel: Definitions
    ) -> Iterator[tuple[Standing, dict[str, str]]]:
        """Yields each exercise's row, with the code that its mark is for."""
        saved, saved_at = definitions(self._saved_cells()), self.last_save() / 1e9
        checks, (own, others) = self._checks(), self._kept()

        def is_stale(exercise: Exercise, mark: _Mark) -> bool:
            # A file saved before the check is behind the kernel, unless the kernel has been restarted.
            latest = saved if saved_at > mark.time or exercise.answer not in kernel else None
            return (
                mark.is_behind
                or mark.points != exercise.points
                or mark.checks not in ("", checks)
                or (bool(mark.code) and exercise.answer not in mark.code)
                or bool(self._runs.failed & mark.code.keys())
                or any(name in kernel and kernel[name][1] != was for name, was in mark.code.items())
                or (bool(latest and mark.code) and reached(latest or {}, exercise.answer) != mark.code)
            )

        for exercise in exercises:
            key = exercise.id
            marks = [kept[key] for kept in own if key in kept]
            # A mark that was given in a copy of the notebook holds here too, if it is for the same code.
            copies = (kept[key] for kept in others if key in kept and kept[key].code)
            marks += [mark for mark in copies if not is_stale(exercise, mark)]
            if mark := max(marks, key=lambda mark: mark.time, default=None):
                state = "stale" if is_stale(exercise, mark) else mark.status
                yield Standing(exercise.title, key, exercise.points, state, mark.score), mark.code
            else:
                yield Standing(exercise.title, key, exercise.points, "unchecked"), {}

    def _kept(self) -> tuple[list[dict[str, _Mark]], list[dict[str, _Mark]]]:
        """This notebook's marks, under any name that it has had, and those of the notebooks beside it."""
        own, others = [self._marks], list[dict[str, _Mark]]()
        if notebook := self._notebook:
            for folder in {notebook.parent, self._lesson or notebook.parent}:
                for file in (folder / _SHELF).glob(f"*{_ENDING}"):
                    owner = folder / f"{file.name.removesuffix(_ENDING)}.ipynb"
                    (others if owner != notebook and owner.exists() else own).append(_read(file))
        return own, others

    def _caution(self, kernel: Definitions, code: dict[str, str]) -> str:
        if failed := [name for name in code if name in self._runs.failed]:
            return (
                f"The cell that defines `{failed[0]}` failed when you last ran it, so this result is for "
                "your earlier code. Mend that cell, run it, and check again."
            )
        save = self.last_save()
        earlier = [name for name in code if self._runs.saves.get(name, save) != save]
        sources = self._saved_cells() if earlier else []
        cells = [definitions([source]) for source in sources]
        for name in earlier if cells else ():
            versions = [cell[name][1] for cell in cells if name in cell]
            # A lesson may use a variable again further down, but a function's last version is the graded one.
            if code[name] not in (versions[-1:] if kernel[name][0].defines else versions):
                return (
                    f"The cell that defines `{name}` has not been run since you changed it, so this result "
                    "is for your earlier code. Run that cell, and check again."
                    if versions or any(defines(source, re.escape(name)) for source in sources)
                    else f"No cell of the saved notebook defines `{name}` any more, so grading won't have it."
                )
        return ""

    def _saved_cells(self) -> list[str]:
        with suppress(OSError, Refused):
            if notebook := self._notebook:
                return [cell.source for cell in read_cells(notebook.read_bytes())[0] if cell.kind == "code"]
        return []

    def _checks(self) -> str:
        if not self._lesson or not (kept := KeptStarter.of(self._lesson)):
            return ""
        return f"{lessons.digest(self._lesson)} {kept.release.settings}"


def _file_of(notebook: Path) -> Path:
    return notebook.parent / _SHELF / f"{notebook.stem}{_ENDING}"


def _read(file: Path) -> dict[str, _Mark]:
    with suppress(OSError, ValueError):  # They are only a reminder: checking again brings them back.
        return _FILE.validate_json(file.read_bytes())
    return {}


def _unread(assignment: Assignment) -> list[Standing]:
    kept = KeptStarter.of(lessons.folders()[assignment.name])
    points = {name: kept.release.all_points[name] for name in kept.release.questions} if kept else {}
    return [Standing("Written question", name, worth, "unread") for name, worth in points.items()]
