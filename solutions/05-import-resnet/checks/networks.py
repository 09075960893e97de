"""The small networks that 05-import-resnet is graded on, as plain data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from course_utils.authoring import Case, Draw, Given, as_torch, case
from course_utils.resnet import Block, randomised

#: Every network's input has this many channels.
CHANNELS = 3
#: This error rule serves every exercise whose answer walks a graph.
DOTTED_PATH = (
    "dotted-path",
    r"has no attribute '(\w+\.[\w.]+)'",
    "`{0}` is a path through several modules, which `getattr` does not follow.",
    "Use `traced.get_submodule` or `traced.get_parameter`.",
)


@fx.wrap
def blend(x: torch.Tensor, other: torch.Tensor, share: float = 0.5) -> torch.Tensor:
    """No importer knows this operator, so only the table can translate it."""
    return x + share * (other - x)


@fx.wrap
def weigh(terms: list[tuple[torch.Tensor, float]]) -> Any:
    """No importer knows this operator either, and its operands lie two levels deep."""
    return sum(x * weight for x, weight in terms)


class _Residual(nn.Module):
    """This is a ResNet in miniature, with a block for each stride."""

    def __init__(self, width: int, *strides: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(CHANNELS, width, 3, padding=1)
        self.blocks = nn.Sequential(*(Block(width, width, stride) for stride in strides))
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(width, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc(torch.flatten(self.pool(self.blocks(self.stem(x))), 1))


class _Mixed(nn.Module):
    """Its graph has every kind of node, numbers and keywords among the arguments, and a module used twice."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.left, self.right = nn.Conv2d(CHANNELS, width, 1), nn.Conv2d(CHANNELS, width, 3, padding=1)
        self.relu = nn.ReLU()
        self.extra = nn.ParameterDict({"gain": nn.Parameter(torch.ones(width, 1, 1))})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        a, b = self.relu(self.left(x)), self.relu(self.right(x))
        return blend((a - b * self.extra.gain).relu() * 3.0, other=a, share=0.25)


class _Nested(nn.Module):
    """Its graph has nodes inside lists and tuples, a number as first operand, and a node read twice."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(CHANNELS, width, 1)

    def forward(self, x: torch.Tensor) -> Any:
        y = self.conv(x)
        y = torch.cat([y * y, 1.0 - x], 1)
        return weigh(terms=[(y, 0.5), (y.relu(), -2.0)])


class _Spare(_Nested):
    """Its graph goes on after the value that it returns."""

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


class _Namesakes(nn.Module):
    """Its graph has different operators of one name, and a class that inherits from another layer's."""

    def __init__(self) -> None:
        super().__init__()
        self.clip = nn.ReLU6()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.clip(torch.add(torch.tanh(x).tanh(), x.relu()))


class _Wired(nn.Module):
    """Its layers all keep the shape, and are joined as one of `WIRINGS` says."""

    def __init__(self, wiring: str) -> None:
        super().__init__()
        self.wiring, self.relu = wiring, nn.ReLU()
        self.conv, self.other = (nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1) for _ in range(2))
        self.transposed_conv = nn.ConvTranspose2d(CHANNELS, CHANNELS, 1)
        self.bn1, self.bn2 = nn.BatchNorm2d(CHANNELS), nn.BatchNorm2d(CHANNELS)

    def forward(self, x: torch.Tensor) -> Any:
        return WIRINGS[self.wiring](self, x)


#: In these wirings `bn1` must stay, because it reads no convolution.
NO_CONV = {
    "bn2(other(bn1(relu(conv(x)))))": lambda m, x: m.bn2(m.other(m.bn1(m.relu(m.conv(x))))),
    "conv(bn1(x))": lambda m, x: m.conv(m.bn1(x)),
    "bn1(conv(x) + x)": lambda m, x: m.bn1(m.conv(x) + x),
    "bn1(transposed_conv(x))": lambda m, x: m.bn1(m.transposed_conv(x)),
}
#: In these it must stay, because another node reads its convolution too.
OTHER_READER = {
    "y = conv(x); bn1(y) + y": lambda m, x: m.bn1(y := m.conv(x)) + y,
    "y = conv(x); bn1(y) * y.relu()": lambda m, x: m.bn1(y := m.conv(x)) * y.relu(),
    "y = conv(x); other(y) - bn1(y)": lambda m, x: m.other(y := m.conv(x)) - m.bn1(y),
    "y = conv(x); cat([bn1(y), y])": lambda m, x: torch.cat([m.bn1(y := m.conv(x)), y]),
    "y = conv(x); bn1(y) * bn2(y)": lambda m, x: m.bn1(y := m.conv(x)) * m.bn2(y),
}
BRANCHES = {
    "a = conv(x); b = other(x); bn1(a) - bn2(b)": lambda m, x: (
        m.bn1((both := (m.conv(x), m.other(x)))[0]) - m.bn2(both[1])
    ),
    "y = bn1(conv(x)); cat([y.relu(), y])": lambda m, x: torch.cat([(y := m.bn1(m.conv(x))).relu(), y]),
    "bn2(bn1(conv(x)))": lambda m, x: m.bn2(m.bn1(m.conv(x))),
}
SHARED = {
    "bn1(conv(x)) + bn2(conv(relu(x)))": lambda m, x: m.bn1(m.conv(x)) + m.bn2(m.conv(m.relu(x))),
    "bn1(conv(x)) + conv(relu(x))": lambda m, x: m.bn1(m.conv(x)) + m.conv(m.relu(x)),
    "bn1(conv(x)) * bn1(other(x))": lambda m, x: m.bn1(m.conv(x)) * m.bn1(m.other(x)),
    "bn1(conv(x)) * bn1(x)": lambda m, x: m.bn1(m.conv(x)) * m.bn1(x),
}
WIRINGS = {"bn1(conv(x))": lambda m, x: m.bn1(m.conv(x))} | NO_CONV | OTHER_READER | BRANCHES | SHARED


def _conv_norm(options: dict[str, Any], eps: float) -> nn.Module:
    return nn.Sequential(nn.Conv2d(**options), nn.BatchNorm2d(options["out_channels"], eps))


_NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "conv": lambda options: nn.Conv2d(**options),
    "norm": nn.BatchNorm2d,
    "conv_norm": _conv_norm,
    "chain": lambda width: nn.Sequential(nn.Conv2d(CHANNELS, width, 3), nn.BatchNorm2d(width), nn.ReLU()),
    "two_convs": lambda n: nn.Sequential(nn.Conv2d(CHANNELS, n, 3), nn.ReLU(), nn.Conv2d(n, n, 1), nn.ReLU()),
    "residual": _Residual,
    "mixed": _Mixed,
    "spare": _Spare,
    "foreign": _Foreign,
    "namesakes": _Namesakes,
    "nested": _Nested,
    "wired": _Wired,
}


def random_network(draw: Draw, network: str, *arguments: Any) -> Given:
    """Draws a network's weights and statistics, and gives it as plain data."""
    state = randomised(_NETWORKS[network](*arguments), int(draw.integers(2**62))).state_dict()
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
    return rebuild(given).double().requires_grad_(False)


def network_case(draw: Draw, label: str, network: str, *arguments: Any, batch: int = 2) -> Case:
    given, x = random_network(draw, network, *arguments), draw.signed(batch, CHANNELS, 6, 7)
    return case(x, label=label, expected=in_float64(given)(as_torch(x)), **given, shape=x.shape)


def call_keys(graph: fx.GraphModule) -> dict[fx.Node, Any]:
    """Gives each call of the graph, with the key under which an operator table holds its converter."""
    calls = [node for node in graph.graph.nodes if node.op.startswith("call_")]
    return {n: type(graph.get_submodule(n.target)) if n.op == "call_module" else n.target for n in calls}


def name_of(key: Any) -> str:
    return str(getattr(key, "__name__", key))


def nodes_calling(graph: fx.GraphModule, kind: Any) -> list[fx.Node]:
    nodes = graph.graph.find_nodes(op="call_module")
    return [node for node in nodes if isinstance(graph.get_submodule(node.target), kind)]
