"""Finds the lines of an answer that the student wrote and that can be changed, and lists one for printing."""

import ast
import json
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from os.path import commonprefix

from autograder.mutations import Edit, edits
from course_utils.archives import printable
from course_utils.authoring.questions import WIDTH
from course_utils.grading.jobs import Job
from course_utils.grading.plan import Plan
from course_utils.lessons import MANIFEST

_MOST_ROWS = 32
_COLUMNS = WIDTH - 8  #: What the marks and the line numbers leave.
_MAGIC = re.compile(r"^([ \t]*)[%!](?=[%\w])", re.MULTILINE)
_WRITES = re.compile(r"\s*%%(?:write)?file\s+(?:-\S+\s+)*(\S+)")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
#: Dropping one of these changes nothing that is judged, and a changed message is no question.
_TALK = re.compile(r"\s*(print|display|warnings\.warn|check|hint|assert|raise)\b")


@dataclass(frozen=True)
class Change:
    place: int | str  #: An index among a job's cells, or the name of one of its files.
    source: str
    edit: Edit
    distance: int  #: 0 for the answer's own cell, 1 for other code that it uses, and 2 for another answer.

    @property
    def number(self) -> int:
        return self.source.count("\n", 0, self.edit.start) + 1

    def applied(self, job: Job) -> Job:
        source = self.edit.applied(self.source)
        if isinstance(self.place, str):
            return replace(job, files=job.files | {self.place: source})
        cells = (replace(c, source=source) if at == self.place else c for at, c in enumerate(job.cells))
        return replace(job, cells=tuple(cells))

    def listing(self) -> str:
        """Gives the code around the line as Markdown, with `>>` at the line, and then the line both ways."""
        lines = [printable(line.expandtabs(4)).rstrip() for line in self.source.split("\n")]
        rows, last = [], 0
        for number in _excerpt(self.source, lines, self.number):
            rows += ["       ..."] * (number > last + 1)
            rows += _rows(f"{'>>' if number == self.number else '':2}{number:4}  ", lines[number - 1])
            last = number
        rows += ["       ..."] * any(lines[last:])
        old = lines[self.number - 1].strip()
        new = printable(self.edit.applied(self.source).split("\n")[self.number - 1].expandtabs(4)).strip()
        both = [*_marked("was     ", old, new), *_marked("becomes ", new, old)]
        return f"{_fenced(rows)}\n\n**Line {self.number} is changed**, and nothing else:\n\n{_fenced(both)}"


def changes(job: Job) -> list[Change]:
    """Lists the changes of the student's own lines that the answer to `job.only` may run."""
    listed = json.loads(job.terms.lessons[f"{job.terms.assignment}/{MANIFEST}"])["exercises"]
    plan = Plan(job.cells, {e["id"]: e["answer"] for e in listed if e["id"] == job.only}, job.files)
    steps = [plan.steps[at] for at in sorted(plan.stops[job.only].steps) if plan.steps[at].is_students]
    sources = [plan.steps[at] for at in plan.stops[job.only].sources]
    strings = frozenset().union(*(step.statement.strings for step in sources))
    # A registered function is called by its name in a string.
    steps = [s for s in steps if s in sources or (s.statement.registers and s.statement.strings & strings)]
    given = _given(
        job.starter, tuple(data for name, data in job.terms.lessons.items() if name.endswith(".py"))
    )
    found: list[Change] = []
    for at in dict.fromkeys(step.cell for step in steps):
        code, starts = job.cells[at], {step.statement.line for step in steps if step.cell == at}
        distance = 0 if code.answer == job.only else 2 if code.answer else 1
        found += _changes(at, code.source, given, distance, starts)
    written = {
        named[1]: (at, code.source)
        for at, code in enumerate(job.cells)
        if (named := _WRITES.match(code.source))
    }
    modules: dict[str, tuple[int | str, str]] = {name: (name, text) for name, text in job.files.items()}
    modules |= written
    words = set(re.findall(r"\w+", " ".join(job.cells[step.cell].source for step in steps)))
    for name, (place, source) in sorted(modules.items()):
        if name.endswith(".py") and words & {*name.removesuffix(".py").split("/")}:
            found += _changes(place, source, given, 1, None)
    return found


@lru_cache(maxsize=4)
def _given(starter: tuple[str, ...], files: tuple[bytes, ...]) -> frozenset[str]:
    """The starter's lines, and the whole text of each of the lesson's files, which are handed in too."""
    lines = (line.strip() for source in starter for line in source.split("\n"))
    return frozenset([*lines, *(_plain(data.decode(errors="replace")).strip() for data in files)])


def _plain(source: str) -> str:
    return re.sub(r"\r\n?", "\n", source)


def _python(source: str) -> str:
    """Turns each magic into a comment, so that all else keeps its place."""
    return _MAGIC.sub(r"\1#", source)


def _changes(
    place: int | str, source: str, given: frozenset[str], distance: int, starts: set[int] | None
) -> Iterator[Change]:
    """`starts` has the first line of each top-level statement that may be changed, if not all may."""
    if (source := _plain(source)).strip() in given:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            tree, found = ast.parse(_python(source)), list(edits(_python(source)))
    except (SyntaxError, ValueError, RecursionError):
        return
    free = {n for node in tree.body if not starts or node.lineno in starts for n in _lines(node)}
    # A change within a `while` loop may never end.
    free -= {n for node in ast.walk(tree) if isinstance(node, ast.While) for n in _lines(node)}
    lines = source.split("\n")
    for edit in found:
        change = Change(place, source, edit, distance)
        line = lines[change.number - 1].strip()
        is_one_line = "\n" not in source[edit.start : edit.end] and len(line) < 2 * _COLUMNS
        is_own = change.number in free and line not in given and not _TALK.match(lines[edit.lines[0] - 1])
        # Without its first assignment a name is undefined, which is no question about the program.
        is_dull = edit.text == "pass" and any(
            isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
            for node in ast.walk(edit.statement)
        )
        if is_one_line and is_own and not is_dull:
            yield change


def _lines(node: ast.stmt) -> range:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or 0) + 1)


def _excerpt(source: str, lines: list[str], number: int) -> list[int]:
    """Chooses the lines to print: all, or the widest definition that fits, or those nearest to `number`."""

    def fits(numbers: list[int]) -> bool:
        return sum(len(_rows("", lines[n - 1])) for n in numbers) <= _MOST_ROWS

    with warnings.catch_warnings(action="ignore"):
        nodes = [node for node in ast.walk(ast.parse(_python(source))) if isinstance(node, ast.stmt)]
    around = [node for node in nodes if number in _lines(node)]
    filled = [n for n, line in enumerate(lines, 1) if line]
    wholes = [range(filled[0], filled[-1] + 1), *(_lines(n) for n in around if isinstance(n, _DEFINITIONS))]
    if whole := next((list(numbers) for numbers in wholes[:2] if fits(list(numbers))), None):
        return whole
    # The heads of the definitions, loops and conditions around the line come first.
    within = wholes[:2][-1]
    nearest = sorted(within, key=lambda n: number - n if n <= number else 2 * (n - number))
    chosen: list[int] = []
    for n in dict.fromkeys([number, *(node.lineno for node in around[:6]), *nearest]):
        if not fits([*chosen, n]):
            break
        chosen.append(n)
    return sorted(chosen)


def _rows(head: str, line: str) -> list[str]:
    """Breaks a line to the page's width, and loses no space. One that would fill three rows is cut short."""
    line = line if len(line) <= 3 * _COLUMNS else f"{line[: 3 * _COLUMNS - 4]} ..."
    parts = textwrap.wrap(line, _COLUMNS, drop_whitespace=False, break_on_hyphens=False) or [""]
    return [(" " * len(head) if at else head) + part for at, part in enumerate(parts)]


def _marked(head: str, line: str, other: str) -> Iterator[str]:
    """Yields the line, with `^` under the words in which it differs from the other."""
    ours, theirs = (re.findall(r"\w+|\W", text) for text in (line, other))
    same = len(commonprefix([ours, theirs]))
    ending = len(commonprefix([ours[same:][::-1], theirs[same:][::-1]]))
    marks = " " * len("".join(ours[:same])) + "^" * len("".join(ours[same : len(ours) - ending]))
    for row in _rows(head, line):
        yield row
        under, marks = marks[: len(row) - len(head)], marks[len(row) - len(head) :]
        if under.strip():
            yield " " * len(head) + under


def _fenced(rows: list[str]) -> str:
    text = "\n".join(map(str.rstrip, rows))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
