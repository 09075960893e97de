"""Tells a starter that is still waiting from an attempt that failed. It never changes a mark."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Sequence
from types import CodeType
from typing import Any

from course_utils.report import Finding

_DOES_NOTHING = {"RESUME", "NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE", "POP_TOP", "COPY_FREE_VARS"}


def placeholder(findings: Sequence[Finding]) -> Finding:
    """What else went wrong most likely follows from the `...`, so it is folded away."""
    advice = "Replace it with your code, or delete it if your code is already there, and run that cell again."
    detail = "\n".join(map(str, findings))
    return Finding("placeholder", "A `...` still stands in place of code.", advice=advice, detail=detail)


def is_blank(answer: Any) -> bool:
    """Whether this is `...`, a function whose body does nothing, or a class of such methods."""
    if answer is None or answer is ...:
        return True
    if methods := [method for method in _methods(answer) if method.__name__ != "__init__"]:
        return all(map(is_blank, methods))
    if not inspect.isfunction(answer):
        return False
    for step in dis.get_instructions(answer):
        if (
            step.opname == "LOAD_GLOBAL"
            and step.argval == "NotImplementedError"
            or step.opname == "RAISE_VARARGS"
        ):
            continue
        if step.opname not in _DOES_NOTHING or ("CONST" in step.opname and step.argval not in (None, ...)):
            return False
    return True


def has_placeholder(answer: Any) -> bool:
    """Whether the function still holds a `...` in place of code; as an index it is real code."""
    if inspect.isclass(answer):  # A notebook keeps the source of a method, and not that of its class.
        return any(map(has_placeholder, _methods(answer)))
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(answer)))
    except (OSError, TypeError, SyntaxError):
        return inspect.isfunction(answer) and _has_dots(answer.__code__)
    indices = {id(n) for s in ast.walk(tree) if isinstance(s, ast.Subscript) for n in ast.walk(s.slice)}
    return any(
        isinstance(n, ast.Constant) and n.value is ... and id(n) not in indices for n in ast.walk(tree)
    )


def blank_helpers(answer: Any) -> list[str]:
    """The functions that this answer uses which are not written yet."""
    if not inspect.isfunction(answer):
        return []
    used = {name: answer.__globals__.get(name) for name in _names(answer.__code__)}
    own = {
        name: f for name, f in used.items() if inspect.isfunction(f) and f.__globals__ is answer.__globals__
    }
    return sorted(name for name, f in own.items() if f is not answer and (is_blank(f) or has_placeholder(f)))


def _methods(answer: Any) -> list[Any]:
    return list(filter(inspect.isfunction, vars(answer).values())) if inspect.isclass(answer) else []


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )


def _has_dots(code: CodeType) -> bool:
    """Finds a `...` statement with no source: it compiles to an empty instruction three columns wide."""
    spans = (step.positions for step in dis.get_instructions(code) if step.opname == "NOP" and step.positions)
    return any(
        s.lineno == s.end_lineno and (s.end_col_offset or 0) - (s.col_offset or 0) == 3 for s in spans
    ) or any(_has_dots(inner) for inner in code.co_consts if isinstance(inner, CodeType))
