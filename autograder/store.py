"""Files that the course keeps. Each is written whole or not at all, so a kill leaves nothing half done."""

import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@contextmanager
def draft_of(path: Path, mode: int | None = None) -> Iterator[Path]:
    """An empty file beside `path`, which is gone afterwards. With no `mode`, the umask decides."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Hidden and named like an editor's backup, so that one left by a kill is never handed out.
    draft = path.with_name(f".{secrets.token_hex(8)}~")
    draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` unless the block fails."""
    with draft_of(path, mode) as draft:
        yield draft
        if mode is not None:
            draft.chmod(mode)
        if os.name == "nt" and path.exists():  # Windows won't replace a read-only file.
            path.chmod(0o600)
        draft.replace(path)


def write_whole(path: Path, text: str | bytes, mode: int | None = 0o600) -> None:
    with replacing(path, mode) as draft:
        draft.write_bytes(text.encode() if isinstance(text, str) else text)


def replace_file(path: Path, data: bytes) -> None:
    """For a file that people open: it gets the usual permissions, and an equal one is left alone."""
    if not path.is_file() or path.read_bytes() != data:
        write_whole(path, data, None)


def save(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(adapter(type(value)).dump_python(value, mode="json")))


def load(path: Path, kind: type[T]) -> T | None:
    """None when the file is missing or damaged."""
    try:
        return adapter(kind).validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


#: Making one takes far longer than using it.
adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
