"""When each tensor is alive, and where in one arena it lies."""

import random
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from course_utils import arena
from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    FailingCase,
    Finding,
    Given,
    LessonPicture,
    Value,
    Wrong,
    case,
    exercise,
)

from ..helpers.dag import Dag, random_dag
from ..helpers.figures import plan
from .graphs import as_outline, graph_case, smaller_graphs, the_graph, unaided, with_constants

SHARE = 1.25
#: Seeds for `_pattern`. Placing the largest tensor first, or the earliest, in the first gap or in the best,
#: comes within 1.2 times the peak on each. The kit's tests hold that, so these checks need no planner.
PATTERNS = (3, 4, 6, 7, 8, 9, 10, 12, 20, 21, 22, 25, 26, 28, 29, 30, 34, 35, 36, 37, 39, 40, 41, 42, 43, 44)
PATTERNS += (45, 48, 50, 58, 60, 61, 62, 63, 65, 67, 69, 71, 74, 75, 76, 77, 78, 79, 81, 82, 85, 86, 87, 91)


def _are_integers(value: Any) -> bool:
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_sequence and all(isinstance(number, Integral) for number in value)


def _are_ranges(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(name, str) and _are_integers(life) and len(life) == 3 for name, life in value.items()
    )


def _ranges_differ(attempt: Attempt) -> Iterator[Finding]:
    dag, found = Dag.from_data(attempt.case.given), attempt.artefact.value
    if not _are_ranges(found):
        raise Wrong(Finding("wrong-result", "The result is not a dict of three integers for each name."))
    kernels = [op.name for op in dag.calls if op.kind != "reshape"]
    wanted = {kernels[life.first]: life for life in arena.lifetimes(as_outline(dag))}
    for name in sorted(found.keys() - wanted.keys()):
        why = "the graph returns its memory" if name in kernels else "it is not the result of a kernel"
        yield Finding("range-extra", f"`{name}` is listed, but needs no room in the arena: {why}.")
    for name, life in wanted.items():
        if name not in found:
            yield Finding("range-missing", f"`{name}` is not listed, though step {life.first} makes it.")
        elif (given := tuple(map(int, found[name]))) != life:
            part = next(part for part, a, b in zip(life._fields, given, life, strict=True) if a != b)
            advice = {
                "bytes": "An operation's `bytes` is the size of its result.",
                "first": "Only kernels are steps, from step 0. An input, a constant or a reshape is none.",
                "last": "A kernel that reads a reshape of it, or a reshape of that, reads its memory too.",
            }
            message = f"You give {given} for `{name}`, and it is {tuple(life)}."
            yield Finding(f"range-{part}", message, advice=advice[part])


def _with_views(draw: Draw) -> Iterator[Case]:
    for calls in [*range(4, 20)] * 2:
        kinds = ("reshape", "reshape", "permute_dims", "relu", "add")
        dag = random_dag(draw, calls, kinds, tuple(draw.sizes(3)), reach=2 + calls % 3)
        yield graph_case(with_constants(draw, dag))


live_ranges = exercise(
    Value(unaided),
    cases=_with_views,
    secret_cases=_with_views,
    returns=(_are_ranges, "a dict that gives `(bytes, first, last)`, three integers, for a name"),
    requires=lambda attempt: list(_ranges_differ(attempt))[:1],
    smaller=smaller_graphs,
    pictures=the_graph,
)


def _pattern(seed: int) -> list[tuple[int, int, int]]:
    """Gives tensors of which most die young, with sizes that all differ, in units of 64 bytes."""
    chance = random.Random(seed).random  # Python promises the same numbers in every version.
    count = 12 + int(28 * chance())
    sizes = sorted(range(64, 2048), key=lambda _: chance())[:count]
    return [(size, first, first + 1 + int(9 * chance() ** 3)) for first, size in enumerate(sizes)]


def _networks(draw: Draw) -> Iterator[Case]:
    """Scales some patterns, and takes up to 63 bytes off each size. Neither changes what fits where."""
    for seed in draw.choice(PATTERNS, 12, replace=False):
        unit, start = arena.ALIGNMENT * int(draw.integers(1, 9)), int(draw.integers(3))
        tensors = [
            (size * unit - int(draw.integers(arena.ALIGNMENT)), start + first, start + last)
            for size, first, last in _pattern(int(seed))
        ]
        yield case(label="random lifetimes", tensors=tensors, is_whole=True)


def _fewer_tensors(failing: Case) -> Iterator[Case]:
    """A part of a case is not held to the share, which nobody has shown that a planner can meet there."""
    tensors = failing.given["tensors"]
    for fewer in (tensors[:number] + tensors[number + 1 :] for number in reversed(range(len(tensors)))):
        yield case(label=f"the fewest tensors found that still fail: {fewer}", tensors=fewer, is_whole=False)


def _planned(answer: Answer, given: Given) -> list[int]:
    return [int(offset) for offset in answer(given["tensors"])]


def _fault(tensors: list[Any], offsets: list[int], is_whole: bool) -> Finding | None:
    cause = arena.why_unsafe(tensors, offsets)
    if len(offsets) != len(tensors):
        return Finding("offset-count", cause, advice="Give one offset for each tensor, in their order.")
    if any(offset < 0 or offset % arena.ALIGNMENT for offset in offsets):
        return Finding("misaligned", cause, advice="A size need not be a multiple of 64, so round up.")
    if cause:
        advice = "A tensor is alive at `first` and at `last` too, and must clear every one that it meets."
        return Finding("overlap", cause, advice=advice)
    size = arena.arena_bytes(tensors, offsets)
    peak = max((sum(one for one, a, b in tensors if a <= step <= b) for _, step, _ in tensors), default=0)
    if is_whole and size > SHARE * peak:
        message = (
            f"The plan is safe, but takes {size:,} bytes. That is {size / peak:.2f} times the {peak:,} that "
            f"are alive at once, and {SHARE} times is allowed."
        )
        advice = "Use the gaps between the tensors that are alive with this one, and place large ones first."
        return Finding("arena-too-large", message, advice=advice)
    return None


def _plan_faults(attempt: Attempt) -> Iterator[Finding]:
    (tensors, is_whole), offsets = attempt.case.given.values(), attempt.artefact.value
    if not _are_integers(offsets):
        yield Finding("wrong-result", "The offsets are not a list of integers.")
    elif fault := _fault(tensors, offsets, is_whole):
        if is_whole and not _fault(sorted(tensors, reverse=True), offsets, is_whole):
            advice = "Offset n belongs to `tensors[n]`, in whatever order you place them."
            yield Finding(
                "offset-order",
                "These offsets would suit the tensors if they were sorted by size.",
                advice=advice,
            )
        yield fault


def _the_plan(failing: FailingCase) -> Iterator[LessonPicture]:
    tensors = failing.given["tensors"]
    for offsets in filter(_are_integers, failing.got):
        if len(offsets) == len(tensors) and all(0 <= offset < 2**48 for offset in offsets):
            yield LessonPicture("Your plan", plan(tensors, offsets).html)


@exercise(
    Value(_planned),
    secret_cases=_networks,
    returns=(_are_integers, "a list of integers, with no float or `None` among them"),
    requires=_plan_faults,
    smaller=_fewer_tensors,
    pictures=_the_plan,
)
def plan_arena(draw: Draw) -> Iterator[Case]:
    for label, tensors in {
        "two tensors that share one step": [(1000, 0, 1), (2000, 1, 2)],
        "two tensors that never meet": [(2000, 0, 1), (1984, 2, 3)],
        "equal tensors, out of order": [(1024, 2, 2), (3001, 0, 4), (1024, 2, 2)],
    }.items():
        yield case(label=label, tensors=tensors, is_whole=True)
    yield from _networks(draw)
