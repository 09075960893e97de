"""An operator table for all of ResNet-18, and the parts of the fast network that are no exercise.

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
import tvm
from torch import fx, nn
from tvm import relax, s_tir, te, tirx, topi

from course_utils.authoring import outline

Converter = Callable[..., Any]


def _constant(tensor: torch.Tensor) -> Any:
    return relax.const(tensor.detach().float().contiguous().numpy())


def _pair(value: Any) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, list | tuple) else (value,)
    return values * 2 if len(values) == 1 else values


def _shape(x: Any) -> list[int]:
    return [int(size) for size in x.ty.shape.values]


def require(layer: nn.Module, **supported: Any) -> None:
    """Refuses a layer with other settings, for which a converter would give wrong numbers."""
    for name, wanted in supported.items():
        if (found := getattr(layer, name)) != wanted:
            raise NotImplementedError(f"Only {name}={wanted!r} is supported, and {layer} has {found!r}.")


def _require_images(layer: nn.Module, x: Any) -> None:
    if x.ty.ndim != 4:
        raise NotImplementedError(
            f"{layer} is supported only on a batch of images, and got shape {_shape(x)}."
        )


def square_window(layer: nn.Conv2d) -> tuple[int, int, int]:
    """The size, stride and padding of a plain convolution that treats rows and columns alike."""
    if isinstance(layer.padding, str):
        raise NotImplementedError(
            f"Only a padding in pixels is supported, and {layer} has {layer.padding!r}."
        )
    alike = {name: (getattr(layer, name)[0],) * 2 for name in ("kernel_size", "stride", "padding")}
    require(layer, groups=1, dilation=(1, 1), padding_mode="zeros", **alike)
    return layer.kernel_size[0], layer.stride[0], layer.padding[0]


def named(tensor: te.Tensor, name: str) -> te.Tensor:
    """The same tensor expression, whose block a schedule will find under this name."""
    op = tensor.op
    return tvm.get_global_func("te.ComputeOp")(name, op.tag, op.attrs, op.axis, op.body).output(0)


def _conv2d(bb: relax.BlockBuilder, layer: nn.Conv2d, x: Any) -> Any:
    if layer.padding_mode != "zeros" or isinstance(layer.padding, str):
        raise NotImplementedError(f"The table's Conv2d pads only with a given number of zeros: {layer}")
    _require_images(layer, x)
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
    require(layer, return_indices=False)
    _require_images(layer, x)
    window = map(_pair, (layer.kernel_size, layer.stride, layer.dilation))
    return bb.emit_te(topi.nn.pool2d, x, *window, _pair(layer.padding) * 2, "max", layer.ceil_mode, layout)


def _average(layout: str, bb: relax.BlockBuilder, layer: nn.AdaptiveAvgPool2d, x: Any) -> Any:
    _require_images(layer, x)
    image = (_shape(x)[layout.index(axis)] for axis in "HW")  # A size of None keeps the image's.
    size = [wanted or found for wanted, found in zip(_pair(layer.output_size), image, strict=True)]
    return bb.emit_te(topi.nn.adaptive_pool, x, size, "avg", layout)


def _relu(bb: relax.BlockBuilder, _: Any, x: Any) -> Any:
    return bb.emit_te(topi.nn.relu, x)


def _linear(layout: str, bb: relax.BlockBuilder, layer: nn.Linear, x: Any) -> Any:
    if x.ty.ndim < 2 or (layout, x.ty.ndim) == ("NHWC", 4):
        raise NotImplementedError(f"The {layout} table has no {layer} on a tensor of {x.ty.ndim} axes.")
    bias = None if layer.bias is None else _constant(layer.bias)
    return bb.emit_te(topi.nn.dense, x, _constant(layer.weight), bias)


def _to_channels_last(bb: relax.BlockBuilder, _: Any, x: Any) -> Any:
    return bb.emit_te(topi.transpose, x, (0, 2, 3, 1)) if x.ty.ndim == 4 else x


def _to_channels_first(bb: relax.BlockBuilder, _: Any, x: Any) -> Any:
    return bb.emit_te(topi.transpose, x, (0, 3, 1, 2)) if x.ty.ndim == 4 else x


def _flatten(
    layout: str, bb: relax.BlockBuilder, _: Any, input: Any, start_dim: int = 0, end_dim: int = -1
) -> Any:
    """The parameters have PyTorch's names, since a network may give them as keywords."""
    x = _to_channels_first(bb, _, input) if layout == "NHWC" else input
    shape = _shape(x) or [1]
    start, end = start_dim % len(shape), end_dim % len(shape) + 1
    y = bb.emit_te(topi.reshape, x, [*shape[:start], prod(shape[start:end]), *shape[end:]])
    return _to_channels_last(bb, _, y) if layout == "NHWC" else y


def _binary(layout: str, compute: Callable[..., Any], bb: relax.BlockBuilder, _: Any, a: Any, b: Any) -> Any:
    def lined_up(x: Any) -> Any:
        """Values of four axes have their channels last. A parameter, or one of fewer axes, has not."""
        if not isinstance(x, relax.Expr) or (x.ty.ndim == 4 and isinstance(x, relax.Var)):
            return x
        return _to_channels_last(bb, _, bb.emit_te(topi.reshape, x, [1] * (4 - x.ty.ndim) + _shape(x)))

    rank = max(x.ty.ndim for x in (a, b) if isinstance(x, relax.Expr))
    if layout == "NHWC" and rank > 4:
        raise NotImplementedError(f"The NHWC table has no arithmetic on a tensor of {rank} axes.")
    return bb.emit_te(compute, *(map(lined_up, (a, b)) if (layout, rank) == ("NHWC", 4) else (a, b)))


@fx.wrap
def channels_last(x: torch.Tensor) -> torch.Tensor:
    """Marks where a translation with the NHWC table changes the layout. To PyTorch it is no step."""
    return x


@fx.wrap
def channels_first(x: torch.Tensor) -> torch.Tensor:
    return x


def resnet_table(layout: str = "NCHW") -> dict[Any, Converter]:
    """A new table. With the layout `NHWC` it has no convolution: that is for the caller to add."""
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f"The layout should be NCHW or NHWC, not {layout!r}.")
    transposes: dict[Any, Converter] = {channels_last: _to_channels_last, channels_first: _to_channels_first}
    return {
        **({nn.Conv2d: _conv2d} if layout == "NCHW" else transposes),
        nn.BatchNorm2d: partial(_batch_norm, layout),
        nn.ReLU: _relu,
        nn.MaxPool2d: partial(_max_pool, layout),
        nn.AdaptiveAvgPool2d: partial(_average, layout),
        nn.Linear: partial(_linear, layout),
        operator.add: partial(_binary, layout, topi.add),
        operator.sub: partial(_binary, layout, topi.subtract),
        operator.mul: partial(_binary, layout, topi.multiply),
        torch.flatten: partial(_flatten, layout),
        "relu": _relu,
    }


def conv_kernel(size: int, channels: int, filters: int, last: str = "relu") -> tirx.PrimFunc:
    """A fused kernel to schedule: the block `conv`, and the block `last` with bias, shortcut and ReLU."""
    shape = (1, size, size, filters)
    x = te.placeholder((1, size + 2, size + 2, channels), name="x")
    w, bias = te.placeholder((3, 3, channels, filters), name="w"), te.placeholder((filters,), name="bias")
    shortcut = te.placeholder(shape, name="shortcut")
    r, s, c = (te.reduce_axis((0, extent), name) for extent, name in zip(w.shape, "rsc", strict=False))
    conv = te.compute(
        shape, lambda n, i, j, f: te.sum(x[n, i + r, j + s, c] * w[r, s, c, f], [r, s, c]), "conv"
    )
    y = te.compute(
        shape, lambda n, i, j, f: tirx.max(conv[n, i, j, f] + bias[f] + shortcut[n, i, j, f], 0), last
    )
    return te.create_prim_func([x, w, bias, shortcut, y])


class ChannelsLast(nn.Module):
    """Only for tracing: it puts transposes around the network, so that `main` takes and gives the same."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> Any:
        return channels_first(self.network(channels_last(x)))


def schedule_pool(sch: s_tir.Schedule) -> None:
    """The max-pool, with its lanes along the channels."""
    if outline(sch).kernels["main"].find("pad_temp"):
        sch.compute_inline("pad_temp")
    *_, c, r, s = sch.get_loops("pool_max")
    sch.reorder(r, s, c)
    sch.vectorize(c)
    sch.decompose_reduction("pool_max", r)


def mix_inputs(x: te.Tensor) -> te.Tensor:
    """Winograd's first step. Each image becomes 16 of half the size: one for each of a patch's products."""

    def along(d: Callable[[Any], Any], p: Any) -> Any:
        return d(p) + tirx.Select(p == 1, 1.0, -1.0) * d(2 - p // 2)

    def rule(n: Any, i: Any, j: Any, c: Any) -> Any:
        return along(lambda r: along(lambda s: x[n // 16, 2 * i + r, 2 * j + s, c], n % 4), n // 4 % 4)

    images, size, columns, channels = x.shape
    if int(size) != int(columns):
        raise NotImplementedError(
            f"Only square images are supported, and these have {size} x {columns} pixels."
        )
    x = topi.nn.pad(x, (0, 1, 1, 0), (0, 1 + size % 2, 1 + size % 2, 0), name="pad")
    return te.compute((images * 16, (size + 1) // 2, (size + 1) // 2, channels), rule, name="mix")


def multiply_mixed(x: te.Tensor, weights: te.Tensor) -> te.Tensor:
    """The second. It has the loops of a 1 x 1 convolution, and `weights` is (16, panels, channels, width)."""
    _, count, channels, width = map(int, weights.shape)
    terms = [te.reduce_axis((0, extent), name) for extent, name in zip((1, 1, channels), "rsc", strict=True)]

    def rule(n: Any, i: Any, j: Any, f: Any) -> Any:
        return te.sum(x[n, i, j, terms[2]] * weights[n % 16, f // width, terms[2], f % width], terms)

    return te.compute((*x.shape[:3], count * width), rule, name="conv")


def unmix(products: te.Tensor, size: int) -> te.Tensor:
    """The third: each 2 x 2 patch of outputs, from its 16 products."""

    def along(m: Callable[[Any], Any], k: Any) -> Any:
        return m(3 * k) + m(1) + (1 - 2 * k).astype("float32") * m(2)

    def rule(n: Any, i: Any, j: Any, f: Any) -> Any:
        return along(lambda p: along(lambda q: products[n * 16 + p * 4 + q, i // 2, j // 2, f], j % 2), i % 2)

    return te.compute((products.shape[0] // 16, size, size, products.shape[3]), rule, name="unmix")
