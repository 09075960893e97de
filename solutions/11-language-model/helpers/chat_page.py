"""Writes a compiled model as a page on which anyone can chat with it, with no server and no network."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from course_utils import web
from course_utils.llm.chat import turn_of
from course_utils.web import casts
from course_utils.web.chat import chat_files

from .assembly import assemble, blank_state
from .model import WORTH_A_CHUNK, CompiledModel

#: Relaxed SIMD gained nothing here. Without it every browser rounds alike, and so writes the same text.
TARGET = web.PLAIN | {"fast-math-reassoc": True, "fast-math-nsz": True, "opt-level": 2}


def export_chat(
    model: CompiledModel, folder: str | Path, title: str = "Chat with my model", capacity: int = 2048
) -> Path:
    """Compiles the model again, for WebAssembly and a cache of `capacity` tokens. Returns the page's path."""
    if capacity < 1:
        raise ValueError(f"The cache needs room for at least one token, not {capacity}.")
    tokenizer = model.tokenizer
    # This one leaves text as it is, so a turn comes out as marks and text, for the page to fill in.
    marks: Any = SimpleNamespace(start=tokenizer.start, end=tokenizer.end, encode=lambda text: [text])
    settings = {
        "capacity": capacity,
        "ends": sorted(tokenizer.ends),
        "turns": {"first": turn_of(marks, "{message}"), "later": turn_of(marks, "{message}", is_first=False)},
        "worthAChunk": WORTH_A_CHUNK,
    }
    files = chat_files(title, tokenizer.path, settings)
    state = {name: np.from_dlpack(tensor) for name, tensor in model.state.items()}
    state |= blank_state(model.config, capacity)  # The model's own caches hold whatever was last said to it.
    return web.export(
        assemble(model.parts, model.config, state, web.LANES),
        Path(folder).expanduser(),
        held={"state": state},
        files=files,
        targets=[TARGET],
        pipeline=casts.pipeline(),
    )
