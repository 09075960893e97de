"""Finds the loops whose iterations can run as one batch, with the same result as one after another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from course_utils.ir.device_code import (
    Apply,
    Body,
    Expr,
    For,
    If,
    Let,
    Load,
    Memory,
    Statement,
    Store,
    within,
)

#: An update's operator, whose order of application matters only to rounding.
UPDATES = {"Add": np.add, "Mul": np.multiply, "Min": np.fmin, "Max": np.fmax}


@dataclass(frozen=True)
class Batch:
    body: Body
    depth: int  #: Of the loops inside the body.
    width: int  #: The most iterations of those loops around any one statement.
    after_first: bool  #: The first iteration must run alone, as it holds a reduction's init.
    temporaries: frozenset[Memory]  #: Local scalars that each iteration sets before it uses them.


def as_update(store: Store) -> tuple[str, Expr] | None:
    """The operator and the term, for a store of the form `x[i] = x[i] + term`."""
    value, own = store.value, Load(store.memory, store.index)
    if store.memory.dtype == "float16":
        return None  # It rounds so coarsely that the order shows: a sum of ones stops at 2,048.
    if isinstance(value, Apply) and value.op in UPDATES and own in value.args:
        return value.op, value.args[1 if value.args[0] == own else 0]
    return None


class Batches:
    """Works out, and remembers, which of one kernel's loops can run as a batch."""

    def __init__(self, kernel: Body) -> None:
        self._lets = {let.name: let.value for let in within(kernel, Let)}
        self._counters = {loop.name for loop in within(kernel, For) if loop.start == 0}
        self._found: dict[tuple[For, frozenset[str]], Batch | None] = {}

    def of(self, loop: For, past_first: frozenset[str]) -> Batch | None:
        """`past_first` names the loops around this one that are past their first turn."""
        if (key := (loop, past_first)) not in self._found:
            whole, later = (
                self._pruned(loop.body, names) for names in (past_first, past_first | {loop.name})
            )
            self._found[key] = _batch(whole, False) or _batch(later, True)
        return self._found[key]

    def _pruned(self, body: Body, past_first: frozenset[str]) -> Body:
        """Removes the branches that only these loops' first turns can take."""
        kept: list[Statement] = []
        for statement in body:
            if isinstance(statement, If) and self._needs_zero(statement.condition, past_first):
                kept += self._pruned(statement.otherwise, past_first)
            elif isinstance(statement, If | For):
                kept.append(replace(statement, body=self._pruned(statement.body, past_first)))
            else:
                kept.append(statement)
        return tuple(kept)

    def _needs_zero(self, condition: Expr, names: frozenset[str]) -> bool:
        match condition:
            case str() if condition in self._lets:
                return self._needs_zero(self._lets[condition], names)
            case Apply("And", parts) if not any(within(parts, Load)):
                return any(self._needs_zero(part, names) for part in parts)
            case Apply("EQ", (value, 0)):
                terms = self._terms(value)
                return all(term in self._counters for term in terms) and not names.isdisjoint(terms)
        return False

    def _terms(self, expr: Expr) -> list[Expr]:
        """Splits a sum into its terms, and drops their positive factors."""
        match expr:
            case str() if expr in self._lets:
                return self._terms(self._lets[expr])
            case Apply("Add", (a, b)):
                return self._terms(a) + self._terms(b)
            case Apply("Mul", (term, int(factor))) if factor > 0:
                return self._terms(term)
        return [expr]


def _batch(body: Body, after_first: bool) -> Batch | None:
    if (size := _size(body)) is None:
        return None
    temporaries = frozenset(_temporaries(body, body))
    return Batch(body, *size, after_first, temporaries) if _is_independent(body, temporaries) else None


def _temporaries(part: Body, whole: Body) -> Iterator[Memory]:
    for number, statement in enumerate(part):
        if isinstance(statement, If | For):
            yield from _temporaries(statement.body, whole)
        elif isinstance(statement, Store) and statement.memory.scope == "local" and statement.index == 0:
            memory = statement.memory
            stores = sum(store.memory is memory for store in within(whole, Store))
            loads = sum(load.memory is memory for load in within(whole, Load))
            if stores == 1 and loads == list(within(part[number + 1 :], Load)).count(Load(memory, 0)):
                yield memory


def _size(body: Body) -> tuple[int, int] | None:
    """Depth and width, unless there is a barrier, an early exit or a loop of unknown extent."""
    depth, width = 0, 1
    for statement in body:
        if isinstance(statement, Let | Store):
            continue
        if isinstance(statement, If):
            size = _size(statement.body + statement.otherwise)
        elif isinstance(statement, For) and type(statement.extent) is int:
            size = _size(statement.body)
            size = size and (size[0] + 1, size[1] * statement.extent)
        else:
            size = None
        if size is None:
            return None
        depth, width = max(depth, size[0]), max(width, size[1])
    return depth, width


def _is_independent(body: Body, temporaries: frozenset[Memory]) -> bool:
    """Whether each written buffer has one plain store and no load, or else only updates of one kind."""
    stores, loads = list(within(body, Store)), list(within(body, Load))
    for memory in {store.memory for store in stores} - temporaries:
        updates = [as_update(store) for store in stores if store.memory is memory]
        reads = sum(load.memory is memory for load in loads)
        only_updates = all(updates) and len({u[0] for u in updates if u}) == 1 and reads == len(updates)
        if not only_updates and (reads or len(updates) > 1):
            return False
    return True
