"""When work came, and the extensions and excuses that decide what that costs."""

import time
from contextlib import contextmanager

import pytest

from tests.term.moodle import WORK, one, row, sample_one
from tests.term.office import A, B
from tests.term.test_doubts import CANVAS, EARLY, LATE, SENT, filled
from tests.term.test_people import ROSTER, entered

pytestmark = pytest.mark.usefixtures("deadline")


@contextmanager
def zone(monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", name)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "status, mark",
    [
        (f"{SENT} - Extension granted until: Friday, 6 March 2026, 12:00 PM", "6"),
        (f"{SENT} - 1 day late - Extension granted until: Tuesday, 3 March 2026, 1:15 PM", "5.1"),
        (f"{SENT} - Extension granted until: Friday", "6"),
        (f"{SENT} - 1 day late - Extension granted until: Tuesday", ""),
    ],
)
def test_an_extension_in_a_fresh_worksheet_lifts_the_penalty(office, status, mark):
    office.run("grade", A, sample_one(office), "--sheet", stale := one(office, LATE, f"{SENT} - 2 days late"))
    assert entered(office, stale) == ["3.3"]
    office.run("export", A, "--sheet", fresh := one(office, LATE, status))
    office.run("export", A, "--sheet", stale)
    assert entered(office, fresh) == entered(office, stale) == [mark]


@pytest.mark.parametrize("zones, total", [(("UTC0", "CET-1"), 6), (("CET-1", "UTC0"), 5.1)])
def test_the_second_reading_of_a_worksheet_counts(office, monkeypatch, zones, total):
    download, sheet = sample_one(office), one(office, "Monday, 2 March 2026, 12:30 PM")
    for name in zones:
        with zone(monkeypatch, name):
            office.run("grade", A, download, "--sheet", sheet)
    assert office.grades() == {"Sample-One_1": total}


@pytest.mark.parametrize("how", ["a folder", "Moodle", "deleting timestamp.txt"])
def test_a_time_does_not_outlive_its_source(office, how):
    office.run("roster", office.file(ROSTER))
    late = office.folders({"s01": office.work(A)}, {"s01": "2026-03-04 12:00"})
    first = [sample_one(office), "--sheet", one(office, LATE)] if how == "Moodle" else [late]
    office.run("grade", A, *first)
    assert office.grades()["s01"] < 6
    if how == "deleting timestamp.txt":
        (office.root / WORK / "timestamp.txt").unlink()
    again = office.work(A, why="More.")
    second = {"a folder": office.folders({"s01": again}), "Moodle": sample_one(office, why="More.")}
    assert "No time of submission is known" in office.run("grade", A, second.get(how, late))
    assert office.grades()["s01"] == 6 and not list(office.root.glob("*/s01/*/timestamp.txt"))


def test_an_old_worksheet_does_not_date_a_new_upload(office):
    office.run("grade", A, sample_one(office, easy=0), "--sheet", old := one(office, EARLY))
    assert "time of an earlier upload" in office.run("grade", A, sample_one(office), "--sheet", old)
    assert office.grades() == {"Sample-One_1": None}
    office.run("export", A, "--sheet", one(office, LATE))
    assert office.grades() == {"Sample-One_1": 3.3}


def test_the_exchanges_offset_is_in_hours(office):
    office.run(
        "grade", A, office.zip({f"inbound/s01+{A}+2026-03-02 19:00:00.0 +08+x/a.ipynb": office.work(A)})
    )
    assert office.grades() == {"s01": 6}


def test_canvas_says_who_is_late_and_who_is_excused(office):
    sheet = office.file(CANVAS.replace("s02,A,", "s02,A,EX"))
    office.run("roster", sheet)
    office.run("grade", A, office.zip({"onesample_LATE_101_5001_a.ipynb": office.work(A)}), "--sheet", sheet)
    assert row(office, "s01") == ("6", "6", "9", f"{A}: late, with no time, so no penalty was taken.")
    assert row(office, "s02") == ("", "0", "0", f"{A}: excused.")
    unclear = office.file("student;time\ns01;2026-03-04 11:00\ns01;04.03.2026 11:00")
    assert "row 3" in office.run("attempt", A, "--times", unclear, code=1) and row(office, "s01")[0] == "6"
    office.run("attempt", A, "--times", office.file("Student,Time\ns01,2026-03-04 11:00\ns02,\n"))
    assert row(office, "s01") == ("4.2", "4.2", "9", "")
    office.run("excuse", A, "--student", "s02", "--undo")
    office.run("export", A, "--sheet", sheet)
    assert row(office, "s02") == ("0", "0", "9", f"{A}: not handed in.")


def test_a_later_weeks_sheet_excuses_from_an_earlier_week(graded):
    graded.run("grade", B, graded.folders({"s01": graded.work(B)}))
    sheet = f"Student,ID,SIS Login ID,Section,{A} (1),{B} (2)\nOne,101,s01,A,EX,\nTwo,102,s02,A,6,\n"
    graded.run("export", B, "--sheet", graded.file(sheet))
    assert row(graded, "s01")[:3] == ("", "6", "9")


def test_an_excuse_follows_the_student_and_keeps_their_marks(office):
    office.run("grade", A, sample_one(office))
    office.run("excuse", A, "--student", "Sample-One_1")
    office.run("roster", office.file(ROSTER))
    office.run("export", A, "--sheet", sheet := office.file(CANVAS))
    assert filled(office, sheet, "ID", f"{A} (1)")["101"] == "" and row(office, "s01")[:3] == ("", "0", "0")
    assert office.table("grades.csv")["s01"]["status"] == "excused"
    assert (
        office.nbgrader("export")[0] == 0 and office.table("grades.csv", "student_id")["s01"]["score"] == ""
    )
    office.run("excuse", A, "--student", "s01", "--undo")
    assert row(office, "s01")[:3] == ("6", "6", "9")
    assert "no student 's9'" in office.run("excuse", A, "--student", "s9", code=1)
    assert "no assignment" in office.run("excuse", "week-1", "--student", "s01", code=1)


def test_a_newer_sheet_can_take_back_an_extension_and_an_excuse(office):
    office.run("roster", office.file(CANVAS.replace("s02,A,", "s02,A,EX")))
    until = f"{SENT} - Extension granted until: Friday, 6 March 2026, 12:00 PM"
    office.run("grade", A, sample_one(office), "--sheet", one(office, LATE, until))
    assert (row(office, "s01")[0], row(office, "s02")[0]) == ("6", "")
    assert "a newer worksheet does not" in office.run("export", A, "--sheet", one(office, LATE))
    assert row(office, "s01")[0] == ""
    office.run("due", A, "2026-03-02 12:00", "--student", "s01")
    office.run(
        "export",
        A,
        "--sheet",
        office.file(CANVAS.replace("(1)", f"(1),Quiz on {A} (2)").replace("A,\n", "A,,EX\n")),
    )
    assert (row(office, "s01")[0], row(office, "s02")[0]) == ("3.3", "0")


def test_a_worksheet_from_a_clock_that_is_ahead_still_dates_the_work(office):
    office.run("due", A, "2097-03-02 12:00")
    office.run("grade", A, sample_one(office))
    office.run("export", A, "--sheet", one(office, "Monday, 4 March 2097, 11:00 AM"))
    assert office.grades() == {"Sample-One_1": 4.2}
