"""A buffer during one launch: its numbers, what has been written, and who has touched it."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from course_utils.gpu.arithmetic import LANES, held
from course_utils.gpu.counting import Counter
from course_utils.gpu.grid import Access, Grid, both
from course_utils.ir.device_code import Memory
from course_utils.simulation import ThreadEvent, Traffic

_FEW = 64


@dataclass(frozen=True)
class Contents:
    data: np.ndarray
    written: np.ndarray

    @classmethod
    def fresh(cls, size: int, dtype: str) -> "Contents":
        return cls(np.full(size, np.nan if dtype.startswith("float") else 0, dtype), np.zeros(size, bool))


@dataclass(frozen=True)
class Fault:
    """What was observed. `same-value` is the one kind that does no harm."""

    code: str
    memory: Memory | None
    shape: tuple[int, ...]
    element: int
    first: ThreadEvent
    second: ThreadEvent | None = None
    threads: tuple[int, ...] = ()  #: All those of the block that went astray in this access.
    writers: int = 0  #: How many threads write the element.


class Buffer:
    """Shared and local memory hold a copy for each block or thread, interleaved."""

    def __init__(
        self, memory: Memory, shape: tuple[int, ...], grid: Grid, is_written: bool, contents: Contents | None
    ) -> None:
        self.memory, self._shape, self._size, self._grid = memory, shape, prod(shape), grid
        owners = {"global": np.zeros((1, 1, 1), int), "shared": grid.block_number, "local": grid.number}
        self._owner = owners[memory.scope]
        contents = contents or Contents.fresh(self._size * self._owner.size, memory.dtype)
        self._data, self._written = contents.data, contents.written
        self._loads, self._is_full = 0, False
        self._can_race = is_written and memory.scope != "local"
        self._since_barrier: list[Access] = []
        self._earlier: list[Access] = []  #: Barriers put no order between blocks.
        self.reads, self.writes = (Counter(grid, memory.scope, self._data.itemsize) for _ in range(2))
        self.faults: dict[str, Fault] = {}  #: The first of each kind.

    def load(self, access: Access) -> np.ndarray:
        places = self._admit(access)
        self._require_written(access, places)
        return held(self._data.take(places))

    def store(self, access: Access) -> None:
        places, values = self._taking_part(access, self._admit(access), access.values)
        self._data[places], self._written[places] = values, True

    def update(self, access: Access, operator: np.ufunc, terms: np.ndarray) -> None:
        """`x[i] = x[i] + term` for a whole batch, in which an index may recur."""
        self._require_written(access, self._admit(access))
        access = replace(access, step=access.step + 1, values=np.full(1, np.nan))
        places = self._admit(access)
        terms = np.broadcast_to(terms, np.broadcast_shapes(np.shape(terms), places.shape))
        places = places.reshape((1,) * (terms.ndim - places.ndim) + places.shape)
        recurring = tuple(axis for axis in range(terms.ndim + LANES) if places.shape[axis] == 1)
        places, terms = self._taking_part(access, places, operator.reduce(terms, recurring, keepdims=True))
        operator.at(self._data, places.ravel(), terms.ravel().astype(self._data.dtype))
        self._written[places] = True

    def barrier(self, passing: np.ndarray | None) -> None:
        """`passing` marks the blocks that have come to it, unless all have."""
        self._look_for_races(self._since_barrier, False)
        if self.memory.scope == "global":
            self._earlier += self._since_barrier
        waiting, self._since_barrier = self._since_barrier, []
        for access in waiting if passing is not None else ():
            index, mask = np.broadcast_arrays(access.index, both(access.mask, ~passing))  # type: ignore[operator]
            self._since_barrier.append(replace(access, index=index, mask=mask))

    def finish(self) -> Traffic:
        had_barriers = bool(self._earlier)
        self.barrier(None)
        if had_barriers:
            self._look_for_races(self._earlier, True)
        memory = self.memory
        return Traffic(
            memory.name, memory.scope, self._shape, memory.dtype, self.reads.flow(), self.writes.flow()
        )

    def _admit(self, access: Access) -> np.ndarray:
        """Notes an access, without those of its threads that stray. Gives its places in the data."""
        index = access.index
        if index.min() < 0 or index.max() >= self._size:
            inside = (index >= 0) & (index < self._size)
            self._stray("out-of-bounds", access, ~inside)
            access.index, access.mask = np.where(inside, index, 0), both(access.mask, inside)
        (self.writes if access.writes else self.reads).add(access)
        if self._can_race:
            self._since_barrier.append(access)
        return access.index if self._owner.size == 1 else access.index * self._owner.size + self._owner

    @staticmethod
    def _taking_part(access: Access, places: np.ndarray, values: np.ndarray | None) -> list[np.ndarray]:
        if access.mask is None:
            return list(np.broadcast_arrays(places, values))  # type: ignore[arg-type]
        mask, *arrays = np.broadcast_arrays(access.mask, places, values)  # type: ignore[arg-type]
        return [array[mask] for array in arrays]

    def _require_written(self, access: Access, places: np.ndarray) -> None:
        self._loads += 1
        if not self._is_full and self._loads.bit_count() == 1:  # Now and then, as it costs a whole pass.
            self._is_full = bool(self._written.all())
        if not self._is_full and not (written := self._written.take(places)).all():
            self._stray("uninitialised-read", access, ~written)

    def _stray(self, code: str, access: Access, wrong: np.ndarray) -> None:
        if code in self.faults or not (wrong := both(access.mask, wrong)).any():
            return
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        block, thread = int(at[-2]), int(at[-1])
        element = int(np.broadcast_to(access.index, wrong.shape)[at])
        astray = wrong[..., block, :].reshape(-1, wrong.shape[-1]).any(axis=0)
        threads = tuple(np.flatnonzero(np.broadcast_to(astray, self._grid.threads)).tolist())
        event = access.event(self._grid, block, thread)
        self.faults[code] = Fault(code, self.memory, self._shape, element, event, threads=threads)

    def _look_for_races(self, accesses: list[Access], across_blocks: bool) -> None:
        """Finds two threads that race. With `across_blocks`, the threads of one block count as one."""
        if "race" in self.faults or not any(access.writes for access in accesses):
            return
        grid, size, is_shared = self._grid, self._size, self.memory.scope == "shared"
        who = grid.block_number if across_blocks else grid.thread_number if is_shared else grid.number
        # Where all blocks use their shared memory alike, one of them stands for all.
        differ = is_shared and any(access.index.shape[-2] > 1 for access in accesses)
        contested = _contested(
            accesses, who, grid.block_number * size if differ else 0, size * grid.blocks**differ
        )
        if not contested.any():
            return
        if is_shared and not differ:
            contested = np.tile(contested, grid.blocks)

        # A race usually shows on the first few, which spares sorting all the rest.
        few = np.zeros_like(contested)
        few[np.flatnonzero(contested)[:_FEW]] = True
        fault = self._clash(accesses, who, few)
        fault = fault if fault.code == "race" else self._clash(accesses, who, contested)
        self.faults.setdefault(fault.code, fault)

    def _clash(self, accesses: list[Access], who: np.ndarray, contested: np.ndarray) -> Fault:
        """It is no race if the threads only write the same value, and none reads it before writing it."""
        grid, size, is_shared = self._grid, self._size, self.memory.scope == "shared"
        columns = []
        for when, access in enumerate(accesses):
            values = 0 if access.values is None else access.values
            index, *rest = access.spread(grid.number, who, when, values)
            place = index + rest[0] // grid.threads * size if is_shared else index
            columns.append([column[contested[place]] for column in (place, *rest)])
        place, number, owner, time, value = (np.concatenate(column) for column in zip(*columns, strict=True))
        writes = np.array([access.writes for access in accesses])[time]

        # Writes that disagree are harmful, and so are reads that don't follow a write of the reader's own.
        last = np.zeros(len(contested), value.dtype)
        last[place[writes]] = value[writes]
        harmful = writes & (last[place] != value)
        if not writes.all():
            pairs = place * (owner.max() + 1) + owner
            _, earliest, pair = np.unique(pairs, return_index=True, return_inverse=True)
            harmful |= ~writes & ~writes[earliest][pair]
        one = int(np.argmax(harmful & ~writes) if (harmful & ~writes).any() else np.argmax(harmful))
        others = (place == place[one]) & (owner != owner[one])
        if not writes[one] and not (others & writes).any():
            # It is the only writer, so the race is with another thread's read.
            one = int(np.argmax((place == place[one]) & writes))
        other = int(np.argmax(others & writes) if (others & writes).any() else np.argmax(others))
        first, second = (
            accesses[time[n]].event(grid, *divmod(int(number[n]), grid.threads)) for n in sorted((one, other))
        )
        writers = len(np.unique(owner[(place == place[one]) & writes]))
        code, element = "race" if harmful.any() else "same-value", int(place[one]) % size
        return Fault(code, self.memory, self._shape, element, first, second, writers=writers)


def _contested(accesses: list[Access], who: np.ndarray, offset: np.ndarray | int, size: int) -> np.ndarray:
    """Marks the elements that somebody writes and somebody else touches."""
    writer = np.full(size, -1)
    for access in (access for access in accesses if access.writes):
        index, toucher, start = access.spread(who, offset)
        writer[index + start] = toucher
    contested = np.zeros(size, bool)
    for access in accesses:
        index, toucher, start = access.spread(who, offset)
        found = writer[place := index + start]
        contested[place[(found != toucher) & (found >= 0)]] = True
    return contested
