"""A right answer to a released question keeps its marks, and a mended check applies to all."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from autograder import kit
from autograder.build import checks, handouts, sync
from autograder.build.versions import only_typos
from autograder.course import Course
from autograder.grading.grader import grade_folder
from autograder.grading.jobs import fingerprint
from course_utils import lessons
from course_utils.grading.release import Release
from course_utils.updating.document import Document
from course_utils.updating.merging import merge
from tests.grading.classroom import Notebook, hand_in
from tests.no_sandbox import skip_the_sandbox
from tests.term.office import Office

NAME = "20-spread"
LESSON, CHECKS, HELPERS = (f"solutions/{NAME}/{file}" for file in ("lesson.md", "checks.py", "helpers.py"))
LARGEST = """
+++ {"needs": "largest"}

### Exercise: The largest

Give the largest of the valeus.

```{code-cell} ipython3
:answer: largest
:points: 2

def largest(values):
    ### BEGIN SOLUTION
    return sorted(values, reverse=True)[0]
    ### END SOLUTION
```
"""
FILES = {
    LESSON: f"""# Spread

```{{code-cell}} ipython3
:tags: [setup]

from course_utils import check, hint, progress, start
from course_utils.lessons.spread.helpers import mean

SCALE = 1
start("{NAME}")
```

+++ {{"needs": "variance"}}

### Exercise: Variance

Sum the squared distances from the mean, and divide by `n`. Multiply by `SCALE`.

```{{code-cell}} ipython3
:answer: variance
:points: 4

def variance(values):
    ### BEGIN SOLUTION
    return SCALE * sum((value - mean(values)) ** 2 for value in values) / (len(values) - 0)
    ### END SOLUTION
```
{LARGEST}""",
    HELPERS: "def mean(values):\n    return sum(values) / len(values)\n",
    CHECKS: """import numpy as np

from course_utils.authoring import Value, case, exercise


@exercise(Value(), reference=lambda values: 1 * np.var(values, ddof=0))
def variance(draw):
    yield case(values=[1.0, 2.0, 6.0])


@exercise(Value(), reference=lambda values: max(values))
def largest(draw):
    yield case(values=[3.0, 5.0])
""",
    "loopcraft.toml": "",
}
OVER_N = "def variance(values): return SCALE * sum((v - mean(values)) ** 2 for v in values) / len(values)"
OVER_LESS = OVER_N.replace("/ len(values)", "/ (len(values) - 1)")
MAX, LAST = "def largest(values): return max(values)", "def largest(values): return values[-1]"


class Teacher(Office):
    def answered(self, variance=OVER_N, largest=MAX):
        notebook = Notebook(self.course, NAME)
        for key, source in ("variance", variance), ("largest", largest):
            if source:
                notebook.set(key, source)
        return notebook

    def hand_out(self):
        handouts.release(self.course, NAME)

    def marks(self, **works):
        """Without a gradebook, which would take most of the time."""
        found = {}
        for student, work in works.items():
            folder = hand_in(Path(tempfile.mkdtemp(dir=self.root.parent), student), work)
            self.last = grade_folder(self.course, NAME, folder)
            found[student] = self.last.score, self.last.max_score
        return found

    def scores(self, *works):
        return [score for score, _ in self.marks(**{f"s{n}": w for n, w in enumerate(works)}).values()]

    def ask_for_n_less_one(self, prose=True):
        if prose:
            self.edit(LESSON, "by `n`", "by `n - 1`")
        self.edit(LESSON, "- 0)", "- 1)")
        self.edit(CHECKS, "ddof=0", "ddof=1")

    def mend_largest(self):
        self.edit(CHECKS, "[3.0, 5.0]", "[3.0, 5.0, 4.0]")

    def updated(self, notebook, old):
        """As `update` leaves it."""
        new = Release(NAME, handouts.kept(self.course, NAME)[0].starter)
        merged = merge(Document.read(notebook.text().encode()), Release(NAME, old), new)
        notebook = Notebook(self.course, NAME)
        notebook.data = json.loads(merged.notebook.dumped())
        notebook.cells = notebook.data["cells"]
        return notebook

    def forget_checks(self):
        """As format 2 kept its releases."""
        for path in self.root.glob(".loopcraft/releases/*/*.json"):
            kept = json.loads(path.read_text())
            path.write_text(json.dumps({k: kept[k] for k in ("notebook", "settings", "released", "kept")}))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("spread")
    checks.lay_out({name: text.encode() for name, text in FILES.items()}, root)
    shutil.copy(kit.folder() / "nbgrader_config.py", root)
    sync.build(Course(root))
    return root


@pytest.fixture
def real(built, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(built, tmp_path / "course"))
    return Teacher(tmp_path / "course")


@pytest.fixture
def teacher(real, monkeypatch):
    skip_the_sandbox(monkeypatch)
    monkeypatch.setattr("autograder.grading.isolation.require_sandbox", lambda course: None)
    monkeypatch.setattr(lessons, "stock", dict)
    real.hand_out()
    return real


def test_a_changed_question_and_a_mended_check_in_one_build(teacher):
    early = {
        "s01": teacher.answered(),
        "s02": teacher.answered(OVER_LESS),
        "s03": teacher.answered(largest=LAST),
    }
    teacher.run("grade", NAME, teacher.folders(early))
    assert teacher.grades() == {"s01": 6, "s02": 2, "s03": 6}
    teacher.ask_for_n_less_one()
    teacher.mend_largest()
    said = teacher.run("build")
    assert "`variance` may ask something else" in said and "`largest` may" not in said
    later = {"s04": teacher.answered(), "s05": teacher.answered(OVER_LESS)}
    teacher.run("grade", NAME, teacher.folders(later))
    assert teacher.grades() == {"s01": 6, "s02": 2, "s03": 4, "s04": 2, "s05": 6}


def test_a_typo_fixed_along_with_the_check_is_the_same_question(teacher):
    works = teacher.answered(), teacher.answered(largest=LAST)
    teacher.edit(LESSON, "valeus", "values")
    teacher.mend_largest()
    assert "may ask" not in teacher.run("build")
    assert teacher.scores(*works) == [6, 4]


def test_a_new_demand_costs_nothing_until_it_is_called_a_rewording(teacher):
    lax = teacher.answered(largest=LAST)
    teacher.edit(LESSON, "valeus.", "values, which need not be in order.")
    teacher.mend_largest()
    assert f"loopcraft reworded {NAME} largest" in teacher.run("build")
    assert teacher.scores(teacher.answered(largest=LAST), lax) == [4, 6]
    assert "`largest` has its mark for what an earlier release asked." in teacher.last.repairs
    teacher.run("reworded", NAME, "largest")
    assert teacher.scores(lax) == [4]
    teacher.run("reworded", NAME, "largest", "--undo")
    assert teacher.scores(lax) == [6]


def test_a_wrong_solution_and_reference_are_mended_for_all(teacher):
    works = teacher.answered(), teacher.answered(OVER_LESS)
    teacher.ask_for_n_less_one(prose=False)
    teacher.run("build")
    assert teacher.scores(*works) == [2, 6]
    # Had the text only been forgotten, the released answer has its marks again.
    teacher.edit(LESSON, "by `n`", "by `n - 1`")
    teacher.run("build")
    assert teacher.scores(works[0]) == [6]


def test_a_mend_outlasts_a_later_change_of_the_question(teacher):
    works = teacher.answered(), teacher.answered(largest=LAST)
    teacher.mend_largest()
    teacher.run("build")
    assert teacher.scores(*works) == [6, 4]
    teacher.edit(LESSON, "the largest of", "the smallest of")
    teacher.edit(LESSON, "reverse=True", "reverse=False")
    teacher.edit(CHECKS, "max(values)", "min(values)")
    assert "Run `loopcraft build`" in teacher.run("grade", NAME, teacher.folders({"s01": works[0]}), code=1)
    teacher.run("build")
    assert teacher.scores(*works) == [6, 4]


EDITS = {
    "signature": [
        (LESSON, "def variance(values)", "def variance(numbers)"),
        (
            LESSON,
            "mean(values)) ** 2 for value in values) / (len(values)",
            "3) ** 2 for value in numbers) / (3",
        ),
        (CHECKS, "values: 1 * np.var(values", "numbers: 1 * np.var(numbers"),
        (CHECKS, "values=[1.0", "numbers=[1.0"),
    ],
    "function's name": [(LESSON, "def variance(", "def spread(")],
    "setup cell": [(LESSON, "SCALE = 1", "SCALE = 2"), (CHECKS, "1 * np", "2 * np")],
    "helper's name": [
        (LESSON, "import mean", "import middle"),
        (LESSON, "mean(", "middle("),
        (HELPERS, "mean", "middle"),
    ],
    "helper that the checks need": [
        (HELPERS, "def mean(values):", "def mean(values, count):"),
        (HELPERS, "len(values)\n", "count\nNEW = 1\n"),
        (LESSON, "mean(values)", "mean(values, len(values))"),
        (CHECKS, "import numpy as np", "import numpy as np\nfrom .helpers import NEW"),
    ],
    "id": [
        (LESSON, '"variance"', '"spread"'),
        (LESSON, "answer: variance", "answer: spread"),
        (CHECKS, "def variance", "def spread"),
    ],
}


@pytest.mark.parametrize("what", EDITS)
def test_a_right_answer_outlasts_a_change_of_the(teacher, what):
    right, wrong = teacher.answered(), teacher.answered(OVER_LESS).strip()
    for edit in EDITS[what]:
        teacher.edit(*edit)
    assert "Warning" not in teacher.run("build")
    teacher.hand_out()
    assert teacher.marks(right=right, wrong=wrong) == {"right": (6, 6), "wrong": (2, 6)}


def test_a_mended_check_applies_to_work_that_needs_its_old_helper(teacher):
    lax = teacher.answered(largest=LAST)
    for edit in EDITS["helper's name"]:
        teacher.edit(*edit)
    teacher.mend_largest()
    teacher.run("build")
    assert teacher.scores(lax) == [4]


def test_each_student_has_the_exercises_of_their_release(teacher):
    early = teacher.answered()
    teacher.run("grade", NAME, teacher.folders({"s01": early}))
    other = (
        LARGEST.replace("largest", "first")
        .replace(":points: 2", ":points: 3")
        .replace("True)[0]", "True)[-1]")
    )
    teacher.edit(LESSON, LARGEST, other)
    teacher.edit(CHECKS, "max(values))\ndef largest", "min(values))\ndef first")
    said = teacher.run("build")
    assert "`first` is new" in said and "`largest` still counts" in said
    teacher.hand_out()
    later = teacher.answered(largest=None).set("first", "def first(values): return min(values)")
    teacher.run("grade", NAME, teacher.folders({"s02": later}))
    assert teacher.grades() == teacher.grades(column="max_score") == {"s01": 6, "s02": 7}
    assert teacher.totals() == teacher.grades("term-grades.csv", "max_total") == {"s01": 6, "s02": 7}
    teacher.append("loopcraft.toml", 'omit = ["largest"]')
    teacher.run("grade", NAME)
    assert teacher.grades() == teacher.grades(column="max_score") == {"s01": 4, "s02": 7}


def test_an_answer_that_was_kept_through_an_update_keeps_its_marks(teacher):
    old, early = handouts.kept(teacher.course, NAME)[0].starter, teacher.answered()
    teacher.ask_for_n_less_one()
    teacher.run("build")
    teacher.hand_out()
    kept = teacher.updated(early, old)
    assert "`n - 1`" in kept.text() and "`n`" not in kept.text()
    answered_again = teacher.updated(early, old).set("variance", OVER_LESS)
    assert teacher.scores(kept, answered_again, teacher.answered()) == [6, 6, 2]


def test_a_merge_by_line_costs_no_mark(teacher):
    handouts.release(teacher.course, NAME, merges=True)
    teacher.ask_for_n_less_one()
    teacher.run("build")
    handouts.release(teacher.course, NAME, merges=True)
    assert teacher.scores(teacher.answered(), teacher.answered(OVER_LESS)) == [6, 6]


@pytest.mark.parametrize(
    "source", ["last build", "loopcraft-course.zip", ".loopcraft/releases/a.zip", "kit", "s01.zip"]
)
def test_the_checks_of_a_release_of_format_2_are_recovered(teacher, source):
    early = teacher.answered()
    if source.endswith(".zip"):
        with zipfile.ZipFile(teacher.root / source, "w") as archive:
            for path in teacher.root.glob(f"assignments/{NAME}/*"):
                archive.write(path, f"loopcraft-course/{path.relative_to(teacher.root)}")
    if source == "kit":
        kit.record_base(teacher.root, {name: text.encode() for name, text in FILES.items()})
    teacher.forget_checks()
    teacher.ask_for_n_less_one()
    teacher.run("build")
    if source != "last build":
        teacher.forget_checks()
    assert teacher.scores(early) == [2 if source == "s01.zip" else 6]
    assert any("whose checks are lost" in note for note in teacher.last.notes) == (source == "s01.zip")


def test_checks_of_format_2_let_an_answer_change_its_argument_until_they_are_edited(teacher):
    shutil.rmtree(teacher.root / ".loopcraft")
    for top in "solutions", "assignments":
        teacher.edit(f"{top}/{NAME}/exercises.json", ',\n "format": 3', "")
    sorting = teacher.answered(
        largest="def largest(values):\n    values.sort(reverse=True)\n    return values[0]"
    )
    assert "up to date" in teacher.run("build") and teacher.scores(sorting) == [6]
    teacher.mend_largest()
    teacher.run("build")
    assert teacher.scores(sorting) == [4]


@pytest.mark.parametrize(
    ("old", "new", "is_typo"),
    [
        ("Retrun teh sum of of the rows", "Return the sum of the rows.", True),
        ("It returns copy, as\nabove", "It returns a *copy* as above", True),
        ("Use x as thelimit", "Use `x` as the limit", True),
        ("Divide by n.", "Divide by n - 1.", False),
        ("Use 8 lanes.", "Use 4 lanes.", False),
        ("Give the min.", "Give the max.", False),
        ("It may change `x`.", "It may not change `x`.", False),
        ("Call `relu`.", "Call `gelu`.", False),
        ("For x < y", "For x > y", False),
        ("It is signed.", "It is unsigned.", False),
    ],
)
def test_what_counts_as_a_typo(old, new, is_typo):
    assert only_typos(old, new) == is_typo


@pytest.mark.whole_lessons
@pytest.mark.timeout(1800)
def test_released_checks_reach_a_cluster_and_gradescope(real, tmp_path):
    distributed = pytest.importorskip("distributed")
    real.run("bundle", NAME)
    early = real.answered(largest=LAST)
    real.ask_for_n_less_one()
    real.mend_largest()
    real.run("build")
    source = real.folders({"s01": early, "s02": real.answered(OVER_LESS)})
    fingerprint.cache_clear()
    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **here) as cluster:
        real.run("grade", NAME, source, "--scheduler", cluster.scheduler_address)
    assert real.grades() == {"s01": 4, "s02": 6}
    real.run("gradescope", NAME)
    shutil.unpack_archive(next(real.root.glob("*gradescope*.zip")), tmp_path / "source")
    result = grade_folder(Course(tmp_path / "source/course"), NAME, hand_in(tmp_path / "submission", early))
    assert [exercise.score for exercise in result.exercises] == [4, 0]
