"""What the exercises on graphs share: their cases, smaller ones, and reading a graph that an answer made."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from math import prod
from typing import Any
from unittest import mock

import numpy as np
import tvm
from pydantic import TypeAdapter, ValidationError
from tvm import relax

from course_utils import arena
from course_utils.authoring import (
    Answer,
    Case,
    Draw,
    FailingCase,
    Finding,
    Given,
    Graph,
    LessonPicture,
    Node,
    Wrong,
    case,
)

from ..helpers.dag import BINARY, RULES, Dag, Operation, keep_only
from ..helpers.figures import dataflow

SQUARE_KINDS = ("relu", "tanh", "add", "subtract", "multiply", "matmul", "softmax")
_ROWS = TypeAdapter(tuple[list[tuple[str, str, list[str], list[int], list[int]]], list[str]])
_MOST_OPS, _MOST_ELEMENTS = 2000, 1000


def graph_case(dag: Dag, label: str = "random graphs") -> Case:
    return case(label=label, **dag.as_data())


def with_constants(draw: Draw, dag: Dag) -> Dag:
    """Adds three constants. The first two replace some reads of the inputs, and nothing reads the third."""
    constants = [Operation(f"k{n}", "const", (), dag.inputs[0].shape, (n,)) for n in range(3)]

    def operand(name: str) -> str:
        return name if dag[name].is_call else str(draw.choice([name, name, "k0", "k1"]))

    calls = [replace(op, inputs=map(operand, op.inputs)) for op in dag.calls]
    return Dag([*dag.inputs, *constants, *calls], dag.outputs)


def unaided(answer: Answer, given: Given) -> Any:
    """Calls an answer on the case's graph, and fails it if it lets TVM or the kit do the work."""

    def refuse(*args: Any, **options: Any) -> None:
        message = "Your function uses a pass of TVM's or `arena.lifetimes`, but this work is yours to write."
        advice = "Work on the `Dag` in plain Python. `lower` and `fuse` run TVM's passes too."
        raise Wrong(Finding("work-borrowed", message, advice=advice))

    with (
        mock.patch.object(tvm.transform.Pass, "__call__", refuse),
        mock.patch.object(relax.analysis, "remove_all_unused", refuse),
        mock.patch.object(arena, "lifetimes", refuse),
    ):
        return answer(Dag.from_data(given))


def smaller_graphs(failing: Case) -> Iterator[Case]:
    for dag in _smaller(Dag.from_data(failing.given)):
        if dag.outputs:
            listing = "; ".join(str(dag).splitlines())
            yield graph_case(dag, f"the smallest graph found that still fails: `{listing}`")


def _smaller(dag: Dag) -> Iterator[Dag]:
    """Yields the graph with a call made an input, with a call stepped over, or with one output fewer."""
    names = {op.name for op in dag.calls}
    for op in reversed(dag.calls):
        yield (cut := keep_only(dag, names - {op.name}))
        for operand in op.inputs if dag.readers(op.name) else ():
            if operand in names and dag[operand].shape == op.shape:
                others = (other for other in cut.ops if other.name != op.name)
                ops = [replace(o, inputs=[operand if n == op.name else n for n in o.inputs]) for o in others]
                yield Dag(ops, cut.outputs)
    for name in filter(dag.readers, dag.outputs):
        yield replace(dag, outputs=[other for other in dag.outputs if other != name])


def the_graph(failing: FailingCase) -> Iterator[LessonPicture]:
    yield LessonPicture("The graph on which it fails", dataflow(Dag.from_data(failing.given)).html)


def returned_graph(value: Any, constants: Collection[str] = (), advice: str = "") -> Dag:
    """Reads an answer's graph, and raises `Wrong` unless it can be evaluated.

    `constants` names those that the answer was given. `advice` goes with an operation that is ill-formed.
    """
    try:
        rows, outputs = _ROWS.validate_python((value["ops"], value["outputs"]))
    except (ValidationError, LookupError, TypeError):
        message = (
            "In the graph that you return, each name must be a string, and each size or axis an integer."
        )
        raise Wrong(Finding("wrong-result", message, advice="`inputs` and `outputs` hold names.")) from None
    if len(rows) > _MOST_OPS:
        raise Wrong(Finding("calls-added", f"Your graph has grown to {len(rows):,} operations."))
    dag, shapes = Dag.from_data({"ops": rows, "outputs": outputs}), {}
    lost = {name for op in dag.ops for name in op.inputs} - {op.name for op in dag.ops}
    if lost and lost.issubset(constants):
        message = f"Your graph still reads the constant `{min(lost)}`, but no longer has it."
        step = "Keep each constant that is needed. They are in `dag.ops`, not in `dag.inputs` or `dag.calls`."
        raise Wrong(Finding("constant-lost", message, advice=step))
    for op in dag.ops:
        _require_known(op.inputs, shapes, f"`{op}` reads", "no operation before it")
        if op.name in shapes:
            raise Wrong(Finding("name-twice", f"Your graph has two operations called `{op.name}`."))
        if fault := _misfit(op, [shapes[name] for name in op.inputs]):
            raise Wrong(Finding("ill-formed", f"In your graph, `{op}` {fault}.", advice=advice))
        shapes[op.name] = op.shape
    _require_known(dag.outputs, shapes, "Your graph returns", "no operation")
    return dag


def _require_known(names: tuple[str, ...], shapes: dict[str, Any], subject: str, nobody: str) -> None:
    for name in names:
        if name not in shapes:
            advice = "Keep the order, and when an operation goes, mend its readers and the graph's outputs."
            raise Wrong(Finding("missing-value", f"{subject} `{name}`, which {nobody} makes.", advice=advice))


def _misfit(op: Operation, shapes: list[tuple[int, ...]]) -> str:
    if min(op.shape, default=1) < 1 or prod(op.shape) > _MOST_ELEMENTS or len(op.shape) > 8:
        return f"has the shape {op.shape}, which no value here can have"
    if not op.is_call and not shapes:
        return ""
    if op.kind not in RULES or len(shapes) != 1 + (op.kind in BINARY):
        return "is not an operator of this lesson with the right number of operands"
    try:
        made = RULES[op.kind](op, *map(np.zeros, shapes)).shape
    except (ValueError, TypeError, OverflowError):
        return f"can't be applied to {' and '.join(map(str, shapes))}"
    return "" if made == op.shape else f"gives the shape {made}, but its `shape` says {op.shape}"


def as_outline(dag: Dag) -> Graph:
    """Gives the graph as the kit would read it once it is lowered, with a kernel for all but a reshape."""
    kinds = {"input": "input", "const": "const", "reshape": "op"}
    nodes = (
        Node(op.name, kinds.get(op.kind, "kernel"), op.kind, op.inputs, sizes=(op.bytes,)) for op in dag.ops
    )
    return Graph("main", tuple(nodes), dag.outputs)


def live_calls(dag: Dag) -> list[Operation]:
    return [dag[node.name] for node in as_outline(dag).live_calls]
