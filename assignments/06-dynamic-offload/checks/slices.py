"""The dynamic-to-static pass, on graphs that mix slices which it must rewrite with some that it must not."""

import re
from collections.abc import Iterator, Sequence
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
    Graph,
    Module,
    Node,
    Property,
    Wrong,
    exercise,
    explained,
    signed,
)

from .sketch import Sketch, as_pass, case, evaluate, ints, is_static, shape_text
from .slice_mistakes import ERRORS, suppositions

#: What the bounds behind an output are made of. `given["kinds"]` has one for each, with words for its bounds.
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
_TO_THE_END = np.iinfo(np.int64).max  #: How exporters write a missing upper bound.


def _case(
    label: str, s: Sketch, outputs: Sequence[tuple[str, str, str]], *runs: Sequence[np.ndarray]
) -> Case:
    """Each output has a kind, words for its bounds, and a name."""
    return case(label, s.given(*(name for *_, name in outputs), kinds=[o[:2] for o in outputs]), *runs)


def _literal(rng: np.random.Generator) -> Case:
    s, rows, columns = Sketch(rng), int(rng.integers(3, 6)), int(rng.integers(8, 12))
    x, end, y = s.input("x", rows, columns), s.input("end", 2, dtype="int64"), s.input("y", "n", 6)
    line, block = s.input("line", 9), s.input("block", 2, 3, 4, 7)
    left = s("slice", x, ints(0, 1), ints(_TO_THE_END, int(rng.integers(3, 7))), ints(1, 1))
    backwards = s("slice", x, ints(1, -2), ints(rows, 0), ints(1, -2))
    corner = s("slice", block, ints(0, 1, 0, 2), ints(2, 3, -1, 5), ints(1, 1, 1, 1))
    outputs = (
        (_LITERAL, "plain constants", s("relu", left)),
        (_LITERAL, "plain constants, some of them negative", backwards),
        (_LITERAL, "plain constants, for one axis", s("slice", line, ints(1), ints(8), ints(3))),
        (_LITERAL, "plain constants, for four axes", corner),
        (
            _LITERAL,
            "plain constants, although the tensor that it cuts has a symbolic size",
            s("slice", y, ints(0, 1), ints(2, 4), ints(1, 1)),
        ),
        (_RUNTIME, "`end` is an input", s("slice", x, ints(0, 0), end, ints(1, 1))),
    )
    runs = (
        [signed(rng, rows, columns), bound, signed(rng, n, 6), signed(rng, 9), signed(rng, 2, 3, 4, 7)]
        for bound, n in ((ints(2, 5), 3), (ints(3, 2), 4))
    )
    return _case("constant bounds beside an `end` that is an input", s, outputs, *runs)


def _arithmetic(rng: np.random.Generator) -> Case:
    s, shape = Sketch(rng), (3, int(rng.integers(7, 10)), 11)
    x, step = s.input("x", *shape), s.input("step", 3, dtype="int64")
    zeros, ones = ints(0, 0, 0), ints(1, 1, 1)
    begin = s("subtract", ints(1, int(rng.integers(3, 5)), 5), ints(1, 2, 3))
    end = s("add", begin, s("multiply", s("floor_divide", ints(5, 5, 7), ints(2, 2, 2)), ints(1, 2, 2)))
    halves = s("floor_divide", ints(5, 7, -9), ints(2, 2, 2))
    strides = s("add", ints(0, 1, 2), ones)
    # A pass that takes an unknown operator for its first argument finds a constant here.
    varying = s("minimum", ints(3, 3, 3), s("add", step, ints(0, 1, 0)))
    outputs = (
        (_ARITHMETIC, "a `begin` from `relax.subtract`", s("slice", x, begin, ints(3, 6, 9), ones)),
        (_ARITHMETIC, "an `end` from `relax.floor_divide`", s("slice", x, zeros, halves, ones)),
        (_ARITHMETIC, "`strides` from `relax.add`", s("slice", x, zeros, ints(3, 7, 10), strides)),
        (_ARITHMETIC, _NESTED, s("slice", x, begin, end, ints(1, 1, 2))),
        # A pass that builds a new function must bring the fields of a tuple up to date too.
        (_LITERAL, "plain constants", s("concat", s("slice", x, zeros, ints(3, 2, 11), ones), x)),
        (
            _RUNTIME,
            "`strides` is `relax.minimum` of a constant and an input",
            s("slice", x, begin, end, varying),
        ),
    )
    runs = ([signed(rng, *shape), steps] for steps in (ints(1, 0, 1), ints(2, 1, 5)))
    return _case("computed bounds on three axes, beside strides that depend on an input", s, outputs, *runs)


def _shapes(rng: np.random.Generator) -> Case:
    s, rows, columns = Sketch(rng), int(rng.integers(6, 8)), int(rng.integers(9, 14))
    x, y, small = s.input("x", rows, columns), s.input("y", "n", 6), s.input("small", 3, 2)
    start, zeros, ones = s.input("start", 2, dtype="int64"), ints(0, 0), ints(1, 1)
    like = s("slice", x, zeros, s.shape(small), ones)
    half = s("relu", s("slice", x, zeros, s("floor_divide", s.shape(x), ints(1, 2)), ones))
    outputs = (
        (_SHAPES, "an `end` that is the shape of another tensor", like),
        (
            _SHAPES,
            "an `end` that is computed from the shape of an earlier slice",
            s("slice", half, ones, s("subtract", s.shape(half), ones), ones),
        ),
        (
            _RUNTIME,
            "`end` comes from a shape that holds a symbol",
            s("slice", y, zeros, s("subtract", s.shape(y), ones), ones),
        ),
        (
            _RUNTIME,
            "`begin` is a constant plus an input",
            s("slice", x, s("add", ones, start), s.shape(x), ones),
        ),
    )
    runs = (
        [signed(rng, rows, columns), signed(rng, n, 6), signed(rng, 3, 2), ints(n - 3, n)] for n in (3, 5)
    )
    return _case("bounds from static shapes, from a symbolic shape and from an input", s, outputs, *runs)


def _cases(rng: np.random.Generator) -> Iterator[Case]:
    return (make(rng) for make in (_literal, _arithmetic, _shapes))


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
    """Each output's kind, words and node, and the first tensor on the way to it whose shape is unknown."""
    graph, found = attempt.graph, []
    for (kind, words), node in zip(attempt.case.given["kinds"], _results(graph, graph.outputs), strict=False):
        sources = graph.sources(node.name)
        dynamic = (n for n in graph.nodes if n.name in sources and n.dtype and _is_unknown(n))
        found.append((kind, words, node, next(dynamic, None)))
    return found


def _still_dynamic(attempt: Attempt, kind: str, words: str, dynamic: Node) -> str:
    left = [name for other, _, _, name in _outputs(attempt) if other == kind]
    if all(left) and len(left) > 1:
        return f"that no slice of this kind became static: `{dynamic.name}` has {words}"
    return f"that `{dynamic.name}` is still dynamic: it has {words}"


def _is_sound(attempt: Attempt) -> Iterator[Finding]:
    right = evaluate(attempt.case.given, attempt.case.inputs)
    outputs = _outputs(attempt)
    is_idle = all(dynamic for kind, _, _, dynamic in outputs if kind == _LITERAL)
    for (kind, words, node, dynamic), wanted in zip(outputs, right, strict=False):
        if kind == _LITERAL and dynamic and is_idle:
            message = f"`{dynamic.name}` is still a dynamic slice, though its bounds are {words}."
            yield Finding("still-dynamic", message, advice=_ADVICE[kind])
        elif kind == _RUNTIME and not dynamic:
            yield Finding(
                "not-a-constant",
                f"`{node.name}` now has {shape_text(node.shape)}, but its bounds are known only when the "
                f"model runs: {words}.",
                advice="Whatever can't be worked out gives None, and one None keeps the call as it is.",
            )
        elif is_static(node) and node.shape != wanted.shape:
            message = (
                f"`{node.name}`, with {words}, now has {shape_text(node.shape)}; it should have "
                f"{wanted.shape}."
            )
            yield _slip_by_shapes(attempt, message)
        else:
            continue
        return


def _slip_by_shapes(attempt: Attempt, observed: str) -> Finding:
    nodes = [node for _, _, node, _ in _outputs(attempt)]
    for code, message, advice, outputs in suppositions(attempt.case):
        # TVM gives an empty slice a negative size.
        if all(
            tuple(max(int(size), 0) for size in node.shape or ()) == output.shape
            for node, output in zip(nodes, outputs, strict=False)
            if is_static(node)
        ):
            return Finding(code, f"{observed} That is its shape when {message}.", advice=advice)
    advice = "Print the bounds that you give `op.strided_slice`, and work them out by hand."
    return Finding("wrong-bounds", observed, advice=advice)


def _rewritten(attempt: Attempt) -> Iterator[Property]:
    outputs = _outputs(attempt)
    left = [words for kind, words, _, dynamic in outputs if kind == _ARITHMETIC and dynamic]
    for kind, words, _, dynamic in outputs:
        if kind != _RUNTIME:
            advice = _ONLY_NESTED if left == [_NESTED] == [words] else _ADVICE[kind]
            found = _still_dynamic(attempt, kind, words, dynamic) if dynamic else "static slices"
            yield Property(kind, dynamic is None, found, "a static slice", advice)


@explained(*ERRORS)
def _apply(answer: Answer, given: Given) -> Any:
    result = as_pass(answer, given)
    if isinstance(result, tvm.IRModule) and "main" in result:
        for stale in list(relax.analysis.free_vars(result["main"]))[:1]:
            message = (
                f"A call still reads the old `{stale.name}`, although your pass has replaced that variable."
            )
            advice = "Take every call's arguments from what `self.visit_expr_post_order(call)` returns."
            raise Wrong(Finding("stale-argument", message, advice=advice))
    return result


dynamic_to_static = exercise(
    Module(_apply, "IRModule"), cases=_cases, secret_cases=_cases, before_run=_is_sound, structure=_rewritten
)
