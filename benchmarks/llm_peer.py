"""llama.cpp as a peer: the same weights in its file format, and its own benchmark program."""

import dataclasses
import json
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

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
    writer.add_context_length(2048)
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


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {done.stderr.strip()[-500:]}")
    return done


def bench(program: str, file: Path, threads: int, prompt: int, steps: int) -> tuple[float, float, str]:
    """Tokens a second for a prompt and for the steps after one, and the commit of the program's source.

    Each figure is the better of those with flash attention and without, on the CPU alone.
    """
    common = [program, "-m", file, "-t", threads, "-ngl", 0, "-nopo", 1, "-r", 1, "-o", "json"]
    best = []
    for test in (["-p", prompt, "-n", 0], ["-p", 0, "-n", steps, "-d", prompt]):
        results = [json.loads(_run(*common, *test, "-fa", flash).stdout)[0] for flash in (0, 1)]
        best.append(max(result["avg_ts"] for result in results))
    return best[0], best[1], results[0]["build_commit"]


def how_built(program: str) -> str:
    """llama-bench does not say which instructions it has, but the folder that CMake built it in does."""
    cache = Path(program).resolve().parents[1] / "CMakeCache.txt"
    text = cache.read_text(encoding="utf-8", errors="replace") if cache.is_file() else ""
    found = dict(re.findall(r"^(CMAKE_BUILD_TYPE|GGML_NATIVE):\w+=(.*)$", text, re.MULTILINE))
    if found == {"CMAKE_BUILD_TYPE": "Release", "GGML_NATIVE": "ON"}:
        return "a Release build with GGML_NATIVE=ON"
    settings = ", ".join(f"{key}={value}" for key, value in found.items()) or "its settings are not beside it"
    return f"NOT KNOWN TO BE BUILT FOR THIS CPU ({settings}), so it may be no fair peer: see docs/llm.md"
