"""07-layout-int8: the course's network with int8 products.

Rounding turns the least difference between two right answers into a whole step, wherever a value lies close
to a half. So the cases are drawn with no value close to one, and the usual tolerance serves.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Module,
    Weights,
    Wrong,
    as_torch,
    exercise,
    explained,
    random_weights,
    signed,
)

from .convs import narrow_accumulators, operand_types, products
from .quantise_mistakes import Stage, first_slip

#: In steps. float32 errs by about a tenth of this in a value of 127 steps.
_CLEAR_OF_A_HALF = 2e-4


def _network(
    images: np.ndarray, weights: Weights, limits: dict[str, float]
) -> tuple[np.ndarray, list[Stage]]:
    """The probabilities, and what goes into each of the three layers."""
    stages = []

    def layer(name: str, x: torch.Tensor) -> torch.Tensor:
        stages.append(stage := Stage(name, x, as_torch(weights[f"{name}_weight"]), limits[name]))
        return stage.sums() * stage.factors + stage.by_filter(as_torch(weights[f"{name}_bias"]))

    y = F.max_pool2d(layer("conv", as_torch(images)).relu(), 2).flatten(1)
    return layer("fc2", layer("fc1", y).relu()).softmax(1).float().numpy(), stages


def _clearances(stage: Stage) -> np.ndarray:
    """For each image, how close any of its values comes to a half."""
    return ((stage.x / stage.scale).clamp(-127, 127) % 1 - 0.5).abs().flatten(1).amin(1).numpy()


def _weights(rng: np.random.Generator) -> Weights:
    """Each filter has a range of its own, and each weight lies within 0.4 of a step."""
    weights = random_weights(rng)
    for name in ("conv_weight", "fc1_weight", "fc2_weight"):
        rows = weights[name].reshape(len(weights[name]), -1)
        scales = np.abs(rows).max(1, keepdims=True) / 127
        steps = np.round(rows / scales)
        steps += rng.uniform(-0.4, 0.4, rows.shape) * (np.abs(steps) < 127)
        rows[:] = steps * scales * rng.uniform(0.3, 1.7, scales.shape)
    return weights


def _case(rng: np.random.Generator, batch: int) -> Case:
    weights = _weights(rng)
    # Low enough that every layer's input has values to clip.
    limits = {name: float(rng.uniform(1.8, 2.2)) for name in ("conv", "fc1", "fc2")}
    clear: list[tuple[np.ndarray, np.ndarray]] = []
    while len(clear) < batch:
        images = signed(rng, 24, 1, 28, 28)
        outputs, stages = _network(images, weights, limits)
        clearances = np.min([_clearances(stage) for stage in stages], axis=0)
        clear += [(images[i], outputs[i]) for i in np.flatnonzero(clearances > _CLEAR_OF_A_HALF)]
    images, outputs = map(np.stack, zip(*clear[:batch], strict=True))
    given = {"weights": weights, "limits": limits, "batch_size": batch}
    return Case(f"a batch of {batch}", (images,), (outputs,), given)


def _causes(attempt: Attempt) -> Iterator[Finding]:
    """Follows the answer's own values through each layer: steps, sums, and the factor that scales them."""
    graph, case = attempt.graph, attempt.case
    if narrow := list(narrow_accumulators(graph)):
        yield from narrow
        return
    stages = _network(case.inputs[0], case.given["weights"], case.given["limits"])[1]
    probed = attempt.probe()
    values = {name: array for (name, _), array in zip(probed.labels, probed.arrays, strict=False)}
    for stage, node in zip(stages, products(graph), strict=False):
        types = operand_types(graph, node)
        if types != ["int8", "int8"]:
            message = (
                f"Layer `{stage.name}` multiplies {' by '.join(types)}, and should multiply int8 by int8."
            )
            advice = "Both operands are whole numbers of steps, and may be negative."
            yield Finding("not-quantised" if "float32" in types else "operand-types", message, advice=advice)
            return
        # What `int8_layer` returns goes into the addition of the bias.
        biased = (n for n in graph.calls if n.callee == "relax.add" and node.name in graph.sources(n.name))
        scaled = next((n.inputs[0] for n in biased if n.dtype == "float32"), "")
        if finding := first_slip(stage, *(values.get(name) for name in (node.inputs[0], node.name, scaled))):
            yield finding
            return


def _integer_products(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    narrow = [node for node in products(graph) if set(operand_types(graph, node)) <= {"int8", "uint8"}]
    if len(narrow) < 3:
        message = f"The numbers are right, but only {len(narrow)} of the 3 layers multiply 8-bit integers."
        advice = "Both operands must still be int8 when they reach `operator`. Only its accumulator is wide."
        yield Finding("wide-operands", message, advice=advice)
    elif any("uint8" in operand_types(graph, node) for node in narrow):
        message = (
            "The numbers are right, but a layer is given uint8, and `operator` must get two int8 tensors."
        )
        yield Finding("operand-types", message, advice="Keep the steps signed, also after a ReLU.")
    elif other := [node.dtype for node in narrow if node.dtype != "int32"]:
        message = (
            f"The numbers are right, but a layer accumulates in {other[0]}. The instruction sums in int32."
        )
        yield Finding("accumulator-type", message, advice="Sum in int32, and convert the sums afterwards.")


@explained(
    (
        "scale-shape",
        r"operands could not be broadcast together with shapes (\S+) (\S+)",
        "NumPy can't line up shapes {0} and {1}: it matches axes from the right, and the filters are axis 0.",
        "One number for each filter needs a 1 for each of the weight's other axes, as "
        "`keepdims=True` leaves.",
    ),
    (
        "weight-rank",
        r"axis (\d+) is out of bounds for array of dimension 2",
        "This names axis {0} of a dense layer's weight, which has only two axes.",
        "`int8_layer` serves both kinds of layer, so go by `weight.ndim`.",
    ),
    (
        "array-in-call",
        r"ufunc does not support argument \d+ of type (?:Call|Var|DataflowVar)",
        "NumPy was given a Relax value, which has no numbers until the module runs.",
        "Use Relax's operator for it, such as `op.round` or `op.clip`.",
    ),
)
def _built(answer: Answer, given: Given) -> Any:
    weights = {name: array.copy() for name, array in given["weights"].items()}
    module = answer(weights, given["limits"], given["batch_size"])
    for name, array in given["weights"].items():
        if not np.array_equal(weights.get(name), array):
            message = f"Building the network changed the caller's `{name}`, so a second build would be wrong."
            advice = "`weight /= scale` writes into the array. `weight / scale` makes a new one."
            raise Wrong(Finding("input-changed", message, advice=advice))
    return module


int8_cnn = exercise(
    Module(_built, "IRModule"),
    cases=lambda rng: [_case(rng, 2)],
    secret_cases=lambda rng: [_case(rng, 3)],
    explain=_causes,
    requires=_integer_products,
)
