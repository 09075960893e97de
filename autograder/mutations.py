"""Small changes to Python code: one operator, axis, operand or number, or one step dropped.

Each is an edit of the text, so the rest of the line stays as its author wrote it.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from course_utils.grading import regions

_OPERATORS = {
    "+": "-",
    "-": "+",
    "*": "+",
    "/": "*",
    "//": "*",
    "%": "//",
    "+=": "-=",
    "-=": "+=",
    "*=": "+=",
}
_OPERATORS |= {"<": ">", ">": "<", "<=": "<", ">=": ">", "==": "!=", "!=": "==", "and": "or", "or": "and"}
_NAMES = {
    "max": "min", "min": "max", "sum": "max", "exp": "sigmoid", "relu": "flatten", "add": "multiply",
    "add_": "sub_", "copy_": "add_", "vectorize": "unroll", "unroll": "vectorize", "parallel": "unroll",
    "spatial": "reduce", "reduce": "spatial", "reverse_compute_at": "compute_at", "any": "all", "all": "any",
    "maximum": "minimum",
}  # fmt: skip
_STRINGS = {"max": "avg", "SSR": "SRS", "SS": "SR"}
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)
_BETWEEN = re.compile(r"[\s)\\]*([^\s()\\#]+)")

_Span = tuple[int, int]
_Change = tuple[str, _Span, str]


@dataclass(frozen=True)
class Edit:
    """`text` takes the place of the source's characters from `start` to `end`."""

    kind: str
    start: int
    end: int
    text: str
    statement: ast.AST  #: The statement that it changes, or the condition of an `if`.
    lines: range  #: Those of that statement.

    def applied(self, source: str) -> str:
        lost = source.count("\n", self.start, self.end) - self.text.count("\n")
        rest, end, below = source[self.end :].partition("\n")
        return (
            source[: self.start] + self.text + rest + "\n" * lost + end + below
        )  # Lines keep their numbers.


@dataclass(frozen=True)
class Variant:
    kind: str
    source: str
    statement: str = ""  #: The statement that was changed, as it was.
    lines: range = range(0)  #: Where it now stands.


def mutations(source: str) -> Iterator[Variant]:
    """Every single change of what stands between a cell's solution markers."""
    inside, own = False, set()
    for number, line in enumerate(source.split("\n"), 1):
        inside = regions.BEGIN in line or (inside and regions.END not in line)
        own |= {number} if inside else set()
    for edit in edits(source):
        if edit.lines[0] in own:
            yield Variant(edit.kind, edit.applied(source), ast.unparse(edit.statement), edit.lines)


def edits(source: str) -> Iterator[Edit]:
    """Every single change of the source, whose lines end in a plain newline."""
    text = _Source(source)
    for node in ast.walk(ast.parse(source)):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        part = node.test if isinstance(node, ast.If) else node
        if not isinstance(node, (*_SIMPLE, ast.If)) or is_docstring:
            continue
        assert isinstance(part, ast.stmt | ast.expr)
        changes = [change for inner in _code_in(part) for change in text.changes(inner)]
        if not isinstance(node, ast.Return | ast.If):
            changes.append(("dropped step", text.span(node), text.skipping(node)))
        for kind, (start, end), new in changes:
            if new != source[start:end]:
                yield Edit(kind, start, end, new, part, range(part.lineno, (part.end_lineno or 0) + 1))


def _code_in(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and all within it, but for f-strings, whose parts have no true place in Python 3.11."""
    if not isinstance(node, ast.JoinedStr):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _code_in(child)


class _Source:
    def __init__(self, source: str) -> None:
        self._source, self._lines = source, source.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    def span(self, node: ast.stmt | ast.expr) -> _Span:
        def place(line: int | None, column: int | None) -> int:  # Python counts columns in bytes.
            at = (line or 1) - 1
            return self._starts[at] + len(self._lines[at].encode()[:column].decode())

        return place(node.lineno, node.col_offset), place(node.end_lineno, node.end_col_offset)

    def _of(self, node: ast.expr) -> str:
        return self._source[slice(*self.span(node))]

    def _between(self, left: ast.expr, right: ast.expr) -> Iterator[tuple[str, _Span]]:
        """Yields the operator between two operands with its place, if it is one that has a replacement."""
        found = _BETWEEN.match(self._source, self.span(left)[1], self.span(right)[0])
        if found and found[1] in _OPERATORS:
            yield found[1], found.span(1)

    def _swaps(self, kind: str, items: list[ast.expr], alike: bool) -> Iterator[_Change]:
        for one, other in pairwise(items):
            (start, middle), (later, end) = self.span(one), self.span(other)
            gap = self._source[middle:later]
            if gap.strip() == "," and (not alike or type(one) is type(other)):
                yield kind, (start, end), self._of(other) + gap + self._of(one)

    def changes(self, node: ast.AST) -> Iterator[_Change]:
        """Each way to change one node."""
        match node:
            case ast.BinOp(left, _, right):
                for operator, (before, after) in self._between(left, right):
                    start, end = self.span(node)
                    first, second = self._source[start:before].strip(), self._source[after:end].strip()
                    yield "operator", (before, after), _OPERATORS[operator]
                    yield "operand", (start, end), first
                    if operator in "-/" and not isinstance(left, ast.BinOp):
                        yield "operand", (start, end), f"{second} {operator} {first}"
            case (
                ast.AugAssign(left, _, right)
                | ast.Compare(left, _, [right])
                | ast.BoolOp(_, [left, right, *_])
            ):
                yield from (("operator", at, _OPERATORS[old]) for old, at in self._between(left, right))
            case ast.Attribute(attr=name) if name in _NAMES:
                end = self.span(node)[1]
                yield "operator", (end - len(name), end), _NAMES[name]
            case ast.Constant(str(value)) if value in _STRINGS:
                yield "operator", self.span(node), self._of(node).replace(value, _STRINGS[value])
            case ast.Constant(bool(value)):
                yield "operand", self.span(node), repr(not value)
            case ast.Constant(int(value) | float(value)):
                yield "factor", self.span(node), repr(value * 2 if value > 1 else value + 1)
            case ast.Subscript(_, ast.Tuple(indices)):
                yield from (("axis", self.span(index), "0") for index in indices)
                yield from self._swaps("axis", indices, alike=False)
            case ast.Call(function, arguments):
                yield from self._swaps("operand", arguments, alike=True)
                if isinstance(function, ast.Name) and function.id in ("max", "min", "sum", "any", "all"):
                    yield "operator", self.span(function), _NAMES[function.id]

    def skipping(self, statement: ast.AST) -> str:
        """`b = bb.emit_te(step, a)` becomes `b = a`, and any other statement becomes `pass`."""
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(attr="emit_te"), [_, given, *_])):
                return f"{name} = {self._of(given)}"
        return "pass"
