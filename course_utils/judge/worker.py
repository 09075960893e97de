"""The throwaway process: the only place where a learner's IR is loaded, compiled and run.

It reports what happened and decides nothing. A request is `(method, *arguments)` of `Worker`.
"""

import gc
from collections.abc import Callable, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, s_tir, te
from tvm_ffi.serialization import from_json_graph_str

from course_utils import arena, device, timing
from course_utils.device import QUICK_TARGET, host_target
from course_utils.diagnose.errors import explain
from course_utils.diagnose.numbers import poison
from course_utils.gpu.simulator import simulate
from course_utils.ir.outline import Outline
from course_utils.ir.probe import expose_buffers, expose_values
from course_utils.ir.read_kernel import read_shape
from course_utils.ir.read_module import as_module, outline
from course_utils.ir.read_trace import replay
from course_utils.judge import guards
from course_utils.judge.messages import Artefact, Call, Failure, Values, to_plain, to_tvm
from course_utils.processes import wire
from course_utils.simulation import Device, Simulation
from course_utils.structure.costs import ModuleCosts, costs
from course_utils.structure.instruments import Instrumented
from course_utils.structure.watched import Watched

_OWN_FUNCTIONS = frozenset(tvm_ffi.registry.list_global_func_names())

Arrays = tuple[np.ndarray, ...]
Shapes = tuple[tuple[int, ...], ...]


def _target(target: dict[str, Any] | str | None) -> tvm.target.Target:
    return host_target() if target == "host" else tvm.target.Target(target or QUICK_TARGET)


def _flatten(result: Any) -> list[np.ndarray]:
    if result is None:
        return []
    if isinstance(result, tvm.runtime.Tensor):
        return [result.numpy()]
    if isinstance(result, Sequence) and not isinstance(result, str):
        return [array for item in result for array in _flatten(item)]
    return [np.asarray(result, dtype=np.float64 if isinstance(result, float) else np.int64)]


class Worker:
    def __init__(self, ask_judge: Callable[[Call], Any]) -> None:
        self._ask_judge = ask_judge
        self._compiled: dict[str, Any] = {}

    def load(self, artefact: Artefact, start: str, steps: int | None, target: Any) -> Outline:
        """Load a module, or replay the first `steps` instructions of a trace on `start`."""
        self._compiled.clear()
        self._target, self._is_schedule = target, bool(start)
        if start:
            for name, pair in artefact.intrinsics.items():
                s_tir.TensorIntrin.register(name, *map(tvm.ir.load_json, pair), override=True)
            self._program = replay(tvm.ir.load_json(start), list(artefact.trace or ([], [])), steps)
        else:
            # `load_json` would first rewrite the text, weights and all, in case an older TVM had saved it.
            self._program = from_json_graph_str(artefact.module)
        self._module, self._lines = as_module(self._program), artefact.lines
        self._offsets, self._outline = artefact.offsets, outline(self._module)
        for name in self._outline.externs:
            if name in _OWN_FUNCTIONS:
                raise ValueError(
                    f"`{name}` is one of TVM's own functions, which an answer may not call directly"
                )
            tvm.register_global_func(name, partial(self._call_extern, name), override=True)
        return self._outline

    def own_functions(self) -> tuple[str, ...]:
        return tuple(_OWN_FUNCTIONS)

    def run(self, inputs: Arrays, shapes: Shapes, second: bool) -> Values:
        """The outputs. `shapes` stands in for a PrimFunc's output shapes where they are symbolic."""
        return self.invoke(self._outline.entry, inputs, (), shapes, second)

    def invoke(self, entry: str, inputs: Arrays, state: Arrays, shapes: Shapes, second: bool) -> Values:
        """Call a function on `inputs` and `state`. Gives the state as the call left it, then the outputs."""
        tensors = [to_tvm(array) for array in (*inputs, *state)]
        if entry in self._outline.kernels:
            # A schedule runs as it is, since how TVM shrinks its buffers is part of what is being checked.
            outputs, _ = self._run_kernel(entry, tensors, shapes, second, expose=not self._is_schedule)
        else:
            if "plain" not in self._compiled:
                self._compiled["plain"] = self._machine(self._module, self._target)
            outputs = self._run_machine(self._compiled["plain"], entry, tensors, second)
        return Values((*(tensor.numpy() for tensor in tensors[len(inputs) :]), *outputs))

    def simulate(self, inputs: Arrays, limits: Device, insert_barriers: bool) -> Simulation:
        return simulate(
            self._program, *inputs, device=limits, insert_barriers=insert_barriers, lines=self._lines
        )

    def watch(self, entry: str, inputs: Arrays, shapes: Shapes) -> Watched:
        """Run a kernel with every access checked and counted."""
        if (key := f"watched {entry}") not in self._compiled:
            if (made := Instrumented(self._module[entry])).unfit:
                return Watched(made.unfit[0])
            guarded = not guards.arrays_fit(made.function, inputs)
            self._compiled[key] = made, guards.build(as_module(made.function), _target(self._target), guarded)
        made, library = self._compiled[key]
        outputs, report = (
            self._outputs(self._module[entry], inputs, shapes),
            np.zeros(len(made.slots), "int64"),
        )
        library["main"](*(tensors := list(map(to_tvm, (*inputs, *outputs, report)))))
        *arrays, report = (tensor.numpy() for tensor in tensors)
        return made.read(report, arrays)

    def probe(self, inputs: Arrays, shapes: Shapes, second: bool) -> Values:
        """Every intermediate value, in the order of computation."""
        tensors = list(map(to_tvm, inputs))
        if self._outline.kernel:
            _, scratch = self._run_kernel(self._outline.entry, tensors, shapes, second, expose=True)
            return Values(tuple(scratch.values()), tuple(("", name) for name in scratch))
        if "probe" not in self._compiled:
            module, labels = expose_values(self._module, self._outline.entry)
            self._compiled["probe"] = self._machine(module, self._target), tuple(labels)
        machine, labels = self._compiled["probe"]
        return Values(tuple(self._run_machine(machine, "probe", tensors, second)), labels)

    def costs(self) -> ModuleCosts:
        return ModuleCosts(costs(self._module))

    def assembly(self, target: Any) -> str:
        """The kernels' assembly for any CPU; nothing is run."""
        kernels = {
            name: self._module[name].with_attr("global_symbol", name) for name in self._outline.kernels
        }
        return str(tvm.tirx.build(tvm.IRModule(kernels), _target(target)).inspect_source("asm"))

    def time(self, inputs: Arrays, shapes: Shapes, budget: float) -> float:
        """Seconds for one run for the exercise's target, or else for this CPU: the best within `budget`."""
        outputs = (
            self._outputs(self._module[self._outline.entry], inputs, shapes) if self._outline.kernel else []
        )
        target = _target(self._target or "host")
        if self._offsets is None:
            call = timing.compiled(self._module, *inputs, *outputs, target=target)
        else:
            call = partial(arena.load(self._module, self._offsets, target), *map(to_tvm, inputs))
        return timing.compare({"": call}, seconds=budget, rounds=1)[""]

    @staticmethod
    def _outputs(
        func: Any, inputs: Sequence[Any], shapes: Sequence[Any], second: bool = False
    ) -> list[np.ndarray]:
        arrays = []
        for number, param in enumerate(func.params[len(inputs) :]):
            shape: Any = read_shape(param.ty.shape)
            is_static = all(isinstance(size, int) for size in shape)
            arrays.append(poison(shape if is_static else shapes[number], str(param.ty.dtype), second))
        return arrays

    def _run_kernel(
        self, entry: str, tensors: Sequence[Any], shapes: Shapes, second: bool, expose: bool
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """The outputs, and with `expose` the kernel's own buffers by name."""
        func, buffers = self._module[entry], {}
        count = len(func.params) - len(tensors)
        if expose:
            if (key := f"exposed {entry}") not in self._compiled:
                self._compiled[key] = expose_buffers(func)
            func, buffers = self._compiled[key]
        guarded = not guards.arrays_fit(func, tensors)
        if (key := f"kernel {entry} {expose} {guarded}") not in self._compiled:
            self._compiled[key] = guards.build(as_module(func), _target(self._target), guarded)["main"]
        outputs = list(map(to_tvm, self._outputs(func, tensors, shapes, second)))
        self._compiled[key](*tensors, *outputs)
        arrays = [output.numpy() for output in outputs]
        return arrays[:count], dict(zip(buffers, arrays[count:], strict=False))

    def _machine(self, module: tvm.IRModule, target: Any) -> relax.VirtualMachine:
        lowered = guards.lower(module, _target(target))
        calls_out = self._outline.externs or self._outline.outside_calls
        guarded = bool(calls_out) or not guards.calls_fit(lowered)
        return device.machine(guards.build(lowered, _target(target), guarded))

    @staticmethod
    def _run_machine(machine: Any, entry: str, tensors: Sequence[Any], second: bool) -> list[np.ndarray]:
        def fill(_function: Any, name: str, before: bool, result: Any, *_arguments: Any) -> int:
            if not before and name == "vm.builtin.alloc_tensor":
                result.copyfrom(poison(tuple(result.shape), str(result.dtype), second))
            return 0  # Carry on as usual.

        machine.set_instrument(fill)
        return _flatten(machine[entry](*tensors))

    def _call_extern(self, name: str, *args: Any) -> Any:
        called = self._ask_judge(Call(name, tuple(map(to_plain, args))))
        for tensor, array in zip(args, called.args, strict=True):
            if isinstance(array, np.ndarray):
                tensor.copyfrom(array)
        return to_tvm(called.result)


def serve(reader: IO[bytes], writer: IO[bytes]) -> None:
    def ask_judge(call: Call) -> Any:
        wire.send(writer, call)
        return wire.receive(reader)

    worker = Worker(ask_judge)

    def handle(request: tuple[Any, ...]) -> Any:
        try:
            return getattr(worker, request[0])(*request[1:])
        except Exception as error:
            return Failure((explain(error),))

    wire.serve(reader, writer, handle)


def warm_up() -> None:
    """Pay TVM's and LLVM's first-use costs once, before forking. Nothing is run, so no thread pool starts."""
    x = relax.Var("x", relax.TensorType((2,), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(lambda t: te.compute(t.shape, lambda i: t[i] + 1), x))
    device.machine(tvm.compile(builder.get(), _target(None)))
    wire.warm_up()
    gc.freeze()  # Else each child's first collection would touch, and so copy, all of the parent's pages.
