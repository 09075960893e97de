"""Reads who is in the class, from a platform's sheet or a plain CSV."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from autograder.course import CourseError
from autograder.people.person import Person, plain, words
from autograder.sheets import headers
from autograder.sheets.table import SheetRow, is_garbled, not_utf8, readings, unformatted
from course_utils.archives import printable

# Canvas gives its test student a random login. Blackboard and Brightspace name theirs.
_TRIAL_LOGIN = re.compile(r"[0-9a-f]{40}|.+_previewuser|demo\.student.*", re.IGNORECASE)
_SUMMARY = re.compile(
    r"((grand|sub|class) ?)?(totaa?l[es]?|summe|gesamt|count|anzahl|average|mean|median"
    r"|итого|合计|合計)\b|sum$",
    re.IGNORECASE,
)
_STAFF = re.compile(r"teacher|instructor|lecturer|\bta\b|assistant|tutor|grader|observer|designer", re.I)
_OWN_ADDRESS = re.compile(r"(student|university|school|campus|primary|e)*-?(mail|post)(add?ress?e?)?")
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+")


@dataclass(frozen=True)
class Listed:
    row: SheetRow
    person: Person
    first: str
    last: str
    has_group: bool  #: Whether the list has a column for groups, so that a blank one means none.

    @property
    def number(self) -> int:
        return self.row.number

    @property
    def label(self) -> str:
        return next(iter([*self.person.names, *(values[0] for values in self.person.ids.values()), ""]))


@dataclass(frozen=True)
class ClassList:
    students: list[Listed]
    others: list[Listed]  #: The rows that name somebody or something else.
    header: SheetRow
    saved: float


def read(path: Path) -> ClassList:
    header, rows = with_columns(path, lambda header, below: len(columns(header, below)))
    places = columns(header, rows)
    for row in (header, *rows):
        # A spreadsheet writes a question mark for each letter that its legacy encoding lacks.
        names = " ".join(row[places.get(fact)] for fact in ("name", "first", "last"))
        if is_garbled("".join(row.texts)) or re.search(r"\w\?|\?[\w?]", names):
            raise not_utf8(path, row)
    people = [entry for row in rows if row.texts != header.texts and (entry := described(row, places))]
    role = headers.first(header, {"role"})
    likely = [entry for entry in people if _is_student(entry) and not _STAFF.search(entry.row[role])]
    usual = {shape for shape, count in Counter(map(_shape, likely)).items() if count > 1}
    listed = [entry for entry in likely if not _is_remark(entry, usual)]
    if not listed:
        raise CourseError(
            f"{path} lists no students. Give a platform's grade sheet, or a CSV with a header row and any "
            "of the columns id, name, first_name, last_name, email, lms_user_id and group. A blind "
            "worksheet has none."
        )
    # A student who is in several sections has a row for each. Two rows with a name alone may be two people.
    unique = {entry.person.model_dump_json() if entry.person.ids else entry.number: entry for entry in listed}
    kept = {entry.number for entry in listed}
    others = [entry for entry in people if entry.number not in kept]
    return ClassList(list(unique.values()), others, header, path.stat().st_mtime)


def _is_remark(entry: Listed, usual: set[str]) -> bool:
    """A remark under the list stands alone in the logins' column, and has none of their `usual` shapes."""
    is_alone = not entry.person.names and entry.person.ids.keys() <= {"login"}
    return is_alone and bool(usual) and _shape(entry) not in {*usual, "word"}


def _shape(entry: Listed) -> str:
    login = entry.person.latest("login")
    return "number" if login.isdecimal() and len(login) < 4 else "words" if " " in login else "word"


def read_times(path: Path) -> list[tuple[int, str, str]]:
    """Reads each row's number, student and time from a CSV with the columns `student` and `time`."""

    def places(header: SheetRow) -> list[int]:
        found = columns(header, [])
        who = [found[fact] for fact in ("login", "email", "sis", "canvas") if fact in found]
        return [*who[:1], *headers.where(header, headers.TIME)] if who else []

    header, rows = with_columns(path, lambda header, _: len(places(header)))
    if len(places(header)) < 2:
        raise CourseError(f"{path} needs a header row with the columns student and time.")
    student, *parts = places(header)  # The date and the time of day may have a column each.
    for row in rows:  # A time with a comma in it, and no quotes, would be cut short.
        if any(row.texts[len(header.cells) :]):
            raise CourseError(f"{path}, row {row.number}, has more cells than the header.")
    rows = [row for row in rows if row.texts != header.texts]
    times = ((row, " ".join(row[part] for part in parts).strip()) for row in rows)
    if not (given := [(row.number, unformatted(row[student]), time) for row, time in times if time]):
        raise CourseError(f"{path} gives no time for any student.")
    return given


def with_columns(
    path: Path, count: Callable[[SheetRow, list[SheetRow]], int]
) -> tuple[SheetRow, list[SheetRow]]:
    """Gives the header and the rows. The header is the row near the top in which `count` finds the most."""
    found: tuple[int, list[SheetRow]] = (0, [SheetRow(0, [])])
    for table in readings(path, lone_column=True):
        top = list(islice(table.rows(), headers.MOST_TITLE_ROWS))
        for at, header in enumerate(top):
            is_data = any(map(_ADDRESS.fullmatch, header.texts))
            if not is_data and (known := count(header, top[at + 1 :])) > found[0]:
                found = (known, list(islice(table.rows(), at, None)))
    if not found[0] and is_garbled(table.text):
        raise not_utf8(path)
    return found[1][0], found[1][1:]


def columns(header: SheetRow, rows: list[SheetRow]) -> dict[str, int]:
    """Finds the column of each fact about a student."""
    titles = [plain(text) for text in header.texts]
    places = {
        fact: titles.index(title)
        for fact, known in headers.ABOUT.items()
        for title in reversed(known)
        if title in titles
    }
    has_sections = {"ID", "Section"} <= {*header.texts} and header[0] in ("Student", "LastName")
    is_canvas = "sisloginid" in titles or has_sections
    has_participants = any(headers.PARTICIPANT.fullmatch(row[0]) for row in rows[:3])
    is_moodle = has_participants and headers.is_worksheet(header)
    if "id" in titles and not is_moodle:
        fact = "canvas" if is_canvas else "sis" if "login" in places else "login"
        places.setdefault(fact, titles.index("id"))
    if "student" in titles:
        places.setdefault("name" if places.keys() & {"login", "canvas"} else "login", titles.index("student"))
    if "studentid" in titles:
        places.setdefault("sis" if "login" in places else "login", titles.index("studentid"))
    if "login" not in places and (at := headers.blackboard_login(header)) is not None:
        places |= {"last": 0, "first": 1, "login": at}
    for column in range(len(titles)) if "email" not in places else ():
        if (
            column not in places.values()
            # Beside a login, a column of addresses with another title may be a partner's or a tutor's.
            and ("login" not in places or _OWN_ADDRESS.fullmatch(titles[column]))
            and rows
            and all(_ADDRESS.fullmatch(row[column]) for row in rows[:5])
        ):
            places.setdefault("email", column)
    if is_moodle and not places.keys() & {"name", "first"} and places.get("email", 0) > 1:
        places["name"] = 1
    return places


def person_in(row: SheetRow, places: dict[str, int]) -> Listed | None:
    return entry if (entry := described(row, places)) and _is_student(entry) else None


def _is_student(entry: Listed) -> bool:
    """Says whether the row is a student, and not a platform's test student, a sum or the list's date."""
    person, name = entry.person, f"{entry.first} {entry.last}".strip()
    login, is_canvas = person.latest("login"), "canvas" in person.ids
    if _TRIAL_LOGIN.fullmatch(login) and (is_canvas or not login.isalnum()):
        return False
    if is_canvas and plain(name) == "teststudent" and not person.ids.keys() & {"sis", "email"}:
        return False
    if _ADDRESS.fullmatch(person.latest("email")):
        return True
    if name and (name[0] in "=0123456789" or not any(map(str.isalpha, name))):
        return False
    return not (_SUMMARY.fullmatch(name) or (not name and _SUMMARY.match(login)))


def described(row: SheetRow, places: dict[str, int]) -> Listed | None:
    facts = {fact: " ".join(printable(row[column]).split()) for fact, column in places.items()}
    if any(is_garbled(row[places[fact]]) for fact in places.keys() & {"first", "last", "name"}):
        facts |= dict.fromkeys(("first", "last", "name"), "")
    # Brightspace puts a # before each id, and a spreadsheet may have formatted one as a number.
    ids = {kind: unformatted(facts.get(kind, "").removeprefix("#")) for kind in ("login", "sis", "canvas")}
    ids["email"] = facts.get("email", "")
    first, last, name = (facts.get(fact, "") for fact in ("first", "last", "name"))
    if name and not (first or last):
        last, first = map(str.strip, name.split(",", 1)) if "," in name else name.rpartition(" ")[::-2]
    name = " ".join(filter(None, [first, last]))
    if not any(map(plain, ids.values())) and (not words(name) or "canvas" in places):
        return None  # Canvas's Points Possible is such a row.
    return Listed(row, Person.having(name, facts.get("group", ""), **ids), first, last, "group" in places)
