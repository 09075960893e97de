"""The product of rounded rows with rounded weights: its definition, and what is added to its schedule."""

from collections.abc import Callable
from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from course_utils.intrinsics import signed_dot
from course_utils.ir.read_kernel import find_all
from course_utils.llm.lowering import AHEAD

from .weights import Form

#: A product takes so many rows at a time, unless there is only one.
TILE = 4
_LINE = 64


def integer_product(form: Form, tiles: Any, tile: int) -> tirx.PrimFunc:
    """Multiplies `tiles` tiles of `tile` rows by a matrix. Its blocks are `dots` and `product`."""
    panels, groups, quads = form.outputs // form.panel, form.inputs // form.group, form.group // 4
    codes = te.placeholder((tiles, tile, groups, quads, 4), "int8", "codes")
    steps = te.placeholder((tiles, tile, groups), "float32", "steps")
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
        unit = steps[tile, row, group] * scales[panel, group, lane].astype("float32")
        return te.sum(exact.astype("float32") * unit, group)

    product = te.compute((tiles, tile, panels, form.panel), scaled, "product")
    return te.create_prim_func([codes, steps, excess, stored, scales, product])


def scheduled_product(
    form: Form, tiles: Any, tile: int, schedule: Callable[..., Any], target: Any = None
) -> tirx.PrimFunc:
    """Applies `schedule(sch, intrinsic)`. At 4 bits it then unpacks each quad just before its use."""
    sch = s_tir.Schedule(integer_product(form, tiles, tile))
    schedule(sch, signed_dot(target, form.bits).register())
    if form.bits == 4:
        (reader,) = sch.get_consumers("nibbles")
        blocks = find_all(sch.mod["main"], s_tir.SBlockRealize)
        placed = next(one for one in blocks if one.block.same_as(sch.get(reader)))
        axes = zip(placed.block.iter_vars, placed.iter_values, strict=True)
        terms = find_all([value for axis, value in axes if axis.iter_type == axis.CommReduce], tirx.Var)
        loops = [loop for loop in sch.get_loops(reader) if any(map(sch.get(loop).loop_var.same_as, terms))]
        sch.compute_at("nibbles", loops[-1])
        sch.vectorize(sch.fuse(*sch.get_loops("nibbles")[-2:]))
    return sch.mod["main"].with_attr("global_symbol", f"product_{form.outputs}x{form.inputs}")


def _fetch(buffer: Any, index: Any, cache: int = 1) -> Any:
    """Asks for a line to be brought into the first or second cache. Past a buffer's end it is harmless."""
    address = tirx.address_of(tirx.BufferLoad(buffer, [index]))
    return tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, 0, 4 - cache, 1))


def _hints(loads: list[Any], panels: tirx.For, tiles: tirx.For | None) -> list[Any]:
    """Gives the prefetches for one turn of a loop, whose `loads` read neighbouring vectors of one buffer."""
    buffer, first = loads[0].source, loads[0].indices[0].base
    count = len(set(map(tvm_ffi.structural_hash, loads))) * int(loads[0].indices[0].lanes)
    panel = prod(map(int, buffer.shape)) // int(panels.extent)
    if buffer.name == "scales":
        return [_fetch(buffer, first + panel)]
    if tiles is None:
        return [_fetch(buffer, first + AHEAD + n) for n in range(0, count, _LINE)]
    share, line = tirx.truncdiv(count + tiles.extent - 1, tiles.extent), tirx.Var("line", "int32")
    turn = tiles.loop_var * (panel // count) + (first - panels.loop_var * panel) // count
    hint = _fetch(buffer, (panels.loop_var + 1) * panel + turn * share + line * _LINE, cache=2)
    return [tirx.For(line, 0, tirx.truncdiv(share + _LINE - 1, _LINE), tirx.ForKind.SERIAL, hint)]


def prefetch(kernel: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    """In a lowered product, has each tile of rows ask for its share of the next panel.

    Memory then works all the while. Otherwise the first tile waits for it, and it is idle during the others.
    """
    loops, left = find_all(kernel, tirx.For), ["weights", "scales"]
    panels = next((loop for loop in loops if loop.kind == tirx.ForKind.PARALLEL), None)
    tiles = next((loop for loop in loops if not isinstance(loop.extent, tirx.IntImm)), None)

    def with_hints(loop: tirx.For) -> tirx.For:
        """Inner loops come first, so a buffer's hints go into the innermost loop that reads it."""
        body = list(loop.body.seq) if isinstance(loop.body, tirx.SeqStmt) else [loop.body]
        vectors = [
            load for load in find_all(loop, tvm.ir.TensorLoad) if isinstance(load.indices[0], tirx.Ramp)
        ]
        found = {name: loads for name in left if (loads := [v for v in vectors if v.source.name == name])}
        for name, loads in found.items():
            left.remove(name)
            body[:0] = _hints(loads, panels, tiles)
        return (
            tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt(body)) if found else loop
        )

    return kernel if panels is None else tvm_ffi.structural_map(kernel, (tirx.For, with_hints))
