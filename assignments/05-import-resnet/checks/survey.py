"""The exercise of 05-import-resnet that lists the operators that a table lacks."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from course_utils.authoring import Answer, Attempt, Case, Finding, Given, Value, Wrong, WrongResult, exercise

from ..helpers import resnet_table
from .networks import dotted_path, draw, key_of, name_of, traced


def _table(given: Given) -> dict[Any, Any]:
    table = resnet_table()
    if given["network"] == "namesakes":
        table |= dict.fromkeys((torch.relu, nn.Hardtanh), table.pop("relu"))
    return {key: converter for key, converter in table.items() if name_of(key) not in given["without"]}


def _survey(answer: Answer, given: Given) -> list[str]:
    table = _table(given)
    try:
        names = answer(traced(given), table)
    except AttributeError as error:
        if finding := dotted_path(error):
            raise Wrong(finding) from error
        if error.name != "__name__":
            raise
        if isinstance(error.obj, nn.Module):
            message = (
                f"`__name__` was asked of a `{type(error.obj).__name__}` module. Only its class has one."
            )
            raise Wrong(
                Finding("module-as-key", message, advice="The key is the module's `type`.")
            ) from error
        message = f"`__name__` was asked of {error.obj!r:.40}, which is no class and no function."
        advice = "A method's key is its name already, and only the three kinds of call have a key at all."
        raise Wrong(Finding("no-name", message, advice=advice)) from error
    if table.keys() != _table(given).keys():
        message = "Your function changed `table`, which the translator still needs."
        raise Wrong(Finding("input-changed", message, advice="Gather the names in a set of your own."))
    if not isinstance(names, list):
        raise WrongResult(names, "a list of names")
    if others := [name for name in names if not isinstance(name, str)]:
        message = f"The list should hold names, and holds {others[0]!r:.70}."
        advice = "A name is a string: the `__name__` of a module's class or of a function, or a method's key."
        raise Wrong(Finding("not-a-name", message, advice=advice))
    return list(names)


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
    graph, table = traced(given), _table(given)
    calls = [(key_of(graph, node), node.op) for node in graph.graph.nodes if node.op.startswith("call_")]
    wanted = {name_of(key): (key, kind) for key, kind in calls if key not in table}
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


def _case(rng: np.random.Generator, label: str, without: list[str], *network: Any) -> Case:
    return Case(label, (), (), {**draw(rng, *network), "without": without})


def _secret_cases(rng: np.random.Generator) -> Iterator[Case]:
    used = ["Conv2d", "BatchNorm2d", "ReLU", "AdaptiveAvgPool2d", "Linear", "add", "flatten"]
    yield _case(rng, "another table", rng.permutation(used)[:3].tolist(), "residual", 2, 2)


missing_operators = exercise(
    Value(_survey),
    cases=lambda rng: [
        _case(rng, "a table without two layers", ["Conv2d", "ReLU"], "chain", 2),
        _case(rng, "a network with every kind of node", [], "foreign", 2),
        _case(rng, "a table that lacks nothing", [], "residual", 2, 1),
        _case(rng, "an empty table", [*map(name_of, resnet_table())], "residual", 2, 2),
        _case(rng, "operators that share a name", [], "namesakes"),
    ],
    secret_cases=_secret_cases,
    requires=_survey_findings,
)
