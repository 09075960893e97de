"""Reads who is in the class, from a platform's sheet or a plain CSV."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from autograder.course import CourseError
from autograder.intake.entries import printable
from autograder.intake.people import Person, plain, words
from autograder.sheets import headers
from autograder.sheets.table import Row, readings, unformatted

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


def read(path: Path) -> list[Listed]:
    found: tuple[int, list[Row]] = (0, [])
    for table in readings(path, lone_column=True):
        top = list(islice(table.rows(), headers.MOST_TITLE_ROWS))
        for at, header in enumerate(top):
            is_data = any(map(_ADDRESS.fullmatch, header.texts))
            if not is_data and (count := len(columns(header, top[at + 1 :]))) > found[0]:
                found = (count, list(islice(table.rows(), at, None)))
    header, *rows = found[1] or [Row(0, [])]
    places = columns(header, rows)
    listed = [entry for row in rows if row.texts != header.texts and (entry := person_in(row, places))]
    if not listed:
        raise CourseError(
            f"{path} lists no students. Give a platform's grade sheet, or a CSV with a header row and any "
            "of the columns id, name, first_name, last_name, email, lms_user_id and group. A blind "
            "worksheet has none."
        )
    # A student who is in several sections has a row for each. Two rows with a name alone may be two people.
    unique = {entry.person.model_dump_json() if entry.person.ids else entry.number: entry for entry in listed}
    return list(unique.values())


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
    facts = {fact: " ".join(printable(row[column]).split()) for fact, column in places.items()}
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
