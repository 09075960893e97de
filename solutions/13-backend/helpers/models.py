"""The three families of models on which a backend is judged. Each has random weights and odd sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn
from torch.nn import functional

from .bridge import core_aten


class Example(NamedTuple):
    """A model in inference mode, and an input for it."""

    model: nn.Module
    x: torch.Tensor

    def graph(self) -> fx.GraphModule:
        """The model's graph as `compile_graph` gets it, with the weights as constants."""
        weights = self.model.state_dict()

        def forward(x: torch.Tensor, *values: torch.Tensor) -> torch.Tensor:
            return torch.func.functional_call(self.model, dict(zip(weights, values, strict=True)), (x,))

        with torch.no_grad():
            return core_aten(forward, [self.x, *weights.values()], frozen=range(1, len(weights) + 1))


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Applied(nn.Module):
    """A function as a layer."""

    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


class ScaledLinear(nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.bias, x, self.weight.T, beta=2, alpha=0.5)


class SelfAttention(nn.Module):
    def __init__(self, heads: int, depth: int) -> None:
        super().__init__()
        self.heads, width = heads, heads * depth
        self.queries_keys_values, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.queries_keys_values(x).chunk(3, dim=-1)
        queries, keys, values = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        weights = functional.softmax(queries @ keys.transpose(2, 3) / queries.shape[-1] ** 0.5, dim=-1)
        return self.out((weights @ values).transpose(1, 2).flatten(2))


def mlp(seed: int = 0, scale: int = 1) -> Example:
    """Dense layers with shortcuts. `scale` multiplies the widths, here and in the other families."""
    rng = np.random.default_rng(seed)
    rows, width, hidden = _size(rng, 41, 60), _size(rng, 57, 90) * scale, _size(rng, 97, 140) * scale
    inputs, outputs = _size(rng, 33, 70), _size(rng, 33, 50)
    first, *others = (kind() for kind in rng.permutation([nn.ReLU, nn.GELU, nn.Tanh, nn.SiLU]))
    blocks = [
        Residual(nn.Linear(width, hidden + 2 * n), activation, nn.Linear(hidden + 2 * n, width, bias=n != 1))
        for n, activation in enumerate(others)
    ]
    return _example(rng, [nn.Linear(inputs, width), first, *blocks, nn.Linear(width, outputs)], rows, inputs)


def transformer(seed: int = 0, scale: int = 1) -> Example:
    """Two encoder blocks, each with attention, a GELU between two dense layers, and two layer norms."""
    rng = np.random.default_rng(seed)
    heads, depth, tokens = 3 * scale, _size(rng, 21, 30), _size(rng, 21, 30)
    width, layers = heads * depth, []
    for _ in range(2):
        hidden, eps = 2 * width + _size(rng, 1, 30), float(rng.choice([0.01, 0.1]))
        dense = (nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        layers += [Residual(nn.LayerNorm(width, eps), SelfAttention(heads, depth))]
        layers += [Residual(nn.LayerNorm(width, eps), *dense)]
    return _example(rng, layers, 2, tokens, width)


def convnet(seed: int = 0, scale: int = 1) -> Example:
    """A convolution, a max-pool, three of MobileNetV2's blocks, a mean over each image and a dense layer."""
    rng = np.random.default_rng(seed)
    narrow, wide = _size(rng, 21, 30) * scale, _size(rng, 49, 64) * scale

    def normalised(inputs: int, outputs: int, window: int = 1, stride: int = 1, groups: int = 1) -> list[Any]:
        convolution = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(outputs, eps=0.05)]

    def block(channels: int, stride: int) -> list[Any]:
        depthwise = normalised(channels, channels, 3, stride, channels)
        return [
            *normalised(narrow, channels),
            nn.ReLU6(),
            *depthwise,
            nn.ReLU6(),
            *normalised(channels, narrow),
        ]

    layers = [nn.Conv2d(3, narrow, (3, 5), 2, (1, 2)), nn.MaxPool2d(3, 2, 1), nn.LeakyReLU(0.25)]
    layers += [Residual(*block(wide, 1)), Residual(*block(wide + 2, 1)), *block(wide + 4, 2)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(narrow, 11)]
    return _example(rng, layers, 2, 3, _size(rng, 33, 42), _size(rng, 43, 52))


def stranger(seed: int = 0, like: str = "mlp") -> Example:
    """A small model that gives the operators of the family `like` unusual arguments and values.

    The one that is like `mlp` also has an operator that is in none of the families.
    """
    rng = np.random.default_rng(seed)
    rows = _size(rng, 3, 8)
    if like == "mlp":
        unknown = [lambda x: x.cumsum(1), lambda x: x.flip(0), torch.sin, torch.atan][seed % 4]
        return _example(rng, [nn.Linear(5, 9), Applied(unknown), ScaledLinear(9, 7)], rows, 5)
    if like == "transformer":
        # The exponential of 100 is too large for float32. This layer is last, so that its NaNs reach no
        # call of PyTorch, whose output would then look as if it had never been written.
        of_large_scores = Residual(Applied(lambda x: x + 100), nn.Softmax(-1))
        layers = [Residual(nn.Softmax(1)), nn.LayerNorm([rows, 9]), of_large_scores]
        return _example(rng, layers, 2, rows, 9)
    if like == "convnet":
        dilated = nn.Conv2d(3, 4, (3, 2), stride=(2, 1), padding=(2, 0), dilation=(2, 3))
        grouped = nn.Conv2d(4, 6, 3, padding=(0, 1), groups=2)
        return _example(rng, [dilated, grouped, nn.MaxPool2d(2, 1, dilation=2)], 1, 3, rows + 10, 11)
    raise ValueError(f"`like` must be 'mlp', 'transformer' or 'convnet', and is {like!r}.")


FAMILIES = {family.__name__: family for family in (mlp, transformer, convnet, stranger)}


def _size(rng: np.random.Generator, least: int, most: int) -> int:
    return int(rng.choice(range(least, most, 2)))


def _example(rng: np.random.Generator, layers: list[nn.Module], *shape: int) -> Example:
    """Draws every weight. A norm starts with ones and zeros, which would hide a backend's mistakes."""
    model = nn.Sequential(*layers).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        values = rng.standard_normal(tensor.shape)
        if tensor.ndim > 1:
            tensor.copy_(torch.tensor(values / tensor[0].numel() ** 0.5))
        elif name.endswith(("weight", "running_var")):
            tensor.copy_(torch.tensor(np.exp(values / 2)))
        elif tensor.ndim:
            tensor.copy_(torch.tensor(values / 2))
    return Example(model, torch.tensor(rng.standard_normal(shape, dtype="float32")))
