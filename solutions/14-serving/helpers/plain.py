"""The model in plain PyTorch, with its cache in pages. It runs the pieces of a step one after another."""

from collections.abc import Sequence

import numpy as np
import torch

from course_utils.llm.checkpoint import Checkpoint
from course_utils.llm.reference import TorchModel

from .pieces import Piece


class PlainModel(TorchModel):
    """For each piece, it copies the request's pages into one flat cache, and the new positions back."""

    def __init__(self, checkpoint: Checkpoint, pages: int = 128, page_size: int = 16, max_rows: int = 128):
        super().__init__(checkpoint, pages * page_size)
        self.pages, self.page_size, self.max_rows = pages, page_size, max_rows
        self.tokenizer, self._slots = checkpoint.tokenizer, torch.zeros_like(self._cache)

    def step(self, pieces: Sequence[Piece]) -> list[np.ndarray]:
        if (rows := sum(len(piece.tokens) for piece in pieces)) > self.max_rows:
            raise ValueError(f"This step has {rows} rows, and the model takes at most {self.max_rows}.")
        return [self._run(*piece) for piece in pieces]

    def _run(self, tokens: Sequence[int], start: int, table: Sequence[int], wanted: int) -> np.ndarray:
        end, size = start + len(tokens), self.page_size
        if end > len(table) * size or not all(0 <= page < self.pages for page in table):
            raise ValueError(f"The table {list(table)} does not hold {end} positions in this model's pages.")
        slots = [table[position // size] * size + position % size for position in range(end)]
        self._cache[..., :start, :], self.position = self._slots[..., slots[:start], :], start
        logits = np.atleast_2d(self.feed(tokens, every=wanted > 1))
        self._slots[..., slots[start:], :] = self._cache[..., start:end, :]
        return logits[len(logits) - wanted :]
