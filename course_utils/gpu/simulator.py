"""Simulates a program: plans its launches, runs each, and gathers the counts and the findings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from course_utils.gpu import causes, faults, limits
from course_utils.gpu.grid import Grid, Tally
from course_utils.gpu.limits import Budget, TooLong
from course_utils.gpu.memory import Buffer, Contents, Fault
from course_utils.gpu.places import Places
from course_utils.gpu.plan import (
    MOST_ELEMENTS,
    MOST_LAUNCHES,
    BadInputs,
    NotOnTheGPU,
    Plan,
    Planned,
    Storage,
    TooManyLaunches,
    legalized,
)
from course_utils.gpu.threads import Threads
from course_utils.ir.device_code import Memory, Store, Unsupported, within
from course_utils.ir.loops import Kernel
from course_utils.ir.places import script_lines
from course_utils.ir.read_kernel import read_kernel
from course_utils.report import Finding
from course_utils.simulation import Device, Hazard, Launch, Simulation

_MOST_FINDINGS = 3


def simulate(
    program: Any,
    *inputs: np.ndarray,
    device: Device = Device(),  # noqa: B008 (it is frozen)
    insert_barriers: bool = True,
    record: bool = False,
    lines: Mapping[str, str] | None = None,
) -> Simulation:
    """Runs a Schedule, a PrimFunc or a module as a GPU would. What is wrong with it comes back as findings.

    Without `inputs` it gets random numbers. With `insert_barriers=False`, TVM adds no barriers of its own.
    `record` keeps each kernel's `touches`. `lines` is the learner's code, as in `Artefact.lines`.
    """
    plan = Plan(legalized(program), insert_barriers, to_simulate=True)
    places = Places(program, script_lines(plan.module) if lines is None else lines)
    run = _Run(plan, places, Budget(record), device)
    try:
        with np.errstate(all="ignore"):
            return run.whole(inputs)
    except Unsupported as error:
        message = f"The program uses {error}, which the simulator cannot run."
        return run.stopped(Finding("not-simulated", message, advice="Try a form of it that does without."))
    except TooLong as error:
        message = f"The program takes more than {error}, which is past the simulator's limit."
        advice = "Spread the work over more threads, end any endless loop, or try smaller arrays."
        return run.stopped(Finding("too-long", message, advice=advice))


class _Run:
    def __init__(self, plan: Plan, places: Places, budget: Budget, device: Device) -> None:
        self._plan, self._places, self._budget, self._device = plan, places, budget, device
        self._contents: dict[Storage, Contents] = {}
        self._launches: list[Launch] = []
        self._findings: list[Finding] = []
        self._warnings: list[Finding] = []
        self._hazards: list[Hazard] = []

    def whole(self, inputs: tuple[np.ndarray, ...]) -> Simulation:
        if refused := self._prepare(inputs):
            return self._result(refused)
        launches = self._plan.launches
        self._launches = list(map(_unrun, launches))
        if mistakes := list(self._before_running(self._device)):
            return self._result(mistakes)
        running = [replace(one, grid=(1, 1, 1)) if self._device.first_block_only else one for one in launches]
        limits.require_small(running)
        for number, launch in enumerate(running):
            self._launches[number] = replace(self._launch(launch), grid=launches[number].grid)
        if self._device.first_block_only:
            return self._result(self._findings)
        outputs = []
        for tensor in self._plan.outputs:
            if tensor.storage.size > MOST_ELEMENTS:
                raise TooLong(f"{MOST_ELEMENTS:,} elements for `{tensor.storage.name}`")
            contents = self._of(tensor.storage)
            outputs.append(contents.data.reshape(tensor.shape))
            if not self._findings and not contents.written.all():
                self._findings.append(faults.not_written(tensor.storage.name, tensor.shape, contents.written))
        # An odd binding does harm only sometimes. Where it does, all else follows from it.
        if (odd := self._odd_bindings()) and self._findings:
            self._findings = [*odd, replace(self._findings[0], where="", advice="")]
        else:
            self._warnings[:0] = odd
        codes = dict.fromkeys(launch.code for launch in launches)
        self._warnings[:0] = filter(None, (causes.lanes_collide(code.body, self._places) for code in codes))
        if len(codes) < len(launches):
            self._warnings += filter(
                None, (causes.loop_on_the_host(k, self._places) for k in self._kernels())
            )
        return replace(self._result(self._findings), outputs=tuple(outputs))

    def stopped(self, refusal: Finding) -> Simulation:
        """A mistake that makes a program large is worth more than the news that it is."""
        known = [
            causes.cooperative_local(self._kernel(launch.function), memory.name, self._places)
            for launch in self._plan.launches
            for memory in launch.code.allocated
            if launch.elements(memory) > MOST_ELEMENTS
        ]
        return self._result([*filter(None, known), *self._findings, refusal])

    def _result(self, findings: list[Finding]) -> Simulation:
        kept = tuple(dict.fromkeys(findings))[:_MOST_FINDINGS]
        warnings = tuple(self._warnings[:_MOST_FINDINGS])
        return Simulation((), tuple(self._launches), kept, warnings, tuple(self._hazards[:_MOST_FINDINGS]))

    def _kernel(self, function: str) -> Kernel:
        return read_kernel(function, self._plan.module[function])

    def _kernels(self) -> list[Kernel]:
        return list(map(self._kernel, dict.fromkeys(launch.function for launch in self._plan.launches)))

    def _odd_bindings(self) -> list[Finding]:
        return list(filter(None, (causes.odd_binding(kernel, self._places) for kernel in self._kernels())))

    def _prepare(self, inputs: tuple[np.ndarray, ...]) -> list[Finding]:
        """Makes the plan, or says why there is none."""
        try:
            self._plan.make(inputs)
        except BadInputs as error:
            return [Finding("wrong-signature", str(error))]
        except Exception as error:  # TVM's passes raise several types.
            if not self._plan.function:
                raise
            kernel = self._kernel(self._plan.function)
            if cause := causes.always_wrong(kernel, self._places):
                return [cause]
            if isinstance(error, TooManyLaunches):
                if cause := causes.loop_on_the_host(kernel, self._places):
                    return [cause]
                raise TooLong(f"{MOST_LAUNCHES:,} launches") from None
            if isinstance(error, Unsupported):
                if "`red_buf" in str(error):  # TVM's own buffer, which it has handed to the host by mistake.
                    return [causes.unrolled_reduction(self._places)]
                raise
            if isinstance(error, NotOnTheGPU):
                return [causes.not_on_the_gpu(kernel, str(error), self._places)]
            odd = causes.odd_binding(kernel, self._places)
            return list(filter(None, [odd, causes.refusal(error, kernel, self._places)]))
        return []

    def _before_running(self, device: Device) -> Iterator[Finding]:
        yield from filter(None, (causes.always_wrong(kernel, self._places) for kernel in self._kernels()))
        mistakes: list[Finding] = []
        for launch in self._plan.launches:
            for memory in (memory for memory in launch.code.allocated if memory.scope == "global"):
                yield causes.global_inside(memory.name, self._places)
            mistakes += limits.past_limits(launch, device, self._places)
            mistakes += filter(None, [limits.copied_by_every_thread(launch, self._places)])
        yield from (*self._odd_bindings(), *mistakes) if mistakes else ()

    def _of(self, storage: Storage) -> Contents:
        if storage not in self._contents:
            self._contents[storage] = (
                Contents.fresh(storage.size, storage.dtype)
                if storage.initial is None
                else Contents(storage.initial.flatten(), np.ones(storage.size, bool))
            )
            if self._device.first_block_only:
                self._contents[storage].written[:] = True  # The other blocks might have.
        return self._contents[storage]

    def _launch(self, launch: Planned) -> Launch:
        grid, code = Grid(launch.grid, launch.block), launch.code
        written = {store.memory for store in within(code.body, Store)}
        buffers = {}
        for param, arg in zip(code.params, launch.args, strict=True):
            if isinstance(param, Memory):
                buffers[param] = Buffer(param, arg.shape, grid, param in written, self._of(arg.storage))
        for memory in code.allocated:
            buffers[memory] = Buffer(memory, launch.shape(memory), grid, True, None)
        threads = Threads(code.body, grid, buffers, launch.scalars, self._budget)
        try:
            threads.run(code.body, None)
        finally:
            traffic = tuple(buffer.finish() for buffer in buffers.values())
            observed = [fault for buffer in buffers.values() for fault in buffer.faults.values()]
            self._note([*observed, *filter(None, [threads.divergence])], launch)
        near, far = (
            [b for memory, b in buffers.items() if memory.scope == scope] for scope in ("shared", "global")
        )
        return replace(
            _unrun(launch),
            barriers=threads.barriers.most,
            steps=threads.stores.most,
            flops=threads.flops.total,
            most_global_reads=Tally.most_of([buffer.reads.elements for buffer in far]),
            most_global_writes=Tally.most_of([buffer.writes.elements for buffer in far]),
            most_shared_reads=Tally.most_of([buffer.reads.elements for buffer in near]),
            most_reads=Tally.most_of([buffer.reads.elements for buffer in (*near, *far)]),
            buffers=traffic,
            touches=tuple(threads.touches),
        )

    def _note(self, observed: list[Fault], launch: Planned) -> None:
        def time(fault: Fault) -> tuple[int, bool, int]:
            # A read that comes too early is a race first, and only therefore a read of nothing.
            return fault.first.phase, fault.code == "uninitialised-read", fault.first.step

        explained = []
        for fault in sorted(observed, key=time):
            finding = faults.describe(fault, launch, self._places)
            if fault.code == "same-value":
                self._warnings.append(finding)
            else:
                explained.append((self._explained(fault, finding, launch), finding.code, fault))
        # A mistake in the schedule comes before the faults that may only follow from it.
        for finding, _, fault in sorted(explained, key=lambda entry: entry[0].code == entry[1]):
            self._findings.append(finding)
            self._hazards.append(faults.hazard(fault, finding.code, launch))

    def _explained(self, fault: Fault, seen: Finding, launch: Planned) -> Finding:
        kernel = self._kernel(launch.function)
        own = next((b for b in kernel.buffers if fault.memory and b.name == fault.memory.name), None)
        if own is None:
            return seen
        explain_it = causes.shared_by_mistake if fault.code == "race" else causes.cooperative_local
        if cause := explain_it(kernel, own.name, self._places):
            return replace(cause, message=f"{cause.message} {seen.message}")
        if self._places.of_lines(fault.first.line) and own.scope != "global" and own.shape != fault.shape:
            note = f"TVM has shrunk `{own.name}` to the part in use, so its indices may be shifted."
            return replace(seen, message=f"{seen.message} {note}")
        return seen


def _unrun(launch: Planned) -> Launch:
    shared, local = (sum(launch.bytes_by_buffer(scope).values()) for scope in ("shared", "local"))
    return Launch(launch.code.name, launch.function, launch.grid, launch.block, shared, local)
