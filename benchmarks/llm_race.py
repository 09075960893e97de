"""The harness of llm.py and serving.py: it races a lesson's model against the peers, and scores it."""

import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from tvm import s_tir, te
from tvm.target.codegen import target_has_features

from benchmarks.llm_peer import PEERS, Runner, Workload, how_built, write_gguf
from benchmarks.llm_quality import WINDOW, name_of, perplexities, require_same_model
from benchmarks.llm_table import ONE, OURS, Record, print_table
from benchmarks.rounds import Figures, head, in_turns, row
from course_utils.llm.checkpoint import VARIABLE, load_checkpoint
from course_utils.llm.lowering import compile_module
from course_utils.llm.packing import side_by_side
from course_utils.speed.cpu import use_threads
from course_utils.timing import host_target

FIGURES = ("prompt", "decoding", "whole")
#: What takes one turn, by test and contender.
Contenders = Mapping[tuple[Workload | str, str], Callable[[], Figures]]


class Entry(NamedTuple):
    """A lesson's model, as the race needs it."""

    lesson: int
    model: Any  #: It has `weight_bytes` and `seconds`.
    position_bytes: int  #: The cache holds so many for one position.
    reader: Any  #: It has `feed` and `reset`, as `TorchModel` does.
    serve: Callable[[Workload], Figures]
    others: Contenders  #: These take their turns too.


def prompts_of(load: Workload, vocabulary: int) -> list[list[int]]:
    """Gives random tokens, as llama.cpp's benchmarks use. So no two users share a prefix."""
    return np.random.default_rng(0).integers(vocabulary, size=(load.users, load.prompt)).tolist()


def bandwidth_probe(size: int, threads: int) -> Callable[[], Figures]:
    """Times only adding up `size` bytes, which are placed and prefetched as the weights are."""
    steps, passes = size // (threads * 64), 32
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

    def probe() -> Figures:
        began = time.perf_counter()
        for _ in range(passes):
            kernel(*tensors)
        return {"bytes": passes * threads * steps * 64 / (time.perf_counter() - began)}

    return probe


@dataclass
class Race:
    """Its fields are the options that both benchmarks have."""

    threads: int
    bits: int
    rounds: int
    folder: str | None
    avx2: bool
    quick: bool
    scored: int
    keep: Path
    save: Path | None

    def __post_init__(self) -> None:
        if self.avx2 and not target_has_features("avx2", host_target()):
            raise ValueError("This CPU can't run code for AVX2.")
        self.target = dict(host_target().export()) | ({"mcpu": "haswell"} if self.avx2 else {})
        self.checkpoint = load_checkpoint(self.folder)
        if not self.checkpoint.is_trained and (self.folder or os.environ.get(VARIABLE)) != "tiny":
            raise ValueError("The tiny model's speed says nothing of SmolLM2's. Pass --model FOLDER.")
        self.keep.mkdir(parents=True, exist_ok=True)
        if self.save:
            self.save.touch()  # A wrong path should fail before the race, and not after it.

    def run(self, entry: Entry, loads: Sequence[Workload]) -> Record:
        """Prints all that it measures, and gives the medians by test, contender and figure."""
        threads = use_threads(self.threads)  # A lesson's set-up has chosen its own number by now.
        torch.set_num_threads(threads)
        weights = sum(map(np.prod, self.checkpoint.config.shapes().values()))
        record = {"lesson": entry.lesson, "model": f"{weights / 1e6:.0f}M", "bits": self.bits}
        record |= {"avx2": self.avx2, "threads": threads, "rounds": self.rounds, "speeds": {}}
        print(f"{self.target['mcpu']}, {threads} thread(s), medians of {self.rounds} round(s) in turns")
        for load in loads if self.rounds else ():
            entry.serve(load)
        # Nothing but the lesson's model has been made so far.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        record |= {"memory": peak, "compiling": entry.model.seconds["compiling"]}

        require_same_model(self.checkpoint, entry.reader)
        if self.scored:
            record["perplexity"] = perplexities(
                self.checkpoint, entry.reader, self.bits, self.scored, self.keep
            )
        runners = self._runners(loads, threads)
        if self.rounds:
            record |= self._timed(entry, loads, runners, threads)
        print_table([record])
        if self.save:
            with self.save.open("a", encoding="utf-8") as file:
                print(json.dumps(record), file=file)
        return record["speeds"]

    def _timed(self, entry: Entry, loads: Sequence[Workload], runners: Contenders, threads: int) -> Record:
        step_bytes = entry.model.weight_bytes + entry.position_bytes * (ONE.prompt + ONE.new // 2)
        turns = {("memory", ""): bandwidth_probe(step_bytes, threads)} if ONE in loads else {}
        for load in loads:  # Those that are compared follow each other, so a slow spell hits them alike.
            turns[load, OURS] = partial(entry.serve, load)
            turns |= {key: runner for key, runner in runners.items() if key[0] == load}
        found, record = in_turns(turns | entry.others, self.rounds), {"speeds": {}}
        if memory := found.pop(("memory", ""), None):
            record["bandwidth"] = {"used": found[ONE, OURS]["decoding"] * step_bytes, "most": memory["bytes"]}

        head("Tokens a second", "", *FIGURES, "")
        for (test, name), figures in found.items():
            record["speeds"].setdefault(str(test), {})[name] = figures
            note = f"{figures['a step']:.2f} tokens a step" if "a step" in figures else ""
            speeds = (f"{figures[key]:,.1f}" if key in figures else "" for key in FIGURES)
            row(test, name, *speeds, runners.get((test, name), note))
        return record

    def _runners(self, loads: Sequence[Workload], threads: int) -> dict[Any, Runner]:
        file, runners, lines = self.keep / f"{name_of(self.checkpoint)}-{self.bits}.gguf", {}, []
        for load in loads:
            rival = None
            for name in reversed(PEERS):  # The one that usually wins goes first.
                try:
                    if not find_spec("gguf"):
                        raise LookupError("the gguf package is not installed")
                    rival = runners[load, name] = Runner(PEERS[name], load, file, threads, self.quick, rival)
                except LookupError as cause:
                    lines.append(f"{name} is left out, since {cause}.")
                else:
                    program = rival.program
                    lines.append(f"{name}: {Path(program).parent}, {how_built(program, self.avx2)}")
        print(*dict.fromkeys(lines), sep="\n")
        if runners and not file.exists():
            write_gguf(self.checkpoint, self.bits, unfinished := file.with_suffix(".part"))
            unfinished.replace(file)
        return runners


def racing(main: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `Race`, and calls it with one as its first argument."""
    a_folder, a_file = click.Path(file_okay=False, path_type=Path), click.Path(dir_okay=False, path_type=Path)

    @click.option("--threads", type=click.IntRange(1, os.cpu_count()), default=1, show_default=True)
    @click.option("--bits", type=click.Choice([8, 4]), default=8, show_default=True)
    @click.option("--rounds", type=click.IntRange(0), default=5, show_default=True, help="0 times nothing.")
    @click.option("--model", "folder", help=f"A folder, or `tiny`. By default {VARIABLE}, or the hub.")
    @click.option("--avx2", is_flag=True, help="Compile for AVX2 alone. Name peers that were built so, too.")
    @click.option("--quick", is_flag=True, help="Trust the first round to rule out slow peers and settings.")
    @click.option(
        "--perplexity",
        "scored",
        type=click.IntRange(0),
        help=f"Score it on so many tokens, or on none.  [default: {10 * WINDOW}, or 0 for one workload]",
    )
    @click.option("--keep", type=a_folder, help="Keep the peers' model and float32's perplexity here.")
    @click.option("--save", type=a_file, help="Add the results to this file, for llm_table.py.")
    @wraps(main)
    def command(**options: Any) -> None:
        os.environ["TVM_NUM_THREADS"] = str(options["threads"])
        if options["scored"] is None:
            is_one = any(options.get(name) is not None for name in Workload._fields)
            options["scored"] = 0 if is_one else 10 * WINDOW
        try:
            with tempfile.TemporaryDirectory() as scratch:
                options["keep"] = options["keep"] or Path(scratch)
                main(Race(**{name: options.pop(name) for name in Race.__dataclass_fields__}), **options)
        except (OSError, RuntimeError, ValueError) as error:
            raise click.ClickException(str(error)) from None

    return command
