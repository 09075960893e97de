"""Copies of a lesson's notebook and starters, kept where no zip reaches, and noticing that work has gone.

Unpacking a zip replaces starter.json with the notebook, and a student who starts afresh leaves it alone. That
is how the two are told apart.
"""

import time
from contextlib import suppress
from pathlib import Path

from course_utils.files import write_whole
from course_utils.grading.cell_roles import lay_out
from course_utils.grading.reading import Refused
from course_utils.grading.release import STARTER, KeptStarter, Release
from course_utils.updating import manifest
from course_utils.updating.document import Document
from course_utils.updating.folder import Folder
from course_utils.updating.pairing import made_from


class Copies:
    """The copies of one lesson's notebook and starters. Use it with the folder locked."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.folder, self.name = folder, name
        self.notebook = folder.root / manifest.notebook_of(name)
        self._starter, self._shelf = self.notebook.with_name(STARTER), folder.state / "work" / name
        self.latest = self._shelf / "latest.ipynb"
        #: The work from before the student made the notebook a starter again, until they work in that.
        self.abandoned = self._shelf / "abandoned.ipynb"
        self._seen = self._shelf / "seen"

    def overwritten(self) -> list[Path]:
        """The work that a zip was unpacked over, and that has not been brought back. The newest first."""
        return sorted(self._shelf.glob("overwritten-*.ipynb"), reverse=True)

    def current(self) -> Release | None:
        kept = KeptStarter.of(self._starter.parent)
        return kept.release if kept else None

    def releases(self) -> list[Release]:
        """All the releases that have been here, the latest first."""
        paths = sorted(self._shelf.glob("starter-*.json"), key=_changed, reverse=True)
        return [kept.release for path in paths if (kept := KeptStarter.read(path.read_bytes()))]

    def look(self) -> None:
        """Copies the notebook as it is now, unless that would be the end of work which it has lost."""
        if not (lesson := self.current()):
            return
        is_unpacked = _bytes(self._seen) != b"%d" % _changed(self._starter)
        if is_unpacked:
            self._keep_starter()
        elif _bytes(self.notebook) == _bytes(self.latest):
            return
        if not (now := _read(self.notebook)):
            return
        for path in self.overwritten():  # A tab that was open may have saved it again.
            if not self._has_lost(now, path, lesson):
                self.folder.back_up(self.notebook, path.read_bytes())
                path.unlink()
        if self.abandoned.exists() and now.work(made_from(now, self.releases(), lesson)):
            self.abandoned.unlink()
        if is_unpacked:
            if lost := self._lost_copy(now, lesson):
                write_whole(self._shelf / f"overwritten-{time.time_ns()}.ipynb", lost.read_bytes())
        elif self._has_lost(now, self.latest, lesson, wholly=True):
            self.folder.back_up(self.notebook, self.latest.read_bytes())
            if not now.work(made_from(now, self.releases(), lesson)):
                write_whole(self.abandoned, self.latest.read_bytes())
        self.settle()

    def settle(self) -> None:
        """Takes the notebook and the starter as they are now for what the student means them to be."""
        if not self.current():
            return
        self._keep_starter()
        if _read(self.notebook):
            write_whole(self.latest, self.notebook.read_bytes())
        # Even the same zip then gives the file another time, though it may restore the one that it holds.
        self._starter.touch()
        write_whole(self._seen, b"%d" % _changed(self._starter))

    def _keep_starter(self) -> None:
        data = self._starter.read_bytes()
        write_whole(self._shelf / f"starter-{manifest.digest(data)}.json", data)

    def _lost_copy(self, now: Document, lesson: Release) -> Path | None:
        """Finds a copy with lost work. JupyterLab's checkpoint may be one, but can lag far behind."""
        checkpoint = self.notebook.parent / ".ipynb_checkpoints" / f"{self.name}-checkpoint.ipynb"
        if _changed(checkpoint) > _changed(self.latest) and self._has_lost(
            now, checkpoint, lesson, wholly=True
        ):
            return checkpoint
        return self.latest if self._has_lost(now, self.latest, lesson) else None

    def _has_lost(self, now: Document, path: Path, lesson: Release, wholly: bool = False) -> bool:
        """Whether the work at `path` has gone from the notebook, rather than been edited."""
        if not (earlier := _read(path)):
            return False
        old, new = (made_from(notebook, self.releases(), lesson) for notebook in (earlier, now))
        before, after = earlier.work(old), now.work(new)
        if before <= after:
            return False
        is_undone = bool(_answered(earlier, old) - _answered(now, new)) or not after
        if wholly:
            return is_undone and not before & after
        return is_undone or len(before & after) <= len(before) / 2


def _answered(notebook: Document, lesson: Release) -> set[str]:
    layout = lay_out(notebook.cells, lesson)
    return set(filter(layout.is_answered, layout.places))


def _read(path: Path) -> Document | None:
    with suppress(Refused):
        return Document.read(_bytes(path))
    return None


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _changed(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
