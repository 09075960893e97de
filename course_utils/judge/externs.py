"""Requirements on the registered functions of a module whose numbers are right."""

from collections.abc import Iterator

from course_utils.diagnose import flow
from course_utils.diagnose.locate import sentence
from course_utils.diagnose.numbers import same_values
from course_utils.diagnose.reference import evaluate
from course_utils.judge.attempt import Attempt
from course_utils.judge.diagnosis import mismatch
from course_utils.report import Finding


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
        seen = (
            f"The module calls {names}, but no call turns that layer's input into its result."
            if calls
            else ("The module calls none.")
        )
        yield Finding(
            "extern-missing",
            f"The numbers are right, but {name} must run in a registered function. {seen}",
            advice=(
                "Call the function with `relax.call_dps_packed`, in place of TVM's own version of the layer."
            ),
        )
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
