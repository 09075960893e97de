"""The reference solution of `fast_cnn` beside PyTorch, `torch.compile` and ONNX Runtime.

    python benchmarks/fast_model.py [--batch N]... [--threads N]... [--no-torch-compile]

Prints the tables of docs/fast-model.md. Run it on an idle machine.
"""

import platform
import re
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import click
import numpy as np
import torch
import tvm

from benchmarks.rounds import head, medians, row
from course_utils.data import load_digits, load_weights
from course_utils.lessons.fast_model.helpers.kernels import USEFUL_OPERATIONS
from course_utils.render.charts import duration
from course_utils.speed.cpu import arithmetic_probe, use_threads, vector_unit
from course_utils.speed.peers import missing, onnx_runtime, pytorch
from course_utils.timing import compiled, host_target
from tests.solutions import solution

TARGETS = {
    "haswell": "x86_64-linux-gnu",
    "skylake-avx512": "x86_64-linux-gnu",
    "znver4": "x86_64-linux-gnu",
    "apple-m1": "arm64-apple-macos",
}
# A label, instructions with no label between them, and a jump back.
_LOOP = re.compile(r"^(\.?LBB\w+):.*\n((?:\t.*\n)*?\t\w[\w.]*\t.*\1\n)", re.MULTILINE)
_FMA, _MAXIMUM = re.compile(r"vfmadd|fmla"), re.compile(r"vmaxps|fmax|fcmgt")
_SPILL = re.compile(r"vmov\w+\t%[xyz]mm\d+, -?\d*\(%rsp|st[pu]?r?\tq\d+.*\[(?:sp|x29)")


def race(build: Callable[..., Any], batch: int, threads: int, with_compile: bool, rounds: int) -> None:
    weights, images = load_weights(), load_digits()[0][:batch]
    if (got := use_threads(threads)) != threads:
        raise click.ClickException(f"TVM has {got} threads, not {threads}. Is TVM_NUM_THREADS set?")
    peers = {
        "PyTorch": pytorch(weights, images, threads),
        "ONNX Runtime": onnx_runtime(weights, images, threads),
    }
    if with_compile:
        torch.compiler.reset()  # After a few shapes it would silently stop compiling.
        peers["torch.compile"] = pytorch(weights, images, threads, compile=True)
    ours, wanted = compiled(build(weights, batch), images), peers["PyTorch"]().numpy()
    np.testing.assert_allclose(ours().numpy(), wanted, atol=1e-5)
    for call in peers.values():
        np.testing.assert_allclose(call(), wanted, atol=1e-5)

    # The peak takes its turns too, since a core's clock changes with the load.
    probe = arithmetic_probe()
    seconds = medians({"ours": ours, "peak": probe.call, **peers}, rounds)
    peak = probe.amount / seconds["peak"]
    row(
        threads,
        batch,
        duration(seconds["ours"]),
        *(duration(seconds[n]) if n in seconds else "" for n in ("PyTorch", "torch.compile", "ONNX Runtime")),
        f"{min(seconds[name] for name in peers) / seconds['ours']:.2f}×",
        f"{batch * USEFUL_OPERATIONS / seconds['ours'] / (threads * peak):.0%} of {threads * peak / 1e9:.0f}",
    )


def inspect(build: Callable[..., Any], cpu: str) -> None:
    """The convolution's inner loop is the one that pools; the dense layer's is the largest of the others."""
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "mtriple": TARGETS[cpu]})
    with target:
        kernel = build(load_weights(), 256)["cnn"].with_attr("global_symbol", "cnn")
    loops = [match[2] for match in _LOOP.finditer(tvm.tirx.build(kernel, target).inspect_source("asm"))]
    cells = []
    for pools in (True, False):
        loop = max(
            (o for o in loops if bool(_MAXIMUM.search(o)) == pools), key=lambda o: len(_FMA.findall(o))
        )
        cells.append(
            f"{len(_FMA.findall(loop))} of {loop.count(chr(10))}; spills: {len(_SPILL.findall(loop))}"
        )
    row(cpu, "{1} × {0} lanes".format(*vector_unit(target)), *cells)


@click.command(help=__doc__)
@click.option("--batch", "batches", type=click.IntRange(1, 5000), multiple=True, default=(1, 4, 64, 256))
@click.option("--threads", "counts", type=click.IntRange(1), multiple=True, default=(1, 2))
@click.option("--rounds", type=click.IntRange(1), default=9, help="Turns for each contender.")
@click.option("--torch-compile/--no-torch-compile", default=True, help="It takes most of the time.")
def main(batches: tuple[int, ...], counts: tuple[int, ...], rounds: int, torch_compile: bool) -> None:
    if advice := missing("peers", "onnx", "onnxruntime"):
        raise click.ClickException(advice)
    use_threads(max(counts))
    build = solution("fast_cnn")
    versions = ", ".join(f"{name} {version(name)}" for name in ("apache-tvm", "torch", "onnxruntime"))
    click.echo(f"{host_target().attrs['mcpu']}, {platform.system()}; {versions}")

    head("compiled for", "registers", "convolution", "dense layer")
    for cpu in TARGETS:
        inspect(build, cpu)
    head(
        "threads",
        "batch",
        "Loopcraft",
        "PyTorch",
        "torch.compile",
        "ONNX Runtime",
        "over the fastest peer",
        "of the peak (GFLOP/s)",
    )
    for threads in counts:
        for batch in batches:
            race(build, batch, threads, torch_compile, rounds)


if __name__ == "__main__":
    main()
