"""Finds each student's rows in a grade sheet. A doubtful match is no match."""

import re
from collections import defaultdict
from collections.abc import Mapping

from autograder.intake.identity import Identity
from autograder.people.person import Directory, Person, is_participant, plain, words
from autograder.sheets import class_list
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import Row


def match(
    sheet: Sheet, students: Mapping[str, Identity], people: Mapping[str, Person] | None = None
) -> tuple[dict[str, list[Row]], dict[str, str]]:
    """The rows of each student that has some, and for each other student the reason."""
    index = _Index(sheet)
    found = {
        student: index.find_student(student, who, (people or {}).get(student))
        for student, who in students.items()
    }
    rows = {student: result for student, result in found.items() if isinstance(result, list)}
    missing = {student: result for student, result in found.items() if isinstance(result, str)}
    claims = defaultdict(list)
    for student, own in rows.items():
        for row in own:
            claims[row.number].append(student)
    for number, rivals in claims.items():
        if len(rivals) > 1:
            reason = f"row {number} fits {' and '.join(rivals)}; enter that grade by hand"
            missing |= dict.fromkeys(rivals, reason)
    return {student: own for student, own in rows.items() if student not in missing}, missing


def _words(text: str) -> list[str]:
    return sorted(words(text))


class _Index:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.ids: dict[str, list[Row]] = defaultdict(list)
        self.groups: dict[str, list[Row]] = defaultdict(list)
        self.logins: dict[str, list[Row]] = defaultdict(list)
        self.names: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        split_name = [c for c in sheet.about if plain(sheet.header[c]) in ("lastname", "firstname")]
        places = class_list.columns(sheet.header, sheet.rows)
        # Somebody's family name may be another's login.
        named = {places.get(fact) for fact in ("name", "first", "last")}
        for row in sheet.rows:
            self.ids[sheet.id_of(row)].append(row)
            self.groups[" ".join(_words(row[sheet.group]))].append(row)
            texts = [row[column].removeprefix("#") for column in sheet.about]
            ids = [text for column, text in zip(sheet.about, texts, strict=True) if column not in named]
            for login in {form.casefold() for text in ids for form in (text, text.partition("@")[0])}:
                self.logins[login].append(row)
            for name in {tuple(_words(text)) for text in [*texts, " ".join(row[c] for c in split_name)]}:
                if len(name) > 1:
                    self.names[name].append(row)
        listed = ((row, class_list.person_in(row, places)) for row in sheet.rows)
        self.people = {str(row.number): (row, entry.person) for row, entry in listed if entry}
        self.directory = Directory(
            {n: p.model_copy(update={"provisional": True}) for n, (_, p) in self.people.items()}
        )

    def find_student(self, student: str, who: Identity, person: Person | None) -> list[Row] | str:
        """By the platform's own number where the sheet has it, and otherwise by all that the roster knows."""
        if who.kind == self.sheet.kind and who.kind in ("canvas", "moodle") and not who.team:
            return self.find(who)
        person = (person or Person.of(who)).model_copy(deep=True)
        if not person.provisional and not person.ids.keys() & {"login", "sis"} and not who.email:
            person.ids["login"] = [student]
        fit = self.directory.find(person)
        rows = [self.people[number][0] for number in fit.students]
        if fit.by == "clash":
            return f"row {rows[0].number} has this name but another login or address"
        if (
            rows
            and who.team
            and who.kind == "moodle"
            and _words(group := rows[0][self.sheet.group]) not in ([], _words(who.team))
        ):
            return f"the worksheet has them in {group}, but the roster had them in {who.team}"
        if rows:
            return self._one(rows)
        return "no row has this login, id, address or name" if who.team else self.find(who)

    def find(self, who: Identity) -> list[Row] | str:
        if who.anonymous and who.kind == "canvas":
            return "the download was anonymous; download it again once Canvas shows the names"
        if who.kind == self.sheet.kind == "moodle":
            return self._participant(who)
        if who.kind == self.sheet.kind == "canvas":
            return self.ids.get(who.number) or f"no row has the ID {who.number}"
        rows = self.logins.get(who.name.casefold()) or self.names.get(tuple(_words(who.name)))
        return self._one(rows) if rows else "no row has this login, id, address or name"

    def _one(self, rows: list[Row]) -> list[Row] | str:
        if len({self.sheet.id_of(row) or row.number for row in rows}) > 1:
            numbers = " and ".join(str(row.number) for row in rows[:5])
            return f"rows {numbers} fit alike; name the student's folder by their login or id"
        return rows

    def _participant(self, who: Identity) -> list[Row] | str:
        own = _words(who.name)
        if own and (members := self.groups.get(" ".join(own))):
            return members
        if not who.number or not (rows := self.ids.get(who.number)):
            return f"no row has the identifier {who.number}" if who.number else "no row is in this group"
        # A blind download calls everyone by the word that starts the worksheet's identifiers.
        hidden = plain(who.name) == plain(re.sub(r"\d", "", rows[0][self.sheet.key]))
        if hidden or is_participant(who, self.people.get(str(rows[0].number), (None, Person()))[1]):
            return rows
        return f"row {rows[0].number} has this number but another name; a group needs the Group column"
