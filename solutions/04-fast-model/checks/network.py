"""The structure of a whole network, however it was written.

Names and block boundaries play no part. A statement is recognised by where its operands come from: the
convolution combines the images with small constants, and the dense layer combines features with a large one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import torch

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Graph,
    Kernel,
    Module,
    Placed,
    Property,
    case,
    differs,
    exercise,
    note,
    stock_cases,
    vector_lanes,
)
from course_utils.model import random_weights, torch_cnn
from course_utils.speed.cpu import vector_unit

from ..helpers.kernels import FEATURES
from .schedules import SCRATCH

#: The roomiest register file that the course knows, AVX-512's, less two for the operands.
_MOST_REGISTERS, _WIDEST = 30, 16

Origin = frozenset[str]
_IMAGES, _SMALL, _LARGE = (frozenset([word]) for word in ("images", "small", "large"))


@dataclass(frozen=True)
class _Statement:
    kernel: Kernel
    placed: Placed
    operands: tuple[Origin, ...]

    @property
    def work(self) -> int:
        return self.placed.turns * len(self.operands)

    @property
    def origin(self) -> Origin:
        return Origin().union(*self.operands)


def _statements(graph: Graph, kernels: dict[str, Kernel]) -> Iterator[_Statement]:
    """Yields the statements in the order in which they run, each with the origins of what it reads."""
    origins: dict[str, Origin] = {}
    live = graph.live()
    for node in graph.nodes:
        given = [origins.get(name, Origin()) for name in node.inputs]
        origins[node.name] = Origin().union(*given)
        if node.kind == "input":
            origins[node.name] = _IMAGES
        elif node.kind == "const":
            size = prod(n for n in node.shape or () if isinstance(n, int))
            origins[node.name] = _LARGE if size >= FEATURES else _SMALL
        elif node.kind == "kernel" and node.callee in kernels and node.name in live:
            kernel = kernels[node.callee]
            held = {buffer.name: origin for buffer, origin in zip(kernel.params, given, strict=False)}
            bound: tuple[Origin, ...] = ()  # Read into variables, for the statements that follow.
            loops: tuple[str, ...] = ()
            for placed in kernel.blocks():
                here = tuple(loop.var for loop in placed.loops)
                bound = bound if here[: len(loops)] == loops else ()
                operands = (*bound, *(held.get(access.buffer, Origin()) for access in placed.block.reads))
                statement = _Statement(kernel, placed, operands)
                if placed.block.reads and not placed.block.writes:
                    bound, loops = operands, here
                for access in placed.block.writes:
                    held[access.buffer] = held.get(access.buffer, Origin()) | statement.origin
                if placed.block.writes:
                    yield statement


def _heaviest(statements: list[_Statement]) -> list[_Statement]:
    """Keeps the statements of the nests that do most of the work, so a ragged edge may be done in any way."""
    nests: dict[tuple[str, ...], list[_Statement]] = {}
    for statement in statements:
        key = (statement.kernel.name, *(o.var for o in statement.placed.loops if o.kind != "vectorized"))
        nests.setdefault(key, []).append(statement)
    work = {key: sum(statement.work for statement in nest) for key, nest in nests.items()}
    return [statement for key in nests if 2 * work[key] > max(work.values()) for statement in nests[key]]


def _dense(statements: list[_Statement]) -> list[_Statement]:
    def multiplies(operands: tuple[Origin, ...]) -> bool:
        return any(o >= _LARGE and not o >= _IMAGES for o in operands) and any(o >= _IMAGES for o in operands)

    return _heaviest([statement for statement in statements if multiplies(statement.operands)])


def _is_as_written(placed: Placed) -> bool:
    """Says whether the block still has one plain loop for each axis, in the axes' order."""
    axes = [cover.axis for loop in placed.loops for cover in placed.covers(loop)]
    is_plain = placed.lanes == 1 and all(loop.kind == "serial" for loop in placed.loops)
    return is_plain and len(placed.loops) == len(placed.block.axes) and axes == sorted(set(axes))


def _unscheduled(verdict: Property, kernel: Kernel, arguments: str) -> Property:
    advice = (
        f"Schedule it, and return the module that has the result. If you use `assemble`, it needs {arguments}"
        " with the schedule itself, and not the `None` that a scheduling function returns."
    )
    return replace(verdict, found=f"that the kernel `{kernel.name}` is wholly unscheduled", advice=advice)


def _fused(statements: list[_Statement], convolves: bool, batch: int) -> Property:
    wanted = "the convolution, bias, ReLU and pool in one pass that stores only pooled values"
    advice = "Put them in one kernel, inline the bias and the ReLU, and `compute_at` the convolution."
    passes = {}
    for statement in statements:
        if statement.origin == _IMAGES | _SMALL:
            kernel, block = statement.kernel, statement.placed.block
            kept, total = kernel.stored(statement.placed)
            if total >= 0.9 * batch * 4 * FEATURES and kept > SCRATCH:
                found = f"`{kernel.name}` stores {kept:,} values that are not pooled yet"
                verdict = Property("Fused features", False, found, wanted, advice, 3)
                nests = [placed for placed in kernel.blocks() if placed.block.writes]
                is_whole = [placed.block.name for placed in nests] == ["conv", "bias", "relu", "pool"]
                if is_whole and kept == total and all(map(_is_as_written, nests)):
                    return _unscheduled(verdict, kernel, "`features=`")
                return verdict
            shapes = {kernel.buffer(access.buffer).shape for access in (*block.reads, *block.writes)}
            only_moves = len(block.reads) == 1 and len(shapes) == 2
            if kept > SCRATCH and not only_moves:
                passes[kernel.name, block.writes[0].buffer] = kernel.name
    found = f"{len(passes)} passes over the pooled values" if len(passes) > 1 else "one pass"
    found = found if convolves else "no kernel that convolves"
    return Property("Fused features", convolves and len(passes) <= 1, found, wanted, advice, 3)


def _lanes(statements: list[_Statement], name: str) -> Property:
    if not statements:
        advice = (
            "Only PrimFuncs can be scheduled: use `emit_te` or `call_tir`, with the weights as constants."
        )
        return Property(name, False, "no such kernel", "a vectorized kernel", advice, 2)
    verdicts = [vector_lanes(s.kernel, s.placed, name, least=2) for s in statements]
    return replace(min(verdicts, key=lambda verdict: verdict.ok), weight=2)


def _tiles(dense: list[_Statement]) -> list[Any]:
    return [s.kernel.tile(s.placed, [o.placed for o in dense if o.kernel is s.kernel]) for s in dense]


def _registers(tile: Any) -> Property:
    wanted = f"4 to {_MOST_REGISTERS} registers of accumulators"
    advice = "Put the loop over the terms outside a small tile of images and vectors, and unroll the tile."
    if tile is None:
        return Property("Register tile", False, "no such kernel", wanted, advice, 3)
    # A vector fits one register, or fills two or four exactly.
    fits = 1 < tile.lanes <= _WIDEST or tile.lanes in (2 * _WIDEST, 4 * _WIDEST)
    is_ok = fits and tile.registers(8) >= 4
    if tile.registers(_WIDEST) > _MOST_REGISTERS:
        is_ok, advice = False, "No CPU of this course has so many registers, so they spill. Shrink the tile."
    elif tile.loops and not is_ok and fits:
        advice = "So few accumulators leave the core waiting. Take more images, or wider panels."
    elif tile.lanes > 1 and not fits:
        advice = "Such a vector does not stay in registers. Split it into vectors of one register each."
    return Property("Register tile", is_ok, str(tile), wanted, advice, 3)


def _structure(attempt: Attempt) -> Iterator[Property]:
    """Only whole fours of images are judged: at other sizes, a good answer may do something plainer."""
    batch = attempt.case.given["batch_size"]
    if batch % 4:
        return
    statements = list(_statements(attempt.graph, attempt.outline.kernels))
    conv = _heaviest([s for s in statements if _IMAGES in s.operands and s.origin >= _SMALL])
    dense = _dense(statements)
    yield _fused(statements, bool(conv), batch)
    yield _lanes(conv, "Lanes of the convolution")
    tile = min(map(_registers, _tiles(dense)), key=lambda verdict: verdict.ok, default=_registers(None))
    is_plain = bool(dense) and all(_is_as_written(statement.placed) for statement in dense)
    for verdict in (_lanes(dense, "Lanes of the dense layer"), tile):
        is_cause = is_plain and not verdict.ok
        yield _unscheduled(verdict, dense[0].kernel, "`dense=`") if is_cause else verdict


def _spills_here(attempt: Attempt) -> Iterator[str]:
    """These tiles keep their marks, but their authors should know why they are slow here."""
    lanes, registers = vector_unit()
    tiles = _tiles(_dense(list(_statements(attempt.graph, attempt.outline.kernels))))
    needed = max((tile.registers(lanes) for tile in tiles if tile.lanes > 1), default=0)
    if needed >= registers:
        yield f"On this machine your accumulators need {needed} registers, and it has {registers}."
    if any(tile.rolled for tile in tiles):
        yield "Your tile is slower than it could be: a plain loop picks its accumulators. `unroll` its loops."
    if any(tile.is_guarded for tile in tiles):
        yield "Your tile is slower than it could be: it does not divide this batch, so it runs under a guard."


class _WatchedWeights(dict[str, np.ndarray]):
    """Notes which names may have been looked up. It explains wrong numbers, and has no part in the mark."""

    read: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read |= {name}
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        """With this defined, `dict(weights)` and `**weights` go through the other two methods."""
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        # These can hand out any array. `values` is left out, since the judge itself calls it on an argument.
        if name in ("get", "items", "keys", "copy", "pop", "setdefault"):
            self.read = frozenset(self)
        return super().__getattribute__(name)


@dataclass
class _UnreadWeight:
    name: str


def _build(answer: Answer, given: Given) -> Any:
    weights = _WatchedWeights(given["weights"])
    module = answer(weights, given["batch_size"])
    for name in given["weights"]:
        if name not in weights.read:
            note(_UnreadWeight(name))
    return module


def _explain(attempt: Attempt) -> Iterator[Finding]:
    if [output.shape for output in attempt.outputs] != [attempt.case.expected[0].shape]:
        return
    wrong = differs(attempt.outputs[0], attempt.case.expected[0]).any(axis=1)
    if unread := ", ".join(f"`{weight.name}`" for weight in attempt.noted(_UnreadWeight)):
        yield Finding(
            "weights-unread",
            f"Your function never looks up {unread} in its argument `weights`.",
            advice="The check brings weights of its own, so the lesson's trained ones give wrong numbers, "
            "and so does anything packed from them. Take every array from the argument, by its name.",
        )
    elif (first := int(wrong.argmax())) and wrong[first:].all() and len(wrong) > 4:
        message = f"The first {first} images are right, and the last {len(wrong) - first} are not."
        advice = "The batch does not end on a whole tile. Round the number of tiles up, not down."
        yield Finding("ragged-batch", message, advice=advice)


@exercise(
    Module(_build, "IRModule"),
    secret_cases=lambda draw: [stock_cases.cnn_case(draw, int(draw.choice([2, 3, 5, 6, 7, 9, 13])))],
    changes_first=True,
    structure=_structure,
    explain=_explain,
    notes=_spills_here,
    baseline=stock_cases.pytorch_baseline,
)
def fast_cnn(draw: Draw) -> Iterator[Case]:
    """67 is prime, and beyond any block of images that an answer is likely to choose. 257 is beyond the
    lesson's own batches, and is only built, as it would take long to run."""
    yield from (stock_cases.cnn_case(draw, batch) for batch in (4, 1, 64, 67))
    yield case(label="a batch of 257", weights=random_weights(draw), batch_size=257)


def _unpermuted(images: torch.Tensor, weights: dict[str, np.ndarray], **_: int) -> torch.Tensor:
    misread = weights["fc1_weight"].reshape(-1, 13, 13, 32).transpose(0, 3, 1, 2).reshape(-1, FEATURES)
    return torch_cnn(weights | {"fc1_weight": misread})(images.float())


fast_cnn.table.add(
    "flatten-order",
    "The features are channels last, but the dense layer's weights are still in PyTorch's order.",
    "Permute the weights' 5408 inputs from (channel, row, column) to (row, column, channel).",
    _unpermuted,
)
