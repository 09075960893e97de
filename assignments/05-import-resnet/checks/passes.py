"""The exercises of 05-import-resnet that rewrite a graph: folding batch norms, and fusing kernels."""

from collections.abc import Iterator

import numpy as np
import torch
import tvm
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Graph,
    Module,
    Node,
    Property,
    WrongResult,
    exercise,
)

from .networks import network_case, traced


def _imported(graph: fx.GraphModule, given: Given) -> tvm.IRModule:
    """Through TVM's own importer, so that these exercises need no translator."""
    from tvm.relax.frontend.torch import from_fx  # Slow to import, and other lessons have no use for it.

    with torch.no_grad():
        module = from_fx(graph.eval(), [(given["shape"], "float32")])
    # As imported, a batch norm would use the statistics of the batch. This spells out the right formula.
    return relax.transform.DecomposeOpsForInference()(module)


def _fold_one(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    if not isinstance(conv, nn.Conv2d) or not isinstance(norm, nn.BatchNorm2d):
        found = f"`{type(conv).__name__}` and `{type(norm).__name__}`"
        raise TypeError(f"`fold` takes a `Conv2d` and a `BatchNorm2d`, and was given {found}.")
    return fuse_conv_bn_eval(conv, norm)


def _fold_graph(answer: Answer, given: Given) -> tvm.IRModule:
    result = answer(traced(given), _fold_one)
    if not isinstance(result, fx.GraphModule):
        raise WrongResult(result, "the traced network, an `fx.GraphModule`")
    result.graph.lint()
    return _imported(result, given)


def _norms(graph: Graph) -> list[Node]:
    """Each batch norm leaves one square root, and nothing else in these networks takes one."""
    return [node for node in graph.calls if node.callee == "relax.sqrt"]


def _layers_of(attempt: Attempt, kind: type) -> int:
    """How many nodes of the case's own network call a module of this kind."""
    graph = traced(attempt.case.given)
    nodes = graph.graph.find_nodes(op="call_module")
    return sum(isinstance(graph.get_submodule(node.target), kind) for node in nodes)


#: The batch norms that must stay, by network.
_UNFOLDABLE = {"tapped": 2}
_TAPPED, _SHARED = "batch norms that must stay", "modules that are called twice"


def _fold_causes(attempt: Attempt) -> Iterator[Finding]:
    # Plain folding has been found right by the time that these networks are tried.
    if attempt.case.label == _TAPPED and len(_norms(attempt.graph)) < _UNFOLDABLE["tapped"]:
        yield Finding(
            "unsafe-fold",
            "A batch norm that must stay is gone. Here `after_relu` follows no convolution, and `after_conv` "
            "follows one whose result an addition reads too.",
            advice="Fold only when the batch norm's input is a convolution, and has no other user.",
        )
    if attempt.case.label == _SHARED and not _norms(attempt.graph):
        yield Finding(
            "shared-module",
            "Here two nodes call the same `Conv2d`, and two the same `BatchNorm2d`. Folding has "
            "changed the result.",
            advice=(
                "Replacing a module changes every node that calls it. Give each folded one a new "
                "name: `node.name` is unique, and `node.target` is not."
            ),
        )


def _no_more_convolutions(attempt: Attempt) -> Iterator[Finding]:
    found = sum(node.callee == "relax.nn.conv2d" for node in attempt.graph.calls)
    before = _layers_of(attempt, nn.Conv2d)
    if found > before:
        yield Finding(
            "extra-convolution",
            f"The graph now has {found} convolutions where it had {before}, so it would run slower.",
            advice="Erase a node that you replace, and don't fold a convolution that has another user.",
        )


def _norms_left(attempt: Attempt) -> Iterator[Property]:
    graph, wanted = attempt.graph, _UNFOLDABLE.get(attempt.case.given["network"], 0)
    found, live = len(_norms(graph)), graph.live()
    is_stranded = any(node.name not in live for node in _norms(graph))
    yield Property(
        f"Batch norms left, for {attempt.case.label}",
        found <= wanted,
        f"{found} of {_layers_of(attempt, nn.BatchNorm2d)}",
        str(wanted),
        "One that nothing reads is still in the graph: erase its node."
        if is_stranded
        else "Find a batch norm's convolution through its `args`, and go on until every node has been seen.",
    )


def _fold_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield network_case(rng, "a chain", "chain", 4)
    yield network_case(rng, "a residual block", "residual", 4, 2)
    yield network_case(rng, _TAPPED, "tapped", 4)
    yield network_case(rng, _SHARED, "shared", 3)


fold_graph = exercise(
    Module(_fold_graph),
    cases=_fold_cases,
    secret_cases=lambda rng: [network_case(rng, "a residual block", "residual", int(rng.integers(5, 8)), 1)],
    explain=_fold_causes,
    requires=_no_more_convolutions,
    structure=_norms_left,
)


def _fuse(answer: Answer, given: Given) -> tvm.IRModule:
    module = relax.transform.CanonicalizeBindings()(_imported(traced(given), given))
    result = answer(relax.transform.LegalizeOps()(module))
    if not isinstance(result, tvm.IRModule):
        raise WrongResult(result, "an IRModule, which a pass gives when it is called on one")
    return result


def _kernel_calls(graphs: dict[str, Graph], node: Node, depth: int = 0) -> int:
    """A group that is still a Relax function runs each of its kernels by itself."""
    if node.kind != "function" or node.callee not in graphs or depth > 3:
        return 1
    return sum(_kernel_calls(graphs, inner, depth + 1) for inner in graphs[node.callee].calls)


def _fused(attempt: Attempt) -> Iterator[Property]:
    graph = attempt.graph
    inputs = {node.name for node in graph.nodes if node.kind == "input"}
    on_data = [node for node in graph.calls if graph.sources(node.name) & inputs]
    constant = len(graph.calls) - len(on_data)
    kernels = sum(_kernel_calls(attempt.outline.graphs, node) for node in on_data)
    # A kernel for each layer with a reduction; a flatten comes with every pool, and has none to join.
    wanted = _layers_of(attempt, nn.Conv2d | nn.Linear) + 2 * _layers_of(attempt, nn.AdaptiveAvgPool2d)
    yield Property(
        "Work on constants",
        constant == 0,
        f"{constant or 'no'} call{'s' * (constant != 1)} on constants alone",
        "none",
        "Those give the same result in every run. A pass can compute them now; run it before grouping.",
    )
    yield Property(
        "Groups",
        len(on_data) <= wanted,
        f"{len(on_data)} calls in `main` that depend on the input",
        f"at most {wanted}",
        "`FuseOps` takes a kernel without a label for opaque, and leaves it alone. Fold the "
        "constants, then label, then group.",
    )
    yield Property(
        "Kernel calls",
        kernels <= wanted,
        f"{kernels} kernel calls on the way from input to output",
        f"at most {wanted}",
        "A group still calls its kernels one by one, until another pass makes one kernel of it.",
        weight=2,
    )


fuse_kernels = exercise(
    Module(_fuse),
    cases=lambda rng: [
        network_case(rng, "two convolutions", "two_convs", 4),
        network_case(rng, "a residual block", "residual", 4, 1),
    ],
    secret_cases=lambda rng: [network_case(rng, "a chain", "chain", int(rng.integers(5, 8)), batch=3)],
    structure=_fused,
)
