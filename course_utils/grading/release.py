"""An assignment as students got it, which is what a submission is compared with."""

from __future__ import annotations

import ast
import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from course_utils import lessons
from course_utils.grading import regions
from course_utils.grading.reading import normal
from course_utils.migration import migrated
from course_utils.settings import Grading

if TYPE_CHECKING:
    from nbformat import NotebookNode

STARTER = "starter.json"
#: These settings say where and how many notebooks run, and change no mark.
NO_LIMITS = {"jobs", "scheduler", "require_sandbox"}
_START = re.compile(r"^start\(", re.MULTILINE)
_CHECK = re.compile(r'^check\("([\w-]+)", (\w+)\)', re.MULTILINE)


class _Node(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def as_node(value: Any) -> Any:
    """Works as nbformat's `from_dict`, whose import would add over a second to the start of every kernel."""
    if isinstance(value, dict):
        return _Node({key: as_node(item) for key, item in value.items()})
    return list(map(as_node, value)) if isinstance(value, list) else value


def grade_id(cell: NotebookNode) -> str:
    return cell.metadata.get("nbgrader", {}).get("grade_id", "")


@dataclass(frozen=True)
class Release:
    name: str
    starter: NotebookNode

    @cached_property
    def graded(self) -> dict[str, NotebookNode]:
        """The cells that nbgrader knows, by id."""
        return {grade_id(cell): cell for cell in self.starter.cells if grade_id(cell)}

    @cached_property
    def answers(self) -> dict[str, str]:
        """Each exercise's function name."""
        checks = (_CHECK.search(cell.source) for name, cell in self.graded.items() if name.endswith("_check"))
        return {check[1]: check[2] for check in checks if check}

    @cached_property
    def questions(self) -> list[str]:
        return [name for name, cell in self.graded.items() if cell.cell_type == "markdown"]

    @cached_property
    def points(self) -> dict[str, float]:
        return {name: float(self.check(name).metadata.nbgrader.points) for name in self.answers}

    @cached_property
    def all_points(self) -> dict[str, float]:
        """The points of the exercises and of the written questions."""
        written = {name: float(self.graded[name].metadata.nbgrader.points) for name in self.questions}
        return self.points | written

    @cached_property
    def setup(self) -> list[NotebookNode]:
        return [cell for cell in self.starter.cells if "setup" in cell.metadata.get("tags", ())]

    @cached_property
    def code(self) -> tuple[str, ...]:
        return tuple(cell.source for cell in self.starter.cells if cell.cell_type == "code")

    @cached_property
    def by_text(self) -> dict[tuple[str, str], NotebookNode]:
        return {(cell.cell_type, normal(cell.source)): cell for cell in self.starter.cells}

    @cached_property
    def imports(self) -> tuple[str, ...]:
        """The modules that the setup cells import, and names in them that may be modules."""
        names = set()
        for node in (node for cell in self.setup for node in ast.parse(migrated(cell.source)).body):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
        return tuple(sorted(names))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The term's settings, which the build writes into the starter's `start` call."""
        for cell in self.setup:
            for node in ast.parse(cell.source).body if _START.search(cell.source) else ():
                match node:
                    case ast.Expr(ast.Call(ast.Name("start"), [_, settings])):
                        return ast.literal_eval(settings)
        return {}

    def check(self, exercise: str) -> NotebookNode:
        return self.graded[f"{exercise}_check"]


@dataclass(frozen=True)
class KeptStarter:
    """A second copy of the starter as it was built, since the student writes over the first."""

    release: Release
    limits: Grading
    files: tuple[str, ...]  #: The lesson's own data, which its checks may read.

    def dumped(self) -> bytes:
        """Writes a cell a line, so that a change to the lesson is a short one in the file."""
        limits = self.limits.model_dump(exclude=NO_LIMITS, exclude_defaults=True)
        head = json.dumps({"name": self.release.name, "limits": limits, "files": self.files})
        cells = (
            json.dumps({key: cell[key] for key in ("id", "cell_type", "metadata", "source")}, sort_keys=True)
            for cell in self.release.starter.cells
        )
        return "".join([head[:-1], ', "starter": [\n', ",\n".join(cells), "\n]}\n"]).encode()

    @classmethod
    def of(cls, folder: Path) -> KeptStarter | None:
        """Derives it from the solution in a course, and elsewhere reads the folder's file, or gives None."""
        if not (source := lessons.original(folder)).is_dir():
            return None
        if (source / "lesson.md").is_file():
            with suppress(OSError, ValueError, KeyError, TypeError):
                return cls(_stubbed(source), _limits(source.parents[1] / "loopcraft.toml"), _data(source))
        return cls.in_file(folder)

    @classmethod
    def in_file(cls, folder: Path) -> KeptStarter | None:
        try:
            return cls.read((folder / STARTER).read_bytes())
        except OSError:
            return None

    @classmethod
    def read(cls, data: bytes) -> KeptStarter | None:
        try:
            found = json.loads(data)
            release = Release(found["name"], as_node({"cells": found["starter"]}))
            return cls(release, Grading.model_validate(found["limits"]), tuple(found["files"]))
        except (ValueError, KeyError, TypeError):
            return None


def _stubbed(source: Path) -> Release:
    cells = json.loads((source / f"{source.name}.ipynb").read_bytes())["cells"]
    for cell in cells:
        text, is_code = "".join(cell["source"]), cell["cell_type"] == "code"
        cell["source"] = (
            regions.stubbed(text) if is_code else regions.replace(text, lambda _: "YOUR ANSWER HERE")
        )
    return Release(source.name, as_node({"cells": cells}))


def _limits(path: Path) -> Grading:
    table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("grading", {}) if path.exists() else {}
    return Grading.model_validate({key: table[key] for key in table if key not in NO_LIMITS})


def _data(source: Path) -> tuple[str, ...]:
    """The files that the build has copied for students, other than the checks. The rest is private."""
    built = source.parents[1] / "assignments" / source.name
    others = {*lessons.sources(source), *(source / name for name in (lessons.MANIFEST, STARTER))}
    paths = set(source.rglob("*")) - others if lessons.has_part(source, "checks") else ()
    files = sorted(path.relative_to(source) for path in paths if path.suffix not in (".ipynb", ".pyc"))
    return tuple(f.as_posix() for f in files if (built / f).is_file() and not f.parts[0].startswith("."))
