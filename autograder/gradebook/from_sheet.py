"""Enters among the facts what a grade sheet says: who is who, who is excused, and Moodle's times."""

from collections.abc import Collection

from autograder.course import Course
from autograder.gradebook.facts import Facts, Work
from autograder.people.person import Person, plain
from autograder.people.roster import Participant, Sighting
from autograder.sheets import class_list, headers, worksheet
from autograder.sheets.class_list import ClassList
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import Row


def take_in(facts: Facts, course: Course, assignment: str, sheet: Sheet, fresh: Collection[str] = ()) -> None:
    """`fresh` are the uploads that came in the same command."""
    work, places = facts.of(assignment), class_list.columns(sheet.header, sheet.rows)
    # A group's folder has the group's number, so its upload is matched to the members' rows by name.
    uploads: dict[str, list[str]] = {}
    for key, who in ((key, work.uploads[key].who) for key in fresh):
        for mark in (who.number, who.name) if who.kind == "moodle" else ():
            uploads.setdefault(mark, []).append(key)
    # Each of Moodle's worksheets calls its column the same.
    titles = {} if sheet.kind == "moodle" else {c: sheet.header[c] for c in (sheet.column, *sheet.others)}
    _name_columns(facts, course, titles.values())
    if titles and titles[sheet.column] not in work.columns:
        work.columns.append(titles[sheet.column])
    for row in sheet.rows:
        listed = class_list.person_in(row, places)
        person, number = listed.person if listed else Person(), sheet.id_of(row)
        if sheet.kind == "moodle":
            person.group = row[sheet.group]
            _see(work, sheet, row, person, [*uploads.get(number, []), *uploads.get(person.group, [])])
            number = next((values[-1] for values in person.ids.values()), "")
        if listed and number:
            _note(facts, f"{sheet.kind}/{number}", person, row, titles, sheet.table.saved)
        elif sheet.kind == "canvas" and number and class_list.described(row, places):
            facts.roster.trial = sorted({*facts.roster.trial, number})


def take_in_list(facts: Facts, course: Course, given: ClassList) -> None:
    """A class list that is Canvas's grade sheet also says who is excused, and who is only a test student."""
    titles = {c: text for c, text in enumerate(given.header.texts) if headers.CANVAS_COLUMN.fullmatch(text)}
    _name_columns(facts, course, titles.values())
    for listed in given.students if titles else ():
        if number := listed.person.latest("canvas"):
            _note(facts, f"canvas/{number}", listed.person, listed.row, titles, given.saved)
    trial = (other.person.latest("canvas") for other in given.others)
    facts.roster.trial = sorted({*facts.roster.trial, *filter(None, trial)})


def _name_columns(facts: Facts, course: Course, titles: Collection[str]) -> None:
    """A title that only holds an assignment's name may be a quiz's on it."""
    for name in course.lessons():
        known = {plain(text) for text in (name, course.title(name), name + course.title(name))}
        own = facts.of(name).columns
        own += [title for title in titles if plain(headers.title_in(title)) in known and title not in own]


def _note(facts: Facts, key: str, person: Person, row: Row, titles: dict[int, str], saved: float) -> None:
    facts.roster.seen[key] = person
    for column, title in titles.items():
        said = facts.roster.excuses.setdefault(title, {})
        said[key] = max(said.get(key, (0, False)), (saved, plain(row[column]) in headers.EXCUSED))


def _see(work: Work, sheet: Sheet, row: Row, person: Person, fresh: list[str]) -> None:
    participant = work.worksheet.setdefault(sheet.id_of(row), Participant(person))
    if person.ids or person.names or person.group:  # A blind worksheet takes no name back.
        participant.person = person
    participant.groups = sorted({*participant.groups, person.group} - {""})
    status = worksheet.is_draft(sheet, row), worksheet.is_late(sheet, row), worksheet.extension(sheet, row)
    new = Sighting(worksheet.stamp_of(sheet, row), *status, after=work.downloads)
    seen = next((old for old in participant.sightings if _text(old) == _text(new)), None)
    if not seen:
        participant.sightings.append(seen := new)
    # A second reading, in another zone, replaces the first.
    for old in participant.sightings:
        old.stamp = new.stamp if old.stamp.text == new.stamp.text else old.stamp
    seen.extension, seen.saved = new.extension, max(seen.saved, sheet.table.saved)
    seen.given_with += [key for key in dict.fromkeys(fresh) if key not in seen.given_with]


def _text(sighting: Sighting) -> tuple[object, ...]:
    return sighting.stamp.text, sighting.draft, sighting.late, sighting.extension and sighting.extension.text
