"""Which attempt counts, and what becomes of the manual marks when another does."""

import pytest

from tests.term.moodle import WORK, one, sample_one
from tests.term.office import A
from tests.term.test_doubts import CANVAS, EARLY, LATE, SENT, filled
from tests.term.test_people import ROSTER, entered, moodle, worksheet

pytestmark = pytest.mark.usefixtures("deadline")


@pytest.mark.parametrize("platform", ["folders", "Moodle"])
@pytest.mark.parametrize("choice", [("--use", 1), ("--at", "2026-03-02 11:00")])
def test_a_choice_is_for_one_student_and_stays(office, platform, choice):
    office.run("roster", office.file(ROSTER))
    names, work = {"s01": "Sample One", "s02": "Sample Two"}, office.work(A, why="Because.")
    for when, prose in (("2026-03-02 11:15", EARLY), ("2026-03-04 13:15", LATE)):
        given = [office.folders(dict.fromkeys(names, work), dict.fromkeys(names, when))]
        if platform == "Moodle":
            sheet = worksheet(office, *((s[2], name, s, "", SENT, prose) for s, name in names.items()))
            given = [office.zip({moodle(name, s[2]): work for s, name in names.items()}), "--sheet", sheet]
        office.run("grade", A, *given)
    office.mark(A, "s01", "why", 3)
    listed = office.run("attempt", A, "--student", "s01").splitlines()
    assert listed[0].startswith("1. 2026-03-02 11:15 UTC") and "COUNTS" in listed[1]
    assert "s01 has 9 of 9" in office.run("attempt", A, "--student", "s01", *choice)
    office.run("grade", A, *given)
    assert office.grades() == {"s01": 9, "s02": 3.3}
    assert "no attempt 3" in office.run("attempt", A, "--student", "s01", "--use", 3, code=1)


def test_each_attempt_keeps_the_marks_that_it_was_given(office):
    for answer, easy, mark in (("First.", 1, 3), ("Second.", 0, 1)):
        office.run("grade", A, office.folders({"s01": office.work(A, easy, why=answer)}))
        office.mark(A, "s01", "why", mark)
    for number, answer, total in ((1, "First.", 9), (2, "Second.", 5)):
        office.run("attempt", A, "--student", "s01", "--use", number)
        assert "look at it again" not in office.run("export", A) and office.grades() == {"s01": total}
        assert answer in office.page(A, "s01") and answer in (office.root / WORK / "work.ipynb").read_text()


def test_nbgraders_collect_brings_a_new_attempt_and_a_mend_does_not(office):
    office.run("grade", A, office.folders({"s01": office.work(A, easy=0)}, {"s01": "2026-03-02 11:00"}))
    (office.root / WORK / "work.ipynb").write_text(office.work(A, tiled=0).text())
    assert "2." not in office.run("attempt", A, "--student", "s01")
    office.run("grade", A)
    (office.root / WORK / "work.ipynb").write_text(office.work(A).text())
    (office.root / WORK / "timestamp.txt").write_text("2026-03-03 11:00:00.0 UTC")
    assert office.nbgrader("autograde", A)[0] == 0 and office.totals() == {"s01": 5.1}
    assert "s01 has 2 of 9" in office.run("attempt", A, "--student", "s01", "--use", 1)


@pytest.mark.parametrize(
    "first, second",
    [
        ("Lab_s01_attempt_2026-03-02-07-00-00_a.ipynb", "Lab_s01_attempt_2026-03-04-07-00-00.txt"),
        ("1-7 - Sample One - Mar 2, 2026 700 AM/a.ipynb", "1-7 - Sample One - Mar 4, 2026 700 AM/a.pdf"),
    ],
)
def test_an_attempt_with_no_notebook_leaves_the_notebook_counting(office, first, second):
    office.run("roster", office.file(ROSTER))
    office.run("grade", A, office.zip({first: office.work(A), second: "Name: Sample One (s01)"}))
    assert office.grades() == {"s01": 6}


@pytest.mark.parametrize(
    "cell, change, entered",
    [
        ("easy", {"easy": 1}, ""),
        ("why", {"why": "Other."}, ""),
        ("why", {"easy": 1}, "7"),
        ("easy", {"tiled": 0}, "1"),
    ],
)
def test_a_manual_mark_waits_for_a_look_when_its_own_answer_changes(office, cell, change, entered):
    answers, sheet = {"easy": 0, "why": "Because."}, office.file(CANVAS)
    office.run("grade", A, office.folders({"s01": office.work(A, **answers)}))
    office.mark(A, "s01", cell, 1)
    office.run("grade", A, office.folders({"s01": office.work(A, **answers | change)}), "--sheet", sheet)
    assert filled(office, sheet, "ID", f"{A} (1)")["101"] == entered
    office.mark(A, "s01", cell, 1)
    office.run("export", A, "--sheet", sheet)
    assert filled(office, sheet, "ID", f"{A} (1)")["101"] != ""


@pytest.mark.parametrize(
    "draft", ["Draft (not submitted)", "Entwurf (nicht abgegeben)", "Borrador (no enviado)"]
)
def test_a_draft_is_held_back_until_it_is_chosen(office, draft):
    said = office.run("grade", A, sample_one(office), "--sheet", sheet := one(office, EARLY, draft))
    assert (
        "(row 2) is a draft" in said
        and "download the worksheet again" in said
        and entered(office, sheet) == [""]
    )
    office.run("attempt", A, "--student", "Sample-One_1", "--use", 1)
    office.run("export", A, "--sheet", sheet)
    assert entered(office, sheet) == ["6"]


def test_setting_a_time_does_not_change_which_attempt_counts(office):
    for easy, day in ((0, 3), (1, 5)):
        office.run(
            "grade", A, office.folders({"s01": office.work(A, easy)}, {"s01": f"2026-03-0{day} 12:00"})
        )
    assert "s01 has 6 of 9" in office.run("attempt", A, "--student", "s01", "--at", "2026-03-02 12:00")
    (office.root / WORK / "timestamp.txt").write_text(
        "2026-03-05 12:00:00.0 UTC"
    )  # As `collect --update` does.
    assert office.totals() == {"s01": 6}
    assert "s01 has 3.3 of 9" in office.run("attempt", A, "--student", "s01", "--at", "none")
    assert "s01 has 3.1 of 9" in office.run("attempt", A, "--student", "s01", "--use", 1)
    assert "s01 has 3.3 of 9" in office.run("attempt", A, "--student", "s01", "--use", "none")


def test_a_pdf_in_a_zip_or_from_the_exchange_is_no_attempt(office):
    office.run("grade", A, office.folders({"s01": office.work(A)}, {"s01": "2026-03-01 12:00"}))
    later = office.zip({"s01/a.zip": office.zip({"a.pdf": "%PDF"}).read_bytes()})
    assert "holds no notebook" in office.run("grade", A, later) and office.grades() == {"s01": 6}
    (office.root / WORK / "work.ipynb").rename(office.root / WORK / "notes.pdf")
    (office.root / WORK / "timestamp.txt").write_text("2026-03-04 12:00 UTC")
    office.run("grade", A)
    assert office.grades() == {"s01": 6}


def test_extra_credit_and_an_omitted_mark_are_looked_at_again_too(office):
    office.run("grade", A, office.folders(dict.fromkeys(["s01", "s02"], office.work(A, 0, why="Because."))))
    office.mark(A, "s01", "easy", extra=1)
    office.mark(A, "s02", "why", 3)
    second = office.folders({"s01": office.work(A), "s02": office.work(A, 0, why="Other.")})
    for omit, source in (('["why01"]', []), ('["why01"]', [second]), ("[]", [])):
        (office.root / "loopcraft.toml").write_text(f"omit = {omit}")
        office.run("build")
        office.run("grade", A, *source, "--sheet", sheet := office.file(CANVAS))
    assert set(filled(office, sheet, "SIS Login ID", f"{A} (1)").values()) == {"9", ""}


def test_looking_at_a_submission_changes_nothing(graded):
    (checkpoints := graded.root / WORK / ".ipynb_checkpoints").mkdir()
    (checkpoints / "work-checkpoint.ipynb").write_text("{}")
    assert graded.totals()["s02"] == 6 and "changed" not in graded.run("export", A).lower()
