"""The lesson's own backend on models that its checks don't have."""

import random
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.compiler import reference_backend
from course_utils import arena
from course_utils.device import QUICK_TARGET
from course_utils.lessons.backend.helpers.bridge import Machine, core_aten
from course_utils.resnet import Block, randomised
from tests.solutions import solution

pytestmark = pytest.mark.whole_lessons


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=2e-5 * max(1, float(wanted.abs().max())))


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: nn.TransformerEncoderLayer(24, 2, 40, batch_first=True), [(2, 5, 24), (3, 9, 24)]),
        (lambda: nn.Sequential(Block(32, 32, 1), nn.MaxPool2d(3, 2, ceil_mode=True)), [(2, 32, 14, 14)]),
    ],
)
def test_a_stock_model_leaves_nothing_to_pytorch_and_follows_its_weights(make, shapes):
    model = randomised(make())
    compiled = torch.compile(model, backend=reference_backend())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "PyTorch runs")
        for shape in shapes:
            x = torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
            assert_close(compiled(x), model(x))
        next(model.parameters()).data.mul_(2)
        assert_close(compiled(x), model(x))


def test_a_float_that_varies_is_compiled_for_each_value():
    compiled, x = (
        torch.compile(lambda x, factor: x * factor + 1, backend=reference_backend()),
        torch.randn(5, 3),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "PyTorch runs")
        for factor in (2.0, 3.5, -1.0, 3.5):
            assert_close(compiled(x, factor), x * factor + 1)


def random_step(draw, x):
    axis, order = draw.randrange(x.ndim), draw.sample(range(x.ndim), x.ndim)
    weight = torch.randn(draw.choice([3, 16, 24]), x.shape[-1]) / x.shape[-1]
    steps = [
        lambda x: F.linear(x, weight),
        lambda x: F.gelu(x) * x.tanh(),
        lambda x: x.permute(order),
        lambda x: x.reshape(x.shape[::-1]),
        lambda x: x.softmax(axis),
        lambda x: F.layer_norm(x, x.shape[axis:], eps=0.01),
        lambda x: x + x.mean(axis, keepdim=True).sigmoid(),
        lambda x: torch.cat([x.relu(), *x.chunk(2, axis)[::-1]], axis),
        lambda x: (x @ x.mT / x.shape[-1]).softmax(-1) @ x,
    ]
    groups = draw.choice([1, x.shape[1]])
    filters = torch.randn(groups if groups > 1 else 20, x.shape[1] // groups, 3, 3) / 9
    options = {
        "stride": draw.choice([1, 2]),
        "padding": (2, 3),
        "dilation": draw.choice([1, 2]),
        "groups": groups,
    }
    return draw.choice([*steps, *[lambda x: F.conv2d(x, filters, **options)] * 3])


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_give_pytorchs_numbers_for_any_vector_width(seed):
    draw, steps = random.Random(seed), []
    wanted = x = torch.randn(draw.choice([1, 2]), draw.choice([3, 16, 20]), draw.choice([5, 8]), 7)
    for _ in range(4):
        steps.append(random_step(draw, wanted))
        wanted = steps[-1](wanted)

    def chain(x):
        for step in steps:
            x = step(x)
        return x * 2

    machine = Machine(*draw.choice([(16, 32), (8, 16), (4, 32)]), threads=1)
    program = solution("backend_convnet")(core_aten(chain, [x]), machine)
    assert_close(torch.from_dlpack(arena.load(*program, QUICK_TARGET)(x)[0]), wanted * 2)
