"""ResNet-18 (He, Zhang, Ren and Sun, 2015), and its ImageNet weights from the model hub or a folder."""

import os
from pathlib import Path

import numpy as np
import torch
from matplotlib import cbook
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from course_utils import hub

MODEL = "timm/resnet18.a1_in1k"
WEIGHTS_FILE = "model.safetensors"
#: Names a folder that holds the weights, or is `random` for no weights and no network.
VARIABLE = "LOOPCRAFT_RESNET"


class Block(nn.Module):
    """Two convolutions, and a shortcut around them."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU()
        self.downsample = None
        if (inputs, stride) != (outputs, 1):
            shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.relu(self.bn1(self.conv1(x)))
        y = self.bn2(self.conv2(y))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet18(nn.Module):
    """Its parameters have the names that published checkpoints use."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


def randomised(network: nn.Module, seed: int = 0) -> nn.Module:
    """`network`, ready for inference, with random weights and batch-norm statistics.

    A new batch norm has mean 0, variance 1, scale 1 and shift 0, behind which most mistakes would hide.
    """
    rng = np.random.default_rng(seed)
    for name, tensor in network.state_dict().items():
        if not tensor.is_floating_point():
            continue
        values = rng.standard_normal(tuple(tensor.shape), dtype=np.float32)
        if tensor.ndim > 1:
            values /= np.sqrt(tensor[0].numel())
        elif name.endswith(("running_var", "weight")):
            values = np.exp(values / 2)
        else:
            values /= 2
        tensor.copy_(torch.from_numpy(values))
    return network.eval().requires_grad_(False)


def load_resnet18(folder: str | Path | None = None) -> nn.Module:
    """ResNet-18 for inference. It prints where its weights came from, and `.pretrained` tells too.

    They come from `folder`, or the folder that LOOPCRAFT_RESNET names, or the hub's cache, or the hub.
    When the hub can't be reached they are random. A folder without usable weights is an error.
    """
    folder = folder or os.environ.get(VARIABLE)
    try:
        if folder == "random":
            raise hub.Unavailable("they were asked for")
        path = (
            Path(folder).expanduser() / WEIGHTS_FILE if folder else hub.download(MODEL, WEIGHTS_FILE, "peers")
        )
    except hub.Unavailable as reason:
        print(
            f"ResNet-18 has random weights, because {reason}. Its answers mean nothing; comparisons and "
            f"timings still hold. For trained ones, pass a folder with the {WEIGHTS_FILE} of {MODEL}."
        )
        network = randomised(ResNet18())
        network.pretrained = False
        return network
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. The folder should hold the {WEIGHTS_FILE} of {MODEL}.")
    network = ResNet18()
    try:
        network.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ValueError(f"{path} does not hold the weights of a ResNet-18: {cause}") from None
    print(f"ResNet-18 has the weights {f'in {folder}' if folder else f'of {MODEL}'}.")
    network.pretrained = True
    return network.eval().requires_grad_(False)


def photograph(path: str | Path | None = None, size: int = 224) -> np.ndarray:
    """An image file as ResNet's input, of shape (1, 3, size, size).

    By default it is the public-domain portrait of Grace Hopper that comes with Matplotlib.
    """
    with Image.open(path or cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):  # `convert` would clip such a picture to white.
            upright = Image.fromarray((np.asarray(upright) >> 8).astype("uint8"))
        square = ImageOps.fit(upright.convert("RGB"), (size, size))
    # ImageNet's mean and deviation for red, green and blue.
    pixels = (np.asarray(square) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], "float32")
