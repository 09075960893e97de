"""The matrix product, and the whole network."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from math import prod

import torch

from course_utils.authoring import Attempt, Case, Draw, Finding, Kernel, Property, case, exercise
from course_utils.model import WEIGHT_SHAPES, random_weights, torch_cnn

from .. import helpers
from . import counts
from .counts import WARP, launched, schedule_of, within_limits

#: Even a 64th of this is too much for a thread block.
_HUGE = 16384
_REGISTERS, _FEWEST_BLOCKS = 255, 32
_ONE_TERM = ("relu1", "flatten", "relu2", "scores", "exps")


def _suits_a_gpu(attempt: Attempt) -> Iterator[Finding]:
    yield from within_limits(attempt)
    for kernel in launched(attempt).kernels:
        if kernel.threads < WARP:
            yield Finding(
                "less-than-a-warp",
                f"A thread block has only {kernel.threads} thread{'s' * (kernel.threads > 1)}, and it takes "
                f"{WARP} to fill one warp.",
                advice="Share each tile out among threads: bind loops to `threadIdx.x` and `threadIdx.y`.",
            )
        if (numbers := kernel.local_bytes // 4) > _REGISTERS:
            own = ", ".join(f"`{b.name}`" for b in attempt.kernel.buffers if b.scope == "local")
            yield Finding(
                "too-many-registers",
                f"A thread keeps {numbers:,} numbers in local memory ({own}), and has registers for "
                f"{_REGISTERS}. A GPU would put the rest in global memory.",
                advice="Give each thread a small tile of a fixed size, and keep the slabs in shared memory.",
            )
        if not attempt.case.inputs and kernel.blocks < _FEWEST_BLOCKS:
            yield Finding(
                "too-few-blocks",
                f"The grid has only {kernel.blocks} thread block{'s' * (kernel.blocks > 1)} for these large "
                f"matrices, so most of a GPU would stand idle. It needs at least {_FEWEST_BLOCKS}.",
                advice="Bind the loops over the tiles to `blockIdx.x` and `blockIdx.y`.",
            )


def _reuse_advice(attempt: Attempt, reads: Counter[str], rows: int, columns: int, terms: int) -> str:
    run = attempt.simulation
    if (sums := reads["C"]) > rows * columns * terms / 16:
        return (
            f"{sums:,} of them fetch the running sums from `C`. Keep the sums in registers, with "
            '`cache_write("matmul", 0, "local")` and `reverse_compute_at`.'
        )
    of_a, of_b = reads["A"] / (rows * terms), reads["B"] / (terms * columns)
    seen = f"Fetches of each element: {of_a:.3g} for `A`, and {of_b:.3g} for `B`."
    staged = {b.name.split("_")[0] for b in run.buffers if b.scope == "shared"}
    if unstaged := " or ".join(f"`{name}`" for name in "AB" if name not in staged):
        advice = f"{seen} No slab of {unstaged} is in shared memory, so each thread fetches its own."
        if of_a == columns or of_b == rows:
            advice += " Even part of the marks needs both inputs to be reused."
        return advice
    if advice := counts.unshared_copy(attempt):
        return f"{seen} {advice}"
    # With no repeats, `A` is fetched once for each column of tiles and `B` once for each row.
    if of_a * of_b > sum(kernel.blocks for kernel in run.kernels):
        return (
            f"{seen} A thread block fetches the same elements more than once. Each copy belongs directly "
            "under the loop over the slabs, and a thread's own outputs inside that loop."
        )
    return f"{seen} The tile is too small: `h × w` outputs make (1/h + 1/w) / 2 of the reads."


def _reuse(attempt: Attempt) -> Iterator[Property]:
    if not attempt.case.inputs:
        return
    run, plain = attempt.simulation, 2 * prod(attempt.case.given.values())
    reads = Counter[str]()
    for buffer in run.buffers:
        reads[buffer.name] += buffer.reads.elements
    ratio = run.global_reads / plain
    share = f"1/{1 / ratio:.3g}" if ratio <= 0.25 else f"{ratio:.0%}"
    yield Property(
        "Global reads",
        16 * run.global_reads <= plain,
        f"{run.global_reads:,}, or {share} of one thread an output's",
        f"at most {plain // 16:,}, or 1/16",
        _reuse_advice(attempt, reads, **attempt.case.given),
        3,
    )
    # This follows from the first, and gives part of the marks to an answer that is on the way.
    inputs = reads["A"] + reads["B"]
    yield Property(
        "On the way: reads of `A` and `B`",
        4 * inputs <= plain,
        f"{inputs:,}, or {inputs / plain:.0%}, not counting the {reads['C']:,} of `C`",
        f"at most {plain // 4:,}, or 1/4",
        "These marks are for reusing both inputs. Either one alone, fetched for every term, makes 50%.",
    )


def _product(draw: Draw, rows: int, columns: int, terms: int) -> Case:
    a, b = draw.signed(rows, terms), draw.signed(terms, columns)
    label = f"{rows} × {terms} times {terms} × {columns}"
    return case(a, b, label=label, rows=rows, columns=columns, terms=terms)


@exercise(
    schedule_of(helpers.matmul),
    reference=lambda a, b, **_: a @ b,
    before_run=counts.few_launches,
    requires=_suits_a_gpu,
    structure=_reuse,
)
def gpu_matmul(draw: Draw) -> Iterator[Case]:
    # Each size is once so long that neither a thread block nor shared memory can span it.
    for sizes in ((64, 64, 64), (64, 64, 320), (64, 320, 128)):
        yield _product(draw, *sizes)
    yield case(label=f"sizes of {_HUGE:,} (the limits only)", rows=_HUGE, columns=_HUGE, terms=_HUGE)
    yield _product(draw, 320, 128, 64)  # Last, since grading draws the last case again.


def _launch_advice(kernel: Kernel) -> str:
    if finding := counts.relaunch(kernel):
        return f"{finding.message} {finding.advice}"
    nests = {placed.block.name: placed.loops[0].var for placed in kernel.blocks() if placed.loops}
    blocks_in = Counter(nests.values())
    if alone := [f"`{name}`" for name in _ONE_TERM if blocks_in[nests.get(name, "")] == 1]:
        names = ", ".join(alone)
        return f"Every loop nest is a launch. Inline what has one term and feeds another block: {names}."
    return "Every loop nest is a launch, even one that `rfactor`, a cache or a decomposed sum has added."


def _whole_network(attempt: Attempt) -> Iterator[Property]:
    if not counts.was_run(attempt):
        return
    run = attempt.simulation
    count = len(run.kernels)
    yield Property("Kernels", count <= 7, str(count), "at most 7", _launch_advice(attempt.kernel))
    busiest = max(run.kernels, key=lambda kernel: kernel.most_global_reads)
    written = " and ".join(
        f"`{b.name}`" for b in busiest.buffers if b.scope == "global" and b.writes.elements
    )
    yield Property(
        "Global reads by the busiest thread",
        busiest.most_global_reads <= 512,
        f"{busiest.most_global_reads:,}, in the kernel that writes {written}",
        "at most 512",
        "Give that kernel more threads. Its outputs can go to different threads, and so can the terms of "
        "a long sum.",
    )
    yield counts.coalesced(run, "fc1_weight")


def _classified(images: torch.Tensor, *weights: torch.Tensor, batch: int) -> torch.Tensor:
    named = {name: weight.numpy() for name, weight in zip(WEIGHT_SHAPES, weights, strict=True)}
    return torch_cnn(named)(images.float())


def _images(draw: Draw, batch: int) -> Case:
    weights = random_weights(draw).values()
    return case(draw.signed(batch, 1, 28, 28), *weights, label=f"a batch of {batch}", batch=batch)


@exercise(
    schedule_of(helpers.network),
    reference=_classified,
    secret_cases=lambda draw: [_images(draw, 2)],
    # In the large batch, a loop over it on the CPU is too many kernels, which costs only that property.
    before_run=lambda attempt: counts.few_launches(attempt, 7) if attempt.case.inputs else (),
    requires=partial(within_limits, blocks_too=True),
    structure=_whole_network,
)
def gpu_cnn(draw: Draw) -> Iterator[Case]:
    yield from (_images(draw, 1), _images(draw, 3), case(label="a batch of 64 (the limits only)", batch=64))
