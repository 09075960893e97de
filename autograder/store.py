"""Keeps things on disk for a course: dataclasses as JSON, files as zips, and folders under their digest."""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from autograder.course import Course, CourseError
from course_utils.files import replacing, write_whole

T = TypeVar("T")

#: nbgrader's file for the time of a submission. The time is a fact of its own, and no part of the work.
TIMESTAMP = "timestamp.txt"
#: What appears in a folder when somebody only looks at it.
_LITTER = frozenset({".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "desktop.ini", "__pycache__"})


def replace_file(path: Path, data: bytes) -> None:
    """Writes a file that people open. One that already has this content is left alone."""
    if not path.is_file() or path.read_bytes() != data:
        write_whole(path, data)


def save(path: Path, value: Any) -> None:
    """Writes a dataclass as JSON that only its owner can read."""
    write_whole(path, json.dumps(adapter(type(value)).dump_python(value, mode="json")).encode(), 0o600)


def load(path: Path, kind: type[T]) -> T | None:
    """Reads what `save` wrote. Gives None when the file is missing or damaged."""
    try:
        return adapter(kind).validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


#: Making one takes far longer than using it.
adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def read_files(top: Path) -> dict[str, bytes]:
    """Reads all the files under a folder, by their path in it. Links are followed, as a copy would."""
    paths = (Path(parent, name) for parent, _, names in os.walk(top, followlinks=True) for name in names)
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def zipped(files: Iterable[tuple[str, bytes]], when: tuple[int, ...] = (1980, 1, 1, 0, 0, 0)) -> bytes:
    """Packs the files. With no `when`, the same content always makes the same zip."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files:
            member = zipfile.ZipInfo(name, when)  # type: ignore[arg-type]
            member.create_system = 3  # Unix, so that unzipping keeps a script executable.
            member.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def unzipped(data: bytes) -> dict[str, bytes]:
    """Reads a zip that the kit or the instructor made. `course_utils.archives` reads anybody else's."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def files_in(folder: Path) -> list[Path]:
    """Lists a folder's files. Links are left out, since one could lead to the solutions."""
    paths = [] if folder.is_symlink() else sorted(folder.rglob("*"))
    return [path for path in paths if path.is_file() and not path.is_symlink()]


def digest(folder: Path, without: Collection[str] = (TIMESTAMP,), litter: Set[str] = _LITTER) -> str:
    total = hashlib.sha256()
    for path in files_in(folder):
        if (name := path.relative_to(folder)).as_posix() not in without and not litter & {*name.parts}:
            total.update(bytes(name) + b"\0")
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


class Lost(CourseError):
    """The kept files are missing or damaged."""


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of_attempts(cls, course: Course) -> "FolderStore":
        """Opens the store of everything that was ever handed in. Nothing is deleted from it."""
        return cls(course.state / "attempts")

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.gz"

    def put(self, folder: Path) -> str:
        """Keeps the folder's files, and gives their digest."""
        if not (path := self.path(name := digest(folder))).exists():
            with (
                replacing(path, 0o600) as draft,
                draft.open("wb") as file,
                gzip.GzipFile("", "wb", 1, file, mtime=0) as packed,
                tarfile.open(fileobj=packed, mode="w|") as archive,
            ):
                for own in (own for own in files_in(folder) if own != folder / TIMESTAMP):
                    member = tarfile.TarInfo(own.relative_to(folder).as_posix())
                    member.size = own.stat().st_size
                    with own.open("rb") as source:
                        archive.addfile(member, source)
        return name

    def unpack(self, name: str, folder: Path) -> None:
        try:
            with tarfile.open(self.path(name), "r|gz") as archive:
                for member in archive:
                    (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(archive.extractfile(member), file)  # type: ignore[arg-type]
        except (FileNotFoundError, tarfile.TarError, EOFError, zlib.error):
            self.path(name).unlink(missing_ok=True)  # So that the same files can be kept again.
            raise Lost(f"{self.path(name)} is missing or damaged.") from None


@contextmanager
def scratch(course: Course) -> Iterator[Path]:
    """Gives an empty folder that students' code can't see. The next command removes what a kill leaves."""
    (home := course.state / "scratch").mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as folder:
        yield Path(folder)
