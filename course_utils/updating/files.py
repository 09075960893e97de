"""Replaces the engine and the lessons' own files, and removes those that a bundle no longer has."""

import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from course_utils import lessons
from course_utils.files import write_whole
from course_utils.grading.release import STARTER
from course_utils.updating import manifest
from course_utils.updating.folder import PACKAGE, Folder, files_under
from course_utils.updating.incoming import Part
from course_utils.updating.manifest import ENGINE, Manifest

_RECORD = TypeAdapter(dict[str, Manifest])


class Files:
    """A folder's files other than notebooks. One not known to be a bundle's is backed up before it goes."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._root, self._record = folder, folder.root, folder.state / "received.json"
        self.received: dict[str, Manifest] = {}  #: What each part last came as.
        with suppress(OSError, ValueError):  # Without it, more is backed up than need be.
            self.received = _RECORD.validate_json(self._record.read_bytes())

    def has_lesson(self, name: str) -> bool:
        return (self._root / "assignments" / name).is_dir()

    def notice_unpacking(self) -> None:
        """Tidies up after a zip was unpacked here, since a file that is left over may hide its successor."""
        try:
            listed = Manifest.model_validate_json((self._root / manifest.FILE).read_bytes())
        except (OSError, ValueError):
            return
        for name, files in manifest.by_part(listed.files).items():
            part, known = Manifest(made=listed.made, files=files), self.received.get(name)
            code = (file for file in files if file.endswith((".py", STARTER)))
            if known and known.made == part.made:
                continue
            if all(self._digest(file) == files[file] for file in code):
                self._remove(name, self._obsolete(name, files))
                self._note(name, part)
            elif not known:
                self._note(name, part)

    def replace(self, name: str, part: Part) -> list[str]:
        """Replaces one part's files, and gives the paths that changed."""
        digests = part.manifest.files
        obsolete = self._obsolete(name, digests)
        changed = [
            file
            for file in digests
            if file != manifest.notebook_of(name) and self._digest(file) != digests[file]
        ]
        for file in changed:
            self._keep(name, file)
        if any(map(_is_package, changed)):
            for file in filter(_is_package, obsolete):
                self._keep(name, file)
            self._swap_package({file: data for file, data in part.files.items() if _is_package(file)})
        self._remove(name, obsolete)
        for file in changed:
            if not _is_package(file):
                write_whole(self._root / file, part.files[file])
        if manifest.FILE in part.files:
            write_whole(self._root / manifest.FILE, part.files[manifest.FILE])
        elif name == ENGINE:
            (self._root / manifest.FILE).unlink(missing_ok=True)
        self._note(name, part.manifest)
        return [*changed, *obsolete]

    def _obsolete(self, name: str, files: Collection[str]) -> list[str]:
        if name == ENGINE:
            found: Iterable[Path] = files_under(self._root / PACKAGE)
        else:
            # A student may have a helpers.py of their own, where the lesson has none.
            top = self._root / "assignments" / name
            shipped = {file.split("/")[2].removesuffix(".py") for file in files}
            found = (
                p for p in lessons.sources(top) if p.relative_to(top).parts[0].removesuffix(".py") in shipped
            )
        earlier = self.received[name].files if name in self.received else ()
        gone = {*map(self._folder.short, found), *earlier} - {*files, manifest.notebook_of(name)}
        # Where the system ignores case, an old spelling is the new file itself.
        now = {file.casefold(): self._root / file for file in files}

        def is_current(file: str) -> bool:
            twin = now.get(file.casefold())
            return bool(twin and twin.exists() and twin.samefile(self._root / file))

        return sorted(file for file in gone if (self._root / file).is_file() and not is_current(file))

    def _swap_package(self, files: dict[str, bytes]) -> None:
        """Swaps the engine at once, as half of one could not finish its update. run.py knows `incoming`."""
        incoming, outgoing = self._folder.state / "incoming", self._folder.state / "outgoing"
        for leftover in incoming, outgoing:
            if leftover.exists():
                shutil.rmtree(leftover)
        for file, data in files.items():
            write_whole(incoming / Path(file).relative_to(PACKAGE), data)
        package = self._root / PACKAGE
        try:
            package.rename(outgoing)
            incoming.rename(package)
        finally:
            if not package.exists():
                outgoing.rename(package)
        shutil.rmtree(outgoing, ignore_errors=True)

    def _remove(self, name: str, files: list[str]) -> None:
        for file in files:
            self._keep(name, file)
            if (path := self._root / file).is_file():
                path.unlink()
            while (path := path.parent) != self._root and path.is_dir():
                if any(entry.name != "__pycache__" for entry in path.iterdir()):
                    break
                shutil.rmtree(path)

    def _keep(self, name: str, file: str) -> None:
        known, found = self.received.get(name), self._digest(file)
        if found and not (known and known.files.get(file) == found):
            copy = self._folder.back_up(self._root / file, (self._root / file).read_bytes())
            if known or name != ENGINE:  # The first bundles listed no files, so any of the engine may be new.
                is_own = not known or file not in known.files
                self._folder.leave_word(_made_way(file, copy, is_own))

    def _digest(self, file: str) -> str:
        path = self._root / file
        return manifest.digest(path.read_bytes()) if path.is_file() else ""

    def _note(self, name: str, part: Manifest) -> None:
        self.received[name] = part
        write_whole(self._record, _RECORD.dump_json(self.received))


def _made_way(file: str, copy: str, is_own: bool) -> str:
    if not is_own:
        return f"You had changed {file}, which had to make way for the course's own. Yours is now {copy}."
    advice = " If your notebook uses it, copy it back under another name, and use that name there."
    return f"Your {file} had to make way for the course's own files. It is now {copy}.{advice}"


def _is_package(file: str) -> bool:
    return file.startswith(f"{PACKAGE}/")
