"""Applies the rules to the whole term: who is in the class, and what each of them has handed in.

Nothing that it finds is kept, so a fact that comes late has the same effect as one that came first.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from autograder.gradebook import when, which
from autograder.gradebook.facts import AssignmentFacts, Decisions, Facts
from autograder.gradebook.which import Choice, TimedAttempt
from autograder.intake.collecting import Upload
from autograder.intake.identity import Identity
from autograder.people import whose
from autograder.people.newcomers import Newcomer, newcomers
from autograder.people.person import Directory, Person, is_participant, words
from autograder.people.whose import SETTLE, Claim, Known


@dataclass(frozen=True)
class Own:
    """One student's work on one assignment, or work that waits under a made-up id for its owner."""

    attempts: list[TimedAttempt]  #: The oldest first.
    choice: Choice
    held: str = ""  #: Why it is not clear whose it is. It is not graded until that is settled.
    by_name: bool = False

    @property
    def counted(self) -> TimedAttempt:
        return self.choice.attempt

    @property
    def who(self) -> Identity:
        """What the platform last called them, which is how it wants their mark and their feedback."""
        named = [a for a in self.attempts if a.upload.who.prefix and not a.upload.who.anonymous]
        attempt = named[-1] if named else self.counted
        return replace(attempt.upload.who, team=attempt.team)


@dataclass
class AssignmentPlan:
    rows: dict[str, Own] = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)  #: For a student, why held work may be theirs.
    #: For a student, the attempts that are not theirs by the rules, but that the instructor may choose.
    offered: dict[str, list[TimedAttempt]] = field(default_factory=dict)
    extensions: dict[str, when.Extension] = field(default_factory=dict)
    excused: set[str] = field(default_factory=set)

    def partners(self) -> list[list[str]]:
        """Each set of students whose work is one joint piece."""
        joint = defaultdict(list)
        for student, own in self.rows.items():
            if own.counted.team and not own.held:
                joint[own.counted.team, own.counted.upload.files].append(student)
        return [students for students in joint.values() if students[1:]]


@dataclass
class TermPlan:
    people: dict[str, Person]  #: The roster's people, and the newcomers.
    assignments: dict[str, AssignmentPlan] = field(default_factory=dict)
    #: For a made-up id that has given way, the students whose work was under it.
    successors: dict[str, list[str]] = field(default_factory=dict)
    namesakes: set[str] = field(default_factory=set)  #: Newcomers who may be one person with another.

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.people)

    def of(self, assignment: str) -> AssignmentPlan:
        return self.assignments.get(assignment) or AssignmentPlan()


def work_out(facts: Facts) -> TermPlan:
    known = Known(facts.roster)
    plan = TermPlan(dict(facts.roster.people))
    claims = {
        name: whose.claims(work.uploads, work.worksheet, work.inherited, known)
        for name, work in sorted(facts.assignments.items())
    }
    strangers = [(name, s) for name, own in claims.items() for claim in own.values() for s in claim.strangers]
    everyone = newcomers(strangers, known)
    taken_in = [one for one in everyone if one.is_vouched or not known.is_closed]
    plan.people |= {one.id: one.person for one in taken_in}
    plan.namesakes = {one.id for one in taken_in if one.namesakes}
    newcomer_of = {id(stranger): one for one in taken_in for stranger in one.strangers}
    for name, own in claims.items():
        work = facts.assignments[name]
        chosen = {
            s: work.uploads[d.chosen[0]].sender for s, d in work.decisions.items() if d.chosen and d.chosen[0]
        }
        for key, claim in own.items():
            _settle(work.uploads[key], claim, chosen, newcomer_of)
            made_up = facts.roster.made_up[work.uploads[key].sender] if claim.owners else ""
            if made_up and made_up not in plan.people:
                plan.successors[made_up] = claim.owners
    for name, own in claims.items():
        plan.assignments[name] = found = _assignment(facts, facts.assignments[name], own, plan)
        for one in (one for one in taken_in if name not in one.assignments):
            if others := [other.id for other in one.namesakes if name in other.assignments]:
                found.doubts[one.id] = f"The work of {' or '.join(others)} may be theirs. {SETTLE}"
    return plan


def _settle(upload: Upload, claim: Claim, chosen: dict[str, str], newcomer_of: dict[int, Newcomer]) -> None:
    """Puts newcomers' ids for the strangers, and gives a sender to the student they were `chosen` for."""
    found = [newcomer_of.get(id(stranger)) for stranger in claim.strangers]
    if all(found):
        claim.owners = list(dict.fromkeys([*claim.owners, *(one.id for one in found if one)]))
        claim.by_name |= any(one and one.by_name for one in found)
    else:
        name = upload.who.name
        claim.doubt = f"{name} is not on the roster, under any id or name that it gives. {SETTLE}"
        claim.owners, claim.suspects = [], claim.owners
    if chose := [s for s in (*claim.suspects, *claim.joined) if chosen.get(s) == upload.sender]:
        claim.owners, claim.doubt = [*claim.owners, *chose], ""


def _assignment(
    facts: Facts, work: AssignmentFacts, claims: dict[str, Claim], plan: TermPlan
) -> AssignmentPlan:
    found, decisions, shown = AssignmentPlan(), _decisions(work, plan), _worksheets(work, claims)
    keys = defaultdict(list)
    for key, claim in claims.items():
        for student in claim.owners or [facts.roster.made_up[work.uploads[key].sender]]:
            keys[student].append(key)

    def attempts(student: str, own: list[str]) -> list[TimedAttempt]:
        cases = (
            when.TimeClues(key, work.uploads[key], decisions[student], shown.get(key, [])) for key in own
        )
        return [TimedAttempt(c.id, c.upload, t, claims[c.id].team) for c in cases for t in when.timings(c)]

    for student, own in sorted(keys.items()):
        sure = [key for key in own if claims[key].owners]
        ordered = which.in_order(attempts(student, sure or own))
        choice = which.choose(ordered, decisions[student])
        claim = claims[choice.attempt.id]
        found.rows[student] = Own(ordered, choice, claim.doubt, claim.by_name)
    for key, claim in claims.items():
        for student in {*claim.suspects, *claim.joined} - {*claim.owners}:
            found.doubts |= {student: claim.doubt} if claim.doubt else {}
            found.offered.setdefault(student, []).extend(attempts(student, [key]))
    senders = {
        work.uploads[k].who.number: c.owners
        for k, c in claims.items()
        if work.uploads[k].who.kind == "moodle" and not c.team
    }
    for number, row in work.worksheet.items():
        if extension := when.Extension.of(row.sightings):
            students = senders.get(number) or _the_one(plan.directory, row.person)
            found.extensions |= dict.fromkeys(students, extension)
    excuses = facts.roster.excuses
    said = [(told, key) for title in work.columns for key, told in excuses.get(title, {}).items()]
    for key, (_, is_excused) in {key: told for told, key in sorted(said)}.items():  # The newest sheet counts.
        found.excused.update(_the_one(plan.directory, facts.roster.seen[key]) if is_excused else ())
    found.excused |= {student for student, own in decisions.items() if own.excused}
    found.excused -= {student for student, own in decisions.items() if own.excused is False}
    return found


def _the_one(directory: Directory, row: Person) -> list[str]:
    fit = directory.find(row)
    return fit.students if len(fit.students) == 1 and fit.by != "clash" else []


def _decisions(work: AssignmentFacts, plan: TermPlan) -> dict[str, Decisions]:
    """Gathers the decisions under today's ids. One made under that id overrules one under a former id."""
    found: dict[str, Decisions] = defaultdict(Decisions)
    for given, decided in sorted(work.decisions.items(), key=lambda entry: entry[0] in plan.people):
        for own in (found[student] for student in plan.successors.get(given, [given])):
            own.excused = own.excused if decided.excused is None else decided.excused
            own.chosen, own.times = decided.chosen or own.chosen, own.times | decided.times
    return found


def _worksheets(work: AssignmentFacts, claims: dict[str, Claim]) -> dict[str, list[when.Timing]]:
    senders = defaultdict(list)
    for key in claims if work.worksheet else ():
        if work.uploads[key].who.kind == "moodle":
            senders[work.uploads[key].sender].append(key)
    found: dict[str, list[when.Timing]] = {}
    for keys in senders.values():
        who, team = work.uploads[keys[-1]].who, words(claims[keys[-1]].team)
        if team:
            rows = [row for row in work.worksheet.values() if team in map(words, row.groups)]
        else:
            row = work.worksheet.get(who.number)
            rows = [row] if row and is_participant(who, row.person) else []
        sightings = [sighting for row in rows for sighting in row.sightings]
        found |= when.from_worksheets({key: work.uploads[key] for key in keys}, sightings)
    return found
