"""01-emit-te: five layers as tensor expressions, a small graph, and the whole network."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tvm import te, topi

from course_utils.diagnose import layers
from course_utils.diagnose.numbers import region
from course_utils.diagnose.reference import Compute, Layer, Mistake
from course_utils.exercises.network import cnn_cases, secret_cnn_cases
from course_utils.exercises.single_layers import (
    conv_cases,
    dense_cases,
    secret_conv_cases,
    secret_dense_cases,
    sizes,
    with_mistakes,
)
from course_utils.judge.attempt import Attempt
from course_utils.judge.exercise import Assignment, Case, Exercise, signed
from course_utils.judge.forms import Answer, Given, Module, Tensors
from course_utils.report import Finding
from course_utils.settings import Settings


def _relu_case(rng: np.random.Generator, *shape: int) -> Case:
    # Wide enough to show a ceiling as well as a floor.
    return Case.of(f"a tensor of shape {shape}", [signed(rng, *shape) * 5], [layers.relu()])


RELU = Exercise(
    id="relu",
    title="ReLU",
    points=1,
    answer="relu",
    form=Tensors(),
    cases=lambda rng: (_relu_case(rng, *shape) for shape in ((4, 6), (2, 3, 4, 5), (9,))),
    secret_cases=lambda rng: [_relu_case(rng, *sizes(rng, 3))],
    hints=(
        "Start from `square`: the output has the same shape, and only the rule for one element changes.",
        "Each element is the larger of two values. "
        "Python's own `max` can't compare symbols; the table has one that can.",
        "A rule written `lambda *index:` gets all its indices as one tuple, and `x[index]` is "
        "that element of `x`.",
    ),
)

DENSE = Exercise(
    id="dense",
    title="A dense layer",
    points=2,
    answer="dense",
    form=Tensors(),
    cases=dense_cases,
    secret_cases=secret_dense_cases,
    hints=(
        "Which size appears in `x` and in `weight`, but not in the result? That is the reduction axis.",
        "A sum must be the whole body of its `te.compute`, so the bias needs a second one, as the "
        "division did in `row_mean`.",
        "The reduction axis is the last index of both `x` and `weight`. "
        "The result's row picks the row of `x`; its column picks the row of `weight`, and the bias.",
    ),
)

CONV2D = Exercise(
    id="conv2d",
    title="A convolution with bias",
    points=3,
    answer="conv2d",
    form=Tensors(),
    cases=conv_cases,
    secret_cases=secret_conv_cases,
    hints=(
        "Start from `window_sum`. The result now has four indices: image, filter, row and column.",
        "There are three reduction axes: the input channel, and the two offsets within the window. "
        "One `te.sum` takes all three.",
        "`x` is read at the image, the input channel and the shifted position; `weight` at the filter, the "
        "input channel and the two offsets. Add the bias in a second `te.compute`.",
    ),
)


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
    layer = with_mistakes(layers.max_pool(size=size), floored, diagonal)
    return Case.of(f"size {size} on shape {shape}", [x], [layer], size=size)


MAX_POOL = Exercise(
    id="max_pool",
    title="Max-pooling",
    points=2,
    answer="max_pool",
    form=Tensors(),
    cases=lambda rng: [_pool_case(rng, 2, 2, 3, 6, 6), _pool_case(rng, 3, 3, 2, 8, 13)],
    secret_cases=lambda rng: [_pool_case(rng, 4, *sizes(rng, 2), *sizes(rng, 2, least=8))],
    hints=(
        "It is a window again, with two reduction axes. "
        "Images and channels are not mixed: each keeps its own index.",
        "With a size of 2, output rows 0, 1 and 2 have windows that start at input rows 0, 2 and 4. "
        "What is the rule?",
        "An input position is the window's start plus the offset within it. "
        "Reduce over both offsets with `te.max`.",
    ),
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
    """Rows far above and far below 0, and one so wide that no shift but its maximum is safe."""
    scores = signed(rng, batch, classes)
    scores[0] += 300
    scores[1] -= 300
    scores[2, 1:3] += 400
    return scores


def _softmax_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _softmax_case("small scores", signed(rng, 3, 5))
    yield _softmax_case(_LARGE, _far_apart(rng, 4, 10))


SOFTMAX = Exercise(
    id="softmax",
    title="A stable softmax",
    points=3,
    answer="softmax",
    form=Tensors(),
    explain=_softmax_causes,
    cases=_softmax_cases,
    secret_cases=lambda rng: [_softmax_case(_LARGE, _far_apart(rng, *sizes(rng, 2, least=5)))],
    hints=(
        "There are two reductions, a maximum and a sum, and each must be the whole body of a `te.compute`.",
        "Each reduction gives one number for each row, so its shape is `(batch,)` and it is read with "
        "the row's index alone.",
        "Four stages will do: each row's maximum; `te.exp` of each score less that; each row's sum of "
        "those; the quotient.",
    ),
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


SKIP_CONNECTION = Exercise(
    id="skip_connection",
    title="A skip connection",
    points=3,
    answer="build_skip",
    form=Module(_with_prim_func),
    cases=lambda rng: [_skip_case(rng, "mirror", 4, 6), _skip_case(rng, "wave", 2, 3, 5)],
    secret_cases=lambda rng: [_skip_case(rng, "mirror", *sizes(rng, 4))],
    hints=(
        "The frame is that of the examples: a function, a dataflow block inside it, and an output "
        "for each of the two.",
        "`layer` is a PrimFunc already, so it takes `add_func` and `call_tir`. "
        "`emit_te` is for functions of TE tensors.",
        "Emit three calls: `layer` on `x`, with the type of `x` as its output's; the sum of that and `x`; "
        "the ReLU of the sum.",
    ),
)

CNN = Exercise(
    id="cnn",
    title="The whole network",
    points=6,
    answer="build_cnn",
    form=Module(),
    cases=cnn_cases,
    secret_cases=secret_cnn_cases,
    hints=(
        "Go down the table. "
        "Each layer is one `emit_te` on the value before it, and `print(value.ty)` shows its shape.",
        "TOPI's convolution has no bias. "
        "To add one, reshape it so that its 32 values line up with the channel axis.",
        "Pooling windows don't overlap, so the stride equals the kernel; the dilation is 1 and every "
        "padding 0. The last value goes through `emit_output`.",
    ),
)


def assignment(settings: Settings) -> Assignment:
    exercises = (RELU, DENSE, CONV2D, MAX_POOL, SOFTMAX, SKIP_CONNECTION, CNN)
    return Assignment("01-emit-te", "From a PyTorch CNN to an IRModule", exercises)
