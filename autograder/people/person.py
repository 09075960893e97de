"""What class lists and sheets have said of each person, and which of them a description fits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel

from autograder.intake.identity import Identity, free_id
from autograder.intake.layouts import Stamp


def plain(text: str) -> str:
    """Keeps only the letters and digits, without case or accents."""
    return "".join(c for c in unicodedata.normalize("NFKD", text).casefold() if c.isalnum())


def words(text: str) -> list[str]:
    return list(filter(None, map(plain, re.split(r"[\s,._-]+", text))))


def spellings(name: str) -> set[str]:
    """Runs a name's words together as Canvas does, with the family name first or last."""
    parts = words(name)
    return {"".join(parts[at:] + parts[:at]) for at in range(len(parts))}


class Person(BaseModel):
    """A student of the course, or what one source says of somebody."""

    #: By kind: `login`, `email`, `sis` (the university's number) and `canvas`. The latest is the last.
    ids: dict[str, list[str]] = {}
    names: list[str] = []
    group: str = ""
    listed: bool = False  #: On a class list that `roster` took in.
    dropped: bool = False  #: On an earlier list, and not on the latest.
    provisional: bool = False  #: The id was made up from a platform's name, and gives way to a better one.

    @classmethod
    def having(cls, name: str = "", group: str = "", **ids: str) -> "Person":
        known = {kind: [value] for kind, value in ids.items() if value}
        return cls(ids=known, names=[name] if words(name) else [], group=group)

    @classmethod
    def of(cls, who: Identity) -> "Person":
        if who.anonymous:
            return cls(provisional=True)
        if who.kind == "gradescope":
            return cls.having(who.name, sis=who.number, email=who.email)
        if who.kind == "folder" and "@" in who.name:
            return cls(ids={"email": [who.name]}, provisional=True)
        if who.kind in ("exchange", "blackboard") or (who.kind == "folder" and " " not in who.name):
            return cls.having(login=who.name)
        person = cls.having(who.name, canvas=who.number if who.kind == "canvas" else "")
        person.provisional = True
        return person

    def latest(self, kind: str) -> str:
        return self.ids.get(kind, [""])[-1]

    def learn(self, other: "Person") -> None:
        for kind, values in other.ids.items():
            self.ids[kind] = [*(old for old in self.ids.get(kind, []) if old not in values), *values]
        self.names += [name for name in other.names if name not in self.names]

    def is_called(self, name: str) -> bool:
        return any(plain(name) in spellings(own) for own in self.names)

    def contradicts(self, other: "Person") -> bool:
        """Says whether the two have an id of some kind each, and it differs."""
        shared = {kind for kind, _ in {*_exact(self)} & {*_exact(other)}}
        return bool((self.ids.keys() & other.ids.keys()) - shared)


class Fit(NamedTuple):
    students: list[str]
    #: `clash`: they have the name, but other ids.
    by: Literal["id", "name", "clash", ""]


class Directory:
    """An index of people, in which to find who fits what a platform says of somebody."""

    def __init__(self, people: Mapping[str, Person], keys_are_ids: bool = True) -> None:
        self.people = people
        self._index: dict[tuple[str, str], set[str]] = defaultdict(set)
        for student, person in people.items():
            is_id = keys_are_ids and not person.provisional
            own = [("login", student.casefold()), ("any", student.casefold())] if is_id else []
            names = (("name", spelling) for name in person.names for spelling in spellings(name))
            for key in (*own, *_exact(person), *_loose(person), *names):
                self._index[key].add(student)

    def find(self, person: Person, but: str = "") -> Fit:
        """Finds who fits: by an id of the same kind, then by one of another kind, then by name."""
        if exact := self._having(_exact(person), but):
            return Fit(exact, "id")
        if loose := self._agreeing(person, self._having(_loose(person), but)):
            return Fit(loose, "id")
        named = self._having((("name", plain(name)) for name in person.names), but)
        if agreeing := self._agreeing(person, named):
            return Fit(agreeing, "name")
        if not named and (prefixed := self._agreeing(person, sorted({*self._beside_login(person, but)}))):
            return Fit(prefixed, "id")
        return Fit(named, "clash" if named else "")

    def _beside_login(self, person: Person, but: str) -> Iterator[str]:
        """Some sites put the login before or after the name, as in `s01 Sample One`."""
        for parts in (name.split() for name in person.names):
            for token, rest in ((parts[0], parts[1:]), (parts[-1].strip("()"), parts[:-1])):
                for student in self._having(iter([("any", token.casefold())]), but):
                    own, said = self.people[student], " ".join(rest)
                    spelt = {student, *(value.partition("@")[0] for ids in own.ids.values() for value in ids)}
                    # A word of somebody's name may be another's login, but it has a capital and no digit.
                    is_login = (token.isalnum() and not token.isalpha() and not token.isdecimal()) or (
                        token in spelt and token.islower() and bool(rest)
                    )
                    agrees = not own.names or not rest or {*words(said)} & {*words(" ".join(own.names))}
                    if own.is_called(said) or (is_login and agrees):
                        yield student

    def _having(self, keys: Iterator[tuple[str, str]], but: str) -> list[str]:
        return sorted({student for key in keys for student in self._index.get(key, ())} - {but})

    def _agreeing(self, person: Person, students: list[str]) -> list[str]:
        return [student for student in students if not self.people[student].contradicts(person)]


def is_participant(who: Identity, row: Person) -> bool:
    """Whether the worksheet's row with the sender's number is theirs. Moodle numbers groups apart."""
    theirs = " ".join(row.names)
    # A name beyond ASCII proves nothing: the zip or the spreadsheet may have garbled it.
    if who.anonymous or not theirs or who.number in theirs or not (who.name + theirs).isascii():
        return True
    shared = set(words(who.name)) & set(words(theirs))
    return shared == set(words(who.name)) or any(word[1:] for word in shared)


def id_for(person: Person, taken: Container[str]) -> str:
    """Makes an id from their login, or else the start of their address, their number or their name."""
    name = "-".join(" ".join(person.names[:1]).replace(",", " ").split())
    login, address = person.latest("login"), person.latest("email").partition("@")[0]
    wanted = login or address or person.latest("sis") or name or f"student_{person.latest('canvas')}"
    return free_id(wanted, f"login/{wanted}", taken)


def _exact(person: Person) -> Iterator[tuple[str, str]]:
    return ((kind, value.casefold()) for kind, values in person.ids.items() for value in values)


def _loose(person: Person) -> Iterator[tuple[str, str]]:
    """Yields the ids as keys of any kind, since a folder may be named by any. Canvas's own are left out."""
    for kind, value in _exact(person):
        if kind != "canvas":
            yield from (("any", value), ("any", value.partition("@")[0]))


@dataclass
class Roster:
    #: Those whom a class list or nbgrader's own commands have named, by id.
    people: dict[str, Person] = field(default_factory=dict)
    #: After each class list that changed them, the members of each group.
    groups: list[dict[str, list[str]]] = field(default_factory=list)
    #: What the rows of grade sheets have said of people, by the platform and its id for the row.
    seen: dict[str, Person] = field(default_factory=dict)
    #: By a column's title and a key of `seen`: when the newest sheet was saved, and whether it said `EX`.
    excuses: dict[str, dict[str, tuple[float, bool]]] = field(default_factory=dict)
    trial: list[str] = field(default_factory=list)  #: The numbers of Canvas's test students.
    #: The id that each sender has for as long as nobody is known to be them.
    made_up: dict[str, str] = field(default_factory=dict)
    #: Those who have a row in the gradebook. To be missing there is to have been removed.
    entered: list[str] = field(default_factory=list)


@dataclass
class Sighting:
    """What one of Moodle's worksheets showed of a participant's submission."""

    stamp: Stamp
    draft: bool = False
    late: bool = False
    extension: Stamp | None = None  #: When the extension ends.
    #: The uploads that came in the same command as the worksheet.
    given_with: list[str] = field(default_factory=list)
    after: int = 0  #: The number of the last download before this was first seen.
    saved: float = 0  #: When the newest worksheet that showed this was saved.


@dataclass
class Participant:
    person: Person
    groups: list[str] = field(default_factory=list)  #: Each that a worksheet has shown them in.
    sightings: list[Sighting] = field(default_factory=list)
