"""The compiled model: builds it from the student's functions, and feeds it tokens."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm_ffi

from course_utils import device
from course_utils.llm.checkpoint import Checkpoint
from course_utils.llm.lowering import compile_module
from course_utils.llm.packing import pack_weights, side_by_side
from course_utils.llm.reference import require_room, require_tokens
from course_utils.speed.cpu import vector_unit

from .assembly import CHUNK, Parts, assemble, blank_state

#: A chunk costs about as much as this many single steps, so fewer tokens go one at a time.
WORTH_A_CHUNK = 10


class CompiledModel:
    """`feed` takes the next tokens of a text, and `position` counts those that the cache holds.

    `module` is its IRModule, `state` its tensors by name, and `seconds` says what making it took.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        parts: Parts,
        bits: int = 8,
        capacity: int = 512,
        *,
        prefetch: bool = True,
        target: Any = None,
    ) -> None:
        if capacity < 1:
            raise ValueError(f"The cache needs room for at least one token, not {capacity}.")
        self.config, self.tokenizer, self.parts = checkpoint.config, checkpoint.tokenizer, parts
        self.bits, self.capacity, self.position = bits, capacity, 0
        self.fed: list[int] = []  #: The token that each slot of the cache was last given.
        began = time.perf_counter()
        weights = dict(pack_weights(checkpoint, bits, parts.quantise, parts.pack_nibbles))
        unread = () if self.config.is_tied else ("embedding.packed", "embedding.scales")
        #: Every token reads all of these.
        self.weight_bytes = sum(array.nbytes for name, array in weights.items() if name not in unread)
        weights |= blank_state(self.config, capacity)
        self.state = side_by_side(weights)
        packed = time.perf_counter()
        self.module = assemble(parts, self.config, self.state, vector_unit(target).lanes)
        self.executable = compile_module(self.module, target, prefetch)
        machine = device.machine(self.executable)
        self._decode, self._prefill = machine["decode"], machine["prefill"]
        self._state = tvm_ffi.Array(self.state.values())  # A list would be converted again at each call.
        self.seconds = {"quantising": packed - began, "compiling": time.perf_counter() - packed}

    def reset(self) -> None:
        self.position = 0

    def feed(self, tokens: Sequence[int], every: bool = False) -> np.ndarray:
        """Gives the logits of the token that follows these, or with `every` a row after each token."""
        require_room(self.position, len(tokens), self.capacity)
        require_tokens(tokens, self.config.vocabulary)
        self.fed[self.position :] = map(int, tokens)
        left = self.fed[self.position :]
        # The last token always takes a step of its own, since only a step gives logits.
        while not every and len(left) > WORTH_A_CHUNK and self.position + CHUNK <= self.capacity:
            count = min(CHUNK, len(left) - 1)
            self._run(self._prefill, left[:count], CHUNK)
            del left[:count]
        logits = [self._run(self._decode, [token], 1).numpy()[0] for token in left]
        return np.stack(logits) if every else logits[-1]

    def _run(self, function: Any, tokens: list[int], rows: int) -> Any:
        # Padding lands in the cache beyond `position`, where it is overwritten before any token looks.
        padded = np.array(tokens + [0] * (rows - len(tokens)), "int32")
        start = np.array([self.position], "int32")
        result = function(device.tensor(padded), device.tensor(start), self._state)
        self.position += len(tokens)
        return result
