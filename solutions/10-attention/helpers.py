"""What 10-attention hands to the student: a decoder block in PyTorch, and layers to build one from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import tvm
from tvm import relax, tirx

from course_utils.speed.measure import allocations

#: As in SmolLM2.
EPS, BASE = 1e-5, 100_000.0

Weights = Mapping[str, np.ndarray]


def torch_rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = EPS) -> torch.Tensor:
    return F.rms_norm(x, weight.shape, weight, eps)


def torch_rotary(x: torch.Tensor, offset: int = 0, base: float = BASE) -> torch.Tensor:
    """Each pair is a complex number, and to turn one is to multiply it."""
    if x.shape[-1] % 2:
        raise ValueError(
            f"Rotary positions turn pairs of numbers, so d must be even, and it is {x.shape[-1]}."
        )
    pairs = torch.complex(*x.double().chunk(2, -1))
    tokens, half = pairs.shape[-2:]
    speeds = torch.logspace(0, -1, half + 1, base, dtype=torch.float64)[:-1]
    turned = pairs * torch.exp(1j * torch.arange(offset, offset + tokens).double().outer(speeds))
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def torch_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    if q.shape[1] > k.shape[1]:
        raise ValueError(
            f"Each new token has a key, but there are {q.shape[1]} queries for {k.shape[1]} keys."
        )
    seen = torch.ones(k.shape[1], k.shape[1], dtype=torch.bool).tril()[-q.shape[1] :]
    return F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)


def random_block(
    heads: int, kv_heads: int, d: int, hidden: int, seed: int | np.random.Generator = 0
) -> dict[str, np.ndarray]:
    """Draws weights for one block, of a size that keeps its values near 1."""
    rng, width = np.random.default_rng(seed), heads * d
    shapes = {
        "query": (width, width),
        "key": (kv_heads * d, width),
        "value": (kv_heads * d, width),
        "output": (width, width),
        "gate": (hidden, width),
        "up": (hidden, width),
        "down": (width, hidden),
    }
    weights = {name: rng.standard_normal(shape) / shape[1] ** 0.5 for name, shape in shapes.items()}
    weights |= {name: rng.uniform(0.5, 1.5, width) for name in ("attention_norm", "mlp_norm")}
    return {name: array.astype("float32") for name, array in weights.items()}


def torch_block(x: np.ndarray, weights: Weights, heads: int, kv_heads: int) -> np.ndarray:
    """Computes one decoder block on `x`, of shape (tokens, width)."""
    stream = torch.from_numpy(x)
    w = {name: torch.from_numpy(array).to(stream.dtype) for name, array in weights.items()}
    normed = torch_rms_norm(stream, w["attention_norm"])
    q, k, v = (
        F.linear(normed, w[name]).unflatten(1, (count, -1)).transpose(0, 1)
        for name, count in (("query", heads), ("key", kv_heads), ("value", kv_heads))
    )
    mixed = torch_attention(torch_rotary(q), torch_rotary(k), v)
    stream = stream + F.linear(mixed.transpose(0, 1).flatten(1), w["output"])
    normed = torch_rms_norm(stream, w["mlp_norm"])
    gated = F.silu(F.linear(normed, w["gate"])) * F.linear(normed, w["up"])
    return (stream + F.linear(gated, w["down"])).numpy()


#: The functions that stand in for the student's own layers, by their registered names.
STAND_INS: dict[str, Callable[..., torch.Tensor]] = {
    "stand_in.rms_norm": torch_rms_norm,
    "stand_in.rotary": torch_rotary,
    "stand_in.attention": torch_attention,
}


def _register(name: str, layer: Callable[..., torch.Tensor]) -> None:
    def call(*tensors: Any) -> None:
        *inputs, output = map(torch.from_dlpack, tensors)
        output.copy_(layer(*inputs))

    tvm.register_global_func(name, call, override=True)


for _entry in STAND_INS.items():
    _register(*_entry)


class LayerError(ValueError):
    """A layer was given a tensor that it can't take."""


@dataclass(frozen=True)
class Layers:
    """Emits the lesson's three layers: the student's own where one is given, and otherwise PyTorch's."""

    own_rms_norm: Callable[..., Any] | None = None
    own_rotary: Callable[..., Any] | None = None
    own_attention: Callable[..., Any] | None = None

    def rms_norm(self, bb: relax.BlockBuilder, x: relax.Expr, weight: relax.Expr) -> relax.Var:
        if isinstance(weight, np.ndarray):
            raise LayerError(
                "`layers.rms_norm` takes its weight as a Relax value, such as `relax.const` makes."
            )
        x, weight = bb.normalize(x), bb.normalize(weight)
        if x.ty.ndim != 2 or _sizes(weight) != _sizes(x)[1:]:
            raise LayerError(
                "`layers.rms_norm` takes shapes (tokens, width) and (width,), and was given "
                f"{_shape(x)} and {_shape(weight)}."
            )
        return _emit(bb, "rms_norm", self.own_rms_norm, [x, weight], EPS)

    def rotary(self, bb: relax.BlockBuilder, x: relax.Expr) -> relax.Var:
        x = _by_head(bb, "rotary", "x", x)
        if _sizes(x)[2] % 2:
            raise LayerError(
                f"`layers.rotary` turns pairs, so it needs an even d, and was given {_shape(x)}."
            )
        return _emit(bb, "rotary", self.own_rotary, [x], 0, BASE)

    def attention(self, bb: relax.BlockBuilder, q: relax.Expr, k: relax.Expr, v: relax.Expr) -> relax.Var:
        q, k, v = (_by_head(bb, "attention", *pair) for pair in zip("qkv", (q, k, v), strict=True))
        (heads, _, d), (kv_heads, _, key_d) = _sizes(q), _sizes(k)
        if _sizes(v) != _sizes(k) or d != key_d or heads % kv_heads:
            remedy = (
                "Every head has the same d"
                if d != key_d
                else "The keys and the values both have `kv_heads` heads"
            )
            raise LayerError(
                "`layers.attention` takes `q` as (heads, tokens, d), then `k` and `v` as (kv_heads, tokens, "
                f"d), and was given {_shape(q)}, {_shape(k)} and {_shape(v)}. {remedy}."
            )
        return _emit(bb, "attention", self.own_attention, [q, k, v])


def _sizes(value: relax.Expr) -> list[Any]:
    """Gives a value's sizes, with None for one that is not a number."""
    if value.ty.shape is None:
        raise LayerError(
            "TVM has lost track of this value's shape, as when two symbols meet. Make one symbol for the "
            "number of tokens, and use it everywhere."
        )
    return [int(size) if isinstance(size, tvm.tirx.IntImm) else None for size in value.ty.shape]


def _shape(value: relax.Expr) -> str:
    return f"({', '.join('tokens' if size is None else str(size) for size in _sizes(value))})"


def _by_head(bb: relax.BlockBuilder, layer: str, name: str, value: relax.Expr) -> relax.Expr:
    value = bb.normalize(value)
    if value.ty.ndim != 3 or None in _sizes(value)[::2]:
        remedy = "Move the heads to the front" if value.ty.ndim == 3 else "Split it into heads first"
        raise LayerError(
            f"`layers.{layer}` takes `{name}` as (heads, tokens, d), and was given {_shape(value)}. {remedy}."
        )
    return value


def _emit(
    bb: relax.BlockBuilder, name: str, own: Callable[..., Any] | None, inputs: list[relax.Expr], *given: float
) -> relax.Var:
    inputs = [value if isinstance(value, relax.Var) else bb.emit(value) for value in inputs]
    if own:
        try:
            return bb.emit_te(own, *inputs, *given)
        except TypeError as error:
            if "'Var'" not in str(error):
                raise
            raise LayerError(
                f"Your `{name}` needs the number of tokens as a Python number, and here that is a symbol. "
                "Use it as it comes from the shape, without `int`."
            ) from None
    return bb.emit(relax.call_dps_packed(f"stand_in.{name}", inputs, inputs[0].ty))


def scratch_bytes(function: Any) -> int:
    """Gives the size of all the buffers that a PrimFunc allocates. It may come in a module or a schedule."""
    module = getattr(function, "mod", function)
    (function,) = module.functions.values() if isinstance(module, tvm.IRModule) else (module,)
    buffers = allocations(function)
    for buffer in buffers:
        if not all(isinstance(size, tirx.IntImm) for size in buffer.ty.shape):
            raise ValueError(f"The size of `{buffer.name}` is known only when the kernel runs.")
    return sum(prod(map(int, b.ty.shape)) * tvm.DataType(str(b.ty.dtype)).itemsize for b in buffers)
