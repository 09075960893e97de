"""Finds each student's row in the instructor's own grade sheet, and enters their score there."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from autograder.course import CourseError
from autograder.export.tables import two_decimals
from autograder.gradebook.results import Result
from autograder.intake.identity import Identity
from autograder.people.person import Directory, Person, is_participant, plain, words
from autograder.sheets import class_list, grade_sheet, headers
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import SheetRow, number
from autograder.terminal import some


def fill(
    sheet: Sheet, results: Sequence[Result], whos: Mapping[str, Identity], people: Mapping[str, Person]
) -> tuple[bytes, list[str]]:
    """Gives the filled sheet, and what the instructor should know before uploading it."""
    rows, missing = _match(sheet, {result.student: whos[result.student] for result in results}, people)
    if missing and not rows:
        student, reason = next(iter(missing.items()))
        raise CourseError(
            f"None of the students is in the grade sheet ({student}: {reason}). "
            "Download the sheet from the same course and assignment as the submissions."
        )
    maximum, mark = number(sheet.maximum), _decimal_mark(sheet)
    values: dict[int, str] = {}
    notes = [f"{student} is not in the sheet: {reason}." for student, reason in missing.items()]
    for result in results:
        for row in rows.get(result.student, []):
            old = row[sheet.column]
            where = f"{result.student} (row {row.number})"
            holds = f"still holds {old}" if old else "stays empty"
            if plain(old) in headers.EXCUSED or row.number in sheet.locked:
                notes.append(f"{where} is {'locked' if row.number in sheet.locked else 'excused'}; left so.")
            elif result.excused:
                notes.append(
                    f"{where} is excused: enter that on the platform, or `excuse --undo`; the cell {holds}."
                )
            elif result.status != "graded" or result.score is None:
                why = "" if result.assignment else f", as {result.cause}"  # The term has no class report.
                notes.append(f"{where} has no score{why}; the cell {holds}.")
            elif why := _why_held(sheet, row, result):
                notes.append(f"{where} {why}, and was held back; the cell {holds}.")
            else:
                score = max(result.score, 0)
                if maximum and result.max_score:
                    score *= maximum / result.max_score
                if maximum and sheet.kind == "moodle" and round(score, 2) > maximum:
                    notes.append(f"{where} has {score:g}; entered {maximum:g}, as Moodle takes no more.")
                    score = maximum
                if maximum and sheet.kind == "brightspace" and round(score, 2) > maximum:
                    notes.append(
                        f"{where} has {score:g}, which Brightspace cuts unless the item may exceed "
                        f"{maximum:g}."
                    )
                new = two_decimals(score)
                if number(old) != float(new):
                    values[row.number] = new.replace(".", mark)
                    if number(old) is not None:
                        notes.append(f"{where} had {old}, and now has {values[row.number]}.")
    taken = {row.number for own in rows.values() for row in own}
    first = min(set(sheet.about) - {sheet.key}, default=sheet.key)
    if absent := [row[first] or row[sheet.key] for row in sheet.rows if row.number not in taken]:
        notes.append(f"No submission was matched to these rows, left as they were: {some(absent, '; ')}.")
    ours = max((result.max_score for result in results), default=0)
    if ours and not maximum:
        notes.append(f"The sheet gives no maximum, so scores are out of {ours:g}.")
    elif ours and maximum != ours:
        notes.append(f"Scores out of {ours:g} were scaled to the sheet's {maximum:g}.")
    named = f"Filled in the column {sheet.header[sheet.column]!r}."
    if sheet.others:
        named += " The other grades' columns are left out, so that an upload can't change them."
    first_notes = [named, *sheet.notes]
    if sheet.kind == "moodle":
        penalised = {result.student for result in results if result.late_penalty}
        first_notes += grade_sheet.moodle_notes(sheet, rows, penalised)
    table = sheet.table.changed(sheet.rows, sheet.column, values).without(sheet.others, sheet.header.number)
    return table.as_bytes(), first_notes + notes


def _why_held(sheet: Sheet, row: SheetRow, result: Result) -> str:
    if result.doubts:
        return "is a draft, not submitted" if grade_sheet.is_draft(sheet, row) else "has a score in doubt"
    return "has a manual mark from before the answer changed" if result.has_old_mark else ""


def _decimal_mark(sheet: Sheet) -> str:
    """Gives the sheet's own decimal mark, or else the one that goes with its separator."""
    own = [sheet.maximum, *(row[sheet.column] for row in sheet.rows)]
    for texts in (own, (text for row in sheet.table.rows() for text in row.texts)):
        for text in texts:
            if (found := re.search(r"([.,])\d\d?$", text)) and number(text) is not None:
                return found[1]
    return "," if sheet.table.separator == ";" else "."


def _match(
    sheet: Sheet, students: Mapping[str, Identity], people: Mapping[str, Person]
) -> tuple[dict[str, list[SheetRow]], dict[str, str]]:
    """Finds each student's rows, and for each other student the reason. A doubtful match is no match."""
    index = _Index(sheet)
    rows, missing = dict[str, list[SheetRow]](), dict[str, str]()
    for student, who in students.items():
        if isinstance(found := index.find_student(student, who, people.get(student)), str):
            missing[student] = found
        else:
            rows[student] = found
    claims = defaultdict(list)
    for student, own in rows.items():
        for row in own:
            claims[row.number].append(student)
    for at, rivals in claims.items():
        if len(rivals) > 1:
            reason = f"row {at} fits {' and '.join(rivals)}; enter that grade by hand"
            missing |= dict.fromkeys(rivals, reason)
    return {student: own for student, own in rows.items() if student not in missing}, missing


def _words(text: str) -> list[str]:
    return sorted(words(text))


class _Index:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.ids: dict[str, list[SheetRow]] = defaultdict(list)
        self.groups: dict[str, list[SheetRow]] = defaultdict(list)
        self.logins: dict[str, list[SheetRow]] = defaultdict(list)
        self.names: dict[tuple[str, ...], list[SheetRow]] = defaultdict(list)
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
        self.directory = Directory({n: person for n, (_, person) in self.people.items()}, keys_are_ids=False)

    def find_student(self, student: str, who: Identity, person: Person | None) -> list[SheetRow] | str:
        """Finds rows by the platform's own number, or else by what the roster knows. Text says why not."""
        if who.kind == self.sheet.kind and who.kind in ("canvas", "moodle") and not who.team:
            return self.find(who)
        person = (person or Person.of(who)).model_copy(deep=True)
        if not person.provisional and not person.ids.keys() & {"login", "sis"} and not who.email:
            person.ids["login"] = [student]
        fit = self.directory.find(person)
        rows = [self.people[at][0] for at in fit.students]
        if fit.by == "clash":
            return f"row {rows[0].number} has this name but another login or address"
        group = rows[0][self.sheet.group] if rows and who.team and who.kind == "moodle" else ""
        if _words(group) not in ([], _words(who.team)):
            return f"the worksheet has them in {group}, but the roster had them in {who.team}"
        if rows:
            return self._one(rows)
        return "no row has this login, id, address or name" if who.team else self.find(who)

    def find(self, who: Identity) -> list[SheetRow] | str:
        if who.anonymous and who.kind == "canvas":
            return "the download was anonymous; download it again once Canvas shows the names"
        if who.kind == self.sheet.kind == "moodle":
            return self._participant(who)
        if who.kind == self.sheet.kind == "canvas":
            return self.ids.get(who.number) or f"no row has the ID {who.number}"
        rows = self.logins.get(who.name.casefold()) or self.names.get(tuple(_words(who.name)))
        return self._one(rows) if rows else "no row has this login, id, address or name"

    def _one(self, rows: list[SheetRow]) -> list[SheetRow] | str:
        if len({self.sheet.id_of(row) or row.number for row in rows}) > 1:
            numbers = " and ".join(str(row.number) for row in rows[:5])
            return f"rows {numbers} fit alike; name the student's folder by their login or id"
        return rows

    def _participant(self, who: Identity) -> list[SheetRow] | str:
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
