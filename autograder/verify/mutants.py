"""Small mechanical changes to a solution's source, most of which break it."""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
}
_NAMES = {
    "max": "min", "sum": "max", "exp": "sigmoid", "relu": "flatten", "add": "multiply", "add_": "sub_",
    "copy_": "add_", "vectorize": "unroll", "unroll": "vectorize", "parallel": "unroll", "spatial": "reduce",
    "reduce": "spatial", "reverse_compute_at": "compute_at",
}  # fmt: skip
_STRINGS = {"max": "avg", "SSR": "SRS", "SS": "SR"}


@dataclass(frozen=True)
class Variant:
    kind: str
    source: str
    statement: str = ""  #: The statement that was changed, as it was.
    lines: range = range(0)  #: Where it now stands.


def _is_scaffolding(statement: ast.stmt) -> bool:
    """Docstrings, and what the starter already holds, are not the learner's to get wrong."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _changes(node: Any) -> Iterator[tuple[str, Any]]:
    """Each way to change one node: (kind, the new node)."""

    def changed(**fields: Any) -> Any:
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        yield "operator", changed(op=_OPERATORS[type(node.op)]())
        yield "operand", node.left
        if isinstance(node.op, ast.Sub | ast.Div):
            yield "operand", changed(left=node.right, right=node.left)
    if isinstance(node, ast.Attribute) and node.attr in _NAMES:
        yield "operator", changed(attr=_NAMES[node.attr])
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value in _STRINGS:
        yield "operator", ast.Constant(_STRINGS[node.value])
    if (
        isinstance(node, ast.Constant)
        and isinstance(node.value, int | float)
        and type(node.value) is not bool
    ):
        yield "factor", ast.Constant(node.value * 2 if node.value > 1 else node.value + 1)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        indices = node.slice.elts
        for i in range(len(indices)):
            yield "axis", changed(slice=ast.Tuple([*indices[:i], ast.Constant(0), *indices[i + 1 :]]))
            if i:
                yield "axis", changed(slice=ast.Tuple(_swapped(indices, i)))
    if isinstance(node, ast.Call):
        for i in range(1, len(node.args)):
            if type(node.args[i]) is type(node.args[i - 1]):
                yield "operand", changed(args=_swapped(node.args, i))


def _swapped(items: list[ast.expr], i: int) -> list[ast.expr]:
    return [*items[: i - 1], items[i], items[i - 1], *items[i + 1 :]]


def _splice(source: str, node: Any, text: str) -> str:
    lines = source.splitlines()
    head, tail = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    padding = [""] * (node.end_lineno - node.lineno)  # Later lines keep their numbers.
    return "\n".join([*lines[: node.lineno - 1], head + text + tail, *lines[node.end_lineno :], *padding])


def _solution_lines(source: str) -> set[int]:
    inside, found = False, set()
    for number, line in enumerate(source.splitlines(), 1):
        inside = "BEGIN SOLUTION" in line or (inside and "END SOLUTION" not in line)
        if inside:
            found.add(number)
    return found


def mutations(source: str) -> Iterator[Variant]:
    """Every single change of an operator, axis, operand or factor, and every dropped step."""
    own = _solution_lines(source)
    for statement in ast.walk(ast.parse(source)):
        if not isinstance(statement, ast.Assign | ast.Expr | ast.Return) or statement.lineno not in own:
            continue
        if _is_scaffolding(statement):
            continue
        text, lines = ast.unparse(statement), range(statement.lineno, (statement.end_lineno or 0) + 1)
        for node in ast.walk(statement):
            for kind, other in _changes(node):
                new = ast.unparse(other)
                new = f"({new})" if isinstance(other, ast.BinOp) else new
                if ast.unparse(node) != new:
                    yield Variant(kind, _splice(source, node, new), text, lines)
        if not isinstance(statement, ast.Return):
            yield Variant("dropped step", _splice(source, statement, _skipping(statement)), text, lines)


def _skipping(statement: ast.stmt) -> str:
    """`b = step(a, ...)` becomes `b = a`, and a bare call becomes `pass`."""
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        call = statement.value
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "emit_te" and len(call.args) > 1:
            return f"{statement.targets[0].id} = {ast.unparse(call.args[1])}"
    return "pass"
