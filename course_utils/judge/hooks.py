"""Calls an exercise's hooks, with one policy for those that raise.

`Wrong` is the answer's failure. Anything else is the hook's own fault, which is recorded and costs no marks.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from course_utils.diagnose import faults
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.report import Finding

T = TypeVar("T")
Subject = TypeVar("Subject")
Hook = Callable[[Attempt], Iterable[T]]


class HookFailed(Exception):
    """A hook that decides the mark raised, so there is no mark."""


def decide(name: str, hook: Hook[T] | None, attempt: Attempt, kind: type[T]) -> list[T]:
    """What a hook that decides the mark yields."""
    if hook is None:
        return []
    try:
        return list(_yielded(hook, attempt, kind))
    except Wrong:
        raise
    except Exception as error:
        raise HookFailed(faults.record(f"The hook `{name}`", hook, error)) from error


def consult(
    name: str, hook: Callable[[Subject], Iterable[T]] | None, subject: Subject, kind: type[T]
) -> list[T]:
    """What a hook that can't change the mark yields, up to its end or its failure."""
    found: list[T] = []
    if hook is None:
        return found
    try:
        found.extend(_yielded(hook, subject, kind))
    except Wrong:
        pass  # A second look at the answer can fail where the first did not. The first decides the mark.
    except Exception as error:
        faults.record(f"The hook `{name}`", hook, error)
    return found


def require(name: str, hook: Hook[Finding] | None, attempt: Attempt) -> None:
    """Any finding of this hook fails the answer."""
    if findings := decide(name, hook, attempt, Finding):
        raise Wrong(*findings, pictures=attempt.pictures())


def explanations(attempt: Attempt) -> list[Finding]:
    """The causes of wrong numbers that the lesson knows: those of its table, or else what its hook says."""
    known = consult("mistakes", _known_mistakes, attempt, Finding)
    return known or consult("explain", attempt.exercise.explain, attempt, Finding)


def _known_mistakes(attempt: Attempt) -> list[Finding]:
    if not attempt.exercise.table_for(attempt.case).rows:
        return []
    # A stray index can look like any mistake, and the judge names it more exactly.
    if check_bounds := getattr(attempt.exercise.form, "check_bounds", None):
        check_bounds(attempt)
    return attempt.known_mistakes()


def _yielded(hook: Callable[[Subject], Iterable[T]], subject: Subject, kind: type[T]) -> Iterator[T]:
    # Unchecked, a stray value would break the report later, far from the hook that made it.
    for item in hook(subject):
        if not isinstance(item, kind):
            raise TypeError(f"it gave a {type(item).__name__} in place of a {kind.__name__}")
        yield item
