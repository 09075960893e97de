"""The network on other runtimes. Each is a call of no arguments that returns the probabilities."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from course_utils.model import torch_cnn

Weights = Mapping[str, np.ndarray]


def missing(extra: str, *modules: str) -> str:
    """How to get the optional packages of `extra`; empty when these modules of it are all there."""
    absent = [name for name in modules if find_spec(name) is None]
    if not absent:
        return ""
    return (
        f"Not installed: {', '.join(absent)}. Start the course with `python run.py --extras peers,tune lab`, "
        f'or run `pip install -e ".[{extra}]"` in its folder.'
    )


def pytorch(
    weights: Weights, images: np.ndarray, threads: int = 1, compile: bool = False
) -> Callable[[], Any]:
    """With `compile`, through `torch.compile` with the weights frozen; that needs a C++ compiler."""
    model, x = torch_cnn(weights), torch.tensor(images)
    if compile:
        model = torch.compile(model, dynamic=False, options={"freezing": True})

    def call() -> Any:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        with torch.inference_mode():
            return model(x)

    return call


def _onnx_model(weights: Weights, batch: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    steps: list[tuple[str, str, dict[str, Any]]] = [
        ("Conv", "conv", {}),
        ("Relu", "", {}),
        ("MaxPool", "", {"kernel_shape": (2, 2), "strides": (2, 2)}),
        ("Flatten", "", {}),
        ("Gemm", "fc1", {"transB": 1}),
        ("Relu", "", {}),
        ("Gemm", "fc2", {"transB": 1}),
        ("Softmax", "", {}),
    ]
    names = ["x", *(f"step{number}" for number in range(1, len(steps))), "y"]
    nodes = [
        helper.make_node(op, [source, *([f"{layer}_weight", f"{layer}_bias"] if layer else [])], [to], **more)
        for (op, layer, more), source, to in zip(steps, names, names[1:], strict=False)
    ]
    graph = helper.make_graph(
        nodes,
        "cnn",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (batch, 1, 28, 28))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (batch, 10))],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def onnx_runtime(weights: Weights, images: np.ndarray, threads: int = 1) -> Callable[[], Any]:
    """At its best: every graph optimisation, a fixed batch size, and input and output bound in advance."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(_onnx_model(weights, len(images)), options, ["CPUExecutionProvider"])
    arrays = (np.array(images), np.empty((len(images), 10), "float32"))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(arrays[0]))
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(arrays[1]))

    def call() -> Any:
        session.run_with_iobinding(binding)
        return arrays[1]

    return call


def peers(weights: Weights, images: np.ndarray, threads: int = 1) -> dict[str, Callable[[], Any]]:
    """PyTorch, and ONNX Runtime where it is installed."""
    found = {"PyTorch": pytorch(weights, images, threads)}
    if not missing("peers", "onnx", "onnxruntime"):
        found["ONNX Runtime"] = onnx_runtime(weights, images, threads)
    return found
