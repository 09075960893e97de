"""Milestone 1: `make_backend`, under `torch.compile`, in each situation that a model can put it in."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import tvm
from torch import fx, nn
from tvm import relax

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Property,
    Value,
    WrongResult,
    alike,
    case,
    exercise,
    note,
)
from course_utils.render.markup import plural

from ..helpers.bridge import Machine, Program, Unsupported, call_pytorch, type_of


class Affine(nn.Module):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self.weight = nn.Parameter(_drawn(rng, 5, 5))
        self.register_buffer("shift", _drawn(rng, 5))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x @ self.weight + self.shift).cumsum(1)


class Branching(Affine):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x @ self.weight
        return y.relu() if (x * x).sum() > 100 else y.tanh()


class Several(Affine):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return x @ self.weight - y, (x + y).argmax(1), y * 2


def _drawn(rng: np.random.Generator, *shape: int) -> torch.Tensor:
    return torch.tensor(rng.standard_normal(shape, dtype="float32"))


class Situations:
    """Each method uses models through `compiled`, and yields what PyTorch alone would have to give too."""

    def __init__(self, compiled: Callable[[Any], Any], seed: int) -> None:
        self.compiled, self.rng = compiled, np.random.default_rng(seed)

    def x(self, rows: int = 3) -> torch.Tensor:
        return _drawn(self.rng, rows, 5)

    def three_calls(self) -> Iterator[torch.Tensor]:
        model = self.compiled(Affine(self.rng))
        yield from (model(self.x()) for _ in range(3))

    def graph_break(self) -> Iterator[torch.Tensor]:
        model = self.compiled(Branching(self.rng))
        yield from (model(self.x() * factor) for factor in (0.1, 100))

    def other_shapes(self) -> Iterator[torch.Tensor]:
        model = self.compiled(Affine(self.rng))
        yield from (model(self.x(rows)) for rows in (3, 7, 4, 7))

    def several_outputs(self) -> Iterator[torch.Tensor]:
        yield from self.compiled(Several(self.rng))(self.x(5).T, self.x(10)[::2])

    def second_model(self) -> Iterator[torch.Tensor]:
        first, second = (self.compiled(Affine(self.rng)) for _ in range(2))
        yield from (model(self.x()) for model in (first, second, first))

    def changed_weights(self) -> Iterator[torch.Tensor]:
        model = self.compiled(layer := Affine(self.rng))
        yield model(self.x())
        layer.weight[1:].mul_(3)
        yield model(self.x())
        layer.load_state_dict(Affine(self.rng).state_dict())
        yield model(self.x())

    def gradients(self) -> Iterator[torch.Tensor]:
        with torch.enable_grad():
            y = self.compiled(layer := Affine(self.rng))(self.x())
            if y.requires_grad:
                y.sum().backward()
        yield torch.zeros(5, 5) if layer.weight.grad is None else layer.weight.grad

    def float64(self) -> Iterator[torch.Tensor]:
        y = self.compiled(Affine(self.rng).double())(self.x().double())
        yield from (y, torch.tensor(y.element_size()))


#: For each situation: its label, the runs of programs that it takes, and what wrong results usually mean.
#: A situation with no runs may be refused.
SITUATIONS = {
    "three_calls": ("three calls of one model", 3, "Each call must hand its own inputs to the program."),
    "graph_break": ("a graph break", 4, "Dynamo calls the backend once for each piece, so keep them apart."),
    "other_shapes": (
        "other shapes",
        4,
        "Dynamo sends later shapes to one function, with sizes as arguments.",
    ),
    "several_outputs": ("several outputs and strided inputs", 1, "Keep the order of inputs and of outputs."),
    "second_model": ("a second model of the class", 3, "Dynamo sends it to the function of the first."),
    "changed_weights": (
        "weights that change",
        1,
        "A program holds the weights as they were when it was made.",
    ),
    "gradients": (
        "gradients",
        0,
        "A program's outputs have no history, so let PyTorch run a graph that needs one.",
    ),
    "float64": ("another dtype", 0, "Do not convert it. `core_aten` raises `Unsupported` for it."),
}
_COUNTED = "checks.counted"
MARKED = "a `compile_graph` that scales its results"


@dataclass
class Observed:
    compiled: int = 0
    runs: int = 0
    inputs: int = 0  #: The most that a graph had.
    warned: str = ""
    is_refused: bool = False


def results(situation: str, seed: int, compiled: Callable[[Any], Any]) -> list[np.ndarray]:
    with torch.no_grad():
        tensors = list(getattr(Situations(compiled, seed), situation)())
    return [tensor.detach().numpy() for tensor in tensors]


def _in_pytorch(graph: fx.GraphModule) -> Program:
    """A program that leaves every node to PyTorch, and passes its first output through `_COUNTED`."""
    bb, (*nodes, output) = relax.BlockBuilder(), graph.graph.nodes
    inputs = graph.graph.find_nodes(op="placeholder")
    values = {node: [relax.Var(node.name, type_of(node.meta["val"]))] for node in inputs}
    with bb.function("main", [values[node][0] for node in inputs]):
        for node in nodes:
            if node.op == "get_attr":
                values[node] = [relax.const(getattr(graph, node.target).numpy())]
            elif node.op == "call_function":
                values[node] = call_pytorch(bb, node, [values[source][0] for source in node.all_input_nodes])
        first, *others = (values[node][0] for node in output.args[0])
        bb.emit_func_output(
            relax.Tuple([bb.emit(relax.call_dps_packed(_COUNTED, [first], first.ty)), *others])
        )
    return Program(bb.get())


def under_torch_compile(answer: Answer, given: Given) -> list[np.ndarray]:
    seen = Observed()

    def counted(y: Any, out: Any) -> None:
        seen.runs += 1
        torch.from_dlpack(out).copy_(torch.from_dlpack(y) * given["factor"])

    def compile_graph(graph: fx.GraphModule, machine: Machine) -> Program:
        if not isinstance(machine, Machine):
            raise TypeError("`compile_graph` takes a graph and a `Machine`, such as `this_machine()` gives.")
        seen.compiled += 1
        seen.inputs = max(seen.inputs, len(graph.graph.find_nodes(op="placeholder")))
        tvm.register_global_func(_COUNTED, counted, override=True)
        return _in_pytorch(graph)

    if not callable(backend := answer(compile_graph)):
        raise WrongResult(backend, "a backend, which is a function of `gm` and `example_inputs`")
    torch.compiler.reset()
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            return results(
                given["situation"], given["seed"], lambda model: torch.compile(model, backend=backend)
            )
    except Exception as error:
        cause = getattr(error, "inner_exception", error)  # Dynamo wraps what a backend raises.
        seen.is_refused = isinstance(cause, Unsupported | NotImplementedError)
        if not seen.is_refused or SITUATIONS[given["situation"]][1]:
            raise cause from None
        return []
    finally:
        seen.warned = " ".join(str(warning.message) for warning in caught)
        note(seen)
        torch.compiler.reset()


def same_as_pytorch(attempt: Attempt) -> Iterator[Finding]:
    given, found, seen = attempt.case.given, attempt.artefact.value, attempt.noted(Observed)[0]
    label, runs, advice = SITUATIONS[given["situation"]]
    wanted = [given["factor"] * y for y in results(given["situation"], given["seed"], lambda model: model)]
    if seen.is_refused and not runs:
        return
    if not isinstance(found, list) or len(found) != len(wanted):
        yield Finding("miscompiled", f"With {label}, the number of results is wrong.", advice=advice)
    elif wrong := [n for n, pair in enumerate(zip(found, wanted, strict=True), 1) if not alike(*pair)]:
        if given["factor"] != 1:
            message = "The results do not come from the `compile_graph` that `make_backend` was given."
            advice = "Run the program that it returns. Handing every graph to PyTorch earns nothing."
            yield Finding("not-compiled", message, advice=advice)
        elif given["situation"] == "gradients":
            fault = "a gradient that differs from PyTorch's" if np.any(found[0]) else "no gradient"
            yield Finding(
                "miscompiled", f"After `backward()`, the model's weight has {fault}.", advice=advice
            )
        else:
            message = f"With {label}, result {wrong[0]} of {len(wanted)} differs from PyTorch's."
            yield Finding("miscompiled", message, advice=advice)


def really_compiled(attempt: Attempt) -> Iterator[Property]:
    situation, seen = attempt.case.given["situation"], attempt.noted(Observed)[0]
    label, runs, _ = SITUATIONS[situation]
    if situation == "three_calls":
        advice = "Keep the program for the next call."
        yield Property(
            "Compiled once", seen.compiled == 1, plural(seen.compiled, "program"), "1 for 3 calls", advice
        )
        advice = "Give `core_aten` the positions of the parameters and the buffers as `frozen`."
        found = f"a graph with {plural(seen.inputs, 'input')}"
        wanted = "1 input, `x`, with the weights as constants"
        yield Property("Frozen weights", seen.inputs == 1, found, wanted, advice)
        is_named, advice = "cumsum" in seen.warned, "Pass what `left_to_pytorch` gives to `warnings.warn`."
        found = "such a warning" if is_named else "none"
        yield Property("Named operators", is_named, found, "a warning that names `cumsum`", advice)
    elif runs:
        advice = "The numbers are right, but they come from PyTorch. Compile this too."
        yield Property(
            label.capitalize(), seen.runs >= runs, plural(seen.runs, "compiled run"), f"{runs}", advice
        )


@exercise(Value(under_torch_compile), requires=same_as_pytorch, structure=really_compiled)
def backend_dynamo(draw: Draw) -> Iterator[Case]:
    seed = int(draw.integers(2**31))
    for situation, (label, *_) in SITUATIONS.items():
        yield case(label=label, situation=situation, seed=seed, factor=1)
    yield case(label=MARKED, situation="three_calls", seed=seed, factor=int(draw.integers(2, 9)))
