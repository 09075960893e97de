"""A model and a pool for trying a server. They cost next to nothing, and they notice every misuse."""

from collections.abc import Sequence
from itertools import takewhile
from os.path import commonprefix

import numpy as np

from course_utils.authoring import Finding, Wrong

from ..helpers.pieces import Piece, pages_for
from ..helpers.requests import Request

_VOCABULARY = 1009


def _next_token(tokens: Sequence[int]) -> int:
    return hash(tuple(tokens)) % _VOCABULARY


def alone(prompt: list[int], most: int) -> list[int]:
    """Gives the reply that the toy model makes with no cache, no other user and no end token."""
    reply = [_next_token(prompt)]
    while len(reply) < most:
        reply.append(_next_token(prompt + reply))
    return reply


def toy_request(prompt: list[int], most: int, guesses: bool, ends: bool) -> Request:
    """If it guesses, it fills all the rows that it is offered, and only its first guess is right."""
    return Request(
        prompt,
        most,
        ends=range(0, _VOCABULARY, 3) if ends else (),
        guess=(lambda tokens, most: [_next_token(tokens)] + [_VOCABULARY] * (most - 1)) if guesses else None,
        verify=lambda guessed, options, pick: [options(0)[0][0], options(1)[0][0]],
    )


class ToyModel:
    """Its pages hold the tokens themselves, and its logits depend on every token that a table leads to."""

    max_rows = 64

    def __init__(self, pages: int, page_size: int) -> None:
        self.pages, self.page_size = pages, page_size
        self.slots = [[-1] * page_size for _ in range(pages)]

    def read(self, table: Sequence[int]) -> list[int]:
        return [token for page in table for token in self.slots[page]]

    def step(self, pieces: Sequence[Piece]) -> list[np.ndarray]:
        results = []
        for tokens, start, table, wanted in pieces:
            if (room := len(table) * self.page_size) < start + len(tokens):
                message = f"A piece reaches position {start + len(tokens) - 1}, and its table holds {room}."
                advice = "The reply needs pages too, so take `request.length` positions."
                raise Wrong(Finding("short-table", message, advice=advice))
            for position, token in enumerate(tokens, start):
                self.slots[table[position // self.page_size]][position % self.page_size] = token
            seen, logits = self.read(table), np.zeros((wanted, _VOCABULARY), "float32")
            for row, end in enumerate(range(start + len(tokens) - wanted, start + len(tokens))):
                logits[row, _next_token(seen[: end + 1])] = 1
            results.append(logits)
        return results


class ToyPool:
    """It finds pages to share by looking into the toy model's, which no real pool can do."""

    def __init__(self, model: ToyModel) -> None:
        self.pages, self.page_size, self._model = model.pages, model.page_size, model
        self._tables, self._published = list[list[int]](), set[int]()

    def _unheld(self) -> list[int]:
        return sorted({*range(self.pages)}.difference(*self._tables))

    def free(self) -> int:
        return len(self._unheld())

    def take(self, prompt: Sequence[int], length: int) -> tuple[list[int], int] | None:
        if length < len(prompt):
            raise Wrong(Finding("short-table", f"You take {length} positions for a prompt of {len(prompt)}."))

        def usable(table: list[int]) -> list[int]:
            written = self._model.read(list(takewhile(self._published.__contains__, table)))
            return table[: len(commonprefix([written, list(prompt[:-1])])) // self.page_size]

        shared = max(map(usable, self._tables), key=len, default=[])
        if len(table := (shared + self._unheld())[: (need := pages_for(length, self.page_size))]) < need:
            return None
        for page in table[len(shared) :]:
            self._published.discard(page)
            self._model.slots[page] = [-1] * self.page_size
        self._tables.append(list(table))
        return table, len(shared) * self.page_size

    def publish(self, tokens: Sequence[int], table: Sequence[int]) -> None:
        self._require_held(table, "publish")
        full = table[: len(tokens) // self.page_size]
        if self._model.read(full) != list(tokens[: len(full) * self.page_size]):
            advice = "After `receive`, the pages hold the first `request.fed` of `request.tokens`."
            raise Wrong(
                Finding("published-early", "You publish tokens that the model has not read.", advice=advice)
            )
        self._published.update(full)

    def release(self, table: Sequence[int]) -> None:
        self._require_held(table, "release")
        self._tables.remove(list(table))

    def _require_held(self, table: Sequence[int], method: str) -> None:
        if list(table) not in self._tables:
            message = f"You {method} the table {list(table)}, which was never taken, or has been released."
            advice = "A waiting request has no pages yet, and a finished one has none any more."
            raise Wrong(Finding("not-held", message, advice=advice))
