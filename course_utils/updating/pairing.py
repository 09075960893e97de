"""Pairs a notebook's cells with a release's, one to one, and finds the release that it was made from."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from course_utils.grading.cell_roles import Layout, claiming, lay_out
from course_utils.grading.find_notebook import closest
from course_utils.grading.reading import Cell
from course_utils.grading.release import Release, as_node
from course_utils.updating.document import Document, Entry

_BUILT_ID = re.compile(r"[0-9a-f]{12}")
_ALIKE = 0.5  #: The share of their words that two versions of a cell have in common, at least.
_MOST_WORDS = 400


def pair(cells: list[Cell], lesson: Release) -> dict[int, int]:
    """Maps each cell that is the lesson's, changed or not, to its place there. Sure signs are used first."""
    own, layout = Document.of(lesson).cells, lay_out(cells, lesson)
    place = {cell.grade_id: at for at, cell in enumerate(own)}
    pairs = dict(_graded(layout, lesson, place))

    def offer(at: int, to: int) -> None:
        names = {cells[at].grade_id, own[to].grade_id} - {""}  # All blank written answers look alike.
        if at not in pairs and len(names) < 2 and to not in pairs.values():
            pairs[at] = to

    texts, own_texts = [cell.text for cell in cells], [cell.text for cell in own]
    for at, to, size in SequenceMatcher(None, texts, own_texts, autojunk=False).get_matching_blocks():
        for step in range(size):
            offer(at + step, to + step)
    for keys, own_keys in (texts, own_texts), ([c.id for c in cells], [c.id for c in own]):
        for at, key in enumerate(keys):
            for to in (to for to, own_key in enumerate(own_keys) if key == own_key):
                offer(at, to)
    likely = (
        (_likeness(cells[at], own[to]), at, to)
        for at, to in _in_same_gap(pairs, len(cells), len(own))
        if layout.originals[at] is None
    )
    for likeness, at, to in sorted(likely, key=lambda found: -found[0]):
        if likeness >= _ALIKE:
            offer(at, to)
    for name in lesson.questions:
        if layout.is_answered(name):
            offer(layout.places[name], place[name])
    return pairs


def _graded(layout: Layout, lesson: Release, place: dict[str, int]) -> Iterator[tuple[int, int]]:
    """An answer is in the cell where grading finds it."""
    taken = set()
    for name, original in sorted(lesson.graded.items(), key=lambda item: item[0] not in lesson.answers):
        found, at = claiming(layout.cells, original), layout.places.get(name)
        is_answer = at is not None and name in lesson.answers and layout.originals[at] in (None, original)
        if at is not None and (is_answer or at in found):
            found.append(at)
        if free := [at for at in found if at not in taken]:
            taken.add(free[-1])
            yield free[-1], place[name]


def _in_same_gap(pairs: dict[int, int], count: int, own_count: int) -> Iterator[tuple[int, int]]:
    """Each cell with no pair, and each of the lesson's that is missing at that point."""
    taken, last = set(pairs.values()), -1
    for at in range(count):
        last = pairs.get(at, last)
        for to in range(last + 1, own_count) if at not in pairs else ():
            if to in taken:
                break
            yield at, to


def _likeness(cell: Cell, other: Cell) -> float:
    if cell.kind != other.kind:
        return 0
    words, others = (re.findall(r"\w+", c.source)[:_MOST_WORDS] for c in (cell, other))
    is_longer = len(others) > 3 and words[: len(others)] == others
    return max(SequenceMatcher(None, words, others, autojunk=False).ratio(), _ALIKE * is_longer)


def made_from(notebook: Document, known: Sequence[Release], latest: Release) -> Release:
    """Finds the notebook's release: the first that fits best, or else one inferred from the notebook."""
    if not known:
        return _inferred(notebook, latest)
    # Text alone can't tell two releases apart that differ only in cells which the student has written over.
    signs = set(map(_sign, notebook.entries))
    if signs & set(map(_sign, latest.starter.cells)) - {_sign(c) for r in known for c in r.starter.cells}:
        known = [*known, latest]  # An update that was cut short has merged it already.
    base = closest(notebook.cells, sorted(known, key=lambda r: len(set(map(_sign, r.starter.cells)) - signs)))
    texts = {cell.text for cell in notebook.cells}
    missing = [cell for cell in Document.of(base).cells if cell.text not in texts]
    strange = (cell for cell in notebook.cells if cell.text not in base.by_text and _is_as_built(cell))
    is_other = any(_likeness(cell, lost) >= _ALIKE for cell in strange for lost in missing)
    return _inferred(notebook, latest) if is_other else base


def _sign(entry: Entry) -> tuple[str, str]:
    marks = entry["metadata"].get("nbgrader")
    return entry["id"], str(marks.get("checksum")) if isinstance(marks, dict) else ""


def _is_as_built(cell: Cell) -> bool:
    """The build makes an id from the cell's text, and from how often that text has come so far."""
    ids = (hashlib.sha256(f"{count} {cell.source}".encode()).hexdigest()[:12] for count in range(1, 10))
    return cell.id in ids


def _inferred(notebook: Document, latest: Release) -> Release:
    """Infers a release with no starter.json. Ids and checksums say which cells are as they were built.

    Without them, any difference from the latest release may be the student's, and is taken to be.
    """
    own, pairs = Document.of(latest), pair(notebook.cells, latest)
    entries: dict[str, Entry] = {}
    for at, (cell, entry) in enumerate(zip(notebook.cells, notebook.entries, strict=True)):
        now = own.entries[pairs[at]] if at in pairs else None
        is_answer = at in pairs and own.cells[pairs[at]].grade_id in (*latest.answers, *latest.questions)
        is_same = now and (_sign(now) == _sign(entry) or cell.text in latest.by_text)
        if now and (is_same or (is_answer and not cell.grade_id)):
            entries[now["id"]] = now
        elif now or _BUILT_ID.fullmatch(cell.id):
            unknown = "" if _is_as_built(cell) or _has_its_checksum(entry) else "\n# As it was built."
            metadata = {"nbgrader": {"grade_id": cell.grade_id}} if cell.grade_id else {}
            built = entry | {"source": cell.source + unknown, "metadata": metadata}
            entries.setdefault(cell.id or str(at), built)
    return _consistent(list(entries.values()), latest)


def _has_its_checksum(entry: Entry) -> bool:
    from nbgrader.utils import compute_checksum

    try:
        return compute_checksum(as_node(entry)) == _sign(entry)[1]
    except (AttributeError, KeyError, TypeError, ValueError):  # It is no graded cell.
        return False


def _consistent(entries: list[Entry], latest: Release) -> Release:
    """Makes a release in which each exercise has its answer and its check, even if the student spoilt one."""
    names = {cell.grade_id for cell in Document(entries, {}).cells}
    checks = (latest.check(name) for name in latest.answers if name in names and f"{name}_check" not in names)
    whole = []
    for entry in (*entries, *checks):
        alone = Document([entry], {}).as_release(latest.name)
        is_stray = any(name not in names or f"{name}_check" not in alone.graded for name in alone.answers)
        whole.append(entry | {"metadata": {}} if is_stray else entry)
    return Document(whole, {}).as_release(latest.name)
