"""The usual layers and their usual mistakes. `locate` adds those of any layer, such as leaving it out.

Each takes the data as its first argument and its parameter, if it has one, as its second. `with_weight`
binds a parameter that is not one of the case's inputs.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.diagnose.mistakes import Mistake
from course_utils.diagnose.reference import Compute, Layer, as_torch

IMAGE_AXES = ("image", "channel", "row", "column")
ROW_AXES = ("row", "column")


def with_weight(layer: Layer, weight: np.ndarray) -> Layer:
    """`layer` with its second argument fixed."""
    tensor = as_torch(weight)

    def bound(compute: Compute) -> Compute:
        return lambda x: compute(x, tensor)

    mistakes = tuple(replace(mistake, compute=bound(mistake.compute)) for mistake in layer.mistakes)
    return replace(layer, compute=bound(layer.compute), mistakes=mistakes)


def conv2d(
    name: str = "the convolution", inputs: tuple[str | int, ...] = (), stride: int = 1, padding: int = 0
) -> Layer:
    def conv(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x, w, stride=stride, padding=padding)

    def one_pixel(x: torch.Tensor, w: torch.Tensor, dims: tuple[int, ...]) -> torch.Tensor:
        merged = torch.zeros_like(w)
        merged[..., : 1 if 2 in dims else None, : 1 if 3 in dims else None] = w.sum(dims, keepdim=True)
        return conv(x, merged)

    forward = "A deep-learning convolution reads the window and the kernel in the same direction."
    channels = "Every input channel contributes, each through its own slice of the kernel."
    window = "Both window offsets belong in the input's index."
    mistakes = (
        Mistake("kernel-flipped", "uses its kernel flipped", lambda x, w: conv(x, w.flip(2, 3)), forward),
        Mistake(
            "kernel-flipped", "uses its kernel flipped upside down", lambda x, w: conv(x, w.flip(2)), forward
        ),
        Mistake(
            "kernel-flipped",
            "uses its kernel flipped left to right",
            lambda x, w: conv(x, w.flip(3)),
            forward,
        ),
        Mistake(
            "kernel-transposed",
            "uses its kernel transposed: rows and columns are swapped",
            lambda x, w: conv(x, w.transpose(2, 3)),
            "The offset that moves down the image must also move down the kernel.",
        ),
        Mistake(
            "image-transposed",
            "reads the image transposed: rows and columns are swapped",
            lambda x, w: conv(x.transpose(2, 3), w),
            "The layout is (image, channel, row, column).",
        ),
        Mistake("one-channel", "sums only input channel 0", lambda x, w: conv(x[:, :1], w[:, :1]), channels),
        Mistake(
            "one-channel",
            "reads only channel 0 of the input",
            lambda x, w: conv(x[:, :1].expand_as(x), w),
            channels,
        ),
        Mistake(
            "one-channel",
            "reads only input channel 0 of the kernel",
            lambda x, w: conv(x, w[:, :1].expand_as(w)),
            channels,
        ),
        Mistake(
            "one-filter",
            "uses filter 0 for every output channel",
            lambda x, w: conv(x, w[:1].expand_as(w)),
            "The kernel's first axis is the output channel.",
        ),
        Mistake(
            "window-still", "never moves across its window", lambda x, w: one_pixel(x, w, (2, 3)), window
        ),
        Mistake("window-still", "never moves down its window", lambda x, w: one_pixel(x, w, (2,)), window),
        Mistake(
            "window-still", "never moves along its window's rows", lambda x, w: one_pixel(x, w, (3,)), window
        ),
        *(
            Mistake(
                f"conv-{argument}",
                f"has `{argument}` {value}",
                lambda x, w, changed={argument: value}: F.conv2d(
                    x, w, **{"stride": stride, "padding": padding, **changed}
                ),
                "Compare the order and values of its stride, padding and dilation with the network's.",
            )
            for argument, value in (
                ("stride", stride % 2 + 1),
                ("padding", 0 if padding else 1),
                ("dilation", 2),
            )
        ),
    )
    return Layer(name, conv, inputs, mistakes, IMAGE_AXES)


def bias(
    name: str = "the bias", inputs: tuple[str | int, ...] = (), axes: tuple[str, ...] = ROW_AXES
) -> Layer:
    """Adds a vector along axis 1."""

    def along(x: torch.Tensor, b: torch.Tensor, axis: int = 1) -> torch.Tensor:
        return b.flatten()[: x.shape[axis]].reshape([-1 if i == axis else 1 for i in range(x.ndim)])

    advice = f"It is added once, and has one value for each {axes[1]}."
    mistakes = (
        Mistake("bias-subtracted", "is subtracted instead of added", lambda x, b: x - along(x, b), advice),
        Mistake("bias-multiplied", "is multiplied instead of added", lambda x, b: x * along(x, b), advice),
        Mistake("bias-one-value", "adds its first value everywhere", lambda x, b: x + b.flatten()[0], advice),
        *(
            Mistake("wrong-axis", f"is indexed by the {word}", lambda x, b, i=i: x + along(x, b, i), advice)
            for i, word in enumerate(axes)
            if i != 1
        ),
    )
    return Layer(name, lambda x, b: x + along(x, b), inputs, mistakes, axes)


def dense(name: str = "the matrix product", inputs: tuple[str | int, ...] = ()) -> Layer:
    """`x @ w.T`, with the weight in PyTorch's (outputs, inputs) order."""
    stored = "PyTorch stores the weight as (outputs, inputs)."
    summed = "The summed index appears in both operands."
    mistakes = (
        Mistake("weight-transposed", "uses its weight transposed", lambda x, w: x @ w, stored),
        Mistake(
            "weight-reshaped",
            "reads its weight as if it were stored (inputs, outputs)",
            lambda x, w: x @ w.reshape(w.shape[::-1]),
            f"{stored} Reshaping is not transposing.",
        ),
        Mistake(
            "one-filter",
            "uses row 0 of the weight for every output",
            lambda x, w: x @ w[:1].expand_as(w).T,
            stored,
        ),
        Mistake(
            "sum-index", "reads only column 0 of the data", lambda x, w: x[:, :1].expand_as(x) @ w.T, summed
        ),
        Mistake(
            "sum-index", "reads only column 0 of the weight", lambda x, w: x @ w[:, :1].expand_as(w).T, summed
        ),
        Mistake(
            "sum-short",
            "leaves the last term out of its sum",
            lambda x, w: x[:, :-1] @ w[:, :-1].T,
            "A range's end is exclusive.",
        ),
        Mistake(
            "sum-short",
            "leaves the first term out of its sum",
            lambda x, w: x[:, 1:] @ w[:, 1:].T,
            "Indices start at 0.",
        ),
        Mistake(
            "wrong-operator",
            "adds its operands instead of multiplying them",
            lambda x, w: x.sum(1, keepdim=True) + w.sum(1),
        ),
    )
    return Layer(name, lambda x, w: x @ w.T, inputs, mistakes, ROW_AXES)


def relu(name: str = "the ReLU", axes: tuple[str, ...] = ()) -> Layer:
    advice = "It keeps what is positive, and makes the rest 0."
    mistakes = (
        Mistake("min-for-max", "takes the minimum instead of the maximum", lambda x: x.clamp(max=0), advice),
        Mistake("relu-abs", "takes the absolute value", torch.abs, advice),
        Mistake("relu-floor", "cuts off at 1 instead of 0", lambda x: x.clamp(min=1), advice),
        Mistake("wrong-activation", "is a sigmoid", torch.sigmoid, advice),
        Mistake("wrong-activation", "is a tanh", torch.tanh, advice),
    )
    return Layer(name, torch.relu, (), mistakes, axes)


def max_pool(name: str = "the max-pool", size: int = 2) -> Layer:
    def pool(x: torch.Tensor) -> torch.Tensor:
        return F.max_pool2d(x, size)

    def crop(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return y[..., : x.shape[2] // size, : x.shape[3] // size]

    largest = "Each output is the largest value of its window."
    order = "`pool2d` takes kernel, stride, dilation and padding, in that order."
    step = "Windows do not overlap: each starts a whole window after the last."
    mistakes = (
        Mistake(
            "pool-kind", "takes the average instead of the maximum", lambda x: F.avg_pool2d(x, size), largest
        ),
        Mistake(
            "pool-kind",
            "takes the sum instead of the maximum",
            lambda x: F.avg_pool2d(x, size) * size**2,
            largest,
        ),
        Mistake("min-for-max", "takes the minimum instead of the maximum", lambda x: -pool(-x), largest),
        Mistake(
            "pool-window",
            "reads only the first element of each window",
            lambda x: crop(x[..., ::size, ::size], x),
            largest,
        ),
        Mistake(
            "pool-window",
            "reads only the first row of each window",
            lambda x: crop(F.max_pool2d(x, (1, size), size), x),
            largest,
        ),
        Mistake(
            "pool-window",
            "reads only the first column of each window",
            lambda x: crop(F.max_pool2d(x, (size, 1), size), x),
            largest,
        ),
        Mistake(
            "pool-argument",
            f"has `stride` 1 and `dilation` {size}: the two are swapped",
            lambda x: F.max_pool2d(x, size, 1, dilation=size),
            order,
        ),
        Mistake("pool-argument", "has `stride` 1", lambda x: F.max_pool2d(x, size, 1), step),
        Mistake(
            "pool-stride",
            "moves its window by 1 at a time",
            lambda x: crop(F.max_pool2d(x, size, 1), x),
            step,
        ),
        Mistake(
            "pool-argument",
            f"has `dilation` {size}",
            lambda x: F.max_pool2d(x, size, size, dilation=size),
            order,
        ),
        Mistake("pool-argument", "has `padding` 1", lambda x: F.max_pool2d(x, size, padding=1), order),
        Mistake(
            "pool-argument", f"has a `kernel` of {size + 1}", lambda x: F.max_pool2d(x, size + 1, size), order
        ),
    )
    return Layer(name, pool, (), mistakes, IMAGE_AXES)


def flatten(name: str = "the flatten") -> Layer:
    orders = {(0, 2, 3, 1): "row, column, channel", (0, 1, 3, 2): "channel, column, row"}
    orders |= {(0, 3, 2, 1): "column, row, channel", (0, 2, 1, 3): "row, channel, column"}
    mistakes = tuple(
        Mistake(
            "flatten-order",
            f"puts the features in the order {words}",
            lambda x, order=order: x.permute(order).flatten(1),
            "The dense layer's weights expect PyTorch's order: channel, row, column.",
        )
        for order, words in orders.items()
    )
    return Layer(name, lambda x: x.flatten(1), (), mistakes, ("image", "feature"))


def softmax(name: str = "the softmax") -> Layer:
    def naive(x: torch.Tensor) -> torch.Tensor:
        powers = x.float().exp()
        return (powers / powers.sum(1, keepdim=True)).double()

    each_row = "Each row must sum to 1 by itself."
    stable = "Shift each row by its own maximum first: the result is the same, and no exponent is above 0."
    mistakes = (
        Mistake("wrong-axis", "runs along axis 0, across the batch", lambda x: x.softmax(0), each_row),
        Mistake(
            "wrong-axis",
            "normalises the whole batch at once",
            lambda x: x.flatten().softmax(0).view_as(x),
            each_row,
        ),
        Mistake(
            "softmax-log",
            "is a log-softmax",
            lambda x: x.log_softmax(1),
            "The output should be probabilities.",
        ),
        Mistake(
            "softmax-unnormalised",
            "never divides by the sum",
            lambda x: (x - x.amax(1, keepdim=True)).exp(),
            each_row,
        ),
        Mistake("softmax-unstable", "overflows: `exp` of a large input is beyond float32", naive, stable),
        # Every unsafe shift leaves the same NaNs, so the values do not tell which one was used.
        Mistake("softmax-unstable", "is not stable: `exp` leaves the range of float32", naive, stable),
    )

    def parts(x: torch.Tensor) -> list[torch.Tensor]:
        peak = x.amax(1, keepdim=True)
        sums = [x.exp().sum(1), (x - peak).exp().sum(1)]
        inverses = [f(total) for total in sums for f in (torch.reciprocal, torch.log)]
        return [
            peak,
            -peak,
            x - peak,
            x.exp(),
            (x - peak).exp(),
            x.logsumexp(1),
            x.log_softmax(1),
            *sums,
            *inverses,
        ]

    return Layer(name, lambda x: x.softmax(1), (), mistakes, ROW_AXES, parts)


def cnn(weights: dict[str, np.ndarray]) -> tuple[Layer, ...]:
    """The course's network."""
    return (
        with_weight(conv2d(), weights["conv_weight"]),
        with_weight(bias("the convolution's bias", axes=IMAGE_AXES), weights["conv_bias"]),
        relu("the first ReLU", IMAGE_AXES),
        max_pool(),
        flatten(),
        with_weight(dense("the first dense layer (fc1)"), weights["fc1_weight"]),
        with_weight(bias("the first dense layer's bias (fc1)"), weights["fc1_bias"]),
        relu("the second ReLU", ROW_AXES),
        with_weight(dense("the second dense layer (fc2)"), weights["fc2_weight"]),
        with_weight(bias("the second dense layer's bias (fc2)"), weights["fc2_bias"]),
        softmax(),
    )
