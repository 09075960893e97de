"""Finds nodes in TVM's IR, and reads a PrimFunc as a `Kernel`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from course_utils.ir.index import Index, Op, is_known, variables
from course_utils.ir.loops import Access, Axis, Block, Buffer, Kernel, Loop, LoopKind, Shape


def span_of(statement: tirx.Stmt) -> Any:
    """Gives a statement's place in the source, if any. For one from a `T.inline`, that is the call."""
    span = statement.span
    while isinstance(span, tvm.ir.SequentialSpan):
        span = span.spans[0]
    return span


def find_all(root: Any, *kinds: type) -> list[Any]:
    """Every occurrence of a node of these kinds, children before their parents."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kinds, found.append))
    return found


_BINARY = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.FloorDiv: "//",
    tirx.Div: "//",
    tirx.FloorMod: "%",
    tirx.Mod: "%",
    tirx.Min: "min",
    tirx.Max: "max",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.And: "and",
    tirx.Or: "or",
}
_TYPED = re.compile(r"T\.int64\((-?\d+)\)")
_LOOP_KINDS: dict[int, LoopKind] = {0: "serial", 1: "parallel", 2: "vectorized", 3: "unrolled", 4: "thread"}
#: `T.launch_thread` and TVM's lowering write a bound loop as one of these attributes.
_LAUNCHES = ("thread_extent", "virtual_thread")


def _callee(call: Any) -> str:
    return str(getattr(call.op, "name", ""))


class Names:
    """Gives each variable its own name: TVM lets any number of them share one."""

    def __init__(self) -> None:
        self._by_var: dict[Any, str] = {}
        self._taken: set[str] = set()

    def fresh(self, hint: str) -> str:
        name, number = hint, 0
        while name in self._taken:
            number += 1
            name = f"{hint}_{number}"
        self._taken.add(name)
        return name

    def __call__(self, var: Any) -> str:
        key = var.__chandle__()
        if key not in self._by_var:
            self._by_var[key] = self.fresh(str(var.name) or "v")
        return self._by_var[key]


def read_shape(dims: Any) -> Shape:
    return tuple(
        int(dim) if isinstance(dim, int | tirx.IntImm) else _TYPED.sub(r"\1", str(dim)) for dim in dims
    )


def read_index(expr: Any, variable: Callable[[Any], Index]) -> Index:
    """Reads an integer expression. `variable` gives what stands for each of its variables."""
    read = partial(read_index, variable=variable)
    if isinstance(expr, int | tirx.IntImm):
        return int(expr)
    if isinstance(expr, tvm.ir.Var):
        return variable(expr)
    if type(expr) in _BINARY:
        return Op(_BINARY[type(expr)], (read(expr.a), read(expr.b)))
    if isinstance(expr, tirx.Cast):
        return read(expr.value)
    if isinstance(expr, tirx.Ramp):
        return read(expr.base)
    if isinstance(expr, tirx.Not):
        return Op("not", (read(expr.a),))
    if isinstance(expr, tirx.Select):
        return Op("select", tuple(map(read, (expr.condition, expr.true_value, expr.false_value))))
    return Op("?")


def is_buffer(var: Any) -> bool:
    return isinstance(var.ty, tirx.BufferType)


def read_kernel(name: str, func: tirx.PrimFunc) -> Kernel:
    reader = _Reader()
    for param in filter(is_buffer, func.params):
        reader.buffer(param, is_param=True)
    body = reader.statement(func.body)
    if len(body) == 1 and isinstance(body[0], Block) and body[0].name == "root":
        root = body[0]
        body = root.body + ((replace(root, name="", body=()),) if root.writes else ())
    return Kernel(name, tuple(reader.buffers.values()), body)


def _constant(expr: Any) -> int | None:
    return int(expr) if isinstance(expr, tirx.IntImm) else None


def _thread(binding: Any) -> str:
    return str(binding.thread_tag) if isinstance(binding, tirx.IterVar) else ""


class _Reader:
    def __init__(self) -> None:
        self.names = Names()
        self.buffer_names = Names()
        self.buffers: dict[str, Buffer] = {}
        self.conditions = 0  #: How many the current statement is under.

    def buffer(self, var: Any, is_param: bool = False) -> str:
        name = self.buffer_names(var)
        if name not in self.buffers:
            ty = var.ty
            scope = str(ty.storage_scope) or "global"
            self.buffers[name] = Buffer(name, read_shape(ty.shape), str(ty.dtype), scope, is_param)
        return name

    def index(self, expr: Any) -> Index:
        return read_index(expr, self.names)

    def access(self, var: Any, indices: Any, guard: Index) -> Access:
        place = tuple(map(self.index, indices))
        access = Access(self.buffer(var), place, conditional=guard != 1, guard=guard)
        if len(indices) and isinstance(ramp := indices[-1], tirx.Ramp):
            return replace(access, lanes=_constant(ramp.lanes) or 1, stride=_constant(ramp.stride) or 0)
        return access

    def statement(self, stmt: Any) -> tuple[Loop | Block, ...]:
        if isinstance(stmt, tirx.For):
            var, extent = self.names(stmt.loop_var), _constant(stmt.extent)
            kind, thread = _LOOP_KINDS[int(stmt.kind)], _thread(stmt.thread_binding)
            return (Loop(var, extent, kind, self.statement(stmt.body), self.index(stmt.min), thread),)
        if isinstance(stmt, tirx.AttrStmt) and stmt.attr_key in _LAUNCHES and _thread(stmt.node):
            var, extent = self.names(stmt.node.var), _constant(stmt.value)
            return (Loop(var, extent, "thread", self.statement(stmt.body), thread=_thread(stmt.node)),)
        if isinstance(stmt, s_tir.SBlockRealize):
            return (self.block(stmt),)
        if isinstance(stmt, tirx.SeqStmt):
            return tuple(node for part in stmt.seq for node in self.statement(part))
        if isinstance(stmt, tirx.IfThenElse | tirx.While):
            parts = [stmt.body] if isinstance(stmt, tirx.While) else [stmt.then_case, stmt.else_case]
            self.conditions += 1
            nodes = tuple(node for part in parts for node in self.statement(part))
            self.conditions -= 1
            return nodes
        if isinstance(stmt, tirx.Break | tirx.Continue | tirx.Return):
            self.conditions += 1  # Whatever follows may be skipped.
        if isinstance(stmt, tirx.AttrStmt):
            return self.statement(stmt.body)
        if isinstance(stmt, tirx.BufferStore | tirx.Evaluate | tirx.Bind):
            return (self.bare(stmt),)
        return ()

    def loads(self, value: Any, guard: Index) -> list[Access]:
        """Lists a value's loads, each with its condition. TVM compiles a `Select` of loads as a branch."""
        found: list[Access] = []

        def visit(node: Any) -> Any:
            if isinstance(node, tvm.ir.TensorLoad):
                found.extend(self.loads(node.indices, guard))
                if isinstance(node.source, tvm.ir.Var) and is_buffer(node.source):
                    found.append(self.access(node.source, node.indices, guard))
                return tvm_ffi.WalkResult.SKIP
            if isinstance(node, tirx.Select):
                condition, yes, no = node.condition, node.true_value, node.false_value
            elif "if_then_else" in _callee(node):
                condition, yes, no = node.args
            else:
                return tvm_ffi.WalkResult.ADVANCE
            # `and` and `or` may skip a load in the condition itself.
            test = self.index(condition)
            for part, when in ((condition, Op("?")), (yes, test), (no, Op("not", (test,)))):
                both = Op("and", (guard, when))
                found.extend(self.loads(part, both if is_known(both, variables(both)) else Op("?")))
            return tvm_ffi.WalkResult.SKIP

        tvm_ffi.structural_walk(value, ((tvm.ir.TensorLoad, tvm.ir.Call, tirx.Select), visit), order="pre")
        return found

    def bare(self, stmt: Any) -> Block:
        calls = tuple(map(_callee, find_all(stmt.value, tvm.ir.Call)))
        guard = Op("?") if self.conditions else 1
        reads = tuple(self.loads(stmt.value, guard))
        is_store = isinstance(stmt, tirx.BufferStore)
        writes = (self.access(stmt.buffer, stmt.indices, guard),) if is_store else ()
        return Block("", reads=reads, writes=writes, calls=calls, line=int(getattr(span_of(stmt), "line", 0)))

    def block(self, realize: Any) -> Block:
        block = realize.block
        for var in block.alloc_buffers:
            self.buffer(var)
        axes = tuple(
            Axis(
                self.names(axis.var),
                _constant(axis.dom.extent),
                "spatial" if axis.iter_type == 0 else "reduce" if axis.iter_type == 2 else "opaque",
                self.index(value),
            )
            for axis, value in zip(block.iter_vars, realize.iter_values, strict=True)
        )
        inside = self.statement(block.body)
        own = [node for node in inside if isinstance(node, Block) and not node.name]
        where = self.index(realize.predicate)
        return Block(
            name=str(block.name_hint) or "block",
            axes=axes,
            reads=tuple(dict.fromkeys(access for node in own for access in node.reads)),
            writes=tuple(dict.fromkeys(access for node in own for access in node.writes)),
            has_init=block.init is not None,
            where=None if where == 1 else where,
            calls=tuple(dict.fromkeys(call for node in own for call in node.calls)),
            body=tuple(node for node in inside if isinstance(node, Loop) or node.name),
            line=own[-1].line if own else 0,
        )
