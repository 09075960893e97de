"""A kill or a full disk at each write of each command. A rerun must end as an unbroken run does."""

import os
import re
import shutil

import pytest

from tests.term.crashes import FAULTS, run_broken, state_of
from tests.term.office import A, B

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")

ROSTER = "id,name,lms_user_id\ns01,Sample One,101\ns02,Sample Two,102\n"
SHEET = f"Student,ID,SIS Login ID,Section,{A} (1)\nPoints Possible,,,,9\nOne,101,s01,A,\nTwo,102,s02,A,EX\n"


def canvas(office, first, **answers):
    names = {1: "onesample", 2: "twosample"}
    return office.zip(
        {f"{name}_10{n}_{first + n}_a.ipynb": office.work(A, **answers) for n, name in names.items()}
    )


def mend(office):
    (office.root / f"submitted/onesample_101/{A}/a.ipynb").write_text(office.work(A, tiled=0).text())
    (office.root / f"submitted/twosample_102/{A}/timestamp.txt").write_text("2026-03-04 12:00 UTC")
    return ["grade", A]


def omit(office):
    office.edit("loopcraft.toml", "[late]", 'omit = ["why01"]\n[late]')
    office.run("build")
    return ["grade", A]


def enter(office):
    office.append("loopcraft.toml", "[out_of]\nquiz = 10")
    rows = f"twosample_102,{A},why01,2,Fair.,m1\nonesample_101,quiz,total,7,,m1\n"
    return ["enter", office.file(f"student,assignment,question,mark,comment,marker\n{rows}")]


COMMANDS = {
    "enter": enter,
    "grade": lambda office: ["grade", A, canvas(office, 7000, tiled=0)],
    "mend": mend,
    "omit": omit,
    "roster": lambda office: ["roster", office.file(ROSTER)],
    "restore": lambda office: ["restore", office.way_back],
    "export": lambda office: ["export", A, "--sheet", office.file(SHEET)],
    "attempt": lambda office: [
        "attempt",
        A,
        "--student",
        "onesample_101",
        "--use",
        1,
        "--at",
        "2026-03-04 9:00Z",
    ],
    "excuse": lambda office: ["excuse", B, "--student", "onesample_101"],
    "due": lambda office: ["due", A, "2026-03-09 12:00 UTC", "--student", "twosample_102"],
}


@pytest.fixture
def term(office):
    """Two Canvas students have two attempts each, and one has a manual mark and an extension."""
    office.append("loopcraft.toml", "[late]\npercent_per_day = 10")
    office.run("due", A, "2026-03-02 12:00 UTC")
    office.run("grade", A, canvas(office, 5000, easy=0, why="Because."))
    office.mark(A, "onesample_101", "why", 3, comment="Well put.")
    office.run("due", A, "2026-03-03 12:00 UTC", "--student", "onesample_101")
    office.way_back = re.findall(r"restore (\d+)", office.run("restore"))[-1]
    office.run("grade", A, canvas(office, 6000, why="Because."))
    return office


def each_break(office, words, fault, step):
    """Yields after each broken run, which starts from the course as it is now."""
    start = shutil.copytree(office.root, office.root.with_name("start"))
    writes = run_broken(office, words)
    office.unbroken = state_of(office.root)
    for at in range(step // 2, writes, step):
        shutil.rmtree(office.root)
        os.chdir(shutil.copytree(start, office.root))
        run_broken(office, words, fault, at)
        yield at


@pytest.mark.whole_lessons
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", COMMANDS)
def test_each_write_of_each_command(term, name, fault):
    words = COMMANDS[name](term)
    for at in each_break(term, words, fault, 1):
        term.run(*words)
        assert state_of(term.root) == term.unbroken, f"write {at}"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_restore_can_still_be_undone(term, fault):
    words = COMMANDS["restore"](term)
    for _ in each_break(term, words, fault, 9):
        term.run("restore", re.findall(r"`loopcraft restore (\d+)` undoes", term.run(*words))[0])
        term.run("grade", A)
        assert term.grades() == {"onesample_101": 9, "twosample_102": 6}


def test_any_other_command_finishes_a_killed_roster(term):
    for _ in each_break(term, COMMANDS["roster"](term), "kill", 17):
        term.run("export", A)
        assert list(term.grades().values()) == [9, 6]
        assert {path.name for path in term.root.glob("submitted/*")} == term.grades().keys()
        assert len(state_of(term.root)[f"{A}-feedback-canvas.zip"]) == 2
