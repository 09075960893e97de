"""Enters among the facts what a download or a grade sheet says. The same one again adds nothing."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from autograder.course import Course
from autograder.gradebook.facts import AssignmentFacts, Facts
from autograder.gradebook.plan import AssignmentPlan
from autograder.intake.collecting import Collected, Upload
from autograder.intake.identity import made_up_id
from autograder.people.person import Participant, Person, Roster, Sighting, plain
from autograder.sheets import class_list, grade_sheet, headers
from autograder.sheets.class_list import ClassList
from autograder.sheets.grade_sheet import Sheet
from autograder.sheets.table import SheetRow
from autograder.terminal import some
from course_utils.grading.jobs import digest


def receive(facts: Facts, assignment: str, collected: Collected) -> list[str]:
    """Enters a download's uploads among the facts, and gives their ids."""
    work, names = facts.of(assignment), defaultdict(set)
    work.strays, order = collected.strays, work.downloads + 1
    for upload in collected.uploads:
        names[upload.who.key(assignment)].add(upload.who.name)
    by_sender = defaultdict(list)
    for upload in collected.uploads:
        # A Moodle group may have a participant's number.
        plain, named = (upload.who.key(assignment, with_name) for with_name in (False, True))
        upload.sender = named if len(names[plain]) > 1 or named in facts.roster.made_up else plain
        upload.order, upload.lists = order, len(facts.roster.groups)
        by_sender[upload.sender].append(upload)
    _make_up_ids(facts.roster, {sender: uploads[0] for sender, uploads in by_sender.items()})
    ids, known = [], defaultdict[str, dict[str, Upload]](dict)
    for key, old in work.uploads.items():
        known[old.sender][key] = old
    for sender, uploads in sorted(by_sender.items()):
        newest = max((old.order for old in known[sender].values()), default=0)
        keys = [enter(known[sender], upload) for upload in uploads]
        work.uploads |= known[sender]
        # With nothing else to go by, the one collected last counts, even if it was collected before.
        own = work.uploads[keys[0]]
        if own.order < newest and not own.replaced:
            own.order = order
        ids += keys
    # Gradescope lists a group's members anew in each export, and one may have been taken out.
    members = {(u.who.team, u.sender) for u in collected.uploads if u.who.kind == "gradescope" and u.who.team}
    teams = {team for team, _ in members}
    for upload in work.uploads.values():
        if upload.who.team in teams and (upload.who.team, upload.sender) not in members:
            upload.deleted = True
    return ids


def passed_over(found: AssignmentPlan, fresh: list[str]) -> list[str]:
    """Names those whose work in this download is older than what they had handed in."""
    given = set(fresh)
    sent = {s: own for s, own in found.rows.items() if given & {attempt.id for attempt in own.attempts}}
    students = [s for s, own in sent.items() if not given & {own.counted.id, own.attempts[-1].id}]
    said = "A later attempt, or one of their own, counts in place of this download's"
    return [f"{said}: {some(students)}. `loopcraft attempt` lists them."] if students else []


def add(uploads: dict[str, Upload], upload: Upload) -> str:
    key = digest([upload.sender, upload.now, upload.stamp.text, upload.serial])[:12]
    uploads.setdefault(key, upload).deleted = False
    return key


def enter(uploads: dict[str, Upload], new: Upload) -> str:
    """Adds the upload to `uploads`, and gives its id. One that has come before keeps its earlier id."""
    for key, old in ((key, old) for key, old in uploads.items() if old.sender == new.sender):
        # An older record kept no text of a time, and nothing of the files that the instructor had mended.
        times = (old.stamp.text == new.stamp.text, old.stamp.time and old.stamp.time == new.stamp.time)
        is_dated = bool(new.stamp.text and not old.stamp.text and new.who.prefix)
        is_then = any(times) or (is_dated and old.who.prefix == new.who.prefix)
        if is_then and old.serial == new.serial and old.files in (new.files, ""):
            # A name may have changed, a mark of lateness gone, or the computer's zone been put right.
            who = old.who if new.who.anonymous and not old.who.anonymous else new.who
            old.who, old.stamp, old.deleted = who, new.stamp if new.stamp.text else old.stamp, False
            if not old.now:  # Its folder was gone before the record kept any files.
                old.files = new.files
            return key
    return add(uploads, new)


def _make_up_ids(roster: Roster, senders: dict[str, Upload]) -> None:
    """Gives each new sender an id. No two ids differ by case alone."""
    taken = {student.casefold() for student in (*roster.made_up.values(), *roster.people)}
    for sender in sorted(senders.keys() - roster.made_up.keys()):
        who = senders[sender].who
        is_login = sender == f"login/{who.name}" and who.name in roster.people
        roster.made_up[sender] = who.name if is_login else made_up_id(who, sender, taken)
        taken.add(roster.made_up[sender].casefold())


def take_in_sheet(
    facts: Facts, course: Course, assignment: str, sheet: Sheet, fresh: Collection[str] = ()
) -> None:
    """Enters who is who, who is excused and Moodle's times. `fresh` uploads came in the same command."""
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


def take_in_excuses(facts: Facts, course: Course, sheet: Sheet) -> None:
    """A sheet that is given for the term's percent shows the excuses in its other columns."""
    places, titles = class_list.columns(sheet.header, sheet.rows), {c: sheet.header[c] for c in sheet.others}
    _name_columns(facts, course, titles.values())
    for row in sheet.rows if titles else ():
        if (listed := class_list.person_in(row, places)) and (number := sheet.id_of(row)):
            _note(facts, f"{sheet.kind}/{number}", listed.person, row, titles, sheet.table.saved)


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
    """Notes which columns are which assignment's. A title that only holds its name may be a quiz's."""
    for name in (*course.lessons(), *course.settings.out_of):
        known = {plain(text) for text in (name, course.title(name), name + course.title(name))}
        own = facts.of(name).columns
        own += [title for title in titles if plain(headers.title_in(title)) in known and title not in own]


def _note(
    facts: Facts, key: str, person: Person, row: SheetRow, titles: dict[int, str], saved: float
) -> None:
    facts.roster.seen[key] = person
    for column, title in titles.items():
        said = facts.roster.excuses.setdefault(title, {})
        said[key] = max(said.get(key, (0, False)), (saved, plain(row[column]) in headers.EXCUSED))


def _see(work: AssignmentFacts, sheet: Sheet, row: SheetRow, person: Person, fresh: list[str]) -> None:
    participant = work.worksheet.setdefault(sheet.id_of(row), Participant(person))
    if person.ids or person.names or person.group:  # A blind worksheet takes no name back.
        participant.person = person
    participant.groups = sorted({*participant.groups, person.group} - {""})
    new = replace(grade_sheet.sighting(sheet, row), after=work.downloads)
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
