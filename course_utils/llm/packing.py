"""Lays a model's weights out in memory, in the order and the form in which its kernels read them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tvm

from course_utils.llm.checkpoint import Checkpoint, Config

#: So many neighbouring weights of a row share a scale.
GROUP = 32
#: So many rows of a matrix are interleaved, so that each lane of a vector works on an output of its own.
PANEL = 32
#: Matrices that multiply the same input are stacked, and take one product.
STACKS = {
    "qkv": ("query", "key", "value"),
    "output": ("output",),
    "gate_up": ("gate", "up"),
    "down": ("down",),
}
_SLAB = 1024  # Rows to quantise at once. The whole embedding would make several copies of 113 MB.
_LINE = 64  # Bytes in a cache line. TVM also wants each tensor to start at a multiple of this.


class Matrix(NamedTuple):
    """`packed` is (panels, inputs, PANEL) of int8, or (panels, inputs / 4, PANEL) of int16 at 4 bits.

    `scales` is (panels, inputs / GROUP, PANEL) of float16.
    """

    packed: Any
    scales: Any


def interleave(array: np.ndarray) -> np.ndarray:
    """Lays (rows, columns) out as (rows / PANEL, columns, PANEL), [j, c] at [j // PANEL, c, j % PANEL]."""
    if array.ndim != 2 or len(array) % PANEL:
        raise ValueError(
            f"`interleave` takes a matrix with a multiple of {PANEL} rows, and got {array.shape}."
        )
    return np.ascontiguousarray(array.reshape(-1, PANEL, array.shape[1]).swapaxes(1, 2))


def in_reading_order(checkpoint: Checkpoint, bits: int) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yields the name, the floats and the bits of each norm and each stacked matrix."""
    config, weights = checkpoint.config, checkpoint.weights
    for name, shape in config.shapes().items():
        if len(shape) == 2 and (shape[0] % PANEL or shape[1] % GROUP):
            raise ValueError(
                f"The matrix {name} is {shape[0]} by {shape[1]}, and these kernels need its rows to be a "
                f"multiple of {PANEL} and its columns a multiple of {GROUP}."
            )
    for n in range(config.layers):
        for name in (f"{n}.attention_norm", f"{n}.mlp_norm"):
            yield name, weights[name], 32
        for name, parts in STACKS.items():
            yield f"{n}.{name}", np.concatenate([weights[f"{n}.{part}"] for part in parts]), bits
    yield "norm", weights["norm"], 32
    # In the logits an error is not averaged away, so their matrix, often the embedding, keeps 8 bits.
    for name in dict.fromkeys(("embedding", config.head)):
        yield name, weights[name], max(bits, 8)


def pack_weights(
    checkpoint: Checkpoint, bits: int, quantise: Callable[..., Any], pack_nibbles: Callable[..., Any]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each name and array. A matrix gives NAME.packed and NAME.scales; at 32 bits it stays floats."""
    if bits not in (4, 8, 32):
        raise ValueError(f"bits must be 4, 8 or 32, not {bits!r}.")

    def matrix(name: str, floats: np.ndarray, bits: int) -> Iterator[tuple[str, np.ndarray]]:
        if bits == 32:
            codes, scales = floats, np.ones((len(floats), floats.shape[1] // GROUP))
        else:
            slabs = (quantise(floats[row : row + _SLAB], bits) for row in range(0, len(floats), _SLAB))
            pairs = [(np.asarray(codes).astype("int8"), scales) for codes, scales in slabs]
            codes, scales = map(np.concatenate, zip(*pairs, strict=True))
        if bits == 4:
            codes = np.asarray(pack_nibbles(codes)).astype("int16")
        yield f"{name}.packed", interleave(codes)
        yield f"{name}.scales", interleave(np.asarray(scales, "float16"))

    for name, floats, its_bits in in_reading_order(checkpoint, bits):
        yield from matrix(name, floats, its_bits) if floats.ndim == 2 else [(name, floats)]


def rotary_tables(config: Config, positions: int) -> dict[str, np.ndarray]:
    """Gives `cos` and `sin`, each with a row for each position and a column for each pair of a head."""
    size = config.head_size
    angles = np.arange(positions)[:, None] * config.theta ** (-np.arange(0, size, 2) / size)
    return {"cos": np.cos(angles).astype("float32"), "sin": np.sin(angles).astype("float32")}


def side_by_side(arrays: dict[str, np.ndarray]) -> dict[str, tvm.runtime.Tensor]:
    """Moves the arrays into one block of memory, and leaves `arrays` empty.

    Reading then runs on from each matrix into the next. And on Linux NumPy asks for 2 MB pages for so large
    a block, which spares the CPU from looking up a new page after each 4 KB.
    """
    block = np.empty(sum(array.nbytes + _LINE for array in arrays.values()), "uint8")
    tensors, offset = {}, 0
    for name in list(arrays):
        array = arrays.pop(name)
        offset += -(block.ctypes.data + offset) % _LINE
        view = block[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
        view[...] = array
        tensors[name], offset = tvm.runtime.from_dlpack(view), offset + array.nbytes
    return tensors
