"""The dynamic-to-static pass, on graphs that mix slices which it must rewrite with some that it must not."""

from collections.abc import Iterator

import numpy as np

from course_utils.authoring import (
    Attempt,
    Case,
    Finding,
    Graph,
    Module,
    Node,
    Property,
    exercise,
    signed,
)

from .sketch import Sketch, build, case, evaluate, ints, is_static, shape_text

#: What the bounds behind an output are made of. `given["kinds"]` has one of these for each output.
_LITERAL, _ARITHMETIC, _SHAPES, _RUNTIME = "Constant bounds", "Computed bounds", "Bounds from shapes", ""
_ADVICE = {
    _LITERAL: "Where all three bounds have values, return an `op.strided_slice` in place of the call.",
    _ARITHMETIC: "Follow a variable to its call with `lookup_binding`, and work out that call's arguments "
    "in the same way, however deep they go.",
    _SHAPES: "The value of `shape_of` is in its argument's type. That call has a variable of its own, so "
    "`lookup_binding` it, after `visit_expr_post_order` has rewritten earlier slices.",
}
_TO_THE_END = np.iinfo(np.int64).max  #: How exporters write a missing upper bound.


def _literal(rng: np.random.Generator) -> Case:
    s, rows, columns = Sketch(rng), int(rng.integers(3, 6)), int(rng.integers(8, 12))
    x, end = s.input("x", rows, columns), s.input("end", 2, dtype="int64")
    left = s("slice", x, ints(0, 1), ints(_TO_THE_END, int(rng.integers(3, 7))), ints(1, 1))
    outputs = (
        s("concat", s("relu", left), x),
        s("slice", x, ints(1, -2), ints(rows, 0), ints(1, -2)),
        s("slice", x, ints(0, 0), end, ints(1, 1)),
    )
    given = s.given(*outputs, kinds=(_LITERAL, _LITERAL, _RUNTIME))
    runs = ([signed(rng, rows, columns), bound] for bound in (ints(2, 5), ints(3, 2)))
    return case("constant bounds beside an `end` that is an input", given, *runs)


def _arithmetic(rng: np.random.Generator) -> Case:
    s, shape = Sketch(rng), (3, int(rng.integers(7, 10)), 9)
    x, step = s.input("x", *shape), s.input("step", 3, dtype="int64")
    begin = s("subtract", ints(1, int(rng.integers(3, 5)), 5), ints(1, 2, 3))
    end = s("add", begin, s("multiply", s("floor_divide", ints(5, 5, 7), ints(2, 2, 2)), ints(1, 2, 2)))
    outputs = (
        s("slice", x, begin, end, ints(1, 1, 2)),
        s("slice", x, begin, end, s("minimum", s("add", step, ints(0, 1, 0)), ints(3, 3, 3))),
    )
    given = s.given(*outputs, kinds=(_ARITHMETIC, _RUNTIME))
    runs = ([signed(rng, *shape), strides] for strides in (ints(1, 0, 1), ints(2, 1, 5)))
    return case("computed bounds on three axes, beside strides that depend on an input", given, *runs)


def _shapes(rng: np.random.Generator) -> Case:
    s, rows, columns = Sketch(rng), int(rng.integers(4, 7)), int(rng.integers(9, 14))
    x, y = s.input("x", rows, columns), s.input("y", "n", 6)
    start, zeros, ones = s.input("start", 2, dtype="int64"), ints(0, 0), ints(1, 1)
    half = s("relu", s("slice", x, zeros, s("floor_divide", s.shape(x), ints(1, 2)), ones))
    outputs = (
        s("slice", half, ones, s("subtract", s.shape(half), ones), ones),
        s("slice", y, zeros, s("subtract", s.shape(y), ones), ones),
        s("slice", x, s("add", ones, start), s.shape(x), ones),
    )
    given = s.given(*outputs, kinds=(_SHAPES, _RUNTIME, _RUNTIME))
    runs = ([signed(rng, rows, columns), signed(rng, n, 6), ints(n - 3, n)] for n in (3, 5))
    return case("bounds from static shapes, from a symbolic shape and from an input", given, *runs)


def _cases(rng: np.random.Generator) -> Iterator[Case]:
    return (make(rng) for make in (_literal, _arithmetic, _shapes))


def _results(graph: Graph, names: tuple[str, ...]) -> Iterator[Node]:
    for node in map(graph.node, names):
        if node.kind == "alias" and not node.dtype:
            yield from _results(graph, node.inputs)
        else:
            yield node


def _outputs(attempt: Attempt) -> list[tuple[str, Node, Node | None]]:
    """Each output's kind and node, and the first tensor on the way to it whose shape is not static."""
    graph, found = attempt.graph, []
    for kind, node in zip(attempt.case.given["kinds"], _results(graph, graph.outputs), strict=False):
        sources = graph.sources(node.name)
        dynamic = (n for n in graph.nodes if n.name in sources and n.dtype and not is_static(n))
        found.append((kind, node, next(dynamic, None)))
    return found


def _is_sound(attempt: Attempt) -> Iterator[Finding]:
    given, inputs = attempt.case.given, attempt.case.inputs
    right = evaluate(given, inputs)
    unit_steps = evaluate(given, inputs, slice=lambda x, begin, end, _: x[tuple(map(slice, begin, end))])
    for (kind, node, dynamic), wanted, stepless in zip(_outputs(attempt), right, unit_steps, strict=False):
        if kind == _LITERAL and dynamic:
            message = (
                f"`{dynamic.name}` still has {shape_text(dynamic.shape)}, though the bounds of its slice "
                "are plain constants."
            )
            yield Finding("still-dynamic", message, advice=_ADVICE[kind])
        elif kind == _RUNTIME and is_static(node):
            yield Finding(
                "not-a-constant",
                f"`{node.name}` now has {shape_text(node.shape)}, but its bounds are known only when the "
                "model runs: they depend on an input, or on a symbolic size.",
                advice="If any one of `begin`, `end` and `strides` has no value, keep the call as it is.",
            )
        elif is_static(node) and node.shape != wanted.shape:
            message = f"`{node.name}` now has {shape_text(node.shape)}; it should have {wanted.shape}."
            # TVM gives an empty slice a negative size.
            if tuple(max(int(size), 0) for size in node.shape or ()) == stepless.shape:
                message += " That is the shape when every stride is 1."
                yield Finding("strides-dropped", message, advice="Hand the strides on as well.")
            else:
                advice = "Slice every axis, with each bound's value as it is. Check the operands' order too."
                yield Finding("wrong-bounds", message, advice=advice)
        else:
            continue
        return


def _rewritten(attempt: Attempt) -> Iterator[Property]:
    for kind, _, dynamic in _outputs(attempt):
        if kind != _RUNTIME:
            found = f"that `{dynamic.name}` has {shape_text(dynamic.shape)}" if dynamic else "static slices"
            yield Property(kind, dynamic is None, found, "a static slice", _ADVICE[kind])


dynamic_to_static = exercise(
    Module(lambda answer, given: answer(build(given))),
    cases=_cases,
    secret_cases=_cases,
    before_run=_is_sound,
    structure=_rewritten,
)
