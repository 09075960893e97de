"""How much every two answers to one exercise have in common, and how much that says."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autograder.build.assignment import Lesson
from autograder.similar import phrases
from autograder.similar.phrases import Passage, Phrase

#: A phrase counts in full while no more students than this have it, and for less and less after that.
RING = 10
_TAUGHT = 0.25  # The weight of a phrase that the lesson's own code has.
_EXAMPLE = 25  # A statement of the lesson's with so many phrases is not written again by chance.
_GROUPS_AT_ONCE = 256


@dataclass(frozen=True)
class Text:
    source: str
    passages: list[Passage]
    own: Counter[Phrase]  #: Without the starter's phrases.

    def lines_shared_with(self, other: "Text", least: float) -> set[int]:
        """Gives the lines of each passage that has more than `least` of its phrases in the other."""
        shared = self.own & other.own
        return {
            line
            for passage in self.passages
            if sum(phrase in shared for phrase in passage.phrases) > least * len(passage.phrases)
            for line in passage.lines
        }


@dataclass(frozen=True)
class Overlap:
    """Tables with a row for each of a few answers, and a column for every answer."""

    shared: np.ndarray  #: The number of phrases that both have.
    share: np.ndarray  #: Of the shorter answer's phrases. Adding statements to a copy does not lower it.
    weight: np.ndarray  #: The shared phrases, with less for those that the lesson teaches.
    evidence: np.ndarray  #: Likewise, and between students with less for those that many have.
    #: The shared phrases that the published answer lacks, with less if many have them.
    unpublished: np.ndarray
    unusual: np.ndarray  #: Of those, the ones that the lesson lacks too.


@dataclass(frozen=True)
class Answers:
    """All the answers to one exercise. The one numbered 0 is the published answer."""

    texts: list[Text]
    sizes: np.ndarray  #: The number of phrases in each.
    #: Phrases that the same two or more answers have are one group. These are each group's answers.
    holders: list[np.ndarray]
    groups: list[list[int]]  #: The groups that each answer has.
    worth: np.ndarray  #: What a group adds to `shared`, `weight`, `evidence`, `unpublished` and `unusual`.

    def overlap(self, rows: np.ndarray) -> Overlap:
        """Compares the answers numbered `rows` with all. The whole table would take too much memory."""
        tables = np.zeros((len(self.worth), len(rows), len(self.texts)), np.float32)
        groups = sorted({group for row in rows for group in self.groups[row]})
        for start in range(0, len(groups), _GROUPS_AT_ONCE):
            some = groups[start : start + _GROUPS_AT_ONCE]
            has = np.zeros((len(some), len(self.texts)), np.float32)
            for at, group in enumerate(some):
                has[at, self.holders[group]] = 1
            tables += (has[:, rows].T * self.worth[:, None, some]) @ has
        shared, weight, evidence, unpublished, unusual = tables
        # However many have the published answer's phrases, each may have taken them from there.
        evidence[rows == 0], evidence[:, 0] = weight[rows == 0], weight[:, 0]
        shorter = np.minimum.outer(self.sizes[rows], self.sizes)
        return Overlap(shared, shared / np.maximum(shorter, 1), weight, evidence, unpublished, unusual)


class Comparer:
    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        stubs = {name: lesson.graded[name].source for name in lesson.answers}
        self._stubs = {name: phrases.count(phrases.of_code(stub)) for name, stub in stubs.items()}

    @cached_property
    def _code(self) -> Counter[Phrase]:
        cells = (cell for cell in self.lesson.starter.cells if cell.cell_type == "code")
        return phrases.count(passage for cell in cells for passage in phrases.of_code(cell.source))

    @cached_property
    def _examples(self) -> list[Counter[Phrase]]:
        cells = (cell for cell in self.lesson.starter.cells if cell.cell_type == "code")
        statements = (text for cell in cells for text in phrases.top_level(cell.source))
        counts = (phrases.count(phrases.of_code(text)) for text in statements)
        return [example for example in counts if example.total() >= _EXAMPLE]

    @cached_property
    def _prose(self) -> Counter[Phrase]:
        cells = self.lesson.starter.cells
        return phrases.count(passage for cell in cells for passage in phrases.of_prose(cell.source))

    def read(self, exercise: str, sources: Sequence[str]) -> Answers:
        """Reads all the answers to one exercise. The first of `sources` is the published answer."""
        read = {source: self._text(exercise, source) for source in set(sources)}
        texts = [read[source] for source in sources]
        holders: dict[tuple[Phrase, int], list[int]] = defaultdict(list)
        for row, text in enumerate(texts):
            for phrase, times in text.own.items():
                for repeat in range(times):
                    holders[phrase, repeat].append(row)
        alike = Counter(
            (tuple(rows), phrase in self._code) for (phrase, _), rows in holders.items() if len(rows) > 1
        )
        groups: list[list[int]] = [[] for _ in texts]
        for group, (rows, _) in enumerate(alike):
            for row in rows:
                groups[row].append(group)
        counts = np.array(list(alike.values()), np.float32)
        taught = np.array([is_taught for _, is_taught in alike], bool)
        published = np.array([rows[0] == 0 for rows, _ in alike], bool)
        weights = np.where(taught, counts * _TAUGHT, counts)
        rarity = _rarity(np.array([len(rows) for rows, _ in alike], np.float32) - published, len(texts) - 1)
        departures = counts * rarity * ~published
        return Answers(
            texts,
            np.array([text.own.total() for text in texts], np.float32),
            [np.array(rows, np.int32) for rows, _ in alike],
            groups,
            np.array([counts, weights, weights * rarity, departures, departures * ~taught]),
        )

    def _text(self, exercise: str, source: str) -> Text:
        if exercise not in self.lesson.answers:
            passages = phrases.of_prose(source)
            return Text(source, passages, Counter(phrases.count(passages).keys() - self._prose.keys()))
        passages = phrases.of_code(source)
        written, given = phrases.count(passages), self._stubs[exercise]
        for example in self._examples:
            if example.keys() <= written.keys() and example <= written:  # Pasted into the answer.
                given = given | example
        return Text(source, passages, written - given)


def _rarity(holders: np.ndarray, students: int) -> np.ndarray:
    # Five who agree may be a ring even if they are the whole class.
    everyone = (holders > 5) & (holders > 0.8 * students)
    return ~everyone * (RING / np.maximum(holders, RING))
