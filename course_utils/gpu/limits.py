"""What a launch may ask of the device, and what a program may ask of the simulator."""

from collections.abc import Iterator, Mapping
from math import prod

from course_utils.gpu.places import Places
from course_utils.gpu.plan import MOST_ELEMENTS, Planned
from course_utils.ir.device_code import Apply, Body, Expr, For, If, Let, Load, Store, within
from course_utils.report import Finding
from course_utils.simulation import Device, extents

#: For a whole program. A step is a load, a store or a turn of a loop, by all threads or a whole batch.
MOST_STEPS = 80_000
MOST_ACCESSES = 150_000_000
MOST_RECORDED = 2_000_000
MOST_THREADS = 1 << 21  #: In one launch.
#: Below this many elements, a copy that all threads repeat is only a warning.
_A_TILE = 32
#: So it is if this few threads repeat it, since shared memory may then still save reads.
_A_FEW_THREADS = 8


class TooLong(Exception):
    """The message completes "The program takes more than ..."."""


class Budget:
    """Counts work, not time, so that every machine refuses the same programs."""

    def __init__(self, record: bool = False) -> None:
        self.steps, self.accesses, self.recorded = MOST_STEPS, MOST_ACCESSES, MOST_RECORDED * record

    def spend(self, accesses: int) -> None:
        self.steps -= 1
        self.accesses -= accesses
        if self.steps < 0:
            raise TooLong(f"{MOST_STEPS:,} steps one after another")
        if self.accesses < 0:
            raise TooLong(f"{MOST_ACCESSES:,} reads and writes")


def require_small(launches: list[Planned]) -> None:
    """Raises `TooLong` for what is plainly too large, before any of it is run."""
    budget = Budget()
    for launch in launches:
        if launch.threads > MOST_THREADS:
            raise TooLong(f"{MOST_THREADS:,} threads in one launch")
        for memory in (*launch.code.params, *launch.code.allocated):
            if not isinstance(memory, str) and launch.elements(memory) > MOST_ELEMENTS:
                raise TooLong(f"{MOST_ELEMENTS:,} elements for `{memory.name}`")
        budget.spend(launch.threads * _accesses(launch.code.body))


def _accesses(body: Body) -> int:
    """Estimates one thread's accesses. A branch on an equality, such as a sum's init, is seldom taken."""
    total = 0
    for statement in body:
        match statement:
            case For():
                total += (statement.extent if type(statement.extent) is int else 1) * _accesses(
                    statement.body
                )
            case If() if not any(part.op == "EQ" for part in within(statement.condition, Apply)):
                total += _accesses(statement.body)
            case Store():
                total += 1 + len(list(within(statement, Load)))
    return total


def past_limits(launch: Planned, device: Device, places: Places) -> Iterator[Finding]:
    threads = prod(launch.block)
    of = "" if launch.function == "main" else f" of `{launch.function}`"
    if threads > device.threads or launch.block[2] > device.depth:
        parts = f" ({extents(launch.block)})" if threads != launch.block[0] else ""
        limit = f"{device.threads:,}" if threads > device.threads else f"{device.depth} along z"
        axis = max(range(3), key=lambda n: launch.block[n])
        yield Finding(
            "too-many-threads",
            f"A block{of} has {threads:,} threads{parts}, and the device allows {limit}.",
            places.of_binding(f"threadIdx.{'xyz'[axis]}", launch.block[axis]),
            "Bind shorter loops to `threadIdx`: use more blocks, or give each thread several elements.",
        )
    shared = launch.bytes_by_buffer("shared")
    if sum(shared.values()) > device.shared_bytes:
        parts = ", ".join(f"`{name}` {size:,}" for name, size in shared.items())
        yield Finding(
            "too-much-shared-memory",
            f"A block{of} needs {sum(shared.values()):,} bytes of shared memory ({parts}), and the "
            f"device has {device.shared_bytes:,}.",
            places.of_buffer(max(shared, key=shared.__getitem__), "ComputeAt"),
            "Keep less at a time: use a smaller tile, or fill the buffer under a loop further in, such "
            "as the outer part of a split reduction.",
        )
    for letter, size in zip("xyz", launch.grid, strict=True):
        if size > device.blocks:
            yield Finding(
                "too-many-blocks",
                f"The grid{of} has {size:,} blocks along {letter}, and the device allows {device.blocks:,}.",
                places.of_binding(f"blockIdx.{letter}", size),
                "Give each block more threads, or use a second axis of the grid.",
            )


def copied_by_every_thread(launch: Planned, places: Places) -> Finding | None:
    """A copy into shared memory in which no thread's number plays a part."""
    lets = {let.name: let.value for let in within(launch.code.body, Let)}

    def names(expr: Expr) -> set[str]:
        """The variables that it depends on. What is loaded may differ by thread."""
        found = {"threadIdx" for _ in within(expr, Load)}
        for name in within(expr, str):
            found |= names(lets[name]) if name in lets else {name.partition(".")[0]}
        return found

    def copies(body: Body, loops: Mapping[str, int]) -> Iterator[tuple[Store, int]]:
        for statement in body:
            match statement:
                case For(name, start, int(extent)) if "threadIdx" not in names(start):
                    yield from copies(statement.body, {**loops, name: extent})
                case If() if "threadIdx" not in names(statement.condition):
                    yield from copies(statement.body + statement.otherwise, loops)
                case Store(memory, index, value) if memory.scope == "shared" and "threadIdx" not in names(
                    index
                ):
                    lanes = index.args[-1] if isinstance(index, Apply) and index.op == "Ramp" else 1
                    if isinstance(lanes, int) and any(
                        x.memory.scope == "global" for x in within(value, Load)
                    ):
                        yield statement, lanes * prod(loops.get(name, 1) for name in names(index))

    for store, count in copies(launch.code.body, {}):
        if count >= _A_TILE and prod(launch.block) > _A_FEW_THREADS:
            return Finding(
                "copied-by-every-thread",
                f"Each of a block's {prod(launch.block)} threads copies the same {count:,} elements into "
                f"`{store.memory.name}`, so shared memory saves next to no reads.",
                places.of_lines(store.line) or places.of_buffer(store.memory.name, "ComputeAt"),
                "Let each thread copy its own part."
                if places.of_lines(store.line)
                else "Share the copy out: fuse the copying block's own loops, split off as many steps as the "
                "block has threads, and bind that loop to the same thread axis.",
            )
    return None
