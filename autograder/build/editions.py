"""A lesson's checks and helpers as they were at one time, kept so that they can judge work later."""

import ast
import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from nbformat import NotebookNode

from autograder import store
from course_utils import lessons
from course_utils.grading.cell_roles import Code
from course_utils.grading.jobs import digest
from course_utils.grading.plan import Plan
from course_utils.grading.release import Release
from course_utils.grading.statements import parse

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Edition:
    packed: str  #: A zip of the files, in base 64.
    #: For each exercise, digests of its solution and of the notebook's other code that this needs. There are
    #: none where the files were recovered from what students got.
    solutions: dict[str, tuple[str, str]]
    kept: str = field(default_factory=lambda: datetime.now(UTC).isoformat())

    @classmethod
    def of(cls, files: Mapping[str, bytes], solution: NotebookNode | None = None) -> "Edition":
        packed = base64.b64encode(store.zipped(sorted(files.items()))).decode()
        return cls(packed, _solutions(solution) if solution else {})

    @cached_property
    def files(self) -> dict[str, bytes]:
        return store.unzipped(base64.b64decode(self.packed))

    @cached_property
    def code(self) -> dict[str, bytes]:
        """All that can decide a mark: the files without the titles, points and hints."""
        return {name: data for name, data in self.files.items() if name != lessons.MANIFEST}

    @cached_property
    def given(self) -> dict[str, bytes]:
        """The helpers and data, which a student's own code may use."""
        ours = ("checks.py", "checks/", "settings.py")
        return {name: data for name, data in self.code.items() if not name.startswith(ours)}

    def is_same(self, other: "Edition") -> bool:
        return (self.files, self.solutions) == (other.files, other.solutions)

    def extends(self, earlier: "Edition") -> bool:
        """Whether all that `earlier` gave students is here too, and works as it did."""
        return all(
            name in self.given and _pieces(name, data) <= _pieces(name, self.given[name])
            for name, data in earlier.given.items()
            if self.given.get(name) != data
        )


def bare(source: str | bytes) -> list[str]:
    """The top-level statements, without comments, docstrings or layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return [ast.unparse(node) for node in tree.body]


def _pieces(name: str, data: bytes) -> set[str] | set[bytes]:
    try:
        return set(bare(data)) if name.endswith(".py") else {data.replace(b"\r\n", b"\n")}
    except SyntaxError:
        return {data}


def _solutions(notebook: NotebookNode) -> dict[str, tuple[str, str]]:
    lesson = Release("", notebook)
    own = {lesson.graded[key].id: key for key in lesson.answers}
    code = [Code(1, c.source, "student", own.get(c.id, "")) for c in notebook.cells if c.cell_type == "code"]
    plan, found = Plan(code, lesson.answers), {}
    for key, stop in plan.stops.items():
        steps = [plan.steps[at] for at in sorted(stop.sources) if plan.steps[at].code.answer != key]
        nodes = (ast.parse(parse(step.code.source).python).body[step.statement.index] for step in steps)
        needed = [bare(ast.unparse(n)) for n in nodes if not isinstance(n, ast.Import | ast.ImportFrom)]
        found[key] = digest(bare(lesson.graded[key].source))[:16], digest(needed)[:16]
    return found
