"""Compile something, run it, and time it fairly beside something else."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax

from course_utils import device
from course_utils.device import host_target
from course_utils.ir.read_module import as_module, functions_of, outline

Program = Any  # an IRModule, a PrimFunc or a Schedule

#: How long one contender runs before the next has its turn, in seconds.
_TURN = 0.005


def compiled(program: Program, *inputs: np.ndarray, target: Any = None) -> Callable[[], Any]:
    """Compile an IRModule, PrimFunc or Schedule, and return a function of no arguments that runs it.

    The inputs are copied and a PrimFunc's outputs allocated once, here, so that a call costs only the run.
    A call returns the output as a TVM tensor, or a sequence of them. The target defaults to the host.
    """
    module = as_module(program)
    name = _entry(module)
    function = module[name]
    target = host_target() if target is None else tvm.target.Target(target)
    tensors = list(map(device.tensor, inputs))

    if isinstance(function, relax.Function):
        main = device.machine(tvm.compile(module, target=target))[name]
        return lambda: main(*tensors)

    outputs = [_allocate(parameter) for parameter in function.params[len(tensors) :]]
    if len(outputs) > 1:
        _require_inputs(function, len(tensors))
    kernel = tvm.compile(as_module(function), target=target)["main"]
    arguments = [*tensors, *outputs]
    # A caller who passes every buffer means the last one as the output.
    result = outputs if len(outputs) > 1 else arguments[-1]

    def call() -> Any:
        kernel(*arguments)
        return result

    return call


def run(program: Program, *inputs: np.ndarray, target: Any = None) -> Any:
    """Compile and run once. Returns the output as a NumPy array, or a tuple of them if there are several."""
    return _to_numpy(compiled(program, *inputs, target=target)())


def compare(
    contenders: Mapping[str, Callable[[], object]], *, seconds: float = 0.2, rounds: int = 3
) -> dict[str, float]:
    """The best time of one call to each contender, in seconds.

    They take turns, so a busy moment of the machine hits them all alike, and the best time counts because
    noise only ever adds. That goes on for about `seconds` a contender, and for at least `rounds` turns each.
    """
    if rounds < 1:
        raise ValueError(f"rounds must be at least 1, not {rounds}")
    for call in contenders.values():
        call()  # The first call pays for lazy compilation and cold caches.
    best = dict.fromkeys(contenders, float("inf"))
    deadline = time.perf_counter() + seconds * len(contenders)
    while rounds > 0 or time.perf_counter() < deadline:
        rounds -= 1
        for name, call in contenders.items():
            best[name] = min(best[name], _best_of_turn(call))
    return best


def _best_of_turn(call: Callable[[], object]) -> float:
    best, spent = float("inf"), 0.0
    while spent < _TURN:
        start = time.perf_counter()
        call()
        elapsed = time.perf_counter() - start
        best, spent = min(best, elapsed), spent + elapsed
    return best


def _entry(module: tvm.IRModule) -> str:
    functions = functions_of(module)
    if "main" in functions:
        return "main"
    names = [name for name in functions if isinstance(functions[name], relax.Function)] or list(functions)
    if len(names) != 1:
        raise ValueError(f"the module needs a function called main; it has {sorted(functions)}")
    return names[0]


def _require_inputs(function: Any, given: int) -> None:
    """An input that is left out would be taken for an output, and read as it was allocated."""
    (kernel,) = outline(function).kernels.values()
    blocks = [placed.block for placed in kernel.blocks()]
    read = {access.buffer for block in blocks for access in block.reads}
    written = {access.buffer for block in blocks for access in block.writes}
    if missing := [buffer.name for buffer in kernel.params[given:-1] if buffer.name in read - written]:
        raise ValueError(f"the program reads {missing[0]}, and no array was passed for it")


def _allocate(buffer: Any) -> tvm.runtime.Tensor:
    if not all(isinstance(extent, int | tvm.tirx.IntImm) for extent in buffer.shape):
        raise ValueError(f"the shape of {buffer.name} is symbolic: pass an array for it after the inputs")
    shape, dtype = [int(extent) for extent in buffer.shape], np.dtype(str(buffer.dtype))
    # NaN makes an element that the kernel never writes show.
    return device.tensor(np.full(shape, np.nan if dtype.kind == "f" else 0, dtype))


def _to_numpy(result: Any) -> Any:
    return result.numpy() if hasattr(result, "numpy") else tuple(_to_numpy(item) for item in result)
