"""The whole term: every student of the class against every assignment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from nbgrader.api import Student

from autograder.grading.results import Result
from autograder.intake import Intake, recall
from autograder.record.gradebook import Book


@dataclass(frozen=True)
class Column:
    name: str
    deadline: datetime | None
    points: float
    results: dict[str, Result]
    own_deadlines: dict[str, datetime]  #: Of those with an extension.
    problems: dict[str, str]  #: From collecting, by student or file.

    @property
    def is_graded(self) -> bool:
        return any(result.status == "graded" for result in self.results.values())

    def score(self, student: str) -> float | None:
        """0 for work that was never handed in, but None until it is due, and for work that has no mark."""
        if student in self.results:
            return self.results[student].score
        deadline = self.own_deadlines.get(student, self.deadline)
        return None if deadline and deadline > datetime.now(UTC).replace(tzinfo=None) else 0

    def caveats(self, student: str) -> Iterator[str]:
        """Why the student's score here is not final."""
        if not (result := self.results.get(student)):
            yield "not handed in" if self.score(student) == 0 else "not due yet"
        elif result.status != "graded":
            yield f"no score ({result.status})"
        else:
            yield from ["waiting to be marked"] if result.needs_manual_grade else []
            yield from ["in doubt"] if result.doubts else []


@dataclass(frozen=True)
class Term:
    students: list[Student]
    columns: list[Column]  #: Every assignment that has a deadline or work.

    @classmethod
    def of(cls, book: Book) -> "Term":
        left = book.left_out()
        students = sorted((s for s in book.gradebook.students if s.id not in left), key=lambda s: s.id)
        known, columns = {assignment.name: assignment for assignment in book.gradebook.assignments}, []
        for name in sorted({*known, *book.course.lessons()}):
            assignment = known.get(name)
            deadline = assignment.duedate if assignment else None
            results = {result.student: result for result in book.results(name)}
            problems = of_the_class(book, recall(book.course, name)).problems
            extended = [s for s in assignment.submissions if s.extension] if assignment and deadline else []
            if results or deadline or problems:
                own = {submission.student_id: submission.duedate for submission in extended}
                columns.append(
                    Column(name, deadline, assignment.max_score if assignment else 0, results, own, problems)
                )
        return cls(students, columns)


def of_the_class(book: Book, intake: Intake) -> Intake:
    """Without the problems of those who have left."""
    left = book.left_out()
    return replace(
        intake, problems={name: cause for name, cause in intake.problems.items() if name not in left}
    )
