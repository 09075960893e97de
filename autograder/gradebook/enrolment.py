"""Takes in a class list: who is new, who is already known under some id, and who has left."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from autograder.gradebook import receiving
from autograder.gradebook.book import Book
from autograder.gradebook.term import admitted, the_class
from autograder.people.person import Directory, Person, Roster, id_for, plain, spellings
from autograder.sheets.class_list import ClassList, Listed
from autograder.terminal import some


def enrol(book: Book, given: ClassList) -> list[str]:
    """Takes in the class list. Gives a line for each thing done, and for each doubt."""
    left_out, newcomers = book.left_out(), book.plan.people
    with book.learning() as facts:
        people = facts.roster.people
        listed = {student for student, person in people.items() if person.listed and student not in left_out}
        found, doubts = _match(given.students, people, listed)
        # One who has handed in under their login keeps its spelling. Any other id that is in use is taken.
        logins = {s.casefold(): s for s, p in newcomers.items() if s not in people and not p.provisional}
        taken = {s.casefold() for s in (*people, *newcomers)} - logins.keys()
        news: dict[str, list[str]] = {"New": [], "Back in the class": [], "Changed their name": []}
        for row, student in found:
            if student is None:
                student = id_for(row.person, taken)
                taken.add(student.casefold())
                news["New"].append(student := logins.get(student.casefold(), student))
            person = people.setdefault(student, Person())
            if person.listed and row.person.names and row.person.names[0] not in person.names:
                news["Changed their name"].append(student)
            news["Back in the class"] += [student] if student in left_out else []
            _take_over(book, student, row.person)
            person.learn(row.person)
            person.group = row.person.group if row.has_group else person.group
            person.listed, person.dropped = True, False
            _describe(book, student, row)
        absent = sorted(listed - {student for _, student in found})
        # One section's list, or a few who joined late, must not drop the rest. Nor may a row in doubt.
        is_partial = len(absent) > len(listed) / 2 or bool(doubts)
        for student in [] if is_partial else absent:
            people[student].dropped = True
        _note_groups(facts.roster)
        receiving.take_in_list(facts, book.course, given)
    book.place()

    students = [student.id for student in the_class(book)]
    lines = [f"The roster has {sum(book.plan.people[student].listed for student in students)} students."]
    news["Work now under a listed id"] = sorted({f"{old[1]} is {now[1]}" for old, now in book.moved.items()})
    lines += [f"{label}: {some(own)}." for label, own in news.items() if own]
    if absent and is_partial:
        lines.append(
            f"This list lacks {len(absent)} of the class, but as it seems incomplete it drops nobody."
        )
    elif absent:
        lines.append(
            f"Dropped, and left out of grades and feedback, though their marks are kept: {', '.join(absent)}."
        )
    if unlisted := [student for student in students if not book.plan.people[student].listed]:
        lines.append(f"In the gradebook, but on no class list: {', '.join(unlisted)}.")
    if others := [f"row {other.number} ({next(filter(None, other.row.texts))})" for other in given.others]:
        lines.append(f"Passed over, as no student: {some(others)}.")
    return [*lines, *_what_waits(book), *doubts]


def _what_waits(book: Book) -> list[str]:
    lines = []
    for name, work in sorted(book.facts.assignments.items()):
        found = book.plan.of(name)
        rows, fresh = found.rows, ((s, own) for s, own in work.gradings.items() if not own.is_stale)
        graded = {student for student, own in fresh if own.files == rows[student].counted.upload.now}
        if waiting := [student for student in admitted(book, name)[0] if student not in graded]:
            lines.append(f"Work of {some(waiting)} is ready to grade: run `loopcraft grade {name}`.")
        lines += [f"{name}: No score for {student}: {own.held}" for student, own in rows.items() if own.held]
        in_groups = {student for student, own in found.offered.items() if own[0].team}
        if joined := sorted(in_groups - found.doubts.keys() - rows.keys()):
            lines.append(
                f"{name}: {some(joined)} joined a group after it had handed in. If its work is theirs too, "
                "choose it with `loopcraft attempt`."
            )
        moved = {new for given, new in book.moved.values() if given == name}
        if named := [f"{rows[s].who.name} is {s}" for s in sorted(rows.keys() & moved) if rows[s].by_name]:
            lines.append(f"{name}: Joined by name, as the download gives no id: {some(named, '; ')}.")
    return lines


def _describe(book: Book, student: str, row: Listed) -> None:
    """Stores the student's name and address for nbgrader's own pages and exports."""
    about = {"first_name": row.first, "last_name": row.last, "email": row.person.latest("email")}
    about["lms_user_id"] = row.person.latest("canvas")
    book.gradebook.update_or_create_student(student, **{key: value for key, value in about.items() if value})


def _take_over(book: Book, student: str, row: Person) -> None:
    """An id that an earlier list gave to somebody else is no longer theirs."""
    for other, person in book.facts.roster.people.items():
        for kind in row.ids.keys() & person.ids.keys() if other != student and person.listed else ():
            if kept := [value for value in person.ids[kind] if value not in row.ids[kind]]:
                person.ids[kind] = kept
                continue
            del person.ids[kind]
            if (column := {"email": "email", "canvas": "lms_user_id"}.get(kind)) and other in book.students():
                book.gradebook.update_or_create_student(other, **{column: None})


def _note_groups(roster: Roster) -> None:
    groups = defaultdict(list)
    for student, person in sorted(roster.people.items()):
        if plain(person.group) and not person.dropped:
            groups[plain(person.group)].append(student)
    if [groups] != (roster.groups[-1:] or [{}]):
        roster.groups.append(dict(groups))


def _match(
    rows: Sequence[Listed], people: dict[str, Person], listed: set[str]
) -> tuple[list[tuple[Listed, str | None]], list[str]]:
    """Pairs each clear row with its student, or None for a new one. Each other row gets a sentence."""
    directory = Directory(people)
    fits = [directory.find(row.person) for row in rows]
    # A list that mends two swapped numbers fits both students in both rows. Their logins settle it.
    logins = [row.person.latest("login") for row in rows]
    fits = [
        fit._replace(students=[login]) if login in fit.students and set(fit.students) <= set(logins) else fit
        for fit, login in zip(fits, logins, strict=True)
    ]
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
