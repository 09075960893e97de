"""A written question's rubric: the items that a marker ticks, at the end of its model answer.

The build takes the rubric out of the cell, so no notebook holds it, and nothing that is made from one does.
"""

import re
from dataclasses import dataclass

from course_utils.grading import regions

MOST_ITEMS = 9  #: Each item has a digit as its key on the marking page.

_HEADING = re.compile(r"^[#*_ \t]*rubric[*_: \t]*$", re.MULTILINE | re.IGNORECASE)
_ITEM = re.compile(r"[-*+] +\((\d+(?:\.\d+)?|\.\d+)\) +(\S.*)", re.DOTALL)
_FORM = "`- (1) What the answer has to say.`"


@dataclass(frozen=True)
class Item:
    share: float  #: Of the question's points, so that the item follows them when loopcraft.toml changes them.
    text: str


Rubric = tuple[Item, ...]


def split(source: str, points: float | None) -> tuple[str, Rubric]:
    """Gives a prose cell without its rubric, and the rubric. Raises a `ValueError` that says what to mend."""
    if not (heading := _HEADING.search(source)):
        return source, ()
    before, after = source[: heading.start()], source[heading.end() :]
    if before.count(regions.BEGIN) == before.count(regions.END) or not points:
        if _ITEM.match(after.strip()):
            raise ValueError(f"students would see this rubric. Put it just above `{regions.END}`")
        return source, ()
    listed, end, rest = after.partition(regions.END)
    if _HEADING.search(after):
        raise ValueError("a question has one rubric, at the end of its model answer")
    items = []
    for text in re.split(r"\n(?=[-*+] )|\n\s*\n(?=\S)", listed.strip()):
        if not (item := _ITEM.fullmatch(" ".join(text.split()))) or not float(item[1]):
            raise ValueError(
                f"under `Rubric:` come only items with points above 0, such as {_FORM}, not {text[:60]!r}"
            )
        items.append(Item(float(item[1]) / points, item[2]))
    if len(items) > MOST_ITEMS:
        raise ValueError(f"the rubric has {len(items)} items, and may have {MOST_ITEMS} at most")
    if abs((shares := sum(item.share for item in items)) - 1) > 1e-6:
        raise ValueError(f"the rubric's items add up to {shares * points:g}, and the question has {points:g}")
    return f"{before.rstrip()}\n{end}{rest}", tuple(items)
