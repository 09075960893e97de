"""01-emit-te: five layers as tensor expressions, a small graph, and the whole network."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tvm import te, topi

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Compute,
    Finding,
    Given,
    Layer,
    Mistake,
    Module,
    Tensors,
    cnn_cases,
    conv_cases,
    dense_cases,
    exercise,
    layers,
    region,
    secret_cnn_cases,
    secret_conv_cases,
    secret_dense_cases,
    signed,
    sizes,
    with_mistakes,
)


def _relu_case(rng: np.random.Generator, *shape: int) -> Case:
    # Wide enough to show a ceiling as well as a floor.
    return Case.of(f"a tensor of shape {shape}", [signed(rng, *shape) * 5], [layers.relu()])


relu = exercise(
    Tensors(),
    cases=lambda rng: (
        _relu_case(rng, *shape) for shape in ((4, 6), (2, 3, 4, 5), (9,), (3, 2, 4), (2, 3, 1, 2, 3))
    ),
    secret_cases=lambda rng: [_relu_case(rng, *sizes(rng, 3))],
)

dense = exercise(Tensors(), cases=dense_cases, secret_cases=secret_dense_cases)

conv2d = exercise(Tensors(), cases=conv_cases, secret_cases=secret_conv_cases)


def _pool_case(rng: np.random.Generator, size: int, *shape: int) -> Case:
    floored = Mistake(
        "pool-floor",
        "never gives less than 0, even where a whole window is negative",
        lambda x: F.max_pool2d(x, size).relu(),
        "Only the window's own values take part in the maximum.",
    )
    diagonal = Mistake(
        "pool-window",
        "reads only the diagonal of each window",
        lambda x: x.unfold(2, size, size).unfold(3, size, size).diagonal(0, 4, 5).amax(4),
        "Rows and columns each need an offset of their own.",
    )
    # Shifted down, so that some windows hold only negative values.
    x = signed(rng, *shape) - np.float32(size / 2)
    stride_2 = Mistake(
        "pool-stride",
        f"moves its window by 2 at a time, although `size` is {size}",
        lambda x: F.max_pool2d(x, size, 2)[..., : x.shape[2] // size, : x.shape[3] // size],
        "Each window starts a whole window after the last, so the step is `size`.",
    )
    layer = with_mistakes(layers.max_pool(size=size), floored, diagonal, stride_2)
    return Case.of(f"size {size} on shape {shape}", [x], [layer], size=size)


def _pool_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _pool_case(rng, 2, 2, 3, 6, 6)
    yield _pool_case(rng, 3, 3, 2, 8, 13)
    lowest = (-3.39e38 * rng.uniform(0.96, 1, (1, 2, 4, 4))).astype("float32")
    yield Case.of("values near the lowest float32", [lowest], [layers.max_pool(size=2)], size=2)


max_pool = exercise(
    Tensors(),
    cases=_pool_cases,
    secret_cases=lambda rng: [_pool_case(rng, 4, *sizes(rng, 2), *sizes(rng, 2, least=8))],
)


_LARGE = "scores in the hundreds"


def _softmax_case(label: str, scores: np.ndarray) -> Case:
    wrong_total = Mistake(
        "softmax-total",
        "divides by the sum of the scores themselves",
        lambda x: (x - x.amax(1, keepdim=True)).exp() / x.sum(1, keepdim=True),
        "The total is that of the exponentials.",
    )
    return Case.of(label, [scores], [with_mistakes(layers.softmax(), wrong_total)])


def _softmax_causes(attempt: Attempt) -> Iterator[Finding]:
    # Large scores are tried only once small ones are right. Every unsafe shift leaves the same NaNs, so
    # the output does not tell which one was used.
    if attempt.case.label == _LARGE and (lost := ~np.isfinite(attempt.outputs[0])).any():
        yield Finding(
            "softmax-unstable",
            f"The softmax is not stable: {region(lost, layers.ROW_AXES)} are NaN or infinite. In float32, "
            "`exp` overflows above about 89, and gives 0 below about -104.",
            advice="Subtract each row's own maximum from that row before `exp`.",
        )


def _far_apart(rng: np.random.Generator, batch: int, classes: int) -> np.ndarray:
    """Rows far above and far below 0, and some so wide that no shift but their maximum is safe."""
    scores = signed(rng, batch, classes)
    scores[0] += 300
    scores[1] -= 300
    scores[2, 1:3] += 400
    scores[3, 0] += 400  # The maximum may stand at either end.
    scores[4, -1] += 400
    return scores


def _softmax_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _softmax_case("small scores", signed(rng, 3, 5))
    yield _softmax_case(_LARGE, _far_apart(rng, 5, 10))


softmax = exercise(
    Tensors(),
    explain=_softmax_causes,
    cases=_softmax_cases,
    secret_cases=lambda rng: [_softmax_case(_LARGE, _far_apart(rng, *sizes(rng, 2, least=5)))],
)

#: Layers for the learner to call without knowing them, in TE and in PyTorch.
_SEALED: dict[str, tuple[Callable[[te.Tensor], te.Tensor], Compute]] = {
    "mirror": (lambda x: topi.flip(x, len(x.shape) - 1) * 2.0, lambda x: x.flip(-1) * 2),
    "wave": (topi.cos, torch.cos),
}


def _with_prim_func(answer: Answer, given: Given) -> Any:
    shape = tuple(given["shape"])
    x = te.placeholder(shape, "float32", name="x")
    layer = te.create_prim_func([x, _SEALED[given["layer"]][0](x)])
    return answer(layer.without_attr("global_symbol"), shape)


def _skip_case(rng: np.random.Generator, layer: str, *shape: int) -> Case:
    call, both = "the call of `layer`", "Its operands are the result of `layer` and the original `x`."
    mistakes = (
        Mistake("skip-operand", "adds the result of `layer` to itself", lambda y, x: y + y, both),
        Mistake("skip-operand", "adds `x` to itself", lambda y, x: x + x, both),
        Mistake("wrong-operator", "multiplies instead", torch.mul, both),
        Mistake("wrong-order", "comes after the ReLU", lambda y, x: y.relu() + x, "The ReLU takes the sum."),
    )
    steps = [
        Layer(call, _SEALED[layer][1]),
        Layer("the addition", torch.add, (call, 0), mistakes),
        layers.relu(),
    ]
    return Case.of(f"a layer of shape {shape}", [signed(rng, *shape)], steps, layer=layer, shape=shape)


skip_connection = exercise(
    Module(_with_prim_func, "IRModule"),
    cases=lambda rng: [_skip_case(rng, "mirror", 4, 6), _skip_case(rng, "wave", 2, 3, 5)],
    secret_cases=lambda rng: [_skip_case(rng, "mirror", *sizes(rng, 4))],
)

cnn = exercise(Module(returns="IRModule"), cases=cnn_cases, secret_cases=secret_cnn_cases)
