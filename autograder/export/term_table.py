"""The term's table: a row a student, a column an assignment, and the total."""

import csv
import io
from pathlib import Path

from autograder.course import CourseError
from autograder.export.writing import as_number, as_text
from autograder.gradebook.term import Term
from autograder.store import replace_file

TERM = "term-grades.csv"


def write(term: Term, out: Path) -> Path:
    if not (columns := [column for column in term.columns if column.is_graded or column.found.doubts]):
        raise CourseError("Nothing is graded yet. Run `loopcraft grade ASSIGNMENT SOURCE`.")
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    names = [as_text(column.name) for column in columns]
    table.writerow(["student", "last_name", "first_name", "email", *names, "total", "max_total", "notes"])
    for student in term.students:
        who = (
            as_text(fact or "") for fact in (student.id, student.last_name, student.first_name, student.email)
        )
        scores = [column.score(student.id) for column in columns]
        total = None if any(column.is_unsure(student.id) for column in columns) else sum(filter(None, scores))
        totals = (total, sum(column.maximum(student.id) for column in columns))
        notes = (f"{column.name}: {caveat}" for column in columns for caveat in column.caveats(student.id))
        table.writerow([*who, *map(as_number, (*scores, *totals)), as_text(" ".join(notes))])
    replace_file(out / TERM, text.getvalue().encode())
    return out / TERM
