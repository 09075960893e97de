"""What a lesson's answers.py lists: other right answers, and wrong ones, for `loopcraft verify`."""

import sys
import textwrap
from dataclasses import dataclass

Edit = tuple[str, str]  #: Text that the solution holds, and what replaces it.


@dataclass(frozen=True)
class Sample:
    exercise: str
    changes: tuple[str | Edit, ...]
    is_right: bool
    line: int
    code: str = ""
    says: tuple[str, ...] = ()
    score: float | None = None

    def source(self, solution: str) -> str:
        """Raises `LookupError` for an edit that does not fit."""
        for change in self.changes:
            if isinstance(change, str):
                solution = textwrap.dedent(change).strip()
            elif change[0] in solution:
                solution = solution.replace(*change)
            else:
                raise LookupError(f"the solution of `{self.exercise}` has no {change[0]!r}")
        return solution


def right(exercise: str, *changes: str | Edit) -> Sample:
    """An answer that must get full marks: the source of its cell, or edits of the solution's."""
    return Sample(exercise, changes, True, sys._getframe(1).f_lineno)


def wrong(
    exercise: str,
    *changes: str | Edit,
    code: str = "",
    says: str | tuple[str, ...] = (),
    score: float | None = None,
) -> Sample:
    """An answer that must lose marks. Its first finding must have this `code`, its report must hold each text
    of `says`, and it must get this `score` of the points that lesson.md gives."""
    texts = (says,) if isinstance(says, str) else tuple(says)
    return Sample(exercise, changes, False, sys._getframe(1).f_lineno, code, texts, score)
