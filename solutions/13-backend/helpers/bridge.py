"""The bridge between PyTorch and TVM: a graph of core ATen operators, and calls back into PyTorch."""

import hashlib
import json
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import tvm
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from tvm import relax, s_tir, tirx

from course_utils import arena, device
from course_utils.authoring import Graph, outline
from course_utils.speed.cpu import use_threads, vector_unit

from . import decompositions

aten = torch.ops.aten
_DTYPES = {torch.float32, torch.int64, torch.int32, torch.bool}
#: These read or write a tensor's memory by its strides, which a compiler is free to change.
_BY_STRIDES = {aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default}


class Unsupported(Exception):
    """A graph that this bridge can't carry. PyTorch can still run it."""


class Machine(NamedTuple):
    """What a compiler may know of the processor."""

    lanes: int  #: The float32 values in a vector register.
    registers: int
    threads: int


class Program(NamedTuple):
    """A module whose `main` takes a graph's inputs and returns a tuple of its outputs."""

    module: tvm.IRModule
    offsets: Sequence[int] | None = None  #: One for each of `lifetimes(module)`. None leaves it to TVM.


def this_machine() -> Machine:
    """Describes this processor, with as many threads as PyTorch is set to use."""
    return Machine(*vector_unit(), torch.get_num_threads())


def this_target() -> dict[str, Any]:
    """What programs are compiled for. At level 3, LLVM takes longer and spills more of a register tile."""
    return dict(json.loads(str(device.host_target()))) | {"opt-level": 2}


def core_aten(
    function: Callable[..., Any], arguments: Sequence[Any], frozen: Collection[int] = ()
) -> fx.GraphModule:
    """Traces a function into core ATen operators, for the shapes of these arguments.

    The tensors at the positions in `frozen` become constants, as do arguments that are no tensors. The graph
    takes the other tensors, contiguous. `node.meta["val"]` has the shape and dtype of each node's value.
    """
    tensors = {n: x.detach().contiguous() for n, x in enumerate(arguments) if isinstance(x, torch.Tensor)}

    def flat(*given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        known = dict(zip(tensors, given, strict=True))
        results = function(*(known.get(n, x) for n, x in enumerate(arguments)))
        return tuple(results) if isinstance(results, tuple | list) else (results,)

    rules = decompositions.table()

    def trace(function: Callable[..., Any]) -> fx.GraphModule:
        pure = torch.func.functionalize(function)
        with torch._guards.tracing(None):  # Inside a backend, Dynamo's own tracer would make sizes symbolic.
            return make_fx(pure, rules, "fake", _allow_non_fake_inputs=True)(*tensors.values())

    try:
        traced = trace(flat)
        # Some operators work in place within themselves, which shows only once they have been traced.
        traced = trace(traced) if any(map(_writes, traced.graph.nodes)) else traced
    except Exception as error:  # Tracing fails in many ways, such as on a shape that depends on the data.
        raise Unsupported(f"it can't be traced: {str(error).strip().partition(chr(10))[0]}") from error
    traced.graph.eliminate_dead_code()
    _require_plain(traced.graph)
    for node, (position, tensor) in zip(
        traced.graph.find_nodes(op="placeholder"), tensors.items(), strict=True
    ):
        if position in frozen:
            traced.register_buffer(node.name, tensor)
            with traced.graph.inserting_before(next(n for n in traced.graph.nodes if n.op != "placeholder")):
                node.replace_all_uses_with(traced.graph.get_attr(node.name), propagate_meta=True)
            traced.graph.erase_node(node)
    traced.recompile()
    return traced


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _require_plain(graph: fx.Graph) -> None:
    *nodes, output = graph.nodes
    for node in nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload)
        if node.op == "call_function" and not is_operator and node.target is not operator.getitem:
            raise Unsupported(f"`{node.name}` is no ATen operator")
        if _writes(node):
            raise Unsupported("it writes into one of its inputs or buffers")
        if node.target in _BY_STRIDES:
            raise Unsupported(f"`{node.target}` depends on how a tensor lies in memory")
        for value in results_of(node):
            if not isinstance(value, torch.Tensor) or not all(isinstance(size, int) for size in value.shape):
                raise Unsupported(f"`{node.name}` is no tensor of a fixed shape")
            if value.dtype not in _DTYPES or value.device.type != "cpu" or value.layout != torch.strided:
                raise Unsupported(f"`{node.name}` holds {value.dtype} on the device {value.device}")
    if not all(isinstance(result, fx.Node) for result in output.args[0]):
        raise Unsupported("it returns something that is no tensor")
    ends = [*graph.find_nodes(op="placeholder"), *output.args[0]]
    stores = [node.meta["val"].untyped_storage()._cdata for node in ends]
    if any(stores.count(store) > 1 for store in stores[-len(output.args[0]) :]):
        raise Unsupported("an output shares its memory with an input or with another output")


def results_of(node: fx.Node) -> list[Any]:
    """Stand-ins for a node's results, with their shapes and dtypes. Most nodes have one."""
    value = node.meta.get("val")
    return list(value) if isinstance(value, tuple | list) else [value]


def type_of(value: torch.Tensor) -> relax.TensorType:
    return relax.TensorType(list(value.shape), str(value.dtype).removeprefix("torch."))


def call_pytorch(bb: relax.BlockBuilder, node: fx.Node, operands: Sequence[relax.Expr]) -> list[relax.Expr]:
    """Emits a call that leaves this node to PyTorch, and gives its results.

    `operands` has a value for each of `node.all_input_nodes`, in any shape that holds its elements in order.
    """
    if len(operands) != len(node.all_input_nodes):
        raise ValueError(
            f"`{node.name}` has {len(node.all_input_nodes)} input nodes, and got {len(operands)} operands."
        )
    name, run = as_function(node)
    tvm.register_global_func(name, run, override=True)
    types = [type_of(value) for value in results_of(node)]
    call = bb.emit(relax.call_dps_packed(name, list(operands), types))
    return [call] if len(types) == 1 else [bb.emit(call[number]) for number in range(len(types))]


def as_function(node: fx.Node) -> tuple[str, Callable[..., None]]:
    """Gives a name and a destination-passing function for a node. Nodes that do the same share a name."""
    target, sources = node.target, node.all_input_nodes
    shapes = [source.meta["val"].shape for source in sources]
    # Numbers stand in for the nodes, which would keep the whole graph and its weights alive.
    template = fx.node.map_arg((node.args, node.kwargs), lambda source: _Operand(sources.index(source)))

    def run(*tensors: Any) -> None:
        arrays = list(map(_as_torch, tensors))
        given = [array.view(shape) for shape, array in zip(shapes, arrays, strict=False)]
        args, kwargs = fx.node.map_aggregate(
            template, lambda x: given[x.number] if isinstance(x, _Operand) else x
        )
        results = target(*args, **kwargs)
        for array, result in zip(
            arrays[len(shapes) :], results if isinstance(results, tuple | list) else [results], strict=True
        ):
            array.view(result.shape).copy_(result)

    return f"{target}:{hashlib.sha256(repr((template, shapes)).encode()).hexdigest()[:12]}", run


@dataclass(frozen=True)
class _Operand:
    """Stands among an operator's arguments for the input node of this number."""

    number: int


def left_to_pytorch(module: tvm.IRModule) -> list[str]:
    """Names the operator of each call that `call_pytorch` has put into a module."""
    return [node.callee.partition(":")[0] for node in outline(module).graph.calls if node.kind == "extern"]


def buildable(module: tvm.IRModule) -> tvm.IRModule:
    """TVM looks for reshapes in a dataflow block's kernels, and stops at one that has no `T.sblock`."""
    kernels = [function for function in module.functions.values() if isinstance(function, tirx.PrimFunc)]
    has_blocks = all(isinstance(kernel.body, s_tir.SBlockRealize) for kernel in kernels)
    return module if has_blocks else relax.transform.ToNonDataflow()(module)


def runnable(program: Program, threads: int = 1) -> Callable[..., list[torch.Tensor]]:
    """Compiles a program for this processor, into a function of PyTorch tensors with any strides."""
    main = arena.load(buildable(program.module), program.offsets, this_target())
    if threads > 1:
        use_threads(threads)

    shared = _shared_outputs(outline(program.module).graph)

    def run(*tensors: torch.Tensor) -> list[torch.Tensor]:
        results = main(*map(_as_kernels_want, tensors))
        outputs = [_as_torch(results[number]) for number in range(len(shared))]
        return [
            output.clone() if is_shared else output for output, is_shared in zip(outputs, shared, strict=True)
        ]

    return run


def _shared_outputs(graph: Graph) -> list[bool]:
    """Says of each output whether its memory is that of an input, a constant or an earlier output."""
    owners: dict[str, list[str]] = {}
    for node in graph.nodes:
        is_view = node.kind == "alias" or node.callee == "relax.reshape"
        read = [owner for name in node.inputs for owner in owners[name]]
        owners[node.name] = (
            read[: max(len(node.sizes), 1)] if is_view else [node.name] * max(len(node.sizes), 1)
        )
    roots = [owner for name in graph.outputs for owner in owners[name]]
    return [not graph.node(root).is_call or root in roots[:n] for n, root in enumerate(roots)]


def _as_torch(tensor: Any) -> torch.Tensor:
    """TVM hands back PyTorch's tensors if it was given some, and converting one again would cost 5 µs."""
    return tensor if isinstance(tensor, torch.Tensor) else torch.from_dlpack(tensor)


def _as_kernels_want(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_contiguous() and not tensor.data_ptr() % arena.ALIGNMENT and not tensor.requires_grad:
        return tensor
    return tensor.detach().clone(memory_format=torch.contiguous_format)
