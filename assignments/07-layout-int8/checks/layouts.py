"""07-layout-int8: packing channels into blocks, summing what is packed, and converting a whole network."""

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
    Finding,
    Given,
    Graph,
    Module,
    Node,
    Property,
    Tensors,
    WrongResult,
    as_torch,
    differs,
    exercise,
    signed,
    sizes,
)

from ..helpers.programs import CONV, lower_blocked, module_of, residual_network


def _equal(found: np.ndarray, wanted: np.ndarray) -> bool:
    return found.shape == wanted.shape and not differs(found, wanted).any()


def _channel_numbers(channels: int, block: int) -> np.ndarray:
    """The channel at each (outer, inner) place, with the numbers running on into the padding."""
    return np.arange(-(-channels // block) * block).reshape(-1, block)


def _packed(x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, numbers.size - x.shape[1]), (0, 0), (0, 0)])
    return np.ascontiguousarray(np.moveaxis(padded[:, numbers], 2, -1))


def _unpacked(packed: np.ndarray, numbers: np.ndarray, channels: int) -> np.ndarray:
    outer, inner = np.unravel_index(numbers.argsort(axis=None)[:channels], numbers.shape)
    return np.ascontiguousarray(np.moveaxis(packed, -1, 2)[:, outer, inner])


def _pack_case(rng: np.random.Generator, block: int, *shape: int) -> Case:
    x, numbers = signed(rng, *shape), _channel_numbers(shape[1], block)
    forth = _packed(x, numbers)
    packed = signed(rng, *forth.shape)
    expected = (forth, _unpacked(packed, numbers, shape[1]))
    return Case(f"{shape[1]} channels in blocks of {block}", (x, packed), expected, {"block": block})


def _pack_causes(attempt: Attempt) -> Iterator[Finding]:
    case = attempt.case
    if len(attempt.outputs) != 2:
        return
    (x, packed), (forth, back), block = case.inputs, attempt.outputs, case.given["block"]
    channels = x.shape[1]
    numbers = _channel_numbers(channels, block)
    dealt = numbers.reshape(block, -1).T
    neighbours = "A block holds neighbouring channels: the channel is `outer * block + inner`."
    if _equal(forth, _packed(x, dealt)):
        yield Finding(
            "block-order", "Packing deals the channels out to the blocks in turn.", advice=neighbours
        )
    elif _equal(back, _unpacked(packed, dealt, channels)):
        message = "Unpacking takes one channel from each block in turn."
        yield Finding("block-order", message, advice=neighbours)
    elif forth.shape == packed.shape and np.array_equal(forth.ravel(), x.ravel()):
        advice = "A reshape renames positions and moves nothing. Say which element of `x` goes where."
        yield Finding("reshape-only", "The packed tensor is still in NCHW order.", advice=advice)
    elif forth.shape == (*packed.shape[:1], len(numbers) - 1, *packed.shape[2:]):
        message = f"The last, partly filled block is missing: {channels} channels need {len(numbers)} blocks."
        yield Finding("block-lost", message, advice="Round the number of blocks up.")
    elif forth.shape == packed.shape and differs(forth, case.expected[0]).any():
        if _equal(_unpacked(forth, numbers, channels), x):
            advice = "Give 0 where the channel's number would be `channels` or more."
            yield Finding("block-padding", "The spare places of the last block are not 0.", advice=advice)
    elif back.shape[1:2] == (numbers.size,) != (channels,):
        message = f"Unpacking keeps the padding: it gives {numbers.size} channels, not {channels}."
        yield Finding("block-padding", message, advice="The unpacked tensor has the shape of `x`.")


pack_unpack = exercise(
    Tensors(("x", "packed")),
    cases=lambda rng: [_pack_case(rng, 16, 2, 48, 4, 5), _pack_case(rng, 4, 2, 10, 5, 6)],
    secret_cases=lambda rng: [_pack_case(rng, 8, 3, int(rng.integers(17, 24)), *sizes(rng, 2))],
    explain=_pack_causes,
)


def _sum_case(rng: np.random.Generator, axes: tuple[int, ...], keepdims: bool, *shape: int) -> Case:
    *plain, block = shape
    x = signed(rng, *plain)
    packed = _packed(x, _channel_numbers(plain[1], block))
    total = (x if 1 in axes else packed).sum(axes, keepdims=keepdims)
    given = {"axes": axes, "keepdims": keepdims}
    return Case(f"axes={axes}, keepdims={keepdims}", (packed,), (total,), given)


def _sum_cases(rng: np.random.Generator) -> Iterator[Case]:
    for axes, keepdims in (((1,), False), ((1,), True), ((2, 3), False), ((0, 3), True), ((3, 1), True)):
        yield _sum_case(rng, axes, keepdims, 2, 12, 5, 6, 4 if keepdims else 16)


def _sum_causes(attempt: Attempt) -> Iterator[Finding]:
    (packed,), found = attempt.case.inputs, attempt.outputs[0]
    axes, keepdims = tuple(attempt.case.given["axes"]), attempt.case.given["keepdims"]

    def is_sum(*over: int) -> bool:
        return _equal(found.squeeze(), packed.sum(over).squeeze())

    both = "The channels lie along axes 1 and 4, so a channel sum covers both."
    if found.size == attempt.case.expected[0].size and _equal(
        found.squeeze(), attempt.case.expected[0].squeeze()
    ):
        if keepdims and found.ndim == 5 and 1 in axes:
            message = (
                "The sums are right, but `keepdims` has kept two axes of size 1 for the one channel axis."
            )
            yield Finding("keepdims-twice", message, advice="Drop the last of them.")
        else:
            advice = "With `keepdims`, and only then, each summed axis of `x` stays, with size 1."
            yield Finding("keepdims", "The sums are right, but their axes of size 1 are not.", advice=advice)
    elif 1 in axes and is_sum(*axes):
        message = "The sum runs over the blocks, but not over the channels within a block."
        yield Finding("block-axis-missed", message, advice=both)
    elif 1 in axes and is_sum(*(4 if axis == 1 else axis for axis in axes)):
        yield Finding(
            "block-axis-missed", "The sum runs within each block, but not across them.", advice=both
        )
    elif 1 not in axes and is_sum(*axes, 4):
        message = "The channels of a block are added together, although `axes` does not name the channels."
        yield Finding("block-axis-summed", message, advice="Axis 4 is summed only when axis 1 is.")


packed_sum = exercise(
    Tensors(("packed",)),
    cases=_sum_cases,
    secret_cases=lambda rng: [
        _sum_case(rng, (0, 1, 2), False, 3, int(rng.integers(9, 24)), *sizes(rng, 2), 8)
    ],
    explain=_sum_causes,
)


def _network_case(rng: np.random.Generator, keepdims: bool, channels: int, *image: int) -> Case:
    x = signed(rng, 2, 16, *image)
    first, second = signed(rng, channels, 16, 3, 3) / 12, signed(rng, channels, channels, 3, 3) / 16
    bias = signed(rng, channels)
    y = F.max_pool2d(F.conv2d(*map(as_torch, (x, first, bias)), padding=1).relu(), 2)
    total = torch.relu(F.conv2d(y, as_torch(second), padding=1) + y).sum(1, keepdim=keepdims)
    given = {"shape": x.shape, "weights": [first, bias, second], "keepdims": keepdims}
    return Case(f"a network whose sum has keepdims={keepdims}", (x,), (total.float().numpy(),), given)


def _convert(answer: Answer, given: Given) -> Any:
    def network(x: Any) -> Any:
        return tvm.relax.op.sum(residual_network(x, *given["weights"]), [1], given["keepdims"])

    converted = answer(module_of(network, np.empty(given["shape"], "float32")))
    if not isinstance(converted, tvm.IRModule):
        raise WrongResult(converted, "an IRModule")
    return lower_blocked(converted)


def _is_transform(graph: Graph, node: Node) -> bool:
    """By shapes, so that it is the same for an operator and for the kernel that it is lowered to."""
    if len(node.inputs) != 1:
        return False
    before, after = (
        [n for n in v.shape or () if isinstance(n, int)] for v in (graph.node(node.inputs[0]), node)
    )
    is_moved = [n for n in before if n != 1] != [n for n in after if n != 1] or len(before) + len(after) == 9
    return prod(before) == prod(after) and is_moved


def _blocked_convs(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    calls = [node for node in graph.calls if node.name in graph.live()]
    blocked = sum(
        sorted(len(graph.node(name).shape or ()) for name in node.inputs)[-2:] == [5, 6] for node in calls
    )
    if blocked < 2:
        layouts = dict.fromkeys(node.attrs["data_layout"] for node in calls if node.callee == CONV)
        message = f"{blocked} of the 2 convolutions work in NCHW16c"
        message += f"; the layout found is {' and '.join(layouts)}." if layouts else "."
        advice = "Ask `ConvertLayout` for NCHW16c, and keep its result: a pass leaves its argument alone."
        yield Finding("not-blocked", message, advice=advice)


def _transforms(attempt: Attempt) -> Iterator[Property]:
    graph = attempt.graph
    inputs = {node.name for node in graph.nodes if node.kind == "input"}
    on_data = [bool(graph.sources(node.name) & inputs) for node in graph.calls if _is_transform(graph, node)]
    data, constants = sum(on_data), len(on_data) - sum(on_data)
    advice = "Pack the input once, and stay packed until the sum removes the channels."
    yield Property("Transforms of the data", data <= 1, str(data), "1", advice)
    advice = "They give the same result in every run. Fold them, after the pass that makes them."
    yield Property("Transforms of constants", constants == 0, str(constants), "0", advice)


convert_layout = exercise(
    Module(_convert),
    cases=lambda rng: [_network_case(rng, False, 32, 6, 8), _network_case(rng, True, 32, 6, 8)],
    secret_cases=lambda rng: [_network_case(rng, True, 48, *sizes(rng, 2, least=4))],
    requires=_blocked_convs,
    structure=_transforms,
)
