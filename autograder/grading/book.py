"""nbgrader's gradebook and folders, and the record of how each mark in them came about."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout
from nbgrader.api import Comment, Grade, Gradebook, MissingEntry, SubmittedNotebook
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import AssignLatePenalties
from traitlets.config import Config, PyFileConfigLoader

from autograder.build import release
from autograder.course import Course, CourseError
from autograder.grading import store
from autograder.grading.lesson import Lesson
from autograder.grading.results import Result

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Record:
    result: Result  #: Without the totals, which the gradebook has.
    work: str  #: A digest of what the student handed in.


@dataclass(frozen=True)
class Marks:
    scores: dict[str, float | None]  #: By grade cell. None waits for a person.
    unanswered: frozenset[str]
    is_new: bool  #: Whether the work differs from what was last entered.


class Book:
    def __init__(self, course: Course, folders: CourseDirectory, config: Config) -> None:
        self.course, self.folders, self.config = course, folders, config
        release.find_alembic()
        self.gradebook = Gradebook(folders.db_url, folders.course_id)

    @classmethod
    def of(cls, course: Course) -> "Book":
        """With the settings that `nbgrader` has in the course's folder."""
        config = Config()
        release.configure(config, course.root)
        if (path := course.root / "nbgrader_config.py").exists():
            try:
                config.merge(PyFileConfigLoader(path.name, str(path.parent)).load_config())
            except Exception as error:
                raise CourseError(f"{path} failed with {type(error).__name__}: {error}") from None
        return cls(course, CourseDirectory(config=config), config)

    def __enter__(self) -> "Book":
        return self

    def __exit__(self, *_: object) -> None:
        self.gradebook.close()

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        self.course.state.mkdir(mode=0o700, exist_ok=True)
        lock = FileLock(self.course.state / "grading.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            _log.warning("Waiting for another run of grading in this course to end.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def folder(self, step: str, student: str, assignment: str) -> Path:
        """`step` is `submitted`, `autograded` or `feedback`."""
        return Path(self.folders.format_path(getattr(self.folders, f"{step}_directory"), student, assignment))

    def record_path(self, student: str, assignment: str) -> Path:
        return self.course.state / "results" / assignment / f"{student}.json"

    def register(self, lesson: Lesson) -> None:
        """Bring the gradebook's cells and points into line with the lesson, if they are not."""
        wanted = {name: cell.metadata.nbgrader.checksum for name, cell in lesson.graded.items()}
        try:
            notebook = self.gradebook.find_notebook(lesson.name, lesson.name)
        except MissingEntry:
            pass
        else:
            if {cell.name: cell.checksum for cell in notebook.source_cells} == wanted:
                return
            if notebook.submissions:
                self._change_cells(lesson)
        self.gradebook.db.commit()
        release.register(self.course, lesson.name, self.folders.db_url, self.folders.course_id)
        self.gradebook.db.expire_all()

    def _change_cells(self, lesson: Lesson) -> None:
        """nbgrader refuses this once there are submissions, but an exercise may be dropped late."""
        book, where = self.gradebook, (lesson.name, lesson.name)
        notebook = book.find_notebook(*where)
        for cell in (*notebook.grade_cells, *notebook.solution_cells):
            if cell.name not in lesson.graded:
                entries = [*cell.grades, *cell.comments]
                if any(map(_by_hand, entries)):
                    book.db.rollback()
                    raise CourseError(
                        f"{cell.name!r} is no longer in {lesson.name}, but has manual marks or comments. "
                        "Clear them in the formgrader, or put it back."
                    )
                for row in (*entries, cell):
                    book.db.delete(row)
        for cell in notebook.source_cells:
            if cell.name not in lesson.graded:
                book.db.delete(cell)
        book.db.commit()
        for name, cell in lesson.graded.items():
            options, kind = cell.metadata.nbgrader, cell.cell_type
            if options.grade:
                book.update_or_create_grade_cell(name, *where, max_score=options.points, cell_type=kind)
            if options.solution:
                book.update_or_create_solution_cell(name, *where)
            book.update_or_create_source_cell(name, *where, cell_type=kind)

    def _submitted(self, student: str, assignment: str) -> SubmittedNotebook | None:
        try:
            return self.gradebook.find_submission_notebook(assignment, assignment, student)
        except MissingEntry:
            return None

    def enter(self, student: str, assignment: str, timestamp: datetime | None, marks: Marks) -> None:
        """Enter the automatic marks, all in one transaction. Manual marks and comments stay."""
        book = self.gradebook
        book.update_or_create_student(student)
        with book.db.no_autoflush:  # Otherwise SQLAlchemy warns about how nbgrader adds a submission.
            submission = book.update_or_create_submission(assignment, student)
        submission.timestamp = timestamp or submission.timestamp
        notebook = book.find_submission_notebook(assignment, assignment, student)
        grades = {grade.cell_id: grade for grade in notebook.grades}
        comments = {comment.cell_id: comment for comment in notebook.comments}
        for cell in notebook.notebook.grade_cells:
            grade = grades.get(cell.id) or Grade(cell_id=cell.id, notebook=notebook)
            book.db.add(grade)
            score = marks.scores[cell.name]
            # As in nbgrader, a manual mark on work that has changed asks to be looked at again.
            if marks.is_new or grade.auto_score != score or cell.id not in grades:
                grade.needs_manual_grade = score is None or grade.manual_score is not None
            grade.auto_score = score
        for cell in notebook.notebook.solution_cells:
            comment = comments.get(cell.id) or Comment(cell_id=cell.id, notebook=notebook)
            book.db.add(comment)
            comment.auto_comment = "No response." if cell.name in marks.unanswered else None
        notebook.late_submission_penalty = self._penalty(notebook, submission.total_seconds_late)
        book.db.commit()

    def _penalty(self, notebook: SubmittedNotebook, seconds_late: float) -> float | None:
        if seconds_late <= 0:
            return None
        step = AssignLatePenalties(config=self.config)
        step.init_plugin()
        score = sum(_score(grade) for grade in notebook.grades)
        penalty = step.plugin_inst.late_submission_penalty(notebook.student.id, score, seconds_late)
        return None if penalty is None else min(max(penalty, 0), score)

    def withdraw(self, student: str, assignment: str, is_new: bool) -> None:
        """Take back the automatic marks of an earlier submission."""
        self.gradebook.update_or_create_student(student)
        if notebook := self._submitted(student, assignment):
            for grade in notebook.grades:
                grade.auto_score = None
                grade.needs_manual_grade |= is_new
            notebook.late_submission_penalty = None
            self.gradebook.db.commit()

    def entries(self, student: str, assignment: str) -> list[object]:
        """All that the gradebook adds to a student's feedback."""
        if not (notebook := self._submitted(student, assignment)):
            return []
        scores = sorted((grade.cell_id, grade.score) for grade in notebook.grades)
        comments = sorted((comment.cell_id, comment.comment) for comment in notebook.comments)
        return [scores, comments, notebook.late_submission_penalty]

    def results(self, assignment: str) -> list[Result]:
        records = (
            store.load(path, Record) for path in self.record_path("", assignment).parent.glob("*.json")
        )
        results = sorted((record.result for record in records if record), key=lambda result: result.student)
        # Removing a submission that has no marks, such as a stray folder, is the end of it.
        return [
            self.with_totals(result)
            for result in results
            if result.status == "graded" or self.folder("submitted", result.student, assignment).exists()
        ]

    def with_totals(self, result: Result) -> Result:
        notebook = self._submitted(result.student, result.assignment)
        if notebook is None or result.status == "flagged" or is_unmarked(notebook):
            if result.status == "graded":
                return replace(result, status="error", cause="The gradebook lacks these marks. Grade again.")
            return result
        penalty = notebook.late_submission_penalty or 0
        return replace(
            result,
            status="graded",
            cause="",
            score=round(max(0, sum(_score(grade) for grade in notebook.grades) - penalty), 6),
            late_penalty=penalty,
            needs_manual_grade=any(grade.needs_manual_grade for grade in notebook.grades),
        )


def is_unmarked(notebook: SubmittedNotebook) -> bool:
    """Whether a test has no mark, automatic or manual. nbgrader's own totals count that as 0."""
    cells = notebook.notebook
    by_hand = {cell.name for cell in cells.solution_cells}
    tests = {cell.id for cell in cells.grade_cells if cell.name not in by_hand}
    return any(
        g.cell_id in tests and g.auto_score is None and g.manual_score is None for g in notebook.grades
    )


def _score(grade: Grade) -> float:
    """`Grade.score`, which the database works out, is behind until the transaction ends."""
    score = grade.auto_score if grade.manual_score is None else grade.manual_score
    return 0 if score is None else score + (grade.extra_credit or 0)


def _by_hand(entry: Grade | Comment) -> bool:
    return any(
        getattr(entry, name, None) is not None for name in ("manual_score", "extra_credit", "manual_comment")
    )
