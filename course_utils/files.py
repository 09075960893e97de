"""Writes a file whole or not at all, so that a kill or a full disk leaves nothing half done.

The installer uses this too, so it imports only the standard library.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_whole(path: Path, data: bytes, mode: int | None = None, draft: Path | None = None) -> None:
    """Writes `data` to `path`. With no `mode`, the umask decides the file's permissions."""
    with replacing(path, mode, draft) as file:
        file.write_bytes(data)


@contextmanager
def replacing(path: Path, mode: int | None = None, draft: Path | None = None) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of `path` unless the block fails."""
    with draft_of(path, mode, draft) as file:
        yield file
        if mode is not None:
            file.chmod(mode)
        if os.name == "nt" and path.exists():  # Windows won't replace a read-only file.
            path.chmod(0o600)
        file.replace(path)


@contextmanager
def draft_of(path: Path, mode: int | None = None, draft: Path | None = None) -> Iterator[Path]:
    """Gives an empty file that is gone afterwards. It lies beside `path`, unless `draft` names its place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # It is hidden and named like an editor's backup, so that one left by a kill is never handed out.
    draft = draft or path.with_name(f".{secrets.token_hex(8)}~")
    draft.unlink(missing_ok=True)
    draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
