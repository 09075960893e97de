"""Writes one assignment's cells and marks in nbgrader's tables."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from nbgrader.api import Base, Gradebook
from nbgrader.utils import is_locked
from sqlalchemy import select

from autograder.build.assignment import Lesson
from autograder.gradebook.facts import AssignmentFacts, GradingRecord, StoredCell

_TABLES = Base.metadata.tables
_HANDED, _NOTEBOOK = _TABLES["submitted_assignment"], _TABLES["submitted_notebook"]
_COLUMNS = {
    "grade": ("auto_score", "manual_score", "extra_credit", "needs_manual_grade"),
    "comment": ("auto_comment", "manual_comment"),
}


class MarkTables:
    """Every student's cells, by name. It writes plain SQL, as nbgrader's objects take many queries each."""

    def __init__(self, gradebook: Gradebook, assignment: str) -> None:
        self._db, given = gradebook.db, gradebook.find_assignment(assignment)
        self._assignment, notebook = given.id, gradebook.find_notebook(assignment, assignment)
        self._notebook = notebook.id
        self._cells = {
            "grade": {cell.id: cell.name for cell in notebook.grade_cells},
            "comment": {cell.id: cell.name for cell in notebook.solution_cells},
        }
        self.points = {cell.name: cell.max_score for cell in notebook.grade_cells}
        self.names = {name for cells in self._cells.values() for name in cells.values()}
        mine = select(_HANDED.c.student_id, _HANDED.c.id, _NOTEBOOK.c.id).select_from(
            _HANDED.outerjoin(_NOTEBOOK)
        )
        rows = self._db.execute(mine.where(_HANDED.c.assignment_id == given.id)).all()
        self._handed = {student: handed for student, handed, _ in rows}
        self.notebooks = {student: own for student, _, own in rows if own}

    def read(self, student: str) -> dict[str, StoredCell]:
        cells: dict[str, StoredCell] = {}
        for kind, columns in _COLUMNS.items():
            for row in self._rows(kind, student):
                if name := self._cells[kind].get(row["cell_id"]):
                    cell = cells.setdefault(name, StoredCell(points=self.points.get(name)))
                    vars(cell).update({column: row[column] for column in columns})
        return cells

    def write(self, student: str, cells: Mapping[str, StoredCell]) -> None:
        """A cell that is not given is emptied, and waits for a mark."""
        if student not in self._handed:
            self._handed[student] = self._insert(_HANDED, assignment_id=self._assignment, student_id=student)
        if student not in self.notebooks:
            handed = self._handed[student]
            self.notebooks[student] = self._insert(
                _NOTEBOOK, notebook_id=self._notebook, assignment_id=handed
            )
        for kind, columns in _COLUMNS.items():
            table, held, new = _TABLES[kind], {row["cell_id"]: row for row in self._rows(kind, student)}, []
            for cell, name in self._cells[kind].items():
                whole = asdict(cells.get(name) or StoredCell(needs_manual_grade=True))
                values = {column: whole[column] for column in columns}
                if cell not in held:
                    new.append(values | {"cell_id": cell, "notebook_id": self.notebooks[student]})
                elif any(held[cell][column] != value for column, value in values.items()):
                    self._db.execute(table.update().where(table.c.id == held[cell]["id"]).values(values))
            if new:
                self._db.execute(table.insert(), new)

    def put(self, student: str, cells: dict[str, StoredCell], grading: GradingRecord | None) -> None:
        """Writes marks that were given when the lesson may have had other cells and points."""
        if grading:
            cells = grading.omitted | cells
            grading.omitted = {
                name: c for name, c in cells.items() if name not in self.names and c.is_touched
            }
            for name in cells.keys() & self.points.keys():
                if cells[name].manual_score is not None and cells[name].points not in (
                    None,
                    self.points[name],
                ):
                    grading.outdate(name, cells[name])
        self.write(student, cells)

    def clear(self, student: str) -> None:
        """Removes a student's marks. Their extension stays."""
        if notebook := self.notebooks.pop(student, None):
            for table in map(_TABLES.__getitem__, _COLUMNS):
                self._db.execute(table.delete().where(table.c.notebook_id == notebook))
            self._db.execute(_NOTEBOOK.delete().where(_NOTEBOOK.c.id == notebook))
            own = _HANDED.c.id == self._handed[student]
            if self._db.execute(_HANDED.delete().where(own, _HANDED.c.extension.is_(None))).rowcount:
                del self._handed[student]

    def _rows(self, kind: str, student: str) -> list[Any]:
        table, notebook = _TABLES[kind], self.notebooks.get(student)
        return self._db.execute(select(table).where(table.c.notebook_id == notebook)).mappings().all()

    def _insert(self, table: Any, **values: str) -> str:
        return self._db.execute(table.insert().values(values)).inserted_primary_key[0]


def register(gradebook: Gradebook, lesson: Lesson, work: AssignmentFacts) -> None:
    """Brings the cells and points into line with the lesson. nbgrader refuses to, once there is work."""
    where = (lesson.name, lesson.name)
    if not (given := gradebook.update_or_create_assignment(lesson.name)).notebooks:
        kernel = json.dumps(lesson.starter.metadata.get("kernelspec", {}))
        gradebook.add_notebook(*where, kernelspec=kernel)
    notebook = gradebook.find_notebook(lesson.name, given.name)
    wanted = {name: cell.metadata.nbgrader.checksum for name, cell in lesson.graded.items()}
    if {cell.name: cell.checksum for cell in notebook.source_cells} == wanted:
        return
    old = MarkTables(gradebook, lesson.name)
    before = {student: old.read(student) for student in old.notebooks}
    gone = [c for c in (*notebook.grade_cells, *notebook.solution_cells) if c.name not in lesson.graded]
    rows = [row for cell in gone for row in (*cell.grades, *cell.comments)]
    for row in (*rows, *gone, *(cell for cell in notebook.source_cells if cell.name not in lesson.graded)):
        gradebook.db.delete(row)
    gradebook.db.commit()
    for name, cell in lesson.graded.items():
        options, kind = cell.metadata.nbgrader, cell.cell_type
        if options.grade:
            gradebook.update_or_create_grade_cell(name, *where, max_score=options.points, cell_type=kind)
        if options.solution:
            gradebook.update_or_create_solution_cell(name, *where)
        about = {"locked": is_locked(cell), "source": cell.source, "checksum": options.checksum}
        gradebook.update_or_create_source_cell(name, *where, cell_type=kind, **about)
    new = MarkTables(gradebook, lesson.name)
    for student, cells in before.items():
        new.put(student, cells, work.gradings.get(student))
