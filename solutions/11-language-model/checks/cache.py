"""The exercise on writing into the cache."""

from collections.abc import Iterator

import numpy as np

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Invocation,
    MistakeTable,
    Property,
    exercise,
    same,
)

from .conversation import CALLS, LONG, SHORT, OverCache, function_for, misuses, position, watch_step

_FORM = OverCache(
    order=(1, 2, 0),
    axes="`new` is indexed by (row, head, element), and `cache` by (head, slot, element). "
    "Row `i` belongs in the slot `start[0] + i`.",
)


def _written(cache: np.ndarray, new: np.ndarray, first: int) -> np.ndarray:
    after = cache.copy()
    kept = [row for row in range(len(new)) if 0 <= first + row < cache.shape[1]]
    after[:, [first + row for row in kept]] = new[kept].swapaxes(0, 1)
    return after


def _explain(attempt: Attempt) -> Iterator[Finding]:
    case, call, (found,) = attempt.case, attempt.invocation, attempt.state
    number = case.calls.index(call)
    (before,) = case.calls[number - 1].state if number else case.state
    (new, (start,)), (wanted,) = call.inputs, call.state
    fed = sum(len(earlier.inputs[0]) for earlier in case.calls[:number])
    table = MistakeTable(_written)
    table.add(
        "nothing-written", "It leaves `cache` as it was.", "Assign to elements of `cache` itself.", before
    )
    slot = "Row `i` of `new` belongs in the slot `start[0] + i`."
    table.add("start-ignored", "It writes from slot 0 on, over the earlier tokens.", slot, first=0)
    table.add("off-by-one", "It writes each token one slot too late.", slot, first=start + 1)
    table.add("off-by-one", "It writes each token one slot too early.", slot, first=start - 1)
    table.add("one-slot", "It writes every row into the same slot.", slot, new=new[-1:])
    table.add("one-row", "It writes only the first row of `new`.", slot, new=new[:1])
    table.add("not-reset", "It goes on after the old conversation, not at `start`.", slot, first=fed)
    table.add("too-late", "It writes `rows` slots too late.", slot, first=start + len(new))
    message = "It adds to what the slots held, and they may hold an earlier conversation."
    table.add("adds", message, "Assign with `=`.", before + _written(np.zeros_like(before), new, start))
    own = np.s_[:, start : start + len(new)]
    if findings := table.matching(found, cache=before, new=new, first=start):
        yield from findings
    elif same(found[own], wanted[own]):
        message = "It writes the new tokens rightly, but changes other slots too."
        yield Finding("other-slots", message, advice="Touch only the `rows` slots from `start[0]` on.")


def _structure(attempt: Attempt) -> Iterator[Property]:
    """The numbers can't show a slot that is read, or written back as it was."""
    if not attempt.case.given["is_counted"]:
        return
    (heads, _, size), draw, touched = attempt.case.given["sizes"], Draw(np.random.PCG64(0)), []
    for capacity in (SHORT, LONG):
        cache, new, start = draw.signed(heads, capacity, size), draw.signed(1, heads, size), capacity // 2
        label, after = f"one token in a cache of {capacity}", _written(cache, new, start)
        watched = watch_step(attempt, Invocation(label, (new, position(start)), state=(after,)), (cache,))
        name = attempt.outline.kernels["main"].params[-1].name
        touched.append(watched.reads[name] + watched.writes[name])
    short, long = touched
    yield Property(
        "Written in place",
        long <= short,
        f"{short:,} reads and writes for one token in a cache of {SHORT}, and {long:,} in one of {LONG}",
        "only the new token's slot touched, however long the cache is",
        "Loop over the elements of `new`, and leave the rest of the cache alone.",
    )


@exercise(_FORM, before_run=misuses, explain=_explain, structure=_structure)
def cache_append(draw: Draw) -> Iterator[Case]:
    for heads, capacity, size in ((3, SHORT, 8), (int(draw.integers(1, 3)), int(draw.integers(14, 19)), 13)):
        # What lies beyond the position is left over from earlier talk, and is not zero.
        first = cache = draw.signed(heads, capacity, size)
        calls = []
        for label, start, rows in (*CALLS, ("a token in the last slot", capacity - 1, 1)):
            cache = _written(cache, new := draw.signed(rows, heads, size), start)
            calls.append(Invocation(label, (new, position(start)), (), function_for(rows), (cache,)))
        given = {"sizes": [heads, capacity, size], "rows": [1, 4], "is_counted": heads == 3}
        yield Case.sequence(f"a conversation in a cache of shape {cache.shape}", calls, (first,), **given)
