"""Reads a zip or a folder that somebody else made, without following links or trusting names and sizes."""

import io
import os
import stat
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

MB = 2**20
MAX_ENTRIES = 200_000
_MAX_INDEX = 48 * MB

#: What zipfile raises on damaged data.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)

_LITTER = {"__macosx", ".ds_store", "thumbs.db", "desktop.ini"}
LINK = "is a link, and links are not followed"


class Unreadable(Exception):
    """The message completes a sentence that starts with the file's name."""


class Damaged(Unreadable):
    """The file is no whole zip, or the data in it is broken."""


@dataclass(frozen=True)
class FileEntry:
    """A file or a folder in a zip or in a folder."""

    parts: tuple[str, ...]
    size: int = 0
    packed: int = 0
    open: Callable[[], IO[bytes]] | None = None  #: None for a folder, and where there is a fault.
    fault: str = ""  #: Why it can't be taken, as the rest of a sentence.
    written: str = ""  #: Its name as the zip gives it.

    @property
    def name(self) -> str:
        return printable("/".join(self.parts))

    @property
    def is_folder(self) -> bool:
        return self.open is None and not self.fault

    @property
    def is_work(self) -> bool:
        """Whether this could be what the student wants graded."""
        hidden = any(part.startswith(".") and part != ".." for part in self.parts[:-1])
        return not self.is_folder and not hidden and self.name.lower().endswith((".ipynb", ".zip"))

    def at(self, *parts: str) -> "FileEntry":
        """The same entry under another path."""
        return replace(self, parts=parts)

    def read(self, most: int = sys.maxsize) -> bytes:
        """Gives the content, and stops at the declared size, whatever the data would unpack to."""
        if not self.open:
            raise Unreadable(self.fault)
        size = min(self.size + 1, most)  # Reading past the end makes zipfile compare the checksum.
        try:
            with self.open() as file:
                return b"".join(file.read(min(MB, size - start)) for start in range(0, size, MB))
        except OSError as error:
            raise Unreadable(f"can't be read: {error.strerror}") from None
        except _READ_ERRORS:
            raise Damaged("can't be read: it is damaged") from None


@contextmanager
def listing(source: Path) -> Iterator[list[FileEntry]]:
    """Gives the entries of a folder or zip, in order of name. They can be read until the block ends."""
    if source.is_dir():
        yield _tidy(_walk(source))
        return
    try:
        file = _BoundedReader(io.FileIO(source))
    except OSError as error:
        raise Unreadable(f"can't be opened: {error.strerror}") from None
    with file:
        try:
            try:
                archive = zipfile.ZipFile(file)
            except UnicodeDecodeError:
                file.doubt_utf8 = True
                archive = zipfile.ZipFile(file)
        except _READ_ERRORS:
            raise Damaged("is not a zip, or is damaged or incomplete") from None
        with archive:
            yield _tidy(_member(archive, info) for info in archive.infolist())


class _BoundedReader(io.BufferedReader):
    """zipfile reads a zip's whole index in one call, and then needs many times its size in memory."""

    doubt_utf8 = False  #: zipfile gives up on the whole zip if one name is wrongly marked as UTF-8.

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_INDEX:
            raise Unreadable(f"lists too many files: its index is over the limit of {_MAX_INDEX // MB} MB")
        data = super().read(size)
        return _without_utf8_marks(data) if self.doubt_utf8 else data


def _without_utf8_marks(block: bytes) -> bytes:
    """Clears flag 0x800 if the block is a file's 30-byte header, or the index."""
    data, at = bytearray(block), 0
    if len(data) == 30 and data.startswith(b"PK\x03\x04"):
        data[7] &= ~0x08
    while data.startswith(b"PK\x01\x02", at) and at + 46 <= len(data):
        data[at + 9] &= ~0x08
        at += 46 + sum(struct.unpack_from("<3H", data, at + 28))
    return bytes(data)


def _tidy(entries: Iterator[FileEntry]) -> list[FileEntry]:
    kept = []
    for count, entry in enumerate(entries, 1):
        if count > MAX_ENTRIES:
            raise Unreadable(f"holds more than the limit of {MAX_ENTRIES:,} files")
        if entry.parts and not any(p.lower() in _LITTER or p.startswith("._") for p in entry.parts):
            kept.append(entry)
    return sorted(kept, key=lambda entry: entry.parts)


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> FileEntry:
    name = info.filename
    if not info.flag_bits & 0x800:
        # Many tools write UTF-8 without saying so. Other bytes keep zipfile's one-to-one reading.
        try:
            name = name.encode("cp437").decode("utf-8")
        except UnicodeError:
            name = info.filename
    name = name.replace("\\", "/")
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/") or name[1:3] == ":/":
        parts = ("..", *parts)
    entry = partial(FileEntry, parts, written=name)
    if ".." in parts:
        return entry(fault="points outside its folder")
    if stat.S_ISLNK(info.external_attr >> 16):
        return entry(fault=LINK)
    if name.endswith("/"):
        return entry()
    if info.flag_bits & 1:
        return entry(fault="is locked with a password")
    # zipfile puts no bound on what one block of bzip2 or LZMA expands to.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return entry(fault="is packed by an unusual method; unzip it with another program first")
    return entry(info.file_size, info.compress_size, partial(archive.open, info))


def _walk(root: Path) -> Iterator[FileEntry]:
    pending: list[tuple[str, ...]] = [()]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root.joinpath(*folder)) as found:
                children = [(child.name, child.stat(follow_symlinks=False)) for child in found]
        except OSError as error:
            if not folder:
                raise Unreadable(f"can't be read: {error.strerror}") from None
            yield FileEntry(folder, fault=f"can't be read: {error.strerror}")
            continue
        for name, status in children:
            parts = (*folder, name)
            if stat.S_ISDIR(status.st_mode):
                pending.append(parts)
                yield FileEntry(parts)
            elif stat.S_ISREG(status.st_mode):
                yield FileEntry(parts, status.st_size, status.st_size, partial(_open, root.joinpath(*parts)))
            else:
                yield FileEntry(
                    parts, fault=LINK if stat.S_ISLNK(status.st_mode) else "is not an ordinary file"
                )


def _open(path: Path) -> IO[bytes]:
    # A student can still write to their folder in an exchange, and could swap a file for a link.
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    return open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags))


def printable(text: str) -> str:
    """Replaces control characters and undecodable bytes, which would upset a terminal or a database."""
    joiners = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with these.
    return "".join(c if c.isprintable() or c in joiners else " " if c.isspace() else "\ufffd" for c in text)
