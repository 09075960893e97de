"""Models for `perplexity` to measure: one user of a paged model, and PyTorch with only its rows rounded."""

from collections.abc import Sequence

import numpy as np
import torch

from course_utils.llm.checkpoint import Checkpoint
from course_utils.llm.reference import TorchModel, require_room

from .pieces import Model, Piece


class OneUser:
    """Has all of a model's pages, and is fed like lesson 11's models."""

    def __init__(self, model: Model) -> None:
        self.model, self.capacity, self.position = model, model.pages * model.page_size, 0
        self.fed: list[int] = []

    def reset(self) -> None:
        self.position = 0

    def feed(self, tokens: Sequence[int], every: bool = False) -> np.ndarray:
        require_room(self.position, len(tokens), self.capacity)
        self.fed[self.position :] = tokens
        logits, most = [], self.model.max_rows
        for first in range(0, len(tokens), most):
            chunk = tokens[first : first + most]
            wanted = len(chunk) if every else int(first + most >= len(tokens))
            logits += self.model.step([Piece(chunk, self.position, range(self.model.pages), wanted)])
            self.position += len(chunk)
        return np.concatenate(logits) if every else logits[-1][0]


class RoundedInputs(TorchModel):
    """Rounds each product's rows to 8 bits, in groups or else whole. `inputs` has them as they were."""

    def __init__(self, checkpoint: Checkpoint, group: int | None) -> None:
        super().__init__(checkpoint)
        self.group, self.inputs = group, dict[str, np.ndarray]()

    def _times(self, x: torch.Tensor, name: str) -> torch.Tensor:
        self.inputs[name], groups = x.numpy(), x.unflatten(-1, (-1, self.group or x.shape[-1]))
        units = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
        return super()._times(((groups / units).round() * units).flatten(-2), name)
