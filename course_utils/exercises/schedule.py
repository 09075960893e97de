"""03-schedule"""

from collections.abc import Iterator

import numpy as np
from tvm import te, tirx, topi

from course_utils.diagnose import layers
from course_utils.ir.loops import Kernel
from course_utils.ir.read_module import outline
from course_utils.judge.exercise import Assignment, Case, Exercise, signed
from course_utils.judge.forms import Scheduled
from course_utils.judge.structure import compare
from course_utils.judge.targets import Spec, block, loop, target
from course_utils.settings import CONV_OUTPUT, Settings

_SPATIAL = " ".join(CONV_OUTPUT)
_WINDOW = "input_channels kernel_rows kernel_columns"


def conv2d() -> tirx.PrimFunc:
    """The network's convolution at batch 4, as TOPI writes it."""
    x, weight = te.placeholder((4, 1, 28, 28), name="x"), te.placeholder((32, 1, 3, 3), name="weight")
    return te.create_prim_func([x, weight, topi.nn.conv2d(x, weight, 1, 0, 1)])


def _conv_cases(rng: np.random.Generator) -> Iterator[Case]:
    inputs = signed(rng, 4, 1, 28, 28), signed(rng, 32, 1, 3, 3)
    yield Case.of("4 random images", inputs, [layers.conv2d(inputs=(0, 1))])


def classic_target(tile: tuple[int, int, int, int]) -> Kernel:
    images, channels, rows, columns = tile

    def tile_loops(name: str, reduce: str = "") -> Spec:
        lanes = loop({"rows": rows, "columns": columns}, block(name, _SPATIAL, reduce), kind="vectorized")
        return loop({"images": images, "channels": channels}, lanes, kind="unrolled")

    update = tile_loops("conv2d_nchw_update", _WINDOW)
    reduction = loop({"input_channels": 1}, loop({"kernel_rows": 3}, loop({"kernel_columns": 3}, update)))
    tiles = {axis: extent // size for (axis, extent), size in zip(CONV_OUTPUT.items(), tile, strict=True)}
    return target(loop(tiles, tile_loops("conv2d_nchw_init"), reduction, kind="parallel"))


def assignment(settings: Settings) -> Assignment:
    wanted = classic_target(settings.tile)
    conv_schedule = Exercise(
        id="conv_schedule",
        title="The target schedule",
        points=9,
        answer="schedule_conv2d",
        form=Scheduled(lambda given: conv2d()),
        cases=_conv_cases,
        structure=lambda attempt: compare(attempt.kernel, wanted, outline(conv2d()).kernel),
        target_nest=wanted,
        hints=(
            "Split each of the four output loops in two: which tile, and where inside the tile.",
            "One `reorder` gives: the four tile loops, the three reduction loops, the four loops inside the tile.",
            "Fuse each group, mark the three fused loops, and only then call `decompose_reduction`.",
        ),
    )
    return Assignment("03-schedule", "Scheduling a convolution", (conv_schedule,))
