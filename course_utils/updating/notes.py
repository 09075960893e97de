"""The text cells that a merge leaves where the student has something to settle."""

import re

from course_utils.grading.reading import Cell
from course_utils.updating.document import Entry
from course_utils.updating.manifest import digest

OPENING = "**Note from `update`:**"

_ID = "note-"


def new_starter(starter: Cell) -> str:
    return (
        f"the starter of `{starter.grade_id}` has changed, and your answer is kept as you wrote it. The "
        f"starter now reads:\n\n{_shown(starter)}"
    )


def both_versions(yours: Cell) -> str:
    order = "Yours is below, and the corrected one follows it"
    if yours.kind != "code":
        order = "Yours is above, just under the corrected one"
    return f"you had changed a cell that has since been corrected. {order}. Keep only what you need of yours."


def dropped(old: Cell) -> str:
    return f"the cell {named(old)} is no longer in the lesson. What you wrote there is kept beside this note."


def earlier_answer(yours: Cell) -> str:
    return f"before this notebook was overwritten, your answer was:\n\n{_shown(yours)}"


def named(cell: Cell) -> str:
    line = cell.source.strip().partition("\n")[0]
    return f"`{cell.grade_id}`" if cell.grade_id else f'that begins "{line[:40]}{"..." if line[40:] else ""}"'


def note(words: str, about: str = "") -> Entry:
    name = _ID + digest(f"{words} {about}".encode(errors="replace"))
    return {"cell_type": "markdown", "id": name, "metadata": {}, "source": f"{OPENING} {words}"}


def beside(entry: Entry, words: str) -> list[Entry]:
    """Puts a note above code but below text, since the first text under a question is its answer."""
    pair = [note(words, entry["source"]), entry]
    return pair if entry["cell_type"] == "code" else pair[::-1]


def once(entries: list[Entry]) -> list[Entry]:
    """Drops repeated notes, which an update makes when it is run again after an interruption."""
    first: dict[tuple[str, str], int] = {}
    return [
        entry
        for at, entry in enumerate(entries)
        if not entry["id"].startswith(_ID) or first.setdefault((entry["id"], entry["source"]), at) == at
    ]


def _shown(cell: Cell) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", cell.source))])
    return f"{fence}{'python' if cell.kind == 'code' else ''}\n{cell.source}\n{fence}"
