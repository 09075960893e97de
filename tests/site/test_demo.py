import ast
import shlex
import shutil

import pytest
from click.testing import CliRunner

from autograder import demo
from autograder.build import release, sync
from autograder.commands.kit import run_demo as command
from autograder.demo import CLASS, submission
from autograder.gradebook.book import Book
from course_utils.grading import regions
from course_utils.processes.launch import Support
from tests.build.sample import NAME, make_course


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Stands in for the kit."""
    course = make_course(tmp_path, monkeypatch)
    shutil.copytree(demo.kit.folder() / "upgrades", course.root / "upgrades")
    monkeypatch.setattr("autograder.kit.folder", lambda: course.root)
    return course


def test_the_class_hands_in_different_notebooks_of_valid_python():
    course = demo.Course(demo.kit.folder())
    for solution in sync.solution_notebooks(course, demo.graded(course)).values():
        notebooks = [submission(student, solution, release.starter_notebook(solution)) for student in CLASS]
        answers = [
            [cell.source for cell in notebook.cells if cell.cell_type == "code"] for notebook in notebooks
        ]
        assert len(set(map(tuple, answers))) == len(CLASS)
        for source in (source for cells in answers for source in cells):
            assert ast.parse(source).body and regions.BEGIN not in source


def test_a_second_demo_starts_afresh_and_loses_nothing(sample, tmp_path):
    course = demo.prepare(tmp_path / "demo")
    demo.hand_in(course, NAME)
    (course.root / "gradebook.db").write_text("old marks")
    (course.root / "notes.txt").write_text("mine")
    course.lesson(NAME).write_text("my lesson")
    (course.root / "loopcraft.toml").write_text("# my settings")
    demo.prepare(course.root, (said := []).append)
    (aside,) = course.state.glob("replaced/*")
    kept = [aside / name for name in ("gradebook.db", f"solutions/{NAME}/lesson.md", "loopcraft.toml")]
    assert [path.read_text() for path in kept] == ["old marks", "my lesson", "# my settings"]
    assert said == [f"Moved the earlier demo to {aside}"]
    assert not (course.root / "submitted").exists() and not (course.root / "gradebook.db").exists()
    assert (course.root / "notes.txt").exists() and course.starter(NAME).exists()
    assert not (sample.root / "gradebook.db").exists()


@pytest.mark.parametrize("obstacle", ["", "bubblewrap exists only on Linux"])
def test_the_demo_does_without_a_sandbox_only_where_there_is_none(sample, tmp_path, monkeypatch, obstacle):
    monkeypatch.setattr(demo, "support", lambda: Support(obstacle, forks=False))
    assert demo.prepare(tmp_path / "demo").settings.grading.require_sandbox == (not obstacle)


@pytest.mark.whole_lessons
def test_the_demo_shows_the_terms_table_and_only_the_student_who_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "GRADED", demo.COMPARED)
    monkeypatch.setattr(demo, "run", lambda course, say: demo.mark(course, say) or [])  # No site.
    result = CliRunner().invoke(command, ["--out", str(tmp_path)], catch_exceptions=False)
    lines = [" ".join(line.split()) for line in result.output.splitlines()]
    assert {"student-01 right 20 20 / 23", "student-04 blank 0 0 / 23"} <= set(lines)
    assert [line.partition(",")[0] for line in lines if line.startswith("Alike")] == [
        "Alike answers: student-03 and student-06"
    ]
    assert (tmp_path / "01-emit-te-similar.html").is_file()
    ((_, folder),) = [shlex.split(line) for line in lines if line.startswith("cd ")]
    with Book.of(demo.Course.find(folder)) as book:
        assert book.students() == {student.id for student in CLASS}
