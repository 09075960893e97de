"""Draws a quiz's forms from the lessons' kinds of question, and proves that a kind is fit to be drawn."""

import hashlib
import re
import runpy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from autograder.build import checks
from autograder.course import QUESTIONS_FILE, Course, CourseError, suggest
from course_utils import exercises, lessons
from course_utils.authoring.questions import WIDTH, Kind, Question
from course_utils.judge.cases import Draw

LETTERS = "ABCDEF"
#: After so many draws in a row that can't be used, a kind is taken to have no more to give.
_TRIES = 60
#: `verify` draws so many questions of each kind, and a quiz needs at least so many that differ.
_SAMPLE, _FEWEST = 12, 6
_MOST_LINES = 45
#: So many questions are looked at for one whose key can take a rank that is due.
_CANDIDATES = 4
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Choice:
    text: str
    cause: str = ""  #: Why it is wrong. The right one has none.


@dataclass(frozen=True)
class Item:
    """One question of one form. Its texts are Markdown, and with no choices it is answered in writing."""

    kind: str
    text: str
    answer: str
    choices: tuple[Choice, ...] = ()

    @property
    def letter(self) -> str:
        return next((LETTERS[n] for n, choice in enumerate(self.choices) if choice.text == self.answer), "")


@dataclass(frozen=True)
class Form:
    name: str
    items: tuple[Item, ...]
    person: str = ""  #: The student's name, on a page that was made for one student.


@dataclass
class Deck:
    """Deals one kind's questions. None comes twice until the kind has no new ones."""

    name: str
    kind: Kind
    path: Path
    draw: Draw
    dealt: dict[object, Question] = field(default_factory=dict)
    is_spent: bool = False
    #: How often the key has had so many choices below it.
    ranks: Counter[int] = field(default_factory=Counter)

    def _fresh(self) -> Iterator[Question]:
        assert self.kind.make
        for _ in range(_TRIES):
            with checks.blaming(self.path):
                made = self.kind.make(self.draw)
            if not isinstance(made, Question | None):
                raise self.fault(f"gives a {type(made).__name__}, where `ask(...)` or `which(...)` belongs")
            is_fit = made and (made.wrong is None or len(made.wrong) >= self.kind.choices - 1)
            if made and is_fit and (made.text, made.answer) not in self.dealt:
                yield made

    def _new(self) -> Question | None:
        found = []
        for made in islice(self._fresh(), _CANDIDATES):
            found.append((excess := self._excess(made), made))
            if not excess:
                break
        if found:
            made = min(found, key=lambda one: one[0])[1]
            return self.dealt.setdefault((made.text, made.answer), made)
        if not self.dealt:
            raise self.fault(
                f"gave no question with one right choice and {self.kind.choices - 1} that are wrong and "
                f"differ, in {_TRIES} draws. Give it more mistakes, or fewer `choices`"
            )
        return None

    def _possible_ranks(self, made: Question) -> list[int]:
        """Gives each number of choices that can be offered below the key. Unordered choices give none."""
        lower, higher = _around(made)
        most = self.kind.choices - 1
        return [below for below in range(most + 1) if most - len(higher) <= below <= len(lower)]

    def _excess(self, made: Question) -> int:
        """Says how much more often than the rarest rank this key's best rank has been dealt."""
        rarest = min(self.ranks[below] for below in range(self.kind.choices))
        return min((self.ranks[below] - rarest for below in self._possible_ranks(made)), default=0)

    def deal(self) -> Item:
        made = None if self.is_spent else self._new()
        self.is_spent = not made
        made = made or self.draw.pick(self.dealt.values())
        if made.wrong is None:
            return Item(self.name, made.text, made.answer)
        count = self.kind.choices - 1
        if ranks := self._possible_ranks(made):
            # The key takes the rank that it has had least often, so that no rank is a good guess.
            below = min(self.draw.picks(ranks, len(ranks)), key=self.ranks.__getitem__)
            self.ranks[below] += 1
            lower, higher = _around(made)
            offered = self.draw.picks(lower, below) + self.draw.picks(higher, count - below)
        else:
            offered = self.draw.picks(made.wrong, count)
        choices = [Choice(made.answer), *(Choice(text, made.wrong[text]) for text in offered)]
        return Item(self.name, made.text, made.answer, tuple(self.draw.picks(choices, len(choices))))

    def fault(self, words: str) -> CourseError:
        return CourseError(f"{self.path}: the kind `{self.name.rpartition('/')[2]}` {words}.")


def _around(made: Question) -> tuple[list[str], list[str]]:
    """Gives the wrong choices below the key and those above, if they differ from it in numbers alone."""
    wrong = list(made.wrong or ())
    numbers = {text: [float(one) for one in _NUMBER.findall(text)] for text in (made.answer, *wrong)}
    if len({_NUMBER.sub("0", text) for text in numbers}) > 1:
        return [], []
    lower = [text for text in wrong if numbers[text] < numbers[made.answer]]
    return lower, [text for text in wrong if text not in lower]


def questions_file(course: Course, name: str) -> Path | None:
    """Finds the lesson's kinds. A course's copy of one of the kit's lessons may lack them."""
    folders = filter(None, (course.solutions / name, lessons.stock().get(name)))
    return next((path for folder in folders if (path := folder / QUESTIONS_FILE).is_file()), None)


def decks_of(course: Course, name: str, seed: object) -> list[Deck]:
    if not (path := questions_file(course, name)):
        raise CourseError(
            f"The lesson {name} has no kinds of question. Define some in "
            f"{course.solutions / name / QUESTIONS_FILE}, as docs/quizzes.md shows."
        )
    lessons.files[str(path)] = f"{name}/{QUESTIONS_FILE}"
    with lessons.using(path.parent), checks.blaming(path):
        has_checks = lessons.has_part(path.parent, "checks")
        known = exercises.declared_in(name, path.parent, course.settings) if has_checks else {}
        module = f"{lessons.PREFIX}{lessons.package_name(name)}.{path.stem}"  # So `.checks` can be imported.
        found = runpy.run_path(str(path), run_name=module)
    decks = []
    for key, kind in found.items():
        if isinstance(kind, Kind) and kind.make and kind.needs not in course.settings.omit:
            # The digest keeps what students see of a quiz from saying anything about grading's secret cases.
            own = hashlib.sha256(repr(("quiz", seed, name, key)).encode()).digest()
            decks.append(Deck(f"{name}/{key}", kind, path, Draw(np.random.PCG64(list(own)))))
            if kind.needs and kind.needs not in known:
                raise decks[-1].fault(
                    f"needs {kind.needs!r}, which is no exercise.{suggest(kind.needs, known)}"
                )
    return decks


def draw_forms(course: Course, names: Sequence[str], count: int, seed: int) -> list[Form]:
    """Each form has one question of each kind. Asking for more forms leaves the first ones as they were."""
    # With the names in the seed, an exam on several lessons does not repeat their own quizzes.
    decks = [deck for name in names for deck in decks_of(course, name, (seed, *names))]
    if not decks:
        raise CourseError(f"{', '.join(names)}: no kind of question is defined, or all are omitted.")
    forms: dict[object, Form] = {}
    while len(forms) < count:
        for _ in range(_TRIES * 10):
            items = tuple(deck.deal() for deck in decks)
            if (gist := tuple((item.text, item.answer) for item in items)) not in forms:
                forms[gist] = Form(str(len(forms) + 1), items)
                break
        else:
            raise CourseError(
                f"These kinds of question make only about {len(forms):,} different forms. Ask for fewer, "
                "name another lesson too, or let the kinds draw from more numbers."
            )
    return list(forms.values())


def objections(course: Course, name: str) -> Iterator[str]:
    """Says what keeps each of the lesson's kinds from being fit for a quiz."""
    for deck, twin in zip(decks_of(course, name, 0), decks_of(course, name, 0), strict=True):
        try:
            yield from (deck.fault(words).message for words in _flaws(deck, twin))
        except CourseError as error:
            yield error.message


def _flaws(deck: Deck, twin: Deck) -> Iterator[str]:
    items = [deck.deal() for _ in range(_SAMPLE)]
    texts = [text for item in items for text in (item.text, *(choice.text for choice in item.choices))]
    code = [line for text in texts for block in text.split("```")[1::2] for line in block.splitlines()]
    if items[:3] != [twin.deal() for _ in range(3)]:
        yield "gives other questions from the same seed. Take all that is random from `draw`"
    if len(deck.dealt) < _FEWEST:
        yield f"needs {_FEWEST} different questions, and has {len(deck.dealt)}"
    if len({item.answer for item in items}) < 2:
        yield "always has the same answer. Compute the key from what is drawn"
    if len({len(item.choices) for item in items}) > 1:
        yield "has choices in some of its questions, and none in others"
    if any(not one.cause.strip() for item in items for one in item.choices if one.text != item.answer):
        yield "offers a wrong choice with no cause"
    if any(len(line) > WIDTH for line in code):
        yield f"has a line of code of over {WIDTH} characters, which can't be printed"
    if any(text.count("\n") > _MOST_LINES for text in texts):
        yield f"has a text of over {_MOST_LINES} lines"
