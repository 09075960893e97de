"""Exercises on symbolic and unknown shapes: declaring, binding, casting and tracing them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Graph,
    Module,
    Node,
    Value,
    WrongResult,
    case,
    exercise,
    layers,
    outline,
)
from course_utils.model import random_weights

from .sketch import Sketch, build, first_only, ints, is_static, live_calls, shape_text, sketch_case


def _batch_case(draw: Draw, *batches: int) -> Case:
    network = layers.cnn(weights := random_weights(draw))
    runs = [case(draw.signed(n, 1, 28, 28), label=f"a batch of {n}", expected=network) for n in batches]
    return replace(runs[0], given={"weights": weights}, also=tuple(runs[1:]))


def _batch_is_free(attempt: Attempt) -> Iterator[Finding]:
    advice = 'A size that may vary is a `tirx.Var(name, "int64")`. Not even -1 will do in a type.'
    for x in attempt.graph.nodes:
        if x.kind == "input" and x.shape and isinstance(x.shape[0], int):
            message = f"`{x.name}` is declared with {shape_text(x.shape)}: its batch is a number"
            yield Finding("fixed-batch", f"{message}, so no other fits.", advice=advice)


@first_only
def _batch_is_kept(attempt: Attempt) -> Iterator[Finding]:
    """TVM trusts a reshape that it can't disprove, so a wrong one shows only when the model runs."""
    image = next(node for node in attempt.graph.nodes if node.kind == "input")
    for node in live_calls(attempt, "op"):
        if node.callee not in ("relax.reshape", "relax.flatten") or not node.shape or not image.shape:
            continue
        if image.name in attempt.graph.sources(node.name) and node.shape[0] != image.shape[0]:
            message = f"`{node.callee}` gives {shape_text(node.shape)}, whose first size is not the batch"
            advice = "Each image needs a row of its own, so the new shape starts with the input's symbol."
            yield Finding("batch-lost", f"{message}, `{image.shape[0]}`.", attempt.place(node), advice)


_NOT_FLATTENED = (
    "not-flattened",
    r"LHS \w+ has shape R\.shape\(\[([^]]*)\]\), while the RHS .*R\.shape\(\[5408, 100\]\)",
    "The first dense layer is given shape ({0}), and needs a row of 5408 features for each image.",
    "`features` gives shape (batch, 32, 13, 13). Merge its last three axes before `classify`.",
)


@exercise(
    Module(returns="IRModule"),
    secret_cases=lambda draw: [_batch_case(draw, 2, int(draw.integers(5, 9)))],
    errors=[_NOT_FLATTENED],
    before_run=_batch_is_free,
    explain=_batch_is_kept,
)
def any_batch(draw: Draw) -> Iterator[Case]:
    yield _batch_case(draw, 3, 1, 4)


def _bind_case(draw: Draw, symbol: str, batch: int) -> Case:
    s, width = Sketch(draw), int(draw.integers(3, 7))
    hidden = s("relu", s.dense(s.input("x", symbol, width), width, 6))
    given = s.given(s("reshape", hidden, (symbol, 2, 3)), batch=batch)
    label = f"a module whose symbol is `{symbol}`, and a batch of {batch}"
    return sketch_case(label, given, [draw.signed(batch, width)])


@first_only
def _is_specialised(attempt: Attempt) -> Iterator[Finding]:
    batch = attempt.case.given["batch"]
    kept = "Each pass returns a new module, and only a result that is handed on counts."
    for node in attempt.graph.nodes:
        if node.dtype and not is_static(node):
            message = f"The batch is not bound: `{node.name}` still has {shape_text(node.shape)}."
            yield Finding("still-symbolic", message, advice=kept)
        if node.kind == "input" and node.shape and node.shape[0] != batch:
            message = f"The batch was bound to {node.shape[0]}, and {batch} was asked for."
            yield Finding("fixed-batch", message, advice="Bind it to the argument `batch`.")
    for node in live_calls(attempt, "op"):
        message = f"`main` still calls the operator `{node.callee}`, which has no loops yet."
        yield Finding("not-lowered", message, advice=f"`LegalizeOps` turns operators into PrimFuncs. {kept}")
    for name, kernel in attempt.outline.kernels.items():
        for buffer in (buffer for buffer in kernel.params if not is_static(buffer)):
            yield Finding(
                "bound-too-late",
                f"`main` is static, but the PrimFunc `{name}` still takes a buffer of "
                f"{shape_text(buffer.shape)}. It was written while the batch was a symbol.",
                advice="`BindSymbolicVars` changes only Relax functions. Think about the passes' order.",
            )


_BIND_ERRORS = (
    (
        "no-such-symbol",
        r"Binding map contains keys \((\w+),?\), which did not",
        "The symbol `{0}` that you bind is not the module's own. Two symbols of one name are two objects.",
        "Take the symbol out of the type of `main`'s parameter.",
    ),
    (
        "not-a-symbol",
        r"relax\.transform\.BindSymbolicVars\(.*some key is",
        "A key of the dictionary for `BindSymbolicVars` is neither a symbol nor a symbol's name.",
        "The symbol is one entry of the parameter's `ty.shape`: the first. Print your key to compare.",
    ),
)


@exercise(
    Module(lambda answer, given: answer(build(given), given["batch"]), "IRModule"),
    secret_cases=lambda draw: [_bind_case(draw, f"size{draw.integers(100)}", int(draw.integers(1, 12)))],
    errors=_BIND_ERRORS,
    changes_first=True,
    before_run=_is_specialised,
)
def bind_batch(draw: Draw) -> Iterator[Case]:
    return (_bind_case(draw, symbol, batch) for symbol, batch in (("n", 4), ("rows", 7), ("count", 1)))


def _window_case(draw: Draw, rows: int, columns: int) -> Case:
    s = Sketch(draw)
    x, bounds = s.input("x", rows, columns), [s.input(n, 2, dtype="int64") for n in ("begin", "end")]
    given = s.given(s("concat", s("slice", x, *bounds, ints(1, 1)), x))
    windows = ((1, 3), (0, columns), (2, columns - 2), (-4, -1), (2, columns + 5))
    runs = ([draw.signed(rows, columns), ints(0, low), ints(rows, high)] for low, high in windows)
    return sketch_case(f"windows of a {rows} × {columns} table", given, *runs)


def _why_unjoined(join: Node, parts: list[Node], where: str) -> Finding:
    if unknown := next((part.name for part in parts if part.shape is None), None):
        return Finding(
            "concat-unknown",
            f"The concatenation reads `{unknown}`, whose shape is unknown, so TVM can't write its loops.",
            where,
            "`bb.match_cast` returns a new variable with the shape that you state, and leaves the old one "
            "as it was. Only the new one can be joined.",
        )
    shapes, axis = [part.shape for part in parts], join.attrs.get("axis", "0")
    joins = f"The concatenation joins {' and '.join(map(shape_text, shapes))} along axis {axis}"
    differing = [number for number, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]
    if len(differing) == 1 and axis == "0":
        message = f"{joins}, one above the other. They differ along axis {differing[0]}."
        return Finding("concat-axis", message, where, _SIDE_BY_SIDE)
    message = f"{joins}. TVM can't prove that their other sizes agree."
    advice = "In the cast, a size that you know is a number, and only one that you don't is a symbol."
    return Finding("concat-unproved", message, where, f"{advice} Rows come first.")


@first_only
def _window_is_cast(attempt: Attempt) -> Iterator[Finding]:
    """Finds only what is sure to fail, since a right answer may join its parts in any layout."""
    graph, calls = attempt.graph, live_calls(attempt, "op")
    for join in (call for call in calls if call.callee == "relax.concat"):
        parts = [graph.node(name) for name in join.inputs]
        if not parts[0].dtype:  # It is a tuple that was bound to a variable of its own.
            parts = [graph.node(name) for name in parts[0].inputs]
        if join.shape is None or any(part.dtype and part.shape is None for part in parts):
            yield _why_unjoined(join, parts, attempt.place(join))
    for result in filter(is_static, map(graph.node, graph.outputs[:1])):
        shape, advice = shape_text(result.shape), "The window is not part of the result at all."
        if any(call.callee == "relax.dynamic_strided_slice" for call in calls):
            advice = "A number in a cast is a promise, even -1. A size that varies needs a new symbol."
        message = f"The result always has {shape}, but the window's width differs from call to call."
        yield Finding("fixed-window", message, attempt.place(result), advice)


def _joined(x: Any, begin: Any, end: Any, parts: Any = lambda window, x: [window, x], **_: Any) -> Any:
    return torch.cat(parts(x[:, begin[1] : end[1]], x), 1)


_SIDE_BY_SIDE = "Side by side means along the columns: give `op.concat` that `axis`."
_CAST = "`bb.match_cast(value, type)` takes a `relax.TensorType` with two sizes, and float32."
_JOIN_ERRORS = (
    (
        "cast-rows",
        r"Concat expects.*dimension 0 is (?:T\.int64\()?(-?\d+)\)? and (?:T\.int64\()?(-?\d+)",
        "The two parts are declared with {0} and {1} rows, so they can't stand side by side.",
        "The window has as many rows as `x`, and that number is the argument `rows`.",
    ),
    (
        "concat-axis",
        r"Concat expects.*dimension 1 is",
        "The concatenation puts its parts one above the other, and their widths differ.",
        _SIDE_BY_SIDE,
    ),
    (
        "cast-type",
        r"impossible to match cast.*given type: R\.Tensor\((.*)\)",
        "The window, a float32 tensor with two axes, can never have the type of this cast: {0}.",
        _CAST,
    ),
    (
        "cast-type",
        r"argument #2 when calling: `relax\.BlockBuilderEmitMatchCast",
        "This cast has no type.",
        _CAST,
    ),
    (
        "size-from-tensor",
        r"relax\.ShapeExpr\(.*got `Array\[index \d+: ir\.(?:Call|TupleGetItem)",
        "A size in this type is computed from a tensor's values, which a type can't read.",
        "You need not work the width out: a symbol that is new in a cast takes the size that turns up.",
    ),
    (
        "reshape-unknown",
        r"Reshape expects the input tensor to have known shape",
        "`reshape` can't work out a -1, since the window's shape is unknown.",
        "State what you know of the shape with `bb.match_cast`.",
    ),
    (
        "concat-list",
        r"concat\(\) got multiple values",
        "`op.concat` was given its parts one by one.",
        "It takes them as one list, and then the axis.",
    ),
)


@exercise(
    Module(lambda answer, given: answer(*given["inputs"][0][1]), "IRModule"),
    secret_cases=lambda draw: [_window_case(draw, int(draw.integers(2, 9)), int(draw.integers(9, 14)))],
    steps=_joined,
    errors=_JOIN_ERRORS,
    before_run=_window_is_cast,
)
def join_window(draw: Draw) -> Iterator[Case]:
    yield _window_case(draw, 3, 6)
    yield _window_case(draw, 5, 8)


_ORDER = "Put the window first, and then the whole of `x`."
slip = join_window.mistakes("wrong-order", _ORDER)
slip("`x` comes before the window.", parts=lambda window, x: [x, window])
slip = join_window.mistakes("part-missing", _ORDER)
slip("The result is the window alone, without `x`.", parts=lambda window, x: [window])
slip("The window is joined to itself, not to `x`.", parts=lambda window, x: [window, window])


def _names(answer: Answer, given: Given) -> list[str]:
    names = answer(build(given)["main"])
    if others := [name for name in names if not isinstance(name, str)]:
        raise WrongResult(others[0], "only strings in its list, such as a variable's `.name`")
    return [str(name) for name in names]


def _verdict_on(name: str, graph: Graph) -> tuple[str, str]:
    """Gives a code and the reason why no shape is lost at this variable, or empty strings if one is."""
    node = next((node for node in graph.nodes if node.name == name), None)
    if node is None or not node.dtype:
        return "not-a-tensor", "is not a tensor of this function"
    if node.shape is not None:
        how = "with symbols or without" if node.shape else "though an empty shape is false in an `if`"
        return "shape-known", f"has {shape_text(node.shape)}, which counts as known, {how}"
    tensors = [source for source in map(graph.node, node.inputs) if source.dtype]
    for source in tensors:
        if source.shape is None:
            kind = "the parameter " * (source.kind == "input")
            reason = f"only inherits its unknown shape from {kind}`{source.name}`"
            if any(other.shape is not None for other in tensors):
                reason += ". It also reads a tensor of known shape, but one of unknown shape is enough"
            return "only-inherits", reason
    return "", ""


@first_only
def _names_are_right(attempt: Attempt) -> Iterator[Finding]:
    given, value = attempt.case.given, attempt.artefact.value
    graph = outline(build(given)).graph
    named = [str(name) for name in value] if isinstance(value, list | tuple) else []
    for name in named:
        code, reason = _verdict_on(name, graph)
        if code:
            advice = "Leave a variable out if any of the tensors that it reads has an unknown shape."
            message = f"Your list has `{name[:60]}`, which {reason}."
            yield Finding(code, message, advice=advice if code == "only-inherits" else "")
        if named.count(name) > 1:
            advice = "Decide once for a binding, from all that it reads."
            yield Finding("listed-twice", f"Your list has `{name}` {named.count(name)} times.", advice=advice)
    steps = [name for name, *_ in given["steps"]]
    advice = "Every binding of every block counts, whatever its operator. Unknown means `ty.shape is None`."
    for node in (graph.node(name) for name in steps if name not in named and not _verdict_on(name, graph)[0]):
        reason = "it has no shape, and what it reads is a tuple, not a tensor of unknown shape"
        if node.is_call:
            reason = f"`{node.callee}` gives it no shape, though every tensor that it reads has one"
            if (source := graph.node(node.inputs[0])).shape and not is_static(source):
                reason += f" (`{source.name}` has a symbol in its shape, which counts as known)"
        if outside := given.get("outside"):
            block = "second" if node.name in steps[-outside:] else "first"
            reason += f". It stands in the {block} of two blocks"
        elif node.name in given["outputs"]:
            reason += ". It is an output of its block, so it is a `Var` and not a `DataflowVar`"
        yield Finding("culprit-missed", f"Your list lacks `{node.name}`: {reason}.", advice=advice)


_TRACING_ERRORS = (
    (
        "not-a-tensor",
        r"'(\w+Type)' object has no attribute 'shape'",
        "This variable is no tensor: its type is a `{0}`, which has no `shape`.",
        "Ask `isinstance(variable.ty, relax.TensorType)` before you look at a shape.",
    ),
    (
        "not-a-module",
        r"Cannot automatically inference the type\. value=main",
        "The argument is the function `main` itself, not a module.",
        "Start from `function.body`.",
    ),
)


@exercise(
    Value(_names),
    secret_cases=lambda draw: lost_shapes.cases(draw),
    errors=_TRACING_ERRORS,
    returns=(list, "a list of names"),
    requires=_names_are_right,
)
def lost_shapes(draw: Draw) -> Iterator[Case]:
    def begin() -> tuple[Sketch, str, tuple[Any, ...]]:
        s = Sketch(draw)
        x, bounds = s.input("x", "n", 8), (ints(0, 0), s.input("end", 2, dtype="int64"), ints(1, 1))
        for _ in range(draw.integers(3)):  # So that the culprits' names differ between draws.
            x = s("match_cast", s("slice", x, *bounds), ("n", 8))
        return s, s("relu", x), bounds

    s, x, bounds = begin()
    yield case(label="a chain", **s.given(s("tanh", s("relu", s("slice", x, *bounds)))))
    s, x, bounds = begin()
    twice = s("slice", s("slice", x, *bounds), *bounds)
    outputs = s("concat", x, twice), s("relu", s("unique", x)), s.shape(x)
    yield case(label="a graph with branches", **s.given(*outputs))
    s, x, bounds = begin()
    cast = s("match_cast", s("slice", x, *bounds), ("height", "width"))
    yield case(label="a graph with a cast", **s.given(s("relu", s("concat", cast, x))))
    s = Sketch(draw)
    total = s("sum", s.dense(s.input("x", "n", 4), 4, 3))
    yield case(label="a graph that loses nothing, and ends in a scalar", **s.given(total))
    s, x, bounds = begin()
    outputs = s("tanh", s("relu", s.unknown("p", 2))), s("slice", x, *bounds)
    yield case(label="a parameter of unknown shape", **s.given(*outputs))
    s, x, bounds = begin()
    yield case(label="a tensor that is taken from a tuple", **s.given(s("relu", s("first", s("counted", x)))))
    s, x, bounds = begin()
    outputs = s("unique", x), s("relu", s("slice", "x", *bounds))
    yield case(label="a function of two blocks", **s.given(*outputs, outside=2))
