"""Saves what the answers need from a block that was cut off, such as a name set beside a timing loop."""

import ast
import copy
from collections.abc import Collection, Iterator

from course_utils.grading.statements import BLOCKS, Statement, read_statement

_PARTS = ("body", "handlers", "orelse", "finalbody", "cases")
_HOLDERS = (*BLOCKS, ast.ExceptHandler, ast.match_case)


def salvaged(body: list[ast.stmt], names: Collection[str], constants: Collection[str]) -> list[ast.stmt]:
    """The same code with only its definitions, and what makes `names`. No call changes `constants`."""
    nodes = list(_nodes(body))
    leaves = {node: read_statement(0, node) for node in nodes if not isinstance(node, _HOLDERS)}
    plain = (node for node, leaf in leaves.items() if leaf.defines or _assigns_constant(node))
    fixed = set(constants).union(*(leaves[node].binds for node in plain))
    wanted = {*names, *(name for node in nodes if node not in leaves for name in _in_heading(node))}

    def is_wanted(node: ast.stmt, leaf: Statement) -> bool:
        touches = leaf.touches - fixed if isinstance(node, ast.Expr) else frozenset()
        return leaf.registers or leaf.opaque or bool(wanted & (leaf.binds | leaf.stores | touches))

    kept: set[ast.stmt] = set()
    while more := {node for node, leaf in leaves.items() if node not in kept and is_wanted(node, leaf)}:
        kept |= more
        wanted.update(*(leaves[node].uses | leaves[node].uses_later for node in more))
    # An assignment that is not wanted may need one that is dropped.
    kept |= {node for node, leaf in leaves.items() if leaf.defines}
    return [_keeping(node, kept) for node in body]


def _assigns_constant(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant | ast.Tuple)


def _nodes(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        for part in _PARTS if isinstance(node, _HOLDERS) else ():
            yield from _nodes(getattr(node, part, []))


def _in_heading(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.withitem):
            yield from (part.id for part in ast.walk(child) if isinstance(part, ast.Name))


def _keeping(node: ast.stmt, kept: set[ast.stmt]) -> ast.stmt:
    if not isinstance(node, _HOLDERS):
        return node if node in kept else ast.copy_location(ast.Pass(), node)
    node = copy.copy(node)
    for part in _PARTS:
        if hasattr(node, part):
            setattr(node, part, [_keeping(child, kept) for child in getattr(node, part)])
    return node
