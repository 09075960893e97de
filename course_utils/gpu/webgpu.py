"""The real run: a program's WGSL, through `wgpu`, on whatever adapter the machine has, or why it can't run.

`wgpu` is an extra, so it is imported only here and when it is used.
"""

import importlib.util
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from course_utils import extras
from course_utils.diagnose.errors import explain
from course_utils.gpu.arithmetic import on_the_host
from course_utils.gpu.lowering import source
from course_utils.gpu.plan import Plan, Planned, Storage, Tensor, legalized
from course_utils.gpu.simulator import simulate
from course_utils.ir.device_code import Apply, Body, Expr, For, If, Load, Memory, Store, Unsupported, within
from course_utils.render.charts import duration

FLOAT16 = "shader-f16"  #: The feature that a kernel needs to use that type.


@dataclass(frozen=True)
class Adapter:
    name: str
    backend: str  #: Such as Vulkan, Metal or D3D12.
    is_software: bool

    def __str__(self) -> str:
        return f"{self.name}, {'a software driver for' if self.is_software else 'through'} {self.backend}"


@cache
def _best() -> Any:
    extras.fetch("gpu")
    if importlib.util.find_spec("wgpu") is None:
        return None
    # Mesa would ask the desktop which GPU it prefers, and print errors where there is no desktop.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    import wgpu

    try:
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        return None


def adapter() -> Adapter | None:
    """The adapter that `run` uses, if there is one."""
    if (best := _best()) is None:
        return None
    info = best.info
    return Adapter(info["device"], info["backend_type"], info["adapter_type"] == "CPU")


def no_adapter() -> str:
    """Why `adapter` gives none."""
    if importlib.util.find_spec("wgpu") is None:
        cause = "`wgpu`, from the extra `gpu`, is not installed"
    else:
        cause = "`wgpu` finds no adapter here (on Linux, Mesa's Vulkan drivers give one with no GPU)"
    return f"There is no real run, because {cause}. The simulator and the marks don't need one."


@cache
def open_device() -> Any:
    return _best().request_device_sync(required_features=[FLOAT16] * (FLOAT16 in _best().features))


#: These stop the simulator, and say nothing against the program.
_SIMULATORS_OWN = ("too-long",)
_TIMED_FOR, _MOST_REPEATS = 0.05, 1000


@dataclass(frozen=True, eq=False, repr=False)
class RealRun:
    note: str  #: What happened, in a sentence.
    outputs: tuple[np.ndarray, ...] = ()  #: Empty if it did not run.
    adapter: Adapter | None = None
    seconds: float | None = None  #: For all its kernels, without the copies. Only for real hardware.

    def __repr__(self) -> str:
        return self.note


def run(program: Any, *inputs: np.ndarray, insert_barriers: bool = True) -> RealRun:
    """Runs a Schedule, a PrimFunc or a module through WebGPU. If it can't, the result's note says why."""
    if (found := adapter()) is None:
        return RealRun(no_adapter())
    import wgpu

    def not_run(reason: str) -> RealRun:
        """The simulator has better words for most failures."""
        findings = simulate(program, *inputs, insert_barriers=insert_barriers).findings
        known = [finding for finding in findings if finding.code not in _SIMULATORS_OWN]
        return RealRun(f"It was not run. {known[0] if known else reason}", adapter=found)

    def failed(error: Exception, otherwise: str) -> RealRun:
        types = (_lacking_type(one, FLOAT16 in open_device().features) for one in plan.launches)
        return not_run(next(filter(None, types), _from_text(str(error)) or otherwise))

    plan = Plan(legalized(program), insert_barriers, to_simulate=False)
    try:
        plan.make(inputs)
        for reason in filter(None, (_silently_wrong(one, found.name) for one in plan.launches)):
            return RealRun(f"It was not run. {reason}", adapter=found)
        texts = [source(launch.code.name, launch.kernel) for launch in plan.launches]
    except Exception as error:  # TVM's passes raise several types.
        return failed(error, str(explain(error)))
    try:
        session = _Session(plan, texts)
        session.submit(1)
        outputs = tuple(map(session.read, plan.outputs))
        seconds = None if found.is_software else session.time()
    except wgpu.GPUError as error:
        return failed(error, f"{found.name} refused it: {_without_listing(str(error))}")
    if seconds is None:
        note = f"It ran on {found}. That is a program on the CPU, so its time says nothing about a GPU."
    else:
        note = f"It ran on {found}, in {duration(seconds)}."
    return RealRun(note, outputs, found, seconds)


def _with_wide_barriers(text: str, launch: Planned) -> str:
    """A barrier of CUDA's or the simulator's orders global memory too. In WGSL that takes a second one."""
    body = launch.code.body
    stored = [store.memory for store in within(body, Store) if store.memory.scope == "global"]
    if len(set(stored)) == len(stored) and all(load.memory not in stored for load in within(body, Load)):
        return text
    return text.replace("workgroupBarrier();", "storageBarrier(); workgroupBarrier();")


class _Session:
    """A plan's buffers and pipelines on the device."""

    def __init__(self, plan: Plan, texts: list[str]) -> None:
        self._device = open_device()
        self._buffers: dict[Storage, Any] = {}
        self._fence = self._device.create_buffer(size=4, usage="COPY_SRC")
        self._calls = [self._call(launch, text) for launch, text in zip(plan.launches, texts, strict=True)]

    def _buffer(self, storage: Storage) -> Any:
        if storage not in self._buffers:
            data = np.zeros(storage.size, storage.dtype) if storage.initial is None else storage.initial
            words = data.tobytes() + bytes(-data.nbytes % 4)
            self._buffers[storage] = self._device.create_buffer_with_data(
                data=words, usage="STORAGE|COPY_SRC"
            )
        return self._buffers[storage]

    def _call(self, launch: Planned, text: str) -> tuple[Any, Any, tuple[int, int, int]]:
        # TVM's WGSL binds the buffers in order, and then a uniform with the scalars and the grid's size.
        tensors = [arg for arg in launch.args if isinstance(arg, Tensor)]
        values = map(np.asarray, [*launch.scalars.values(), launch.grid[0]])
        scalars = b"".join(v.astype("float32" if v.dtype.kind == "f" else "int32").tobytes() for v in values)
        bound = [self._buffer(tensor.storage) for tensor in tensors]
        bound.append(self._device.create_buffer_with_data(data=scalars, usage="UNIFORM"))
        pipeline = _pipeline(_with_wide_barriers(text, launch), launch.code.name)
        entries = [{"binding": number, "resource": {"buffer": buffer}} for number, buffer in enumerate(bound)]
        group = self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        return pipeline, group, launch.grid

    def submit(self, repeats: int) -> float:
        """Runs all the launches so many times, and gives the seconds that one round took."""
        encoder = self._device.create_command_encoder()
        computing = encoder.begin_compute_pass()
        for pipeline, group, grid in self._calls * repeats:
            computing.set_pipeline(pipeline)
            computing.set_bind_group(0, group)
            computing.dispatch_workgroups(*grid)
        computing.end()
        commands = encoder.finish()
        started = time.perf_counter()
        self._device.queue.submit([commands])
        self._device.queue.read_buffer(self._fence)  # Waits for all that was submitted before it.
        return (time.perf_counter() - started) / repeats

    def time(self) -> float:
        repeats = int(np.clip(_TIMED_FOR / self.submit(1), 1, _MOST_REPEATS))
        return min(self.submit(repeats) for _ in range(3))

    def read(self, tensor: Tensor) -> np.ndarray:
        storage = tensor.storage
        data = self._device.queue.read_buffer(self._buffer(storage))
        return np.frombuffer(data, storage.dtype, storage.size).reshape(tensor.shape).copy()


@cache
def _pipeline(text: str, entry: str) -> Any:
    device = open_device()
    stage = {"module": device.create_shader_module(code=text), "entry_point": entry}
    return device.create_compute_pipeline(layout="auto", compute=stage)


_MESA_TURNS = 65535
_OVERFLOWING = ("Add", "Sub", "Mul", "LShift")


def _lacking_type(launch: Planned, has_float16: bool) -> str:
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


def _silently_wrong(launch: Planned, adapter: str) -> str:
    """Says why a kernel would run on this adapter and give wrong numbers, if it would."""
    # A store of int64 fails outright, and `_lacking_type` names its buffer.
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


def _from_text(text: str) -> str:
    """What TVM or `wgpu` says of a function that WGSL lacks."""
    if call := re.search(
        r"Unresolved call .*?tirx\.(\w+)|no definition in scope for identifier: `(\w+)`", text
    ):
        return (
            f"TVM cannot write `{call[1] or call[2]}` for WebGPU.\nNext: Spell it out with other operations. "
            "`gpu.simulate` runs it as it is."
        )
    return ""


def _without_listing(text: str) -> str:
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
