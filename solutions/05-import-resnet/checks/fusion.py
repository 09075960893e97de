"""The exercise of 05-import-resnet that fuses kernels with TVM's passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
import tvm
from torch import nn
from tvm.relax import transform

from course_utils.authoring import Answer, Attempt, Case, Draw, Given, Module, Node, Property, exercise, note

from .networks import network_case, nodes_calling, traced


@dataclass
class _PassesRun:
    """Says what the answer did with its module. It chooses the advice, and has no part in the mark."""

    names: list[str]
    is_unchanged: bool


def _fuse(answer: Answer, given: Given) -> tvm.IRModule:
    """The module comes from TVM's own importer, so that this exercise needs no translator."""
    from tvm.relax.frontend.torch import from_fx  # Slow to import, and other lessons have no use for it.

    @tvm.instrument.pass_instrument
    class Listing:
        def run_before_pass(self, _module: tvm.IRModule, info: Any) -> None:
            names.append(str(info.name))

    with torch.no_grad():
        module = from_fx(traced(given).eval(), [(given["shape"], "float32")])
    # As imported, a batch norm would use the statistics of the batch. This spells out the right formula.
    module = transform.DecomposeOpsForInference()(module)
    module, names = transform.LegalizeOps()(transform.CanonicalizeBindings()(module)), list[str]()
    with tvm.transform.PassContext(instruments=[Listing()]):
        result = answer(module)
    note(_PassesRun(names, result.same_as(module)))
    return result


def _advice(ran: list[str], is_unchanged: bool) -> str:
    def comes_before(one: str, other: str) -> bool:
        return one in ran and other in ran[ran.index(one) :]

    if is_unchanged and "FoldConstant" in ran:
        return "The module is the one that you were given. A pass returns a new one: hand that on."
    if comes_before("ToNonDataflow", "FuseOps"):
        return "`ToNonDataflow` removes the dataflow block, and fusion works only inside one."
    if "FoldConstant" not in ran:
        return (
            "Calls on constants alone are still there, and get in fusion's way. A pass can compute them now."
        )
    if "FuseOps" not in ran:
        return "No pass has gathered the calls into groups."
    if not comes_before("AnnotateTIROpPattern", "FuseOps"):
        return (
            "`FuseOps` found no kernel labelled with its kind, so it left them all alone. Label them first."
        )
    if ran.index("FoldConstant") > ran.index("FuseOps"):
        return "`FoldConstant` came after the grouping, which the calls on constants had got in the way of."
    if not comes_before("FuseOps", "FuseTIR"):
        return "A group still calls its kernels one by one, until a later pass makes one kernel of it."
    return "Give each pass the module that the one before it returned, and return the last."


def _kernel_calls(attempt: Attempt, node: Node, depth: int = 0) -> int:
    """A group that is still a Relax function runs each of its kernels by itself."""
    if node.kind != "function" or not (group := attempt.outline.graphs.get(node.callee)) or depth > 3:
        return 1
    return sum(_kernel_calls(attempt, inner, depth + 1) for inner in group.calls)


def _on_constants(attempt: Attempt, call: Node) -> bool:
    """Tells whether the call is of a kernel with a block that reads nothing but constants."""
    if not (kernel := attempt.outline.kernels.get(call.callee)):
        return False
    arguments = zip(kernel.params, map(attempt.graph.node, call.inputs), strict=False)
    constants = {buffer.name for buffer, node in arguments if node.kind == "const"}
    reads = ({access.buffer for access in placed.block.reads} for placed in kernel.blocks())
    return any(buffers and buffers <= constants for buffers in reads)


def _fused(attempt: Attempt) -> Iterator[Property]:
    graph, network, [run] = attempt.graph, traced(attempt.case.given), attempt.noted(_PassesRun)
    advice = _advice(run.names, run.is_unchanged)
    inputs = {node.name for node in graph.nodes if node.kind == "input"}
    on_data = [node for node in graph.calls if graph.sources(node.name) & inputs]
    constant = len(graph.calls) - len(on_data)
    found = f"{constant or 'no'} call{'s' * (constant != 1)} on constants alone"
    inside = [node.callee for node in on_data if _on_constants(attempt, node)]
    if inside and not constant:
        found = f"a step on constants alone inside the kernel `{inside[0]}`"
    yield Property("Work on constants", not constant and not inside, found, "none", advice)

    # Each layer with a reduction needs a kernel. A flatten comes with every pool, and has none to join.
    most = len(nodes_calling(network, nn.Conv2d | nn.Linear))
    most += 2 * len(nodes_calling(network, nn.AdaptiveAvgPool2d))
    found = f"{len(on_data)} calls in `main` that depend on the input"
    yield Property("Groups", len(on_data) <= most, found, f"at most {most}", advice)
    kernels = sum(_kernel_calls(attempt, node) for node in on_data)
    found = f"{kernels} kernel calls on the way from input to output"
    yield Property("Kernel calls", kernels <= most, found, f"at most {most}", advice, weight=2)


@exercise(
    Module(_fuse, "IRModule"),
    secret_cases=lambda draw: [network_case(draw, "a chain", "chain", int(draw.integers(5, 8)), batch=3)],
    returns=(tvm.IRModule, "an IRModule, which a pass gives when it is called on one"),
    structure=_fused,
)
def fuse_kernels(draw: Draw) -> Iterator[Case]:
    yield network_case(draw, "two convolutions", "two_convs", 4)
    yield network_case(draw, "a residual block", "residual", 4, 1)
