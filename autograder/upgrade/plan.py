"""Decides what becomes of each file, from the course's copy, the kit's, and the base. Writes nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from autograder.build import conflicts
from autograder.course import LESSON_FILE, Course
from autograder.upgrade.base import BESIDE
from autograder.upgrade.merging import is_same, merge


class Plan:
    """The lessons in `held` stay as they are."""

    def __init__(
        self, course: Course, base: Mapping[str, bytes], kit: Mapping[str, bytes], held: Collection[str] = ()
    ) -> None:
        self._root, self._base, self._kit = course.root, base, kit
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
        if any(not is_same(self._base.get(name), self._kit.get(name)) for name in names):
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
        if lesson not in self._base and is_taken and not is_same(yours, self._kit.get(lesson)):
            self.conflicts.append(
                f"{folder}: the kit's new lesson has the name of yours. Rename yours, and upgrade again."
            )
            for name in names:
                self._postpone(name)
            return False
        return True

    def _file(self, name: str) -> None:
        old, yours, new = self._base.get(name), self._read(name), self._kit.get(name)
        if yours is not None and (unsettled := self._unsettled(name, yours)):
            self.conflicts.append(unsettled)
            self._postpone(name)
        elif is_same(old, new) or is_same(yours, new):
            return
        elif new is None:
            self._remove(name, is_edited=not is_same(old, yours))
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
        merged, is_edited = merge(old or b"", yours, new), not is_same(old, yours)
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
        """An earlier conflict, which another merge would bury."""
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
    line = conflicts.first_line(data)
    return f"{name}, line {line}: you and the kit changed the same lines." if line else ""


def _side_by_side(name: str) -> str:
    return (
        f"{name}: you and the kit both changed it, and it is not UTF-8 text. The kit's is beside it as "
        f"{name}{BESIDE}. Delete that to keep yours, or move it over yours."
    )
