"""Reads who is in the class, from a platform's sheet or a plain CSV."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from autograder.course import CourseError
from autograder.intake.people import Person, plain, words
from autograder.sheets import headers
from autograder.sheets.table import Row, is_garbled, not_utf8, readings, unformatted
from autograder.terminal import printable, some

# Canvas gives its test student a random login, and Blackboard names a preview after the teacher.
_TRIAL_LOGIN = re.compile(r"[0-9a-f]{40}|.+_previewuser")
_SUMMARY = re.compile(
    r"((grand|sub|class) ?)?(totals?|totale|summe|gesamt|count|anzahl|average|mean|median|итого|合计|合計)"
    r"($|\s*[:=(\d]| (of )?students)|sum$|n ?= ?\d|(number of|points) \w|\d+ (students|rows|records)"
    r"|(generated|exported|printed|created|downloaded|updated)[ :]|page \d",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+")


@dataclass(frozen=True)
class Listed:
    number: int  #: Of the row.
    person: Person
    first: str
    last: str
    has_group: bool  #: Whether the list has a column for groups, so that a blank one means none.

    @property
    def label(self) -> str:
        return next(iter([*self.person.names, *(values[0] for values in self.person.ids.values())]))


def read(path: Path) -> tuple[list[Listed], list[str]]:
    """Gives the students, and a sentence for the rows that are none."""
    header, rows = with_columns(path, lambda header, below: len(columns(header, below)))
    if garbled := next((row for row in (header, *rows) if is_garbled("".join(row.texts))), None):
        raise not_utf8(path, garbled)
    places = columns(header, rows)
    people = [entry for row in rows if row.texts != header.texts and (entry := _described(row, places))]
    if not (listed := [entry for entry in people if _is_student(entry)]):
        raise CourseError(
            f"{path} lists no students. Give a platform's grade sheet, or a CSV with a header row and any "
            "of the columns id, name, first_name, last_name, email, lms_user_id and group. A blind "
            "worksheet has none."
        )
    others = [f"row {entry.number} ({entry.label})" for entry in people if not _is_student(entry)]
    # A student who is in several sections has a row for each. Two rows with a name alone may be two people.
    unique = {entry.person.model_dump_json() if entry.person.ids else entry.number: entry for entry in listed}
    return list(unique.values()), [f"Passed over, as no student: {some(others)}."] if others else []


def read_times(path: Path) -> list[tuple[int, str, str]]:
    """Each row's number, student and time, from a CSV with the columns `student` and `time`."""

    def places(header: Row) -> list[int]:
        who = ["student", "id", *headers.ABOUT["login"], *headers.ABOUT["email"]]
        return [*headers.where(header, who)[:1], *headers.where(header, headers.TIME)[:1]]

    header, rows = with_columns(path, lambda header, _: len(places(header)))
    if len(places(header)) < 2:
        raise CourseError(f"{path} needs a header row with the columns student and time.")
    student, time = places(header)
    for row in rows:  # A time with a comma in it, and no quotes, would be cut short.
        if any(row.texts[len(header.cells) :]):
            raise CourseError(f"{path}, row {row.number}, has more cells than the header.")
    given = (row for row in rows if row[time] and row.texts != header.texts)
    return [(row.number, unformatted(row[student]), row[time]) for row in given]


def with_columns(path: Path, count: Callable[[Row, list[Row]], int]) -> tuple[Row, list[Row]]:
    """The header is the row, near the top and by any separator, in which `count` finds the most columns."""
    found: tuple[int, list[Row]] = (0, [Row(0, [])])
    for table in readings(path, lone_column=True):
        top = list(islice(table.rows(), headers.MOST_TITLE_ROWS))
        for at, header in enumerate(top):
            is_data = any(map(_ADDRESS.fullmatch, header.texts))
            if not is_data and (known := count(header, top[at + 1 :])) > found[0]:
                found = (known, list(islice(table.rows(), at, None)))
    if not found[0] and is_garbled(table.text):
        raise not_utf8(path)
    return found[1][0], found[1][1:]


def columns(header: Row, rows: list[Row]) -> dict[str, int]:
    """Where each fact about a student stands."""
    titles = [plain(text) for text in header.texts]
    places = {
        fact: titles.index(title)
        for fact, known in headers.ABOUT.items()
        for title in reversed(known)
        if title in titles
    }
    is_canvas = "sisloginid" in titles or (
        {"ID", "Section"} <= {*header.texts} and header[0] in ("Student", "LastName")
    )
    is_moodle = any(headers.PARTICIPANT.fullmatch(row[0]) for row in rows[:3]) and headers.is_worksheet(
        header
    )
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
            and rows
            and all(_ADDRESS.fullmatch(row[column]) for row in rows[:5])
        ):
            places.setdefault("email", column)
    if is_moodle and not places.keys() & {"name", "first"} and places.get("email", 0) > 1:
        places["name"] = 1
    return places


def person_in(row: Row, places: dict[str, int]) -> Listed | None:
    return entry if (entry := _described(row, places)) and _is_student(entry) else None


def _is_student(entry: Listed) -> bool:
    """Not a platform's made-up student, nor a row that sums up the list or says when it was made."""
    person, name = entry.person, f"{entry.first} {entry.last}".strip()
    login, is_canvas = person.latest("login"), "canvas" in person.ids
    if _TRIAL_LOGIN.fullmatch(login) and (is_canvas or "_" in login):
        return False
    if is_canvas and plain(name) == "teststudent" and not person.ids.keys() & {"sis", "email"}:
        return False
    if _ADDRESS.fullmatch(person.latest("email")):
        return True
    has_name = any(map(str.isalpha, name)) and not _SUMMARY.match(name) and not name[0].isdecimal()
    firsts = (ids[-1] for ids in person.ids.values())
    return has_name or not (_SUMMARY.match(name) or any(map(_SUMMARY.match, firsts)) or not person.ids)


def _described(row: Row, places: dict[str, int]) -> Listed | None:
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
    has_ids = places.keys() & ids.keys()
    if not any(map(plain, ids.values())) and (
        not words(name) or "canvas" in has_ids
    ):  # Such as Canvas's Points Possible.
        return None
    return Listed(
        row.number, Person.having(name, facts.get("group", ""), **ids), first, last, "group" in places
    )
