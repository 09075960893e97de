"""Brings the notebooks in one lesson's folder up to a release, with any work that was overwritten."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from course_utils.files import write_whole
from course_utils.grading.reading import Refused
from course_utils.grading.release import Release
from course_utils.updating.copies import Copies
from course_utils.updating.document import Document
from course_utils.updating.merging import Merged, bring_back, merge
from course_utils.updating.pairing import made_from


class Notebooks:
    """One lesson's notebooks. `starter` is the release as a file, where a bundle brings it."""

    def __init__(self, copies: Copies, release: Release, starter: bytes | None = None) -> None:
        self._copies, self._folder, self._release = copies, copies.folder, release
        self._starter = starter or Document.of(release).dumped()
        self._known = copies.releases()
        self.news: list[str] = []
        self.is_changed = self.is_damaged = False

    def update(self, lost: list[Path]) -> None:
        """Updates each of them, since the student may work in a copy, or have renamed the notebook."""
        main = self._copies.notebook
        others = [path for path in sorted(main.parent.glob("[!.]*.ipynb")) if self._is_copy(path)]
        for path in others:
            self.update_one(path, [])
        if main.exists() or lost:
            self.update_one(main, lost)
        elif not others:
            self._start_afresh()

    def update_one(self, path: Path, lost: list[Path]) -> None:
        data = path.read_bytes() if path.exists() else self._starter
        try:
            found = Document.read(data)
        except Refused as refusal:
            return self._leave_damaged(refusal)
        merged = self._merged(found, self._known)
        notebook, clashes = merged.notebook, list(merged.clashes)
        for copy in lost:
            self._folder.back_up(path, copy.read_bytes())
            earlier = self._merged(Document.read(copy.read_bytes()), self._known[1:] + self._known[:1])
            both = bring_back(earlier.notebook, notebook, self._release)
            notebook, clashes = both.notebook, [*clashes, *earlier.clashes, *both.clashes]
        if (notebook := notebook.with_todays_imports()) != found:
            if not lost or found.work(self._release):
                self._folder.back_up(path, data)
            if not _hand_on_trust(
                [data, *(copy.read_bytes() for copy in lost)], written := notebook.dumped()
            ):
                clashes.append(
                    "Jupyter does not trust this notebook, so its pictures have no sliders until you run "
                    "their cells again."
                )
            write_whole(path, written)
            self.is_changed = True
            self.news += [
                self._headline(path, merged, bool(lost)),
                *(f"  - {c}" for c in dict.fromkeys(clashes)),
            ]
        for copy in lost:
            copy.unlink()

    def _merged(self, notebook: Document, known: list[Release]) -> Merged:
        return merge(notebook, made_from(notebook, known, self._release), self._release)

    def _headline(self, path: Path, merged: Merged, is_recovered: bool) -> str:
        if is_recovered:
            return (
                f"{path.name} had been overwritten by its starter, and your work is back in it. (To start "
                "afresh, delete the notebook and run `python run.py update`.)"
            )
        cells = f"{merged.changes} cell{'' if merged.changes == 1 else 's'} corrected, added or dropped"
        kept = "; your work is kept" if merged.notebook.work(self._release) else ""
        return f"{path.name}: {cells if merged.changes else 'brought up to date'}{kept}."

    def _is_copy(self, path: Path) -> bool:
        if not path.is_file() or (self._copies.notebook.exists() and path.samefile(self._copies.notebook)):
            return False
        try:
            texts = {cell.text for cell in Document.read(path.read_bytes()).cells}
        except Refused:
            return False
        return any(len(texts & r.by_text.keys()) >= len(r.by_text) / 2 for r in (*self._known, self._release))

    def _start_afresh(self) -> None:
        path, latest = self._copies.notebook, self._copies.latest
        if latest.exists():
            copy = self._folder.back_up(path, latest.read_bytes())
            self.news.append(
                f"{path.name} was missing, and is the starter now. As it last was, it is {copy}."
            )
        write_whole(path, self._starter)

    def _leave_damaged(self, refusal: Refused) -> None:
        path, latest = self._copies.notebook, self._copies.latest
        remedy = "Mend it, or move it out of its folder to get the starter"
        if latest.exists():
            copy = self._folder.back_up(path, latest.read_bytes())
            remedy = f"Mend it, or put the last good copy in its place: {copy}"
        self.news.append(
            f"{path.name} {refusal}, so it was left as it is. {remedy}. Then run `update` again."
        )
        self.is_damaged = True


def _hand_on_trust(sources: Iterable[bytes], merged: bytes) -> bool:
    """Signs `merged` if each of its outputs comes from a trusted source. Gives False if sliders stay off.

    Jupyter runs a saved picture's sliders only if it has signed the file, and a merge changes the file.
    """
    if not (outputs := _rich_outputs(merged)):
        return True
    # It is slow to load, and most notebooks that are merged have no picture yet.
    from nbformat import ValidationError, reader, sign

    with suppress(OSError, sqlite3.Error), sign.NotebookNotary() as notary:
        trusted = []
        for source in sources:
            # Jupyter has signed no file that it can't read.
            with suppress(ValueError, AttributeError, KeyError, TypeError, ValidationError):
                if notary.check_signature(reader.reads(source.decode())):
                    trusted += _rich_outputs(source)
        if all(output in trusted for output in outputs):
            notary.sign(reader.reads(merged.decode()))
            return True
    return b"lc-controls" not in merged


def _rich_outputs(data: bytes) -> list[object]:
    lists = (entry.get("outputs") for entry in Document.read(data).entries)
    outputs = (output for own in lists if isinstance(own, list) for output in own)
    return [output for output in outputs if isinstance(output, dict) and "data" in output]
