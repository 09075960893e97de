"""Hand-written kernels: what is found in the wrong ones, and that nothing is in the right ones."""

import inspect

import numpy as np
import pytest
from tvm.script import tirx as T

from course_utils import gpu
from course_utils.gpu import limits
from tests.gpu.schedules import arrays

(X,) = arrays((64,))


def first(program, code, *words, **options):
    run = gpu.simulate(program, X, **options)
    assert run.findings and run.findings[0].code == code, run
    assert [word for word in words if word not in str(run.findings[0])] == [], run
    return run


def right(program, wanted, **options):
    run = gpu.simulate(program, X, **options)
    assert run.findings == (), run
    np.testing.assert_allclose(run.outputs[0], wanted, rtol=1e-5, atol=1e-5)
    return run


def scan(kind):
    @T.prim_func(s_tir=True)
    def kernel(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            sums = T.alloc_shared((64,), "float32")
            sums[t] = x[t]
            for step in range(6):
                if kind == "in place":
                    if t >= (1 << step):
                        sums[t] = sums[t] + sums[t - (1 << step)]
                elif kind == "mended":
                    earlier = T.if_then_else(t >= (1 << step), sums[t - (1 << step)], 0.0)
                    T.tvm_storage_sync("shared")
                    sums[t] += earlier
                elif t >= (1 << step):
                    other = sums[t - (1 << step)]
                    if kind == "barrier in the branch":
                        T.tvm_storage_sync("shared")
                    sums[t] += other
            y[t] = sums[t]

    return kernel


def test_a_race_inside_one_statement_stays_and_is_named():
    lines, start = inspect.getsourcelines(scan)
    line = start + next(n for n, text in enumerate(lines) if "sums[t] = sums[t] +" in text)
    run = first(scan("in place"), "race", "`sums[1]`", "thread 2 reads", "thread 1 writes", f"line {line}")
    assert run.findings[0].where == f"line {line}: `sums[t] = sums[t] + sums[t - (1 << step)]`"
    race = run.hazards[0]
    assert (race.buffer, race.index) == ("sums", (1,))
    assert (race.first.thread, race.second.thread) == ((2, 0, 0), (1, 0, 0))
    assert race.first.phase == race.second.phase


def test_the_scans_other_forms():
    right(scan("mended"), X.cumsum())
    first(scan("mended"), "race", "from one turn to the next", insert_barriers=False)
    first(scan("barrier in the branch"), "divergent-barrier", "thread 1 meets", "thread 0 does not")
    first(scan("no barrier in the branch"), "barrier-needed-in-branch", "`sums[t] += other`")


@pytest.mark.parametrize(("blocks", "words"), [(1, "64 threads write"), (64, "blocks run in any order")])
def test_adding_into_one_element(blocks, words):
    threads = 64 // blocks

    @T.prim_func(s_tir=True)
    def total(x: T.Buffer((64,), "float32"), y: T.Buffer((1,), "float32")):
        for b in T.thread_binding(blocks, "blockIdx.x"):
            for t in T.thread_binding(threads, "threadIdx.x"):
                y[0] = 0.0
                y[0] += x[b + t]

    first(total, "race", "`y[0]`", words)


@pytest.mark.parametrize("across", [0, 1])
def test_a_barrier_orders_global_memory_only_within_a_block(across):
    @T.prim_func(s_tir=True)
    def swap(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32"), z: T.Buffer((64,), "float32")):
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(32, "threadIdx.x"):
                y[b * 32 + t] = x[b * 32 + t]
                T.tvm_storage_sync("shared")
                z[b * 32 + t] = y[(b + across) % 2 * 32 + 31 - t]

    assert [finding.code for finding in gpu.simulate(swap, X).findings] == ["race"] * across


@pytest.mark.parametrize(("waiting", "codes"), [(2, []), (1, ["race"])])
def test_a_barrier_that_whole_blocks_skip_protects_only_the_others(waiting, codes):
    @T.prim_func(s_tir=True)
    def reverse(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for b in T.thread_binding(3, "blockIdx.x"):
            for t in T.thread_binding(32, "threadIdx.x"):
                tile = T.alloc_shared((32,), "float32")
                tile[t] = x[b % 2 * 32 + t]
                if b < waiting:
                    T.tvm_storage_sync("shared")
                if b < 2:
                    y[b * 32 + t] = tile[31 - t]

    run = gpu.simulate(reverse, X, insert_barriers=False)
    assert [finding.code for finding in run.findings] == codes
    assert [hazard.first.block for hazard in run.hazards] == [(1, 0, 0)] * len(codes)


def test_writing_the_same_value_is_only_waste():
    @T.prim_func(s_tir=True)
    def scale(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            factor = T.alloc_shared((1,), "float32")
            factor[0] = x[5]
            y[t] = x[t] * factor[0]

    assert [note.code for note in right(scale, X * X[5], insert_barriers=False).warnings] == ["same-value"]


@pytest.mark.parametrize(("size", "words"), [(32, "`tile[-1]`"), (34, "nobody has written")])
def test_a_tile_without_its_border(size, words):
    shift = (size - 32) // 2

    @T.prim_func(s_tir=True)
    def smooth(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(32, "threadIdx.x"):
                tile = T.alloc_shared((size,), "float32")
                tile[t + shift] = x[b * 32 + t]
                y[b * 32 + t] = tile[t + shift - 1] + tile[t + shift + 1]

    first(smooth, "missing-border", "Thread 0 of block 0", words)


@pytest.mark.parametrize(
    ("threads", "adds", "code", "words"),
    [
        (70, False, "out-of-bounds", "Thread 64 reads `x[64]`"),
        (60, False, "output-not-written", "`y[60]`"),
        (64, True, "uninitialised-read", "Thread 0 reads `y[0]`"),
    ],
)
def test_stray_accesses(threads, adds, code, words):
    @T.prim_func(s_tir=True)
    def copy(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for t in T.thread_binding(threads, "threadIdx.x"):
            if adds:
                y[t] += x[t]
            else:
                y[t] = x[t]

    first(copy, code, words)


def test_a_local_that_only_some_threads_set():
    @T.prim_func(s_tir=True)
    def shift(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            own = T.alloc_local((1,), "float32")
            if t < 63:
                own[0] = x[t + 1]
            y[t] = own[0]

    first(shift, "uninitialised-read", "Thread 63 reads `own[0]`")


def test_loops_that_threads_leave_at_different_times():
    @T.prim_func(s_tir=True)
    def exits(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        t = T.launch_thread("threadIdx.x", 70)
        if t >= 64:
            T.thread_return()
        total = T.float32(0)
        for k in range(t + 1):
            if k % 3 == t % 3:
                continue
            if k > 60 - t:
                break
            total += x[k]
        size = 1
        while size <= t:
            size *= 2
        y[t] = total + size

    sums = [sum(X[k] for k in range(min(t, 60 - t) + 1) if k % 3 != t % 3) for t in range(64)]
    right(exits, [total + (1 << t.bit_length()) for t, total in enumerate(sums)])


def test_a_temporary_in_a_loop_holds_each_steps_own_value():
    @T.prim_func(s_tir=True)
    def squares(x: T.Buffer((64,), "float32"), y: T.Buffer((8,), "float32")):
        for t in T.thread_binding(8, "threadIdx.x"):
            total = T.float32(0)
            last = T.float32(0)
            for k in range(8):
                last = x[t * 8 + k]
                total += last * last
            for k in range(8):
                total += last  # Here it is the value of the step before.
                last = x[t * 8 + k]
            y[t] = total

    rows = X.reshape(8, 8)
    right(squares, (rows**2).sum(1) + rows.sum(1))


def test_an_endless_loop_is_stopped(monkeypatch):
    @T.prim_func(s_tir=True)
    def endless(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            step = 0
            while step < 64:
                step *= 2
            y[t] = x[step]

    monkeypatch.setattr(limits, "MOST_STEPS", 500)
    assert first(endless, "too-long", "500 steps").outputs == ()


def test_what_cannot_be_simulated_is_refused_by_name():
    @T.prim_func(s_tir=True)
    def atomic(x: T.Buffer((64,), "float32"), y: T.Buffer((1,), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            T.evaluate(T.call_extern("float32", "atomicAdd", y.data, x[t]))

    first(atomic, "not-simulated", "`T.call_extern`")
