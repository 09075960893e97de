"""Makes the facts of a record of format 1 or 2, which lay in JSON files and in the folders themselves."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from nbgrader.api import Base
from nbgrader.coursedir import CourseDirectory
from sqlalchemy import Connection, make_url, select

from autograder import store
from autograder.build import release
from autograder.course import Course
from autograder.gradebook import receiving
from autograder.gradebook.database import LostGradebook
from autograder.gradebook.facts import Facts, GradingRecord, StoredCell
from autograder.gradebook.folders import EARLIER, Folders, Laid, stamp_in
from autograder.gradebook.history import History
from autograder.gradebook.results import Result
from autograder.intake.collecting import Upload
from autograder.intake.identity import Identity, made_up_id
from autograder.intake.layouts import Stamp
from autograder.people.person import Participant, Person, Sighting, plain
from autograder.store import TIMESTAMP, FolderStore
from course_utils.archives import printable

T = TypeVar("T")


@dataclass
class _Collected:
    who: Identity
    digest: str = ""  #: The digest of the attempt as it came, with its timestamp.txt.
    time: datetime | None = None
    serial: int = 0
    problem: str = ""
    note: str = ""
    doubt: str = ""
    draft: bool = False


@dataclass
class _Ledger:
    students: dict[str, _Collected] = field(default_factory=dict)
    strays: dict[str, str] = field(default_factory=dict)


class _Person(Person):
    entered: bool = False


@dataclass
class _Roster:
    ids: dict[str, str] = field(default_factory=dict)
    people: dict[str, _Person] = field(default_factory=dict)


@dataclass
class _Graded:
    result: Result
    work: str = ""
    files: dict[str, str] | None = None
    outdated: dict[str, float] | None = None


@dataclass(frozen=True)
class _Folder:
    files: str
    whole: str  #: The digest with timestamp.txt, which is how the older record knew it.
    text: str  #: The text of timestamp.txt.
    bare: str = ""  #: The older digest from before a time was written in.
    is_as_graded: bool = False


@dataclass
class _Found:
    """The folders as the migration found them. Older states know them only by digest, so this is kept."""

    counted: dict[str, dict[str, _Folder]] = field(default_factory=dict)  #: By assignment and student.
    earlier: dict[str, dict[str, list[_Folder]]] = field(default_factory=dict)
    #: By the digest from before any mending, and by the student too.
    came_as: dict[str, _Folder] = field(default_factory=dict)


def is_due(course: Course) -> bool:
    return (course.state / "intake").exists() or any(course.state.glob("results/*/*.json"))


def fetch_gradebook(course: Course, path: Path | None) -> None:
    """Copies in the gradebook that an older kit put elsewhere when the course's path held `?` or `%`."""
    old = Path(make_url(f"sqlite:///{course.root / 'gradebook.db'}").database or "")
    if path == course.root / "gradebook.db" and not path.exists() and old.is_file() and is_due(course):
        store.replace_file(path, old.read_bytes())


def lacks_its_students(course: Course, connection: Connection) -> bool:
    """Says whether the gradebook was emptied. One or two students may have been removed on purpose."""
    known = {path.stem for path in course.state.glob("results/*/*.json")}
    given = connection.execute(select(Base.metadata.tables["assignment"])).first()
    return bool(known) and not known & _students(connection) and (len(known) > 2 or not given)


def of_the_course(course: Course, disk: Folders, marked: FolderStore, connection: Connection) -> Facts:
    if not is_due(course):
        return Facts()
    files = _on_disk(course)
    _ledgers(files)  # One that is damaged must stop this before the folders are noted without it.
    found = _survey(course, disk)

    def autograded(assignment: str, student: str) -> str:
        folder = disk.path("autograded", student, assignment)
        return marked.put(folder) if folder.is_dir() else ""

    migration = _Migration(files, found, autograded, connection)
    disk.journal.laid |= migration.laid
    disk.save()
    return migration.facts


def of_a_state(course: Course, files: Mapping[str, bytes], history: History, connection: Connection) -> Facts:
    """Makes the facts of a kept state of format 2, which holds `files`."""
    found = store.load(_index(course), _Found)
    if found is None:
        config = release.configuration_of(course)
        found = _survey(course, Folders(course, CourseDirectory(config=config), history.contents, 0))
    ledgers = _ledgers(files)
    for assignment in {*_assignments(files), *found.counted}:
        collected = ledgers.get(assignment, _Ledger()).students
        now = found.counted.get(assignment, {}).items()
        then = {student: own for student, own in now if f"results/{assignment}/{student}.json" in files}
        then = {student: own for student, own in then.items() if student not in collected}
        for student, old in collected.items():
            if own := found.came_as.get(f"{student}/{old.digest}") or found.came_as.get(old.digest):
                # The state has the time, and the digest of the folder, as they were at grading.
                text = files.get(f"autograded/{student}/{assignment}/{TIMESTAMP}", own.text.encode()).decode()
                then[student] = replace(own, text=text.strip(), is_as_graded=True)
        found.counted[assignment] = then

    def autograded(assignment: str, student: str) -> str:
        prefix = f"autograded/{student}/{assignment}/"
        own = {name: data for name, data in files.items() if name.startswith(prefix)}
        with store.scratch(course) as folder:
            for name, data in own.items():
                (folder / Path(name).name).write_bytes(data)
            return history.contents.put(folder) if own else ""

    return _Migration(files, found, autograded, connection).facts


def _index(course: Course) -> Path:
    return FolderStore.of_attempts(course).folder / "format-2.json"


def _on_disk(course: Course) -> dict[str, bytes]:
    tops = (course.state / top for top in ("intake", "results", "omitted"))
    paths = (path for top in tops for path in top.rglob("*.json"))
    return {path.relative_to(course.state).as_posix(): path.read_bytes() for path in paths}


def _survey(course: Course, disk: Folders) -> _Found:
    """Keeps the files of every folder, and notes each as laid, so that none seems changed by hand."""
    found, kept, laid = _Found(), FolderStore.of_attempts(course), disk.journal.laid

    def look(folder: Path, student: str) -> _Folder:
        whole, bare = (store.digest(folder, without, litter=set()) for without in ([], [TIMESTAMP]))
        own = _Folder(kept.put(folder), whole, stamp_in(folder), bare)
        found.came_as[own.whole] = found.came_as[f"{student}/{own.whole}"] = own
        return own

    for assignment in sorted({*_assignments(_on_disk(course)), *course.lessons()}):
        ledger = store.load(course.state / f"intake/assignments/{assignment}.json", _Ledger) or _Ledger()
        earlier, counted = found.earlier.setdefault(assignment, {}), found.counted.setdefault(assignment, {})
        for student in sorted(disk.students_in("submitted", EARLIER)):
            home = disk.path("submitted", student, EARLIER) / assignment
            for path in sorted(path for path in home.glob("*") if path.is_dir()):
                earlier.setdefault(student, []).append(own := look(path, student))
                laid[f"{path.name}/{assignment}/{student}"] = Laid(own.files, own.text)
            for pointer in home.glob("*.came-as"):
                if mended := found.came_as.get(pointer.read_text()):
                    found.came_as[pointer.stem] = found.came_as[f"{student}/{pointer.stem}"] = mended
        for student in sorted(disk.students_in("submitted", assignment)):
            counted[student] = own = look(disk.path("submitted", student, assignment), student)
            laid[f"submitted/{assignment}/{student}"] = Laid(own.files, own.text)
            if old := ledger.students.get(student):
                found.came_as[old.digest] = found.came_as[f"{student}/{old.digest}"] = own
        for student in disk.students_in("autograded", assignment):
            laid[f"autograded/{assignment}/{student}"] = Laid("")
    store.save(_index(course), found)
    disk.save()
    return found


class _Migration:
    def __init__(
        self,
        files: Mapping[str, bytes],
        found: _Found,
        autograded: Callable[[str, str], str],
        connection: Connection,
    ) -> None:
        self.files, self.found, self.autograded = files, found, autograded
        self.facts, self.laid, self.present = Facts(), dict[str, Laid](), _students(connection)
        self.marked = set(_marked(connection))
        self.roster = _read(files, "intake/roster.json", _Roster) or _Roster()
        self._people()
        ledgers = _ledgers(files)
        for assignment in sorted({*_assignments(files), *found.counted}):
            ledger, work = ledgers.get(assignment, _Ledger()), self.facts.of(assignment)
            work.strays = ledger.strays
            marked = {student for name, student in self.marked if name == assignment}
            for student in sorted({*found.counted.setdefault(assignment, {}), *marked}):
                collected = ledger.students.get(student) or _Collected(Identity("folder", printable(student)))
                self._student(assignment, student, collected)

    def _people(self) -> None:
        old, new = self.roster, self.facts.roster
        recorded = {path.stem for path in _results(self.files)}
        known = {student for student, person in old.people.items() if person.entered and self.present}
        new.entered = sorted(self.present | recorded | known)
        # Format 1 did not say which ids were made up, but only a login is its sender's own name.
        made_up = {s for sender, s in old.ids.items() if not sender.startswith(("login/", "gradescope/"))}
        made_up |= {student for student in old.ids.values() if " " in student}
        groups = defaultdict(list)
        for student in sorted({*new.entered, *(s for s, person in old.people.items() if person.listed)}):
            person = old.people.get(student) or _Person(provisional=student in made_up)
            if not person.provisional:
                new.people[student] = Person(**person.model_dump(exclude={"entered"}))
            if person.group and not person.dropped:
                groups[plain(person.group)].append(student)
        new.groups = [dict(groups)] if groups else []

    def _student(self, assignment: str, student: str, old: _Collected) -> None:
        work, roster, who = self.facts.of(assignment), self.facts.roster, old.who
        folder = self.found.counted[assignment].get(student) or _Folder("", "", "")
        written = Stamp.read(folder.text, UTC)
        upload = Upload(
            who, folder.files, Stamp(time=old.time), old.serial, problem=old.problem, note=old.note
        )
        if old.digest and old.digest not in (folder.whole, folder.bare) and folder.files:
            # It was mended. Only with no time was the older digest that of the files alone.
            upload.files, upload.mended = "" if old.time else old.digest, folder.files
        named = who.key(assignment, with_name=True)
        upload.sender = named if named in self.roster.ids or who.team else who.key(assignment)
        upload.order, upload.lists = 1, len(roster.groups)
        if who.kind == "moodle" or not folder.files:
            upload.stamp = Stamp(time=written.time or old.time)
        elif not old.digest:
            upload.stamp = written
        is_own = student not in roster.people or upload.sender == f"login/{student}"
        taken = {own.casefold() for own in (*roster.made_up.values(), *roster.entered)}
        roster.made_up.setdefault(upload.sender, student if is_own else made_up_id(who, upload.sender, taken))
        key = receiving.add(work.uploads, upload)
        if folder.files and (written.time != upload.stamp.time or written.unclear):
            work.uploads[key].redated = written
        if not old.doubt:
            work.inherited.setdefault(key, []).append(student)
        if old.draft:
            draft = Sighting(Stamp(), True, given_with=[key])
            work.worksheet[who.number] = Participant(Person(), [], [draft])
        for own in self.found.earlier.get(assignment, {}).get(student, []) if not old.doubt else ():
            if own.files != folder.files:
                earlier = Upload(who, own.files, Stamp.read(own.text, UTC), replaced=True)
                earlier.who, earlier.sender = replace(who, prefix="", late=False), f"earlier/{student}"
                roster.made_up[earlier.sender] = student
                work.inherited[receiving.add(work.uploads, earlier)] = [student]
        if folder.files:
            laid = Laid(folder.files, folder.text, written.time, key)
            self.laid[f"submitted/{assignment}/{student}"] = laid
        self._grading(assignment, student, key, folder)

    def _grading(self, assignment: str, student: str, upload: str, folder: _Folder) -> None:
        try:
            old = _read(self.files, f"results/{assignment}/{student}.json", _Graded)
        except LostGradebook:
            old = None
        if not old and (assignment, student) not in self.marked:
            return
        old = old or _Graded(Result(student, assignment, "graded"))
        graded = (old.files or {}).get("content")
        is_same = folder.is_as_graded or not folder.files or graded in (None, folder.whole)
        grading = GradingRecord(upload, folder.files if is_same else "changed", old.result, old.work)
        grading.marked, grading.outdated = self.autograded(assignment, student), old.outdated
        omitted = json.loads(self.files.get(f"omitted/{assignment}.json", b"{}")).get("entries", {})
        grading.omitted = {
            name: StoredCell(**held) for name, held in omitted.get(student, {}).items() if held
        }
        self.facts.of(assignment).gradings[student] = grading


def _read(files: Mapping[str, bytes], name: str, kind: type[T]) -> T | None:
    try:
        return store.adapter(kind).validate_python(json.loads(files[name])) if name in files else None
    except ValueError:
        raise LostGradebook(f".loopcraft/{name} can't be read.") from None


def _ledgers(files: Mapping[str, bytes]) -> dict[str, _Ledger]:
    names = (name for name in files if name.startswith("intake/assignments/"))
    return {Path(name).stem: _read(files, name, _Ledger) or _Ledger() for name in names}


def _results(files: Mapping[str, bytes]) -> list[Path]:
    return [Path(name) for name in files if name.startswith("results/") and name.count("/") == 2]


def _assignments(files: Mapping[str, bytes]) -> list[str]:
    graded = {path.parent.name for path in _results(files)}
    return sorted(graded | {Path(name).stem for name in files if name.startswith("intake/assignments/")})


def _students(connection: Connection) -> set[str]:
    return set(connection.scalars(select(Base.metadata.tables["student"].c.id)))


def _marked(connection: Connection) -> Iterator[tuple[str, str]]:
    tables = Base.metadata.tables
    given, handed = tables["assignment"], tables["submitted_assignment"]
    source = tables["submitted_notebook"].join(handed.join(given))
    rows = connection.execute(select(given.c.name, handed.c.student_id).select_from(source))
    return ((name, student) for name, student in rows)
