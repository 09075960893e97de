"""The exercise on partitioning, judged by what lands on the backend and what stays on the host."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from course_utils.authoring import (
    Answer,
    Artefact,
    Attempt,
    Build,
    Case,
    Compiled,
    ErrorRule,
    Finding,
    Given,
    Property,
    Wrong,
    WrongResult,
    exercise,
    explained,
    module_artefact,
    outline,
    passes_made,
    signed,
    tensor_type,
)

from .. import helpers as backend
from .patterns import spelled
from .sketch import Sketch, as_pass, build, case, ints, is_static, live_calls, shape_text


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
    # So are these, in each of which only one operand is dynamic.
    c, d = s.input("c", 2, "m"), s.input("d", "m", 2)
    products = s("matmul", c, s.weight(3, 4)), s("matmul", s.weight(4, 3), d)
    given = s.given(s("relu", s("slice", y, ints(0, 0), end, ints(1, 1))), *products, regions=1)
    runs = (
        [signed(rng, rows, k), signed(rng, k, 4), ints(3, k + 1), signed(rng, 2, 3), signed(rng, 3, 2)]
        for k in (2, 5)
    )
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


_ERRORS: tuple[ErrorRule, ...] = (
    (
        "pattern-arguments",
        r"^Index 1 out of bounds 1",
        "A second item was asked of something that has one: a pattern with one hole met a call with two "
        "arguments, or the guard reads `args[1]` of a call with one.",
        "`backend.OPERATORS` gives each operator's number of arguments.",
    ),
    (
        "pattern-arguments",
        r"relax\.dpl\.CallPattern.*got `Array\[index \d+: ffi\.Array",
        "A pattern was given its arguments as one list.",
        "It takes them one by one: `is_op(name)(*arguments)`.",
    ),
    (
        "not-a-tensor",
        r"'ShapeType' object has no attribute 'shape'",
        "The guard asks for the shape of an argument that is no tensor: the second one of `relax.reshape`.",
        "Look only at values whose `ty` is a `relax.TensorType`.",
    ),
    (
        "lowered",
        r"The backend `toy` has no `relax\.call_tir`",
        "A region calls a PrimFunc, so it has been lowered. The backend takes only operators.",
        "Leave out `LegalizeOps`, and make patterns only for the entries of `backend.OPERATORS`.",
    ),
    (
        "unsupported-operator",
        r"The backend `toy` has no `(.*?)`",
        "A pattern matched `{0}`, which the backend does not have, so it must stay on the host.",
        "Make patterns only for the entries of `backend.OPERATORS`.",
    ),
    (
        "pattern-name",
        r"A region is marked for a backend `(.*?)`",
        "A pattern's name begins with `{0}.`, and the part before its first dot chooses the backend.",
        "Begin each name with `toy.`.",
    ),
)


def _refuse_dynamic(region: Any, is_guarded: bool) -> None:
    """The backend would refuse it too, but can't say what the guard overlooked."""
    calls: list[Any] = []
    relax.analysis.post_order_visit(region, calls.append)
    for call in (c for c in calls if isinstance(c, tvm.ir.Call) and isinstance(c.op, tvm.ir.Op)):
        roles = [(f"argument {number + 1}", arg) for number, arg in enumerate(call.args)]
        for role, value in (*roles, ("result", call)):
            shape, dtype = tensor_type(value.ty)
            if dtype and (shape is None or not all(isinstance(size, int) for size in shape)):
                cause = (
                    "Your guard let it through" if is_guarded else "A pattern with no guard takes every match"
                )
                message = (
                    f"A region holds a `{call.op.name}` whose {role} has {shape_text(shape)}, which is not "
                    f"static. {cause}."
                )
                advice = "The result and each tensor among the arguments must all have a `static_shape`."
                raise Wrong(Finding("dynamic-offloaded", message, advice=advice))


def _reasons(given: Given, patterns: list[Any]) -> dict[str, str]:
    """For each of the backend's operators, why these patterns might leave a call of it on the host."""
    unguarded = relax.transform.FuseOpsByPattern([(entry.name, entry.pattern) for entry in patterns])
    unmatched = {node.callee for node in outline(unguarded(build(given))).graphs["main"].calls}
    spellings, reasons = [spelled(entry.pattern) for entry in patterns], {}
    for name in backend.OPERATORS:
        own = [text for text in spellings if text.startswith(f"`{name.rpartition('.')[2]}(")]
        if name not in unmatched:
            reasons[name] = (
                f"A pattern matches `{name}`, and its guard turns a static call down. A scalar's shape, (), "
                "is static, and an argument that is no tensor does not count."
            )
        elif own:
            reasons[name] = f"Your pattern for `{name}` is {own[-1]}. It does not match every such call."
        else:
            reasons[name] = f"None of your patterns is for `{name}`."
    return reasons


class _Offloaded(Compiled):
    """The artefact's value has advice, by operator and for the regions. It only words the findings."""

    @explained(*_ERRORS)
    def produce(self, answer: Answer, request: Build) -> Artefact:
        with passes_made("FuseOpsByPattern") as made, passes_made("MergeCompositeFunctions") as merges:
            result = as_pass(answer, request.given)
        if not isinstance(result, tvm.IRModule):
            raise WrongResult(result, "an IRModule")
        if outline(result).externs:
            message = "The module calls registered functions already, so its regions are gone."
            advice = "Return the marked regions. The check, or whoever calls you, runs `backend.run_codegen`."
            raise Wrong(Finding("already-generated", message, advice=advice))
        patterns = [entry for options in made for entry in options[0]]
        for function in result.functions.values():
            if isinstance(function, relax.Function) and "Codegen" in (function.attrs or {}):
                _refuse_dynamic(function, all(entry.check for entry in patterns))
        hints: dict[str, str] = {}
        with suppress(
            Exception
        ):  # Patterns that work with their guards may fail without, which is no mistake.
            hints = _reasons(request.given, patterns) if made else {}
        if any(annotate_codegen for _, _, annotate_codegen, *_ in made):
            hints["regions"] = (
                "`annotate_codegen=True` has made a region of each group, and regions are never "
                "merged. Leave "
                "it out: `MergeCompositeFunctions` marks the regions that it makes."
            )
        elif merges:
            hints["groups"] = (
                "`MergeCompositeFunctions` must run after the grouping, and its result be returned."
            )
        return replace(module_artefact(backend.run_codegen(result)), value=hints)


def _hint(attempt: Attempt, key: str, otherwise: str) -> str:
    hints = attempt.artefact.value
    return str(hints.get(key, otherwise)) if isinstance(hints, dict) else otherwise


def _has_regions(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    if groups := live_calls(graph, "function"):
        yield Finding(
            "not-merged",
            f"The group `{groups[0].callee}` is marked for no backend, so the host ran it.",
            advice=_hint(attempt, "groups", "`MergeCompositeFunctions` turns groups into marked regions."),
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
            advice="Either no pattern matches, or the guard says False to every match, or the module that "
            "is returned is not the last pass's. A graph that is partly dynamic has static calls too.",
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
    unexplained = "Either no pattern matches it, or a guard turns it down."
    reasons = {name: _hint(attempt, name, unexplained) for name in sorted(left)}
    for name, missed in (("Heavy operators", left & heavy), ("Light operators", left - heavy)):
        listed = ", ".join(f"`{callee}`" for callee in sorted(missed))
        found = f"{listed} on the host" if missed else "on the backend, wherever it can take them"
        advice = reasons[min(missed)] if missed else ""
        yield Property(name, not missed, found, "every static one on the backend", advice)
    count, wanted = len(live_calls(attempt.graph, "extern")), attempt.case.given["regions"]
    found, cause = f"{count} for {attempt.case.label}", _hint(attempt, "regions", "")
    yield Property(
        "Regions",
        count <= wanted and not left,
        "as few as possible"
        if count <= wanted and not left
        else found + ", from `annotate_codegen=True`" * bool(cause),
        f"{wanted}, holding all that the backend can take",
        cause or "A call that stays on the host splits a region, and so do groups that are not merged.",
    )


offload = exercise(
    _Offloaded(),
    cases=_offload_cases,
    secret_cases=_offload_cases,
    requires=_has_regions,
    structure=_placement,
    allows=("extern",),
)
