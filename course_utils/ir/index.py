"""Integer index expressions, evaluated with NumPy so that a whole loop is one call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Op:
    """An operator of `OPERATORS` on its arguments. The name `?` stands for a value that depends on data."""

    name: str
    args: tuple[int | str | Op, ...] = ()


#: A constant, a variable's name, or an operation.
Index = int | str | Op

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": np.floor_divide,
    "%": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
}


def evaluate(index: Index, values: Mapping[str, Any]) -> Any:
    """The value of `index`. Variables missing from `values`, and data-dependent parts, count as 0."""
    if isinstance(index, int):
        return index
    if isinstance(index, str):
        return values.get(index, 0)
    if index.name not in OPERATORS:
        return 0
    with np.errstate(divide="ignore"):
        return OPERATORS[index.name](*(evaluate(arg, values) for arg in index.args))


def variables(index: Index) -> set[str]:
    if isinstance(index, Op):
        return set().union(*map(variables, index.args))
    return {index} if isinstance(index, str) else set()


def is_known(index: Index, known: set[str]) -> bool:
    """Whether it can be evaluated from these variables alone."""
    if isinstance(index, Op):
        return index.name != "?" and all(is_known(arg, known) for arg in index.args)
    return isinstance(index, int) or index in known
