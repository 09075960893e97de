"""Decides which answers are alike enough to show. docs/similar.md gives the rules and their error rates."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from autograder.similar.answers import Classwork
from autograder.similar.mistakes import rare_mistakes
from autograder.similar.overlap import RING, Comparer, Overlap, Text

# Shares of the shorter answer.
_ALIKE = 0.92
_EDITED = 0.7
_ALIKE_PROSE = 0.5
# Numbers of shared phrases. A line of code has about fifteen.
_SHORT, _MIDDLING = 40, 55
# Amounts of evidence.
_ENOUGH, _ENOUGH_PROSE = 45, 16
_TOGETHER, _EACH = 80, 10  # For several answers that are alike.
_UNPUBLISHED = 30  # For an alike answer of middling length.
_UNUSUAL = 40  # For an edited one.
_MISTAKE = 30  # What a shared mistake adds to a pair's place in the order.


@dataclass
class Match:
    exercise: str
    texts: tuple[Text, Text]
    share: float
    evidence: float
    reasons: list[str] = field(default_factory=list)
    mistake: str = ""  #: As the judge put it to the first of the two.


@dataclass(frozen=True)
class Pair:
    student: str
    other: str | None  #: None is the published solution.
    matches: list[Match]

    @property
    def evidence(self) -> float:
        return sum(match.evidence + _MISTAKE * bool(match.mistake) for match in self.matches)


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]  #: The most evidence first.
    crowds: dict[str, int]  #: By exercise, the long answers that are in no pair as so many are like them.


def find_pairs(work: Classwork, partners: Iterable[tuple[str, str]] = ()) -> Pairing:
    """`partners` handed in joint work, and are not paired with each other."""
    lesson, students = work.lesson, sorted(work.answers)
    rows, comparer = {student: row for row, student in enumerate(students, 1)}, Comparer(lesson)
    everyone = [work.published, *(work.answers[student] for student in students)]
    overlaps = {
        name: comparer.compare(name, [answers.get(name, "") for answers in everyone])
        for name in lesson.graded
        if name in lesson.answers or name in lesson.questions
    }
    found: dict[tuple[int, int], dict[str, Match]] = defaultdict(dict)

    def note(first: int, second: int, name: str, reason: str) -> Match:
        overlap, at = overlaps[name], (first, second)
        texts = overlap.texts[first], overlap.texts[second]
        new = Match(name, texts, float(overlap.share[at]), float(overlap.evidence[at]))
        match = found[at].setdefault(name, new)
        match.reasons.append(reason)
        return match

    code = [overlaps[name] for name in lesson.answers]
    throughout, crowds = _alike_throughout(code, len(everyone)), {}
    for name, overlap in overlaps.items():
        is_code = name in lesson.answers
        listed = _alike_code(overlap, throughout) if is_code else _alike_prose(overlap)
        # That both have the published answer explains why two agree, unless they depart from it alike.
        listed &= ~np.outer(listed[0], listed[0]) | (overlap.unusual >= _UNUSUAL)
        for first, second in np.argwhere(np.triu(listed)).tolist():
            reason = "alike code" if is_code else "alike wording"
            note(*((first, second) if first else (second, 0)), name, reason)
        if crowd := _crowd(overlap, listed, is_code):
            crowds[name] = crowd

    for mistake in rare_mistakes(work.results):
        if mistake.exercise in overlaps:
            for one, two in combinations(sorted(mistake.messages.keys() & rows), 2):
                if mistake.stands_out or overlaps[mistake.exercise].share[rows[one], rows[two]] >= _EDITED:
                    match = note(rows[one], rows[two], mistake.exercise, "same rare mistake")
                    match.mistake = mistake.messages[one]

    joint = {frozenset(pair) for pair in partners}
    pairs = (
        Pair(
            students[first - 1],
            students[second - 1] if second else None,
            [matches[name] for name in overlaps if name in matches],
        )
        for (first, second), matches in sorted(found.items())
    )
    return Pairing(_closest(pair for pair in pairs if {pair.student, pair.other} not in joint), crowds)


def _is_alike(overlap: Overlap) -> np.ndarray:
    return (overlap.share >= _ALIKE) & (overlap.shared >= _SHORT)


def _alike_throughout(code: list[Overlap], size: int) -> np.ndarray:
    """Honest people often agree on one answer of middling length, but seldom on most of them."""
    agreed, attempted, evidence = np.zeros((3, size, size))
    for overlap in code:
        written = overlap.shared.diagonal() >= _SHORT
        attempted += np.outer(written, written)
        agreed += _is_alike(overlap)
        evidence += _is_alike(overlap) * overlap.evidence
    return (2 * agreed > attempted) & (evidence >= _TOGETHER)


def _alike_code(overlap: Overlap, throughout: np.ndarray) -> np.ndarray:
    enough = overlap.evidence >= np.where(throughout, _EACH, _ENOUGH)
    odd = (overlap.shared >= _MIDDLING) & (overlap.unpublished >= _UNPUBLISHED)
    edited = (overlap.share >= _EDITED) & (overlap.unusual >= _UNUSUAL)
    return _between_two(_is_alike(overlap) & (enough | odd) | edited)


def _alike_prose(overlap: Overlap) -> np.ndarray:
    return _between_two((overlap.share >= _ALIKE_PROSE) & (overlap.evidence >= _ENOUGH_PROSE))


def _between_two(table: np.ndarray) -> np.ndarray:
    return table & ~np.eye(len(table), dtype=bool)


def _crowd(overlap: Overlap, listed: np.ndarray, is_code: bool) -> int:
    """A source that much of the class used looks like the obvious answer, so it is counted, not dropped."""
    share, enough = (_ALIKE, _ENOUGH) if is_code else (_ALIKE_PROSE, _ENOUGH_PROSE)
    alike = _between_two((overlap.share >= share) & (overlap.weight >= enough))
    return int(np.count_nonzero(alike[1:].any(axis=1) & ~listed[1:].any(axis=1)))


def _closest(pairs: Iterable[Pair]) -> list[Pair]:
    """In a large ring each student keeps their closest pairs, so that the list grows with the ring's size
    and not with its square."""
    kept, seen = [], Counter[str]()
    for pair in sorted(pairs, key=lambda pair: -round(pair.evidence, 1)):
        both = [] if pair.other is None else [pair.student, pair.other]
        if not both or min(seen[student] for student in both) < RING - 1:
            kept.append(pair)
            seen.update(both)
    return kept
