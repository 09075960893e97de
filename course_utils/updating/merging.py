"""Merges a corrected lesson into a worked notebook, by cell. No text that the student wrote is dropped.

Where both have changed a given cell, both versions stay. Grading knows a release by its cells' text, so the
corrected one has to be there word for word.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from course_utils.grading.reading import Cell, as_cell
from course_utils.grading.release import Release
from course_utils.grading.statements import defines
from course_utils.updating.document import Document, Entry
from course_utils.updating.manifest import digest
from course_utils.updating.pairing import pair

_LESSONS_KEYS = ("nbgrader", "deletable", "editable", "needs", "tags")
#: Opens the text cells that a merge leaves where the student has something to settle.
OPENING = "**Note from `update`:**"
_NOTE_ID = "note-"


@dataclass(frozen=True)
class Merged:
    notebook: Document
    changes: int  #: How many of the lesson's cells were corrected, added or dropped.
    clashes: list[str]  #: A sentence each.


@dataclass
class _Block:
    """A cell of the new lesson, and the student's cells that go with it."""

    place: int
    entries: list[Entry]
    below: list[Entry] = field(default_factory=list)


def merge(notebook: Document, old: Release, new: Release) -> Merged:
    """Brings a notebook up to `new`. `old` is the release that it was made from."""
    if Document.of(old).entries == Document.of(new).entries:
        return Merged(notebook, 0, [])
    return _Merge(notebook, old, new).result()


class _Merge:
    def __init__(self, notebook: Document, old: Release, new: Release) -> None:
        self.notebook, self.old, self.new = notebook, old, new
        self.before, self.after = Document.of(old), Document.of(new)
        self.was = pair(notebook.cells, old)
        self.becomes = pair(self.before.cells, new)
        kept = self.becomes.items()
        self.same = {to for at, to in kept if self.before.cells[at].text == self.after.cells[to].text}
        self.clashes: list[str] = []
        self.answered: list[str] = []
        self.returned: dict[int, Entry] = {}  #: Answers to what was once dropped, and is back.

    def result(self) -> Merged:
        blocks = self._blocks()
        places = [to for _, to in sorted(self.becomes.items())]
        if places != sorted(places):  # Otherwise the student's own order stands.
            blocks.sort(key=lambda block: block.place)
        for to in sorted(set(range(len(self.after.cells))) - self.same - {block.place for block in blocks}):
            self._insert(blocks, to)
        corrected = [entry for to, entry in enumerate(self.after.entries) if to not in self.same]
        prose = (entry for entry in corrected if entry["cell_type"] != "code")
        about = {name for entry in prose for name in entry["metadata"].get("needs", ())}
        if reworded := ", ".join(f"`{name}`" for name in self.answered if name in about):
            self.clashes.append(f"The text of {reworded} has changed since you answered. Read it again.")
        outdated = [_note(_about_dropped(self.after.cells[to]))["source"] for to in self.returned]
        entries = [entry for block in blocks for entry in (*block.entries, *block.below)]
        entries = _notes_once([entry for entry in entries if entry["source"] not in outdated])
        dropped = len(self.before.cells) - len(self.becomes)
        return Merged(Document(entries, self.notebook.metadata), len(corrected) + dropped, self.clashes)

    def _blocks(self) -> list[_Block]:
        blocks, cells = [_Block(-1, [])], self.after.cells
        awaited = set(range(len(cells))) - self.same - {self.becomes.get(at) for at in self.was.values()}
        for at, (cell, entry) in enumerate(zip(self.notebook.cells, self.notebook.entries, strict=True)):
            was = self.was.get(at)
            twins = [to for to in sorted(awaited) if cell.text == cells[to].text]
            returned = [to for to in awaited if cell.id == cells[to].id and _is_answer(self.new, cells[to])]
            if was in self.becomes:
                blocks.append(_Block(self.becomes[was], self._carried(entry, was, self.becomes[was])))
            elif was is not None:
                blocks[-1].below += self._dropped(entry, was)
            elif returned:
                awaited.remove(returned[0])
                self.returned[returned[0]] = entry
            elif twins:
                awaited.remove(twins[0])
                blocks.append(_Block(twins[0], [_standing_for(entry, self.after.entries[twins[0]])]))
            else:
                blocks[-1].below += self._added(entry)
        return blocks

    def _carried(self, entry: Entry, was: int, to: int) -> list[Entry]:
        cell, old, new = as_cell(entry), self.before.cells[was], self.after.cells[to]
        fresh = self.after.entries[to]
        is_worked = cell.text not in (old.text, new.text) and bool(cell.source.strip())
        is_answer = _is_answer(self.old, old) and _is_answer(self.new, new)
        if is_worked and is_answer:
            self.answered.append(new.grade_id)
        if to in self.same or cell.text == new.text:
            return [entry if self.before.entries[was] == fresh else _standing_for(entry, fresh)]
        if not is_worked or (cell.text in self.old.by_text and cell.text not in self.new.by_text):
            return [fresh]
        function = self.new.answers.get(new.grade_id)
        if (is_answer and self.old.answers.get(old.grade_id) == function) or (
            function and old.grade_id and defines(cell.source, function)
        ):
            return _with_note(_standing_for(entry, fresh), self._tell_of_starter(new))
        self.clashes.append(
            f"You had changed the cell {_named(new)}, which has been corrected. Both versions are "
            "there now, with a note."
        )
        both = _with_note(unbound(entry) | {"id": ""}, _about_both(cell))
        # Corrected code runs last, so that it counts. Text written into a question goes below that question.
        return [*both, fresh] if cell.kind == "code" else [fresh, *both]

    def _dropped(self, entry: Entry, was: int) -> list[Entry]:
        cell, old = as_cell(entry), self.before.cells[was]
        if cell.text in self.old.by_text or not cell.source.strip():
            return []
        self.clashes.append(
            f"The cell {_named(old)} is no longer in the lesson. What you wrote there is kept."
        )
        return _with_note(unbound(entry) | {"id": old.id}, _about_dropped(old))

    def _added(self, entry: Entry) -> Iterator[Entry]:
        """A second copy of one of the lesson's cells fares as the first does."""
        written = as_cell(entry).text
        if written not in self.old.by_text or written in self.new.by_text:
            yield entry
        elif (was := [cell.text for cell in self.before.cells].index(written)) in self.becomes:
            yield unbound(self.after.entries[self.becomes[was]]) | {"id": ""}

    def _insert(self, blocks: list[_Block], to: int) -> None:
        above = max((block for block in blocks if block.place < to), key=lambda block: block.place)
        block, cells = _Block(to, [self._arriving(to)]), self.after.cells
        # Corrected code may have been split in two, and the student's cells below it may need both halves.
        is_split = above.place not in (-1, *self.same) and cells[above.place].kind == cells[to].kind == "code"
        if is_split or cells[to].grade_id in self.new.questions:
            block.below, above.below = above.below, []
        blocks.insert(blocks.index(above) + 1, block)

    def _arriving(self, to: int) -> Entry:
        cell, fresh = self.after.cells[to], self.after.entries[to]
        if to in self.returned:
            return _standing_for(self.returned[to], fresh)
        function = self.new.answers.get(cell.grade_id)
        code = (source for kind, source in self.notebook.work(self.old) if kind == "code")
        if function and any(defines(source, function) for source in code):
            if function in self.old.answers.values():  # A stub would take the place of the answer.
                return _note(self._tell_of_starter(cell))
            self.clashes.append(
                f"The new exercise `{cell.grade_id}` defines `{function}`, and so does a cell of yours. "
                "Rename yours, or make it the answer."
            )
        return fresh

    def _tell_of_starter(self, cell: Cell) -> str:
        self.clashes.append(
            f"The starter of `{cell.grade_id}` has changed. Your answer is kept, and a note in the notebook "
            "shows the new starter."
        )
        return _about_starter(cell)


def _is_answer(lesson: Release, cell: Cell) -> bool:
    return cell.grade_id in lesson.answers or cell.grade_id in lesson.questions


def unbound(entry: Entry) -> Entry:
    """Makes it a cell of the student's own, which they may change or delete."""
    return entry | {"metadata": {k: v for k, v in entry["metadata"].items() if k not in _LESSONS_KEYS}}


def _standing_for(entry: Entry, fresh: Entry) -> Entry:
    return entry | {"id": fresh["id"], "metadata": unbound(entry)["metadata"] | fresh["metadata"]}


def bring_back(earlier: Document, notebook: Document, lesson: Release) -> Merged:
    """Adds the work in `earlier` to a notebook that was begun again. Both were made from `lesson`."""
    if not notebook.work(lesson):
        return Merged(earlier, 0, [])
    own, was, clashes = Document.of(lesson).cells, pair(earlier.cells, lesson), []
    where = {to: at for at, to in pair(notebook.cells, lesson).items()}
    wanted = earlier.work(lesson) - notebook.work(lesson)
    groups, last = {-1: [], **{at: [entry] for at, entry in enumerate(notebook.entries)}}, -1
    for number, (cell, entry) in enumerate(zip(earlier.cells, earlier.entries, strict=True)):
        at = where.get(was.get(number, -1))
        last = last if at is None else at
        if cell.text not in wanted:
            continue
        if at is None:
            groups[last].append(entry)
        elif notebook.cells[at].text in lesson.by_text:
            groups[at][0] = entry
        elif _is_answer(lesson, asked := own[was[number]]):
            clashes.append(
                f"You have answered `{asked.grade_id}` twice. The later answer stands, and the earlier one "
                "is in a note beside it."
            )
            groups[at][:1] = _with_note(groups[at][0], _about_earlier(cell))
        else:
            groups[at].insert(0, unbound(entry) | {"id": ""})
    entries = _notes_once([entry for group in groups.values() for entry in group])
    return Merged(Document(entries, notebook.metadata), 0, clashes)


def _about_starter(starter: Cell) -> str:
    return (
        f"the starter of `{starter.grade_id}` has changed, and your answer is kept as you wrote it. The "
        f"starter now reads:\n\n{_shown(starter)}"
    )


def _about_both(yours: Cell) -> str:
    order = "Yours is below, and the corrected one follows it"
    if yours.kind != "code":
        order = "Yours is above, just under the corrected one"
    return f"you had changed a cell that has since been corrected. {order}. Keep only what you need of yours."


def _about_dropped(old: Cell) -> str:
    return (
        f"the cell {_named(old)} is no longer in the lesson. What you wrote there is kept beside this note."
    )


def _about_earlier(yours: Cell) -> str:
    return f"before this notebook was overwritten, your answer was:\n\n{_shown(yours)}"


def _named(cell: Cell) -> str:
    line = cell.source.strip().partition("\n")[0]
    return f"`{cell.grade_id}`" if cell.grade_id else f'that begins "{line[:40]}{"..." if line[40:] else ""}"'


def _note(words: str, about: str = "") -> Entry:
    name = _NOTE_ID + digest(f"{words} {about}".encode(errors="replace"))
    return {"cell_type": "markdown", "id": name, "metadata": {}, "source": f"{OPENING} {words}"}


def _with_note(entry: Entry, words: str) -> list[Entry]:
    """Puts a note above code but below text, since the first text under a question is its answer."""
    pair = [_note(words, entry["source"]), entry]
    return pair if entry["cell_type"] == "code" else pair[::-1]


def _notes_once(entries: list[Entry]) -> list[Entry]:
    """Drops repeated notes, which an update makes when it is run again after an interruption."""
    first: dict[tuple[str, str], int] = {}
    return [
        entry
        for at, entry in enumerate(entries)
        if not entry["id"].startswith(_NOTE_ID) or first.setdefault((entry["id"], entry["source"]), at) == at
    ]


def _shown(cell: Cell) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", cell.source))])
    return f"{fence}{'python' if cell.kind == 'code' else ''}\n{cell.source}\n{fence}"
