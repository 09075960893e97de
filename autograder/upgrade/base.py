"""The kit's files as a course last got them, which is what tells its own edits from the kit's."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from autograder import kit
from autograder.course import Course, CourseError

#: Ends the name of the kit's copy of a file that can't be merged. The build passes over such names.
BESIDE = ".kit~"

_NEXT = "next/"
_WRITING = "writing.json"


def load(course: Course) -> dict[str, bytes]:
    """Of a run that was cut short, just those files count as upgraded that it got to write."""
    path = course.root / kit.BASE
    members = _read(path if path.exists() else kit.folder() / kit.FIRST_BASE)
    base = {name: data for name, data in members.items() if kit.is_copied(name)}
    for written, digest in json.loads(members.get(_WRITING, b"{}")).items():
        file, name = course.root / written, written.removesuffix(BESIDE)
        if kit.is_copied(name) and file.is_file() and _digest(file.read_bytes()) == digest:
            base[name] = members[_NEXT + name]
    return base


def begun(course: Course) -> set[str]:
    """The lessons in which a run that was cut short meant to write."""
    path = course.root / kit.BASE
    writing = json.loads(_read(path).get(_WRITING, b"{}")) if path.exists() else {}
    return {name.split("/")[1] for name in writing if name.startswith("solutions/")}


def announce(
    course: Course, old: Mapping[str, bytes], new: Mapping[str, bytes], writing: Mapping[str, bytes]
) -> None:
    """Notes what is about to be written, so that no kill can get a file merged twice."""
    digests = {name: _digest(data) for name, data in writing.items()}
    coming = {_NEXT + name: data for name, data in new.items() if {name, name + BESIDE} & writing.keys()}
    kit.record_base(course.root, {**old, **coming, _WRITING: json.dumps(digests).encode()})


def save(course: Course, files: Mapping[str, bytes]) -> None:
    path = course.root / kit.BASE
    # Compared unpacked, since another computer's zlib may give other bytes.
    if not path.exists() or _read(path) != files:
        kit.record_base(course.root, files)


def _read(path: Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (OSError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        remedy = (
            "Put back a copy, from git for example. Or delete it, to merge as if the course came from the "
            "kit's first release, which may give more conflicts."
            if path.name == Path(kit.BASE).name
            else "Install the kit again."
        )
        raise CourseError(f"{path} can't be read ({error}), so nothing was changed. {remedy}") from None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
