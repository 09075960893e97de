"""Looks for a smaller case on which an answer fails in the same way, since that is easier to understand."""

from collections.abc import Callable, Iterable

from course_utils.judge.attempt import Wrong
from course_utils.judge.cases import Case

_MOST_TRIES = 300
#: These failures are slow to repeat, or leave no process to ask.
_COSTLY = {"timeout", "out-of-memory", "crash", "exit", "bad-message"}


def shrunk(
    case: Case, wrong: Wrong, smaller: Callable[[Case], Iterable[Case]], trial: Callable[[Case], object]
) -> tuple[Case, Wrong]:
    """Moves to the first of `smaller(case)` whose `trial` fails with the same code, until none does."""
    if not wrong.findings or _is_costly(wrong) or (wrong.failure and wrong.failure.unanswered):
        return case, wrong
    candidates = iter(smaller(case))
    for _ in range(_MOST_TRIES):
        if (candidate := next(candidates, None)) is None:
            break
        try:
            trial(candidate)
        except Wrong as again:
            if _is_costly(again):
                break
            if again.findings and again.findings[0].code == wrong.findings[0].code:
                case, wrong, candidates = candidate, again, iter(smaller(candidate))
    return case, wrong


def _is_costly(wrong: Wrong) -> bool:
    return any(finding.code in _COSTLY for finding in wrong.findings)
