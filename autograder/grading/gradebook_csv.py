"""`nbgrader export`, with the same columns, but no 0 for work that has no mark and no id as a formula."""

import csv
from collections.abc import Iterator
from pathlib import Path

from nbgrader.api import Assignment, Gradebook, Student, SubmittedAssignment
from nbgrader.plugins import CsvExportPlugin

from autograder.export.writing import as_text
from autograder.grading.book import is_unmarked

_COLUMNS = [
    *("assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email"),
    *("raw_score", "late_submission_penalty", "score", "max_score"),
]


class GradebookCsv(CsvExportPlugin):
    def export(self, gradebook: Gradebook) -> None:
        path = self.to or "grades.csv"
        self.log.info("Exporting grades to %s", path)
        with open(path, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([_COLUMNS, *self._rows(gradebook)])

    def _rows(self, gradebook: Gradebook) -> Iterator[list[object]]:
        names, ids = set(map(str, self.assignment)), set(map(str, self.student))
        students = [student for student in gradebook.students if not ids or student.id in ids]
        for assignment in (entry for entry in gradebook.assignments if not names or entry.name in names):
            submissions = {submission.student_id: submission for submission in assignment.submissions}
            for student in students:
                submission = submissions.get(student.id)
                who = (student.id, student.last_name, student.first_name, student.email)
                yield [
                    *(as_text(assignment.name), assignment.duedate, submission and submission.timestamp),
                    *(as_text(text or "") for text in who),
                    *self._scores(assignment, student, submission),
                    assignment.max_score,
                ]

    def _scores(
        self, assignment: Assignment, student: Student, submission: SubmittedAssignment | None
    ) -> tuple[float | None, ...]:
        folders = self.parent.coursedir
        if submission and not any(map(is_unmarked, submission.notebooks)):
            penalty = submission.late_submission_penalty
            return submission.score, penalty, max(0.0, submission.score - penalty)
        if (
            submission
            or Path(folders.format_path(folders.submitted_directory, student.id, assignment.name)).exists()
        ):
            self.log.warning("%s handed in %s, which has no mark: left empty.", student.id, assignment.name)
            return None, None, None
        return 0.0, 0.0, 0.0
