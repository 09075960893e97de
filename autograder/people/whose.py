"""Whose an upload is. The first of `RULES` that applies decides."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from autograder.intake.collecting import Upload
from autograder.intake.identity import Identity
from autograder.people.person import Directory, Participant, Person, Roster, is_participant, plain, words

SETTLE = (
    "Take in a class list that says so with `loopcraft roster FILE`, or give the grade sheet with --sheet."
)


@dataclass
class Stranger:
    """Somebody whom no class list names. `newcomers` gives them an id."""

    person: Person
    made_up: str = ""  #: The id that their sender was given. A group's members have none.
    vouched: bool = False  #: Whether they are taken in even though the class has a list.
    settled: bool = False  #: Whether they had this id in an older record, and keep it beside a namesake.


@dataclass
class Claim:
    owners: list[str] = field(default_factory=list)
    strangers: list[Stranger] = field(default_factory=list)
    team: str = ""
    by_name: bool = False
    doubt: str = ""
    suspects: list[str] = field(default_factory=list)  #: Those whose work it may be, where that is in doubt.
    joined: list[str] = field(default_factory=list)  #: Those who were put in its group afterwards.


class Known:
    """All that is known of people, indexed once."""

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.directory = Directory(roster.people)
        self.sheets = Directory(roster.seen, keys_are_ids=False)
        self.is_closed = any(person.listed for person in roster.people.values())

    def members(self, group: str, lists: int) -> list[str]:
        """Names a group's members as they were after `lists` class lists, or else when first listed."""
        versions = self.roster.groups[max(lists - 1, 0) :]
        groups = next((groups for groups in versions if plain(group) in groups), {})
        # A column that gives each student's partner makes "groups" of one.
        are_groups = 2 * sum(len(own) > 1 for own in groups.values()) >= len(groups) > 0
        return groups[plain(group)] if are_groups else []


@dataclass
class OwnerClues:
    """One upload, and what the rules may look at."""

    id: str
    upload: Upload
    who: Identity
    worksheet: dict[str, Participant]
    inherited: list[str]  #: Its owners in a record of format 1 or 2.
    known: Known
    others: "list[OwnerClues]"  #: The assignment's uploads.

    @cached_property
    def row(self) -> Person | None:
        """What the platform's grade sheets say of the sender."""
        who, seen = self.who, self.known.roster.seen
        if who.kind == "canvas":
            return None if who.anonymous else seen.get(f"canvas/{who.number}")
        if who.kind == "moodle":
            entry = self.worksheet.get(who.number)
            return entry.person if entry and is_participant(who, entry.person) else None
        fit, merged = self.known.sheets.find(self.own), Person()
        for key in fit.students if fit.by == "id" or (fit.by == "name" and not self.own.ids) else ():
            if merged.contradicts(seen[key]):
                return None
            merged.learn(seen[key])
        return merged if merged.ids else None

    @cached_property
    def own(self) -> Person:
        """What the download says of the sender."""
        return Person.of(self.who)

    @cached_property
    def person(self) -> Person:
        person = Person(**vars(self.own))  # A deep copy, in a fraction of the time.
        person.learn(self.row or Person())
        return person

    @cached_property
    def names_a_person(self) -> list[str]:
        # Canvas's number is a member's even on a group's work.
        ids = {kind: values for kind, values in self.own.ids.items() if kind != "canvas"}
        return self.known.directory.find(self.own.model_copy(update={"ids": ids})).students

    @cached_property
    def names_a_group(self) -> list[str]:
        is_named = self.who.kind in ("canvas", "moodle", "folder") and not self.who.anonymous
        return self.known.members(self.who.name, self.upload.lists) if is_named else []


def claims(
    uploads: dict[str, Upload],
    worksheet: dict[str, Participant],
    inherited: dict[str, list[str]],
    known: Known,
) -> dict[str, Claim]:
    """Works out whose each upload is. Deleted ones, and those of Canvas's test student, are left out."""
    trial = {f"canvas//{number}/" for number in known.roster.trial}
    uploads = {key: up for key, up in uploads.items() if not up.deleted and up.sender not in trial}
    # A download with names shows who was behind the anonymous one. Canvas numbers an upload alike in both.
    named = {
        mark: upload.who
        for upload in uploads.values()
        for mark in (upload.sender, upload.serial)
        if mark and not upload.who.anonymous
    }
    cases: list[OwnerClues] = []
    for key, upload in uploads.items():
        shown = named.get(upload.sender) or named.get(upload.serial) if upload.who.anonymous else None
        who, owners = shown or upload.who, inherited.get(key, [])
        cases.append(OwnerClues(key, upload, who, worksheet, owners, known, cases))
    found = {case.id: next(filter(None, (rule(case) for rule in RULES))) for case in cases}
    _doubt_rivals_by_name(cases, found)
    return found


def a_group_in_the_worksheet(case: OwnerClues) -> Claim | None:
    """Moodle names a group's folder after the group, and the worksheet gives each member's."""
    if case.who.kind != "moodle" or not (name := words(case.who.name)):
        return None
    if not (rows := [row.person for row in case.worksheet.values() if name in map(words, row.groups)]):
        return None
    claim = Claim(team=case.who.name)
    for row in rows:
        fit = case.known.directory.find(row)
        if len(fit.students) > 1 or not (row.ids or row.names):
            doubt = f"It is not clear who the members of {case.who.name} are. {SETTLE}"
            return Claim(doubt=doubt, suspects=fit.students)
        if fit.by in ("id", "name"):
            claim.owners += fit.students
        else:
            claim.strangers.append(Stranger(row, vouched=True))
    return claim


def a_group_on_the_roster(case: OwnerClues) -> Claim | None:
    """The name is a group's. Where it is a student's too, the rest of the download has to tell."""
    if not (members := case.names_a_group) or (case.who.kind == "moodle" and case.row and case.row.names):
        return None
    if case.who.kind == "canvas":  # It files a group's work under one member's number.
        holders = case.known.directory.find(Person.having(canvas=case.who.number)).students
        if not set(holders) <= set(members):
            return None
    if case.names_a_person:
        beside = [other for other in case.others if other.upload.order == case.upload.order]
        people = any(other.names_a_person and not other.names_a_group for other in beside)
        groups = any(other.names_a_group and not other.names_a_person for other in beside)
        if len(members) == 1 or (people and not groups):
            return None
        if people or not groups:
            doubt = f"{case.who.name} names both a student and a group. Rename the folder, or the group."
            return Claim(doubt=doubt, suspects=sorted({*members, *case.names_a_person}))
    now = case.known.members(case.who.name, len(case.known.roster.groups))
    return Claim(members, team=case.who.name, joined=[student for student in now if student not in members])


def logins_joined_in_a_name(case: OwnerClues) -> Claim | None:
    """A folder such as `s01+s02` belongs to those students. `Lee, Kim` may be one person's name."""
    name, directory = case.who.name, case.known.directory
    parts = [Person.having(login=part) for part in re.split(r" *[+&,] *", name)]
    if case.who.kind != "folder" or len(parts) < 2 or directory.find(Person.having(name)).by == "name":
        return None
    fits = [directory.find(part).students for part in parts]
    is_plain = not case.known.is_closed and re.fullmatch(r"([A-Za-z][\w.-]+\+)+[A-Za-z][\w.-]+", name)
    if any(fit[1:] for fit in fits) or not (all(fits) or is_plain):
        return None
    strangers = [Stranger(part) for part, fit in zip(parts, fits, strict=True) if not fit]
    return Claim(sorted({fit[0] for fit in fits if fit}), strangers, name)


def the_older_record(case: OwnerClues) -> Claim | None:
    """Format 1 and 2 kept the owner and not the reason, so only an id from a grade sheet overrules it."""
    owners, people = case.inherited, case.known.roster.people
    if not owners or (case.row and case.row.ids and len(owners) == 1):
        return None
    if len(owners) == 1 and owners[0] not in people:  # A made-up id gives way to a class list.
        found = an_id(case) or the_only_one_of_that_name(case)
        if found and found.owners:
            return found
    person, team = (Person(), case.who.team or case.who.name) if owners[1:] else (case.person, case.who.team)
    strangers = [Stranger(person, s, vouched=True, settled=True) for s in owners if s not in people]
    return Claim([student for student in owners if student in people], strangers, team)


def an_id(case: OwnerClues) -> Claim | None:
    """A login, an address or a number decides, from the download or the sender's row in a grade sheet."""
    directory = case.known.directory
    if (fit := directory.find(case.person)).by != "id":
        return None
    if fit.students[1:]:
        return _unclear(case, fit.students)
    named = directory.find(Person.having(*case.own.names[:1])).students
    if named and fit.students[0] not in named:
        doubt = f"Its id is that of {fit.students[0]}, but its name that of {named[0]}. {SETTLE}"
        return Claim(doubt=doubt, suspects=[*fit.students, *named])
    return Claim(fit.students, team=case.who.team)


def the_only_one_of_that_name(case: OwnerClues) -> Claim | None:
    fit = case.known.directory.find(case.person)
    if not fit.by and case.who.kind == "folder" and len(words(case.who.name)) > 1:
        fit = case.known.directory.find(Person.having(case.who.name))
    # A grade sheet's row with other ids shows a namesake, who has joined since the last class list.
    if not fit.by or (fit.by == "clash" and (case.row or not case.known.is_closed)):
        return None
    if fit.by == "clash" or fit.students[1:]:
        return _unclear(case, fit.students)
    return Claim(fit.students, team=case.who.team, by_name=True)


def a_stranger(case: OwnerClues) -> Claim:
    """With a class list, only one whom the platform's sheet lists, or who is anonymous, is taken in."""
    made_up = case.known.roster.made_up[case.upload.sender]
    stranger = Stranger(case.person, made_up, vouched=bool(case.row) or case.who.anonymous)
    return Claim(strangers=[stranger], team=case.who.team)


RULES = (
    a_group_in_the_worksheet,
    the_older_record,
    a_group_on_the_roster,
    logins_joined_in_a_name,
    an_id,
    the_only_one_of_that_name,
    a_stranger,
)


def _doubt_rivals_by_name(cases: list[OwnerClues], found: dict[str, Claim]) -> None:
    """A name alone may be a namesake's, so it never puts another sender's work aside."""
    by_owner = defaultdict(list)
    for case in cases:
        for owner in () if found[case.id].team else found[case.id].owners:
            by_owner[owner].append(case)
    doubts = {}
    for owner, own in by_owner.items():
        for case in (case for case in own if found[case.id].by_name):
            rivals = [
                other
                for other in own
                if _sender(other) != _sender(case)
                and other.upload.now != case.upload.now
                and (found[other.id].by_name or not _is_before(case.upload, other.upload))
            ]
            if rivals:
                doubts[case.id] = Claim(
                    doubt=f"This work and that from {rivals[0].who.name} both seem to be {owner}'s. If they "
                    f"are, choose one with `loopcraft attempt`. If they are namesakes: {SETTLE}",
                    suspects=[owner],
                )
    found |= doubts


def _sender(case: OwnerClues) -> tuple[str, str]:
    return case.who.kind, case.who.number or case.who.name


def _is_before(one: Upload, other: Upload) -> bool:
    if one.stamp.time and other.stamp.time:
        return one.stamp.time < other.stamp.time
    return one.order < other.order


def _unclear(case: OwnerClues, students: list[str]) -> Claim:
    doubt = (
        f"It is not clear whether {case.who.name} is {' or '.join(students)}. Give the grade sheet with "
        "--sheet, or choose it for one of them with `loopcraft attempt`."
    )
    return Claim(doubt=doubt, suspects=students)
