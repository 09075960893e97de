"""One user's request: what the model has yet to read of it, and how logits become its reply."""

from collections.abc import Callable, Container, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from .pieces import Piece

#: The tokens that may come next, and the chance of each.
Options = tuple[np.ndarray, np.ndarray]
Pick = Callable[[np.ndarray], int]


def likeliest(logits: np.ndarray) -> Options:
    """Greedy choice has one option, which is certain."""
    return np.array([logits.argmax()]), np.ones(1)


@dataclass(eq=False, repr=False)
class Request:
    """Asks for a reply of at most `most` tokens, which ends early with any token of `ends`."""

    prompt: Sequence[int]
    most: int
    _: KW_ONLY
    ends: Container[int] = ()
    options: Callable[[np.ndarray], Options] = likeliest
    seed: int = 0
    guess: Callable[[list[int], int], Sequence[int]] | None = None
    verify: Callable[[list[int], Callable[[int], Options], Pick], Sequence[int]] | None = None

    def __post_init__(self) -> None:
        if len(self.prompt) == 0 or self.most < 1:
            raise ValueError("A request needs a prompt of at least one token, and a `most` of at least 1.")
        if self.guess and not self.verify:
            raise ValueError("A request that has `guess` needs `verify` too.")
        self.prompt = [int(token) for token in self.prompt]
        self.reply: list[int] = []
        self.tokens = list(self.prompt)  #: The prompt, and then the reply so far.
        self.length = len(self.prompt) + self.most - 1  #: The model never reads a reply's last token.
        self.table: Sequence[int] = ()
        self.fed = 0  #: How many of `tokens` the cache holds.
        self.is_done = False
        # Each request has a generator of its own, so that its reply does not depend on the other users.
        self._random = np.random.default_rng(self.seed).random

    def __repr__(self) -> str:
        return f"<Request: a prompt of {len(self.prompt)} tokens, a reply of {len(self.reply)} so far>"

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.fed

    def piece(self, rows: int) -> Piece:
        """Gives the next `rows` unread tokens, or fewer. A reply may fill spare rows with a guess."""
        if self.is_done:
            raise ValueError("This request is done, so it has no further piece.")
        if not self.table:
            raise ValueError("This request has no pages: its `table` has not been set.")
        if rows < 1:
            raise ValueError(f"A piece needs at least one row, and this one was given {rows}.")
        tokens, guessed = self.tokens[self.fed : self.fed + rows], []
        if self.guess and self.reply and (spare := min(rows - len(tokens), self.length - len(self.tokens))):
            guessed = [int(token) for token in self.guess(self.tokens, spare)[:spare]]
        wanted = 1 + len(guessed) if len(tokens) == self.unread else 0
        return Piece(tokens + guessed, self.fed, self.table, wanted)

    def receive(self, piece: Piece, logits: np.ndarray) -> None:
        """Takes what the model gave for a piece. If that has any logits, the reply grows."""
        if len(logits) != piece.wanted:
            raise ValueError(
                f"These logits are not this piece's: it has `wanted={piece.wanted}`, and they have the "
                f"shape {np.shape(logits)}."
            )
        if not piece.wanted:
            self.fed = piece.start + len(piece.tokens)
            return
        if self.verify and piece.wanted > 1:
            guessed = list(piece.tokens[1 - piece.wanted :])
            chosen = self.verify(guessed, lambda n: self.options(logits[n]), self.pick)
        else:
            tokens, chances = self.options(logits[0])
            chosen = [tokens[self.pick(chances)]]
        for token in map(int, chosen):
            self.tokens.append(token)
            self.reply.append(token)
            if token in self.ends or len(self.reply) == self.most:
                self.is_done = True
                break
        self.fed = len(self.tokens) - 1  # What a wrong guess wrote lies beyond this, and is written over.

    def pick(self, weights: np.ndarray) -> int:
        """Draws an index, with a chance in proportion to its weight."""
        edges = np.cumsum(weights, dtype=np.float64)
        return int(edges.searchsorted(self._random() * edges[-1], "right"))
