"""One person is one row, whatever a platform calls them this week."""

import os

import pytest

from autograder.course import CourseError
from autograder.sheets import class_list
from tests.term.office import A, B, C, gradescope_metadata

ROSTER = "id,name,email,group\ns01,Sample One,s01@example.edu,Team A\ns02,Sample Two,s02@example.edu,Team A\n"
ROSTER += "s03,Sample Three,s03@example.edu,\n"
WORKSHEET = "Identifier,Full name,Email address,Status,Group,Grade,Maximum Grade,Grade can be changed,"
WORKSHEET += "Last modified (submission),Last modified (grade)\n"
NAMES = {
    "canvas": "onesample_101_5001_a.ipynb",
    "moodle": "Sample One_11_assignsubmission_file/a.ipynb",
    "blackboard": "Lab_S01_attempt_2026-03-02-07-00-00_a.ipynb",
    "brightspace": "31001-77 - Sample One - Mar 2, 2026 115 PM - a.ipynb",
    "name": "One, Sample/a.ipynb",
    "address": "s01@example.edu/a.ipynb",
}


def moodle(name, number):
    return f"{name}_{number}_assignsubmission_file/a.ipynb"


def worksheet(office, *rows):
    """A row is a number, a name and a login, and may go on with a group, a status and a time."""
    filled = ((*row, *("", "Submitted for grading", "-")[len(row) - 3 :]) for row in rows)
    lines = (
        f'Participant {n},{name},{s}@example.edu,"{status}",{group},,9,Yes,"{time}",-\n'
        for n, name, s, group, status, time in filled
    )
    return office.file(WORKSHEET + "".join(lines))


def entered(office, sheet):
    return [row["Grade"] for row in office.table(f"{sheet.stem}-filled.csv", "Identifier").values()]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("kind", NAMES)
def test_each_download_joins_the_roster_whichever_comes_first(office, kind, is_first):
    if is_first:
        office.run("roster", office.file(ROSTER))
    office.run("grade", A, download := office.zip({NAMES[kind]: office.work(A, why="Because.")}))
    office.mark(A, student := next(office.root.glob("autograded/*")).name, "why", 2, comment="Well put.")
    assert "withdrawn" not in office.run("roster", office.file(ROSTER))
    # A login stays as it was first spelled.
    student = student if kind == "blackboard" else "s01"
    office.run("grade", A, download)
    assert office.totals() == {student: 8, "s02": 0, "s03": 0} and "Well put." in office.page(A, student)


def test_moodles_weekly_numbers_are_one_student(office):
    office.run("grade", A, office.zip({moodle("Student s01", 11): office.work(A)}))
    assert "Joined by name" in office.run(
        "grade", B, office.zip({moodle("Student s01", 27): office.work(B, easy=0)})
    )
    assert office.totals() == {"Student-s01_11": 10}


@pytest.mark.parametrize("with_sheet", [True, False])
def test_students_that_nbgrader_imported_are_found(office, with_sheet):
    office.nbgrader(
        "db", "student", "import", office.file("id\ns01" if with_sheet else "id,lms_user_id\ns01,101")
    )
    sheet = ["--sheet", office.file(f"Student,ID,SIS Login ID,Section,{A} (1)\nS,101,s01,A,")] * with_sheet
    office.run("grade", A, office.zip({"s01student_101_5001_a.ipynb": office.work(A)}), *sheet)
    assert office.totals() == {"s01": 6}


def test_namesakes_get_nothing_until_the_sheet_tells_them_apart(office):
    office.run("roster", office.file("id,name,email\ns01,S One,s01@example.edu\ns02,S One,s02@example.edu"))
    download = office.zip({moodle("S One", 11): office.work(A), moodle("S One", 12): office.work(A, easy=0)})
    assert "not clear whether S One is s01 or s02" in office.run("grade", A, download)
    assert set(office.grades().values()) == {None} and "not clear" in office.run("status")
    office.run("grade", A, "--sheet", sheet := worksheet(office, (11, "S One", "s02"), (12, "S One", "s01")))
    assert office.totals() == {"s01": 4, "s02": 6} and entered(office, sheet) == ["6", "4"]


def test_two_pieces_of_work_for_one_person_are_a_doubt(office):
    office.run("roster", office.file(ROSTER))
    said = office.run(
        "grade", A, office.folders({"s01": office.work(A), "Sample One": office.work(A, easy=0)})
    )
    assert "both seem to be s01's" in said and office.totals()["s01"] is None
    assert "2. no time known; folder: Sample One" in office.run("attempt", A, "--student", "s01")
    office.run("attempt", A, "--student", "s01", "--use", 2)
    assert "both seem" not in office.run("grade", A) and office.totals()["s01"] == 4


def test_joining_late_dropping_and_changing_a_name(office):
    office.run("roster", office.file(ROSTER))
    names = ["Sample One", "Sample Three", "Sample Four"]
    said = office.run(
        "grade", A, office.zip({moodle(name, n): office.work(A) for n, name in enumerate(names)})
    )
    assert "Sample Four is not on the roster" in said and office.totals() == {"s01": 6, "s02": 0, "s03": 6}
    said = office.run("roster", office.file("id,name\ns04,Sample Four"))
    assert "drops nobody" in said and f"run `loopcraft grade {A}`" in said
    said = office.run("roster", office.file("id,name\ns01,Sample Uno\ns02,Sample Two\ns04,Sample Four"))
    assert "Changed their name: s01." in said and "marks are kept: s03." in said
    assert "s03: This student is not on the latest class list" in office.run("grade", A)
    office.run("grade", B, office.zip({moodle("Sample Uno", 7): office.work(B)}))
    assert office.totals() == {"s01": 12, "s02": 0, "s04": 6}
    assert "Back in the class: s03." in office.run("roster", office.file("id\ns03"))
    assert office.totals()["s03"] == 6


@pytest.mark.parametrize(
    "rows, doubt",
    [
        ("s09,Sample Nine,\ns09,Sample Ten,", "another row has s09 too"),
        ("s01,Sample One,s02@example.edu", "fits s01 and s02 alike"),
        ("t01,Sample One,t01@example.edu", "s01 has this name but other ids"),
    ],
)
def test_a_doubtful_row_is_named_and_not_entered(graded, rows, doubt):
    graded.run("roster", graded.file(ROSTER))
    assert doubt in graded.run("roster", graded.file(f"id,name,email\n{rows}"))
    assert graded.totals() == {"s01": 6, "s02": 6, "s03": 0}


@pytest.mark.parametrize(
    "name", [moodle("Team A", 1), "teama_101_5001_a.ipynb", "s01+s02/a.ipynb", "gradescope"]
)
def test_a_pair_is_marked_once_and_each_has_a_row(office, name):
    office.run("roster", office.file(ROSTER))
    files = {name: office.work(A, why="Because.")}
    if name == "gradescope":
        metadata = gradescope_metadata({"submission_9": (["s01", "s02"], "2026-03-02 12:00:00 Z")})
        files = {"submission_9/a.ipynb": files[name], "submission_metadata.yml": metadata}
    office.run("grade", A, download := office.zip(files))
    office.mark(A, "s02", "why", 2, comment="Well put.")
    assert office.totals() == {"s01": 8, "s02": 8, "s03": 0}
    office.run("roster", office.file(ROSTER.replace("s02@example.edu,Team A", "s02@example.edu,")))
    assert "went down" not in office.run("grade", A, download) and "Well put." in office.page(A, "s01")
    sheet = worksheet(office, (1, "Sample Three", "s03"), (2, "Sample One", "s01"), (3, "Sample Two", "s02"))
    office.mark(A, "s01", "why", 1)
    office.run("export", A, "--sheet", sheet)
    assert entered(office, sheet) == ["", "7", "8"]
    office.mark(A, "s01", "why")
    office.mark(A, "s02", "why")
    assert office.totals() == {"s01": 6, "s02": 6, "s03": 0}


def test_a_moodle_group_is_taken_apart_by_its_worksheet(office):
    office.run("grade", A, office.zip({moodle("Team A", 1): office.work(A, why="Because.")}))
    office.mark(A, "Team-A_1", "why", 3)
    sheet = worksheet(
        office, (1, "S Three", "s03"), (2, "S One", "s01", "Team A"), (3, "S Two", "s02", "Team A")
    )
    assert "withdrawn" not in office.run("export", A, "--sheet", sheet)
    assert entered(office, sheet) == ["", "9", "9"] and office.totals() == {"s01": 9, "s02": 9}


def test_blind_work_is_graded_and_joined_when_the_names_are_shown(office):
    office.run("roster", office.file(ROSTER))
    office.run("grade", C, office.zip({moodle("Participante", 11): office.work(C)}))
    assert office.grades() == {"Participante_11": 6} and "On no class list" in office.run("status")
    office.run("export", C, "--sheet", worksheet(office, (11, "Sample Two", "s02")))
    assert office.totals() == {"s01": 0, "s02": 6, "s03": 0}


@pytest.mark.parametrize("command", ["grade", "export"])
def test_moodles_lateness_comes_from_the_worksheet(office, in_utc, command):
    office.append("loopcraft.toml", "[late]\nzero_after_days = 0")
    office.run("due", A, "2026-03-02 12:00")
    office.run("grade", A, office.zip({moodle(f"S N{n}", n): office.work(A) for n in (1, 2, 3, 4)}))
    sheet = worksheet(
        office,
        (1, "S N1", "s01", "", "Submitted for grading", "Monday, 2 March 2026, 11:15 AM"),
        (2, "S N2", "s02", "", "Zur Bewertung abgegeben", "Montag, 2. März 2026, 13:15"),
        (
            3,
            "S N3",
            "s03",
            "",
            "Submitted - Extension granted until: 9 March",
            "Monday, 2 March 2026, 1:15 PM",
        ),
        (4, "S N4", "s04", "", "Submitted for grading", "Saturday, 2 March 2097, 1:15 PM"),
    )
    os.utime(sheet, (4.1e9, 4.1e9))  # Saved in 2099, long after the work was collected.
    said = office.run(command, A, "--sheet", sheet)
    assert entered(office, sheet) == ["6", "0", "6", ""]
    assert "S-N3_3: Moodle shows an extension" in said and "S-N4_4: Moodle's worksheet shows a change" in said


@pytest.mark.parametrize(
    "text, ids",
    [
        (
            'Student,ID,SIS User ID,SIS Login ID,Section\n Points Possible,,,,\n"One, S",1,007,s1,A',
            "s1 007 1",
        ),
        (WORKSHEET + "Participant 4711,S One,s1@example.edu,,,,9,Yes,-,-", "s1@example.edu"),
        (
            "Tanımlayıcı,Ad,E-posta,Durum,Not,En yüksek not,Değişir\nKatılımcı 1,S One,s1@x.edu,,,9,",
            "s1@x.edu",
        ),
        ("Last Name\tFirst Name\tUsername\tStudent ID\nOne\tS\ts1\t007", "s1 007"),
        ("Suku,Etu,Tunnus,Lab [Yht: 9 Pisteet] |1\nOne,S,s1,", "s1"),
        ("OrgDefinedId,Username,Last Name,First Name,End-of-Line Indicator\n#007,#s1,One,S,#", "s1 007"),
        ("First Name,Last Name,SID,Email\nS,One,007,s1@example.edu", "007 s1@example.edu"),
        ("Class of 2026;\n\nStudent ID;Name\ns1;One, S\n;\n", "s1"),
    ],
)
def test_class_lists(tmp_path, text, ids):
    (tmp_path / "list.csv").write_text(text, encoding="utf-8-sig")
    (row,) = class_list.read(tmp_path / "list.csv").students
    assert (row.first, row.last) == ("S", "One")
    assert " ".join(value for values in row.person.ids.values() for value in values) == ids


@pytest.mark.parametrize("text", ["", "s01\ns02", "id,name\n", "Identifier,Status,Grade\nParticipant 1,,"])
def test_a_file_that_lists_nobody_is_refused(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(CourseError, match="lists no students"):
        class_list.read(tmp_path / "list.csv")


def test_flagged_work_is_still_flagged_under_the_listed_id(office):
    office.run(
        "grade", A, office.zip({moodle("Sample One", 1): "{", moodle("Sample Two", 2): office.work(A)})
    )
    assert "ready to grade" not in office.run("roster", office.file(ROSTER))
    assert "No score for s01: a.ipynb is truncated" in office.run("export", A)
