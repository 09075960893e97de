"""Keeps the files of a folder under their digest, so that the folder can be laid again."""

import gzip
import hashlib
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from pathlib import Path

from autograder import store
from autograder.course import Course, CourseError

#: nbgrader's file for the time of a submission. The time is a fact of its own, and no part of the work.
TIMESTAMP = "timestamp.txt"
#: What appears in a folder when somebody only looks at it.
_LITTER = frozenset({".ipynb_checkpoints", ".DS_Store", "Thumbs.db", "desktop.ini", "__pycache__"})


def files_in(folder: Path) -> list[Path]:
    """Links are left out, since one could lead to the solutions."""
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


class Contents:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of_attempts(cls, course: Course) -> "Contents":
        """Everything that was ever handed in. Nothing is deleted from it."""
        return cls(course.state / "attempts")

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.gz"

    def put(self, folder: Path) -> str:
        """Gives the digest."""
        if not (path := self.path(name := digest(folder))).exists():
            with (
                store.replacing(path, 0o600) as draft,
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
    """An empty folder that students' code can't see. What a kill leaves of it goes with the next command."""
    (home := course.state / "scratch").mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as folder:
        yield Path(folder)
