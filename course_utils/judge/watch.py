"""Watches an answer while it runs, so that a finding can point at the learner's own line."""

import inspect
import sys
import traceback
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import wraps
from types import FrameType
from typing import Any
from unittest import mock

import torch
import tvm_ffi
from tvm import relax, s_tir, te

from course_utils.diagnose.frames import Raised, caller, is_learners
from course_utils.ir.outline import Graph, Node
from course_utils.ir.places import stage_key
from course_utils.ir.read_graph import GraphReader
from course_utils.ir.read_kernel import read_shape
from course_utils.ir.read_module import upstream

_PRIMITIVES = [
    name for name, member in vars(s_tir.Schedule).items() if inspect.isfunction(member) and name[0] != "_"
]


class Watch:
    """The lines at which Relax values were emitted and schedule steps taken."""

    def __init__(self) -> None:
        self.lines: dict[str, str] = {}
        self._emitted: list[tuple[Any, Any]] = []
        self._computes: list[tuple[Any, str]] = []
        self._stages: list[str] = []  #: Of the PrimFunc that was made last.

    @contextmanager
    def active(self) -> Iterator[None]:
        register = tvm_ffi.core._register_global_func
        with ExitStack() as stack:
            for owner, names, note in (
                (relax.BlockBuilder, ("emit", "emit_output"), self._note_value),
                (s_tir.Schedule, _PRIMITIVES, self._note_step),
                (te, ("compute",), self._note_compute),
                (te, ("create_prim_func",), self._note_stages),
                (relax.utils, ("create_prim_func",), self._note_stages),
            ):
                for name in names:
                    stack.enter_context(mock.patch.object(owner, name, _followed(getattr(owner, name), note)))
            # The judge calls an answer once for each case. One that registers a function is not wrong for
            # that.
            again = mock.patch.object(
                tvm_ffi.core, "_register_global_func", lambda name, f, _: register(name, f, True)
            )
            stack.enter_context(again)
            yield
        self._keep_stages("")

    def _note_compute(self, _shape: Any, result: Any) -> None:
        tensor = result if isinstance(result, te.Tensor) else result[0]
        self._computes.append((tensor.op, caller(inspect.currentframe())))

    def _note_stages(self, tensors: Any, _func: Any) -> None:
        lines = {op.__chandle__(): line for op, line in self._computes}
        ops = [tensor.op for tensor in upstream([t for t in tensors if isinstance(t, te.Tensor)])]
        self._stages = [lines.get(op.__chandle__(), "") for op in ops if isinstance(op, te.ComputeOp)]

    def _keep_stages(self, node: str) -> None:
        self.lines |= {stage_key(node, number): line for number, line in enumerate(self._stages) if line}
        self._stages = []

    def _note_value(self, builder: Any, var: Any) -> None:
        self.lines[str(var.name)] = caller(inspect.currentframe())
        self._emitted.append((var, builder.lookup_binding(var)))
        # Only `emit_te` is sure to call the PrimFunc that was made last, unchanged.
        if any(frame.f_code.co_name == "emit_te" for frame, _ in traceback.walk_stack(None)):
            self._keep_stages(str(var.name))
        self._stages = []

    def _note_step(self, sch: Any, _result: Any) -> None:
        if sch.trace is not None:
            self.lines.setdefault(str(len(sch.trace.insts) - 1), caller(inspect.currentframe()))

    def unfinished_graph(self, raised: Raised) -> Graph | None:
        """What had been built when `raised` struck, with the call that failed as its output."""
        reader = GraphReader({})
        outputs = [reader.bind(var, value) for var, value in self._emitted][-1:]
        if call := raised.inside("call_te"):
            inputs = tuple(name for arg in call["args"] for name in reader.operands(arg))
            callee = getattr(call["func"], "__name__", "")
            outputs = [reader.names.fresh("failed")]
            reader.nodes[outputs[0]] = Node(outputs[0], "kernel", callee, inputs)
            self.lines[outputs[0]] = raised.where
            # Layers that share the failed call show only as tensor expressions.
            for tensor in upstream(raised.values(te.Tensor)):
                reads = (getattr(source.op, "value", None) for source in upstream([tensor]))
                if isinstance(tensor.op, te.ComputeOp) and any(
                    isinstance(value, relax.Var) for value in reads
                ):
                    name = reader.names.fresh("inside")
                    inner = Node(
                        name, "kernel", str(tensor.op.name), (outputs[-1],), read_shape(tensor.shape)
                    )
                    reader.nodes[name] = replace(inner, dtype=str(tensor.dtype))
                    self.lines[name] = f"`{tensor.op.name}`, inside `{callee}`"
                    outputs.append(name)
        return Graph("main", tuple(reader.nodes.values()), tuple(outputs[-1:])) if outputs else None


def _followed(method: Callable[..., Any], note: Callable[[Any, Any], None]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        note(args[0] if args else next(iter(kwargs.values())), result)
        return result

    return wrapper


@contextmanager
def traced_call() -> Iterator[list[str]]:
    """Gives a list that receives the place of the learner's function that is entered first.

    An error that crosses TVM's call boundary is rebuilt from its text. Raise the one that the learner's
    code raised instead: its frames still hold the values that explain it."""
    caught: list[BaseException] = []
    entered: list[str] = []

    def trace(frame: FrameType, event: str, arg: Any) -> Any:
        if not is_learners(frame.f_code.co_filename):
            return None
        if not entered:
            entered.append(f"line {frame.f_code.co_firstlineno}, the function `{frame.f_code.co_name}`")
        if event == "exception":
            caught[:] = [arg[1].with_traceback(arg[2])]
        frame.f_trace_lines = False
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield entered
    except BaseException as error:
        if caught and str(caught[0]) in str(error):
            raise caught[0] from None
        raise
    finally:
        sys.settrace(previous)


class Allocations(torch.overrides.TorchFunctionMode):
    """Counts the bytes of the tensors and arrays that a registered function makes beside its arguments."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        super().__init__()
        tensors = [
            torch.from_dlpack(argument) for argument in arguments if isinstance(argument, tvm_ffi.Tensor)
        ]
        self._arguments = [(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes) for tensor in tensors]
        self._counted: set[int] = set()
        self.bytes = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for start, size in _memory_of(result).items():
            if any(low <= start < high for low, high in self._arguments):
                continue
            # A new tensor often gets the address of one that was freed, and is no view of it.
            if start not in self._counted or start not in _memory_of((args, kwargs)):
                self.bytes += size
                self._counted.add(start)
        return result

    @contextmanager
    def counting(self) -> Iterator[None]:
        with ExitStack() as stack:
            if not tracemalloc.is_tracing():  # NumPy reports its arrays to tracemalloc; PyTorch does not.
                tracemalloc.start()
                stack.callback(tracemalloc.stop)
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            with self:
                yield
            self.bytes += max(0, tracemalloc.get_traced_memory()[1] - before)


def _memory_of(value: Any) -> dict[int, int]:
    """The size of each stretch that the tensors in `value` lie in, by its address."""
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        with suppress(RuntimeError):  # One that a transform such as `vmap` has wrapped owns none.
            return {value.untyped_storage().data_ptr(): value.untyped_storage().nbytes()}
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return {start: size for part in parts for start, size in _memory_of(part).items()}
