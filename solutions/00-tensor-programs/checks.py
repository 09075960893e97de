"""00-tensor-programs"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from tvm import te, tirx, topi

from course_utils.diagnose import blocks, layers
from course_utils.diagnose.reference import Layer, Mistake
from course_utils.ir.read_module import outline
from course_utils.judge.attempt import Attempt
from course_utils.judge.exercise import Assignment, Case, Exercise, signed
from course_utils.judge.forms import Module, Scheduled
from course_utils.judge.structure import compare
from course_utils.judge.targets import Spec, block, loop, nest, target
from course_utils.report import Finding, Property
from course_utils.settings import Settings

_BATCH, _ROWS, _COLUMNS, _TERMS = 6, 32, 80, 48


def bmm_relu() -> tirx.PrimFunc:
    """`relu(A @ B)` for a batch of matrices: block `Y` multiplies, and block `C` is the ReLU."""
    a = te.placeholder((_BATCH, _ROWS, _TERMS), name="A")
    b = te.placeholder((_BATCH, _TERMS, _COLUMNS), name="B")
    k = te.reduce_axis((0, _TERMS), name="k")
    y = te.compute((_BATCH, _ROWS, _COLUMNS), lambda n, i, j: te.sum(a[n, i, k] * b[n, k, j], k), name="Y")
    return te.create_prim_func([a, b, te.compute(y.shape, lambda n, i, j: tirx.max(y[n, i, j], 0), name="C")])


def add() -> tirx.PrimFunc:
    """The sum of two matrices, in a block `T_add`."""
    a, b = (te.placeholder((_ROWS, _COLUMNS), name=name) for name in "AB")
    return te.create_prim_func([a, b, topi.add(a, b)])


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
    return islice(chain(blocks.wrong_kinds(kernel, lines), blocks.lost_terms(kernel, lines)), 1)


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
    layer: Layer, shapes: Sequence[str], sizes: Sequence[dict[str, int]], reduces: bool = False, **fields: Any
) -> Exercise:
    """The answer takes sizes and returns a PrimFunc. `shapes` spells each input's shape, as in `m n`."""

    def case(rng: np.random.Generator, given: dict[str, int]) -> Case:
        inputs = [signed(rng, *(given[size] for size in shape.split())) for shape in shapes]
        # Some rows lie wholly below 0 and some wholly above, so that a wrong starting value shows.
        inputs[0][0], inputs[0][-1] = -np.abs(inputs[0][0]) - 2, np.abs(inputs[0][-1])
        label = ", ".join(f"{name}={size}" for name, size in given.items())
        return Case.of(label, inputs, [layer], "float32", **given)

    def secret_cases(rng: np.random.Generator) -> Iterator[Case]:
        yield case(rng, {name: size + int(rng.integers(1, 4)) for name, size in sizes[-1].items()})

    return Exercise(
        form=Module(),
        cases=lambda rng: [case(rng, given) for given in sizes],
        secret_cases=secret_cases,
        structure=lambda attempt: _structure(attempt, reduces),
        explain=_explain,
        requires=lambda attempt: islice(blocks.wrong_extents(attempt.kernel, attempt.artefact.lines), 1),
        **fields,
    )


def _far_below_zero(rng: np.random.Generator) -> Case:
    values = (signed(rng, 3, 4) - 9) * np.float32(1e5)
    return Case.of("rows near minus a million", [values], [_ROW_MAX], "float32", m=3, n=4)


def _scripts() -> Iterator[Exercise]:
    # A square case comes first where it can: swapped indices then give numbers that can be recognised.
    yield _script(
        _SCALE_ADD,
        ["n", "n"],
        [{"n": 5}, {"n": 12}],
        id="scale_add",
        title="One element",
        points=1,
        answer="make_scale_add",
        hints=(
            "The loop and the block are there already. Say only how one element of `Z` is computed.",
            "Index each of the three buffers with the block's axis, `vi`.",
            "The line has the form `Z[vi] = ...`, with ordinary `*` and `+` on the right.",
        ),
    )
    yield _script(
        _TRANSPOSE,
        ["m n"],
        [{"m": 4, "n": 4}, {"m": 3, "n": 5}],
        id="transpose_loops",
        title="Transpose",
        points=1,
        answer="make_transpose",
        hints=(
            "Follow the shape of `make_outer`: loops, a block, its axes, one assignment.",
            "Let the loops run over the output, which has `n` rows and `m` columns. Both axes are spatial.",
            "The element in row `vi`, column `vj` of `B` comes from row `vj` of `A`.",
        ),
    )
    yield _script(
        _BROADCAST_ADD,
        ["m n", "n"],
        [{"m": 3, "n": 5}, {"m": 6, "n": 4}],
        id="broadcast_add",
        title="Broadcast add",
        points=2,
        answer="make_broadcast_add",
        hints=(
            "There are three buffers: the two inputs, then the output. Write their shapes down first.",
            "Keep the frame of `make_outer`: the decorator, the inner function, and the `return`.",
            "There are two spatial axes. `B` is indexed by only one: the one that runs along a row.",
        ),
    )
    row_max = _script(
        _ROW_MAX,
        ["m n"],
        [{"m": 4, "n": 4}, {"m": 9, "n": 3}, {"m": 5, "n": 7}],
        reduces=True,
        id="row_max",
        title="The largest of each row",
        points=2,
        answer="make_row_max",
        hints=(
            "Which loop picks the output element, and which runs over the values that compete for it?",
            "The starting value must lose against every element, also in a row where all are negative.",
            "Follow `make_column_sum`, with the axes' roles swapped and `T.max` in place of `+`.",
        ),
    )
    yield replace(row_max, cases=lambda rng: [*row_max.cases(rng), _far_below_zero(rng)])
    yield _script(
        _MATMUL,
        ["m k", "k n"],
        [{"m": 4, "k": 4, "n": 4}, {"m": 3, "k": 6, "n": 5}],
        reduces=True,
        id="matmul_loops",
        title="Matrix product",
        points=3,
        answer="make_matmul",
        hints=(
            "Write it as three Python loops first. Which of them does not appear in the index of `C`?",
            "Two axes are spatial and one is a reduction. Don't call a loop variable `k`: that is a size.",
            "Zero the element under `T.init()`. Each term moves along a row of `A` and down a column of `B`.",
        ),
    )
    yield _script(
        _CONV,
        ["h w", "kh kw"],
        [{"h": 6, "w": 6, "kh": 3, "kw": 3}, {"h": 8, "w": 9, "kh": 2, "kw": 4}],
        reduces=True,
        id="small_conv",
        title="A small convolution",
        points=3,
        answer="make_conv",
        hints=(
            "There are four loops: two pick the output element, and two walk over the window.",
            "The output is smaller than the image. The window's two axes are both reductions.",
            "The window of output (`vi`, `vj`) starts at (`vi`, `vj`) of `X`. Add the offsets to that.",
        ),
    )


def _add_schedule() -> Exercise:
    lanes = loop({"columns": 8}, block("T_add", "rows columns"), kind="vectorized")
    wanted = target(loop({"rows": _ROWS}, loop({"columns": _COLUMNS // 8}, lanes), kind="parallel"))
    layer = Layer("the sum", lambda a, b: a + b, (0, 1), axes=layers.ROW_AXES)
    return Exercise(
        id="add_schedule",
        title="A first schedule",
        points=2,
        answer="schedule_add",
        form=Scheduled(lambda given: add()),
        cases=lambda rng: [Case.of("random matrices", list(signed(rng, 2, _ROWS, _COLUMNS)), [layer])],
        structure=lambda attempt: compare(attempt.kernel, wanted, outline(add()).kernel),
        target_nest=wanted,
        hints=(
            "Start from `sch.get_sblock`, and ask `sch.get_loops` for that block's two loops.",
            "One `split` gives the target's three loops. It returns the outer loop, then the inner one.",
            "Two of the three loops are marked: the outermost and the innermost.",
        ),
    )


def _bmm_cases(rng: np.random.Generator) -> Iterator[Case]:
    axes = ("matrix", *layers.ROW_AXES)
    steps = Layer("the product", lambda a, b: a @ b, (0, 1), axes=axes), layers.relu(axes=axes)
    inputs = signed(rng, _BATCH, _ROWS, _TERMS), signed(rng, _BATCH, _TERMS, _COLUMNS)
    yield Case.of(f"{_BATCH} pairs of random matrices", inputs, steps)


def _bmm_schedule() -> Exercise:
    def lanes(name: str, reduce: str = "") -> Spec:
        return loop({"columns": 8}, block(name, "matrices rows columns", reduce), kind="vectorized")

    update = loop({"terms": _TERMS // 4}, loop({"terms": 4}, lanes("Y_update", "terms"), kind="unrolled"))
    strips = nest({"rows": _ROWS, "columns": _COLUMNS // 8}, lanes("Y_init"), update, lanes("C"))
    wanted = target(loop({"matrices": _BATCH}, strips, kind="parallel"))
    return Exercise(
        id="bmm_schedule",
        title="Schedule a batched matrix product",
        points=6,
        answer="schedule_bmm_relu",
        form=Scheduled(lambda given: bmm_relu()),
        cases=_bmm_cases,
        structure=lambda attempt: compare(attempt.kernel, wanted, outline(bmm_relu()).kernel),
        target_nest=wanted,
        hints=(
            "Shape the loops of `Y` first: two splits, and a `reorder` that puts the 8 columns innermost.",
            "The ReLU wants finished sums. Move it under the loop over the groups of columns.",
            "After the move, `get_loops` gives the new loop of `C`. Mark everything, and decompose last.",
        ),
    )


def assignment(settings: Settings) -> Assignment:
    return Assignment(
        "00-tensor-programs", "Tensor programs", (*_scripts(), _add_schedule(), _bmm_schedule())
    )
