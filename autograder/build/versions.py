"""A lesson's versions, and whether two of them ask the same question. docs/releases.md has the rules."""

import ast
import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import cached_property
from typing import Any

from nbformat import NotebookNode

from autograder import store
from autograder.build.lesson import STATEMENT
from course_utils import lessons
from course_utils.grading.cell_roles import Code
from course_utils.grading.jobs import digest
from course_utils.grading.plan import Plan
from course_utils.grading.release import Release, grade_id
from course_utils.grading.statements import parse
from course_utils.migration import migrated

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)

#: What the build writes into a starter from the points, the omissions and the solutions' lengths.
_GENERATED = re.compile(
    r" \([\d.]+ points?\)$|\*Written answer, .*\*$|# your code: about .*|^start\((?s:.*?)\)$", re.MULTILINE
)
_TOKEN = re.compile(r"""(?<!`)`[^`\n]+`(?!`)|\d+(?:\.\d+)?|\w+|[^\w\s.,;:?"'’“”]""")
_NUMBER = re.compile(r"\d+")
_EMPHASIS = re.compile(r"(?<![\w*])(\*\*?)(?=\w)([^*`]+)(?<=\S)\1(?![\w*])")
_DOUBLED = re.compile(r"\b([a-z]{2,})\s+\1\b")
_LONGEST_TYPO = 8  #: In words, of both texts together.
_SMALL_WORDS = {"a", "an", "the", "that", "is", "are", "of", "to", "now", "please"}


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
        """The files that can decide a mark, which are all but the titles, points and hints."""
        return {name: data for name, data in self.files.items() if name != lessons.MANIFEST}

    @cached_property
    def given(self) -> dict[str, bytes]:
        """The helpers and data, which a student's own code may use."""
        ours = ("checks.py", "checks/", "settings.py")
        return {name: data for name, data in self.code.items() if not name.startswith(ours)}

    def is_same(self, other: "Edition") -> bool:
        return (self.files, self.solutions) == (other.files, other.solutions)

    def extends(self, earlier: "Edition") -> bool:
        """Says whether all that `earlier` gave students is here too, and works as it did."""
        return all(
            name in self.given and _pieces(name, data) <= _pieces(name, self.given[name])
            for name, data in earlier.given.items()
            if self.given.get(name) != data
        )


def bare(source: str | bytes) -> list[str]:
    """Gives the top-level statements, without comments, docstrings or layout."""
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


class Change(Enum):
    NONE = auto()  #: Only the later checks count.
    UNSURE = auto()  #: The better mark of the two counts.
    OTHER = auto()  #: Only the earlier checks count.


@dataclass(frozen=True, eq=False)
class Version:
    """A starter, with the checks that went with it."""

    release: Release
    settings: dict[str, Any]
    edition: Edition
    reworded: tuple[str, ...] = ()  #: Exercises that the instructor says ask what they always did.

    @cached_property
    def text(self) -> str:
        cells = (cell for cell in self.release.starter.cells if not grade_id(cell).endswith("_check"))
        return _GENERATED.sub("", "\n".join(migrated(cell.source) for cell in cells))


def statement(release: Release, key: str) -> str:
    """Gives the text from an exercise's heading to its answer cell, or the cell that asks a question."""
    cells = release.starter.cells
    end = start = cells.index(release.graded[key])
    while start and not grade_id(cells[start - 1]) and not STATEMENT.search(cells[start].source):
        start -= 1
    asking = cells[end - 1 if key in release.questions else start : end]
    return "\n".join(migrated(cell.source) for cell in asking)


def counterpart(key: str, release: Release, other: Release) -> str | None:
    """Finds the id in `other` of this exercise or question, which may have been renamed."""
    peers, kind = other.answers if key in release.answers else other.questions, release.graded[key].cell_type
    if key in peers:
        return key

    def traits(lesson: Release, name: str) -> set[str]:
        text = _GENERATED.sub("", statement(lesson, name))
        return {text} if kind == "markdown" else {lesson.answers[name], *STATEMENT.findall(text)}

    strangers = (name for name in peers if name not in release.graded)
    return next((name for name in strangers if traits(other, name) & traits(release, key)), None)


def change(key: str, old: Version, new: Version) -> Change:
    """Says whether an exercise of `old` asks the same in `new`."""
    if not (later := counterpart(key, old.release, new.release)):
        return Change.OTHER
    if later in new.reworded:
        return Change.NONE
    stubs = old.release.graded[key].source, new.release.graded[later].source
    was = _GENERATED.sub("", f"{statement(old.release, key)}\n{stubs[0]}")
    now = _GENERATED.sub("", f"{statement(new.release, later)}\n{stubs[1]}")
    # A job has its release's settings, so the numbers that follow from those change no question.
    is_retuned = _NUMBER.sub("0", was) == _NUMBER.sub("0", now) and _changed_numbers(was, now) & (
        _changed_numbers(str(old.settings), str({name: new.settings.get(name) for name in old.settings}))
    )
    if is_retuned:
        return Change.NONE
    reads_alike = bare(stubs[0]) == bare(stubs[1]) and only_typos(was, now)
    before, after = old.edition.solutions.get(key), new.edition.solutions.get(later)
    if not before or not after or before == after:
        return Change.NONE if reads_alike else Change.UNSURE
    if not reads_alike:
        return Change.OTHER if before[0] != after[0] else Change.UNSURE
    # The same words with another solution: that was wrong, unless what the words refer to has changed. A
    # target is drawn from the checks themselves.
    is_mended = (
        was.split() == now.split()
        and "show_target(" not in was
        and only_typos(old.text, new.text)
        and new.edition.extends(old.edition)
    )
    return Change.NONE if is_mended else Change.UNSURE


def _changed_numbers(old: str, new: str) -> set[tuple[str, str]]:
    pairs = zip(_NUMBER.findall(old), _NUMBER.findall(new), strict=False)
    return {(was, now) for was, now in pairs if was != now}


def only_typos(old: str, new: str) -> bool:
    """Whether the texts differ only in spelling, punctuation and small words, and in no number or code."""
    was, now = _words(old), _words(new)
    edits = SequenceMatcher(None, was, now, autojunk=False).get_opcodes() if was != now else []
    return all(kind == "equal" or _is_typo(was[a:b], now[c:d]) for kind, a, b, c, d in edits)


def _words(text: str) -> list[str]:
    tokens = _TOKEN.findall(_EMPHASIS.sub(r"\2", _DOUBLED.sub(r"\1", text)))
    return [token if token[0] == "`" else token.lower() for token in tokens]


def _is_typo(gone: list[str], come: list[str]) -> bool:
    if len(gone) + len(come) > _LONGEST_TYPO:
        return False
    if "".join(gone).replace("`", "") == "".join(come).replace("`", ""):
        return True
    if gone and come and _is_respelled(gone[0], come[0]) and _is_typo(gone[1:], come[1:]):
        return True
    return any(
        one and one[0] in _SMALL_WORDS and _is_typo(one[1:], other)
        for one, other in ((gone, come), (come, gone))
    )


def _is_respelled(old: str, new: str) -> bool:
    is_near = sorted(old) == sorted(new) or SequenceMatcher(None, old, new).ratio() >= 0.75
    return (old + new).isalpha() and abs(len(old) - len(new)) < 2 and is_near
