"""02-extern: shared memory, destination passing, and registered functions in a graph."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
import tvm

from course_utils.authoring import (
    Answer,
    Attempt,
    Build,
    Case,
    Extern,
    Finding,
    Given,
    Layer,
    Mistake,
    Module,
    Value,
    Wrong,
    cnn_cases,
    dense_case,
    exercise,
    layers,
    runs_in_extern,
    same,
    secret_cnn_cases,
    signed,
    single_layers,
    sizes,
)


def _tensor_afterwards(answer: Answer, given: Given) -> np.ndarray:
    tensor = tvm.runtime.tensor(given["values"])
    result = answer(tensor, given["low"], given["high"])
    # If the tensor is as it was, that is the greater mistake.
    if result is not None and not np.array_equal(tensor.numpy(), given["values"]):
        message = f"The function should return nothing, and it returns a `{type(result).__name__}`."
        raise Wrong(
            Finding("returns-a-value", message, advice="The caller has the tensor. Drop the `return`.")
        )
    return tensor.numpy()


def _clip_case(rng: np.random.Generator, low: float, high: float, *shape: int) -> Case:
    x = signed(rng, *shape) * 4
    label = f"limits {low:g} and {high:g} on shape {shape}"
    return Case(label, (x,), (x.clip(low, high),), {"values": x, "low": low, "high": high})


def _left_unchanged(attempt: Attempt) -> Iterator[Finding]:
    if np.array_equal(attempt.artefact.value, attempt.case.inputs[0]):
        yield Finding(
            "tensor-unchanged",
            "The TVM tensor still holds its old values: nothing was written into its memory.",
            advice="You need both a view, which `.numpy()` is not, and an operation that works in place.",
        )


share_memory = exercise(
    Value(_tensor_afterwards),
    cases=lambda rng: [
        _clip_case(rng, -1.0, 2.0, 4, 6),
        _clip_case(rng, 0.5, 3.0, 2, 3, 5),
        _clip_case(rng, -3, 0, 40),
    ],
    secret_cases=lambda rng: [_clip_case(rng, -float(rng.integers(2, 5)), 1.5, *sizes(rng, 4))],
    explain=_left_unchanged,
)


def _gate_case(rng: np.random.Generator, *shape: int) -> Case:
    formula = "The result is `x` times the SiLU of `gate`."
    mistakes = (
        Mistake("operands-swapped", "has `x` and `gate` swapped", lambda x, g: g * F.silu(x), formula),
        Mistake("wrong-activation", "has a sigmoid for the SiLU", lambda x, g: x * g.sigmoid(), formula),
        Mistake("missing-step", "leaves out the SiLU", torch.mul, formula),
        Mistake("missing-step", "never multiplies by `x`", lambda x, g: F.silu(g), formula),
    )
    gate = Layer("the gate", lambda x, g: x * F.silu(g), (0, 1), mistakes)
    return Case.of(f"tensors of shape {shape}", [signed(rng, *shape), signed(rng, *shape)], [gate])


mend_gate = exercise(
    Extern(lambda request: request.inputs[0][0]),
    cases=lambda rng: [_gate_case(rng, 4, 6), _gate_case(rng, 2, 3, 5), _gate_case(rng, 7)],
    secret_cases=lambda rng: [_gate_case(rng, *sizes(rng, 4))],
    allows=("extern",),
)


def _top_k_case(rng: np.random.Generator, batch: int, classes: int, k: int) -> Case:
    softmax = layers.softmax()
    choice = Layer("the choice of the largest", lambda p: p.topk(k).values, axes=layers.ROW_AXES)
    label = f"the best {k} of {classes} classes in a batch of {batch}"
    return Case.of(
        label, [signed(rng, batch, classes)], [softmax, choice], batch_size=batch, classes=classes, k=k
    )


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


def _steps_swapped(attempt: Attempt) -> Iterator[Finding]:
    best = torch.from_numpy(attempt.case.inputs[0]).topk(attempt.case.given["k"]).values
    if same(attempt.outputs[0], best.softmax(1).numpy()):
        yield Finding(
            "steps-swapped",
            "The softmax is taken after the largest scores are chosen, so it sees only `k` of the classes.",
            advice="Take it over the whole row first, and choose among the probabilities.",
        )


call_extern = exercise(
    Module(returns="IRModule"),
    cases=lambda rng: [_top_k_case(rng, 4, 10, 3), _top_k_case(rng, 2, 7, 5), _top_k_case(rng, 1, 6, 1)],
    secret_cases=lambda rng: [_top_k_case(rng, *map(int, rng.integers((3, 8, 2), (9, 16, 7))))],
    allows=("extern",),
    requires=lambda attempt: list(_chosen_by_extern(attempt)) or _softmax_by_tvm(attempt),
    explain=_steps_swapped,
)

#: Bytes. Python's own bookkeeping and NumPy's broadcasting buffer stay below this.
_NOISE = 100_000


def _linear_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Each argument is well above `_NOISE` in some case, so a copy of any of them shows."""
    yield dense_case(rng, 200, 200, 200)
    yield dense_case(rng, 1, 5, 3)
    # So is one row here. And grading can see a temporary of this output from outside the answer's process.
    yield dense_case(rng, 20, 2, 40_000)
    yield dense_case(rng, *sizes(rng, 3, least=200))


def _bias_lost(attempt: Attempt) -> Iterator[Finding]:
    x, weight, _ = attempt.case.inputs
    if same(attempt.outputs[0], x @ weight.T):
        yield Finding(
            "bias-not-written",
            "`out` holds the matrix product, but the bias never reached it.",
            advice="Add it in place. `out = out + bias` would only rebind the name to a new tensor.",
        )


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


linear_out = exercise(
    Extern(lambda request: (request.inputs[0][0][0], request.inputs[1][0][0])),
    cases=_linear_cases,
    explain=_bias_lost,
    allows=("extern",),
    requires=_no_temporary,
)


def _conv_shape(request: Build) -> tuple[int, ...]:
    (batch, _, height, width), (filters, _, rows, columns) = (shape for shape, _ in request.inputs[:2])
    return batch, filters, height - rows + 1, width - columns + 1


conv_copy = exercise(
    Extern(_conv_shape),
    cases=single_layers.conv_cases,
    secret_cases=single_layers.secret_conv_cases,
    allows=("extern",),
)

extern_cnn = exercise(
    Module(returns="IRModule"),
    cases=cnn_cases,
    secret_cases=secret_cnn_cases,
    allows=("extern",),
    requires=lambda attempt: runs_in_extern(attempt, layer=0),
)
