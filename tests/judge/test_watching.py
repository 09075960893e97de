"""A hand-written kernel's accesses, checked and counted in the throwaway process."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from tvm.script import tirx as T

from course_utils import assess
from course_utils.judge.forms import module_artefact
from course_utils.judge.worker import Worker
from course_utils.structure import instruments
from tests.solutions import solution

ROW = np.arange(8, dtype="float32")


def watch(kernel):
    worker = Worker(None)
    worker.load(module_artefact(kernel), "", None, None)
    return worker.watch("main", (ROW,), ((8,),))


def test_it_counts_what_runs_and_nothing_that_a_condition_skips():
    @T.prim_func
    def kernel(X: T.Buffer((8,), "float32"), Y: T.Buffer((8,), "float32")):
        held = T.alloc_buffer((3,), "float32")
        square = X.view(2, 4)
        for i in T.parallel(8):
            Y[i] = T.if_then_else(i < 2, X[i + 6], square[1, 0] + X[0])
        held[0] = 0
        while held[0] < X[3]:
            held[0] += 1

    watched = watch(kernel)
    assert watched.stop is None and watched.doubts == {}
    assert watched.arrays[1].tolist() == [6, 7, 4, 4, 4, 4, 4, 4]
    assert (watched.turns, watched.reads["X"], watched.writes["Y"]) == (8 + 3, 2 + 6 * 2 + 4, 8)
    assert watched.allocated == {"held": 12}


def strays():
    @T.prim_func
    def kernel(X: T.Buffer((8,), "float32"), Y: T.Buffer((8,), "float32")):
        for i in range(8):
            Y[i] = X[T.int32(X[i]) * 3]

    return kernel


def races():
    @T.prim_func
    def kernel(X: T.Buffer((8,), "float32"), Y: T.Buffer((8,), "float32")):
        for i in T.parallel(8):
            Y[i // 2] = X[i]

    return kernel


def points():
    @T.prim_func
    def kernel(X: T.Buffer((8,), "float32"), Y: T.Buffer((8,), "float32")):
        Y[0] = T.decl_buffer((1,), "float32", data=T.address_of(X[1]))[0]

    return kernel


def views_too_much():
    @T.prim_func
    def kernel(X: T.Buffer((8,), "float32"), Y: T.Buffer((8,), "float32")):
        wide = T.decl_buffer((800,), "float32", data=Y.data)
        wide[700] = X[0]

    return kernel


@pytest.mark.parametrize(
    ("make", "kind", "buffer", "index"),
    [
        (strays, "outside", "X", 9),
        (races, "shared", "Y", 0),
        (points, "pointer", "", 0),
        (views_too_much, "pointer", "", 0),
    ],
)
def test_it_stops_at_the_first_bad_access(make, kind, buffer, index):
    stop = watch(make()).stop
    assert (stop.kind, stop.buffer, stop.index) == (kind, buffer, index)


LOOKS_AHEAD = (
    "norm = T.float32(0)",
    "norm = T.float32(0)\n"
    "            for j, c in T.grid(total, d):\n"
    "                mix[c] = K[shared, j, c]",
)
EVERY_PAIR = (
    "total += scores[j]",
    "for other in range(seen):\n"
    "                        total += T.if_then_else(other == j, scores[other], 0.0)",
)


@pytest.mark.parametrize(
    ("exercise", "edit", "missed"),
    [
        ("tiled_attention", LOOKS_AHEAD, "One pass over the keys"),
        pytest.param("cached_attention", EVERY_PAIR, "Work for one token", marks=pytest.mark.whole_lessons),
    ],
)
def test_the_answers_process_has_no_say_in_a_count(exercise, edit, missed):
    wasteful, read = solution(exercise, edit), instruments.Instrumented.read

    def thrifty(*arguments):
        watched = read(*arguments)
        return replace(watched, turns=1, reads=dict.fromkeys(watched.reads, 0))

    with mock.patch.object(instruments.Instrumented, "read", thrifty):
        report = assess(exercise, wasteful)
    assert report.status == "partial" and [p.name for p in report.properties if not p.ok] == [missed]


@pytest.mark.whole_lessons
def test_work_that_is_skipped_where_it_is_counted_earns_nothing():
    idle = solution("cached_attention", ("range(rows)", "range(rows * (capacity < 100))"))
    report = assess("cached_attention", idle)
    assert report.score == 0 and "wrong for token 160 in a cache of 160" in str(report)


def test_a_variable_in_a_vectorized_loop_is_doubted_only_if_the_lanes_differ_in_it():
    @T.inline
    def double(X, Y, step):
        for i in T.vectorized(8):
            twice = X[i * step] * 2
            Y[i] = twice

    def kernel(step):
        @T.prim_func(s_tir=True)
        def main(X: T.Buffer((8,), "float32"), Y: T.Buffer((8,), "float32")):
            double(X, Y, step)

        return main

    assert watch(kernel(0)).cause is None
    cause = watch(kernel(1)).cause
    assert cause.finding.code == "vectorized-variable" and cause.buffer == "twice" and cause.line
