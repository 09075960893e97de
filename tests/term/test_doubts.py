"""Slips, and downloads that disagree with the roster or the sheet."""

import json
import time

import pytest

from tests.term.office import A, B
from tests.term.test_people import ROSTER, entered, moodle, worksheet

NUMBERED = (
    "id,name,lms_user_id,group\ns01,Sample One,101,Team A\ns02,Sample Two,102,Team A\ns03,Sample Three,103,\n"
)
CANVAS = f"Student,ID,SIS Login ID,Section,{A} (1)\nPoints Possible,,,,9\n"
CANVAS += '"One, Sample",101,s01,A,\n"Two, Sample",102,s02,A,\n'
COLUMN = f"{A} [Total Pts: 9 Score] |1"
BLACKBOARD = f"Last Name,First Name,Username,{COLUMN}\nOne,Sample,s01,\n"
EARLY, LATE, SENT = (
    "Monday, 2 March 2026, 11:15 AM",
    "Wednesday, 4 March 2026, 1:15 PM",
    "Submitted for grading",
)


def strict(office):
    office.append("loopcraft.toml", "[late]\nzero_after_days = 0")
    office.run("due", A, "2026-03-02 12:00 UTC")


def filled(office, sheet, key, column):
    return {k: row[column] for k, row in office.table(f"{sheet.stem}-filled.csv", key).items()}


def blackboard(office, *logins):
    return office.zip({f"Lab_{s}_attempt_2026-03-02-12-30-00_a.ipynb": office.work(A) for s in logins})


def test_a_login_is_not_somebody_elses_surname(office):
    office.run("grade", A, blackboard(office, "lee", "s01"))
    office.run("export", A, "--sheet", sheet := office.file(BLACKBOARD + "Lee,Dana,dl77,\n"))
    assert filled(office, sheet, "Username", COLUMN) == {"s01": "6", "dl77": ""}


def test_a_partners_impossible_mark_is_held_back_too(office):
    office.run("roster", office.file(ROSTER))
    office.run("grade", A, office.folders({"s01+s02": office.work(A, why="Because.")}))
    office.mark(A, "s01", "why", 30)
    office.run("export", A, "--sheet", sheet := office.file(CANVAS))
    assert filled(office, sheet, "ID", f"{A} (1)")["102"] == ""


def test_a_manual_mark_given_out_of_other_points_is_named(graded):
    graded.mark(A, "s01", "why", 3)
    graded.mark(A, "s02", "why", 3)
    graded.append("loopcraft.toml", "[points]\nwhy01 = 10")
    graded.run("build")
    graded.run("grade", A)
    said = graded.run("export", A)
    assert "or its points changed, so look at it again: s01, s02." in said


def test_a_download_with_no_notebook_does_not_lock_the_class_out(office):
    right = office.zip({f"s{n}_10{n}_500{n}_a.ipynb": office.work(A) for n in (1, 2, 3)})
    office.run("grade", A, right)
    essays = office.zip({f"s{n}_10{n}_600{n}_essay.pdf": "%PDF-1.4" for n in (1, 2, 3)})
    assert "mostly of another assignment" in office.run("grade", A, essays, code=1)
    said = office.run("grade", A, office.zip({"s1_101_6001_essay.pdf": "%PDF-1.4"}))
    assert f"s1_101: A later attempt holds no notebook of {A}" in said
    assert set(office.grades().values()) == {6}


def test_canvas_anonymous_marks_follow_the_named_download(office):
    office.run("roster", office.file(NUMBERED))
    work = office.work(A, why="Because.")
    office.run("grade", A, office.zip({"anon_aB3xZ_5001_a.ipynb": work}))
    office.mark(A, "anon_aB3xZ", "why", 3)
    office.run("grade", A, office.zip({"onesample_101_5001_a.ipynb": work}), "--sheet", office.file(CANVAS))
    assert office.totals() == {"s01": 9, "s02": 0, "s03": 0}


def test_a_worksheet_that_contradicts_the_rosters_group(office):
    office.run("roster", office.file(ROSTER))
    office.run("grade", A, office.zip({moodle("Team A", 1): office.work(A)}))
    rows = (
        (1, "Sample One", "s01", "Team A"),
        (2, "Sample Two", "s02", "Team B"),
        (3, "Sample Three", "s03", "Team A"),
    )
    office.run("export", A, "--sheet", sheet := worksheet(office, *rows))
    assert entered(office, sheet)[1] == ""


def test_a_fresh_worksheets_later_time_is_not_ignored(office):
    strict(office)
    stale = worksheet(office, (1, "S One", "s01", "", SENT, EARLY))
    office.run("grade", A, office.zip({moodle("S One", 1): office.work(A)}), "--sheet", stale)
    said = office.run("export", A, "--sheet", worksheet(office, (1, "S One", "s01", "", SENT, LATE)))
    assert "S-One_1: Moodle's worksheet shows a change" in said and office.grades() == {"S-One_1": None}


@pytest.mark.parametrize("case", ["no sheet", "date in digits", "unreadable timestamp.txt"])
def test_work_with_no_time_under_a_late_policy_is_named(office, case):
    strict(office)
    if case == "unreadable timestamp.txt":
        files = {"s01/a.ipynb": office.work(A), "s01/timestamp.txt": "04.03.2026 13:00"}
        office.run("grade", A, office.zip(files | {"s02/a.ipynb": office.work(A)}))
    else:
        office.run("grade", A, office.zip({moodle("S One", 1): office.work(A)}))
    row = (1, "S One", "s01", "", SENT, "04/03/2026 13:15")
    said = office.run("export", A, *(["--sheet", worksheet(office, row)] if case == "date in digits" else []))
    assert "No time of submission is known" in said


def test_an_older_group_download_does_not_replace_a_later_one(office):
    office.run("roster", office.file(NUMBERED))
    office.run("grade", A, office.zip({"teama_101_6001_a.ipynb": office.work(A, easy=0)}))
    office.run("grade", A, office.zip({"teama_101_5001_a.ipynb": office.work(A)}))
    assert office.grades() == {"s01": 4, "s02": 4}


def test_a_join_by_name_gives_way_to_the_sheet(office):
    office.run("roster", office.file(ROSTER))
    office.run("grade", A, office.zip({moodle("Sample One", 14): office.work(A)}))
    office.run("roster", office.file(ROSTER + "s04,Sample One,s04@example.edu,\n"))
    office.run("grade", A, "--sheet", worksheet(office, (11, "Sample One", "s01"), (14, "Sample One", "s04")))
    assert office.totals() == {"s01": 0, "s02": 0, "s03": 0, "s04": 6}


def test_a_corrected_roster_corrects_the_numbers(office):
    office.run("roster", office.file("id,name,lms_user_id\ns01,Sample One,102\ns02,Sample Two,101\n"))
    office.run("roster", office.file("id,name,lms_user_id\ns01,Sample One,101\ns02,Sample Two,102\n"))
    files = {
        "onesample_101_5001_a.ipynb": office.work(A),
        "twosample_102_5002_a.ipynb": office.work(A, easy=0),
    }
    office.run("grade", A, office.zip(files))
    assert office.totals() == {"s01": 6, "s02": 4}


def test_a_canvas_group_with_no_group_column_is_named(office):
    office.run("roster", office.file(CANVAS))
    assert "teama" in office.run("grade", A, office.zip({"teama_101_5001_a.ipynb": office.work(A)}))


def test_a_private_address_is_not_somebody_elses_login(office):
    office.run("roster", office.file("id,name\njsmith,John Smith\njs42,Jane Smith\n"))
    who = {
        ":submitters": [{":name": "Jane Smith", ":email": "jsmith@gmail.com"}],
        ":created_at": "2026-03-02 12:00:00 Z",
    }
    files = {
        "submission_1/a.ipynb": office.work(A),
        "submission_metadata.yml": json.dumps({"submission_1": who}),
    }
    assert "Its id is that of jsmith, but its name that of js42" in office.run("grade", A, office.zip(files))
    assert set(office.grades().values()) == {None}


def test_last_comma_first_is_no_pair(office):
    office.run("roster", office.file("id,name\nlee,Dana Lee\nkim,Kim Novak\nklee,Kim Lee\n"))
    office.run("grade", A, office.folders({"Lee, Kim": office.work(A)}))
    assert office.totals() == {"klee": 6, "kim": 0, "lee": 0}


def test_a_pairs_folder_with_no_roster(office):
    office.run("grade", A, office.folders({"s01+s02": office.work(A), "s03": office.work(A)}))
    office.run("grade", B, office.folders({s: office.work(B) for s in ("s01", "s02", "s03")}))
    assert office.totals() == {"s01": 12, "s02": 12, "s03": 12}


def test_a_written_answer_in_a_code_cell_waits_for_a_marker(office):
    work = office.work(A).add("why01", "# It went well because the tile divides the channels.")
    office.run("grade", A, office.folders({"s01": work}))
    assert office.report_rows(A)["s01"][2] == "waiting"


def test_a_draft_is_named_in_the_terms_table(office):
    strict(office)
    sheet = worksheet(office, (1, "S One", "s01", "", "Draft (not submitted)", LATE))
    office.run("grade", A, office.zip({moodle("S One", 1): office.work(A)}), "--sheet", sheet)
    assert "as a draft" in office.run("export")
    assert office.table("term-grades.csv")["S-One_1"]["notes"].startswith(f"{A}: in doubt. Moodle's")
    assert office.totals() == {"S-One_1": None}


def test_the_same_download_under_the_right_zone_mends_the_time(office, monkeypatch):
    strict(office)
    download = blackboard(office, "s01")
    try:
        for zone in ("UTC0", "CET-1"):
            with monkeypatch.context() as patch:
                patch.setenv("TZ", zone)
                time.tzset()
                office.run("grade", A, download)
    finally:
        time.tzset()
    assert office.grades() == {"s01": 6}


def test_a_zones_name_in_a_timestamp_is_not_passed_over(office):
    strict(office)
    files = {"s01/a.ipynb": office.work(A), "s01/timestamp.txt": "2026-03-02 09:00:00 PST"}
    office.run("grade", A, office.zip(files | {"s02/a.ipynb": office.work(A)}))
    assert "s01: The time '2026-03-02 09:00:00 PST' has the zone PST" in office.run("export", A)
    assert office.grades() == {"s01": None, "s02": 6}


def test_an_offset_typed_in_submitted(graded):
    strict(graded)
    (graded.root / f"submitted/s01/{A}/timestamp.txt").write_text("2026-03-02 12:30:00 +0100")
    graded.run("grade", A)
    assert graded.grades()["s01"] == 6


def test_another_lessons_empty_column_is_not_filled(graded):
    sheet = graded.file(CANVAS.replace(A, "Lesson 02"))
    assert "no column is named for" in graded.run("export", A, "--sheet", sheet, code=1)


def test_a_plain_list_with_a_section_is_not_canvas(graded):
    graded.run("roster", graded.file("ID,Name,Section\ns01,Sample One,A\ns02,Sample Two,A\n"))
    assert graded.totals() == {"s01": 6, "s02": 6}


def test_blackboards_sheet_takes_in_a_newcomer(office):
    office.run("roster", office.file(ROSTER))
    office.run(
        "grade",
        A,
        blackboard(office, "s01", "s04"),
        "--sheet",
        office.file(BLACKBOARD + "Four,Sample,s04,\n"),
    )
    assert office.grades()["s04"] == 6


def test_an_absurd_mark_gives_no_traceback(graded):
    graded.mark(A, "s01", "why", 1e30)
    assert "has the mark 1e+30" in graded.run("export", A)
