"""Any PyTorch network, and the course's CNN, on other runtimes. Each is a call of no arguments."""

import io
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import nn

from course_utils import extras
from course_utils.model import torch_cnn

Weights = Mapping[str, np.ndarray]


def missing(extra: str, *modules: str) -> str:
    """How to get the optional packages of `extra` working; empty when these modules of it all load."""
    extras.fetch(extra)
    if absent := [name for name in modules if find_spec(name) is None]:
        return (
            f"Not installed: {', '.join(absent)}. Start the course with `python run.py --extras "
            "gpu,llm,peers,tune,web lab`, "
            f'or run `pip install -e ".[{extra}]"` in its folder.'
        )
    for name in modules:
        try:
            import_module(name)
        except Exception as error:  # XGBoost has an error of its own for a library that it can't find.
            return extras.why_broken(name, str(error))
    return ""


def in_pytorch(network: nn.Module, x: torch.Tensor, threads: int = 1) -> Callable[[], Any]:
    def call() -> Any:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        with torch.inference_mode():
            return network(x)

    return call


def as_onnx(network: nn.Module, x: np.ndarray) -> bytes:
    """The network as an ONNX file, from `x` of this shape to `y`."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        # The newer exporter needs a further package, and takes several times as long.
        torch.onnx.export(
            network, (torch.tensor(x),), file, input_names=["x"], output_names=["y"], dynamo=False
        )
    return file.getvalue()


def in_onnx_runtime(network: nn.Module, x: np.ndarray, threads: int = 1) -> Callable[[], Any]:
    """Runs a network at ONNX Runtime's best: all optimisations, a fixed shape, and tensors bound ahead."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(as_onnx(network, x), options, ["CPUExecutionProvider"])
    arrays = (np.array(x, order="C"), session.run(None, {"x": x})[0])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(arrays[0]))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(arrays[1]))

    def call() -> Any:
        session.run_with_iobinding(binding)
        return arrays[1]

    return call


def pytorch(
    weights: Weights, images: np.ndarray, threads: int = 1, compile: bool = False
) -> Callable[[], Any]:
    """Runs the CNN in PyTorch. `compile` uses `torch.compile` with frozen weights, and a C++ compiler."""
    model = torch_cnn(weights)
    if compile:
        model = torch.compile(model, dynamic=False, options={"freezing": True})
    return in_pytorch(model, torch.tensor(images), threads)


def onnx_runtime(weights: Weights, images: np.ndarray, threads: int = 1) -> Callable[[], Any]:
    return in_onnx_runtime(torch_cnn(weights), images, threads)


def peers(weights: Weights, images: np.ndarray, threads: int = 1) -> dict[str, Callable[[], Any]]:
    """PyTorch, and ONNX Runtime where it is installed."""
    found = {"PyTorch": pytorch(weights, images, threads)}
    if not missing("peers", "onnx", "onnxruntime"):
        found["ONNX Runtime"] = onnx_runtime(weights, images, threads)
    return found
