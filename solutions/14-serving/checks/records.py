"""An answer that has a state is driven in its own process, and the judge audits a record of what it did."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from course_utils.authoring import Attempt, Finding, Given, Wrong

T = TypeVar("T")
Audit = Callable[[Given, list[T]], Iterator[Finding]]


class Record:
    """A list of one dataclass, and the audit that yields what is wrong in it, earliest first."""

    def __init__(self, kind: type[T], audit: Audit[T]) -> None:
        self._list, self._audit = TypeAdapter(list[kind]), audit

    def kept(self, given: Given, entries: Iterable[Any]) -> list[Any]:
        """Gives the entries as plain data. An error that follows from an earlier fault gives way to it."""
        seen: list[Any] = []
        try:
            seen.extend(entries)
        except Exception:
            if not any(self._audit(given, seen)):
                raise
        return self._list.dump_python(seen, mode="json", warnings=False, fallback=int)

    def read(self, data: Any) -> list[Any]:
        try:
            return self._list.validate_python(data)
        except ValidationError:
            raise Wrong(
                Finding("wrong-result", "Pages, positions and tokens must all be integers.")
            ) from None

    def first_fault(self, attempt: Attempt) -> Iterator[Finding]:
        if fault := next(self._audit(attempt.case.given, self.read(attempt.artefact.value)), None):
            yield fault

    def until_the_fault(self, given: Given, data: Any) -> list[Any]:
        seen = self.read(data)
        return next((seen[:n] for n in range(1, len(seen)) if any(self._audit(given, seen[:n]))), seen)
