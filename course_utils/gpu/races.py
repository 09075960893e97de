"""Finds two threads that touch one element, one of them writing, with nothing to put them in order."""

from dataclasses import dataclass

import numpy as np

from course_utils.gpu.grid import Access, Grid
from course_utils.simulation import ThreadEvent

_FEW = 64


@dataclass(frozen=True)
class Clash:
    element: int
    first: ThreadEvent
    second: ThreadEvent
    #: False if the threads only write the same value, and none of them reads it before it has written it.
    is_race: bool
    writers: int


def find_clash(
    accesses: list[Access], grid: Grid, size: int, is_shared: bool, across_blocks: bool = False
) -> Clash | None:
    """Finds two threads that race. With `across_blocks`, the threads of one block count as one."""
    if not any(access.writes for access in accesses):
        return None
    who = grid.block_number if across_blocks else grid.thread_number if is_shared else grid.number
    # Where all blocks use their shared memory alike, one of them stands for all.
    differ = is_shared and any(access.index.shape[-2] > 1 for access in accesses)
    contested = _contested(
        accesses, who, grid.block_number * size if differ else 0, size * grid.blocks**differ
    )
    if not contested.any():
        return None
    if is_shared and not differ:
        contested = np.tile(contested, grid.blocks)

    # A race usually shows on the first few, which spares sorting all the rest.
    few = np.zeros_like(contested)
    few[np.flatnonzero(contested)[:_FEW]] = True
    clash = _judged(accesses, grid, size, is_shared, who, few)
    return clash if clash.is_race else _judged(accesses, grid, size, is_shared, who, contested)


def _judged(
    accesses: list[Access], grid: Grid, size: int, is_shared: bool, who: np.ndarray, contested: np.ndarray
) -> Clash:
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
    return Clash(int(place[one]) % size, first, second, bool(harmful.any()), writers)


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
