"""07-layout-int8: one quantised layer in PyTorch, and the ways in which each of its parts goes wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import Finding, as_torch

#: A code, words that complete a sentence, a next step, and the tensor that the mistake gives.
Supposed = tuple[str, str, str, torch.Tensor]

_ROUND = "Each value takes its nearest step. A conversion to int8 just drops the fraction, so round first."
_SCALE = "A scale is a limit divided by 127, and a value is divided by its scale."


@dataclass(frozen=True)
class Stage:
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


def _wrapped(steps: torch.Tensor) -> torch.Tensor:
    return (steps + 128) % 256 - 128


def _data_mistakes(stage: Stage) -> Iterator[Supposed]:
    x, limit, exact = stage.x, stage.limit, stage.x / stage.scale
    clip = "Beyond the limit a value is stored as -127 or 127 steps. Clip before converting to int8."
    for words, steps in (
        ("are truncated, not rounded", exact.trunc()),
        # Clipped before it is scaled, the limit may come out a hair below 127.
        ("are truncated, not rounded", exact.trunc().clamp(-126, 126)),
        ("are rounded down", exact.floor()),
        ("are rounded up", exact.ceil()),
        ("are rounded by adding 0.5 and truncating, which fails below 0", (exact + 0.5).trunc()),
    ):
        yield "truncated", words, _ROUND, steps.clamp(-127, 127)
    yield (
        "not-clipped",
        "wrap round beyond the limit, so a large value changes sign",
        clip,
        _wrapped(exact.round()),
    )
    for low, high in ((-128, 127), (0, 127), (-limit, limit)):
        words = f"are clipped to the range from {low:.4g} to {high:.4g} steps"
        yield "clip-range", words, clip, exact.round().clamp(low, high).trunc()
    for words, scale in (
        *((f"have the scale `limit / {count}`", limit / count) for count in (128, 255, 256)),
        ("are divided by the limit, not by the scale", limit),
        ("are multiplied by their scale, not divided by it", 127 / limit),
        ("are not scaled at all", 1),
        ("take their scale from their own largest value, not from `limit`", float(x.abs().max()) / 127),
    ):
        yield "data-scale", words, _SCALE, (x / scale).round().clamp(-127, 127)


def _weight_mistakes(stage: Stage) -> Iterator[Supposed]:
    rows, scales = stage.weight.flatten(1), stage.scales
    own = "Each filter's limit is the largest magnitude among its own weights."
    yield "truncated", "are truncated, not rounded", _ROUND, (rows / scales).trunc()
    yield "truncated", "are rounded down", _ROUND, (rows / scales).floor()
    for code, words, advice, scale in (
        ("one-weight-scale", "share one scale among all the filters", own, scales.max()),
        ("weight-scale", "are scaled by their largest value, not magnitude", own, rows.amax(1, True) / 127),
        (
            "weight-scale",
            "are scaled by their largest value, not magnitude",
            own,
            rows.amax(1, True).abs() / 127,
        ),
        ("weight-scale", "have a scale for each input, not each filter", own, rows.abs().amax(0, True) / 127),
        ("weight-scale", "have the data's scale", own, stage.scale),
        ("weight-scale", "have 128 steps to their limit", _SCALE, scales * 127 / 128),
        ("weight-scale", "are divided by their limit, not by their scale", _SCALE, scales * 127),
        ("weight-scale", "are not divided by their scale", _SCALE, 1),
    ):
        steps = (rows / scale).round()
        yield code, words, advice, _wrapped(steps)
        yield code, words, advice, steps.clamp(-127, 127)


def _factor_mistakes(stage: Stage) -> Iterator[Supposed]:
    data, filters = torch.tensor(stage.scale), stage.by_filter(stage.scales)
    both = "A product of two integers is in units of both scales multiplied together."
    for words, factor in (
        ("are not scaled back", torch.tensor(1.0)),
        ("are scaled back by the weights' scale alone", filters),
        ("are scaled back by the data's scale alone", data),
        ("are divided by the two scales", 1 / (data * filters)),
        ("are scaled back by one scale divided by the other", data / filters),
        ("are scaled back by one scale divided by the other", filters / data),
        ("are scaled back by the two scales added together", data + filters),
    ):
        yield "scale-missing", words, both, factor


def _agree(found: np.ndarray, supposed: torch.Tensor, share: float = 1) -> bool:
    """With a mistaken scale some values lie close to a half, so only a `share` of them need agree."""
    return found.shape == supposed.shape and np.isclose(found, supposed.numpy(), 1e-4, 0).mean() >= share


def first_slip(
    stage: Stage, steps: np.ndarray | None, sums: np.ndarray | None, scaled: np.ndarray | None
) -> Finding | None:
    """The arrays are the answer's own: its operator's first operand, its result, and that scaled back."""
    layer, right = f"In layer `{stage.name}`, the", stage.sums()
    if steps is None or sums is None or steps.shape != stage.x.shape or sums.shape != right.shape:
        return None
    if not _agree(steps, stage.steps):
        fitting = [slip for slip in _data_mistakes(stage) if _agree(steps, slip[-1], 0.995)]
        for code, words, advice, _ in sorted(fitting, key=lambda slip: (steps != slip[-1].numpy()).sum())[:1]:
            return Finding(code, f"{layer} data {words}.", advice=advice)
        at = tuple(np.argwhere(steps != stage.steps.numpy())[0])
        message = (
            f"{layer} data are not quantised as asked. With a limit of {stage.limit:.4g}, the value "
            f"{stage.x[at]:.4g} becomes {steps[at]} steps, and should become {stage.steps[at]:.0f}."
        )
        return Finding("data-steps", message, advice=_SCALE)
    if not _agree(sums, right):
        for code, words, advice, rows in _weight_mistakes(stage):
            # Truncation can go either way for a filter's largest weight, which spoils that filter's sums.
            if _agree(sums, stage.sums(rows), 0.5) and not _agree(sums, right, 0.99):
                return Finding(code, f"{layer} weights {words}.", advice=advice)
        message = f"{layer} data's steps are right and the sums are not, so the weights' steps are wrong."
        return Finding(
            "weight-steps", message, advice="In each filter, the largest magnitude must be 127 steps."
        )
    if scaled is None or _agree(scaled, right * stage.factors):
        return None
    for code, words, advice, factor in _factor_mistakes(stage):
        if _agree(scaled, as_torch(sums) * factor):
            return Finding(code, f"{layer} integer sums are right, but they {words}.", advice=advice)
    message = f"{layer} integer sums are right, but they are scaled back by the wrong factor."
    return Finding("scale-back", message, advice="Each filter's sums need its own scale, and the data's.")
