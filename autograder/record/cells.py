"""Changes a graded assignment's cells. nbgrader refuses to, but an exercise may be dropped late."""

from dataclasses import dataclass, field
from pathlib import Path

from nbgrader.api import Comment, Grade, Gradebook, SubmittedNotebook

from autograder import store
from autograder.grading.lesson import Lesson

BY_HAND = {Grade: ("manual_score", "extra_credit"), Comment: ("manual_comment",)}


@dataclass
class Omitted:
    """What a marker had entered for cells that are now left out. It comes back if they do."""

    #: By student, cell and column.
    entries: dict[str, dict[str, dict[str, float | str]]] = field(default_factory=dict)


def change(gradebook: Gradebook, lesson: Lesson, shelf: Path) -> None:
    where = (lesson.name, lesson.name)
    notebook, omitted = gradebook.find_notebook(*where), store.load(shelf, Omitted) or Omitted()
    gone = [
        cell for cell in (*notebook.grade_cells, *notebook.solution_cells) if cell.name not in lesson.graded
    ]
    rows = [(cell.name, row) for cell in gone for row in (*cell.grades, *cell.comments)]
    for name, row in rows:
        for column in BY_HAND[type(row)]:
            if (value := getattr(row, column)) is not None:
                omitted.entries.setdefault(row.student.id, {}).setdefault(name, {})[column] = value
    if omitted.entries:
        store.save(shelf, omitted)
    sources = [cell for cell in notebook.source_cells if cell.name not in lesson.graded]
    for row in (*(row for _, row in rows), *gone, *sources):
        gradebook.db.delete(row)
    gradebook.db.commit()
    for name, cell in lesson.graded.items():
        options, kind = cell.metadata.nbgrader, cell.cell_type
        if options.grade:
            for old in notebook.grade_cells:
                for grade in old.grades if old.name == name and old.max_score != options.points else ():
                    grade.needs_manual_grade |= (
                        grade.manual_score is not None
                    )  # It was given out of other points.
            gradebook.update_or_create_grade_cell(name, *where, max_score=options.points, cell_type=kind)
        if options.solution:
            gradebook.update_or_create_solution_cell(name, *where)
        gradebook.update_or_create_source_cell(name, *where, cell_type=kind)
    for submission in notebook.submissions:
        back = omitted.entries.get(submission.student.id, {})
        for name, row in rows_of(gradebook, submission):
            for column in BY_HAND[type(row)]:
                if column in back.get(name, {}):
                    setattr(row, column, back[name].pop(column))
    gradebook.db.commit()
    if omitted.entries:
        store.save(shelf, omitted)


def rows_of(gradebook: Gradebook, submission: SubmittedNotebook) -> list[tuple[str, Grade | Comment]]:
    """A grade and a comment for each cell that takes one, with the cell's name. Missing ones are added."""
    known = {row.cell_id: row for row in (*submission.grades, *submission.comments)}
    cells = submission.notebook
    rows = [
        (cell.name, known.get(cell.id) or kind(cell_id=cell.id, notebook=submission))
        for kind, own in ((Grade, cells.grade_cells), (Comment, cells.solution_cells))
        for cell in own
    ]
    gradebook.db.add_all(row for _, row in rows)
    return rows
