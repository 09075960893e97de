"""How the model's kernels are compiled: an exponential that vectorises, prefetching, and the target."""

import math
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from course_utils.device import host_target
from course_utils.ir.read_kernel import find_all

#: How far ahead of a load its weights are asked for, in bytes: enough to cover the wait for main memory.
AHEAD = 4096
LINE = 64  #: The bytes in a line of the caches.
_PIPELINE = "s_tir_with_prefetch"


def exp(x: Any) -> Any:
    """e to the `x`, as a float32 of five digits, for TE and TVMScript. It levels off below -87 and above 88.

    TVM's own calls the C library for each element. This is only arithmetic, so a loop over it vectorises.
    """
    power = tirx.min(tirx.max(x, -87.0).astype("float32"), 88.0) * math.log2(math.e)
    exponent = (power + 127.5).astype("int32")  # The nearest whole power of 2, as a float32 stores it.
    rest = (power - (exponent - 127).astype("float32")) * math.log(2)
    series = 1 / math.factorial(6)
    for term in reversed(range(6)):
        series = rest * series + 1 / math.factorial(term)
    return series * tirx.reinterpret("float32", exponent << 23)


def fetch(buffer: Any, index: Any, cache: int = 1) -> tirx.Evaluate:
    """Asks for an element's line to be brought into the first or the second cache.

    That is only a hint, so an index past the end of the buffer does no harm.
    """
    address = tirx.address_of(tirx.BufferLoad(buffer, [index]))
    # To read, how near to keep it, and data, not code.
    return tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", address, 0, 4 - cache, 1))


def _prefetch(function: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    """Before each vector load of codes or scales, asks the CPU to fetch those that lie further on."""
    asked: set[int] = set()
    # What the kernel writes itself is near at hand, and taking its address would keep it out of registers.
    written = {store.buffer.name for store in find_all(function, tirx.BufferStore)}

    def with_hints(statement: Any) -> Any:
        hints = []
        for load in find_all(statement, tvm.ir.TensorLoad):
            index, dtype, key = load.indices[0], str(load.source.dtype), tvm_ffi.structural_hash(load)
            is_weight = dtype in ("int8", "int16", "float16") and load.source.name not in written
            if is_weight and isinstance(index, tirx.Ramp) and key not in asked:
                asked.add(key)
                size = np.dtype(dtype).itemsize
                for offset in range(AHEAD, AHEAD + int(index.lanes) * size, LINE):
                    hints.append(fetch(load.source, index.base + offset // size))
        return tirx.SeqStmt([*hints, statement]) if hints else statement

    return tvm_ffi.structural_map(function, (tirx.BufferStore, with_hints))


def _pipeline() -> tuple[Any, ...]:
    lower, *finish = tirx.get_tir_pipeline("s_tir")
    return tvm.transform.Sequential([lower, tirx.transform.prim_func_pass(_prefetch, opt_level=0)]), *finish


def compile_module(module: tvm.IRModule, target: Any = None, prefetch: bool = True) -> Any:
    """`tvm.compile`, by default for this machine, with LLVM free to add a sum's terms in any order.

    That freedom lets LLVM vectorise the sums of the kernels that have no schedule.
    """
    settings = dict(tvm.target.Target(target or host_target()).export())
    # At level 3 LLVM unrolls a whole group for AVX-512, unpacks it first, and runs out of registers.
    target = tvm.target.Target(settings | {"fast-math-reassoc": True, "fast-math-nsz": True, "opt-level": 2})
    tirx.register_tir_pipeline(_PIPELINE, _pipeline)
    return tvm.compile(module, target, tir_pipeline=_PIPELINE if prefetch else "default")
