"""The exercises of 05-import-resnet that walk a graph: one lists what a table lacks, and one translates."""

import re
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import tvm
from torch import fx, nn
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Module,
    Property,
    Value,
    Wrong,
    case,
    exercise,
    explained,
    note,
)

from ..helpers import resnet_table
from .ledger import Ledger
from .networks import DOTTED_PATH, call_keys, name_of, network_case, random_network, traced


def _table(given: Given) -> dict[Any, Any]:
    table = resnet_table()
    if given["network"] == "namesakes":
        table |= dict.fromkeys((torch.relu, nn.Hardtanh), table.pop("relu"))
    return {key: converter for key, converter in table.items() if name_of(key) not in given["without"]}


def _nameless(error: Exception) -> Finding | None:
    if not isinstance(error, AttributeError) or error.name != "__name__":
        return None
    if isinstance(error.obj, nn.Module):
        message = f"`__name__` was asked of a `{type(error.obj).__name__}` module. Only its class has one."
        return Finding("module-as-key", message, advice="The key is the module's `type`.")
    message = f"`__name__` was asked of {error.obj!r:.40}, which is no class and no function."
    advice = "A method's key is its name already, and only the three kinds of call have a key at all."
    return Finding("no-name", message, advice=advice)


def _survey(answer: Answer, given: Given) -> list[str]:
    names = answer(traced(given), _table(given))
    if others := [name for name in names if not isinstance(name, str)]:
        message = f"The list should hold names, and holds {others[0]!r:.70}."
        advice = "A name is a string: the `__name__` of a module's class or of a function, or a method's key."
        raise Wrong(Finding("not-a-name", message, advice=advice))
    return names


def _why_not_missing(extra: str, given: Given) -> str:
    graph = traced(given)
    targets = {node.target: node.op for node in graph.graph.nodes}
    if targets.get(extra) == "call_module":
        return "which is only where a module is kept. The operator is that module's class"
    if targets.get(extra) in ("placeholder", "get_attr", "output"):
        return f"which belongs to a `{targets[extra]}` node. Only nodes that call something count"
    if (key := next((key for key in _table(given) if name_of(key) == extra), None)) is not None:
        if isinstance(key, type):
            return (
                f"which the table has. Its key is the class `nn.{extra}`, the module's `type`: neither the "
                "module itself nor the class's name is in the table. List only the keys that it lacks"
            )
        if isinstance(key, str):
            return "which the table has, under that very name. List only the keys that it lacks"
        return "which the table has, under the function itself and not its name. List only what it lacks"
    if extra in (node.name for node in graph.graph.nodes):
        return "which is a node's name. An operator is named by its key"
    if extra in (type(module).__name__ for module in graph.modules()):
        return "which holds other modules, and which no node calls. Go through the graph's nodes"
    if extra in ("str", "builtin_function_or_method", "function", "type"):
        return "which is the name of a key's type. Only for a module is the key its `type`"
    if re.search(r"[<(.]", extra):
        return "which is how Python prints it. A name is just the `__name__` of the class or the function"
    return "which is not the `__name__` of a class or a function here, nor the name of a method"


def _survey_findings(attempt: Attempt) -> Iterator[Finding]:
    given, value = attempt.case.given, attempt.artefact.value
    calls, table = call_keys(traced(given)), _table(given)
    wanted = {name_of(key): (key, node.op) for node, key in calls.items() if key not in table}
    found = [str(name)[:60] for name in value[:200]] if isinstance(value, list | tuple) else []
    if extra := next((name for name in found if name not in wanted), None):
        yield Finding("not-missing", f"Your list has `{extra}`, {_why_not_missing(extra, given)}.")
    elif absent := [name for name in wanted if name not in found]:
        key, kind = wanted[absent[0]]
        message = f"A `{kind}` node uses `{absent[0]}`, which the table lacks, but it is not in your list."
        advice = "Look at all three kinds of call, and look each key up in the argument `table`."
        if absent[0] in map(name_of, table):
            advice = "The table has another operator of that name. Look up the key itself, and not its name."
        elif isinstance(key, type) and any(base in table for base in key.__mro__):
            advice = "The table has a class that it inherits from. The key is the module's own class."
        yield Finding("overlooked", message, advice=advice)
    elif twice := next((name for name in found if found.count(name) > 1), None):
        advice = "Gather the names in a set. Two different keys can have the same name."
        yield Finding("repeated", f"Your list has `{twice}` more than once.", advice=advice)


def _survey_case(draw: Draw, label: str, without: list[str], *network: Any) -> Case:
    return case(label=label, **random_network(draw, *network), without=without)


def _secret_survey_cases(draw: Draw) -> Iterator[Case]:
    used = ["Conv2d", "BatchNorm2d", "ReLU", "AdaptiveAvgPool2d", "Linear", "add", "flatten"]
    yield _survey_case(draw, "another table", draw.permutation(used)[:3].tolist(), "residual", 2, 2)


@exercise(
    Value(_survey),
    secret_cases=_secret_survey_cases,
    errors=[DOTTED_PATH, _nameless],
    returns=(list, "a list of names"),
    changes_first=True,
    requires=_survey_findings,
)
def missing_operators(draw: Draw) -> Iterator[Case]:
    yield _survey_case(draw, "a table without two layers", ["Conv2d", "ReLU"], "chain", 2)
    yield _survey_case(draw, "a network with every kind of node", [], "foreign", 2)
    yield _survey_case(draw, "a table that lacks nothing", [], "residual", 2, 1)
    yield _survey_case(draw, "an empty table", [*map(name_of, resnet_table())], "residual", 2, 2)
    yield _survey_case(draw, "operators that share a name", [], "namesakes")


#: The table lacks these, though it has the method `relu`, and the class that `ReLU6` inherits from.
_UNSUPPORTED: tuple[tuple[str, str, Any], ...] = (
    ("the module", "Softplus", nn.Sequential(nn.Softplus())),
    ("the function", "relu", lambda x: torch.relu(x)),
    ("the method", "tanh", lambda x: x.tanh()),
    ("the module", "ReLU6", nn.Sequential(nn.ReLU6())),
)
_KEYS = {"call_module": "its module's class", "call_function": "its target", "call_method": "its target"}


@dataclass
class _Walk:
    """This holds what was seen of a translator's walk. A text is empty if there is nothing to complain of."""

    slip: Finding | None
    repeated: str  #: Names the keys whose converters were called too often.
    skipped: str  #: Names those whose converters were not called for every node that the output needs.
    refusal: str


def _bad_refusal(answer: Answer) -> str:
    """Says what the translator does about an operator that the table lacks, if that is not what was asked."""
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
            message = "`bb.emit_output` was given something that is no Relax value."
            return Finding("fx-node", message, advice=advice)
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
            advice = "Such a node needs a branch of its own, and a value."
            return Finding("not-a-call", message, advice=advice)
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
    return None


def _translate(answer: Answer, given: Given) -> Any:
    ledger = Ledger(graph := traced(given))
    live = {graph.graph.output_node()}
    for node in reversed(graph.graph.nodes):
        live.update(node.all_input_nodes if node in live else ())
    with explained(lambda error: _cause(error, ledger), DOTTED_PATH):
        module = answer(graph, tuple(given["shape"]), ledger.table)
    if not isinstance(module, tvm.IRModule) or "main" not in module:
        return module
    if isinstance(main := module["main"], relax.Function):
        if isinstance(main.ret_ty, relax.TupleType):
            advice = "The `output` node's `args` is a tuple, and the network's result is its `args[0]`."
            raise Wrong(Finding("tuple-result", "`main` returns a tuple, and not a tensor.", advice=advice))
        ledger.check_result(main)
    repeated = ledger.counts - Counter(ledger.calls.values())
    skipped = Counter(key for node, key in ledger.calls.items() if node in live) - ledger.counts
    refusal = _bad_refusal(answer) if given["network"] == "chain" else ""  # Once is enough.
    note(_Walk(ledger.slip, _listed(repeated), _listed(skipped), refusal))
    return module


def _listed(keys: Counter[Any]) -> str:
    return ", ".join(f"`{name_of(key)}`" for key in keys)


def _slip(attempt: Attempt) -> Iterator[Finding]:
    [walk] = attempt.noted(_Walk)
    if walk.slip:
        yield walk.slip
    elif skipped := walk.skipped:
        advice = "Every call goes to its converter, and the converter's result is that node's value."
        yield Finding("converter-skipped", f"Not every node with {skipped} was translated.", advice=advice)


def _translated(attempt: Attempt) -> Iterator[Property]:
    [walk] = attempt.noted(_Walk)
    found, advice = "one call of a converter for each", ""
    if walk.repeated:
        found = f"more calls of the converters of {walk.repeated} than there are such nodes"
        advice = "A value that two nodes read is computed once: keep it, and look it up again."
    elif walk.skipped:
        found = f"nodes with {walk.skipped} that did not go to their converter in `table`"
        advice = "The walk knows no operator. Look every call up in the table that you are given."
    wanted = "each translated once, by the table"
    yield Property("Each node once", not (walk.repeated or walk.skipped), found, wanted, advice, weight=3)
    found = walk.refusal or "a `NotImplementedError` that names it"
    wanted = "a `NotImplementedError` with that name in its message"
    advice = (
        "Test the key itself with `in table`. Its name is its `__name__`, but a method's key is its name."
    )
    yield Property("Unsupported operator", not walk.refusal, found, wanted, advice)


def _secret_networks(draw: Draw) -> Iterator[Case]:
    yield network_case(draw, "another ResNet", "residual", int(draw.integers(5, 8)), 2, 1, batch=1)
    yield network_case(draw, "other sizes", "mixed", int(draw.integers(2, 5)))


@exercise(Module(_translate, "IRModule"), secret_cases=_secret_networks, explain=_slip, structure=_translated)
def translate(draw: Draw) -> Iterator[Case]:
    yield network_case(draw, "a chain", "chain", 4)
    yield network_case(draw, "a residual block", "residual", 4, 2)
    yield network_case(draw, "a parameter, a method and keywords", "mixed", 5, batch=3)
    yield network_case(draw, "nodes inside lists", "nested", 2)
    yield network_case(draw, "an output that is not the last value", "spare", 2)
