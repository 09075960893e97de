"""Mistakes that show in a graph's wiring and shapes, even when it could not be finished or run."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from course_utils.diagnose.externs import function_label
from course_utils.diagnose.locate import Located, hypotheses, sentence
from course_utils.diagnose.reference import Layer, evaluate, suppose
from course_utils.ir.outline import Graph, Node
from course_utils.report import Finding


def label(node: Node) -> str:
    return function_label(node.callee or node.name)


def place(node: Node, lines: Mapping[str, str]) -> str:
    return lines.get(node.name) or f"the call of {label(node)} that makes `{node.name}`"


def _at(node: Node, lines: Mapping[str, str], code: str, message: str, advice: str) -> Located:
    return Located(Finding(code, message, place(node, lines), advice), node.name)


def _on_data(graph: Graph) -> list[Node]:
    """The calls that depend on the function's input, as opposed to those that only prepare weights."""
    reached = {node.name for node in graph.nodes if node.kind == "input"}
    for node in graph.nodes:
        if reached.intersection(node.inputs):
            reached.add(node.name)
    return [node for node in graph.calls if node.name in reached]


def _of_known_shape(graph: Graph) -> list[Node]:
    return [node for node in _on_data(graph) if node.shape and all(isinstance(n, int) for n in node.shape)]


def unused_result(graph: Graph, lines: Mapping[str, str]) -> Located | None:
    """A call whose result is dropped, and the later call that took its input instead."""
    live, calls = graph.live(), _on_data(graph)
    data = {node.name for node in calls} | {node.name for node in graph.nodes if node.kind == "input"}
    for position, dead in enumerate(calls):
        if dead.name in live:
            continue
        stale = graph.sources(*dead.inputs) & data
        taker = next(
            (n for n in calls[position + 1 :] if n.name in live and stale.intersection(n.inputs)), None
        )
        message = f"The result of {label(dead)} is unused: it never reaches the output."
        if taker is None:
            return _at(dead, lines, "unused-result", message, "Pass its result on.")
        taken = next(name for name in taker.inputs if name in stale)
        message += f" The call of {label(taker)} was given `{taken}`, a value from before it."
        advice = "Emitting a call returns a new value and leaves the old one as it was. Pass the new one on."
        return _at(taker, lines, "unused-result", message, advice)
    return None


def wrong_shape(
    graph: Graph, lines: Mapping[str, str], layers: Sequence[Layer], inputs: Sequence[np.ndarray]
) -> Located | None:
    """The first call with a shape that no layer has, when a known mistake gives exactly that shape."""
    values = evaluate(layers, inputs)
    right = [value.shape for value in values]
    calls = _of_known_shape(graph)
    present = {node.shape for node in calls}
    missing = [number for number, shape in enumerate(right) if shape not in present]
    for node in (node for node in calls if node.shape not in right):
        for number in missing:
            name, shape = layers[number].name, right[number]
            declared = f"The output of {label(node)} is declared with shape {node.shape}"
            if node.shape and len(shape) > 1 and node.shape[1:] == shape[1:]:
                message = f"{declared}, but for a batch of {shape[0]} {name} gives {shape}."
                advice = "Take the batch size from the input instead of writing a number."
                return _at(node, lines, "fixed-batch", message, advice)
            if node.kind == "extern" and node.shape and len(node.shape) == len(shape):
                message = f"{declared}, but {name} gives {shape}."
                advice = "TVM can't see inside the function: the type that you state must be the true one."
                return _at(node, lines, "extern-shape", message, advice)
            for mistake in hypotheses(layers[number]):
                if mistake.code in ("missing-step", "extra-step", "transposed", "index-swapped"):
                    continue  # Right answers hold these shapes too, in their intermediate values.
                supposed = suppose(layers[: number + 1], inputs, values[:number], mistake.compute)
                if len(supposed) > number and supposed[number].shape == node.shape:
                    message = (
                        f"{sentence(name)} gives shape {node.shape} where PyTorch's gives {shape}. "
                        f"That is the shape when it {mistake.message}."
                    )
                    return _at(node, lines, mistake.code, message, mistake.advice)
    return None


def shape_downstream(
    graph: Graph, lines: Mapping[str, str], layers: Sequence[Layer], inputs: Sequence[np.ndarray]
) -> Located | None:
    """A layer whose shape never appears, and a mistake in it that explains an odd shape further on."""
    values = evaluate(layers, inputs)
    right, present = [value.shape for value in values], {node.shape: node for node in _on_data(graph)[::-1]}
    for number, layer in ((n, layer) for n, layer in enumerate(layers) if right[n] not in present):
        for mistake in hypotheses(layer):
            shapes = [v.shape for v in suppose(layers, inputs, values[:number], mistake.compute)[number:]]
            odd = next((shape for shape in shapes if shape not in right), None)
            if odd and odd in present and shapes[0] in present:
                node = present[odd if mistake.code == "missing-step" else shapes[0]]
                message = (
                    f"{sentence(layer.name)} {mistake.message}, to judge by the shapes: no value "
                    "has its shape, "
                    f"{right[number]}, and {label(present[odd])} gives {odd}, as it then would."
                )
                return _at(node, lines, mistake.code, message, mistake.advice)
    return None


def first_odd_shape(
    graph: Graph, lines: Mapping[str, str], layers: Sequence[Layer], inputs: Sequence[np.ndarray]
) -> Located | None:
    """Finds the call after which no value has a layer's size again, in a graph whose shape is wrong."""
    right = [value.shape for value in evaluate(layers, inputs)]
    calls = _of_known_shape(graph)
    reached, start = -1, 0
    for position, node in enumerate(calls):
        sizes = [
            number for number, shape in enumerate(right) if prod(shape) == prod(map(int, node.shape or ()))
        ]
        if sizes:
            reached, start = sizes[-1], position + 1
    if start == len(calls) or reached == len(layers) - 1:
        return None
    # Of the odd values, one with as many axes as the next layer's is the likeliest to stand for it.
    name, shape = layers[reached + 1].name, right[reached + 1]
    node = next((node for node in calls[start:] if len(node.shape or ()) == len(shape)), calls[start])
    message = (
        f"From {label(node)} on, the shapes are not the network's. It gives {node.shape}; "
        f"the next shape in PyTorch is {shape}, from {name}."
    )
    advice = "Check this call's arguments, and that no layer before it is missing."
    return _at(node, lines, "wrong-shape", message, advice)
