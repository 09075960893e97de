"""An operator table that notes what a translator gives each converter, to name the first slip."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import tvm
from torch import fx
from tvm import relax, topi

from course_utils.authoring import Finding, Wrong

from ..helpers import Converter, resnet_table
from .networks import blend, call_keys, name_of, weigh

_CALL = "Call it as `converter(bb, layer, *args, **kwargs)`."
_KEEP = "Keep each node's value under the node itself, and put it in that node's place with `map_arg`."
_OUTPUT = "The result is the value of the `output` node's `args[0]`, which need not be the last one."


def _blend(bb: relax.BlockBuilder, _: Any, x: Any, other: Any, share: float = 0.5) -> Any:
    return bb.emit_te(lambda a, b: blend(a, b, share), x, other)


def _cat(bb: relax.BlockBuilder, _: Any, tensors: Any, dim: int = 0) -> Any:
    return bb.emit_te(topi.concatenate, list(tensors), dim)


def _weigh(bb: relax.BlockBuilder, _: Any, terms: Any) -> Any:
    tensors, weights = zip(*terms, strict=True)
    return bb.emit_te(lambda *xs: weigh(list(zip(xs, weights, strict=True))), *tensors)


def _leaves(value: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, depth + 1)
    else:
        yield value, depth


class Ledger:
    """Holds the `table`. Its `slip` is only a suspicion: a right answer may call converters as it likes."""

    def __init__(self, graph: fx.GraphModule) -> None:
        self.graph, self.calls, self.counts = graph, call_keys(graph), Counter[Any]()
        self.slip: Finding | None = None
        self._made: list[tuple[Any, fx.Node]] = []
        converters = resnet_table() | {blend: _blend, weigh: _weigh, torch.cat: _cat}
        self.table = {key: self._noting(key, converter) for key, converter in converters.items()}

    def waiting(self) -> list[fx.Node]:
        """Gives the calls that no converter has been run for."""
        return [node for node in self.calls if all(node is not done for _, done in self._made)]

    def _noting(self, key: Any, converter: Converter) -> Converter:
        def noting(*everything: Any, **kwargs: Any) -> Any:
            _refuse_misfits(key, everything, kwargs)
            bb, layer, *args = everything
            node = self._identify(key, layer, self._spelled(args, kwargs, bb.lookup_binding))
            if self.slip and any(value is None for value, _ in _leaves([*args, *kwargs.values()])):
                raise Wrong(self.slip)  # TOPI would crash on it, and take the notebook's kernel along.
            self.counts[key] += 1
            result = converter(bb, layer, *args, **kwargs)
            self._made += [(result, node)] if node else []
            return result

        return noting

    def _identify(self, key: Any, layer: Any, given: str) -> fx.Node | None:
        """Finds the node that this call of a converter is for, and suspects arguments that do not fit it."""
        nodes = [node for node in dict.fromkeys((*self.waiting(), *self.calls)) if self.calls[node] == key]
        if isinstance(key, type):
            nodes = [node for node in nodes if self.graph.get_submodule(node.target) is layer] or nodes
        if not nodes:
            message = f"The converter of `{name_of(key)}` was called, and no node here has that key."
            self._suspect("wrong-key", message, "Work out the key anew for each node.")
            return None
        if fitting := [node for node in nodes if self._spelled(node.args, node.kwargs) == given]:
            return fitting[0]
        node, code, advice = nodes[0], "wrong-operand", _KEEP
        if node.kwargs and "=" not in given and not given.startswith("(["):
            code, advice = "keywords-dropped", f"Translate `node.kwargs` as well as `node.args`. {_CALL}"
        elif f"<{node.prev.name}>" in given and node.prev not in node.all_input_nodes:
            code, advice = "previous-value", f"A node need not read the one just before it. {advice}"
        elif given.startswith("([") and not isinstance(node.args[0], list | tuple):
            code, advice = "converter-call", f"Spread the arguments with `*`. {_CALL}"
        elif "None" in given or "a constant" in given or given.count(",") < len(node.args) - 1:
            advice = "Every node needs a stored value, and every other argument must stay just as it is."
        wanted = self._spelled(node.args, node.kwargs)
        message = f"The node `{node}` has the arguments `{wanted}`, but its converter was given `{given}`."
        self._suspect(code, message, advice)
        return node

    def check_result(self, function: relax.Function) -> None:
        bound = {b.var: b.value for block in function.body.blocks for b in block.bindings}
        found = self._word(function.body.body, bound.get)
        wanted = self._word(self.graph.graph.output_node().args[0], None)
        if found != wanted and found.startswith("<"):
            found, wanted = found[1:-1], wanted[1:-1]
            message = f"`main` returns the value of `{found}`, and the network that of `{wanted}`."
            self._suspect("wrong-output", message, _OUTPUT)

    def _suspect(self, code: str, message: str, advice: str) -> None:
        self.slip = self.slip or Finding(code, message, advice=advice)

    def _spelled(self, args: Any, kwargs: Any, lookup: Any = None) -> str:
        keywords = (f"{name}={self._word(value, lookup)}" for name, value in sorted(kwargs.items()))
        return f"({', '.join([*(self._word(value, lookup) for value in args), *keywords])})"

    def _word(self, value: Any, lookup: Any) -> str:
        """Spells a value, so that an FX node and its Relax value give the same text."""
        if isinstance(value, list | tuple):
            return f"[{', '.join(self._word(item, lookup) for item in value)}]"
        if isinstance(value, fx.Node):
            return f"<{value.name}>"
        if isinstance(value, tvm.ir.GenericConst):
            for node in self.graph.graph.find_nodes(op="get_attr"):
                if np.array_equal(value.value.numpy(), self.graph.get_parameter(node.target).detach()):
                    return f"<{node.name}>"
            return "a constant"
        if not isinstance(value, relax.Expr):
            return f"{value!r:.30}"
        if node := next((node for made, node in self._made if made.same_as(value)), None):
            return f"<{node.name}>"
        if isinstance(value, relax.Var):
            with suppress(Exception):  # A variable of another builder.
                if (bound := lookup(value)) is not None:
                    return self._word(bound, lookup)
                return f"<{self.graph.graph.find_nodes(op='placeholder')[0].name}>"
        return "a value that no converter made"


def _refuse_misfits(key: Any, everything: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Says what is wrong with a converter's arguments, before TVM says something harder to read."""

    def refuse(code: str, message: str, advice: str) -> None:
        raise Wrong(Finding(code, f"The converter of `{name_of(key)}` {message}.", advice=advice))

    if len(everything) < 2 or not isinstance(everything[0], relax.BlockBuilder):
        refuse("converter-call", "takes the builder first, and then the module or the target", _CALL)
    layer = everything[1]
    if not (isinstance(layer, key) if isinstance(key, type) else layer is key or str(layer) == key):
        wanted = "the module itself" if isinstance(key, type) else "the node's target"
        found = "a Relax value" if isinstance(layer, relax.Expr) else f"`{layer!r:.60}`"
        found = f"the node {found}" if isinstance(layer, fx.Node) else found
        refuse("converter-call", f"needs {wanted} after `bb`, and was given {found}", _CALL)
    if len(everything) == 4 and isinstance(everything[2], list | tuple) and isinstance(everything[3], dict):
        refuse("converter-call", "was given all its arguments in one tuple, and a dict", _CALL)
    for argument in (*everything[2:], *kwargs.values()):
        for value, depth in _leaves(argument):
            if isinstance(value, fx.Node):
                place = " inside a list or tuple" if depth else ""
                place += " among its keyword arguments" * any(argument is v for v in kwargs.values())
                advice = "`fx.node.map_arg` replaces the nodes in `node.args` and `node.kwargs` at any depth."
                refuse("fx-node", f"was given the FX node `{value}`{place}, and not its Relax value", advice)
            if isinstance(value, torch.Tensor | np.ndarray):
                message = f"was given a `{type(value).__name__}`, and not a Relax value"
                advice = "The value of a `get_attr` node is `constant` of its parameter."
                refuse("not-a-constant", message, advice)
