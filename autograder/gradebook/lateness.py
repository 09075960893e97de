"""The late policy: `[late]` in loopcraft.toml, or else nbgrader's plug-in."""

import math

from nbgrader.plugins import LateSubmissionPlugin
from nbgrader.preprocessors import AssignLatePenalties
from traitlets.config import Config

from autograder.course import CourseError
from course_utils.settings import Late

_DAY = 24 * 60 * 60


class Policy:
    def __init__(self, late: Late | None, config: Config) -> None:
        step = AssignLatePenalties(config=config)
        step.init_plugin()
        self._late, self._plugin = late, step.plugin_inst

    @property
    def takes_marks(self) -> bool:
        plugin = self._plugin
        return bool(self._late) or type(plugin) is not LateSubmissionPlugin or plugin.penalty_method != "none"

    def penalty(self, student: str, score: float, points: float, seconds: float) -> float | None:
        if seconds <= 0:
            return None
        late = self._late
        penalty = self._own(late, score, points, seconds) if late else self._ask(student, score, seconds)
        return None if penalty is None else max(0, min(penalty, score))

    @staticmethod
    def _own(late: Late, score: float, points: float, seconds: float) -> float | None:
        if seconds <= 60 * late.grace_minutes:
            return None
        if late.zero_after_days is not None and seconds > _DAY * late.zero_after_days:
            return score
        return round(math.ceil(seconds / _DAY) * late.percent_per_day * points / 100, 6)

    def _ask(self, student: str, score: float, seconds: float) -> float | None:
        try:
            return self._plugin.late_submission_penalty(student, score, seconds)
        except Exception as error:
            raise CourseError(
                f"The late penalty's plug-in failed for {student} with {type(error).__name__}: {error}"
            ) from None

    def __str__(self) -> str:
        if late := self._late:
            parts = [f"{late.percent_per_day:g}% of the assignment's points for each day or part of one"]
            if late.grace_minutes:
                parts.append(f"nothing in the first {late.grace_minutes:g} minutes")
            if late.zero_after_days is not None:
                parts.append(f"everything after {late.zero_after_days:g} days")
            return f"Late work loses {', '.join(parts)}."
        if type(self._plugin) is not LateSubmissionPlugin:
            return f"Late work is judged by the plug-in {type(self._plugin).__name__}."
        if self._plugin.penalty_method == "zero":
            return "Late work gets 0, by nbgrader's configuration."
        return "Late work loses nothing, as loopcraft.toml has no [late] table."


def duration(seconds: float) -> str:
    """Spells a length of time, rounded up to a minute."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    counts = {"day": hours // 24, "hour": hours % 24, "minute": minutes}
    return " ".join(f"{count} {unit}{'s' * (count != 1)}" for unit, count in counts.items() if count)
