"""The forms that an answer takes: how it is called, and what becomes its artefact.

These run in the answer's process. By default an answer gets its case's `given` values in order; a form's
`call` replaces that, for instance to hand the answer a module or a traced network that is made from `given`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx, topi

from course_utils.diagnose.externs import ANSWER_PREFIX
from course_utils.ir.read_module import as_module, extern_names
from course_utils.ir.read_trace import trace_data
from course_utils.judge.messages import Artefact, Build

Answer = Callable[..., Any]
Given = dict[str, Any]


class WrongResult(Exception):
    """The answer returned the wrong kind of thing."""

    def __init__(self, result: Any, wanted: str) -> None:
        found = "nothing (`None`)" if result is None else f"a `{type(result).__name__}`"
        super().__init__(f"Your function returned {found}, but it should return {wanted}.")


def _with_given(answer: Answer, given: Given) -> Any:
    return answer(*given.values())


def _module_artefact(result: Any) -> Artefact:
    if not isinstance(result, tvm.IRModule | tirx.PrimFunc | s_tir.Schedule):
        is_undecorated = inspect.isfunction(result)
        wanted = (
            "a PrimFunc, which takes `@T.prim_func(s_tir=True)` above the inner function"
            if is_undecorated
            else "an IRModule or a PrimFunc"
        )
        raise WrongResult(result, wanted)
    module = as_module(result)
    missing = tuple(
        name for name in extern_names(module) if tvm.get_global_func(name, allow_missing=True) is None
    )
    registered = tuple(tvm_ffi.registry.list_global_func_names()) if missing else ()
    return Artefact(module=tvm.ir.save_json(module), missing=missing, registered=registered)


@dataclass(frozen=True)
class Module:
    """The answer returns an IRModule or a PrimFunc. A translator or a pass is this form with its own
    `call`."""

    call: Callable[[Answer, Given], Any] = _with_given

    def produce(self, answer: Answer, request: Build) -> Artefact:
        return _module_artefact(self.call(answer, request.given))


@dataclass(frozen=True)
class Tensors:
    """The answer gets a placeholder for each input, then the `given` values, and returns tensor
    expressions."""

    names: tuple[str, ...] = ("x", "weight", "bias")

    def produce(self, answer: Answer, request: Build) -> Artefact:
        inputs = [
            te.placeholder(*spec, name=self.names[number]) for number, spec in enumerate(request.inputs)
        ]
        result = answer(*inputs, *request.given.values())
        outputs = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(output, te.Tensor) for output in outputs):
            raise WrongResult(result, "a tensor expression, such as `te.compute` gives")
        # An input that is returned as it is needs a copy to be an output.
        outputs = [topi.identity(t) if any(t.op.same_as(x.op) for x in inputs) else t for t in outputs]
        return _module_artefact(te.create_prim_func([*inputs, *outputs]))


@dataclass(frozen=True)
class Extern:
    """The answer is a destination-passing function of TVM's tensors. `output` gives its output's shape."""

    output: Callable[[Build], tuple[int, ...]]

    def produce(self, answer: Answer, request: Build) -> Artefact:
        name = ANSWER_PREFIX + request.exercise
        tvm.register_global_func(name, answer, override=True)
        params = [
            relax.Var(f"x{number}", relax.TensorType(*spec)) for number, spec in enumerate(request.inputs)
        ]
        builder = relax.BlockBuilder()
        with builder.function("main", params):
            call = relax.call_dps_packed(
                name, params, relax.TensorType(self.output(request), request.inputs[0][1])
            )
            builder.emit_func_output(builder.emit(call))
        return _module_artefact(builder.get())


@dataclass(frozen=True)
class Scheduled:
    """The answer transforms a Schedule of `start(given)`. Only its trace counts: the judge replays it."""

    start: Callable[[Given], Any]
    call: Callable[[Answer, s_tir.Schedule, Given], Any] = lambda answer, sch, given: answer(sch)

    def produce(self, answer: Answer, request: Build) -> Artefact:
        sch = s_tir.Schedule(as_module(self.start(request.given)), seed=1)
        self.call(answer, sch, request.given)
        instructions, decisions = trace_data(sch)
        intrinsics = {}
        for name in (attributes[0] for kind, _, attributes, _ in instructions if kind == "Tensorize"):
            intrinsic = s_tir.TensorIntrin.get(name)
            intrinsics[name] = (tvm.ir.save_json(intrinsic.desc), tvm.ir.save_json(intrinsic.impl))
        return Artefact(trace=(instructions, decisions), intrinsics=intrinsics)


@dataclass(frozen=True)
class Value:
    """The answer (or `call`) returns plain data: numbers, strings, arrays, and lists and dicts of them."""

    call: Callable[[Answer, Given], Any] = _with_given

    def produce(self, answer: Answer, request: Build) -> Artefact:
        value = self.call(answer, request.given)
        if value is None:
            raise WrongResult(value, "a value")
        return Artefact(value=value)


Form = Module | Tensors | Extern | Scheduled | Value
