"""Two passes over lowered kernels, which ask for weights and pages before they are needed."""

from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from course_utils.ir.read_kernel import find_all
from course_utils.llm.lowering import AHEAD, LINE, fetch

#: The attribute that marks an attention kernel whose pages come from main memory.
COLD = "cold_pages"
_MATRIX = ("weights", "scales")
_KEYS_AHEAD = 512  # In words, which makes two pages of a usual head.


def _vector_loads(ir: Any, name: str) -> list[Any]:
    loads = find_all(ir, tvm.ir.TensorLoad)
    return [load for load in loads if load.source.name == name and isinstance(load.indices[0], tirx.Ramp)]


def _lines(buffer: Any, first: Any, count: Any, cache: int) -> tirx.For:
    line = tirx.Var("line", "int32")
    return tirx.For(line, 0, count, tirx.ForKind.SERIAL, fetch(buffer, first + line * LINE, cache))


def prefetch_weights(kernel: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    """In a lowered product, has each tile of rows ask for its share of the next panel, group by group.

    Memory then works all the while. Otherwise the first tile waits for it, and it is idle during the others.
    A schedule whose parallel loop is not the one over the panels gets hints that are useless, and harmless.
    """
    loops, weights, scales = find_all(kernel, tirx.For), *(_vector_loads(kernel, n) for n in _MATRIX)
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
    lines, hints = its_bytes // groups // LINE, [fetch(scales[0].source, first + its_scales)]
    if tiles is None:
        hints.append(_lines(weights[0].source, first * (its_bytes // its_scales) + AHEAD, lines, cache=1))
    else:
        share = tirx.truncdiv(lines + tiles.extent - 1, tiles.extent)
        turn = tiles.loop_var * groups + (first - panels.loop_var * its_scales) // width
        ahead = (panels.loop_var + 1) * its_bytes + turn * share * LINE
        hints.append(_lines(weights[0].source, ahead, share, cache=2))

    def with_hints(loop: tirx.For) -> tirx.For:
        """Inner loops come first, so the hints go into the innermost loop that reads the scales."""
        if not hints or not _vector_loads(loop, "scales"):
            return loop
        body = [*hints, *(loop.body.seq if isinstance(loop.body, tirx.SeqStmt) else [loop.body])]
        hints.clear()
        return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, tirx.SeqStmt(body))

    return tvm_ffi.structural_map(kernel, (tirx.For, with_hints))


def prefetch_cache(kernel: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    """With each line of keys, asks for the values in the same part of the page, and for keys further on.

    Those keys are a guess, which is right when a request's pages are neighbours.
    """
    loads = find_all(kernel, tvm.ir.TensorLoad) if COLD in kernel.attrs else []
    values = next((load.source for load in loads if load.source.name == "values"), None)
    asked: set[int] = set()

    def with_hints(store: tirx.BufferStore) -> Any:
        hints = []
        for load in find_all(store, tvm.ir.TensorLoad):
            index, key = load.indices[0], tvm_ffi.structural_hash(load)
            if load.source.name == "keys" and isinstance(index, tirx.Ramp) and key not in asked:
                asked.add(key)
                # A word of keys has four codes, and the four values beside them take twice the bytes.
                lines = range(0, 4 * int(index.lanes), LINE // 2)
                hints += [fetch(values, 4 * index.base + n, cache=2) for n in lines]
                hints.append(fetch(load.source, index.base + _KEYS_AHEAD))
        return tirx.SeqStmt([*hints, store]) if hints else store

    return kernel if values is None else tvm_ffi.structural_map(kernel, (tirx.BufferStore, with_hints))
