"""The kinds of quiz question on 05-import-resnet."""

from collections import Counter
from functools import cache
from string import ascii_lowercase

import torch
import tvm
from torch import fx, nn
from tvm import relax, te, topi

from course_utils.authoring import Draw, ask, crossed, outline, question

from .checks.layers import FORMULA, normalised

_LINES = [
    "x = self.body(x) + x",
    "x = x * self.body(x)",
    "x = torch.relu(self.body(x))",
    "x = self.body(x).relu()",
]
_ENDS = [
    "x.relu() * self.gain",
    "torch.relu(x + self.gain)",
    "(x * self.gain).sum()",
    "x.relu().add(self.gain)",
]


@question
def traced_nodes(draw: Draw):
    turns, depth = int(draw.integers(2, 7)), int(draw.integers(2, 6))
    line, end = draw.pick(_LINES), draw.pick(_ENDS)

    def code(turns: int = turns) -> str:
        return f"def forward(self, x):\n    for _ in range({turns}):\n        {line}\n    return {end}"

    def counts(turns: int = turns, depth: int = depth, **taken_for: str) -> str:
        exec(code(turns), names := {"torch": torch})
        network = type("Network", (nn.Module,), {"forward": names["forward"]})()
        network.body, network.gain = (
            nn.Sequential(*(nn.Tanh() for _ in range(depth))),
            nn.Parameter(torch.ones(1)),
        )
        nodes = fx.Tracer().trace(network).nodes
        kinds = (
            "sign" if getattr(node.target, "__module__", "") == "_operator" else node.op for node in nodes
        )
        found = Counter(({"sign": "call_function"} | taken_for).get(kind, kind) for kind in kinds)
        return ", ".join(str(found[op]) for op in ("call_module", "call_function", "call_method"))

    in_modules = {
        "The loop is gone from the graph: each turn leaves its own nodes.": {"turns": 1},
        "A `Sequential` is not one node: each layer in it leaves one.": {"depth": 1},
        "A `Sequential` leaves no node of its own beside those of its layers.": {"depth": depth + 1},
        "A parameter is a `get_attr`, and no call.": {"get_attr": "call_module"},
    }
    in_others = {
        "`+` and `*` are recorded as functions, such as `operator.add`.": {"sign": "call_method"},
        "What is called on a tensor, with a dot, is a method.": {"call_method": "call_function"},
    }
    text = (
        f"`self.body` is an `nn.Sequential` of {depth} of PyTorch's own layers, and `self.gain` is a "
        f"parameter.\n\n```\n{code()}\n```\n\nHow many nodes does `fx.symbolic_trace` record of the kinds "
        "`call_module`, `call_function` and `call_method`, in that order?"
    )
    return ask(text, *crossed(draw, counts, in_modules, in_others))


@question(needs="fold_weights")
def folded_weights(draw: Draw):
    (w, b, mean, shift), (spread, factor) = draw.small(4, low=-5, high=5).tolist(), draw.picks([2, 3, 4], 2)
    norm = nn.BatchNorm2d(1, eps=0).requires_grad_(False)
    values = {"running_mean": mean, "running_var": spread**2, "weight": spread * factor, "bias": shift}
    for name, value in values.items():
        getattr(norm, name).fill_(value)

    def folded(bias: float = b, **steps) -> str:
        """A straight line is known from its values at 0 and 1."""
        at_0, at_1 = (
            normalised(torch.full((1, 1, 1, 1), w * x + bias), norm, **steps).item() for x in (0, 1)
        )
        return f"weight {at_1 - at_0 + 0:.4g}, bias {at_0 + 0:.4g}"

    codes = ("no-sqrt", "times-spread", "no-scale"), ("no-mean", "wrong-sign", "no-shift", "shift-scaled")
    slips = (
        {f"This {row.message}.": row.steps for row in FORMULA.rows if row.code in some} for some in codes
    )
    right, wrong = crossed(draw, folded, *slips)
    if any("." in choice for choice in wrong.values()):
        return None  # A fraction would give a wrong choice away.
    listed = ", ".join(f"`{name}` {value:g}" for name, value in values.items())
    text = (
        f"A 1 × 1 convolution of one channel has the weight {w:g} and the bias {b:g}. The batch norm after "
        f"it has {listed} and `eps` 0. Which one convolution does the work of both?"
    )
    return ask(text, right, wrong)


@cache
def _kernels() -> dict:
    """Gives a kernel of each kind, with the label that TVM gives it."""
    x, w = te.placeholder((2, 2)), te.placeholder((2, 2))
    tensors = {"dense": [x, w, topi.nn.dense(x, w)], "relu": [x, topi.nn.relu(x)]}
    module = tvm.IRModule(
        {name: te.create_prim_func(ts).without_attr("global_symbol") for name, ts in tensors.items()}
    )
    labelled = relax.transform.AnnotateTIROpPattern()(module)
    return {"dense": labelled["dense"], "relu": labelled["relu"], "mystery": module["relu"]}


@cache
def _group_sizes(chain: tuple[str, ...]) -> list[int]:
    bb, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((2, 2), "float32"))
    callees, weight = {name: bb.add_func(_kernels()[name], name) for name in _kernels()}, relax.Var("w", x.ty)
    with bb.function("main", [x, weight]):
        with bb.dataflow():
            y = x
            for name in chain:
                y = bb.emit(relax.call_tir(callees[name], [y, weight] if name == "dense" else [y], x.ty))
            y = bb.emit_output(y)
        bb.emit_func_output(y)
    graphs = outline(relax.transform.FuseOps()(bb.get())).graphs
    return [len(graphs[call.callee].calls) if call.kind == "function" else 1 for call in graphs["main"].calls]


@question
def fused_calls(draw: Draw):
    parts = [
        ["dense", "relu", "relu"],
        ["dense", "relu"],
        ["dense"],
        ["mystery", "relu"][: draw.pick([1, 2])],
    ]
    chain = [name for part in draw.picks(parts, 4) for name in part]
    shown = [draw.pick(["relu", "exp", "sigmoid"]) if name == "relu" else name for name in chain]

    def groups(**changed: str) -> str:
        letters, kinds = iter(ascii_lowercase), dict(zip(ascii_lowercase, chain, strict=False)) | changed
        sizes = _group_sizes(tuple(kinds.values()))
        return "`" + " | ".join("".join(next(letters) for _ in range(size)) for size in sizes) + "`"

    def last(*run: str) -> str:
        """Draws a call with which this run of calls ends. Only `mystery` may be the first of all."""
        ends = [n for n in range(len(chain)) if tuple(chain[: n + 1][-len(run) :]) == run]
        return ascii_lowercase[draw.pick(n for n in ends if n or "mystery" in run)]

    # A reader who misjudges a call treats it as one of another kind.
    slips = {
        "A kernel of unknown kind is merged with nothing.": {last("mystery"): draw.pick(["relu", "dense"])},
        "A heavy kernel joins nothing that comes before it.": {last("dense"): "relu"},
        "A heavy kernel takes the elementwise kernel after it.": {last("dense", "relu"): "mystery"},
        "An epilogue goes on for as long as the kernels are elementwise.": {last("relu", "relu"): "mystery"},
    }
    calls = [
        f"{y} = {name}({x})"
        for name, x, y in zip(shown, "x" + ascii_lowercase, ascii_lowercase, strict=False)
    ]
    code = "\n".join("; ".join(calls[start : start + 4]) for start in (0, 4))
    text = (
        "Each call runs one kernel. `dense` is heavy, the kind of `mystery` is unknown, and the others are "
        f"elementwise.\n\n```\n{code}\n```\n\nWhich kernels does fusion leave? A bar stands between two "
        "kernels."
    )
    return ask(text, *crossed(draw, groups, slips))
