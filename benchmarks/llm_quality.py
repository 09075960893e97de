"""What a model's rounding costs: its perplexity beside that of float32, on a text that comes with Python."""

import hashlib
import statistics
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.llm_peer import rounded
from benchmarks.llm_table import OURS
from benchmarks.rounds import Figures
from course_utils.llm.chat import perplexity
from course_utils.llm.checkpoint import Checkpoint
from course_utils.llm.reference import TorchModel

#: Perplexity is taken over pieces of so many tokens, each from an empty cache.
WINDOW = 512


def text_tokens(checkpoint: Checkpoint, count: int) -> list[int]:
    """Gives the first `count` tokens of the language reference that Python's `help` shows."""
    tokens = checkpoint.tokenizer.encode("\n".join(topics.values())[: 16 * count])
    if len(tokens) < count:
        raise ValueError(f"The text has only {len(tokens):,} tokens, and {count:,} are needed.")
    return tokens[:count]


def name_of(checkpoint: Checkpoint, *more: object) -> str:
    """Gives a file name that tells models apart. Training changes the last norm's weights too."""
    marks = (checkpoint.config, checkpoint.weights["norm"].tobytes(), *more)
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]


def require_same_model(checkpoint: Checkpoint, reader: Any) -> None:
    """Kernels that skip their work would be fast, so both a prompt and a single step are compared."""
    tokens, exact = text_tokens(checkpoint, 41), TorchModel(checkpoint, 41)
    reader.reset()
    for some in (tokens[:-1], tokens[-1:]):
        if not (agreement := np.corrcoef(reader.feed(some), exact.feed(some))[0, 1]) > 0.8:
            raise ValueError(f"These are not PyTorch's logits: their correlation is {agreement:.2f}.")


def perplexities(checkpoint: Checkpoint, reader: Any, bits: int, count: int, folder: Path) -> Figures:
    """Scores at least `count` tokens. The figures that don't depend on `reader` are kept in `folder`."""
    tokens = text_tokens(checkpoint, count + -count % WINDOW + 1)
    windows = [tokens[at : at + WINDOW + 1] for at in range(0, len(tokens) - 1, WINDOW)]

    def score(model: Any) -> float:
        return statistics.geometric_mean(perplexity(model, window) for window in windows)

    def kept(name: str, weights: Callable[[], Checkpoint]) -> dict[str, float]:
        if not (file := folder / f"{name_of(checkpoint, windows)}-{name}.txt").exists():
            file.write_text(str(score(TorchModel(weights(), WINDOW))), encoding="utf-8")
        return {name: float(file.read_text(encoding="utf-8"))}

    found = {OURS: score(reader), **kept("float32", lambda: checkpoint)}
    if bits == 4 and find_spec("gguf"):  # Speed at 4 bits must not come from coarser weights than the peers'.
        found |= kept("Q4_0", lambda: rounded(checkpoint, bits))
    scores = ", ".join(f"{name} {value:.3f}" for name, value in found.items())
    print(f"Perplexity on {len(tokens) - 1:,} tokens: {scores}.")
    return found
