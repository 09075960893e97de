"""An exercise's known mistakes, and the search for those that give exactly what an answer gave."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

import numpy as np

from course_utils.diagnose import faults
from course_utils.diagnose.numbers import alike
from course_utils.report import Finding

#: The most combinations of three or more mistakes that are tried, since their number grows so fast.
_MOST_COMBINATIONS = 200


@dataclass(frozen=True, eq=False)
class Mistake:
    """A wrong way to compute something, with what a student who took it is told."""

    code: str
    #: In a table this is a sentence. In a `Layer` it follows the layer's name: "uses its kernel flipped".
    message: str
    compute: Any = None  #: Stands in for the whole computation. In a table it may be the result itself.
    advice: str = ""
    steps: Mapping[str, Any] = field(default_factory=dict)  #: Or else, these replace the steps so named.


@dataclass(eq=False)
class MistakeTable:
    """`steps` is the right computation, with a keyword argument for each step that a mistake can replace.

    Up to `at_once` mistakes are tried together, each in steps of its own. List the commonest first.
    `fits(found, supposed)` says whether an answer's result is the one that a mistake would give.
    """

    steps: Callable[..., Any] | None = None
    at_once: int = 1
    fits: Callable[[Any, Any], object] = alike
    rows: list[Mistake] = field(default_factory=list)

    def add(self, code: str, message: str, advice: str, result: Any = None, /, **steps: Any) -> None:
        """Adds a mistake that gives `result`, which may be a function, or one that replaces these steps."""
        if (result is None) == (not steps):
            raise TypeError("A mistake needs either a wrong result, or steps to replace.")
        if steps and not self.steps:
            raise TypeError(f"A mistake replaces the step `{min(steps)}`, but no `steps` were given.")
        for name in steps:
            try:
                inspect.signature(self.steps).bind_partial(**{name: None})  # type: ignore[arg-type]
            except TypeError:
                raise TypeError(
                    f"A mistake replaces the step `{name}`, which `steps` does not have."
                ) from None
        self.rows.append(Mistake(code, message, result, advice, steps))

    def mistakes(self, code: str, advice: str = "") -> Callable[..., None]:
        """Gives `slip(message, result)` or `slip(message, step=...)`, for mistakes with one advice."""
        return lambda message, result=None, /, **steps: self.add(code, message, advice, result, **steps)

    def matching(self, found: Any, /, *inputs: Any, **given: Any) -> list[Finding]:
        """The findings of the fewest mistakes with which these arguments give `found`."""
        right = self.result((), *inputs, **given) if self.steps else None
        if right is not None and alike(found, right):
            return []  # Two mistakes may cancel, and must not be blamed on numbers that are right.
        telling = []
        for mistake in self.rows:
            supposed = self.result([mistake], *inputs, **given)
            if supposed is None or (right is not None and alike(supposed, right)):
                continue
            if self.fits(found, supposed):
                return _findings([mistake])
            telling += [mistake] * bool(mistake.steps)
        for count in range(2, self.at_once + 1):
            for chosen in _together(telling, count):
                supposed = self.result(chosen, *inputs, **given)
                if supposed is not None and self.fits(found, supposed):
                    return _findings(chosen)
        return []

    def result(self, chosen: Sequence[Mistake], /, *inputs: Any, **given: Any) -> Any:
        """What comes of making these mistakes, or None if they can't be made with these arguments."""
        compute = chosen[0].compute if chosen and not chosen[0].steps else self.steps
        replaced = {name: step for mistake in chosen for name, step in mistake.steps.items()}
        if not callable(compute):
            return compute
        return tried(_subject(chosen), compute, *inputs, **given | replaced)


def _subject(chosen: Sequence[Mistake]) -> str:
    if not chosen:
        return "The function `steps`, which is called with the reference's arguments,"
    return "The mistake " + ", with ".join(f'"{mistake.message}"' for mistake in chosen)


def tried(subject: str, compute: Callable[..., Any], /, *inputs: Any, **given: Any) -> Any:
    """Calls a mistake's computation. If that raises, it gives None, and a lesson's own fault is recorded."""
    try:
        with np.errstate(all="ignore"):
            return compute(*inputs, **given)
    except Exception as error:
        # Not every mistake can be made with every shape, so an operation may refuse its operands.
        last = traceback.extract_tb(error.__traceback__)[-1]
        is_authors = faults.is_authors(last.filename) and (last.line or "").startswith("raise ")
        if is_authors or not isinstance(error, RuntimeError | IndexError | ValueError):
            faults.record(subject, compute, error)
        return None


def _together(mistakes: Sequence[Mistake], count: int) -> Iterator[tuple[Mistake, ...]]:
    """Each set of `count` mistakes in different steps. Beyond pairs, only each step's commonest take part."""
    by_steps: dict[frozenset[str], list[Mistake]] = {}
    for mistake in mistakes:
        by_steps.setdefault(frozenset(mistake.steps), []).append(mistake)

    def among(first: int) -> list[tuple[Mistake, ...]]:
        apart = (
            keys for keys in combinations(by_steps, count) if len(set().union(*keys)) == sum(map(len, keys))
        )
        return [chosen for keys in apart for chosen in product(*(by_steps[key][:first] for key in keys))]

    first = len(mistakes) if count == 2 else 2
    while first < len(mistakes) and len(among(first + 1)) <= _MOST_COMBINATIONS:
        first += 1
    yield from sorted(
        (tuple(sorted(chosen, key=mistakes.index)) for chosen in among(first)),
        key=lambda chosen: list(map(mistakes.index, chosen)),
    )


def _findings(chosen: Sequence[Mistake]) -> list[Finding]:
    return list(dict.fromkeys(Finding(one.code, one.message, advice=one.advice) for one in chosen))
