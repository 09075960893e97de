"""Guessing tokens, judged in counted steps, and verifying them, judged on every way that chance can fall."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from numbers import Integral
from os.path import commonprefix
from typing import Any

import numpy as np

from course_utils.authoring import Answer, Attempt, Case, Draw, Finding, Given, Value, Wrong, case, exercise

from .records import Record

LEAST_GAIN, MOST_WASTE, ROOM = 3.5, 0.5, 7
_WORDS, _MOST_RUNS = 300, 3000
_RETURNS = (
    lambda value: (
        isinstance(value, list | tuple | np.ndarray) and all(isinstance(t, Integral) for t in value)
    ),
    "a list of tokens, which are integers",
)


@dataclass(frozen=True)
class Guessed:
    at: int  #: How many tokens were known.
    tokens: list[int]


def _guesses(answer: Answer, given: Given) -> Iterator[Guessed]:
    text, at = given["text"], given["prompt"]
    while at < len(text):
        guessed = [int(token) for token in answer(text[:at], given["most"])]
        yield Guessed(at, guessed)
        at += 1 + len(commonprefix([guessed, text[at:]]))


def _poor_guesses(given: Given, guesses: list[Guessed]) -> Iterator[Finding]:
    text, at, wrong = given["text"], given["prompt"], []
    for one in guesses:
        if len(one.tokens) > given["most"]:
            yield Finding(
                "guess-too-long", f"You guess {len(one.tokens)} tokens, and `most` is {given['most']}."
            )
        if strays := {*one.tokens} - {*text[:at]}:
            yield Finding("guess-invented", f"You guess the token {min(strays)}, which is not in `tokens`.")
        right = len(commonprefix([one.tokens, text[at:]]))
        wrong.append(min(len(one.tokens), len(text) - at) - right)
        at += 1 + right
    if at < len(text):  # An error has ended the record.
        return
    steps, count = len(guesses), len(text) - given["prompt"]
    if given["task"] == "copy" and count < LEAST_GAIN * steps:
        message = (
            f"The reply's {count} tokens take {steps} steps. That is {count / steps:.2f} tokens a step, and "
            f"{LEAST_GAIN} are wanted. Of the tokens that you guessed, {sum(wrong)} were rejected."
        )
        advice = (
            "Guess what came after the match, and prefer a long match." if sum(wrong) > 20 else "Guess more."
        )
        advice = (
            advice if any(one.tokens for one in guesses) else "You never guess. Does the end match itself?"
        )
        yield Finding("too-many-steps", message, advice=advice)
    if given["task"] == "chat" and sum(wrong) > MOST_WASTE * steps:
        message = (
            f"In {steps} steps, {sum(wrong)} guessed tokens are rejected. That is {sum(wrong) / steps:.2f} a "
            f"step, and {MOST_WASTE} are allowed."
        )
        yield Finding("rows-wasted", message, advice="A match of one or two tokens is mostly chance.")


def _texts(draw: Draw) -> Iterator[Case]:
    """Only the tokens' numbers are drawn, so an answer that keeps the budgets here keeps them in grading."""
    chance, numbers = random.Random(2).random, draw.choice(49_152, _WORDS, replace=False)
    edges = list(accumulate(1 / rank for rank in range(1, _WORDS + 1)))  # A few words are very common.
    words = numbers[np.searchsorted(edges, [chance() * edges[-1] for _ in range(300)])].tolist()
    copy = [*words[10:40], words[200], *words[41:70], *words[201:203], *words[70:110]]
    a, b = numbers[:2].tolist()
    for label, text, prompt, most, task in (
        ("a reply that copies its prompt with two changes", words[:120] + copy, 120, ROOM, "copy"),
        ("a reply that copies nothing", words, 150, ROOM, "chat"),
        ("a text that starts with one token, and repeats itself", [a, a, b] * 5 + [b] * 9, 1, 2, ""),
        ("room for one token", words[:12] * 2, 12, 1, ""),
    ):
        yield case(label=label, text=text, prompt=prompt, most=most, task=task)


_GUESSES = Record(Guessed, _poor_guesses)
guess_ahead = exercise(
    Value(lambda answer, given: _GUESSES.kept(given, _guesses(answer, given))),
    cases=_texts,
    secret_cases=_texts,
    returns=_RETURNS,
    requires=_GUESSES.first_fault,
)


@dataclass(frozen=True)
class Outcome:
    tokens: list[int]
    chance: float


class _Unlikely(BaseException):
    pass


class _Picks:
    """Makes the picks of `path` and then the first that is possible, and lists the paths not taken."""

    def __init__(self, path: tuple[int, ...]) -> None:
        self.path, self.made, self.chance, self.others = path, 0, 1.0, list[tuple[int, ...]]()

    def pick(self, weights: Any) -> int:
        weights = np.asarray(weights, "float64")
        if weights.ndim != 1 or not 0 < weights.sum() < np.inf or weights.min() < -1e-9:
            message = (
                f"`pick` is given {weights.round(3).tolist()}, and needs a row of weights, some above 0."
            )
            raise Wrong(Finding("bad-weights", message))
        shares = weights / weights.sum()
        if self.made == len(self.path):
            # An answer may draw again until it likes the result, so paths of next to no chance are dropped.
            if not (likely := np.flatnonzero(self.chance * shares > 1e-7).tolist()):
                raise _Unlikely
            first, *rest = likely
            self.others += [(*self.path, other) for other in rest]
            self.path += (first,)
        index, self.made = self.path[self.made], self.made + 1
        self.chance *= shares[index]
        return index


def _outcomes(answer: Answer, given: Given) -> Iterator[Outcome]:
    def options(n: int) -> tuple[np.ndarray, np.ndarray]:
        if not 0 <= n <= len(given["guessed"]):
            message = f"You ask for `options({n})`, and only {len(given['guessed'])} tokens were guessed."
            raise Wrong(Finding("no-such-row", message))
        return np.array(given["tokens"][n]), np.array(given["chances"][n])

    paths, found = [()], Counter[tuple[int, ...]]()
    for _ in range(_MOST_RUNS):
        picks = _Picks(paths.pop())
        with suppress(_Unlikely):
            result = tuple(map(int, answer(list(given["guessed"]), options, picks.pick)))
            found[result] += picks.chance
        if not (paths := paths + picks.others):
            yield from (Outcome(list(tokens), float(chance)) for tokens, chance in found.items())
            return
    message = f"Your calls of `pick` can fall in over {_MOST_RUNS:,} ways, which are too many to follow."
    raise Wrong(Finding("too-many-picks", message, advice="One or two picks for each token are enough."))


def _biases(given: Given, outcomes: list[Outcome]) -> Iterator[Finding]:
    guessed = given["guessed"]
    for tokens in (outcome.tokens for outcome in outcomes):
        if not tokens:
            yield Finding(
                "no-token", "You can return no token.", advice="Even a wrong guess gains one token."
            )
        if tokens[:-1] != guessed[: len(tokens) - 1]:
            message = f"You can return {tokens}, which goes on after it has parted from the guess."
            yield Finding(
                "goes-on", message, advice="The later options hold only if the guess was right so far."
            )
    for n, (tokens, chances) in enumerate(zip(given["tokens"], given["chances"], strict=True)):
        wanted, found = dict(zip(tokens, chances, strict=True)), Counter[int]()
        for outcome in outcomes:
            found.update(dict.fromkeys(outcome.tokens[n : n + 1], outcome.chance))
        for token in sorted(found.keys() | wanted.keys(), key=lambda token: token not in guessed[n : n + 1]):
            share, right = found[token] / (found.total() or 1), wanted.get(token, 0)
            if found.total() > 1e-3 and abs(share - right) > 1e-3:
                is_twice = token in guessed[n : n + 1] and abs(share - right * (2 - right)) < 1e-3
                message = f"Your `result[{n}]` is {token} with a chance of {share:.3f}, and not {right:.3f}."
                advice = "Leave all chance to `pick`, which gives an index into the options, and not a token."
                if is_twice:
                    advice = "A guess that was rejected gets a second chance in your next draw."
                elif n:
                    advice = f"After the guessed tokens that you keep, draw this one from `options({n})`."
                yield Finding("biased", message, advice=advice)
    for tokens in (outcome.tokens for outcome in outcomes):
        if tokens == guessed[: len(tokens)]:
            message = f"You can stop at {tokens}, though that agrees with the guess."
            yield Finding(
                "stops-early", message, advice=f"`options({len(tokens)})` gives a further token for free."
            )


def _guess_case(guessed: list[int], *rows: dict[int, float]) -> Case:
    label = "sampling" if len(rows[0]) > 1 else "greedy choice"
    tokens, chances = [list(row) for row in rows], [list(row.values()) for row in rows]
    return case(label=label, guessed=guessed, tokens=tokens, chances=chances)


def _random_rows(draw: Draw) -> Iterator[Case]:
    shares = [(0.5, 0.3, 0.2), (0.6, 0.3, 0.1), (0.4, 0.35, 0.25)]
    rows = [
        dict(zip(draw.permutation(9).tolist(), draw.permutation(row).tolist(), strict=False))
        for row in shares
    ]
    yield _guess_case([int(draw.choice(list(row))) for row in rows[:-1]], *rows)


def _first_bias(attempt: Attempt) -> Iterator[Finding]:
    guessed, tokens, chances = attempt.case.given.values()
    rows = ", then ".join(str(dict(zip(*row, strict=True))) for row in zip(tokens, chances, strict=True))
    for fault in _OUTCOMES.first_fault(attempt):
        yield replace(fault, message=f"The guess is {guessed}, and the options are {rows}. {fault.message}")


_OUTCOMES = Record(Outcome, _biases)


@exercise(
    Value(lambda answer, given: _OUTCOMES.kept(given, _outcomes(answer, given))),
    returns=_RETURNS,
    requires=_first_bias,
)
def verify_guess(draw: Draw) -> Iterator[Case]:
    yield _guess_case([5], {7: 1.0}, {3: 1.0})
    yield _guess_case([5], {5: 1.0}, {3: 1.0})
    yield _guess_case([5, 6, 7], {5: 1.0}, {8: 1.0}, {7: 1.0}, {3: 1.0})
    yield _guess_case([4, 4, 6, 7, 8, 9, 4], *({token: 1.0} for token in (4, 4, 6, 7, 8, 9, 4, 4)))
    yield _guess_case([5], {5: 0.6, 7: 0.4}, {3: 0.5, 5: 0.5})
    yield _guess_case([5], {8: 0.7, 5: 0.2, 7: 0.1}, {3: 1.0})
    yield _guess_case([5], {8: 0.7, 7: 0.3}, {3: 1.0})
    yield from _random_rows(draw)
