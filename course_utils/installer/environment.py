""".venv/ itself: making it, its record of what was installed, its lock, and mending it after a stop."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from course_utils.files import write_whole
from course_utils.installer import InstallError


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
        self.log = folder / "install.log"
        self._stamp, self._lock = folder / "install.json", folder / "install.lock"
        self._unfinished = folder / "install.unfinished"  # While this is there, nothing can be trusted.
        self._before = folder / "install.before"  # The packages that were there when an installer started.

    def stamp(self) -> dict[str, Any]:
        try:
            return json.loads(self._stamp.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return {}

    def write_stamp(self, stamp: dict[str, Any]) -> None:
        write_whole(self._stamp, json.dumps(stamp).encode())  # A kernel may be reading the stamp.

    def site(self) -> list[str]:
        patterns = ("lib/python*/site-packages", "Lib/site-packages")
        return [str(path) for pattern in patterns for path in self.folder.glob(pattern)]

    def starts(self, *arguments: str) -> bool:
        """Whether it was made to the end, and its Python succeeds with these arguments."""
        try:
            done = subprocess.run([self.python, *arguments], capture_output=True)
        except OSError:
            return False
        return done.returncode == 0 and not self._unfinished.exists()

    def make(self) -> None:
        self._unfinished.touch()
        for entry in self.folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry not in (self._lock, self._unfinished, self.log):
                entry.unlink()
        if subprocess.call([sys.executable, "-m", "venv", str(self.folder)]):
            raise InstallError(
                "Python can't make an environment. On Debian or Ubuntu: sudo apt install python3-venv"
            )
        self._unfinished.unlink()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Wraps an installer's run. Unless the block ends well, `mend` disowns what it has added."""
        self.mend()
        self._before.write_text("\n".join(self._records()), encoding="utf-8")
        yield
        self._before.unlink()

    def mend(self) -> None:
        """What a stopped installer added may be half there. Without its record, it is installed again."""
        if not self._before.exists():
            return
        before, now = set(self._before.read_text(encoding="utf-8").splitlines()), self._records()
        for name in now.keys() - before:
            shutil.rmtree(now[name])
        if before - now.keys():  # It had begun to replace something that the pins may need.
            self.write_stamp(self.stamp() | {"project": None})
        self._before.unlink()

    def _records(self) -> dict[str, Path]:
        return {path.name: path for folder in self.site() for path in Path(folder).glob("*.dist-info")}

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Whether we have it to ourselves. SQLite's lock works everywhere, and ends with its process."""
        try:
            self.folder.mkdir(exist_ok=True)
            with closing(sqlite3.connect(self._lock, timeout=0.5)) as lock:
                try:
                    lock.execute("PRAGMA journal_mode = OFF")
                    lock.execute("BEGIN EXCLUSIVE")
                except sqlite3.OperationalError as error:
                    if "locked" not in str(error):
                        raise
                yield lock.in_transaction
        except (OSError, sqlite3.Error) as error:
            raise InstallError(f"Can't set up {self.folder}: {error}") from None
