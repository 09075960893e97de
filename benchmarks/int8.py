"""The reference solution of `tensorize_dense` beside equally tiled float32 and PyTorch, on one thread.

    python -m benchmarks.int8 [--seconds S]

Uses the best intrinsic that this CPU has, and prints the table of docs/int8.md. Run it on an idle machine.
"""

import warnings
from collections.abc import Callable
from typing import Any

import click
import numpy as np
import torch
import tvm
from tvm import s_tir

from course_utils.intrinsics import dot_intrinsic
from course_utils.lessons.layout_int8.helpers.programs import float_dense, int8_dense, pack_weight
from course_utils.render.charts import duration
from course_utils.speed.cpu import vector_unit
from course_utils.timing import compare, compiled, host_target
from tests.solutions import solution

#: Batch, inputs, outputs. The last is the network's first dense layer, with its outputs padded.
SIZES = ((64, 512, 256), (32, 1024, 1024), (64, 5408, 112))
VNNI_TARGET = 3


def quantized_linear(x: np.ndarray, weight: np.ndarray, exact: np.ndarray) -> tuple[Callable[[], Any], float]:
    """PyTorch's quantised layer, which also rounds its result to uint8, and its worst error in such steps."""
    step = float(np.abs(exact).max()) / 127
    with warnings.catch_warnings(action="ignore"):  # Quantised tensors are deprecated.
        data = torch.quantize_per_tensor(torch.from_numpy(x).float(), 1.0, 0, torch.quint8)
        stored = torch.quantize_per_tensor(torch.from_numpy(weight).float(), 1.0, 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(stored, None)

    def call() -> Any:
        return torch.ops.quantized.linear(data, packed, step, 128)

    return call, float(np.abs(call().dequantize().numpy() - exact).max() / step)


def race(sizes: tuple[int, int, int], rows: int, seconds: float) -> float:
    """Prints one row of the table, and returns int8's speed-up over float32."""
    batch, inputs, outputs = sizes
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (batch, inputs), dtype="uint8")
    weight = rng.integers(-128, 128, (outputs, inputs), dtype="int8")
    exact = x.astype(float) @ weight.T.astype(float)

    sch = s_tir.Schedule(int8_dense(*sizes))
    solution("tensorize_dense")(sch, dot_intrinsic(), rows)
    ours = compiled(sch, x, pack_weight(weight))
    floats = compiled(
        float_dense(*sizes, rows), x.astype("float32"), pack_weight(weight.astype("float32"), 1)
    )
    np.testing.assert_array_equal(ours().numpy(), exact)
    np.testing.assert_allclose(floats().numpy(), exact, atol=1e-5 * np.abs(exact).max())
    linear, error = quantized_linear(x, weight, exact)
    signed, columns = torch.from_numpy((x ^ 128).view("int8")), torch.from_numpy(weight).T

    contenders = {"float32": floats, "linear": linear, "_int_mm": lambda: torch._int_mm(signed, columns)}
    best = compare({"int8": ours, **contenders}, seconds=seconds)
    cells = [f"{duration(best[name])} ({best[name] / best['int8']:.2f})" for name in contenders]
    click.echo(
        f"| {' × '.join(map(str, sizes))} | {duration(best['int8'])} | {' | '.join(cells)} | {error:.1f} |"
    )
    return best["float32"] / best["int8"]


@click.command()
@click.option("--seconds", default=0.75, type=click.FloatRange(0), help="For each contender at each size.")
def main(seconds: float) -> None:
    torch.set_num_threads(1)
    name = dot_intrinsic()
    # Enough rows for eight accumulators, which hide the latency of a multiply-add.
    rows = max(4, vector_unit().lanes // 2)
    click.echo(f"{host_target().attrs['mcpu']}, {name}, tiles of {rows} × 16, one thread")
    click.echo(f"TVM {tvm.__version__}, PyTorch {torch.__version__}. In brackets: the time over int8's.\n")
    click.echo(
        "| batch × inputs × outputs | int8 | float32 | `quantized.linear` | `_int_mm` | error, steps |"
    )
    click.echo("|---|---|---|---|---|---|")
    least = min([race(sizes, rows, seconds) for sizes in SIZES])
    verdict = "met" if least >= VNNI_TARGET else "missed"
    verdict = verdict if "vpdpbusd" in name else "not measured, as this CPU has no AVX-512 VNNI"
    click.echo(f"\nThe target of {VNNI_TARGET} times float32 with VNNI: {verdict}.")


if __name__ == "__main__":
    main()
