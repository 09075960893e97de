"""The training step: a forward pass, its loss, and one step down the gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import tvm
from torch.autograd.functional import vjp
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    MistakeTable,
    Module,
    as_torch,
    case,
    exercise,
    same,
)
from course_utils.model import WEIGHT_SHAPES, Weights, random_weights, torch_cnn

_FLATTEN = "Flatten with `reshape`, to (batch_size, 5408). `flatten` merges the batch too."
_PAIR = "`loss_adjoint` returns a pair: the loss, and a tuple with the gradients that were asked for."
_ERRORS = (
    (
        "pool-size",
        r"Reshape expects.*old shape is R\.shape\(\[\d+, 32, (?!13, 13)(\d+), (\d+)\]\)",
        "The planes that reach the flatten are {0} × {1}, and the pool should have made them 13 × 13.",
        "The windows are 2 × 2 and do not overlap, so the pool needs its strides as well as its size.",
    ),
    (
        "flatten-shape",
        r"Reshape expects.*old shape is R\.shape\(\[(\d+, 32, 13, 13)\]\).*new shape is "
        r"R\.shape\(\[(.*?)\]\)",
        "The flatten turns shape ({0}) into ({1}), which has another number of elements.",
        "The first size is the argument `batch_size`, and each image has 5408 features.",
    ),
    (
        "not-flattened",
        r"LHS \w+ has shape R\.shape\(\[([^]]*)\]\), while the RHS \w+ has shape R\.shape\(\[5408, 100\]\)",
        "The first dense layer is given shape ({0}), and needs a row of 5408 features for each image.",
        _FLATTEN,
    ),
    (
        "dense-inner-size",
        r"LHS \w+ has shape R\.shape\(\[([^]]*)\]\), while the RHS (fc\d_weight) has shape "
        r"R\.shape\(\[(.*?)\]\)",
        "`matmul` can't multiply shape ({0}) by `{1}`, of shape ({2}): the weight has a row for each output.",
        "`linear` transposes the weight for you.",
    ),
    (
        "gradients-of-all",
        r"shape at dim 3 is (?:T\.int64\()?3\b.*shape at dim 3 is (?:T\.int64\()?28\b.*not broadcastable",
        "The convolution's weight meets a gradient that has the shape of `images`.",
        "`Gradient` gives one for each parameter in `require_grads`, or else for all. Ask for the "
        "weights only.",
    ),
    (
        "require-grads",
        r"argument #1 when calling: `relax\.transform\.Gradient",
        "`require_grads` is not a list of Relax variables.",
        "It takes the parameters themselves, which are the values of `w`, as a list.",
    ),
    (
        "not-adjoint",
        r"type of Tuple must be TupleType.*R\.Tensor",
        "A single tensor is indexed as a tuple. `loss` returns one.",
        _PAIR,
    ),
    (
        "adjoint-result",
        r"Tuple \w+ is of size 2, and cannot be accessed with index (\d+)",
        "Item {0} is asked of a pair.",
        _PAIR,
    ),
    (
        "adjoint-arguments",
        r"Number of arguments and parameters mismatch",
        "The call has another number of arguments than the function has parameters.",
        "`loss_adjoint` takes all that `loss` takes, one by one: the images, the labels and the six weights.",
    ),
)


def _is_flat(module: Any) -> bool:
    """The judge flattens nested tuples, but the lesson's training loop does not."""
    main = module["main"] if isinstance(module, tvm.IRModule) and "main" in module else None
    return not any(hasattr(field, "fields") for field in getattr(getattr(main, "ret_ty", None), "fields", ()))


def _inlined(answer: Answer, given: Given) -> Any:
    """The judge can leave the kernels' assertions out only if `main` calls nothing but kernels. They are more
    than half of the time that compiling takes."""
    module = answer(*given.values())
    items = module.functions_items() if isinstance(module, tvm.IRModule) else ()
    graphs = {name: function for name, function in items if isinstance(function, relax.Function)}
    others = {name: function for name, function in graphs.items() if name.name_hint != "main"}
    if len(others) < len(graphs) and relax.analysis.check_well_formed(module):
        module = module.clone()
        module["main"] = module["main"].inline_functions(others)
    return module


def _loss(
    images: torch.Tensor,
    labels: torch.Tensor,
    relu1: Callable = F.relu,
    pool: Callable = F.max_pool2d,
    relu2: Callable = F.relu,
    logs: Callable = lambda y: y.log_softmax(1),
    finish: Callable = lambda loss, batch: loss,
    **w: torch.Tensor,
) -> torch.Tensor:
    y = pool(relu1(F.conv2d(images, w["conv_weight"], w["conv_bias"])), 2).flatten(1)
    y = relu2(F.linear(y, w["fc1_weight"], w["fc1_bias"]))
    return finish(F.nll_loss(logs(F.linear(y, w["fc2_weight"], w["fc2_bias"])), labels), len(y))


_LOSSES = MistakeTable(_loss)
slip = _LOSSES.mistakes("loss-summed", "It should be the mean.")
slip("The loss is summed over the batch.", finish=lambda loss, batch: loss * batch)
slip = _LOSSES.mistakes("loss-sign", "`nll_loss` has the minus sign in it already.")
slip("The loss has the wrong sign.", finish=lambda loss, batch: -loss)
slip = _LOSSES.mistakes("loss-scaled", "`nll_loss` is a mean.")
slip("The loss is divided by the batch size twice.", finish=lambda loss, batch: loss / batch)
slip = _LOSSES.mistakes(
    "loss-input", "`nll_loss` wants the `log_softmax` of the last dense layer, with no softmax before it."
)
slip("The loss is given raw scores.", logs=lambda y: y)
slip("The loss is given probabilities.", logs=lambda y: y.softmax(1))
slip("The loss has a softmax too many.", logs=lambda y: y.softmax(1).log_softmax(1))
slip = _LOSSES.mistakes("loss-axis", "Each image has its own probabilities: use the last axis.")
slip("The loss takes its softmax over the batch.", logs=lambda y: y.log_softmax(0))
slip = _LOSSES.mistakes("wrong-layer", "Compare your layers with the table.")
_WHICH = "The loss is that of a network which"
slip(f"{_WHICH} has no ReLU after the convolution.", relu1=lambda y: y)
slip(f"{_WHICH} has no ReLU after the first dense layer.", relu2=lambda y: y)
slip(f"{_WHICH} has a ReLU after the last dense layer.", logs=lambda y: y.relu().log_softmax(1))
slip(f"{_WHICH} pools by averaging, not by the maximum.", pool=F.avg_pool2d)
for bias in ("conv_bias", "fc1_bias", "fc2_bias"):
    slip(f"{_WHICH} leaves out `{bias}`.", **{bias: None})


def _named(weights: Any) -> dict[str, Any]:
    return dict(zip(WEIGHT_SHAPES, weights, strict=True))


def _loss_and_gradients(*inputs: np.ndarray) -> list[np.ndarray]:
    images, labels, *weights = map(as_torch, inputs)
    loss, gradients = vjp(lambda *weights: _loss(images, labels, **_named(weights)), tuple(weights))
    return [result.float().numpy() for result in (loss, *gradients)]


def _is_near_a_kink(images: np.ndarray, weights: Weights) -> bool:
    """Whether rounding could change a ReLU's or a max-pool's choice, and so a right answer's gradient."""
    network, x = torch_cnn(weights).double(), as_torch(images)
    windows = F.unfold(network.conv(x).flatten(0, 1)[:, None], 2, stride=2)
    best, second = windows.topk(2, dim=1).values.unbind(1)
    gaps = (best.abs(), (best - second)[best > 0], network[:5](x).abs())
    return min(float(gap.min()) for gap in gaps) < 1e-5


def _case(draw: Draw, batch: int, rate: float) -> Case:
    while True:
        images, weights = draw.signed(batch, 1, 28, 28), random_weights(draw)
        if not _is_near_a_kink(images, weights):
            break
    inputs = (images, draw.permutation(10)[:batch].astype(np.int64), *weights.values())
    loss, *gradients = _loss_and_gradients(*inputs)
    stepped = (weight - rate * grad for weight, grad in zip(weights.values(), gradients, strict=True))
    label = f"a batch of {batch} at rate {rate}"
    return case(*inputs, label=label, expected=(loss, *stepped), batch_size=batch, rate=rate)


def _wrong_step(tried: Case, outputs: tuple[np.ndarray, ...]) -> list[Finding]:
    """The cause where the loss is right. It looks only at the weights whose new values are wrong."""
    batch, rate = tried.given.values()
    old, new, right = _named(tried.inputs[2:]), _named(outputs[1:]), _named(tried.expected[1:])
    gradients = _named(_loss_and_gradients(*tried.inputs)[1:])
    wrong = {name: value for name, value in new.items() if not same(value, right[name])}
    names = ", ".join(f"`{name}`" for name in wrong) if len(wrong) < len(new) else "every weight"

    def stepped(keep: float = 1, step: float = -rate) -> dict[str, np.ndarray]:
        return {name: keep * old[name] + step * gradients[name] for name in wrong}

    table, start = MistakeTable(stepped), f"The loss is right. The step for {names}"
    advice = "A new weight is the old one, less `rate` times its gradient."
    table.add("step-uphill", f"{start} goes up the gradient, which raises the loss.", advice, step=rate)
    table.add("step-missing", f"{start} is missing: the old values come back.", advice, step=0)
    table.add("step-missing", f"{start} is missing: the gradient itself comes back.", advice, keep=0, step=1)
    table.add("step-rate", f"{start} does not use `rate`.", advice, step=-1)
    message = f"{start} divides by the batch size, which the mean has done."
    table.add("step-rate", message, advice, step=-rate / batch)
    for last in list(wrong)[-1:]:
        # A step that is some other mixture of the weight and its gradient shows its two factors.
        parts = np.stack([old[last].ravel(), gradients[last].ravel()], axis=1)
        keep, step = np.linalg.lstsq(parts, new[last].ravel(), rcond=None)[0]
        message = (
            f"The loss is right. With a `rate` of {rate}, {names} becomes {keep:.3g} × the old weight "
            f"{'+' if step > 0 else '-'} {abs(step):.3g} × its gradient."
        )
        code = "step-rate" if np.isclose(keep, 1, 1e-3) else "step-formula"
        table.add(code, message, advice, keep=keep, step=step)
    message = f"The loss is right, but the step for {names} is not."
    return table.matching(wrong) or [Finding("wrong-step", message, advice=advice)]


def _causes(attempt: Attempt) -> list[Finding]:
    outputs, expected = attempt.outputs, attempt.case.expected
    if [array.shape for array in outputs] != [array.shape for array in expected]:
        message = f"`main` returns shapes {', '.join(str(array.shape) for array in outputs[:9])}."
        advice = "It should return the loss, then the six new weights in the order of `WEIGHT_SHAPES`."
        return [Finding("wrong-outputs", message, advice=advice)]
    if same(outputs[0], expected[0]):
        return _wrong_step(attempt.case, outputs)
    images, labels, *weights = map(as_torch, attempt.case.inputs)
    message = "The loss differs from PyTorch's, so the mistake is in the forward pass, before any gradient."
    advice = "Compare your layers with the table: both ReLUs, all three biases, and the pool's stride."
    known = _LOSSES.matching(outputs[0], images, labels, **_named(weights))
    return known or [Finding("wrong-forward", message, advice=advice)]


@exercise(
    Module(_inlined, "IRModule"),
    errors=_ERRORS,
    returns=(_is_flat, "one whose `main` returns a flat tuple, with no tuple inside it"),
    secret_cases=lambda draw: [_case(draw, int(draw.integers(4, 6)), int(draw.integers(15, 45)) / 100)],
    explain=_causes,
)
def train_step(draw: Draw) -> list[Case]:
    return [_case(draw, 3, 0.5), _case(draw, 2, 0.125)]
