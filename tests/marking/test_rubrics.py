import pytest

from autograder.build.lesson import read_lesson
from autograder.course import CourseError
from course_utils.settings import Settings
from tests.marking.desk import RUBRIC
from tests.solutions import SOLUTIONS
from tests.term.office import A

LESSON = (
    '# T\n\nWhy?\n\n+++ {{"question": "why", "points": 3}}\n\n### BEGIN SOLUTION\n{}\n### END SOLUTION\n{}'
)


def question(folder, inside, after=""):
    (folder / "lesson.md").write_text(LESSON.format(inside, after))
    return read_lesson(folder / "lesson.md", Settings())[1]


@pytest.mark.parametrize("heading", ["Rubric:", "**Rubric:**", "### Rubric"])
def test_the_rubric_is_taken_out_of_the_model_answer(tmp_path, heading):
    cell = question(tmp_path, f"Because.\n{RUBRIC.replace('Rubric:', heading)}")
    assert cell.source == "### BEGIN SOLUTION\nBecause.\n### END SOLUTION"
    assert [3 * item.share for item in cell.rubric] == [1, 1.5, 0.5]
    assert cell.rubric[1].text == "Says what they would do otherwise."


@pytest.mark.parametrize(
    ("inside", "after", "said"),
    [
        ("So.\nRubric:\n- (1) A.\n- (1) B.", "", "add up to 2, and the question has 3"),
        ("So.\nRubric:\n- (3) A.\n- B.", "", "not '- B.'"),
        ("So.\nRubric:\n- (3) A.\n- (0) B.", "", "points above 0"),
        ("So.\nRubric:\n- (3) A.\n\nAnd more.", "", "not 'And more.'"),
        ("So.\nRubric:\n" + "- (0.3) A.\n" * 10, "", "10 items"),
        ("So.\nRubric:\n- (3) A.\nRubric:\n- (3) B.", "", "one rubric"),
        ("Rubric:\n- (3) A.", "", "model answer above"),
        ("So.", RUBRIC, "students would see this rubric"),
        ("So.", f"\n+++\n{RUBRIC}", "students would see this rubric"),
    ],
)
def test_a_faulty_rubric_stops_the_build(tmp_path, inside, after, said):
    with pytest.raises(CourseError, match=rf"lesson.md, line \d+: .*{said}"):
        question(tmp_path, inside, after)


def test_no_generated_file_and_no_feedback_has_the_rubric_before_the_mark(desk):
    desk.hand_in(s01="One.", s02=None)
    holders = [p for p in desk.root.rglob("*") if p.is_file() and b"Gives a reason" in p.read_bytes()]
    assert {path.name for path in holders} == {"lesson.md"}
    assert "waiting to be marked" in desk.page(A, "s01")


def test_feedback_shows_the_ticks_for_as_long_as_the_mark_is_theirs(three):
    three.run("marking", A, "--markers", "m1")
    three.run("enter", three.filled({"One.": {"ticks": "1+3"}, "Two.": {"ticks": "2", "mark": "2"}}))
    three.edit(f"solutions/{A}/lesson.md", "Gives a reason", "Argues")
    assert three.scores() == {"s01": 7.5, "s02": 8, "s03": 6}
    assert "Missed: Says what they would do otherwise. (1.5)" in three.page(A, "s01")
    assert "Earned: Gives a reason. (0.5)" in three.page(A, "s01")
    assert "gave 2 in place of" in three.page(A, "s02") and "in place of" not in three.page(A, "s01")
    assert "rubric" not in three.page(A, "s03")
    three.mark(A, "s01", "why", 2)
    three.scores()
    assert "Argues. (0.5)" in three.page(A, "s01") and "Earned" not in three.page(A, "s01")
    three.hand_in(s02="Two, anew.")
    assert "rubric" not in three.page(A, "s02")


def test_a_rubric_follows_the_points(three):
    three.append("loopcraft.toml", "[points]\nwhy01 = 2")
    three.run("build")
    assert f"until you run `loopcraft grade {A}`" in three.run("marking", A, "--markers", "m1")
    three.run("grade", A)
    three.run("marking", A, "--markers", "m1")
    ticks = {"One.": "1", "Two.": "1 2 3", "Three.": "none"}
    three.run("enter", three.filled({text: {"ticks": own} for text, own in ticks.items()}))
    assert three.scores() == {"s01": 6.67, "s02": 8, "s03": 6}


def test_ticks_of_a_rubric_that_has_changed_give_no_mark(three):
    three.run("marking", A, "--markers", "m1")
    three.edit(f"solutions/{A}/lesson.md", "Gives a reason", "Is short")
    assert "rubric of why01 changed" in three.run("enter", three.filled({"One.": {"ticks": "3"}}), code=1)


@pytest.mark.whole_lessons
@pytest.mark.parametrize("lesson", sorted(SOLUTIONS.glob("*/lesson.md")), ids=lambda path: path.parent.name)
def test_each_stock_question_has_a_rubric(lesson):
    questions = [cell for cell in read_lesson(lesson, Settings()) if cell.options.question]
    assert questions and all(cell.rubric for cell in questions)
