"""No slip, damaged file or full disk loses a mark without a word and a way back."""

import re
import shutil
import subprocess
import sys

import pytest

from autograder.gradebook import history
from tests.grading.classroom import command
from tests.term.crashes import state_of
from tests.term.office import A, B, Office


def canvas(office, week, first, **answers):
    return office.zip({f"s{n}_10{n}_{first + n}_a.ipynb": office.work(week, **answers) for n in (1, 2)})


def way_back(said):
    return re.findall(r"`loopcraft restore (\d+)`", said)[-1]


def test_the_wrong_weeks_download_changes_nothing(office):
    office.run("grade", A, canvas(office, A, 5000))
    before = office.snapshot()
    said = office.run("grade", A, canvas(office, B, 6000), code=1)
    assert f"mostly of another assignment: 2 of its 2 submissions are not of {A}, but of {B}" in said
    assert office.snapshot() == before


def test_one_wrong_notebook_is_told_and_the_right_one_stays(office):
    office.run("grade", A, canvas(office, A, 5000))
    mixed = office.zip({"s1_101_6001_a.ipynb": office.work(B), "s2_102_6002_a.ipynb": office.work(A)})
    assert f"s1_101: A later attempt holds the notebook of {B}" in office.run("grade", A, mixed)
    assert office.grades() == {"s1_101": 6, "s2_102": 6}


def test_restore_goes_back_and_forth_with_the_attempts(office):
    office.run("grade", A, canvas(office, A, 5000, why="First."))
    office.mark(A, "s1_101", "why", 3)
    said = office.run("grade", A, canvas(office, A, 6000, easy=0, why="Second."))
    assert f"s1_101, {A}: down from 9 to 7" in said and "look at it again: s1_101." in said
    office.run("grade", B, canvas(office, B, 7000))
    assert f"before grade {A}" in office.run("restore")
    for totals, answer in (({"s1_101": 9, "s2_102": 6}, "First."), ({"s1_101": 13, "s2_102": 10}, "Second.")):
        said = office.run("restore", way_back(said))
        assert office.totals() == totals
        assert "have changed" not in office.run("export", A) and answer in office.page(A, "s1_101")
        office.run("grade", A)
        assert office.totals() == totals
    assert "No state 999" in office.run("restore", 999, code=1)


def test_a_removed_student_stays_removed(graded):
    graded.mark(A, "s02", "why", 3)
    status, log = graded.nbgrader("db", "student", "remove", "s02", "--force")
    assert status == 0 and f"s02, {A}: 9 was withdrawn" in log
    graded.run("export", A)
    assert graded.grades() == {"s01": 6}
    assert "s02: This student was removed from the gradebook" in graded.run("grade", A, graded.source)
    for step in ("submitted", "autograded", "feedback"):
        shutil.rmtree(graded.root / step / "s02")
    assert "s02" not in graded.run("grade", A) and graded.totals() == {"s01": 6}
    assert not list(graded.root.glob("*/s02"))
    graded.run("restore", way_back(log))
    assert graded.totals() == {"s01": 6, "s02": 9}


DAMAGE = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "overwritten": lambda path: path.write_text("student,score\n" * 100),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_gradebook_stops_everything_and_can_be_restored(graded, damage):
    graded.mark(A, "s01", "why", 3)
    graded.run("export", A)
    DAMAGE[damage](graded.root / "gradebook.db")
    said = [graded.run(*words, code=1) for words in (["export", A], ["grade", A], ["status"])]
    for words in (["export"], ["autograde", A]):
        status, log = graded.nbgrader(*words)
        assert status == 1 and "Traceback" not in log and way_back(log) == way_back(said[0])
    graded.run("restore", way_back(said[-1]))
    assert graded.totals() == {"s01": 9, "s02": 6}


def test_an_older_copy_of_the_gradebook_is_noticed(graded):
    old = (graded.root / "gradebook.db").read_bytes()
    graded.mark(A, "s01", "why", 3)
    graded.run("export", A)
    (graded.root / "gradebook.db").write_bytes(old)
    said = graded.run("grade", A)
    assert "since the last command" in said and "down from 9 to 6" in said


@pytest.mark.parametrize(
    "lost", [".loopcraft/results/folders.json", ".loopcraft/attempts", "submitted", "autograded", "feedback"]
)
def test_what_follows_from_the_facts_is_put_right(graded, lost):
    before = state_of(graded.root)
    shutil.rmtree(path) if (path := graded.root / lost).is_dir() else path.write_text("{")
    graded.run("grade", A)
    assert state_of(graded.root) == before


@pytest.mark.skipif(sys.platform == "win32", reason="It limits the size of a file.")
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_full_disk_gets_a_sentence_and_costs_no_page(graded, is_kept):
    graded.mark(A, "s01", "why", 3)
    if is_kept:  # Then the first thing to be written is the page.
        graded.totals()
    limited = ["bash", "-c", 'ulimit -f 2; exec "$@"', "-", *command("autograder", "export", A)]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 1 and "The disk is full" in done.stderr and "Traceback" not in done.stderr
    assert "Score: 6.0" in graded.page(A, "s01")
    graded.run("export", A)
    assert "Score: 9.0" in graded.page(A, "s01")


@pytest.mark.parametrize("limit, value", [("LATEST", 4), ("MOST_BYTES", 1)])
def test_the_history_is_bounded(graded, monkeypatch, limit, value):
    monkeypatch.setattr(history, limit, value)
    for number in range(12):
        graded.mark(A, "s01", "why", number / 4)
        graded.run("export")
    states = list(graded.root.glob(".loopcraft/history/*.json"))
    assert 3 <= len(states) < 9 and len(list(graded.root.glob(".loopcraft/history/contents/*"))) < 32
    graded.run("restore", min(int(path.stem) for path in states))
    assert 6 < graded.totals()["s01"] < 8.75


def test_a_gradebook_that_an_older_kit_put_elsewhere_is_fetched(deadline, graded, monkeypatch):
    (graded.root / ".loopcraft/intake").mkdir()
    moved = graded.root.rename(graded.root.with_name("Why compile?"))
    (moved / "gradebook.db").rename(moved.with_name("Why compile"))
    monkeypatch.chdir(moved)
    assert Office(moved).totals() == {"s01": 5.1, "s02": 6} and (moved / "gradebook.db").exists()
