"""Files that the course keeps. Each is written whole or not at all, so a kill leaves nothing half done."""

import json
import os
import tempfile
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


def write_whole(path: Path, text: str | bytes, mode: int = 0o600) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".draft")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        os.chmod(draft, mode)
        if os.name == "nt" and path.exists():  # Windows won't replace a read-only file.
            path.chmod(0o600)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def save(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(asdict(value)))


def load(path: Path, kind: type[T]) -> T | None:
    """None when the file is missing or damaged."""
    try:
        return _adapter(kind).validate_python(json.loads(path.read_bytes()))  # type: ignore[arg-type]
    except (OSError, ValueError):
        return None


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
