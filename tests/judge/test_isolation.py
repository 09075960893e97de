"""Whatever compiled code does is a finding, and the caller lives."""

import os
from contextlib import closing
from dataclasses import replace

import pytest
from tvm import te, tirx, topi
from tvm.script import tirx as T

from course_utils.diagnose import layers
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.cases import Case, case
from course_utils.judge.exercise import Exercise
from course_utils.judge.forms import Module, Scheduled
from course_utils.judge.verdict import cases_of, judge
from course_utils.processes.inside import Setup
from course_utils.processes.launch import Launcher
from course_utils.processes.process import Limits

RELU = Exercise(
    Module(),
    lambda draw: [case(draw.signed(8), label="8 numbers", expected=[layers.relu()])],
    limits=Limits(seconds=1, megabytes=600),
    id="relu8",
    points=1,
)


def verdict(func, exercise=RELU, **options):
    return judge(exercise, LocalAnswer(lambda: func, exercise), **options)


@T.prim_func(s_tir=True)
def right(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    for i in range(8):
        y[i] = T.max(x[i], 0.0)


@T.prim_func(s_tir=True)
def wild_store(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    for i in range(8):
        y[T.Cast("int64", T.abs(x[i]) * 1e15)] = x[i]


@T.prim_func(s_tir=True)
def endless(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    while x[0] == x[0] + T.float32(0):
        y[0] = x[0]


@T.prim_func(s_tir=True)
def calls_c(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    for i in range(8):
        y[i] = T.call_extern("float32", "fmaxf", x[i], T.float32(0))


@T.prim_func(s_tir=True)
def half(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    for i in range(4):
        y[i] = T.max(x[i], 0.0)


@T.prim_func(s_tir=True)
def no_init(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    total = T.sblock_alloc_buffer((8,))
    for i in range(8):
        total[i] = total[i] + T.max(x[i], 0.0)
        y[i] = total[i]


@T.prim_func(s_tir=True)
def lucky(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    for i in range(9):
        y[i] = T.max(x[i], 0.0)


@T.prim_func(s_tir=True)
def guarded(x: T.Buffer((8,), "float32"), y: T.Buffer((8,), "float32")):
    for i in range(9):
        if i < 8:
            y[i] = T.max(x[i], 0.0)


def test_a_stray_access_fails_even_with_right_numbers_and_a_guarded_one_does_not():
    assert "`x` is read out of bounds" in verdict(lucky).findings[0].message
    assert verdict(guarded).passed


def hog():
    x = te.placeholder((8,))
    big = te.compute((1 << 28,), lambda i: x[i % 8])
    return te.create_prim_func([x, te.compute((8,), lambda i: tirx.max(big[i], 0.0))])


@pytest.mark.parametrize(
    ("func", "code"),
    [
        (wild_store, "crash"),
        (endless, "timeout"),
        (hog(), "out-of-memory"),
        (calls_c, "outside-call"),
        (half, "output-partly-written"),
        (no_init, "output-read-first"),
    ],
)
def test_the_next_check_works_after(func, code):
    report = verdict(func, RELU if code == "timeout" else replace(RELU, limits=Limits(megabytes=600)))
    assert (report.status, report.findings[0].code) == ("failed", code), str(report)
    assert verdict(right).passed


def test_without_fork():
    with closing(Launcher(Setup(os.getpid()), forks=False, ahead=True)) as launcher:
        assert verdict(wild_store, launcher=launcher.throwaway).findings[0].code == "crash"
        assert verdict(right, launcher=launcher.throwaway).passed


def test_an_endless_python_loop_is_interrupted():
    def answer():
        while True:
            pass

    assert judge(RELU, LocalAnswer(answer, RELU, seconds=0.2)).findings[0].code == "timeout"


def test_the_graders_own_fault_is_no_mark():
    def broken():
        raise OSError("no processes left")

    report = verdict(right, launcher=broken)
    assert report.status == "error" and "no processes left" in str(report) and "0 /" not in str(report)


def test_secret_cases_catch_a_memorised_answer():
    (wanted,) = cases_of(RELU)[0].expected
    x = te.placeholder((8,))
    func = te.create_prim_func([x, topi.utils.const_vector(wanted)])
    assert verdict(func).passed
    assert not verdict(func, secret=1).passed


def matmul_relu(given):
    a, b = te.placeholder((2, 16, 16)), te.placeholder((2, 16, 16))
    k = te.reduce_axis((0, 16))
    y = te.compute((2, 16, 16), lambda n, i, j: te.sum(a[n, i, k] * b[n, k, j], axis=k), name="Y")
    return te.create_prim_func([a, b, te.compute(y.shape, lambda *i: tirx.max(y[i], 0.0), name="C")])


def test_a_schedule_with_wrong_numbers_is_bisected():
    def cases(rng):
        a, b = rng.signed(2, 16, 16), rng.signed(2, 16, 16)
        return [Case("two products", (a, b), ((a @ b).clip(0),))]

    def answer(sch):
        n, i, j, k = sch.get_loops("Y")
        outer, inner = sch.split(j, [None, 8])
        sch.vectorize(inner)
        sch.reverse_compute_at(sch.get_sblock("C"), inner)
        sch.unroll(outer)

    exercise = replace(RELU, form=Scheduled(matmul_relu), cases=cases, limits=Limits())
    finding = judge(exercise, LocalAnswer(answer, exercise)).findings[0]
    assert "numbers are wrong from step 3" in finding.message
    assert "sch.reverse_compute_at(" in finding.where
