"""Ready-made parts for a lesson's checks: an exercise with a target nest, a rule on externs, and settings."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from course_utils import lessons
from course_utils.diagnose import flow
from course_utils.diagnose.locate import sentence
from course_utils.diagnose.numbers import same_values
from course_utils.diagnose.reference import evaluate
from course_utils.ir.loops import Kernel
from course_utils.ir.read_module import outline
from course_utils.judge.attempt import Attempt
from course_utils.judge.cases import place_of_caller
from course_utils.judge.diagnosis import mismatch
from course_utils.judge.exercise import Exercise, exercise
from course_utils.judge.forms import Scheduled
from course_utils.report import Finding, Property
from course_utils.settings import own_settings
from course_utils.structure.comparing import compare


def towards(
    start: Callable[[], Any],
    wanted: Kernel,
    comparison: Callable[..., Iterable[Property]] = compare,
    **options: Any,
) -> Exercise:
    """The answer schedules the PrimFunc that `start` makes, and is marked by its likeness to `wanted`."""
    made = exercise(
        Scheduled(lambda given: start()),
        structure=lambda attempt: comparison(attempt.kernel, wanted, outline(start()).kernel),
        target_nest=wanted,
        **options,
    )
    return replace(made, place=place_of_caller())


def term_settings() -> Any:
    """The lesson's own settings, as its settings.py declares them and the term's loopcraft.toml sets them."""
    module = sys._getframe(1).f_globals["__name__"]
    return own_settings(lessons.folder_of(module), lessons.settings_of(module))


def runs_in_extern(attempt: Attempt, layer: int) -> Iterator[Finding]:
    """Layer number `layer` of the case's chain is computed by a registered function, whose result is used."""
    case, tolerance = attempt.case, attempt.exercise.tolerance
    name = case.layers[layer].name
    from_here = evaluate(case.layers, case.inputs)[layer:]

    def is_past(arrays: tuple) -> bool:
        return any(same_values(array, value, tolerance) for array in arrays for value in from_here)

    calls = list(attempt.calls)
    doing_it = {
        number for number, call in enumerate(calls) if is_past(call.outputs) and not is_past(call.inputs)
    }
    if not doing_it:
        if unused := flow.unused_result(attempt.graph, attempt.artefact.lines):
            yield unused.finding
        names = ", ".join(dict.fromkeys(f"`{call.name}`" for call in calls))
        message = f"The numbers are right, but {name} must run in a registered function. The module calls "
        message += f"{names}, but no call turns that layer's input into its result." if calls else "none."
        advice = "Call the function with `relax.call_dps_packed`, in place of TVM's own version of the layer."
        yield Finding("extern-missing", message, advice=advice)
        return
    # Only spoiling the result shows that the output depends on it.
    outputs = attempt.run(tamper=lambda number, array: 1 - 2 * array if number in doing_it else array)
    if mismatch(outputs, case, tolerance) is None:
        unused = flow.unused_result(attempt.graph, attempt.artefact.lines)
        message = (
            f"{sentence(name)} runs in `{calls[min(doing_it)].name}`, but that result is unused: "
            "changing it leaves "
            "the model's output as it was."
        )
        yield (
            unused.finding
            if unused
            else Finding("unused-result", message, advice="Pass its result to the next layer.")
        )
