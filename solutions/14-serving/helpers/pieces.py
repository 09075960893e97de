"""All that a server and a model know of each other."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Piece(NamedTuple):
    """One request's part of a step."""

    tokens: Sequence[int]
    start: int  #: The position of the first of these tokens.
    table: Sequence[int]  #: The request's pages in order, for at least `start + len(tokens)` positions.
    wanted: int  #: For how many of the last tokens the logits are wanted.


class Model(Protocol):
    """A model whose cache has `pages` pages, each of `page_size` positions. It knows nothing of requests."""

    pages: int
    page_size: int
    max_rows: int  #: The most tokens in one step.

    def step(self, pieces: Sequence[Piece]) -> list[np.ndarray]:
        """Writes each token into its page, and gives logits of shape (wanted, vocabulary) for each piece."""


def pages_for(positions: int, page_size: int) -> int:
    """Says how many pages hold so many positions."""
    return -(-positions // page_size)
