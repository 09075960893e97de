"""llama.cpp and ik_llama.cpp as peers: the same weights in their file format, and their own benchmarks."""

import dataclasses
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import Figures

#: The lesson's name for each weight, and llama.cpp's.
NAMES = {
    "embedding": "token_embd",
    "head": "output",
    "norm": "output_norm",
    "attention_norm": "attn_norm",
    "query": "attn_q",
    "key": "attn_k",
    "value": "attn_v",
    "output": "attn_output",
    "mlp_norm": "ffn_norm",
    "gate": "ffn_gate",
    "up": "ffn_up",
    "down": "ffn_down",
}


def _kind(name: str, weight: np.ndarray, bits: int) -> Any:
    """Q8_0 and Q4_0 are groups of 32 with a float16 scale. The embedding keeps 8 bits, as in the lesson."""
    from gguf import GGMLQuantizationType as Kind

    return (
        Kind.F32
        if weight.ndim == 1
        else Kind.Q8_0
        if bits == 8 or name in ("embedding", "head")
        else Kind.Q4_0
    )


def rounded(checkpoint: Any, bits: int) -> Any:
    """The checkpoint with the values that llama.cpp's file holds, as floats."""
    import gguf

    weights = {}
    for name, weight in checkpoint.weights.items():
        kind = _kind(name, weight, bits)
        weights[name] = gguf.dequantize(gguf.quantize(weight, kind), kind)
    return dataclasses.replace(checkpoint, weights=weights)


def write_gguf(checkpoint: Any, bits: int, path: Path) -> None:
    import gguf

    config, writer = checkpoint.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.layers)
    writer.add_context_length(16384)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.hidden)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.theta)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")  # llama-bench feeds token numbers, and reads no text.
    for name, weight in checkpoint.weights.items():
        layer, _, part = name.rpartition(".")
        if part in ("query", "key"):  # llama.cpp rotates neighbours, not the two halves of a head.
            weight = weight.reshape(-1, 2, config.head_size // 2, config.width).swapaxes(1, 2)
            weight = weight.reshape(-1, config.width)
        kind = _kind(name, weight, bits)
        key = f"{f'blk.{layer}.' if layer else ''}{NAMES[part]}.weight"
        writer.add_tensor(key, gguf.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Workload(NamedTuple):
    """Each user sends a prompt of `prompt` tokens at the same moment, and `new` decoding steps follow it."""

    users: int
    prompt: int
    new: int

    def __str__(self) -> str:
        return f"{self.users} user{'s' * (self.users > 1)}, {self.prompt:,} in and {self.new:,} out"

    def speeds(self, reading: float, decoding: float, early: int = 0) -> Figures:
        """Turns both phases' seconds into tokens a second. `early` tokens were decoded during the first."""
        read, new = self.users * self.prompt, self.users * self.new
        steps = {"decoding": (new - early) / decoding} if new else {}
        return {"prompt": read / reading, **steps, "whole": (read + new) / (reading + decoding)}


class Peer(NamedTuple):
    variable: str  #: It names the folder that holds the programs.
    is_on_path: bool  #: Whether PATH is searched without it. Both peers' programs have the same names.
    reading: str  #: This makes llama-bench time a prompt.
    decoding: str  #: This makes it time only the steps after a prompt.
    settings: tuple[str, ...]  #: The first usually wins. docs/llm.md lists others that were tried.

    def program(self, load: Workload) -> str:
        """Gives the path of the program that times this workload, or raises LookupError with the cause."""
        name = "llama-bench" if load.users == 1 else "llama-batched-bench"
        folder = os.path.expanduser(os.environ.get(self.variable, ""))
        if (folder or self.is_on_path) and (found := shutil.which(name, path=folder or None)):
            return os.path.abspath(found)
        raise LookupError(f"{folder} has no {name}" if folder else f"{self.variable} is not set")


PEERS = {
    "llama.cpp": Peer(
        "LLAMA_CPP",
        True,
        "-p {prompt} -n 0 -r 1",
        "-p 0 -n {new} -d {prompt} -r 1",
        ("-fa 1 -lm none", "-fa 0 -lm none"),
    ),
    "ik_llama.cpp": Peer(
        "IK_LLAMA_CPP",
        False,
        "-p {prompt} -n 0 -r {twice_if_short}",  # Its own warm-up is one token, which leaves buffers cold.
        "-p 0 -n 0 -gp {prompt},{new} -r 1",
        (
            "-rtr 1 -fa 1 -ctk q8_0 -ctv q8_0 -ub 256",
            "-rtr 1 -fa 0",
            "-rtr 1 -fa 1 -ctk bf16 -ctv bf16",
        ),
    ),
}
#: A peer is far behind if it has less than this share of its rival's speed, by every figure.
FAR_BEHIND = 2 / 3


class Runner:
    """Times a peer on one workload. Its first turn tries every setting, and later ones only the winners.

    With `quick`, it is timed no further if its first setting is far behind the first turn of its `rival`.
    """

    def __init__(
        self, peer: Peer, load: Workload, file: Path, threads: int, quick: bool, rival: "Runner | None"
    ) -> None:
        self.program, self.settings = peer.program(load), list(peer.settings)
        self.best: Figures = {}  #: The best of each figure in the latest turn.
        self._peer, self._load, self._rival, self._is_out = peer, load, rival, False
        self._file, self._threads, self._is_quick = file.resolve(), threads, quick

    def __str__(self) -> str:
        return ("; ".join(self.settings) or "its defaults") + " (timed once)" * self._is_out

    def __call__(self) -> Figures:
        if not self._is_out:
            found = {setting: self._time(setting) for setting in self.settings} if self.best else self._try()
            self.best = {name: speeds[name] for name, (_, speeds) in _winners(found).items()}
        return self.best

    def _try(self) -> dict[str, Figures]:
        found: dict[str, Figures] = {}
        for setting in self.settings:
            try:
                speeds = found[setting] = self._time(setting)
            except RuntimeError as error:
                print(f"{setting} is left out for {self._load}, since {error}")
                continue
            if self._is_quick and (rival := self._rival) and len(found) == 1:
                self._is_out = all(speeds[name] < FAR_BEHIND * rival.best[name] for name in speeds)
                if self._is_out:
                    break
        found = found or {"": self._time("")}  # Another version may know none of these options.
        kept = [one for name, (one, _) in _winners(found).items() if self._load.users == 1 or name == "whole"]
        # One noisy turn must not rule out the setting that usually wins.
        self.settings = list(dict.fromkeys(kept if self._is_quick else [next(iter(found)), *kept]))
        return found

    def _time(self, setting: str) -> Figures:
        users, prompt, new = load = self._load
        if users == 1:
            reading = prompt / self._alone(setting, self._peer.reading)
            return load.speeds(reading, new / self._alone(setting, self._peer.decoding) if new else 0)
        # llama.cpp can exit before it has printed its last row, so a run for one user follows the real one.
        options = f"-c {users * (prompt + new)} -npp {prompt} -ntg {new} -npl {users},1"
        # The row has the three sizes, the cache's, and then seconds and a speed for each phase.
        pattern = rf"\| *{prompt} \| *{new} \| *{users} \|[^|]*\|[^|]*\|([^|]*)\|[^|]*\|([^|]*)\|"
        reading, decoding = self._run(f"{setting.replace('-rtr 1', '-rtr')} {options}", pattern)
        return load.speeds(users * prompt / reading, users * new / decoding if new else 0)

    def _alone(self, setting: str, test: str) -> float:
        """Gives the speed of the last repetition."""
        sizes = self._load._asdict() | {"twice_if_short": 1 + (self._load.prompt <= 512)}
        options = f"{setting} {test.format(**sizes)} -o json"
        return self._run(options, r'"samples_ts": *\[[^]]*?([\d.e+]+)\s*\]')[0]

    def _run(self, options: str, pattern: str) -> list[float]:
        done = subprocess.run(
            [self.program, "-m", str(self._file), "-t", str(self._threads), "-ngl", "0", *options.split()],
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self._file.parent,  # ik_llama.cpp leaves a log there.
            # NumPy asks Linux for 2 MB pages for the lessons' weights. This makes glibc ask for the peers'.
            env={"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"} | os.environ,
        )
        if done.returncode or not (found := re.search(pattern, done.stdout + done.stderr)):
            said = " ".join(done.stderr.split())[-200:]
            raise RuntimeError(
                f"{self.program} gave no speed, and ended with status {done.returncode}: {said}"
            )
        return list(map(float, found.groups()))


def _winners(found: dict[str, Figures]) -> dict[str, tuple[str, Figures]]:
    """Gives, for each figure, the setting that is best at it and all of that setting's speeds."""
    names = next(iter(found.values()))
    return {name: max(found.items(), key=lambda tried: tried[1][name]) for name in names}


def how_built(program: str, avx2: bool = False) -> str:
    """A program does not say which instructions it has, but the folder that CMake built it in does."""
    cache = Path(program).resolve().parents[1] / "CMakeCache.txt"
    text = cache.read_text(encoding="utf-8", errors="replace") if cache.is_file() else ""
    fair = {"GGML_NATIVE": "OFF", "GGML_AVX2": "ON", "GGML_AVX512": "OFF"} if avx2 else {"GGML_NATIVE": "ON"}
    found = dict(re.findall(rf"^(CMAKE_BUILD_TYPE|{'|'.join(fair)}):\w+=(.*)$", text, re.MULTILINE))
    settings = ", ".join(f"{key}={value}" for key, value in found.items()) or "its settings are not beside it"
    if found == {"CMAKE_BUILD_TYPE": "Release", **fair}:
        return f"a Release build ({settings})"
    wanted = "AVX2 ALONE" if avx2 else "THIS CPU"
    return f"NOT KNOWN TO BE BUILT FOR {wanted} ({settings}), so it may be no fair peer: see docs/llm.md"
