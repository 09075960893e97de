"""A student's unpacked bundle: finding it, writing in it, and keeping what gets replaced."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from course_utils.files import write_whole
from course_utils.updating import manifest

PACKAGE = "course_utils"
BACKUPS = "backups"


class Folder:
    def __init__(self, root: Path) -> None:
        self.root, self.state = root, root / ".loopcraft"
        #: This file is there from the start of an update to its end.
        self.unfinished = self.state / "unfinished-update"
        self._untold = self.state / "untold.txt"

    @classmethod
    def around(cls, path: Path) -> "Folder | None":
        """The nearest course folder at or above `path`, be it a student's or an instructor's."""
        path = path.resolve()
        folders = map(cls, (path, *path.parents))
        return next((folder for folder in folders if folder.is_instructors or folder.is_students), None)

    @property
    def is_instructors(self) -> bool:
        return (self.root / "loopcraft.toml").is_file()

    @property
    def is_students(self) -> bool:
        is_whole = (self.root / "run.py").is_file() and (self.root / PACKAGE).is_dir()
        return is_whole and not self.is_instructors

    @property
    def is_from_zip(self) -> bool:
        """Whether it was unpacked from a zip. A hub's folder was not, and git keeps that up to date."""
        return self.is_students and (self.root / manifest.FILE).is_file()

    def lessons(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("assignments/[!.]*/"))

    @contextmanager
    def locked(self, seconds: float) -> Iterator[None]:
        """Locks the folder against JupyterLab, other kernels and other commands. Raises `TimeoutError`."""
        self.state.mkdir(exist_ok=True)
        with FileLock(self.state / "update.lock", timeout=seconds):
            yield

    @cached_property
    def backups(self) -> Path:
        """One folder for each command, in plain sight, so that JupyterLab can open what is in it."""
        return _free(self.root / BACKUPS / time.strftime("%Y-%m-%d-%H%M%S"))

    def back_up(self, path: Path, data: bytes) -> str:
        """Keeps `data`, which was the file `path`, and says where."""
        write_whole(copy := _free(self.backups / self.short(path)), data)
        return self.short(copy)

    def leave_word(self, line: str) -> None:
        """Files also change while nobody reads the output, as on a save. `tell` gives the line later."""
        with self._untold.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(line, file=file)

    def tell(self) -> list[str]:
        """Gives the lines that were left, and forgets them."""
        if not self._untold.exists():
            return []
        lines = self._untold.read_text(encoding="utf-8", errors="replace").splitlines()
        self._untold.unlink()
        return lines

    def short(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def is_litter(name: str) -> bool:
    """Whether a file or folder of this name was left by a program, and is no part of any bundle."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def files_under(top: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not is_litter(name)]
        yield from (Path(parent, name) for name in names if not is_litter(name))


def _free(path: Path) -> Path:
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(place for place in itertools.chain([path], others) if not place.exists())
