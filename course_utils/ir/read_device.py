"""A PrimFunc after the pass `SplitHostDevice` -> `Code`."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from course_utils.ir.device_code import (
    Apply,
    Barrier,
    Body,
    Code,
    Expr,
    For,
    If,
    Leave,
    Let,
    Load,
    Memory,
    Start,
    Store,
    Unsupported,
    While,
)
from course_utils.ir.read_kernel import Names, find_all, is_buffer, span_of

Shapes = Mapping[str, tuple[int, ...]]

_DTYPES = {"bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64"}
_DTYPES |= {"uint8", "uint16", "uint32"}
_SCOPES: dict[str, Any] = {"global": "global", "shared": "shared", "shared.dyn": "shared", "local": "local"}
_EXITS: dict[str, Any] = {"break_loop": "break", "continue_loop": "continue", "thread_return": "return"}
_OPERANDS = {
    "Not": ("a",),
    "BitwiseNot": ("a",),
    "Cast": ("value",),
    "Broadcast": ("value", "lanes"),
    "Ramp": ("base", "stride", "lanes"),
    "Select": ("condition", "true_value", "false_value"),
}


def read_code(name: str, func: tirx.PrimFunc, shapes: Shapes) -> Code:
    """`shapes` is what `unflattened_shapes` found earlier in the lowering. Raises `Unsupported`."""
    reader = DeviceReader(shapes)
    for param in filter(is_buffer, func.params):
        reader.declare(param, param, tuple(map(reader.expression, param.ty.shape)))
    body = reader.statement(func.body)
    params = tuple(reader.memories.get(param.__chandle__()) or reader.names(param) for param in func.params)
    return Code(name, params, tuple(reader.allocated), body)


def unflattened_shapes(func: tirx.PrimFunc) -> Shapes:
    """Each buffer's shape by its name, with the padding that its strides imply."""
    shapes = {}
    for var in filter(is_buffer, find_all(func, tvm.ir.Var)):
        if all(isinstance(size, tirx.IntImm) for size in (*var.ty.shape, *var.ty.strides)):
            shape, strides = tuple(map(int, var.ty.shape)), tuple(map(int, var.ty.strides))
            padded = [outer // max(inner, 1) for outer, inner in zip(strides, strides[1:], strict=False)]
            shapes[str(var.name)] = (shape[0], *padded) if padded else shape
    return shapes


def _lane_type(dtype: Any) -> tuple[str, int]:
    name, _, lanes = str(dtype).partition("x")
    if name not in _DTYPES:
        raise Unsupported(f"the type `{dtype}`")
    return name, int(lanes or 1)


def _op_name(call: Any) -> str:
    return str(call.op.name).rpartition(".")[2] if isinstance(call.op, tvm.ir.Op) else str(call.op.name_hint)


class DeviceReader:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.names, self.memory_names = Names(), Names()
        self.memories: dict[int, Memory] = {}  #: By the handle of each of their pointers and views.
        self.allocated: list[Memory] = []
        self.known: dict[int, Expr] = {}  #: Variables that stand for a thread's number or an expression.

    def declare(self, var: Any, key: Any, shape: tuple[Expr, ...] | None = None) -> Memory:
        scope = str(var.ty.storage_scope) or "global"
        if scope not in _SCOPES:
            raise Unsupported(f"memory of the scope `{scope}`")
        dtype, lanes = _lane_type(var.ty.dtype)
        if shape is None:
            shape = tuple(map(self.expression, var.ty.shape)) + ((lanes,) if lanes > 1 else ())
            earlier = self.shapes.get(str(var.name))
            if earlier and all(type(size) is int for size in shape) and prod(earlier) == prod(shape):  # type: ignore[arg-type]
                shape = earlier
        memory = Memory(self.memory_names.fresh(str(var.name)), _SCOPES[scope], dtype, shape)
        self.memories[key.__chandle__()] = memory
        return memory

    def pointed_at(self, pointer: Any) -> Memory | None:
        is_data = isinstance(pointer, tvm.ir.Call) and _op_name(pointer) == "buffer_data"
        return self.memories.get((pointer.args[0] if is_data else pointer).__chandle__())

    def element(self, var: Any, indices: Any) -> tuple[Memory, Expr]:
        memory = self.memories.get(var.__chandle__())
        dtype, lanes = _lane_type(var.ty.dtype)
        if memory is None or len(indices) != 1 or dtype != memory.dtype:
            raise Unsupported(f"`{var.name}` as a view of other memory")
        index = self.expression(indices[0])
        if (offset := self.expression(var.ty.elem_offset)) != 0:
            index = Apply("Add", (index, offset), "int32")
        if lanes > 1:
            index = Apply("Ramp", (Apply("Mul", (index, lanes), "int32"), 1, lanes), "int32")
        return memory, index

    def expression(self, expr: Any) -> Expr:
        kind = type(expr).__name__
        if kind == "Var":
            return self.known[key] if (key := expr.__chandle__()) in self.known else self.names(expr)
        if kind == "StringImm" or not hasattr(expr.ty, "dtype"):
            raise Unsupported(f"`{expr!s:.60}`")
        dtype, _ = _lane_type(expr.ty.dtype)
        if kind == "IntImm":
            return np.bool_(expr.value) if dtype == "bool" else int(expr.value)
        if kind == "FloatImm":
            return np.dtype(dtype).type(expr.value)
        if kind == "TensorLoad":
            return Load(*self.element(expr.source, expr.indices))
        if kind == "Let":
            self.known[expr.var.__chandle__()] = self.expression(expr.value)
            return self.expression(expr.body)
        if kind == "Call":
            if any(isinstance(arg, tvm.ir.StringImm) or self.pointed_at(arg) for arg in expr.args):
                raise Unsupported(f"`T.{_op_name(expr)}`")
            return Apply(_op_name(expr), tuple(map(self.expression, expr.args)), dtype)
        operands = _OPERANDS.get(kind, ("a", "b"))
        if not hasattr(expr, operands[0]):
            raise Unsupported(f"`T.{kind}`")
        return Apply(kind, tuple(self.expression(getattr(expr, name)) for name in operands), dtype)

    def statement(self, stmt: Any) -> Body:
        if stmt is None:
            return ()
        kind, line = type(stmt).__name__, int(getattr(span_of(stmt), "line", 0))
        match kind:
            case "SeqStmt":
                return tuple(node for part in stmt.seq for node in self.statement(part))
            case "AttrStmt":
                if stmt.attr_key == "thread_extent":
                    self.known[stmt.node.var.__chandle__()] = self.axis(str(stmt.node.thread_tag))
                return self.statement(stmt.body)
            case "AllocBuffer":
                self.allocated.append(self.declare(stmt.buffer, stmt.buffer))
                return ()
            case "DeclBuffer":
                memory = self.pointed_at(stmt.data) or self.declare(stmt.buffer, stmt.data)
                self.memories[stmt.buffer.__chandle__()] = memory
                return ()
            case "Bind":
                return (Let(self.names(stmt.var), self.expression(stmt.value), line),)
            case "BufferStore":
                return (Store(*self.element(stmt.buffer, stmt.indices), self.expression(stmt.value), line),)
            case "IfThenElse":
                condition = self.expression(stmt.condition)
                return (If(condition, self.statement(stmt.then_case), self.statement(stmt.else_case), line),)
            case "For" if stmt.step is None or self.expression(stmt.step) == 1:
                start, extent = self.expression(stmt.min), self.expression(stmt.extent)
                return (For(self.names(stmt.loop_var), start, extent, self.statement(stmt.body), line),)
            case "While":
                return (While(self.expression(stmt.condition), self.statement(stmt.body), line),)
            case "Break" | "Continue" | "Return":
                return (Leave(kind.lower(), line),)  # type: ignore[arg-type]
            case "Evaluate":
                return self.effect(stmt.value, line) if isinstance(stmt.value, tvm.ir.Call) else ()
        raise Unsupported(f"a statement of the kind `{kind}`")

    @staticmethod
    def axis(tag: str) -> str:
        if tag[:-1] not in ("blockIdx.", "threadIdx.") or tag[-1] not in "xyz":
            raise Unsupported(f"the thread axis `{tag}`")
        return tag

    def effect(self, call: Any, line: int) -> Body:
        name = _op_name(call)
        if name == "tvm_storage_sync" and str(call.args[0].value).startswith("shared"):
            return (Barrier(line),)
        if name in _EXITS:
            return (Leave(_EXITS[name], line),)
        if name != "call_ffi_kernel":
            raise Unsupported(f"`T.{name}`")
        tags = list(map(str, call.attrs.launch_params))
        kernel, *args = call.args
        values = [self.pointed_at(arg) or self.expression(arg) for arg in args[: len(args) - len(tags)]]
        extents = zip(tags, map(self.expression, args[len(values) :]), strict=True)
        axes = tuple((tag, extent) for tag, extent in extents if "Idx." in tag)
        return (Start(str(kernel.value), tuple(values), axes, line),)
