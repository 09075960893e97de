"""Tells whether two versions of a lesson ask the same question. docs/releases.md has the rules."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import cached_property
from typing import Any

from autograder.build.editions import Edition, bare
from autograder.build.lesson import STATEMENT
from course_utils.grading.release import Release, grade_id
from course_utils.migration import migrated

#: What the build writes into a starter from the points, the omissions and the solutions' lengths.
_GENERATED = re.compile(
    r" \([\d.]+ points?\)$|\*Written answer, .*\*$|# your code: about .*|^start\((?s:.*?)\)$", re.MULTILINE
)
_TOKEN = re.compile(r"""(?<!`)`[^`\n]+`(?!`)|\d+(?:\.\d+)?|\w+|[^\w\s.,;:?"'’“”]""")
_NUMBER = re.compile(r"\d+")
_EMPHASIS = re.compile(r"(?<![\w*])(\*\*?)(?=\w)([^*`]+)(?<=\S)\1(?![\w*])")
_DOUBLED = re.compile(r"\b([a-z]{2,})\s+\1\b")
_LONGEST_TYPO = 8  #: In words, of both texts together.
_SMALL_WORDS = {"a", "an", "the", "that", "is", "are", "of", "to", "now", "please"}


class Change(Enum):
    NONE = auto()  #: Only the later checks count.
    UNSURE = auto()  #: The better mark of the two counts.
    OTHER = auto()  #: Only the earlier checks count.


@dataclass(frozen=True, eq=False)
class Version:
    """A starter, with the checks that went with it."""

    release: Release
    settings: dict[str, Any]
    edition: Edition
    reworded: tuple[str, ...] = ()  #: Exercises that the instructor says ask what they always did.

    @cached_property
    def text(self) -> str:
        cells = (cell for cell in self.release.starter.cells if not grade_id(cell).endswith("_check"))
        return _GENERATED.sub("", "\n".join(migrated(cell.source) for cell in cells))


def statement(release: Release, key: str) -> str:
    """From an exercise's heading to its answer cell, or the cell that asks a written question."""
    cells = release.starter.cells
    end = start = cells.index(release.graded[key])
    while start and not grade_id(cells[start - 1]) and not STATEMENT.search(cells[start].source):
        start -= 1
    asking = cells[end - 1 if key in release.questions else start : end]
    return "\n".join(migrated(cell.source) for cell in asking)


def counterpart(key: str, release: Release, other: Release) -> str | None:
    """The id in `other` of this exercise or question, which may have been renamed."""
    peers, kind = other.answers if key in release.answers else other.questions, release.graded[key].cell_type
    if key in peers:
        return key

    def traits(lesson: Release, name: str) -> set[str]:
        text = _GENERATED.sub("", statement(lesson, name))
        return {text} if kind == "markdown" else {lesson.answers[name], *STATEMENT.findall(text)}

    strangers = (name for name in peers if name not in release.graded)
    return next((name for name in strangers if traits(other, name) & traits(release, key)), None)


def change(key: str, old: Version, new: Version) -> Change:
    """What has become in `new` of an exercise of `old`."""
    if not (later := counterpart(key, old.release, new.release)):
        return Change.OTHER
    if later in new.reworded:
        return Change.NONE
    stubs = old.release.graded[key].source, new.release.graded[later].source
    was = _GENERATED.sub("", f"{statement(old.release, key)}\n{stubs[0]}")
    now = _GENERATED.sub("", f"{statement(new.release, later)}\n{stubs[1]}")
    # A job has its release's settings, so the numbers that follow from those change no question.
    is_retuned = _NUMBER.sub("0", was) == _NUMBER.sub("0", now) and _changed_numbers(was, now) & (
        _changed_numbers(str(old.settings), str({name: new.settings.get(name) for name in old.settings}))
    )
    if is_retuned:
        return Change.NONE
    reads_alike = bare(stubs[0]) == bare(stubs[1]) and only_typos(was, now)
    before, after = old.edition.solutions.get(key), new.edition.solutions.get(later)
    if not before or not after or before == after:
        return Change.NONE if reads_alike else Change.UNSURE
    if not reads_alike:
        return Change.OTHER if before[0] != after[0] else Change.UNSURE
    # The same words with another solution: that was wrong, unless what the words refer to has changed. A
    # target is drawn from the checks themselves.
    is_mended = (
        was.split() == now.split()
        and "show_target(" not in was
        and only_typos(old.text, new.text)
        and new.edition.extends(old.edition)
    )
    return Change.NONE if is_mended else Change.UNSURE


def _changed_numbers(old: str, new: str) -> set[tuple[str, str]]:
    pairs = zip(_NUMBER.findall(old), _NUMBER.findall(new), strict=False)
    return {(was, now) for was, now in pairs if was != now}


def only_typos(old: str, new: str) -> bool:
    """Whether the texts differ only in spelling, punctuation and small words, and in no number or code."""
    was, now = _words(old), _words(new)
    edits = SequenceMatcher(None, was, now, autojunk=False).get_opcodes() if was != now else []
    return all(kind == "equal" or _is_typo(was[a:b], now[c:d]) for kind, a, b, c, d in edits)


def _words(text: str) -> list[str]:
    tokens = _TOKEN.findall(_EMPHASIS.sub(r"\2", _DOUBLED.sub(r"\1", text)))
    return [token if token[0] == "`" else token.lower() for token in tokens]


def _is_typo(gone: list[str], come: list[str]) -> bool:
    if len(gone) + len(come) > _LONGEST_TYPO:
        return False
    if "".join(gone).replace("`", "") == "".join(come).replace("`", ""):
        return True
    if gone and come and _is_respelled(gone[0], come[0]) and _is_typo(gone[1:], come[1:]):
        return True
    return any(
        one and one[0] in _SMALL_WORDS and _is_typo(one[1:], other)
        for one, other in ((gone, come), (come, gone))
    )


def _is_respelled(old: str, new: str) -> bool:
    is_near = sorted(old) == sorted(new) or SequenceMatcher(None, old, new).ratio() >= 0.75
    return (old + new).isalpha() and abs(len(old) - len(new)) < 2 and is_near
