"""How each answer stands by the gradebook's mark. The judge's word counts only where that mark agrees."""

from dataclasses import dataclass

from autograder.gradebook.results import ExerciseResult, Mark, Result
from course_utils.report import Finding

#: What the formgrader's box shows for a blank answer. No marker wrote it.
_NO_RESPONSE = "No response."

WORDS = {
    "passed": "passed",
    "partial": "partly right",
    "numbers": "right numbers only",
    "failed": "wrong",
    "unanswered": "not answered",
    "error": "no mark",
    "waiting": "waiting to be marked",
}


@dataclass(frozen=True)
class Answer:
    mark: Mark
    judged: ExerciseResult | None

    @property
    def given(self) -> float | None:
        """The mark without extra credit, which makes no answer more right."""
        return self.mark.automatic if self.mark.manual is None else self.mark.manual

    @property
    def is_judges(self) -> bool:
        """Whether the mark is still the one that the judge gave."""
        judged = self.judged if self.judged and self.judged.status != "error" else None
        return bool(judged and (self.given, self.mark.points) == (judged.score, judged.points))

    @property
    def outcome(self) -> str:
        """A key of `WORDS`."""
        if self.given is None:
            return "waiting" if self.mark.is_written else "error"
        if self.judged and self.is_judges:
            return "numbers" if self.judged.status == "partial" and not self.given else self.judged.status
        if self.given > 0:
            return "passed" if self.given >= self.mark.points else "partial"
        is_unanswered = self.mark.is_written and self.mark.automatic == 0 and not self.mark.is_shared
        return "unanswered" if is_unanswered else "failed"

    @property
    def is_blank(self) -> bool:
        return self.mark.comment == _NO_RESPONSE and not self.mark.automatic

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The judge's findings, of which none are left once a marker has given full marks."""
        is_overruled = self.outcome == "passed" and not self.is_judges
        return self.judged.findings if self.judged and not is_overruled else ()

    @property
    def comment(self) -> str:
        return "" if self.is_blank or self.mark.comment.isspace() else self.mark.comment


def answers(result: Result) -> dict[str, Answer]:
    """Gives the answers by id. An exercise that the gradebook no longer has is left out."""
    judged = {exercise.id: exercise for exercise in result.exercises}
    marks = result.marks or (
        Mark(e.id, e.points, False, None if e.status == "error" else e.score) for e in result.exercises
    )
    return {mark.id: Answer(mark, judged.get(mark.id)) for mark in marks}
