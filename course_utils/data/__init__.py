"""Real digits, and the network's weights trained without them. NOTICE.md gives their source and licence."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

DIGITS_FILE = Path(__file__).with_name("digits.npz")
WEIGHTS_FILE = Path(__file__).with_name("weights.safetensors")


def load_digits() -> tuple[np.ndarray, np.ndarray]:
    """5,000 images, float32 (5000, 1, 28, 28) in [0, 1], and their int64 labels, in shuffled order."""
    with np.load(DIGITS_FILE) as file:
        return file["images"][:, None] / np.float32(255), file["labels"].astype(np.int64)


def load_weights(path: str | Path | None = None) -> dict[str, np.ndarray]:
    """The trained weights, by the names in `model.WEIGHT_SHAPES`; or those in a file of `loopcraft train`."""
    return load_file(WEIGHTS_FILE if path is None else path)
