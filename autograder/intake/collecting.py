"""Keeps the files of each upload in a download, and says what the download tells of it."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from autograder.course import Course, CourseError
from autograder.intake import layouts, unpack
from autograder.intake.identity import Identity
from autograder.intake.layouts import Delivery, Download, Stamp
from autograder.store import FolderStore, scratch
from autograder.terminal import some
from course_utils.archives import MB, FileEntry, Unreadable, listing

MAX_CLASS = 20 * 1024 * MB
#: The ratio counts only for a class's zip that unpacks to more than this.
CLASS_RATIO_FROM = 1024 * MB

#: Given a folder, the assignment that its work is of: "" for none of the course's, None if that can't be
#: told.
Recogniser = Callable[[Path], str | None]


@dataclass
class Upload:
    """Files that somebody handed in at one time."""

    who: Identity
    files: str  #: Their digest as they came. Empty if they were changed or gone before the record kept them.
    stamp: Stamp = Stamp()
    serial: int = 0  #: Canvas gives no time, but numbers its uploads in order.
    lacks: str = ""  #: Why it is no attempt at this assignment, as the rest of a sentence.
    problem: str = ""  #: Why there is nothing to grade.
    note: str = ""
    # The record fills in the rest.
    sender: str = ""  #: `Identity.key`.
    order: int = 0  #: The number of the download that brought it.
    lists: int = 0  #: How many class lists had been taken in by then.
    collected: datetime = field(default_factory=lambda: datetime.now(UTC))
    mended: str = ""  #: The digest of the files as the instructor has changed them.
    redated: Stamp | None = None  #: What the instructor has made of timestamp.txt.
    replaced: bool = False  #: The instructor put other work in its place.
    deleted: bool = False  #: The instructor deleted its folder.

    @property
    def now(self) -> str:
        """The digest of the files that are graded."""
        return self.mended or self.files


@dataclass
class Collected:
    uploads: list[Upload] = field(default_factory=list)
    strays: dict[str, str] = field(default_factory=dict)  #: Why a file was given to no student, by its name.
    notes: list[str] = field(default_factory=list)


def collect(
    source: Path, course: Course, submitted: Path, assignment: str, recognise: Recogniser, has_work: bool
) -> Collected:
    """Reads a folder, a platform's zip or an exchange. `has_work` says whether any was collected before."""
    source, submitted = Path(source).resolve(), submitted.resolve()
    if not source.exists():
        raise CourseError(f"There is no file or folder {source}.")
    if source in submitted.parents:
        raise CourseError(f"{source} holds the course itself. Name the zip or the folder of submissions.")
    others = {path.name for path in course.solutions.glob("*") if path.is_dir()} - {assignment}
    collector = _Collector(source, course, assignment, recognise)
    try:
        with listing(source) as entries:
            if source == submitted:
                return collector.take(_loose(entries, assignment))
            download = layouts.sort_out(entries, assignment, others, zipped=source.is_file())
            collector.check(download, has_work)
            return collector.take(download)
    except Unreadable as error:
        raise CourseError(f"{source} {error}.") from None


def _loose(entries: list[FileEntry], assignment: str) -> Download:
    """Finds the files that lie directly in a student's folder in submitted/. The record watches the rest."""
    files = [entry for entry in entries if len(entry.parts) == 2 and entry.open]
    working = {entry.parts[0] for entry in files if entry.is_work}
    return layouts.folders([entry for entry in files if entry.parts[0] in working], assignment, ())


class _Collector:
    def __init__(self, source: Path, course: Course, assignment: str, recognise: Recogniser) -> None:
        self.source, self.course, self.assignment, self.recognise = source, course, assignment, recognise
        self.room = MAX_CLASS
        if source.is_file():
            self.room = min(self.room, max(CLASS_RATIO_FROM, unpack.MAX_RATIO * source.stat().st_size))

    def check(self, download: Download, has_work: bool) -> None:
        if not download.attempts:
            found = some([entry.name for entry in download.strays], most=3)
            raise CourseError(
                f"{self.source} holds no submission of {self.assignment}{found and f' (only {found})'}. "
                "Give a download from Canvas, Moodle, Blackboard, Brightspace or Gradescope, an "
                "exchange, or a folder that has a folder for each student."
            )
        # Files past a student's own limits don't count: they cost that student alone.
        sizes = (
            max(sum(entry.size for entry in a.files if not unpack.own_fault(entry)) for a in attempts)
            for attempts in _by_sender(download)
        )
        self._check_room(sum(min(size, unpack.MAX_STUDENT) for size in sizes))
        self._check_assignment(download, has_work)

    def take(self, download: Download) -> Collected:
        found = Collected()
        for attempts in _by_sender(download):
            name, earlier = attempts[0].who.printable().name, 0
            for attempt in attempts:
                if earlier > unpack.MAX_STUDENT:
                    found.notes.append(f"{name}: the oldest attempts are too large to copy; keep the source.")
                    break
                upload, size = self._keep(attempt)
                if attempt is attempts[0]:
                    self._check_room(size)  # Students' own zips show their size only now.
                    self.room -= size
                else:
                    earlier += size
                found.uploads.append(upload)
                if attempt.folder and (account := self._impostor(attempt)):
                    found.notes.append(f"{name}: this was put in the exchange by the account {account}.")
        found.strays = {
            entry.name: f"This file {entry.fault or 'belongs to no student; put it in the folder of one'}."
            for entry in download.strays
            if entry.is_work or entry.fault
        }
        if rest := [entry.name for entry in download.strays if entry.name not in found.strays]:
            found.notes.append(f"Passed over, as no student's: {some(rest)}.")
        return found

    def _check_assignment(self, download: Download, has_work: bool) -> None:
        """Refuses another week's download, which would be taken for the whole class's work."""
        senders, found, size, essays = _by_sender(download), Counter[str | None](), 0, 0
        for attempts in senders:
            works = ([entry for entry in attempt.files if entry.is_work] for attempt in attempts)
            if files := next(filter(None, works), []):
                with scratch(self.course) as folder:
                    (unpacker := unpack.Unpacker(folder)).write(files)
                    found[self.recognise(folder)] += 1
                self._check_room(size := size + unpacker.size)
            elif has_work and any(entry.open for attempt in attempts for entry in attempt.files):
                essays += 1
            if found[self.assignment] >= len(senders) / 2:
                return
        ours = found.pop(self.assignment, 0)
        del found[None]
        if essays and not ours:  # With no notebook at all it is something else.
            found[""] += essays
        # A lone stranger is one student's slip.
        if found.total() > ours and found != {"": 1}:
            other = found.most_common(1)[0][0]
            hint = f" To grade them, run `loopcraft grade {other} {self.source.name}`." if other else ""
            raise CourseError(
                f"{self.source} is mostly of another assignment: {found.total()} of its {len(senders)} "
                f"submissions are not of {self.assignment}, but of {other or 'no lesson of this course'}. "
                f"Nothing was changed.{hint}"
            )

    def _check_room(self, size: int) -> None:
        if size > self.room:
            raise Unreadable(
                f"unpacks to more than the limit ({MAX_CLASS // MB // 1024} GB, and {unpack.MAX_RATIO} times "
                "a zip's own size). Split it, or take the largest submissions out"
            )

    def _keep(self, attempt: Delivery) -> tuple[Upload, int]:
        with scratch(self.course) as folder:
            (staged := unpack.Unpacker(folder)).write(attempt.files)
            files, of = FolderStore.of_attempts(self.course).put(folder), self.recognise(folder)
        upload = Upload(attempt.who.printable(), files, attempt.stamp, attempt.serial)
        if of:
            upload.lacks = "" if of == self.assignment else f"holds the notebook of {of}"
        elif of == "" or not (staged.has_notebook or staged.refused):
            upload.lacks = f"holds no notebook of {self.assignment}"
        if refused := some(staged.refused, "; ", most=3):
            if staged.has_notebook:
                upload.note = f"left out: {refused}."
            else:
                upload.problem = f"No notebook could be taken: {refused}."
        elif not any(entry.open for entry in attempt.files):
            upload.problem = "No file was handed in."
        return upload, staged.size

    def _impostor(self, attempt: Delivery) -> str:
        """Names the account that made this folder, if it is not the sender's. An exchange takes any name."""
        with contextlib.suppress(KeyError, NotImplementedError, AttributeError, OSError):
            folder = self.source.joinpath(*attempt.folder)
            if folder.stat().st_uid != os.getuid() and folder.owner() != attempt.who.name:
                return folder.owner()
        return ""


def _by_sender(download: Download) -> list[list[Delivery]]:
    """Gives each sender's attempts, the latest first."""
    senders = defaultdict(list)
    for attempt in download.attempts:
        senders[attempt.who.key("", with_name=True)].append(attempt)

    def age(attempt: Delivery) -> tuple[float, bool, int]:
        return attempt.stamp.time.timestamp() if attempt.stamp.time else 0, attempt.who.late, attempt.serial

    return [sorted(attempts, key=age, reverse=True) for attempts in senders.values()]
