"""One assignment's answers as markers know them: under labels, and with who gave each mark."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from autograder.build.assignment import points_now
from autograder.build.lesson import LessonCell, read_lesson
from autograder.build.rubrics import Item, Rubric
from autograder.course import CourseError
from autograder.gradebook import paper
from autograder.gradebook.book import Book
from autograder.gradebook.facts import AssignmentFacts, Entered
from autograder.gradebook.results import Mark, Result
from course_utils.grading.jobs import digest

#: A label is this, a code for the upload, a dash, and a code for the answer and its points.
PREFIX = "answer-"
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrstv")


def code(*values: object, length: int = 8) -> str:
    """Gives a digest in consonants, which no spreadsheet takes for a number or a date."""
    return digest(list(values))[:length].translate(_LETTERS)


def rubric_code(rubric: Rubric) -> str:
    return code([(round(item.share, 6), item.text) for item in rubric]) if rubric else ""


def by_hand(mark: Mark) -> float | None:
    """Gives the mark that a person gave to this answer, or to a partner's copy of it."""
    return mark.automatic if mark.manual is None and mark.is_shared else mark.manual


@dataclass(frozen=True)
class Waiting:
    label: str
    students: list[str]  #: One student, or the partners of a group.
    mark: Mark

    @property
    def key(self) -> str:
        """This stays the same when the answer changes."""
        return f"{self.mark.id} {self.label.rpartition('-')[0]}"


class Answers:
    def __init__(self, book: Book, name: str, results: Iterable[Result]) -> None:
        self.results = {result.student: result for result in results}
        self.book, self.name, self.plan = book, name, book.plan.of(name)
        self.work = book.facts.assignments.get(name, AssignmentFacts())
        self.out_of = paper.points(book.course, book.facts, name)
        self._partners = {student: group for group in self.plan.partners() for student in group}
        self._entered: dict[tuple[str, str], list[Entered]] = defaultdict(list)
        for one in self.work.entered:
            for owner in (*book.plan.successors.get(one.student, [one.student]), f"/{one.upload}"):
                self._entered[owner, one.question].append(one)

    @cached_property
    def points(self) -> dict[str, float]:
        """The points of each exercise and question, as they are now set."""
        return self.out_of or points_now(self.book.course, self.name) or {}

    @cached_property
    def questions(self) -> dict[str, LessonCell]:
        """The cell of lesson.md that has each written question's model answer and rubric."""
        course = self.book.course
        cells = read_lesson(path, course.settings) if (path := course.lesson(self.name)).is_file() else []
        return {cell.options.question: cell for cell in cells if cell.options.question}

    @cached_property
    def _owners(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for student, own in self.plan.rows.items():
            for upload in {attempt.id for attempt in own.attempts}:
                found[PREFIX + code(upload, length=10)].append(student)
        return found

    def owners(self, label: str) -> list[str]:
        """Names those who handed in the labelled answer, whichever of their attempts counts now."""
        return self._owners.get(label.rpartition("-")[0], [])

    def group(self, student: str) -> list[str]:
        """Names the student and their partners, as far as they have marks."""
        return [one for one in self._partners.get(student, [student]) if one in self.results]

    def mark(self, student: str, question: str) -> Mark | None:
        marks = self.results[student].marks if student in self.results else ()
        blank = Mark(question, self.out_of[question], True) if self.out_of else None
        return next((mark for mark in marks if mark.id == question), blank)

    def seal(self, student: str, mark: Mark) -> str:
        """Gives a code that changes with the answer and with its points."""
        if not (grading := self.work.gradings.get(student)):
            return ""
        return code(
            mark.id, float(mark.points), grading.answers.get(mark.id) or grading.work or grading.files
        )

    def is_current(self, student: str, mark: Mark) -> bool:
        """Whether the student's files and the question's points are still those that were graded."""
        grading, own = self.work.gradings.get(student), self.plan.rows.get(student)
        is_graded = grading and own and own.counted.upload.now == grading.files
        return bool(self.out_of or (is_graded and mark.points == self.points.get(mark.id)))

    def waiting(self) -> Iterator[Waiting]:
        """Yields each written answer that needs a mark or a second look. A group's comes once."""
        seen = set()
        for student, result in self.results.items():
            for mark in () if result.excused else result.marks:
                if mark.is_written and (mark.score is None or mark.look_again):
                    group = self.group(student)
                    if (group[0], mark.id) not in seen and (grading := self.work.gradings.get(student)):
                        seen.add((group[0], mark.id))
                        label = f"{PREFIX}{code(grading.upload, length=10)}-{self.seal(student, mark)}"
                        yield Waiting(label, sorted(group, key=lambda one: one != student), mark)

    def origin(self, student: str, mark: Mark) -> Entered | None:
        """Gives the row of a file that the mark came from. A mark from the formgrader has none."""
        grading, seal = self.work.gradings.get(student), self.seal(student, mark)
        rows = self._entered[student, mark.id] if mark.manual is not None else []
        rows = rows or (self._entered[f"/{grading.upload}", mark.id] if grading else [])
        rows = rows or [one for partner in self.group(student) for one in self._entered[partner, mark.id]]
        last = next((one for one in reversed(rows) if one.seal == seal or mark.look_again), None)
        return last if last and last.mark == by_hand(mark) else None

    def marker(self, student: str, mark: Mark) -> str:
        """Says who gave the mark."""
        if not (origin := self.origin(student, mark)):
            return "the formgrader"
        return origin.marker or f"an unnamed marker in {origin.file}"

    def rubric(self, question: str) -> Rubric:
        return self.questions[question].rubric if question in self.questions else ()

    @cached_property
    def _rubrics(self) -> dict[str, Rubric]:
        with suppress(CourseError):  # Feedback is still written while lesson.md is half edited.
            return {question: cell.rubric for question, cell in self.questions.items()}
        return {}

    def ticked(self, result: Result) -> dict[str, list[tuple[Item, bool | None]]]:
        """Gives the rubric of each answer that a person has marked, with each item's tick if it is known."""
        found: dict[str, list[tuple[Item, bool | None]]] = {}
        for mark in result.marks:
            if not mark.is_written or (given := by_hand(mark)) is None or mark.look_again:
                continue
            if (origin := self.origin(result.student, mark)) and origin.rubric:
                items = enumerate(self.work.rubrics[origin.rubric], 1)
                found[mark.id] = [(item, number in origin.ticks) for number, item in items]
            elif rubric := self._rubrics.get(mark.id):
                found[mark.id] = [(item, {0: False, mark.points: True}.get(given)) for item in rubric]
        return found
