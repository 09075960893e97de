"""Exercises on symbolic and unknown shapes: declaring, binding, casting and tracing them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Graph,
    Module,
    Node,
    Value,
    WrongResult,
    cnn,
    exercise,
    explained,
    flow,
    outline,
    random_weights,
    signed,
)

from .sketch import Sketch, as_pass, build, case, ints, is_static, live_calls, shape_text


def _batch_cases(rng: np.random.Generator, *batches: int) -> Iterator[Case]:
    weights = random_weights(rng)
    first, *others = (Case.of(f"a batch of {n}", [signed(rng, n, 1, 28, 28)], cnn(weights)) for n in batches)
    yield replace(first, given={"weights": weights}, also=tuple(others))


def _batch_is_free(attempt: Attempt) -> Iterator[Finding]:
    for x in attempt.graph.nodes:
        if x.kind == "input" and x.shape and isinstance(x.shape[0], int):
            yield Finding(
                "fixed-batch",
                f"`{x.name}` is declared with {shape_text(x.shape)}: its batch is a number, so no "
                "other fits.",
                advice='A size that may vary is a `tirx.Var(name, "int64")`. Not even -1 will do in a type.',
            )


def _batch_is_kept(attempt: Attempt) -> Iterator[Finding]:
    """TVM trusts a reshape that it can't disprove, so a wrong one shows only when the model runs."""
    graph = attempt.graph
    image = next(node for node in graph.nodes if node.kind == "input")
    for node in live_calls(graph, "op"):
        if node.callee not in ("relax.reshape", "relax.flatten") or not node.shape or not image.shape:
            continue
        if image.name in graph.sources(node.name) and node.shape[:1] != image.shape[:1]:
            yield Finding(
                "batch-lost",
                f"`{node.callee}` gives {shape_text(node.shape)}, whose first size is not the batch, "
                f"`{image.shape[0]}`.",
                flow.place(node, attempt.artefact.lines),
                "Each image needs a row of its own, so the new shape starts with the input's symbol.",
            )
            return


@explained(
    (
        "not-flattened",
        r"LHS \w+ has shape R\.shape\(\[([^]]*)\]\), while the RHS .*R\.shape\(\[5408, 100\]\)",
        "The first dense layer is given shape ({0}), and needs a row of 5408 features for each image.",
        "`features` gives shape (batch, 32, 13, 13). Merge its last three axes before `classify`.",
    )
)
def _with_weights(answer: Answer, given: Given) -> Any:
    return answer(given["weights"])


any_batch = exercise(
    Module(_with_weights, "IRModule"),
    cases=lambda rng: _batch_cases(rng, 3, 1, 4),
    secret_cases=lambda rng: _batch_cases(rng, 2, int(rng.integers(5, 9))),
    before_run=_batch_is_free,
    explain=_batch_is_kept,
)


def _bind_cases(rng: np.random.Generator, *batches: tuple[str, int]) -> Iterator[Case]:
    for symbol, batch in batches:
        s, width = Sketch(rng), int(rng.integers(3, 7))
        hidden = s("relu", s.dense(s.input("x", symbol, width), width, 6))
        given = s.given(s("reshape", hidden, (symbol, 2, 3)), batch=batch)
        label = f"a module whose symbol is `{symbol}`, and a batch of {batch}"
        yield case(label, given, [signed(rng, batch, width)])


def _is_specialised(attempt: Attempt) -> Iterator[Finding]:
    graph, batch = attempt.graph, attempt.case.given["batch"]
    kept = "Each pass returns a new module, and only a result that is handed on counts."
    for node in graph.nodes:
        if node.dtype and not is_static(node):
            message = f"The batch is not bound: `{node.name}` still has {shape_text(node.shape)}."
            yield Finding("still-symbolic", message, advice=kept)
            return
        if node.kind == "input" and node.shape and node.shape[0] != batch:
            message = f"The batch was bound to {node.shape[0]}, and {batch} was asked for."
            yield Finding("fixed-batch", message, advice="Bind it to the argument `batch`.")
            return
    if operators := live_calls(graph, "op"):
        message = f"`main` still calls the operator `{operators[0].callee}`, which has no loops yet."
        yield Finding("not-lowered", message, advice=f"`LegalizeOps` turns operators into PrimFuncs. {kept}")
        return
    for name, kernel in attempt.outline.kernels.items():
        for buffer in kernel.params:
            if not all(isinstance(size, int) for size in buffer.shape):
                yield Finding(
                    "bound-too-late",
                    f"`main` is static, but the PrimFunc `{name}` still takes a buffer of "
                    f"{shape_text(buffer.shape)}. It was written while the batch was a symbol.",
                    advice="`BindSymbolicVars` changes only Relax functions. Think about the passes' order.",
                )
                return


@explained(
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
def _with_batch(answer: Answer, given: Given) -> Any:
    return as_pass(answer, given, given["batch"])


bind_batch = exercise(
    Module(_with_batch, "IRModule"),
    cases=lambda rng: _bind_cases(rng, ("n", 4), ("rows", 7), ("count", 1)),
    secret_cases=lambda rng: _bind_cases(rng, (f"size{rng.integers(100)}", int(rng.integers(1, 12)))),
    before_run=_is_specialised,
)


def _window_cases(rng: np.random.Generator, *shapes: tuple[int, int]) -> Iterator[Case]:
    for rows, columns in shapes:
        s = Sketch(rng)
        x, bounds = s.input("x", rows, columns), [s.input(n, 2, dtype="int64") for n in ("begin", "end")]
        given = s.given(s("concat", s("slice", x, *bounds, ints(1, 1)), x))
        windows = ((1, 3), (0, columns), (2, columns - 2), (-4, -1), (2, columns + 5))
        runs = ([signed(rng, rows, columns), ints(0, low), ints(rows, high)] for low, high in windows)
        yield case(f"windows of a {rows} × {columns} table", given, *runs)


def _why_unjoined(join: Node, parts: list[Node]) -> tuple[str, str, str]:
    if unknown := next((part for part in parts if part.shape is None), None):
        return (
            "concat-unknown",
            f"The concatenation reads `{unknown.name}`, whose shape is unknown, so TVM can't write "
            "its loops.",
            "`bb.match_cast` returns a new variable with the shape that you state, and leaves the old one "
            "as it was. Only the new one can be joined.",
        )
    shapes, axis = [part.shape or () for part in parts], join.attrs.get("axis", "0")
    joins = f"The concatenation joins {' and '.join(map(shape_text, shapes))} along axis {axis}"
    differing = [number for number, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]
    if len(differing) == 1 and axis == "0":
        message = f"{joins}, one above the other. They differ along axis {differing[0]}."
        return "concat-axis", message, "Side by side means along the columns: give `op.concat` that `axis`."
    return (
        "concat-unproved",
        f"{joins}. TVM can't prove that their other sizes agree.",
        "In the cast, a size that you know is a number, and only one that you don't is a symbol. Rows come "
        "first.",
    )


def _window_is_cast(attempt: Attempt) -> Iterator[Finding]:
    """Only what is sure to fail: a right answer may join its parts in any layout."""
    graph = attempt.graph
    for join in live_calls(graph, "op"):
        if join.callee != "relax.concat":
            continue
        parts = [graph.node(name) for name in join.inputs]
        if not parts[0].dtype:  # A tuple that was bound to a variable of its own.
            parts = [graph.node(name) for name in parts[0].inputs]
        if join.shape is None or any(part.dtype and part.shape is None for part in parts):
            code, message, advice = _why_unjoined(join, parts)
            yield Finding(code, message, flow.place(join, attempt.artefact.lines), advice)
            return
    for result in map(graph.node, graph.outputs[:1]):
        if is_static(result):
            is_read = any(node.callee == "relax.dynamic_strided_slice" for node in live_calls(graph, "op"))
            yield Finding(
                "fixed-window",
                f"The result always has {shape_text(result.shape)}, but the window's width differs from "
                "call to call.",
                flow.place(result, attempt.artefact.lines),
                "A number in a cast is a promise, even -1. A size that varies needs a new symbol."
                if is_read
                else "The window is not part of the result at all.",
            )


def _window_parts(attempt: Attempt) -> Iterator[Finding]:
    x, begin, end = attempt.case.inputs
    window, found = x[:, begin[1] : end[1]], attempt.run()[0]
    for code, message, parts in (
        ("wrong-order", "`x` comes before the window.", [x, window]),
        ("part-missing", "The result is the window alone, without `x`.", [window]),
        ("part-missing", "The window is joined to itself, not to `x`.", [window, window]),
    ):
        if np.array_equal(found, np.concatenate(parts, axis=1)):
            yield Finding(code, message, advice="Put the window first, and then the whole of `x`.")


_CAST = "`bb.match_cast(value, type)` takes a `relax.TensorType` with two sizes, and float32."


@explained(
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
        "Side by side means along the columns: give `op.concat` that `axis`.",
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
def _with_sizes(answer: Answer, given: Given) -> Any:
    return answer(*given["inputs"][0][1])


join_window = exercise(
    Module(_with_sizes, "IRModule"),
    cases=lambda rng: _window_cases(rng, (3, 6), (5, 8)),
    secret_cases=lambda rng: _window_cases(rng, (int(rng.integers(2, 9)), int(rng.integers(9, 14)))),
    before_run=_window_is_cast,
    explain=_window_parts,
)


def _losing_cases(rng: np.random.Generator) -> Iterator[Case]:
    def begin() -> tuple[Sketch, str, tuple[Any, ...]]:
        s = Sketch(rng)
        x, bounds = s.input("x", "n", 8), (ints(0, 0), s.input("end", 2, dtype="int64"), ints(1, 1))
        for _ in range(rng.integers(3)):  # So that the culprits' names differ between draws.
            x = s("match_cast", s("slice", x, *bounds), ("n", 8))
        return s, s("relu", x), bounds

    s, x, bounds = begin()
    yield Case("a chain", (), (), s.given(s("tanh", s("relu", s("slice", x, *bounds)))))
    s, x, bounds = begin()
    twice = s("slice", s("slice", x, *bounds), *bounds)
    outputs = s("concat", x, twice), s("relu", s("unique", x)), s.shape(x)
    yield Case("a graph with branches", (), (), s.given(*outputs))
    s, x, bounds = begin()
    cast = s("match_cast", s("slice", x, *bounds), ("height", "width"))
    yield Case("a graph with a cast", (), (), s.given(s("relu", s("concat", cast, x))))
    s = Sketch(rng)
    total = s("sum", s.dense(s.input("x", "n", 4), 4, 3))
    yield Case("a graph that loses nothing, and ends in a scalar", (), (), s.given(total))
    s, x, bounds = begin()
    outputs = s("tanh", s("relu", s.unknown("p", 2))), s("slice", x, *bounds)
    yield Case("a parameter of unknown shape", (), (), s.given(*outputs))
    s, x, bounds = begin()
    yield Case("a tensor that is taken from a tuple", (), (), s.given(s("relu", s("first", s("counted", x)))))
    s, x, bounds = begin()
    outputs = s("unique", x), s("relu", s("slice", "x", *bounds))
    yield Case("a function of two blocks", (), (), s.given(*outputs, outside=2))


@explained(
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
def _names(answer: Answer, given: Given) -> Any:
    names = answer(build(given)["main"])
    if not isinstance(names, list):
        raise WrongResult(names, "a list of names")
    for name in names:
        if not isinstance(name, str):
            raise WrongResult(name, "only strings in its list, such as a variable's `.name`")
    return [str(name) for name in names]


def _verdict_on(name: str, graph: Graph) -> tuple[str, str]:
    """Why this variable is not where a shape is lost, or empty strings if it is."""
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


def _names_are_right(attempt: Attempt) -> Iterator[Finding]:
    graph, value = outline(build(attempt.case.given)).graphs["main"], attempt.artefact.value
    named = [str(name) for name in value] if isinstance(value, list | tuple) else []
    for name in named:
        code, reason = _verdict_on(name, graph)
        if code:
            advice = "Leave a variable out if any of the tensors that it reads has an unknown shape."
            message = f"Your list has `{name[:60]}`, which {reason}."
            yield Finding(code, message, advice=advice if code == "only-inherits" else "")
            return
        if named.count(name) > 1:
            message = f"Your list has `{name}` {named.count(name)} times."
            yield Finding(
                "listed-twice", message, advice="Decide once for a binding, from all that it reads."
            )
            return
    steps = [name for name, *_ in attempt.case.given["steps"]]
    for node in map(graph.node, steps):
        if node.name in named or _verdict_on(node.name, graph)[0]:
            continue
        if not node.is_call:
            reason = "it has no shape, and what it reads is a tuple, not a tensor of unknown shape"
        else:
            reason = f"`{node.callee}` gives it no shape, though every tensor that it reads has one"
            for source in (graph.node(name) for name in node.inputs[:1]):
                if source.shape and not is_static(source):
                    reason += f" (`{source.name}` has a symbol in its shape, which counts as known)"
        if outside := attempt.case.given.get("outside"):
            reason += (
                f". It stands in the {'second' if node.name in steps[-outside:] else 'first'} of two blocks"
            )
        elif node.name in attempt.case.given["outputs"]:
            reason += ". It is an output of its block, so it is a `Var` and not a `DataflowVar`"
        advice = (
            "Every binding of every block counts, whatever its operator. Unknown means `ty.shape is None`."
        )
        yield Finding("culprit-missed", f"Your list lacks `{node.name}`: {reason}.", advice=advice)
        return


lost_shapes = exercise(
    Value(_names), cases=_losing_cases, secret_cases=_losing_cases, requires=_names_are_right
)
