"""The real run: a program's WGSL, through `wgpu`, on whatever adapter the machine has."""

import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from course_utils.diagnose.errors import explain
from course_utils.gpu import refusals
from course_utils.gpu.adapters import FLOAT16, Adapter, adapter, no_adapter, open_device
from course_utils.gpu.lowering import source
from course_utils.gpu.plan import Plan, Planned, Storage, Tensor, legalized
from course_utils.gpu.simulator import simulate
from course_utils.ir.device_code import Load, Store, within
from course_utils.render.charts import duration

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
        types = (refusals.lacking_type(one, FLOAT16 in open_device().features) for one in plan.launches)
        return not_run(next(filter(None, types), refusals.from_text(str(error)) or otherwise))

    plan = Plan(legalized(program), insert_barriers, to_simulate=False)
    try:
        plan.make(inputs)
        for reason in filter(None, (refusals.silently_wrong(one, found.name) for one in plan.launches)):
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
        return failed(error, f"{found.name} refused it: {refusals.without_listing(str(error))}")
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
