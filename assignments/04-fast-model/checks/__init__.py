"""04-fast-model"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from tvm import IRModule, s_tir

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Finding,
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

from ..helpers.kernels import FEATURES, dense_kernel, features_kernel, hoist_init
from . import plans, schedules, spaces, targets, tiles, values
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


def _any_batch_cases(rng: np.random.Generator) -> Iterator[Case]:
    """A split may be too short for a batch, or store too much of it. That shows with nothing run."""
    yield from _features_cases(rng)
    yield Case("a batch of 4096", (), (), {"batch": 4096, "lanes": 4})


def _secret_features_cases(rng: np.random.Generator) -> list[Case]:
    return list(_features_cases(rng))[-1:]


def _dense_case(
    rng: np.random.Generator, label: str, batch: int, width: int, terms: int, **given: Any
) -> Case:
    inputs = [signed(rng, batch, terms), signed(rng, -(-100 // width), terms, width)]
    return Case.of(label, inputs, _DENSE, batch=batch, width=width, terms=terms, **given)


def _tile_cases(rng: np.random.Generator) -> Iterator[Case]:
    for batch, (name, (lanes, registers)) in zip((48, 24, 72), _UNITS.items(), strict=True):
        label = f"{registers} registers of {lanes} lanes ({name}), batch {batch}"
        yield _dense_case(rng, label, batch, 2 * lanes, FEATURES, lanes=lanes, registers=registers)


def _cache_cases(rng: np.random.Generator) -> Iterator[Case]:
    """112 KB holds the weights of 208 terms, but not their features too. Wide panels leave least room."""
    machines = ("AVX2", 256, 120), ("AVX-512", 112, 24), ("NEON", 16, 48), ("AVX-512", 16, 24)
    for name, size, batch in machines:
        lanes, registers = _UNITS[name]
        given = {"lanes": lanes, "registers": registers, "cache": size * 1024}
        label = f"{name} with a cache of {size} KB, batch {batch}"
        yield _dense_case(rng, label, batch, 2 * lanes, FEATURES, **given)


def _thread_cases(rng: np.random.Generator) -> Iterator[Case]:
    """9 turns on 2 threads are exactly 90%, and 17 on 19 just under. On 16, two loops never get there."""
    settings = (24, 4, 3), (6, 4, 3), (1, 2, 3), (9, 2, 3), (17, 19, 3), (5, 4, 1), (3, 16, 2)
    for batch, threads, loops in settings:
        sizes = " × ".join(map(str, (batch, 7, 16)[:loops]))
        yield _dense_case(
            rng, f"loops of {sizes} on {threads} threads", batch, 16, 32, threads=threads, loops=loops
        )


def _space_cases(rng: np.random.Generator) -> Iterator[Case]:
    for lanes in (8, 4):
        yield _dense_case(rng, f"one draw, with {lanes} lanes", 120, 2 * lanes, FEATURES, lanes=lanes)


def _network_cases(rng: np.random.Generator) -> Iterator[Case]:
    """67 is prime, and beyond any block of images that an answer is likely to choose. 257 is beyond the
    lesson's own batches, and is only built, as it would take long to run."""
    yield from (cnn_case(rng, batch) for batch in (4, 1, 64, 67))
    yield Case("a batch of 257", (), (), cnn_case(rng, 1).given | {"batch_size": 257})


def _secret_network_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield cnn_case(rng, int(rng.choice([2, 3, 5, 6, 7, 9, 13])))


_FEATURES_FORM = Scheduled(
    lambda given: features_kernel(given["batch"]), lambda answer, sch, given: answer(sch, given["lanes"])
)


def _dense_form(schedule: Callable[[Answer, s_tir.Schedule, Given], None]) -> Scheduled:
    def call(answer: Answer, sch: s_tir.Schedule, given: Given) -> None:
        schedule(answer, sch, given)
        if any(changes_program(instruction[0]) for instruction in trace_data(sch)[0]):
            hoist_init(sch)

    return Scheduled(lambda given: dense_kernel(given["batch"], given["width"], given["terms"]), call)


def _dense_with(*names: str) -> Scheduled:
    return _dense_form(lambda answer, sch, given: answer(sch, *(given[name] for name in names)))


class _Watched(dict[str, np.ndarray]):
    """Notes which names may have been looked up. It explains wrong numbers, and has no part in the mark."""

    read: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read |= {name}
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        """With this defined, `dict(weights)` and `**weights` go through the other two methods."""
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        # These can hand out any array. `values` is left out, since the judge itself calls it on an argument.
        if name in ("get", "items", "keys", "copy", "pop", "setdefault"):
            self.read = frozenset(self)
        return super().__getattribute__(name)


def _build_network(answer: Answer, given: Given) -> Any:
    weights = _Watched({name: array.copy() for name, array in given["weights"].items()})
    module = answer(weights, given["batch_size"])
    unread = ", ".join(f"`{name}`" for name in given["weights"] if name not in weights.read)
    if unread and isinstance(module, IRModule) and "main" in module:
        # The module is all that reaches the judge, so the note travels in it.
        module = module.clone()
        module["main"] = module["main"].with_attr("unread_weights", unread)
    for name, array in given["weights"].items():
        if not np.array_equal(weights.get(name, ()), array):
            message = f"Your function changed `weights[{name!r}]`, so a second call would go wrong."
            raise Wrong(
                Finding("input-changed", message, advice="Keep the new array under a name of its own.")
            )
    return module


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


kernel_profile = exercise(Value(), cases=values.profile_cases, requires=values.check_profile)
cpu_target = exercise(
    Value(targets.call_assembly_for), cases=targets.target_cases, requires=targets.check_assembly
)
dense_roofline = exercise(Value(), cases=values.roofline_cases, requires=values.check_roofline)
channels_last = exercise(
    _FEATURES_FORM,
    cases=_any_batch_cases,
    secret_cases=_secret_features_cases,
    structure=schedules.channels_last,
    notes=_features_speed,
)
fuse_features = exercise(
    Scheduled(_FEATURES_FORM.start, schedules.call_fuse_features),
    cases=_any_batch_cases,
    secret_cases=_secret_features_cases,
    structure=schedules.fused,
    notes=_features_speed,
)
pack_weights = exercise(
    Value(values.call_pack_weights), cases=values.packing_cases, explain=values.explain_packing
)
register_tile = exercise(
    _dense_with("lanes", "registers"),
    cases=_tile_cases,
    before_run=tiles.overrun,
    structure=tiles.register_tile,
    notes=_dense_speed,
)
cache_blocks = exercise(
    _dense_with("lanes", "registers", "cache"),
    cases=_cache_cases,
    before_run=tiles.overrun,
    structure=tiles.cache_blocks,
    notes=_dense_speed,
)
threads = exercise(
    _dense_form(schedules.call_spread),
    cases=_thread_cases,
    structure=schedules.threaded,
)
fast_cnn = exercise(
    Module(_build_network, "IRModule"),
    cases=_network_cases,
    secret_cases=_secret_network_cases,
    structure=network_structure,
    explain=explain_network,
    notes=spills_here,
    baseline=pytorch_baseline,
)
search_space = exercise(
    _dense_form(spaces.call_dense_space), cases=_space_cases, structure=spaces.search_space
)
plan_tile = exercise(Value(plans.call_plan_tile), cases=plans.plan_cases, requires=plans.check_plans)
