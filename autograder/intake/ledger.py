"""What intake remembers between runs, under .loopcraft/intake/."""

import hashlib
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from autograder.course import Course, CourseError
from autograder.intake.identity import Identity
from autograder.intake.people import Person
from autograder.store import replace_file


class Record(BaseModel):
    """One student's latest attempt at an assignment."""

    who: Identity
    digest: str  #: Of the attempt as it came, before any mending by the instructor.
    time: datetime | None = None
    serial: int = 0
    problem: str = ""
    note: str = ""
    doubt: str = ""  #: Why it is not clear whose work this is. It is not graded until that is settled.

    def is_older_than(self, other: "Record") -> bool:
        if self.time and other.time:
            return self.time < other.time
        return 0 < self.serial < other.serial


class Ledger(BaseModel):
    students: dict[str, Record] = {}
    strays: dict[str, str] = {}  #: Of the last download.
    teams: dict[str, list[str]] = {}  #: Each group's members when it handed in. Groups may change later.

    def partners(self) -> list[list[str]]:
        """Each set of students whose work is one joint piece."""
        joint = defaultdict(list)
        for student, record in sorted(self.students.items()):
            if record.who.team:
                joint[record.who.team, record.digest].append(student)
        return [students for students in joint.values() if len(students) > 1]

    @staticmethod
    def path(course: Course, assignment: str) -> Path:
        return course.state / "intake" / "assignments" / f"{assignment}.json"


class Roster(BaseModel):
    ids: dict[str, str] = {}  #: By `Identity.key`.
    people: dict[str, Person] = {}  #: By id.

    @staticmethod
    def path(course: Course) -> Path:
        return course.state / "intake" / "roster.json"


_Model = TypeVar("_Model", bound=BaseModel)


def load(model: type[_Model], path: Path) -> _Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return model()
    except (OSError, ValidationError):
        raise CourseError(
            f"{path} can't be read. `loopcraft restore` lists the kept states that hold a copy of it."
        ) from None


def save(model: BaseModel, path: Path) -> None:
    replace_file(path, model.model_dump_json(indent=1).encode())


def digest(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink():
            total.update(bytes(path.relative_to(folder)) + b"\0")
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]
