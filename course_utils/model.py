"""The course's network in PyTorch: the reference that every compiled version is held to."""

from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

Weights = dict[str, np.ndarray]

WEIGHT_SHAPES = {
    "conv_weight": (32, 1, 3, 3),
    "conv_bias": (32,),
    "fc1_weight": (100, 5408),
    "fc1_bias": (100,),
    "fc2_weight": (10, 100),
    "fc2_bias": (10,),
}


def torch_cnn(weights: Mapping[str, np.ndarray] | None = None) -> nn.Sequential:
    """The CNN in evaluation mode, with these weights or freshly initialised ones."""
    layers = OrderedDict(
        conv=nn.Conv2d(1, 32, 3),
        relu1=nn.ReLU(),
        pool=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(5408, 100),
        relu2=nn.ReLU(),
        fc2=nn.Linear(100, 10),
        softmax=nn.Softmax(dim=1),
    )
    model = nn.Sequential(layers)
    if weights is not None:
        model.load_state_dict({name.replace("_", "."): torch.tensor(weights[name]) for name in WEIGHT_SHAPES})
        model.requires_grad_(False)
    return model.eval()


def random_weights(rng: np.random.Generator) -> Weights:
    """Signed weights, scaled so that every layer matters to the output and the softmax does not saturate."""
    weights = {}
    for name, shape in WEIGHT_SHAPES.items():
        scale = 0.5 if len(shape) == 1 else np.prod(shape[1:]) ** -0.5
        weights[name] = rng.standard_normal(shape, dtype=np.float32) * np.float32(scale)
    return weights
