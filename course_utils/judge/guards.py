"""Finds out whether a module needs the guards that TVM compiles into its kernels.

TVM opens each kernel with assertions on every argument's type, shape and layout. For a small kernel they are
most of the code, and most of the time that LLVM takes. They are left out only where none of them can fail.
"""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relax, tirx

from course_utils.ir.read_graph import tensor_type
from course_utils.ir.read_kernel import find_all, is_buffer, read_shape
from course_utils.ir.read_module import functions_of

#: The shape and dtype of each argument.
Signature = list[tuple[Any, str]]
_ALIGNMENT = 64  # Of every tensor that TVM allocates.


def signature(func: tirx.PrimFunc) -> Signature | None:
    """The shapes and types of fresh, compact tensors that must pass a kernel's assertions, if any must."""
    # The learner's own assertions would go too, as would the guards of a kernel that this one calls.
    nodes = find_all(func.body, tirx.AssertStmt, tvm.ir.GlobalVar)
    if nodes or "target" in (func.attrs or {}) or not all(map(_is_plain, func.params)):
        return None
    return [(read_shape(param.ty.shape), str(param.ty.dtype)) for param in func.params]


def _is_plain(param: Any) -> bool:
    ty = param.ty
    return (
        is_buffer(param)
        and all(isinstance(size, int) and size > 0 for size in read_shape(ty.shape))
        and not ty.strides
        and ty.layout is None
        and read_shape([ty.elem_offset]) == (0,)
        and ty.data_alignment <= _ALIGNMENT
    )


def arrays_fit(func: tirx.PrimFunc, inputs: Sequence[Any]) -> bool:
    """Whether a kernel accepts these as its first arguments, with the others made as it declares them."""
    wanted = signature(func)
    return wanted is not None and wanted[: len(inputs)] == [(tuple(x.shape), str(x.dtype)) for x in inputs]


def calls_fit(lowered: tvm.IRModule) -> bool:
    """Whether each kernel gets just what it declares, in a module that has been through Relax's pipeline.

    It goes by the values' types, which are certain only if nothing outside the module makes a value.
    """
    functions = functions_of(lowered)
    kernels = {name: signature(func) for name, func in functions.items() if isinstance(func, tirx.PrimFunc)}
    graphs = [func for name, func in functions.items() if name not in kernels]
    fitting = [
        call
        for graph in graphs
        for call in find_all(graph, tvm.ir.Call)
        if isinstance(call.op, tvm.ir.GlobalVar)
        and kernels.get(str(call.op.name_hint)) == [tensor_type(argument.ty) for argument in call.args]
    ]
    # Any other mention passes a function on, to be called with who knows what.
    return len(fitting) == sum(len(find_all(graph, tvm.ir.GlobalVar)) for graph in graphs)


def build(module: tvm.IRModule, target: tvm.target.Target, guarded: bool) -> Any:
    """Compiles kernels, or what `lower` gives, with or without TVM's assertions."""
    with tvm.transform.PassContext(config={"tirx.disable_assert": not guarded}):
        return tvm.compile(module, target, relax_pipeline=None)


def lower(module: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    """The first half of `tvm.compile` for a CPU."""
    with target:
        return relax.get_pipeline("default")(module)
