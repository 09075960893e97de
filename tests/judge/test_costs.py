"""The counts of a kernel's arithmetic and memory, for each way of writing one."""

import tvm
from tvm import s_tir, te
from tvm.script import tirx as T

from course_utils.authoring import SumCost, costs


def cost(function):
    return costs(tvm.IRModule({"kernel": function}))["kernel"]


def product(columns=32, is_turned=False):
    a, b = te.placeholder((12, 10)), te.placeholder((columns, 10) if is_turned else (10, columns))
    k = te.reduce_axis((0, 10))
    total = te.compute(
        (12, columns), lambda i, j: te.sum(a[i, k] * (b[j, k] if is_turned else b[k, j]), k), "sum"
    )
    return s_tir.Schedule(
        te.create_prim_func([a, b, te.compute(total.shape, lambda i, j: total[i, j] + 1, "y")])
    )


def tiled(sch, unrolls=True):
    i, j, k = sch.get_loops("sum")
    (down, row), (across, lane) = sch.split(i, [None, 4]), sch.split(j, [None, 8])
    sch.reorder(down, across, k, row, lane)
    sch.reverse_compute_at("y", across)
    sch.vectorize(lane)
    if unrolls:
        sch.unroll(row)
    return cost(sch.mod["main"])


def test_an_unscheduled_kernel_has_a_scalar_sum_and_a_whole_buffer():
    found = cost(product().mod["main"])
    assert found.sums == (SumCost(3840, 1, 1, False),)
    assert (found.operations, found.products) == (2 * 3840 + 384, 0)
    assert (found.read, found.written, found.scratch) == (4 * 440, 4 * 384, ((4 * 384, 4 * 384),))


def test_a_tile_has_its_accumulators_and_a_small_buffer():
    found = tiled(product())
    assert found.sums == (SumCost(3840, 8, 4, False),)
    assert found.scratch == ((4 * 32, 4 * 384),)


def test_what_spoils_a_tile_shows():
    assert tiled(product(), unrolls=False).sums[0].accumulators == 0
    assert tiled(product(is_turned=True)).sums[0].is_gathered
    (guarded,) = tiled(product(columns=29)).sums
    assert (guarded.terms, guarded.lanes) == (12 * 29 * 10, 1)


def test_a_tile_that_is_unrolled_by_hand_counts_and_a_branch_counts_only_when_taken():
    @T.prim_func(s_tir=True)
    def kernel(
        a: T.Buffer((6, 2), "float32"), b: T.Buffer((6, 8), "float32"), y: T.Buffer((2, 8), "float32")
    ):
        for k in range(6):
            for lane in T.vectorized(8):
                y[0, lane] = y[0, lane] + a[k, 0] * b[k, lane]
            for lane in T.vectorized(8):
                y[1, lane] = y[1, lane] + a[k, 1] * b[k, lane]
        for k in range(6):
            if k >= 4:
                y[0, k] = a[k, 0] * b[k, 0]

    found = cost(kernel)
    assert found.sums == (SumCost(48, 8, 2, False),) * 2
    assert found.products == 2


def test_a_sum_in_disguise_is_still_counted_and_a_polynomial_is_not():
    @T.prim_func(s_tir=True)
    def kernel(a: T.Buffer((6,), "float32"), b: T.Buffer((6,), "float32"), y: T.Buffer((3,), "float32")):
        for k in range(6):
            y[1] = y[0] + a[k] * b[k]
            y[0] = y[1]
            y[2] = a[k] * (a[k] * T.float32(2) + T.float32(1))

    assert (cost(kernel).sums, cost(kernel).products) == ((), 6)


def test_a_loop_whose_length_is_data_is_an_obstacle():
    @T.prim_func(s_tir=True)
    def kernel(n: T.Buffer((1,), "int32"), y: T.Buffer((1,), "float32")):
        for _ in range(n[0]):
            y[0] = y[0] + T.float32(1)

    assert cost(kernel).obstacle == "has a loop of no fixed length"
