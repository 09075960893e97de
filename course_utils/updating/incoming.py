"""Reads a bundle whole before anything is changed, from a zip or a folder that a browser has unpacked."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from io import FileIO
from itertools import islice
from pathlib import Path, PurePosixPath

from course_utils.archives import LINK, Damaged, FileEntry, Unreadable, listing
from course_utils.grading.reading import Refused
from course_utils.grading.release import STARTER, KeptStarter
from course_utils.updating import manifest
from course_utils.updating.document import Document
from course_utils.updating.folder import BACKUPS, PACKAGE, Folder, files_under, is_litter
from course_utils.updating.manifest import ENGINE, Manifest

MOST_MEGABYTES = 500
MOST_FILES = 10_000

_AGAIN = "Download it again."
_NO_BUNDLE = f"is not the course's zip: it has no run.py with {PACKAGE}/ beside it."


@dataclass(frozen=True)
class Part:
    """The engine, or one lesson."""

    files: dict[str, bytes]
    manifest: Manifest


def read(path: Path) -> dict[str, Part]:
    """Reads a bundle's parts: the engine, and then each lesson. Raises `Refused`, with a sentence."""
    try:
        return _parts(_from_folder(path) if path.is_dir() else _from_zip(path), is_unpacked=path.is_dir())
    except Refused as refusal:
        raise Refused(f"{path} {refusal}") from None
    except Unreadable as error:
        raise Refused(f"{path} {error}.") from None
    except FileNotFoundError:
        unpacked = path.with_suffix("")
        hint = f" If your browser has unpacked it, name the folder: {unpacked}" if unpacked.is_dir() else ""
        raise Refused(f"There is no file {path}.{hint}") from None
    except OSError as error:
        raise Refused(f"{path} can't be read: {error.strerror or error}.") from None


def _from_zip(path: Path) -> dict[str, bytes]:
    with path.open("rb") as file:
        start = file.read(2)
    try:
        with listing(path) as entries:
            return _contents(dict(_members(entries)))
    except Damaged:
        if start in (b"PK", b""):
            raise Refused(f"is cut off or damaged. {_AGAIN}") from None
        raise Refused("is not a zip. Name the course's zip, or the folder that it was unpacked to.") from None


def _members(entries: list[FileEntry]) -> Iterable[tuple[str, FileEntry]]:
    for entry in entries:
        if entry.written.endswith("/") or (".." not in entry.parts and any(map(is_litter, entry.parts))):
            continue
        try:
            manifest.inside(entry.written)
        except ValueError as error:
            raise Refused(f"is not safe to take in: {error}.") from None
        if entry.fault == LINK:
            raise Refused(f"is not safe to take in: {entry.written!r} is a link.")
        yield "/".join(entry.parts), entry


def _from_folder(path: Path) -> dict[str, bytes]:
    tops = [
        top for top in (path, *path.glob("*/")) if (top / "run.py").is_file() and (top / PACKAGE).is_dir()
    ]
    if not tops:
        raise Refused(_NO_BUNDLE)
    if tops[0] != path and tops[1:]:
        raise Refused(
            f"holds several bundles. Name one of them: {', '.join(sorted(top.name for top in tops))}."
        )
    if Folder(tops[0]).is_instructors:
        raise Refused(
            "is an instructor's course folder. Students take in the zip that `loopcraft bundle` makes."
        )
    files = (file for file in islice(files_under(tops[0]), MOST_FILES + 1) if file.is_file())
    return _contents(
        {
            f.relative_to(tops[0]).as_posix(): FileEntry((), f.stat().st_size, open=partial(FileIO, f))
            for f in files
        }
    )


def _contents(members: dict[str, FileEntry]) -> dict[str, bytes]:
    if len(members) > MOST_FILES:
        raise Refused(f"holds more than the limit of {MOST_FILES:,} files.")
    if (size := sum(member.size for member in members.values()) / 1e6) > MOST_MEGABYTES:
        raise Refused(f"holds {size:,.0f} MB; the limit is {MOST_MEGABYTES} MB.")
    tops = (name.removesuffix("run.py") for name in members if PurePosixPath(name).name == "run.py")
    top = min((top for top in tops if f"{top}{PACKAGE}/__init__.py" in members), key=len, default=None)
    if top is None:
        raise Refused(_NO_BUNDLE)
    if f"{top}loopcraft.toml" in members:
        raise Refused("is the whole kit. Students take in the zip that `loopcraft bundle` makes.")
    ours = [name for name in members if name.startswith(top) and not name.startswith(f"{top}{BACKUPS}/")]
    if any(members[name].fault for name in ours):
        raise Refused("has a password, or is packed in an unusual way. Unpack it, and name the folder.")
    return {name.removeprefix(top): members[name].read() for name in ours}


def _parts(files: dict[str, bytes], is_unpacked: bool) -> dict[str, Part]:
    try:
        listed = Manifest.model_validate_json(files[manifest.FILE]) if manifest.FILE in files else None
    except ValueError:
        raise Refused(f"has a damaged {manifest.FILE}. {_AGAIN}") from None
    parts = manifest.by_part(files)
    needed = ["pyproject.toml", *(manifest.notebook_of(name) for name in parts if name != ENGINE)]
    # A zip proves itself whole, and a folder can't.
    for name in (*needed, *(listed.files if listed and is_unpacked else ())):
        if name not in files:
            raise Refused(f"is incomplete: it lacks {name}. {_AGAIN}")
    for name in parts.keys() - {ENGINE}:
        _check_starter(name, files)
    return {name: Part(own, Manifest.of(own, listed.made if listed else None)) for name, own in parts.items()}


def _check_starter(lesson: str, files: dict[str, bytes]) -> None:
    name, beside = manifest.notebook_of(lesson), f"assignments/{lesson}/{STARTER}"
    try:
        notebook = Document.read(files[name])
    except Refused as refusal:
        raise Refused(f"is damaged: its {name} {refusal}. {_AGAIN}") from None
    if beside not in files:
        return
    if not (kept := KeptStarter.read(files[beside])):
        raise Refused(f"has a damaged {beside}. {_AGAIN}")
    if notebook.work(kept.release):
        raise Refused(
            f"is not a fresh bundle: someone has worked in its {name}. Run `update` in the folder that holds "
            "your work, and name the zip."
        )
