"""`quiz --own` asks each student about a changed line of their own code."""

import ast
import json

import pytest

from autograder.grading import workers
from autograder.mutations import edits
from autograder.quiz.changes import changes
from course_utils.grading.cell_roles import Code
from course_utils.grading.jobs import Job, Terms
from course_utils.processes.launch import Support
from course_utils.settings import Settings
from tests.grading.classroom import CLIP, NAME, WRONG_CLIP, Notebook, in_this_process, submit
from tests.term.office import Office, text_of


def changed(source):
    return {edit.applied(source) for edit in edits(source)}


def test_a_change_leaves_the_rest_of_the_line_as_it_was_written():
    found = changed("y = f('é',  (a+b) / c)  # x - 1")
    assert {"y = f('é',  (a+b) * c)  # x - 1", "y = f('é',  (a-b) / c)  # x - 1"} <= found
    assert changed("x = a[i, j]") == {"x = a[0, j]", "x = a[i, 0]", "x = a[j, i]", "pass"}
    assert changed("if a <= b:\n    print(f'{a + 1}')") == {
        "if a < b:\n    print(f'{a + 1}')",
        "if a <= b:\n    pass",
    }


def test_every_change_of_awkward_code_is_python_with_the_same_lines():
    source = (
        "t = (a  # one - two\n     - b) * (c) ** 2\nu = g((a), b)[(i), j]; v = 1e3 - -1\nw = a \\\n  + b\n"
    )
    for text in changed(source):
        assert ast.parse(text) and text.count("\n") == source.count("\n")


def offered(*cells, files=None, starter=()):
    own = {
        "a/helpers.py": b"GIVEN = 1 + 2\n",
        "a/exercises.json": b'{"exercises": [{"id": "f", "answer": "f"}]}',
    }
    terms = Terms("a", {}, Settings(), None, (), (), "", own)
    code = [Code(n, source, "student", "f" * (n == len(cells))) for n, source in enumerate(cells, 1)]
    return changes(Job(terms, tuple(code), files or {}, "f", starter=starter))


def lines_of(found):
    return {change.source.split("\n")[change.number - 1].strip() for change in found}


def test_only_lines_that_the_student_wrote_and_the_answer_uses_are_changed():
    answer = "import mine, helpers, made\n%matplotlib inline\ndef f(n):\n    size = n + 1\n    print(n * 2)\n"
    answer += "    while n > 0:\n        n -= 1\n    return twice(size) - mine.g(helpers.GIVEN) - made.K"
    found = offered(
        "%%writefile made.py\nK = 3",
        "def twice(n):\n    return 2 * n\n\nunused = 3 + 4",
        answer,
        files={"mine/core.py": "def g(n):\r\n    return n + 5\r\n", "helpers.py": "GIVEN = 1 + 2\r\n"}
        | {"old.py": "z = 1"},
        starter=("def f(n):\n    size = n + 1\n    ...",),
    )
    assert lines_of(found) == {"K = 3", "return 2 * n", "return n + 5", answer.split("\n")[-1].strip()}


def test_a_long_answer_is_excerpted_around_its_marked_line():
    body = "".join(f"        total = total + {n}  # ``` {'wide ' * 20}\n" for n in range(200))
    found = offered(f"def f(total):\n    for _ in 'ab':\n{body}    return total")
    listing = next(c for c in found if c.number == 100 and c.edit.text == "-").listing()
    rows = listing.splitlines()
    assert len(rows) < 50 and max(map(len, rows)) <= 96 and rows[0] == "````"
    assert rows[1:4] == ["     1  def f(total):", "     2      for _ in 'ab':", "       ..."]
    assert [row[:34] for row in rows if row.startswith(">>")] == [">> 100          total = total + 97"]
    at = next(n for n, row in enumerate(rows) if row.startswith("becomes total = total - 97"))
    assert rows[at + 1].index("^") == rows[at].index("-") and rows[at + 1].count("^") == 1


SHIFTED = """def clip_in_place(tensor, low, high):
    view = torch.from_dlpack(tensor)  # </pre><script>alert(1)</script>
    view -= low
    view.clamp_(0, high - low)
    view += low"""


@pytest.fixture
def office(course, monkeypatch):
    monkeypatch.chdir(course.root)
    monkeypatch.setattr(workers, "open_workers", in_this_process)
    return Office(course.root)


@pytest.mark.whole_lessons
def test_a_class_gets_pages_and_a_key_and_no_mark_changes(office, course):
    (course.state / "seed").write_text("1\n")  # The seed chooses each student's line.
    answers = {"s01": CLIP, "s02": SHIFTED, "s03": SHIFTED, "wrong": WRONG_CLIP}
    answers["held"] = f"import course_utils.judge.verdict\n{CLIP}"
    for student, source in answers.items():
        submit(course, student, Notebook(course).set("share_memory", source))
    submit(course, "blank", Notebook(course))
    submit(course, "broken", {"work.ipynb": "{"})
    office.run("grade", NAME)
    before = office.snapshot()
    assert "Made a page for 3 students" in office.run("quiz", NAME, "--own")
    assert office.snapshot() == before

    out = course.root / "quizzes" / f"{NAME}-own"
    files = {path.name: path.read_text() for path in out.iterdir()}
    rows = {row["form"]: row for row in json.loads(files["quiz.json"])}
    assert list(rows) == ["s01", "s02", "s03"]
    assert "becomes torch.from_dlpack(tensor).clamp_(high, low)" in rows["s01"]["question"]
    assert "wrong numbers" in rows["s01"]["answer"] and "is -1, not" in rows["s01"]["answer"]
    marked = [[row for row in rows[s]["question"].splitlines() if row[:2] == ">>"] for s in ("s02", "s03")]
    assert marked[0] != marked[1]
    assert "<script" not in files["quiz.html"] + files["key.html"] and "<script>" in text_of(
        files["quiz.html"]
    )
    assert "The check says" not in files["quiz.html"] and "blank" not in files["quiz.html"]
    key = text_of(files["key.html"])
    for line in (
        "blankNo exercise is",
        "wrongNo answer gives",
        "heldThe submission is waiting",
        "brokenThe sub",
    ):
        assert line in key

    for path in (course.state / "verdicts").iterdir():
        path.unlink()
    office.run("quiz", NAME, "--own", "--out", "again")
    assert files == {path.name: path.read_text() for path in (course.root / "again").iterdir()}


def test_it_needs_work_and_a_sandbox(office, course, pretend):
    assert "Nobody has handed in" in office.run("quiz", NAME, "--own", code=1)
    assert "does not go with --forms" in office.run("quiz", NAME, "--own", "--forms", 4, code=2)
    submit(course, "s01", Notebook(course).set("share_memory", CLIP))
    pretend(Support("bubblewrap (bwrap) is not installed", forks=True))
    assert "Nothing was run" in office.run("quiz", NAME, "--own", code=1)
    assert not (course.root / "quizzes").exists()
