"""The term's record: the facts, nbgrader's gradebook that holds them, and the folders that follow."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from nbgrader.api import Base, Student
from nbgrader.coursedir import CourseDirectory
from nbgrader.utils import rmtree
from sqlalchemy import select
from traitlets.config import Config

from autograder.build import release
from autograder.build.assignment import is_built, max_now, points_now
from autograder.course import Course
from autograder.gradebook import database, entries, migration, paper, placing, standing
from autograder.gradebook.database import Database, LostGradebook
from autograder.gradebook.entries import Key, SubmissionRow
from autograder.gradebook.facts import AssignmentFacts, Facts
from autograder.gradebook.folders import Folders, notice
from autograder.gradebook.history import History, lowered, renamed
from autograder.gradebook.lateness import Policy
from autograder.gradebook.plan import TermPlan, work_out
from autograder.gradebook.results import Result
from autograder.people.person import Person

_log = logging.getLogger(__name__)
_DROPPED = "is not on the latest class list. The marks are kept, and `loopcraft roster` brings them back."
_REMOVED = "was removed from the gradebook. `nbgrader db student add {}` undoes that."


@contextmanager
def sole_writer(course: Course) -> Iterator[None]:
    """Waits until no other process is changing the course's record, and keeps them out meanwhile."""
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
    """The open record of one course. Make every change inside `changing`."""

    def __init__(self, course: Course, folders: CourseDirectory, config: Config) -> None:
        self.course, self.folders, self.config = course, folders, config
        self.submitted = Path(folders.root, folders.submitted_directory)
        self.history = History(course, folders)
        mode = int(str(config.Autograde.get("permissions", 664 if folders.groupshared else 444)), 8)
        self.disk = Folders(course, folders, self.history.contents, mode)
        self.folder, self.students_in = self.disk.path, self.disk.students_in
        self.moved: dict[Key, Key] = {}  #: Work that has gone to another id, and so was not withdrawn.
        self._news: list[str] = []
        self._is_changing = False
        migration.fetch_gradebook(course, self.history.database)
        if (path := self.history.database) and path.exists() and (found := database.damage(path)):
            raise LostGradebook(f"The gradebook {path} is damaged ({found}). {self.history.remedy()}")
        self._database = Database(folders)
        self.gradebook = self._database.gradebook
        try:
            self._read()
        except BaseException:
            self._database.close()
            raise

    @classmethod
    def of(cls, course: Course) -> "Book":
        """Opens the record with the settings that `nbgrader` has in the course's folder."""
        config = release.configuration_of(course)
        return cls(course, CourseDirectory(config=config), config)

    def __enter__(self) -> "Book":
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()
        for line in self.tell():  # The command failed first, or was called from a program.
            _log.warning("%s", line)

    def tell(self) -> list[str]:
        """Gives the lines that `changing` has had to say since this was last asked."""
        news, self._news = self._news, []
        return news

    @cached_property
    def _rows(self) -> dict[Key, SubmissionRow]:
        """The gradebook's rows, without what a transaction that is under way has changed."""
        return entries.read(self.gradebook)

    @cached_property
    def _settled(self) -> dict[Key, SubmissionRow]:
        return self._work_out({key: entry.copy() for key, entry in self._rows.items()})

    @cached_property
    def facts(self) -> Facts:
        """The stored facts, with what people have since changed in submitted/ or through nbgrader."""
        facts, found = self._stored, self._rows
        with_work = (name for name, work in facts.assignments.items() if work.uploads)
        self._ours = {*self.course.lessons(), *self._built(), *with_work}
        self._welcome(facts, found)
        plan = None if self.disk.journal.has_record or not facts.roster.made_up else work_out(facts)
        for name in sorted(self._ours):
            work = facts.of(name)
            scored = {s for s in work.gradings if (name, s) in found and found[name, s].is_marked}
            notice(self.disk, facts, name, scored, plan)
        return facts

    @cached_property
    def plan(self) -> TermPlan:
        """What the rules make of the facts."""
        return work_out(self.facts)

    @contextmanager
    def learning(self) -> Iterator[Facts]:
        """Gives the facts to change. The plan is worked out anew afterwards."""
        yield self.facts
        self._forget("plan", "_settled")

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)

    @contextmanager
    def changing(self, command: str) -> Iterator[None]:
        """Makes the block one transaction. It keeps the state before and after, and notes lost marks."""
        if self._is_changing:
            yield
            return
        with sole_writer(self.course):
            self._read(to_change=True)
            before, last = self.totals(), self.history.states()[-1:]
            if last:
                earlier = renamed(self.history.totals(last[0]), before, self._successors)
                self._news += lowered(earlier, before, last[0], " since the last command")
            kept = self.history.keep(f"before {command}", before, self._stored.marked)
            self._is_changing = True
            try:
                yield
                self._commit()
            except BaseException:
                self._database.rollback()
                raise
            finally:
                self._is_changing = False
            after = self.totals()
            self._news += lowered({self.moved.get(k, k): was for k, was in before.items()}, after, kept)
            self.history.keep(f"after {command}", after, self.facts.marked)

    def put_right(self, command: str) -> None:
        """Brings the gradebook and the folders into line with the facts, for a command that adds none."""
        with self.changing(command):
            pass

    def _commit(self) -> None:
        self.settle()
        self.disk.keep()
        database.save(self._database.connection, self.facts)
        self._database.commit()
        self._news += self.disk.lay(self.facts, self.plan)

    def _read(self, to_change: bool = False) -> None:
        self._database.rollback()
        self.disk.read()
        self._forget("_rows", "facts", "plan", "_settled")
        if to_change and (scratch := self.course.state / "scratch").exists():
            rmtree(str(scratch))
        try:
            facts = database.load(self._database.connection)
            if facts is None and (to_change or self.disk.journal.has_record or migration.is_due(self.course)):
                facts = self._start()
        except LostGradebook as error:
            raise LostGradebook(f"{error.message} {self.history.remedy()}") from None
        self._stored = facts or Facts()

    def _start(self) -> Facts:
        """Gives the gradebook its facts: those of an older record, if the course has one."""
        connection = self._database.connection
        with sole_writer(self.course):
            if facts := database.load(connection):  # Another command has just done it.
                self.disk.read()
                return facts
            # Grading into a new, empty gradebook would look like success, and lose every manual mark.
            if self.disk.journal.has_record or migration.lacks_its_students(self.course, connection):
                raise LostGradebook(
                    "The gradebook has lost its marks: it was emptied, deleted or replaced. To start afresh, "
                    f"delete {self.course.state / 'results'} and grade again."
                )
            facts = migration.of_the_course(self.course, self.disk, self.history.contents, connection)
            self._database.lock()
            database.save(connection, facts)
            self._database.commit()
        return facts

    def _welcome(self, facts: Facts, found: dict[Key, SubmissionRow]) -> None:
        """Takes in those whom nbgrader's own commands have added, described or graded."""
        roster, table = facts.roster, Base.metadata.tables["student"]
        ours = {*self._ours, *(name for name, work in facts.assignments.items() if work.out_of)}
        elsewhere = {s for (name, s), entry in found.items() if entry.parts and name not in ours}
        logins = {made_up for sender, made_up in roster.made_up.items() if sender == f"login/{made_up}"}
        made_up, entered = {*roster.made_up.values()} - logins, {*roster.entered}
        for row in self.gradebook.db.execute(select(table)):
            name = " ".join(filter(None, [row.first_name, row.last_name]))
            said = Person.having(name, email=row.email or "", canvas=row.lms_user_id or "")
            is_described = (said.ids or said.names or row.id in elsewhere) and row.id not in made_up
            if row.id in roster.people or row.id not in entered or is_described:
                roster.people.setdefault(row.id, Person()).learn(said)

    def _built(self) -> list[str]:
        """Names the built lessons that have no lesson.md, as in a folder that is only for grading."""
        names = {path.name for path in self.course.solutions.glob("*")} - {*self.course.lessons()}
        return [name for name in names if is_built(self.course, name)]

    def _successors(self, student: str) -> list[str]:
        return self.plan.successors.get(student, [])

    def students(self) -> set[str]:
        return set(self.gradebook.db.scalars(select(Student.id)))

    def left_out(self) -> dict[str, str]:
        """Names those who are no longer in the class, each with the reason and the way back."""
        roster, present = self.facts.roster, self.students()
        reasons = {student: _DROPPED for student, person in roster.people.items() if person.dropped}
        return reasons | {student: _REMOVED.format(student) for student in set(roster.entered) - present}

    @cached_property
    def policy(self) -> Policy:
        return Policy(self.course.settings.late, self.config)

    def current(self, assignment: str | None = None) -> dict[Key, SubmissionRow]:
        """Gives the gradebook's rows, with times, partners' marks and late penalties worked out anew."""
        if self._is_changing:
            # What one assignment's lateness costs depends on the slip days that the others have used.
            found = self._work_out(
                entries.read(self.gradebook, None if self.policy.slip_days else assignment)
            )
        else:
            found = self._settled
        return {key: entry for key, entry in found.items() if assignment in (None, key[0])}

    def _work_out(self, found: dict[Key, SubmissionRow]) -> dict[Key, SubmissionRow]:
        for name in {name for name, _ in found}:
            for student, own in self.plan.of(name).rows.items():
                if entry := found.get((name, student)):
                    standing.take_time(entry, own.counted.timing, self.plan.of(name).extensions.get(student))
            for student, grading in self.facts.assignments.get(name, AssignmentFacts()).gradings.items():
                if entry := found.get((name, student)):
                    standing.take_grading(entry, grading)
            for partners in self.plan.of(name).partners():
                standing.share_written_marks(found[name, s] for s in partners if (name, s) in found)
        if self.policy.slip_days:
            self._take_slip_days(found)
        for (_, student), entry in found.items():
            lost = standing.penalties(student, entry, self.policy, entry.slip_days)
            for part, penalty in zip(entry.parts, lost, strict=True):
                part.penalty = penalty
        return found

    def _take_slip_days(self, found: dict[Key, SubmissionRow]) -> None:
        practice = {name for name, weight in self.course.settings.term.weights.items() if not weight}
        due = {a.name: a.duedate for a in self.gradebook.assignments if a.duedate and a.name not in practice}
        for student in {student for (_, student), entry in found.items() if entry.seconds_late}:
            rows = {name: found.get((name, student)) or SubmissionRow(None, due[name]) for name in due}
            for name, entry in rows.items():  # Work that is flagged, or not graded yet, may have no row.
                if not entry.id and (own := self.plan.of(name).rows.get(student)):
                    standing.take_time(entry, own.counted.timing, self.plan.of(name).extensions.get(student))
            standing.take_slip_days(student, rows, self.plan, self.policy)

    def place(self) -> None:
        """Puts each student's marks under their id of today. No marker can write from here to the commit."""
        self._database.lock()
        self.moved |= placing.place(self.gradebook, self.facts, self.plan)

    def settle(self) -> None:
        """Writes what `current` works out, so that the formgrader and nbgrader's own API show it too."""
        self.place()
        self._forget("_rows", "_settled")
        was, now = self._rows, self._settled
        if lifted := [
            f"{s} ({name})" for name, s in now if was[name, s].penalty and not now[name, s].penalty
        ]:
            self._news.append(f"Late penalties that no longer apply: {', '.join(lifted)}.")
        if entries.write(self.gradebook, was, now):
            self._forget("_rows")

    def totals(self) -> dict[Key, float]:
        """Gives the totals that the gradebook holds, which `settle` last wrote."""
        return {key: total for key, entry in self._rows.items() if (total := entry.total) is not None}

    def results(self, assignment: str) -> list[Result]:
        """Gives a result for everyone in the class who has handed something in, in order of id."""
        found, wanted = self.current(assignment), self.plan.of(assignment)
        if worth := paper.points(self.course, self.facts, assignment):
            sat = paper.results(assignment, worth, found, self.plan.people.keys() - self.left_out().keys())
            return [replace(result, excused=result.student in wanted.excused) for result in sat]
        points, work = (
            points_now(self.course, assignment),
            self.facts.assignments.get(assignment, AssignmentFacts()),
        )
        handed_in = {student for student, own in wanted.rows.items() if not own.held}
        if assignment not in self._ours:
            handed_in = self.students_in("submitted", assignment)
        handed_in -= {*self.folders.student_id_exclude.split(",")}
        marked = {student for (_, student), entry in found.items() if entry.is_marked}
        held = {student for student, own in wanted.rows.items() if own.held}
        blank, results = Result("", assignment, "graded", max_score=self.maximum(assignment)), []
        for student in sorted((marked - held | handed_in) - self.left_out().keys()):
            entry, own = found.get((assignment, student)), wanted.rows.get(student)
            result = standing.standing(
                replace(blank, student=student), entry, work.gradings.get(student), own, points
            )
            if own and entry and result.status == "graded":
                result = standing.with_the_rules(result, entry, wanted, self.policy)
            results.append(replace(result, excused=True) if student in wanted.excused else result)
        return results

    def maximum(self, assignment: str) -> float:
        """Gives the points that a student who has handed nothing in could have had."""
        if worth := paper.points(self.course, self.facts, assignment):
            return sum(worth.values())
        if (top := max_now(self.course, assignment)) is not None:
            return top
        given = next((given for given in self.gradebook.assignments if given.name == assignment), None)
        return given.max_score if given else 0
