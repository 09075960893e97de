"""A GELU that is made of vector instructions alone, and stays within a bound of the true one."""

from collections.abc import Iterator

import numpy as np
import torch
import tvm

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Compiled,
    Draw,
    FailingCase,
    Finding,
    LessonPicture,
    Wrong,
    case,
    exercise,
    module_artefact,
)

from ..helpers.figures import error_curves
from ..helpers.loops import elementwise

BOUND = 1e-5
#: The intrinsics that are instructions of a vector unit.
_INSTRUCTIONS = {
    "fabs",
    "sqrt",
    "floor",
    "ceil",
    "trunc",
    "round",
    "nearbyint",
    "fma",
    "copysign",
    "reinterpret",
}
_INSTRUCTIONS |= {"shift_left", "shift_right", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}


def _errors(x: np.ndarray, found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.nan_to_num(
        np.abs(found.astype("float64") - wanted) / np.maximum(x, 1), nan=np.inf, posinf=np.inf
    )


class Bounded(Compiled):
    """The answer is the rule for one element, and is held to `BOUND` in place of the usual tolerance."""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        (count,), _ = request.inputs[0]
        return module_artefact(elementwise(answer, count, lanes=4))

    def run(self, attempt: Attempt, case: Case) -> None:
        (x,), (wanted,) = case.inputs, case.expected
        attempt.outputs = attempt.run(case)
        if [(one.shape, one.dtype) for one in attempt.outputs] != [(x.shape, x.dtype)]:
            raise Wrong(Finding("wrong-dtype", "The result is not a float32."))
        errors = _errors(x, found := attempt.outputs[0], wanted)
        if errors[at := errors.argmax()] > BOUND:
            message = (
                f"At x = {x[at]:.6g} it gives {found[at]:.7g}, and GELU is {wanted[at]:.7g}. An error of "
                f"{BOUND * max(x[at], 1):.2g} is allowed there."
            )
            if abs(x[at]) > 2 and found[at] == max(x[at], 0):
                advice = "You switch to 0 or x too early. Fit a wider range, and switch at its end."
                raise Wrong(Finding("gelu-early", message, advice=advice))
            if errors[abs(x) < 4].max() > BOUND:
                advice = "Compare the formula with NumPy first. If it is only a little out, raise the degree."
                raise Wrong(Finding("gelu-inexact", message, advice=advice))
            advice = "Switch to 0 or x where your fit ends, or a large x will scale up a small error."
            raise Wrong(Finding("gelu-tails", message, advice=advice))


def _scalar_calls(attempt: Attempt) -> Iterator[Finding]:
    names = {call.rpartition(".")[2] for placed in attempt.kernel.blocks() for call in placed.block.calls}
    for name in sorted(names - _INSTRUCTIONS):
        if name == "if_then_else":
            message = "`if_then_else` is a branch, so TVM runs the lanes one by one."
            yield Finding(
                "gelu-branch", message, advice="`tirx.Select` computes both sides, and picks in each lane."
            )
        else:
            message = f"`{name}` is not one of a vector unit's instructions."
            yield Finding("gelu-library", message, advice="Approximate it with sums and products.")


def _the_errors(failing: FailingCase) -> Iterator[LessonPicture]:
    (x,), (wanted,) = failing.inputs, failing.expected
    for found in failing.got:
        if found.shape == x.shape:
            near = abs(x) <= 10
            curve = error_curves(x[near], {"error ÷ max(1, x)": _errors(x, found, wanted)[near]}, BOUND)
            yield LessonPicture("Your error, from -10 to 10", curve.html)


@exercise(
    Bounded(),
    reference=torch.nn.functional.gelu,
    returns=(tvm.ir.Expr, "an expression of `x`"),
    errors=[
        (
            "python-on-expression",
            r"for abs\(\)|for \*\* or pow\(\)",
            "Python's `abs` and `**` work on numbers, and `x` is an expression that only describes one.",
            "Write `tirx.abs(x)` and `x * x`.",
        )
    ],
    before_run=_scalar_calls,
    pictures=_the_errors,
)
def fast_gelu(draw: Draw) -> Iterator[Case]:
    far = np.geomspace(1e-30, 1e30, 1000)
    x = np.concatenate([np.linspace(-10, 10, 20_001), far, -far, draw.uniform(-10, 10, 1999)])
    yield case(np.sort(x).astype("float32"), label="24,000 numbers from -1e30 to 1e30")
