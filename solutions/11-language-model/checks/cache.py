"""11-language-model: writing into the cache."""

from collections.abc import Iterator

import numpy as np

from course_utils.authoring import Attempt, Case, Draw, Finding, Invocation, Property, signed

from .conversation import CALLS, LONG, SHORT, OverCache, function_for, position, watch_step
from .slips import equal, first_slip

APPENDING = OverCache(
    order=(1, 2, 0),
    axes="`new` is indexed by (row, head, element), and `cache` by (head, slot, element). "
    "Row `i` belongs in the slot `start[0] + i`.",
)


def _written(cache: np.ndarray, new: np.ndarray, first: int) -> np.ndarray:
    after = cache.copy()
    kept = [row for row in range(len(new)) if 0 <= first + row < cache.shape[1]]
    after[:, [first + row for row in kept]] = new[kept].swapaxes(0, 1)
    return after


def cases(draw: Draw) -> Iterator[Case]:
    for heads, capacity, size in ((3, SHORT, 8), (int(draw.integers(1, 3)), int(draw.integers(14, 19)), 13)):
        # What lies beyond the position is left over from earlier talk, and is not zero.
        first = cache = draw.signed(heads, capacity, size)
        calls = []
        for label, start, rows in (*CALLS, ("a token in the last slot", capacity - 1, 1)):
            cache = _written(cache, new := draw.signed(rows, heads, size), start)
            calls.append(Invocation(label, (new, position(start)), (), function_for(rows), (cache,)))
        given = {"sizes": [heads, capacity, size], "rows": [1, 4], "is_counted": heads == 3}
        yield Case.sequence(f"a conversation in a cache of shape {cache.shape}", calls, (first,), **given)


def explain(attempt: Attempt) -> Iterator[Finding]:
    case, call, (found,) = attempt.case, attempt.invocation, attempt.state
    number = case.calls.index(call)
    (before,) = case.calls[number - 1].state if number else case.state
    (new, (start,)), (wanted,) = call.inputs, call.state
    slot = "Row `i` of `new` belongs in the slot `start[0] + i`."
    fed = sum(len(earlier.inputs[0]) for earlier in case.calls[:number])
    slips = [
        ("nothing-written", before, "It leaves `cache` as it was.", "Assign to elements of `cache` itself."),
        (
            "start-ignored",
            _written(before, new, 0),
            "It writes from slot 0 on, over the earlier tokens.",
            slot,
        ),
        ("off-by-one", _written(before, new, start + 1), "It writes each token one slot too late.", slot),
        ("off-by-one", _written(before, new, start - 1), "It writes each token one slot too early.", slot),
        ("one-slot", _written(before, new[-1:], start), "It writes every row into the same slot.", slot),
        ("one-row", _written(before, new[:1], start), "It writes only the first row of `new`.", slot),
        (
            "not-reset",
            _written(before, new, fed),
            "It goes on after the old conversation, not at `start`.",
            slot,
        ),
        ("too-late", _written(before, new, start + len(new)), "It writes `rows` slots too late.", slot),
        (
            "adds",
            before + _written(np.zeros_like(before), new, start),
            "It adds to what the slots held, and they may hold an earlier conversation.",
            "Assign with `=`.",
        ),
    ]
    own = np.s_[:, start : start + len(new)]
    if findings := list(first_slip(found, slips)):
        yield from findings
    elif equal(found[own], wanted[own]):
        message = "It writes the new tokens rightly, but changes other slots too."
        yield Finding("other-slots", message, advice="Touch only the `rows` slots from `start[0]` on.")


def structure(attempt: Attempt) -> Iterator[Property]:
    """The numbers can't show a slot that is read, or written back as it was."""
    if not attempt.case.given["is_counted"]:
        return
    (heads, _, size), draw, touched = attempt.case.given["sizes"], np.random.default_rng(0), []
    for capacity in (SHORT, LONG):
        cache, new, start = signed(draw, heads, capacity, size), signed(draw, 1, heads, size), capacity // 2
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
