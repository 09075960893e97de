"""Right programs of many forms give NumPy's numbers, and no finding."""

import numpy as np
import pytest
from tvm import te, tirx
from tvm.target import Target

from course_utils import gpu
from tests.gpu import schedules as s


def assert_right(program, inputs, wanted):
    run = gpu.simulate(program, *inputs)
    assert run.findings == (), run
    np.testing.assert_allclose(run.outputs[0], wanted, rtol=1e-4, atol=1e-4)
    return run


@pytest.mark.parametrize(
    "options",
    [
        dict(lanes=4, virtual=2, padding=4, unroll=True),
        dict(scope="shared.dyn", registers=False),
        dict(threads=(1, 1), each=(64, 64)),
        dict(threads=(2, 2), each=(32, 32), fetchers=()),
        dict(threads=(4, 4), each=(16, 16), step=2, scope="local", fetchers=(), decompose=False),
        dict(threads=(16, 16), each=(3, 8), step=7, decompose=False),
    ],
    ids=str,
)
def test_matmuls(options):
    a, b = s.arrays((64, 128), (128, 64))
    assert_right(s.tiled(s.matmul(64, 64, 128), **options), (a, b), a @ b)


def test_a_block_of_three_dimensions():
    a = te.placeholder((8, 3, 5), name="A")
    sch = s.schedule(a, te.compute(a.shape, lambda i, j, k: a[7 - i, j, k] * 2, name="B"))
    i, j, k = sch.get_loops(sch.get_sblock("B"))
    for loop, axis in zip(
        (*sch.split(i, [2, 4]), j, k),
        ("blockIdx.z", "threadIdx.z", "threadIdx.y", "threadIdx.x"),
        strict=True,
    ):
        sch.bind(loop, axis)
    (x,) = s.arrays((8, 3, 5))
    kernel = assert_right(sch, [x], x[::-1] * 2).kernels[0]
    assert (kernel.grid, kernel.block, kernel.buffer("B").writes.requests) == ((1, 1, 2), (5, 3, 4), 4)


def elementwise(rule, size=40, dtype="float32"):
    a = te.placeholder((size,), dtype, name="A")
    return s.spread(s.schedule(a, te.compute(a.shape, lambda i: rule(a[i]), name="B")), "B", 32)


def test_math_calls_and_a_symbolic_size():
    (x,) = s.arrays((40,))
    sch = elementwise(lambda v: te.rsqrt(te.exp(v)) + te.sigmoid(v) * te.floor(te.abs(v)), te.var("n"))
    assert_right(sch, [x], np.exp(x) ** -0.5 + np.floor(abs(x)) / (1 + np.exp(-x)))


def test_integers_divide_and_wrap_as_on_a_device():
    x = np.arange(-120, 120, 6, dtype="int8")
    assert_right(elementwise(lambda v: v * v, dtype="int8"), [x], x * x)
    wide = x.astype("int32")
    sch = elementwise(lambda v: tirx.truncdiv(v, 7) * 100 + v // 7, dtype="int32")
    assert_right(sch, [wide], np.trunc(wide / 7) * 100 + wide // 7)


def test_a_whole_module():
    module, x, wanted = s.network()
    run = assert_right(module, [x], wanted)
    functions = list(dict.fromkeys(kernel.function for kernel in run.kernels))
    assert functions == ["conv2d", "tir_tanh", "max_pool2d", "matmul", "softmax"]
    (finding,) = gpu.simulate(s.network(scheduled=False)[0], x).findings
    assert finding.code == "nothing-bound" and "`conv2d`" in finding.message


@pytest.mark.parametrize("scope", ["local", "shared"])
def test_a_sum_across_threads_into_a_buffer_of_its_own(scope):
    sch = s.across_threads(s.row_sums())
    sch.reverse_compute_at(sch.cache_write("B", 0, scope), sch.get_loops("B")[0])
    (x,) = s.arrays((6, 100))
    assert_right(sch, [x], x.sum(1))


@pytest.mark.parametrize("by", ["unroll", "annotation"])
def test_unrolling_is_judged_where_it_concerns_a_barrier(by):
    sch = s.row_sums(4, 32)
    rows, terms = sch.get_loops("B")
    group, own = sch.split(rows, [None, 2])
    sch.bind(group, "blockIdx.x")
    sch.bind(terms, "threadIdx.x")
    (x,) = s.arrays((4, 32))
    assert_right(sch, [x], x.sum(1))
    if by == "unroll":
        sch.unroll(own)
    else:
        sch.annotate(group, "pragma_auto_unroll_max_step", 256)
        sch.annotate(group, "pragma_unroll_explicit", 1)
    assert [finding.code for finding in gpu.simulate(sch, x).findings] == ["unrolled-reduction"]
    with pytest.raises(Exception, match="red_buf0"):
        tirx.build(sch.mod, Target("webgpu", host="llvm"))


def test_the_first_block_alone_gives_a_threads_counts():
    sch = s.tiled(s.matmul(128, 96, 64))
    whole, first = (
        gpu.simulate(sch, device=gpu.Device(first_block_only=only)).kernels[0] for only in (False, True)
    )
    assert (first.grid, first.most_reads) == (whole.grid, whole.most_reads) == ((3, 4, 1), 64 + 2048)
    assert first.global_reads * 12 == whole.global_reads
