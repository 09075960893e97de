"""ResNet-18 as 05-import-resnet compiles it, beside PyTorch and ONNX Runtime: one image, one thread.

python benchmarks/resnet.py [--weights FOLDER] [--rounds N] [--cpu-time]
"""

import copy
import os
import statistics
import time
from pathlib import Path
from typing import Any

import click

LESSON = Path(__file__).parents[1] / "solutions" / "05-import-resnet" / "lesson.md"
#: The lesson's cells that define these make the fast network, along with its set-up and its solutions.
DEFINITIONS = ("optimised", "in_panels", "tile_for", "fast_resnet", "convert_winograd")
TARGET = 1.5


def from_lesson() -> dict[str, Any]:
    """What the lesson defines, with every exercise solved."""
    from autograder.build.lesson import read_lesson
    from course_utils.settings import Settings

    names: dict[str, Any] = {"__name__": "lesson"}
    for cell in read_lesson(LESSON, Settings()):
        is_needed = any(f"def {name}(" in cell.source for name in DEFINITIONS)
        if cell.is_code and (is_needed or cell.options.answer or "setup" in cell.options.tags):
            exec(cell.source, names)
    names["fx_passes"].append(lambda traced: names["fold_batch_norms"](traced, names["fold"]))
    names["relax_passes"].append(names["fuse_kernels"])
    return names


@click.command(help=__doc__)
@click.option("--weights", help="A folder with model.safetensors, or `random`. By default, the model hub.")
@click.option("--rounds", type=click.IntRange(1), default=60, show_default=True)
@click.option("--cpu-time", is_flag=True, help="Count CPU time instead of elapsed time, on a busy machine.")
def main(weights: str | None, rounds: int, cpu_time: bool) -> None:
    os.environ |= {"TVM_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    import numpy as np
    import torch
    from torch.fx.experimental.optimization import fuse

    from course_utils.resnet import load_resnet18, photograph
    from course_utils.speed.resnet_peers import eager, peers
    from course_utils.timing import compiled, host_target

    try:
        network, image = load_resnet18(weights), photograph()
    except (FileNotFoundError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    lesson = from_lesson()
    direct, winograd = (
        compiled(lesson["fast_resnet"](network, image.shape, lesson[converter]), image)
        for converter in ("convert_channels_last", "convert_winograd")
    )
    last = {"memory_format": torch.channels_last}
    contenders = peers(network, image) | {
        "PyTorch, folded, channels last": eager(
            fuse(copy.deepcopy(network)).to(**last), torch.tensor(image).to(**last)
        ),
        "The lesson, scheduled": lambda: direct().numpy(),
        "The lesson, with Winograd": lambda: winograd().numpy(),
    }

    wanted = contenders["PyTorch"]()
    errors = {name: float(np.abs(call() - wanted).max()) for name, call in contenders.items()}
    if wrong := [name for name, error in errors.items() if not error < 1e-4 * np.abs(wanted).max()]:
        raise click.ClickException(f"{', '.join(wrong)}: these are not PyTorch's logits.")

    clock = time.process_time if cpu_time else time.perf_counter
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            call()  # The others have pushed its weights out of the caches.
            started = clock()
            call()
            times[name].append(1000 * (clock() - started))

    print(f"{host_target().attrs['mcpu']}, {'CPU' if cpu_time else 'elapsed'} time, {rounds} rounds in turns")
    print(f"{'':32}{'best ms':>9}{'median ms':>11}{'x PyTorch':>11}{'logits off by':>15}")
    speed = {
        name: statistics.median(times["PyTorch"]) / statistics.median(seen) for name, seen in times.items()
    }
    for name, seen in times.items():
        print(
            f"{name:32}{min(seen):9.1f}{statistics.median(seen):11.1f}{speed[name]:11.2f}{errors[name]:15.1e}"
        )
    for name in list(contenders)[-2:]:
        print(
            f"{name}: the target of {TARGET} times PyTorch is {'met' if speed[name] >= TARGET else 'missed'}."
        )


if __name__ == "__main__":
    main()
