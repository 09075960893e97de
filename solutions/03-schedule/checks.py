"""03-schedule: each exercise gives the student a program, and a loop nest to turn it into."""

from collections.abc import Iterator
from math import prod

import torch

from course_utils.authoring import (
    Attempt,
    Case,
    Draw,
    Layer,
    Property,
    Scheduled,
    block,
    case,
    compare_tiling,
    exercise,
    layers,
    loop,
    nest,
    target,
    term_settings,
    towards,
    vector_lanes,
)

from .helpers import BIAS, FEATURES, FILTERS, IMAGES, LEFT, RIGHT, conv2d, conv2d_bias, matmul, relu
from .settings import CONV_OUTPUT

_SPATIAL = " ".join(CONV_OUTPUT)
_WINDOW = {"input_channels": 1, "kernel_rows": 3, "kernel_columns": 3}
_CONV = block("conv2d_nchw", _SPATIAL, " ".join(_WINDOW), has_init=True)
#: Along each axis of the convolution, the size of this term's tile and the number of tiles.
_TILE = dict(zip(CONV_OUTPUT, term_settings().tile, strict=True))
_TILES = {axis: extent // _TILE[axis] for axis, extent in CONV_OUTPUT.items()}


def _conv_cases(draw: Draw) -> Iterator[Case]:
    inputs = draw.signed(*IMAGES), draw.signed(*FILTERS)
    yield case(*inputs, label="4 random images", expected=[layers.conv2d(inputs=(0, 1))])


def _matmul_cases(draw: Draw) -> Iterator[Case]:
    product = Layer("the product", torch.matmul, (0, 1), axes=layers.ROW_AXES)
    yield case(draw.signed(*LEFT), draw.signed(*RIGHT), label="random matrices", expected=[product])


inline_padding = towards(conv2d, target(nest(CONV_OUTPUT | _WINDOW, _CONV)))(_conv_cases)

_ONE_TILE = nest({"terms": 48, "rows": 4, "columns": 8}, block("T_matmul", "rows columns", "terms", True))
tile_matmul = towards(matmul, target(nest({"rows": 4, "columns": 4}, _ONE_TILE)))(_matmul_cases)

_RELU_ROW = loop({"columns": 26}, block("compute", _SPATIAL), kind="vectorized")
_RELU_ROWS = loop({"rows": 13}, loop({"rows": 2}, _RELU_ROW, kind="unrolled"))


@towards(relu, target(loop({"images": 4, "channels": 32}, _RELU_ROWS, kind="parallel")))
def mark_relu(draw: Draw) -> Iterator[Case]:
    yield case(
        draw.signed(*FEATURES), label="4 random images", expected=[layers.relu(axes=layers.IMAGE_AXES)]
    )


def _row(name: str, reduce: str = "") -> tuple:
    return loop({"columns": 32}, block(name, "rows columns", reduce), kind="vectorized")


_INIT_THEN_UPDATE = _row("T_matmul_init"), loop({"terms": 48}, _row("T_matmul_update", "terms"))
split_init = towards(matmul, target(loop({"rows": 16}, *_INIT_THEN_UPDATE, kind="parallel")))(_matmul_cases)


def _tile(name: str, reduce: str = "") -> tuple:
    images, channels, rows, columns = _TILE.values()
    lanes = loop({"rows": rows, "columns": columns}, block(name, _SPATIAL, reduce), kind="vectorized")
    return loop({"images": images, "channels": channels}, lanes, kind="unrolled")


_CLASSIC = _tile("conv2d_nchw_init"), nest(_WINDOW, _tile("conv2d_nchw_update", " ".join(_WINDOW)))
conv_schedule = towards(conv2d, target(loop(_TILES, *_CLASSIC, kind="parallel")))(_conv_cases)

_CONV_THEN_BIAS = nest(_TILE | _WINDOW, _CONV), nest(_TILE, block("T_add", _SPATIAL))


@towards(conv2d_bias, target(loop(_TILES, *_CONV_THEN_BIAS, kind="parallel")), compare_tiling)
def bias_under_tile(draw: Draw) -> Iterator[Case]:
    bias = Layer("the bias", torch.add, ("the convolution", 2), axes=layers.IMAGE_AXES)
    inputs = draw.signed(*IMAGES), draw.signed(*FILTERS), draw.signed(*BIAS)
    yield case(*inputs, label="4 random images", expected=[layers.conv2d(inputs=(0, 1)), bias])


def _contiguous(attempt: Attempt) -> Iterator[Property]:
    # A schedule may rename, copy or partition the convolution. What counts is the sum that runs most often.
    sums = [placed for placed in attempt.kernel.blocks() if placed.block.reduces] or attempt.kernel.blocks()
    busiest = max(sums, key=lambda one: (prod(loop.extent or 1 for loop in one.loops), len(one.path)))
    yield vector_lanes(attempt.kernel, busiest, "Contiguous lanes", least=2)


contiguous_conv = exercise(Scheduled(lambda given: conv2d()), structure=_contiguous)(_conv_cases)
