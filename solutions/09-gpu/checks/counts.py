"""The form, the limits and the counts of a simulated run that several exercises share."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile
from math import prod

from tvm import tirx

from course_utils.authoring import Attempt, Finding, Kernel, Property, Scheduled, Simulated, Wrong
from course_utils.gpu import Device, Simulation

WARP = 32


class _OfAnySize(Simulated):
    """A case with no inputs has sizes at which whatever grows with them is past its limit.

    Only its first thread block is run, and `within_limits` chooses which of the findings count.
    """

    def examine(self, attempt: Attempt) -> None:
        if attempt.case.inputs:
            super().examine(attempt)
            return
        try:
            Simulated(self.form, Device(first_block_only=True)).examine(attempt)
        except Wrong as wrong:
            if wrong.findings[0].code == "launched-in-a-loop":
                raise


def schedule_of(program: Callable[..., tirx.PrimFunc]) -> Simulated:
    return _OfAnySize(Scheduled(lambda given: program(**given)))


def launched(attempt: Attempt) -> Simulation:
    """A large case has no simulation if its code was too long to make, as when its slabs are unrolled."""
    return getattr(attempt, "simulation", Simulation())


def was_run(attempt: Attempt) -> bool:
    return bool(launched(attempt).kernels) and not attempt.simulation.findings


def within_limits(attempt: Attempt, blocks_too: bool = False) -> Iterator[Finding]:
    """Any schedule runs out of blocks at some size, so those count only where the sizes have a bound."""
    advice = (
        "It fits for small arrays, so a thread block or a buffer grows with the sizes. Give those fixed "
        "extents in `split`, and `None` to the loop that counts them."
    )
    for finding in launched(attempt).findings:
        if finding.code in ("too-many-threads", "too-much-shared-memory"):
            yield replace(finding, advice=advice)
            return
        if finding.code == "too-many-blocks" and blocks_too:
            yield finding
            return


def sectors(run: Simulation, name: str, writes: bool = False) -> float:
    """Counts the sectors for every 32 elements that are read from one buffer, or written to it."""
    flows = [buffer.writes if writes else buffer.reads for buffer in run.buffers if buffer.name == name]
    return WARP * sum(flow.sectors for flow in flows) / (sum(flow.elements for flow in flows) or 1)


def _has_stray_cache(kernel: Kernel) -> bool:
    """Says whether a shared or local buffer is used by more than one loop nest."""
    uses = {
        (access.buffer, placed.loops[0].var)
        for placed in kernel.blocks()
        for access in (*placed.block.reads, *placed.block.writes)
        if placed.loops and kernel.buffer(access.buffer).scope != "global"
    }
    return len(uses) > len(dict(uses))


def relaunch(kernel: Kernel, most: int = 1) -> Finding | None:
    """Finds unbound loops outside the bound ones that launch a kernel more than `most` times."""
    for placed in kernel.blocks():
        outside = list(takewhile(lambda loop: loop.kind != "thread", placed.loops))
        count = prod(loop.extent for loop in outside)
        if count > most and len(outside) < len(placed.loops) and all(o.kind != "parallel" for o in outside):
            return Finding(
                "launched-in-a-loop",
                f"An unbound loop stands outside the bound ones around `{placed.block.name}`. It runs on the "
                f"CPU, and launches the kernel {count:,} times.",
                advice="Bind that loop to `blockIdx.x` or `blockIdx.y`. A loop that each thread is to run by "
                "itself goes inside the bound ones.",
            )
    return None


def few_launches(attempt: Attempt, most: int = 1) -> Iterator[Finding]:
    """A loop outside the bound ones stays on the CPU, which a thread's own counts would not show."""
    # A stray cache is the cause of any such loop, and the simulator names it.
    if not _has_stray_cache(attempt.kernel) and (finding := relaunch(attempt.kernel, most)):
        yield finding


def coalesced(run: Simulation, name: str) -> Property:
    """Asks that the threads which sum a buffer together read neighbouring elements of it."""
    found = sectors(run, name)
    advice = (
        "Neighbouring threads must read neighbouring terms. Split the terms so that the inner half is a "
        "whole number of warps, and bind that half to `threadIdx.x`."
    )
    return Property(f"Sectors for 32 elements of `{name}`", found <= 5, f"{found:.3g}", "at most 5", advice)


def unshared_copy(attempt: Attempt) -> str:
    """Gives advice if a copy into shared memory is not shared out along every thread axis, or else ""."""
    kernel = attempt.kernel
    loops = [loop for placed in kernel.blocks() for loop in placed.loops]
    axes = {loop.thread for loop in loops if loop.thread.startswith("threadIdx") and loop.extent > 1}
    for placed in kernel.blocks():
        if any(kernel.buffer(access.buffer).scope.startswith("shared") for access in placed.block.writes):
            for axis in sorted(axes - {loop.thread for loop in placed.loops if placed.covers(loop)}):
                return (
                    f"No loop of the copy `{placed.block.name}` is bound to `{axis}`, so the threads along "
                    "that axis all fetch the same elements. Split its loops once more, and bind that part."
                )
    return ""
