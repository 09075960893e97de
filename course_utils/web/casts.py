"""A compiler pass that keeps conversions to float32 in WebAssembly's vectors.

Left to itself, LLVM converts narrow integers one lane at a time, and calls JavaScript for each float16. A
quantised product does little else. The pass changes no result.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from course_utils.web.link import LANES

_PIPELINE = "s_tir_with_vector_casts"


def pipeline() -> str:
    """Gives the name of TVM's usual pipeline with this pass added, for `export`."""

    def stages() -> tuple[Any, ...]:
        lower, *finish = tirx.get_tir_pipeline("s_tir")
        ours = tirx.transform.prim_func_pass(_rewrite, opt_level=0)
        return tvm.transform.Sequential([lower, ours]), *finish

    tirx.register_tir_pipeline(_PIPELINE, stages)
    return _PIPELINE


def _rewrite(function: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    return tvm_ffi.structural_map(function, (tirx.Cast, _cast))


def _cast(cast: Any) -> Any:
    value = cast.value
    source, _, count = str(value.ty.dtype).partition("x")
    if str(cast.ty.dtype) != f"float32x{count}":
        return cast
    lanes = int(count)
    if source == "float16":
        return _from_half(value, lanes)
    index = value.indices[0] if isinstance(value, tvm.ir.TensorLoad) else None
    if source == "int8" and isinstance(index, tirx.Ramp) and lanes > LANES and lanes % LANES == 0:
        # LLVM would load 16 bytes and shuffle each four into place, which is slower than loading them.
        starts = [index.base + lane * index.stride for lane in range(0, lanes, LANES)]
        loads = [tirx.BufferLoad(value.source, [tirx.Ramp(at, index.stride, LANES)]) for at in starts]
        order = [tirx.const(lane, "int32") for lane in range(lanes)]
        return tirx.Shuffle([_from_integer(load, LANES) for load in loads], order)
    return _from_integer(value, lanes) if source in ("int8", "int16", "int32") else cast


def _from_integer(value: Any, lanes: int) -> Any:
    """Only int32 has a vector instruction. LLVM undoes a widening before a plain cast, but not here."""
    wide, every = value.astype(f"int32x{lanes}"), tirx.Broadcast(tirx.const(True, "bool"), lanes)
    count = tirx.const(lanes, "int32")
    return tirx.call_llvm_pure_intrin(f"float32x{lanes}", "llvm.vp.sitofp", wide, every, count)


def _from_half(value: Any, lanes: int) -> Any:
    """Moves the sign, the 5 bits of the exponent and the 10 of the fraction to where a float32 has them."""

    def each(number: float, dtype: str = "int32") -> Any:
        return tirx.Broadcast(tirx.const(number, dtype), lanes)

    integers = f"int32x{lanes}"
    bits = tirx.reinterpret(f"int16x{lanes}", value).astype(integers)
    size = bits & each(0x7FFF)
    # The highest exponent, of infinity and NaN, must stay the highest. The lowest counts in steps of 2**-24.
    bias = tirx.Select(size < each(0x7C00), each(127 - 15 << 23), each(255 - 31 << 23))
    small = tirx.reinterpret(integers, _from_integer(size, lanes) * each(2.0**-24, "float32"))
    moved = tirx.Select(size < each(0x400), small, (size << each(13)) + bias)
    return tirx.reinterpret(f"float32x{lanes}", moved | (bits & each(-(2**31))))
