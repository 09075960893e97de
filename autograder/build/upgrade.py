"""Merges the installed kit's lessons and course pages into a course folder.

It writes in an order that lets the next run finish one that was killed.
"""

import hashlib
import json
import zipfile
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path
from typing import Any

from merge3 import Merge3

from autograder import encoding, kit, store
from autograder.build import handouts, sync
from autograder.course import LESSON_FILE, Course, CourseError, ids_in
from course_utils.files import write_whole
from course_utils.lessons import package_name

#: Ends the name of the kit's copy of a file that can't be merged. The build passes over such names.
BESIDE = ".kit~"

_NEXT = "next/"
_WRITING = "writing.json"


def upgrade(course: Course, even_if_out: Collection[str] = ()) -> "Upgrade":
    """Upgrades the course. A lesson that students have waits to be named: a mended check changes marks."""
    try:
        old, new = _load_base(course), kit.course_files()
        if not new:
            raise CourseError(f"The kit in {kit.folder()} has no lessons. Install it again.")
        for name in course.lessons():
            handouts.complete(course, name)
        out = {name for name in course.lessons() if handouts.is_released(course, name)}
        plan = Upgrade(course, old, new, out - {*even_if_out, *_begun(course)})
        for name in (*plan.writes, *plan.removals):
            if (path := course.root / name).exists():
                course.keep_copy(path)
        if plan.writes:
            _announce(course, old, new, plan.writes)
        for name, data in plan.writes.items():
            path = (course.root / name).resolve()  # A link stays a link.
            write_whole(path, data, path.stat().st_mode & 0o777 if path.exists() else None)
        for name in plan.removals:
            (path := course.root / name).unlink()
            with suppress(OSError):
                path.parent.rmdir()
        _save_base(course, plan.next_base)
    except OSError as error:
        raise CourseError(
            f"The upgrade stopped at {error.filename or course.root}: {error.strerror}. Nothing is lost. "
            "Mend that, and run `loopcraft upgrade` again."
        ) from None
    return plan


def _load_base(course: Course) -> dict[str, bytes]:
    """Reads the base: the kit's files as the course last got them, with those that a killed run wrote."""
    path = course.root / kit.BASE
    members = _read(path if path.exists() else kit.folder() / kit.FIRST_BASE)
    base = {name: data for name, data in members.items() if kit.is_copied(name)}
    for written, digest in json.loads(members.get(_WRITING, b"{}")).items():
        file, name = course.root / written, written.removesuffix(BESIDE)
        if kit.is_copied(name) and file.is_file() and _digest(file.read_bytes()) == digest:
            base[name] = members[_NEXT + name]
    return base


def _begun(course: Course) -> set[str]:
    """Names the lessons in which a run that was cut short meant to write."""
    path = course.root / kit.BASE
    writing = json.loads(_read(path).get(_WRITING, b"{}")) if path.exists() else {}
    return {name.split("/")[1] for name in writing if name.startswith("solutions/")}


def _announce(
    course: Course, old: Mapping[str, bytes], new: Mapping[str, bytes], writing: Mapping[str, bytes]
) -> None:
    """Notes what is about to be written, so that no kill can get a file merged twice."""
    digests = {name: _digest(data) for name, data in writing.items()}
    coming = {_NEXT + name: data for name, data in new.items() if {name, name + BESIDE} & writing.keys()}
    kit.record_base(course.root, {**old, **coming, _WRITING: json.dumps(digests).encode()})


def _save_base(course: Course, files: Mapping[str, bytes]) -> None:
    path = course.root / kit.BASE
    # Compared unpacked, since another computer's zlib may give other bytes.
    if not path.exists() or _read(path) != files:
        kit.record_base(course.root, files)


def _read(path: Path) -> dict[str, bytes]:
    try:
        return store.unzipped(path.read_bytes())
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


# By default difflib passes over common lines, such as fences, and then finds conflicts where there are none.
_MATCHER: Any = partial(SequenceMatcher, autojunk=False)


def _is_same(one: bytes | None, other: bytes | None) -> bool:
    if one == other or one is None or other is None:
        return one == other
    return (lines := _lines(one)) is not None and lines == _lines(other)


def _merge_text(base: bytes, yours: bytes, kits: bytes) -> bytes | None:
    """Merges three versions, marks each clash, and encodes as `yours` is. Gives None unless all are text."""
    old, mine, new = map(_lines, (base, yours, kits))
    if old is None or mine is None or new is None:
        return None
    merger = Merge3(old, mine, new, sequence_matcher=_MATCHER)
    text = "".join(merger.merge_lines("yours", "the kit's", "the kit's before", base_marker="|||||||"))
    line_end = "\r\n" if "\r\n" in encoding.exactly(yours) else "\n"
    return encoding.encode_like(text.replace("\n", line_end), yours)


def _lines(data: bytes) -> list[str] | None:
    """Splits text into lines that all have an end, so that a marker starts a line. Gives None if binary."""
    if b"\0" in data and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # It could pass for UTF-16.
        return None
    try:
        text = encoding.decode(data)
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")] if text else []


class Upgrade:
    """Decides what becomes of each file, and writes nothing. The lessons in `held` stay as they are."""

    def __init__(
        self, course: Course, base: Mapping[str, bytes], kit: Mapping[str, bytes], held: Collection[str] = ()
    ) -> None:
        self._course, self._root, self._base, self._kit = course, course.root, base, kit
        self.writes: dict[str, bytes] = {}
        self.removals: list[str] = []
        self.next_base = dict(kit)
        self.news: list[str] = []
        self.conflicts: list[str] = []
        self.waiting: list[str] = []  #: The held lessons that the kit has changed.
        by_lesson = defaultdict(list)
        # lesson.md comes last, so that a new lesson is not seen until it is whole.
        for name in sorted({*base, *kit}, key=lambda name: (name.endswith(f"/{LESSON_FILE}"), name)):
            parts = name.split("/")
            by_lesson["/".join(parts[:2]) if parts[0] == "solutions" and parts[2:] else ""].append(name)
        for folder, names in sorted(by_lesson.items()):
            if folder and not self._follows_kit(folder, names):
                continue
            if (lesson := folder.removeprefix("solutions/")) in held:
                self._hold(lesson, names)
                continue
            for name in names:
                self._file(name)

    def _hold(self, lesson: str, names: list[str]) -> None:
        if any(not _is_same(self._base.get(name), self._kit.get(name)) for name in names):
            self.waiting.append(lesson)
        for name in names:
            self._postpone(name)
            if (yours := self._read(name)) is not None and (unsettled := self._unsettled(name, yours)):
                self.conflicts.append(unsettled)

    def _follows_kit(self, folder: str, names: list[str]) -> bool:
        lesson = f"{folder}/{LESSON_FILE}"
        yours = self._read(lesson)
        if lesson in self._base and yours is None:
            return False  # Deleted, so it gets none of the kit's new files either.
        if lesson in self._base and lesson not in self._kit:
            # It may have been taught and graded this term.
            self.news.append(f"Kept {folder}, which the kit no longer has. Delete it if you don't teach it.")
            return False
        is_taken = any((self._root / folder).glob("*.ipynb")) if yours is None else True
        if lesson not in self._base and is_taken and not _is_same(yours, self._kit.get(lesson)):
            self.conflicts.append(
                f"{folder}: the kit's new lesson has the name of yours. Rename yours, and upgrade again."
            )
        elif lesson not in self._base and yours is None and (clash := self._clash(folder)):
            self.news.append(f"Left out the kit's new lesson {folder}, since {clash}. Change that to get it.")
        else:
            return True
        for name in names:
            self._postpone(name)
        return False

    def _clash(self, folder: str) -> str:
        """Says what a new lesson shares with one of the course's own. Together they could not be built."""
        ids = ids_in(self._kit.get(f"{folder}/{LESSON_FILE}", b"").decode())
        for own in self._course.lessons():
            if package_name(own) == package_name(folder.removeprefix("solutions/")):
                return f"your {own} has the same name in Python"
            if shared := set(ids).intersection(self._course.ids(own)):
                return f"your {own} has the id {min(shared)!r} too"
        return ""

    def _file(self, name: str) -> None:
        old, yours, new = self._base.get(name), self._read(name), self._kit.get(name)
        if yours is not None and (unsettled := self._unsettled(name, yours)):
            self.conflicts.append(unsettled)
            self._postpone(name)
        elif _is_same(old, new) or _is_same(yours, new):
            return
        elif new is None:
            self._remove(name, is_edited=not _is_same(old, yours))
        elif yours is not None:
            self._merge(name, old, yours, new)
        elif old is None:
            self.writes[name] = new
            self.news.append(f"Added {name}")
        else:
            self.news.append(f"Left out {name}, which you deleted and the kit has changed.")

    def _remove(self, name: str, is_edited: bool) -> None:
        if is_edited:
            self.conflicts.append(
                f"{name}: the kit no longer has this file, and you edited it. Move the edits to where they "
                "now belong and delete it, or keep it as your own."
            )
        else:
            self.removals.append(name)
            self.news.append(f"Removed {name}")

    def _merge(self, name: str, old: bytes | None, yours: bytes, new: bytes) -> None:
        merged, is_edited = _merge_text(old or b"", yours, new), not _is_same(old, yours)
        if merged is None and is_edited:
            self.writes[name + BESIDE] = new
            self.conflicts.append(_side_by_side(name))
            return
        self.writes[name] = merged = new if merged is None else merged
        if marked := _marked(name, merged):
            self.conflicts.append(marked)
        else:
            self.news.append(f"Merged {name} with your edits" if is_edited else f"Updated {name}")

    def _unsettled(self, name: str, yours: bytes) -> str:
        """Describes an earlier conflict in this file, which another merge would bury."""
        return _side_by_side(name) if (self._root / (name + BESIDE)).exists() else _marked(name, yours)

    def _postpone(self, name: str) -> None:
        self.next_base.pop(name, None)
        if name in self._base:
            self.next_base[name] = self._base[name]

    def _read(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError:
            return None


def _marked(name: str, data: bytes) -> str:
    line = sync.conflict_line(data)
    return f"{name}, line {line}: you and the kit changed the same lines." if line else ""


def _side_by_side(name: str) -> str:
    return (
        f"{name}: you and the kit both changed it, and it is not UTF-8 text. The kit's is beside it as "
        f"{name}{BESIDE}. Delete that to keep yours, or move it over yours."
    )
