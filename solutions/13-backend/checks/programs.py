"""Milestones 2 to 4: `compile_graph` on generated models."""

import copy
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

import torch
import tvm
from torch import fx

from course_utils import arena
from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Compiled,
    Draw,
    Finding,
    Property,
    Wrong,
    WrongResult,
    case,
    exercise,
    module_artefact,
)

from ..helpers.bridge import Machine, as_function, buildable, this_machine, this_target
from ..helpers.counts import JUDGED_MACHINE, needs_of
from ..helpers.models import FAMILIES, Example
from .tiers import tiers


def _example(given: dict[str, Any]) -> Example:
    return FAMILIES[given["family"]](**given["options"])


@lru_cache(maxsize=16)
def _graph(tried: Case) -> fx.GraphModule:
    """The judge's own copy of the graph that the answer was given."""
    return _example(tried.given).graph()


class Programmed(Compiled):
    """The answer makes a `Program` of a model's graph. The judge itself runs the nodes left to PyTorch."""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        program = answer(_example(request.given).graph(), Machine(*request.given["machine"]))
        if not isinstance(getattr(program, "module", None), tvm.IRModule):
            raise WrongResult(program, "a `Program` that holds an IRModule")
        main = next((f for var, f in program.module.functions_items() if var.name_hint == "main"), None)
        if not isinstance(getattr(main, "ret_ty", None), tvm.ir.TupleType):
            raise WrongResult(
                program, "one whose module has a `main` that returns a tuple, even of one output"
            )
        offsets = program.offsets
        if offsets is not None and (
            isinstance(offsets, dict) or not all(isinstance(n, Integral) for n in offsets)
        ):
            raise WrongResult(program, "a `Program` whose offsets are a list of whole numbers, or `None`")
        offsets = None if offsets is None else tuple(map(int, offsets))
        return replace(module_artefact(buildable(program.module)), offsets=offsets)


def only_the_graphs_nodes(attempt: Attempt) -> Iterator[Finding]:
    """Has the judge stand in for each registered function, so that none can do more than its one node."""
    for node in _graph(attempt.case).graph.nodes:
        if node.op == "call_function" and node.target is not operator.getitem:
            name, run = as_function(node)
            attempt.stand_ins[name] = partial(_stand_in, run, node)
    for name in sorted(set(attempt.outline.externs) - set(attempt.stand_ins))[:1]:
        message = f"The module calls the registered function `{name}`, which is no node of the model's graph."
        advice = (
            "Leave work to PyTorch only through `call_pytorch`, and only for a node as you were given it."
        )
        yield Finding("foreign-function", message, advice=advice)


def _stand_in(run: Callable[..., None], node: fx.Node, *arrays: Any) -> None:
    try:
        run(*arrays)
    except Exception as error:  # The arrays are the answer's, and PyTorch refuses them in many ways.
        shapes = ", ".join(str(getattr(array, "shape", array)) for array in arrays)
        message = f"PyTorch can't run `{node.target}` on tensors of shapes {shapes}: {error}"
        advice = "`call_pytorch` takes a value for each of `node.all_input_nodes`, in that order."
        raise Wrong(Finding("wrong-operands", message[:400], advice=advice)) from None


def safe_offsets(attempt: Attempt) -> Iterator[Finding]:
    """The judge runs a module without its offsets, so right numbers say nothing about those."""
    if (offsets := attempt.artefact.offsets) is None:
        return
    for node in attempt.graph.calls:
        if node.kind not in ("kernel", "extern") and node.callee != "relax.reshape":
            message = (
                f"The program has offsets, but `{node.callee}` is no kernel yet, so its memory is unknown."
            )
            yield Finding("unsafe-arena", message, advice="Lower the module first, and plan its memory last.")
            return
    if cause := arena.why_unsafe(arena.lifetimes(attempt.graph), offsets):
        advice = "The numbers are those of `lifetimes(module)`. With these offsets a run would be spoiled."
        yield Finding("unsafe-arena", cause, advice=advice)


def counted(attempt: Attempt) -> Iterator[Property]:
    if attempt.case.given["family"] != "stranger":
        yield from tiers(attempt, needs_of(_graph(attempt.case)))


def where_to_look(attempt: Attempt) -> Iterator[Finding]:
    call = f"first_wrong_node(compile_graph, {attempt.case.label.strip('`')})"
    advice = f"`{call}` finds the node of the graph at which they part."
    if attempt.case.given["family"] == "stranger":
        advice += (
            " This model has unusual arguments and large values. A rule must handle them or refuse the node."
        )
    yield Finding("miscompiled", "The program's numbers differ from PyTorch's.", advice=advice)


def model_case(draw: Draw, family: str, seed: int, machine: Machine = JUDGED_MACHINE, **options: Any) -> Case:
    given = {"family": family, "options": {"seed": seed, **options}, "machine": list(machine)}
    model, example = _example(given)
    # Large values reach the upper limit of ReLU6, and the tails of the other activations.
    x = 3 * draw.signed(*example.shape)
    expected = copy.deepcopy(model).double()(torch.from_numpy(x).double())
    like = f', like="{options["like"]}"' if "like" in options else ""
    return case(x, label=f"`{family}(seed={seed}{like})`", expected=expected, **given)


def milestone(family: str, **options: Any) -> Any:
    def cases(draw: Draw, seeds: tuple[int, ...] = (0, 1)) -> Iterator[Case]:
        yield from (model_case(draw, family, seed) for seed in seeds)
        yield model_case(draw, "stranger", seeds[0], like=family)

    return exercise(
        Programmed(),
        cases=cases,
        secret_cases=lambda draw: cases(draw, (int(draw.integers(2, 2**31)),)),
        allows=("extern",),
        before_run=only_the_graphs_nodes,
        requires=safe_offsets,
        structure=counted,
        explain=where_to_look,
        **options,
    )


def in_eager_pytorch(tried: Case) -> Callable[[], object]:
    return partial(_example(tried.given).model, torch.from_numpy(tried.inputs[0]))


def at_real_speed() -> dict[str, Any]:
    """The leaderboard takes a larger model, and compiles it for the processor that it is timed on."""

    def cases(draw: Draw) -> list[Case]:
        return [model_case(draw, "transformer", 0, this_machine()._replace(threads=1), scale=4)]

    return {
        "cases": cases,
        "secret_cases": lambda draw: [model_case(draw, "transformer", 1)],
        "target": this_target(),
    }


backend_mlp = milestone("mlp")
backend_transformer = milestone("transformer", baseline=in_eager_pytorch, when_timed=at_real_speed)
backend_convnet = milestone("convnet")
