"""`check NOTEBOOK` and Validate: what a student is told before handing in."""

import io
import os
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner
from nbgrader.validator import Validator

from autograder.build import bundle, sync
from autograder.cli import main
from autograder.course import Course
from autograder.grading import workers
from autograder.grading.grader import Grader
from course_utils.grading.jobs import ExerciseResult
from course_utils.grading.rehearsal import Rehearsal
from course_utils.grading.release import KeptStarter
from course_utils.grading.saved import WrittenAnswer, read_saved
from course_utils.launcher import validate, validation_page
from course_utils.processes import launch
from course_utils.report import Finding
from tests.grading.classroom import NAME, WRONG_CLIP, Notebook, solved
from tests.grading.submissions import FILE, SCRIPT, SEGFAULT, other_assignment

pytestmark = pytest.mark.timeout(900)


def rough(course):
    """One answer is wrong, and two cells end the process."""
    notebook = solved(course).set("share_memory", WRONG_CLIP).add("start(", f"!ls\n{SEGFAULT}")
    return notebook.add("start(", "import lib.mine\nwhile True: pass").text()


def assert_is_told(said):
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert {"share_memory 0 / 1 not right yet", "call_extern 2 / 2 passed"} <= {*lines}, said
    assert "why 0 / 3 written answer: blank" in lines
    assert "Total: 2 of 3 automatic points. Blank written answers lose 3 more." in lines
    assert "line 2 (`while True: pass`) was still running after 0.5 seconds" in said
    assert all(text in said for text in ("nothing was written", "segmentation fault", "line 1 (`!ls`)"))


def test_a_student_checks_from_the_bundle_without_bubblewrap(course, tmp_path):
    bundle.write(course, [NAME], tmp_path / "course.zip")
    with zipfile.ZipFile(tmp_path / "course.zip") as archive:
        archive.extractall(tmp_path)
    top = tmp_path / bundle.TOP_FOLDER
    (folder := top / "assignments" / NAME).joinpath(FILE).write_text(rough(course))
    (folder / "helpers.py").write_text("MINE = 1")
    (folder / "lib").mkdir()
    (folder / "lib/mine.py").touch()
    (top / "autograder.py").write_text("raise SystemExit('Students have no such package.')")
    before = sorted(folder.rglob("*"))
    done = subprocess.run(
        [sys.executable, "-m", "course_utils.launcher", "check", FILE],
        cwd=folder,
        env=os.environ | {"PATH": "", "PYTHONPATH": str(top)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert_is_told(done.stdout)
    assert "in a zip that keeps the folders: lib/mine.py." in done.stdout
    assert sorted(folder.rglob("*")) == before
    assert "have been changed here" not in done.stdout


@pytest.mark.whole_lessons
def test_check_works_where_nothing_forks(course, monkeypatch):
    monkeypatch.setattr(launch, "support", lambda: launch.Support("not Linux", forks=False))
    course.starter(NAME).write_text(rough(course).replace("import lib.mine", "pass"))
    assert_is_told(CliRunner().invoke(main, ["check", str(course.starter(NAME))]).output)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "There is no file"),
        (lambda course: "", "mine.ipynb is empty."),
        (lambda course: "%PDF-1.7", "is a PDF, not a notebook."),
        (lambda course: solved(course).text()[:-99], "is truncated"),
        (
            lambda course: other_assignment(course)[FILE].replace("schedule_conv2d", "f"),
            "not the notebook of",
        ),
    ],
)
def test_a_bad_file_gets_a_sentence(course, monkeypatch, content, says):
    monkeypatch.chdir(course.root)
    if content:
        (course.root / "mine.ipynb").write_text(content(course))
    result = CliRunner().invoke(main, ["check", "mine.ipynb"])
    assert result.exit_code == 1 and says in result.output and len(result.output.splitlines()) == 1


def test_an_edited_cell_compiles_nothing_for_the_browser(course):
    calls = "web.pad(1)\nweb.ship(1, title='Mine')\nweb.race({}, wanted=1)"
    cell = f"import os\nfrom course_utils import web\n{calls}\nprint(os.path.exists('in-browser'))"
    (folder := course.root / "mine").mkdir()
    (folder / FILE).write_text(solved(course).add("start(", cell).text())
    verdict = workers.work(Grader(course, NAME).prepare(folder).job, None)
    assert "False\n" in verdict.outputs.values() and all(e.status == "passed" for e in verdict.exercises)


def test_written_answers_are_read_from_a_copy_under_any_name(course):
    assert read_saved(course.starter(NAME)).written == [WrittenAnswer("why", 3, is_blank=True)]
    path = course.root / "final (2).ipynb"
    path.write_text(Notebook(course).add("Why does", "It rebinds.", "markdown").strip().text())
    assert read_saved(path).written == [WrittenAnswer("why", 3, is_blank=False)]


def test_the_kept_starter_follows_the_courses_limits(course):
    path = course.root / "loopcraft.toml"
    path.write_text(path.read_text().replace("cell_seconds = 0.5", "cell_seconds = 7"))
    assert read_saved(course.starter(NAME)).kept.limits.cell_seconds == 7
    sync.build(Course(course.root))
    assert KeptStarter.in_file(course.assignments / NAME).limits.cell_seconds == 7


@pytest.mark.parametrize(
    ("status", "is_blank", "notes", "says"),
    [
        ("passed", False, (), None),
        ("passed", True, (), "written answer: blank"),
        ("passed", False, (SCRIPT,), "planted"),
        ("unanswered", False, (), "not answered yet"),
        ("failed", False, (), "planted"),
    ],
)
def test_validate_succeeds_only_with_nothing_to_tell(course, monkeypatch, status, is_blank, notes, says):
    findings = (Finding("", SCRIPT),) * (status == "failed")
    results = (ExerciseResult("relu", "ReLU", status, float(status == "passed"), 1, findings),)
    found = Rehearsal(NAME, results, (WrittenAnswer("why", 3, is_blank),), notes, ())
    monkeypatch.setattr(validation_page, "rehearse", lambda path: found)
    monkeypatch.setattr(validate, "validation", validation_page.reply)
    validate.configure()
    validator, path = Validator(), str(course.starter(NAME))
    if says is None:
        assert validator.validate(path) == {}
        return
    (failed,) = validator.validate(path)["failed"]
    assert says in failed["error"] and "<script" not in failed["error"]
    validator.stream = io.StringIO()
    validator.validate_and_print(path)
    assert says in validator.stream.getvalue() and "Partial credit" not in validator.stream.getvalue()
