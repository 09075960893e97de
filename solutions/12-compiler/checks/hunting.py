"""Bisecting and shrinking. The checks try what an answer has found, and never know the fault themselves."""

from collections.abc import Callable, Iterator
from itertools import count
from math import ceil, log2
from numbers import Integral
from typing import Any

from course_utils.authoring import Answer, Attempt, Case, Draw, Finding, Given, Value, Wrong, case, exercise

from ..helpers.dag import Dag, keep_only
from ..helpers.suspects import Suspect
from .graphs import returned_graph

MOST_TRIALS = 250


def _rationed(test: Callable[[Any], bool], most: int, advice: str) -> Callable[[Any], bool]:
    calls = count(1)

    def counted(subject: Any) -> bool:
        if next(calls) > most:
            message = (
                f"Your function calls `{test.__name__}` more than the {most} times that are allowed here."
            )
            raise Wrong(Finding("too-many-trials", message, advice=advice))
        return test(subject)

    return counted


def _bisected(answer: Answer, given: Given) -> int:
    suspect, most = Suspect(**given), ceil(log2(given["count"])) + 2
    return int(
        answer(suspect.count, _rationed(suspect.works, most, "Each call can rule out half of the passes."))
    )


def _wrong_pass(attempt: Attempt) -> Iterator[Finding]:
    suspect, number = Suspect(**attempt.case.given), attempt.artefact.value
    if not isinstance(number, int) or not 1 <= number <= suspect.count:
        yield Finding(
            "no-such-pass", f"You name pass {number}, and the passes are numbered 1 to {suspect.count}."
        )
    elif suspect.works(number):
        yield Finding("pass-too-early", f"You name pass {number}, but the results are still right after it.")
    elif not suspect.works(number - 1):
        yield Finding("pass-too-late", f"You name pass {number}, but the results are wrong before it runs.")


def _pipelines(draw: Draw) -> Iterator[Case]:
    for passes in (*[2, 3, 4, 5] * 4, 1, 37, 200, 1000):
        yield case(
            label="pipelines of up to 1,000 passes", seed=int(draw.integers(2**32)), count=passes, calls=20
        )


first_bad_pass = exercise(
    Value(_bisected),
    cases=_pipelines,
    secret_cases=_pipelines,
    returns=(Integral, "the number of a pass"),
    requires=_wrong_pass,
)


def _shrunk(answer: Answer, given: Given) -> dict[str, Any]:
    suspect = Suspect(**given)
    advice = "Try to drop many calls at once, and fewer only when that no longer works."
    return answer(suspect.dag, _rationed(suspect.fails, MOST_TRIALS, advice)).as_data()


def _not_smallest(attempt: Attempt) -> Iterator[Finding]:
    suspect, dag = Suspect(**attempt.case.given), returned_graph(attempt.artefact.value)
    names = [op.name for op in dag.calls]
    if not suspect.fails(dag):
        advice = "Return the last graph for which `fails` was true, and not the last that you tried."
        yield Finding("fault-lost", "The pipeline compiles your graph rightly.", advice=advice)
    elif spare := next((name for name in names if suspect.fails(keep_only(dag, {*names} - {name}))), None):
        message = f"Your graph has {len(names)} calls, and it still fails without `{dag[spare]}`."
        yield Finding("not-smallest", message, advice="Go on until no single call can be dropped.")


def _large_graphs(draw: Draw) -> Iterator[Case]:
    for _ in range(4):
        yield case(label="graphs of 400 calls", seed=int(draw.integers(2**32)), count=8, calls=400)


shrink_graph = exercise(
    Value(_shrunk),
    cases=_large_graphs,
    secret_cases=_large_graphs,
    returns=(Dag, "a `Dag`, such as `keep_only` gives"),
    requires=_not_smallest,
)
