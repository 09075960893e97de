"""Private cases decide marks, and reach no student."""

import json
import shutil
import zipfile

import pytest

from autograder.build import handouts, sync
from autograder.course import Course, CourseError
from autograder.export.gradescope import packing
from autograder.grading.grader import Grader, grade_folder
from course_utils.grading.rehearsal import rehearse
from tests.grading.classroom import CLIP, NAME, hand_in, solved, submit
from tests.term.conftest import office, quick_grading, three_weeks  # noqa: F401
from tests.term.office import A

CASES = """from .checks import _clip_case


def share_memory(draw):
    yield _clip_case(draw, -1.0, 1.0, 2, 2)
    yield _clip_case(draw, -0.731946, 1.0, 977)
"""
ODD = "def clip_in_place(tensor, low, high):\n    if tensor.shape[0] > 900:\n        {}\n"
ODD += CLIP.partition("\n")[2]
#: It keeps what it is given, for a later cell to print and a later answer to raise.
TELLING = "seen = []\n" + ODD.format(
    "seen.append(low); print(low); raise type(f'E{low}', (Exception,), {})(low)"
)
READING = ODD.format("pass") + (
    "\nprint('In sight:', sorted(os.listdir('/lessons/02-extern')), os.path.exists('{}'))"
)


def add(course, text=CASES, name=NAME, encoding="utf-8"):
    (path := course.solutions / name / "private_cases.py").write_text(text, encoding=encoding)
    return path


@pytest.mark.whole_lessons
def test_a_private_case_costs_the_mark_and_is_never_shown(course, grade):
    telling = solved(course).set("share_memory", TELLING).add("share_memory_check", "print(seen)")
    submit(course, "telling", telling)
    submit(course, "wrong", solved(course).set("share_memory", ODD.format("high = 0.5")))
    path = course.solutions / NAME / "private_cases.py"
    submit(course, "right", solved(course).set("share_memory", READING.format(path)))
    assert {result.score for result in grade(course).values()} == {3}
    releases = {file: file.read_bytes() for file in handouts.folder(course, NAME).iterdir()}

    add(course, CASES.replace("\n", "\r\n"), encoding="utf-16")
    results = grade(course)
    assert {name: result.score for name, result in results.items()} == {"right": 3, "telling": 2, "wrong": 2}
    said = {name: str(results[name].exercises[0].findings[0]) for name in ("telling", "wrong")}
    assert "fails private case 2 of 2, which your instructor added. It raises an error." in said["telling"]
    assert "Some of its numbers are wrong." in said["wrong"]
    marked = "".join(file.read_text() for file in course.root.glob("autograded/*/*/*.ipynb"))
    assert "private case 2" in marked and "731946" not in marked + repr(results) and "977" not in repr(said)
    assert "In sight: ['checks.py', 'exercises.json'] False" in marked
    assert releases == {file: file.read_bytes() for file in handouts.folder(course, NAME).iterdir()}

    path.unlink()
    assert {result.score for result in grade(course).values()} == {3} and not grade.batch.judged


@pytest.mark.whole_lessons
def test_gradescope_uses_them_and_a_students_own_check_does_not(course, tmp_path):
    add(course)
    folder = hand_in(tmp_path / "work", solved(course).set("share_memory", ODD.format("return")))
    packing.write(course, NAME, tmp_path / "a.zip")
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "source")
    assert grade_folder(Course(tmp_path / "source/course"), NAME, folder).score == 2
    shutil.copy(folder / f"{NAME}.ipynb", course.starter(NAME))
    assert rehearse(course.starter(NAME)).score == 3


EASY = "from course_utils.authoring import case, term_settings\n\n"
EASY += "def easy01(draw):\n    yield case(expected={})\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            EASY.format(7),
            "private_cases.py, line 4: the solution of `easy01` does not pass private case 1 of 1",
        ),
        (EASY.format(1).replace("easy01", "esay01"), "no exercise 'esay01'.*Did you mean 'easy01'"),
        (EASY.format(1) * 2, "line 7: `easy01` is defined twice"),
        (EASY.format(None), "line 4: this case of `easy01` has no expected value"),
        (EASY.format("1 / 0"), "private_cases.py, line 4: ZeroDivisionError"),
        (EASY.format("("), "private_cases.py, line 4: SyntaxError"),
        ("def easy01(draw):\n    pass", "line 1: `easy01` has no cases"),
    ],
)
def test_a_faulty_case_stops_its_author_and_changes_no_mark(office, text, said):  # noqa: F811
    office.run("grade", A, office.folders({"s01": office.work(A)}))
    add(office.course, text, A)
    with pytest.raises(CourseError, match=said):
        sync.build(office.course, [A])
    before = office.snapshot()
    assert "private_cases.py" in office.run("grade", A, code=1)
    assert office.snapshot() == before


def test_they_must_hold_for_the_settings_of_each_release(office):  # noqa: F811
    office.run("bundle", A)
    office.append("loopcraft.toml", "tile = [2, 8, 2, 2]")
    add(office.course, EASY.replace("easy01", "tiled01").format(8), A)
    assert "for tile = [2, 4, 2, 2], which students have" in office.run("build", A, code=1)
    add(office.course, EASY.replace("easy01", "tiled01").format("term_settings().tile[1]"), A)
    office.run("build", A)


def test_they_go_with_todays_question_only(office, tmp_path):  # noqa: F811
    office.run("bundle", A)
    folder = hand_in(tmp_path / "work", office.work(A))
    office.edit(f"solutions/{A}/lesson.md", 'Gives one."""', 'Gives 2."""')
    office.edit(f"solutions/{A}/lesson.md", 'int("1")', 'int("2")')
    office.edit(f"solutions/{A}/checks.py", "expected=1", "expected=2")
    add(office.course, EASY.format(2), A)
    office.run("build", A)
    job = Grader(office.course, A).prepare(folder).job
    used = {key: [bool(job.parts[way.part].terms.private) for way in ways] for key, ways in job.tries.items()}
    assert used == {"easy01": [False], "tiled01": [True]}


def test_no_route_to_students_holds_them(office, tmp_path):  # noqa: F811
    path = add(office.course, EASY.format("1 + 0 * 731946"), A)
    office.append(f"solutions/{A}/lesson.md", "\n+++\n\nGrading adds [these](private_cases.py).")
    office.run("build", A)
    office.run("bundle", A)
    assert office.nbgrader("generate_assignment", A, "--force")[0] == 0
    assert office.nbgrader("release_assignment", A)[0] == 0
    with zipfile.ZipFile(office.root / "loopcraft-course.zip") as bundle:
        given = {name: bundle.read(name) for name in bundle.namelist()}
    folders = ("assignments", "exchange", ".loopcraft/releases")
    given |= {
        str(p): p.read_bytes() for top in folders for p in (office.root / top).rglob("*") if p.is_file()
    }
    assert any("outbound" in name for name in given)
    assert not [name for name, data in given.items() if b"731946" in data or "private_cases" in name]
    assert "private_cases.py" not in json.dumps(list(Grader(office.course, A).terms.lessons))

    shutil.copy(path, path.with_name("more.py"))
    office.append(f"solutions/{A}/lesson.md", "See `more.py`.")
    office.run("build", A)
    assert "more.py is a copy of" in office.run("bundle", A, code=1)
