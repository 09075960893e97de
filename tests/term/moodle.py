"""What the tests of the rules share: one student's work on Moodle, and their row of the term's table."""

from tests.term.office import A
from tests.term.test_doubts import SENT
from tests.term.test_people import moodle, worksheet

WORK = f"submitted/s01/{A}"


def row(office, student):
    office.run("export")
    found = office.table("term-grades.csv")[student]
    return found[A], found["total"], found["max_total"], found["notes"]


def one(office, when, status=SENT):
    return worksheet(office, (1, "Sample One", "s01", "", status, when))


def sample_one(office, **answers):
    return office.zip({moodle("Sample One", 1): office.work(A, **answers)})
