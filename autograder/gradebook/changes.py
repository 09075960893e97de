"""Says which marks went down or were withdrawn, and how to get them back."""

from collections.abc import Callable, Mapping

from autograder.gradebook.entries import Key
from autograder.gradebook.history import State

Totals = Mapping[Key, float]


def renamed(before: Totals, after: Totals, successors: Callable[[str], list[str]]) -> Totals:
    """`before` under today's ids, in case a command that moved work was killed before it kept its state."""
    return {
        key if key in after else (key[0], next(iter(successors(key[1])), key[1])): was
        for key, was in before.items()
    }


def told(before: Totals, after: Totals, way_back: State | None, when: str = "") -> list[str]:
    lines = []
    for key, was in sorted(before.items()):
        if (now := after.get(key)) is None:
            lines.append(f"  {key[1]}, {key[0]}: {was:g} was withdrawn")
        elif now < was:
            lines.append(f"  {key[1]}, {key[0]}: down from {was:g} to {now:g}")
    if not lines:
        return []
    back = f" (`loopcraft restore {way_back.number}` goes back)" if way_back else ""
    return [f"Marks that went down or were withdrawn{when}{back}:", *lines]
