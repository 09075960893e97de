import re

import pytest

from autograder.sheets import marks
from tests.marking.desk import HEADER
from tests.term.office import A

WHY = f"{A},why01"


def test_a_plain_file_is_entered_once_and_restore_undoes_it(three):
    file = three.file(f"student,assignment,question,mark\ns01,{WHY},2.5\ns02,{WHY},\ns03,{A},easy01,1\n")
    assert "entered 2 marks" in three.run("enter", file)
    way_back = re.findall(r"(\d+) .*\n.*after enter", three.run("restore"))[0]
    before = three.snapshot()
    assert "entered 0 marks. The gradebook had 2 already" in three.run("enter", file)
    assert three.snapshot() == before
    assert three.scores() == {"s01": 8.5, "s02": 6, "s03": 5}
    shown = three.formgrader().get_submission(A, "s01")
    assert (shown["written_score"], shown["needs_manual_grade"]) == (2.5, False)
    three.run("restore", way_back)
    assert three.scores() == {"s01": 6, "s02": 6, "s03": 6}
    assert "Nobody" in three.run("marking", A, "--who")


def test_each_bad_row_is_named_and_nothing_is_entered(three):
    three.run("roster", three.file("id\ns01\ns02\ns03\ns04\n"))
    rows = {
        f"s02,{WHY},3.5": "out of range",
        f"s02,{WHY},-1": "out of range",
        f"s02,{WHY},nan": "not a number",
        f"s02,{WHY},02.05.27": "not a number",
        f"s02,{WHY},2,5": "comma",
        f"s09,{WHY},1": "no student 's09'",
        f"s04,{WHY},1": "s04 has no graded answer",
        f"answer-bcd-fgh,{WHY},1": "No work in week-01 has the label",
        f"s02,{A},why,1": "Did you mean 'why01'",
        "s02,wek-01,why01,1": "Did you mean 'week-01'",
    }
    before = three.snapshot()
    said = three.enter(f"s01,{WHY},1", *rows, code=1)
    for number, words in enumerate(rows.values(), 3):
        assert re.search(rf"row {number}: .*{words}", said), said
    assert three.snapshot() == before
    assert "left out" in three.enter(f"s01,{WHY},1", *rows, options=["--skip"])
    assert three.scores() == {"s01": 7, "s02": 6, "s03": 6}


def test_a_marker_corrects_their_own_mark_but_not_anothers(three):
    three.mark(A, "s02", "why", 1, comment="By hand.")
    three.enter(f"s01,{WHY},1,Thin.,m1", f"s03,{WHY},1")
    assert "2 replaces 1, from m1" in three.enter(f"s01,{WHY},2,Fair.,M1")
    three.enter(f"s01,{WHY},2,Agreed.,m2")
    rows = f"s01,{WHY},3,Good.,m2", f"s02,{WHY},3,Good.,m2", f"s03,{WHY},3"
    said = three.enter(*rows, code=1)
    assert all(
        w in said for w in ("has 2 from M1", "1 from the formgrader", "1 from an unnamed", "--replace")
    )
    assert three.scores() == {"s01": 8, "s02": 7, "s03": 7}
    assert re.search(r"Fair.\s+Agreed.", three.page(A, "s01")) and "Thin" not in three.page(A, "s01")
    three.enter(*rows, options=["--replace"])
    assert three.scores() == {"s01": 9, "s02": 9, "s03": 9}
    assert re.search(r"By hand.\s+Good.", three.page(A, "s02")) and "Fair" not in three.page(A, "s01")
    three.mark(A, "s01", "why", 0)
    assert "0 from the formgrader" in three.enter(rows[0], code=1)
    assert "why01: 1 from m2, with a mean of 3.00" in three.run("marking", A, "--who")


def test_rows_that_disagree_are_refused_even_with_replace(three):
    three.run("marking", A, "--markers", "m1")
    files = three.filled({"One.": {"mark": "1"}}), three.file(f"{HEADER}s01,{WHY},2,,m2")
    assert re.search("m1 gives 1 .* m2 gives 2", three.run("enter", *files, "--replace", code=1))
    assert "two rows disagree" in three.enter(f"s01,{WHY},1", f"s01,{WHY},2", code=1)
    assert three.scores()["s01"] == 6


def test_a_group_has_one_mark_which_the_formgrader_can_change(desk):
    desk.hand_in(**{"s01+s02": "Ours."})
    desk.run("marking", A, "--markers", "m1")
    for mark in "12":
        desk.run("enter", desk.filled({"Ours.": {"mark": mark, "comment": f"Try {mark}."}}))
    assert "has 2 from m1" in desk.enter(f"s02,{WHY},3,,m2", code=1)
    assert desk.scores() == {"s01": 8, "s02": 8} and "Try 2." in desk.page(A, "s02")
    desk.mark(A, "s01", "why", 3)
    assert desk.scores() == {"s01": 9, "s02": 9}


def test_a_mark_is_for_the_answer_that_the_marker_saw(three):
    three.run("marking", A, "--markers", "m1")
    file = three.filled({text: {"mark": "1"} for text in ("One.", "Two.", "Three.")})
    three.enter(f"s03,{WHY},1,Thin.,m1")
    works = {
        "s01": three.work(A, easy=0, why="One."),
        "s02": three.work(A, why="New."),
        "s03": three.work(A, why="Too."),
    }
    three.run("grade", A, three.folders(works))
    assert three.run("enter", file, "--skip").count("changed since the page was made") == 2
    assert "changed after it was given 1" in three.enter(f"s03,{WHY},1,,m1", code=1)
    three.run("marking", A, "--markers", "m2")
    three.run("enter", three.filled({"New.": {"mark": "2"}, "Too.": {"mark": "3"}}, "m2"))
    assert three.scores() == {"s01": 5, "s02": 8, "s03": 9} and "Thin" not in three.page(A, "s03")


def test_marks_and_their_markers_follow_a_student_to_a_new_id(desk):
    desk.append("loopcraft.toml", "[out_of]\nquiz = 10")
    desk.run("grade", A, desk.zip({"onesample_101_5001_a.ipynb": desk.work(A, why="One.")}))
    desk.run("marking", A, "--markers", "m1")
    desk.enter("onesample_101,quiz,,7,,m2")
    desk.run("roster", desk.file("id,name,lms_user_id\ns01,Sample One,101\n"))
    desk.run("enter", desk.filled({"One.": {"mark": "2"}}))
    assert desk.totals() == {"s01": 15}
    assert "s01, total: 7 of 10, from m2" in desk.run("marking", "quiz", "--who")


@pytest.fixture
def hall(desk):
    desk.run("roster", desk.file("id\n00123\ns02\ns03\n"))
    return desk


def test_the_message_for_an_unknown_assignment_says_what_to_write(hall):
    for rows, total in ((["s02,quiz 1,total,8"], 8), (["s02,exam,1.1,3", "s02,exam,2(a),4"], 15)):
        said = hall.enter(*rows, code=1).partition("for N:\n")[2].partition("Mend")[0]
        hall.append("loopcraft.toml", said.replace("= N", "= 10"))
        hall.enter(*rows)
        assert hall.totals()["s02"] == total


def test_a_student_with_no_mark_has_no_total_until_they_get_one_or_an_excuse(hall):
    hall.append("loopcraft.toml", "[out_of]\nexam = { q1 = 20, q2 = 30 }")
    said = hall.enter("123,Exam,Q1,20", "123,exam,q2,0", "s02,exam,q1,5")
    assert "s02: There is no mark for q2" in said and "s03: There is no mark." in said
    assert hall.totals() == hall.scores("exam") == {"00123": 20, "s02": None, "s03": None}
    assert "20.0 of 50" in hall.run("status") and "q1: 20 / 20" in hall.page("exam", "00123")
    hall.enter("s02,exam,q2,10")
    hall.run("excuse", "exam", "--student", "s03")
    assert hall.totals() == {"00123": 20, "s02": 15, "s03": 0}
    hall.edit("loopcraft.toml", "q1 = 20, q2 = 30", "q1 = 10")
    assert hall.totals() == {"00123": None, "s02": 5, "s03": 0}


def test_a_quiz_goes_into_a_platforms_sheet(hall):
    hall.append("loopcraft.toml", "[out_of]\nquiz-1 = 10")
    hall.enter("s02,quiz-1,,8")
    sheet = "Student,ID,SIS Login ID,Section,quiz-1 (1)\nPoints Possible,,,,10\n"
    sheet += "Two,102,s02,A,\nThree,103,s03,A,\n"
    hall.run("export", "quiz-1", "--sheet", file := hall.file(sheet))
    assert (hall.root / f"{file.stem}-filled.csv").read_text() == sheet.replace("s02,A,", "s02,A,8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_from_a_spreadsheet(tmp_path, encoding):
    text = "Marks;;\r\nMark;Comment;Question;Student;Assignment\r\n;;;;\r\n"
    text += "2,5;\"'- Très; bien\r\nO\u200cui\";q1;'0012;quiz\r\n"
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    (row,) = marks.read(tmp_path / "a.csv")
    assert (row.student, row.assignment, row.question, row.mark) == ("0012", "quiz", "q1", "2,5")
    assert (row.comment, row.fault) == ("- Très; bien\nO\u200cui", "")
