"""Each student's total over the term, and their percent under `[term]` in loopcraft.toml."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from autograder.course import suggest
from autograder.gradebook.term import Column, Term


@dataclass(frozen=True)
class Part:
    """What one assignment is to one student's percent."""

    column: Column
    score: float | None
    maximum: float
    weight: float
    why_not: str = ""  #: Why it is left out.
    is_dropped: bool = False
    counts: float = 0  #: How much of the 100 percent it decides.

    @property
    def share(self) -> float:
        return (self.score or 0) / self.maximum

    @property
    def adds(self) -> float:
        return self.counts * self.share if self.counts else 0


@dataclass(frozen=True)
class Line:
    """One student's row of the term's table. The table, the sheet and the explanation all show this."""

    student: str
    parts: list[Part]
    held: str = ""  #: Why there is no percent.

    @classmethod
    def of(cls, term: Term, student: str) -> "Line":
        parts = [_part(term, column, student) for column in term.graded]
        counted = [part for part in parts if not part.why_not]
        if term.is_misnamed:
            return cls(student, parts, "a weight in loopcraft.toml may be misspelt")
        if unsure := [part.column.name for part in counted if part.score is None]:
            return cls(student, parts, f"there is no sure score for {' and '.join(unsure)}")
        if not counted:
            return cls(student, parts, "no assignment counts for them yet")
        weighed = {part.column.name: part for part in _weighed(term, counted)}
        return cls(student, [weighed.get(part.column.name, part) for part in parts])

    @property
    def total(self) -> float | None:
        """The plain sum, with no weight and nothing dropped."""
        if any(part.column.is_unsure(self.student) for part in self.parts):
            return None
        return sum(part.score or 0 for part in self.parts)

    @property
    def max_total(self) -> float:
        return sum(part.maximum for part in self.parts)

    @property
    def percent(self) -> float | None:
        return None if self.held else sum(part.adds for part in self.parts)


def _part(term: Term, column: Column, student: str) -> Part:
    score, top, weights = column.score(student), column.maximum(student), term.scheme.weights
    weight = weights.get(column.name, 0) if weights else top
    reasons = {
        "excused": student in column.found.excused,
        "worth no points": not top,
        "it has no weight": not weight,
        "not due yet": score is None and student not in column.results and not column.doubts(student),
    }
    return Part(column, score, top, weight, next((why for why, holds in reasons.items() if holds), ""))


def _weighed(term: Term, parts: list[Part]) -> list[Part]:
    """Drops the lowest. Their weight goes to the others that could be dropped, so a drop never costs."""
    fixed = [part for part in parts if part.column.name in term.scheme.never_drop]
    # Of two equal shares, it is better to be rid of the heavier.
    free = [part for part in parts if part.column.name not in term.scheme.never_drop]
    free.sort(key=lambda part: (round(part.share, 9), -part.weight))
    count = min(term.scheme.drop_lowest, max(len(free) - 1, 0))
    whole, of_free, of_kept = (sum(part.weight for part in some) for some in (parts, free, free[count:]))
    return [
        *(replace(part, why_not="dropped", is_dropped=True) for part in free[:count]),
        *(replace(part, counts=100 * of_free / whole * part.weight / of_kept) for part in free[count:]),
        *(replace(part, counts=100 * part.weight / whole) for part in fixed),
    ]


def about_the_weights(term: Term) -> Iterator[str]:
    """Says where the weights and the graded assignments don't match."""
    if names := ", ".join(term.unweighted):
        yield f"The percent leaves out {names}. Give each a line under [term.weights], even if it is 0."
    for name in term.awaited:
        if name not in term.names:
            close = suggest(name, term.unweighted) if term.unweighted else ""
            yield f"[term.weights] has {name!r}, and the course has no such assignment.{close}"
    if term.is_misnamed:
        yield "A weight may be misspelt, so no percent is given until each graded assignment has one."
    elif names := ", ".join(term.awaited):
        yield f"The percent is that of the work so far. These have a weight, and are not graded yet: {names}."
