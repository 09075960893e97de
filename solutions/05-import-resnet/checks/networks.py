"""The small networks that 05-import-resnet is graded on, as plain data and as the judge's layers."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from course_utils.authoring import (
    IMAGE_AXES,
    Block,
    Case,
    Given,
    Layer,
    Mistake,
    randomised,
    signed,
)

#: The channels of every network's input.
CHANNELS = 3


@fx.wrap
def blend(x: torch.Tensor, other: torch.Tensor, share: float = 0.5) -> torch.Tensor:
    """An operator that no importer knows, so only the table can translate it."""
    return x + share * (other - x)


def _chain(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(CHANNELS, width, 3), nn.BatchNorm2d(width), nn.ReLU())


class _Residual(nn.Module):
    """A ResNet in miniature, with a block for each stride."""

    def __init__(self, width: int, *strides: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(CHANNELS, width, 3, padding=1)
        self.blocks = nn.Sequential(*(Block(width, width, stride) for stride in strides))
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(width, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc(torch.flatten(self.pool(self.blocks(self.stem(x))), 1))


class _Mixed(nn.Module):
    """Every kind of node, numbers and keywords among the arguments, and one module used twice."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.left, self.right = nn.Conv2d(CHANNELS, width, 1), nn.Conv2d(CHANNELS, width, 3, padding=1)
        self.relu = nn.ReLU()
        self.extra = nn.ParameterDict({"gain": nn.Parameter(torch.ones(width, 1, 1))})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        a, b = self.relu(self.left(x)), self.relu(self.right(x))
        return blend((a - b * self.extra.gain).relu() * 3.0, other=a, share=0.25)


class _Spare(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(CHANNELS, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.conv(x)
        y.relu()
        return y


class _Foreign(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.first, self.second = nn.Conv2d(CHANNELS, width, 1), nn.GELU(), nn.GELU()
        self.gain = nn.Parameter(torch.ones(width, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.first(self.conv(x)) * self.gain
        return self.second(torch.sigmoid(y) + y.relu()).mean()


class _Tapped(nn.Module):
    """Of three batch norms, only the first can be folded."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem, self.conv = _chain(width), nn.Conv2d(width, width, 1)
        self.after_relu, self.after_conv = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.conv(self.after_relu(self.stem(x)))
        return self.after_conv(y) + y


class _Shared(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv, self.other = (nn.Conv2d(CHANNELS, width, 3, padding=1) for _ in range(2))
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.bn1(self.conv(x)) + self.bn2(self.conv(torch.relu(x))) + self.bn2(self.other(x))


def _conv_norm(options: dict[str, Any], eps: float) -> nn.Module:
    return nn.Sequential(nn.Conv2d(**options), nn.BatchNorm2d(options["out_channels"], eps))


def _two_convs(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(CHANNELS, width, 3), nn.ReLU(), nn.Conv2d(width, width, 1), nn.ReLU())


_NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "conv": lambda options: nn.Conv2d(**options),
    "norm": nn.BatchNorm2d,
    "conv_norm": _conv_norm,
    "chain": _chain,
    "two_convs": _two_convs,
    "residual": _Residual,
    "mixed": _Mixed,
    "spare": _Spare,
    "foreign": _Foreign,
    "tapped": _Tapped,
    "shared": _Shared,
}


def draw(rng: np.random.Generator, network: str, *arguments: Any) -> Given:
    """A network with random weights and statistics, as plain data."""
    state = randomised(_NETWORKS[network](*arguments), int(rng.integers(2**62))).state_dict()
    weights = {name: value.numpy() for name, value in state.items() if value.is_floating_point()}
    return {"network": network, "arguments": arguments, "weights": weights}


def rebuild(given: Given) -> nn.Module:
    network = _NETWORKS[given["network"]](*given["arguments"])
    weights = {name: torch.tensor(array) for name, array in given["weights"].items()}
    network.load_state_dict(network.state_dict() | weights)
    return network.eval()


def traced(given: Given) -> fx.GraphModule:
    return fx.symbolic_trace(rebuild(given))


def in_float64(given: Given) -> nn.Module:
    return deepcopy(rebuild(given)).double().requires_grad_(False)


def network_case(rng: np.random.Generator, label: str, network: str, *arguments: Any, batch: int = 2) -> Case:
    """A case with a layer for each node that leads to the network's output."""
    given, shape = draw(rng, network, *arguments), (batch, CHANNELS, 6, 7)
    graph = fx.symbolic_trace(in_float64(given))
    graph.graph.eliminate_dead_code()
    steps = [_layer(graph, node) for node in graph.graph.nodes if node.op.startswith("call_")]
    return Case.of(label, [signed(rng, *shape)], steps, **given, shape=shape)


def _title(node: fx.Node) -> str:
    return f"the node `{node.name}`"


def _layer(graph: fx.GraphModule, node: fx.Node) -> Layer:
    sources = [source for source in node.all_input_nodes if source.op != "get_attr"]

    def compute(*values: torch.Tensor, all_keywords: bool = True) -> torch.Tensor:
        interpreter = fx.Interpreter(graph)
        interpreter.env = {p: interpreter.run_node(p) for p in node.all_input_nodes if p not in sources}
        interpreter.env |= zip(sources, values, strict=False)
        args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
        kept = {key: value for key, value in kwargs.items() if all_keywords or torch.is_tensor(value)}
        return getattr(interpreter, node.op)(node.target, args, kept)

    mistakes = []
    if node.kwargs:
        mistakes.append(
            Mistake(
                "keywords-dropped",
                "is translated without its keyword arguments",
                lambda *values: compute(*values, all_keywords=False),
                "A converter needs all of `node.kwargs` as well as `node.args`.",
            )
        )
    if len(sources) == 2:
        first, second = (f"`{source.name}`" for source in sources)
        advice = f"It should read {first} and then {second}. Each node has a value of its own."
        mistakes += [
            Mistake("wrong-operand", f"is given {first} twice", lambda a, b: compute(a, a), advice),
            Mistake("wrong-operand", f"is given {second} twice", lambda a, b: compute(b, b), advice),
            Mistake("wrong-operand", "has its operands swapped", lambda a, b: compute(b, a), advice),
        ]
    read = sources
    if len(sources) == 1 and node.prev.op.startswith("call_") and node.prev not in sources:
        read = [*sources, node.prev]  # A branch starts here. Only the mistake uses the second value.
        message = f"is given the value of the node before it, `{node.prev.name}`"
        advice = f"It reads `{sources[0].name}`. Keep every node's value, and look up those in `node.args`."
        mistakes.append(Mistake("previous-value", message, lambda _, previous: compute(previous), advice))
    inputs = tuple(0 if source.op == "placeholder" else _title(source) for source in read)
    return Layer(_title(node), compute, inputs, tuple(mistakes), IMAGE_AXES)
