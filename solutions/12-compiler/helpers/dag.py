"""A dataflow graph as plain data, and an interpreter for the operators that the lesson's graphs have."""

import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

Shape = tuple[int, ...]

#: These do a little work for each element. Any other operator, such as `matmul` or `softmax`, is heavy.
LIGHT = {"add", "subtract", "multiply", "divide", "maximum", "minimum", "negative", "clip", "astype"}
LIGHT |= {"relu", "gelu", "silu", "sigmoid", "tanh", "exp", "erf", "sqrt", "rsqrt", "reshape", "permute_dims"}
LIGHT |= {"item"}  # One of the several results of a call, such as `split`.


@dataclass(frozen=True)
class Operation:
    """One value of a graph, and how it is made."""

    name: str
    kind: str  #: `input`, `const`, or the name of a Relax operator without its prefix.
    inputs: tuple[str, ...]
    shape: Shape
    options: tuple[int, ...] = ()  #: The axes of a `permute_dims`, or the axis of a `softmax`.
    dtype: str = "float32"
    #: For a constant or an operator that the lesson doesn't know: its Relax expression and that one's type.
    #: A constant of the checks' graphs has none, and holds its `sample_constant`.
    source: Any = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str):
            raise TypeError(f"The inputs of `{self.name}` must be a list of names, and not one name.")
        for part in ("inputs", "shape", "options"):
            object.__setattr__(self, part, tuple(getattr(self, part)))

    @property
    def is_call(self) -> bool:
        return self.kind not in ("input", "const")

    @property
    def is_heavy(self) -> bool:
        return self.is_call and self.kind not in LIGHT

    @property
    def bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        options = self.options if self.source is None else ()
        extra = self.shape if self.kind in ("input", "const", "reshape") else options
        arguments = [*self.inputs, *([str(list(extra))] if extra else [])]
        return f"{self.name} = {self.kind}({', '.join(map(str, arguments))})"


@dataclass(frozen=True)
class Dag:
    """A directed acyclic graph. Each operation stands after those that it reads."""

    ops: tuple[Operation, ...]
    outputs: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", tuple(self.ops))
        object.__setattr__(self, "outputs", tuple(self.outputs))
        for op in self.ops:
            if not isinstance(op, Operation):
                raise TypeError(f"A Dag holds Operations, and {op!r} is a {type(op).__name__}.")

    @cached_property
    def _named(self) -> dict[str, Operation]:
        return {op.name: op for op in self.ops}

    def __getitem__(self, name: str) -> Operation:
        return self._named[name]

    @property
    def inputs(self) -> list[Operation]:
        return [op for op in self.ops if op.kind == "input"]

    @property
    def calls(self) -> list[Operation]:
        return [op for op in self.ops if op.is_call]

    def readers(self, name: str) -> list[Operation]:
        return [op for op in self.ops if name in op.inputs]

    def as_data(self) -> dict[str, Any]:
        """Gives the lists in which a graph travels to and from a check."""
        rows = [(op.name, op.kind, op.inputs, op.shape, op.options) for op in self.ops]
        return {"ops": rows, "outputs": self.outputs}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Dag":
        return cls([Operation(*row) for row in data["ops"]], data["outputs"])

    def __str__(self) -> str:
        return "\n".join([*map(str, self.ops), f"return {', '.join(map(str, self.outputs))}"])


def example(*rows: tuple[Any, ...], outputs: Sequence[str], shape: Shape = (4, 4)) -> Dag:
    """Makes a graph of square matrices from rows of a name, a kind and the operands' names.

    A name that no row defines is an input.
    """
    defined = {row[0] for row in rows}
    inputs = dict.fromkeys(name for row in rows for name in row[2:] if name not in defined)
    calls = [Operation(name, kind, reads, shape, (1,) * (kind == "softmax")) for name, kind, *reads in rows]
    return Dag([*(Operation(name, "input", (), shape) for name in inputs), *calls], outputs)


def _softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


#: Each rule gets the operation, and then its operands.
RULES: dict[str, Callable[..., np.ndarray]] = {
    "relu": lambda op, x: np.maximum(x, 0),
    "tanh": lambda op, x: np.tanh(x),
    "negative": lambda op, x: -x,
    "add": lambda op, a, b: a + b,
    "subtract": lambda op, a, b: a - b,
    "multiply": lambda op, a, b: a * b,
    "matmul": lambda op, a, b: a @ b,
    "softmax": lambda op, x: _softmax(x, *op.options),
    "reshape": lambda op, x: x.reshape(op.shape),
    "permute_dims": lambda op, x: x.transpose(op.options),
}
BINARY = ("add", "subtract", "multiply", "matmul")


def sample_inputs(dag: Dag) -> list[np.ndarray]:
    """Makes a random array for each input. It depends only on that input's name and shape."""
    generators = (np.random.default_rng(zlib.crc32(op.name.encode())) for op in dag.inputs)
    return [
        rng.uniform(-1, 1, op.shape).astype(op.dtype) for rng, op in zip(generators, dag.inputs, strict=True)
    ]


def sample_constant(op: Operation) -> np.ndarray:
    """Makes the array of a constant that has no `source`. It depends only on the options and the shape."""
    rng = np.random.default_rng(zlib.crc32(str(op.options).encode()))
    return rng.uniform(-1, 1, op.shape).astype(op.dtype)


def evaluate(dag: Dag) -> list[np.ndarray]:
    """Computes the outputs for `sample_inputs`, in NumPy and with 64 bits."""
    values = {op.name: x.astype("float64") for op, x in zip(dag.inputs, sample_inputs(dag), strict=True)}
    for op in dag.ops:
        if op.kind in RULES:
            values[op.name] = RULES[op.kind](op, *(values[name] for name in op.inputs))
        elif op.kind == "const" and op.source is None:
            values[op.name] = sample_constant(op).astype("float64")
        elif op.kind != "input":
            raise ValueError(f"`evaluate` has no rule for `{op.kind}`. Compile `to_relax(dag)` and run that.")
    return [values[name] for name in dag.outputs]


def keep_only(dag: Dag, names: Collection[str]) -> Dag:
    """Cuts these calls out of a graph, as a graph of their own.

    What they read from the rest becomes an input, and what the rest read from them becomes an output.
    """
    names = set(names)
    if unknown := names - {op.name for op in dag.ops}:
        raise ValueError(f"`keep_only` takes the names of the graph's calls, and {unknown.pop()!r} is none.")
    kept = [op for op in dag.calls if op.name in names]
    made = {op.name for op in kept}
    read = {name for op in kept for name in op.inputs} - made
    outside = [
        Operation(op.name, "input", (), op.shape, dtype=op.dtype) if op.is_call else op
        for op in dag.ops
        if op.name in read
    ]
    wanted = {*dag.outputs, *(name for op in dag.calls if op.name not in made for name in op.inputs)}
    return Dag([*outside, *kept], [op.name for op in kept if op.name in wanted])


def random_dag(
    rng: np.random.Generator, calls: int, kinds: Sequence[str], shape: Shape = (4, 4), reach: int = 4
) -> Dag:
    """Draws a graph in which a call reads among the `reach` latest values. What is unread is an output."""

    def any_of(choices: Sequence[Any]) -> Any:
        return choices[rng.integers(len(choices))]

    ops = [Operation(name, "input", (), shape) for name in ("x", "y")]
    for number in range(calls):
        kind, first = any_of(kinds), any_of(ops[-reach:])
        inputs, made, options = [first.name], first.shape, ()
        if kind in BINARY:
            inputs.append(any_of([op for op in ops if op.shape == first.shape][-2 * reach :]).name)
        elif kind == "softmax":
            options = (int(rng.integers(len(made))),)
        elif kind == "permute_dims":
            options = tuple(map(int, rng.permutation(len(made))))
            made = tuple(made[axis] for axis in options)
        elif kind == "reshape":
            made = any_of([shape, (shape[0], prod(shape[1:])), (prod(shape[:-1]), shape[-1]), (prod(shape),)])
        ops.append(Operation(f"v{number}", kind, inputs, made, options))
    read = {name for op in ops for name in op.inputs}
    return Dag(ops, [op.name for op in ops[2:] if op.name not in read or rng.random() < 0.1])
