"""04-fast-model"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from tvm import s_tir

from course_utils.diagnose import layers
from course_utils.diagnose.reference import Layer
from course_utils.exercises.fast_model import schedules, values
from course_utils.exercises.fast_model.network import explain_network, network_structure, spills_here
from course_utils.exercises.network import cnn_case, pytorch_baseline
from course_utils.ir.read_trace import changes_program, trace_data
from course_utils.judge.attempt import Attempt, Wrong
from course_utils.judge.exercise import Assignment, Case, Exercise, signed
from course_utils.judge.forms import Answer, Given, Module, Scheduled, Value
from course_utils.render.charts import duration
from course_utils.settings import Settings
from course_utils.speed.kernels import FEATURES, USEFUL_OPERATIONS, dense_kernel, features_kernel, hoist_init

#: Lanes and registers.
_UNITS = {"AVX2": (8, 16), "AVX-512": (16, 32), "NEON": (4, 32)}

_FEATURES = (
    Layer("the convolution", lambda x, w: torch.conv2d(x, w.permute(2, 0, 1)[:, None]), (0, 1)),
    layers.bias(inputs=("the convolution", 2), axes=layers.IMAGE_AXES),
    layers.relu(),
    layers.max_pool(),
    Layer("channels last", lambda x: x.permute(0, 2, 3, 1), axes=("image", "row", "column", "channel")),
)
_DENSE = (
    Layer("the product", lambda x, w: (x @ w).transpose(0, 1), (0, 1), axes=("image", "panel", "column")),
)


def _features_cases(rng: np.random.Generator) -> Iterator[Case]:
    for batch, (name, (lanes, _)) in zip((4, 3, 1), _UNITS.items(), strict=True):
        inputs = [signed(rng, batch, 1, 28, 28), signed(rng, 3, 3, 32), signed(rng, 32)]
        yield Case.of(f"{lanes} lanes ({name}), batch {batch}", inputs, _FEATURES, batch=batch, lanes=lanes)


def _dense_case(
    rng: np.random.Generator, label: str, batch: int, width: int, terms: int, **given: Any
) -> Case:
    inputs = [signed(rng, batch, terms), signed(rng, -(-100 // width), terms, width)]
    return Case.of(label, inputs, _DENSE, batch=batch, width=width, terms=terms, **given)


def _tile_cases(rng: np.random.Generator) -> Iterator[Case]:
    for name, (lanes, registers) in _UNITS.items():
        label = f"{registers} registers of {lanes} lanes ({name})"
        yield _dense_case(rng, label, 24, 2 * lanes, FEATURES, lanes=lanes, registers=registers)


def _cache_cases(rng: np.random.Generator) -> Iterator[Case]:
    for name, size in (("AVX2", 256), ("AVX-512", 64)):
        lanes, registers = _UNITS[name]
        given = {"lanes": lanes, "registers": registers, "cache": size * 1024}
        yield _dense_case(rng, f"{name} with a cache of {size} KB", 48, 2 * lanes, FEATURES, **given)


def _thread_cases(rng: np.random.Generator) -> Iterator[Case]:
    for batch, threads in ((24, 4), (6, 4), (1, 2), (19, 2)):
        yield _dense_case(rng, f"batch {batch} on {threads} threads", batch, 16, 32, threads=threads)


def _space_cases(rng: np.random.Generator) -> Iterator[Case]:
    for lanes in (8, 16):
        yield _dense_case(rng, f"one draw, with {lanes} lanes", 24, 2 * lanes, FEATURES, lanes=lanes)


def _network_cases(rng: np.random.Generator) -> Iterator[Case]:
    """67 is prime, and beyond any block of images that an answer is likely to choose."""
    return (cnn_case(rng, batch) for batch in (4, 1, 64, 67))


def _secret_network_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield cnn_case(rng, int(rng.choice([2, 3, 5, 6, 7, 9, 13])))


_FEATURES_FORM = Scheduled(
    lambda given: features_kernel(given["batch"]), lambda answer, sch, given: answer(sch, given["lanes"])
)


def _dense_form(arguments: Callable[[s_tir.Schedule, Given], list[Any]]) -> Scheduled:
    def call(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
        answer(sch, *arguments(sch, given))
        if any(changes_program(instruction[0]) for instruction in trace_data(sch)[0]):
            hoist_init(sch)

    return Scheduled(lambda given: dense_kernel(given["batch"], given["width"], given["terms"]), call)


def _dense_with(*names: str) -> Scheduled:
    return _dense_form(lambda _, given: [given[name] for name in names])


def _speed(attempt: Attempt, operations: int) -> Iterator[str]:
    with suppress(Wrong):  # A timing that fails must cost no marks.
        seconds = attempt.time(0.03)
        yield (
            f"Not marked: for {attempt.case.label}, one run took {duration(seconds)} on one thread of this "
            f"machine, which is {operations / seconds / 1e9:.3g} GFLOP/s of useful operations."
        )


def _features_speed(attempt: Attempt) -> Iterator[str]:
    return _speed(attempt, 2 * attempt.case.given["batch"] * 26 * 26 * 32 * 9)


def _dense_speed(attempt: Attempt) -> Iterator[str]:
    return _speed(attempt, 2 * attempt.case.given["batch"] * FEATURES * 100)


def _network_notes(attempt: Attempt) -> Iterator[str]:
    yield from _speed(attempt, len(attempt.case.inputs[0]) * USEFUL_OPERATIONS)
    yield from spills_here(attempt)


_EXERCISES = (
    Exercise(
        "kernel_profile",
        "Profile by kernel",
        2,
        "profile",
        Value(),
        values.profile_cases,
        (
            "There are two steps: one within a run, and one across the runs.",
            "Within a run, a name can appear more than once. `collections.Counter` adds up floats as well.",
            "Make a dict of totals for each run. Then, for each name, take the `min` of its totals.",
        ),
        requires=values.check_profile,
    ),
    Exercise(
        "cpu_target",
        "Compile for a named CPU",
        2,
        "assembly_for",
        Value(values.call_assembly_for),
        values.target_cases,
        (
            "Look at the dict that `host_target()` printed. Which entries name the machine?",
            "`tvm.target.Target` takes a dict with the keys `kind`, `mtriple` and `mcpu`.",
            "Give that target to `tirx.build`, and ask the result for its source as in the example above.",
        ),
        requires=values.check_assembly,
    ),
    Exercise(
        "dense_roofline",
        "The dense layer's roof",
        2,
        "dense_roofline",
        Value(),
        values.roofline_cases,
        (
            "Count two things first: operations, and bytes.",
            "Each output of each image sums `inputs` products. Three arrays of float32 have to move.",
            "The arithmetic needs operations / peak, and the traffic needs bytes / bandwidth. Which one "
            "decides?",
        ),
        requires=values.check_roofline,
    ),
    Exercise(
        "channels_last",
        "Lanes along the channels",
        3,
        "vectorize_conv",
        _FEATURES_FORM,
        _features_cases,
        (
            "Which loop of `conv` moves along the last axis of both `w` and the output?",
            "Split the channels by `lanes`. The inner piece becomes the vector.",
            "`reorder` so that both of the window's loops stand outside the lanes, then `vectorize` the "
            "lanes.",
        ),
        structure=schedules.channels_last,
        notes=_features_speed,
    ),
    Exercise(
        "fuse_features",
        "Four layers in one pass",
        4,
        "fuse_features",
        _FEATURES_FORM,
        _features_cases,
        (
            "Start from the end: `pool` keeps its loops, and everything else moves into them.",
            "Inline `bias` and `relu`. Then `compute_at` the convolution under the loop over `pool`'s "
            "columns.",
            "After `compute_at`, fetch the loops of `conv` again: the last three are its channels and its "
            "window. Vectorize each of the two blocks as in the last exercise.",
        ),
        structure=schedules.fused,
        notes=_features_speed,
    ),
    Exercise(
        "pack_weights",
        "Pack the dense weights",
        3,
        "pack_weights",
        Value(),
        values.packing_cases,
        (
            "Do it in three moves, and print the shape after each: order the inputs, pad the outputs, cut "
            "panels.",
            "`reshape` only relabels, and `transpose` moves data. To move an axis, first reshape so that it "
            "exists.",
            "The shapes go (100, 32, 13, 13), (100, 13, 13, 32), (100, 5408), (panels × width, 5408), "
            "(panels, width, 5408), (panels, 5408, width).",
        ),
        explain=values.explain_packing,
    ),
    Exercise(
        "register_tile",
        "Tile for the registers",
        4,
        "tile_dense",
        _dense_with("lanes", "registers"),
        _tile_cases,
        (
            "`one_image` has two accumulators. With `rows` images in the tile, how many are there?",
            "Split the images by a `rows` that divides 24, such that 2 × rows + 3 is at most `registers`.",
            "The order is: tile of images, panel, term, image in the tile, vector, lane. Unroll the two "
            "loops before the lanes.",
        ),
        structure=schedules.register_tile,
        notes=_dense_speed,
    ),
    Exercise(
        "cache_blocks",
        "Block for the cache",
        4,
        "block_dense",
        _dense_with("lanes", "registers", "cache"),
        _cache_cases,
        (
            "Start from your register tile, and split one more loop.",
            "For a block of `terms` terms, one tile of images reads 4 × terms × (rows + panels × width) "
            "bytes.",
            "Take the largest divisor of 5408 for which that fits. The order is: block of terms, tile of "
            "images, panel, term in the block, and then the tile.",
        ),
        structure=schedules.cache_blocks,
        notes=_dense_speed,
    ),
    Exercise(
        "threads",
        "Share out the work",
        3,
        "spread",
        _dense_form(lambda sch, given: [list(sch.get_loops("dense"))[:-1], given["threads"]]),
        _thread_cases,
        (
            "Go through `loops` from the outermost, and keep the product of their extents.",
            "With `turns` turns, the busiest thread has ceil(turns / threads) of them, and the others wait "
            "for it.",
            "Stop at the first loop that brings the share to 0.9. `fuse` the loops up to it, and mark the "
            "result `parallel`. `fuse` accepts a single loop too.",
        ),
        structure=schedules.threaded,
    ),
    Exercise(
        "fast_cnn",
        "The whole model",
        10,
        "build_fast_cnn",
        Module(),
        _network_cases,
        (
            "Begin with what you have: `assemble` with your fused features, packed weights and register "
            "tile.",
            "Your tile assumed that `rows` divides the batch. Choose `rows` from the batch size, or round "
            "the batch up to whole tiles and drop the extra results.",
            "The simplest rule that is always right: the largest `rows` that fits the registers and divides "
            "`batch_size`. When that is 1, wider panels give you the accumulators back.",
        ),
        secret_cases=_secret_network_cases,
        structure=network_structure,
        explain=explain_network,
        notes=_network_notes,
        baseline=pytorch_baseline,
    ),
    Exercise(
        "search_space",
        "Write a search space",
        3,
        "dense_space",
        _dense_with("lanes"),
        _space_cases,
        (
            "It is your blocked schedule, with the two numbers that you worked out left open.",
            "`sch.sample_perfect_tile(loop, n=2, max_innermost_factor=...)` gives the two factors for one "
            "`split`.",
            "Draw once for the images, with an inner factor of up to 12, and once for the terms, with up to "
            "1024. Split the columns by `lanes` as before.",
        ),
        structure=schedules.search_space,
    ),
)


def assignment(_settings: Settings) -> Assignment:
    return Assignment("04-fast-model", "Making the model fast", _EXERCISES)
