"""The dynamic-to-static pass, on graphs that mix slices which it must rewrite with some that it must not."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Graph,
    MistakeTable,
    Module,
    Node,
    Property,
    Wrong,
    exercise,
)

from .sketch import Sketch, build, evaluate, first_only, ints, is_static, shape_text, sketch_case

_LISTS = "It takes lists of Python integers, which an int64 array's `.tolist()` gives."
_AS_THEY_ARE = "`op.strided_slice` follows NumPy, so it can take each bound as it is."

_ERRORS = (
    (
        "array-as-condition",
        r"truth value of an array",
        "An array was used as a condition. That happens in `if value`, `all(values)` and `None in values`.",
        "Test each value with `is None`.",
    ),
    (
        "none-as-value",
        r"unsupported operand type.*'NoneType'|'NoneType' (?:object|and)|not 'NoneType'",
        "None was used as a value. Here it means that something can't be told: `lookup_binding` gives it for "
        "a parameter, `static_shape` for a symbolic shape, and `value_of` for what depends on those.",
        "Test each such result with `is None` before you use it, and pass the None on.",
    ),
    (
        "symbolic-size",
        r"int\(\) argument must be .* not 'Var'",
        "A size in this shape is a symbol, which has no value yet.",
        "`static_shape` gives None for such a shape, and the slice then stays dynamic.",
    ),
    (
        "expression-as-value",
        r"'(Call|Var|DataflowVar)' object has no attribute '(tolist|value|numpy)'",
        "`.{1}` was asked of a Relax `{0}`, which is an expression and not yet an array.",
        "Only a constant holds its numbers. A variable has the value of what it is bound to, so go "
        "on with that.",
    ),
    (
        "shape-not-array",
        r"'(tuple|list)' object has no attribute 'tolist'",
        "This bound's value is a {0}, and the other values are arrays. `static_shape` gives a tuple.",
        "Make an array of it, so that `value_of` always gives one kind of thing.",
    ),
    (
        "float-bounds",
        r"strided_slice.* requires the (\w+) argument to be a tuple of int64.*T\.float",
        "`op.strided_slice` was given floats as its `{0}`. Both `/` and `np.floor` give floats.",
        "Keep every value in integers: `//` does.",
    ),
    (
        "array-bounds",
        r"Cannot convert .* with type <class 'numpy\.ndarray'>",
        "A Relax operator was given a NumPy array. `op.strided_slice` does not take its bounds so.",
        _LISTS,
    ),
    (
        "tensor-bounds",
        r"strided_slice.* requires the (\w+) argument to be a tuple",
        "`op.strided_slice` was given something other than a list of integers as its `{0}`.",
        _LISTS,
    ),
    (
        "axes-count",
        r"axes argument \(.*?\) has (\d+) elements, while the (\w+) argument \(.*?\) has (\d+)",
        "The static slice lists {0} axes, and its `{1}` has {2} entries.",
        "The bounds have an entry for every axis of the tensor, however many it has.",
    ),
    (
        "axes-list",
        r"strided_slice.*the input axes is required to be non-repetitive",
        "The list that `op.strided_slice` takes as its `axes` names one axis twice.",
        "Its arguments are the tensor, `axes`, `begin`, `end` and `strides`, in that order.",
    ),
    ("zero-stride", r"Divide by zero", "A static slice was given a stride of 0.", _AS_THEY_ARE),
)


def _has_shapes(nodes: Sequence[Node], outputs: Sequence[np.ndarray]) -> bool:
    """Compares the static results with these outputs. TVM gives an empty slice a negative size."""
    pairs = [(node.shape, one.shape) for node, one in zip(nodes, outputs, strict=False) if is_static(node)]
    return all(tuple(max(size, 0) for size in found) == supposed for found, supposed in pairs)


def _cutting(change: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Gives a slicing step, in which `change` turns the begin, end and strides into those that are used."""
    return lambda x, *bounds: x[tuple(map(slice, *change(*bounds)))]


#: These mistakes show in the shapes, before anything runs. Each completes "That is its shape when ...".
_BOUNDS = MistakeTable(evaluate, fits=_has_shapes)
slip = _BOUNDS.mistakes("strides-dropped", "Hand the strides on as well.")
slip("every stride is 1", slice=_cutting(lambda begin, end, strides: (begin, end)))
advice = "After the tensor, the call's arguments are `begin`, `end` and `strides`."
slip = _BOUNDS.mistakes("bounds-order", advice)
slip("`begin` and `end` trade places", slice=_cutting(lambda begin, end, strides: (end, begin, strides)))
slip = _BOUNDS.mistakes("negative-bounds", _AS_THEY_ARE)
slip("negative bounds lose their sign", slice=_cutting(lambda *bounds: map(abs, bounds)))
slip("a negative `begin` or `end` becomes 0", slice=_cutting(lambda b, e, s: (b.clip(0), e.clip(0), s)))
advice = "An exporter writes a missing `end` as the largest int64, so keep the values in int64."
slip = _BOUNDS.mistakes("narrow-bounds", advice)
slip("the bounds are narrowed to int32", slice=_cutting(lambda *bounds: (b.astype("int32") for b in bounds)))
advice = "The bounds have an entry for every axis of the tensor, and `axes` must list them all."
slip = _BOUNDS.mistakes("axes-missed", advice)
slip("only two axes are cut", slice=_cutting(lambda *bounds: (b[:2] for b in bounds)))
slip("only three axes are cut", slice=_cutting(lambda *bounds: (b[:3] for b in bounds)))
advice = "`floor_divide` rounds down, a negative bound too: -9 // 2 is -5. Use `//` or `np.floor_divide`."
slip = _BOUNDS.mistakes("division-rounding", advice)
slip("division rounds towards zero", floor_divide=lambda a, b: (a / b).astype("int64"))
slip("division rounds to the nearest", floor_divide=lambda a, b: np.round(a / b).astype("int64"))
slip("division rounds up", floor_divide=lambda a, b: -(-a // b))
slip = _BOUNDS.mistakes("operand-order", "The first of a call's `args` is its left operand.")
slip("each operator's operands trade places", subtract=lambda a, b: b - a, floor_divide=lambda a, b: b // a)
slip("the operands of `subtract` trade places", subtract=lambda a, b: b - a)
slip("the operands of `floor_divide` trade places", floor_divide=lambda a, b: b // a)
slip = _BOUNDS.mistakes("wrong-operator", "Each operator needs its own NumPy function.")
for name in ("add", "subtract", "multiply", "floor_divide"):
    for verb, other in (("adds", np.add), ("subtracts", np.subtract), ("multiplies", np.multiply)):
        slip(f"`{name}` {verb}", **{name: other})


#: A kind says what an output's bounds are made of. `given["kinds"]` has each output's, and words for it.
_LITERAL, _ARITHMETIC, _SHAPES, _RUNTIME = "Constant bounds", "Computed bounds", "Bounds from shapes", ""
_ADVICE = {
    _LITERAL: "Print from `visit_call_` to see whether this slice reaches it, and what `value_of` gives for "
    "each bound. Only the module that your function returns counts.",
    _ARITHMETIC: "Print what `value_of` gives for that bound. A variable stands for the call that "
    "`lookup_binding` finds, whose arguments may be variables again.",
    _SHAPES: "Print what `value_of` gives for that bound. `shape_to_tensor` and `shape_of` each have a "
    "variable of their own, and the value of `shape_of` is in its argument's type.",
}
_NESTED = "an `end` from `relax.add` of `relax.multiply` of `relax.floor_divide`"
_ONLY_NESTED = (
    "The other computed bounds work, but their operands are plain constants. Here a left and a right operand "
    "are computed too, so `value_of` must call itself on both. It must also know `relax.multiply`."
)
_TO_THE_END = np.iinfo(np.int64).max  #: Exporters write this for a missing upper bound.


def _case(label: str, s: Sketch, outputs: Sequence[tuple[str, str, str]], *runs: Any) -> Case:
    """Each output has a kind, words for its bounds, and a name."""
    given = s.given(*(name for *_, name in outputs), kinds=[output[:2] for output in outputs])
    return sketch_case(label, given, *runs)


def _literal(draw: Draw) -> Case:
    s, rows, columns = Sketch(draw), int(draw.integers(3, 6)), int(draw.integers(8, 12))
    x, end, y = s.input("x", rows, columns), s.input("end", 2, dtype="int64"), s.input("y", "n", 6)
    line, block = s.input("line", 9), s.input("block", 2, 3, 4, 7)
    left = s("slice", x, ints(0, 1), ints(_TO_THE_END, int(draw.integers(3, 7))), ints(1, 1))
    backwards = s("slice", x, ints(1, -2), ints(rows, 0), ints(1, -2))
    corner = s("slice", block, ints(0, 1, 0, 2), ints(2, 3, -1, 5), ints(1, 1, 1, 1))
    rectified = s("relu", left)
    every_third = s("slice", line, ints(1), ints(8), ints(3))
    of_symbolic = s("slice", y, ints(0, 1), ints(2, 4), ints(1, 1))
    outputs = (
        (_LITERAL, "plain constants", rectified),
        (_LITERAL, "plain constants, some of them negative", backwards),
        (_LITERAL, "plain constants, for one axis", every_third),
        (_LITERAL, "plain constants, for four axes", corner),
        (_LITERAL, "plain constants, although the tensor that it cuts has a symbolic size", of_symbolic),
        (_RUNTIME, "`end` is an input", s("slice", x, ints(0, 0), end, ints(1, 1))),
    )
    runs = (
        [draw.signed(rows, columns), bound, draw.signed(n, 6), draw.signed(9), draw.signed(2, 3, 4, 7)]
        for bound, n in ((ints(2, 5), 3), (ints(3, 2), 4))
    )
    return _case("constant bounds beside an `end` that is an input", s, outputs, *runs)


def _arithmetic(draw: Draw) -> Case:
    s, shape = Sketch(draw), (3, int(draw.integers(7, 10)), 11)
    x, step = s.input("x", *shape), s.input("step", 3, dtype="int64")
    zeros, ones = ints(0, 0, 0), ints(1, 1, 1)
    begin = s("subtract", ints(1, int(draw.integers(3, 5)), 5), ints(1, 2, 3))
    end = s("add", begin, s("multiply", s("floor_divide", ints(5, 5, 7), ints(2, 2, 2)), ints(1, 2, 2)))
    halves = s("floor_divide", ints(5, 7, -9), ints(2, 2, 2))
    strides = s("add", ints(0, 1, 2), ones)
    # A pass that takes an unknown operator for its first argument finds a constant here.
    varying = s("minimum", ints(3, 3, 3), s("add", step, ints(0, 1, 0)))
    minimum = "`strides` is `relax.minimum` of a constant and an input"
    outputs = (
        (_ARITHMETIC, "a `begin` from `relax.subtract`", s("slice", x, begin, ints(3, 6, 9), ones)),
        (_ARITHMETIC, "an `end` from `relax.floor_divide`", s("slice", x, zeros, halves, ones)),
        (_ARITHMETIC, "`strides` from `relax.add`", s("slice", x, zeros, ints(3, 7, 10), strides)),
        (_ARITHMETIC, _NESTED, s("slice", x, begin, end, ints(1, 1, 2))),
        # A pass that builds a new function must bring the fields of a tuple up to date too.
        (_LITERAL, "plain constants", s("concat", s("slice", x, zeros, ints(3, 2, 11), ones), x)),
        (_RUNTIME, minimum, s("slice", x, begin, end, varying)),
    )
    runs = ([draw.signed(*shape), steps] for steps in (ints(1, 0, 1), ints(2, 1, 5)))
    return _case("computed bounds on three axes, beside strides that depend on an input", s, outputs, *runs)


def _shapes(draw: Draw) -> Case:
    s, rows, columns = Sketch(draw), int(draw.integers(6, 8)), int(draw.integers(9, 14))
    x, y, small = s.input("x", rows, columns), s.input("y", "n", 6), s.input("small", 3, 2)
    start, zeros, ones = s.input("start", 2, dtype="int64"), ints(0, 0), ints(1, 1)
    like = s("slice", x, zeros, s.shape(small), ones)
    half = s("relu", s("slice", x, zeros, s("floor_divide", s.shape(x), ints(1, 2)), ones))
    inner = s("slice", half, ones, s("subtract", s.shape(half), ones), ones)
    symbolic = s("slice", y, zeros, s("subtract", s.shape(y), ones), ones)
    shifted = s("slice", x, s("add", ones, start), s.shape(x), ones)
    outputs = (
        (_SHAPES, "an `end` that is the shape of another tensor", like),
        (_SHAPES, "an `end` that is computed from the shape of an earlier slice", inner),
        (_RUNTIME, "`end` comes from a shape that holds a symbol", symbolic),
        (_RUNTIME, "`begin` is a constant plus an input", shifted),
    )
    runs = (
        [draw.signed(rows, columns), draw.signed(n, 6), draw.signed(3, 2), ints(n - 3, n)] for n in (3, 5)
    )
    return _case("bounds from static shapes, from a symbolic shape and from an input", s, outputs, *runs)


def _results(graph: Graph, names: tuple[str, ...]) -> Iterator[Node]:
    for node in map(graph.node, names):
        if node.kind == "alias" and not node.dtype:
            yield from _results(graph, node.inputs)
        else:
            yield node


def _is_unknown(node: Node) -> bool:
    """Lowering a dynamic slice names its sizes with new symbols. The cases' own symbol is `n`."""
    return node.shape is None or any(isinstance(s, str) and not re.search(r"\bn\b", s) for s in node.shape)


def _outputs(attempt: Attempt) -> list[tuple[str, str, Node, Node | None]]:
    """Gives each output's kind, words and node, and the first tensor of unknown shape on the way to it."""
    graph, found = attempt.graph, []
    for (kind, words), node in zip(attempt.case.given["kinds"], _results(graph, graph.outputs), strict=False):
        sources = graph.sources(node.name)
        dynamic = (n for n in graph.nodes if n.name in sources and n.dtype and _is_unknown(n))
        found.append((kind, words, node, next(dynamic, None)))
    return found


@first_only
def _is_sound(attempt: Attempt) -> Iterator[Finding]:
    tried, outputs = attempt.case, _outputs(attempt)
    is_idle = all(dynamic for kind, _, _, dynamic in outputs if kind == _LITERAL)
    for (kind, words, node, dynamic), wanted in zip(outputs, tried.expected, strict=False):
        shape = shape_text(node.shape)
        if kind == _LITERAL and dynamic and is_idle:
            message = f"`{dynamic.name}` is still a dynamic slice, though its bounds are {words}."
            yield Finding("still-dynamic", message, advice=_ADVICE[kind])
        elif kind == _RUNTIME and not dynamic:
            message = f"`{node.name}` now has {shape}, but its bounds are known only when the model runs"
            advice = "Whatever can't be worked out gives None, and one None keeps the call as it is."
            yield Finding("not-a-constant", f"{message}: {words}.", advice=advice)
        elif is_static(node) and node.shape != wanted.shape:
            message = f"`{node.name}`, with {words}, now has {shape}; it should have {wanted.shape}."
            for slip in _BOUNDS.matching([node for _, _, node, _ in outputs], tried.given, tried.inputs):
                yield replace(slip, message=f"{message} That is its shape when {slip.message}.")
            advice = "Print the bounds that you give `op.strided_slice`, and work them out by hand."
            yield Finding("wrong-bounds", message, advice=advice)


def _rewritten(attempt: Attempt) -> Iterator[Property]:
    outputs = [output for output in _outputs(attempt) if output[0] != _RUNTIME]
    for kind, words, _, dynamic in outputs:
        is_left = [bool(unknown) for other, _, _, unknown in outputs if other == kind]
        found = f"that `{dynamic.name}` is still dynamic: it has {words}" if dynamic else "static slices"
        if all(is_left) and len(is_left) > 1:
            found = f"that no slice of this kind became static: `{dynamic.name}` has {words}"
        advice = _ONLY_NESTED if dynamic and words == _NESTED and sum(is_left) == 1 else _ADVICE[kind]
        yield Property(kind, dynamic is None, found, "a static slice", advice)


def _apply(answer: Answer, given: Given) -> Any:
    result = answer(build(given))
    if isinstance(result, tvm.IRModule) and "main" in result:
        for old in relax.analysis.free_vars(result["main"]):
            message = (
                f"A call still reads the old `{old.name}`, although your pass has replaced that variable."
            )
            advice = "Take every call's arguments from what `self.visit_expr_post_order(call)` returns."
            raise Wrong(Finding("stale-argument", message, advice=advice))
    return result


@exercise(
    Module(_apply, "IRModule"),
    secret_cases=lambda draw: dynamic_to_static.cases(draw),
    errors=_ERRORS,
    changes_first=True,
    before_run=_is_sound,
    structure=_rewritten,
)
def dynamic_to_static(draw: Draw) -> Iterator[Case]:
    return (make(draw) for make in (_literal, _arithmetic, _shapes))
