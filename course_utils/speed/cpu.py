"""What a CPU offers: vector registers, threads, and its measured limits."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import psutil
import tvm
from tvm import s_tir, te
from tvm.target.codegen import target_has_features

from course_utils.timing import compiled, host_target


class VectorUnit(NamedTuple):
    lanes: int  #: float32 values in a register.
    registers: int


#: By LLVM's name for the feature, the widest first.
_UNITS = {"avx512f": VectorUnit(16, 32), "avx": VectorUnit(8, 16), "neon": VectorUnit(4, 32)}
_SSE = VectorUnit(4, 16)


def vector_unit(target: Any = None) -> VectorUnit:
    """Describes the vector unit of `target`, or of the enclosing `with target:`, or of this machine."""
    target = target or tvm.target.Target.current(allow_none=True) or host_target()
    target = tvm.target.Target(target)
    return next((unit for name, unit in _UNITS.items() if target_has_features(name, target)), _SSE)


def use_threads(count: int | None = None) -> int:
    """Run TVM's parallel loops on `count` threads (by default one a core). Returns how many it got.

    TVM sizes its pool once, at the first parallel loop, so call this before any has run.
    """
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed)
    # Left alone, TVM takes half of the processors and pins its threads to them.
    pool = int(os.environ.setdefault("TVM_NUM_THREADS", str(max(cores, count or 1))))
    os.environ.setdefault("TVM_BIND_THREADS", "0")
    tvm.get_global_func("runtime.config_threadpool")(1, min(count or cores, pool))
    return int(tvm.runtime.num_threads())


class Probe(NamedTuple):
    """A call that does `amount` of something as fast as one core can."""

    call: Callable[[], object]
    amount: int


def _in_registers(inputs: list[te.Tensor], total: te.Tensor) -> Callable[[], object]:
    sch = s_tir.Schedule(te.create_prim_func([*inputs, total]))
    loops = sch.get_loops(total.op.name)
    own, summed = loops[: total.ndim], loops[total.ndim :]
    sch.reorder(*summed, *own)
    for loop in own[:-1]:
        sch.unroll(loop)
    sch.vectorize(own[-1])
    sch.decompose_reduction(total.op.name, summed[0])
    return compiled(sch, *(np.ones([int(size) for size in x.shape], "float32") for x in inputs))


def arithmetic_probe() -> Probe:
    """Independent multiply-adds on data that never leave the nearest cache. Counts operations."""
    lanes, registers = vector_unit()
    rows, vectors = (6, 4) if registers >= 32 else (6, 2)
    a, b = te.placeholder((256, rows)), te.placeholder((vectors, lanes))
    again, k = te.reduce_axis((0, 512)), te.reduce_axis((0, 256))
    total = te.compute((rows, vectors, lanes), lambda i, j, v: te.sum(a[k, i] * b[j, v], [again, k]))
    return Probe(_in_registers([a, b], total), 2 * 512 * 256 * rows * vectors * lanes)


def memory_probe(size: int) -> Probe:
    """Reads an array of about `size` bytes, from whichever cache can hold it. Counts bytes."""
    lanes = vector_unit().lanes
    steps = max(1, size // (8 * lanes * 4))
    passes = max(1, 2**23 // max(size, 1))  # So that a call costs far more than making it does.
    data, again, k = (
        te.placeholder((steps, 8, lanes)),
        te.reduce_axis((0, passes)),
        te.reduce_axis((0, steps)),
    )
    total = te.compute((8, lanes), lambda j, v: te.sum(data[k, j, v], [again, k]))
    return Probe(_in_registers([data], total), passes * steps * 8 * lanes * 4)
