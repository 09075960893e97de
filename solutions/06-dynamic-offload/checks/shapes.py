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
    Value,
    WrongResult,
    cnn,
    exercise,
    flow,
    outline,
    random_weights,
    signed,
)

from .sketch import Sketch, build, case, ints, is_static, live_calls, shape_text


def _batch_cases(rng: np.random.Generator, *batches: int) -> Iterator[Case]:
    weights = random_weights(rng)
    # Without layers: their diagnoses compare sizes as numbers, and here one is a symbol.
    first, *others = (
        replace(Case.of(f"a batch of {n}", [signed(rng, n, 1, 28, 28)], cnn(weights)), layers=())
        for n in batches
    )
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


any_batch = exercise(
    Module(),
    cases=lambda rng: _batch_cases(rng, 3, 1, 4),
    secret_cases=lambda rng: _batch_cases(rng, 2, int(rng.integers(5, 9))),
    before_run=_batch_is_free,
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
    kept = "A pass returns a new module and leaves the old one as it was: hand its result on."
    for node in graph.nodes:
        if node.dtype and not is_static(node):
            yield Finding("still-symbolic", f"`{node.name}` still has {shape_text(node.shape)}.", advice=kept)
            return
        if node.kind == "input" and node.shape and node.shape[0] != batch:
            message = f"The batch was bound to {node.shape[0]}, and {batch} was asked for."
            yield Finding("fixed-batch", message, advice="Bind it to the argument `batch`.")
            return
    if operators := live_calls(graph, "op"):
        message = f"`main` still calls the operator `{operators[0].callee}`, which has no loops yet."
        yield Finding("not-lowered", message, advice=f"`LegalizeOps` turns operators into PrimFuncs. {kept}")
        return
    for node in live_calls(graph, "kernel"):
        kernel = attempt.outline.kernels.get(node.callee)
        for buffer in kernel.params if kernel else ():
            if not all(isinstance(size, int) for size in buffer.shape):
                yield Finding(
                    "bound-too-late",
                    f"`main` is static, but its PrimFunc `{node.callee}` still takes a buffer of "
                    f"{shape_text(buffer.shape)}. It was written while the batch was a symbol.",
                    advice="`BindSymbolicVars` changes only Relax functions. Think about the passes' order.",
                )
                return


bind_batch = exercise(
    Module(lambda answer, given: answer(build(given), given["batch"])),
    cases=lambda rng: _bind_cases(rng, ("n", 4), ("rows", 7)),
    secret_cases=lambda rng: _bind_cases(rng, (f"size{rng.integers(100)}", int(rng.integers(1, 12)))),
    before_run=_is_specialised,
)


def _window_cases(rng: np.random.Generator, *shapes: tuple[int, int]) -> Iterator[Case]:
    for rows, columns in shapes:
        s = Sketch(rng)
        x, bounds = s.input("x", rows, columns), [s.input(n, 2, dtype="int64") for n in ("begin", "end")]
        given = s.given(s("concat", s("slice", x, *bounds, ints(1, 1)), x))
        windows = ((1, 3), (0, columns), (2, columns - 2))
        runs = ([signed(rng, rows, columns), ints(0, low), ints(rows, high)] for low, high in windows)
        yield case(f"windows of a {rows} × {columns} table", given, *runs)


def _window_is_cast(attempt: Attempt) -> Iterator[Finding]:
    graph, rows = attempt.graph, attempt.case.inputs[0].shape[0]
    for join in (node for node in live_calls(graph, "op") if node.callee == "relax.concat"):
        where = flow.place(join, attempt.artefact.lines)
        parts = [graph.node(name) for name in join.inputs]
        if not all(part.dtype for part in parts):
            continue  # A tuple that was bound to a variable of its own.
        if unknown := next((part for part in parts if part.shape is None), None):
            yield Finding(
                "concat-unknown",
                f"The concatenation reads `{unknown.name}`, whose shape is unknown, so TVM can't write its "
                "loops.",
                where,
                "`bb.match_cast` returns a new variable with the shape that you state. Pass that one on.",
            )
        elif odd := next((part for part in parts if part.shape and part.shape[0] != rows), None):
            yield Finding(
                "concat-unproved",
                f"`{odd.name}` has {shape_text(odd.shape)}. TVM can't prove that it has the {rows} rows "
                "of `x`.",
                where,
                "State in the cast all that you know, and use a symbol only for what you don't.",
            )
        elif all(map(is_static, parts)):
            yield Finding(
                "fixed-window",
                f"The concatenation has {shape_text(join.shape)}, but the window's width differs from "
                "call to call.",
                where,
                "Cast the window's width to a new symbol.",
            )


def _window_order(attempt: Attempt) -> Iterator[Finding]:
    x, begin, end = attempt.case.inputs
    swapped = np.concatenate([x, x[:, begin[1] : end[1]]], axis=1)
    if np.array_equal(attempt.run()[0], swapped):
        yield Finding("wrong-order", "`x` comes before the window.", advice="Put the window first.")


join_window = exercise(
    Module(lambda answer, given: answer(*given["inputs"][0][1])),
    cases=lambda rng: _window_cases(rng, (3, 6), (5, 8)),
    secret_cases=lambda rng: _window_cases(rng, (int(rng.integers(2, 9)), int(rng.integers(9, 14)))),
    before_run=_window_is_cast,
    explain=_window_order,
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
    yield Case("a graph that loses nothing", (), (), s.given(s.dense(s.input("x", "n", 4), 4, 3)))


def _names(answer: Answer, given: Given) -> Any:
    names = answer(build(given)["main"])
    if not isinstance(names, list | tuple | set):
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
        return "shape-known", f"has {shape_text(node.shape)}, which counts as known, with symbols or without"
    for source in map(graph.node, node.inputs):
        if source.dtype and source.shape is None:
            return "only-inherits", f"only inherits its unknown shape from `{source.name}`"
    return "", ""


def _names_are_right(attempt: Attempt) -> Iterator[Finding]:
    graph, value = outline(build(attempt.case.given)).graphs["main"], attempt.artefact.value
    named = [str(name) for name in value] if isinstance(value, list | tuple) else []
    for name in named:
        code, reason = _verdict_on(name, graph)
        if code:
            yield Finding(code, f"Your list has `{name[:60]}`, which {reason}.")
            return
    for node in graph.calls:
        if node.name not in named and not _verdict_on(node.name, graph)[0]:
            yield Finding(
                "culprit-missed",
                f"Your list lacks `{node.name}`: `{node.callee}` gives it no shape, though every tensor "
                "that it reads has one.",
                advice="Go by the types, not by the operator, and go on to the end of the function.",
            )
            return


lost_shapes = exercise(
    Value(_names), cases=_losing_cases, secret_cases=_losing_cases, requires=_names_are_right
)
