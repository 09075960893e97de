"""Mechanical edits of a solution's source. Mutations usually break it; rewrites never do."""

import ast
import copy
from dataclasses import dataclass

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


def _is_scaffolding(statement):
    """Docstrings, and what the starter already holds, are not the learner's to get wrong."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _changes(node):
    """Each way to change one node: (kind, the new node)."""

    def changed(**fields):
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
    if isinstance(node, ast.Constant) and node.value in _STRINGS:
        yield "operator", ast.Constant(_STRINGS[node.value])
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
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


def _swapped(items, i):
    return [*items[: i - 1], items[i], items[i - 1], *items[i + 1 :]]


def _splice(source, node, text):
    lines = source.splitlines()
    head, tail = lines[node.lineno - 1][: node.col_offset], lines[node.end_lineno - 1][node.end_col_offset :]
    padding = [""] * (node.end_lineno - node.lineno)  # Later lines keep their numbers.
    return "\n".join([*lines[: node.lineno - 1], head + text + tail, *lines[node.end_lineno :], *padding])


def _solution_lines(source):
    inside, found = False, set()
    for number, line in enumerate(source.splitlines(), 1):
        inside = "BEGIN SOLUTION" in line or (inside and "END SOLUTION" not in line)
        if inside:
            found.add(number)
    return found


def mutations(source):
    """Every single change of an operator, axis, operand or factor, and every dropped step."""
    own = _solution_lines(source)
    for statement in ast.walk(ast.parse(source)):
        if not isinstance(statement, ast.Assign | ast.Expr | ast.Return) or statement.lineno not in own:
            continue
        if _is_scaffolding(statement):
            continue
        text, lines = ast.unparse(statement), range(statement.lineno, statement.end_lineno + 1)
        for node in ast.walk(statement):
            for kind, other in _changes(node):
                new = ast.unparse(other)
                new = f"({new})" if isinstance(other, ast.BinOp) else new
                if ast.unparse(node) != new:
                    yield Variant(kind, _splice(source, node, new), text, lines)
        if not isinstance(statement, ast.Return):
            yield Variant("dropped step", _splice(source, statement, _skipping(statement)), text, lines)


def _skipping(statement):
    """`b = step(a, ...)` becomes `b = a`, and a bare call becomes `pass`."""
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
        call = statement.value
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "emit_te" and len(call.args) > 1:
            return f"{statement.targets[0].id} = {ast.unparse(call.args[1])}"
    return "pass"


class _Rewrite(ast.NodeTransformer):
    def __init__(self, rng, names):
        self.rng, self.names = rng, names

    def maybe(self):
        return self.rng.random() < 0.5

    def visit_Name(self, node):
        return ast.Name(self.names.get(node.id, node.id))

    def visit_arg(self, node):
        node.arg = self.names.get(node.arg, node.arg)
        return self.generic_visit(node)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        is_arithmetic = not any(
            isinstance(side, ast.Tuple | ast.List | ast.JoinedStr)
            for side in ast.walk(node)
            if side in (node.left, node.right)
        )
        if isinstance(node.op, ast.Add | ast.Mult) and is_arithmetic and self.maybe():
            node.left, node.right = node.right, node.left
        return node

    def visit_Call(self, node):
        self.generic_visit(node)
        method = getattr(node.func, "attr", "")
        if method in ("compute", "reduce_axis") and self.maybe():
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "name"]
        if method in ("sum", "max") and self.maybe():
            for keyword in node.keywords:
                if keyword.arg == "axis" and isinstance(keyword.value, ast.List):
                    self.rng.shuffle(keyword.value.elts)
        if (
            method == "fuse"
            and len(node.args) > 2
            and not isinstance(node.args[0], ast.Starred)
            and self.maybe()
        ):
            node.args[:2] = [ast.Call(node.func, node.args[:2], [])]
        if method == "emit_te" and self.maybe():  # A copy in between changes the graph but not the numbers.
            return ast.Call(
                node.func, [ast.parse("__import__('tvm').topi.identity", mode="eval").body, node], []
            )
        return node

    def generic_visit(self, node):
        super().generic_visit(node)
        body = getattr(node, "body", None)
        for i in range(1, len(body) if isinstance(body, list) else 0):
            if _commute(body[i - 1], body[i]) and self.maybe():
                body[i - 1], body[i] = body[i], body[i - 1]
        return node


def _commute(first, second):
    """Two splits, fuses or markings of different loops, or two reduction axes."""
    kinds = [getattr(getattr(getattr(s, "value", None), "func", None), "attr", "") for s in (first, second)]
    names = [{n.id for n in ast.walk(s) if isinstance(n, ast.Name)} - {"sch", "te"} for s in (first, second)]
    free = {"split", "fuse", "parallel", "unroll", "vectorize", "reduce_axis"}
    return set(kinds) <= free and not names[0] & names[1]


def rewrite(source, rng):
    """The same program with other names, operand order, step order, block names and grouping."""
    tree = ast.parse(source)
    bound = set()
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        bound |= {
            n.id for n in ast.walk(function) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        bound |= {a.arg for n in ast.walk(function) if isinstance(n, ast.Lambda) for a in n.args.args}
    names = {name: f"v{number}_" for number, name in enumerate(rng.sample(sorted(bound), len(bound)))}
    return Variant("rewrite", ast.unparse(ast.fix_missing_locations(_Rewrite(rng, names).visit(tree))))
