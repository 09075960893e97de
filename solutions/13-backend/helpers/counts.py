"""The counts that the marks go by: what a graph needs, and what a program spends on it."""

import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import torch
from torch import fx

from course_utils.authoring import Graph, KernelCost, SumCost
from course_utils.render.markup import plural

from .bridge import Machine, as_function, results_of

aten = torch.ops.aten
#: The checks compile for this, whatever they run on, so that the counts are the same everywhere.
JUDGED_MACHINE = Machine(lanes=8, registers=16, threads=1)
LEAST_LANES, LEAST_REGISTERS = 4, 4
#: A kernel's own buffer of more bytes than this counts as a tensor between kernels does.
LARGE_BUFFER = 8192
_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
_WINDOWS = (aten.convolution.default, aten.max_pool2d_with_indices.default)
_ROWS = (aten.native_layer_norm.default, aten._softmax.default, aten.mean.dim)


@dataclass
class Needs:
    """What a graph asks of any backend. Nodes that depend on no input are free, since they can be folded."""

    terms: int = 0  #: The multiply-adds of its products and convolutions.
    #: The operations of each node, by the name under which `call_pytorch` registers it.
    operations: dict[str, int] = field(default_factory=dict)
    all_operations: int = 0
    #: The bytes of its inputs, of the results of its sums, and of the padded images that windows slide over.
    stored: int = 0
    alive: int = 0  #: The most bytes that are alive at once when it is run node by node, with a padded copy.


def needs_of(graph: fx.GraphModule) -> Needs:
    needs, varying = Needs(), set[fx.Node]()
    spans: dict[int, list[int]] = {}  # For each piece of memory: its bytes, its first step and its last.
    for step, node in enumerate(graph.graph.nodes):
        if node.op == "output" or (node.op != "placeholder" and varying.isdisjoint(node.all_input_nodes)):
            continue
        varying.add(node)
        for source in (node, *varying.intersection(node.all_input_nodes)):
            memory = results_of(source)[0].untyped_storage()
            spans.setdefault(memory._cdata, [memory.nbytes(), step, step])[2] = step
        result = results_of(node)[0]
        if node.op == "placeholder" or node.target in (*_PRODUCTS, *_WINDOWS, *_ROWS):
            needs.stored += 4 * (result.numel() + _padded(node))
        if node.op == "call_function" and node.target is not operator.getitem:
            needs.terms += (terms := _terms(node))
            only_moves = node.target.is_view or node.target is aten.clone.default
            elements = max(results_of(source)[0].numel() for source in (node, *node.all_input_nodes))
            operations = 2 * terms or (0 if only_moves else elements)
            needs.operations[as_function(node)[0]] = operations
            needs.all_operations += operations
    needs.alive = max(
        4 * _padded(node) + sum(size for size, first, last in spans.values() if first <= step <= last)
        for step, node in enumerate(graph.graph.nodes)
    )
    return needs


def _terms(node: fx.Node) -> int:
    if node.target in _PRODUCTS:
        return node.meta["val"].numel() * node.args[-1].meta["val"].shape[-2]
    if node.target is aten.convolution.default:
        return node.meta["val"].numel() * prod(node.args[1].meta["val"].shape[1:])
    return 0


def _padded(node: fx.Node) -> int:
    if node.target not in _WINDOWS:
        return 0
    position = 4 if node.target is aten.convolution.default else 3
    padding, shape = (*node.args, (), ())[position], node.args[0].meta["val"].shape
    sizes = [size + 2 * border for size, border in zip(shape[2:], padding, strict=False)]
    return prod([*shape[:2], *sizes]) if any(padding) else 0


@dataclass
class Spending:
    """What the kernels of a program's `main` do."""

    tiled: int = 0  #: The terms that are added in vectorised register tiles.
    #: The other terms and products, by the kernel's name and the reason why they are in no tile.
    loose: Counter[tuple[str, str]] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)  #: Bytes, by the callee's name.
    inside: int = 0  #: The part of those bytes that goes into the kernels' own large buffers.
    scratch: int = 0  #: The most bytes of such buffers that one kernel has.
    obstacle: str = ""  #: Why these can't be counted.


def spending_of(main: Graph, costs: Mapping[str, KernelCost], machine: Machine) -> Spending:
    spent = Spending()
    for name in (main.name, *(node.callee for node in main.calls)):
        if name in costs and costs[name].obstacle:
            return Spending(obstacle=f"`{name}` {costs[name].obstacle}")
    for node in main.calls:
        if node.callee == "relax.reshape":
            continue
        if node.kind not in ("kernel", "extern") or not node.sizes:
            return Spending(obstacle=f"`{node.callee}` is not a call of a kernel with fixed shapes")
        cost = costs[node.callee] if node.kind == "kernel" else KernelCost()
        large = [(size, written) for size, written in cost.scratch if size > LARGE_BUFFER]
        inside = sum(written for _, written in large)
        spent.written[node.callee.partition(":")[0]] += max(cost.written, sum(node.sizes)) + inside
        spent.inside += inside
        spent.scratch = max(spent.scratch, sum(size for size, _ in large))
        spent.loose[node.callee, "multiplies outside any sum's loop"] += cost.products
        for one in cost.sums:
            if reason := why_no_tile(one, machine):
                spent.loose[node.callee, reason] += one.terms
            else:
                spent.tiled += one.terms
    return spent


def why_no_tile(one: SumCost, machine: Machine) -> str:
    """Completes "The kernel ...", or gives "" for a sum in a vectorised register tile."""
    registers = one.accumulators * -(-one.lanes // machine.lanes)
    if one.lanes < LEAST_LANES:
        return (
            f"adds in fewer than {LEAST_LANES} lanes. Vectorize the loop over the tile's columns. "
            "If you already do, look for an uneven split, which leaves a guard on the lanes"
        )
    if one.is_gathered:
        return "has vectors whose lanes are not neighbours in memory. Lay the weights out for the tile"
    if not one.accumulators:
        return "has a loop inside its sum that is neither unrolled nor vectorized"
    if not LEAST_REGISTERS <= registers <= machine.registers:
        wanted = f"{LEAST_REGISTERS} to {machine.registers}"
        return f"sums in {plural(registers, 'register')}, and a tile has {wanted}"
    return ""
