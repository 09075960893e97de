"""Relax function -> `Graph`."""

from collections.abc import Mapping
from math import prod
from typing import Any

import tvm
from tvm import relax

from course_utils.ir.loops import Shape
from course_utils.ir.outline import Graph, Node, NodeKind
from course_utils.ir.read_kernel import Names, read_shape


def tensor_type(ty: Any) -> tuple[Shape | None, str]:
    """A type's shape and dtype, as far as they are known."""
    if not isinstance(ty, relax.TensorType):
        return None, ""
    shape = read_shape(ty.shape.values) if isinstance(ty.shape, relax.ShapeExpr) else None
    return shape, str(ty.dtype or "")


def _sizes(ty: Any) -> tuple[int, ...]:
    if isinstance(ty, tvm.ir.TupleType):
        return tuple(size for field in ty.fields for size in _sizes(field))
    shape, dtype = tensor_type(ty)
    numbers = [size for size in shape or () if isinstance(size, int)]
    if shape is None or len(numbers) < len(shape) or not dtype:
        return ()
    return (prod(numbers) * tvm.DataType(dtype).itemsize,)


def bindings(func: relax.Function) -> list[Any]:
    return [binding for block in func.body.blocks for binding in block.bindings]


def read_graph(name: str, func: relax.Function, functions: Mapping[str, Any]) -> Graph:
    reader = GraphReader(functions)
    for param in func.params:
        reader.operands(param, is_param=True)
    for binding in bindings(func):
        reader.bind(binding.var, binding.value)
    outputs = reader.operands(func.body.body)
    attrs = {str(key): str(value) for key, value in (func.attrs or {}).items()}
    return Graph(name, tuple(reader.nodes.values()), outputs, attrs)


def _attributes(attrs: Any) -> dict[str, str]:
    info = getattr(type(attrs), "__tvm_ffi_type_info__", None)
    return {field.name: str(getattr(attrs, field.name)) for field in info.fields} if info else {}


class GraphReader:
    """Takes bindings one at a time, so it can also follow a function that is still being built."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = dict(functions)
        self.names = Names()
        self.nodes: dict[str, Node] = {}

    def operands(self, expr: Any, is_param: bool = False) -> tuple[str, ...]:
        if isinstance(expr, tvm.ir.Var):
            name = self.names(expr)
            # A symbolic size that is handed to a kernel comes from a shape, not from the caller.
            is_size = tvm.ir.is_prim_var(expr) and not is_param
            if name not in self.nodes and name not in self.functions and not is_size:
                self._add(name, "input", expr)
            return (name,) if name in self.nodes else ()
        if isinstance(expr, tvm.ir.GenericConst):
            return (self._add(self.names.fresh("const"), "const", expr),)
        if isinstance(expr, tvm.ir.Tuple):
            return tuple(name for field in expr.fields for name in self.operands(field))
        if isinstance(expr, tvm.ir.TupleGetItem):
            return self.operands(expr.tuple_value)
        if isinstance(expr, relax.If):
            free = [
                var
                for side in (expr.true_branch, expr.false_branch)
                for var in relax.analysis.free_vars(side)
            ]
            return tuple(name for part in (expr.cond, *free) for name in self.operands(part))
        return ()

    def bind(self, var: Any, value: Any) -> str:
        name = self.names(var)
        if isinstance(value, relax.Function | relax.ExternFunc):
            self.functions[name] = value
        elif isinstance(value, tvm.ir.Call):
            kind, callee, backend = self._callee(value)
            inputs = tuple(operand for arg in value.args for operand in self.operands(arg))
            self._add(
                name, kind, var, callee=callee, inputs=inputs, backend=backend, attrs=_attributes(value.attrs)
            )
        else:
            self._add(name, "alias", var, inputs=self.operands(value))
        return name

    def _add(self, name: str, kind: NodeKind, expr: Any, **fields: Any) -> str:
        shape, dtype = tensor_type(expr.ty)
        self.nodes[name] = Node(name, kind, shape=shape, dtype=dtype, sizes=_sizes(expr.ty), **fields)
        return name

    def _callee(self, call: Any) -> tuple[NodeKind, str, str]:
        target, is_kernel = call.op, False
        if isinstance(target, tvm.ir.Op):
            if not target.name.startswith("relax.call_") or not call.args:
                return "op", str(target.name), ""
            target, is_kernel = call.args[0], target.name.startswith("relax.call_tir")
        name = ""
        if isinstance(target, tvm.ir.GlobalVar | tvm.ir.Var):
            name = self.names(target) if isinstance(target, tvm.ir.Var) else str(target.name_hint)
            target = self.functions.get(name)
        if isinstance(target, relax.ExternFunc):
            return "extern", str(target.global_symbol), ""
        if isinstance(target, relax.Function):
            attrs = target.attrs or {}
            return "function", str(attrs.get("Composite", name)), str(attrs.get("Codegen", ""))
        return ("kernel" if is_kernel or target is not None else "function"), name, ""
