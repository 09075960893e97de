"""04-fast-model"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from tvm import s_tir

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Given,
    Layer,
    Module,
    Scheduled,
    Value,
    Wrong,
    changes_program,
    cnn_case,
    duration,
    exercise,
    layers,
    pytorch_baseline,
    signed,
    trace_data,
)

from ..helpers.kernels import FEATURES, USEFUL_OPERATIONS, dense_kernel, features_kernel, hoist_init
from . import schedules, values
from .network import explain_network, network_structure, spills_here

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


kernel_profile = exercise(Value(), cases=values.profile_cases, requires=values.check_profile)
cpu_target = exercise(
    Value(values.call_assembly_for), cases=values.target_cases, requires=values.check_assembly
)
dense_roofline = exercise(Value(), cases=values.roofline_cases, requires=values.check_roofline)
channels_last = exercise(
    _FEATURES_FORM, cases=_features_cases, structure=schedules.channels_last, notes=_features_speed
)
fuse_features = exercise(
    _FEATURES_FORM, cases=_features_cases, structure=schedules.fused, notes=_features_speed
)
pack_weights = exercise(Value(), cases=values.packing_cases, explain=values.explain_packing)
register_tile = exercise(
    _dense_with("lanes", "registers"),
    cases=_tile_cases,
    structure=schedules.register_tile,
    notes=_dense_speed,
)
cache_blocks = exercise(
    _dense_with("lanes", "registers", "cache"),
    cases=_cache_cases,
    structure=schedules.cache_blocks,
    notes=_dense_speed,
)
threads = exercise(
    _dense_form(lambda sch, given: [list(sch.get_loops("dense"))[:-1], given["threads"]]),
    cases=_thread_cases,
    structure=schedules.threaded,
)
fast_cnn = exercise(
    Module(),
    cases=_network_cases,
    secret_cases=_secret_network_cases,
    structure=network_structure,
    explain=explain_network,
    notes=_network_notes,
    baseline=pytorch_baseline,
)
search_space = exercise(_dense_with("lanes"), cases=_space_cases, structure=schedules.search_space)
