"""Cases and diagnoses for the exercises that run `relax.transform.Gradient`."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import tvm
from tvm import relax

from course_utils.authoring import (
    WEIGHT_SHAPES,
    Answer,
    Attempt,
    Case,
    Compute,
    Finding,
    Given,
    WrongResult,
    as_torch,
    differs,
    random_weights,
    same,
    signed,
    sizes,
    torch_cnn,
)


def _with_gradients(loss: Compute, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The value of `loss`, then its gradient for each array."""
    with torch.enable_grad():
        leaves = [as_torch(array).requires_grad_() for array in arrays]
        value = loss(*leaves)
        results = (value, *torch.autograd.grad(value, leaves))
    return [result.detach().numpy().astype(np.float32) for result in results]


def differentiated(answer: Answer, given: Given) -> Any:
    """A module whose `main(x, slope, grad)` gives the answer's two gradients, with a loss before them."""
    shape = tuple(given["shape"])
    x, slope, grad = (
        relax.Var(name, relax.TensorType(dims, "float32"))
        for name, dims in (("x", shape), ("slope", shape[1:]), ("grad", shape))
    )
    builder = relax.BlockBuilder()
    with builder.function("loss", [x, slope, grad]):
        with builder.dataflow():
            y = answer(builder, x, slope)
            if not isinstance(getattr(y, "ty", None), relax.TensorType):
                raise WrongResult(y, "the Relax value that `bb.emit` gives")
            # With this loss, the gradient that arrives at `y` is `grad`.
            loss = builder.emit_output(relax.op.sum(relax.op.multiply(y, grad)))
        builder.emit_func_output(loss)
    module = relax.transform.Gradient("loss", [x, slope])(builder.get())
    kernels = {name: f for name, f in module.functions_items() if not isinstance(f, relax.Function)}
    result = tvm.IRModule(kernels)
    result["main"] = module["loss_adjoint"].with_attr("global_symbol", "main")
    return result


def _swish(x: torch.Tensor, slope: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(slope * x)


def _swish_results(inputs: Sequence[np.ndarray], layer: Compute = _swish) -> list[np.ndarray]:
    return _with_gradients(lambda x, slope: (layer(x, slope) * as_torch(inputs[2])).sum(), inputs[:2])


def _swish_case(rng: np.random.Generator, batch: int, features: int) -> Case:
    x, slope, grad = signed(rng, batch, features), signed(rng, features), signed(rng, batch, features)
    # Terms of one sign: the loss is a single number, and must not be a small difference of large ones.
    inputs, shape = (x, slope, np.copysign(grad, x)), (batch, features)
    return Case(f"x of shape {shape}", inputs, tuple(_swish_results(inputs)), {"shape": shape})


def swish_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _swish_case(rng, 4, 4)
    yield _swish_case(rng, 3, 7)


def secret_swish_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _swish_case(rng, *sizes(rng, 2))


def _equal(found: np.ndarray, wanted: np.ndarray) -> bool:
    return found.shape == wanted.shape and same(found, wanted)


def swish_causes(attempt: Attempt) -> Iterator[Finding]:
    if len(attempt.outputs) != 3:
        return
    (loss, for_x, for_slope), right = attempt.outputs, attempt.case.expected
    x, slope, grad = inputs = attempt.case.inputs
    alone = _swish_results((x, slope, np.ones_like(grad)))
    halves = (lambda x, s: x * torch.sigmoid(s * x.detach()), lambda x, s: x.detach() * torch.sigmoid(s * x))
    if not _equal(loss, right[0]):
        code, message = "wrong-forward", "The forward value is not that of `swish(x, slope)`."
        advice = "Emit the kernel as it is given, on `x` and `slope` in that order."
    elif _equal(for_x, right[2]) or _equal(for_slope, right[1]):
        code, message = "gradient-order", "The two gradients are in the wrong order."
        advice = "Return them in the order of the kernel's inputs."
    elif _equal(for_x, alone[1]) or _equal(for_slope, alone[2]):
        code = "grad-ignored"
        message = f"The gradient for `{'x' if _equal(for_x, alone[1]) else 'slope'}` does not use `grad`."
        advice = "The chain rule multiplies each element's derivative by that element of `grad`."
    elif any(_equal(for_x, _swish_results(inputs, half)[1]) for half in halves):
        code, message = "product-rule", "The gradient for `x` has only one of its two terms."
        advice = "`x` is a factor, and it is also inside the sigmoid. Both uses contribute."
    elif not _equal(for_x, right[1]):
        code, message = "wrong-values", "The gradient for `x` (output 1) differs from PyTorch's."
        advice = "Differentiate one element on paper. The chain rule brings a factor out of the sigmoid."
    elif for_slope.shape == x.shape:
        code = "grad-axes-missed"
        message = (
            f"The gradient for `slope` has shape {for_slope.shape}, but `slope` has shape {slope.shape}."
        )
        advice = "`slope` was broadcast over the batch. What is the gradient of a broadcast?"
    elif _equal(for_slope * len(x), right[2]):
        code, message = "grad-scaled", "The gradient for `slope` averages over the batch."
        advice = "Every row uses the same slopes, so their gradients add up."
    else:
        code = "wrong-values"
        message = "The gradient for `x` is right. That for `slope` (output 2) differs from PyTorch's."
        advice = "Differentiate one element with respect to its slope, then gather every use of that slope."
    yield Finding(code, message, advice=advice)


def uses_a_kernel(attempt: Attempt) -> Iterator[Finding]:
    """`Gradient` accepts a kernel on the way to the loss only with a registered rule."""
    graph = attempt.graph
    forward = [graph.node(name) for name in graph.sources(graph.outputs[0])]
    if not any(node.kind == "kernel" and {"x", "slope"} <= graph.sources(node.name) for node in forward):
        yield Finding(
            "no-kernel",
            "The numbers are right, but they come from Relax operators and TVM's own gradients.",
            advice="Emit the kernel `swish` with `call_te_with_grad`, so that your rule is the one used.",
        )


def with_flat_result(answer: Answer, given: Given) -> Any:
    """The judge flattens nested tuples, but the lesson's training loop does not."""
    module = answer(*given.values())
    if isinstance(module, tvm.IRModule) and "main" in module:
        fields = getattr(getattr(module["main"], "ret_ty", None), "fields", ())
        if any(hasattr(field, "fields") for field in fields):
            raise WrongResult(module, "one whose `main` returns a flat tuple, with no tuple inside it")
    return module


_network = cache(torch_cnn)  #: For its structure; the weights are always replaced.


def _scores(images: np.ndarray, weights: Sequence[torch.Tensor], layers: int = -1) -> torch.Tensor:
    """The value after the network's first `layers` layers: by default, before the softmax."""
    named = {name.replace("_", "."): weight for name, weight in zip(WEIGHT_SHAPES, weights, strict=True)}
    network = _network()[:layers]
    used = {name: named[name] for name, _ in network.named_parameters()}
    return torch.func.functional_call(network, used, as_torch(images))


def _is_near_a_kink(images: np.ndarray, weights: Sequence[np.ndarray]) -> bool:
    """Whether rounding could change a ReLU's or a max-pool's choice, and so a right answer's gradient."""
    tensors = list(map(as_torch, weights))
    windows = F.unfold(_scores(images, tensors, 1).flatten(0, 1)[:, None], 2, stride=2)
    best, second = windows.topk(2, dim=1).values.unbind(1)
    gaps = (best.abs(), (best - second)[best > 0], _scores(images, tensors, 5).abs())
    return min(float(gap.min()) for gap in gaps) < 1e-5


def _loss_and_gradients(inputs: Sequence[np.ndarray], loss: Compute = F.cross_entropy) -> list[np.ndarray]:
    images, labels, *weights = inputs
    return _with_gradients(lambda *leaves: loss(_scores(images, leaves), as_torch(labels)), weights)


def _step_case(rng: np.random.Generator, batch: int, rate: float) -> Case:
    while True:
        images, weights = signed(rng, batch, 1, 28, 28), list(random_weights(rng).values())
        if not _is_near_a_kink(images, weights):
            break
    inputs = (images, rng.permutation(10)[:batch].astype(np.int64), *weights)
    loss, *gradients = _loss_and_gradients(inputs)
    stepped = (weight - np.float32(rate) * grad for weight, grad in zip(weights, gradients, strict=True))
    given = {"batch_size": batch, "rate": rate}
    return Case(f"a batch of {batch} at rate {rate}", inputs, (loss, *stepped), given)


def step_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _step_case(rng, 3, 0.5)
    yield _step_case(rng, 2, 0.125)


def secret_step_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _step_case(rng, int(rng.integers(4, 6)), int(rng.integers(15, 45)) / 100)


def _wrong_loss(found: np.ndarray, inputs: Sequence[np.ndarray]) -> Finding:
    images, labels, *weights = inputs
    scores, classes = _scores(images, list(map(as_torch, weights))), as_torch(labels)
    right = F.cross_entropy(scores, classes)
    logs = "`nll_loss` wants the `log_softmax` of the last dense layer, with no softmax before it."
    for code, words, value, advice in (
        ("loss-summed", "is summed over the batch", right * len(labels), "It should be the mean."),
        ("loss-input", "is given raw scores", F.nll_loss(scores, classes), logs),
        ("loss-input", "is given probabilities", F.nll_loss(scores.softmax(1), classes), logs),
        ("loss-input", "has a softmax too many", F.cross_entropy(scores.softmax(1), classes), logs),
        (
            "loss-axis",
            "takes its softmax over the batch",
            F.nll_loss(scores.log_softmax(0), classes),
            "Each image has its own probabilities: use the last axis.",
        ),
    ):
        if same(found, value.numpy()):
            return Finding(code, f"The loss {words}.", advice=advice)
    return Finding(
        "wrong-forward",
        "The loss differs from PyTorch's, so the mistake is in the forward pass, before any gradient.",
        advice="Compare your layers with the table: both ReLUs, all three biases, and the pool's stride.",
    )


def step_causes(attempt: Attempt) -> Iterator[Finding]:
    case, outputs = attempt.case, attempt.outputs
    if [array.shape for array in outputs] != [array.shape for array in case.expected]:
        yield Finding(
            "wrong-outputs",
            f"`main` returns shapes {', '.join(str(array.shape) for array in outputs[:9])}.",
            advice="It should return the loss, then the six new weights in the order of `WEIGHT_SHAPES`.",
        )
        return
    if not same(outputs[0], case.expected[0]):
        yield _wrong_loss(outputs[0], case.inputs)
        return
    rate, (_, *gradients) = case.given["rate"], _loss_and_gradients(case.inputs)
    wrong = [n for n in range(len(gradients)) if differs(outputs[n + 1], case.expected[n + 1]).any()]
    names = ", ".join(f"`{list(WEIGHT_SHAPES)[n]}`" for n in wrong) if len(wrong) < 6 else "every weight"
    advice = "A new weight is the old one, less `rate` times its gradient."
    for code, words, keep, step in (
        ("step-uphill", "goes up the gradient, which raises the loss", 1, rate),
        ("step-missing", "is missing: the old values come back", 1, 0),
        ("step-missing", "is missing: the gradient itself comes back", 0, 1),
        ("step-rate", "does not use `rate`", 1, -1),
        ("step-rate", "divides by the batch size, which the mean has done", 1, -rate / len(case.inputs[0])),
    ):
        if wrong and all(
            same(outputs[n + 1], keep * case.inputs[n + 2] + step * gradients[n]) for n in wrong
        ):
            yield Finding(code, f"The loss is right. The step for {names} {words}.", advice=advice)
            return
    yield Finding("wrong-step", f"The loss is right, but the step for {names} is not.", advice=advice)
