"""03-schedule"""

from collections.abc import Iterator
from math import prod

from course_utils.authoring import (
    Attempt,
    Case,
    Cases,
    Kernel,
    Layer,
    Nest,
    Property,
    Scheduled,
    block,
    compare_tiling,
    contiguous_lanes,
    exercise,
    layers,
    loop,
    nest,
    signed,
    target,
    term_settings,
    towards,
)

from .helpers import BIAS, FEATURES, FILTERS, IMAGES, LEFT, RIGHT, conv2d, conv2d_bias, matmul, relu
from .settings import CONV_OUTPUT

Tile = tuple[int, int, int, int]

_TILE: Tile = term_settings().tile
_SPATIAL = " ".join(CONV_OUTPUT)
_WINDOW = {"input_channels": 1, "kernel_rows": 3, "kernel_columns": 3}
_CONV = block("conv2d_nchw", _SPATIAL, " ".join(_WINDOW), has_init=True)


def _cases(label: str, shapes: list[tuple[int, ...]], *steps: Layer) -> Cases:
    return lambda rng: [Case.of(label, [signed(rng, *shape) for shape in shapes], steps)]


_conv_cases = _cases("4 random images", [IMAGES, FILTERS], layers.conv2d(inputs=(0, 1)))
_matmul_cases = _cases(
    "random matrices", [LEFT, RIGHT], Layer("the product", lambda a, b: a @ b, (0, 1), axes=layers.ROW_AXES)
)


def _tiles(tile: Tile) -> dict[str, int]:
    return {axis: extent // size for (axis, extent), size in zip(CONV_OUTPUT.items(), tile, strict=True)}


def classic_target(tile: Tile) -> Kernel:
    images, channels, rows, columns = tile

    def tile_loops(name: str, reduce: str = "") -> Nest:
        lanes = loop({"rows": rows, "columns": columns}, block(name, _SPATIAL, reduce), kind="vectorized")
        return loop({"images": images, "channels": channels}, lanes, kind="unrolled")

    reduction = nest(_WINDOW, tile_loops("conv2d_nchw_update", " ".join(_WINDOW)))
    return target(loop(_tiles(tile), tile_loops("conv2d_nchw_init"), reduction, kind="parallel"))


def _matmul_tiles() -> Kernel:
    inside = nest({"terms": 48, "rows": 4, "columns": 8}, block("T_matmul", "rows columns", "terms", True))
    return target(nest({"rows": 4, "columns": 4}, inside))


def _marked_relu() -> Kernel:
    lanes = loop({"columns": 26}, block("compute", _SPATIAL), kind="vectorized")
    rows = loop({"rows": 13}, loop({"rows": 2}, lanes, kind="unrolled"))
    return target(loop({"images": 4, "channels": 32}, rows, kind="parallel"))


def _init_then_update() -> Kernel:
    def row(name: str, reduce: str = "") -> Nest:
        return loop({"columns": 32}, block(name, "rows columns", reduce), kind="vectorized")

    update = loop({"terms": 48}, row("T_matmul_update", "terms"))
    return target(loop({"rows": 16}, row("T_matmul_init"), update, kind="parallel"))


def _tile_then_bias() -> Kernel:
    inside = dict(zip(CONV_OUTPUT, _TILE, strict=True))
    parts = nest(inside | _WINDOW, _CONV), nest(inside, block("T_add", _SPATIAL))
    return target(loop(_tiles(_TILE), *parts, kind="parallel"))


_relu_cases = _cases("4 random images", [FEATURES], layers.relu(axes=layers.IMAGE_AXES))
_ADD = Layer("the bias", lambda y, bias: y + bias, ("the convolution", 2), axes=layers.IMAGE_AXES)
_bias_cases = _cases("4 random images", [IMAGES, FILTERS, BIAS], layers.conv2d(inputs=(0, 1)), _ADD)

inline_padding = towards(conv2d, target(nest(CONV_OUTPUT | _WINDOW, _CONV)), cases=_conv_cases)
tile_matmul = towards(matmul, _matmul_tiles(), cases=_matmul_cases)
mark_relu = towards(relu, _marked_relu(), cases=_relu_cases)
split_init = towards(matmul, _init_then_update(), cases=_matmul_cases)
conv_schedule = towards(conv2d, classic_target(_TILE), cases=_conv_cases)
bias_under_tile = towards(conv2d_bias, _tile_then_bias(), compare_tiling, cases=_bias_cases)


def _has_contiguous_lanes(attempt: Attempt) -> Iterator[Property]:
    # A schedule may rename, copy or partition the convolution. What counts is the sum that runs most often.
    sums = [placed for placed in attempt.kernel.blocks() if placed.block.reduces] or attempt.kernel.blocks()
    busiest = max(
        sums, key=lambda placed: (prod(loop.extent or 1 for loop in placed.loops), len(placed.path))
    )
    yield contiguous_lanes(attempt.kernel, busiest, least=2)


contiguous_conv = exercise(
    Scheduled(lambda given: conv2d()), cases=_conv_cases, structure=_has_contiguous_lanes
)
