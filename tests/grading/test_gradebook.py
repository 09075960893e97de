"""Grading again, marking by hand, lateness, and the rest of nbgrader around the grader."""

import json
import shutil
from datetime import datetime

import nbformat
import pytest
from click.testing import CliRunner
from nbgrader.apps import NbGraderAPI
from nbgrader.coursedir import CourseDirectory

from autograder.build import sync
from autograder.cli import main
from autograder.course import Course, CourseError
from autograder.export.writing import publish
from autograder.gradebook.book import Book
from autograder.grading import grader
from autograder.grading.grader import grade_folder
from course_utils.grading import examine
from course_utils.report import Finding, Report
from tests.grading.classroom import CLIP, NAME, Notebook, gradebook, rows, solved, submit
from tests.grading.submissions import FILE, SEGFAULT, clip, first


def mark(course, student, points):
    with gradebook(course) as book:
        grade = book.find_grade("why", NAME, NAME, student)
        grade.manual_score, grade.needs_manual_grade = points, False
        book.find_comment("why", NAME, NAME, student).manual_comment = "Well put."
        book.db.commit()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def formgrader(course):
    with Book.of(course) as book:
        return NbGraderAPI(CourseDirectory(config=book.config), config=book.config)


def test_a_resubmission_replaces_the_marks_but_not_the_manual_ones(course, grade):
    submit(course, "a", first(CLIP)(course).set("why", "Because."))
    assert grade(course)["a"].needs_manual_grade
    mark(course, "a", 2.5)
    result = grade(course)["a"]
    assert (result.score, result.needs_manual_grade, grade.batch.judged) == (3.5, False, 0)
    publish(course, NAME, course.root / "out")
    page = course.root / "out/feedback/a" / NAME / f"{NAME}.html"
    assert "Well put." in page.read_text() and "Score: 3.5 / 6.0" in page.read_text()

    submit(course, "a", first(clip(SEGFAULT))(course).set("why", "Because, again."))
    result = grade(course)["a"]
    assert (result.score, result.needs_manual_grade) == (2.5, True)

    submit(course, "a", {FILE: "{"})
    assert grade(course)["a"].score is None
    publish(course, NAME, course.root / "out")
    assert rows(course.root / "out/grades.csv", "student")["a"]["score"] == ""
    assert not page.exists() and not (course.root / "autograded/a" / NAME).exists()

    submit(course, "a", first(CLIP)(course).set("why", "Because."))
    assert grade(course)["a"].score == 3.5
    with gradebook(course) as book:
        assert book.find_comment("why", NAME, NAME, "a").comment == "Well put."


def test_feedback_follows_a_later_manual_mark(course, grade, monkeypatch):
    submit(course, "a", first(CLIP)(course).set("why", "Because."))
    monkeypatch.chdir(course.root)
    page = course.root / "feedback/a" / NAME / f"{NAME}.html"
    assert "To mark by hand: 1" in CliRunner().invoke(main, ["grade", NAME]).output
    written = page.stat().st_mtime_ns
    assert "had to be run: 0" in CliRunner().invoke(main, ["grade", NAME]).output
    assert page.stat().st_mtime_ns == written
    mark(course, "a", 3)
    assert CliRunner().invoke(main, ["grade", NAME]).exit_code == 0
    assert "Score: 4.0 / 6.0" in page.read_text()
    assert rows(course.root / "grades.csv", "student")["a"]["score"] == "4"


def test_late_penalties_are_nbgraders_own(course, grade):
    with (course.root / "nbgrader_config.py").open("a") as file:
        file.write('c.LateSubmissionPlugin.penalty_method = "zero"\n')
    with gradebook(course) as book:
        book.update_or_create_assignment(NAME, duedate=datetime(2030, 1, 2))
    for student, time in {
        "early": "2030-01-01 12:00 UTC",
        "late": "2030-01-03 12:00 UTC",
        "odd": "?",
    }.items():
        (submit(course, student, first(CLIP)(course)) / "timestamp.txt").write_text(time)
    results = grade(course)
    assert [(r.score, r.late_penalty) for r in results.values()] == [(1, 0), (0, 1), (1, 0)]
    assert "The time '?' lacks" in results["odd"].doubts[0] and grade.batch.judged == 1
    with gradebook(course) as book:
        book.grant_extension(NAME, "late", days=2)
    assert grade(course)["late"].score == 1


def test_the_key_of_a_verdict_covers_what_a_mark_depends_on(course, monkeypatch):
    def key(work):
        return grader.Grader(Course(course.root), NAME).prepare(submit(course, "a", work)).job.key

    keys = [key(solved(course))]
    assert key(solved(course).set("why", "Prose changes no mark.")) == keys[0]
    keys.append(key(first(CLIP)(course)))
    keys.append(key({FILE: solved(course), "helper.py": "x = 1"}))
    (course.state / "seed").write_text("1")
    keys.append(key(solved(course)))
    edit(course.root / "loopcraft.toml", "answer_seconds = 3", "answer_seconds = 4")
    keys.append(key(solved(course)))
    monkeypatch.setattr(grader, "fingerprint", lambda: "another judge")
    keys.append(key(solved(course)))
    assert len(set(keys)) == len(keys)


def test_a_fault_of_the_graders_own_is_no_zero_and_is_not_kept(course, grade, monkeypatch):
    submit(course, "a", first(CLIP)(course))
    broken = (Finding("grader-error", "The checker failed."),)
    with monkeypatch.context() as patch:
        patch.setattr(examine, "judge", lambda e, *_, **__: Report(e.id, "error", 0, e.points, broken))
        result = grade(course)["a"]
    assert (result.status, result.score) == ("error", None)
    with gradebook(course) as book:
        assert book.find_grade("share_memory_check", NAME, NAME, "a").auto_score is None
    assert grade(course)["a"].score == 1


def test_cells_that_use_up_the_notebooks_time_give_way_to_the_answers(course, grade):
    notebook = first(CLIP)(course).add("start(", "import time\n" + "time.sleep(0.3)\n" * 40)
    submit(course, "a", notebook)
    result = grade(course)["a"]
    assert result.score == 1 and "only their definitions" in result.repairs[0]


def test_an_exercise_can_be_dropped_and_points_changed_after_grading(course, grade):
    submit(course, "a", solved(course))
    assert grade(course)["a"].score == 3
    changes = 'omit = ["call_extern"]\npoints = { share_memory = 5 }\n[grading]'
    edit(course.root / "loopcraft.toml", "[grading]", changes)
    with pytest.raises(CourseError, match="loopcraft build"):
        grade(course)
    sync.build(Course(course.root))
    result = grade(course)["a"]
    assert (result.score, result.max_score) == (5, 8)
    with gradebook(course) as book:
        assert (book.find_submission(NAME, "a").score, book.find_assignment(NAME).max_score) == (5, 8)


def test_the_formgraders_buttons_serve_both_kinds_of_assignment(course, grade):
    def cell(source, name, **options):
        meta = {"grade": False, "solution": False, "locked": False, "schema_version": 3, "grade_id": name}
        return nbformat.v4.new_code_cell(source, metadata={"nbgrader": meta | options})

    cells = [cell("x = 4", "x", solution=True), cell("assert x == 4", "test", grade=True, points=2)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    (course.solutions / "plain").mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), course.solutions / "plain/p.ipynb")
    api = formgrader(course)
    assert api.generate_assignment("plain")["success"]
    handed_in = json.loads((course.assignments / "plain/p.ipynb").read_text())
    handed_in["cells"][0]["source"] = "x = 4"
    submit(course, "a", {"p.ipynb": json.dumps(handed_in)}, "plain")
    submit(course, "a", first(CLIP)(course))
    submit(course, "b", first(CLIP)(course))

    assert api.autograde("*", "a")["error"].startswith("plain was not graded")
    edit(course.root / "loopcraft.toml", "[grading]", "[grading]\nrequire_sandbox = false")
    assert api.autograde("*", "a")["success"]
    assert (api.get_submission("plain", "a")["score"], api.get_submission(NAME, "a")["score"]) == (2, 1)
    assert api.get_autograded_students(NAME) == {"a"}
    submit(course, "a", {"work.pdf": b"%PDF"})
    assert "There is no notebook" in api.autograde(NAME, "a")["log"]
    assert api.get_autograded_students(NAME) == set()
    assert not api.autograde(NAME, "nobody")["success"]


def test_one_folder_is_graded_with_only_the_starter_at_hand(course, grade):
    folder = submit(course, "a", first(CLIP)(course))
    shutil.copy(course.starter(NAME), course.solution(NAME))
    course.lesson(NAME).unlink()
    result = grade_folder(course, NAME, folder)
    assert (result.status, result.score, result.repairs) == ("graded", 1, ())
    assert grade_folder(course, NAME, submit(course, "a", {"a.pdf": b""})).status == "flagged"
    assert not grade_folder(course, NAME, submit(course, "a", Notebook(course))).needs_manual_grade


@pytest.mark.parametrize(
    "arguments, message", [(["02-extrn"], "Did you mean '02-extern'"), ([NAME], "Nobody has handed in")]
)
def test_the_command_explains_a_wrong_call(course, monkeypatch, arguments, message):
    monkeypatch.chdir(course.root)
    outcome = CliRunner().invoke(main, ["grade", *arguments])
    assert outcome.exit_code == 1 and message in outcome.output
