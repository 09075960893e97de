"""nbgrader's gradebook and folders: the one place where marks are read and written."""

import glob
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from nbgrader.api import Grade, Gradebook, MissingEntry, Student, SubmittedAssignment, SubmittedNotebook
from nbgrader.coursedir import CourseDirectory
from sqlalchemy import select, update
from traitlets.config import Config

from autograder import store
from autograder.build import release
from autograder.course import Course, CourseError
from autograder.grading.lesson import Lesson, points_now
from autograder.grading.results import Mark, Result
from autograder.intake.ledger import Ledger, Roster, load
from autograder.record import cells, changes, entries
from autograder.record.entries import Entry, Key
from autograder.record.history import History, damage
from autograder.record.lateness import Policy
from autograder.record.standing import Record, share_written_marks, standing

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Marks:
    scores: dict[str, float | None]  #: By grade cell. None waits for a person.
    unanswered: frozenset[str]
    is_new: bool  #: Whether the work differs from what was last entered.


class LostGradebook(CourseError):
    """It is damaged, emptied or gone."""


@contextmanager
def sole_writer(course: Course) -> Iterator[None]:
    course.state.mkdir(mode=0o700, exist_ok=True)
    lock = FileLock(course.state / "grading.lock", is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        _log.warning("Waiting for another run of grading in this course to end.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Book:
    def __init__(self, course: Course, folders: CourseDirectory, config: Config) -> None:
        self.course, self.folders, self.config = course, folders, config
        course.submitted = Path(folders.root, folders.submitted_directory)
        self.history = History(course, folders)
        self._news: list[str] = []
        self.moved: dict[Key, Key] = {}  #: Work that has gone to another id, and so was not withdrawn.
        self._is_changing = False
        if (path := self.history.database) and path.exists() and (found := damage(path)):
            raise LostGradebook(f"The gradebook {path} is damaged ({found}). {self.history.remedy()}")
        release.find_alembic()
        self.gradebook = Gradebook(folders.db_url, folders.course_id)
        self._check_not_emptied()

    @classmethod
    def of(cls, course: Course) -> "Book":
        """With the settings that `nbgrader` has in the course's folder."""
        config = release.configuration_of(course)
        return cls(course, CourseDirectory(config=config), config)

    def __enter__(self) -> "Book":
        return self

    def __exit__(self, *_: object) -> None:
        self.gradebook.close()
        for line in self.tell():  # The command failed first, or was called from a program.
            _log.warning("%s", line)

    def tell(self) -> list[str]:
        """What `changing` has found since this was last asked."""
        news, self._news = self._news, []
        return news

    def _check_not_emptied(self) -> None:
        """Grading into a new, empty gradebook would look like success, and lose every manual mark."""
        known = self.recorded_students()
        # Removing the only student or two is no accident, so long as the assignments are still there.
        if known and not self.students() & known and (len(known) > 2 or not self.gradebook.assignments):
            self.gradebook.close()
            raise LostGradebook(
                f"The gradebook has lost its marks: it knows none of the {len(known)} students who were "
                f"graded, so it was emptied, deleted or replaced. {self.history.remedy()} To start afresh "
                f"instead, delete {self.course.state / 'results'} and grade again."
            )

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        with sole_writer(self.course):
            yield

    @contextmanager
    def changing(self, command: str) -> Iterator[None]:
        """Keeps the record's state before and after, and notes the marks that went down for `tell`."""
        if self._is_changing:
            yield
            return
        with self.sole_writer():
            self.gradebook.db.rollback()
            # One of these that is damaged must not get into the last kept state.
            load(Roster, Roster.path(self.course))
            for path in Ledger.path(self.course, "").parent.glob("*.json"):
                load(Ledger, path)
            before, last = self.totals(), self.history.states()[-1:]
            if last:
                self._news += changes.told(
                    self.history.last_totals(), before, last[0], " since the last command"
                )
            kept = self.history.keep(f"before {command}", before)
            self._is_changing = True
            try:
                yield
                self.gradebook.db.rollback()  # What nbgrader's own commands wrote is read anew.
                self.settle()
            finally:
                self._is_changing = False
            after = self.totals()
            self._news += changes.told({self.moved.get(k, k): was for k, was in before.items()}, after, kept)
            self.history.keep(f"after {command}", after)

    def folder(self, step: str, student: str, assignment: str) -> Path:
        """`step` is `submitted`, `autograded` or `feedback`."""
        return Path(self.folders.format_path(getattr(self.folders, f"{step}_directory"), student, assignment))

    def students_in(self, step: str, assignment: str) -> set[str]:
        before, _, after = str(self.folder(step, "\0", assignment)).partition("\0")
        paths = glob.glob(f"{glob.escape(before)}*{glob.escape(after)}")
        return {path[len(before) : len(path) - len(after)] for path in paths if Path(path).is_dir()}

    def record_path(self, student: str, assignment: str) -> Path:
        return self.course.state / "results" / assignment / f"{student}.json"

    def students(self) -> set[str]:
        return set(self.gradebook.db.scalars(select(Student.id)))

    def recorded_students(self) -> set[str]:
        return {path.stem for path in self.course.state.glob("results/*/*.json")}

    def left_out(self) -> dict[str, str]:
        """Those who are no longer in the class, with the reason and the way back."""
        people = load(Roster, Roster.path(self.course)).people
        dropped = (
            "is not on the latest class list. The marks are kept, and `loopcraft roster` brings them back."
        )
        reasons = {student: dropped for student, person in people.items() if person.dropped}
        if present := self.students():
            known = self.recorded_students() | {
                student for student, person in people.items() if person.entered
            }
        else:
            known = self.recorded_students()
        for student in known - present:
            reasons[student] = (
                f"was removed from the gradebook. `nbgrader db student add {student}` undoes that."
            )
        return reasons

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
                cells.change(self.gradebook, lesson, self.course.state / "omitted" / f"{lesson.name}.json")
        self.gradebook.db.commit()
        release.register(self.course, lesson.name, self.folders.db_url, self.folders.course_id)
        self.gradebook.db.expire_all()

    def submission(self, student: str, assignment: str) -> SubmittedAssignment:
        """Made if there is none. It has no notebook until work is entered, so nbgrader sees no marks."""
        book = self.gradebook
        try:
            return book.find_submission(assignment, student)
        except MissingEntry:
            owner = book.update_or_create_student(student)
        with book.db.no_autoflush:  # Otherwise SQLAlchemy warns about how nbgrader adds a submission.
            if assignment not in self.course.lessons():
                return book.add_submission(assignment, student)
            book.db.add(
                made := SubmittedAssignment(assignment=book.find_assignment(assignment), student=owner)
            )
        return made

    def notebook(self, student: str, assignment: str) -> SubmittedNotebook:
        """Made if there is none."""
        submission, book = self.submission(student, assignment), self.gradebook
        if not submission.notebooks:
            cells_of = book.find_notebook(assignment, assignment)
            book.db.add(SubmittedNotebook(notebook=cells_of, assignment=submission))
        return submission.notebooks[0]

    def enter(self, student: str, assignment: str, timestamp: datetime | None, marks: Marks) -> None:
        """Enter the automatic marks, all in one transaction. Manual marks and comments stay."""
        notebook = self.notebook(student, assignment)
        notebook.assignment.timestamp = timestamp or notebook.assignment.timestamp
        for name, row in (rows := cells.rows_of(self.gradebook, notebook)):
            if not isinstance(row, Grade):
                row.auto_comment = "No response." if name in marks.unanswered else None
                continue
            score = marks.scores[name]
            if row.manual_score is None:
                row.needs_manual_grade = score is None
            # As in nbgrader, a manual mark on work that has changed asks to be looked at again.
            elif marks.is_new or (score is not None and row.auto_score not in (None, score)):
                row.needs_manual_grade = True
            row.auto_score = score
        # `settle` would do this too, but a run that is killed first must not leave late work at its full
        # mark.
        submission, grades = notebook.assignment, [row for _, row in rows if isinstance(row, Grade)]
        due = entries.deadline(submission.assignment.duedate, submission.extension)
        points = {cell.id: cell.max_score for cell in notebook.notebook.grade_cells}
        part = entries.Part(
            "",
            None,
            [
                Mark("", points[g.cell_id], True, g.auto_score, g.manual_score, g.extra_credit or 0)
                for g in grades
            ],
        )
        notebook.late_submission_penalty = self._penalty(
            student, Entry(submission.timestamp, due, [part]), part
        )
        self.gradebook.db.commit()

    def withdraw(self, student: str, assignment: str, is_new: bool) -> None:
        """Take back the automatic marks of an earlier submission."""
        self.gradebook.update_or_create_student(student)
        try:
            notebook = self.gradebook.find_submission_notebook(assignment, assignment, student)
        except MissingEntry:
            return
        for grade in notebook.grades:
            grade.auto_score = None
            grade.needs_manual_grade |= is_new
        notebook.late_submission_penalty = None
        self.gradebook.db.commit()

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.course.settings.late, self.config)

    def _penalty(self, student: str, entry: Entry, part: entries.Part) -> float | None:
        if not entry.is_marked:
            return None
        return self.policy.penalty(student, part.score, part.points, entry.seconds_late)

    def current(self, assignment: str | None = None, student: str | None = None) -> dict[Key, Entry]:
        """The gradebook's rows, with partners' marks and late penalties worked out as of now."""
        found = entries.read(self.gradebook, assignment, student)
        for name in {name for name, _ in found} if not student else ():
            for partners in load(Ledger, Ledger.path(self.course, name)).partners():
                share_written_marks(found[name, who] for who in partners if (name, who) in found)
        for (_, who), entry in found.items():
            for part in entry.parts:
                part.penalty = self._penalty(who, entry, part)
        return found

    def settle(self) -> None:
        """Writes what `current` works out, so that the formgrader and nbgrader's own API show it too."""
        book, stored, lifted = self.gradebook, entries.read(self.gradebook), []
        for (assignment, student), entry in self.current().items():
            for part, old in zip(entry.parts, stored[assignment, student].parts, strict=True):
                if part.penalty != old.penalty:
                    chosen = update(SubmittedNotebook).where(SubmittedNotebook.id == part.id)
                    book.db.execute(chosen.values(late_submission_penalty=part.penalty))
                    lifted += [f"{student} ({assignment})"] if old.penalty and not part.penalty else []
                for mark in set(part.marks) - set(old.marks) if part.marks != old.marks else ():
                    where = (mark.id, assignment, assignment, student)
                    grade = book.find_grade(*where)
                    grade.auto_score, book.find_comment(*where).auto_comment = (
                        mark.automatic,
                        mark.comment or None,
                    )
                    if mark.manual is None:
                        grade.needs_manual_grade = mark.automatic is None
        book.db.commit()
        if lifted:
            self._news.append(f"Late penalties that no longer apply: {', '.join(lifted)}.")

    def totals(self) -> dict[Key, float]:
        """As they were last settled."""
        found = entries.read(self.gradebook)
        return {key: total for key, entry in found.items() if (total := entry.total) is not None}

    def entries(self, student: str, assignment: str) -> list[object]:
        """All that the gradebook adds to a student's feedback."""
        entry = self.current(assignment).get((assignment, student))
        return [entry.marks, entry.penalty] if entry else []

    def results(self, assignment: str) -> list[Result]:
        """In order of id, for everyone in the class who has handed something in."""
        found, blank = self.current(assignment), self._blank(assignment)
        held = {
            s
            for s, record in load(Ledger, Ledger.path(self.course, assignment)).students.items()
            if record.doubt
        }
        marked = {student for _, student in found}
        handed_in = self.students_in("submitted", assignment) - set(
            self.folders.student_id_exclude.split(",")
        )
        points, results = points_now(self.course, assignment), []
        for student in sorted((marked | (handed_in - held)) - self.left_out().keys()):
            record = store.load(self.record_path(student, assignment), Record)
            folder = self.folder("submitted", student, assignment)
            entry = found.get((assignment, student))
            if result := standing(replace(blank, student=student), entry, record, folder, points):
                results.append(result)
        return results

    def with_totals(self, result: Result) -> Result:
        key = result.assignment, result.student
        folder = self.folder("submitted", result.student, result.assignment)
        return standing(result, self.current(*key).get(key), Record(result, ""), folder, None) or result

    def _blank(self, assignment: str) -> Result:
        try:
            top = self.gradebook.find_assignment(assignment).max_score
        except MissingEntry:
            top = 0
        return Result("", assignment, "graded", max_score=top)


def load_results(course: Course, assignment: str) -> list[Result]:
    """The latest result of each student, in order of id, with totals as the gradebook has them now."""
    with Book.of(course) as book:
        return book.results(assignment)


def is_unmarked(notebook: SubmittedNotebook) -> bool:
    """Whether a test has no mark, automatic or manual. nbgrader's own totals count that as 0."""
    by_hand = {cell.name for cell in notebook.notebook.solution_cells}
    tests = {cell.id for cell in notebook.notebook.grade_cells if cell.name not in by_hand}
    return any(
        g.cell_id in tests and g.auto_score is None and g.manual_score is None for g in notebook.grades
    )
