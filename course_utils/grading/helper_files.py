"""Finds the files that a notebook's code may import, run or read, among those handed in with it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from course_utils.grading.reading import MOST_CHARACTERS, Cell, Refused, clip, read_cells
from course_utils.migration import migrated

MOST_DATA_BYTES = 20_000_000
_MOST_FILES = 500
_MOST_DEPTH = 8
_LOADING = re.compile(r"^(?!.*\bcourse_utils\b).*(?:\bimport|%run\b).*", re.MULTILINE)
#: What Canvas and browsers make of a second upload's name.
_NUMBERED = re.compile(r"(\w+)(?:-\d+| \(\d+\))(\.py)")


@dataclass
class HelperFiles:
    """The files that go with a notebook, by their paths from its folder."""

    code: dict[str, str] = field(default_factory=dict)
    data: dict[str, bytes] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)  #: Those that the code names, and does not write itself.
    repairs: list[str] = field(default_factory=list)


def helper_files(notebook: Path, cells: list[Cell], top: Path) -> HelperFiles:
    """Finds them within `top`. A folder that the code never names, such as an environment, is left out."""
    found, seen = HelperFiles(), {notebook}
    own = "\n".join(cell.source for cell in cells if cell.kind == "code")
    while True:  # Helpers have helpers.
        text = "\n".join([own, *found.code.values()])
        words, loaded = (
            set(re.findall(r"\w+", text)),
            set(re.findall(r"\w+", " ".join(_LOADING.findall(text)))),
        )
        starts = [notebook.parent, *(folder for folder in notebook.parents[1:] if folder.is_relative_to(top))]
        before = len(seen)
        for path in (path for start in starts for path in _within(start, words, _MOST_DEPTH)):
            name = _name(path, notebook.parent, text)
            *folders, last = name.removesuffix(".py").split("/")
            is_loaded = name.endswith(".py") and loaded & {last, *folders}
            is_named = is_loaded or ("." in path.name and path.name in text)
            if is_named and path not in seen and len(seen) <= _MOST_FILES:
                seen.add(path)
                if _take(found, path, name) and not re.search(rf"%%\w*file .*{re.escape(name)}", own):
                    found.named.append(name)
        if len(seen) == before:
            break
    # An import can be spelled in ways that no search finds.
    for path in _within(notebook.parent, set(), 0):
        if path.suffix == ".py" and path.stem.isidentifier() and path not in seen:
            _take(found, path, path.name)
    return found


def _within(folder: Path, words: set[str], depth: int) -> Iterator[Path]:
    """Lists files here and in subfolders that `words` name. It skips links, which may reach solutions."""
    with suppress(OSError):
        for path in sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name), reverse=True):
            if path.is_symlink() or path.name.startswith(".") or clip(path.name, 255) != path.name:
                continue
            if path.is_file():
                yield path
            elif depth and path.is_dir() and words.issuperset(re.findall(r"\w+", path.name)):
                yield from _within(path, words, depth - 1) if path.name != "course_utils" else ()


def _name(path: Path, folder: Path, text: str) -> str:
    copy = _NUMBERED.fullmatch(path.name)
    if copy and path.name not in text and not path.with_name(copy[1] + copy[2]).exists():
        path = path.with_name(copy[1] + copy[2])
    return Path(os.path.relpath(path, folder)).as_posix()


def _take(found: HelperFiles, path: Path, name: str) -> bool:
    if name in found.code:
        return False
    is_script = path.suffix in (".py", ".ipy")
    room = MOST_CHARACTERS - sum(map(len, found.code.values()))
    data_room = MOST_DATA_BYTES - sum(map(len, found.data.values()))
    try:
        if path.stat().st_size > (room if is_script else data_room):
            limits = f"{MOST_CHARACTERS:,} characters of code and {MOST_DATA_BYTES / 1e6:g} MB of data"
            raise Refused(f"is past the limit for the files beside a notebook, {limits}")
        data = path.read_bytes()
        if is_script:
            found.code[name] = migrated(clip(data.decode(json.detect_encoding(data), "replace"), len(data)))
        elif path.suffix == ".ipynb":
            sources = [migrated(cell.source) for cell in read_cells(data)[0] if cell.kind == "code"]
            if sum(map(len, sources)) > room:
                raise Refused(f"is past the limit of {MOST_CHARACTERS:,} characters of helpers")
            found.code[name] = json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]})
        else:
            found.data[name] = data
    except (OSError, Refused) as error:
        cause = f"can't be read: {error.strerror}" if isinstance(error, OSError) else error
        found.repairs.append(f"Left out: {name} {cause}.")
        return False
    if not name.endswith(path.name):
        found.repairs.append(f"{path.name} was taken as {name}.")
    return True


def scripts(name: str, text: str) -> list[str]:
    """What `%run` runs of one of `HelperFiles.code`."""
    if not name.endswith(".ipynb"):
        return [text]
    return [cell.source for cell in read_cells(text.encode())[0] if cell.kind == "code"]
