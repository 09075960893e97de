"""Writes an export's files, and replaces or removes only those that an earlier export left as they are."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from course_utils.files import write_whole
from course_utils.web.errors import ExportError

_MANIFEST = ".loopcraft-export.json"


def write_files(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Writes nothing if any of `contents` would replace something of the user's."""
    files = {name: data.encode() if isinstance(data, str) else data for name, data in contents.items()}
    if blocking := [path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()]:
        raise ExportError(f"{blocking[0]} is a file, and the export needs a folder there.")
    if odd := [name for name in files if not _is_plain(name)]:
        raise ExportError(f"`{odd[0]}` can't be the name of a file in the export's folder.")
    before = _manifest(folder)
    wanted = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    found = {name: _digest(folder / name) for name in {*before, *files}}
    ours = {name: digest for name, digest in found.items() if digest in before.get(name, ())}
    for name in files:
        if found[name] not in (None, wanted[name]) and name not in ours:
            why = "has been changed since it was exported" if name in before else "is not from an export"
            raise ExportError(
                f"{folder / name} {why}, so nothing was written. Move it, or choose another folder."
            )
    # Old and new are both noted first, so that an interrupted export leaves no file that seems a stranger's.
    _note(folder, {name: [d for d in (ours.get(name), wanted.get(name)) if d] for name in found})
    for name, data in files.items():
        if found[name] != wanted[name]:
            write_whole(folder / name, data)
    for name in ours.keys() - files.keys():
        (folder / name).unlink()
    _note(folder, {name: [digest] for name, digest in wanted.items()})


def _is_plain(name: str) -> bool:
    return name not in ("", ".", "..", _MANIFEST) and not set(name) & set("/\\:")


def _digest(path: Path) -> str | None:
    if path.is_symlink() or path.is_dir():
        return "not a file"
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _manifest(folder: Path) -> dict[str, list[str]]:
    try:
        noted = json.loads((folder / _MANIFEST).read_bytes())
        return {name: list(digests) for name, digests in noted.items() if _is_plain(name)}
    except (FileNotFoundError, ValueError, AttributeError, TypeError):
        return {}


def _note(folder: Path, digests: Mapping[str, list[str]]) -> None:
    write_whole(folder / _MANIFEST, json.dumps(digests, indent=1, sort_keys=True).encode())
