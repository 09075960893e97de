"""How operators become core ATen: PyTorch's own table, and two operators that it leaves out."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import core_aten_decompositions

aten = torch.ops.aten


def table() -> dict[Any, Callable[..., Any]]:
    rules = dict(core_aten_decompositions())
    del rules[aten._safe_softmax.default]  # It would become six operators, most of them on truth values.
    return rules | {
        aten.native_batch_norm.default: _batch_norm,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }


def _batch_norm(*args: Any) -> Any:
    *tensors, is_training, momentum, eps = args
    if is_training:  # It then updates its running statistics, though its schema does not say so.
        raise ValueError("a batch norm is in training mode")
    return aten._native_batch_norm_legit_no_training(*tensors, momentum, eps)


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """`nn.TransformerEncoderLayer` calls this one operator in inference."""
    (weight, bias, *output), (is_gelu, is_norm_first, eps), norms, dense = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
    )
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        q, k, v = (
            F.linear(x, *part).unflatten(-1, (heads, -1)).transpose(1, 2)
            for part in zip(weight.chunk(3), bias.chunk(3), strict=True)
        )
        scores = (q * (width // heads) ** -0.5) @ k.mT
        if mask is not None:
            # Whatever is not 0 hides a key. A mask of type 1 has a row for each sequence, not for each query.
            scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask) != 0, -torch.inf)
        return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *output)

    def feed(x: Tensor) -> Tensor:
        return F.linear((F.gelu if is_gelu else F.relu)(F.linear(x, *dense[:2])), *dense[2:])

    for half, norm in (attend, norms[:2]), (feed, norms[2:]):
        if is_norm_first:
            x = x + half(F.layer_norm(x, [width], *norm, eps))
        else:
            x = F.layer_norm(x + half(x), [width], *norm, eps)
    return x
