"""Keeps a list of the hooks that raise during a check, so that the lesson's author can mend them."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from course_utils import lessons
from course_utils.diagnose.frames import Raised, is_learners

_faults: ContextVar[list[str]] = ContextVar("faults")


@contextmanager
def collecting() -> Iterator[list[str]]:
    """A list that gains each fault's sentence, once."""
    token = _faults.set([])
    try:
        yield _faults.get()
    finally:
        _faults.reset(token)


def record(subject: str, hook: Callable[..., Any], error: Exception) -> str:
    """Note that `hook` raised `error`, which its caller caught. Returns the sentence."""
    text = " ".join(Raised(error).text.split())[:200].rstrip(".")
    start = f"{subject} raised {type(error).__name__} at {_place(hook, error)}"
    said = f"{start}: {text}." if text else f"{start}."
    # A mistake is tried many times, and its error's text can differ each time.
    if not any(fault.startswith((f"{start}:", f"{start}.")) for fault in _faults.get([])):
        _faults.get([]).append(said)
    return said


def is_authors(file: str) -> bool:
    return file in lessons.files or is_learners(file)


def _place(hook: Callable[..., Any], error: Exception) -> str:
    """The last line of the author's own that ran. One of the engine's hooks is found by its file."""
    code = getattr(inspect.unwrap(getattr(hook, "func", hook)), "__code__", None)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_authors(frame.filename)]
    own = own or [frame for frame in frames if code and frame.filename == code.co_filename]
    if code and not own:  # It could not be called, or it returned the wrong kind of thing.
        return f"{lessons.files.get(code.co_filename, code.co_filename)}, line {code.co_firstlineno}"
    last = (own or frames)[-1]
    return f"{lessons.files.get(last.filename, last.filename)}, line {last.lineno}"
