"""The exercise on patterns, judged by the groups that they make."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax import dpl

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Compiled,
    Finding,
    Node,
    Wrong,
    WrongResult,
    exercise,
    module_artefact,
    passes_made,
    signed,
)

from .sketch import Sketch, build, case, live_calls

_DENSE, _DENSE_RELU = "toy.dense", "toy.dense_relu"
_MEMBERS = {_DENSE: ["matmul", "add"], _DENSE_RELU: ["matmul", "add", "relu"]}


def spelled(pattern: Any) -> str:
    """Such as "`add(anything, constant)`", with a warning if one hole stands in two places."""
    holes: list[Any] = []

    def spell(part: Any) -> str:
        if isinstance(part, dpl.CallPattern):
            return f"{spell(part.op)}({', '.join(map(spell, part.args))})"
        if isinstance(part, dpl.ExprPattern):
            return str(getattr(part.expr, "name", "…")).rpartition(".")[2]
        holes.append(part)
        return {dpl.WildcardPattern: "anything", dpl.ConstantPattern: "constant"}.get(type(part), "…")

    text = f"`{spell(pattern)}`"
    if len({hole.__chandle__() for hole in holes}) < len(holes):
        return f"{text} with one object in two holes, which must then hold the same value"
    return text


class _Grouped(Compiled):
    """The artefact's value has each pattern's name and spelling. It only words the findings."""

    def produce(self, answer: Answer, request: Build) -> Artefact:
        entries = answer()
        if not isinstance(entries, list):
            raise WrongResult(entries, "a list of pairs, each a name and a pattern")
        for entry in entries:
            if isinstance(entry, relax.transform.FusionPattern):
                continue
            if not isinstance(entry, tuple):
                message = f"An entry of your list is a `{type(entry).__name__}`, and TVM takes only tuples."
            elif len(entry) < 2 or not (isinstance(entry[0], str) and isinstance(entry[1], dpl.DFPattern)):
                message = f"An entry of your list holds {', '.join(type(part).__name__ for part in entry)}."
            else:
                continue
            raise Wrong(
                Finding("wrong-result", message, advice="Each entry is `(name, pattern)`, in that order.")
            )
        with passes_made("FuseOpsByPattern") as made:
            grouped = relax.transform.FuseOpsByPattern(list(entries))(build(request.given))
        value = [[str(entry.name), spelled(entry.pattern)] for entry in made[0][0]]
        return replace(module_artefact(grouped), value=value)


def _short(node: Node) -> str:
    return node.callee.rpartition(".")[2]


def _dense_cases(rng: np.random.Generator) -> Iterator[Case]:
    s, width, depth = Sketch(rng), int(rng.integers(3, 7)), int(rng.integers(1, 4))
    y = s.input("x", 2, width)
    for _ in range(depth):
        y = s("relu", s.dense(y, width, width))
    given = s.given(s.dense(y, width, 3), groups={_DENSE_RELU: depth, _DENSE: 1})
    yield case("a chain of dense layers", given, [signed(rng, 2, width)])

    s = Sketch(rng)
    x, y = s.input("x", 4, 4), s.input("y", 4, 4)
    gate = s("sigmoid", s.dense(x, 4, 4))
    skip = s("relu", s("add", s("matmul", gate, s.weight(4, 4)), x))
    product = s("relu", s("add", s("matmul", skip, y), s.weight(4)))
    turned = s("add", s("matmul", s.weight(4, 4), product), s.weight(4))
    given = s.given(s("relu", s.dense(turned, 4, 5)), groups={_DENSE_RELU: 1, _DENSE: 1})
    yield case("dense layers among look-alikes", given, [signed(rng, 4, 4), signed(rng, 4, 4)])


def _groups_are_dense(attempt: Attempt) -> Iterator[Finding]:
    entries = attempt.artefact.value if isinstance(attempt.artefact.value, list) else []
    names, spellings = [str(name) for name, _ in entries], {str(name): text for name, text in entries}
    groups = [body for body in attempt.outline.graphs.values() if "Composite" in body.attrs]
    for name in (*names, *(body.attrs["Composite"] for body in groups)):
        if name not in _MEMBERS:
            message = f"A pattern is named `{name}`. The only names are `{_DENSE_RELU}` and `{_DENSE}`."
            yield Finding("pattern-name", message)
            return
    for body in groups:
        name, members = body.attrs["Composite"], [_short(call) for call in body.calls]
        kinds = [[body.node(source).kind for source in call.inputs] for call in body.calls]
        if members != _MEMBERS[name]:
            message = f"`{name}` matched {' → '.join(members)}; it stands for {' → '.join(_MEMBERS[name])}."
            yield Finding("pattern-members", message, advice=f"Its pattern is {spellings.get(name)}.")
        elif kinds[0][-1] != "const" or "const" not in kinds[1]:
            callee, part = ("matmul", "weight") if kinds[0][-1] != "const" else ("add", "bias")
            yield Finding(
                "pattern-too-wide",
                f"`{name}` took a `relax.{callee}` whose {part}, the second argument, is a computed tensor. "
                "That is no dense layer.",
                advice="`wildcard()` matches anything. The weight and the bias must be constants.",
            )
        else:
            continue
        return
    wanted = attempt.case.given["groups"]
    found = Counter(node.callee for node in live_calls(attempt.graph, "function"))
    for name in (name for name in _MEMBERS if found[name] < wanted[name]):
        if name not in names:
            yield Finding("pattern-misses", f"Your list has no pattern named `{name}`.")
        elif name == _DENSE_RELU and names[0] == _DENSE:
            yield Finding(
                "pattern-order",
                f"`{_DENSE}` is tried first, so it took a layer that a ReLU follows, and left that "
                "ReLU outside.",
                advice="The first pattern to match a call keeps it.",
            )
        else:
            yield Finding(
                "pattern-misses",
                f"`{name}` is {spellings[name]}. It has {found[name]} matches in this graph, and should "
                f"have {wanted[name]}.",
                advice="Compare it with the calls left in the picture: operators, nesting, arguments.",
            )
        return
    if len(names) != len(_MEMBERS):
        yield Finding(
            "pattern-count", f"Your list has {len(names)} patterns. It should have one of each name."
        )


dense_patterns = exercise(
    _Grouped(), cases=_dense_cases, secret_cases=_dense_cases, requires=_groups_are_dense
)
