"""Writes one attempt into an empty folder, within limits, and opens the student's own zips."""

import re
import unicodedata
from pathlib import Path, PurePath

from autograder.store import TIMESTAMP
from course_utils.archives import MB, FileEntry, Unreadable, listing, printable

MAX_FILE = 128 * MB
MAX_STUDENT = 256 * MB
MAX_FILES = 2_000
#: Repetitive output packs a thousandfold, so the ratio counts only for a file larger than this.
RATIO_FROM, MAX_RATIO = 64 * MB, 100
_MAX_DEPTH, _MAX_NAME, _MAX_NESTING = 16, 150, 2


class Unpacker:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.size = 0
        self.has_notebook = False
        self.refused: list[str] = []
        self._count = 0
        # nbgrader trusts timestamp.txt, so no upload may take that name.
        self._files: set[tuple[str, ...]] = {(TIMESTAMP,)}
        self._folders: set[tuple[str, ...]] = set()

    def write(self, entries: list[FileEntry], nesting: int = 0) -> None:
        # Notebooks first: a data set or an environment handed in by mistake must not use up their room.
        for entry in sorted(entries, key=lambda e: (not e.is_work, e.name.lower().endswith(".zip"))):
            if entry.is_folder:
                continue
            try:
                path = self._copy(entry)
                self.has_notebook |= entry.is_work and path.suffix.lower() == ".ipynb"
                if entry.is_work and path.suffix.lower() == ".zip":
                    self._open_zip(path, entry.parts[:-1], nesting)
            except Unreadable as error:
                self.refused.append(f"{entry.name[:200]} {error}")

    def _open_zip(self, path: Path, place: tuple[str, ...], nesting: int) -> None:
        if nesting == _MAX_NESTING:
            raise Unreadable(f"was not opened: the limit is {_MAX_NESTING} zips inside one another")
        with listing(path) as entries:
            files = [entry for entry in entries if not entry.is_folder]
            wrapped = len({entry.parts[0] for entry in files}) == 1 and all(e.parts[1:] for e in files)
            # A zip with no notebook is a helper's package, whose folder is its name.
            wrapped = wrapped and any(entry.is_work for entry in files)
            self.write([entry.at(*place, *entry.parts[wrapped:]) for entry in files], nesting + 1)

    def _copy(self, entry: FileEntry) -> Path:
        if fault := entry.fault or own_fault(entry) or self._no_room(entry):
            raise Unreadable(fault)
        # Counted even if it proves damaged, since reading it takes as long.
        self._count += 1
        self.size += entry.size
        data = entry.read()
        path = self.folder.joinpath(*self._free_name(entry.parts))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def _no_room(self, entry: FileEntry) -> str:
        if self._count >= MAX_FILES:
            return f"is past the limit of {MAX_FILES:,} files a student"
        if self.size + entry.size > MAX_STUDENT:
            return f"is past the limit of {MAX_STUDENT // MB} MB a student"
        return ""

    def _free_name(self, wanted: tuple[str, ...]) -> list[str]:
        """Finds a path that no other file has, on a file system that ignores case too."""
        parts: list[str] = []
        key: tuple[str, ...] = ()
        for depth, part in enumerate(wanted, 1):
            is_file = depth == len(wanted)
            safe = name = _safe_name(part)
            copies = 1
            while (new := (*key, name.casefold())) in self._files or (is_file and new in self._folders):
                copies += 1
                name = f"{PurePath(safe).stem} ({copies}){PurePath(safe).suffix}"
            (self._files if is_file else self._folders).add(key := new)
            parts.append(name)
        return parts


def own_fault(entry: FileEntry) -> str:
    """Names the limit that a file breaks by itself, if any. No more than its declared size is ever read."""
    if entry.size > MAX_FILE:
        return f"is {entry.size / MB:,.0f} MB, over the limit of {MAX_FILE // MB} MB a file"
    if entry.size > max(RATIO_FROM, MAX_RATIO * entry.packed):
        return f"unpacks to {entry.size / MB:,.0f} MB, over the limit of {MAX_RATIO} times its packed size"
    if len(entry.parts) > _MAX_DEPTH or len(entry.name.encode()) > 600:
        return "has too long a path"
    return ""


def _safe_name(name: str) -> str:
    name = re.sub(r'[\\/:*?"<>|]', "_", unicodedata.normalize("NFC", printable(name))).rstrip(" .") or "_"
    if len(name.encode()) > _MAX_NAME:
        name = name.encode()[: _MAX_NAME - 50].decode(errors="ignore") + PurePath(name).suffix[:10]
    return name
