"""One arena for a Relax function's intermediate tensors: when each is alive, and a run with them placed."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import relax, tirx

from course_utils import device
from course_utils.ir.outline import Graph
from course_utils.ir.read_graph import bindings, read_graph
from course_utils.ir.read_module import functions_of

#: TVM's kernels take it that each tensor starts at a multiple of this many bytes.
ALIGNMENT = 64
_PASSES = relax.transform
_MOST_ON_STACK = 32 * 1024


class Lifetime(NamedTuple):
    """A tensor that is alive from step `first` to step `last`, and at both of them."""

    bytes: int
    first: int
    last: int


def lifetimes(program: tvm.IRModule | Graph) -> list[Lifetime]:
    """Lists the tensors that the kernels and registered functions of `main` make, in that order.

    Each such call is a step. A result that `main` returns outlives the arena, and is not listed. The results
    of one call count as one: each is alive while any is, and none is listed if any is returned.
    """
    return [life for life in _results(_graph(program)) if life]


def arena_bytes(tensors: Sequence[Sequence[int]], offsets: Sequence[int]) -> int:
    return max((offset + size for (size, _, _), offset in zip(tensors, offsets, strict=True)), default=0)


def why_unsafe(tensors: Sequence[Sequence[int]], offsets: Sequence[int]) -> str:
    """Says why a plan would spoil a run, or gives "" if it is safe."""
    if len(offsets) != len(tensors):
        return f"There are {len(offsets)} offsets for {len(tensors)} tensors."
    for number, ((size, first, last), offset) in enumerate(zip(tensors, offsets, strict=True)):
        if offset < 0 or offset % ALIGNMENT:
            return f"Tensor {number} is at {offset}, which is not 0 or a positive multiple of {ALIGNMENT}."
        for other, ((length, start, end), at) in enumerate(zip(tensors[:number], offsets, strict=False)):
            if max(first, start) <= min(last, end) and max(offset, at) < min(offset + size, at + length):
                return (
                    f"Tensors {other} and {number} are both alive at step {max(first, start)}, and both hold "
                    f"byte {max(offset, at)}."
                )
    return ""


def load(
    module: tvm.IRModule, offsets: Sequence[int] | None = None, target: Any = None
) -> Callable[..., Any]:
    """Compiles `main` with its `lifetimes` at these offsets of one arena, or else with TVM's own plan."""
    return machine(module, offsets, target)["main"]


def machine(
    module: tvm.IRModule, offsets: Sequence[int] | None = None, target: Any = None
) -> relax.VirtualMachine:
    """The virtual machine behind `load`, for a caller that wants to watch its calls."""
    target = tvm.target.Target(target or device.host_target())
    if offsets is None:
        return _compiled(module, target, "default")
    results = _results(graph := _graph(module))
    tensors = [life for life in results if life]
    if others := [
        node.callee for node in graph.calls if not _makes_tensors(node) and node.callee != "relax.reshape"
    ]:
        raise ValueError(
            f"`{others[0]}` is not a kernel yet, so its memory is unknown. Lower the module first."
        )
    if cause := why_unsafe(tensors, offsets):
        raise ValueError(cause)
    left = iter(offsets)
    places = [int(next(left)) if life else None for life in results]
    lowered = _with_allocations(module)
    lowered["main"] = _Placer(lowered, places, arena_bytes(tensors, offsets)).visit_expr(lowered["main"])
    rest = [
        _PASSES.LowerAllocTensor(),
        _PASSES.LowerRuntimeBuiltin(),
        _PASSES.ComputePrimValue(),
        _PASSES.VMShapeLower(),
        _PASSES.AttachGlobalSymbol(),
    ]
    return _compiled(lowered, target, tvm.transform.Sequential(rest))


def planned_by_tvm(module: tvm.IRModule) -> int:
    """The bytes that TVM's own planner sets aside for the intermediate tensors of a lowered `main`."""
    planned = _PASSES.StaticPlanBlockMemory()(_with_allocations(module))
    values = (binding.value for binding in bindings(planned["main"]))
    return sum(int(value.args[0][0]) for value in values if _is_call(value, "relax.memory.alloc_storage"))


def _compiled(module: tvm.IRModule, target: Any, relax_pipeline: Any) -> relax.VirtualMachine:
    def pipeline() -> tuple[Any, ...]:
        lower, *finish = tirx.get_tir_pipeline("s_tir")
        return tvm.transform.Sequential(
            [lower, tirx.transform.prim_func_pass(on_stack, opt_level=0)]
        ), *finish

    tirx.register_tir_pipeline("tiles_on_stack", pipeline)
    return device.machine(
        tvm.compile(module, target, relax_pipeline=relax_pipeline, tir_pipeline="tiles_on_stack")
    )


def on_stack(kernel: tirx.PrimFunc, _module: Any, _context: Any) -> tirx.PrimFunc:
    """Keeps a kernel's small buffers on the stack, where LLVM can hold a tile of sums in registers.

    TVM takes a buffer of 1 KB or more from the heap. In a parallel loop, each term is then stored to it.
    """

    def marked(allocation: tirx.AllocBuffer) -> tirx.AllocBuffer:
        buffer = allocation.buffer
        if not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
            return allocation
        is_small = prod(map(int, buffer.shape)) * tvm.DataType(str(buffer.dtype)).itemsize <= _MOST_ON_STACK
        return (
            tirx.AllocBuffer(buffer, {"disable_lower_builtin": tirx.IntImm("bool", 1)})
            if is_small
            else allocation
        )

    return tvm_ffi.structural_map(kernel, (tirx.AllocBuffer, marked))


def _graph(program: tvm.IRModule | Graph) -> Graph:
    return (
        program if isinstance(program, Graph) else read_graph("main", program["main"], functions_of(program))
    )


def _makes_tensors(node: Any) -> bool:
    return node.kind in ("kernel", "extern")


def _results(graph: Graph) -> list[Lifetime | None]:
    """Has an entry for each tensor that a call makes, which is None if `main` returns that tensor."""
    steps = {node.name: step for step, node in enumerate(filter(_makes_tensors, graph.nodes))}
    last, owners = dict(steps), dict[str, set[str]]()
    for node in graph.nodes:
        read = set[str]().union(*(owners[name] for name in node.inputs))
        # A reshape, a tuple and an item of one only name the memory of what they read.
        owners[node.name] = {node.name} if node.name in steps else read
        last |= dict.fromkeys(read, steps[node.name]) if node.name in steps else {}
    returned = set[str]().union(*(owners[name] for name in graph.outputs))
    return [
        None if name in returned else Lifetime(size, step, last[name])
        for name, step in steps.items()
        for size in graph.node(name).sizes
    ]


def _with_allocations(module: tvm.IRModule) -> tvm.IRModule:
    passes = [_PASSES.ToNonDataflow(), _PASSES.RemovePurityChecking(), _PASSES.CallTIRRewrite()]
    return tvm.transform.Sequential(passes)(module)


def _is_call(value: Any, operator: str) -> bool:
    return isinstance(value, relax.Call) and getattr(value.op, "name", "") == operator


@relax.expr_functor.mutator
class _Placer(relax.PyExprMutator):
    """Turns each allocation that has a place into a view of the arena."""

    def __init__(self, module: tvm.IRModule, places: list[int | None], size: int) -> None:
        super().__init__(module)
        self._places, self._size, self._arena = iter(places), size, None

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        if not _is_call(binding.value, "relax.builtin.alloc_tensor") or (at := next(self._places)) is None:
            return super().visit_var_binding_(binding)
        emit, memory, ty = self.builder_.emit, relax.op.memory, binding.var.ty
        if self._arena is None:
            self._arena = emit(memory.alloc_storage(relax.ShapeExpr([self._size]), 0, "global", "uint8"))
        # A kernel refuses a tensor that has an offset, so the offset is moved into its address.
        placed = memory.ensure_zero_offset(
            emit(memory.alloc_tensor(self._arena, at, ty.shape, str(ty.dtype)))
        )
        self.set_var_remap(binding.var, emit(placed))
