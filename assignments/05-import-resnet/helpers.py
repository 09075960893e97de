"""An operator table for all of ResNet-18, which the checks hand to a translator and the finale builds on.

A converter is called as `converter(bb, layer, *args, **kwargs)` and returns a Relax value. The two that are
also exercises use Relax's ready-made operators here, which those exercises don't accept.
"""

import operator
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import prod
from typing import Any

import torch
from torch import nn
from tvm import relax, topi

Converter = Callable[..., Any]


def _constant(tensor: torch.Tensor) -> Any:
    return relax.const(tensor.detach().float().contiguous().numpy())


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _conv2d(bb: relax.BlockBuilder, layer: nn.Conv2d, x: Any) -> Any:
    if layer.padding_mode != "zeros" or isinstance(layer.padding, str):
        raise NotImplementedError(f"The table's Conv2d pads only with a given number of zeros: {layer}")
    settings = layer.stride, layer.padding, layer.dilation, layer.groups
    y = bb.emit(relax.op.nn.conv2d(x, _constant(layer.weight), *settings))
    return y if layer.bias is None else bb.emit(y + _constant(layer.bias.view(-1, 1, 1)))


def _batch_norm(layout: str, bb: relax.BlockBuilder, layer: nn.BatchNorm2d, x: Any) -> Any:
    if layer.training or not layer.track_running_stats:
        raise NotImplementedError(f"The table's BatchNorm2d needs running statistics and `eval()`: {layer}")
    # Each channel's function is a straight line, so two points on it tell all.
    points = torch.arange(2.0).double().view(2, 1, 1, 1).expand(2, layer.num_features, 1, 1)
    at_0, at_1 = (y if layout == "NCHW" else y.flatten() for y in deepcopy(layer).double()(points))
    return bb.emit(x * _constant(at_1 - at_0) + _constant(at_0))


def _max_pool(layout: str, bb: relax.BlockBuilder, layer: nn.MaxPool2d, x: Any) -> Any:
    window = map(_pair, (layer.kernel_size, layer.stride, layer.dilation))
    return bb.emit_te(topi.nn.pool2d, x, *window, _pair(layer.padding) * 2, "max", layer.ceil_mode, layout)


def _average(layout: str, bb: relax.BlockBuilder, layer: nn.AdaptiveAvgPool2d, x: Any) -> Any:
    return bb.emit_te(topi.nn.adaptive_pool, x, _pair(layer.output_size), "avg", layout)


def _relu(bb: relax.BlockBuilder, _: Any, x: Any) -> Any:
    return bb.emit_te(topi.nn.relu, x)


def _linear(bb: relax.BlockBuilder, layer: nn.Linear, x: Any) -> Any:
    bias = None if layer.bias is None else _constant(layer.bias)
    return bb.emit_te(topi.nn.dense, x, _constant(layer.weight), bias)


def _flatten(bb: relax.BlockBuilder, _: Any, x: Any, start_dim: int = 0) -> Any:
    shape = [int(size) for size in x.ty.shape.values]
    return bb.emit_te(topi.reshape, x, [*shape[:start_dim], prod(shape[start_dim:])])


def _binary(compute: Callable[..., Any], bb: relax.BlockBuilder, _: Any, a: Any, b: Any) -> Any:
    return bb.emit_te(compute, a, b)


def resnet_table(layout: str = "NCHW") -> dict[Any, Converter]:
    """A new table. With the layout `NHWC` it has no convolution: that is for the caller to add."""
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f"The layout should be NCHW or NHWC, not {layout!r}.")
    return {
        **({nn.Conv2d: _conv2d} if layout == "NCHW" else {}),
        nn.BatchNorm2d: partial(_batch_norm, layout),
        nn.ReLU: _relu,
        nn.MaxPool2d: partial(_max_pool, layout),
        nn.AdaptiveAvgPool2d: partial(_average, layout),
        nn.Linear: _linear,
        operator.add: partial(_binary, topi.add),
        operator.sub: partial(_binary, topi.subtract),
        operator.mul: partial(_binary, topi.multiply),
        torch.flatten: _flatten,
        "relu": _relu,
    }
