"""Lesson 13's own backend, through `torch.compile`, beside eager PyTorch, Inductor and ONNX Runtime.

    python benchmarks/compiler.py [--model NAME]... [--threads N]... [--rounds N] [--no-inductor]

Prints the tables of docs/compiler.md. Run it on an idle machine. Inductor needs a C++ compiler.
"""

import copy
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import torch

sys.path.append(str(Path(__file__).parents[1]))  # An installed kit has neither the benchmarks nor the tests.

from benchmarks.models import MODELS, network
from benchmarks.rounds import head, medians, row
from course_utils.render.charts import duration
from course_utils.speed.cpu import use_threads
from course_utils.speed.peers import in_onnx_runtime, missing
from course_utils.timing import host_target
from tests.solutions import solution

PEERS = ("eager", "Inductor", "ONNX Runtime")


@cache
def reference_backend() -> Callable[..., Any]:
    """Gives the lesson's solutions as a backend: `torch.compile(model, backend=reference_backend())`."""
    return solution("backend_dynamo")(solution("backend_convnet"))


def race(name: str, batch: int, threads: int, rounds: int, with_inductor: bool) -> dict[str, float]:
    """Prints one row, and gives how many times as fast as each peer the backend is."""
    model, x = network(name), MODELS[name][1](batch)
    torch.compiler.reset()  # Or else the second batch would be compiled for any batch size.
    torch.set_num_threads(threads)
    ours, wanted = torch.compile(model, backend=reference_backend()), model(x)
    started = time.perf_counter()
    ours(x)
    compiling = time.perf_counter() - started
    contenders = {"ours": lambda: ours(x), "eager": lambda: model(x)}
    if with_inductor:
        with torch._inductor.config.patch(freezing=True):
            frozen = torch.compile(copy.deepcopy(model))
            frozen(x)
        contenders["Inductor"] = lambda: frozen(x)
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no operator for PyTorch's fused encoder.
    contenders["ONNX Runtime"] = in_onnx_runtime(model, x.numpy(), threads)
    torch.backends.mha.set_fastpath_enabled(True)
    for who, call in contenders.items():
        if not (torch.as_tensor(call()) - wanted).abs().max() < 1e-4 * wanted.abs().max():
            raise click.ClickException(f"{who} does not give PyTorch's numbers for {name}.")

    seconds = medians(contenders, rounds)
    ratios = {peer: seconds[peer] / seconds["ours"] for peer in PEERS if peer in seconds}
    shown = (f"{ratios[peer]:.2f}×" if peer in ratios else "" for peer in PEERS)
    row(name, batch, duration(seconds["ours"]), *shown, f"{compiling:.1f} s")
    return ratios


@click.command(help=__doc__)
@click.option("--model", "names", type=click.Choice(list(MODELS)), multiple=True, default=list(MODELS))
@click.option("--threads", "counts", type=click.IntRange(1), multiple=True, default=(1, 2))
@click.option("--rounds", type=click.IntRange(1), default=7, help="Turns for each contender.")
@click.option("--inductor/--no-inductor", default=True, help="Compiling with it takes most of the time.")
def main(names: tuple[str, ...], counts: tuple[int, ...], rounds: int, inductor: bool) -> None:
    if advice := missing("peers", "onnx", "onnxruntime"):
        raise click.ClickException(advice)
    use_threads(max(counts))
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    # A graph that fell back to PyTorch as a whole would pass for a slow one.
    warnings.filterwarnings("error", "PyTorch runs this graph")
    versions = ", ".join(f"{name} {version(name)}" for name in ("apache-tvm", "torch", "onnxruntime"))
    click.echo(f"{host_target().attrs['mcpu']}; {versions}")
    for threads in counts:
        head(
            f"{threads} thread{'s' * (threads > 1)}",
            "batch",
            "Loopcraft",
            *(f"over {peer}" for peer in PEERS),
            "compiling",
        )
        races = [race(name, batch, threads, rounds, inductor) for name in names for batch in MODELS[name][2]]
        means = (
            statistics.geometric_mean(one[peer] for one in races) if peer in races[0] else 0 for peer in PEERS
        )
        row("geometric mean", "", "", *(f"{mean:.2f}×" if mean else "" for mean in means), "")


if __name__ == "__main__":
    main()
