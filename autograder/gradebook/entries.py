"""Reads and settles all the marks with a few queries. nbgrader's objects take several for each one."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from nbgrader.api import Base, Gradebook
from sqlalchemy import Row, or_, select

from autograder.gradebook.results import Mark

Key = tuple[str, str]  #: An assignment and a student.


@dataclass
class NotebookRow:
    """One submitted notebook. An ordinary nbgrader assignment may have several."""

    id: str
    penalty: float | None  #: As last stored.
    marks: list[Mark] = field(default_factory=list)
    commented: set[str] = field(default_factory=set)  #: The cells that have a marker's own comment.

    @property
    def score(self) -> float:
        return sum(mark.score or 0 for mark in self.marks)

    @property
    def points(self) -> float:
        return sum(mark.points for mark in self.marks)


@dataclass
class SubmissionRow:
    """One student's row for one assignment. An extension alone makes a row, with no parts."""

    timestamp: datetime | None
    deadline: datetime | None  #: The student's own.
    is_extended: bool = False
    parts: list[NotebookRow] = field(default_factory=list)
    id: str = ""
    slip_days: int = 0  #: This field and the next are worked out, and never stored.
    slip_doubt: str = ""

    def copy(self) -> "SubmissionRow":
        parts = [NotebookRow(part.id, part.penalty, [*part.marks], part.commented) for part in self.parts]
        return SubmissionRow(self.timestamp, self.deadline, self.is_extended, parts, self.id)

    @property
    def marks(self) -> list[Mark]:
        return [mark for part in self.parts for mark in part.marks]

    @property
    def is_marked(self) -> bool:
        """Whether every test has a mark. nbgrader's own totals count one that has none as 0."""
        return bool(self.parts) and all(mark.is_written or mark.score is not None for mark in self.marks)

    @property
    def seconds_late(self) -> float:
        return (
            max(0, (self.timestamp - self.deadline).total_seconds())
            if self.timestamp and self.deadline
            else 0
        )

    @property
    def penalty(self) -> float:
        return sum(part.penalty or 0 for part in self.parts)

    @property
    def total(self) -> float | None:
        """The one sum that every view shows."""
        if not self.is_marked:
            return None
        return round(max(0, sum(part.score for part in self.parts) - self.penalty), 6)


def read(gradebook: Gradebook, assignment: str | None = None) -> dict[Key, SubmissionRow]:
    tables = Base.metadata.tables
    given, handed, notebook = (
        tables[n] for n in ("assignment", "submitted_assignment", "submitted_notebook")
    )
    grade, comment, cell = (tables[name] for name in ("grade", "comment", "base_cell"))
    chosen = [given.c.name == assignment] if assignment else []
    submissions = handed.join(given)
    notebooks = notebook.join(submissions)

    def rows(source: Any, *columns: Any, only: Any = True) -> list[Row]:
        return gradebook.db.execute(select(*columns).select_from(source).where(*chosen, only)).all()

    columns: tuple[Any, ...] = (
        handed.c.id,
        given.c.name,
        handed.c.student_id,
        handed.c.timestamp,
        given.c.duedate,
    )
    keys, entries = {}, {}
    for row, name, who, timestamp, due, extension in rows(submissions, *columns, handed.c.extension):
        keys[row] = key = (name, who)
        entries[key] = SubmissionRow(
            timestamp, due and due + (extension or timedelta()), extension is not None, id=row
        )
    parts = {}
    for row, owner, penalty in rows(
        notebooks, notebook.c.id, handed.c.id, notebook.c.late_submission_penalty
    ):
        entries[keys[owner]].parts.append(part := NotebookRow(row, penalty))
        parts[row] = part

    cells = {row.id: row for row in gradebook.db.execute(select(cell))}
    by_hand = {(row.notebook_id, row.name) for row in cells.values() if row.type != "GradeCell"}
    points = {
        row.id: row.max_score
        for name in ("grade_cells", "task_cells")
        for row in gradebook.db.execute(select(tables[name]))
    }
    columns = (comment.c.notebook_id, comment.c.cell_id, comment.c.manual_comment, comment.c.auto_comment)
    comments = {}
    said = or_(comment.c.manual_comment.is_not(None), comment.c.auto_comment.is_not(None))
    for owner, about, manual, automatic in rows(comment.join(notebooks), *columns, only=said):
        if about in cells:
            comments[owner, cells[about].name] = manual or automatic
            parts[owner].commented |= {cells[about].name} if manual else set()
    asked = {}
    for about, worth in points.items():
        is_written = (cells[about].notebook_id, cells[about].name) in by_hand
        # An exercise's mark is on its check cell, and the comment on its answer's.
        name = cells[about].name if is_written else cells[about].name.removesuffix("_check")
        asked[about] = name, worth, is_written
    mark = cache(Mark)  # A class has tens of thousands of marks, and few different ones.
    columns = (grade.c.notebook_id, grade.c.cell_id, grade.c.auto_score, grade.c.manual_score)
    for owner, about, automatic, manual, extra, flag in rows(
        grade.join(notebooks) if assignment else grade,
        *columns,
        grade.c.extra_credit,
        grade.c.needs_manual_grade,
    ):
        if about in asked and owner in parts:
            name, worth, is_written = asked[about]
            text, again = comments.get((owner, name)) or "", flag and (manual is not None or bool(extra))
            parts[owner].marks.append(
                mark(name, worth, is_written, automatic, manual, extra or 0, text, again)
            )
    return entries


def write(gradebook: Gradebook, stored: dict[Key, SubmissionRow], entries: dict[Key, SubmissionRow]) -> bool:
    """Stores the times, penalties and partners' marks that differ from `stored`. Says whether any may."""
    changed = {
        key: entry
        for key, entry in entries.items()
        if (entry.timestamp, entry.parts) != (stored[key].timestamp, stored[key].parts)
    }

    def update(name: str, row: str, **values: object) -> None:
        table = Base.metadata.tables[name]
        gradebook.db.execute(table.update().where(table.c.id == row).values(values))

    for (assignment, student), entry in changed.items():
        if entry.timestamp != stored[assignment, student].timestamp:
            update("submitted_assignment", entry.id, timestamp=entry.timestamp)
        for part, old in zip(entry.parts, stored[assignment, student].parts, strict=True):
            if part.penalty != old.penalty:
                update("submitted_notebook", part.id, late_submission_penalty=part.penalty)
            was = {mark.id: (mark.automatic, mark.comment) for mark in old.marks}
            for mark in (m for m in part.marks if m.is_written and was[m.id] != (m.automatic, m.comment)):
                where = (mark.id, assignment, assignment, student)
                grade = gradebook.find_grade(*where)
                grade.auto_score, gradebook.find_comment(*where).auto_comment = (
                    mark.automatic,
                    mark.comment or None,
                )
                if mark.manual is None:
                    grade.needs_manual_grade = mark.automatic is None
    gradebook.db.commit()
    return bool(changed)
