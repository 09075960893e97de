"""The network's two heavy kernels, unscheduled, and the networks that they plug into."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import tvm
from tvm import relax, s_tir, te, tirx, topi

from course_utils.authoring import outline

FEATURES, HIDDEN = 13 * 13 * 32, 100
#: For one image: a multiplication and an addition for each term of the three weighted sums.
USEFUL_OPERATIONS = 2 * (26 * 26 * 32 * 9 + FEATURES * HIDDEN + HIDDEN * 10)


def features_kernel(batch: int) -> tirx.PrimFunc:
    """Blocks `conv`, `bias`, `relu` and `pool`, channels last: (batch, 1, 28, 28) to (batch, 13, 13, 32)."""
    x = te.placeholder((batch, 1, 28, 28), name="x")
    w, b = te.placeholder((3, 3, 32), name="w"), te.placeholder((32,), name="b")
    dy, dx = te.reduce_axis((0, 3), "dy"), te.reduce_axis((0, 3), "dx")
    py, px = te.reduce_axis((0, 2), "py"), te.reduce_axis((0, 2), "px")
    shape = (batch, 26, 26, 32)
    conv = te.compute(
        shape, lambda n, i, j, c: te.sum(x[n, 0, i + dy, j + dx] * w[dy, dx, c], [dy, dx]), "conv"
    )
    bias = te.compute(shape, lambda n, i, j, c: conv[n, i, j, c] + b[c], "bias")
    relu = te.compute(shape, lambda n, i, j, c: tirx.max(bias[n, i, j, c], 0), "relu")
    pool = te.compute(
        (batch, 13, 13, 32), lambda n, i, j, c: te.max(relu[n, 2 * i + py, 2 * j + px, c], [py, px]), "pool"
    )
    return te.create_prim_func([x, w, b, pool])


def dense_kernel(batch: int, width: int, inputs: int = FEATURES) -> tirx.PrimFunc:
    """Block `dense`: (batch, inputs) by packed weights (panels, inputs, width) to (batch, panels, width)."""
    panels = -(-HIDDEN // width)
    x, w = te.placeholder((batch, inputs), name="x"), te.placeholder((panels, inputs, width), name="w")
    k = te.reduce_axis((0, inputs), "k")
    dense = te.compute((batch, panels, width), lambda n, p, j: te.sum(x[n, k] * w[p, k, j], k), "dense")
    return te.create_prim_func([x, w, dense])


def planned_dense(batch: int, rows: int, vectors: int, lanes: int) -> s_tir.Schedule:
    """The dense layer for timing a tile: its inputs and its output are laid out in whole tiles already."""
    tiles, panels = -(-batch // rows), -(-HIDDEN // (vectors * lanes))
    x = te.placeholder((tiles, FEATURES, rows), name="x")
    w = te.placeholder((panels, FEATURES, vectors, lanes), name="w")
    k, shape = te.reduce_axis((0, FEATURES), "k"), (tiles, panels, rows, vectors, lanes)
    sums = te.compute(shape, lambda t, p, r, v, e: te.sum(x[t, k, r] * w[p, k, v, e], k), "dense")
    sch = s_tir.Schedule(te.create_prim_func([x, w, sums]))
    _, _, *inside, terms = sch.get_loops("dense")
    sch.reorder(terms, *inside)
    for mark, loop in zip((sch.unroll, sch.unroll, sch.vectorize), inside, strict=True):
        mark(loop)
    return hoist_init(sch)


def _reducing(sch: s_tir.Schedule, block: str) -> list[bool]:
    """Says of each loop around `block` whether it runs over terms of the block's sum."""
    placed = next(iter(outline(sch).kernels.values())).find(block)
    if placed is None:
        return []
    axes = placed.block.axes
    return [any(axes[c.axis].kind == "reduce" for c in placed.covers(loop)) for loop in placed.loops]


def hoist_init(sch: s_tir.Schedule) -> s_tir.Schedule:
    """Zero `dense` before its sum starts, unless the schedule has seen to that. Call it last."""
    reducing = _reducing(sch, "dense")
    if any(reducing):
        with suppress(s_tir.ScheduleError):  # Then the init stays inside: slower, and still right.
            sch.decompose_reduction("dense", sch.get_loops("dense")[reducing.index(True)])
    return sch


def reopened(start: tirx.PrimFunc, sch: s_tir.Schedule) -> s_tir.Schedule:
    """Copies `sch` up to its first `decompose_reduction`, after which TVM would refuse `parallel`."""
    steps = list(takewhile(lambda step: step.kind.name != "DecomposeReduction", sch.trace.insts))
    copy = s_tir.Schedule(start, seed=1)
    s_tir.Trace(steps, sch.trace.decisions).apply_to_schedule(copy, remove_postproc=False)
    return copy


def free_loops(sch: s_tir.Schedule, block: str) -> list[Any]:
    """The outermost run of plain loops around `block` that lie directly in one another and sum nothing."""
    run: list[Any] = []
    for loop, reduces in zip(sch.get_loops(block), _reducing(sch, block), strict=True):
        is_free = not reduces and sch.get(loop).kind == tirx.ForKind.SERIAL
        if run and not (is_free and sch.get(run[-1]).body.same_as(sch.get(loop))):
            break
        if is_free:
            run.append(loop)
    return run


def _constant(array: np.ndarray) -> Any:
    return relax.const(np.ascontiguousarray(array, "float32"))


def _images(batch: int) -> relax.Var:
    return relax.Var("x", relax.TensorType((batch, 1, 28, 28), "float32"))


def _head(builder: relax.BlockBuilder, y: Any, weights: Mapping[str, np.ndarray]) -> Any:
    """All that follows the first dense layer's sums, as one kernel."""

    def head(sums: te.Tensor, bias: te.Tensor, w2: te.Tensor, b2: te.Tensor) -> te.Tensor:
        def activate(n: Any, j: Any) -> Any:
            at = (j,) if sums.ndim == 2 else (j // sums.shape[2], j % sums.shape[2])
            return tirx.max(sums[(n, *at)] + bias[j], 0)

        return topi.nn.softmax(topi.nn.dense(te.compute((sums.shape[0], HIDDEN), activate, "hidden"), w2, b2))

    constants = (_constant(weights[name]) for name in ("fc1_bias", "fc2_weight", "fc2_bias"))
    return builder.emit_te(head, y, *constants, primfunc_name_hint="head")


def plain_cnn(weights: Mapping[str, np.ndarray], batch: int) -> tvm.IRModule:
    """The network in PyTorch's layout, with nothing scheduled."""
    builder, x, nn = relax.BlockBuilder(), _images(batch), relax.op.nn
    with builder.function("main", [x]):
        with builder.dataflow():
            y = nn.conv2d(x, _constant(weights["conv_weight"])) + _constant(
                weights["conv_bias"][:, None, None]
            )
            y = builder.emit(relax.op.reshape(nn.max_pool2d(nn.relu(y), 2, 2), (batch, FEATURES)))
            y = builder.emit_te(topi.nn.dense, y, _constant(weights["fc1_weight"]))
            y = builder.emit_output(_head(builder, y, weights))
        builder.emit_func_output(y)
    return relax.transform.LegalizeOps()(builder.get())


def _require_fit(name: str, sch: Any, wanted: list[tuple[int, ...]]) -> None:
    """TVM would report a misfit in the terms of a `call_tir` that the student never wrote."""
    if not isinstance(sch, s_tir.Schedule):
        raise TypeError(f"`{name}` should be the Schedule itself, and is a `{type(sch).__name__}`.")
    found = [tuple(map(int, param.shape)) for param in sch.mod["main"].params[:-1]]
    if found != wanted:
        raise ValueError(
            f"The kernel of `{name}` was made for arrays of the shapes {found}, and gets {wanted} here. "
            "Make it for this batch size, and for the width of the packed weights."
        )


def assemble(
    weights: Mapping[str, np.ndarray],
    batch: int,
    features: Any = None,
    packed: np.ndarray | None = None,
    dense: Any = None,
) -> tvm.IRModule:
    """The network, channels last, from schedules of `features_kernel` and `dense_kernel`.

    A kernel that is left out runs unscheduled. Without `packed` weights the dense layer is PyTorch's, and
    the features are put back into PyTorch's order for it. `hoist_init` is applied to a copy of `dense`.
    """
    if features is not None:
        _require_fit("features", features, [(batch, 1, 28, 28), (3, 3, 32), (32,)])
    if packed is not None and packed.shape != (-(-HIDDEN // packed.shape[-1]), FEATURES, packed.shape[-1]):
        raise ValueError(
            f"`packed` has shape {packed.shape}. It should be (panels, {FEATURES}, width), with as few "
            f"panels as hold {HIDDEN} outputs."
        )
    if dense is not None:
        if packed is None:
            raise ValueError("A `dense` schedule reads packed weights, so it needs `packed` as well.")
        _require_fit("dense", dense, [(batch, FEATURES), packed.shape])
    builder, x = relax.BlockBuilder(), _images(batch)

    def call(name: str, sch: s_tir.Schedule, *arguments: Any) -> Any:
        func = sch.mod["main"].without_attr("global_symbol")
        result = relax.TensorType([int(size) for size in func.params[-1].shape], "float32")
        return builder.emit(relax.call_tir(builder.add_func(func, name), arguments, result))

    with builder.function("main", [x]):
        with builder.dataflow():
            kernel = _constant(weights["conv_weight"][:, 0].transpose(1, 2, 0))
            features = features or s_tir.Schedule(features_kernel(batch))
            y = call("features", features, x, kernel, _constant(weights["conv_bias"]))
            if packed is None:
                y = builder.emit_te(topi.transpose, y, (0, 3, 1, 2))
            y = builder.emit(relax.op.reshape(y, (batch, FEATURES)))
            if packed is None:
                y = builder.emit_te(topi.nn.dense, y, _constant(weights["fc1_weight"]))
            else:
                dense = dense or s_tir.Schedule(dense_kernel(batch, packed.shape[-1]))
                y = call("dense", hoist_init(dense.copy()), y, _constant(packed))
            y = builder.emit_output(_head(builder, y, weights))
        builder.emit_func_output(y)
    return builder.get()
