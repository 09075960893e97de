"""Whose an upload is follows from the facts, in whatever order those came."""

import itertools
import os
import shutil

import pytest

from tests.term.moodle import one, row, sample_one
from tests.term.office import A, B, Office, gradescope_metadata
from tests.term.test_doubts import CANVAS, EARLY, LATE, SENT, filled
from tests.term.test_people import ROSTER, moodle, worksheet

pytestmark = pytest.mark.usefixtures("deadline")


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


def test_canvass_test_student_is_nobody_even_with_work(office):
    download = office.zip(
        {name: office.work(A) for name in ("onesample_101_5001_a.ipynb", "studenttest_999_5002_a.ipynb")}
    )
    office.run("grade", A, download, "--sheet", office.file(CANVAS + '"Student, Test",999,,A,\n'))
    assert office.totals() == {"onesample_101": 6}
