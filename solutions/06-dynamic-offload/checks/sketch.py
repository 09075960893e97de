"""Small models are sketched as plain data, which gives the answer a Relax module and the judge arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import tvm
from tvm import relax, tirx
from tvm.relax import op

from course_utils.authoring import Attempt, Case, Draw, Finding, Given, Node, case


def _in_torch(function: Callable[..., torch.Tensor]) -> Callable[..., np.ndarray]:
    return lambda *arrays: function(*(torch.tensor(array.copy()) for array in arrays)).numpy()


def _slice(x: np.ndarray, begin: np.ndarray, end: np.ndarray, strides: np.ndarray) -> np.ndarray:
    return x[tuple(map(slice, begin, end, strides))]


#: Each kind of step has one function for Relax and one for arrays.
_STEPS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (op.add, np.add),
    "subtract": (op.subtract, np.subtract),
    "multiply": (op.multiply, np.multiply),
    "floor_divide": (op.floor_divide, np.floor_divide),
    "minimum": (op.minimum, np.minimum),
    "matmul": (op.matmul, np.matmul),
    "reshape": (op.reshape, lambda x, shape: x.reshape([-1 if isinstance(s, str) else s for s in shape])),
    "tanh": (op.tanh, np.tanh),
    "unique": (op.unique, np.unique),
    "counted": (lambda x: op.unique(x, return_counts=True), lambda x: np.unique(x, return_counts=True)),
    "first": (lambda pair: relax.TupleGetItem(pair, 0), lambda pair: pair[0]),
    "sum": (op.sum, np.sum),
    "shape_of": (op.shape_of, np.shape),
    "shape_to_tensor": (op.shape_to_tensor, np.array),
    "slice": (op.dynamic_strided_slice, _slice),
    "concat": (lambda *parts: op.concat(parts, axis=1), lambda *parts: np.concatenate(parts, axis=1)),
    "relu": (op.nn.relu, _in_torch(torch.relu)),
    "sigmoid": (op.sigmoid, _in_torch(torch.sigmoid)),
    "softmax": (op.nn.softmax, _in_torch(lambda x: x.softmax(-1))),
    "conv2d": (lambda x, w: op.nn.conv2d(x, w, padding=1), _in_torch(lambda x, w: F.conv2d(x, w, padding=1))),
    "max_pool": (lambda x: op.nn.max_pool2d(x, 2, 2), _in_torch(lambda x: F.max_pool2d(x, 2))),
}
_CAST = "match_cast"


def ints(*values: int) -> np.ndarray:
    return np.array(values, dtype=np.int64)


class Sketch:
    """Calling a sketch adds a step. Among the step's arguments a string is an earlier value, an array is a
    constant, and a tuple is a shape. In a shape, a string is a symbol."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self._inputs: list[tuple[str, tuple[int | str, ...] | int, str]] = []
        self._steps: list[tuple[str, str, tuple[Any, ...]]] = []

    def input(self, name: str, *shape: int | str, dtype: str = "float32") -> str:
        self._inputs.append((name, shape, dtype))
        return name

    def unknown(self, name: str, ndim: int) -> str:
        """Adds an input of which only the number of axes is known."""
        self._inputs.append((name, ndim, "float32"))
        return name

    def __call__(self, kind: str, *args: Any) -> str:
        name = f"{kind}{1 + sum(step[1] == kind for step in self._steps)}"
        self._steps.append((name, kind, args))
        return name

    def weight(self, *shape: int) -> np.ndarray:
        return self.draw.signed(*shape) * np.float32(0.4)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self("add", self("matmul", x, self.weight(inputs, outputs)), self.weight(outputs))

    def shape(self, x: str) -> str:
        return self("shape_to_tensor", self("shape_of", x))

    def given(self, *outputs: str, **more: Any) -> Given:
        return {"inputs": self._inputs, "steps": self._steps, "outputs": outputs, **more}


def build(given: Given) -> tvm.IRModule:
    """The last `given["outside"]` steps stand after the dataflow block, in a block of their own."""
    symbols: dict[str, tirx.Var] = {}

    def sizes(shape: Sequence[int | str]) -> list[Any]:
        return [symbols.setdefault(s, tirx.Var(s, "int64")) if isinstance(s, str) else s for s in shape]

    def operand(arg: Any) -> Any:
        if isinstance(arg, np.ndarray):
            return relax.const(arg, arg.dtype.name)
        return values[arg] if isinstance(arg, str) else sizes(arg)

    def type_of(shape: Sequence[int | str] | int, dtype: str) -> Any:
        if isinstance(shape, int):
            return relax.TensorType(ndim=shape, dtype=dtype)
        return relax.TensorType(sizes(shape), dtype)

    values = {name: relax.Var(name, type_of(shape, dtype)) for name, shape, dtype in given["inputs"]}
    builder, inside = relax.BlockBuilder(), len(given["steps"]) - given.get("outside", 0)
    with builder.function("main", list(values.values())):
        with builder.dataflow():
            for name, kind, args in given["steps"][:inside]:
                operands = [operand(arg) for arg in args]
                if kind == _CAST:
                    values[name] = builder.match_cast(operands[0], relax.TensorType(operands[1]), name)
                else:
                    emit = builder.emit_output if name in given["outputs"] else builder.emit
                    values[name] = emit(_STEPS[kind][0](*operands), name)
        for name, kind, args in given["steps"][inside:]:
            values[name] = builder.emit(_STEPS[kind][0](*map(operand, args)), name)
        outputs = [values[name] for name in given["outputs"]]
        builder.emit_func_output(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
    return builder.get()


def evaluate(
    given: Given, inputs: Sequence[np.ndarray], **instead: Callable[..., np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Gives the outputs. `instead` replaces a kind of step, to see what a mistake would give."""
    steps = {kind: pair[1] for kind, pair in _STEPS.items()} | {_CAST: lambda x, _: x} | instead

    def widened(arg: Any) -> Any:
        return arg.astype(np.float64) if isinstance(arg, np.ndarray) and arg.dtype.kind == "f" else arg

    values = {spec[0]: array for spec, array in zip(given["inputs"], inputs, strict=True)}
    for name, kind, args in given["steps"]:
        values[name] = steps[kind](*(widened(values[arg] if isinstance(arg, str) else arg) for arg in args))
    return tuple(np.ascontiguousarray(values[name], dtype=np.float32) for name in given["outputs"])


def sketch_case(label: str, given: Given, *runs: Sequence[np.ndarray]) -> Case:
    """Makes a case in which one module is run on each list of inputs."""
    first, *others = (case(*run, label=label, expected=evaluate(given, run), **given) for run in runs)
    return replace(first, also=tuple(others))


def is_static(tensor: Any) -> bool:
    return tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)


def shape_text(shape: Sequence[int | str] | None) -> str:
    return "an unknown shape" if shape is None else f"shape ({', '.join(map(str, shape))})"


def live_calls(attempt: Attempt, kind: str) -> list[Node]:
    return [node for node in attempt.graph.live_calls if node.kind == kind]


def first_only(hook: Callable[[Attempt], Iterator[Finding]]) -> Callable[[Attempt], Iterator[Finding]]:
    """Stops a hook at its first finding, because the later ones would only follow from that."""
    return lambda attempt: islice(hook(attempt), 1)
