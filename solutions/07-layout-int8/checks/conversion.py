"""Converting a whole network to NCHW16c."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import tvm

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Graph,
    Module,
    Node,
    Property,
    Wrong,
    as_torch,
    case,
    exercise,
    outline,
    passes_made,
    same,
)

from ..helpers.programs import CONV, lower_blocked, module_of, residual_network
from .convs import RULE_RESULT

_LAYOUTS = "NCHW16c", "OIHW16i16o"
_ERRORS = (
    (
        "sum-keepdims",
        r"Could not parse mapping as sum of iterators|channel sum with `keepdims=True`",
        "A sum still had `keepdims=True` when `ConvertLayout` met it, and TVM can't compile the transform "
        "after such a sum.",
        "Before that pass, a rule must put a sum without `keepdims` in its place, and restore the axis.",
    ),
    RULE_RESULT,
    (
        "layout-table",
        r"^Index 1 out of bounds 1",
        "A list has one entry where two are needed.",
        "For a convolution, `ConvertLayout` takes two layouts: the data's, and then the weight's.",
    ),
    (
        "sum-axes",
        r"relax\.expand_dims.*the input axis (-?\d+) is out of range",
        "`expand_dims` can't insert an axis {0}: the tensor that it is given has too few axes.",
        "A sum with no `axis` runs over all of them. The old call's are in `call.attrs.axis`.",
    ),
)


def _network_case(draw: Draw, keepdims: bool, channels: int, *image: int) -> Case:
    x = draw.signed(2, 16, *image)
    first, second = draw.signed(channels, 16, 3, 3) / 12, draw.signed(channels, channels, 3, 3) / 16
    bias = draw.signed(channels)
    y = F.max_pool2d(F.conv2d(*map(as_torch, (x, first, bias)), padding=1).relu(), 2)
    total = torch.relu(F.conv2d(y, as_torch(second), padding=1) + y).sum(1, keepdim=keepdims)
    given = {"shape": x.shape, "weights": [first, bias, second], "keepdims": keepdims}
    return case(x, label=f"a network whose sum has keepdims={keepdims}", expected=total, **given)


def _why_unconverted(tables: list[dict[str, Any]]) -> tuple[str, str, str]:
    """`tables` are the dictionaries that `ConvertLayout` was given."""
    if not tables:
        return "not-blocked", "`ConvertLayout` was never called.", "It is the pass that changes the layouts."
    if CONV not in tables[-1]:
        keys = ", ".join(f"`{key}`" for key in tables[-1]) or "no key"
        message = f"`ConvertLayout` was given {keys}, and ignores a key that is no operator of the graph."
        return "layout-key", message, f"The key must be the operator's full name, `{CONV}`."
    if (asked := tuple(tables[-1][CONV])[:2]) != _LAYOUTS:
        message = f"`ConvertLayout` was asked for {' and '.join(asked)}."
        return "wrong-layout", message, f"The data need {_LAYOUTS[0]}, and the weight {_LAYOUTS[1]}."
    message = (
        "`ConvertLayout` was given the right layouts, but its work is not in the module that you return."
    )
    advice = (
        "A pass leaves its argument alone, so hand its result on. It can't convert what is lowered already."
    )
    return "not-blocked", message, advice


def _convert(answer: Answer, given: Given) -> tvm.IRModule:
    def network(x: Any) -> Any:
        return tvm.relax.op.sum(residual_network(x, *given["weights"]), [1], given["keepdims"])

    with passes_made("ConvertLayout") as made:
        converted = answer(module_of(network, np.empty(given["shape"], "float32")))
    graph = outline(converted).graph
    for attrs in (node.attrs for node in (graph.calls if graph else ()) if node.callee == CONV):
        if (found := (attrs["data_layout"], attrs["kernel_layout"])) != _LAYOUTS:
            code, cause, advice = _why_unconverted([table for table, *_ in made])
            message = f"A convolution works in {' and '.join(found)}. {cause}"
            raise Wrong(Finding(code, message, advice=advice))
    return lower_blocked(converted)


def _sum_shape(attempt: Attempt) -> Iterator[Finding]:
    found, wanted = attempt.outputs[0], attempt.case.expected[0]
    if any(same(found.sum(axis), wanted) for axis, size in enumerate(found.shape) if size == 16):
        yield Finding(
            "sum-rewritten-late",
            f"The result has shape {found.shape}, not {wanted.shape}: the 16 channels within a block are not "
            "added up. That happens when a sum over axis 1 is put in after `ConvertLayout`, where axis 1 "
            "only counts the blocks.",
            advice="Rewrite the sum before `ConvertLayout`, which then gives it both axes of the channels.",
        )
        return
    if found.shape == wanted.shape or not same(found, wanted):
        return
    if not attempt.case.given["keepdims"]:
        cause, advice = "has gained an axis", "This sum has no `keepdims`, so the rule must leave it alone."
    elif found.ndim < wanted.ndim:
        cause, advice = "has lost the axis that `keepdims` kept", "Put it back after the new sum."
    else:
        cause, advice = "has its axis of size 1 in the wrong place", "It belongs where the channels were."
    message = f"The sums are right, but the result {cause}: it has shape {found.shape}, not {wanted.shape}."
    yield Finding("sum-shape", message, advice=advice)


def _is_transform(graph: Graph, node: Node) -> bool:
    """This goes by shapes, so it is the same for an operator and for the kernel that it is lowered to."""
    if len(node.inputs) != 1:
        return False
    shapes = (graph.node(node.inputs[0]).shape, node.shape)
    before, after = ([size for size in shape or () if isinstance(size, int)] for shape in shapes)
    is_moved = [n for n in before if n != 1] != [n for n in after if n != 1] or len(before) + len(after) == 9
    return prod(before) == prod(after) and is_moved


def _blocked_convs(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    ranks = (sorted(len(graph.node(name).shape or ()) for name in node.inputs) for node in graph.live_calls)
    blocked = sum(operands[-2:] == [5, 6] for operands in ranks)
    if blocked < 2:
        message = f"The convolutions have been lowered to loops, and {blocked} of the 2 work in NCHW16c."
        advice = "`ConvertLayout` works only on operators, so nothing may lower the module before it."
        yield Finding("not-blocked", message, advice=advice)


def _transforms(attempt: Attempt) -> Iterator[Property]:
    graph = attempt.graph
    inputs = {node.name for node in graph.nodes if node.kind == "input"}
    on_data = [bool(graph.sources(node.name) & inputs) for node in graph.calls if _is_transform(graph, node)]
    data, constants = sum(on_data), len(on_data) - sum(on_data)
    advice = "Pack the input once, and stay packed until the sum removes the channels."
    yield Property("Transforms of the data", data <= 1, str(data), "1", advice)
    advice = "They give the same result in every run. `FoldConstant` removes those that exist when it runs."
    yield Property("Transforms of constants", constants == 0, str(constants), "0", advice)


@exercise(
    Module(_convert, "IRModule"),
    errors=_ERRORS,
    returns=(tvm.IRModule, "an IRModule"),
    secret_cases=lambda draw: [_network_case(draw, True, 48, *draw.sizes(2, least=4))],
    explain=_sum_shape,
    requires=_blocked_convs,
    structure=_transforms,
)
def convert_layout(draw: Draw) -> list[Case]:
    return [_network_case(draw, keepdims, 32, 6, 8) for keepdims in (False, True)]
