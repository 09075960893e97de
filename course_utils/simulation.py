"""What the GPU simulator reports, as plain data. docs/gpu.md states the model behind the counts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np

from course_utils.report import Finding

WARP = 32  #: Threads that make their requests together.
SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4

Scope = Literal["global", "shared", "local"]
Triple = tuple[int, int, int]  #: x, y, z


@dataclass(frozen=True)
class Device:
    """What a launch may ask for. The defaults are the limits that every WebGPU device offers."""

    threads: int = 256  #: In a block.
    shared_bytes: int = 16384  #: In a block.
    depth: int = 64  #: Threads along z.
    blocks: int = 65535  #: Along each axis of the grid.
    #: For sizes too large to simulate whole. The counts are then that block's, and there are no outputs.
    first_block_only: bool = False


@dataclass(frozen=True)
class Flow:
    """The reads, or the writes, of one buffer. Sectors are global memory's, and conflicts shared memory's."""

    elements: int = 0
    requests: int = 0  #: One for each load or store of each warp.
    sectors: int = 0
    least_sectors: int = 0  #: What the same requests would need if their elements lay side by side.
    conflicts: int = 0  #: Passes beyond those that the requests would need with no conflict.
    worst_conflict: int = 1  #: n, for the worst n-way conflict.


class Totals:
    """Counts, summed over some buffers."""

    def _traffic(self) -> Iterator[Traffic]:
        raise NotImplementedError

    def _within(self, scope: Scope) -> list[Traffic]:
        return [buffer for buffer in self._traffic() if buffer.scope == scope]

    def _flows(self, scope: Scope) -> list[Flow]:
        return [flow for buffer in self._within(scope) for flow in (buffer.reads, buffer.writes)]

    @property
    def global_reads(self) -> int:
        return sum(buffer.reads.elements for buffer in self._within("global"))

    @property
    def global_writes(self) -> int:
        return sum(buffer.writes.elements for buffer in self._within("global"))

    @property
    def requests(self) -> int:
        return sum(flow.requests for flow in self._flows("global"))

    @property
    def sectors(self) -> int:
        return sum(flow.sectors for flow in self._flows("global"))

    @property
    def sectors_per_request(self) -> float:
        return self.sectors / (self.requests or 1)

    @property
    def wasted(self) -> float:
        """Sectors over the fewest that the same requests could need: 1 when all are coalesced."""
        least = sum(flow.least_sectors for flow in self._flows("global"))
        return self.sectors / least if least else 1.0

    @property
    def shared_reads(self) -> int:
        return sum(buffer.reads.elements for buffer in self._within("shared"))

    @property
    def shared_writes(self) -> int:
        return sum(buffer.writes.elements for buffer in self._within("shared"))

    @property
    def bank_conflicts(self) -> int:
        return sum(flow.conflicts for flow in self._flows("shared"))

    @property
    def worst_conflict(self) -> int:
        return max((flow.worst_conflict for flow in self._flows("shared")), default=1)


@dataclass(frozen=True)
class Traffic(Totals):
    """One buffer in one launch."""

    name: str
    scope: Scope
    shape: tuple[int, ...]  #: With the padding that `storage_align` adds.
    dtype: str
    reads: Flow = Flow()
    writes: Flow = Flow()

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def _traffic(self) -> Iterator[Traffic]:
        yield self


@dataclass(frozen=True, eq=False)
class Touch:
    """One load or store, by all the threads that make it. The three arrays have an entry for each element.

    Blocks and threads are numbered with x running fastest, and elements in the order of memory.
    """

    step: int
    phase: int  #: How many barriers came before it.
    buffer: str
    scope: Scope
    writes: bool
    blocks: np.ndarray
    threads: np.ndarray
    elements: np.ndarray
    line: int = 0  #: Of its statement, where that was written in TVMScript.


@dataclass(frozen=True)
class ThreadEvent:
    """One thread's part in a hazard."""

    block: Triple
    thread: Triple
    step: int
    phase: int
    writes: bool
    line: int = 0


Event = ThreadEvent  # The judge's wire knows a class by its own name, and has another `Event`.


@dataclass(frozen=True)
class Hazard:
    """The place of a finding in memory and in time. A divergent barrier has no buffer."""

    code: str
    kernel: str
    buffer: str
    scope: Scope
    element: int
    index: tuple[int, ...]
    first: ThreadEvent
    second: ThreadEvent | None = None


@dataclass(frozen=True, eq=False)
class Launch(Totals):
    """One run of one kernel."""

    name: str
    function: str  #: The PrimFunc that it is part of.
    grid: Triple
    block: Triple
    shared_bytes: int  #: In a block.
    local_bytes: int  #: In a thread.
    barriers: int = 0  #: The most that a block passes.
    steps: int = 0  #: The most stores that a thread makes.
    flops: int = 0
    most_global_reads: int = 0  #: Elements, by any one thread; and so the next two.
    most_global_writes: int = 0
    most_shared_reads: int = 0
    buffers: tuple[Traffic, ...] = ()
    touches: tuple[Touch, ...] = ()
    most_reads: int = 0  #: Elements of global and shared memory together, by any one thread.

    @property
    def blocks(self) -> int:
        return prod(self.grid)

    @property
    def threads(self) -> int:
        """The number of threads in a block."""
        return prod(self.block)

    def buffer(self, name: str) -> Traffic:
        for buffer in self.buffers:
            if buffer.name == name:
                return buffer
        raise KeyError(f"There is no buffer {name!r}, only {', '.join(b.name for b in self.buffers)}.")

    def _traffic(self) -> Iterator[Traffic]:
        yield from self.buffers

    def __str__(self) -> str:
        rows = [("buffer", "memory", "reads", "writes", "sectors a request", "bank conflicts")]
        for buffer in self.buffers:
            flows = (buffer.reads, buffer.writes)
            sectors = [f"{flow.sectors / flow.requests:.3g}" if flow.sectors else "-" for flow in flows]
            ways = f" ({buffer.worst_conflict}-way)" if buffer.bank_conflicts else ""
            rows.append(
                (
                    buffer.name,
                    buffer.scope,
                    *(f"{flow.elements:,}" for flow in flows),  # type: ignore[arg-type]
                    " / ".join(sectors) if buffer.scope == "global" else "",
                    f"{buffer.bank_conflicts:,}{ways}" if buffer.scope == "shared" else "",
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join(f"{cell:{'<' if n < 2 else '>'}{widths[n]}}" for n, cell in enumerate(row)).rstrip()
            for row in rows
        ]
        head = (
            f"{self.name}: {extents(self.grid)} block{'s' * (self.blocks > 1)} of {extents(self.block)} "
            f"thread{'s' * (self.threads > 1)}, {self.shared_bytes:,} bytes of shared memory a block"
        )
        return "\n  ".join([head, *(table if self.buffers else ())])


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Totals):
    """A program's run. Any finding means that it is wrong; a warning is about waste."""

    outputs: tuple[np.ndarray, ...] = ()  #: Empty if it could not be run.
    kernels: tuple[Launch, ...] = ()
    findings: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    hazards: tuple[Hazard, ...] = ()

    @property
    def threads(self) -> int:
        """The number of threads in the largest block."""
        return max((kernel.threads for kernel in self.kernels), default=0)

    @property
    def shared_bytes(self) -> int:
        """The shared memory of the block that has most."""
        return max((kernel.shared_bytes for kernel in self.kernels), default=0)

    @property
    def most_global_reads(self) -> int:
        """The most reads of global memory that one thread of any kernel makes."""
        return max((kernel.most_global_reads for kernel in self.kernels), default=0)

    @property
    def flops(self) -> int:
        return sum(kernel.flops for kernel in self.kernels)

    @property
    def buffers(self) -> list[Traffic]:
        """Lists the buffers of all the kernels. A buffer comes once for each kernel that uses it."""
        return [buffer for kernel in self.kernels for buffer in kernel.buffers]

    def _traffic(self) -> Iterator[Traffic]:
        yield from self.buffers

    def __str__(self) -> str:
        verdict = list(map(str, self.findings)) or ["No race, and no stray read or write."]
        return "\n".join([*map(str, self.kernels), *verdict, *(f"Note: {note}" for note in self.warnings)])

    __repr__ = __str__


def extents(sizes: Triple) -> str:
    """Writes sizes as in "16 × 8", without the axes at the end that aren't used."""
    return " × ".join(f"{size:,}" for size in sizes[: 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1])
