"""Keeps nbgrader's folders and the facts in step: it lays the folders, and notices changes in submitted/.

A journal notes what was laid and what is about to be, so that unfinished work is not taken for a person's.
"""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from nbgrader.coursedir import CourseDirectory
from nbgrader.utils import rmtree

from autograder import encoding, store
from autograder.course import Course
from autograder.gradebook import receiving
from autograder.gradebook.facts import AssignmentFacts, Facts
from autograder.gradebook.plan import TermPlan
from autograder.gradebook.which import TimedAttempt
from autograder.intake.collecting import Upload
from autograder.intake.identity import Identity
from autograder.intake.layouts import Stamp
from autograder.store import TIMESTAMP, FolderStore
from autograder.terminal import some
from course_utils.archives import printable
from course_utils.files import write_whole
from course_utils.grading.jobs import digest

EARLIER = ".earlier"


@dataclass(frozen=True)
class Laid:
    """What one folder holds: the digest of its files, and its time."""

    files: str
    text: str = ""  #: The text of timestamp.txt.
    time: datetime | None = None
    upload: str = ""
    listing: str = ""  #: From `listing_of`.

    @classmethod
    def of(cls, attempt: TimedAttempt) -> "Laid":
        text = f"{attempt.time:%Y-%m-%d %H:%M:%S.%f} UTC" if attempt.time else ""
        return cls(attempt.upload.now, text, attempt.time, attempt.id)


@dataclass
class Journal:
    """What was laid, by `step/assignment/student`. An earlier attempt has its digest in place of the step."""

    laid: dict[str, Laid] = field(default_factory=dict)
    moving: dict[str, Laid | None] = field(default_factory=dict)
    has_record: bool = False  #: Whether the gradebook has held facts, so that to find none is a loss.

    def copy(self) -> "Journal":
        return replace(self, laid={**self.laid}, moving={**self.moving})


class Folders:
    def __init__(self, course: Course, settings: CourseDirectory, marked: FolderStore, mode: int) -> None:
        self.course, self.settings, self._mode = course, settings, mode
        self._attempts, self._marked = FolderStore.of_attempts(course), marked
        self._path = course.state / "results" / "folders.json"
        self.read()

    def read(self) -> None:
        self._saved = store.load(self._path, Journal)
        self.journal = (self._saved or Journal()).copy()
        self.unkept: list[Path] = []
        self.missed: list[str] = []

    def path(self, step: str, student: str, assignment: str) -> Path:
        """Gives a student's folder for a `step`, which is `submitted`, `autograded` or `feedback`."""
        top = getattr(self.settings, f"{step}_directory")
        return Path(self.settings.format_path(top, student, assignment))

    def students_in(self, step: str, assignment: str) -> set[str]:
        before, _, after = str(self.path(step, "\0", assignment)).partition("\0")
        paths = glob.glob(f"{glob.escape(before)}*{glob.escape(after)}")
        return {path[len(before) : len(path) - len(after)] for path in paths if Path(path).is_dir()}

    def keep(self) -> None:
        """Keeps the files that `notice` found, which must come before the facts name them."""
        while self.unkept:
            self._attempts.put(self.unkept.pop())

    def lay(self, facts: Facts, plan: TermPlan) -> list[str]:
        """Makes the folders follow the facts, and gives the lines that the instructor should read."""
        journal, wanted, lost = self.journal, dict(_wanted(facts, plan)), []
        placed = {(key.split("/")[1], laid.files) for key, laid in wanted.items() if "autograded/" not in key}
        # An attempt that the facts no longer name, as after `restore`, stays where a person can find it.
        for key, laid in (*journal.laid.items(), *journal.moving.items()):
            step, assignment, student = key.split("/", 2)
            if laid and step != "autograded" and (assignment, laid.files) not in placed:
                wanted[f"{laid.files}/{assignment}/{student}"] = replace(laid, upload="")
        keys = sorted({*wanted, *journal.laid, *journal.moving}, key=lambda key: (key in wanted, key))
        changes = {key: wanted.get(key) for key in keys if not self._is_right(key, wanted.get(key))}
        journal.moving, journal.has_record = changes, True
        self.save()
        for key, laid in changes.items():
            try:
                self._change(key, laid)
            except store.Lost as error:
                if key.startswith("submitted/"):
                    lost.append(f"{self.folder_of(key)} can't be laid, as {error.message} Collect it again.")
        for key in wanted.keys() & journal.laid.keys():
            journal.laid[key] = replace(journal.laid[key], upload=wanted[key].upload)
        journal.moving = {}
        self.save()
        if self.missed:
            lost.append(
                f"Work with a score was gone from submitted/, and is back: {some(self.missed)}. To be rid "
                "of a student, run `nbgrader db student remove ID` before you delete their folder."
            )
        return lost

    def save(self) -> None:
        if self.journal != self._saved:
            store.save(self._path, self.journal)
            self._saved = self.journal.copy()

    def folder_of(self, key: str) -> Path:
        step, assignment, student = key.split("/", 2)
        if step in ("submitted", "autograded"):
            return self.path(step, student, assignment)
        return self.path("submitted", student, EARLIER) / assignment / step

    def _is_right(self, key: str, wanted: Laid | None) -> bool:
        laid = self.journal.laid.get(key)
        if not laid or not wanted or key in self.journal.moving:
            return False
        # `notice` has already looked for the folders in submitted/.
        is_whole = key.startswith("submitted/") or self.folder_of(key).is_dir()
        return is_whole and (laid.files, laid.time) == (wanted.files, wanted.time)

    def _change(self, key: str, wanted: Laid | None) -> None:
        """A folder changes by renaming, so a kill leaves the old one, none or the new one."""
        folder, (step, assignment, student) = self.folder_of(key), key.split("/", 2)
        is_marked, mode = step == "autograded", self._mode if step == "autograded" else None
        new, old = (folder.with_name(f".{folder.name}.{age}~") for age in ("new", "old"))
        for leftover in (new, old):
            _remove(leftover)
        found = store.digest(folder) if folder.is_dir() else ""
        if not wanted or found != wanted.files:
            if wanted:
                new.mkdir(parents=True)
                (self._marked if is_marked else self._attempts).unpack(wanted.files, new)
                for path in store.files_in(new) if mode else ():
                    path.chmod(self._mode)
                _write_time(new, wanted.text, mode)
            if is_marked:
                _remove(feedback := self.path("feedback", student, assignment))
                _tidy([feedback.parent])
            elif found:
                self._attempts.put(folder)
            if found:
                folder.rename(old)
            if wanted:
                new.rename(folder)
            _remove(old)
        elif stamp_in(folder) != wanted.text and Stamp.read(stamp_in(folder), UTC).time != wanted.time:
            _write_time(folder, wanted.text, mode)
        if wanted:
            self.journal.laid[key] = replace(wanted, text=stamp_in(folder), listing=listing_of(folder))
            return
        self.journal.laid.pop(key, None)
        _tidy(folder.parents[: 1 if step in ("submitted", "autograded") else 3])


def _wanted(facts: Facts, plan: TermPlan) -> Iterator[tuple[str, Laid]]:
    for assignment, work in facts.assignments.items():
        for student, own in plan.of(assignment).rows.items():
            where, counted = f"{assignment}/{student}", Laid.of(own.counted)
            for attempt in own.attempts:
                for files in {attempt.upload.files, attempt.upload.now} - {"", counted.files}:
                    yield f"{files}/{where}", replace(Laid.of(attempt), files=files)
            if counted.files:
                yield f"submitted/{where}", counted
            if (grading := work.gradings.get(student)) and grading.marked:
                yield f"autograded/{where}", replace(counted, files=grading.marked)


def stamp_in(folder: Path) -> str:
    if not (path := folder / TIMESTAMP).is_file() or path.is_symlink():
        return ""
    with path.open("rb") as file:
        return printable(encoding.decode(file.read(400), "replace")).strip()[:100]


def _remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        rmtree(str(folder))


def _tidy(folders: Iterable[Path]) -> None:
    """Removes those of the folders that are empty."""
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def listing_of(folder: Path) -> str:
    """Gives a digest of the files' names, sizes and times, which shows a change without reading them."""
    paths = (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)
    stats = ((path.removeprefix(str(folder)), os.lstat(path)) for path in paths)
    return digest(sorted((name, stat.st_size, stat.st_mtime_ns, stat.st_ino) for name, stat in stats))[:16]


def _write_time(folder: Path, text: str, mode: int | None) -> None:
    if text:
        # The draft lies outside the folder, where one that a kill leaves is not taken for the student's.
        draft = folder.with_name(f".{folder.name}.time~")
        write_whole(folder / TIMESTAMP, text.encode(), mode or None, draft)
    else:
        (folder / TIMESTAMP).unlink(missing_ok=True)


def notice(disk: Folders, facts: Facts, assignment: str, scored: set[str], plan: TermPlan | None) -> None:
    """Adds to the facts what has changed in submitted/. `plan` stands in for a journal that is lost."""
    prefix, journal, work = f"submitted/{assignment}/", disk.journal, facts.of(assignment)
    known = {key.removeprefix(prefix) for key in (*journal.laid, *journal.moving) if key.startswith(prefix)}
    there, order = disk.students_in("submitted", assignment), work.downloads + 1
    for student in sorted((there | known) - {*disk.settings.student_id_exclude.split(",")}):
        key, folder = prefix + student, disk.path("submitted", student, assignment)
        old, new = journal.laid.get(key), journal.moving.get(key)
        if student not in there:
            # Work that has a score is laid again. Deleting any other is the end of it.
            if key not in journal.moving and student not in scored:
                _forget(disk, work, f"/{assignment}/{student}")
            elif key not in journal.moving:
                disk.missed.append(f"{student} ({assignment})")
            journal.laid.pop(key, None)
            continue
        listing = listing_of(folder)
        if old and old.listing == listing:
            continue
        if not old and plan and (own := plan.of(assignment).rows.get(student)):
            old = Laid.of(own.counted)
        text, files = stamp_in(folder), store.digest(folder)
        ours = [laid for laid in (new, old) if laid]
        same = next((laid for laid in ours if laid.files == files), None)
        timed = next((laid for laid in ours if laid.text == text), None)
        stamp = Stamp(text, timed.time) if timed else Stamp.read(text, UTC)
        upload = (same or next(iter(ours), Laid(""))).upload
        is_timed = bool(timed or (plan and same and same.time == stamp.time))
        if not (same and is_timed):
            disk.unkept.append(folder)
            found = Upload(Identity("folder", printable(student)), files, stamp, order=order)
            if not any(".ipynb" in path.name.lower() for path in store.files_in(folder)):
                found.lacks = f"holds no notebook of {assignment}"
            upload = _take(facts, work, student, upload, found, not same, not is_timed)
        journal.laid[key] = Laid(files, text, stamp.time, upload, listing)


def _forget(disk: Folders, work: AssignmentFacts, ending: str) -> None:
    """Leaves out each of a student's uploads whose folder is gone."""
    laid = disk.journal.laid
    for key in [key for key in laid if key.endswith(ending) and not key.startswith("autograded/")]:
        if not disk.folder_of(key).is_dir() and (upload := work.uploads.get(laid.pop(key).upload)):
            upload.deleted, upload.mended = True, "" if upload.files else upload.mended


def _take(
    facts: Facts, work: AssignmentFacts, student: str, key: str, found: Upload, files: bool, time: bool
) -> str:
    """Enters a changed folder, and gives its upload's id. `files` and `time` say what has changed."""
    old = work.uploads.get(key)
    if old and not (files and time and found.stamp.text):
        old.mended = found.files if files else old.mended
        # `nbgrader collect --update` brings the platform's time back, which must not undo a decision.
        if time and found.stamp.time and found.stamp.time == old.stamp.time:
            old.redated = None
        elif time:
            old.redated = found.stamp
            work.decided(student).times.pop(key, None)
        return key
    # New files with a new time are a new attempt, as `nbgrader collect --update` leaves one.
    found.sender, found.lists = f"login/{found.who.name}", len(facts.roster.groups)
    if old:
        found.who, found.sender = replace(old.who, late=False), old.sender
    facts.roster.made_up.setdefault(found.sender, found.who.name)
    if (new := receiving.enter(work.uploads, found)) != key and old:
        old.replaced, work.uploads[new].replaced = not found.lacks, False
        if key in work.inherited:
            work.inherited[new] = work.inherited[key]
    return new
