"""Cases for exercises whose answer is one layer of `(x, weight, bias)`, in TE or in a registered function."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from course_utils.authoring.spec import sizes
from course_utils.diagnose import layers
from course_utils.diagnose.reference import Layer, Mistake
from course_utils.judge.exercise import Case, signed


def with_mistakes(layer: Layer, *mistakes: Mistake) -> Layer:
    return replace(layer, mistakes=(*layer.mistakes, *mistakes))


def _bias_after(product: Layer, weight: np.ndarray) -> Layer:
    bias, terms = layers.bias(inputs=(product.name, 2), axes=product.axes), weight[0].size
    inside = Mistake(
        "bias-in-sum",
        f"is added {terms} times, once with each term of the sum",
        lambda y, b: bias.compute(y, b * terms),
        "Finish the sum first, and add the bias to its result.",
    )
    return with_mistakes(bias, inside)


def dense_case(rng: np.random.Generator, batch: int, inputs: int, outputs: int) -> Case:
    arrays = [signed(rng, batch, inputs), signed(rng, outputs, inputs), signed(rng, outputs)]
    short = Mistake(
        "sum-short",
        f"sums only the first {outputs} of its {inputs} terms",
        lambda x, w: x[:, :outputs] @ w[:, :outputs].T,
        "The sum runs over the inputs, not the outputs.",
    )
    product = with_mistakes(layers.dense(inputs=(0, 1)), short)
    label = f"a batch of {batch} with {inputs} inputs and {outputs} outputs"
    return Case.of(label, arrays, [product, _bias_after(product, arrays[1])])


def dense_cases(rng: np.random.Generator) -> Iterator[Case]:
    # Equal sizes come first: swapped indices then stay in bounds, and the values tell which were swapped.
    yield dense_case(rng, 4, 4, 4)
    yield dense_case(rng, 3, 7, 5)


def secret_dense_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield dense_case(rng, *sizes(rng, 3))


def _conv_case(rng: np.random.Generator, label: str, x: tuple[int, ...], filters: int, *kernel: int) -> Case:
    arrays = [signed(rng, *x), signed(rng, filters, x[1], *kernel), signed(rng, filters)]
    conv = layers.conv2d(inputs=(0, 1))
    return Case.of(label, arrays, [conv, _bias_after(conv, arrays[1])])


def conv_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Each case drops one assumption, so the first that fails names the assumption that an answer made."""
    yield _conv_case(rng, "one image with one input channel", (1, 1, 6, 6), 4, 3, 3)
    yield _conv_case(rng, "a batch of 3 images", (3, 1, 6, 6), 4, 3, 3)
    yield _conv_case(rng, "4 input channels", (2, 4, 6, 6), 4, 3, 3)
    yield _conv_case(rng, "a 7 x 10 image with 5 filters of 2 x 4", (2, 3, 7, 10), 5, 2, 4)


def secret_conv_cases(rng: np.random.Generator) -> Iterator[Case]:
    batch, channels, filters = sizes(rng, 3)
    x, kernel = (batch, channels, *sizes(rng, 2, least=7)), sizes(rng, 2)
    yield _conv_case(
        rng, f"shape {x} with {filters} filters of {kernel[0]} x {kernel[1]}", x, filters, *kernel
    )
