"""00-tensor-programs: six programs that the student writes in TVMScript, and two first schedules."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Finding,
    Layer,
    Mistake,
    Module,
    Property,
    block,
    blocks,
    case,
    exercise,
    layers,
    loop,
    nest,
    target,
    towards,
)

from .helpers import BATCH, COLUMNS, ROWS, TERMS, add, bmm_relu


def _explain(attempt: Attempt) -> Iterator[Finding]:
    kernel, lines = attempt.kernel, attempt.artefact.lines
    return islice(chain(blocks.wrong_kinds(kernel, lines), blocks.lost_terms(kernel, lines)), 1)


def _structure(attempt: Attempt) -> Iterator[Property]:
    kernel = attempt.kernel
    loose = blocks.outside_blocks(kernel)
    yield Property(
        "Blocks",
        not loose,
        f"`{loose[0]}` written outside any block with axes" if loose else "every store is in a block",
        "every store in a block",
        "Only a block can be scheduled. Open one with `T.sblock`, and declare its axes.",
    )
    # The program reduces if one of its sizes is not an axis of its output.
    reduces = len(attempt.case.given) > attempt.case.expected[0].ndim
    wrong = next(blocks.wrong_kinds(kernel, {}), None)
    kinds = [axis.kind for placed in kernel.blocks() for axis in placed.block.axes]
    found = f"{kinds.count('spatial')} spatial, {kinds.count('reduce')} reduction"
    wanted = "spatial axes for the output's indices" + ", and reduction axes for the rest" * reduces
    advice = (
        f"{wrong.message} {wrong.advice}" if wrong else "Give the block an axis for each loop, outside it."
    )
    is_right = not wrong and "spatial" in kinds and (not reduces or "reduce" in kinds)
    yield Property("Axis kinds", is_right, found, wanted, advice)


#: The options that the six programs share. Each answer takes sizes, and returns a PrimFunc.
_script = partial(
    exercise,
    Module(returns="PrimFunc"),
    requires=lambda attempt: islice(blocks.wrong_extents(attempt.kernel, attempt.artefact.lines), 1),
    structure=_structure,
    explain=_explain,
)


def _case(draw: Draw, layer: Layer, shapes: str, **sizes: int) -> Case:
    """`shapes` spells each input's shape with the names of `sizes`, as in "m k, k n"."""
    inputs = [draw.signed(*(sizes[name] for name in shape.split())) for shape in shapes.split(",")]
    # Some rows lie wholly below 0 and some wholly above, so that a wrong starting value shows.
    inputs[0][0], inputs[0][-1] = -np.abs(inputs[0][0]) - 2, np.abs(inputs[0][-1])
    label = ", ".join(f"{name}={size}" for name, size in sizes.items())
    return case(*inputs, label=label, expected=[layer], **sizes)


def _larger(layer: Layer, shapes: str, **sizes: int) -> Callable[[Draw], list[Case]]:
    """Grading adds a case in which each of these sizes has grown by a secret amount."""
    return lambda draw: [
        _case(draw, layer, shapes, **{k: n + int(draw.integers(1, 4)) for k, n in sizes.items()})
    ]


_SCALE_ADD = Layer("the result", lambda x, y: 2 * x + y, (0, 1), axes=("element",)).with_mistakes(
    Mistake("wrong-operand", "doubles `Y` instead of `X`", lambda x, y: x + 2 * y),
    Mistake("wrong-operator", "doubles both `X` and `Y`", lambda x, y: 2 * (x + y), "Check the brackets."),
    Mistake("missing-step", "does not double `X`", lambda x, y: x + y),
    Mistake("missing-step", "leaves `Y` out", lambda x, y: 2 * x),
    Mistake("wrong-operator", "subtracts `Y`", lambda x, y: 2 * x - y),
)


@_script(secret_cases=_larger(_SCALE_ADD, "n, n", n=12))
def scale_add(draw: Draw) -> Iterator[Case]:
    yield _case(draw, _SCALE_ADD, "n, n", n=5)
    yield _case(draw, _SCALE_ADD, "n, n", n=12)


_COPIES = Mistake("missing-step", "is a plain copy", lambda a: a, "A row of `B` is a column of `A`.")
_TRANSPOSE = Layer("the transpose", lambda a: a.T, mistakes=(_COPIES,), axes=layers.ROW_AXES)


@_script(secret_cases=_larger(_TRANSPOSE, "m n", m=3, n=5))
def transpose_loops(draw: Draw) -> Iterator[Case]:
    # A square case comes first where it can: swapped indices then give numbers that can be recognised.
    yield _case(draw, _TRANSPOSE, "m n", m=4, n=4)
    yield _case(draw, _TRANSPOSE, "m n", m=3, n=5)


_ONE_EACH = "`B` has one value for each column, and every row uses all of them."
_BROADCAST_ADD = Layer("the sum", torch.add, (0, 1), axes=layers.ROW_AXES).with_mistakes(
    Mistake("wrong-axis", "indexes `B` by the row", lambda a, b: a + b[: len(a), None], _ONE_EACH),
    Mistake("bias-one-value", "adds `B[0]` everywhere", lambda a, b: a + b[0], _ONE_EACH),
    Mistake("wrong-operator", "multiplies instead of adding", lambda a, b: a * b),
)


@_script(secret_cases=_larger(_BROADCAST_ADD, "m n, n", m=6, n=4))
def broadcast_add(draw: Draw) -> Iterator[Case]:
    yield _case(draw, _BROADCAST_ADD, "m n, n", m=3, n=5)
    yield _case(draw, _BROADCAST_ADD, "m n, n", m=6, n=4)


_START, _END = "Start from a value that no element can lie below.", "A range's end is exclusive."
_ROW_MAX = Layer("the maximum", lambda a: a.amax(1), axes=("row",)).with_mistakes(
    Mistake(
        "wrong-init",
        "starts from 0, which beats a row of negative numbers",
        lambda a: a.amax(1).relu(),
        _START,
    ),
    Mistake("min-for-max", "is a minimum", lambda a: a.amin(1)),
    Mistake("wrong-operator", "is a sum", lambda a: a.sum(1), "Keep the larger of two values with `T.max`."),
    Mistake("sum-short", "leaves out each row's last element", lambda a: a[:, :-1].amax(1), _END),
)


def _explain_maximum(attempt: Attempt) -> Iterator[Finding]:
    got, wanted = attempt.outputs[0], attempt.case.expected[0]
    if cause := next(_explain(attempt), None):
        yield cause
    elif wanted.max() < got.min() == got.max() < 0:
        message = f"The maximum starts from {got[0]:g}, which beats a row of still lower numbers."
        yield Finding("wrong-init", message, advice=_START)


@_script(secret_cases=_larger(_ROW_MAX, "m n", m=5, n=7), explain=_explain_maximum)
def row_max(draw: Draw) -> Iterator[Case]:
    for m, n in (4, 4), (9, 3), (5, 7):
        yield _case(draw, _ROW_MAX, "m n", m=m, n=n)
    for words, lowest in ("minus a million", -1e6), ("the lowest float32", -3.39e38):
        values = (lowest * draw.uniform(0.96, 1, (3, 4))).astype("float32")
        yield case(values, label=f"rows near {words}", expected=[_ROW_MAX], m=3, n=4)


_INNER = "The summed index is the column of `A` and the row of `B`."
_MATMUL = Layer("the matrix product", torch.matmul, (0, 1), axes=layers.ROW_AXES).with_mistakes(
    Mistake("operand-transposed", "reads `B` transposed", lambda a, b: a @ b.T, _INNER),
    Mistake("operand-transposed", "reads `A` transposed", lambda a, b: a.T @ b, _INNER),
    Mistake(
        "wrong-operator",
        "adds its operands instead of multiplying them",
        lambda a, b: a.sum(1, True) + b.sum(0),
    ),
    Mistake("wrong-init", "starts its sums from 1", lambda a, b: a @ b + 1, "An empty sum is 0."),
    Mistake("sum-short", "leaves the last term out of its sum", lambda a, b: a[:, :-1] @ b[:-1], _END),
)


@_script(secret_cases=_larger(_MATMUL, "m k, k n", m=3, k=6, n=5))
def matmul_loops(draw: Draw) -> Iterator[Case]:
    yield _case(draw, _MATMUL, "m k, k n", m=4, k=4, n=4)
    yield _case(draw, _MATMUL, "m k, k n", m=3, k=6, n=5)


def _slide(image: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    return F.conv2d(image[None, None], kernel[None, None])[0, 0]


def _still(words: str, *axes: int) -> Mistake:
    """The student leaves the window's offsets along these axes out of the image's index."""

    def compute(x: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
        return _slide(x, k.sum(axes, keepdim=True))[: len(x) - len(k) + 1, : x.shape[1] - k.shape[1] + 1]

    return Mistake(
        "window-still", f"never moves {words}", compute, "Both offsets belong in the index of `X`."
    )


_FORWARD = "Read the window and the kernel in the same direction, with the same two offsets."
_CONV = Layer("the convolution", _slide, (0, 1), axes=layers.ROW_AXES).with_mistakes(
    Mistake("kernel-flipped", "uses its kernel flipped", lambda x, k: _slide(x, k.flip(0, 1)), _FORWARD),
    Mistake("kernel-transposed", "uses its kernel transposed", lambda x, k: _slide(x, k.T), _FORWARD),
    Mistake(
        "window-square",
        "runs over `kh` columns of the kernel, where it has `kw`",
        lambda x, k: _slide(x, k * (torch.arange(k.shape[1]) < len(k))),
        "The kernel need not be square: give each of its two loops its own extent.",
    ),
    _still("across its window", 0, 1),
    _still("down its window", 0),
    _still("along its window's rows", 1),
)


@_script(secret_cases=_larger(_CONV, "h w, kh kw", h=8, w=9, kh=2, kw=4))
def small_conv(draw: Draw) -> Iterator[Case]:
    yield _case(draw, _CONV, "h w, kh kw", h=6, w=6, kh=3, kw=3)
    yield _case(draw, _CONV, "h w, kh kw", h=8, w=9, kh=2, kw=4)


def _lanes(name: str, axes: str = "matrices rows columns", reduce: str = "") -> tuple:
    return loop({"columns": 8}, block(name, axes, reduce), kind="vectorized")


_STRIPS = loop({"columns": COLUMNS // 8}, _lanes("T_add", "rows columns"))


@towards(add, target(loop({"rows": ROWS}, _STRIPS, kind="parallel")))
def add_schedule(draw: Draw) -> Iterator[Case]:
    layer = Layer("the sum", torch.add, (0, 1), axes=layers.ROW_AXES)
    yield case(*draw.signed(2, ROWS, COLUMNS), label="random matrices", expected=[layer])


_UPDATE = loop({"terms": TERMS // 4}, loop({"terms": 4}, _lanes("Y_update", reduce="terms"), kind="unrolled"))
_MATRIX = nest({"rows": ROWS, "columns": COLUMNS // 8}, _lanes("Y_init"), _UPDATE, _lanes("C"))


@towards(bmm_relu, target(loop({"matrices": BATCH}, _MATRIX, kind="parallel")))
def bmm_schedule(draw: Draw) -> Iterator[Case]:
    axes = ("matrix", *layers.ROW_AXES)
    steps = Layer("the product", torch.matmul, (0, 1), axes=axes), layers.relu(axes=axes)
    inputs = draw.signed(BATCH, ROWS, TERMS), draw.signed(BATCH, TERMS, COLUMNS)
    yield case(*inputs, label=f"{BATCH} pairs of random matrices", expected=steps)
