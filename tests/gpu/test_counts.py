"""The simulator's counts, on cases whose counts are known."""

import numpy as np
import pytest
from tvm import te
from tvm.script import tirx as T

from course_utils import gpu
from tests.gpu import schedules as s
from tests.gpu.random_schedules import draw


def clean(program, *inputs, **options):
    run = gpu.simulate(program, *inputs, **options)
    assert run.findings == (), run
    return run


def gather(index, size=2048, threads=32, dtype="float32"):
    a = te.placeholder((size,), dtype, name="A")
    return s.spread(s.schedule(a, te.compute((threads,), lambda i: a[index(i)], name="B")), "B", threads)


@pytest.mark.parametrize(
    ("index", "sectors", "least"),
    [
        (lambda i: i, 4, 4),
        (lambda i: 31 - i, 4, 4),
        (lambda i: i + 1, 5, 4),
        (lambda i: 2 * i, 8, 4),
        (lambda i: 8 * i, 32, 4),
        (lambda i: 64 * i, 32, 4),
        (lambda i: 7, 1, 1),
    ],
)
def test_sectors_of_one_warp(index, sectors, least):
    reads = clean(gather(index)).kernels[0].buffer("A").reads
    assert (reads.elements, reads.requests, reads.sectors, reads.least_sectors) == (32, 1, sectors, least)


def test_sectors_go_by_bytes_and_a_short_warp_is_a_request():
    assert clean(gather(lambda i: i, dtype="int8")).kernels[0].buffer("A").sectors == 1
    reads = clean(gather(lambda i: i, threads=40)).kernels[0].buffer("A").reads
    assert (reads.requests, reads.sectors) == (2, 5)


@pytest.mark.parametrize(("stride", "ways"), [(1, 1), (2, 2), (3, 1), (8, 8), (32, 32), (33, 1), (0, 1)])
def test_bank_conflicts_of_a_stride(stride, ways):
    @T.prim_func(s_tir=True)
    def strided(x: T.Buffer((1056,), "float32"), y: T.Buffer((32,), "float32")):
        for t in T.thread_binding(32, "threadIdx.x"):
            tile = T.alloc_shared((1056,), "float32")
            for row in range(33):
                tile[row * 32 + t] = x[row * 32 + t]
            y[t] = tile[t * stride]

    tile = clean(strided).kernels[0].buffer("tile")
    assert (tile.reads.worst_conflict, tile.reads.conflicts, tile.writes.conflicts) == (ways, ways - 1, 0)


def test_the_three_transposes():
    naive = clean(s.spread(s.transpose(), "B"))
    assert [buffer.sectors_per_request for buffer in naive.kernels[0].buffers] == [32, 4]
    staged = clean(s.staged_transpose(s.transpose()))
    assert (staged.wasted, staged.worst_conflict, staged.bank_conflicts) == (1, 32, 64 * 64 // 32 * 31)
    padded = clean(s.staged_transpose(s.transpose(), padding=1))
    assert (padded.wasted, padded.bank_conflicts, padded.shared_bytes) == (1, 0, 32 * 33 * 4)
    assert padded.kernels[0].buffer("A_shared").shape == (32, 33)


@pytest.mark.parametrize("lanes", [1, 4])
def test_tiles_divide_a_matmuls_reads(lanes):
    run = clean(s.tiled(s.matmul(), threads=(8, 8), each=(4, 4), step=32, lanes=lanes))
    (kernel,) = run.kernels
    assert run.buffers == list(kernel.buffers)
    assert (run.global_reads, run.global_writes, run.flops) == (2 * 64**3 // 32, 64**2, 2 * 64**3)
    assert (kernel.grid, kernel.block, kernel.shared_bytes) == ((2, 2, 1), (8, 8, 1), 2 * 32 * 32 * 4)
    assert (kernel.barriers, kernel.most_global_reads) == (4, 64)
    # A vector is one request, and neighbouring vectors are as good as neighbouring elements.
    assert kernel.buffer("B").reads.requests == 64**3 // 32 // (32 * lanes)
    assert kernel.buffer("B").wasted == 1 and kernel.buffer("B_shared").writes.conflicts == 0


def test_threads_past_the_end_touch_nothing():
    run = clean(s.spread(s.transpose(10), "B", 32), record=True)
    assert (run.kernels[0].blocks, run.global_reads, run.global_writes) == (4, 100, 100)
    read, write = run.kernels[0].touches
    number = write.blocks * 32 + write.threads
    assert (read.buffer, read.writes, write.buffer, write.writes) == ("A", False, "B", True)
    np.testing.assert_array_equal(write.elements, number)
    np.testing.assert_array_equal(read.elements, number % 10 * 10 + number // 10)


@pytest.mark.parametrize("seed", range(100, 112))
def test_loops_in_batches_count_as_loops_step_by_step(seed):
    sch, inputs, wanted = draw(seed)
    runs = [clean(sch, *inputs, record=record) for record in (False, True)]
    counts = [[(k.buffers, k.flops, k.steps, k.most_global_reads) for k in run.kernels] for run in runs]
    assert counts[0] == counts[1]
    for run in runs:
        np.testing.assert_allclose(run.outputs[0], wanted, atol=1e-4)
