"""What the two rules that legalise a convolution share: their cases, and the mistakes that both can make."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Graph,
    MistakeTable,
    Node,
    as_torch,
    case,
)

from ..helpers.programs import CONV, apply_rule, module_of

Sides = tuple[int, int, int, int]  #: Top, left, bottom and right, as Relax orders a convolution's padding.

RULE_RESULT = (
    "wrong-result",
    r"A rule must return a Relax value, and this one returned (.{1,60})\.",
    "Your rule returned {0}, where a Relax value belongs.",
    "End every path with a `return`. To leave a call as it is, return `call`.",
)
RULE_ERRORS = (
    RULE_RESULT,
    (
        "weight-not-constant",
        r"'Var' object has no attribute '(?:value|numpy|data)'",
        "The weight is a variable here, not a constant, so its numbers are not known while the rule runs.",
        "Work on it with Relax's operators, such as `op.astype`, `op.sum` and `op.nn.pad`.",
    ),
    (
        "fixed-size",
        r"Reshape expects.*old shape is R\.shape\(\[(.*?)\]\).*new shape is R\.shape\(\[(.*?)\]\)",
        "A reshape turns shape ({0}) into ({1}), which has another number of elements.",
        "The sizes differ from call to call. `weight.ty.shape` has this one's.",
    ),
    (
        "conv-arguments",
        r"The input strides length is expected to be 2",
        "The convolution's third argument, its strides, does not have two entries.",
        "The order is `op.nn.conv2d(data, weight, strides, padding)`.",
    ),
)


def full_range(draw: Draw, dtype: str, *shape: int) -> np.ndarray:
    """Random bytes, of which about a quarter are the lowest or the highest, where saturation shows."""
    limits = np.iinfo(dtype)
    return draw.integers(limits.min - 40, limits.max + 41, shape).clip(limits.min, limits.max).astype(dtype)


def products(graph: Graph) -> list[Node]:
    """The convolutions and matrix products that reach the output."""
    return [node for node in graph.live_calls if node.callee in (CONV, "relax.matmul")]


def operand_types(graph: Graph, node: Node) -> list[str]:
    return [graph.node(name).dtype for name in node.inputs]


def narrow_accumulators(graph: Graph) -> Iterator[Finding]:
    narrow = [node for node in products(graph) if node.dtype in ("int8", "uint8", "int16", "uint16")]
    for node in narrow[:1]:
        message = f"`{node.callee}` accumulates in {node.dtype}, which is too narrow: its sums wrap round."
        advice = 'Give it `out_dtype="int32"`. Widening its result afterwards is too late.'
        yield Finding("narrow-accumulator", message, advice=advice)


def convolved(x: torch.Tensor, weight: torch.Tensor, given: Given, border: int = 0) -> torch.Tensor:
    top, left, bottom, right = given["padding"]
    return F.conv2d(F.pad(x, (left, right, top, bottom), value=border), weight, stride=given["strides"])


def conv_case(
    draw: Draw, dtype: str, shape: tuple, filters: int, padding: Sides = (0, 0, 0, 0), strides: tuple = (1, 1)
) -> Case:
    x, weight = full_range(draw, dtype, *shape), full_range(draw, "int8", filters, shape[1], 3, 2)
    if shape[1] >= 64:  # Random weights cancel, and the sum of these does not fit in 16 bits.
        weight[0] = draw.integers(100, 128, weight[0].shape)
    given = {"specs": [(shape, dtype), (weight.shape, "int8")], "padding": padding, "strides": strides}
    label = f"{shape[1]} channels and {filters} filters"
    label += f", padding {padding}" * any(padding) + f", strides {strides}" * (strides != (1, 1))
    expected = convolved(as_torch(x), as_torch(weight), given).int()
    return case(x, weight, label=label, expected=expected, **given)


def as_pass(answer: Answer, given: Given) -> Any:
    conv = partial(relax.op.nn.conv2d, strides=given["strides"], padding=given["padding"], out_dtype="int32")
    return apply_rule(module_of(conv, *(np.empty(*spec) for spec in given["specs"])), CONV, answer)


def _geometry(found: np.ndarray, x: torch.Tensor, weight: torch.Tensor, given: Given) -> Finding | None:
    """Looks for the strides and padding with which the answer's output would be right."""
    padding, strides = given["padding"], given["strides"]
    widths = sorted({0, 1, *padding, *(2 * side for side in padding)})
    spare = np.array(x.shape[2:]) - weight.shape[2:]
    # With more padding than any of these has, each of them is a cut from one convolution.
    most = widths[-1]
    wide = convolved(x, weight, {"padding": (most,) * 4, "strides": (1, 1)}).numpy()
    for steps, sides in product(
        dict.fromkeys([strides, *product((1, *strides), repeat=2)]),
        (*permutations(padding), *product(widths, repeat=4)),
    ):
        (top, left), (rows, columns) = most - np.array(sides[:2]), most + spare + sides[2:] + 1
        if not np.array_equal(found, wide[:, :, top : rows : steps[0], left : columns : steps[1]]):
            continue
        keep = (
            "The new convolution takes its strides from `call.attrs`, and the image is padded exactly once."
        )
        if steps != strides:
            message = f"The strides are {steps}, and the call's are {strides}."
            return Finding("strides-lost", message, advice=keep)
        if not any(sides):
            return Finding("padding-lost", "The padding is lost.", advice=keep)
        if sides == tuple(2 * side for side in padding):
            break
        message = (
            f"At the top, left, bottom and right, the image is padded by {sides}. The call has {padding}."
        )
        advice = (
            "The four sides may all differ. `pad` lists before and after, axis by axis: rows, then columns."
        )
        return Finding("padding-order", message, advice=advice)
    return None


def causes(attempt: Attempt, table: MistakeTable) -> Iterator[Finding]:
    """The mistake of `table` that gives the answer's output, or else one that every rule can make."""
    given, found, graph = attempt.case.given, attempt.outputs[0], attempt.graph
    twice = given | {"padding": [2 * side for side in given["padding"]]}
    x, weight = map(as_torch, attempt.case.inputs)
    illegal = [types for n in products(graph) if (types := operand_types(graph, n)) != ["uint8", "int8"]]
    if narrow := list(narrow_accumulators(graph)):
        yield from narrow
    elif found.dtype != np.int32:
        message = f"The result holds {found.dtype}, and the call that it replaces gives int32."
        yield Finding("wrong-dtype", message, advice="Keep the accumulator, and all after it, in int32.")
    elif known := table.matching(found, x, weight, given):
        yield from known
    elif any(given["padding"]) and found.shape == convolved(x, weight, twice).shape:
        advice = "Once you have padded the image yourself, the convolution needs no padding."
        yield Finding("padding-twice", "The image is padded twice, by you and by `conv2d`.", advice=advice)
    elif finding := _geometry(found, x, weight, given):
        yield finding
    elif illegal:
        message = f"The convolution multiplies {' by '.join(illegal[0])}. It must multiply uint8 by int8."
        advice = "Only the image is unsigned. The weight stays as it is."
        yield Finding("illegal-types", message, advice=advice)


def hardware_convs(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    image = next(node.name for node in graph.nodes if node.kind == "input")
    advice = "The image must be uint8 when it reaches `op.nn.conv2d`, and the weight still int8."
    if not any(node.callee == CONV and image in graph.sources(node.name) for node in products(graph)):
        yield Finding("no-convolution", "No `conv2d` of the image reaches the output.", advice=advice)
    for node in products(graph):
        if image in graph.sources(node.name) and (types := operand_types(graph, node)) != ["uint8", "int8"]:
            message = f"The numbers are right, but `{node.callee}` multiplies {' by '.join(types)}."
            yield Finding("illegal-types", f"{message} The hardware has only uint8 by int8.", advice=advice)
