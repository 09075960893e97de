"""A PrimFunc's loop nest as plain data, and the questions that one asks of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from course_utils.ir.index import Index, evaluate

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


@dataclass(frozen=True)
class Loop:
    """`var` is unique within its kernel; `extent` is None when it is symbolic."""

    var: str
    extent: int | None
    kind: LoopKind
    body: tuple[Loop | Block, ...] = ()
    start: Index = 0
    thread: str = ""  #: What a loop of kind `thread` is bound to, such as `threadIdx.x`.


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


def place(nodes: tuple[Loop | Block, ...], path: tuple[Loop | Block, ...]) -> Iterator[Placed]:
    """The blocks among and under `nodes`, which stand inside `path`."""
    for node in nodes:
        if isinstance(node, Block):
            yield Placed(node, path)
        yield from place(node.body, (*path, node))
