"""Finds whose each piece of work is, and puts it under that person's id. In doubt it does neither."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from autograder.intake import attempts
from autograder.intake.collecting import some
from autograder.intake.identity import Identity, free_id
from autograder.intake.ledger import Ledger, Record, Roster, digest, load, save
from autograder.intake.people import Directory, Person, words
from autograder.record import entries, moving
from autograder.record.gradebook import Book

_SETTLE = (
    "Take in a class list that says so with `loopcraft roster FILE`, or give the grade sheet with --sheet."
)


@dataclass
class _Claim:
    """Whose the work under one id is."""

    owners: list[str] = field(default_factory=list)
    by: str = "id"
    doubt: str = ""
    traits: Person = field(default_factory=Person)


def load_roster(book: Book) -> Roster:
    """With those whom only the gradebook, or a course folder of format 1, knows."""
    roster = load(Roster, Roster.path(book.course))
    if unknown := set(roster.ids.values()) - roster.people.keys():
        for name in book.course.lessons():
            for student, record in load(Ledger, Ledger.path(book.course, name)).students.items():
                if student in unknown:
                    roster.people.setdefault(student, Person.of(record.who))
    students = book.gradebook.students
    for student in students:
        person = roster.people.setdefault(student.id, Person())
        name = " ".join(filter(None, [student.first_name, student.last_name]))
        person.learn(Person.having(name, email=student.email or "", canvas=student.lms_user_id or ""))
        person.entered = True
    if not students and not book.recorded_students():  # The gradebook was started afresh.
        for person in roster.people.values():
            person.entered = False
    return roster


def join(
    book: Book, assignment: str, fresh: Collection[str] = (), rows: Mapping[str, list[Person]] | None = None
) -> list[str]:
    """`fresh` are the ids that were just collected, and `rows` what a grade sheet says of each id.

    Gives what the instructor should know of it.
    """
    return _Joining(book, assignment, set(fresh), rows or {}).run()


class _Joining:
    def __init__(
        self, book: Book, assignment: str, fresh: set[str], rows: Mapping[str, list[Person]]
    ) -> None:
        self.book, self.assignment, self.fresh, self.rows = book, assignment, fresh, rows
        self.roster = load_roster(book)
        self.people = self.roster.people
        self.ledger = load(Ledger, Ledger.path(book.course, assignment))
        self.is_closed = any(person.listed for person in self.people.values())
        self.directory = Directory({s: p for s, p in self.people.items() if p.entered or p.listed})
        self.present = book.students_in("submitted", assignment)
        self.marked = {s for (_, s), entry in entries.read(book.gradebook, assignment).items() if entry.parts}
        self.by_name: list[str] = []
        self.new: list[str] = []
        self.notes: list[str] = []

    def run(self) -> list[str]:
        had_students = any(person.entered for person in self.people.values())
        if self.is_closed:  # Folders that nbgrader collected, or that were put there by hand.
            for student in self.present - self.ledger.students.keys() - self.book.students():
                folder = attempts.folder(self.book.course, student, self.assignment)
                self.ledger.students[student] = Record(who=Identity("folder", student), digest=digest(folder))
        ours = sorted(self.ledger.students.keys() & (self.present | self.marked))
        claims = {student: self._claim(student) for student in ours}
        self._find_rivals(claims)
        try:
            for student, claim in claims.items():
                self._apply(student, claim)
        finally:
            if self.ledger.students:
                save(self.ledger, Ledger.path(self.book.course, self.assignment))
            save(self.roster, Roster.path(self.book.course))
        if self.by_name:
            self.notes.append(f"Joined by name, as the download gives no id: {some(self.by_name, '; ')}.")
        if self.new and had_students:
            self.notes.append(f"New in the gradebook: {some(self.new)}.")
        return self.notes

    def _claim(self, student: str) -> _Claim:
        who = self.ledger.students[student].who
        person = self.people.setdefault(student, Person.of(who))
        rows = self.rows.get(student, [])
        if team := self._team(student, who, rows):
            return team
        traits = Person() if who.team and who.kind != "gradescope" else Person.of(who)
        for row in rows:
            traits.learn(row)
        if (
            person.entered
            and rows
            and self.directory.find(traits) != ([student], "id")
            and person.contradicts(traits)
        ):
            self.notes.append(
                f"The sheet gives {student} another login or address. See that this is one person."
            )
            return _Claim([student])
        if person.listed or (person.entered and not person.provisional):
            if who.kind == "canvas" and person.listed and person.names and not who.team:
                self._check_canvas_name(student, who)
            return _Claim([student], traits=traits)
        evidence = person.model_copy(deep=True)
        evidence.learn(traits)
        fit = self.directory.find(evidence, but=student)
        if not fit.by and who.kind == "folder" and len(words(who.name)) > 1:
            fit = self.directory.find(Person.having(who.name), but=student)
        others = fit.students
        if person.entered:
            # It has a row already, which gives way only to a better one.
            others = [s for s in others if not self.people[s].provisional or (fit.by == "id" and s < student)]
            is_clear = (
                len(others) == 1 and fit.by != "clash" and (fit.by == "id" or self.people[others[0]].listed)
            )
            return _Claim(others if is_clear else [student], fit.by, traits=evidence)
        if fit.by in ("id", "name") and (len(others) == 1 or self._are_one(others)):
            return _Claim(others[:1], fit.by, traits=evidence)
        if fit.by in ("id", "name") or (fit.by == "clash" and self.is_closed):
            return _Claim(doubt=f"It is not clear whether {who.name} is {' or '.join(others)}. {_SETTLE}")
        if self.is_closed and not rows and not who.anonymous:
            return _Claim(
                doubt=f"{who.name} is not on the roster, under any id or name that it gives. {_SETTLE}"
            )
        return _Claim([student], traits=evidence)

    def _team(self, student: str, who: Identity, rows: list[Person]) -> _Claim | None:
        members = self.ledger.teams.get(who.name, [])
        if who.team and student not in self.fresh:
            return None
        if (
            not members
            and who.kind == "moodle"
            and rows
            and all(words(r.group) == words(who.name) for r in rows)
        ):
            found = [self._member(row) for row in rows]
            if not all(found):
                return _Claim(doubt=f"It is not clear who the members of {who.name} are. {_SETTLE}")
            members = found
        if not members and who.kind in ("canvas", "moodle", "folder"):
            members = self.directory.members(who.name)
        if not members and who.kind == "folder" and len(parts := re.split(r" *[+&,] *", who.name)) > 1:
            fits = [self.directory.find(Person.having(login=part)) for part in parts]
            members = [fit.students[0] for fit in fits] if all(len(fit.students) == 1 for fit in fits) else []
        if not members:
            return None
        # Canvas files a group's work under one member's number. If that is nobody's in it, it is not the
        # group's.
        known = self.directory.find(Person.having(canvas=who.number)).students if who.kind == "canvas" else []
        if any(student not in members and not self.people[student].provisional for student in known):
            return None
        return _Claim(list(dict.fromkeys(members)), "team")

    def _member(self, row: Person) -> str:
        fit = self.directory.find(row)
        if len(fit.students) == 1 and fit.by != "clash":
            student = fit.students[0]
        elif fit.by in ("id", "name") or not (row.ids or row.names):
            return ""
        else:
            student = new_id(row, self.people)
            self.people[student] = Person(provisional=not row.ids)
        self.people[student].learn(row)
        return student

    def _are_one(self, students: list[str]) -> bool:
        """Format 1 gave a Moodle student a new row each week. Namesakes have some week in common."""
        people = [self.people[student] for student in students]
        handed_in = [
            path.name
            for s in students
            for path in (self.book.course.submitted / s).glob("[!.]*")
            if path.is_dir()
        ]
        return all(p.provisional and not p.ids for p in people) and len(handed_in) == len(set(handed_in))

    def _check_canvas_name(self, student: str, who: Identity) -> None:
        if student in self.fresh and not self.people[student].is_called(who.name):
            self.notes.append(
                f"{student}'s work came under the name {who.name!r}. If that is a group, only {student} has "
                "its mark until the roster has a `group` column."
            )

    def _find_rivals(self, claims: dict[str, _Claim]) -> None:
        """Two pieces of work for one person: the later counts where that is known, and otherwise neither."""
        wanting = defaultdict(list)
        for student, claim in claims.items():
            for owner in claim.owners:
                wanting[owner].append(student)
        for owner, rivals in wanting.items():
            own = {owner} & (self.present | self.marked)
            for student in set(rivals) - own:
                claim = claims[student]
                others = sorted({*rivals, *own} - {student})
                if all(self._prevails(student, other, claims) for other in others):
                    continue
                if claim.by == "team" and len(claim.owners) > 1:
                    claim.owners.remove(owner)
                    if student in self.fresh:
                        self.notes.append(f"{owner} handed in other work than their group's, and it counts.")
                elif claim.by == "name" and not self.is_closed and others == [owner]:
                    claim.owners = [student]  # A namesake.
                else:
                    claim.owners = []
                    claim.doubt = (
                        f"This work and that under {', '.join(others)} both seem to be {owner}'s. Remove "
                        f"the one that does not count from {self.book.course.submitted.name}/. If they are "
                        f"namesakes: {_SETTLE}"
                    )

    def _prevails(self, student: str, other: str, claims: dict[str, _Claim]) -> bool:
        ours, theirs, by = self.ledger.students[student], self.ledger.students.get(other), claims[student].by
        if student not in self.present:  # A killed run had begun to move it.
            return True
        if theirs and by == "team" and theirs.who.team == ours.who.name:
            return True
        if by == "name" or (student in self.marked and other in self.marked):
            return False
        if other in claims and claims[other].by == "team" and other not in claims[other].owners:
            return by != "team"
        if theirs and theirs.digest == ours.digest:
            return other in claims and claims[other].owners == [other]
        if theirs and theirs.time and ours.time:
            return ours.time > theirs.time
        return student in self.fresh and other not in self.fresh

    def _apply(self, student: str, claim: _Claim) -> None:
        record, person = self.ledger.students[student], self.people[student]
        if claim.doubt and person.entered:
            self.notes.append(f"{student} keeps a row of their own. {claim.doubt}")
            return
        record.doubt = claim.doubt
        if claim.by == "team":
            self.ledger.teams.setdefault(record.who.name, claim.owners)
            record.who = replace(record.who, team=record.who.name)
        for owner in sorted(claim.owners, key=lambda owner: owner == student):
            self._enrol(owner, claim.traits)
            if owner != student:
                is_last = student not in claim.owners and owner == claim.owners[-1]
                moving.hand_over(self.book, self.assignment, self.ledger, student, owner, keep=not is_last)
        if claim.owners and student not in claim.owners:
            if claim.by == "name":
                self.by_name.append(f"{record.who.name} is {claim.owners[0]}")
            moving.forget(self.book, self.roster, student, None if claim.by == "team" else claim.owners[0])

    def _enrol(self, student: str, traits: Person) -> None:
        person = self.people.setdefault(student, Person())
        # Canvas runs names together, and may give a group's; a listed person's own are better.
        person.learn(
            traits.model_copy(update={"names": []}) if person.listed and "canvas" in traits.ids else traits
        )
        if not person.entered and student not in self.book.recorded_students():
            self.book.gradebook.update_or_create_student(student)
            person.entered = True
            self.new.append(student)


def unjoined(book: Book) -> list[str]:
    """Says which rows of the gradebook may not be one person each."""
    people, left = load_roster(book).people, book.left_out()
    people = {student: person for student, person in people.items() if person.entered and student not in left}
    if any(person.listed for person in people.values()):
        odd, why = [s for s, person in people.items() if not person.listed], "On no class list"
    else:
        directory, why = Directory(people), "Known by no name, or by the same as another"
        made_up = {
            student: person for student, person in people.items() if person.provisional and not person.ids
        }
        odd = [
            s for s, person in made_up.items() if not person.names or directory.find(person, but=s).students
        ]
    return [f"{why}, so the row may be somebody else's too: {some(sorted(odd))}. {_SETTLE}"] if odd else []


def new_id(person: Person, people: Mapping[str, Person]) -> str:
    name = "-".join(" ".join(person.names[:1]).replace(",", " ").split())
    wanted = (
        person.latest("login") or person.latest("email").partition("@")[0] or person.latest("sis") or name
    )
    wanted = wanted or f"student_{person.latest('canvas')}"
    return free_id(wanted, f"login/{wanted}", {student.casefold() for student in people})
