"""03-schedule"""

from collections.abc import Callable, Iterator
from math import prod

from tvm import te, tirx, topi

from course_utils.diagnose import layers
from course_utils.diagnose.reference import Layer
from course_utils.ir.loops import Kernel
from course_utils.ir.read_module import outline
from course_utils.judge.attempt import Attempt
from course_utils.judge.exercise import Assignment, Case, Cases, Exercise, signed
from course_utils.judge.forms import Scheduled
from course_utils.judge.structure import compare, compare_tiling, contiguous_lanes
from course_utils.judge.targets import Spec, block, loop, nest, target
from course_utils.report import Property
from course_utils.settings import CONV_OUTPUT, Settings

Tile = tuple[int, int, int, int]

_SPATIAL = " ".join(CONV_OUTPUT)
_WINDOW = {"input_channels": 1, "kernel_rows": 3, "kernel_columns": 3}
_CONV = block("conv2d_nchw", _SPATIAL, " ".join(_WINDOW), has_init=True)
_IMAGES, _FILTERS, _BIAS, _FEATURES = (4, 1, 28, 28), (32, 1, 3, 3), (1, 32, 1, 1), (4, 32, 26, 26)
_LEFT, _RIGHT = (16, 48), (48, 32)


def conv2d() -> tirx.PrimFunc:
    """The network's convolution at batch 4, as TOPI writes it."""
    x, weight = te.placeholder(_IMAGES, name="x"), te.placeholder(_FILTERS, name="weight")
    return te.create_prim_func([x, weight, topi.nn.conv2d(x, weight, 1, 0, 1)])


def conv2d_bias() -> tirx.PrimFunc:
    """The same, followed by a block `T_add` that adds the bias."""
    x, weight = te.placeholder(_IMAGES, name="x"), te.placeholder(_FILTERS, name="weight")
    bias = te.placeholder(_BIAS, name="bias")
    return te.create_prim_func([x, weight, bias, topi.add(topi.nn.conv2d(x, weight, 1, 0, 1), bias)])


def matmul() -> tirx.PrimFunc:
    """A small matrix product, in a block `T_matmul`."""
    a, b = te.placeholder(_LEFT, name="A"), te.placeholder(_RIGHT, name="B")
    return te.create_prim_func([a, b, topi.matmul(a, b)])


def relu() -> tirx.PrimFunc:
    """The ReLU that follows the convolution, in a block `compute`."""
    x = te.placeholder(_FEATURES, name="x")
    return te.create_prim_func([x, topi.nn.relu(x)])


def _cases(label: str, shapes: list[tuple[int, ...]], *steps: Layer) -> Cases:
    return lambda rng: [Case.of(label, [signed(rng, *shape) for shape in shapes], steps)]


_conv_cases = _cases("4 random images", [_IMAGES, _FILTERS], layers.conv2d(inputs=(0, 1)))
_matmul_cases = _cases(
    "random matrices", [_LEFT, _RIGHT], Layer("the product", lambda a, b: a @ b, (0, 1), axes=layers.ROW_AXES)
)


def _tiles(tile: Tile) -> dict[str, int]:
    return {axis: extent // size for (axis, extent), size in zip(CONV_OUTPUT.items(), tile, strict=True)}


def classic_target(tile: Tile) -> Kernel:
    images, channels, rows, columns = tile

    def tile_loops(name: str, reduce: str = "") -> Spec:
        lanes = loop({"rows": rows, "columns": columns}, block(name, _SPATIAL, reduce), kind="vectorized")
        return loop({"images": images, "channels": channels}, lanes, kind="unrolled")

    reduction = nest(_WINDOW, tile_loops("conv2d_nchw_update", " ".join(_WINDOW)))
    return target(loop(_tiles(tile), tile_loops("conv2d_nchw_init"), reduction, kind="parallel"))


def _reaches(start: Callable[[], tirx.PrimFunc], wanted: Kernel) -> Callable[[Attempt], list[Property]]:
    return lambda attempt: compare(attempt.kernel, wanted, outline(start()).kernel)


def _inline_padding() -> Exercise:
    wanted = target(nest(CONV_OUTPUT | _WINDOW, _CONV))
    return Exercise(
        id="inline_padding",
        title="Inline the padding",
        points=1,
        answer="inline_padding",
        form=Scheduled(lambda given: conv2d()),
        cases=_conv_cases,
        structure=_reaches(conv2d, wanted),
        target_nest=wanted,
        hints=(
            "Of the two blocks, which one only copies?",
            "A primitive takes a handle, and `sch.get_sblock` gives the handle of a block from its name.",
            "Do to the copying block what the example did to `bright`. There is nothing to return.",
        ),
    )


def _tile_matmul() -> Exercise:
    inside = nest({"terms": 48, "rows": 4, "columns": 8}, block("T_matmul", "rows columns", "terms", True))
    wanted = target(nest({"rows": 4, "columns": 4}, inside))
    return Exercise(
        id="tile_matmul",
        title="Tile a matrix product",
        points=2,
        answer="tile_matmul",
        form=Scheduled(lambda given: matmul()),
        cases=_matmul_cases,
        structure=_reaches(matmul, wanted),
        target_nest=wanted,
        hints=(
            "The target has five loops and you start with three. Which two are cut in two?",
            "The last factor of a `split` is the inner loop's extent: the tile's size along that axis.",
            "Reorder all five: which tile (two loops), the sum, then the place inside the tile (two loops).",
        ),
    )


def _mark_relu() -> Exercise:
    lanes = loop({"columns": 26}, block("compute", _SPATIAL), kind="vectorized")
    rows = loop({"rows": 13}, loop({"rows": 2}, lanes, kind="unrolled"))
    wanted = target(loop({"images": 4, "channels": 32}, rows, kind="parallel"))
    return Exercise(
        id="mark_relu",
        title="Mark the loops of a ReLU",
        points=2,
        answer="mark_relu",
        form=Scheduled(lambda given: relu()),
        cases=_cases("4 random images", [_FEATURES], layers.relu(axes=layers.IMAGE_AXES)),
        structure=_reaches(relu, wanted),
        target_nest=wanted,
        hints=(
            "Get the shape right first: 128, 13, 2, 26. Then mark three of the four loops.",
            "128 is 4 × 32, and 26 rows are 13 × 2. The order of the loops needs no change.",
            "`fuse` and `split` return new handles. Those are the ones to mark: the old ones are used up.",
        ),
    )


def _split_init() -> Exercise:
    def row(name: str, reduce: str = "") -> Spec:
        return loop({"columns": 32}, block(name, "rows columns", reduce), kind="vectorized")

    update = loop({"terms": 48}, row("T_matmul_update", "terms"))
    wanted = target(loop({"rows": 16}, row("T_matmul_init"), update, kind="parallel"))
    return Exercise(
        id="split_init",
        title="Zero a row, then add to it",
        points=2,
        answer="split_init",
        form=Scheduled(lambda given: matmul()),
        cases=_matmul_cases,
        structure=_reaches(matmul, wanted),
        target_nest=wanted,
        hints=(
            "Ignore the init block at first, and build the loops around the update.",
            "The init block copies the loops that it needs, with their marks. So mark them before it exists.",
            "The init lands just before the loop that you give `decompose_reduction`. Which loop follows it?",
        ),
    )


def _conv_schedule(tile: Tile) -> Exercise:
    wanted = classic_target(tile)
    return Exercise(
        id="conv_schedule",
        title="The target schedule",
        points=9,
        answer="schedule_conv2d",
        form=Scheduled(lambda given: conv2d()),
        cases=_conv_cases,
        structure=_reaches(conv2d, wanted),
        target_nest=wanted,
        hints=(
            "Split each of the four output loops in two: which tile, and where inside the tile.",
            "One `reorder` gives: four loops over tiles, three reduction loops, four loops inside the tile.",
            "Fuse each group, mark the three fused loops, and only then call `decompose_reduction`.",
        ),
    )


def _bias_under_tile(tile: Tile) -> Exercise:
    inside = dict(zip(CONV_OUTPUT, tile, strict=True))
    parts = nest(inside | _WINDOW, _CONV), nest(inside, block("T_add", _SPATIAL))
    wanted = target(loop(_tiles(tile), *parts, kind="parallel"))
    add = Layer("the bias", lambda y, bias: y + bias, ("the convolution", 2), axes=layers.IMAGE_AXES)
    return Exercise(
        id="bias_under_tile",
        title="Move the bias under the tile",
        points=4,
        answer="schedule_conv2d_bias",
        form=Scheduled(lambda given: conv2d_bias()),
        cases=_cases("4 random images", [_IMAGES, _FILTERS, _BIAS], layers.conv2d(inputs=(0, 1)), add),
        structure=lambda attempt: compare_tiling(attempt.kernel, wanted, outline(conv2d_bias()).kernel),
        target_nest=wanted,
        hints=(
            "Tile the convolution as before. You never split the loops of `T_add` yourself.",
            "`T_add` reads what the convolution writes. Which primitive moves a consumer?",
            "Move it under the fused loop over the tiles: each step of that loop ends with a finished tile.",
        ),
    )


def _has_contiguous_lanes(attempt: Attempt) -> Iterator[Property]:
    # A schedule may rename, copy or partition the convolution. What counts is the sum that runs most often.
    sums = [placed for placed in attempt.kernel.blocks() if placed.block.reduces] or attempt.kernel.blocks()
    busiest = max(
        sums, key=lambda placed: (prod(loop.extent or 1 for loop in placed.loops), len(placed.path))
    )
    yield contiguous_lanes(attempt.kernel, busiest, least=2)


def _contiguous_conv() -> Exercise:
    return Exercise(
        id="contiguous_conv",
        title="Contiguous lanes",
        points=4,
        answer="schedule_contiguous",
        form=Scheduled(lambda given: conv2d()),
        cases=_conv_cases,
        structure=_has_contiguous_lanes,
        hints=(
            "Which of the seven loops moves by exactly one element in the output, and also in the input?",
            "Lanes must stay within one row, and their number must divide 26 if you split it.",
            "Vectorize along the columns alone. Then try the window's loops unrolled, outside the vector.",
        ),
    )


def assignment(settings: Settings) -> Assignment:
    exercises = (
        _inline_padding(),
        _tile_matmul(),
        _mark_relu(),
        _split_init(),
        _conv_schedule(settings.tile),
        _bias_under_tile(settings.tile),
        _contiguous_conv(),
    )
    return Assignment("03-schedule", "Scheduling a convolution", exercises)
