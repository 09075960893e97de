"""The threads of one launch, and one access to memory by all of them."""

from dataclasses import dataclass
from math import prod

import numpy as np

from course_utils.simulation import ThreadEvent, Triple

#: Which threads take part, shaped like a value. `None` means all.
Mask = np.ndarray | None


class Grid:
    def __init__(self, grid: Triple, block: Triple) -> None:
        self.grid, self.block = grid, block
        self.blocks, self.threads = prod(grid), prod(block)
        self.block_number = np.arange(self.blocks).reshape(1, -1, 1)
        self.thread_number = np.arange(self.threads).reshape(1, 1, -1)
        self.number = self.block_number * self.threads + self.thread_number

    def variables(self) -> dict[str, np.ndarray]:
        kinds = {"blockIdx": (self.block_number, self.grid), "threadIdx": (self.thread_number, self.block)}
        return {
            f"{kind}.{axis}": numbers // prod(sizes[:n]) % sizes[n]
            for kind, (numbers, sizes) in kinds.items()
            for n, axis in enumerate("xyz")
        }

    def event(self, block: int, thread: int, step: int, phase: int, writes: bool, line: int) -> ThreadEvent:
        return ThreadEvent(_place(block, self.grid), _place(thread, self.block), step, phase, writes, line)


def _place(number: int, sizes: Triple) -> Triple:
    z, y, x = map(int, np.unravel_index(number, sizes[::-1]))
    return x, y, z


@dataclass(eq=False)
class Access:
    """`index` and `mask` have one shape. Like any value, it has length 1 along axes that don't vary."""

    index: np.ndarray
    mask: Mask
    step: int
    phase: int
    line: int
    repeats: int  #: Iterations of the batch that it is part of.
    values: np.ndarray | None = None  #: What a store writes.

    @property
    def writes(self) -> bool:
        return self.values is not None

    def spread(self, *arrays: np.ndarray | int) -> list[np.ndarray]:
        """The index and these arrays, flat, with an entry for each combination that takes part."""
        full = np.broadcast_arrays(self.index, *arrays)
        if self.mask is None:
            return [array.ravel() for array in full]
        mask = np.broadcast_to(self.mask, full[0].shape)
        return [array[mask] for array in full]

    def event(self, grid: Grid, block: int, thread: int) -> ThreadEvent:
        return grid.event(block, thread, self.step, self.phase, self.writes, self.line)


def both(mask: Mask, condition: np.ndarray) -> np.ndarray:
    return condition if mask is None else mask & condition


class Tally:
    """A count for each thread."""

    def __init__(self, grid: Grid) -> None:
        self._size = grid.blocks * grid.threads
        self._of_all = 0
        self._of_some: np.ndarray = np.zeros((1, 1), np.int64)

    def add(self, mask: Mask, count: int) -> None:
        """`count` is what a thread adds if it takes part in every iteration and lane."""
        if mask is None:
            self._of_all += count
        else:
            rows = mask.reshape(-1, *mask.shape[-2:])
            self._of_some = self._of_some + rows.sum(axis=0) * count // len(rows)

    @property
    def most(self) -> int:
        return self.most_of([self])

    @staticmethod
    def most_of(tallies: list["Tally"]) -> int:
        """The largest sum of these counts that any one thread has."""
        return int(np.max(sum(tally._of_all + tally._of_some for tally in tallies)))

    @property
    def total(self) -> int:
        return self._of_all * self._size + int(self._of_some.sum()) * (self._size // self._of_some.size)
