"""Which of the senders whom no class list names are one person, and the id that each person gets."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from autograder.intake.identity import free_id
from autograder.people.person import Directory, Person, id_for
from autograder.people.whose import Known, Stranger


@dataclass(eq=False)
class Newcomer:
    person: Person = field(default_factory=lambda: Person(provisional=True))
    strangers: list[Stranger] = field(default_factory=list)
    assignments: set[str] = field(default_factory=set)
    id: str = ""
    by_name: bool = False  #: Whether only a name says that their senders are one person.
    namesakes: "list[Newcomer]" = field(default_factory=list)  #: Others who may be the same person.

    @property
    def is_vouched(self) -> bool:
        return any(stranger.vouched for stranger in self.strangers)

    def add(self, other: "Newcomer") -> None:
        self.person.learn(other.person)
        self.strangers += other.strangers
        self.assignments |= other.assignments


def newcomers(strangers: Iterable[tuple[str, Stranger]], known: Known) -> list[Newcomer]:
    """Works out which strangers are one person. Each comes with the assignment that they handed in."""
    senders: dict[object, Newcomer] = defaultdict(Newcomer)
    for assignment, stranger in strangers:
        senders[stranger.made_up or id(stranger)].add(Newcomer(stranger.person, [stranger], {assignment}))
    people = []
    for same in _linked(list(senders.values()), "id"):
        people += same if _differ_by_case(same) else [_merged(same)]
    found = []
    for alike in _linked(people, "name"):
        if alike[1:] and _may_be_one(alike):
            found.append(_merged(alike))
            found[-1].by_name = True
            continue
        for one in alike:
            others = (two for two in alike if two is not one and not two.person.contradicts(one.person))
            one.namesakes = [other for other in others if not (_is_settled(one) and _is_settled(other))]
        found += alike
    _name(found, known)
    return found


def _linked(people: list[Newcomer], by: str) -> list[list[Newcomer]]:
    """Groups the people who share an id, or a name, as `by` says."""
    only: dict[str, object] = {"names": []} if by == "id" else {"ids": {}}
    traits = {str(at): one.person.model_copy(update=only) for at, one in enumerate(people)}
    directory, sets = Directory(traits), {key: {key} for key in traits}
    for key, person in traits.items():
        for other in directory.find(person, but=key).students:
            if sets[other] is not sets[key]:
                sets |= dict.fromkeys(joint := sets[key] | sets[other], joint)
    distinct = {id(keys): keys for keys in sets.values()}.values()
    return [[people[at] for at in sorted(map(int, keys))] for keys in distinct]


def _differ_by_case(same: list[Newcomer]) -> bool:
    """`s1` and `S1` are two logins if both have handed in one assignment."""
    spelt = {(week, one.person.latest("login")) for one in same for week in one.assignments}
    return len({(week, login.casefold()) for week, login in spelt}) < len(spelt)


def _may_be_one(alike: list[Newcomer]) -> bool:
    """Moodle gives a student a new number each week. Namesakes have a week in common, or other ids."""
    weeks = [assignment for one in alike for assignment in one.assignments]
    differ = any(one.person.contradicts(other.person) for one in alike for other in alike)
    return len(weeks) == len(set(weeks)) and not differ and sum(map(_is_settled, alike)) < 2


def _is_settled(one: Newcomer) -> bool:
    return any(stranger.settled for stranger in one.strangers)


def _merged(same: list[Newcomer]) -> Newcomer:
    for other in same[1:]:
        same[0].add(other)
    return same[0]


def _name(people: list[Newcomer], known: Known) -> None:
    """Gives each person their login if a sender gave it, and otherwise the id of their first sender."""
    first = {made_up: at for at, made_up in reversed(list(enumerate(known.roster.made_up.values())))}
    taken = {student.casefold() for student in known.roster.people}
    for one in sorted(people, key=lambda one: not any(stranger.made_up for stranger in one.strangers)):
        senders = [stranger for stranger in one.strangers if stranger.made_up]
        if best := min(senders, key=lambda s: (s.person.provisional, first.get(s.made_up, 0)), default=None):
            is_free = best.made_up.casefold() not in taken
            one.id = best.made_up if is_free else free_id(best.made_up, best.made_up, taken)
            one.person.provisional = best.person.provisional
        else:
            one.id, one.person.provisional = id_for(one.person, taken), not one.person.ids
        taken.add(one.id.casefold())
