"""The product of rounded rows with rounded weights: its definition, and what is added to its schedule."""

from collections.abc import Callable
from typing import Any

from tvm import s_tir, te, tirx

from course_utils.intrinsics import signed_dot

from .weights import Form

#: A product takes so many rows at a time, unless there is only one.
TILE = 4


def integer_product(form: Form, tiles: Any, tile: int) -> tirx.PrimFunc:
    """Multiplies `tiles` tiles of `tile` rows by a matrix. Its blocks are `dots` and `product`."""
    panels, groups, quads = form.outputs // form.panel, form.inputs // form.group, form.group // 4
    codes = te.placeholder((tiles, tile, groups, quads, 4), "int8", "codes")
    units = te.placeholder((tiles, tile, groups), "float32", "units")
    excess = te.placeholder((tiles, tile, groups), "int32", "excess")
    dtype = "uint8" if form.offset else "int8"
    words = quads * form.bits // 8
    stored = weights = te.placeholder((panels, groups, words, form.panel, 4), dtype, "weights")
    scales = te.placeholder((panels, groups, form.panel), "float16", "scales")
    quad, byte = te.reduce_axis((0, quads), "quad"), te.reduce_axis((0, 4), "byte")
    group = te.reduce_axis((0, groups), "group")

    def nibble(panel: Any, group: Any, quad: Any, lane: Any, byte: Any) -> Any:
        both = stored[panel, group, quad // 2, lane, byte]
        return both >> (quad % 2 * 4).astype(dtype) & tirx.const(15, dtype)

    if form.bits == 4:
        weights = te.compute((panels, groups, quads, form.panel, 4), nibble, "nibbles")

    def dot(tile: Any, row: Any, panel: Any, group: Any, lane: Any) -> Any:
        code, weight = codes[tile, row, group, quad, byte], weights[panel, group, quad, lane, byte]
        return te.sum(code.astype("int32") * weight.astype("int32"), [quad, byte])

    dots = te.compute((tiles, tile, panels, groups, form.panel), dot, "dots")

    def scaled(tile: Any, row: Any, panel: Any, lane: Any) -> Any:
        exact = dots[tile, row, panel, group, lane]
        if form.offset:
            exact -= excess[tile, row, group]
        unit = units[tile, row, group] * scales[panel, group, lane].astype("float32")
        return te.sum(exact.astype("float32") * unit, group)

    product = te.compute((tiles, tile, panels, form.panel), scaled, "product")
    return te.create_prim_func([codes, units, excess, stored, scales, product])


def scheduled_product(
    form: Form, tiles: Any, tile: int, schedule: Callable[..., Any], target: Any = None
) -> tirx.PrimFunc:
    """Applies `schedule(sch, intrinsic)`. At 4 bits it then places the unpacking."""
    sch = s_tir.Schedule(integer_product(form, tiles, tile))
    schedule(sch, signed_dot(target, form.bits).register())
    if form.bits == 4:
        sch = _with_unpacking(sch.mod, tile)
    return sch.mod["main"].with_attr("global_symbol", f"product_{form.outputs}x{form.inputs}")


def _with_unpacking(module: Any, tile: int) -> s_tir.Schedule:
    """Unpacks a panel once for all its tiles of rows, or for a lone row each group just before its use."""
    sch = s_tir.Schedule(module)  # After `tensorize`, a schedule's record of who reads what is stale.
    (reader,) = sch.get_consumers("nibbles")
    scaling = [sch.get(loop).loop_var for loop in sch.get_loops(sch.get_consumers(reader)[-1])]
    shared = [loop for loop in sch.get_loops(reader) if any(map(sch.get(loop).loop_var.same_as, scaling))]
    sch.compute_at("nibbles", shared[0 if tile > 1 else -1])
    *_, quad, lane, byte = sch.get_loops("nibbles")
    sch.unroll(quad)
    sch.vectorize(sch.fuse(lane, byte))
    return sch
