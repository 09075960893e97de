"""What grading found for each student, as plain data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from course_utils.grading.jobs import ExerciseResult

#: `flagged`: the submission can't be graded. `error`: the grader itself failed. Neither has a score.
Status = Literal["graded", "flagged", "error"]


@dataclass(frozen=True)
class Mark:
    """What the gradebook holds for one exercise or written question."""

    id: str
    points: float
    is_written: bool
    automatic: float | None = None
    manual: float | None = None
    extra: float = 0
    comment: str = ""
    look_again: bool = False  #: The manual mark was given to an earlier attempt.
    is_shared: bool = False  #: The automatic mark is the one that a partner was given.

    @cached_property  # A class shares a few marks, which are asked a million times.
    def score(self) -> float | None:
        """None while there is no mark, which is not a mark of 0."""
        score = self.automatic if self.manual is None else self.manual
        return None if score is None else score + self.extra


@dataclass(frozen=True)
class Result:
    student: str
    assignment: str
    status: Status
    #: The gradebook's total, with manual marks and extra credit, less the late penalty. None unless `graded`.
    score: float | None = None
    max_score: float = 0
    cause: str = ""  #: Why there is no score.
    repairs: tuple[str, ...] = ()  #: What was mended or cut off, a sentence each.
    sandboxed: bool = True
    exercises: tuple[ExerciseResult, ...] = ()
    late_penalty: float = 0
    needs_manual_grade: bool = False  #: A written answer still waits for its mark.
    file: str = ""  #: The file that was graded, within the student's folder.
    marks: tuple[Mark, ...] = ()
    seconds_late: float = 0  #: Past the student's own deadline.
    slip_days: int = 0  #: How many of the student's slip days it has used.
    notes: tuple[str, ...] = ()  #: What the instructor should know about this score.
    doubts: tuple[str, ...] = ()  #: Why the score may be wrong. No sheet, table or feedback then shows it.
    excused: bool = False  #: The assignment is left out of this student's total and maximum.

    @property
    def is_sure(self) -> bool:
        """Whether there is a score that may be handed on."""
        return self.status == "graded" and not self.doubts

    @property
    def has_old_mark(self) -> bool:
        """Whether a written answer's mark was given before the answer, or its points, changed."""
        return any(mark.look_again and mark.is_written for mark in self.marks)

    @property
    def waiting(self) -> list[str]:
        """The written answers that have no mark yet."""
        return [mark.id for mark in self.marks if mark.score is None]
