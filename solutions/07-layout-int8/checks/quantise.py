"""07-layout-int8: the course's network with int8 products.

Rounding turns the least difference between two right answers into a whole step, wherever a value lies close
to a half. So the cases are drawn with no value close to one, and the usual tolerance serves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Finding,
    Module,
    Weights,
    as_torch,
    exercise,
    random_weights,
    signed,
)

from .convs import narrow_accumulators, operand_types, products

#: In steps. float32 errs by about a tenth of this in a value of 127 steps.
_CLEAR_OF_A_HALF = 2e-4

Change = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class _Recipe:
    """By default, the exercise's specification."""

    round_data: Change = torch.round
    round_weight: Change = torch.round
    fit: Change = lambda steps: steps.clamp(-127, 127)
    largest: Change = lambda rows: rows.amax(1, keepdim=True)
    keeps_data_scale: bool = True


def _network(
    images: np.ndarray, weights: Weights, limits: dict[str, float], recipe: _Recipe
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities, and for each image how close any of its values came to a half."""
    clearances = []

    def layer(name: str, operator: Callable[..., torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        weight, scale = as_torch(weights[f"{name}_weight"]), limits[name] / 127
        rows = weight.flatten(1)
        scales = recipe.largest(rows.abs()) / 127
        stored = (recipe.round_weight(rows / scales) * scales).view_as(weight)
        clearances.append(((x / scale).clamp(-127, 127) % 1 - 0.5).abs().flatten(1).amin(1))
        data = recipe.fit(recipe.round_data(x / scale)) * (scale if recipe.keeps_data_scale else 1)
        return operator(data, stored, as_torch(weights[f"{name}_bias"]))

    y = F.max_pool2d(layer("conv", F.conv2d, as_torch(images)).relu(), 2).flatten(1)
    y = layer("fc2", F.linear, layer("fc1", F.linear, y).relu())
    return y.softmax(1).float().numpy(), torch.stack(clearances).amin(0).numpy()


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
        outputs, clearances = _network(images, weights, limits, _Recipe())
        clear += [(images[i], outputs[i]) for i in np.flatnonzero(clearances > _CLEAR_OF_A_HALF)]
    images, outputs = map(np.stack, zip(*clear[:batch], strict=True))
    given = {"weights": weights, "limits": limits, "batch_size": batch}
    return Case(f"a batch of {batch}", (images,), (outputs,), given)


def _same(values: torch.Tensor) -> torch.Tensor:
    return values


_ROUND = "Round to the nearest step first: a conversion to int8 just drops the fraction."
_MISTAKES = (
    ("truncated", "The data are truncated, not rounded.", _ROUND, _Recipe(round_data=torch.trunc)),
    ("truncated", "The weights are truncated, not rounded.", _ROUND, _Recipe(round_weight=torch.trunc)),
    ("truncated", "Data and weights are truncated, not rounded.", _ROUND, _Recipe(torch.trunc, torch.trunc)),
    (
        "not-clipped",
        "Data beyond the limit wrap round, so that a large positive value turns negative.",
        "Clip to the range from -127 to 127 before converting to int8.",
        _Recipe(fit=lambda steps: (steps + 128) % 256 - 128),
    ),
    (
        "clip-range",
        "The data are clipped at -128.",
        "This scheme is symmetric: clip at -127 and 127.",
        _Recipe(fit=lambda steps: steps.clamp(-128, 127)),
    ),
    (
        "one-weight-scale",
        "All the filters of a layer share one scale.",
        "Give each its own, from the largest magnitude among its own weights.",
        _Recipe(largest=torch.max),
    ),
    (
        "scale-missing",
        "The sums are scaled back by the weights' scale alone.",
        "A product of two integers is in units of both scales multiplied together.",
        _Recipe(keeps_data_scale=False),
    ),
    (
        "not-quantised",
        "These are the numbers of the float32 network: nothing is rounded.",
        "Turn the data and the weight into int8, and give those to the operator.",
        _Recipe(_same, _same, _same),
    ),
)


def _causes(attempt: Attempt) -> Iterator[Finding]:
    if narrow := list(narrow_accumulators(attempt.graph)):
        yield from narrow
        return
    case, found = attempt.case, attempt.outputs[0]
    if found.shape != case.expected[0].shape:
        return

    def distance(recipe: _Recipe) -> float:
        supposed = _network(case.inputs[0], case.given["weights"], case.given["limits"], recipe)[0]
        return float(np.abs(found - supposed).max())

    # A wrong recipe's values may lie close to a half, so it need only fit much better than the right one.
    code, message, advice, recipe = min(_MISTAKES, key=lambda mistake: distance(mistake[-1]))
    if distance(recipe) < distance(_Recipe()) / 4:
        yield Finding(code, message, advice=advice)


def _integer_products(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    count = sum(set(operand_types(graph, node)) <= {"int8", "uint8"} for node in products(graph))
    if count < 3:
        message = f"The numbers are right, but only {count} of the 3 layers multiply 8-bit integers."
        advice = 'Give `operator` two int8 tensors, and `out_dtype="int32"`.'
        yield Finding("wide-operands", message, advice=advice)


int8_cnn = exercise(
    Module(),
    cases=lambda rng: [_case(rng, 2)],
    secret_cases=lambda rng: [_case(rng, 3)],
    explain=_causes,
    requires=_integer_products,
)
