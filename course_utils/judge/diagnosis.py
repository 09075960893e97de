"""Gathers the evidence about a wrong answer, by running it again in other ways, and applies the rules to
it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from course_utils.diagnose import faults, flow
from course_utils.diagnose.blocks import out_of_bounds
from course_utils.diagnose.externs import bad_output
from course_utils.diagnose.locate import Located, Probe, locate
from course_utils.diagnose.numbers import differs, region, samples
from course_utils.ir.outline import Graph
from course_utils.ir.places import buffer_place
from course_utils.ir.read_trace import changes_program
from course_utils.judge import hooks
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.cases import Case
from course_utils.report import ErrorPicture, Finding, GraphPicture, LoopPicture, Picture

_STRAY = "A read past the end of a buffer looks the same."
_STRAY_ADVICE = "Check that each condition keeps its read inside the buffer, and that each sum has a start."


def mismatch(
    outputs: tuple[np.ndarray, ...], case: Case, tolerance: float, noun: str = "output"
) -> Located | None:
    """What is observed to be wrong with the outputs, with no word on why."""
    if len(outputs) != len(case.expected):
        return Located(
            Finding("wrong-outputs", f"There are {len(outputs)} {noun}s; {len(case.expected)} are wanted.")
        )
    for number, (found, wanted) in enumerate(zip(outputs, case.expected, strict=True)):
        name = f"The {noun}" if len(outputs) == 1 else f"{noun.capitalize()} {number}"
        if found.shape != wanted.shape:
            return Located(
                Finding("wrong-shape", f"{name} has shape {found.shape}; it should have {wanted.shape}.")
            )
        if found.dtype != wanted.dtype:
            return Located(
                Finding("wrong-dtype", f"{name} holds {found.dtype}; it should hold {wanted.dtype}.")
            )
        if (wrong := differs(found, wanted, tolerance)).any():
            axes = case.layers[-1].axes if case.layers and number == 0 else ()
            message = f"{name} is wrong in {region(wrong, axes)}: {samples(found, wanted, wrong)}."
            return Located(Finding("wrong-values", message), picture=ErrorPicture(name, found, wanted, wrong))
    return None


def _from_graph(
    graph: Graph, lines: dict[str, str], case: Case, finished: bool, symptom: str
) -> Located | None:
    """A cause that shows without running anything."""
    # While a graph with branches is being built, a result may simply not be used yet.
    is_chain = bool(case.layers) and not any(
        isinstance(s, str) for layer in case.layers for s in layer.inputs
    )
    located = flow.unused_result(graph, lines) if finished or is_chain else None
    if case.layers and symptom != "wrong-values":
        located = located or flow.wrong_shape(graph, lines, case.layers, case.inputs)
    if is_chain and symptom in ("wrong-shape", "dense-inner-size", "broadcast"):
        located = located or flow.shape_downstream(graph, lines, case.layers, case.inputs)
        located = located or flow.first_odd_shape(graph, lines, case.layers, case.inputs)
    return located


def with_graph_cause(
    wrong: Wrong, graph: Graph | None, lines: dict[str, str], case: Case, finished: bool
) -> Wrong:
    """An error is often only where an earlier mistake comes to light. Put that mistake first."""
    if graph is None or not wrong.findings:
        return wrong
    symptom = wrong.findings[0]
    located = None
    with suppress(Exception):  # The graph may be unfinished or forged. The answer has failed either way.
        located = _from_graph(graph, lines, case, finished, symptom.code)
    if located is None:
        return wrong
    later = replace(symptom, message=f"After that: {symptom.message}", advice="")
    return Wrong(located.finding, later, pictures=[GraphPicture(graph, located.node)])


def _searched(search: Callable[..., Located | None], *arguments: Any) -> Located | None:
    """A search for the cause can fail. What was observed is still true, and decides the mark."""
    try:
        return search(*arguments)
    except Wrong:
        return None
    except Exception as error:
        faults.record("The search for a cause", search, error)
        return None


def wrong_numbers(attempt: Attempt, case: Case, outputs: tuple[np.ndarray, ...], observed: Located) -> Wrong:
    graph = attempt.outline.graph
    causes = list(map(Located, hooks.explanations(attempt)))
    if not causes and (located := _searched(_locate, attempt, case, outputs, observed)):
        causes.append(located)
    is_said = any(cause.picture or str(case.expected[0].shape) in cause.finding.message for cause in causes)
    if not is_said:
        causes.append(observed)
    pictures = list[Picture](cause.picture for cause in causes if cause.picture)[:1]
    if graph and len(graph.calls) > 1:
        pictures.insert(0, GraphPicture(graph, causes[0].node))
    return Wrong(*(cause.finding for cause in causes), pictures=pictures)


def _locate(
    attempt: Attempt, case: Case, outputs: tuple[np.ndarray, ...], observed: Located
) -> Located | None:
    graph, lines, tolerance = attempt.outline.graph, attempt.artefact.lines, attempt.exercise.tolerance
    if graph and (located := _from_graph(graph, lines, case, True, observed.finding.code)):
        return located
    if located := out_of_bounds(attempt.outline, lines):
        return located
    if len(outputs) != len(case.expected) or not outputs:
        return None

    probes = _probes(attempt, case, outputs[0], second=False)
    if observed.finding.code == "wrong-values":
        again = _probes(attempt, case, attempt.run(case, second=True)[0], second=True)
        for probe, second in zip(probes, (probe.value for probe in again), strict=False):
            # Scratch buffers may be partly unused, so only a call's result is held to this.
            if probe.is_scratch or probe.value.shape != second.shape:
                continue
            axes = next((layer.axes for layer in case.layers[::-1] if len(layer.axes) == second.ndim), ())
            name = flow.label(graph.node(probe.node)) if graph and probe.node else "your function"
            if finding := bad_output(name, probe.value, second, extern=False, axes=axes):
                if finding.code == "output-read-first" and _reads_under_condition(attempt):
                    finding = replace(finding, message=f"{finding.message} {_STRAY}", advice=_STRAY_ADVICE)
                return Located(replace(finding, where=probe.where), probe.node, observed.picture)
    first, wanted = outputs[0], case.expected[0]
    if not case.layers or (first.shape == wanted.shape and not differs(first, wanted, tolerance).any()):
        return None
    return locate(case.layers, case.inputs, probes, tolerance)


def _reads_under_condition(attempt: Attempt) -> bool:
    """`out_of_bounds` can't speak for every such read: the condition may depend on data."""
    blocks = (placed.block for kernel in attempt.outline.kernels.values() for placed in kernel.blocks())
    return any(access.conditional for block in blocks for access in block.reads)


def _probes(attempt: Attempt, case: Case, output: np.ndarray, second: bool) -> list[Probe]:
    """The values that reach the output, and last the output itself."""
    outline, lines, graph = attempt.outline, attempt.artefact.lines, attempt.outline.graph
    live = graph.live() if graph else {""}

    def place(node: str, buffer: str) -> str:
        kernel = outline.kernels.get(graph.node(node).callee if graph else outline.entry)
        inside = buffer_place(kernel, buffer or kernel.params[-1].name, node, lines) if kernel else ""
        called = {call.name: call.where for call in attempt.calls}
        if graph and graph.node(node).kind == "extern" and called.get(graph.node(node).callee):
            return called[graph.node(node).callee]
        return flow.place(graph.node(node), lines) if graph and not (inside and node in lines) else inside

    values = attempt.probe(case, second)
    probes = [
        Probe(value, node, place(node, buffer), is_scratch=bool(buffer))
        for (node, buffer), value in zip(values.labels, values.arrays, strict=False)
        if node in live
    ]
    last = (probes[-1] if probes else Probe(output)) if graph else Probe(output, where=place("", ""))
    return [*probes, replace(last, value=output)]


def broken_schedule(attempt: Attempt, case: Case, symptom: Wrong) -> Wrong:
    """Bisects the trace for the first step after which the program no longer gives the right numbers."""
    numbers = [number for number, kind in enumerate(attempt.steps) if changes_program(kind)]
    first, pictures = symptom.findings[0], list(symptom.pictures)
    if attempt.outline.kernel:
        pictures.append(LoopPicture(attempt.outline.kernel, attempt.exercise.target_nest))
    low, high = 0, len(numbers) - 1
    while low < high:
        middle = (low + high) // 2
        try:
            attempt.load(numbers[middle] + 1)
            is_right = mismatch(attempt.run(case), case, attempt.exercise.tolerance) is None
        except Wrong as wrong:
            # A half-made schedule may not compile at all. That is the same fault only if the whole one
            # doesn't.
            is_right = first.code == "wrong-values" and wrong.findings[0].code != first.code
        low, high = (middle + 1, high) if is_right else (low, middle)
    kind = "".join(f"_{c.lower()}" if c.isupper() else c for c in attempt.steps[numbers[low]])[1:]
    where = attempt.artefact.lines.get(str(numbers[low]), "")
    effect = "The numbers are wrong" if first.code == "wrong-values" else "The program fails"
    advice = "TVM does not prove every step safe. Look at the loops just before and after this step."
    if "compute_at" in kind:
        advice = (
            "Look at the loop that you moved the block under: is it vectorized, and is the sum "
            "finished there? Does one turn of it skip elements, since the two loops of a `split` are swapped?"
        )
    if first.code.startswith("nested-"):  # The error has named the cause, and the search has found its place.
        return Wrong(replace(first, where=where), pictures=pictures)
    message = f"{effect} from step {low + 1} of your schedule on, `{kind}`, although TVM accepted it."
    return Wrong(Finding("schedule-breaks", message, where, advice), *symptom.findings, pictures=pictures)


def wrong_value(value: object, case: Case, tolerance: float) -> Wrong | None:
    """Compares an answer's plain numbers with the expected ones. An int is as good as a float."""
    try:
        parts = [value] if len(case.expected) == 1 else list(value)  # type: ignore[call-overload]
        # Unsafe casting would read text as numbers.
        outputs = tuple(np.asarray(part).astype(np.float64, casting="same_kind") for part in parts)
    except (TypeError, ValueError, OverflowError):
        return Wrong(
            Finding("wrong-result", f"Your function should return numbers, and returned {value!r:.80}.")
        )
    wanted = tuple(np.asarray(array, dtype=np.float64) for array in case.expected)
    exact = all(np.asarray(array).dtype.kind != "f" for array in case.expected)
    observed = mismatch(outputs, replace(case, expected=wanted), 0 if exact else tolerance)
    if observed is None:
        return None
    if len(wanted) == len(outputs) == 1 and wanted[0].ndim == outputs[0].ndim == 0:
        observed = Located(
            Finding("wrong-values", f"It gives {outputs[0]:g}; the right value is {wanted[0]:g}.")
        )
    if case.layers and outputs:
        observed = layer_mistake(case, outputs[0], tolerance) or observed
    return Wrong(observed.finding, pictures=observed.pictures if wanted[0].ndim else [])


def layer_mistake(case: Case, output: np.ndarray, tolerance: float) -> Located | None:
    """Finds the mistake in one of the case's layers that gives this output, with no other value to go by."""
    located = _searched(locate, case.layers, case.inputs, [Probe(output)], tolerance)
    return located if located and located.finding.code != "wrong-values" else None
