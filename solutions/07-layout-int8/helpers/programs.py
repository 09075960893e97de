"""07-layout-int8: the programs and small passes that the lesson and its checks share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax, s_tir, te, tirx, topi

from course_utils import device
from course_utils.authoring import outline
from course_utils.timing import host_target

CONV = "relax.nn.conv2d"

#: Given the builder and one call of an operator, gives the value to use in its place.
Rule = Callable[[relax.BlockBuilder, Any], Any]


def module_of(function: Callable[..., Any], *examples: np.ndarray) -> tvm.IRModule:
    """The module whose `main` applies `function` to tensors with the shapes and dtypes of `examples`."""
    params = [
        relax.Var(f"x{number}" if number else "x", relax.TensorType(array.shape, array.dtype.name))
        for number, array in enumerate(examples)
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            output = builder.emit_output(function(*params))
        builder.emit_func_output(output)
    return builder.get()


def apply_rule(mod: tvm.IRModule, operator: str, rule: Rule) -> tvm.IRModule:
    """A copy of `mod` in which `rule(bb, call)` has replaced each call of `operator` in `main`."""
    wanted = tvm.ir.Op.get(operator)

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call: Any) -> Any:
            call = self.builder_.normalize(self.visit_expr_post_order(call))
            if not call.op.same_as(wanted):
                return call
            value = rule(self.builder_, call)
            if not isinstance(value, tvm.ir.Expr):
                raise TypeError(f"A rule must return a Relax value, and this one returned {value!r:.60}.")
            return value

    rewriter = Rewriter(mod)
    main = relax.analysis.remove_all_unused(rewriter.visit_expr(mod["main"]))
    rewriter.builder_.update_func(mod.get_global_var("main"), main)
    return rewriter.builder_.get()


def _blocked_conv(builder: relax.BlockBuilder, call: Any) -> Any:
    attrs = call.attrs
    if attrs.data_layout != "NCHW16c":
        return call
    geometry = map(list, (attrs.strides, attrs.padding, attrs.dilation))
    return builder.call_te(
        topi.nn.conv2d_NCHWc, *call.args, *geometry, "NCHW16c", "NCHW16c", str(call.ty.dtype)
    )


def lower_blocked(mod: tvm.IRModule) -> tvm.IRModule:
    """Give each NCHW16c convolution its loops, which `tvm.compile` does not know how to do."""
    calls = [node for graph in outline(mod).graphs.values() for node in graph.calls if node.kind == "op"]
    for node in calls:
        if node.callee == "relax.sum" and node.shape and node.shape[4:] == (1,):
            raise ValueError(
                "A channel sum with `keepdims=True` was converted to NCHW16c, and TVM can't compile the "
                "transform after it. Before converting, rewrite it as a plain sum and an `expand_dims`."
            )
        layouts = node.attrs.get("data_layout"), node.attrs.get("kernel_layout")
        if node.callee == CONV and layouts[0] == "NCHW16c" and layouts[1] != "OIHW16i16o":
            raise ValueError(f"An NCHW16c convolution needs its weight in OIHW16i16o, not in {layouts[1]}.")
        data = {str(layouts[0]), node.attrs.get("out_layout", "")}
        if node.callee == CONV and any(name.endswith("c") for name in data) and data != {"NCHW16c"}:
            raise ValueError(
                "A blocked convolution needs both its data and its result in NCHW16c. This one has "
                f"{layouts[0]} and {node.attrs['out_layout']}."
            )
    others = sorted({node.callee for node in calls} - {CONV})
    with host_target():  # TOPI's function insists on a current target, and makes no use of it.
        return relax.transform.LegalizeOps({CONV: _blocked_conv}, skip_ops=others)(mod)


def residual_network(x: Any, first: np.ndarray, bias: np.ndarray, second: np.ndarray) -> Any:
    """Two convolutions in NCHW, with a max-pool between them and a skip connection round the second."""
    op = relax.op
    y = op.nn.conv2d(x, relax.const(first), padding=1) + relax.const(bias.reshape(1, -1, 1, 1))
    y = op.nn.max_pool2d(op.nn.relu(y), 2, 2)
    return op.nn.relu(op.nn.conv2d(y, relax.const(second), padding=1) + y)


def _require_whole(name: str, count: int, piece: int) -> None:
    if count % piece:
        raise ValueError(f"The number of {name} must be a multiple of {piece}, and is {count}.")


def pack_weight(weight: np.ndarray, terms: int = 4) -> np.ndarray:
    """(outputs, inputs) as (outputs / 16, inputs / terms, 16, terms): one instruction's share at a time."""
    outputs, inputs = weight.shape
    _require_whole("outputs", outputs, 16)
    _require_whole("inputs", inputs, terms)
    return np.ascontiguousarray(weight.reshape(outputs // 16, 16, inputs // terms, terms).swapaxes(1, 2))


def int8_dense(batch: int, inputs: int, outputs: int) -> tirx.PrimFunc:
    """`x @ weight.T` in int32, of a uint8 `x` and an int8 weight that `pack_weight` has packed."""
    _require_whole("outputs", outputs, 16)
    _require_whole("inputs", inputs, 4)
    x = te.placeholder((batch, inputs), "uint8", name="x")
    weight = te.placeholder((outputs // 16, inputs // 4, 16, 4), "int8", name="weight")
    k = te.reduce_axis((0, inputs), name="k")

    def element(i: Any, j: Any) -> Any:
        return te.sum(x[i, k].astype("int32") * weight[j // 16, k // 4, j % 16, k % 4].astype("int32"), k)

    return te.create_prim_func([x, weight, te.compute((batch, outputs), element, name="dense")])


def float_dense(batch: int, inputs: int, outputs: int, rows: int) -> s_tir.Schedule:
    """The float32 layer to compare with, in tiles of `rows` x 16. Its weight is packed with `terms=1`."""
    _require_whole("outputs", outputs, 16)
    x = te.placeholder((batch, inputs), name="x")
    weight = te.placeholder((outputs // 16, inputs, 16, 1), name="weight")
    k = te.reduce_axis((0, inputs), name="k")
    dense = te.compute((batch, outputs), lambda i, j: te.sum(x[i, k] * weight[j // 16, k, j % 16, 0], k))
    sch = s_tir.Schedule(te.create_prim_func([x, weight, dense]))
    images, columns, terms = sch.get_loops(dense.op.name)
    (tiles, row), (panels, lane) = sch.split(images, [None, rows]), sch.split(columns, [None, 16])
    sch.reorder(panels, tiles, terms, row, lane)
    sch.unroll(row)
    sch.vectorize(lane)
    sch.decompose_reduction(dense.op.name, terms)
    return sch


def predict(mod: tvm.IRModule, images: np.ndarray) -> np.ndarray:
    """A network's outputs for `images`, which are a whole number of its batches."""
    batch = int(mod["main"].params[0].ty.shape[0])
    _require_whole("images", len(images), batch)
    sch = s_tir.Schedule(relax.transform.LegalizeOps()(mod))
    for name, kernel in outline(sch).kernels.items():
        if name.startswith(("conv2d", "matmul")):
            # With the output's last axis innermost, LLVM vectorizes the loop.
            block = next(placed.block for placed in kernel.blocks() if placed.block.reduces)
            sch.work_on(name)
            loops, last = sch.get_loops(block.name), sum(axis.kind == "spatial" for axis in block.axes) - 1
            sch.reorder(*loops[last + 1 :], loops[last])
            sch.decompose_reduction(block.name, loops[last + 1])
    main = device.machine(tvm.compile(sch.mod, host_target()))["main"]
    parts = images.reshape(-1, batch, *images.shape[1:])
    return np.concatenate([main(device.tensor(part)).numpy() for part in parts])
