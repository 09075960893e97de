import re
from dataclasses import replace

import numpy as np
import pytest
from tvm import te
from tvm.script import tirx as T

from course_utils import gpu
from course_utils.gpu import webgpu
from tests.gpu import schedules as s
from tests.gpu.random_schedules import draw


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.whole_lessons) for seed in range(12, 90))]
)
def test_the_simulator_gives_the_numbers_of_the_real_run(adapter, seed):
    sch, inputs, wanted = draw(seed)
    simulated, real = gpu.simulate(sch, *inputs), gpu.run(sch, *inputs)
    assert simulated.findings == () and real.outputs, (simulated, real)
    np.testing.assert_allclose(simulated.outputs[0], real.outputs[0], atol=1e-4)
    np.testing.assert_allclose(real.outputs[0], wanted, atol=1e-4)


def test_a_whole_module_runs(adapter):
    module, x, wanted = s.network()
    np.testing.assert_allclose(gpu.run(module, x).outputs[0], wanted, atol=1e-4)


@pytest.mark.parametrize("is_software", [True, False])
def test_only_hardware_is_timed(adapter, monkeypatch, is_software):
    monkeypatch.setattr(webgpu, "adapter", lambda: replace(adapter, is_software=is_software))
    real = gpu.run(s.spread(s.transpose(), "B"))
    assert real.outputs and adapter.name in str(real)
    assert (real.seconds is None) == is_software == ("says nothing about a GPU" in str(real))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (s.matmul, "No loop is bound"),
        (lambda: s.tiled(s.matmul(), lanes=8), "2, 3 or 4 lanes"),
        (lambda: s.spread(s.transpose(), "B", 4096), "4,096 threads"),
        (lambda: s.spread(s.transpose(), "B", blocks="blockIdx.z"), "keeps `blockIdx.z` for itself"),
    ],
)
def test_what_cannot_run_gets_a_sentence(adapter, make, words):
    real = gpu.run(make())
    assert real.outputs == () and words in str(real)


@pytest.mark.parametrize("columns", [70_000, te.var("n")], ids=["fixed", "symbolic"])
def test_a_loop_that_mesa_would_cut_short_gives_no_numbers(adapter, columns):
    real = gpu.run(s.spread(s.row_sums(1, columns), "B", loops=1), np.ones((1, 70_000), "float32"))
    if "llvmpipe" in adapter.name:
        assert real.outputs == () and "65,535 turns" in str(real)
    else:
        assert real.outputs[0] == 70_000


def test_a_float_that_the_host_works_out_reaches_the_kernel(adapter):
    @T.prim_func(s_tir=True)
    def scaled(a: T.handle, b: T.handle):
        n = T.int32()
        x, y = T.match_buffer(a, (n,), "float32"), T.match_buffer(b, (n,), "float32")
        share: T.let = T.float32(1) / T.Cast("float32", n)
        for i in T.thread_binding(n, "blockIdx.x"):
            y[i] = x[i] * share

    x = np.arange(8, dtype="float32")
    np.testing.assert_array_equal(gpu.run(scaled, x).outputs[0], x / 8)


def test_a_barrier_orders_global_memory_as_it_does_in_the_simulator(adapter, monkeypatch):
    @T.prim_func(s_tir=True)
    def reverse(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32"), z: T.Buffer((64,), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            y[t] = x[t]
            T.tvm_storage_sync("shared")
            z[t] = y[63 - t]

    texts, pipeline = [], webgpu._pipeline
    monkeypatch.setattr(webgpu, "_pipeline", lambda text, name: texts.append(text) or pipeline(text, name))
    (x,) = s.arrays((64,))
    np.testing.assert_array_equal(gpu.run(reverse, x).outputs[1], x[::-1])
    assert gpu.run(s.staged_transpose(s.transpose())).outputs
    assert ["storageBarrier" in text for text in texts] == [True, False]


def test_with_no_adapter_it_says_so(monkeypatch):
    monkeypatch.setattr(webgpu, "_best", lambda: None)
    real = gpu.run(s.spread(s.transpose(), "B"))
    assert real.outputs == () and real.adapter is None and "no real run" in str(real)


def test_the_source_in_three_languages():
    sources = gpu.sources(s.staged_blur(s.blur()))
    html = sources._repr_html_()
    barriers = {"wgsl": "workgroupBarrier", "cuda": "__syncthreads", "metal": "threadgroup_barrier"}
    for language, barrier in barriers.items():
        assert barrier in getattr(sources, language)
        assert re.search(f'<span class="lc-u">{barrier}</span>', html)
    assert "<metal_stdlib>" not in html and "No loop is bound" in gpu.sources(s.matmul()).cuda
