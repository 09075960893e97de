"""Any PyTorch network on other runtimes, on one thread. Each function returns a call of no arguments."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from course_utils.speed.peers import missing


def eager(network: nn.Module, x: torch.Tensor) -> Callable[[], Any]:
    def call() -> Any:
        if torch.get_num_threads() != 1:
            torch.set_num_threads(1)
        with torch.inference_mode():
            return network(x).numpy()

    return call


def onnx_runtime(network: nn.Module, x: np.ndarray) -> Callable[[], Any]:
    """With every graph optimisation, and a fixed input shape."""
    import onnxruntime as ort

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        # The newer exporter needs a further package, and takes several times as long.
        torch.onnx.export(network, (torch.tensor(x),), file, input_names=["x"], dynamo=False)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def peers(network: nn.Module, x: np.ndarray) -> dict[str, Callable[[], Any]]:
    """PyTorch, and ONNX Runtime where it is installed."""
    found = {"PyTorch": eager(network, torch.tensor(x))}
    if advice := missing("peers", "onnx", "onnxruntime"):
        print(f"ONNX Runtime is left out. {advice}")
    else:
        found["ONNX Runtime"] = onnx_runtime(network, x)
    return found
