"""Which of a student's attempts counts. The first of `RULES` that applies decides."""

from dataclasses import dataclass
from datetime import datetime

from autograder.gradebook.facts import Decisions
from autograder.gradebook.when import Timing
from autograder.intake.collecting import Upload
from autograder.intake.layouts import Stamp


@dataclass(frozen=True)
class TimedAttempt:
    id: str  #: The id of the upload.
    upload: Upload
    timing: Timing
    team: str = ""

    @property
    def time(self) -> datetime | None:
        return self.timing.stamp.time

    @property
    def sent(self) -> Stamp:
        """The platform's own time. One that the instructor sets does not change the order of attempts."""
        return self.timing.overruled or self.timing.stamp

    @property
    def is_work(self) -> bool:
        return not self.upload.replaced and (not self.upload.lacks or bool(self.upload.mended))


@dataclass(frozen=True)
class Choice:
    attempt: TimedAttempt
    note: str = ""
    doubt: str = ""
    is_chosen: bool = False


def in_order(attempts: list[TimedAttempt]) -> list[TimedAttempt]:
    """Sorts the oldest first. Where no time or number tells, a group's is first, then the first collected."""
    ordered: list[TimedAttempt] = []
    for attempt in sorted(attempts, key=lambda a: (not a.upload.replaced, not a.team, a.upload.order, a.id)):
        later = (at for at, other in enumerate(ordered) if _is_known_before(attempt, other))
        ordered.insert(next(later, len(ordered)), attempt)
    return ordered


def choose(attempts: list[TimedAttempt], decisions: Decisions) -> Choice:
    """Chooses among `attempts`, which are in order."""
    return next(filter(None, (rule(attempts, decisions) for rule in RULES)))


def chosen_by_the_instructor(attempts: list[TimedAttempt], decisions: Decisions) -> Choice | None:
    upload, text = decisions.chosen or ("", "")
    if not (same := [attempt for attempt in attempts if attempt.id == upload]):
        return None
    chosen = next((attempt for attempt in same if attempt.sent.text == text), same[-1])
    note = "" if chosen is attempts[-1] else "An attempt that was chosen counts, and not the latest."
    return Choice(chosen, note, is_chosen=True)


def the_latest_with_a_notebook(attempts: list[TimedAttempt], _: Decisions) -> Choice | None:
    """A notebook that is damaged still counts, so that a person looks at it."""
    if not (works := [attempt for attempt in attempts if attempt.is_work]):
        return None
    last, note = works[-1], ""
    if lacks := attempts[-1] is not last and attempts[-1].upload.lacks:
        note = f"A later attempt {lacks}, so the one before it counts."
    elif not last.team and any(attempt.team and attempt.upload.now != last.upload.now for attempt in works):
        note = "They handed in other work than their group's, and it counts."
    if any(_are_rivals(other, last) for other in works[:-1]):
        doubt = "It is not clear which of their attempts is the latest. Choose one with `loopcraft attempt`."
        return Choice(last, note, doubt)
    return Choice(last, note)


def the_latest(attempts: list[TimedAttempt], _: Decisions) -> Choice:
    """With no notebook in any of them, the latest is flagged."""
    return Choice(max(reversed(attempts), key=lambda attempt: not attempt.upload.replaced))


RULES = (chosen_by_the_instructor, the_latest_with_a_notebook, the_latest)


def _is_known_before(one: TimedAttempt, other: TimedAttempt) -> bool:
    if one.sent.time and other.sent.time:
        return one.sent.time < other.sent.time
    ours, theirs = one.upload, other.upload
    if ours.who.kind == theirs.who.kind == "canvas" and ours.serial and theirs.serial:
        return ours.serial < theirs.serial
    return False


def _are_rivals(one: TimedAttempt, other: TimedAttempt) -> bool:
    """Says whether two attempts differ, came in one download, and nothing tells which is the later."""
    is_level = one.upload.order == other.upload.order and bool(one.team) == bool(other.team)
    return is_level and one.upload.now != other.upload.now and not _is_known_before(one, other)
