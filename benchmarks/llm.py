"""SmolLM2 as 11-language-model compiles it, beside PyTorch and llama.cpp: a prompt, then single tokens.

python benchmarks/llm.py [--threads N] [--bits 8|4] [--rounds N] [--model FOLDER] [--json]
"""

import dataclasses
import importlib
import json
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

LESSON = Path(__file__).resolve().parents[1] / "solutions" / "11-language-model" / "lesson.md"
PROMPT, STEPS = 128, 64
#: Tokens a second, for the prompt and for decoding.
Speeds = tuple[float, float]


def lesson_parts() -> Any:
    """The lesson's own solutions, as its glue takes them."""
    from autograder.build.checks import run_cell
    from autograder.build.lesson import read_lesson
    from course_utils.lessons.language_model.helpers.assembly import Parts
    from course_utils.settings import Settings

    names: dict[str, Any] = {"__name__": "__main__"}
    for cell in read_lesson(LESSON, Settings()):
        if cell.options.answer or "setup" in cell.options.tags:
            run_cell(cell.source, names)
    return Parts(**{field.name: names[field.name] for field in dataclasses.fields(Parts)})


def timed(model: Any, prompt: list[int]) -> Speeds:
    """Reads the prompt into an empty cache, then feeds back the likeliest token STEPS times."""
    model.reset()
    began = time.perf_counter()
    logits = model.feed(prompt)
    read = time.perf_counter()
    for _ in range(STEPS):
        logits = model.feed([int(logits.argmax())])
    return len(prompt) / (read - began), STEPS / (time.perf_counter() - read)


def bandwidth_probe(size: int, threads: int) -> Callable[[], float]:
    """Gives bytes a second for only adding up `size` bytes, placed and prefetched as the weights are."""
    import numpy as np
    from tvm import s_tir, te

    from course_utils.llm.lowering import compile_module
    from course_utils.llm.packing import side_by_side

    steps = size // (threads * 64)
    data, k = te.placeholder((threads, steps, 32), "int16"), te.reduce_axis((0, steps))
    total = te.compute((threads, 32), lambda t, j: te.sum(data[t, k, j], k), "total")
    sch = s_tir.Schedule(te.create_prim_func([data, total]))
    thread, lane, step = sch.get_loops("total")
    sch.reorder(step, lane)
    sch.vectorize(lane)
    sch.parallel(thread)
    sch.reverse_compute_at(sch.cache_write("total", 0, "local"), thread)
    sch.decompose_reduction("total", step)
    kernel = compile_module(sch.mod)["main"]
    arrays = {"data": np.ones((threads, steps, 32), "int16"), "total": np.zeros((threads, 32), "int16")}
    tensors = side_by_side(arrays).values()

    def probe() -> float:
        began = time.perf_counter()
        for _ in range(STEPS):
            kernel(*tensors)
        return STEPS * threads * steps * 64 / (time.perf_counter() - began)

    return probe


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def verdict(what: str, found: str, target: str, is_met: bool) -> None:
    print(f"{what:24}{found:>10}   the target of {target} is {'met' if is_met else 'missed'}")


@click.command(help=__doc__)
@click.option("--threads", type=click.IntRange(1, os.cpu_count()), default=1, show_default=True)
@click.option("--bits", type=click.Choice([8, 4]), default=8, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option(
    "--model", "folder", help="A folder with the model's files, or `tiny`. By default, the model hub."
)
@click.option("--json", "as_json", is_flag=True, help="End with a line of decoding tokens a second.")
def main(threads: int, bits: int, rounds: int, folder: str | None, as_json: bool) -> None:
    os.environ |= {"TVM_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}
    import torch

    from course_utils.lessons.language_model.helpers.model import CompiledModel
    from course_utils.llm.chat import perplexity
    from course_utils.llm.checkpoint import VARIABLE, load_checkpoint
    from course_utils.llm.reference import TorchModel
    from course_utils.llm.text import TEXT
    from course_utils.speed.cpu import use_threads
    from course_utils.timing import host_target

    # This file's neighbour has one name when it runs as a script, and another with -m.
    peer = importlib.import_module(f"{__package__}.llm_peer" if __package__ else "llm_peer")
    parts = lesson_parts()
    threads = use_threads(threads)  # After the lesson's set-up, which chooses its own number.
    torch.set_num_threads(threads)
    try:
        checkpoint = load_checkpoint(folder)
        if not checkpoint.is_trained and (folder or os.environ.get(VARIABLE)) != "tiny":
            raise ValueError("The tiny model's speed says nothing of SmolLM2's. Pass --model FOLDER.")
        ours = CompiledModel(checkpoint, parts, bits)
    except (FileNotFoundError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    text = checkpoint.tokenizer.encode(TEXT)[: ours.capacity]
    prompt = text[:PROMPT]
    timed(ours, prompt)
    memory = peak_memory()  # Before the peers take theirs.

    pytorch = TorchModel(checkpoint)
    quality, best_quality = perplexity(ours, text), perplexity(pytorch, text)
    # The prompt has kernels of its own, which the perplexity's single steps don't use.
    logits, wanted = ours.feed(prompt), pytorch.feed(prompt)
    if not (agreement := float(torch.corrcoef(torch.tensor([logits.tolist(), wanted.tolist()]))[0, 1])) > 0.8:
        raise click.ClickException(f"These are not PyTorch's logits: their correlation is {agreement:.2f}.")

    caches = [tensor for name, tensor in ours.state.items() if name.endswith((".keys", ".values"))]
    cached = sum(4 * heads * (PROMPT + STEPS // 2) * size for heads, _, size in (c.shape for c in caches))
    token_bytes = ours.weight_bytes + cached
    probe, bandwidths = bandwidth_probe(token_bytes, threads), []

    program = shutil.which("llama-bench")
    about_peer = "llama-bench is not on PATH" if not program else "the gguf package is not installed"
    seen: dict[str, list[Speeds]] = {"loopcraft": [], "pytorch": [], "llama.cpp": []}
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "model.gguf"
        if program and find_spec("gguf"):
            peer.write_gguf(checkpoint, bits, file)
        for _ in range(rounds):
            seen["loopcraft"].append(timed(ours, prompt))
            bandwidths.append(probe())
            seen["pytorch"].append(timed(pytorch, prompt))
            if file.exists():
                try:
                    reading, decoding, commit = peer.bench(program, file, threads, PROMPT, STEPS)
                except RuntimeError as error:
                    raise click.ClickException(str(error)) from None
                seen["llama.cpp"].append((reading, decoding))
                about_peer = f"{program}, commit {commit}, Q{bits}_0, {peer.how_built(program)}"

    print(f"{host_target().attrs['mcpu']}, {bits} bits, {threads} thread(s), {rounds} rounds in turns")
    print(f"llama.cpp: {about_peer}")
    print(
        f"{'tokens a second':16}{f'prompt of {PROMPT}':>16}{'median':>9}{f'{STEPS} steps':>12}{'median':>9}"
    )
    best: dict[str, Speeds] = {}
    for name, speeds in seen.items():
        if speeds:
            prompts, steps = zip(*speeds, strict=True)
            best[name] = max(prompts), max(steps)
            print(
                f"{name:16}{max(prompts):16.1f}{statistics.median(prompts):9.1f}"
                f"{max(steps):12.1f}{statistics.median(steps):9.1f}"
            )
    used = best["loopcraft"][1] * token_bytes
    print(
        f"Decoding reads {token_bytes / 1e6:.0f} MB a token: {used / 1e9:.1f} GB/s, or "
        f"{used / max(bandwidths):.0%} of the {max(bandwidths) / 1e9:.1f} GB/s of reading alone."
    )
    print(f"Perplexity on {len(text)} tokens: {quality:.3f}, and {best_quality:.3f} in float32.")
    if find_spec("gguf"):
        theirs = perplexity(TorchModel(peer.rounded(checkpoint, bits)), text)
        print(f"With llama.cpp's Q{bits}_0 weights, computed in float32, it is {theirs:.3f}.")
    print(f"Quantising took {ours.seconds['quantising']:.1f} s. The targets below are set for 8 bits.")
    for stage, name, target in ((1, "llama.cpp", 1.2), (1, "pytorch", 3.5), (0, "llama.cpp", 1.0)):
        if name in best:
            ratio = best["loopcraft"][stage] / best[name][stage]
            verdict(f"{('prompt', 'decoding')[stage]} / {name}", f"{ratio:.2f}", str(target), ratio >= target)
    loss, compiling = quality / best_quality - 1, ours.seconds["compiling"]
    verdict("perplexity", f"{loss:+.1%}", "2%", loss <= 0.02)
    verdict("compiling", f"{compiling:.1f} s", "30 s", compiling < 30)
    verdict("peak memory", f"{memory / 1e9:.2f} GB", "1.5 GB", memory < 1.5e9)
    if as_json:
        print(json.dumps({name: round(best[name][1], 2) if name in best else None for name in seen}))


if __name__ == "__main__":
    main()
