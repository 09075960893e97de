"""Counts each kernel's arithmetic and memory from its loops, without running it.

Blocks are lowered first, so a schedule, TVMScript and hand-built loops are all counted alike.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, tirx

from course_utils.ir.index import Index, Op, evaluate, is_known, variables
from course_utils.ir.read_kernel import Names, find_all, is_buffer, read_index
from course_utils.ir.read_module import functions_of
from course_utils.processes.wire import message
from course_utils.structure.instruments import as_allocated

#: A condition on more turns than this is not worked out, and counts as always true.
_MOST_TURNS = 1 << 22
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max)


@message
@dataclass(frozen=True)
class SumCost:
    """A statement that adds to the same elements again and again."""

    terms: int
    lanes: int
    #: The vectors of partial sums that stay in place while its loop turns. It is 0 if a loop picks them.
    accumulators: int
    is_gathered: bool  #: Whether it reads or writes a vector whose lanes are not neighbours in memory.


@message
@dataclass(frozen=True)
class KernelCost:
    operations: int = 0  #: On floats, lane by lane. A call such as `exp` counts as one.
    sums: tuple[SumCost, ...] = ()
    products: int = 0  #: The multiplications of one loaded value by another that belong to no sum.
    read: int = 0  #: The bytes of the parameters that it only reads.
    written: int = 0  #: The bytes of the parameters that it writes into.
    #: For each buffer of its own: the size, and the bytes written into it, apart from a sum's updates.
    scratch: tuple[tuple[int, int], ...] = ()
    obstacle: str = ""  #: Why it can't be counted. This completes "The function ...".


@message
@dataclass(frozen=True)
class ModuleCosts:
    """What `costs` gives, as the throwaway process sends it."""

    functions: dict[str, KernelCost]


def costs(module: tvm.IRModule) -> dict[str, KernelCost]:
    """Gives each kernel's cost. A Relax function has an entry only if a branch hides some of its calls."""
    found = {}
    for name, function in functions_of(module).items():
        try:
            if isinstance(function, tirx.PrimFunc):
                found[name] = _Counter(as_allocated(function)).cost()
            elif find_all(function, relax.If):
                raise _Uncountable("has a branch")
        except _Uncountable as cause:
            found[name] = KernelCost(obstacle=str(cause))
    return found


class _Uncountable(Exception):
    pass


class _Level(NamedTuple):
    """One loop. Its variable stands for the number of its turn."""

    var: str
    extent: int
    kind: int


class _Scope(NamedTuple):
    loops: tuple[_Level, ...] = ()
    conditions: tuple[Index, ...] = ()


class _Formula(NamedTuple):
    """What an expression computes. `loads` and `names` reach through the variables that it uses."""

    loads: frozenset[tuple[str, Index, bool]] = frozenset()  #: A buffer, an offset, and if it is gathered.
    names: frozenset[str] = frozenset()
    operations: int = 0
    products: int = 0


def _lanes(value: Any) -> int:
    return int(tvm.DataType(str(value.ty.dtype)).lanes)


def _bytes(buffer: Any) -> int:
    if not all(isinstance(size, tirx.IntImm) for size in buffer.ty.shape):
        raise _Uncountable("has a buffer of no fixed size")
    return prod(map(int, buffer.ty.shape)) * int(tvm.DataType(str(buffer.ty.dtype)).itemsize)


def _over(index: Index, loops: tuple[_Level, ...]) -> np.ndarray:
    """An index's values as those of these loops run that it depends on. All other loops are at 0."""
    used = [loop for loop in loops if loop.var in variables(index)]
    if prod(loop.extent for loop in used) > _MOST_TURNS:
        return np.ones(1, int)
    steps = np.ix_(*(np.arange(loop.extent) for loop in used))
    return np.asarray(evaluate(index, {loop.var: step for loop, step in zip(used, steps, strict=True)}))


class _Counter:
    def __init__(self, kernel: tirx.PrimFunc) -> None:
        self._kernel, self._names = kernel, Names()
        self._indices: dict[str, Index] = {}
        self._formulas: dict[str, _Formula] = {}
        self._depths: dict[str, int] = {}  #: How many loops stand around each buffer's allocation.
        self._stored: dict[Any, int] = defaultdict(int)
        self._operations = self._products = 0
        self._bound: dict[str, tuple[_Scope, int]] = {}  #: Variables' products, until a sum takes them.
        self._sums: list[tuple[SumCost, str | None]] = []  #: Each with the loop that its tile lives in.
        self._tiles: dict[str | None, set[tuple[str, int]]] = defaultdict(set)

    def cost(self) -> KernelCost:
        if find_all(self._kernel.body, tirx.While, tvm.ir.GlobalVar):
            raise _Uncountable("has a `while` loop, or calls another function")
        self._statement(self._kernel.body, _Scope())
        params = set(filter(is_buffer, self._kernel.params))
        return KernelCost(
            self._operations,
            tuple(replace(one, accumulators=len(self._tiles[home])) for one, home in self._sums),
            self._products + sum(count for _, count in self._bound.values()),
            sum(map(_bytes, params.difference(self._stored))),
            sum(map(_bytes, params.intersection(self._stored))),
            tuple((_bytes(buffer), size) for buffer, size in self._stored.items() if buffer not in params),
        )

    def _index(self, value: Any) -> Index:
        return read_index(value, lambda var: self._indices.get(self._names(var), self._names(var)))

    def _statement(self, node: Any, scope: _Scope) -> None:
        if isinstance(node, tirx.SeqStmt):
            for part in node.seq:
                self._statement(part, scope)
        elif isinstance(node, tirx.For):
            var, extent = self._names(node.loop_var), self._index(node.extent)
            used = [loop for loop in scope.loops if loop.var in variables(extent)]
            if not is_known(extent, {loop.var for loop in used}) or prod(n for _, n, _ in used) > _MOST_TURNS:
                raise _Uncountable("has a loop of no fixed length")
            self._indices[var] = Op("+", (var, self._index(node.min)))
            loop = _Level(var, max(0, int(_over(extent, scope.loops).max(initial=0))), int(node.kind))
            inner = _Scope((*scope.loops, loop), scope.conditions)
            if loop.extent:
                self._statement(node.body, self._under(Op("<", (var, extent)), inner) if used else inner)
        elif isinstance(node, tirx.IfThenElse):
            condition = self._index(node.condition)
            self._statement(node.then_case, self._under(condition, scope))
            self._statement(node.else_case, self._under(Op("not", (condition,)), scope))
        elif isinstance(node, tirx.AttrStmt):
            self._statement(node.body, scope)
        elif isinstance(node, tirx.AllocBuffer):
            self._depths[self._names(node.buffer)] = len(scope.loops)
        elif isinstance(node, tirx.Bind) and hasattr(node.value.ty, "dtype"):
            name, formula = self._names(node.var), self._formula(node.value, scope)
            turns = self._turns(scope) * _lanes(node.value)
            self._operations += turns * formula.operations
            self._bound[name] = scope, turns * formula.products
            self._indices[name] = self._index(node.value)
            self._formulas[name] = _Formula(formula.loads, formula.names | {name})
        elif isinstance(node, tirx.BufferStore):
            self._store(node, scope)

    @staticmethod
    def _under(condition: Index, scope: _Scope) -> _Scope:
        is_sure = is_known(condition, {loop.var for loop in scope.loops})
        if is_sure and not _over(condition, scope.loops).all():
            return _Scope(scope.loops, (*scope.conditions, condition))
        return scope

    @staticmethod
    def _turns(scope: _Scope) -> int:
        every: Index = 1
        for condition in scope.conditions:
            every = Op("and", (every, condition))
        return round(prod(loop.extent for loop in scope.loops) * float(_over(every, scope.loops).mean()))

    def _access(self, buffer: Any, indices: Any, scope: _Scope) -> tuple[str, Index, bool]:
        offset: Index = 0
        for size, index in zip(buffer.ty.shape, indices, strict=True):
            offset = Op("+", (Op("*", (offset, self._index(size))), self._index(index)))
        is_gathered = any(
            _lanes(index) > 1 and not (isinstance(index, tirx.Ramp) and self._index(index.stride) in (0, 1))
            for index in indices
        )
        for loop in scope.loops:
            if loop.kind == tirx.ForKind.VECTORIZED:
                is_gathered |= set(np.diff(_over(offset, (loop,)).ravel())) not in (set(), {0}, {1})
        return self._names(buffer), offset, is_gathered

    def _formula(self, node: Any, scope: _Scope) -> _Formula:
        if isinstance(node, tvm.ir.TensorLoad):
            return _Formula(frozenset([self._access(node.source, node.indices, scope)]))
        if isinstance(node, tvm.ir.Var):
            return self._formulas.get(self._names(node), _Formula())
        if isinstance(node, tirx.IntImm | tirx.FloatImm):
            return _Formula()
        is_call = isinstance(node, tvm.ir.Call)
        if is_call or isinstance(node, tirx.Shuffle):
            operands = list(node.args if is_call else node.vectors)
        else:
            fields = ("a", "b", "value", "body", "condition", "true_value", "false_value")
            operands = [getattr(node, field) for field in fields if hasattr(node, field)]
        parts = [self._formula(part, scope) for part in operands if not isinstance(part, str)]
        if isinstance(node, tirx.Let):
            self._formulas[self._names(node.var)] = _Formula(parts[0].loads, parts[0].names)
            parts[1] = self._formula(node.body, scope)
        is_float = "float" in str(getattr(getattr(node, "ty", None), "dtype", ""))
        multiplies = isinstance(node, tirx.Mul) or (is_call and getattr(node.op, "name", "") == "tirx.fma")
        # A polynomial multiplies a value by what it has made of that same value, which is no product.
        is_product = multiplies and parts[0].loads and parts[1].loads and parts[0].loads != parts[1].loads
        return _Formula(
            frozenset().union(*(part.loads for part in parts)),
            frozenset().union(*(part.names for part in parts)),
            sum(part.operations for part in parts)
            + (is_float and (is_call or isinstance(node, _ARITHMETIC))),
            sum(part.products for part in parts) + bool(is_product),
        )

    def _store(self, node: tirx.BufferStore, scope: _Scope) -> None:
        buffer, offset, is_scattered = self._access(node.buffer, node.indices, scope)
        formula, turns = self._formula(node.value, scope), self._turns(scope) * _lanes(node.value)
        self._operations += turns * formula.operations
        loops = [loop for loop in scope.loops[self._depths.get(buffer, 0) :] if loop.extent > 1]
        summing = [loop for loop in loops if np.ptp(_over(offset, (loop,))) == 0]
        is_sum = bool(summing) and any(load[:2] == (buffer, offset) for load in formula.loads)
        size = tvm.DataType(str(node.value.ty.dtype)).bits // 8
        self._stored[node.buffer] += 0 if is_sum else turns * size
        if not is_sum:
            self._products += turns * formula.products
            return
        own = [name for name in formula.names if self._bound.get(name, [None])[0] == scope]
        terms = max(turns, turns * formula.products + sum(self._bound.pop(name)[1] for name in own))
        vectors = [loop for loop in scope.loops if loop.kind == tirx.ForKind.VECTORIZED]
        calls = find_all(node.value, tvm.ir.Call)
        tests = [
            self._index(call.args[0]) for call in calls if "if_then_else" in getattr(call.op, "name", "")
        ]
        # TVM makes a plain loop of a vectorized one whose lanes take different branches.
        guarded = set[str]().union(*map(variables, (*scope.conditions, *tests)))
        vectors = [loop for loop in vectors if loop.var not in guarded]
        rolled = [loop for loop in scope.loops if loop.extent > 1 and loop not in vectors]
        rolled = [loop for loop in rolled if loop.kind != tirx.ForKind.UNROLLED]
        start = scope.loops.index(rolled[-1]) if rolled else 0
        home = None
        if any(loop in summing for loop in scope.loops[start:]):
            home = rolled[-1].var if rolled else ""
            places = _over(offset, tuple(loop for loop in scope.loops[start:] if loop not in vectors))
            self._tiles[home] |= {(buffer, int(place)) for place in np.unique(places)}
        lanes = _lanes(node.value) * prod(loop.extent for loop in vectors)
        is_gathered = is_scattered or any(load[2] for load in formula.loads)
        self._sums.append((SumCost(terms, lanes, 0, is_gathered), home))
