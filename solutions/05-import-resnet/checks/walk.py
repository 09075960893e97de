"""The exercise of 05-import-resnet that walks a graph and translates it."""

import re
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import tvm
from torch import fx, nn
from tvm import relax

from course_utils.authoring import Answer, Attempt, Case, Finding, Given, Module, Property, Wrong, exercise

from .ledger import Ledger
from .networks import dotted_path, name_of, network_case, traced

#: What a table lacks. It has the method `relu`, and the class that `ReLU6` inherits from.
_UNSUPPORTED: tuple[tuple[str, str, Any], ...] = (
    ("the module", "Softplus", nn.Sequential(nn.Softplus())),
    ("the function", "relu", lambda x: torch.relu(x)),
    ("the method", "tanh", lambda x: x.tanh()),
    ("the module", "ReLU6", nn.Sequential(nn.ReLU6())),
)
_KEYS = {"call_module": "its module's class", "call_function": "its target", "call_method": "its target"}


def _bad_refusal(answer: Answer) -> str:
    """What the translator does about an operator that the table lacks, if that is not what was asked."""
    for kind, name, network in _UNSUPPORTED:
        table = Ledger(graph := fx.symbolic_trace(network)).table
        outcome = "no error"
        try:
            answer(graph, (2, 3), table | {nn.Hardtanh: lambda bb, layer, x: x})
        except Exception as error:
            _close_builders(error)
            if isinstance(error, NotImplementedError) and name in str(error):
                continue
            outcome = "no error" if isinstance(error, Wrong) else f"`{type(error).__name__}: {error!s:.80}`"
        return f"{outcome} for {kind} `{name}`, which the table lacks"
    return ""


def _close_builders(error: Exception) -> None:
    """A builder that is dropped with a block open writes a warning, which would show in a passing report."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, relax.BlockBuilder):
                with suppress(Exception):  # TVM raises when no block is open.
                    value._end_block()


def _cause(error: Exception, ledger: Ledger) -> Finding | None:
    if ledger.slip:
        return ledger.slip
    nodes, waiting = list(ledger.graph.graph.nodes), ledger.waiting()
    missed = error.args[0] if isinstance(error, KeyError) and error.args else None
    if isinstance(error, NameError) and "'output'" in str(error):
        advice = "At the `output` node, set `output` to `bb.emit_output` of the value of its `args[0]`."
        return Finding("no-output", "The walk ended without defining `output`.", advice=advice)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "emit_output" and not isinstance(frame.f_locals.get("output"), relax.Expr):
            advice = "Look up the Relax value of the `output` node's `args[0]`, as for any other argument."
            return Finding(
                "fx-node", "`bb.emit_output` was given something that is no Relax value.", advice=advice
            )
    if isinstance(missed, fx.Node) and missed in nodes:
        message = f"No value was found for `{missed.name}`, a `{missed.op}` node, when another node read it."
        advice = "Store a value for every kind of node, and look it up under the key that you stored it with."
        return Finding("no-value", message, advice=advice)
    if isinstance(error, KeyError) and isinstance(missed, int | float | list | tuple):
        message = f"The argument `{missed!r:.40}` was looked up among the nodes' values, but it is no node."
        return Finding("not-a-node", message, advice="`fx.node.map_arg` looks up the nodes, and only those.")
    if isinstance(error, NotImplementedError | KeyError):
        words = set(re.findall(r"\w+(?:\.\w+)*", str(error)))
        for node in (node for node in nodes if node.op in ("get_attr", "output") and node.target in words):
            message = f"`{node.target}` was looked up and not found. It is the target of a `{node.op}` node."
            return Finding(
                "not-a-call", message, advice="Such a node needs a branch of its own, and a value."
            )
    is_key = isinstance(missed, nn.Module) or missed in list(ledger.calls.values())
    if waiting and (isinstance(error, NotImplementedError) or is_key):
        node = waiting[0]
        message = (
            f"Your translator gave up with `{type(error).__name__}: {error!s:.80}`, though the table has "
            f"every operator here. The next call is `{node.name}`, a `{node.op}` node."
        )
        advice = (
            f"Its key in the argument `table` is {_KEYS[node.op]}, `{name_of(ledger.calls[node])}`. "
            "Nodes that are no calls have no key."
        )
        return Finding("refused", message, advice=advice)
    return dotted_path(error)


def _sources(output: fx.Node) -> set[fx.Node]:
    reached = {output}
    for node in reversed(output.graph.nodes):
        if node in reached:
            reached.update(node.all_input_nodes)
    return reached


def _translate(answer: Answer, given: Given) -> Any:
    ledger = Ledger(graph := traced(given))
    needed = Counter(
        ledger.calls[node] for node in _sources(graph.graph.output_node()) if node in ledger.calls
    )
    try:
        module = answer(graph, tuple(given["shape"]), ledger.table)
    except Wrong:
        raise
    except Exception as error:
        if finding := _cause(error, ledger):
            raise Wrong(finding) from error
        raise
    if not isinstance(module, tvm.IRModule) or "main" not in module:
        return module
    if isinstance(main := module["main"], relax.Function):
        if isinstance(main.ret_ty, relax.TupleType):
            advice = "The `output` node's `args` is a tuple, and the network's result is its `args[0]`."
            raise Wrong(Finding("tuple-result", "`main` returns a tuple, and not a tensor.", advice=advice))
        ledger.check_result(main)
    # The module is all that reaches the judge, so these travel in it.
    notes = {
        "refusal": _bad_refusal(answer) if given["network"] == "chain" else "",  # Once is enough.
        "repeated": ", ".join(f"`{name_of(key)}`" for key in ledger.counts - Counter(ledger.calls.values())),
        "skipped": ", ".join(f"`{name_of(key)}`" for key in needed - ledger.counts),
    }
    if slip := ledger.slip:
        notes |= {"slip_code": slip.code, "slip": slip.message, "slip_advice": slip.advice}
    module["main"] = main.with_attrs(notes)
    return module


def _slip(attempt: Attempt) -> Iterator[Finding]:
    notes = attempt.graph.attrs
    if "slip" in notes:
        yield Finding(notes["slip_code"], notes["slip"], advice=notes["slip_advice"])
    elif skipped := notes.get("skipped"):
        advice = "Every call goes to its converter, and the converter's result is that node's value."
        yield Finding("converter-skipped", f"Not every node with {skipped} was translated.", advice=advice)


def _translated(attempt: Attempt) -> Iterator[Property]:
    repeated, skipped, refusal = (attempt.graph.attrs.get(key) for key in ("repeated", "skipped", "refusal"))
    found, advice = "one call of a converter for each", ""
    if repeated:
        found = f"more calls of the converters of {repeated} than there are such nodes"
        advice = "A value that two nodes read is computed once: keep it, and look it up again."
    elif skipped:
        found = f"nodes with {skipped} that did not go to their converter in `table`"
        advice = "The walk knows no operator. Look every call up in the table that you are given."
    wanted = "each translated once, by the table"
    yield Property("Each node once", not (repeated or skipped), found, wanted, advice, weight=3)
    yield Property(
        "Unsupported operator",
        not refusal,
        refusal or "a `NotImplementedError` that names it",
        "a `NotImplementedError` with that name in its message",
        "Test the key itself with `in table`. Its name is its `__name__`, but a method's key is its name.",
    )


def _cases(rng: np.random.Generator) -> Iterator[Case]:
    yield network_case(rng, "a chain", "chain", 4)
    yield network_case(rng, "a residual block", "residual", 4, 2)
    yield network_case(rng, "a parameter, a method and keywords", "mixed", 5, batch=3)
    yield network_case(rng, "nodes inside lists", "nested", 2)
    yield network_case(rng, "an output that is not the last value", "spare", 2)


translate = exercise(
    Module(_translate, "IRModule"),
    cases=_cases,
    secret_cases=lambda rng: [
        network_case(rng, "another ResNet", "residual", int(rng.integers(5, 8)), 2, 1, batch=1),
        network_case(rng, "other sizes", "mixed", int(rng.integers(2, 5))),
    ],
    explain=_slip,
    structure=_translated,
)
