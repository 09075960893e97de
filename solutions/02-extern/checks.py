"""02-extern: shared memory, destination passing, and registered functions in a graph."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
import tvm

from course_utils.authoring import (
    Answer,
    Attempt,
    Build,
    Case,
    Draw,
    Extern,
    Finding,
    Given,
    Layer,
    Mistake,
    Module,
    Value,
    Wrong,
    case,
    exercise,
    layers,
    runs_in_extern,
    same,
    stock_cases,
)

#: An exercise whose answer may call registered functions.
_with_externs = partial(exercise, allows=("extern",))


def _tensor_afterwards(answer: Answer, given: Given) -> np.ndarray:
    tensor = tvm.runtime.tensor(given["values"])
    result = answer(tensor, given["low"], given["high"])
    # If the tensor is as it was, that is the greater mistake.
    if result is not None and not np.array_equal(tensor.numpy(), given["values"]):
        message = f"The function should return nothing, and it returns a `{type(result).__name__}`."
        advice = "The caller has the tensor. Drop the `return`."
        raise Wrong(Finding("returns-a-value", message, advice=advice))
    return tensor.numpy()


def _clip_case(draw: Draw, low: float, high: float, *shape: int) -> Case:
    x, label = draw.signed(*shape) * 4, f"limits {low:g} and {high:g} on shape {shape}"
    return case(x, label=label, expected=x.clip(low, high), values=x, low=low, high=high)


@exercise(
    Value(_tensor_afterwards),
    secret_cases=lambda draw: [_clip_case(draw, -float(draw.integers(2, 5)), 1.5, *draw.sizes(4))],
)
def share_memory(draw: Draw) -> Iterator[Case]:
    yield _clip_case(draw, -1.0, 2.0, 4, 6)
    yield _clip_case(draw, 0.5, 3.0, 2, 3, 5)
    yield _clip_case(draw, -3, 0, 40)


slip = share_memory.mistakes(
    "tensor-unchanged", "You need both a view, which `.numpy()` is not, and an operation that works in place."
)
slip("The TVM tensor still holds its old values: nothing was written into its memory.", lambda x, **_: x)


def _gate_case(draw: Draw, *shape: int) -> Case:
    formula = "The result is `x` times the SiLU of `gate`."
    gate = Layer("the gate", lambda x, g: x * F.silu(g), (0, 1)).with_mistakes(
        Mistake("operands-swapped", "has `x` and `gate` swapped", lambda x, g: g * F.silu(x), formula),
        Mistake("wrong-activation", "has a sigmoid for the SiLU", lambda x, g: x * g.sigmoid(), formula),
        Mistake("missing-step", "leaves out the SiLU", torch.mul, formula),
        Mistake("missing-step", "never multiplies by `x`", lambda x, g: F.silu(g), formula),
    )
    return case(draw.signed(*shape), draw.signed(*shape), label=f"tensors of shape {shape}", expected=[gate])


@_with_externs(
    Extern(lambda request: request.inputs[0][0]), secret_cases=lambda draw: [_gate_case(draw, *draw.sizes(4))]
)
def mend_gate(draw: Draw) -> Iterator[Case]:
    for shape in (4, 6), (2, 3, 5), (7,):
        yield _gate_case(draw, *shape)


def _top_k_case(draw: Draw, batch: int, classes: int, k: int) -> Case:
    choice = Layer("the choice of the largest", lambda p: p.topk(k).values, axes=layers.ROW_AXES)
    x, label = draw.signed(batch, classes), f"the best {k} of {classes} classes in a batch of {batch}"
    return case(x, label=label, expected=[layers.softmax(), choice], batch_size=batch, classes=classes, k=k)


def _chosen_by_extern(attempt: Attempt) -> Iterator[Finding]:
    """Asking the function for more than `k` columns, and keeping the first, is right too."""
    (wanted,), k = attempt.case.expected, attempt.case.given["k"]
    results = [result for call in attempt.calls for result in call.outputs if result.ndim == 2]
    if any(result.shape[1] > k and same(result[:, :k], wanted) for result in results):
        (spoilt,) = attempt.run(tamper=lambda _, array: -array)
        if not same(spoilt, wanted):
            return
    yield from runs_in_extern(attempt, layer=1)


def _softmax_by_tvm(attempt: Attempt) -> Iterator[Finding]:
    probabilities = torch.from_numpy(attempt.case.inputs[0]).softmax(1).numpy()
    first = attempt.calls[0]
    if not any(same(given, probabilities) for given in first.inputs):
        yield Finding(
            "softmax-in-extern",
            f"The numbers are right, but TVM must compute the softmax, and `{first.name}` is not given its "
            "result.",
            advice='Emit `topi.nn.softmax` first, and pass its result to `"lesson.largest"`.',
        )


@_with_externs(
    Module(returns="IRModule"),
    secret_cases=lambda draw: [_top_k_case(draw, *draw.integers((3, 8, 2), (9, 16, 7)).tolist())],
    requires=lambda attempt: list(_chosen_by_extern(attempt)) or _softmax_by_tvm(attempt),
)
def call_extern(draw: Draw) -> Iterator[Case]:
    for batch, classes, k in (4, 10, 3), (2, 7, 5), (1, 6, 1):
        yield _top_k_case(draw, batch, classes, k)


slip = call_extern.mistakes(
    "steps-swapped", "Take it over the whole row first, and choose among the probabilities."
)
slip(
    "The softmax is taken after the largest scores are chosen, so it sees only `k` of the classes.",
    lambda x, k, **_: x.topk(k).values.softmax(1),
)

#: Python's own bookkeeping and NumPy's broadcasting buffer stay below this many bytes.
_NOISE = 100_000


def _no_temporary(attempt: Attempt) -> Iterator[Finding]:
    allocated, output = max(call.allocated for call in attempt.calls), attempt.case.expected[0].nbytes
    if allocated > _NOISE:
        yield Finding(
            "extern-temporary",
            f"The numbers are right, but your function allocated about {allocated / 1000:,.0f} kB of "
            f"temporaries for an output of {output / 1000:,.0f} kB.",
            advice="`@`, `+`, `.contiguous()` and TVM's `.numpy()` each make a new array, as does a function "
            "without `out=`. Work on views, and have the product written straight into the destination.",
        )


@_with_externs(
    Extern(lambda request: (request.inputs[0][0][0], request.inputs[1][0][0])), requires=_no_temporary
)
def linear_out(draw: Draw) -> Iterator[Case]:
    """Each argument is well above `_NOISE` in some case, so a copy of any of them shows."""
    yield stock_cases.dense_case(draw, 200, 200, 200)
    yield stock_cases.dense_case(draw, 1, 5, 3)
    # So is one row here. And grading can see a temporary of this output from outside the answer's process.
    yield stock_cases.dense_case(draw, 20, 2, 40_000)
    yield stock_cases.dense_case(draw, *draw.sizes(3, least=200))


slip = linear_out.mistakes(
    "bias-not-written", "Add it in place. `out = out + bias` would only rebind the name to a new tensor."
)
slip("`out` holds the matrix product, but the bias never reached it.", lambda x, weight, bias: x @ weight.T)


def _conv_shape(request: Build) -> tuple[int, ...]:
    (batch, _, height, width), (filters, _, rows, columns) = (shape for shape, _ in request.inputs[:2])
    return batch, filters, height - rows + 1, width - columns + 1


conv_copy = _with_externs(Extern(_conv_shape), secret_cases=stock_cases.secret_conv_cases)(
    stock_cases.conv_cases
)


extern_cnn = _with_externs(
    Module(returns="IRModule"),
    secret_cases=stock_cases.secret_cnn_cases,
    requires=partial(runs_in_extern, layer=0),
)(stock_cases.cnn_cases)
