"""04-fast-model: the structure of a whole network, however it was written.

Names and block boundaries play no part. A statement is recognised by where its operands come from: the
convolution combines the images with small constants, and the dense layer combines features with a large one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod

from course_utils.authoring import (
    Attempt,
    Finding,
    Graph,
    Kernel,
    Placed,
    Property,
    Tile,
    differs,
    evaluate,
    lanes_of,
    places,
    same,
    tile_of,
    turns,
    vector_lanes,
    vector_unit,
)

from ..helpers.kernels import FEATURES

#: A scratch buffer of up to this many float32 values (32 KB) stays in the nearest cache.
SCRATCH = 8192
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
        return turns(self.placed) * len(self.operands)

    @property
    def origin(self) -> Origin:
        return Origin().union(*self.operands)


def _statements(graph: Graph, kernels: dict[str, Kernel]) -> Iterator[_Statement]:
    """In the order in which they run, each with the origins of what it reads."""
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
    """Those of the loop nests that do most of the work. A ragged edge may be handled in any way."""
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


def stored(kernel: Kernel, placed: Placed) -> tuple[int, int]:
    """Of what the statement writes: how many elements must be kept at one time, and how many there are."""
    write = placed.block.writes[0]
    shared = 0
    if not kernel.buffer(write.buffer).is_param:
        # TVM shrinks a buffer to what one turn of the loops around all of its users touches.
        users = [
            [loop.var for loop in other.loops]
            for other in kernel.blocks()
            if any(access.buffer == write.buffer for access in (*other.block.reads, *other.block.writes))
        ]
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*users, strict=False))))
    kept = places(kernel, placed, placed.loops[shared:], write)
    return kept, kept * prod(loop.extent or 1 for loop in placed.loops[:shared])


def _is_as_written(placed: Placed) -> bool:
    """Whether the block still has one plain loop for each axis, in the axes' order."""
    axes = [cover.axis for loop in placed.loops for cover in placed.covers(loop)]
    is_plain = lanes_of(placed) == 1 and all(loop.kind == "serial" for loop in placed.loops)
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
            kept, total = stored(kernel, statement.placed)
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


def _tiles(dense: list[_Statement]) -> list[Tile]:
    return [tile_of(s.kernel, s.placed, [o.placed for o in dense if o.kernel is s.kernel]) for s in dense]


def _registers(tile: Tile | None) -> Property:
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


def network_structure(attempt: Attempt) -> Iterator[Property]:
    """Only at whole fours of images: at other sizes, a good answer may fall back on something plainer."""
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


def spills_here(attempt: Attempt) -> Iterator[str]:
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


def explain_network(attempt: Attempt) -> Iterator[Finding]:
    case = attempt.case
    if len(attempt.outputs) != 1 or attempt.outputs[0].shape != case.expected[0].shape:
        return
    if unread := attempt.graph.attrs.get("unread_weights"):
        yield Finding(
            "weights-unread",
            f"Your function never looks up {unread} in its argument `weights`.",
            advice="The check brings weights of its own, so the lesson's trained ones give wrong numbers, "
            "and so does anything packed from them. Take every array from the argument, by its name.",
        )
        return
    found = attempt.outputs[0]
    wrong = differs(found, case.expected[0]).sum(axis=1) > 0
    first = int(wrong.argmax())
    if first and wrong[first:].all() and len(wrong) > 4:
        yield Finding(
            "ragged-batch",
            f"The first {first} images are right, and the last {len(wrong) - first} are not.",
            advice="The batch does not end on a whole tile. Round the number of tiles up, not down.",
        )
    flatten = next(number for number, layer in enumerate(case.layers) if layer.name == "the flatten")
    layers = list(case.layers)
    layers[flatten] = replace(layers[flatten], compute=lambda x: x.permute(0, 2, 3, 1).flatten(1))
    if same(found, evaluate(layers, case.inputs)[-1]):
        yield Finding(
            "flatten-order",
            "The features are channels last, but the dense layer's weights are still in PyTorch's order.",
            advice="Permute the weights' 5408 inputs from (channel, row, column) to (row, column, channel).",
        )
