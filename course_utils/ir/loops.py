"""A PrimFunc's loop nest as plain data, and the questions that one asks of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import prod
from typing import Any, Literal

import numpy as np

from course_utils.ir.index import Index, evaluate, variables

LoopKind = Literal["serial", "parallel", "vectorized", "unrolled", "thread"]
Shape = tuple[int | str, ...]  #: A string is a symbolic dimension.

#: Loops are sampled by evaluation, so an absurd extent must not cost absurd memory.
_MOST_STEPS = 1 << 20


@dataclass(frozen=True)
class Buffer:
    name: str
    shape: Shape
    dtype: str
    scope: str = "global"
    is_param: bool = False


@dataclass(frozen=True)
class Access:
    """One load or store. The indices are in terms of the block's axes."""

    buffer: str
    indices: tuple[Index, ...]
    lanes: int = 1  #: Above 1 for a vector that is written out, as in `C[i, 0:16]`.
    stride: int = 1  #: Between those lanes.
    conditional: bool = False  #: A condition may keep it from happening, as in padding.
    guard: Index = 1  #: That condition, or `?` if it is not known.


@dataclass(frozen=True)
class Axis:
    """A block's axis. `binding` gives its value in terms of the loops (and blocks) around it."""

    name: str
    extent: int | None
    kind: Literal["spatial", "reduce", "opaque"]
    binding: Index


@dataclass(frozen=True)
class Block:
    """A `T.sblock`. Statements outside any block appear as a block with an empty name and no axes."""

    name: str
    axes: tuple[Axis, ...] = ()
    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()
    has_init: bool = False
    where: Index | None = None  #: The `T.where` guard that an uneven split leaves.
    calls: tuple[str, ...] = ()  #: Intrinsics, such as `tirx.exp`.
    body: tuple[Loop | Block, ...] = ()
    line: int = 0  #: Of its last statement, where it was written in TVMScript.

    @property
    def reduces(self) -> bool:
        return any(axis.kind == "reduce" for axis in self.axes)

    def loads(self, buffer: str) -> bool:
        return any(access.buffer == buffer for access in self.reads)

    def stores(self, buffer: str) -> bool:
        return any(access.buffer == buffer for access in self.writes)


@dataclass(frozen=True)
class Loop:
    """`var` is unique within its kernel; `extent` is None when it is symbolic."""

    var: str
    extent: int | None
    kind: LoopKind
    body: tuple[Loop | Block, ...] = ()
    start: Index = 0
    thread: str = ""  #: What a loop of kind `thread` is bound to, such as `threadIdx.x`.

    @property
    def is_flat(self) -> bool:
        """Whether the compiled code has no loop here, so that each turn can have a register of its own."""
        return self.kind in ("unrolled", "vectorized")


@dataclass(frozen=True)
class Cover:
    """A loop moves a block's axis number `axis` through `count` values, `step` apart."""

    axis: int
    count: int
    step: int


@dataclass(frozen=True)
class Placed:
    """A block with the loops and blocks around it, outermost first."""

    block: Block
    path: tuple[Loop | Block, ...]

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(node for node in self.path if isinstance(node, Loop))

    @property
    def lanes(self) -> int:
        """How many elements the statement writes at once."""
        looped = prod(loop.extent or 1 for loop in self.loops if loop.kind == "vectorized")
        return looped * max((access.lanes for access in self.block.writes), default=1)

    @property
    def turns(self) -> int:
        """How often the statement computes one element."""
        written = max((access.lanes for access in self.block.writes), default=1)
        return written * prod(loop.extent or 1 for loop in self.loops)

    def at(self, iteration: Mapping[str, Any]) -> dict[str, Any]:
        """Every loop's and axis's value at an iteration: steps (or arrays of them) by `Loop.var`, default
        0."""
        values: dict[str, Any] = {}
        for node in (*self.path, self.block):
            if isinstance(node, Loop):
                values[node.var] = evaluate(node.start, values) + iteration.get(node.var, 0)
            else:
                values |= {axis.name: evaluate(axis.binding, values) for axis in node.axes}
        return values

    def _along(self, loop: Loop, indices: tuple[Index, ...]) -> list[np.ndarray]:
        steps = np.arange(min(2 if loop.extent is None else loop.extent, _MOST_STEPS))
        values = self.at({loop.var: steps})
        return [np.broadcast_to(evaluate(index, values), steps.shape) for index in indices]

    def span(self, axis: int, loops: Iterable[Loop]) -> int:
        """Counts the steps that these loops take along one of the block's axes."""
        return prod(cover.count for loop in loops for cover in self.covers(loop) if cover.axis == axis)

    def loops_over(self, axis: int) -> list[Loop]:
        """Lists the loops that move one of the block's axes, the outermost first."""
        return [loop for loop in self.loops if any(cover.axis == axis for cover in self.covers(loop))]

    def covers(self, loop: Loop) -> tuple[Cover, ...]:
        """The axes that `loop` moves, slowest first. A loop of extent 1 moves none."""
        found = []
        for number, values in enumerate(self._along(loop, tuple(axis.name for axis in self.block.axes))):
            distinct = np.unique(values)
            if len(distinct) > 1:
                first_change = int(np.argmax(values != values[0]))
                found.append((first_change, Cover(number, len(distinct), int(distinct[1] - distinct[0]))))
        return tuple(cover for _, cover in sorted(found, key=lambda pair: -pair[0]))

    def offsets(self, loop: Loop, access: Access, buffer: Buffer) -> np.ndarray:
        """The element offsets in memory that `access` touches as `loop` runs, other loops at their start."""
        total = np.zeros(1, dtype=np.int64)
        for size, values in zip(buffer.shape, self._along(loop, access.indices), strict=False):
            total = total * (size if isinstance(size, int) else 1024) + values
        return total


@dataclass(frozen=True)
class Tile:
    """The partial sums that one turn of a sum's innermost loop updates."""

    sums: int
    lanes: int
    loops: tuple[Loop, ...]  #: Those that run over the partial sums.
    #: Whether a `T.where` guard leaves out a part of some tiles, so that the compiler cannot remove it.
    is_guarded: bool = False

    @property
    def rolled(self) -> list[Loop]:
        """The loops whose variable would have to pick a register."""
        return [loop for loop in self.loops if not loop.is_flat]

    @property
    def vectors(self) -> int:
        return self.sums // self.lanes

    def registers(self, lanes: int) -> int:
        """How many registers of `lanes` lanes the partial sums fill."""
        return self.vectors * -(-self.lanes // lanes)

    def __str__(self) -> str:
        noun = "accumulator" if self.vectors == 1 else "accumulators"
        return (
            f"{self.vectors} {noun} of {self.lanes} lanes" if self.lanes > 1 else f"{self.sums} scalar {noun}"
        )


@dataclass(frozen=True)
class Kernel:
    """A PrimFunc. Buffer names are unique within it; parameters come first, in order."""

    name: str
    buffers: tuple[Buffer, ...]
    body: tuple[Loop | Block, ...]

    @property
    def params(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if buffer.is_param)

    def buffer(self, name: str) -> Buffer:
        return next(buffer for buffer in self.buffers if buffer.name == name)

    def blocks(self) -> list[Placed]:
        """Every block, in the order in which they run."""
        return list(place(self.body, ()))

    def find(self, name: str) -> Placed | None:
        return next((placed for placed in self.blocks() if placed.block.name == name), None)

    def computing(self, name: str) -> Placed | None:
        """The block that does the work of `name`, even after `decompose_reduction` has renamed it."""
        return self.find(name) or self.find(f"{name}_update")

    def places(self, placed: Placed, loops: Sequence[Loop], access: Access) -> int:
        """The number of elements that `access` touches as `loops` run."""
        buffer = self.buffer(access.buffer)
        return access.lanes * prod(len(np.unique(placed.offsets(loop, access, buffer))) for loop in loops)

    def stored(self, placed: Placed) -> tuple[int, int]:
        """How many elements of a statement's result must be kept at one time, and how many there are."""
        write, shared = placed.block.writes[0], 0
        if not self.buffer(write.buffer).is_param:
            # TVM shrinks a buffer to what one turn of the loops around all of its users touches.
            users = [
                [loop.var for loop in other.loops]
                for other in self.blocks()
                if other.block.loads(write.buffer) or other.block.stores(write.buffer)
            ]
            shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*users, strict=False))))
        kept = self.places(placed, placed.loops[shared:], write)
        return kept, kept * prod(loop.extent or 1 for loop in placed.loops[:shared])

    def tile(self, placed: Placed, beside: Sequence[Placed] = ()) -> Tile:
        """The register tile of a sum. Statements of `beside` count too where they share the sum's loop, as
        those of a tile that is unrolled by hand do."""
        write, loops = placed.block.writes[0], placed.loops
        summing = [
            number
            for number, loop in enumerate(loops)
            if loop.extent != 1 and self.places(placed, [loop], write) == write.lanes
        ]
        if not summing:
            return Tile(placed.lanes, placed.lanes, ())
        # An unrolled piece of the sum only repeats the body: the accumulators live across the loop around it.
        rolled = max((n for n, loop in enumerate(loops) if loop.extent != 1 and not loop.is_flat), default=0)
        depth = min((number for number in summing if number >= rolled), default=summing[-1])
        sharing = {
            other.block.writes[0]: other
            for other in (*beside, placed)
            if len(other.loops) > depth and other.loops[depth].var == loops[depth].var
        }
        sums = sum(self.places(other, other.loops[depth + 1 :], access) for access, other in sharing.items())
        inside = [loop for n, loop in enumerate(loops) if n > depth and n not in summing and loop.extent != 1]
        guard = set() if placed.block.where is None else variables(placed.block.where)
        guarded = [loop for loop in loops if loop.var in guard and loop.extent != 1]
        is_guarded = any(loop in inside for loop in guarded) and not all(loop.is_flat for loop in guarded)
        return Tile(max(sums, placed.lanes), placed.lanes, tuple(inside), is_guarded)


def place(nodes: tuple[Loop | Block, ...], path: tuple[Loop | Block, ...]) -> Iterator[Placed]:
    """The blocks among and under `nodes`, which stand inside `path`."""
    for node in nodes:
        if isinstance(node, Block):
            yield Placed(node, path)
        yield from place(node.body, (*path, node))
