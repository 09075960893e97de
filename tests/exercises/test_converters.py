"""What the lessons hand out, and their solutions, give the right numbers or refuse by name."""

from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from torch import fx, nn
from tvm import relax, te
from tvm.relax import op

from autograder.build.lesson import read_lesson
from course_utils.device import QUICK_TARGET
from course_utils.lessons.dynamic_offload import helpers as backend
from course_utils.lessons.fast_model.helpers.kernels import assemble
from course_utils.lessons.layout_int8.helpers import programs
from course_utils.model import random_weights
from course_utils.resnet import photograph, randomised
from course_utils.settings import Settings
from course_utils.timing import run
from tests.solutions import SOLUTIONS, run_cell, solution

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, dtype="float32")


def int8s(*shape):
    return RNG.integers(-128, 128, shape, dtype="int8")


@cache
def resnet_lesson():
    names = {"__name__": "__main__"}
    given = ("convert_prelu", "optimised", "in_panels", "tile_for", "fast_resnet", "convert_winograd")
    for cell in read_lesson(SOLUTIONS / "05-import-resnet" / "lesson.md", Settings()):
        defines = any(f"def {name}(" in cell.source for name in given)
        if cell.is_code and (defines or cell.options.answer or "setup" in cell.options.tags):
            run_cell(cell.source.partition("\npair = ")[0], names)
    return names


class Network(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.steps, self.conv, self.relu = forward, nn.Conv2d(3, 32, 1), nn.ReLU(inplace=True)
        self.gain, self.row = nn.Parameter(torch.ones(32, 1, 1)), nn.Parameter(torch.ones(5))

    def forward(self, x):
        return self.steps(self, x)


class TwoInputs(nn.Module):
    def forward(self, x, y):
        return x - y


def plain(network, shape):
    names = resnet_lesson()
    return names["translate"](fx.symbolic_trace(network), shape, names["resnet_table"]())


def own_converters(network, shape):
    names = resnet_lesson()
    table = {nn.PReLU: names["convert_prelu"], nn.BatchNorm2d: names["convert_batch_norm"]}
    return names["translate"](fx.symbolic_trace(network), shape, table)


def channels_last(network, shape):
    return resnet_lesson()["fast_resnet"](network, shape)


def winograd(network, shape):
    return resnet_lesson()["fast_resnet"](network, shape, resnet_lesson()["convert_winograd"])


@pytest.mark.parametrize(
    ("build", "layers", "shape"),
    [
        (plain, [nn.AdaptiveAvgPool2d((None, 2))], (1, 2, 5, 7)),
        (plain, [nn.MaxPool2d([2], [2], [1], ceil_mode=True)], (1, 2, 5, 6)),
        (plain, [nn.Conv2d(2, 4, (2, 3), (1, 2), (1, 0), (2, 1), 2)], (1, 2, 7, 8)),
        (plain, [Network(lambda m, x: torch.flatten(input=x, start_dim=1, end_dim=2))], (2, 3, 4, 5)),
        (plain, [Network(lambda m, x: m.relu(m.conv(x)))], (1, 3, 2, 2)),
        (channels_last, [nn.Conv2d(3, 32, 3, 2, 1), nn.MaxPool2d(2)], (1, 3, 5, 8)),
        (channels_last, [Network(lambda m, x: torch.flatten(m.conv(x) * m.gain + m.row, 1))], (1, 3, 4, 5)),
        (winograd, [nn.Conv2d(3, 32, 3, padding=1)], (1, 3, 2, 4)),
    ],
)
def test_a_translated_network_gives_pytorchs_numbers(build, layers, shape):
    network, x = randomised(nn.Sequential(*layers)), floats(*shape)
    found, wanted = run(build(network, shape), x, target=QUICK_TARGET), network(torch.tensor(x)).numpy()
    np.testing.assert_allclose(found, wanted, atol=1e-4, strict=True)


@pytest.mark.parametrize("build", [channels_last, winograd])
@pytest.mark.parametrize(
    ("settings", "word"),
    [
        ({"groups": 32}, "groups=1"),
        ({"dilation": 2}, "dilation"),
        ({"padding_mode": "reflect"}, "padding_mode"),
        ({"padding": "same"}, "'same'"),
        ({"padding": (1, 0)}, "padding"),
        ({"stride": (1, 2)}, "stride"),
        ({"kernel_size": (3, 1)}, "kernel_size"),
        ({"out_channels": 3}, "3 filters"),
    ],
)
def test_the_fast_converters_refuse_other_convolutions(build, settings, word):
    conv = nn.Conv2d(**{"in_channels": 32, "out_channels": 32, "kernel_size": 3, "padding": 1} | settings)
    with pytest.raises(NotImplementedError, match=word):
        build(nn.Sequential(conv), (1, 32, 8, 8))


@pytest.mark.parametrize(
    ("build", "network", "shape", "word"),
    [
        (plain, nn.Sequential(nn.MaxPool2d(2, return_indices=True)), (1, 1, 4, 4), "return_indices"),
        (plain, nn.Sequential(nn.MaxPool2d(2)), (1, 4, 4), "batch of images"),
        (plain, TwoInputs(), (3,), "one input"),
        (plain, Network(lambda m, x: m.relu(y := m.conv(x)) + y), (1, 3, 2, 2), "inplace"),
        (channels_last, nn.Sequential(nn.Linear(4, 4)), (1, 4, 4, 4), "Linear"),
        (own_converters, nn.Sequential(nn.PReLU()), (2, 3), "slope for each column"),
        (own_converters, nn.Sequential(nn.BatchNorm2d(2)).train(), (1, 2, 3, 3), "eval"),
        (own_converters, nn.Sequential(nn.BatchNorm2d(2, affine=False)).eval(), (1, 2, 3, 3), "affine=False"),
    ],
)
def test_a_translation_refuses_what_it_would_get_wrong(build, network, shape, word):
    with pytest.raises(NotImplementedError, match=word):
        build(network, shape)


def test_a_batch_norm_in_training_is_not_folded():
    with pytest.raises(NotImplementedError, match="eval"):
        resnet_lesson()["fold"](nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2))


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (lambda x, w: op.nn.conv2d(x, w, out_dtype="int32"), [int8s(1, 2, 5, 5), int8s(3, 2, 3, 3)]),
        (lambda x, w: op.matmul(x, w, out_dtype="int32"), [int8s(2, 5), int8s(5, 3)]),
        (lambda x: op.nn.max_pool2d(x, 2, 2, padding=1, ceil_mode=True), [int8s(1, 2, 5, 6)]),
    ],
)
def test_the_backend_agrees_with_the_host(function, arrays):
    module = programs.module_of(function, *arrays)
    offloaded = backend.run_codegen(solution("offload")(module))
    assert "call_dps_packed" in offloaded.script()
    np.testing.assert_array_equal(*(run(one, *arrays, target=QUICK_TARGET) for one in (offloaded, module)))


@pytest.mark.parametrize(("exercise", "dtype"), [("unsigned_conv", "int8"), ("aligned_conv", "uint8")])
@pytest.mark.parametrize("settings", [{"dilation": 2}, {"groups": 2}, {"data_layout": "NHWC"}])
def test_the_legalising_rules_refuse_other_convolutions(exercise, dtype, settings):
    x, weight = np.empty((1, 4, 4, 4), dtype), int8s(4, 4 // settings.get("groups", 1), 2, 2)
    module = programs.module_of(lambda x, w: op.nn.conv2d(x, w, out_dtype="int32", **settings), x, weight)
    with pytest.raises(ValueError, match="no dilation and no groups"):
        programs.apply_rule(module, programs.CONV, solution(exercise))


def blocked(*layouts):
    module = programs.module_of(op.nn.conv2d, floats(1, 16, 4, 4), floats(16, 16, 1, 1))
    return programs.lower_blocked(relax.transform.ConvertLayout({programs.CONV: list(layouts)})(module))


def sum_of_two():
    a, b = te.placeholder((2,), name="a"), te.placeholder((2,), name="b")
    return te.create_prim_func([a, b, a + b])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: blocked("NCHW16c", "OIHW16i16o", "NCHW"), "has NCHW16c and NCHW"),
        (lambda: blocked("NCHW8c", "OIHW8i8o"), "has NCHW8c"),
        (lambda: programs.int8_dense(1, 6, 16), "inputs must be a multiple of 4"),
        (lambda: programs.int8_dense(1, 4, 20), "outputs must be a multiple of 16"),
        (lambda: programs.float_dense(1, 4, 20, 1), "outputs must be a multiple of 16"),
        (lambda: programs.pack_weight(int8s(16, 6)), "inputs must be a multiple of 4"),
        (lambda: programs.predict(programs.module_of(op.abs, floats(2, 1)), floats(3, 1)), "images"),
        (lambda: assemble(random_weights(RNG), 1, packed=np.zeros((6, 5408, 16))), "`packed` has shape"),
        (lambda: run(sum_of_two(), floats(2)), "reads b"),
    ],
)
def test_a_helper_refuses_sizes_that_do_not_fit(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_a_photograph_of_16_bits_reads_as_one_of_8(tmp_path):
    grey = RNG.integers(0, 256, (4, 4), dtype="uint8")
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype("uint16") * 257).save(tmp_path / "16.png")
    np.testing.assert_array_equal(photograph(tmp_path / "16.png", 4), photograph(tmp_path / "8.png", 4))
