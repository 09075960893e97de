"""05-import-resnet: a translator from PyTorch's graphs into Relax, and passes that make them cheaper."""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import tvm
from torch import fx, nn
from tvm import relax

from ..helpers import Converter, resnet_table
from .layers import fold_weights, import_batch_norm, import_conv
from .networks import blend, draw, network_case, rebuild, traced
from .passes import fold_graph, fuse_kernels

__all__ = ["fold_graph", "fold_weights", "fuse_kernels", "import_batch_norm", "import_conv"]
from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Module,
    Property,
    Value,
    WrongResult,
    exercise,
)


def _name(key: Any) -> str:
    return str(getattr(key, "__name__", key))


def _survey(answer: Answer, given: Given) -> list[str]:
    without = [
        key for key in resnet_table() if _name(key) in given["without"] or f".{key}" in given["without"]
    ]
    table = {key: value for key, value in resnet_table().items() if key not in without}
    names = answer(traced(given), table)
    if not isinstance(names, list | tuple | set | frozenset):
        raise WrongResult(names, "a list of names")
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"The list should hold names, and holds {name!r}. A `__name__` is a string.")
    return list(names)


#: What the networks use that the full table lacks, and the kind of node that uses it.
_FOREIGN = {"foreign": {"GELU": "call_module", "sigmoid": "call_function", "mean": "call_method"}}


def _survey_findings(attempt: Attempt) -> Iterator[Finding]:
    given, value = attempt.case.given, attempt.artefact.value
    foreign = _FOREIGN.get(given["network"], {})
    wanted = {*(name.removeprefix(".") for name in given["without"]), *foreign}
    found = [str(name)[:60] for name in value[:200]] if isinstance(value, list | tuple) else []
    targets = {str(node.target): node.op for node in traced(given).graph.nodes}
    if extra := next((name for name in found if name not in wanted), None):
        if targets.get(extra) == "call_module":
            cause = "which is only where a module is kept. The operator is that module's class"
        elif targets.get(extra) in ("placeholder", "get_attr", "output"):
            cause = f"which belongs to a `{targets[extra]}` node. Only nodes that call something count"
        elif extra in map(_name, resnet_table()):
            cause = "which the table has. Its keys are classes, functions and the names of methods"
        else:
            cause = "which is not the `__name__` of a class or a function here, nor the name of a method"
        yield Finding("not-missing", f"Your list has `{extra}`, {cause}.")
    elif absent := sorted(wanted - set(found)):
        node = f"A `{foreign[absent[0]]}` node" if absent[0] in foreign else "The network"
        message = f"{node} uses `{absent[0]}`, which the table lacks, but it is not in your list."
        yield Finding("overlooked", message, advice="Look at every node, and at all three kinds of call.")
    elif twice := next((name for name in found if found.count(name) > 1), None):
        yield Finding("repeated", f"Your list has `{twice}` more than once. Name each operator once.")


def _survey_case(rng: np.random.Generator, label: str, without: list[str], *network: Any) -> Case:
    return Case(label, (), (), {**draw(rng, *network), "without": without})


def _secret_survey(rng: np.random.Generator) -> Iterator[Case]:
    used = ["Conv2d", "BatchNorm2d", "ReLU", "AdaptiveAvgPool2d", "Linear", "add", "flatten"]
    yield _survey_case(rng, "another table", rng.permutation(used)[:3].tolist(), "residual", 2, 2)


missing_operators = exercise(
    Value(_survey),
    cases=lambda rng: [
        _survey_case(rng, "a table without two layers", ["Conv2d", "ReLU"], "chain", 2),
        _survey_case(rng, "a network with every kind of node", [], "foreign", 2),
        _survey_case(rng, "a table with the function `relu` but not the method", [".relu"], "foreign", 2),
        _survey_case(rng, "a table that lacks nothing", [], "residual", 2, 1),
    ],
    secret_cases=_secret_survey,
    requires=_survey_findings,
)


def _blend(bb: relax.BlockBuilder, _: Any, x: Any, other: Any = None, share: float = 0.5) -> Any:
    if other is None:
        raise TypeError("The converter of `blend` was not given its keyword arguments, from `node.kwargs`.")
    return bb.emit_te(lambda a, b: blend(a, b, share), x, other)


def _guarded(key: Any, converter: Converter) -> Converter:
    """Says what is wrong with a converter's arguments, before TVM says something harder to read."""

    def guarded(*everything: Any, **kwargs: Any) -> Any:
        this = f"The converter of `{_name(key)}`"
        if len(everything) < 3 or not isinstance(everything[0], relax.BlockBuilder):
            raise TypeError(f"{this} takes the builder, then the module or the target, then the arguments.")
        bb, layer, *args = everything
        if isinstance(key, type) and not isinstance(layer, key):
            raise TypeError(f"{this} needs the module itself after `bb`, and was given {layer!r:.60}.")
        for value in (*args, *kwargs.values()):
            if isinstance(value, fx.Node):
                raise TypeError(f"{this} was given the FX node `{value}`. It needs that node's Relax value.")
            if isinstance(value, torch.Tensor | np.ndarray):
                raise TypeError(f"{this} was given a `{type(value).__name__}`. Make it a Relax constant.")
        return converter(bb, layer, *args, **kwargs)

    return guarded


def _table() -> dict[Any, Converter]:
    return {key: _guarded(key, converter) for key, converter in (resnet_table() | {blend: _blend}).items()}


def _refusal(answer: Answer) -> str:
    """What the translator does about a module that the table lacks."""
    graph = fx.symbolic_trace(nn.Sequential(nn.Softplus()))
    try:
        answer(graph, (2, 3), _table())
    except Exception as error:
        _close_builders(error)
        kind = "NotImplementedError" if isinstance(error, NotImplementedError) else type(error).__name__
        return f"{kind}: {error}"
    return "no error"


def _close_builders(error: Exception) -> None:
    """A builder that is dropped with a block open writes a warning, which would show in a passing report."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, relax.BlockBuilder):
                with suppress(Exception):  # TVM raises when no block is open.
                    value._end_block()


def _translate(answer: Answer, given: Given) -> Any:
    refusal = _refusal(answer)
    module = answer(traced(given), tuple(given["shape"]), _table())
    if isinstance(module, tvm.IRModule) and "main" in module:
        # The module is all that reaches the judge, so this travels in it.
        module["main"] = module["main"].with_attr("refusal", refusal)
    return module


def _translated(attempt: Attempt) -> Iterator[Property]:
    found = sum(node.callee == "relax.nn.conv2d" for node in attempt.graph.calls)
    wanted = sum(isinstance(module, nn.Conv2d) for module in rebuild(attempt.case.given).modules())
    yield Property(
        "Each node once",
        found <= wanted,
        f"{found} convolution{'s' * (found != 1)} for the network's {wanted}",
        "each translated once",
        "A value that two nodes read is computed once: keep it, and look it up again.",
        weight=3,
    )
    refusal = attempt.graph.attrs.get("refusal", "")
    yield Property(
        "Unsupported operator",
        refusal.startswith("NotImplementedError") and "Softplus" in refusal,
        f"`{refusal[:100]}` for an `nn.Softplus`",
        "a `NotImplementedError` with `Softplus` in its message",
        "Whoever brings a new model needs to know which converter to write: name the key.",
    )


def _translate_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield network_case(rng, "a chain", "chain", 4)
    yield network_case(rng, "two residual blocks", "residual", 4, 1, 2)
    yield network_case(rng, "a parameter, a method and keywords", "mixed", 5, batch=3)
    yield network_case(rng, "an output that is not the last value", "spare", 2)


translate = exercise(
    Module(_translate),
    cases=_translate_cases,
    secret_cases=lambda rng: [
        network_case(rng, "another ResNet", "residual", int(rng.integers(5, 8)), 2, batch=1),
        network_case(rng, "other sizes", "mixed", int(rng.integers(2, 5))),
    ],
    structure=_translated,
)
