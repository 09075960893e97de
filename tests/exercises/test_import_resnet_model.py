"""ResNet-18 and its weights, and the lesson's schedule. Nothing here reaches a network."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import fx, nn

from autograder.build.lesson import read_lesson
from course_utils import resnet
from course_utils.settings import Settings
from course_utils.timing import run
from tests.solutions import SOLUTIONS, run_cell


@pytest.fixture(scope="module")
def network():
    return resnet.randomised(resnet.ResNet18(), seed=3)


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.delenv(resnet.VARIABLE, raising=False)


def test_it_has_the_published_size_and_names(network):
    assert sum(parameter.numel() for parameter in network.parameters()) == 11_689_512
    assert network.state_dict()["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)
    assert network(torch.tensor(resnet.photograph(size=32))).shape == (1, 1000)


def test_weights_come_from_a_folder(network, tmp_path, monkeypatch, capsys):
    save_file(network.state_dict(), tmp_path / resnet.WEIGHTS_FILE)
    monkeypatch.setenv(resnet.VARIABLE, str(tmp_path))
    loaded = resnet.load_resnet18()
    assert loaded.pretrained and not loaded.training and str(tmp_path) in capsys.readouterr().out
    assert loaded.layer4[1].bn2.running_var.equal(network.layer4[1].bn2.running_var)


def test_a_folder_without_usable_weights_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="model.safetensors"):
        resnet.load_resnet18(tmp_path)
    (tmp_path / resnet.WEIGHTS_FILE).write_text("a login page")
    with pytest.raises(ValueError, match="does not hold the weights of a ResNet-18"):
        resnet.load_resnet18(tmp_path)
    save_file({"fc.bias": torch.zeros(3)}, tmp_path / resnet.WEIGHTS_FILE)
    with pytest.raises(ValueError, match="Missing key"):
        resnet.load_resnet18(tmp_path)


def test_without_the_hubs_client_it_says_so_and_is_random(monkeypatch, capsys):
    monkeypatch.setattr(resnet.hub, "find_spec", lambda name: None)
    loaded = resnet.load_resnet18()
    assert "random weights, because huggingface_hub is not installed" in capsys.readouterr().out
    assert not loaded.pretrained and loaded.bn1.running_mean.std() > 0.1


@pytest.mark.parametrize(
    ("with_passes", "converter"), [(False, "convert_channels_last"), (True, "convert_winograd")]
)
def test_the_finale_is_right_with_or_without_the_passes(with_passes, converter):
    names = {"__name__": "__main__"}
    for cell in read_lesson(SOLUTIONS / "05-import-resnet" / "lesson.md", Settings()):
        defines = any(
            f"def {name}(" in cell.source
            for name in ("optimised", "in_panels", "tile_for", "fast_resnet", "convert_winograd")
        )
        if cell.is_code and (defines or cell.options.answer or "setup" in cell.options.tags):
            run_cell(cell.source, names)
    if with_passes:
        names["fx_passes"].append(lambda traced: names["fold_batch_norms"](traced, names["fold"]))
        names["relax_passes"].append(names["fuse_kernels"])
    # Outputs of 12, 6 and 3 pixels a side take each of the schedule's three tiles.
    stem = nn.Conv2d(3, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(3, 2, 1)
    rest = nn.Conv2d(32, 32, 1), resnet.Block(32, 32, 2), nn.AdaptiveAvgPool2d(1)
    small, image = resnet.randomised(nn.Sequential(*stem, *rest)), resnet.photograph(size=12)
    found = run(names["fast_resnet"](small, image.shape, names[converter]), image)
    np.testing.assert_allclose(found.ravel(), small(torch.tensor(image)).ravel(), rtol=1e-4, atol=1e-4)
    assert names["missing_operators"](fx.symbolic_trace(resnet.ResNet18()), names["resnet_table"]()) == []
