"""Sums that threads make together: the running sums, and the long rows."""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from course_utils.authoring import Attempt, Case, Draw, Finding, Module, Property, Simulated, case, exercise

from .. import helpers
from .counts import coalesced, few_launches, schedule_of


def _few_rounds(attempt: Attempt) -> Iterator[Finding]:
    found = sum(kernel.most_reads for kernel in attempt.simulation.kernels)
    if found > 64:
        yield Finding(
            "serial-sum",
            f"The sums are right and nothing races, but one thread makes {found:,} reads. The limit is 64.",
            advice="Keep the rounds of the racy kernel, in each of which a thread adds one other element.",
        )


def _rounded(attempt: Attempt) -> Iterator[Finding]:
    kernel = attempt.kernel
    for block in (placed.block for placed in kernel.blocks()):
        is_of_floats = any(kernel.buffer(read.buffer).dtype == "float32" for read in block.reads)
        for name in (write.buffer for write in block.writes):
            if is_of_floats and kernel.buffer(name).dtype.startswith("int"):
                message = f"`{name}` holds integers, so a sum that is assigned to it is rounded."
                advice = "A variable's first value fixes its type. Write `T.float32(0)` in place of `0`."
                yield Finding("integer-variable", message, f"line {block.line}", advice)
                return


@exercise(Simulated(Module()), reference=lambda x, **_: x.cumsum(1), requires=_few_rounds, explain=_rounded)
def gpu_race(draw: Draw) -> Iterator[Case]:
    for rows, n in ((2, 32), (1, 256), (7, 64), (int(draw.integers(3, 6)), 128)):
        yield case(draw.signed(rows, n), label=f"rows = {rows} and n = {n}", rows=rows, n=n)


@gpu_race.mistake(
    "is a copy of `x`: nothing was added", advice="The rounds must write their sums to `sums[t]`."
)
def nothing_added(x: Tensor, rows: int, n: int) -> Tensor:
    return x


def _distances(n: int) -> list[int]:
    return [1 << step for step in range(n.bit_length() - 1)]


def _shifted(x: Tensor, distance: int) -> Tensor:
    return F.pad(x, (distance, 0))[:, :-distance]


def _rounds(x: Tensor, distances: Iterable[int]) -> Tensor:
    for distance in distances:
        x = x + _shifted(x, distance)
    return x


@gpu_race.mistake(
    "lacks the last round, so the second half of each row is short", advice="There are `rounds` rounds."
)
def round_missing(x: Tensor, rows: int, n: int) -> Tensor:
    return _rounds(x, _distances(n)[:-1])


@gpu_race.mistake(
    "leaves out the thread that reads element 0, in every round",
    advice="Thread `t` adds when `t >= (1 << step)`, and that includes equality.",
)
def first_left_out(x: Tensor, rows: int, n: int) -> Tensor:
    return torch.cat([x[:, :1], x[:, 1:].cumsum(1)], 1)


@gpu_race.mistake(
    "adds the neighbour's input in place of the neighbour's sum so far",
    advice="Read the neighbour from `sums`, not from `x`.",
)
def adds_inputs(x: Tensor, rows: int, n: int) -> Tensor:
    return x + sum(_shifted(x, distance) for distance in _distances(n))


@gpu_race.mistake("takes the neighbour's sum in place of its own", advice="Each round adds to `sums[t]`.")
def overwrites(x: Tensor, rows: int, n: int) -> Tensor:
    for distance in _distances(n):
        x = torch.cat([x[:, :distance], x[:, :-distance]], 1)
    return x


@gpu_race.mistake("looks 1, 2, 3, ... elements back", advice="The distance doubles: it is `1 << step`.")
def distance_counts_up(x: Tensor, rows: int, n: int) -> Tensor:
    return _rounds(x, range(1, n.bit_length()))


@gpu_race.mistake(
    "is as if a thread with no neighbour left added its last one again",
    advice="A thread with `t < (1 << step)` reads nothing new. Guard its addition too, or let it add 0.",
)
def stale_neighbour(x: Tensor, rows: int, n: int) -> Tensor:
    kept = torch.zeros_like(x)
    for distance in _distances(n):
        kept = torch.cat([kept[:, :distance], x[:, :-distance]], 1)
        x = x + kept
    return x


def _short_chains(attempt: Attempt) -> Iterator[Property]:
    run = attempt.simulation
    each = [kernel.most_global_reads for kernel in run.kernels]
    if "RFactor" not in attempt.steps:
        advice = (
            "One kernel can give a row only one thread block. Cut the rows into pieces, and `rfactor` the "
            "loop over the pieces."
        )
    elif each[0] < max(each):
        advice = "The later kernel's threads have too much. Take fewer pieces, or sum them across threads."
    elif run.kernels[0].threads == 1:
        advice = "The first kernel has one thread in each thread block. Sum each piece across threads."
    elif run.kernels[0].blocks <= attempt.case.given["rows"]:
        advice = (
            "The first kernel still gives a row one thread block. Make several pieces of each row, and "
            "bind the loop over the pieces too."
        )
    else:
        advice = "The first kernel's threads have too much. Take shorter pieces, or more threads for each."
    found = f"{sum(each):,}" + f" ({' + '.join(f'{count:,}' for count in each)})" * (1 < len(each) < 4)
    yield Property("Global reads by the busiest threads", sum(each) <= 64, found, "at most 64", advice, 3)
    yield coalesced(run, "x")


@exercise(
    schedule_of(helpers.row_sums),
    reference=lambda x, **_: x.sum(1),
    before_run=few_launches,
    structure=_short_chains,
)
def gpu_reduce(draw: Draw) -> Iterator[Case]:
    for rows, length in ((3, 4096), (2, 32768), (5, 28672)):
        # An offset for each row keeps its sum far from 0, where rounding could pass for a mistake.
        x = draw.signed(rows, length)
        x += draw.permutation([-0.5, -0.25, 0.25, 0.5, 1])[:rows, None].astype("float32")
        yield case(x, label=f"{rows} rows of {length:,}", rows=rows, length=length)
