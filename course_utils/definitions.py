"""What a notebook's cells define, and whether the kernel is behind them."""

import ast
import hashlib
import re
from collections.abc import Iterable, Mapping

from course_utils.grading.statements import Statement, parse

#: By name: the statement, and a digest of it that ignores comments and layout.
Definitions = dict[str, tuple[Statement, str]]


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
