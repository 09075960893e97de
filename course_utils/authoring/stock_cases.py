"""Cases that several lessons share: one dense or convolution layer of `(x, weight, bias)`, and the CNN."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from course_utils.diagnose import layers
from course_utils.diagnose.mistakes import Mistake
from course_utils.diagnose.reference import Layer
from course_utils.judge.cases import Case, Draw, case
from course_utils.model import random_weights, torch_cnn


def _bias_after(product: Layer, weight: np.ndarray) -> Layer:
    bias, terms = layers.bias(inputs=(product.name, 2), axes=product.axes), weight[0].size
    inside = Mistake(
        "bias-in-sum",
        f"is added {terms} times, once with each term of the sum",
        lambda y, b: bias.compute(y, b * terms),
        "Finish the sum first, and add the bias to its result.",
    )
    return bias.with_mistakes(inside)


def dense_case(draw: Draw, batch: int, inputs: int, outputs: int) -> Case:
    arrays = [draw.signed(batch, inputs), draw.signed(outputs, inputs), draw.signed(outputs)]
    short = Mistake(
        "sum-short",
        f"sums only the first {outputs} of its {inputs} terms",
        lambda x, w: x[:, :outputs] @ w[:, :outputs].T,
        "The sum runs over the inputs, not the outputs.",
    )
    product = layers.dense(inputs=(0, 1)).with_mistakes(short)
    label = f"a batch of {batch} with {inputs} inputs and {outputs} outputs"
    return case(*arrays, label=label, expected=[product, _bias_after(product, arrays[1])])


def dense_cases(draw: Draw) -> Iterator[Case]:
    # Equal sizes come first: swapped indices then stay in bounds, and the values tell which were swapped.
    yield dense_case(draw, 4, 4, 4)
    yield dense_case(draw, 3, 7, 5)


def secret_dense_cases(draw: Draw) -> Iterator[Case]:
    yield dense_case(draw, *draw.sizes(3))


def _conv_case(draw: Draw, label: str, x: tuple[int, ...], filters: int, *kernel: int) -> Case:
    arrays = [draw.signed(*x), draw.signed(filters, x[1], *kernel), draw.signed(filters)]
    conv = layers.conv2d(inputs=(0, 1))
    return case(*arrays, label=label, expected=[conv, _bias_after(conv, arrays[1])])


def conv_cases(draw: Draw) -> Iterator[Case]:
    """Each case drops one assumption, so the first that fails names the assumption that an answer made."""
    yield _conv_case(draw, "one image with one input channel", (1, 1, 6, 6), 4, 3, 3)
    yield _conv_case(draw, "a batch of 3 images", (3, 1, 6, 6), 4, 3, 3)
    yield _conv_case(draw, "4 input channels", (2, 4, 6, 6), 4, 3, 3)
    yield _conv_case(draw, "a 7 x 10 image with 5 filters of 2 x 4", (2, 3, 7, 10), 5, 2, 4)


def secret_conv_cases(draw: Draw) -> Iterator[Case]:
    batch, channels, filters = draw.sizes(3)
    x, kernel = (batch, channels, *draw.sizes(2, least=7)), draw.sizes(2)
    label = f"shape {x} with {filters} filters of {kernel[0]} x {kernel[1]}"
    yield _conv_case(draw, label, x, filters, *kernel)


def cnn_case(draw: Draw, batch: int) -> Case:
    """A case for an answer that builds the whole network: `answer(weights, batch_size) -> IRModule`."""
    weights = random_weights(draw)
    images, label = draw.signed(batch, 1, 28, 28), f"a batch of {batch}"
    return case(images, label=label, expected=layers.cnn(weights), weights=weights, batch_size=batch)


def cnn_cases(draw: Draw) -> Iterator[Case]:
    """There are two sizes, because any one of them could be written into the answer."""
    return (cnn_case(draw, batch) for batch in (4, 1))


def secret_cnn_cases(draw: Draw) -> Iterator[Case]:
    yield cnn_case(draw, int(draw.choice([2, 3, 5, 6, 7])))


def pytorch_baseline(tried: Case) -> Callable[[], object]:
    """The leaderboard times an answer to `cnn_case` against this run of the same network."""
    model, images = torch_cnn(tried.given["weights"]), torch.from_numpy(tried.inputs[0])
    return lambda: model(images)
