"""The exercise of 05-import-resnet that fuses kernels with TVM's passes."""

from collections.abc import Iterator
from typing import Any

import torch
import tvm
from torch import nn
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Given,
    Graph,
    Kernel,
    Module,
    Node,
    Property,
    WrongResult,
    exercise,
)

from .networks import network_case, nodes_calling, traced


def _imported(given: Given) -> tvm.IRModule:
    """Through TVM's own importer, so that this exercise needs no translator."""
    from tvm.relax.frontend.torch import from_fx  # Slow to import, and other lessons have no use for it.

    with torch.no_grad():
        module = from_fx(traced(given).eval(), [(given["shape"], "float32")])
    # As imported, a batch norm would use the statistics of the batch. This spells out the right formula.
    return relax.transform.DecomposeOpsForInference()(module)


def _layers_of(attempt: Attempt, kind: object) -> int:
    return len(nodes_calling(traced(attempt.case.given), kind))


@tvm.instrument.pass_instrument
class _Order:
    """Notes which passes run. It chooses the advice, and has no part in the mark."""

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def run_before_pass(self, _module: tvm.IRModule, info: Any) -> None:
        self.names.append(str(info.name))


def _advice(ran: list[str], is_unchanged: bool) -> str:
    def comes_before(one: str, other: str) -> bool:
        return any(name == one and other in ran[number:] for number, name in enumerate(ran))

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


def _fuse(answer: Answer, given: Given) -> tvm.IRModule:
    module = relax.transform.LegalizeOps()(relax.transform.CanonicalizeBindings()(_imported(given)))
    ran: list[str] = []
    with tvm.transform.PassContext(instruments=[_Order(ran)]):
        result = answer(module)
    if not isinstance(result, tvm.IRModule):
        raise WrongResult(result, "an IRModule, which a pass gives when it is called on one")
    return _noted(result, _advice(ran, result.same_as(module)))


def _noted(module: tvm.IRModule, advice: str) -> tvm.IRModule:
    """The module is all that reaches the judge, so the advice travels in it."""
    if "main" in module:
        module["main"] = module["main"].with_attr("advice", advice)
    return module


def _kernel_calls(graphs: dict[str, Graph], node: Node, depth: int = 0) -> int:
    """A group that is still a Relax function runs each of its kernels by itself."""
    if node.kind != "function" or node.callee not in graphs or depth > 3:
        return 1
    return sum(_kernel_calls(graphs, inner, depth + 1) for inner in graphs[node.callee].calls)


def _on_constants(graph: Graph, call: Node, kernel: Kernel) -> bool:
    """Whether one of the kernel's blocks reads nothing but constants."""
    arguments = zip(kernel.params, map(graph.node, call.inputs), strict=False)
    constants = {buffer.name for buffer, node in arguments if node.kind == "const"}
    reads = ({access.buffer for access in placed.block.reads} for placed in kernel.blocks())
    return any(buffers and buffers <= constants for buffers in reads)


def _fused(attempt: Attempt) -> Iterator[Property]:
    graph, advice = attempt.graph, attempt.graph.attrs.get("advice", "")
    inputs = {node.name for node in graph.nodes if node.kind == "input"}
    on_data = [node for node in graph.calls if graph.sources(node.name) & inputs]
    constant = len(graph.calls) - len(on_data)
    kernels = sum(_kernel_calls(attempt.outline.graphs, node) for node in on_data)
    # A kernel for each layer with a reduction; a flatten comes with every pool, and has none to join.
    wanted = _layers_of(attempt, nn.Conv2d | nn.Linear) + 2 * _layers_of(attempt, nn.AdaptiveAvgPool2d)
    found = f"{constant or 'no'} call{'s' * (constant != 1)} on constants alone"
    code = attempt.outline.kernels
    inside = [n.callee for n in on_data if n.callee in code and _on_constants(graph, n, code[n.callee])]
    if inside and not constant:
        found = f"a step on constants alone inside the kernel `{inside[0]}`"
    yield Property("Work on constants", not constant and not inside, found, "none", advice)
    yield Property(
        "Groups",
        len(on_data) <= wanted,
        f"{len(on_data)} calls in `main` that depend on the input",
        f"at most {wanted}",
        advice,
    )
    yield Property(
        "Kernel calls",
        kernels <= wanted,
        f"{kernels} kernel calls on the way from input to output",
        f"at most {wanted}",
        advice,
        weight=2,
    )


fuse_kernels = exercise(
    Module(_fuse, "IRModule"),
    cases=lambda rng: [
        network_case(rng, "two convolutions", "two_convs", 4),
        network_case(rng, "a residual block", "residual", 4, 1),
    ],
    secret_cases=lambda rng: [network_case(rng, "a chain", "chain", int(rng.integers(5, 8)), batch=3)],
    structure=_fused,
)
