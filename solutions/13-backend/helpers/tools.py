"""Tools for a backend's builder: a search for a wrong node, a profiler by kernel, and a race."""

import copy
import io
import operator
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import fx

from course_utils import arena, device, pictures
from course_utils.authoring import KernelCost, alike, costs, outline
from course_utils.render import markup as m
from course_utils.render.charts import bar, duration
from course_utils.render.rooflines import roofline_view
from course_utils.render.view import View
from course_utils.speed.cpu import arithmetic_probe, memory_probe
from course_utils.speed.peers import in_onnx_runtime, in_pytorch, missing
from course_utils.timing import compare

from .bridge import Machine, Program, buildable, results_of, runnable, this_machine, this_target
from .counts import JUDGED_MACHINE, why_no_tile
from .models import Example

CompileGraph = Callable[[fx.GraphModule, Machine], Program]
_MOST_DOTS = 8


def first_wrong_node(compile_graph: CompileGraph, example: Example, machine: Machine = JUDGED_MACHINE) -> str:
    """Bisects the graph, and names a node whose value is wrong though that of the one before is right."""
    whole, x = example.graph(), 3 * example.x
    names = [
        node.name
        for node in whole.graph.nodes
        if node.op == "call_function" and isinstance(node.meta["val"], torch.Tensor)
    ]

    def is_right(name: str) -> bool:
        graph = copy.deepcopy(whole)
        *nodes, output = graph.graph.nodes
        output.args = (tuple(node for node in nodes if node.name == name),)
        graph.graph.eliminate_dead_code()
        graph.recompile()
        (wanted,) = graph(x)
        return alike(runnable(compile_graph(graph, machine))(x)[0].numpy(), wanted.numpy())

    right, wrong = -1, len(names) - 1
    if is_right(names[wrong]):
        return "The program gives PyTorch's numbers."
    while wrong - right > 1:
        middle = (right + wrong) // 2
        right, wrong = (middle, wrong) if is_right(names[middle]) else (right, middle)
    node = next(node for node in whole.graph.nodes if node.name == names[wrong])
    node = node.args[0] if node.target is operator.getitem else node
    shapes = ", ".join(f"{source} is {tuple(results_of(source)[0].shape)}" for source in node.all_input_nodes)
    return f"The first wrong node is {node} = {node.target}{node.args}, where {shapes}."


@cache
def _roof(size: int) -> tuple[float, float]:
    """One core's operations a second, and the bytes a second at which it reads an array of this size."""
    probes = {"arithmetic": arithmetic_probe(), "memory": memory_probe(size)}
    seconds = compare({name: probe.call for name, probe in probes.items()}, seconds=0.1)
    peak, bandwidth = (probe.amount / seconds[name] for name, probe in probes.items())
    return peak, bandwidth


def kernel_times(program: Program, x: torch.Tensor, runs: int = 9) -> dict[str, list[float]]:
    """The best seconds of each call that `main` makes, by the name of its kernel or registered function."""
    names = {node.callee for node in outline(program.module).graph.calls}
    machine, log, started = arena.machine(buildable(program.module), program.offsets, this_target()), [], 0.0

    def watch(_function: Any, name: str, before: bool, *_rest: Any) -> int:
        nonlocal started
        now = time.perf_counter()
        if not before and not name.startswith("vm."):
            log[-1].append((str(name), now - started))
        started = time.perf_counter()
        return 0  # Carry on as usual.

    machine.set_instrument(watch)
    for _ in range(runs):
        log.append([])
        machine["main"](device.tensor(x.numpy()))
    times = defaultdict(list)
    for call in zip(*log, strict=True):
        times[call[0][0] if call[0][0] in names else "TVM's own kernels"].append(min(s for _, s in call))
    return dict(times)


def profile(compile_graph: CompileGraph, example: Example) -> None:
    """Compiles a model for one core of this processor, and draws where its time goes, under the roofline."""
    machine = this_machine()._replace(threads=1)
    program = compile_graph(example.graph(), machine)
    counted, times = costs(program.module), kernel_times(program, example.x)
    weights = sum(tensor.nbytes for tensor in example.model.state_dict().values())
    profile_view(times, counted, machine, *_roof(weights + example.x.nbytes)).draw()


def profile_view(
    times: dict[str, list[float]],
    counted: dict[str, KernelCost],
    machine: Machine,
    peak: float,
    bandwidth: float,
) -> View:
    total, rows, lines, dots = sum(map(sum, times.values())), [], [], {}
    for name, calls in sorted(times.items(), key=lambda item: -sum(item[1])):
        cost, seconds, label = counted.get(name, KernelCost()), sum(calls), name.partition(":")[0]
        moved = cost.read + cost.written
        least = len(calls) * max(cost.operations / peak, moved / bandwidth)
        if cost.operations and len(dots) < _MOST_DOTS:
            dots[label] = cost.operations / moved, cost.operations * len(calls) / seconds
        remark = "is left to PyTorch" if ":" in name else ""
        # A kernel that spends little on its sums, as a layer norm does, needs no tile.
        if cost.sums and 4 * max(one.terms for one in cost.sums) > cost.operations:
            remark = why_no_tile(max(cost.sums, key=lambda one: one.terms), machine).partition(". ")[0]
        share = m.div(f"{seconds / total:.0%}", bar(seconds / total, m.BLUE), style="min-width:90px")
        cells = (duration(seconds), duration(least) if least else "", remark)
        rows.append((m.mono(label), len(calls), share, *cells))
        lines.append(
            f"{label:<32}{len(calls):>4}{seconds / total:>6.0%}{cells[0]:>10}{cells[1]:>10}  {remark}"
        )
    head = ("kernel", "calls", "share", "time", "at its roof", "remark")
    title = f"One run spends {duration(total)} in {m.plural(sum(map(len, times.values())), 'call')}"
    rest = (
        m.folded(f"{len(rows) - _MOST_DOTS} more", m.table(head, rows[_MOST_DOTS:]))
        if rows[_MOST_DOTS:]
        else None
    )
    roof = roofline_view(peak, bandwidth, dots)
    html = m.root(m.div(title, style=m.BOLD), m.table(head, rows[:_MOST_DOTS]), rest, roof.html)
    return View(html, "\n".join([title, ", ".join(head), *lines, roof.text]))


def _onnx_runtime(model: torch.nn.Module, x: torch.Tensor) -> dict[str, Callable[[], Any]]:
    if not (cause := missing("peers", "onnx", "onnxruntime")):
        try:
            # An export that fails prints its whole graph.
            with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
                return {"ONNX Runtime": in_onnx_runtime(model, x.numpy())}
        except torch.onnx.OnnxExporterError as error:
            cause = str(error).partition("\n")[0]
    print(f"The chart lacks ONNX Runtime. {cause}")
    return {}


def race(backend: Callable[..., Any], example: Example, title: str = "", inductor: bool = False) -> None:
    """Checks a backend's numbers through `torch.compile`, and times it beside its peers on one thread."""
    (model, x), threads = example, torch.get_num_threads()
    torch.compiler.reset()
    contenders = {"eager PyTorch": in_pytorch(model, x)}
    try:
        wanted, started = contenders["eager PyTorch"](), time.perf_counter()
        contenders["yours"] = in_pytorch(torch.compile(model, backend=backend, dynamic=False), x)
        if not alike(np.asarray(contenders["yours"]()), wanted.numpy()):
            raise ValueError("Your backend does not give PyTorch's numbers, so it was not timed.")
        compiling = time.perf_counter() - started
        contenders |= _onnx_runtime(model, x)
        if inductor:
            contenders["Inductor"] = in_pytorch(
                torch.compile(model, dynamic=False, options={"freezing": True}), x
            )
        times = compare(contenders)
    finally:
        torch.set_num_threads(threads)
    pictures.bars(times, title=f"{title or 'One run'}, on one thread. Yours compiled in {compiling:.1f} s.")
