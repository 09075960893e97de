"""Overflow, division, shifts and casts give the real run's numbers; a type that WebGPU lacks, a next step."""

import numpy as np
import pytest
from tvm import te, tirx

from course_utils import gpu
from course_utils.gpu import webgpu
from tests.gpu import schedules as s


def elementwise(rule, *arrays):
    tensors = [te.placeholder(x.shape, x.dtype.name, name) for x, name in zip(arrays, "AB", strict=False)]
    result = te.compute(arrays[0].shape, lambda i: rule(*(tensor[i] for tensor in tensors)), name="Y")
    return s.spread(s.schedule(*tensors, result), "Y", 32)


def pairs(values, dtype):
    return [axis.ravel() for axis in np.meshgrid(*[np.array(values).astype(dtype)] * 2)]


def assert_alike(program, inputs):
    simulated, real = gpu.simulate(program, *inputs), gpu.run(program, *inputs)
    assert simulated.findings == () and real.outputs, (simulated, real)
    np.testing.assert_array_equal(simulated.outputs[0], real.outputs[0])
    return real.outputs[0]


@pytest.fixture
def float16(adapter):
    if webgpu.FLOAT16 not in webgpu.open_device().features:
        pytest.skip("This adapter has no float16.")


EDGES = [0, 1, -1, 2, 7, -7, 31, 32, 33, 46341, 65536, 123456789, 2**31 - 1, -(2**31)]
INTEGER_RULES = {
    "compare": lambda a, b: te.max(a * b, a + b),
    "floor division": lambda a, b: (a * b) // 7 + (a - b) % 5 + a // b,
    "division": lambda a, b: tirx.truncdiv(a, b) ^ tirx.truncmod(a, b),
    "shifts": lambda a, b: ((a << b) >> 3) ^ (a >> b),
    "to float": lambda a, b: (a * b).astype("float32"),
    "other sign": lambda a, b: (a * b).astype("uint32").astype("int32") >> 1,
}


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("name", INTEGER_RULES)
def test_integers_at_their_edges(adapter, name, dtype):
    inputs = pairs(EDGES, dtype)
    assert_alike(elementwise(INTEGER_RULES[name], *inputs), inputs)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"])
def test_every_width_wraps_before_the_next_operation(dtype):
    a, b = pairs(EDGES, dtype)
    run = gpu.simulate(elementwise(lambda a, b: (a * b + a) // 7, a, b), a, b)
    np.testing.assert_array_equal(run.outputs[0], (a * b + a) // 7)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_float_out_of_range_becomes_the_nearest_integer(adapter, dtype):
    x = np.array([0.5, -2.5, 7.75, 3e9, -3e9, 1e20], "float32")
    got = assert_alike(elementwise(lambda a: a.astype(dtype), x), [x])
    assert got[4] == np.iinfo(dtype).min and got[5] >= np.iinfo(dtype).max - 255


def test_float16_runs(float16):
    a, b = pairs([0, 0.5, -2.5, 3, 2048], "float16")
    np.testing.assert_array_equal(assert_alike(elementwise(lambda a, b: a + b, a, b), [a, b]), a + b)


def test_a_sum_in_float16_rounds_at_every_term(float16):
    a, k = te.placeholder((1, 2100), "float16", "A"), te.reduce_axis((0, 2100), "k")
    sch = s.spread(s.schedule(a, te.compute((1,), lambda i: te.sum(a[i, k], k), name="B")), "B", 1, loops=1)
    assert assert_alike(sch, [np.ones((1, 2100), "float16")]) == 2048


def test_an_adapter_without_float16_says_so(adapter, monkeypatch):
    device = webgpu._best().request_device_sync()
    monkeypatch.setattr("course_utils.gpu.webgpu.open_device", lambda: device)
    x = np.ones(9, "float16")
    assert "is float16, and WebGPU has only float32," in str(gpu.run(elementwise(lambda a: a * 3, x), x))


def gather(dtype):
    x, at = te.placeholder((tirx.Var("n", "int64"),), name="x"), te.placeholder((9,), dtype, "at")
    y = te.compute((9,), lambda i: x[at[i].astype("int64")], name="Y")
    inputs = np.arange(50, dtype="float32"), np.arange(0, 45, 5, dtype=dtype)
    return s.spread(s.schedule(x, at, y), "Y"), inputs


def test_indices_of_64_bits_get_a_next_step_that_works(adapter):
    sch, inputs = gather("int64")
    real = gpu.run(sch, *inputs)
    assert real.outputs == () and "`at` is int64" in str(real) and "Next: Use int32" in str(real)
    assert "no numbers of 64 bits" in gpu.sources(sch).wgsl
    np.testing.assert_array_equal(gpu.simulate(sch, *inputs).outputs[0], assert_alike(*gather("int32")))


@pytest.mark.parametrize(
    ("dtype", "rule", "words"),
    [
        ("float64", lambda a: a * a, "is float64"),
        ("int8", lambda a: a * a, "is int8"),
        ("int32", lambda a: a < 3, "`Y` is bool"),
        ("int32", lambda a: a.astype("int16").astype("int32"), "computes in int16"),
        ("int32", lambda a: (a.astype("int64") * 99999 >> 16).astype("int32"), "would cut that to 32 bits"),
        ("float32", lambda a: tirx.exp10(a), "cannot write `exp10`"),
        ("float32", lambda a: tirx.log1p(a), "cannot write `log1p"),
    ],
)
def test_what_webgpu_lacks_is_named_and_still_simulated(adapter, dtype, rule, words):
    x = np.arange(9).astype(dtype)
    real = gpu.run(elementwise(rule, x), x)
    assert real.outputs == () and words in str(real) and "\nNext: " in str(real)
    assert gpu.simulate(elementwise(rule, x), x).outputs
