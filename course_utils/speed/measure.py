"""Measures a program's time kernel by kernel or on several threads, and the memory of a kernel."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from course_utils import device
from course_utils.ir.read_kernel import find_all
from course_utils.structure.instruments import as_allocated
from course_utils.timing import compare


def kernel_calls(
    module: tvm.IRModule, images: np.ndarray, runs: int = 5, target: Any = None
) -> list[list[tuple[str, float]]]:
    """Runs `main` `runs` times, and lists each run's kernel calls in order, as (name, seconds)."""
    kernels = {var.name_hint for var, func in module.functions_items() if isinstance(func, tirx.PrimFunc)}
    machine = device.machine(tvm.compile(module, target or device.host_target()))
    log: list[list[tuple[str, float]]] = []
    started = 0.0

    def watch(_function: Any, name: str, before: bool, *_rest: Any) -> int:
        nonlocal started
        if not before and name in kernels:
            log[-1].append((str(name), time.perf_counter() - started))
        started = time.perf_counter()
        return 0  # Carry on as usual.

    machine.set_instrument(watch)
    for _ in range(runs):
        log.append([])
        machine["main"](device.tensor(images))
    return log


def wait_for_idle_threads() -> None:
    """A runtime's threads spin for a while after a call, and would take the cores from the next contender."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def compare_threaded(
    contenders: Mapping[str, Callable[[], object]], *, rounds: int = 3, turn: float = 0.05
) -> dict[str, float]:
    """Times the contenders as `timing.compare` does, with a pause before each turn."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            wait_for_idle_threads()
            best[name] = min(best[name], compare({name: call}, seconds=turn, rounds=1)[name])
    return best


def allocations(kernel: tirx.PrimFunc) -> list[tirx.Buffer]:
    """Gives the kernel's own buffers at the sizes that TVM allocates, which may be less than declared."""
    return [node.buffer for node in find_all(as_allocated(kernel).body, tirx.AllocBuffer)]
