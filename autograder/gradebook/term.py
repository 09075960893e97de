"""The whole term: every student of the class against every assignment."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property

from nbgrader.api import Student

from autograder.gradebook.book import Book
from autograder.gradebook.entries import Key, SubmissionRow
from autograder.gradebook.facts import AssignmentFacts
from autograder.gradebook.plan import AssignmentPlan
from autograder.gradebook.results import Result
from autograder.intake.identity import Identity
from autograder.people.whose import SETTLE
from autograder.terminal import some
from course_utils.settings import Scheme


@dataclass
class Intake:
    """What there is to say of how one assignment's work came in."""

    #: Why a student has nothing to grade, by id; why a file was given to no student, by its name.
    problems: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    identities: dict[str, Identity] = field(default_factory=dict)

    @classmethod
    def of(cls, book: Book, assignment: str) -> "Intake":
        left, rows = book.left_out(), book.plan.of(assignment).rows
        intake = cls(dict(book.facts.assignments.get(assignment, AssignmentFacts()).strays))
        for student, own in rows.items():
            upload = own.counted.upload
            if student not in left:
                intake.identities[student] = own.who
                if problem := own.held or ("" if upload.mended else upload.problem):
                    intake.problems[student] = problem
                intake.notes += [f"{student}: {upload.note}"] if upload.note else []
        for student, own in rows.items():
            person, who = book.plan.people.get(student), own.counted.upload.who
            is_plain = who.kind == "canvas" and not (who.anonymous or own.counted.team or own.held)
            if is_plain and person and person.listed and person.names and not person.is_called(who.name):
                intake.notes.append(
                    f"{student}'s work came under the name {who.name!r}. If that is a group, "
                    f"only {student} has its mark until the roster has a `group` column."
                )
        counted = {student: own.counted.upload for student, own in rows.items()}
        if mended := [student for student, upload in counted.items() if upload.now != upload.files]:
            intake.notes.append(
                f"Changed in submitted/, which overrules the download: {some(mended)}. The files as "
                "they came are in each one's .earlier/."
            )
        if named := [f"{own.who.name} is {student}" for student, own in rows.items() if own.by_name]:
            intake.notes.append(f"Joined by name, as the download gives no id: {some(named, '; ')}.")
        kinds = {own.counted.upload.who.kind for own in rows.values() if own.counted.time}
        for kind in sorted(kinds & {"blackboard", "brightspace", "moodle"}):
            intake.notes.append(f"{kind.title()}'s times have no zone; they were read in this computer's.")
        return intake


@dataclass(frozen=True)
class Column:
    """One assignment's results for the whole class."""

    name: str
    deadline: datetime | None
    points: float
    results: dict[str, Result]
    own_deadlines: dict[str, datetime]  #: The deadline of each student with an extension.
    problems: dict[str, str]  #: `Intake.problems`.
    found: AssignmentPlan  #: What the rules make of the facts.

    @classmethod
    def empty(cls, name: str, points: float) -> "Column":
        return cls(name, None, points, {}, {}, {}, AssignmentPlan())

    @property
    def is_graded(self) -> bool:
        return any(result.status == "graded" for result in self.results.values())

    def maximum(self, student: str) -> float:
        if student in self.found.excused:
            return 0
        return self.results[student].max_score if student in self.results else self.points

    def doubts(self, student: str) -> tuple[str, ...]:
        if student in self.found.excused:
            return ()
        if student in self.results:
            return self.results[student].doubts
        own = self.found.rows.get(student)
        return tuple(filter(None, [self.found.doubts.get(student) or (own.held if own else "")]))

    def is_unsure(self, student: str) -> bool:
        """Whether a total that left this column out would pass off a doubt, or the grader's fault, as 0."""
        result = self.results.get(student)
        return bool(self.doubts(student) or (result and result.status == "error" and not result.excused))

    def score(self, student: str) -> float | None:
        """Gives the score: 0 for work that is due and missing, and None if it is not due or not sure."""
        if student in self.found.excused or self.doubts(student):
            return None
        if student in self.results:
            return self.results[student].score
        deadline = self.own_deadlines.get(student, self.deadline)
        return None if deadline and deadline > datetime.now(UTC).replace(tzinfo=None) else 0

    def caveats(self, student: str) -> Iterator[str]:
        """Yields each reason why the student's score here is not final."""
        result = self.results.get(student)
        if student in self.found.excused:
            yield "excused."
        elif doubts := self.doubts(student):
            yield " ".join(["in doubt.", *doubts])
        elif not result:
            yield "not handed in." if self.score(student) == 0 else "not due yet."
            if student in self.found.offered:
                yield "work that may be theirs can be chosen with `loopcraft attempt`."
            elif self.problems.keys() - self.results.keys():
                yield "some work has no owner yet."
        elif result.status != "graded":
            yield f"no score ({result.status})."
        else:
            yield from ["waiting to be marked."] if result.needs_manual_grade else []
            if (own := self.found.rows.get(student)) and own.counted.timing.late and not own.counted.time:
                yield "late, with no time, so no penalty was taken."
            if own and own.choice.is_chosen and own.choice.note:
                yield "a chosen attempt counts, and not the latest."


@dataclass(frozen=True)
class Term:
    students: list[Student]
    columns: list[Column]  #: Every assignment that has a deadline or work.
    names: set[str]  #: Every assignment that there is.
    scheme: Scheme

    @classmethod
    def of(cls, book: Book) -> "Term":
        known, columns = {assignment.name: assignment for assignment in book.gradebook.assignments}, []
        for name in sorted(names := {*known, *book.facts.assignments}):
            deadline, found = known[name].duedate if name in known else None, book.plan.of(name)
            if not ((rows := book.current(name)) or deadline or found.rows or found.excused):
                continue
            results = {result.student: result for result in book.results(name)}
            problems, own = Intake.of(book, name).problems, _extensions(rows, found, deadline)
            if results or deadline or problems or found.excused:
                columns.append(Column(name, deadline, book.maximum(name), results, own, problems, found))
        settings = book.course.settings
        return cls(the_class(book), columns, names | settings.out_of.keys(), settings.term)

    @cached_property
    def graded(self) -> list[Column]:
        """The columns of the term's table."""
        return [column for column in self.columns if column.is_graded or column.found.doubts]

    @cached_property
    def awaited(self) -> list[str]:
        """The names that have a weight, and no marks yet."""
        graded = {column.name for column in self.graded}
        return [name for name, weight in self.scheme.weights.items() if weight and name not in graded]

    @cached_property
    def unweighted(self) -> list[str]:
        weights = self.scheme.weights
        return [column.name for column in self.graded if weights and column.name not in weights]

    @property
    def is_misnamed(self) -> bool:
        """Whether a weight for no assignment may be meant for a graded one that has none."""
        return bool(self.unweighted and {*self.awaited} - self.names)


def the_class(book: Book) -> list[Student]:
    present = book.plan.people.keys() - book.left_out().keys()
    return sorted((row for row in book.gradebook.students if row.id in present), key=lambda row: row.id)


def _extensions(
    rows: dict[Key, SubmissionRow], found: AssignmentPlan, due: datetime | None
) -> dict[str, datetime]:
    """Gives the deadline of each student who has their own."""
    shown = found.extensions.items()
    own = {s: one.until.replace(tzinfo=None) for s, one in shown if one.until and not one.withdrawn}
    for (_, student), entry in rows.items():
        own |= {student: max(entry.deadline, own.get(student, entry.deadline))} if entry.deadline else {}
    return {student: time for student, time in own.items() if due and time > due}


def unjoined(book: Book) -> list[str]:
    """Says which rows of the gradebook may not be one person each."""
    people = {student.id: book.plan.people[student.id] for student in the_class(book)}
    if any(person.listed for person in people.values()):
        odd, why = [student for student, person in people.items() if not person.listed], "On no class list"
    else:
        nameless = {s for s, p in people.items() if p.provisional and not p.names and not p.ids}
        odd = [student for student in people if student in nameless or student in book.plan.namesakes]
        why = "Known by no name, or by the same as another"
    return [f"{why}, so the row may be somebody else's too: {some(odd)}. {SETTLE}"] if odd else []


def submitters(book: Book, assignment: str, pattern: str = "*") -> list[str]:
    """Names the students who have handed something in, whatever it is."""
    students = {student for student, own in book.plan.of(assignment).rows.items() if own.counted.upload.now}
    chosen = {pattern} if pattern in students else {s for s in students if fnmatchcase(s, pattern)}
    return sorted(chosen - set(book.folders.student_id_exclude.split(",")))


def admitted(book: Book, assignment: str, pattern: str = "*") -> tuple[list[str], dict[str, str]]:
    """Names the submitters whose work is to be graded, and gives each of the others a reason."""
    students = submitters(book, assignment, pattern)
    reasons = {student: own.held for student, own in book.plan.of(assignment).rows.items()}
    reasons |= {student: f"This student {reason}" for student, reason in book.left_out().items()}
    kept_out = {student: reasons[student] for student in students if reasons.get(student)}
    return [student for student in students if student not in kept_out], kept_out
