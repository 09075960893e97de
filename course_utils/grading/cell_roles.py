"""Works out what each cell of a submission is, from its text where its metadata is lost or lies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from course_utils.grading.reading import Cell, normal
from course_utils.grading.release import Release, grade_id
from course_utils.grading.statements import defines, parse

if TYPE_CHECKING:
    from nbformat import NotebookNode

#: A `demonstration` is one of the lesson's own, unchanged; it runs only as far as other code needs it.
Role = Literal["setup", "demonstration", "student"]


@dataclass(frozen=True)
class Code:
    number: int  #: The cell's place in the submitted notebook, from 1; 0 for one that was put back.
    source: str
    role: Role
    answer: str = ""  #: The exercise whose answer cell this is.


@dataclass(frozen=True)
class Layout:
    cells: list[Cell]
    originals: list[NotebookNode | None]  #: For each cell, the lesson's that has the same text.
    places: dict[str, int]  #: The cell of each answer and written answer that was found.
    code: tuple[Code, ...]
    repairs: list[str]
    #: Written questions that were found as the lesson asks them, with nothing written there.
    blank: frozenset[str] = frozenset()

    def is_answered(self, name: str) -> bool:
        if name not in self.places:
            return False
        at = self.places[name]
        return self.originals[at] is None and bool(self.cells[at].source.strip())


def lay_out(cells: list[Cell], lesson: Release) -> Layout:
    """Works out each cell's role. `lesson` is the release that the notebook was made from."""
    cells, repairs = [_unmixed(cell, lesson) for cell in cells], []
    places: dict[str, int] = {}
    originals = [lesson.by_text.get(cell.text) for cell in cells]
    for exercise, function in lesson.answers.items():
        claims = claiming(cells, lesson.graded[exercise])
        defining = [
            at for at, cell in enumerate(cells) if cell.kind == "code" and defines(cell.source, function)
        ]
        if not defining and claims and defines(cells[claims[-1]].source, function):
            cells[claims[-1]] = replace(cells[claims[-1]], kind="code")
            defining = claims[-1:]
            repairs.append(f"The answer to `{exercise}` was in a text cell, and was run as code.")
        # A split cell keeps its metadata in both halves.
        found = [at for at in claims if at in defining] or defining or claims
        if free := [at for at in found if at not in places.values() and cells[at].kind == "code"]:
            places[exercise] = free[-1]
        if len(defining) > 1:
            numbers = ", ".join(str(at + 1) for at in defining)
            repairs.append(f"`{function}` is defined in cells {numbers}, which ran in that order.")
        elif defining and claims and defining[0] not in claims:
            repairs.append(f"The answer to `{exercise}` was found in cell {defining[0] + 1}, not in its own.")
        checks = [at for at, cell in enumerate(originals) if cell is lesson.check(exercise)]
        if len(checks) != 1 or checks[0] < min(defining, default=0):
            repairs.append(
                f"The check of `{exercise}` was missing, changed, moved or doubled, and was restored."
            )
    for question in lesson.questions:
        if (at := _written_answer(cells, originals, lesson, question, set(places.values()))) is not None:
            places[question] = at
            cells[at] = replace(cells[at], kind="markdown")
    if not any(cell.grade_id for cell in cells):
        repairs.append("The cells had lost their metadata, and were recognised by their text.")
    code = _code(cells, originals, places, lesson)
    if any(not entry.number for entry in code):
        repairs.append("A setup cell was missing or changed, so the lesson's own ran first.")
    layout = Layout(cells, originals, places, code, repairs)
    # Where the question or the answer's cell was not found, the answer may be anywhere: a person has to look.
    asked = (name for name in lesson.questions if name in places and _asking(lesson, name) in originals)
    blank = (
        name
        for name in asked
        if not layout.is_answered(name) and not _has_prose_in_code(layout, places[name])
    )
    return replace(layout, blank=frozenset(blank))


def _unmixed(cell: Cell, lesson: Release) -> Cell:
    """A merge by line, such as nbgitpuller's, can put a lesson's cell under its neighbour's type and id."""
    own = lesson.by_text.get(("markdown" if cell.kind == "code" else "code", normal(cell.source)))
    if own is None or grade_id(own) or cell.id in ("", own.id):
        return cell
    return replace(cell, kind=own.cell_type)


def _has_prose_in_code(layout: Layout, at: int) -> bool:
    """Whether a code cell just above or below this one holds only comments, strings or words."""
    near = (
        place for place in (at - 1, at + 1) if 0 <= place < len(layout.cells) and not layout.originals[place]
    )
    texts = (layout.cells[place].source for place in near if layout.cells[place].source.strip())
    return any(not any(s.binds or s.uses for s in parse(text).statements) for text in texts)


def _asking(lesson: Release, question: str) -> NotebookNode:
    return lesson.starter.cells[lesson.starter.cells.index(lesson.graded[question]) - 1]


def claiming(cells: list[Cell], original: NotebookNode) -> list[int]:
    """The cells that say that they are this graded one."""
    name = grade_id(original)
    return [at for at, cell in enumerate(cells) if cell.grade_id == name or cell.id == original.id]


def _written_answer(
    cells: list[Cell], originals: list[NotebookNode | None], lesson: Release, question: str, taken: set[int]
) -> int | None:
    blank, asking = lesson.graded[question], _asking(lesson, question)
    claims = claiming(cells, blank)
    asked = [at for at, cell in enumerate(cells) if originals[at] is asking or cell.id == asking.id]
    # An answer may also be in a new cell under the question, or in the question's own cell.
    nearby = []
    for at in range((asked or claims or [len(cells)])[0] + 1, len(cells)):
        if originals[at] is not None and originals[at].source != blank.source:  # type: ignore[union-attr]
            break
        if cells[at].kind != "code":
            nearby.append(at)
    # With the question reworded too and no metadata left, only its opening words tell where it is.
    opening = normal(asking.source)[:40]
    reworded = [at for at, cell in enumerate(cells) if not asked and cell.source.startswith(opening)]
    below = [at + 1 for at in reworded if at + 1 < len(cells) and cells[at + 1].kind != "code"]
    choices = [at for at in (*claims[::-1], *nearby, *below, *asked, *reworded) if at not in taken]
    written = (at for at in choices if originals[at] is None and cells[at].source.strip())
    return next(written, next((at for at in choices if at not in asked), None))


def _code(
    cells: list[Cell], originals: list[NotebookNode | None], places: dict[str, int], lesson: Release
) -> tuple[Code, ...]:
    order = {cell.id: number for number, cell in enumerate(lesson.starter.cells)}
    exercise_at = {at: name for name, at in places.items()}
    setup = {cell.id for cell in lesson.setup}
    present = {original.id for original in originals if original}
    missing = [cell for cell in lesson.setup if cell.id not in present]
    # A missing setup cell goes back after the last cell that comes before it in the lesson.
    restored: dict[int, list[Code]] = {}
    for lost in missing:
        before = 0
        for at, original in enumerate(originals):
            known = original or lesson.graded.get(exercise_at.get(at, ""))
            if known and order[known.id] > order[lost.id]:
                break
            before = at + 1 if known else before
        restored.setdefault(before, []).append(Code(0, lost.source, "setup"))
    code = []
    for at, (cell, original) in enumerate(zip(cells, originals, strict=True)):
        code += restored.get(at, [])
        if cell.kind == "code" and cell.source.strip():
            role: Role = "student"
            if original and original.id in setup:
                role = "setup"
            elif original and grade_id(original) not in lesson.answers:
                role = "demonstration"
            code.append(Code(at + 1, cell.source, role, exercise_at.get(at, "")))
    return (*code, *restored.get(len(cells), []))
