"""A pass over lowered products, which asks for weights before they are needed."""

from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from course_utils.authoring import find_all
from course_utils.llm.lowering import LINE, fetch

#: How far ahead a lone tile asks, in bytes. On Zen 4 a longer lead is slower, and so is the first cache.
_AHEAD = 2048


def _vector_loads(ir: Any, name: str) -> list[Any]:
    loads = find_all(ir, tvm.ir.TensorLoad)
    return [load for load in loads if load.source.name == name and isinstance(load.indices[0], tirx.Ramp)]


def prefetch_weights(kernel: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    """In a lowered product, has each tile of rows ask for its share of the coming weights, group by group.

    Memory then works all the while. Otherwise the first tile waits for it, and it is idle during the others.
    A schedule whose parallel loop is not the one over the panels gets hints that are useless, and harmless.
    """
    loops = find_all(kernel, tirx.For)
    weights, scales = _vector_loads(kernel, "weights"), _vector_loads(kernel, "scales")
    panels = next((loop for loop in loops if loop.kind == tirx.ForKind.PARALLEL), None)
    tiles = next((loop for loop in loops if not isinstance(loop.extent, tirx.IntImm)), None)
    if panels is None or not weights or not scales:
        return kernel
    its_bytes, its_scales = (
        prod(map(int, loads[0].source.shape)) // int(panels.extent) for loads in (weights, scales)
    )
    # This is the number of scales in one turn of the loop over the groups, and where they start.
    width = len(set(map(tvm_ffi.structural_hash, scales))) * int(scales[0].indices[0].lanes)
    first, groups = scales[0].indices[0].base, max(1, its_scales // width)
    count, tile = (1, 0) if tiles is None else (tiles.extent, tiles.loop_var)
    share = tirx.truncdiv(its_bytes // groups // LINE + count - 1, count)
    turn = tile * groups + (first - panels.loop_var * its_scales) // width
    # The first tile reads a whole panel in its part of the time, so several tiles need a panel's lead.
    # So does even one tile at 4 bits, where the panel is unpacked beforehand.
    short = its_bytes if _vector_loads(kernel, "nibbles") else _AHEAD
    lead = _AHEAD if tiles is None else tirx.Select(count > 1, its_bytes, short)
    line = tirx.Var("line", "int32")
    ahead = panels.loop_var * its_bytes + lead + (turn * share + line) * LINE
    hints = [tirx.For(line, 0, share, tirx.ForKind.SERIAL, fetch(weights[0].source, ahead, cache=2))]
    if tiles is not None:
        hints.append(fetch(scales[0].source, first + its_scales))

    def with_hints(loop: tirx.For) -> tirx.For:
        """Inner loops come first, so the hints go into the innermost loop that reads the scales."""
        if not hints or not _vector_loads(loop, "scales"):
            return loop
        body = [*hints, *(loop.body.seq if isinstance(loop.body, tirx.SeqStmt) else [loop.body])]
        hints.clear()
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt(body))

    return tvm_ffi.structural_map(kernel, (tirx.For, with_hints))
