"""Every view shows the gradebook's marks as they are now."""

import time
from datetime import datetime

import pytest

from autograder.course import CourseError
from autograder.gradebook import decisions
from tests.grading.classroom import gradebook
from tests.term.office import A, B

DUE = "2026-03-02 12:00:00 UTC"
ZERO = 'c.LateSubmissionPlugin.penalty_method = "zero"'
SHEET = f"Student,ID,SIS Login ID,Section,{A} (1)\nPoints Possible,,,,9\nOne,101,s01,A,\nTwo,102,s02,A,\n"


def everywhere(office, student):
    """The student's total in each view."""
    sheet = office.file(SHEET)
    office.run("export", A, "--sheet", sheet)
    found = [office.grades()[student], office.grades(f"{A}-grades.csv")[student], office.totals()[student]]
    found.append(office.table(f"{sheet.stem}-filled.csv", "SIS Login ID")[student][f"{A} (1)"])
    found += [office.report_rows(A)[student][-1], office.page(A, student).split("Score: ")[1].split()[0]]
    assert office.nbgrader("export", "--to", "stock.csv", "--assignment", A)[0] == 0
    found.append(office.table("stock.csv", "student_id")[student]["score"])
    with gradebook(office.course) as book:
        submission = book.find_submission(A, student)
        found.append(submission.score - submission.late_submission_penalty)
    return set(map(float, found))


def test_a_deadline_and_an_extension_from_nbgrader_need_no_regrade(graded):
    graded.append("nbgrader_config.py", ZERO)
    assert graded.nbgrader("db", "assignment", "add", A, "--duedate", DUE)[0] == 0
    assert f"s01, {A}: down from 6 to 0" in graded.run("export", A)
    assert (everywhere(graded, "s01"), everywhere(graded, "s02")) == ({0}, {6})
    with gradebook(graded.course) as book:
        book.grant_extension(A, "s01", days=3)
    assert everywhere(graded, "s01") == {6}


def test_the_users_configuration_counts_for_both_sets_of_commands(graded, tmp_path):
    (tmp_path / "exchange").mkdir()
    lines = [
        ZERO,
        'c.CourseDirectory.course_id = "mlc101"',
        f"c.Exchange.root = {str(tmp_path / 'exchange')!r}",
    ]
    (tmp_path / "jupyter/nbgrader_config.py").write_text("\n".join(lines))
    graded.run("due", A, DUE)
    assert graded.nbgrader("autograde", A)[0] == 0
    graded.run("grade", A)
    assert graded.grades() == {"s01": 0, "s02": 6}
    assert graded.nbgrader("release_assignment", A)[0] == 0
    assert (tmp_path / f"exchange/mlc101/outbound/{A}/{A}.ipynb").exists()


def test_folders_follow_the_configuration(office, tmp_path):
    steps = ("submitted", "autograded", "feedback")
    lines = (f"c.CourseDirectory.{step}_directory = {str(tmp_path / step)!r}" for step in steps)
    (tmp_path / "jupyter/nbgrader_config.py").write_text("\n".join(lines))
    office.run("grade", A, office.zip({"One_11_assignsubmission_file/a.ipynb": office.work(A)}))
    assert office.grades() == {"One_11": 6} and (office.root / f"{A}-feedback-moodle.zip").exists()
    assert all((tmp_path / step / "One_11" / A).is_dir() for step in steps)


def test_a_broken_configuration_stops_grading(graded, tmp_path):
    (tmp_path / "jupyter/nbgrader_config.py").write_text("c.LateSubmissionPlugin.penalty_method = zero")
    assert "The user's or the site's nbgrader_config.py" in graded.run("export", A, code=1)


@pytest.mark.parametrize(
    "due, total",
    [
        ("2026-03-03 11:45 UTC", 6),
        ("2026-03-03 11:44 UTC", 5.1),
        ("2026-03-02 12:00 UTC", 5.1),
        ("2026-03-02 11:59 UTC", 4.2),
        ("2026-02-28 11:59 UTC", 0),
    ],
)
def test_the_late_policy(graded, due, total):
    graded.append("loopcraft.toml", "[late]\npercent_per_day = 10\ngrace_minutes = 15\nzero_after_days = 3")
    graded.run("due", A, due)
    assert graded.totals()["s01"] == total


def test_an_extension_may_come_before_the_work_and_outlasts_a_new_deadline(office):
    office.append("loopcraft.toml", "[late]\nzero_after_days = 0")
    office.run("roster", office.file("id\ns01\ns02\ns03\n"))
    assert "no deadline to extend" in office.run("due", A, DUE, "--student", "s01", code=1)
    office.run("due", A, DUE)
    assert "Did you mean 's01'" in office.run("due", A, DUE, "--student", "s001", code=1)
    assert "before the class's" in office.run("due", A, "2026-03-01", "--student", "s01", code=1)
    for student in ("s01", "s03"):
        office.run("due", A, "2026-03-04 12:00 UTC", "--student", student)
    assert "s01 to 2026-03-04 12:00 UTC stands" in office.run("due", A, "2026-03-01 12:00 UTC")
    times = dict.fromkeys(["s01", "s02"], "2026-03-04 11:00:00")
    office.run("grade", A, office.folders(dict.fromkeys(times, office.work(A)), times))
    assert office.grades() == {"s01": 6, "s02": 0}
    office.run("due", A, "none", "--student", "s01")
    assert office.totals() == {"s01": 0, "s02": 0, "s03": 0}


def test_a_time_is_read_one_way_or_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        for text in ("2026-03-02 7:00", "2026-03-02T12:00Z", "2026-03-02 13:00 +01:00", DUE):
            assert decisions.deadline(text) == datetime(2026, 3, 2, 12)
        assert decisions.deadline("2026-07-02 14:00 Europe/Berlin") == datetime(2026, 7, 2, 12)
        assert decisions.deadline("2026-03-02") == datetime(2026, 3, 3, 4, 59, 59)
    time.tzset()
    for text in (
        "03/02/2026",
        "2026-02-30",
        "2026-03-02 12:00 CST",
        "2026-03-02 No/Where",
    ):
        with pytest.raises(CourseError, match="not clearly one time"):
            decisions.deadline(text)


def test_overrides_written_marks_and_comments_are_shown_once_and_whole(graded):
    comment = (
        "Use i < n and 2*3*4, a<b and c>d, vector<int>, $\\frac{a_1}{b_2}$ & <script>x</script>\n  # `y`"
    )
    graded.mark(A, "s01", "why", 2, extra=0.25)
    graded.mark(A, "s02", "tiled", 0.5, comment=comment)
    said = graded.run("export", A)
    assert said.index("waiting to be marked") < said.index("Wrote") and "yet: s02." in said
    assert graded.report_rows(A) == {
        "s01": ["2", "4", "2.25", "", "8.25"],
        "s02": ["2", "0.5", "waiting", "", "2.5"],
    }
    assert "2.25 <small>of 4" in (graded.root / f"{A}-report.html").read_text()
    for write in (lambda: graded.run("export", A), lambda: graded.nbgrader("generate_feedback", A)):
        (graded.root / f"feedback/s02/{A}/{A}.html").unlink()
        write()
        page = graded.page(A, "s02")
        assert "Use i < n and 2*3*4, a<b and c>d, vector<int>," in page and "<script>x</script>" in page
        assert "0.5 / 4" in page and "4 / 4" not in page
        assert "waiting to be marked" in page and "0 / 3" not in page
    assert "waiting" not in graded.page(A, "s01") and everywhere(graded, "s01") == {8.25}


def test_a_mark_above_its_maximum_is_named_and_held_back(graded):
    graded.mark(A, "s01", "why", 30)
    said = graded.run("export", A, "--sheet", sheet := graded.file(SHEET))
    assert said.index("s01: why01 has the mark 30, and is worth 3") < said.index("Wrote")
    assert (graded.root / f"{sheet.stem}-filled.csv").read_text() == SHEET.replace("s02,A,", "s02,A,6")
    assert "Mean<b>6 " in (graded.root / f"{A}-report.html").read_text()
    assert all(
        "mark 30" in said
        for said in (graded.run("status"), graded.run("export"), graded.nbgrader("export")[1])
    )


def test_marks_that_are_out_of_date_say_so(graded):
    (graded.root / f"submitted/s01/{A}/work.ipynb").write_text(graded.work(A, easy=0).text())
    assert "s01: The files have changed since they were graded" in graded.run("export", A)
    graded.append("loopcraft.toml", "[points]\neasy01 = 5")
    assert "s01, s02: The points or the exercises have changed" in graded.run("export", A)
    graded.run("build")
    assert "have changed" not in graded.run("grade", A)
    assert graded.grades() == {"s01": 4, "s02": 9}


def test_a_question_that_is_omitted_after_marking_brings_its_marks_back(graded):
    graded.mark(A, "s01", "why", 2, comment="Well put.")
    for omit, total in (('["why01"]', 6), ("[]", 8)):
        (graded.root / "loopcraft.toml").write_text(f"omit = {omit}")
        graded.run("build")
        graded.run("grade", A)
        assert graded.grades()["s01"] == total
    assert "Well put." in graded.page(A, "s01")


def test_the_terms_table_and_status(graded):
    graded.run("due", B, "2999-01-01 12:00 UTC")
    graded.run("grade", B, graded.folders({"s02": graded.work(B, easy=0), "=s03": "{"}))
    assert graded.grades(f"{A}-grades.csv") == {"s01": 6, "s02": 6}
    assert graded.grades() == {"s02": 4, "'=s03": None}
    graded.run("export")
    rows = [
        [row[name] for name in (A, B, "total", "max_total")]
        for row in graded.table("term-grades.csv").values()
    ]
    assert rows == [["6", "", "6", "18"], ["6", "4", "10", "18"], ["0", "", "0", "18"]]
    before, said = graded.snapshot(), graded.run("status")
    assert f"{A}: Written answers are waiting" in said and f"{B}: No score for s03-" in said
    assert f"{B}: Nothing was handed in by s01." in said and graded.snapshot() == before


def test_the_formgraders_buttons_tell_the_truth(graded):
    api = graded.formgrader()
    assert api.autograde(A, "s01")["success"] and api.generate_feedback(A)["success"]
    outcome = api.release_feedback(A)
    assert not outcome["success"] and outcome["error"].startswith("Not released, as this work did not come")
    (graded.root / f"submitted/s02/{A}/submission_secret.txt").write_text("secret")
    assert api.autograde(A, "s02")["success"] and api.generate_feedback(A, "s02")["success"]
    graded.mark(A, "s02", "why", 3)
    outcome = api.release_feedback(A)
    assert outcome["success"] and "exchange: s01." in outcome["log"]
    (released,) = graded.root.glob("exchange/loopcraft/feedback/*")
    assert "Score: 9.0 / 9.0" in released.read_text()
    (graded.root / f"submitted/s01/{A}/work.ipynb").write_text("{")
    outcome = api.autograde(A, "s01")
    assert not outcome["success"] and outcome["error"].startswith("No score for s01: work.ipynb is truncated")
