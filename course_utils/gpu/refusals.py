"""Why a kernel can't be run through WebGPU, though the simulator may run it."""

import re
from collections.abc import Iterator
from contextlib import suppress

from course_utils.gpu.arithmetic import on_the_host
from course_utils.gpu.plan import Planned
from course_utils.ir.device_code import Apply, Body, Expr, For, If, Load, Memory, Store, Unsupported, within

_MESA_TURNS = 65535
_OVERFLOWING = ("Add", "Sub", "Mul", "LShift")


def lacking_type(launch: Planned, has_float16: bool) -> str:
    """Says which number type WebGPU lacks, if that is why a kernel has failed."""
    offered = ["float16"] * has_float16 + ["float32", "int32", "uint32"]
    code = launch.code
    uses = [(f"`{m.name}` is", m.dtype) for m in (*code.params, *code.allocated) if isinstance(m, Memory)]
    # WGSL computes with truth values, and TVM narrows 64-bit indices for it.
    computed = (node.dtype for node in within(code.body, Apply) if node.dtype not in ("bool", "int64"))
    for subject, dtype in (*uses, *(("The kernel computes in", dtype) for dtype in computed)):
        if dtype not in offered:
            nearest = "float32" if "float" in dtype else "int32"
            return (
                f"{subject} {dtype}, and WebGPU has only {', '.join(offered[:-1])} and uint32 on this "
                f"adapter.\nNext: Use {nearest} in its place, in the program and in the arrays that you "
                "give it. `gpu.simulate` runs it as it is."
            )
    return ""


def silently_wrong(launch: Planned, adapter: str) -> str:
    """Says why a kernel would run on this adapter and give wrong numbers, if it would."""
    # A store of int64 fails outright, and `lacking_type` names its buffer.
    stores = (store for store in within(launch.code.body, Store) if store.memory.dtype != "int64")
    for node in (node for store in stores for node in _outside_indices(store.value)):
        if node.dtype == "int64" and node.op in _OVERFLOWING and any(within(node, Load)):
            return (
                "The kernel computes with its data in int64, and TVM would cut that to 32 bits for WebGPU."
                "\nNext: Compute in int32, if the values fit. `gpu.simulate` runs it as it is."
            )
    if "llvmpipe" in adapter and (turns := _turns(launch.code.body, launch)) > _MESA_TURNS:
        return (
            f"Mesa's software driver ends a thread's loops after {_MESA_TURNS:,} turns, and here they take "
            f"up to {turns:,}.\nNext: Spread the work over more threads, or try smaller arrays."
        )
    return ""


def from_text(text: str) -> str:
    """What TVM or `wgpu` says of a function that WGSL lacks."""
    if call := re.search(
        r"Unresolved call .*?tirx\.(\w+)|no definition in scope for identifier: `(\w+)`", text
    ):
        return (
            f"TVM cannot write `{call[1] or call[2]}` for WebGPU.\nNext: Spell it out with other operations. "
            "`gpu.simulate` runs it as it is."
        )
    return ""


def without_listing(text: str) -> str:
    """`wgpu`'s error, which ends in a piece of the shader with carets under it."""
    return " ".join(text.partition("┌")[0].rpartition("Caused by:")[2].split())


def _outside_indices(expr: Expr) -> Iterator[Apply]:
    if isinstance(expr, Apply):
        yield expr
        for arg in expr.args:
            yield from _outside_indices(arg)


def _turns(body: Body, launch: Planned) -> int:
    """Counts the turns of all of one thread's loops, as far as the host knows their extents."""
    total = 0
    for statement in body:
        if isinstance(statement, For):
            extent = 1
            with suppress(Unsupported):
                extent = int(on_the_host(statement.extent, launch.scalars))
            total += extent * (1 + _turns(statement.body, launch))
        elif isinstance(statement, If):
            total += _turns(statement.body + statement.otherwise, launch)
    return total
