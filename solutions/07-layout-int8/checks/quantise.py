"""The course's network with int8 products.

Rounding turns the least difference between two right answers into a whole step, wherever a value lies close
to a half. So the cases are drawn with no value close to one, and the usual tolerance serves.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    MistakeTable,
    Module,
    as_torch,
    case,
    exercise,
)
from course_utils.model import Weights, random_weights

from .convs import narrow_accumulators, operand_types, products

_Probed = np.ndarray | None  #: A value inside the answer's network, if the judge could read it.

_ROUND = "Each value takes its nearest step. A conversion to int8 just drops the fraction, so round first."
_SCALE = "A scale is a limit divided by 127, and a value is divided by its scale."


#: This is in steps. float32 errs by about a tenth of this in a value of 127 steps.
_CLEAR_OF_A_HALF = 2e-4
_ERRORS = (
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


@dataclass(frozen=True)
class Stage:
    """A layer with its input. Data beyond `limit` are clipped."""

    name: str
    x: torch.Tensor
    weight: torch.Tensor
    limit: float

    @property
    def scale(self) -> float:
        return self.limit / 127

    @property
    def scales(self) -> torch.Tensor:
        return self.weight.flatten(1).abs().amax(1, keepdim=True) / 127

    @property
    def steps(self) -> torch.Tensor:
        return (self.x / self.scale).round().clamp(-127, 127)

    @property
    def factors(self) -> torch.Tensor:
        return self.by_filter(self.scale * self.scales)

    def by_filter(self, values: torch.Tensor) -> torch.Tensor:
        return values.view(-1, *(1,) * (self.x.ndim - 2))

    def sums(self, rows: torch.Tensor | None = None) -> torch.Tensor:
        """`rows` stands in for the weight's steps, with a row for each filter."""
        rows = (self.weight.flatten(1) / self.scales).round() if rows is None else rows
        return (F.conv2d if self.x.ndim == 4 else F.linear)(self.steps, rows.view_as(self.weight))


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
    """Gives, for each image, how close any of its values comes to a half."""
    return ((stage.x / stage.scale).clamp(-127, 127) % 1 - 0.5).abs().flatten(1).amin(1).numpy()


def _weights(draw: Draw) -> Weights:
    """Each filter has a range of its own, and each weight lies within 0.4 of a step."""
    weights = random_weights(draw)
    for name in ("conv_weight", "fc1_weight", "fc2_weight"):
        rows = weights[name].reshape(len(weights[name]), -1)
        scales = np.abs(rows).max(1, keepdims=True) / 127
        steps = np.round(rows / scales)
        steps += draw.uniform(-0.4, 0.4, rows.shape) * (np.abs(steps) < 127)
        rows[:] = steps * scales * draw.uniform(0.3, 1.7, scales.shape)
    return weights


def _case(draw: Draw, batch: int) -> Case:
    weights = _weights(draw)
    # Low enough that every layer's input has values to clip.
    limits = {name: float(draw.uniform(1.8, 2.2)) for name in ("conv", "fc1", "fc2")}
    clear: list[tuple[np.ndarray, np.ndarray]] = []
    while len(clear) < batch:
        images = draw.signed(24, 1, 28, 28)
        outputs, stages = _network(images, weights, limits)
        clearances = np.min([_clearances(stage) for stage in stages], axis=0)
        clear += [(images[i], outputs[i]) for i in np.flatnonzero(clearances > _CLEAR_OF_A_HALF)]
    images, outputs = map(np.stack, zip(*clear[:batch], strict=True))
    given = {"weights": weights, "limits": limits, "batch_size": batch}
    return case(images, label=f"a batch of {batch}", expected=outputs, **given)


def _wrapped(steps: torch.Tensor) -> torch.Tensor:
    return (steps + 128) % 256 - 128


def _agree(found: np.ndarray, supposed: torch.Tensor, share: float = 1) -> bool:
    """With a mistaken scale some values lie close to a half, so only a `share` of them need agree."""
    return found.shape == supposed.shape and np.isclose(found, supposed.numpy(), 1e-4, 0).mean() >= share


def _wrong_data(stage: Stage, steps: np.ndarray) -> list[Finding]:
    x, limit, exact = stage.x, stage.limit, stage.x / stage.scale
    table, data = MistakeTable(fits=partial(_agree, share=0.995)), f"In layer `{stage.name}`, the data"
    for words, rounded in (
        ("truncated, not rounded", exact.trunc()),
        # Clipped before it is scaled, the limit may come out a hair below 127.
        ("truncated, not rounded", exact.trunc().clamp(-126, 126)),
        ("rounded down", exact.floor()),
        ("rounded up", exact.ceil()),
        ("rounded by adding 0.5 and truncating, which fails below 0", (exact + 0.5).trunc()),
    ):
        table.add("truncated", f"{data} are {words}.", _ROUND, rounded.clamp(-127, 127))
    clip = "Beyond the limit a value is stored as -127 or 127 steps. Clip before converting to int8."
    message = f"{data} wrap round beyond the limit, so a large value changes sign."
    table.add("not-clipped", message, clip, _wrapped(exact.round()))
    for low, high in ((-128, 127), (0, 127), (-limit, limit)):
        message = f"{data} are clipped to the range from {low:.4g} to {high:.4g} steps."
        table.add("clip-range", message, clip, exact.round().clamp(low, high).trunc())
    for words, scale in (
        *((f"have the scale `limit / {count}`", limit / count) for count in (128, 255, 256)),
        ("are divided by the limit, not by the scale", limit),
        ("are multiplied by their scale, not divided by it", 127 / limit),
        ("are not scaled at all", 1),
        ("take their scale from their own largest value, not from `limit`", float(x.abs().max()) / 127),
    ):
        table.add("data-scale", f"{data} {words}.", _SCALE, (x / scale).round().clamp(-127, 127))
    # Several mistakes may fit, and the closest wins.
    table.rows.sort(key=lambda row: (steps != row.compute.numpy()).sum())
    at = tuple(np.argwhere(steps != stage.steps.numpy())[0])
    message = (
        f"{data} are not quantised as asked. With a limit of {limit:.4g}, the value {x[at]:.4g} becomes "
        f"{steps[at]} steps, and should become {stage.steps[at]:.0f}."
    )
    return table.matching(steps) or [Finding("data-steps", message, advice=_SCALE)]


def _wrong_weights(stage: Stage, sums: np.ndarray) -> list[Finding]:
    rows, scales, layer = stage.weight.flatten(1), stage.scales, f"In layer `{stage.name}`, the"
    # Truncation can go either way for a filter's largest weight, which spoils that filter's sums.
    table = MistakeTable(fits=lambda found, steps: _agree(found, stage.sums(steps), 0.5))
    table.add("truncated", f"{layer} weights are truncated, not rounded.", _ROUND, (rows / scales).trunc())
    table.add("truncated", f"{layer} weights are rounded down.", _ROUND, (rows / scales).floor())

    def scaled_by(scale: torch.Tensor | float, words: str, advice: str, code: str = "weight-scale") -> None:
        for steps in (_wrapped((rows / scale).round()), (rows / scale).round().clamp(-127, 127)):
            table.add(code, f"{layer} weights {words}.", advice, steps)

    own = "Each filter's limit is the largest magnitude among its own weights."
    scaled_by(scales.max(), "share one scale among all the filters", own, "one-weight-scale")
    for largest in (rows.amax(1, True), rows.amax(1, True).abs()):
        scaled_by(largest / 127, "are scaled by their largest value, not magnitude", own)
    scaled_by(rows.abs().amax(0, True) / 127, "have a scale for each input, not each filter", own)
    scaled_by(stage.scale, "have the data's scale", own)
    scaled_by(scales * 127 / 128, "have 128 steps to their limit", _SCALE)
    scaled_by(scales * 127, "are divided by their limit, not by their scale", _SCALE)
    scaled_by(1, "are not divided by their scale", _SCALE)
    known = [] if _agree(sums, stage.sums(), 0.99) else table.matching(sums)
    message = f"{layer} data's steps are right and the sums are not, so the weights' steps are wrong."
    advice = "In each filter, the largest magnitude must be 127 steps."
    return known or [Finding("weight-steps", message, advice=advice)]


def _wrong_factor(stage: Stage, sums: torch.Tensor, scaled: np.ndarray) -> list[Finding]:
    data, filters, table = stage.scale, stage.by_filter(stage.scales), MistakeTable(fits=_agree)
    they = f"In layer `{stage.name}`, the integer sums are right, but they are"
    both = "A product of two integers is in units of both scales multiplied together."
    slip = table.mistakes("scale-missing", both)
    slip(f"{they} not scaled back.", sums)
    slip(f"{they} scaled back by the weights' scale alone.", sums * filters)
    slip(f"{they} scaled back by the data's scale alone.", sums * data)
    slip(f"{they} divided by the two scales.", sums / (data * filters))
    slip(f"{they} scaled back by one scale divided by the other.", sums * data / filters)
    slip(f"{they} scaled back by one scale divided by the other.", sums * filters / data)
    slip(f"{they} scaled back by the two scales added together.", sums * (data + filters))
    message = f"{they} scaled back by the wrong factor."
    advice = "Each filter's sums need its own scale, and the data's."
    return table.matching(scaled) or [Finding("scale-back", message, advice=advice)]


def _layer_causes(stage: Stage, steps: _Probed, sums: _Probed, scaled: _Probed) -> list[Finding]:
    """The arrays are the answer's own: its operator's first operand, its result, and that scaled back."""
    right = stage.sums()
    if steps is None or sums is None or steps.shape != stage.x.shape or sums.shape != right.shape:
        return []
    if not _agree(steps, stage.steps):
        return _wrong_data(stage, steps)
    if not _agree(sums, right):
        return _wrong_weights(stage, sums)
    is_right = scaled is None or _agree(scaled, right * stage.factors)
    return [] if is_right else _wrong_factor(stage, as_torch(sums), scaled)


def _causes(attempt: Attempt) -> list[Finding]:
    """Follows the answer's own values through each layer: steps, sums, and the factor that scales them."""
    graph, given = attempt.graph, attempt.case.given
    if narrow := list(narrow_accumulators(graph)):
        return narrow
    stages = _network(attempt.case.inputs[0], given["weights"], given["limits"])[1]
    probed = attempt.probe()
    values = {name: array for (name, _), array in zip(probed.labels, probed.arrays, strict=False)}
    for stage, node in zip(stages, products(graph), strict=False):
        if (types := operand_types(graph, node)) != ["int8", "int8"]:
            found = f"Layer `{stage.name}` multiplies {' by '.join(types)}"
            code = "not-quantised" if "float32" in types else "operand-types"
            advice = "Both operands are whole numbers of steps, and may be negative."
            return [Finding(code, f"{found}, and should multiply int8 by int8.", advice=advice)]
        # What `int8_layer` returns goes into the addition of the bias.
        biased = (n for n in graph.calls if n.callee == "relax.add" and node.name in graph.sources(n.name))
        scaled = next((n.inputs[0] for n in biased if n.dtype == "float32"), "")
        if causes := _layer_causes(stage, *map(values.get, (node.inputs[0], node.name, scaled))):
            return causes
    return []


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


@exercise(
    Module(returns="IRModule"),
    changes_first=True,
    errors=_ERRORS,
    secret_cases=lambda draw: [_case(draw, 3)],
    explain=_causes,
    requires=_integer_products,
)
def int8_cnn(draw: Draw) -> Iterator[Case]:
    yield _case(draw, 2)
