"""A pin file is a list of entries. Each has a line `== EXERCISE: TITLE`, and then the pinned lines."""

import difflib
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path

#: The lines of each entry, by its heading.
Entries = dict[str, list[str]]
#: Written by hand in a pinned line, this stands for any text, such as what unwritten memory held.
ANYTHING = "<anything>"
_FLOAT = re.compile(r"(-?\d+(?:\.\d+)?e[-+]\d+|-?\d+\.\d+)")


def read(path: Path) -> Entries:
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    blocks = (block.strip().splitlines() for block in f"\n{text}".split("\n== ")[1:])
    return {heading: lines for heading, *lines in blocks}


def write(path: Path, entries: Entries) -> None:
    blocks = ("\n".join([f"== {heading}", *entries[heading], ""]) for heading in sorted(entries))
    path.write_text("\n".join(blocks), encoding="utf-8")


def split(entries: Entries, exercises: Collection[str]) -> tuple[Entries, Entries]:
    """Gives the entries of these exercises, or all if none is named, and then the other entries."""
    chosen = {h: lines for h, lines in entries.items() if not exercises or h.split(":")[0] in exercises}
    return chosen, {heading: lines for heading, lines in entries.items() if heading not in chosen}


def settled(pinned: Entries, found: Entries) -> Entries:
    """Gives what was found, with each line spelled as it is pinned wherever the two agree."""

    def spelled(line: str, known: list[str]) -> str:
        return line if line in known else next((old for old in known if agrees(old, line)), line)

    return {key: [spelled(line, pinned.get(key, [])) for line in lines] for key, lines in found.items()}


def agrees(pinned: str, found: str) -> bool:
    """Another CPU rounds differently, so the last digits of a float don't count."""
    if ANYTHING in pinned:
        return bool(re.fullmatch(".*".join(map(re.escape, pinned.split(ANYTHING))), found))
    old, new = _FLOAT.split(pinned), _FLOAT.split(found)
    return old[::2] == new[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-3, abs_tol=2e-6)
        for a, b in zip(old[1::2], new[1::2], strict=True)
    )


def differences(pinned: Entries, found: Entries) -> Iterator[str]:
    """Yields a text for each entry that differs, with `-` before the pinned lines and `+` before the new."""
    for heading in sorted(pinned.keys() | found.keys()):
        if (old := pinned.get(heading, [])) != (new := found.get(heading, [])):
            changes = (line for line in difflib.ndiff(old, new) if line[0] in "+-")
            yield "\n".join([f"== {heading}", *changes])
