"""The facts that the term's record holds. `plan` works out all the rest from them."""

from dataclasses import dataclass, field

from autograder.build.rubrics import Rubric
from autograder.gradebook.results import Result
from autograder.intake.collecting import Upload
from autograder.intake.layouts import Stamp
from autograder.people.person import Participant, Roster


@dataclass
class Decisions:
    """What the instructor has settled for one student. Marks and extensions are in nbgrader's tables."""

    excused: bool | None = None
    chosen: tuple[str, str] | None = None  #: An upload, and the text of its time where it has several.
    times: dict[str, Stamp] = field(default_factory=dict)  #: By upload.


@dataclass
class StoredCell:
    """What nbgrader's tables hold for one cell of one student's notebook."""

    auto_score: float | None = None
    manual_score: float | None = None
    extra_credit: float | None = None
    needs_manual_grade: bool = False
    auto_comment: str | None = None
    manual_comment: str | None = None
    points: float | None = None

    @property
    def by_hand(self) -> float | None:
        """All that a marker has put into the mark."""
        if self.manual_score is None and not self.extra_credit:
            return None
        return (self.manual_score or 0) + (self.extra_credit or 0)

    @property
    def is_touched(self) -> bool:
        return (self.manual_score, self.extra_credit, self.manual_comment) != (None, None, None)


@dataclass
class GradingRecord:
    """How a student's automatic marks came about. No view takes a mark from here."""

    upload: str
    files: str  #: The digest of what was graded.
    result: Result
    work: str = ""  #: A digest of the notebook's cells.
    answers: dict[str, str] = field(default_factory=dict)  #: A digest of each answer.
    marked: str = ""  #: The digest of the folder for autograded/.
    #: The manual marks that stood when their answer, or its points, last changed.
    outdated: dict[str, float] | None = None
    #: What a marker had entered for cells that are now left out. It comes back if they do.
    omitted: dict[str, StoredCell] = field(default_factory=dict)
    unasked: list[str] = field(default_factory=list)  #: What only other releases of the lesson ask.
    checks: str = ""  #: A digest of the lesson's checks and the grader's code.
    is_stale: bool = False  #: The class was graded with other checks while this was on the shelf.

    def is_alike(self, other: "GradingRecord", answer: str) -> bool:
        """Whether the two notebooks have the same answer. Where one can't be found, all must be the same."""
        if answer in self.answers and answer in other.answers:
            return self.answers[answer] == other.answers[answer]
        return self.work == other.work

    def outdate(self, name: str, cell: StoredCell) -> None:
        """Asks for another look at what a marker gave for this cell."""
        if cell.by_hand is not None:
            cell.needs_manual_grade = True
            self.outdated = (self.outdated or {}) | {name.removesuffix("_check"): cell.by_hand}


@dataclass
class Shelved:
    """The marks of an attempt that does not count now, or whose owner is in doubt."""

    grading: GradingRecord
    cells: dict[str, StoredCell]


@dataclass(frozen=True)
class Entered:
    """A mark that `loopcraft enter` took in. The mark that counts is the one in nbgrader's tables."""

    student: str  #: The id that they had then.
    question: str
    mark: float
    marker: str = ""
    file: str = ""
    comment: str = ""
    upload: str = ""
    seal: str = ""  #: A code for the answer and its points.
    rubric: str = ""  #: A key of `AssignmentFacts.rubrics`, if the marker ticked.
    ticks: tuple[int, ...] = ()  #: The first item is 1.


@dataclass
class AssignmentFacts:
    """One assignment's facts."""

    uploads: dict[str, Upload] = field(default_factory=dict)  #: By an id that never changes.
    strays: dict[str, str] = field(default_factory=dict)  #: Why each file of the last download has no owner.
    worksheet: dict[str, Participant] = field(default_factory=dict)  #: By Moodle's number.
    columns: list[str] = field(default_factory=list)  #: The titles of its columns in grade sheets.
    #: By the id that the student had when they were made.
    decisions: dict[str, Decisions] = field(default_factory=dict)
    #: Whose each upload was in a record of format 1 or 2, which did not keep the reason.
    inherited: dict[str, list[str]] = field(default_factory=dict)
    gradings: dict[str, GradingRecord] = field(default_factory=dict)  #: By the student who has the marks.
    shelf: dict[str, dict[str, Shelved]] = field(default_factory=dict)  #: By upload and former holder.
    checks: str = ""  #: `GradingRecord.checks` as the class was last graded.
    #: For an assignment with no notebook, its questions' points when marks were last entered.
    out_of: dict[str, float] = field(default_factory=dict)
    entered: list[Entered] = field(default_factory=list)  #: The oldest first.
    rubrics: dict[str, Rubric] = field(default_factory=dict)  #: Each as it was when markers ticked it.

    @property
    def downloads(self) -> int:
        return max((upload.order for upload in self.uploads.values()), default=0)

    def decided(self, student: str) -> Decisions:
        return self.decisions.setdefault(student, Decisions())


@dataclass
class Facts:
    roster: Roster = field(default_factory=Roster)
    assignments: dict[str, AssignmentFacts] = field(default_factory=dict)

    @property
    def marked(self) -> list[str]:
        """The digests of all the folders for autograded/."""
        works = self.assignments.values()
        shelved = (
            one.grading for work in works for holders in work.shelf.values() for one in holders.values()
        )
        return sorted({g.marked for g in (*shelved, *(g for work in works for g in work.gradings.values()))})

    def of(self, assignment: str) -> AssignmentFacts:
        return self.assignments.setdefault(assignment, AssignmentFacts())
