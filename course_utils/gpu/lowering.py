"""Takes a PrimFunc through TVM's own passes, to the kernels that it writes source for and their host code."""

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx

from course_utils.ir.read_device import Shapes, unflattened_shapes
from course_utils.ir.read_kernel import find_all
from course_utils.ir.read_module import functions_of

#: No runtime is needed to write source for these.
TARGETS: dict[str, Any] = {"wgsl": "webgpu", "cuda": {"kind": "cuda", "arch": "sm_90"}, "metal": "metal"}

_AFTER_THE_SPLIT = ["tirx.MakePackedAPI", "tirx.FP8StorageLegalize", "tirx.BF16StorageLegalize"]
_WAITING = ("tirx.tvm_storage_sync", "tirx.tvm_thread_allreduce")


@dataclass(frozen=True)
class Lowered:
    host: tirx.PrimFunc
    kernels: dict[str, tirx.PrimFunc]
    shapes: Shapes


@tvm.instrument.pass_instrument
class _NoteShapes:
    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        self.shapes = shapes

    def run_before_pass(self, mod: tvm.IRModule, info: Any) -> None:
        if info.name == "tirx.FlattenBuffer":
            for func in mod.functions.values():
                self.shapes.update(unflattened_shapes(func))


@tvm.instrument.pass_instrument
class _KeepLoops:
    """A loop is far quicker to simulate than its copies. But TVM places its barriers after unrolling, so
    where one of those is concerned, the unrolled code is what must be judged."""

    def should_run(self, mod: tvm.IRModule, info: Any) -> bool:
        if info.name != "tirx.UnrollLoop":
            return True
        with tvm.transform.PassContext():
            unrolled = tirx.transform.UnrollLoop()(mod)
        return _loops_with_barriers(unrolled) != _loops_with_barriers(mod)


def lower(
    name: str, func: tirx.PrimFunc, insert_barriers: bool, language: str = "wgsl", to_simulate: bool = False
) -> Lowered:
    skipped = _AFTER_THE_SPLIT + ([] if insert_barriers else ["s_tir.ThreadSync"])
    if language == "wgsl" and any(_scope(var) == "shared.dyn" for var in find_all(func, tvm.ir.Var)):
        # WebGPU has only the kind of shared memory whose size is part of the kernel.
        func = tvm.ir.load_json(tvm.ir.save_json(func).replace('"shared.dyn"', '"shared"'))
    target = tvm.target.Target(TARGETS[language], host="llvm")
    module = tirx.transform.BindTarget(target)(tvm.IRModule({name: func.with_attr("global_symbol", name)}))
    shapes: dict[str, tuple[int, ...]] = {}
    instruments = [_NoteShapes(shapes), *[_KeepLoops()] * to_simulate]
    with tvm.transform.PassContext(disabled_pass=skipped, instruments=instruments):
        functions = functions_of(tirx.get_tir_pipeline("default")[0](module))
    host = functions.pop(name)
    if to_simulate:
        # As in `source`. It removes a store of an element to itself, which would look like a race.
        functions = functions_of(tirx.transform.StmtSimplify()(tvm.IRModule(functions)))
    return Lowered(host, functions, shapes)


def source(name: str, kernel: tirx.PrimFunc) -> str:
    """The kernel's source, in the language that it was lowered for."""
    module = tirx.get_tir_pipeline("default")[2]()(tvm.IRModule({name: kernel}))
    target = kernel.attrs["target"]
    return str(tvm.get_global_func(f"target.build.{target.kind.name}")(module, target).inspect_source())


def _scope(var: Any) -> str:
    return str(getattr(var.ty, "storage_scope", ""))


def _loops_with_barriers(mod: tvm.IRModule) -> list[str]:
    """Names the loops that hold a barrier, or in which TVM may put one."""
    return [
        str(loop.loop_var.name)
        for func in mod.functions.values()
        for loop in find_all(func.body, tirx.For)
        if any(getattr(call.op, "name", "") in _WAITING for call in find_all(loop, tvm.ir.Call))
        or any("shared" in _scope(store.buffer) for store in find_all(loop, tirx.BufferStore))
        and any("shared" in _scope(load.source) for load in find_all(loop, tvm.ir.TensorLoad))
    ]
