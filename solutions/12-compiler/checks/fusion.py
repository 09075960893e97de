"""Fusion: the groups must be allowed, no two of them may still fit together, and they must run."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from graphlib import CycleError
from itertools import combinations
from typing import Any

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

from ..helpers.dag import Dag, Operation, evaluate, example, random_dag, sample_inputs
from ..helpers.figures import dataflow
from ..helpers.relax_bridge import Groups, fuse, running_order
from .graphs import SQUARE_KINDS, graph_case, smaller_graphs, unaided, with_constants


def _are_groups(value: Any) -> bool:
    return (
        isinstance(value, Collection)
        and not isinstance(value, str | dict)
        and all(
            isinstance(group, Collection)
            and not isinstance(group, str)
            and all(isinstance(n, str) for n in group)
            for group in value
        )
    )


def _are_named_groups(value: Any) -> bool:
    """Tests what an answer returns, and says so if a group holds operations in place of their names."""
    for group in value if isinstance(value, Collection) else ():
        if isinstance(group, Collection) and any(isinstance(member, Operation) for member in group):
            message = "Your groups hold `Operation`s, but they should hold the calls' names."
            raise Wrong(Finding("wrong-result", message, advice="Put `op.name` in a group, and not `op`."))
    return _are_groups(value)


def _listed(group: Collection[str]) -> str:
    return f"[{', '.join(group)}]"


def _faults(dag: Dag, groups: Groups) -> Iterator[Finding]:
    """Yields what makes these groups wrong. Take only the first: later tests rely on earlier ones."""
    counts = Counter(name for group in groups for name in group)
    for name in sorted(counts.keys() - {op.name for op in dag.calls}):
        yield Finding(
            "not-a-call",
            f"A group holds `{name}`, which is no call.",
            advice="Leave out inputs and constants.",
        )
    for op in dag.calls:
        if counts[op.name] == 0:
            yield Finding(
                "call-missing", f"No group holds `{op}`.", advice="A call may be a group by itself."
            )
        elif counts[op.name] > 1:
            advice = "A group may hand on several values, so compute it in one of them."
            yield Finding(
                "work-repeated", f"`{op}` would be computed {counts[op.name]} times.", advice=advice
            )
    for group in groups:
        heavy = [op for op in dag.calls if op.is_heavy and op.name in group]
        if len(heavy) > 1:
            yield Finding("two-heavy", f"The group {_listed(group)} has both `{heavy[0]}` and `{heavy[1]}`.")
        for name in (name for op in heavy for name in op.inputs if name in group):
            message = f"`{heavy[0]}` reads `{name}` from its own group, which would compute it at every read."
            yield Finding(
                "heavy-reads-inside", message, advice="A merge can bring this about at any of its edges."
            )
    try:
        running_order(dag, groups)
    except CycleError as error:
        advice = "Before a merge, look for a path through other groups. Follow whole groups, not calls."
        yield Finding("cycle", str(error), advice=advice)


def _unfused(dag: Dag, groups: Groups) -> Iterator[Finding]:
    for one, other in combinations(groups, 2):
        both, rest = [*one, *other], [group for group in groups if group not in (one, other)]
        is_joined = any(
            (name in one) != (read in one) for name in both for read in dag[name].inputs if read in both
        )
        if is_joined and not next(_faults(dag, [both, *rest]), None):
            message = f"The groups {_listed(one)} and {_listed(other)} could still be one."
            advice = "Try every edge in the graph's order, and refuse a merge only for rule 2 or rule 3."
            yield Finding("not-fused", message, advice=advice)


class Grouped(Compiled):
    """The answer gives groups. For a case with inputs they also go through FuseTIR, and are run."""

    results = "groups"

    def produce(self, answer: Answer, request: Build) -> Artefact:
        dag = Dag.from_data(request.given)
        groups = [sorted(group) for group in unaided(answer, request.given) if group]
        is_run = request.inputs and not next(_faults(dag, groups), None)
        return replace(module_artefact(fuse(dag, groups)) if is_run else Artefact(), value=groups)

    def examine(self, attempt: Attempt) -> None:
        dag, groups = Dag.from_data(attempt.case.given), attempt.artefact.value
        if not _are_groups(groups) or not all(groups):
            raise Wrong(Finding("wrong-result", "The groups are not lists of names."))
        if finding := next(_faults(dag, groups), None) or next(_unfused(dag, groups), None):
            raise Wrong(finding)
        if attempt.case.inputs:
            super().examine(attempt)


def _the_groups(failing: FailingCase) -> Iterator[LessonPicture]:
    groups = next(filter(_are_groups, failing.got), ())
    yield LessonPicture("The graph on which it fails", dataflow(Dag.from_data(failing.given), groups).html)


def _branching(draw: Draw) -> Iterator[Case]:
    for calls in [*range(4, 24)] * 3:
        dag = random_dag(draw, calls, (*SQUARE_KINDS, "add"), reach=2 + calls % 5)
        yield graph_case(with_constants(draw, dag))


@exercise(
    Grouped(),
    secret_cases=_branching,
    returns=(_are_named_groups, "a list of groups, each of them a list or a set of names"),
    smaller=smaller_graphs,
    pictures=_the_groups,
    notes=lambda attempt: ["They also meet all four rules on the random graphs."],
)
def fusion_groups(draw: Draw) -> Iterator[Case]:
    yield from _branching(draw)
    # Each group enters the other at one call and leaves it at another, though no path of calls goes round.
    crossed = [
        ("a", "matmul", "x", "y"),
        ("b", "softmax", "y"),
        ("c", "add", "a", "b"),
        ("d", "subtract", "b", "a"),
    ]
    for rows in (crossed, [*crossed[:2], ("e", "relu", "a"), ("f", "tanh", "b"), *crossed[2:]]):
        yield graph_case(example(*rows, outputs=[row[0] for row in rows[2:]]), "two branches that cross")
    gated = example(
        ("a", "matmul", "x", "w"),
        ("b", "relu", "a"),
        ("c", "tanh", "a"),
        ("d", "matmul", "b", "w"),
        ("e", "multiply", "d", "c"),
        ("f", "add", "e", "x"),
        outputs=["f", "b"],
    )
    label = "a gated layer with two outputs, fused by FuseTIR and run"
    yield case(*sample_inputs(gated), label=label, expected=tuple(evaluate(gated)), **gated.as_data())
