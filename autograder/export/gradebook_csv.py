"""`nbgrader export`, with the same columns, but no 0 for work that has no mark and no id as a formula."""

from collections.abc import Iterator
from pathlib import Path

from nbgrader.api import Gradebook
from nbgrader.plugins import CsvExportPlugin

from autograder import ignoring
from autograder.course import Course
from autograder.export.tables import about, as_csv, as_text
from autograder.gradebook.book import Book
from autograder.gradebook.term import Column, Term
from autograder.grading.summary import attention, before_use
from autograder.store import replace_file

_COLUMNS = [
    *("assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email"),
    *("raw_score", "late_submission_penalty", "score", "max_score"),
]


class GradebookCsv(CsvExportPlugin):
    def export(self, gradebook: Gradebook) -> None:
        path, folders = self.to or "grades.csv", self.parent.coursedir
        with Book(Course(folders.root), folders, self.config) as book:
            table = as_csv([_COLUMNS, *self._rows(book)])
        ignoring.keep_out(book.course, path)
        self.log.info("Exporting grades to %s", path)
        replace_file(Path(path), table)

    def _rows(self, book: Book) -> Iterator[list[object]]:
        names, ids = set(map(str, self.assignment)), set(map(str, self.student))
        term = Term.of(book)
        columns = {column.name: column for column in term.columns}
        for assignment in (entry for entry in book.gradebook.assignments if not names or entry.name in names):
            name = assignment.name
            column = columns.get(name) or Column.empty(name, book.maximum(name))
            results = [result for result in column.results.values() if not ids or result.student in ids]
            for line in (*before_use(results), *attention(results, column.problems)):
                self.log.warning("%s: %s", name, line)
            times = {submission.student_id: submission.timestamp for submission in assignment.submissions}
            for student in (student for student in term.students if not ids or student.id in ids):
                scores: tuple[float | None, ...] = (0.0, 0.0, 0.0)
                result, is_excused = column.results.get(student.id), student.id in column.found.excused
                if is_excused or column.doubts(student.id) or (result and result.score is None):
                    scores = (None, None, None)
                elif result:
                    raw = round(sum(mark.score or 0 for mark in result.marks), 6)
                    scores = tuple(float(value or 0) for value in (raw, result.late_penalty, result.score))
                when = (assignment.duedate, times.get(student.id))
                yield [as_text(name), *when, *about(student), *scores, float(column.maximum(student.id))]
