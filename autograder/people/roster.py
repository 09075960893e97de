"""The facts about people: what class lists, grade sheets and Moodle's worksheets have said of them."""

from dataclasses import dataclass, field

from autograder.intake.layouts import Stamp
from autograder.people.person import Person


@dataclass
class Roster:
    #: Those whom a class list or nbgrader's own commands have named, by id.
    people: dict[str, Person] = field(default_factory=dict)
    #: After each class list that changed them, the members of each group.
    groups: list[dict[str, list[str]]] = field(default_factory=list)
    #: What the rows of grade sheets have said of people, by the platform and its id for the row.
    seen: dict[str, Person] = field(default_factory=dict)
    #: By a column's title and a key of `seen`: when the newest sheet was saved, and whether it said `EX`.
    excuses: dict[str, dict[str, tuple[float, bool]]] = field(default_factory=dict)
    trial: list[str] = field(default_factory=list)  #: The numbers of Canvas's test students.
    #: The id that each sender has for as long as nobody is known to be them.
    made_up: dict[str, str] = field(default_factory=dict)
    #: Those who have a row in the gradebook. To be missing there is to have been removed.
    entered: list[str] = field(default_factory=list)


@dataclass
class Sighting:
    """What one of Moodle's worksheets showed of a participant's submission."""

    stamp: Stamp
    draft: bool = False
    late: bool = False
    extension: Stamp | None = None  #: Its end.
    #: The uploads that came in the same command as the worksheet.
    given_with: list[str] = field(default_factory=list)
    after: int = 0  #: The number of the last download before this was first seen.
    saved: float = 0  #: When the newest worksheet that showed this was saved.


@dataclass
class Participant:
    person: Person
    groups: list[str] = field(default_factory=list)  #: Each that a worksheet has shown them in.
    sightings: list[Sighting] = field(default_factory=list)
