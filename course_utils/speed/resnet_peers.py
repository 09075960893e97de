"""The peers as the lesson on ResNet wants them: on one thread, and each giving a NumPy array."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from course_utils.speed.peers import in_onnx_runtime, in_pytorch, missing


def eager(network: nn.Module, x: torch.Tensor) -> Callable[[], Any]:
    call = in_pytorch(network, x)
    return lambda: call().numpy()


def onnx_runtime(network: nn.Module, x: np.ndarray) -> Callable[[], Any]:
    return in_onnx_runtime(network, x)


def peers(network: nn.Module, x: np.ndarray) -> dict[str, Callable[[], Any]]:
    """PyTorch, and ONNX Runtime where it is installed."""
    found = {"PyTorch": eager(network, torch.tensor(x))}
    if advice := missing("peers", "onnx", "onnxruntime"):
        print(f"ONNX Runtime is left out. {advice}")
    else:
        found["ONNX Runtime"] = onnx_runtime(network, x)
    return found
