"""`toy`, a backend with an accelerator's habits: a few operators, and only shapes that it knows in advance.

Importing this module registers it with TVM. `RunCodegen` then hands it each function that is marked
`Codegen: "toy"`; it turns that region into PyTorch calls, and registers them under the region's symbol.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import tvm
import tvm_ffi
from tvm import relax, tirx

__all__ = ["OPERATORS", "DynamicShapeError", "UnsupportedError", "run_codegen"]

NAME = "toy"


class DynamicShapeError(ValueError):
    """A region holds a tensor whose size is not known until it runs."""


class UnsupportedError(ValueError):
    """A region holds something that the backend has no kernel for."""


def _ints(values: Sequence[Any]) -> list[int]:
    return [int(value) for value in values]


def _padded(x: torch.Tensor, attrs: Any, value: float) -> torch.Tensor:
    top, left, bottom, right = _ints(attrs.padding)
    return F.pad(x, (left, right, top, bottom), value=value)


def _widened(call: Any, *operands: torch.Tensor) -> list[torch.Tensor]:
    """PyTorch sums in its operands' type, and has no `out_dtype`."""
    return [operand.to(getattr(torch, str(call.ty.dtype))) for operand in operands]


def _conv2d(call: Any, *operands: torch.Tensor) -> torch.Tensor:
    attrs, (x, weight) = call.attrs, _widened(call, *operands)
    strides, dilation = _ints(attrs.strides), _ints(attrs.dilation)
    return F.conv2d(_padded(x, attrs, 0), weight, None, strides, 0, dilation, int(attrs.groups))


def _max_pool2d(call: Any, x: torch.Tensor) -> torch.Tensor:
    attrs, (rows, columns) = call.attrs, _ints(call.ty.shape)[2:]
    size, strides, dilation = _ints(attrs.pool_size), _ints(attrs.strides), _ints(attrs.dilation)
    padded = _padded(x, attrs, -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
    # `ceil_mode` adds no window that starts in the padding, which PyTorch here takes for a part of the image.
    return F.max_pool2d(padded, size, strides, 0, dilation, bool(attrs.ceil_mode))[..., :rows, :columns]


#: Each operator's number of arguments, and its kernel, which takes the call itself first.
_KERNELS: dict[str, tuple[int, Callable[..., torch.Tensor]]] = {
    "relax.nn.conv2d": (2, _conv2d),
    "relax.nn.max_pool2d": (1, _max_pool2d),
    "relax.nn.relu": (1, lambda _, x: x.relu()),
    "relax.nn.softmax": (1, lambda call, x: x.softmax(int(call.attrs.axis))),
    "relax.matmul": (2, lambda call, a, b: torch.matmul(*_widened(call, a, b))),
    "relax.add": (2, lambda _, a, b: a + b),
    "relax.multiply": (2, lambda _, a, b: a * b),
    "relax.reshape": (2, lambda _, x, shape: x.reshape(shape)),
}
_LAYOUTS = {"layout": "NCHW", "data_layout": "NCHW", "out_layout": "NCHW", "kernel_layout": "OIHW"}

#: The operators that the backend has, each with its number of arguments.
OPERATORS = {name: count for name, (count, _) in _KERNELS.items()}


def _bindings(func: relax.Function) -> list[Any]:
    return [binding for block in func.body.blocks for binding in block.bindings]


def _definitions(func: relax.Function) -> Iterator[tuple[Any, Any]]:
    """Yields each variable and its value (None for a parameter), those of inner functions too."""
    yield from ((param, None) for param in func.params)
    for binding in _bindings(func):
        if isinstance(binding.value, relax.Function):
            yield from _definitions(binding.value)
        else:
            yield binding.var, binding.value


def _refuse_operator(var: Any, call: Any) -> None:
    name = call.op.name
    if name not in _KERNELS:
        raise UnsupportedError(
            f"The backend `{NAME}` has no `{name}`, which a region uses to make `{var.name}`. "
            "No pattern may match an operator that has to stay on the host."
        )
    for field, wanted in _LAYOUTS.items():
        if (found := getattr(call.attrs, field, wanted)) != wanted:
            raise UnsupportedError(f"The backend `{NAME}` has `{name}` only for {wanted}, not for {found}.")


def dynamic_shape(value: Any) -> str:
    """Words a tensor's shape if the backend would refuse it. For any other value the text is empty."""
    if not isinstance(value.ty, relax.TensorType):
        return ""
    if not isinstance(shape := value.ty.shape, relax.ShapeExpr):
        return "an unknown shape"
    if all(isinstance(size, int | tirx.IntImm) for size in shape.values):
        return ""
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", f"shape ({', '.join(map(str, shape.values))})")


def _refuse_shape(var: Any) -> None:
    if found := dynamic_shape(var):
        raise DynamicShapeError(
            f"The backend `{NAME}` takes only static shapes, and the tensor `{var.name}` has {found}. "
            "Make that shape static first, or keep the calls that read or make it on the host."
        )


def _inspect(region: relax.Function) -> None:
    for var, value in _definitions(region):
        if isinstance(value, tvm.ir.Call) and isinstance(value.op, tvm.ir.Op):
            _refuse_operator(var, value)
        _refuse_shape(var)


Values = dict[Any, Any]


def _translate(expr: Any) -> Callable[[Values], Any]:
    """Gives a function that works `expr` out from the variables' values. Weights are copied once, here."""
    if isinstance(expr, tvm.ir.Var):
        return lambda values: values[expr]
    if isinstance(expr, tvm.ir.GenericConst):
        weight = torch.from_numpy(expr.value.numpy())
        return lambda _: weight
    if isinstance(expr, relax.ShapeExpr):
        return lambda _: _ints(expr.values)
    if isinstance(expr, tvm.ir.Tuple):
        fields = [_translate(field) for field in expr.fields]
        return lambda values: tuple(field(values) for field in fields)
    if isinstance(expr, tvm.ir.TupleGetItem):
        whole = _translate(expr.tuple_value)
        return lambda values: whole(values)[expr.index]
    if isinstance(expr, relax.Function):
        function = _function(expr)
        return lambda _: function
    if not isinstance(expr, tvm.ir.Call):
        raise UnsupportedError(f"The backend `{NAME}` can't run a `{type(expr).__name__}`.")
    args = [_translate(arg) for arg in expr.args]
    if isinstance(expr.op, tvm.ir.Op):
        kernel = _KERNELS[expr.op.name][1]
        return lambda values: kernel(expr, *(arg(values) for arg in args))
    callee = _translate(expr.op)
    return lambda values: callee(values)(*(arg(values) for arg in args))


def _function(func: relax.Function) -> Callable[..., Any]:
    steps = [(binding.var, _translate(binding.value)) for binding in _bindings(func)]
    params, result = list(func.params), _translate(func.body.body)

    def call(*args: Any) -> Any:
        values = dict(zip(params, args, strict=True))
        for var, step in steps:
            values[var] = step(values)
        return result(values)

    return call


def _destination_passing(region: relax.Function) -> Callable[..., None]:
    function, count = _function(region), len(region.params)

    def call(*args: Any) -> None:
        tensors = [torch.from_dlpack(arg) for arg in args]
        results = function(*tensors[:count])
        for out, result in zip(
            tensors[count:], results if isinstance(results, tuple) else [results], strict=True
        ):
            out.copy_(result)

    return call


@tvm.register_global_func(f"relax.ext.{NAME}", override=True)
def _generate(regions: Sequence[relax.Function], _options: Any, _constant_names: Any) -> list[Any]:
    for region in regions:
        _inspect(region)
        symbol = str(region.attrs["global_symbol"])
        tvm.register_global_func(symbol, _destination_passing(region), override=True)
    return []  # A real backend returns its compiled libraries.


def run_codegen(mod: tvm.IRModule) -> tvm.IRModule:
    """Runs `RunCodegen`, after giving each region a symbol of its own.

    TVM names a region after its operators. Registered functions are global, so a second model with the
    same operators would replace the first one's regions, weights and all.
    """
    mod = mod.clone()
    for var, func in mod.functions_items():
        if not isinstance(func, relax.Function) or not (backend := (func.attrs or {}).get("Codegen")):
            continue
        if backend != NAME:
            raise UnsupportedError(
                f"A region is marked for a backend `{backend}`, and there is only `{NAME}`. "
                f"A pattern's name chooses the backend, so it must start with `{NAME}.`."
            )
        _inspect(func)  # Here a refusal has a short traceback.
        mod[var] = func.with_attr("global_symbol", f"{NAME}_{tvm_ffi.structural_hash(func) % 2**48:012x}")
    return relax.transform.RunCodegen()(mod)
