"""The exercises on partitioning, which are judged by the groups and the regions that their patterns make."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, relax
from tvm.relax import dpl

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Module,
    Property,
    Wrong,
    exercise,
    find_all,
    note,
    outline,
    passes_made,
)

from .. import helpers as backend
from .sketch import Sketch, build, first_only, ints, is_static, live_calls, sketch_case

_DENSE, _DENSE_RELU = "toy.dense", "toy.dense_relu"
_MEMBERS = {_DENSE: ["matmul", "add"], _DENSE_RELU: ["matmul", "add", "relu"]}


def spelled(pattern: Any) -> str:
    """Spells a pattern as in "`add(anything, constant)`", and warns if one hole stands in two places."""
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


@dataclass
class _PatternEntry:
    """This is one entry of the answer's list, as TVM received it."""

    name: str
    spelling: str


def _grouped(answer: Answer, given: Given) -> IRModule:
    entries, advice = answer(), "Each entry is `(name, pattern)`, in that order."
    for entry in (entry for entry in entries if not isinstance(entry, relax.transform.FusionPattern)):
        if not isinstance(entry, tuple):
            message = f"An entry of your list is a `{type(entry).__name__}`, and TVM takes only tuples."
            raise Wrong(Finding("wrong-result", message, advice=advice))
        if len(entry) < 2 or not (isinstance(entry[0], str) and isinstance(entry[1], dpl.DFPattern)):
            message = f"An entry of your list holds {', '.join(type(part).__name__ for part in entry)}."
            raise Wrong(Finding("wrong-result", message, advice=advice))
    with passes_made("FuseOpsByPattern") as made:
        grouped = relax.transform.FuseOpsByPattern(list(entries))(build(given))
    for entry in made[0][0]:
        note(_PatternEntry(str(entry.name), spelled(entry.pattern)))
    return grouped


@first_only
def _groups_are_dense(attempt: Attempt) -> Iterator[Finding]:
    entries = attempt.noted(_PatternEntry)
    names, spellings = [entry.name for entry in entries], {entry.name: entry.spelling for entry in entries}
    groups = [body for body in attempt.outline.graphs.values() if "Composite" in body.attrs]
    for name in (*names, *(body.attrs["Composite"] for body in groups)):
        if name not in _MEMBERS:
            message = f"A pattern is named `{name}`. The only names are `{_DENSE_RELU}` and `{_DENSE}`."
            yield Finding("pattern-name", message)
    for body in groups:
        name, members = body.attrs["Composite"], [call.callee.rpartition(".")[2] for call in body.calls]
        kinds = [[body.node(source).kind for source in call.inputs] for call in body.calls]
        if members != _MEMBERS[name]:
            message = f"`{name}` matched {' → '.join(members)}; it stands for {' → '.join(_MEMBERS[name])}."
            yield Finding("pattern-members", message, advice=f"Its pattern is {spellings.get(name)}.")
        elif kinds[0][-1] != "const" or "const" not in kinds[1]:
            taken = "`relax.matmul` whose weight" if kinds[0][-1] != "const" else "`relax.add` whose bias"
            message = f"`{name}` took a {taken}, the second argument, is a computed tensor."
            advice = "`wildcard()` matches anything. The weight and the bias must be constants."
            yield Finding("pattern-too-wide", f"{message} That is no dense layer.", advice=advice)
    found, wanted = Counter(n.callee for n in live_calls(attempt, "function")), attempt.case.given["groups"]
    for name in (name for name in _MEMBERS if found[name] < wanted[name]):
        if name not in names:
            yield Finding("pattern-misses", f"Your list has no pattern named `{name}`.")
        if name == _DENSE_RELU and names[0] == _DENSE:
            effect = "it took a layer that a ReLU follows, and left that ReLU outside"
            advice = "The first pattern to match a call keeps it."
            yield Finding("pattern-order", f"`{_DENSE}` is tried first, so {effect}.", advice=advice)
        counts = f"It has {found[name]} matches in this graph, and should have {wanted[name]}."
        advice = "Compare it with the calls left in the picture: operators, nesting, arguments."
        yield Finding("pattern-misses", f"`{name}` is {spellings[name]}. {counts}", advice=advice)
    if len(names) != len(_MEMBERS):
        message = f"Your list has {len(names)} patterns. It should have one of each name."
        yield Finding("pattern-count", message)


@exercise(
    Module(_grouped),
    secret_cases=lambda draw: dense_patterns.cases(draw),
    returns=(list, "a list of pairs, each a name and a pattern"),
    requires=_groups_are_dense,
)
def dense_patterns(draw: Draw) -> Iterator[Case]:
    s, width, depth = Sketch(draw), int(draw.integers(3, 7)), int(draw.integers(1, 4))
    y = s.input("x", 2, width)
    for _ in range(depth):
        y = s("relu", s.dense(y, width, width))
    given = s.given(s.dense(y, width, 3), groups={_DENSE_RELU: depth, _DENSE: 1})
    yield sketch_case("a chain of dense layers", given, [draw.signed(2, width)])

    s = Sketch(draw)
    x, y = s.input("x", 4, 4), s.input("y", 4, 4)
    gate = s("sigmoid", s.dense(x, 4, 4))
    skip = s("relu", s("add", s("matmul", gate, s.weight(4, 4)), x))
    product = s("relu", s("add", s("matmul", skip, y), s.weight(4)))
    turned = s("add", s("matmul", s.weight(4, 4), product), s.weight(4))
    given = s.given(s("relu", s.dense(turned, 4, 5)), groups={_DENSE_RELU: 1, _DENSE: 1})
    yield sketch_case("dense layers among look-alikes", given, [draw.signed(4, 4), draw.signed(4, 4)])


_ERRORS = (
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


@dataclass
class _Partitioning:
    """This holds what was seen of the answer's passes. It only words the findings."""

    reasons: dict[str, str]  #: This is what `_reasons` gives, if it could tell.
    is_annotated: bool  #: Whether `FuseOpsByPattern` was given `annotate_codegen=True`.
    is_merged: bool  #: Whether the pass `MergeCompositeFunctions` was made.


def _refuse_dynamic(region: relax.Function, is_guarded: bool) -> None:
    """The backend would refuse it too, but can't say what the guard overlooked."""
    cause = "Your guard let it through" if is_guarded else "A pattern with no guard takes every match"
    advice = "The result and each tensor among the arguments must all have a `static_shape`."
    for call in (call for call in find_all(region, tvm.ir.Call) if isinstance(call.op, tvm.ir.Op)):
        roles = [(f"argument {number}", arg) for number, arg in enumerate(call.args, 1)]
        for role, value in (*roles, ("result", call)):
            if shape := backend.dynamic_shape(value):
                message = f"A region holds a `{call.op.name}` whose {role} has {shape}, which is not static."
                raise Wrong(Finding("dynamic-offloaded", f"{message} {cause}.", advice=advice))


def _reasons(given: Given, patterns: list[Any]) -> dict[str, str]:
    """Says for each of the backend's operators why these patterns might leave a call of it on the host."""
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


def _offloaded(answer: Answer, given: Given) -> tvm.IRModule:
    with passes_made("FuseOpsByPattern") as made, passes_made("MergeCompositeFunctions") as merges:
        result = answer(build(given))
    if outline(result).externs:
        message = "The module calls registered functions already, so its regions are gone."
        advice = "Return the marked regions. The check, or whoever calls you, runs `backend.run_codegen`."
        raise Wrong(Finding("already-generated", message, advice=advice))
    patterns, reasons = [entry for options in made for entry in options[0]], {}
    for function in result.functions.values():
        if isinstance(function, relax.Function) and "Codegen" in (function.attrs or {}):
            _refuse_dynamic(function, all(entry.check for entry in patterns))
    with suppress(Exception):  # Patterns that work with their guards may fail without, which is no mistake.
        reasons = _reasons(given, patterns) if made else {}
    note(_Partitioning(reasons, any(annotate_codegen for _, _, annotate_codegen, *_ in made), bool(merges)))
    return backend.run_codegen(result)


def _has_regions(attempt: Attempt) -> Iterator[Finding]:
    [seen] = attempt.noted(_Partitioning)
    if groups := live_calls(attempt, "function"):
        message = f"The group `{groups[0].callee}` is marked for no backend, so the host ran it."
        advice = "`MergeCompositeFunctions` turns groups into marked regions."
        if seen.is_merged and not seen.is_annotated:
            advice = "`MergeCompositeFunctions` must run after the grouping, and its result be returned."
        yield Finding("not-merged", message, advice=advice)
    elif kernels := live_calls(attempt, "kernel"):
        message = f"`main` calls the PrimFunc `{kernels[0].callee}`. Patterns match operators, not loops."
        advice = "Leave out `LegalizeOps`: `tvm.compile` lowers what stays on the host."
        yield Finding("lowered", message, advice=advice)
    elif not live_calls(attempt, "extern"):
        yield Finding(
            "nothing-offloaded",
            "Every call is still on the host: the backend got no region.",
            advice="Either no pattern matches, or the guard says False to every match, or the module that "
            "is returned is not the last pass's. A graph that is partly dynamic has static calls too.",
        )


def _placement(attempt: Attempt) -> Iterator[Property]:
    before, [seen] = outline(build(attempt.case.given)).graph, attempt.noted(_Partitioning)
    must_stay = Counter(
        call.callee
        for call in before.calls
        if call.callee not in backend.OPERATORS
        or not all(is_static(before.node(name)) for name in (call.name, *call.inputs))
    )
    on_host = Counter(node.callee for node in live_calls(attempt, "op"))
    # The backend refuses these, so they can be missing only if something else has taken them.
    if taken := must_stay - on_host:
        for name in ("Heavy operators", "Light operators", "Regions"):
            yield Property(name, False, f"no `{next(iter(taken))}` on the host", "it left there")
        return
    heavy, left = {"relax.nn.conv2d", "relax.matmul"}, set(on_host - must_stay)
    unexplained = "Either no pattern matches it, or a guard turns it down."
    for name, missed in (("Heavy operators", left & heavy), ("Light operators", left - heavy)):
        listed = ", ".join(f"`{callee}`" for callee in sorted(missed))
        found = f"{listed} on the host" if missed else "on the backend, wherever it can take them"
        advice = seen.reasons.get(min(missed), unexplained) if missed else ""
        yield Property(name, not missed, found, "every static one on the backend", advice)
    count, wanted = len(live_calls(attempt, "extern")), attempt.case.given["regions"]
    is_ok, found = count <= wanted and not left, f"{count} for {attempt.case.label}"
    advice = "A call that stays on the host splits a region, and so do groups that are not merged."
    if seen.is_annotated:
        found += ", from `annotate_codegen=True`"
        advice = (
            "`annotate_codegen=True` has made a region of each group, and regions are never merged. Leave it "
            "out: `MergeCompositeFunctions` marks the regions that it makes."
        )
    found = "as few as possible" if is_ok else found
    yield Property("Regions", is_ok, found, f"{wanted}, holding all that the backend can take", advice)


@exercise(
    Module(_offloaded),
    secret_cases=lambda draw: offload.cases(draw),
    errors=_ERRORS,
    returns=(tvm.IRModule, "an IRModule"),
    changes_first=True,
    requires=_has_regions,
    structure=_placement,
    allows=("extern",),
)
def offload(draw: Draw) -> Iterator[Case]:
    s, batch, filters = Sketch(draw), int(draw.integers(2, 4)), int(draw.integers(3, 5))
    y = s("conv2d", s.input("x", batch, 2, 4, 6), s.weight(filters, 2, 3, 3))
    y = s("max_pool", s("relu", s("add", y, s.weight(filters, 1, 1))))
    y = s.dense(s("reshape", y, (batch, filters * 6)), filters * 6, 5)
    given = s.given(s("softmax", s.dense(s("multiply", y, s("sigmoid", y)), 5, 4)), regions=2)
    yield sketch_case("a CNN with a sigmoid gate", given, [draw.signed(batch, 2, 4, 6)])

    s, rows = Sketch(draw), int(draw.integers(3, 6))
    a, b, end = s.input("a", rows, "k"), s.input("b", "k", 4), s.input("end", 2, dtype="int64")
    # The product's own shape is static, although its operands' are not.
    y = s("relu", s.dense(s("matmul", s("relu", a), b), 4, 6))
    # So are these, in each of which only one operand is dynamic.
    c, d = s.input("c", 2, "m"), s.input("d", "m", 2)
    products = s("matmul", c, s.weight(3, 4)), s("matmul", s.weight(4, 3), d)
    given = s.given(s("relu", s("slice", y, ints(0, 0), end, ints(1, 1))), *products, regions=1)
    runs = (
        [draw.signed(rows, k), draw.signed(k, 4), ints(3, k + 1), draw.signed(2, 3), draw.signed(3, 2)]
        for k in (2, 5)
    )
    yield sketch_case("a graph with symbolic and unknown shapes", given, *runs)

    s, width = Sketch(draw), int(draw.integers(3, 8))
    early = s.dense(s.input("x", 3, width), width, width)
    middle = s("relu", s.dense(s("sigmoid", s("relu", early)), width, width))
    given = s.given(s("add", s.dense(s("tanh", middle), width, width), early), regions=3)
    yield sketch_case("a skip connection around two host operators", given, [draw.signed(3, width)])

    s = Sketch(draw)
    gain, x, y = s.input("gain"), s.input("x", 4, 6), s.input("y", "n", 3)
    # A scalar's shape is static. The reshape reads a static tensor, and makes one that is not.
    scaled = s("multiply", s("relu", x), s("relu", gain))
    given = s.given(s("add", s("reshape", scaled, ("n", 3)), y), regions=1)
    inputs = [np.array(draw.uniform(1, 2), np.float32), draw.signed(4, 6), draw.signed(8, 3)]
    yield sketch_case("a scalar, and a reshape to a symbolic size", given, inputs)
