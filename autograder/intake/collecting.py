"""Puts each student's latest attempt in place, and keeps the one that it replaces."""

import contextlib
import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from autograder.course import Course, CourseError
from autograder.intake import attempts as places
from autograder.intake import layouts, unpack
from autograder.intake.entries import MB, Entry, Unreadable, listing
from autograder.intake.identity import Identity, Kind, assign_ids
from autograder.intake.layouts import Attempt, Download
from autograder.intake.ledger import Ledger, Record, Roster, digest, load, save
from autograder.intake.people import Person

MAX_CLASS = 20 * 1024 * MB
#: The ratio counts only for a class's zip that unpacks to more than this.
CLASS_RATIO_FROM = 1024 * MB

#: Given a folder, the assignment that its work is of: "" for none of the course's, None if that can't be
#: told.
Recogniser = Callable[[Path], str | None]


@dataclass
class Intake:
    kind: Kind = "folder"
    #: The ids of this source's students, in order. Each has a folder, though it may hold no notebook.
    students: list[str] = field(default_factory=list)
    #: Why a student has nothing to grade, by id; why a file was given to no student, by its name.
    problems: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    identities: dict[str, Identity] = field(default_factory=dict)


def collect(source: Path, course: Course, assignment: str, recognise: Recogniser | None = None) -> Intake:
    """Copy a folder, a platform's zip or an exchange to submitted/. The source is never changed."""
    source = Path(source).resolve()
    submitted = course.submitted.resolve()
    if not source.exists():
        raise CourseError(f"There is no file or folder {source}.")
    if source in submitted.parents:
        raise CourseError(f"{source} holds the course itself. Name the zip or the folder of submissions.")
    try:
        course.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(course.state / "intake.lock"):
            collector = _Collector(course, assignment, recognise or _unknown)
            return collector.in_place() if source == submitted else collector.copy(source)
    except Unreadable as error:
        raise CourseError(f"{source} {error}.") from None
    except OSError as error:
        raise CourseError(f"Can't collect into {submitted}: {error}. Mend that and run again.") from None


def _unknown(_folder: Path) -> None:
    return None


def recall(course: Course, assignment: str) -> Intake:
    """What all runs of `collect` so far have found, less the problems that have since been mended."""
    ledger = load(Ledger, Ledger.path(course, assignment))
    intake = Intake(problems=dict(ledger.strays))
    for student, record in sorted(ledger.students.items()):
        folder = places.folder(course, student, assignment)
        intake.identities[student] = record.who
        if not folder.is_dir():
            continue
        intake.kind = record.who.kind
        intake.students.append(student)
        if record.doubt:
            intake.problems[student] = record.doubt
        elif record.problem and digest(folder) == record.digest:
            intake.problems[student] = record.problem
        if record.note:
            intake.notes.append(f"{student}: {record.note}")
    whos = [intake.identities[student] for student in intake.students]
    if late := [student for student, who in zip(intake.students, whos, strict=True) if who.late]:
        intake.notes.append(f"Canvas marks as late, with no time, so no penalty is taken here: {some(late)}.")
    for kind in sorted({who.kind for who in whos} & {"blackboard", "brightspace"}):
        intake.notes.append(f"{kind.title()}'s times have no zone; they were read in this computer's.")
    return intake


def some(names: list[str], separator: str = ", ", most: int = 8) -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


class _Collector:
    def __init__(self, course: Course, assignment: str, recognise: Recogniser) -> None:
        self.course = course
        self.recognise = recognise
        self.assignment = assignment
        self.submitted = course.submitted
        self.ledger = load(Ledger, Ledger.path(course, assignment))
        self.notes: list[str] = []
        self.room = MAX_CLASS

    def copy(self, source: Path) -> Intake:
        others = {path.name for path in self.course.solutions.glob("*") if path.is_dir()} - {self.assignment}
        with listing(source) as entries:
            download = layouts.sort_out(entries, self.assignment, others, zipped=source.is_file())
            if not download.attempts:
                found = some([entry.name for entry in download.strays], most=3)
                raise CourseError(
                    f"{source} holds no submission of {self.assignment}{found and f' (only {found})'}. "
                    "Give a download from Canvas, Moodle, Blackboard, Brightspace or Gradescope, an "
                    "exchange, or a folder that has a folder for each student."
                )
            self._check_size(source, download)
            self._check_assignment(source, download)
            students = self._by_student(download.attempts)
            for student, attempts in students.items():
                *earlier, latest = sorted(attempts, key=_order)
                self._keep_earlier(student, earlier)
                self._install(student, latest)
                if latest.folder and source.is_dir():
                    self._check_owner(student, latest.who.name, source.joinpath(*latest.folder))
        self._note_strays(download.strays)
        return self._finish(download.kind, sorted(students))

    def in_place(self) -> Intake:
        """Folders keep their names. Files that lie directly in one are a submission, if it has no other."""
        students = []
        for home in sorted(self.submitted.glob("*")):
            if home.name.startswith(".") or not home.is_dir():
                continue
            record = self.ledger.students.get(home.name)
            present = (home / self.assignment).is_dir()
            loose = any(path.suffix.lower() in (".ipynb", ".zip") for path in home.iterdir())
            if loose and (not present or (record and record.who.name == home.name)):
                with listing(home) as entries:
                    files = [e.at(home.name, *e.parts) for e in entries if not e.parts[1:] and e.open]
                    for attempt in layouts.folders(files, self.assignment, ()).attempts:
                        self._install(home.name, attempt)
            if (home / self.assignment).is_dir():
                students.append(home.name)
        self.ledger.strays = {}
        return self._finish("folder", students)

    def _finish(self, kind: Kind, students: list[str]) -> Intake:
        save(self.ledger, Ledger.path(self.course, self.assignment))
        known = recall(self.course, self.assignment)
        wanted = {*students, *self.ledger.strays}
        problems = {name: cause for name, cause in known.problems.items() if name in wanted}
        return Intake(kind, students, problems, self.notes + known.notes, known.identities)

    def _check_size(self, source: Path, download: Download) -> None:
        """Files past a student's own limits don't count: they cost that student alone."""
        if source.is_file():
            self.room = min(self.room, max(CLASS_RATIO_FROM, unpack.MAX_RATIO * source.stat().st_size))
        sizes: dict[tuple[str, str], list[int]] = defaultdict(list)
        for attempt in download.attempts:
            size = sum(entry.size for entry in attempt.files if not unpack.own_fault(entry))
            sizes[attempt.who.name, attempt.who.number].append(min(size, unpack.MAX_STUDENT))
        self._check_room(sum(map(max, sizes.values())))

    def _check_assignment(self, source: Path, download: Download) -> None:
        """The wrong week's download would replace the whole class's work."""
        latest = {(a.who.name, a.who.number): a for a in sorted(download.attempts, key=_order)}
        found, size = Counter[str | None](), 0
        for attempt in latest.values():
            with tempfile.TemporaryDirectory(dir=self.course.state) as folder:
                unpacker = unpack.Unpacker(Path(folder))
                unpacker.write(replace(attempt, files=[entry for entry in attempt.files if entry.is_work]))
                # With no notebook at all it is something else, such as an essay, if it would replace any.
                is_other = self.ledger.students and not any(entry.is_work for entry in attempt.files)
                found[
                    "" if is_other and self.recognise is not _unknown else self.recognise(unpacker.folder)
                ] += 1
            self._check_room(size := size + unpacker.size)
            if found[self.assignment] >= len(latest) / 2:
                return
        ours = found.pop(self.assignment, 0)
        del found[None]
        # A lone stranger is one student's slip, and is flagged like any other.
        if found.total() > ours and found != {"": 1}:
            other = found.most_common(1)[0][0]
            hint = f" To grade them, run `loopcraft grade {other} {source.name}`." if other else ""
            raise CourseError(
                f"{source} is mostly of another assignment: {found.total()} of its {len(latest)} "
                f"submissions are not of {self.assignment}, but of {other or 'no lesson of this course'}. "
                f"Nothing was changed.{hint}"
            )

    def _check_room(self, size: int) -> None:
        if size > self.room:
            raise Unreadable(
                f"unpacks to more than the limit ({MAX_CLASS // MB // 1024} GB, and {unpack.MAX_RATIO} times "
                "a zip's own size). Split it, or take the largest submissions out"
            )

    def _by_student(self, attempts: list[Attempt]) -> dict[str, list[Attempt]]:
        names = defaultdict(set)
        for attempt in attempts:
            names[attempt.who.key(self.assignment)].add(attempt.who.name)
        roster = load(Roster, Roster.path(self.course))
        groups = defaultdict(list)
        for attempt in attempts:
            # A Moodle group may have a participant's number.
            plain, named = (attempt.who.key(self.assignment, with_name) for with_name in (False, True))
            key = named if len(names[plain]) > 1 or named in roster.ids else plain
            groups[key.encode(errors="backslashreplace").decode()].append(attempt)
        whos = {key: group[0].who for key, group in groups.items()}
        # Anyone else who is new gets an id of their own here, and is joined to the roster afterwards.
        for key, who in whos.items():
            if key == f"login/{who.name}" and who.name in roster.people:
                roster.ids.setdefault(key, who.name)
        roster.ids = assign_ids(whos, roster.ids, roster.people)
        students: dict[str, list[Attempt]] = defaultdict(list)
        for key, group in groups.items():
            roster.people.setdefault(roster.ids[key], Person.of(whos[key].printable()))
            students[roster.ids[key]] += group
        save(roster, Roster.path(self.course))
        return students

    def _stage(self, student: str, attempt: Attempt) -> unpack.Unpacker:
        folder = places.incoming(self.course, student)
        folder.mkdir()
        unpacker = unpack.Unpacker(folder)
        unpacker.write(attempt)
        return unpacker

    def _install(self, student: str, attempt: Attempt) -> None:
        folder = self.submitted / student / self.assignment
        staged = self._stage(student, attempt)
        self._check_room(staged.size)  # Students' own zips show their size only now.
        self.room -= staged.size
        who = attempt.who.printable()
        new = Record(who=who, digest=digest(staged.folder), time=attempt.time, serial=attempt.serial)
        if refused := some(staged.refused, "; ", most=3):
            if staged.has_notebook:
                new.note = f"left out: {refused}."
            else:
                new.problem = f"No notebook could be taken: {refused}."
        elif not any(entry.open for entry in attempt.files):
            new.problem = "No file was handed in."
        old = self.ledger.students.get(student) if folder.is_dir() else None
        if old and self._outranks(old, folder, new, staged.folder):
            place = self._set_aside(student, staged.folder)
            self.notes.append(f"{student}: a later attempt is already collected; this one is in {place}.")
            return
        # The same attempt again leaves the folder alone, even where the instructor has mended it since.
        if (old and old.digest == new.digest) or (folder.is_dir() and digest(folder) == new.digest):
            shutil.rmtree(staged.folder)
        else:
            if kept := places.retire(self.course, student, self.assignment, old.digest if old else ""):
                self.notes.append(
                    f"{student}: a new attempt replaces the one that is now in {self._short(kept)}."
                )
            staged.folder.rename(folder)
        with contextlib.suppress(OSError):
            staged.folder.parent.rmdir()
        if old and old.digest == new.digest:
            new.who = replace(new.who, team=new.who.team or old.who.team)
        self.ledger.students[student] = new

    def _outranks(self, old: Record, held: Path, new: Record, staged: Path) -> bool:
        # The same upload, read in another time zone, is no earlier attempt.
        if not new.is_older_than(old) or (new.who.prefix and new.who.prefix == old.who.prefix):
            return False
        # However late it came, what is not this assignment's notebook keeps out none that is.
        return self.recognise(held) == self.assignment or self.recognise(staged) != self.assignment

    def _keep_earlier(self, student: str, attempts: list[Attempt]) -> None:
        size = 0
        for attempt in reversed(attempts):
            if size > unpack.MAX_STUDENT:
                self.notes.append(f"{student}: the oldest attempts are too large to copy; keep the source.")
                return
            staged = self._stage(student, attempt)
            size += staged.size
            self._set_aside(student, staged.folder)

    def _set_aside(self, student: str, folder: Path) -> str:
        return self._short(places.set_aside(self.course, student, self.assignment, folder))

    def _short(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.course.root)).as_posix()

    def _check_owner(self, student: str, login: str, folder: Path) -> None:
        """Anyone can submit to an exchange under any name."""
        with contextlib.suppress(KeyError, NotImplementedError, AttributeError, OSError):
            if folder.stat().st_uid != os.getuid() and (owner := folder.owner()) != login:
                self.notes.append(f"{student}: this was put in the exchange by the account {owner}.")

    def _note_strays(self, strays: list[Entry]) -> None:
        self.ledger.strays = {
            entry.name: f"This file {entry.fault or 'belongs to no student; put it in the folder of one'}."
            for entry in strays
            if entry.is_work or entry.fault
        }
        if rest := [entry.name for entry in strays if entry.name not in self.ledger.strays]:
            self.notes.append(f"Passed over, as no student's: {some(rest)}.")


def _order(attempt: Attempt) -> tuple[float, bool, int]:
    return attempt.time.timestamp() if attempt.time else 0, attempt.who.late, attempt.serial
