"""Takes in a class list: who is new, who is already known under some id, and who has left."""

from collections import Counter
from collections.abc import Sequence

from autograder.intake.collecting import recall, some
from autograder.intake.ledger import Roster, save
from autograder.intake.people import Directory, Person, spellings
from autograder.record.gradebook import Book
from autograder.record.joining import join, load_roster, new_id
from autograder.sheets.class_list import Listed


def enrol(book: Book, rows: Sequence[Listed]) -> list[str]:
    """Gives what was done, and each doubt."""
    roster = load_roster(book)
    people, left_out = roster.people, book.left_out()
    listed = {student for student, person in people.items() if person.listed and student not in left_out}
    found, doubts = _match(rows, people, listed)
    new, back, renamed = [], [], []
    for row, student in found:
        if student is None:
            # Work that was held back may lie under this very login.
            taken = {
                s: p for s, p in people.items() if p.entered or p.provisional or p.contradicts(row.person)
            }
            new.append(student := new_id(row.person, taken))
        person = people.setdefault(student, Person())
        if person.listed and row.person.names and row.person.names[0] not in person.names:
            renamed.append(student)
        back += [student] if student in left_out else []
        person.learn(row.person)
        person.group = row.person.group if row.has_group else person.group
        person.listed, person.entered, person.dropped, person.provisional = True, True, False, False
        facts = {"first_name": row.first, "last_name": row.last, "email": row.person.latest("email")}
        facts["lms_user_id"] = row.person.latest("canvas")
        book.gradebook.update_or_create_student(
            student, **{key: value for key, value in facts.items() if value}
        )
    absent = sorted(listed - {student for _, student in found})
    # One section's list, or a few who joined late, must not drop the rest. Nor may a row in doubt.
    is_partial = len(absent) > len(listed) / 2 or bool(doubts)
    for student in [] if is_partial else absent:
        people[student].dropped = True
    save(roster, Roster.path(book.course))
    notes = [note for name in book.course.lessons() for note in join(book, name)]

    people = load_roster(book).people
    active = people.keys() - book.left_out().keys()
    lines = [f"The roster has {sum(people[student].listed for student in active)} students."]
    news = {"New": new, "Back in the class": back, "Changed their name": renamed}
    news["Work now under a listed id"] = sorted({f"{old[1]} is {now[1]}" for old, now in book.moved.items()})
    lines += [f"{label}: {some(students)}." for label, students in news.items() if students]
    if absent and is_partial:
        lines.append(
            f"This list lacks {len(absent)} of the class, but as it seems incomplete it drops nobody."
        )
    elif absent:
        lines.append(
            f"Dropped, and left out of grades and feedback, though their marks are kept: {', '.join(absent)}."
        )
    if unlisted := sorted(s for s in active if people[s].entered and not people[s].listed):
        lines.append(f"In the gradebook, but on no class list: {', '.join(unlisted)}.")
    for name in book.course.lessons():
        if fresh := book.students_in("submitted", name) & active - book.students_in("autograded", name):
            intake = recall(book.course, name)
            if waiting := sorted(
                s for s in fresh if s not in intake.problems and not book.record_path(s, name).exists()
            ):
                lines.append(f"Work of {some(waiting)} is ready to grade: run `loopcraft grade {name}`.")
    return [*lines, *notes, *doubts]


def _match(
    rows: Sequence[Listed], people: dict[str, Person], listed: set[str]
) -> tuple[list[tuple[Listed, str | None]], list[str]]:
    """Each clear row with its student, None for a new one; and a sentence for each other row."""
    # A made-up id gives way to the listed one afterwards, when the work under it is joined.
    known = {s: p for s, p in people.items() if p.listed or (p.entered and not p.provisional)}
    directory = Directory(known)
    fits = [directory.find(row.person) for row in rows]
    by_id = Counter(student for fit in fits if fit.by == "id" for student in fit.students)
    by_name = Counter(student for fit in fits if fit.by == "name" for student in fit.students)
    ids = Counter(
        (kind, v.casefold()) for row in rows for kind, values in row.person.ids.items() for v in values
    )
    names = Counter(min(spellings(name)) for row in rows if not row.person.ids for name in row.person.names)
    found: list[tuple[Listed, str | None]] = []
    doubts = []
    for row, (students, by) in zip(rows, fits, strict=True):
        if by != "id":  # Whom another row fits by an id is not this row's namesake.
            students = [student for student in students if student not in by_id]
        twice = [v for kind, values in row.person.ids.items() for v in values if ids[kind, v.casefold()] > 1]
        twice += [name for name in row.person.names if not row.person.ids and names[min(spellings(name))] > 1]
        doubt = ""
        if twice:
            doubt = f"another row has {twice[0]} too"
        elif len(students) > 1:
            doubt = f"it fits {' and '.join(students)} alike"
        elif students and (by_id if by == "id" else by_name)[students[0]] > 1:
            doubt = f"it and another row both fit {students[0]}"
        elif students and by == "clash" and students[0] in listed:
            doubt = (
                f"{students[0]} has this name but other ids. If that is the same person, give the row that id"
            )
        if doubt:
            doubts.append(f"Row {row.number} ({row.label}) was not entered: {doubt}.")
        else:
            found.append((row, students[0] if students and by != "clash" else None))
    return found, doubts
