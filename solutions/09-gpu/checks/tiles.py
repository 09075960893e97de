"""The exercises that lay threads over a matrix: binding, the two transposes, and the blur."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch.nn.functional as F

from course_utils.authoring import Attempt, Case, Draw, Finding, Property, case, exercise

from .. import helpers
from .counts import WARP, few_launches, launched, schedule_of, sectors, unshared_copy, was_run, within_limits

_COPIED_AGAIN = (
    "A thread block fills its shared memory more than once. Put the copy directly under the innermost thread "
    "loop, and a thread's own outputs inside that."
)


def _one_launch(attempt: Attempt, blocks_too: bool = False) -> Iterator[Finding]:
    yield from within_limits(attempt, blocks_too)
    if (count := len(launched(attempt).kernels)) > 1:
        yield Finding(
            "several-kernels",
            f"The schedule launches {count} kernels, and this exercise asks for one.",
            advice="Each outermost loop is a kernel. Attach a copy under a loop of `y`, or leave it out.",
        )


def _outputs_a_thread(attempt: Attempt, most: int) -> Property:
    found = max(kernel.most_global_writes for kernel in attempt.simulation.kernels)
    return Property(
        "Outputs of the busiest thread",
        found <= most,
        f"{found:,}",
        f"at most {most}",
        "A loop that is not bound runs inside each thread. Bind the loops over the work to `blockIdx` "
        "and `threadIdx`.",
    )


def _spread_out(attempt: Attempt) -> Iterator[Property]:
    if not was_run(attempt):
        return
    run, elements = attempt.simulation, prod(attempt.case.given.values())
    yield _outputs_a_thread(attempt, 1)
    threads = run.threads
    yield Property(
        "Whole warps",
        threads % WARP == 0,
        f"a thread block of {threads}",
        "a multiple of 32",
        "The loop that you bind to `threadIdx.x` is the thread block. Give `split` its extent as the last "
        "factor, and `None` as the first.",
    )
    started = run.kernels[0].blocks * threads
    idle = max(started - elements, 0)
    yield Property(
        "Idle threads",
        idle < run.threads,
        f"{idle:,} of {started:,}",
        f"fewer than the {run.threads} of one thread block",
        "Each loop that is split unevenly has idle threads of its own. Make one loop over all the elements "
        "first, and let `split` work out how many thread blocks that takes.",
    )


@exercise(
    schedule_of(helpers.bias_relu),
    reference=lambda x, bias, **_: (x + bias).relu(),
    before_run=few_launches,
    requires=partial(_one_launch, blocks_too=True),
    structure=_spread_out,
)
def gpu_bind(draw: Draw) -> Iterator[Case]:
    def sized(rows: int, columns: int) -> Case:
        x, bias = draw.signed(rows, columns), draw.signed(columns)
        return case(x, bias, label=f"{rows} × {columns}", rows=rows, columns=columns)

    for sizes in ((37, 50), (3, 300), (290, 7), (1, 5), (8, 64)):
        yield sized(*sizes)
    yield case(label="999 × 1,001 (the limits only)", rows=999, columns=1001)
    yield sized(int(draw.integers(20, 60)), int(draw.integers(65, 96)))


def _tiled_cases(draw: Draw, shape_of_x: Callable[[int, int], tuple[int, int]]) -> Iterator[Case]:
    """The sizes are multiples of 32. Each is once too long for a thread block, and once for its loops."""

    def sized(rows: int, columns: int) -> Case:
        x = draw.signed(*shape_of_x(rows, columns))
        return case(x, label=f"`y` of {rows} × {columns}", rows=rows, columns=columns)

    for sizes in ((64, 96), (288, 32), (32, 288)):
        yield sized(*sizes)
    for rows, columns in ((16416, 32), (32, 16416)):
        yield case(label=f"`y` of {rows:,} × {columns:,} (the limits only)", rows=rows, columns=columns)
    yield sized(*(32 * int(size) for size in draw.permutation([3, 4, 5])[:2]))


_transposed_cases = partial(_tiled_cases, shape_of_x=lambda rows, columns: (columns, rows))


def _tiled(program: Callable, reference: Callable, traffic: Callable[[Attempt], Iterator[Property]]) -> Any:
    """Makes an exercise that is marked by `traffic`, and by at most 32 outputs a thread at any size."""

    def structure(attempt: Attempt) -> Iterator[Property]:
        if attempt.case.inputs:
            yield from traffic(attempt)
        if was_run(attempt):
            yield _outputs_a_thread(attempt, 32)

    form = schedule_of(program)
    return exercise(
        form, reference=reference, before_run=few_launches, requires=_one_launch, structure=structure
    )


def _traffic_of_transpose(attempt: Attempt, most: int, advice: str) -> Property:
    run = attempt.simulation
    found = WARP * run.sectors / attempt.case.expected[0].size
    sides = f"a warp reads {sectors(run, 'x'):.3g} and writes {sectors(run, 'y', True):.3g}"
    if (times := run.global_reads / attempt.case.expected[0].size) > 1:
        sides += f", and each element is read {times:.3g} times"
    return Property(
        "Sectors for 32 elements", found <= most, f"{found:.3g} ({sides})", f"at most {most}", advice, 2
    )


def _warp_shape(attempt: Attempt) -> str:
    """Says where the first warp lies in `y`, or gives "" if that is no patch."""
    extents = attempt.simulation.kernels[0].block
    z, y, x = np.unravel_index(np.arange(WARP) % np.prod(extents), extents[::-1])
    threads = {"threadIdx.x": x, "threadIdx.y": y, "threadIdx.z": z}
    for placed in attempt.kernel.blocks():
        if placed.block.name == "y" and len(placed.block.axes) == 2:
            values = placed.at({loop.var: threads.get(loop.thread, 0) for loop in placed.loops})
            high, wide = (np.unique(values[axis.name]).size for axis in placed.block.axes)
            if high * wide == WARP:
                return f"Your warp covers {high} × {wide} elements of `y` (rows × columns). "
    return ""


def _compact_warps(attempt: Attempt) -> Iterator[Property]:
    if (threads := attempt.simulation.threads) < WARP:
        advice = f"A thread block of {threads} does not fill a warp. Bind a loop to each of two thread axes."
    else:
        advice = (
            f"{_warp_shape(attempt)}A warp is 32 consecutive threads, with `threadIdx.x` counted first. Give "
            "it a patch that is nearly square, with neighbouring threads on neighbouring elements."
        )
    yield _traffic_of_transpose(attempt, 12, advice)


gpu_transpose = _tiled(helpers.transpose, lambda x, **_: x.T, _compact_warps)(_transposed_cases)


def _staged_window(attempt: Attempt) -> Iterator[Property]:
    run = attempt.simulation
    found = run.global_reads / attempt.case.expected[0].size
    if not run.shared_writes:
        advice = 'Nothing is staged. Copy `x` with `sch.cache_read("y", 0, "shared")`, under the tile.'
    elif run.shared_writes > run.kernels[0].blocks * run.shared_bytes / 4:
        advice = unshared_copy(attempt) or _COPIED_AGAIN
    else:
        advice = "The border is too large a part of the tile. Make the tile larger, or squarer."
    yield Property(
        "Global reads an output",
        found <= 1.5 and run.shared_reads > 0,
        f"{found:.3g}" + ", with no tile in shared memory" * (not run.shared_reads),
        "at most 1.5, through shared memory",
        advice,
        3,
    )


@_tiled(helpers.blur, lambda x, **_: F.avg_pool2d(x[None], 3, 1)[0], _staged_window)
def gpu_blur(draw: Draw) -> Iterator[Case]:
    return _tiled_cases(draw, lambda rows, columns: (rows + 2, columns + 2))


def _padding_advice(attempt: Attempt) -> str:
    tiles = [buffer for buffer in attempt.simulation.buffers if buffer.scope == "shared"]
    tile = max(tiles, key=lambda buffer: buffer.bank_conflicts)
    apart = f"The rows of `{tile.name}` start {tile.shape[-1]} elements apart"
    if "StorageAlign" not in attempt.steps:
        return f"{apart}, so a column lies in few banks. Pad the rows with `storage_align`."
    if tile.shape[-1] % 2 == 0:
        return f"{apart}, even with your padding. That must be an odd number, and the rows are `axis=0`."
    doing = "read" if tile.reads.conflicts else "fill"
    return (
        f"{apart}, but the warps that {doing} it lie along neither one row nor one column. Take a tile of "
        "32 × 32, and a `threadIdx.x` of 32."
    )


def _through_banks(attempt: Attempt) -> Iterator[Property]:
    run = attempt.simulation
    staged = run.shared_reads >= attempt.case.expected[0].size
    if not staged:
        advice = 'Nothing is staged. Copy a tile of `x` with `sch.cache_read("y", 0, "shared")`.'
    elif run.global_reads > attempt.case.expected[0].size:
        advice = unshared_copy(attempt) or _COPIED_AGAIN
    elif sectors(run, "y", True) > 4:
        advice = "The writes are spread out. Let `threadIdx.x` run along a row of `y`."
    else:
        advice = (
            "The reads are spread out. In the copy, let `threadIdx.x` run along a row of the tile of `x`."
        )
    yield _traffic_of_transpose(attempt, 8, advice)
    passes = f"{run.bank_conflicts:,} extra passes, at worst {run.worst_conflict}-way"
    found = passes if run.bank_conflicts else "none"
    yield Property(
        "Bank conflicts",
        staged and not run.bank_conflicts,
        found if staged else "no tile in shared memory",
        "a tile in shared memory with none",
        _padding_advice(attempt) if staged else advice,
        2,
    )


gpu_banks = _tiled(helpers.transpose, lambda x, **_: x.T, _through_banks)(_transposed_cases)
