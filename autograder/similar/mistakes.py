"""The mistakes that the judge found in the work of only a few students."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from autograder.gradebook.results import Result

# Unrelated answers end in these ways, so they say nothing about how one was written.
_VAGUE = {
    "placeholder", "uses-unanswered", "schedule-unchanged", "not-a-function", "not-defined", "wrong-result",
    "syntax-error", "cell-error", "raised-NameError", "raised-NotImplementedError",
    "timeout", "out-of-memory", "crash", "exit", "bad-message",
}  # fmt: skip
# Renaming and reformatting change these parts of a message.
_INCIDENTAL = re.compile(r"`\w+`|\b(?:line|cell) \d+|\b0x[0-9a-f]+", re.IGNORECASE)


@dataclass(frozen=True)
class Mistake:
    exercise: str
    messages: dict[str, str]  #: What the judge told each of those who made it.
    #: Whether enough others avoided it for it to count even where the code differs.
    stands_out: bool


def rare_mistakes(results: Sequence[Result]) -> list[Mistake]:
    """The same cause with the same particulars, such as the same wrong numbers."""
    graded = [result for result in results if result.status == "graded"]
    made: dict[tuple[str, str, str], dict[str, str]] = defaultdict(dict)
    for result in (result for result in graded if not result.doubts):  # Its files may have changed since.
        for answer in result.exercises:
            if answer.status in ("failed", "partial") and answer.findings:
                cause = answer.findings[0]
                if cause.code not in _VAGUE:
                    key = answer.id, cause.code, _INCIDENTAL.sub("", cause.message)
                    made[key][result.student] = cause.message
    size = len(graded)
    most = min(max(3, size // 50), max(2, size // 2), size - 1)
    return [
        Mistake(exercise, messages, 3 * len(messages) <= size)
        for (exercise, _, _), messages in made.items()
        if 2 <= len(messages) <= most
    ]
