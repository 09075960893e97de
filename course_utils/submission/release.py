"""An assignment as students got it, which is what a submission is compared with."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from course_utils.migration import migrated

if TYPE_CHECKING:
    from nbformat import NotebookNode

_START = re.compile(r"^start\(", re.MULTILINE)
_CHECK = re.compile(r'^check\("([\w-]+)", (\w+)\)', re.MULTILINE)


class _Node(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def as_node(value: Any) -> Any:
    """As nbformat's `from_dict`. Importing nbformat would add over a second to the start of every kernel."""
    if isinstance(value, dict):
        return _Node({key: as_node(item) for key, item in value.items()})
    return list(map(as_node, value)) if isinstance(value, list) else value


def normal(source: str) -> str:
    """A cell's text without the white space that editors change, and with today's imports."""
    return "\n".join(line.rstrip() for line in migrated(source).strip().splitlines())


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
        """Of the exercises and the written questions."""
        written = {name: float(self.graded[name].metadata.nbgrader.points) for name in self.questions}
        return self.points | written

    @cached_property
    def setup(self) -> list[NotebookNode]:
        return [cell for cell in self.starter.cells if "setup" in cell.metadata.get("tags", ())]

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
        """The term's, which the build writes into the starter's `start` call."""
        for cell in self.setup:
            for node in ast.parse(cell.source).body if _START.search(cell.source) else ():
                match node:
                    case ast.Expr(ast.Call(ast.Name("start"), [_, settings])):
                        return ast.literal_eval(settings)
        return {}

    def check(self, exercise: str) -> NotebookNode:
        return self.graded[f"{exercise}_check"]
