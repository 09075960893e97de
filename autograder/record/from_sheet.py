"""Enters among the facts what a grade sheet says: who is who, who is excused, and Moodle's times."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from autograder.facts import Facts, Participant, Sighting, Work
from autograder.intake.people import Person
from autograder.sheets import class_list, worksheet
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import Row


def take_in(facts: Facts, assignment: str, sheet: Sheet, fresh: Collection[str] = ()) -> None:
    """`fresh` are the uploads that came in the same command."""
    work, places = facts.of(assignment), class_list.columns(sheet.header, sheet.rows)
    # A group's folder has the group's number, so its upload is matched to the members' rows later.
    uploads = {key: work.uploads[key] for key in fresh if work.uploads[key].who.kind == "moodle"}
    by_number: dict[str, list[str]] = {}
    for key, upload in uploads.items():
        for mark in (upload.who.number, upload.who.name):
            by_number.setdefault(mark, []).append(key)
    for row in sheet.rows:
        listed = class_list.person_in(row, places)
        person, number = listed.person if listed else Person(), sheet.id_of(row)
        if sheet.kind == "moodle":
            person.group = row[sheet.group]
            _see(work, sheet, row, person, [*by_number.get(number, []), *by_number.get(person.group, [])])
            number = next((values[-1] for values in person.ids.values()), "")
        if listed and number:
            facts.roster.seen[key := f"{sheet.kind}/{number}"] = person
            for name in sheet.excused(row):
                if key not in facts.of(name).excused:
                    facts.of(name).excused.append(key)
    _refresh(work, uploads)


def _see(work: Work, sheet: Sheet, row: Row, person: Person, fresh: list[str]) -> None:
    participant = work.worksheet.setdefault(sheet.id_of(row), Participant(person))
    if person.ids or person.names or person.group:  # A blind worksheet takes no name back.
        participant.person = person
    status = worksheet.is_draft(sheet, row), worksheet.is_late(sheet, row), worksheet.extension(sheet, row)
    new = Sighting(worksheet.stamp_of(sheet, row), *status, after=work.downloads)
    seen = next((old for old in participant.sightings if _text(old) == _text(new)), None)
    if not seen:
        participant.sightings.append(seen := new)
    # A second reading, in another zone, replaces the first.
    for old in participant.sightings:
        old.stamp = new.stamp if old.stamp.text == new.stamp.text else old.stamp
    seen.extension = new.extension
    seen.given_with += [key for key in dict.fromkeys(fresh) if key not in seen.given_with]


def _text(sighting: Sighting) -> tuple[object, ...]:
    return sighting.stamp.text, sighting.draft, sighting.late, sighting.extension and sighting.extension.text


def _refresh(work: Work, fresh: Mapping[str, object]) -> None:
    """Files that are collected again after a later time in the worksheet were still the same then."""
    now = datetime.now(UTC)
    for sighting in (sighting for row in work.worksheet.values() for sighting in row.sightings):
        for upload in (work.uploads[key] for key in sighting.given_with if key in fresh):
            if sighting.stamp.time and upload.collected < sighting.stamp.time <= now:
                upload.collected = now
