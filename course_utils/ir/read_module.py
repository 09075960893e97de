"""IRModule -> `Outline`."""

import re
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx

from course_utils.ir.outline import Outline
from course_utils.ir.read_graph import read_graph
from course_utils.ir.read_kernel import find_all, read_kernel

# Operators and pragmas through which compiled code reaches anything but its own module.
_WAY_OUT = re.compile(
    r"tirx\..*(call|packed|anylist|tvm_struct|tvm_stack|tvm_static|trace)"
    r"|relax\.(print|assert_op|call_py_func|call_builtin|vm\.|memory\.|builtin\.alloc)"
    r"|pragma_import"
)


def as_module(obj: Any) -> tvm.IRModule:
    """The module of a Schedule, a function or a module."""
    if isinstance(obj, s_tir.Schedule):
        return obj.mod
    if isinstance(obj, tvm.IRModule):
        return obj
    if isinstance(obj, tirx.PrimFunc | relax.Function):
        return tvm.IRModule({"main": obj.with_attr("global_symbol", "main")})
    raise TypeError(f"expected an IRModule, a PrimFunc or a Schedule, not {type(obj).__name__}")


def functions_of(mod: tvm.IRModule) -> dict[str, Any]:
    return dict(sorted((str(var.name_hint), func) for var, func in mod.functions.items()))


def outline(obj: Any) -> Outline:
    mod = as_module(obj)
    functions = functions_of(mod)
    graphs = {
        name: read_graph(name, func, functions)
        for name, func in functions.items()
        if isinstance(func, relax.Function)
    }
    kernels = {
        name: read_kernel(name, func) for name, func in functions.items() if isinstance(func, tirx.PrimFunc)
    }
    entry = "main" if "main" in functions else next(iter(functions)) if len(functions) == 1 else ""
    return Outline(graphs, kernels, entry, extern_names(mod), _outside_calls(mod), _ill_formed(mod))


def extern_names(mod: tvm.IRModule) -> tuple[str, ...]:
    graphs = [func for func in mod.functions.values() if not isinstance(func, tirx.PrimFunc)]
    externs = [node for func in graphs for node in find_all(func, relax.ExternFunc)]
    return tuple(sorted({str(node.global_symbol) for node in externs}))


def _outside_calls(mod: tvm.IRModule) -> tuple[str, ...]:
    seen: set[str] = set()
    callbacks = [
        (tvm.ir.Call, lambda node: seen.add(str(node.op.name) if isinstance(node.op, tvm.ir.Op) else "")),
        (tirx.AttrStmt, lambda node: seen.add(str(node.attr_key))),
        ((tirx.For, s_tir.SBlock), lambda node: seen.update(map(str, node.annotations or ()))),
    ]
    for func in mod.functions.values():
        tvm_ffi.structural_walk(func, callbacks)
    found = set(filter(_WAY_OUT.match, seen))
    if mod.attrs is not None and mod.attrs.get("external_mods"):
        found.add("external_mods")
    return tuple(sorted(found))


def _ill_formed(mod: tvm.IRModule) -> str:
    try:
        if any(isinstance(func, relax.Function) for func in mod.functions.values()):
            relax.analysis.well_formed(mod)
    except Exception as error:  # TVM raises several types for this.
        return str(error)
    return ""


def upstream(tensors: list[te.Tensor]) -> list[te.Tensor]:
    """Lists these tensor expressions and all that they are computed from, producers first."""
    found: dict[int, te.Tensor] = {}

    def visit(tensor: te.Tensor) -> None:
        key = tensor.op.__chandle__()
        if key not in found:
            for source in getattr(tensor.op, "input_tensors", ()):
                visit(source)
            found[key] = tensor

    for tensor in tensors:
        visit(tensor)
    return list(found.values())
