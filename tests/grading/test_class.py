"""One class with every kind of submission, graded by the real commands."""

import os
import shutil
import signal
import subprocess
import time
from html.parser import HTMLParser

import nbformat
import psutil
import pytest
from nbconvert import HTMLExporter
from nbgrader.api import MissingEntry
from nbgrader.nbgraderformat import MetadataValidator
from nbgrader.server_extensions.formgrader import handlers

from autograder.gradebook.book import Book
from tests.grading import classroom
from tests.grading.classroom import NAME, command, gradebook, hand_in, rows, run
from tests.grading.submissions import FILE, ROWS

pytestmark = pytest.mark.timeout(1800)


def results_of(course):
    with Book.of(course) as book:
        return {result.student: result for result in book.results(NAME)}


@pytest.fixture(scope="module")
def by_nbgrader(built, copy_of):
    """The first run is killed midway, and the second finishes."""
    course = copy_of(built)
    for student, row in ROWS.items():
        classroom.submit(course, student, row.make(course))
    first = subprocess.Popen(
        command("nbgrader", "autograde", NAME), cwd=course.root, stderr=subprocess.DEVNULL
    )
    while len(list(course.state.glob("verdicts/*.json"))) < 8 and first.poll() is None:
        time.sleep(0.05)
    started = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    assert first.wait() == -signal.SIGKILL
    _, left = psutil.wait_procs(started, timeout=60)
    course.outlived = [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
    course.log = run(course, "nbgrader", "autograde", NAME)
    return course


@pytest.fixture(scope="module")
def by_loopcraft(built, by_nbgrader, copy_of, tmp_path_factory):
    """From a download, into an empty gradebook. The verdicts are known, so no code is run again."""
    course, download = copy_of(built), tmp_path_factory.mktemp("download")
    shutil.copytree(by_nbgrader.state / "verdicts", course.state / "verdicts")
    for student, row in ROWS.items():
        hand_in(download / student, row.make(course))
    course.out = tmp_path_factory.mktemp("out")
    course.log = run(course, "autograder", "grade", NAME, download, "--out", course.out, "--jobs", 1)
    return course


@pytest.fixture(scope="module", params=["by_nbgrader", "by_loopcraft"])
def graded(request):
    course = request.getfixturevalue(request.param)
    with gradebook(course) as book:
        yield book, results_of(course)


@pytest.mark.parametrize("student", [name for name in ROWS if name != "=1+1"])
def test_submission(graded, student):
    (book, results), row = graded, ROWS[student]
    result = results[student]
    findings = [finding.message for exercise in result.exercises for finding in exercise.findings]
    assert row.says in " ".join([result.cause, *result.repairs, *findings])
    if row.marks is None:
        assert (result.status, result.score) == ("flagged", None)
        with pytest.raises(MissingEntry):
            book.find_submission(NAME, student)
        return
    checks = ("share_memory_check", "call_extern_check")
    assert tuple(book.find_grade(name, NAME, NAME, student).auto_score for name in checks) == row.marks, (
        result
    )
    assert (result.status, result.score, result.max_score) == ("graded", sum(row.marks), 6)


def test_an_undamaged_notebook_needs_no_repair(graded):
    assert graded[1]["right"].repairs == graded[1]["blank"].repairs == ()


def test_written_answers_wait_for_a_person(graded):
    book, results = graded
    assert {name for name, result in results.items() if result.needs_manual_grade} == {
        "right",
        "stripped",
        "script",
    }
    assert book.find_comment("why", NAME, NAME, "blank").comment == "No response."


def test_no_process_outlives_a_killed_run(by_nbgrader):
    assert by_nbgrader.outlived == []


def test_both_commands_name_what_needs_attention(by_nbgrader, by_loopcraft):
    for log in (by_nbgrader.log, by_loopcraft.log):
        assert f"No score for truncated: {FILE} is truncated" in log
        assert "Warning:" not in log


def test_neither_export_has_a_false_zero_or_a_formula(by_nbgrader, by_loopcraft):
    run(by_nbgrader, "nbgrader", "export")
    tables = (
        rows(by_nbgrader.root / "grades.csv", "student_id"),
        rows(by_loopcraft.out / "grades.csv", "student"),
    )
    for table in tables:
        scores = {student: float(row["score"]) if row["score"] else None for student, row in table.items()}
        assert scores == {name.replace("=", "'="): row.marks and sum(row.marks) for name, row in ROWS.items()}


def test_autograded_notebooks_are_valid_and_small(by_nbgrader):
    paths = list(by_nbgrader.root.glob("autograded/*/*/*.ipynb"))
    assert len(paths) == sum(row.marks is not None for row in ROWS.values())
    for path in paths:
        notebook = nbformat.read(path, 4)
        nbformat.validate(notebook)
        MetadataValidator().validate_nb(notebook)
        assert path.stat().st_size < 100_000


class _Active(HTMLParser):
    """Collects whatever a browser could run."""

    def __init__(self, page):
        super().__init__()
        self.code, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.code += [value or "" for _, value in attributes]

    def handle_data(self, data):
        if self.cdata_elem:
            self.code.append(data)
        else:
            self.text += data


def test_script_stays_text(by_nbgrader, by_loopcraft):
    run(by_nbgrader, "nbgrader", "generate_feedback", NAME, "--student", "script")
    formgrader = HTMLExporter(template_name="formgrade", extra_template_basedirs=[handlers.template_path])
    path = by_nbgrader.root / "autograded/script" / NAME / FILE
    pages = [
        (root / "feedback/script" / NAME / f"{NAME}.html") for root in (by_nbgrader.root, by_loopcraft.out)
    ]
    drawn = formgrader.from_filename(os.fspath(path), resources={"index": 0, "total": 1, "base_url": ""})[0]
    for page in map(_Active, [drawn, *(path.read_text() for path in pages)]):
        assert not [code for code in page.code if "planted" in code]
        assert page.text.count("<script>alert('planted')</script>") >= 8


def test_feedback_gives_the_reason_and_no_solution(by_loopcraft):
    pages = {path.parts[-3]: path.read_text() for path in by_loopcraft.out.glob("feedback/*/*/*.html")}
    assert len(pages) == sum(row.marks is not None for row in ROWS.values())
    assert "nothing was written into its memory" in pages["wrong"]
    assert "Score: 3.0 / 6.0" in pages["right"]
    assert "[cut short]" in pages["long-output"]
    assert "segmentation fault" in pages["segfault"]
    for student in ("blank", "wrong", "check-deleted"):
        text = _Active(pages[student]).text
        assert classroom.ONLY_IN_THE_SOLUTION not in text and classroom.MODEL_ANSWER not in text
