"""Weights, dropping the lowest and slip days, in the term's table, its sheets and a student's explanation."""

import re
import tomllib

import pytest
from traitlets.config import Config

from autograder import kit
from autograder.course import Course
from autograder.gradebook.lateness import Policy
from course_utils.settings import Late, Settings
from tests.term.moodle import sample_one
from tests.term.office import A, B, C
from tests.term.test_doubts import SENT, filled
from tests.term.test_people import ROSTER, worksheet

pytestmark = pytest.mark.usefixtures("in_utc")
WEIGHTS = f"[term.weights]\n{A} = 1\n{B} = 3\n{C} = 4\n"
SLIP = "[late]\npercent_per_day = 10\nslip_days = 2\n"
CANVAS = f"Student,ID,SIS Login ID,Section,{A} (1),Term total (2)\nPoints Possible,,,,9,50\n"
CANVAS += '"One, Sample",101,s01,A,6,\n"Two, Sample",102,s02,A,0,\n'


def settle(office, text):
    (office.root / "loopcraft.toml").write_text(text)


def percents(office, text=None):
    if text is not None:
        settle(office, text)
    office.run("export")
    return office.grades("term-grades.csv", "percent")


def scores(office, student="s01"):
    office.run("export")
    row = office.table("term-grades.csv")[student]
    return [row.get(week) for week in (A, B, C)]


@pytest.fixture
def term(office):
    """Of 9 points a week, s01 has 6, 4 and 2. s02 has nothing, 0 and 6."""
    office.run("roster", office.file("id,name\ns01,Sample One\ns02,Sample Two\n"))
    office.run("grade", A, office.folders({"s01": office.work(A)}))
    office.run("grade", B, office.folders({"s01": office.work(B, easy=0), "s02": office.work(B, 0, 0)}))
    office.run("grade", C, office.folders({"s01": office.work(C, tiled=0), "s02": office.work(C)}))
    return office


def test_weights_and_drops(term):
    assert percents(term) == {"s01": 44.44, "s02": 22.22}
    assert percents(term, WEIGHTS) == {"s01": 36.11, "s02": 33.33}
    # s02 has two zeros, and is rid of the heavier.
    assert percents(term, f"[term]\ndrop_lowest = 1\n{WEIGHTS}") == {"s01": 50, "s02": 53.33}
    row = term.table("term-grades.csv")["s01"]
    assert (row["total"], row["max_total"], row["notes"]) == ("12", "27", f"{C}: dropped from the percent.")
    said = term.run("status", "--student", "s01")
    assert f"{B}: 4 of 9 is 44.44%. With the weight 3, it counts for 75 of 100, and adds 33.33." in said
    assert (
        "6 + 4 + 2 = 12, out of 27" in said and "weight 4, it is dropped" in said and said.endswith(": 50.\n")
    )
    assert percents(term, "[term]\ndrop_lowest = 3") == {"s01": 66.67, "s02": 66.67}
    kept = f'[term]\ndrop_lowest = 1\nnever_drop = ["{C}"]\n{WEIGHTS}'
    assert percents(term, kept) == {"s01": 44.44, "s02": 33.33}
    term.run("excuse", C, "--student", "s01")
    assert percents(term, WEIGHTS)["s01"] == 50
    assert percents(term, f"[term]\ndrop_lowest = 1\n{WEIGHTS}")["s01"] == 66.67
    term.mark(A, "s01", "easy", extra=6)
    assert percents(term)["s01"] == 133.33


def test_what_is_not_due_is_left_out_and_what_is_unsure_leaves_no_percent(term):
    term.run("due", A, "2026-03-02 12:00")
    term.run("due", A, "2999-01-01", "--student", "s02")
    assert percents(term, WEIGHTS)["s02"] == 38.1
    term.mark(B, "s01", "why", 77)
    term.run("grade", C, term.folders({"s02": "{"}))
    assert percents(term) == {"s01": None, "s02": None}
    said = term.run("status", "--student", "s01")
    assert f"no sure score for {B}" in said and "81" not in said and "no total" in said
    assert percents(term, WEIGHTS.replace("= 3", "= 0"))["s01"] == 31.11


def test_weights_that_do_not_match_the_assignments(term):
    settle(term, WEIGHTS.replace(B, "week-2"))
    assert f"'week-2', and the course has no such assignment. Did you mean '{B}'?" in term.run("status")
    assert percents(term) == {"s01": None, "s02": None}
    settle(term, WEIGHTS.replace(B, "exam") + "[out_of]\nexam = 20")
    said = term.run("export")
    assert f"leaves out {B}" in said and "not graded yet: exam" in said and percents(term)["s01"] == 31.11
    assert term.table("term-grades.csv")["s01"]["notes"] == "exam: not graded yet."


@pytest.mark.parametrize(
    "text, cause",
    [
        *((f"[term.weights]\n{A} = {n}", f"term.weights.{A}") for n in ("-1", "nan", "inf", "true", '"5%"')),
        (f"[term.weights]\n{A} = 0", "every weight is 0"),
        (f"{WEIGHTS}drop_lowest = 1", "belongs under the line [term]"),
        ("[term]\nslip_days = 1", "belongs under the line [late]"),
        ("drop_lowest = 1", "belongs under the line [term]"),
        ("[term]\ndrop_lowest = -1", "term.drop_lowest"),
        ("[late]\nslip_days = 1.5", "late.slip_days"),
        (f'[term]\nnever_drop = ["exam"]\n{WEIGHTS}', "names 'exam'"),
    ],
)
def test_a_bad_setting_is_named(office, text, cause):
    settle(office, text)
    assert cause in office.run("status", code=1)


def test_the_manuals_schemes_add_up_and_name_real_work():
    schemes = re.findall(r"```toml\n(.*?)```", (kit.folder() / "docs/planning.md").read_text("utf-8"), re.S)
    assert len(schemes) == 2
    for scheme in (Settings(**tomllib.loads(text)) for text in schemes):
        assert sum(scheme.term.weights.values()) == 100
        assert scheme.term.weights.keys() - scheme.out_of.keys() <= {*Course(kit.folder()).lessons(())}


def test_the_policy_changes_no_release_and_no_verdict(graded):
    built = {path: path.read_bytes() for path in graded.root.glob("assignments/*/*.*")}
    settle(graded, f"{SLIP}[term]\ndrop_lowest = 1\n{WEIGHTS}")
    graded.run("build")
    assert built == {path: path.read_bytes() for path in built}
    assert "had to be run: 0" in graded.run("grade", A)


def test_the_percent_goes_into_each_platforms_sheet(term):
    settle(term, WEIGHTS)
    brightspace = "Term total Points Grade <Numeric MaxPoints:1000>"
    sheets = {
        ("SIS Login ID", "Term total (2)", "18.06"): CANVAS,
        ("Username", (blackboard := "Term total [Total Pts: 100 Score] |7"), "36.11"): (
            f"Last Name,First Name,Username,{blackboard}\nOne,Sample,s01,\n"
        ),
        ("Username", brightspace, "361.11"): f"Username,{brightspace},End-of-Line Indicator\ns01,,#\n",
    }
    for (key, column, mark), text in sheets.items():
        term.run("export", "--sheet", sheet := term.file(text))
        assert filled(term, sheet, key, column)["s01"] == mark
    other = term.file(CANVAS.replace("Term total", "Course"))
    assert "`loopcraft export --sheet FILE --column" in term.run("export", "--sheet", other, code=1)
    term.mark(B, "s01", "why", 77)
    excused = term.file(other.read_text().replace("A,0,", "A,EX,"))
    assert f"no sure score for {B}" in term.run("export", "--sheet", excused, "--column", "Course")
    assert filled(term, excused, "ID", "Course (2)") == {"": "50", "101": "", "102": "19.05"}


def test_the_percent_goes_into_another_assignments_worksheet_with_no_roster(office):
    office.run("grade", A, sample_one(office, why="Because."))
    sheet = worksheet(office, (77, "Sample One", "s01", "", SENT, "-"))
    office.run("export", "--sheet", sheet)
    assert list(filled(office, sheet, "Identifier", "Grade").values()) == ["6"]
    office.mark(A, "Sample-One_1", "why", 3)
    office.run("grade", A, sample_one(office, why="Another reason."))
    assert "was held back" in office.run("export", "--sheet", sheet)


@pytest.fixture
def late(office):
    """s01 has 6 marks a week, and is 1, 2 and 1 days late. The last week is due before the second."""
    settle(office, SLIP)
    for week, due, came in ((B, 20, 22), (C, 10, 11), (A, 1, 2)):
        office.run("due", week, f"2026-03-{due:02} 12:00")
        office.run(
            "grade", week, office.folders({"s01": office.work(week)}, {"s01": f"2026-03-{came:02} 11:00"})
        )
    return office


def test_slip_days_go_in_the_order_of_the_deadlines(late):
    assert scores(late) == ["6", "4.2", "6"]
    late.run("excuse", A, "--student", "s01")
    late.run("export", B)
    assert scores(late) == ["", "5.1", "6"] and late.grades() == {"s01": 5.1}
    cost = "It came 1 day 23 hours late and used 1 slip day, and 0.9 was taken off."
    said = late.run("status", "--student", "s01")
    assert cost in late.page(B, "s01") and cost in said and "used 2 of their 2 slip days" in said
    late.run("due", C, "2026-03-11 12:00", "--student", "s01")
    assert scores(late) == ["", "6", "6"]


def test_work_that_weighs_nothing_uses_no_slip_day(late):
    settle(late, SLIP + WEIGHTS.replace("= 1", "= 0"))
    assert scores(late) == ["5.1", "5.1", "6"]


@pytest.mark.parametrize("how", ["an unclear time", "flagged"])
def test_a_doubt_about_earlier_slip_days_holds_back_what_depends_on_it(late, how):
    if how == "flagged":
        late.run("grade", A, late.folders({"s01": "{"}, {"s01": "2026-03-02 11:30"}))
    else:
        (late.root / f"submitted/s01/{A}/timestamp.txt").write_text("02.03.2026 11:00")
    assert scores(late)[1:] == ["", "6" if how == "flagged" else ""]
    assert f"depends on the slip days used for {A}" in late.run("export", B) and late.grades() == {
        "s01": None
    }
    late.run("attempt", A, "--student", "s01", "--at", "2026-03-01 11:00")
    assert scores(late)[1:] == ["5.1", "6"]


def test_each_partner_spends_their_own_slip_days(office):
    settle(office, SLIP)
    office.run("roster", office.file(ROSTER))
    for week, day, who in ((A, 1, "s01"), (B, 5, "s01+s02")):
        office.run("due", week, f"2026-03-0{day} 12:00")
        office.run(
            "grade", week, office.folders({who: office.work(week)}, {who: f"2026-03-0{day + 2} 11:00"})
        )
    assert office.grades() == {"s01": 4.2, "s02": 6}


@pytest.mark.parametrize(
    "given, method, hours, used, lost",
    [
        ({"percent_per_day": 10, "grace_minutes": 60}, "none", 1, 0, None),
        ({"percent_per_day": 10, "grace_minutes": 60}, "none", 24.5, 2, None),
        ({"percent_per_day": 10, "grace_minutes": 60}, "none", 48.5, 2, 1),
        ({"zero_after_days": 0}, "none", 48, 2, None),
        ({"zero_after_days": 0}, "none", 49, 0, 8),
        ({"percent_per_day": 10, "zero_after_days": 1}, "none", 72, 2, 1),
        ({}, "zero", 48, 2, None),
        ({}, "zero", 49, 2, 8),
    ],
)
def test_two_slip_days_beside_the_other_rules(given, method, hours, used, lost):
    policy = Policy(Late(slip_days=2, **given), Config({"LateSubmissionPlugin": {"penalty_method": method}}))
    assert policy.slip(3600 * hours, 2) == used and policy.penalty("s01", 8, 10, 3600 * hours, used) == lost
