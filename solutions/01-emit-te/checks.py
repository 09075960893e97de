"""01-emit-te: five layers as tensor expressions, a small graph, and the whole network."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tvm import te, topi

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Layer,
    Mistake,
    Module,
    Tensors,
    case,
    exercise,
    layers,
    stock_cases,
)


def _relu_case(draw: Draw, *shape: int) -> Case:
    # The values are spread widely enough to show a ceiling as well as a floor.
    return case(draw.signed(*shape) * 5, label=f"a tensor of shape {shape}", expected=[layers.relu()])


@exercise(Tensors(), secret_cases=lambda draw: [_relu_case(draw, *draw.sizes(3))])
def relu(draw: Draw) -> Iterator[Case]:
    for shape in (4, 6), (2, 3, 4, 5), (9,), (3, 2, 4), (2, 3, 1, 2, 3):
        yield _relu_case(draw, *shape)


dense = exercise(Tensors(), secret_cases=stock_cases.secret_dense_cases)(stock_cases.dense_cases)
conv2d = exercise(Tensors(), secret_cases=stock_cases.secret_conv_cases)(stock_cases.conv_cases)


def _pool_case(draw: Draw, size: int, *shape: int) -> Case:
    pool = layers.max_pool(size=size).with_mistakes(
        Mistake(
            "pool-floor",
            "never gives less than 0, even where a whole window is negative",
            lambda x: F.max_pool2d(x, size).relu(),
            "Only the window's own values take part in the maximum.",
        ),
        Mistake(
            "pool-window",
            "reads only the diagonal of each window",
            lambda x: x.unfold(2, size, size).unfold(3, size, size).diagonal(0, 4, 5).amax(4),
            "Rows and columns each need an offset of their own.",
        ),
        Mistake(
            "pool-stride",
            f"moves its window by 2 at a time, although `size` is {size}",
            lambda x: F.max_pool2d(x, size, 2)[..., : x.shape[2] // size, : x.shape[3] // size],
            "Each window starts a whole window after the last, so the step is `size`.",
        ),
    )
    x = draw.signed(*shape) - np.float32(size / 2)  # Some windows then hold only negative values.
    return case(x, label=f"size {size} on shape {shape}", expected=[pool], size=size)


@exercise(Tensors(), secret_cases=lambda draw: [_pool_case(draw, 4, *draw.sizes(2), *draw.sizes(2, least=8))])
def max_pool(draw: Draw) -> Iterator[Case]:
    yield _pool_case(draw, 2, 2, 3, 6, 6)
    yield _pool_case(draw, 3, 3, 2, 8, 13)
    lowest = (-3.39e38 * draw.uniform(0.96, 1, (1, 2, 4, 4))).astype("float32")
    yield case(lowest, label="values near the lowest float32", expected=[layers.max_pool(size=2)], size=2)


_LARGE = "scores in the hundreds"
_SOFTMAX = layers.softmax().with_mistakes(
    Mistake(
        "softmax-total",
        "divides by the sum of the scores themselves",
        lambda x: (x - x.amax(1, keepdim=True)).exp() / x.sum(1, keepdim=True),
        "The total is that of the exponentials.",
    )
)


def _unstable(attempt: Attempt) -> Iterator[Finding]:
    # Large scores are tried only once small ones are right. Every unsafe shift leaves the same NaNs, so
    # the output does not tell which one was used.
    if attempt.case.label == _LARGE and (lost := ~np.isfinite(attempt.outputs[0])).any():
        yield Finding(
            "softmax-unstable",
            f"The softmax is not stable: {_SOFTMAX.region(lost)} are NaN or infinite. In float32, "
            "`exp` overflows above about 89, and gives 0 below about -104.",
            advice="Subtract each row's own maximum from that row before `exp`.",
        )


def _far_apart(draw: Draw, batch: int, classes: int) -> Case:
    """Rows lie far above or far below 0, and some are so wide that no shift but their maximum is safe."""
    scores = draw.signed(batch, classes)
    scores[0] += 300
    scores[1] -= 300
    scores[2, 1:3] += 400
    scores[3, 0] += 400  # The maximum may stand at either end.
    scores[4, -1] += 400
    return case(scores, label=_LARGE, expected=[_SOFTMAX])


@exercise(Tensors(), secret_cases=lambda draw: [_far_apart(draw, *draw.sizes(2, least=5))], explain=_unstable)
def softmax(draw: Draw) -> Iterator[Case]:
    yield case(draw.signed(3, 5), label="small scores", expected=[_SOFTMAX])
    yield _far_apart(draw, 5, 10)


#: Layers for the learner to call without knowing them, in TE and in PyTorch.
_SEALED = {
    "mirror": (lambda x: topi.flip(x, len(x.shape) - 1) * 2.0, lambda x: x.flip(-1) * 2),
    "wave": (topi.cos, torch.cos),
}


def _with_prim_func(answer: Answer, given: Given) -> Any:
    shape = tuple(given["shape"])
    x = te.placeholder(shape, "float32", name="x")
    layer = te.create_prim_func([x, _SEALED[given["layer"]][0](x)])
    return answer(layer.without_attr("global_symbol"), shape)


def _skip_case(draw: Draw, layer: str, *shape: int) -> Case:
    call, both = "the call of `layer`", "Its operands are the result of `layer` and the original `x`."
    addition = Layer("the addition", torch.add, (call, 0)).with_mistakes(
        Mistake("skip-operand", "adds the result of `layer` to itself", lambda y, x: y + y, both),
        Mistake("skip-operand", "adds `x` to itself", lambda y, x: x + x, both),
        Mistake("wrong-operator", "multiplies instead", torch.mul, both),
        Mistake("wrong-order", "comes after the ReLU", lambda y, x: y.relu() + x, "The ReLU takes the sum."),
    )
    steps, label = [Layer(call, _SEALED[layer][1]), addition, layers.relu()], f"a layer of shape {shape}"
    return case(draw.signed(*shape), label=label, expected=steps, layer=layer, shape=shape)


@exercise(
    Module(_with_prim_func, "IRModule"),
    secret_cases=lambda draw: [_skip_case(draw, "mirror", *draw.sizes(4))],
)
def skip_connection(draw: Draw) -> Iterator[Case]:
    yield _skip_case(draw, "mirror", 4, 6)
    yield _skip_case(draw, "wave", 2, 3, 5)


cnn = exercise(Module(returns="IRModule"), secret_cases=stock_cases.secret_cnn_cases)(stock_cases.cnn_cases)
