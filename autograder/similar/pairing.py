"""Decides which answers are alike enough to show. docs/similar.md gives the rules and their error rates."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from autograder.gradebook.results import Result
from autograder.similar.answers import Classwork
from autograder.similar.overlap import RING, Answers, Comparer, Overlap, Text

# Unrelated answers end in these ways, so they say nothing about how one was written.
_VAGUE = {
    "placeholder", "uses-unanswered", "schedule-unchanged", "not-a-function", "not-defined", "wrong-result",
    "syntax-error", "cell-error", "raised-NameError", "raised-NotImplementedError",
    "timeout", "out-of-memory", "crash", "exit", "bad-message",
}  # fmt: skip
# Renaming and reformatting change these parts of a message.
_INCIDENTAL = re.compile(r"`\w+`|\b(?:line|cell) \d+|\b0x[0-9a-f]+", re.IGNORECASE)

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

_ROWS_AT_ONCE = 64  # So many students are compared with the class at a time, which bounds the memory.


@dataclass(frozen=True)
class RareMistake:
    exercise: str
    messages: dict[str, str]  #: What the judge told each of those who made it.
    #: Whether enough others avoided it for it to count even where the code differs.
    stands_out: bool


def rare_mistakes(results: Sequence[Result]) -> list[RareMistake]:
    """Finds the mistakes that only a few made: one cause with the same particulars, such as wrong numbers."""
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
        RareMistake(exercise, messages, 3 * len(messages) <= size)
        for (exercise, _, _), messages in made.items()
        if 2 <= len(messages) <= most
    ]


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


@dataclass(frozen=True)
class _Likeness:
    """How a few students' answers to one exercise compare with everybody's."""

    overlap: Overlap
    alike: np.ndarray
    erred: np.ndarray  #: Where the two made the same rare mistake.

    @property
    def evidence(self) -> np.ndarray:
        return (self.alike | self.erred) * self.overlap.evidence.astype(float) + _MISTAKE * self.erred


def find_pairs(work: Classwork) -> Pairing:
    """Pairs the answers that are alike. Partners who handed in joint work are not paired with each other."""
    search, pairs = _PairSearch(work), dict[tuple[int, int], Pair]()
    everyone = np.arange(1, len(work.answers) + 1)
    for start in range(0, len(everyone), _ROWS_AT_ONCE):
        pairs |= search.pairs(everyone[start : start + _ROWS_AT_ONCE])
    order = sorted(pairs, key=lambda key: (-round(pairs[key].evidence, 1), key))
    crowds = {name: count for name, count in search.crowds.items() if count}
    return Pairing([pairs[key] for key in order], crowds)


class _PairSearch:
    """Students are numbered from 1, since 0 is the published solution."""

    def __init__(self, work: Classwork) -> None:
        lesson, self.students = work.lesson, ["", *sorted(work.answers)]
        numbers = {student: number for number, student in enumerate(self.students) if number}
        everyone, comparer = [work.published, *map(work.answers.__getitem__, numbers)], Comparer(lesson)
        self.code = lesson.answers
        self.exercises: dict[str, Answers] = {
            name: comparer.read(name, [answers.get(name, "") for answers in everyone])
            for name in lesson.graded
            if name in lesson.answers or name in lesson.questions
        }
        self.crowds = dict.fromkeys(self.exercises, 0)
        self.partners = defaultdict(list)
        for one, two in work.partners:
            if one in numbers and two in numbers:
                self.partners[numbers[one]].append(numbers[two])
                self.partners[numbers[two]].append(numbers[one])
        #: By exercise and student: the rare mistake, and the numbers of all who made it.
        self.mistakes: dict[tuple[str, int], tuple[RareMistake, list[int]]] = {}
        for mistake in rare_mistakes(work.results):
            makers = [numbers[student] for student in mistake.messages if student in numbers]
            self.mistakes |= {(mistake.exercise, number): (mistake, makers) for number in makers}
        self.like_published = {name: alike[0] for name, _, alike in self._alike(np.array([0]))}

    def pairs(self, rows: np.ndarray) -> dict[tuple[int, int], Pair]:
        """In a large ring each student keeps their closest pairs, so that the list grows with the ring's
        size and not with its square."""
        found, pairs = dict(self._found(rows)), {}
        listed = np.zeros((len(rows), len(self.students)), bool)
        evidence = np.zeros(listed.shape)
        for each in found.values():
            listed |= each.alike | each.erred
            evidence += each.evidence
        for at, row in enumerate(rows.tolist()):
            listed[at, self.partners[row]] = False
            others = np.flatnonzero(listed[at, 1:]) + 1
            closest = others[np.argsort(-evidence[at, others].round(1), kind="stable")[: RING - 1]]
            for other in [*closest.tolist(), *([0] if listed[at, 0] else [])]:
                first, second = sorted((row, other)) if other else (row, 0)
                matches = list(self._matches(found, (at, other), first, second))
                pairs[first, second] = Pair(self.students[first], self.students[second] or None, matches)
        return pairs

    def _alike(self, rows: np.ndarray) -> Iterator[tuple[str, Overlap, np.ndarray]]:
        overlaps = {name: answers.overlap(rows) for name, answers in self.exercises.items()}
        throughout = _alike_throughout([(self.exercises[name], overlaps[name]) for name in self.code], rows)
        for name, overlap in overlaps.items():
            alike = _alike_code(overlap, throughout) if name in self.code else _alike_prose(overlap)
            yield name, overlap, _between_two(alike, rows)

    def _found(self, rows: np.ndarray) -> Iterator[tuple[str, _Likeness]]:
        for name, overlap, alike in self._alike(rows):
            # That both have the published answer explains why two agree, unless they depart from it alike.
            published = self.like_published[name]
            alike &= ~np.outer(published[rows], published) | (overlap.unusual >= _UNUSUAL)
            self.crowds[name] += _crowd(overlap, alike, rows, name in self.code)
            erred = np.zeros_like(alike)
            for at, row in enumerate(rows.tolist()):
                if (name, row) in self.mistakes:
                    mistake, makers = self.mistakes[name, row]
                    erred[at, makers] = mistake.stands_out | (overlap.share[at, makers] >= _EDITED)
            yield name, _Likeness(overlap, alike, _between_two(erred, rows))

    def _matches(
        self, found: dict[str, _Likeness], at: tuple[int, int], first: int, second: int
    ) -> Iterator[Match]:
        for name, each in found.items():
            if each.alike[at] or each.erred[at]:
                texts, overlap = self.exercises[name].texts, each.overlap
                share, evidence = float(overlap.share[at]), float(overlap.evidence[at])
                match = Match(name, (texts[first], texts[second]), share, evidence)
                if each.alike[at]:
                    match.reasons.append("alike code" if name in self.code else "alike wording")
                if each.erred[at]:
                    match.reasons.append("same rare mistake")
                    match.mistake = self.mistakes[name, first][0].messages[self.students[first]]
                yield match


def _is_alike(overlap: Overlap) -> np.ndarray:
    return (overlap.share >= _ALIKE) & (overlap.shared >= _SHORT)


def _alike_throughout(code: list[tuple[Answers, Overlap]], rows: np.ndarray) -> np.ndarray:
    """Honest people often agree on one answer of middling length, but seldom on most of them."""
    attempted = sum(np.outer(own.sizes[rows] >= _SHORT, own.sizes >= _SHORT) for own, _ in code)
    agreed = sum(_is_alike(overlap) for _, overlap in code)
    evidence = sum(_is_alike(overlap) * overlap.evidence for _, overlap in code)
    return np.logical_and(2 * agreed > attempted, evidence >= _TOGETHER)


def _alike_code(overlap: Overlap, throughout: np.ndarray) -> np.ndarray:
    enough = overlap.evidence >= np.where(throughout, _EACH, _ENOUGH)
    odd = (overlap.shared >= _MIDDLING) & (overlap.unpublished >= _UNPUBLISHED)
    edited = (overlap.share >= _EDITED) & (overlap.unusual >= _UNUSUAL)
    return _is_alike(overlap) & (enough | odd) | edited


def _alike_prose(overlap: Overlap) -> np.ndarray:
    return (overlap.share >= _ALIKE_PROSE) & (overlap.evidence >= _ENOUGH_PROSE)


def _between_two(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return table & (rows[:, None] != np.arange(table.shape[1]))


def _crowd(overlap: Overlap, listed: np.ndarray, rows: np.ndarray, is_code: bool) -> int:
    """Counts the answers that are too common to pair. A source that many used looks like the obvious one."""
    share, enough = (_ALIKE, _ENOUGH) if is_code else (_ALIKE_PROSE, _ENOUGH_PROSE)
    alike = _between_two((overlap.share >= share) & (overlap.weight >= enough), rows)
    return int(np.count_nonzero(alike.any(axis=1) & ~listed.any(axis=1)))
