"""The exercise on the whole model. The answer builds with stand-ins, which note what flows into what."""

import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Graph,
    Node,
    Value,
    Wrong,
    case,
    exercise,
    note,
)

from ..helpers.assembly import Ops

_OF_A_LAYER = ("attention_norm", "qkv", "keys", "values", "output", "mlp_norm", "gate_up", "down")
_HEADS = ("queries", "keys", "values")
_MOST_STEPS = 2000


@dataclass(frozen=True, repr=False)
class _Tensor:
    key: str  #: This is the name of the node that makes it, or its own name as an input.

    def __repr__(self) -> str:
        return "a tensor"

    @property
    def shape(self) -> None:
        raise TypeError("This is a value of the Relax function, so only the methods of `ops` can take it.")

    def __add__(self, _: object) -> "_Tensor":
        raise TypeError("`+` emits no kernel here. Add two tensors with `ops.add`.")


class _Noting:
    """Stands in for `Ops`, and keeps a node for each result of a method, with the line of its call."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Ops, name):
            methods = ", ".join(f"`{method}`" for method in vars(Ops) if method[0] != "_")
            raise AttributeError(f"`ops` has no `{name}`. It has {methods}.")
        names = list(inspect.signature(getattr(Ops, name)).parameters)[1:]

        def method(*given: Any, **named: Any) -> Any:
            if len(given) + len(named) != len(names) or set(named) != set(names[len(given) :]):
                raise TypeError(f"`ops.{name}` takes {len(names)} arguments: {', '.join(names)}.")
            arguments = [*given, *(named[key] for key in names[len(given) :])]
            for key, value in zip(names, arguments, strict=True):
                if not isinstance(value, _Tensor):
                    raise TypeError(f"`ops.{name}` needs one tensor as `{key}`, and got {value!r:.60}.")
            frame = inspect.currentframe().f_back
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
            where = f"line {frame.f_lineno}" + (f": `{text[:120]}`" if text else "")
            parts = [f"{name}:{part}" for part in _HEADS] if name == "split_heads" else [name]
            inputs, made = tuple(value.key for value in arguments), []
            for part in parts:
                made.append(_Tensor(str(len(self.nodes))))
                self.nodes.append(Node(made[-1].key, "op", part, inputs, attrs={"where": where}))
            return made if len(made) > 1 else made[0]

        return method


class _State(dict[str, _Tensor]):
    def __missing__(self, name: object) -> _Tensor:
        layers = sum(key.endswith(".qkv") for key in self)
        advice = (
            f'A layer\'s tensors have names like `f"{{n}}.qkv"`, where `n` is below `layers`, here {layers}. '
            f"They are {', '.join(_OF_A_LAYER)}."
        )
        raise Wrong(Finding("no-such-tensor", f"`state` has no {name!r:.40}.", advice=advice))


def _trace(answer: Answer, given: Given) -> list[str]:
    layers = [f"{n}.{name}" for n in range(given["layers"]) for name in _OF_A_LAYER]
    state = {name: _Tensor(f'`state["{name}"]`') for name in ("embedding", "norm", "cos", "sin", *layers)}
    ops = _Noting()
    result = answer(ops, _Tensor("`tokens`"), _Tensor("`start`"), _State(state), given["layers"])
    note(Graph("main", tuple(ops.nodes), (result.key,)))
    return [node.callee for node in ops.nodes]


class _Step(NamedTuple):
    method: str
    arguments: tuple[str, ...]


def _wanted(layers: int) -> dict[str, _Step]:
    """Gives the step that makes each value of the model, under the words that a finding has for it."""
    steps: dict[str, _Step] = {}

    def value(words: str, method: str, *arguments: str) -> str:
        steps[words] = _Step(method, arguments)
        return words

    def held(name: str) -> str:
        return f'`state["{name}"]`'

    stream = value("the embedded tokens", "embed", "`tokens`", held("embedding"))
    for n in range(layers):
        own, angles = f"layer {n}'s", (held("cos"), held("sin"), "`start`")
        last = value(f"{own} first norm", "norm", stream, held(f"{n}.attention_norm"))
        last = value(f"{own} product with `qkv`", "linear", last, held(f"{n}.qkv"))
        heads = {part: value(f"{own} {part}", f"split_heads:{part}", last) for part in _HEADS}
        heads |= {part: value(f"{own} rotated {part}", "rotate", heads[part], *angles) for part in _HEADS[:2]}
        for part in _HEADS[1:]:
            cache = held(f"{n}.{part}")
            heads[part] = value(f"{own} cache with the new {part}", "append", cache, heads[part], "`start`")
        last = value(f"{own} attention", "attend", *heads.values(), "`start`")
        last = value(f"{own} product with `output`", "linear", last, held(f"{n}.output"))
        stream = value(f"{own} sum after attention", "add", stream, last)
        last = value(f"{own} second norm", "norm", stream, held(f"{n}.mlp_norm"))
        last = value(f"{own} product with `gate_up`", "linear", last, held(f"{n}.gate_up"))
        last = value(f"{own} SwiGLU", "swiglu", last)
        last = value(f"{own} product with `down`", "linear", last, held(f"{n}.down"))
        stream = value(f"{own} final sum", "add", stream, last)
    value("the last norm", "norm", stream, held("norm"))
    return steps


def _check(attempt: Attempt) -> Iterator[Finding]:
    """The kernels are the course's own, so the same flow of values is the same model."""
    graph = next(iter(attempt.noted(Graph)), None)
    if not graph or not graph.outputs or len(graph.nodes) > _MOST_STEPS:
        yield Finding("wrong-result", "Your function's calls of `ops` could not be read.")
        return
    wanted, names = _wanted(attempt.case.given["layers"]), dict[str, str]()
    known = {step: words for words, step in wanted.items()}
    known |= {_Step("add", s.arguments[::-1]): words for s, words in known.items() if s.method == "add"}
    for node in graph.live_calls:
        step = _Step(node.callee, tuple(names.get(key, key[:60]) for key in node.inputs))
        if step not in known:
            yield _misplaced(step, wanted, set(names.values()), node.attrs.get("where", "")[:200])
            return
        names[node.name] = known[step]
    if (result := names.get(graph.outputs[0], "one of its inputs")) != "the last norm":
        yield Finding("wrong-result", f"It returns {result}, and should return the last norm.")


def _misplaced(step: _Step, wanted: dict[str, _Step], made: set[str], where: str) -> Finding:
    """Holds a step that the model doesn't have against the most similar one that it has."""

    def likeness(arguments: tuple[str, ...]) -> tuple[int, int]:
        pairs = list(zip(step.arguments, arguments, strict=False))
        # A weight says most about which step was meant.
        shared = [name for name in step.arguments if name in arguments]
        return sum(1.5 if name[0] == "`" else 1 for name in shared), sum(a == b for a, b in pairs)

    call = f"`ops.{step.method.partition(':')[0]}`"
    if step.method == "rotate" and step.arguments[0].endswith("values") and step.arguments[0] in wanted:
        advice = "A position only decides who attends to whom: rotate the queries and the keys."
        return Finding("values-rotated", f"It rotates {step.arguments[0]}.", where, advice)
    if step.method == "linear" and step.arguments[0] == "the last norm":
        advice = "Return the last norm. The logits are made for you, and only where they are needed."
        return Finding("goes-on", "It goes on after the last norm.", where, advice)
    open_steps = {
        words: s.arguments for words, s in wanted.items() if s.method == step.method and words not in made
    }
    if not open_steps:
        return Finding("extra-step", f"The model has no {call} of {step.arguments[0]}.", where)
    words = max(open_steps, key=lambda words: likeness(open_steps[words]))
    right, given = open_steps[words], step.arguments
    if step.method == "add" and (given[0] == right[1] or given[1] == right[0]):
        given = given[::-1]
    if sorted(given) == sorted(right):
        message = f"{call} takes its arguments in this order: {'; '.join(right)}."
        return Finding("argument-order", message, where)
    had, needed = next(((a, b) for a, b in zip(given, right, strict=False) if a != b), ("", ""))
    advice = ""
    if step.method == "attend" and had.startswith("`state") and "cache" in needed:
        advice = "Pass on what `ops.append` returns. Otherwise nothing needs the write, and Relax drops it."
    elif step.method == "norm" and "product" in had and "sum" in needed:
        advice = "Each half of a layer is added to what went into it, with `ops.add`."
    return Finding("wrong-input", f"For {words}, {call} gets {had}, where it needs {needed}.", where, advice)


@exercise(
    Value(_trace),
    returns=(_Tensor, "one tensor: the result of the last norm"),
    requires=_check,
    may_change=(dict,),
)
def whole_model(draw: Draw) -> Iterator[Case]:
    for layers in (1, 2, int(draw.integers(3, 6))):
        yield case(label=f"{layers} layer{'s' * (layers > 1)}", layers=layers)
