"""The tiers of marks for a program whose numbers are right."""

from collections.abc import Iterator
from dataclasses import replace

from course_utils import arena
from course_utils.authoring import Attempt, Property
from course_utils.render.markup import plural

from ..helpers.counts import JUDGED_MACHINE, Needs, Spending, spending_of

COMPILED, TILED, BYTES, ARENA = 0.9, 0.8, 1.6, 1.25


def tiers(attempt: Attempt, needs: Needs) -> Iterator[Property]:
    left = {call.name.partition(":")[0] for call in attempt.calls if needs.operations.get(call.name)}
    operations = sum(needs.operations.get(call.name, 0) for call in attempt.calls)
    share, names = max(0, 1 - operations / needs.all_operations), ", ".join(sorted(left))
    advice = f"PyTorch runs {names}." if left else ""
    is_compiled = share >= COMPILED
    found = _percent(share, COMPILED)
    yield Property("Compiled", is_compiled, found, f"{COMPILED:.0%} of the arithmetic", advice)
    found = f"{plural(len(left), 'operator')} left to PyTorch"
    yield Property("All compiled", not left, found, "none that does arithmetic", advice)

    spent = spending_of(attempt.graph, attempt.costs(), JUDGED_MACHINE)
    for tier in (_tiles(needs, spent, operations), _bytes(needs, spent), _arena(attempt, needs, spent)):
        if not is_compiled:
            tier = replace(tier, ok=False, found="too little compiled to count", advice="")
        elif spent.obstacle:
            advice = f"{spent.obstacle}. Only `call_tir`, `call_pytorch` and `reshape` can be counted."
            tier = replace(tier, ok=False, found="nothing to count", advice=advice)
        yield tier


# A report in plain text leaves out what a tier that holds wanted, so these two name the limit themselves.
def _percent(share: float, least: float) -> str:
    """Rounds down, so that a share which falls short never reads as enough."""
    return f"{int(share * 100)}%" + (f", where {least:.0%} is enough" if share >= least else "")


def _amount(size: int, most: int) -> str:
    return f"{size:,} bytes" + (f" of the {most:,} allowed" if size <= most else "")


def _tiles(needs: Needs, spent: Spending, left: int) -> Property:
    # The count is of what is outside tiles, so that tiles which do no useful work can't raise the share.
    share = max(0, 1 - (spent.loose.total() + left / 2) / needs.terms) if spent.tiled else 0
    worst = [f"`{name}` {reason}." for (name, reason), count in spent.loose.most_common(1) if count]
    wanted = f"{TILED:.0%} of the model's multiply-adds"
    return Property(
        "Register tiles", share >= TILED, _percent(share, TILED), wanted, "".join(worst), weight=4
    )


def _bytes(needs: Needs, spent: Spending) -> Property:
    moved, most = 2 * spent.written.total(), int(2 * BYTES * needs.stored)
    names = ", ".join(f"`{name}`" for name, _ in spent.written.most_common(3))
    advice = (
        "Fuse copies and elementwise steps into the kernel before or after them, so that fewer tensors are "
        f"stored. These calls write the most: {names}."
    )
    if spent.inside:
        advice += f" Large buffers inside kernels make up {2 * spent.inside:,} bytes: "
        advice += "shrink them to a tile or a row."
    return Property(
        "Bytes moved", moved <= most, _amount(moved, most), f"at most {most:,} bytes", advice, weight=2
    )


def _arena(attempt: Attempt, needs: Needs, spent: Spending) -> Property:
    offsets, most = attempt.artefact.offsets, int(ARENA * needs.alive)
    tier = Property("Arena", False, "no offsets", f"at most {most:,} bytes", weight=2)
    if offsets is None:
        return replace(tier, advice="Give the `Program` an offset for each of `lifetimes(module)`.")
    size = arena.arena_bytes(arena.lifetimes(attempt.graph), offsets) + spent.scratch
    advice = "Let tensors share memory when their lifetimes do not meet, and store fewer of them."
    advice += f" This includes {spent.scratch:,} bytes inside one kernel." if spent.scratch else ""
    return replace(tier, ok=size <= most, found=_amount(size, most), advice=advice)
