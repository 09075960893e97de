"""Exercises on patterns and partitioning, judged by what lands on the backend and what stays on the host."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import tvm
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Module,
    Node,
    Property,
    WrongResult,
    exercise,
    outline,
    signed,
)

from .. import helpers as backend
from .sketch import Sketch, build, case, ints, is_static, live_calls

_DENSE, _DENSE_RELU = "toy.dense", "toy.dense_relu"
_MEMBERS = {_DENSE: ["matmul", "add"], _DENSE_RELU: ["matmul", "add", "relu"]}


def _short(node: Node) -> str:
    return node.callee.rpartition(".")[2]


def _grouped(answer: Answer, given: Given) -> Any:
    patterns = answer()
    if not isinstance(patterns, list | tuple):
        raise WrongResult(patterns, "a list of pairs, each a name and a pattern")
    for pattern in patterns:
        if not isinstance(pattern, tuple | relax.transform.FusionPattern):
            raise WrongResult(pattern, "only pairs in its list, each a name and a pattern")
    return relax.transform.FuseOpsByPattern(list(patterns))(build(given))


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
    given = s.given(s("relu", s.dense(product, 4, 5)), groups={_DENSE_RELU: 1, _DENSE: 1})
    yield case("dense layers among look-alikes", given, [signed(rng, 4, 4), signed(rng, 4, 4)])


def _groups_are_dense(attempt: Attempt) -> Iterator[Finding]:
    graph, wanted = attempt.graph, attempt.case.given["groups"]
    groups = [body for body in attempt.outline.graphs.values() if "Composite" in body.attrs]
    for body in groups:
        name, members = body.attrs["Composite"], [_short(call) for call in body.calls]
        if name not in _MEMBERS:
            message = f"A pattern is named `{name}`. The names are `{_DENSE_RELU}` and `{_DENSE}`."
            yield Finding("pattern-name", message)
        elif members != _MEMBERS[name]:
            message = f"`{name}` matched {' → '.join(members)}; it stands for {' → '.join(_MEMBERS[name])}."
            yield Finding("pattern-members", message, advice="A pattern nests as the calls do.")
        elif loose := [
            call for call in body.calls[:2] if all(body.node(n).kind != "const" for n in call.inputs)
        ]:
            yield Finding(
                "pattern-too-wide",
                f"`{name}` took a `{loose[0].callee}` of two computed tensors, which is no dense layer.",
                advice="`wildcard()` matches anything. The weight and the bias must be constants.",
            )
        else:
            continue
        return
    found = Counter(node.callee for node in live_calls(graph, "function"))
    if found[_DENSE_RELU] < wanted[_DENSE_RELU] and found[_DENSE] > wanted[_DENSE]:
        yield Finding(
            "pattern-order",
            f"`{_DENSE}` took a layer that a ReLU follows, and left that ReLU outside.",
            advice=f"The first pattern to match a call keeps it. Is `{_DENSE_RELU}` there, and first?",
        )
    elif short := [name for name in _MEMBERS if found[name] != wanted[name]]:
        yield Finding(
            "pattern-misses",
            f"`{short[0]}` has {found[short[0]]} matches in this graph, and should have {wanted[short[0]]}.",
            advice="Compare the pattern with the calls left in the picture: operators, nesting, arguments.",
        )


dense_patterns = exercise(
    Module(_grouped), cases=_dense_cases, secret_cases=_dense_cases, requires=_groups_are_dense
)


def _gated(rng: np.random.Generator) -> Case:
    s, batch, filters = Sketch(rng), int(rng.integers(2, 4)), int(rng.integers(3, 5))
    y = s("conv2d", s.input("x", batch, 2, 4, 6), s.weight(filters, 2, 3, 3))
    y = s("max_pool", s("relu", s("add", y, s.weight(filters, 1, 1))))
    y = s.dense(s("reshape", y, (batch, filters * 6)), filters * 6, 5)
    given = s.given(s("softmax", s.dense(s("multiply", y, s("sigmoid", y)), 5, 4)), regions=2)
    return case("a CNN with a sigmoid gate", given, [signed(rng, batch, 2, 4, 6)])


def _two_gaps(rng: np.random.Generator) -> Case:
    s, width = Sketch(rng), int(rng.integers(3, 8))
    early = s.dense(s.input("x", 3, width), width, width)
    middle = s("relu", s.dense(s("sigmoid", s("relu", early)), width, width))
    given = s.given(s("add", s.dense(s("tanh", middle), width, width), early), regions=3)
    return case("a skip connection around two host operators", given, [signed(rng, 3, width)])


def _partly_dynamic(rng: np.random.Generator) -> Case:
    s, rows = Sketch(rng), int(rng.integers(3, 6))
    a, b, end = s.input("a", rows, "k"), s.input("b", "k", 4), s.input("end", 2, dtype="int64")
    # The product's own shape is static, although its operands' are not.
    y = s("relu", s.dense(s("matmul", s("relu", a), b), 4, 6))
    given = s.given(s("relu", s("slice", y, ints(0, 0), end, ints(1, 1))), regions=1)
    runs = ([signed(rng, rows, k), signed(rng, k, 4), ints(3, k + 1)] for k in (2, 5))
    return case("a graph with symbolic and unknown shapes", given, *runs)


def _edges(rng: np.random.Generator) -> Case:
    s = Sketch(rng)
    gain, x, y = s.input("gain"), s.input("x", 4, 6), s.input("y", "n", 3)
    # A scalar's shape is static. The reshape reads a static tensor, and makes one that is not.
    given = s.given(
        s("add", s("reshape", s("multiply", s("relu", x), s("relu", gain)), ("n", 3)), y), regions=1
    )
    inputs = [np.array(rng.uniform(1, 2), np.float32), signed(rng, 4, 6), signed(rng, 8, 3)]
    return case("a scalar, and a reshape to a symbolic size", given, inputs)


def _offload_cases(rng: np.random.Generator) -> Iterator[Case]:
    return (make(rng) for make in (_gated, _partly_dynamic, _two_gaps, _edges))


def _generated(answer: Answer, given: Given) -> Any:
    result = answer(build(given))
    return backend.run_codegen(result) if isinstance(result, tvm.IRModule) else result


def _has_regions(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    if groups := live_calls(graph, "function"):
        yield Finding(
            "not-merged",
            f"The group `{groups[0].callee}` is marked for no backend, so the host ran it.",
            advice="`MergeCompositeFunctions` turns groups into regions, and marks those for their backend.",
        )
    elif kernels := live_calls(graph, "kernel"):
        yield Finding(
            "lowered",
            f"`main` calls the PrimFunc `{kernels[0].callee}`. Patterns match operators, not loops.",
            advice="Leave out `LegalizeOps`: `tvm.compile` lowers what stays on the host.",
        )
    elif not live_calls(graph, "extern"):
        yield Finding(
            "nothing-offloaded",
            "Every call is still on the host: the backend got no region.",
            advice="See that your guard can return True, and that you return the module from the last pass.",
        )


def _placement(attempt: Attempt) -> Iterator[Property]:
    before = outline(build(attempt.case.given)).graphs["main"]
    must_stay = Counter(
        call.callee
        for call in before.calls
        if call.callee not in backend.OPERATORS
        or not all(is_static(before.node(name)) for name in (call.name, *call.inputs))
    )
    on_host = Counter(node.callee for node in live_calls(attempt.graph, "op"))
    # The backend refuses these, so they can be missing only if something else has taken them.
    if taken := must_stay - on_host:
        for name in ("Heavy operators", "Light operators", "Regions"):
            yield Property(name, False, f"no `{next(iter(taken))}` on the host", "it left there")
        return
    heavy, left = {"relax.nn.conv2d", "relax.matmul"}, set(on_host - must_stay)
    advice = (
        "Make a pattern for each entry of `backend.OPERATORS`, with a new wildcard for each "
        "argument, and turn "
        "down only dynamic tensors."
    )
    for name, missed in (("Heavy operators", left & heavy), ("Light operators", left - heavy)):
        listed = ", ".join(f"`{callee}`" for callee in sorted(missed))
        found = f"{listed} on the host" if missed else "on the backend, wherever it can take them"
        yield Property(name, not missed, found, "every static one on the backend", advice)
    count, wanted = len(live_calls(attempt.graph, "extern")), attempt.case.given["regions"]
    yield Property(
        "Regions",
        count <= wanted and not left,
        "as few as possible" if count <= wanted and not left else f"{count} for {attempt.case.label}",
        f"{wanted}, holding all that the backend can take",
        "Neighbouring groups should share a region. `MergeCompositeFunctions` joins them.",
    )


offload = exercise(
    Module(_generated),
    cases=_offload_cases,
    secret_cases=_offload_cases,
    requires=_has_regions,
    structure=_placement,
    allows=("extern",),
)
