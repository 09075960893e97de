"""Rewrites a hand-written kernel so that it checks and counts its own accesses, in the throwaway process.

Such a kernel has loops and indices that are known only when it runs, so its outline proves little. And a
stray read often gives right numbers by luck: garbage times a weight of 0 is 0, until the garbage is NaN.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, tirx

from course_utils.ir.read_kernel import Names, find_all, read_shape, span_of
from course_utils.structure.watched import Event, Watched

#: No answer computes just this number. A fresh buffer is filled with it.
_MARK = -7.7777e37
_POINTERS = re.compile(r"address_of|ptr|buffer_data|masked_|atomic|Workspace|mem_alloc|llvm_intrin")
_CONCURRENT = {tirx.ForKind.PARALLEL: "shared", tirx.ForKind.VECTORIZED: "lanes"}
_DOUBTS = ("open-length", "lanes", "lane-variable", "rounded", "overflow")


def as_allocated(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Lowers a kernel's blocks. TVM then moves each buffer inwards, and allocates less than is declared."""
    if not find_all(function.body, s_tir.SBlock):
        return function
    steps = s_tir.transform
    passes = [
        steps.LowerInitBlock(),
        steps.PlanAndUpdateBufferAllocationLocation(),
        steps.ConvertBlocksToOpaque(),
        steps.CompactBufferAllocation(),
        steps.LowerMatchBuffer(),
        steps.LowerOpaqueBlock(),
    ]
    return tvm.transform.Sequential(passes)(tvm.IRModule({"main": function}))["main"]


class Instrumented:
    """`function` runs on one thread, and takes one more buffer, of `slots` zeros, in which it reports."""

    def __init__(self, kernel: tirx.PrimFunc) -> None:
        self._unwritten = "moved" if find_all(kernel.body, s_tir.SBlock) else "unwritten"
        kernel = as_allocated(kernel)
        self._params, self._name = list(kernel.params), Names()
        self._own = [node.buffer for node in find_all(kernel.body, tirx.AllocBuffer)]
        self._viewed: dict[Any, Any] = {}  #: For each view, the buffer whose memory it shows.
        self._events: list[Event] = []
        self.unfit: list[Event] = []  #: Why it can't be compiled or watched, so that `function` is of no use.
        self._allocated: dict[str, int] = {}
        counts = [(kind, self._name(b)) for b in (*self._params, *self._own) for kind in ("reads", "writes")]
        self.slots = {
            key: n for n, key in enumerate(dict.fromkeys(["turns", "stop", "index", *_DOUBTS, *counts]))
        }
        self._report = tirx.decl_buffer((len(self.slots),), "int64", "report", layout=None)
        self._first_lines = {s.buffer: _line(s) for s in reversed(find_all(kernel.body, tirx.BufferStore))}
        # For each element that threads or lanes write, the count of turns when it was last written.
        loops = [loop for loop in find_all(kernel.body, tirx.For) if loop.kind in _CONCURRENT]
        self._stamps = {
            store.buffer: tirx.decl_buffer(store.buffer.ty.shape, "int64", "stamps", layout=None)
            for loop in loops
            for store in find_all(loop, tirx.BufferStore)
        }
        stamps = [part for param in self._params for part in self._new_stamps(param)]
        body = _sequence([*stamps, *self._statement(kernel.body, ())])
        self.function = tirx.PrimFunc([*self._params, self._report], body, attrs=kernel.attrs)

    def read(self, report: np.ndarray, arrays: Sequence[np.ndarray]) -> Watched:
        found = dict(zip(self.slots, report.tolist(), strict=True))
        reads, writes = (
            {key[1]: count for key, count in found.items() if key[0] == kind} for kind in ("reads", "writes")
        )
        stop = replace(self._events[found["stop"] - 1], index=found["index"]) if found["stop"] else None
        doubts = {kind: self._events[found[kind] - 1] for kind in _DOUBTS if found[kind]}
        return Watched(stop, doubts, tuple(arrays), found["turns"], reads, writes, self._allocated)

    def _statement(self, node: Any, around: tuple[tuple[str, Any, Any], ...]) -> Iterator[Any]:
        """`around` has each loop of threads or lanes: its event, and the turns when it and its turn began."""
        line = _line(node)

        def inner(body: Any, around: Any = around) -> Any:
            return _sequence(self._statement(body, around))

        if isinstance(node, tirx.SeqStmt):
            yield from map(inner, node.seq)
        elif isinstance(node, tirx.For):
            is_flat = node.kind in (tirx.ForKind.VECTORIZED, tirx.ForKind.UNROLLED)
            if is_flat and not isinstance(node.extent, tirx.IntImm):
                yield self._when(tirx.const(True, "bool"), Event("open-length", line))
            for store in _lane_variables(node):
                yield self._when(
                    tirx.const(True, "bool"), self._event("lane-variable", _line(store), store.buffer)
                )
            yield from self._accesses([node.min, node.extent, node.step], line)
            opening = [self._add("turns", 1)]
            if node.kind in _CONCURRENT:
                before, turn = tirx.Var("before", "int64"), tirx.Var("turn", "int64")
                yield tirx.Bind(before, self._get("turns"))
                opening.append(tirx.Bind(turn, self._get("turns")))
                around = (*around, (_CONCURRENT[node.kind], before, turn))
            body = _sequence([*opening, inner(node.body, around)])
            yield tirx.For(node.loop_var, node.min, node.extent, tirx.ForKind.SERIAL, body, step=node.step)
        elif isinstance(node, tirx.While):
            yield from (tested := self._accesses([node.condition], line))
            yield tirx.While(node.condition, _sequence([self._add("turns", 1), inner(node.body), *tested]))
        elif isinstance(node, tirx.IfThenElse):
            yield from self._accesses([node.condition], line)
            otherwise = None if node.else_case is None else inner(node.else_case)
            yield tirx.IfThenElse(node.condition, inner(node.then_case), otherwise)
        elif isinstance(node, tirx.AttrStmt):
            yield tirx.AttrStmt(node.node, node.attr_key, node.value, inner(node.body))
        elif isinstance(node, tirx.AllocBuffer):
            yield from self._allocation(node)
        elif isinstance(node, tirx.DeclBuffer):
            yield from self._view(node)
        elif isinstance(node, tirx.BufferStore):
            yield from self._accesses([*node.indices, node.value], line)
            yield from self._access("writes", node.buffer, node.indices, line)
            yield from self._races(node, around)
            yield from self._rounding(node)
            yield node
        elif isinstance(node, tirx.Return) and not tvm.ir.is_prim_expr(node.value):
            self.unfit.append(Event("returns", line))
        else:
            yield from self._accesses([node], line)
            yield node

    def _allocation(self, node: tirx.AllocBuffer) -> Iterator[Any]:
        if not isinstance(size := _bytes(buffer := node.buffer), tirx.IntImm):
            self.unfit.append(self._event("open-size", _line(node), buffer))
            return
        self._allocated[self._name(buffer)] = size.value
        yield node
        if _is_float(buffer):
            yield _filled(buffer, tirx.const(_MARK, "float32"))
        yield from self._new_stamps(buffer)

    def _view(self, node: tirx.DeclBuffer) -> Iterator[Any]:
        view, is_of_buffer = node.buffer, _operator(node.data) == "tirx.buffer_data"
        if not is_of_buffer or view.ty.strides:
            self.unfit.append(Event("pointer", _line(node)))
            return
        whole = self._viewed[view] = self._viewed.get(node.data.args[0], node.data.args[0])
        skipped = view.ty.elem_offset.astype("int64") * tvm.DataType(str(view.ty.dtype)).itemsize
        yield self._when(tirx.any(skipped < 0, skipped + _bytes(view) > _bytes(whole)), Event("pointer"))
        yield node
        yield from self._new_stamps(view)

    def _accesses(self, values: list[Any], line: int) -> list[Any]:
        """What checks and counts the loads in these values. One that a condition skips is left out too."""
        found: list[Any] = []
        seen: set[int] = set()  # A helper in Python may use one load many times, and it is made once.

        def branch(condition: Any, yes: list[Any], no: list[Any]) -> None:
            found.extend(self._accesses([condition], line))
            parts = [self._accesses(part, line) for part in (yes, no)]
            if any(parts):
                found.append(tirx.IfThenElse(condition, *map(_sequence, parts)))

        def visit(node: Any) -> Any:
            name, is_new = _operator(node), node.__chandle__() not in seen
            seen.add(node.__chandle__())
            if not is_new or name == "tirx.prefetch":
                pass
            elif _POINTERS.search(name):
                self.unfit.append(Event("pointer", line))
            elif isinstance(node, tvm.ir.TensorLoad):
                found.extend(self._accesses(list(node.indices), line))
                found.extend(self._load(node, line))
            elif "if_then_else" in name and _lanes(node.args[0]) == 1:
                branch(node.args[0], [node.args[1]], [node.args[2]])
            elif isinstance(node, tirx.Select) and _lanes(node.condition) == 1:
                branch(node.condition, [node.true_value], [node.false_value])
            elif isinstance(node, tirx.And | tirx.Or) and _lanes(node) == 1:
                branch(node.a, *(([node.b], []) if isinstance(node, tirx.And) else ([], [node.b])))
            elif name == "tirx.exp" and _lanes(node) == 1:
                found.extend(self._accesses([node.args[0]], line))
                found.append(self._when(node.args[0] > 1e8, Event("overflow", line)))
            else:
                return tvm_ffi.WalkResult.ADVANCE
            return tvm_ffi.WalkResult.SKIP

        kinds = tvm.ir.TensorLoad, tvm.ir.Call, tirx.Select, tirx.And, tirx.Or
        tvm_ffi.structural_walk(tvm_ffi.Array(values), (kinds, visit), order="pre")
        return found

    def _load(self, load: Any, line: int) -> Iterator[Any]:
        yield from self._access("reads", load.source, load.indices, line)
        if _is_float(load.source) and _lanes(load) == 1 and any(map(load.source.same_as, self._own)):
            # Compared as bits, since a NaN is not even unequal to anything.
            is_fresh = tirx.EQ(tirx.reinterpret("int32", load), int(np.float32(_MARK).view("int32")))
            yield self._when(is_fresh, self._event(self._unwritten, line, load.source))

    def _access(self, kind: str, buffer: Any, indices: Any, line: int) -> Iterator[Any]:
        for axis, (index, size) in enumerate(zip(indices, buffer.ty.shape, strict=True)):
            for one in _scalars(index):
                if not (
                    isinstance(one, tirx.IntImm)
                    and isinstance(size, tirx.IntImm)
                    and 0 <= one.value < size.value
                ):
                    event = self._event("outside", line, buffer, axis)
                    yield self._when(tirx.any(one < 0, one >= size), event, one)
        whole = self._viewed.get(buffer, buffer)
        count = prod(map(_lanes, indices)) * tvm.DataType(str(buffer.ty.dtype)).itemsize
        if not self.unfit:
            yield self._add(
                (kind, self._name(whole)), -(-count // tvm.DataType(str(whole.ty.dtype)).itemsize)
            )

    def _races(self, store: tirx.BufferStore, around: Any) -> Iterator[Any]:
        if around and not self.unfit:
            stamps, place = self._stamps[store.buffer], [_scalars(index)[0] for index in store.indices]
            last = tirx.BufferLoad(stamps, place)
            for kind, before, turn in around:
                event = self._event(kind, _line(store), store.buffer)
                yield self._when(tirx.all(before < last, last < turn), event)
            yield tirx.BufferStore(stamps, self._get("turns"), place)

    def _rounding(self, store: tirx.BufferStore) -> Iterator[Any]:
        """After `x = 0`, TVMScript rounds all that is assigned to `x` to an integer, with no warning."""
        value, is_integer = store.value, str(store.buffer.ty.dtype).startswith("int")
        if is_integer and isinstance(value, tirx.Cast) and str(value.value.ty.dtype) == "float32":
            event = self._event("rounded", self._first_lines[store.buffer], store.buffer)
            yield self._when(tirx.NE(value.astype("float32"), value.value), event)

    def _new_stamps(self, buffer: Any) -> Iterator[Any]:
        if buffer in self._stamps:
            yield tirx.AllocBuffer(self._stamps[buffer])
            yield _filled(self._stamps[buffer], tirx.const(0, "int64"))

    def _event(self, kind: str, line: int, buffer: Any, axis: int = 0) -> Event:
        return Event(kind, line, str(buffer.name), read_shape(buffer.ty.shape), axis)

    def _when(self, condition: Any, event: Event, index: Any = 0) -> Any:
        self._events.append(event)
        if event.kind in _DOUBTS:
            is_first = tirx.all(condition, tirx.EQ(self._get(event.kind), tirx.const(0, "int64")))
            return tirx.IfThenElse(is_first, self._set(event.kind, len(self._events)), None)
        noted = [self._set("stop", len(self._events)), self._set("index", index)]
        return tirx.IfThenElse(condition, _sequence([*noted, tirx.Return(tirx.const(0, "int32"))]), None)

    def _get(self, key: Any) -> Any:
        return tirx.BufferLoad(self._report, [self.slots[key]])

    def _set(self, key: Any, value: Any) -> Any:
        return tirx.BufferStore(self._report, tirx.Cast("int64", value), [self.slots[key]])

    def _add(self, key: Any, count: int) -> Any:
        return self._set(key, self._get(key) + count)


def _lane_variables(loop: tirx.For) -> Iterator[tirx.BufferStore]:
    """TVM gives a variable that is made inside a vectorized loop only one lane, and does not warn."""
    is_vectorized = loop.kind == tirx.ForKind.VECTORIZED
    inside = [node.buffer for node in find_all(loop, tirx.AllocBuffer)] if is_vectorized else []
    for store in find_all(loop, tirx.BufferStore) if inside else ():
        value, place = (
            any(map(loop.loop_var.same_as, find_all(part, tirx.Var))) for part in (store.value, store.indices)
        )
        if value and not place and any(map(store.buffer.same_as, inside)):
            yield store


def _line(statement: Any) -> int:
    return int(getattr(span_of(statement), "line", 0))


def _operator(node: Any) -> str:
    return str(getattr(node.op, "name", "")) if isinstance(node, tvm.ir.Call) else ""


def _lanes(value: Any) -> int:
    return int(tvm.DataType(str(value.ty.dtype)).lanes)


def _scalars(index: Any) -> list[Any]:
    """Enough of a vector's lanes to tell whether all of them are in bounds."""
    if isinstance(index, tirx.Ramp):
        return [index.base, index.base + index.stride * (_lanes(index) - 1)]
    return [index] if _lanes(index) == 1 else [tirx.Shuffle([index], [n]) for n in range(_lanes(index))]


def _is_float(buffer: Any) -> bool:
    return str(buffer.ty.dtype) == "float32"


def _bytes(buffer: Any) -> Any:
    each = tirx.const(tvm.DataType(str(buffer.ty.dtype)).itemsize, "int64")
    return prod((size.astype("int64") for size in buffer.ty.shape), start=each)


def _filled(buffer: Any, value: Any) -> Any:
    indices = [tirx.Var("fill", size.ty) for size in buffer.ty.shape]
    fill = tirx.BufferStore(buffer, value, indices)
    for index, size in zip(indices[::-1], list(buffer.ty.shape)[::-1], strict=True):
        fill = tirx.For(index, 0, size, tirx.ForKind.SERIAL, fill)
    return fill


def _sequence(parts: Iterable[Any]) -> Any:
    flat = [inner for part in parts for inner in (part.seq if isinstance(part, tirx.SeqStmt) else [part])]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(0)
