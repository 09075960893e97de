"""07-layout-int8: two rules that make a convolution legal for a dot-product instruction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
    Given,
    Graph,
    Mistake,
    Module,
    Node,
    Property,
    as_torch,
    exercise,
    first_match,
    sizes,
)

from ..helpers.programs import CONV, apply_rule, module_of

Sides = tuple[int, int, int, int]  #: Top, left, bottom and right, as Relax orders a convolution's padding.


def full_range(rng: np.random.Generator, dtype: str, *shape: int) -> np.ndarray:
    """Random bytes, of which about a quarter are the lowest or the highest, where saturation shows."""
    limits = np.iinfo(dtype)
    return rng.integers(limits.min - 40, limits.max + 41, shape).clip(limits.min, limits.max).astype(dtype)


def products(graph: Graph) -> list[Node]:
    """The convolutions and matrix products that reach the output."""
    return [
        node for node in graph.calls if node.callee in (CONV, "relax.matmul") and node.name in graph.live()
    ]


def operand_types(graph: Graph, node: Node) -> list[str]:
    return [graph.node(name).dtype for name in node.inputs]


def narrow_accumulators(graph: Graph) -> Iterator[Finding]:
    narrow = [node for node in products(graph) if node.dtype in ("int8", "uint8", "int16", "uint16")]
    for node in narrow[:1]:
        message = f"`{node.callee}` accumulates in {node.dtype}, which is too narrow: its sums wrap round."
        advice = 'Give it `out_dtype="int32"`. Widening its result afterwards is too late.'
        yield Finding("narrow-accumulator", message, advice=advice)


def _conv(x: torch.Tensor, weight: torch.Tensor, given: Given, border: int = 0) -> torch.Tensor:
    top, left, bottom, right = given["padding"]
    return F.conv2d(
        F.pad(x, (left, right, top, bottom), value=border), weight, stride=tuple(given["strides"])
    )


def _case(
    rng: np.random.Generator,
    dtype: str,
    shape: tuple[int, ...],
    filters: int,
    padding: Sides = (0, 0, 0, 0),
    strides: tuple[int, int] = (1, 1),
) -> Case:
    inputs = (full_range(rng, dtype, *shape), full_range(rng, "int8", filters, shape[1], 3, 2))
    given = {"specs": [(a.shape, a.dtype.name) for a in inputs], "padding": padding, "strides": strides}
    expected = _conv(as_torch(inputs[0]), as_torch(inputs[1]), given).int().numpy()
    label = f"{shape[1]} channels and {filters} filters"
    label += f", padding {padding}" * any(padding) + f", strides {strides}" * (strides != (1, 1))
    return Case(label, inputs, (expected,), given)


def _as_pass(answer: Answer, given: Given) -> Any:
    def conv(x: Any, weight: Any) -> Any:
        return relax.op.nn.conv2d(
            x, weight, tuple(given["strides"]), tuple(given["padding"]), out_dtype="int32"
        )

    return apply_rule(module_of(conv, *(np.empty(*spec) for spec in given["specs"])), CONV, answer)


def _causes(attempt: Attempt, *mistakes: Mistake) -> Iterator[Finding]:
    """The first mistake that gives exactly the answer's output, or that every rule can make."""
    given, found = attempt.case.given, attempt.outputs[0]
    top, left, bottom, right = given["padding"]

    def with_(**changes: Any) -> Any:
        return lambda x, w: _conv(x, w, given | changes)

    keep = "The new convolution takes its strides from `call.attrs`, and the image is padded exactly once."
    order = "`conv2d` lists top, left, bottom, right. `pad` lists before and after, axis by axis."
    general = (
        Mistake("strides-lost", "The strides are lost", with_(strides=(1, 1)), keep),
        Mistake("padding-lost", "The padding is lost", with_(padding=(0, 0, 0, 0)), keep),
        Mistake(
            "padding-order",
            "The padding's sides are mixed up",
            with_(padding=(top, bottom, left, right)),
            order,
        ),
    )
    if narrow := list(narrow_accumulators(attempt.graph)):
        yield from narrow
        return

    def fits(supposed: np.ndarray) -> bool:
        return np.array_equal(supposed, found) and not np.array_equal(supposed, attempt.case.expected[0])

    if mistake := first_match((*mistakes, *general), attempt.case.inputs, fits):
        yield Finding(mistake.code, f"{mistake.message}.", advice=mistake.advice)
        return
    twice = with_(padding=[2 * side for side in given["padding"]])(*map(as_torch, attempt.case.inputs))
    if any(given["padding"]) and found.shape == twice.shape:
        yield Finding("padding-twice", "The image is padded twice, by you and by `conv2d`.", advice=keep)


def _shift_causes(attempt: Attempt) -> Iterator[Finding]:
    given = attempt.case.given

    def shifted(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return _conv(x + 128, w, given, border=128)

    def total(w: torch.Tensor) -> torch.Tensor:
        return w.sum((1, 2, 3)).view(-1, 1, 1)

    less = "Subtract 128 times the sum of each filter's own weights from that filter's output channel."
    wide = "Convert the weights to int32 before you sum them, and multiply in int32 too."
    return _causes(
        attempt,
        Mistake(
            "zero-border",
            "The border is spoilt: the shifted image is padded with 0, which now stands for -128",
            lambda x, w: _conv(x, w, given, border=-128),
            "Pad the shifted image with 128 yourself, and give the convolution no padding.",
        ),
        Mistake("no-compensation", "The compensation for the shift is missing", shifted, less),
        Mistake(
            "compensation-sign",
            "The compensation is added instead of subtracted",
            lambda x, w: shifted(x, w) + 128 * total(w),
            less,
        ),
        Mistake(
            "compensation-factor",
            "The compensation lacks its factor of 128",
            lambda x, w: shifted(x, w) - total(w),
            less,
        ),
        Mistake(
            "compensation-axes",
            "The compensation sums the weights of all filters together",
            lambda x, w: shifted(x, w) - 128 * w.sum(),
            less,
        ),
        Mistake(
            "narrow-accumulator",
            "The compensation's sum is accumulated in int8, which is too narrow: it wraps round",
            lambda x, w: shifted(x, w) - 128 * total(w).to(torch.int8).long(),
            wide,
        ),
        Mistake(
            "narrow-accumulator",
            "The compensation is worked out in int16, which is too narrow: it wraps round",
            lambda x, w: shifted(x, w) - (128 * total(w)).to(torch.int16),
            wide,
        ),
        *(
            Mistake(
                "cast-without-shift",
                "The image is converted to uint8 without being shifted, so -1 becomes 255",
                lambda x, w, factor=factor: _conv(x % 256, w, given) - factor * total(w),
                "Add 128 in a type that has room for the result, and then convert.",
            )
            for factor in (128, 0)
        ),
    )


def _hardware_convs(attempt: Attempt) -> Iterator[Finding]:
    graph = attempt.graph
    image = next(node.name for node in graph.nodes if node.kind == "input")
    advice = "Build the result from Relax's operators, round an `op.nn.conv2d` of uint8 by int8."
    if not any(node.callee == CONV and image in graph.sources(node.name) for node in products(graph)):
        yield Finding("no-convolution", "No `conv2d` of the image reaches the output.", advice=advice)
    for node in products(graph):
        if image in graph.sources(node.name) and (types := operand_types(graph, node)) != ["uint8", "int8"]:
            message = f"The numbers are right, but `{node.callee}` multiplies {' by '.join(types)}."
            yield Finding("illegal-types", f"{message} The hardware has only uint8 by int8.", advice=advice)


def _unsigned_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _case(rng, "int8", (2, 5, 6, 8), 4)
    yield _case(rng, "int8", (2, 5, 6, 8), 4, (1, 1, 1, 1))
    yield _case(rng, "int8", (2, 64, 7, 9), 3, (2, 0, 1, 3), (2, 1))


unsigned_conv = exercise(
    Module(_as_pass),
    cases=_unsigned_cases,
    secret_cases=lambda rng: [_case(rng, "int8", (3, *sizes(rng, 3, least=5)), 7, (1, 2, 0, 1), (1, 2))],
    explain=_shift_causes,
    requires=_hardware_convs,
)


def _alignment_causes(attempt: Attempt) -> Iterator[Finding]:
    found, wanted = attempt.outputs[0], attempt.case.expected[0]
    if found.ndim == 4 and found.shape[1] > wanted.shape[1]:
        message = (
            f"The result still has the padded filters' channels: {found.shape[1]}, not {wanted.shape[1]}."
        )
        yield Finding("padding-kept", message, advice="Cut them off with `op.strided_slice`.")
        return
    filters = wanted.shape[1]
    yield from _causes(
        attempt,
        Mistake(
            "padding-side",
            "The new filters stand before the real ones, and the slice keeps them",
            lambda x, w: _conv(
                x, F.pad(w, (0, 0, 0, 0, 0, 0, -filters % 16, 0))[:filters], attempt.case.given
            ),
            "`pad` takes two numbers for each axis: how many before, and how many after.",
        ),
    )


def _sizes(attempt: Attempt) -> Iterator[tuple[str, int, int, int]]:
    """For each convolution's filters and channels: their name, count, needed multiple and first count."""
    graph, before = attempt.graph, attempt.case.inputs[1].shape
    for node in products(graph):
        shape = graph.node(node.inputs[-1]).shape or ()
        for name, count, multiple, first in zip(
            ("filters", "input channels"), shape, (16, 4), before, strict=False
        ):
            yield name, count if isinstance(count, int) else -1, multiple, first


def _aligned(attempt: Attempt) -> Iterator[Finding]:
    yield from _hardware_convs(attempt)
    for name, count, multiple, _ in _sizes(attempt):
        if count % multiple:
            message = f"The convolution has {count} {name}, which is no multiple of {multiple}."
            yield Finding("not-aligned", message, advice=f"`-count % {multiple}` is how many are missing.")


def _no_waste(attempt: Attempt) -> Iterator[Property]:
    for name, count, multiple, first in _sizes(attempt):
        least = first + -first % multiple
        advice = f"A count that is a multiple of {multiple} already needs no padding."
        yield Property(f"Padded {name}", count == least, f"{first} became {count}", str(least), advice)
    yield Property("Legal sizes", True, "multiples of 4 and 16", "multiples of 4 and 16", weight=2)


def _aligned_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield _case(rng, "uint8", (2, 3, 6, 8), 10)
    yield _case(rng, "uint8", (2, 9, 7, 8), 20, (2, 0, 1, 3), (2, 1))
    yield _case(rng, "uint8", (1, 8, 5, 6), 16)


aligned_conv = exercise(
    Module(_as_pass),
    cases=_aligned_cases,
    secret_cases=lambda rng: [_case(rng, "uint8", (3, *sizes(rng, 3, least=5)), 33, (1, 2, 0, 1), (1, 2))],
    explain=_alignment_causes,
    requires=_aligned,
    structure=_no_waste,
)
