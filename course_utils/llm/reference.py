"""The model in plain PyTorch and float32, with a cache: what the compiled one is compared with."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.llm.checkpoint import Checkpoint


def require_room(position: int, count: int, capacity: int) -> None:
    """A kernel would write past the end of the cache, so this is asked before each call."""
    if count == 0:
        raise ValueError("The prompt is empty, and the model needs at least one token.")
    if position + count > capacity:
        held = f", and {position} are taken. Call reset(), or" if position else ". Shorten the prompt, or"
        raise ValueError(
            f"These {count} tokens don't fit: the cache has room for {capacity}{held} make the model with a "
            "larger capacity."
        )


def require_tokens(tokens: Sequence[int], vocabulary: int) -> None:
    if strays := [token for token in tokens if not 0 <= token < vocabulary or token != int(token)]:
        raise ValueError(f"{strays[0]} is no token: they are the whole numbers from 0 to {vocabulary - 1}.")


class TorchModel:
    """`feed` takes the next tokens of a text, and `position` counts those that the cache holds."""

    def __init__(self, checkpoint: Checkpoint, capacity: int = 512) -> None:
        self.config, self.capacity, self.position = checkpoint.config, capacity, 0
        self.fed: list[int] = []  #: The token that each slot of the cache was last given.
        self._weights = {name: torch.from_numpy(array) for name, array in checkpoint.weights.items()}
        size = self.config.head_size
        self._cache = torch.zeros(self.config.layers, 2, self.config.kv_heads, capacity, size)
        angles = torch.arange(capacity)[:, None] * self.config.theta ** (-torch.arange(0, size, 2) / size)
        self._cos, self._sin = angles.cos(), angles.sin()

    def reset(self) -> None:
        self.position = 0

    @torch.inference_mode()
    def feed(self, tokens: Sequence[int], every: bool = False) -> np.ndarray:
        """Gives the logits of the token that follows these, or with `every` a row after each token."""
        require_room(self.position, len(tokens), self.capacity)
        require_tokens(tokens, self.config.vocabulary)
        self.fed[self.position :] = map(int, tokens)
        x = self._weights["embedding"][torch.tensor(np.asarray(tokens, "int64"))]
        for n in range(self.config.layers):
            x = x + self._attention(n, self._norm(x, f"{n}.attention_norm"))
            y = self._norm(x, f"{n}.mlp_norm")
            x = x + self._times(F.silu(self._times(y, f"{n}.gate")) * self._times(y, f"{n}.up"), f"{n}.down")
        self.position += len(tokens)
        return self._times(self._norm(x if every else x[-1], "norm"), self.config.head).numpy()

    def _attention(self, n: int, x: torch.Tensor) -> torch.Tensor:
        first, end = self.position, self.position + len(x)
        q, k, v = (
            self._times(x, f"{n}.{name}").view(len(x), -1, self.config.head_size).transpose(0, 1)
            for name in ("query", "key", "value")
        )
        keys, values = self._cache[n, :, :, :end]
        keys[:, first:], values[:, first:] = self._rotated(k, first, end), v
        sees = torch.ones(len(x), end, dtype=torch.bool).tril(first) if len(x) > 1 else None
        q = self._rotated(q, first, end)
        mixed = F.scaled_dot_product_attention(q[None], keys[None], values[None], sees, enable_gqa=True)[0]
        return self._times(mixed.transpose(0, 1).flatten(1), f"{n}.output")

    def _rotated(self, x: torch.Tensor, first: int, end: int) -> torch.Tensor:
        (a, b), cos, sin = x.chunk(2, -1), self._cos[first:end], self._sin[first:end]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    def _norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return F.rms_norm(x, x.shape[-1:], self._weights[name], self.config.epsilon)

    def _times(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return F.linear(x, self._weights[name])
