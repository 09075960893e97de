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
_KEYS_AHEAD = 512  # In words, which makes two pages of a usual head.


def _hints(loads: list[Any], panels: tirx.For, tiles: tirx.For | None) -> list[Any]:
    """Gives the prefetches for one turn of a loop, whose `loads` read neighbouring vectors of one buffer."""
    buffer, first = loads[0].source, loads[0].indices[0].base
    count = len(set(map(tvm_ffi.structural_hash, loads))) * int(loads[0].indices[0].lanes)
    panel = prod(map(int, buffer.shape)) // int(panels.extent)
    if buffer.name == "scales":
        return [fetch(buffer, first + panel)]
    if tiles is None:
        return [fetch(buffer, first + AHEAD + n) for n in range(0, count, LINE)]
    share, line = tirx.truncdiv(count + tiles.extent - 1, tiles.extent), tirx.Var("line", "int32")
    turn = tiles.loop_var * (panel // count) + (first - panels.loop_var * panel) // count
    hint = fetch(buffer, (panels.loop_var + 1) * panel + turn * share + line * LINE, cache=2)
    return [tirx.For(line, 0, tirx.truncdiv(share + LINE - 1, LINE), tirx.ForKind.SERIAL, hint)]


def prefetch_weights(kernel: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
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
