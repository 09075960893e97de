"""The late policy: `[late]` in loopcraft.toml, or else nbgrader's plug-in."""

import math

from nbgrader.plugins import LateSubmissionPlugin
from nbgrader.preprocessors import AssignLatePenalties
from traitlets.config import Config

from autograder.course import CourseError
from course_utils.render.markup import plural
from course_utils.settings import Late

_DAY = 24 * 60 * 60


class Policy:
    def __init__(self, late: Late | None, config: Config) -> None:
        step = AssignLatePenalties(config=config)
        step.init_plugin()
        self._late, self._plugin = late if late and late.sets_penalty else None, step.plugin_inst
        self.slip_days = late.slip_days if late else 0

    @property
    def takes_marks(self) -> bool:
        plugin = self._plugin
        return bool(self._late) or type(plugin) is not LateSubmissionPlugin or plugin.penalty_method != "none"

    def slip(self, seconds: float, left: int) -> int:
        """Gives the slip days that work this late uses. None is wasted on work that would get 0 even so."""
        days = min(self._days(seconds), left)
        return 0 if self._is_too_late(seconds - _DAY * days) else days

    def penalty(self, student: str, score: float, points: float, seconds: float, slip: int) -> float | None:
        """Gives what work loses that came `seconds` late and has used `slip` slip days."""
        if (days := self._days(seconds) - slip) <= 0:
            return None
        penalty: float | None = score
        if not self._late:
            penalty = self._ask(student, score, seconds - _DAY * slip)
        elif not self._is_too_late(seconds - _DAY * slip):
            penalty = round(days * self._late.percent_per_day * points / 100, 6)
        return None if penalty is None else max(0, min(penalty, score))

    def _days(self, seconds: float) -> int:
        return 0 if self._late and seconds <= 60 * self._late.grace_minutes else math.ceil(seconds / _DAY)

    def _is_too_late(self, seconds: float) -> bool:
        most = self._late.zero_after_days if self._late else None
        return most is not None and seconds > _DAY * most

    def _ask(self, student: str, score: float, seconds: float) -> float | None:
        try:
            return self._plugin.late_submission_penalty(student, score, seconds)
        except Exception as error:
            raise CourseError(
                f"The late penalty's plug-in failed for {student} with {type(error).__name__}: {error}"
            ) from None

    def __str__(self) -> str:
        slip = f" Each student has {plural(self.slip_days, 'slip day')} to spend first."
        return self._rule() + (slip if self.slip_days else "")

    def _rule(self) -> str:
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
        lacks = "sets no penalty" if self.slip_days else "has no [late] table"
        return f"Late work loses nothing, as loopcraft.toml {lacks}."


def duration(seconds: float) -> str:
    """Spells a length of time, rounded up to a minute."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    counts = {"day": hours // 24, "hour": hours % 24, "minute": minutes}
    return " ".join(plural(count, unit) for unit, count in counts.items() if count)
