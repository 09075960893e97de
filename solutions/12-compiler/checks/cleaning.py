"""The three passes that clean a graph. Each must keep its results, and leave none of what it is to remove."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    FailingCase,
    Finding,
    LessonPicture,
    Value,
    Wrong,
    exercise,
)
from course_utils.render import markup

from ..helpers.dag import Dag, evaluate, random_dag
from ..helpers.figures import dataflow
from .graphs import (
    SQUARE_KINDS,
    graph_case,
    live_calls,
    returned_graph,
    smaller_graphs,
    unaided,
    with_constants,
)

_CHAIN_KINDS = ("reshape", "reshape", "permute_dims", "permute_dims", "permute_dims", "tanh", "add")


def _before_and_after(failing: FailingCase) -> Iterator[LessonPicture]:
    views = [dataflow(Dag.from_data(failing.given), title="Given")]
    with suppress(Wrong):  # A graph that is ill-formed can't be drawn.
        views += [dataflow(returned_graph(value), title="Yours") for value in failing.got]
    yield LessonPicture("The graph on which it fails", markup.row(*(view.html for view in views), gap=28))


def _changes(before: Dag, after: Dag, advice: str) -> Iterator[Finding]:
    """Yields what no pass may do to a graph."""
    if after.inputs != before.inputs:
        found, wanted = (", ".join(op.name for op in dag.inputs) or "none" for dag in (after, before))
        message = f"Your graph's inputs are {found}, and the caller passes {wanted}."
        yield Finding("inputs-changed", message, advice="Keep each input as it is, and in its place.")
    elif len(after.outputs) != len(before.outputs):
        message = (
            f"The caller expects {len(before.outputs)} outputs, and your graph has {len(after.outputs)}."
        )
        yield Finding("outputs-changed", message, advice="One value may be returned twice.")
    elif len(live_calls(after)) > len(before.calls):
        yield Finding("calls-added", "Your graph needs more calls than the one that it was given.")
    else:
        for name, found, wanted in zip(before.outputs, evaluate(after), evaluate(before), strict=True):
            if found.shape != wanted.shape or not np.allclose(
                found, wanted, rtol=1e-6, atol=1e-9, equal_nan=True
            ):
                what = (
                    "values"
                    if found.shape == wanted.shape
                    else f"shape, from {wanted.shape} to {found.shape}"
                )
                yield Finding(
                    "results-changed", f"The output `{name}` has changed its {what}.", advice=advice
                )
                return


def _graph_pass(
    cases: Callable[[Draw], Iterable[Case]], leftovers: Callable[[Dag], Iterator[Finding]], advice: str
) -> Any:
    """Makes the exercise of one pass. `advice` goes with a change in the results or in a shape."""

    def rules(attempt: Attempt) -> Iterator[Finding]:
        before = Dag.from_data(attempt.case.given)
        constants = [op.name for op in before.ops if op.kind == "const"]
        after = returned_graph(attempt.artefact.value, constants, advice)
        if finding := next(_changes(before, after, advice), None) or next(leftovers(after), None):
            yield finding

    return exercise(
        Value(lambda answer, given: unaided(answer, given).as_data()),
        cases=cases,
        secret_cases=cases,
        returns=(Dag, "a `Dag`"),
        requires=rules,
        smaller=smaller_graphs,
        pictures=_before_and_after,
    )


def _with_dead_code(draw: Draw) -> Iterator[Case]:
    for calls in range(4, 24):
        dag = with_constants(draw, random_dag(draw, calls, SQUARE_KINDS))
        outputs = draw.choice([op.name for op in dag.calls], 1 + calls % 3, replace=False)
        yield graph_case(replace(dag, outputs=map(str, outputs)))


def _dead_calls(dag: Dag) -> Iterator[Finding]:
    for op in reversed(dag.ops):
        if op.kind != "input" and op.name not in dag.outputs and not dag.readers(op.name):
            advice = "A call is dead too if only dead calls read it."
            advice = advice if op.is_call else "A constant that no output depends on goes too."
            yield Finding("dead-left", f"Your graph still has `{op}`, which nothing needs.", advice=advice)


drop_dead_code = _graph_pass(_with_dead_code, _dead_calls, "Leave the calls that you keep as they are.")


def _with_repeats(draw: Draw) -> Iterator[Case]:
    """Gives each call a twin, which may read twins, and may have its operands or its axis the other way."""
    for calls in range(3, 13):
        yield graph_case(with_constants(draw, random_dag(draw, 2 * calls, _CHAIN_KINDS, (3, 3, 3), reach=3)))
        for dag in (with_constants(draw, random_dag(draw, calls, SQUARE_KINDS)) for _ in range(2)):
            ops = [op for op in dag.ops if not op.is_call]
            for op in dag.calls:
                reads = [name + "b" * (dag[name].is_call and draw.random() < 0.7) for name in op.inputs]
                options = [int(draw.integers(2)) for _ in op.options]
                ops += [
                    op,
                    replace(op, name=f"{op.name}b", inputs=reads[:: draw.choice([1, -1])], options=options),
                ]
            read = {name for op in ops for name in op.inputs}
            yield graph_case(Dag(ops, [op.name for op in ops if op.is_call and op.name not in read]))


def _repeats(dag: Dag) -> Iterator[Finding]:
    for one, other in combinations(live_calls(dag), 2):
        message = f"Your graph still has both `{one}` and `{other}`."
        if replace(one, name=other.name) == other:
            advice = "Two calls may become alike only once their operands have been merged."
            yield Finding("repeat-left", message, advice=advice)
        elif one.kind == other.kind and one.kind in ("add", "multiply") and one.inputs == other.inputs[::-1]:
            yield Finding(
                "swapped-left", message, advice=f"The order of the operands of `{one.kind}` plays no part."
            )


merge_repeats = _graph_pass(
    _with_repeats,
    _repeats,
    "Two calls were merged that differ in options, shape or the order of operands; or two constants were.",
)


def _with_chains(draw: Draw) -> Iterator[Case]:
    for calls in range(3, 18):
        for shape in ((2, 3, 4), (3, 3, 3), (4, 4)):
            dag = random_dag(draw, calls, _CHAIN_KINDS, shape, reach=1 + calls % 2)
            yield graph_case(with_constants(draw, dag))


def _chains(dag: Dag) -> Iterator[Finding]:
    for op in live_calls(dag):
        source = dag[op.inputs[0]]
        does_nothing = {
            "reshape": op.shape == source.shape,
            "permute_dims": list(op.options) == sorted(op.options),
        }
        if does_nothing.get(op.kind):
            advice = "Test for that after you have joined two calls, too."
            yield Finding("no-op-left", f"Your graph still has `{op}`, which changes nothing.", advice=advice)
        elif op.kind in does_nothing and source.kind == op.kind:
            advice = "Look at the operand as your pass has left it, and not as it was given."
            yield Finding("chain-left", f"Your graph still has `{source}` and then `{op}`.", advice=advice)


shorten_chains = _graph_pass(
    _with_chains,
    _chains,
    "Two transposes may have been joined in the wrong order: try both orders on a small NumPy array. "
    "A transpose can also move the elements and still keep the shape.",
)
