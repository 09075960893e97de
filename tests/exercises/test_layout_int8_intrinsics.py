import numpy as np
import pytest
import tvm
from tvm import s_tir

from course_utils import intrinsics
from course_utils.lessons.layout_int8.checks.convs import full_range
from course_utils.lessons.layout_int8.helpers.programs import float_dense, int8_dense, pack_weight
from course_utils.render.layouts import labelled_image, memory_order
from course_utils.timing import run
from tests.solutions import solution

OLDEST_X86 = intrinsics.HASWELL | {"mcpu": "x86-64"}


def tensorized(target):
    sch = s_tir.Schedule(int8_dense(4, 24, 32))
    solution("tensorize_dense")(sch, intrinsics.dot_intrinsic(target), 2)
    return sch


def test_the_best_intrinsic_here_is_exact_at_the_extremes_and_the_float_layer_agrees():
    rng = np.random.default_rng(0)
    x, weight = full_range(rng, "uint8", 4, 24), full_range(rng, "int8", 32, 24)
    x[0], weight[0], weight[1] = 255, -128, 127
    wanted = x.astype(int) @ weight.T.astype(int)
    assert np.array_equal(run(tensorized(None), x, pack_weight(weight)), wanted)
    floats = x.astype("float32"), pack_weight(weight.astype("float32"), terms=1)
    assert np.array_equal(run(float_dense(4, 24, 32, rows=2), *floats), wanted)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [(intrinsics.CASCADE_LAKE, "vpdpbusd"), (intrinsics.HASWELL, "vpmaddwd"), (intrinsics.APPLE_M1, "sdot")],
)
def test_each_cpu_gets_its_instruction_and_one_without_it_gets_an_exception(target, instruction):
    mod = tensorized(target).mod
    assert f"\t{instruction}" in tvm.tirx.build(mod, tvm.target.Target(target)).inspect_source("asm")
    with pytest.raises(ValueError, match="the target's CPU has no"):
        tvm.tirx.build(mod, tvm.target.Target(OLDEST_X86))


def test_a_cpu_without_any_gets_the_portable_intrinsic():
    assert intrinsics.dot_intrinsic(OLDEST_X86) == intrinsics.PORTABLE


def test_the_picture_lists_elements_in_memory_order(capsys):
    image = labelled_image(2, 1, 3)
    memory_order({"NCHW": image, "NHWC": image.transpose(0, 2, 3, 1)})
    assert capsys.readouterr().out == "NCHW: a0 a1 a2 | b0 b1 b2\nNHWC: a0 b0 | a1 b1 | a2 b2\n"
