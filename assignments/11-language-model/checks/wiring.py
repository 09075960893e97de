"""11-language-model: the whole model. The answer builds with stand-ins, which note what flows into what."""

import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from course_utils.authoring import Answer, Attempt, Case, Draw, Finding, Given, Wrong, WrongResult

from ..helpers.assembly import Ops

_OF_A_LAYER = ("attention_norm", "qkv", "keys", "values", "output", "mlp_norm", "gate_up", "down")
_HEADS = ("queries", "keys", "values")
_MOST_STEPS = 2000


@dataclass(frozen=True, repr=False)
class _Tensor:
    key: int | str  #: The number of the step that makes it, or its name as an input.

    def __repr__(self) -> str:
        return "a tensor"

    @property
    def shape(self) -> None:
        raise TypeError("This is a value of the Relax function, so only the methods of `ops` can take it.")

    def __add__(self, _: object) -> "_Tensor":
        raise TypeError("`+` emits no kernel here. Add two tensors with `ops.add`.")


class _Noting:
    """Has the methods of `Ops`. A step is a method's name, its arguments' keys, and the line of its call."""

    def __init__(self) -> None:
        self.steps: list[list[Any]] = []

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
            first = len(self.steps)
            self.steps += [[part, [value.key for value in arguments], where] for part in parts]
            made = [_Tensor(number) for number in range(first, len(self.steps))]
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


def trace(answer: Answer, given: Given) -> dict[str, Any]:
    layers = [f"{n}.{name}" for n in range(given["layers"]) for name in _OF_A_LAYER]
    state = {name: _Tensor(f'`state["{name}"]`') for name in ("embedding", "norm", "cos", "sin", *layers)}
    ops = _Noting()
    result = answer(ops, _Tensor("`tokens`"), _Tensor("`start`"), _State(state), given["layers"])
    if not isinstance(result, _Tensor):
        raise WrongResult(result, "one tensor: the result of the last norm")
    return {"steps": ops.steps, "result": result.key}


def cases(draw: Draw) -> Iterator[Case]:
    for layers in (1, 2, int(draw.integers(3, 6))):
        yield Case(f"{layers} layer{'s' * (layers > 1)}", (), (), {"layers": layers})


class _Step(NamedTuple):
    method: str
    arguments: tuple[str, ...]


def _wanted(layers: int) -> dict[str, _Step]:
    """Each value of the model, by what a finding calls it."""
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


def _is_a_trace(found: Any) -> bool:
    def is_key(key: Any, before: int) -> bool:
        return isinstance(key, str) or (isinstance(key, int) and 0 <= key < before)

    steps = found.get("steps") if isinstance(found, dict) else None
    return (
        isinstance(steps, list)
        and len(steps) <= _MOST_STEPS
        and is_key(found.get("result"), len(steps))
        and all(isinstance(step, list) and list(map(type, step)) == [str, list, str] for step in steps)
        and all(is_key(key, number) for number, step in enumerate(steps) for key in step[1])
    )


def check(attempt: Attempt) -> Iterator[Finding]:
    """The kernels are the course's own, so the same flow of values is the same model."""
    if not _is_a_trace(found := attempt.artefact.value):
        yield Finding("wrong-result", "Your function's calls of `ops` could not be read.")
        return
    steps, wanted = found["steps"], _wanted(attempt.case.given["layers"])
    live = {found["result"]}
    for number in reversed(range(len(steps))):
        live |= set(steps[number][1]) if number in live else set()
    known = {step: words for words, step in wanted.items()}
    known |= {
        _Step("add", step.arguments[::-1]): words for step, words in known.items() if step.method == "add"
    }
    names: dict[int, str] = {}
    for number, (method, keys, where) in enumerate(steps):
        if number in live:
            step = _Step(method, tuple(names[key] if isinstance(key, int) else key[:60] for key in keys))
            if step not in known:
                yield from islice(_misplaced(step, wanted, set(names.values()), where[:200]), 1)
                return
            names[number] = known[step]
    if (result := names.get(found["result"], "one of its inputs")) != "the last norm":
        yield Finding("wrong-result", f"It returns {result}, and should return the last norm.")


def _misplaced(step: _Step, wanted: dict[str, _Step], made: set[str], where: str) -> Iterator[Finding]:
    """Holds a step that the model doesn't have against the most similar one that it has."""

    def likeness(arguments: tuple[str, ...]) -> tuple[int, int]:
        pairs = list(zip(step.arguments, arguments, strict=False))
        # A weight says most about which step was meant.
        shared = [name for name in step.arguments if name in arguments]
        return sum(1.5 if name[0] == "`" else 1 for name in shared), sum(a == b for a, b in pairs)

    call = f"`ops.{step.method.partition(':')[0]}`"
    if step.method == "rotate" and step.arguments[0].endswith("values") and step.arguments[0] in wanted:
        advice = "A position only decides who attends to whom: rotate the queries and the keys."
        yield Finding("values-rotated", f"It rotates {step.arguments[0]}.", where, advice)
    if step.method == "linear" and step.arguments[0] == "the last norm":
        advice = "Return the last norm. The logits are made for you, and only where they are needed."
        yield Finding("goes-on", "It goes on after the last norm.", where, advice)
    open_steps = {
        words: s.arguments for words, s in wanted.items() if s.method == step.method and words not in made
    }
    if not open_steps:
        yield Finding("extra-step", f"The model has no {call} of {step.arguments[0]}.", where)
    words = max(open_steps, key=lambda words: likeness(open_steps[words]))
    right, given = open_steps[words], step.arguments
    if step.method == "add" and (given[0] == right[1] or given[1] == right[0]):
        given = given[::-1]
    if sorted(given) == sorted(right):
        yield Finding(
            "argument-order", f"{call} takes its arguments in this order: {'; '.join(right)}.", where
        )
    had, needed = next(((a, b) for a, b in zip(given, right, strict=False) if a != b), ("", ""))
    advice = ""
    if step.method == "attend" and had.startswith("`state") and "cache" in needed:
        advice = "Pass on what `ops.append` returns. Otherwise nothing needs the write, and Relax drops it."
    elif step.method == "norm" and "product" in had and "sum" in needed:
        advice = "Each half of a layer is added to what went into it, with `ops.add`."
    yield Finding("wrong-input", f"For {words}, {call} gets {had}, where it needs {needed}.", where, advice)
