"""00-tensor-programs"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.authoring import (
    Attempt,
    Case,
    Cases,
    Draw,
    Finding,
    Layer,
    Mistake,
    Module,
    Nest,
    Property,
    Spec,
    block,
    blocks,
    exercise,
    layers,
    loop,
    nest,
    signed,
    target,
    towards,
)

from .helpers import BATCH, COLUMNS, ROWS, TERMS, add, bmm_relu

_SCALE_ADD = Layer(
    "the result",
    lambda x, y: 2 * x + y,
    (0, 1),
    (
        Mistake("wrong-operand", "doubles `Y` instead of `X`", lambda x, y: x + 2 * y),
        Mistake(
            "wrong-operator", "doubles both `X` and `Y`", lambda x, y: 2 * (x + y), "Check the brackets."
        ),
        Mistake("missing-step", "does not double `X`", lambda x, y: x + y),
        Mistake("missing-step", "leaves `Y` out", lambda x, y: 2 * x),
        Mistake("wrong-operator", "subtracts `Y`", lambda x, y: 2 * x - y),
    ),
    ("element",),
)
_COPIES = Mistake("missing-step", "is a plain copy", lambda a: a, "A row of `B` is a column of `A`.")
_TRANSPOSE = Layer("the transpose", lambda a: a.T, mistakes=(_COPIES,), axes=layers.ROW_AXES)
_ONE_EACH = "`B` has one value for each column, and every row uses all of them."
_BROADCAST_ADD = Layer(
    "the sum",
    lambda a, b: a + b,
    (0, 1),
    (
        Mistake("wrong-axis", "indexes `B` by the row", lambda a, b: a + b[: len(a), None], _ONE_EACH),
        Mistake("bias-one-value", "adds `B[0]` everywhere", lambda a, b: a + b[0], _ONE_EACH),
        Mistake("wrong-operator", "multiplies instead of adding", lambda a, b: a * b),
    ),
    layers.ROW_AXES,
)
_START = "Start from a value that no element can lie below."
_ROW_MAX = Layer(
    "the maximum",
    lambda a: a.amax(1),
    mistakes=(
        Mistake(
            "wrong-init",
            "starts from 0, which beats a row of negative numbers",
            lambda a: a.amax(1).relu(),
            _START,
        ),
        Mistake("min-for-max", "is a minimum", lambda a: a.amin(1)),
        Mistake(
            "wrong-operator", "is a sum", lambda a: a.sum(1), "Keep the larger of two values with `T.max`."
        ),
        Mistake(
            "sum-short",
            "leaves out each row's last element",
            lambda a: a[:, :-1].amax(1),
            "A range's end is exclusive.",
        ),
    ),
    axes=("row",),
)
_INNER = "The summed index is the column of `A` and the row of `B`."
_MATMUL = Layer(
    "the matrix product",
    lambda a, b: a @ b,
    (0, 1),
    (
        Mistake("operand-transposed", "reads `B` transposed", lambda a, b: a @ b.T, _INNER),
        Mistake("operand-transposed", "reads `A` transposed", lambda a, b: a.T @ b, _INNER),
        Mistake(
            "wrong-operator",
            "adds its operands instead of multiplying them",
            lambda a, b: a.sum(1, True) + b.sum(0),
        ),
        Mistake("wrong-init", "starts its sums from 1", lambda a, b: a @ b + 1, "An empty sum is 0."),
        Mistake(
            "sum-short",
            "leaves the last term out of its sum",
            lambda a, b: a[:, :-1] @ b[:-1],
            "A range's end is exclusive.",
        ),
    ),
    layers.ROW_AXES,
)


def _slide(image: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    return F.conv2d(image[None, None], kernel[None, None])[0, 0]


_FORWARD = "Read the window and the kernel in the same direction, with the same two offsets."
_WINDOW = "Both offsets belong in the index of `X`."
_CONV = Layer(
    "the convolution",
    _slide,
    (0, 1),
    (
        Mistake("kernel-flipped", "uses its kernel flipped", lambda x, k: _slide(x, k.flip(0, 1)), _FORWARD),
        Mistake("kernel-transposed", "uses its kernel transposed", lambda x, k: _slide(x, k.T), _FORWARD),
        Mistake(
            "window-square",
            "runs over `kh` columns of the kernel, where it has `kw`",
            lambda x, k: _slide(x, k * (torch.arange(k.shape[1]) < len(k))),
            "The kernel need not be square: give each of its two loops its own extent.",
        ),
        Mistake(
            "window-still",
            "never moves across its window",
            lambda x, k: x[: 1 - len(k), : 1 - k.shape[1]] * k.sum(),
            _WINDOW,
        ),
        Mistake(
            "window-still",
            "never moves down its window",
            lambda x, k: _slide(x[: 1 - len(k)], k.sum(0, True)),
            _WINDOW,
        ),
        Mistake(
            "window-still",
            "never moves along its window's rows",
            lambda x, k: _slide(x[:, : 1 - k.shape[1]], k.sum(1, True)),
            _WINDOW,
        ),
    ),
    layers.ROW_AXES,
)


def _explain(attempt: Attempt) -> Iterator[Finding]:
    kernel, lines = attempt.kernel, attempt.artefact.lines
    causes = blocks.wrong_kinds(kernel, lines), blocks.lost_terms(kernel, lines), _finite_start(attempt)
    return islice(chain(*causes), 1)


def _finite_start(attempt: Attempt) -> Iterator[Finding]:
    got, wanted = attempt.outputs[0], attempt.case.expected[0]
    if attempt.case.layers == (_ROW_MAX,) and wanted.max() < got.min() == got.max() < 0:
        message = f"The maximum starts from {got[0]:g}, which beats a row of still lower numbers."
        yield Finding("wrong-init", message, advice=_START)


def _structure(attempt: Attempt, reduces: bool) -> Iterator[Property]:
    kernel = attempt.kernel
    loose = blocks.outside_blocks(kernel)
    yield Property(
        "Blocks",
        not loose,
        f"`{loose[0]}` written outside any block with axes" if loose else "every store is in a block",
        "every store in a block",
        "Only a block can be scheduled. Open one with `T.sblock`, and declare its axes.",
    )
    wrong = next(blocks.wrong_kinds(kernel, {}), None)
    kinds = [axis.kind for placed in kernel.blocks() for axis in placed.block.axes]
    found = f"{kinds.count('spatial')} spatial, {kinds.count('reduce')} reduction"
    wanted = "spatial axes for the output's indices" + ", and reduction axes for the rest" * reduces
    advice = (
        f"{wrong.message} {wrong.advice}" if wrong else "Give the block an axis for each loop, outside it."
    )
    is_right = not wrong and "spatial" in kinds and (not reduces or "reduce" in kinds)
    yield Property("Axis kinds", is_right, found, wanted, advice)


def _script(
    layer: Layer,
    shapes: Sequence[str],
    sizes: Sequence[dict[str, int]],
    reduces: bool = False,
    more: Cases = lambda rng: (),
) -> Spec:
    """The answer takes sizes and returns a PrimFunc. `shapes` spells each input's shape, as in `m n`."""

    def case(rng: np.random.Generator, given: dict[str, int]) -> Case:
        inputs = [signed(rng, *(given[size] for size in shape.split())) for shape in shapes]
        # Some rows lie wholly below 0 and some wholly above, so that a wrong starting value shows.
        inputs[0][0], inputs[0][-1] = -np.abs(inputs[0][0]) - 2, np.abs(inputs[0][-1])
        label = ", ".join(f"{name}={size}" for name, size in given.items())
        return Case.of(label, inputs, [layer], "float32", **given)

    def secret_cases(rng: np.random.Generator) -> Iterator[Case]:
        yield case(rng, {name: size + int(rng.integers(1, 4)) for name, size in sizes[-1].items()})

    return exercise(
        Module(returns="PrimFunc"),
        cases=lambda rng: [*(case(rng, given) for given in sizes), *more(rng)],
        secret_cases=secret_cases,
        structure=lambda attempt: _structure(attempt, reduces),
        explain=_explain,
        requires=lambda attempt: islice(blocks.wrong_extents(attempt.kernel, attempt.artefact.lines), 1),
    )


def _far_below_zero(rng: np.random.Generator) -> Iterator[Case]:
    for label, lowest in (("minus a million", -1e6), ("the lowest float32", -3.39e38)):
        values = (lowest * rng.uniform(0.96, 1, (3, 4))).astype("float32")
        yield Case.of(f"rows near {label}", [values], [_ROW_MAX], "float32", m=3, n=4)


# A square case comes first where it can: swapped indices then give numbers that can be recognised.
scale_add = _script(_SCALE_ADD, ["n", "n"], [{"n": 5}, {"n": 12}])
transpose_loops = _script(_TRANSPOSE, ["m n"], [{"m": 4, "n": 4}, {"m": 3, "n": 5}])
broadcast_add = _script(_BROADCAST_ADD, ["m n", "n"], [{"m": 3, "n": 5}, {"m": 6, "n": 4}])
row_max = _script(
    _ROW_MAX,
    ["m n"],
    [{"m": 4, "n": 4}, {"m": 9, "n": 3}, {"m": 5, "n": 7}],
    reduces=True,
    more=_far_below_zero,
)
matmul_loops = _script(
    _MATMUL, ["m k", "k n"], [{"m": 4, "k": 4, "n": 4}, {"m": 3, "k": 6, "n": 5}], reduces=True
)
small_conv = _script(
    _CONV,
    ["h w", "kh kw"],
    [{"h": 6, "w": 6, "kh": 3, "kw": 3}, {"h": 8, "w": 9, "kh": 2, "kw": 4}],
    reduces=True,
)


def _lanes(name: str, axes: str = "matrices rows columns", reduce: str = "") -> Nest:
    return loop({"columns": 8}, block(name, axes, reduce), kind="vectorized")


_STRIPS = loop({"columns": COLUMNS // 8}, _lanes("T_add", "rows columns"))


@towards(add, target(loop({"rows": ROWS}, _STRIPS, kind="parallel")))
def add_schedule(draw: Draw) -> Iterator[Case]:
    layer = Layer("the sum", lambda a, b: a + b, (0, 1), axes=layers.ROW_AXES)
    yield Case.of("random matrices", list(draw.signed(2, ROWS, COLUMNS)), [layer])


_UPDATE = loop({"terms": TERMS // 4}, loop({"terms": 4}, _lanes("Y_update", reduce="terms"), kind="unrolled"))
_MATRIX = nest({"rows": ROWS, "columns": COLUMNS // 8}, _lanes("Y_init"), _UPDATE, _lanes("C"))


@towards(bmm_relu, target(loop({"matrices": BATCH}, _MATRIX, kind="parallel")))
def bmm_schedule(draw: Draw) -> Iterator[Case]:
    axes = ("matrix", *layers.ROW_AXES)
    steps = Layer("the product", lambda a, b: a @ b, (0, 1), axes=axes), layers.relu(axes=axes)
    inputs = draw.signed(BATCH, ROWS, TERMS), draw.signed(BATCH, TERMS, COLUMNS)
    yield Case.of(f"{BATCH} pairs of random matrices", inputs, steps)
