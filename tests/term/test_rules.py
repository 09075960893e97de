"""Whose, which attempt and when are worked out from the facts, in whatever order those came."""

import itertools
import os
import shutil
import time
from contextlib import contextmanager

import pytest

from tests.term.office import A, B, Office, gradescope_metadata
from tests.term.test_doubts import CANVAS, EARLY, LATE, SENT, filled
from tests.term.test_people import ROSTER, entered, moodle, worksheet

WORK = f"submitted/s01/{A}"


@pytest.fixture
def office(office, in_utc):
    """Each day after noon on 2 March costs 0.9 of the 9 points."""
    office.append("loopcraft.toml", "[late]\npercent_per_day = 10")
    office.run("due", A, "2026-03-02 12:00 UTC")
    return office


@contextmanager
def zone(monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", name)
        time.tzset()
        yield
    time.tzset()


def row(office, student):
    office.run("export")
    found = office.table("term-grades.csv")[student]
    return found[A], found["total"], found["max_total"], found["notes"]


def one(office, when, status=SENT):
    return worksheet(office, (1, "Sample One", "s01", "", status, when))


def sample_one(office, **answers):
    return office.zip({moodle("Sample One", 1): office.work(A, **answers)})


@pytest.mark.parametrize(
    "roster, names",
    [
        ("id,name,Pair\n1,Sample One,Sample Two\n2,Sample Two,Sample One", ["Sample One_7", "Sample Two_8"]),
        ("id,name,Pair\n1,Sample One,2\n2,Sample Two,1", ["1", "2"]),
        ("id,group\n1,1\n2,1\n3,2\n4,2", ["1", "2", "3"]),
    ],
)
def test_a_students_name_in_the_group_column_takes_nobodys_mark(office, roster, names):
    office.run("roster", office.file(roster))
    names = [f"{name}_assignsubmission_file" if "_" in name else name for name in names]
    office.run(
        "grade", A, office.folders({name: office.work(A, name == names[0] and 1, 0) for name in names})
    )
    assert {student: total for student, total in office.totals().items() if total != 0} == {"1": 2}


def test_names_that_fit_students_and_groups_alike_are_a_doubt(office):
    office.run("roster", office.file("id,group\n1,1\n2,1\n3,2\n4,2"))
    said = office.run("grade", A, office.folders({"1": office.work(A), "2": office.work(A, easy=0)}))
    assert "names both a student and a group" in said and set(office.totals().values()) == {None}


def test_an_omitted_mark_comes_back_under_the_students_new_id(office):
    office.run("grade", A, sample_one(office, why="Because."))
    office.mark(A, "Sample-One_1", "why", 3)
    for omit in ('["why01"]', "[]"):
        (office.root / "loopcraft.toml").write_text(f"omit = {omit}")
        office.run("build")
        office.run("grade", A)
        office.run("roster", office.file(ROSTER))
    assert office.totals()["s01"] == 9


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


def test_work_between_namesakes_is_a_doubt_for_both_and_keeps_its_marks(office):
    office.run("grade", A, sample_one(office, why="Because."))
    office.mark(A, "Sample-One_1", "why", 3)
    office.run("due", A, "2026-03-09 12:00", "--student", "Sample-One_1")
    assert "withdrawn" in office.run("roster", office.file(ROSTER + "s04,Sample One,s04@example.edu,\n"))
    for student in ("s01", "s04"):
        score, total, _, notes = row(office, student)
        assert (score, total) == ("", "") and "not clear whether Sample One is s01 or s04" in notes
    office.run("export", A, "--sheet", one(office, LATE))
    assert office.totals() == {"s01": 9, "s02": 0, "s03": 0, "s04": 0}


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


@pytest.mark.parametrize("roster", [None, ROSTER, "id\ns01\ns02", "id,name\ns01,Sample One\ns02,Sample One"])
def test_brightspace_may_put_the_login_before_the_name(office, roster):
    if roster:
        office.run("roster", office.file(roster))
    sheet = office.file(
        f"Username,{A} Points Grade <Numeric MaxPoints:9>,End-of-Line Indicator\n#s01,,#\n#s02,,#"
    )
    download = office.zip({"31001-7702 - s01 Sample One - Mar 1, 2026 1053 PM/a.ipynb": office.work(A)})
    office.run("grade", A, download, "--sheet", sheet)
    assert list(filled(office, sheet, "Username", f"{A} Points Grade <Numeric MaxPoints:9>").values()) == [
        "6",
        "",
    ]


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
    "name, legacy", [("Wałęsa", "cp1250"), ("Образец", "cp1251"), ("Échantillon", "mac-roman")]
)
def test_a_roster_is_read_right_or_refused(office, name, legacy):
    text = f"id,name\ns01,Sample {name}\n"
    assert "row 2, is not UTF-8 text" in office.run("roster", office.file(text.encode(legacy)), code=1)
    office.run("roster", office.file(text.encode("utf-16")))
    office.run("grade", A, office.zip({moodle(f"Sample {name}", 1): office.work(A)}))
    assert office.grades() == {"s01": 6}


@pytest.mark.parametrize(
    "text",
    [
        CANVAS + '"Student, Test",999,,A,\n',
        CANVAS + f'"Student, Test",999,{"5f" * 20},A,\n',
        CANVAS + f'"Teilnehmer, Test",999,{"5f" * 20},A,\n',
        "id,name\ns01,Sample One\ns02,Sample Two\nTotal,2\n",
        "id,name\ns01,Sample One\ns02,Test Student\n\nTotal: 2 students,\nExported on 2 March,\n",
        "name,id\nSample One,s01\nSample Two,s02\nCount,2\n",
        "id\ncount1\nmean22\nteacher_previewuser\n",
        "id,name\ns01,Sample One\ns02,\nEnrolled,2\nMax,=COUNTA(A2:A3)\nEnd of report,\n2,\n",
        "id,name,role\ns01,Sample One,Student\ns02,Sample Two,Student\nt01,Sample Three,Teacher\n",
    ],
)
def test_rows_that_are_no_student(office, text):
    assert "The roster has 2 students" in office.run("roster", office.file(text))


def test_a_gradebook_that_an_older_kit_put_elsewhere_is_fetched(graded, monkeypatch):
    (graded.root / ".loopcraft/intake").mkdir()
    moved = graded.root.rename(graded.root.with_name("Why compile?"))
    (moved / "gradebook.db").rename(moved.with_name("Why compile"))
    monkeypatch.chdir(moved)
    assert Office(moved).totals() == {"s01": 5.1, "s02": 6} and (moved / "gradebook.db").exists()


def arrivals(office):
    """For each story, what comes in and the totals that it must end in."""
    roster = ["roster", office.file(ROSTER + "s04,Sample One,s04@example.edu,\n")]
    people = [(1, "Sample One", "s04", "", SENT, LATE), (2, "Sample Three", "s03", "", SENT, EARLY)]
    both = office.zip({moodle(name, n): office.work(A, easy=n - 1) for n, name, *_ in people})
    second = ["grade", A, sample_one(office), "--sheet", one(office, LATE)]
    first = ["grade", A, sample_one(office, easy=0), "--sheet", one(office, EARLY)]
    team = office.zip({"teama_101_5001_a.ipynb": office.work(B), "stranger_109_5002_a.ipynb": office.work(B)})
    return {
        "namesakes": (
            [roster, ["grade", A, both], ["grade", A, both, "--sheet", worksheet(office, *people)]],
            [0, 0, 6, 1.3],
        ),
        "two attempts": ([roster, first, second], [3.3, 0, 0, 0]),
        "a group and a stranger": ([roster, ["grade", B, team], first], [10, 6, 0, 0]),
    }


@pytest.mark.parametrize("story", ["namesakes", "two attempts", "a group and a stranger"])
def test_the_order_of_arrival_changes_no_total(office, story):
    steps, totals = arrivals(office)[story]
    for number, order in enumerate(itertools.permutations(steps)):
        os.chdir(root := shutil.copytree(office.root, office.root.with_name(f"order-{number}")))
        for words in order:
            Office(root).run(*words)
        Office(root).run("grade", A)
        assert Office(root).totals() == dict(zip(["s01", "s02", "s03", "s04"], totals, strict=True)), order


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


@pytest.mark.parametrize(
    "roster",
    [
        "id,name,Partner email\ns01,Sample One,s02@example.edu\ns02,Sample Two,s01@example.edu",
        "id,Pair\ns01,Sample Two\ns02,Sample One",
    ],
)
def test_a_column_about_the_partner_gives_them_no_mark(office, roster):
    office.run("roster", office.file(roster))
    office.run("grade", A, download := sample_one(office))
    assert row(office, "s02")[0] == "0" if "name" in roster else office.grades() == {"Sample-One_1": None}
    office.run("grade", A, download, "--sheet", one(office, EARLY))
    assert office.totals() == {"s01": 6, "s02": 0}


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


def test_a_groups_marks_when_its_members_change(office):
    office.run("roster", office.file(ROSTER))
    office.run("grade", A, office.zip({moodle("Team A", 1): office.work(A, why="Because.")}))
    office.mark(A, "s01", "why", 3)
    said = office.run("roster", office.file(ROSTER.replace("s03@example.edu,", "s03@example.edu,Team A")))
    assert "s03 joined a group" in said and office.totals()["s03"] == 0
    office.run("attempt", A, "--student", "s03", "--use", 1)
    office.run("grade", A, office.folders({"s01": office.work(A, easy=0)}))
    office.run("attempt", A, "--times", office.file("student,date,time\ns02,2026-03-03,11:00"))
    assert [office.totals()[student] for student in ("s02", "s03")] == [8.1, 8.1]


def test_gradescope_can_take_a_member_out_of_a_group(office):
    for members in (["s01", "s02"], ["s01", "s03"]):
        metadata = gradescope_metadata({"submission_1": (members, "2026-03-01 12:00:00 Z")})
        office.run(
            "grade",
            A,
            office.zip({"submission_1/a.ipynb": office.work(A), "submission_metadata.yml": metadata}),
        )
    assert office.grades() == {"s01": 6, "s03": 6}


def test_a_pick_between_namesakes_can_be_changed(office):
    office.run("roster", office.file("id,name\ns01,Sample One\ns04,Sample One"))
    office.run("grade", A, sample_one(office))
    for student, other in (("s01", "s04"), ("s04", "s01")):
        office.run("attempt", A, "--student", student, "--use", 1)
        assert office.totals() == {student: 6, other: 0}


def test_looking_at_a_submission_changes_nothing(graded):
    (checkpoints := graded.root / WORK / ".ipynb_checkpoints").mkdir()
    (checkpoints / "work-checkpoint.ipynb").write_text("{}")
    assert graded.totals()["s02"] == 6 and "changed" not in graded.run("export", A).lower()


def test_canvass_test_student_is_nobody_even_with_work(office):
    download = office.zip(
        {name: office.work(A) for name in ("onesample_101_5001_a.ipynb", "studenttest_999_5002_a.ipynb")}
    )
    office.run("grade", A, download, "--sheet", office.file(CANVAS + '"Student, Test",999,,A,\n'))
    assert office.totals() == {"onesample_101": 6}
