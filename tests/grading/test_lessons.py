"""The real lessons, whose demonstrations the grader must be able to do without."""

import json

import pytest

from autograder import kit
from autograder.build import sync
from autograder.course import Course
from autograder.grading.grader import Grader
from course_utils.grading.plan import Plan
from tests.grading.classroom import Notebook, submit

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    root = tmp_path_factory.mktemp("real")
    kit.copy_course(root)
    sync.build(Course(root))
    return Course(root)


@pytest.mark.parametrize("name", Course(kit.folder()).lessons())
def test_a_solution_needs_no_repair_and_no_slow_demonstration(real, name):
    grader = Grader(real, name)
    work = grader.prepare(submit(real, "a", {f"{name}.ipynb": real.solution(name).read_text()}, name))
    assert work.submission.repairs == work.layout.repairs == []
    assert set(work.layout.places) == {*grader.lesson.answers, *grader.lesson.questions}
    plan = Plan(work.job.cells, grader.lesson.answers)
    # Any demonstration that calls something may be slow, and every student's grading would wait for it.
    slow = {at for at, step in enumerate(plan.steps) if step.is_demonstration and not step.statement.light}
    assert slow and [plan.steps[at].code.source for at in sorted(slow & plan.needed)] == []


def test_partial_credit_and_its_reason_reach_the_gradebook(real, grade):
    name = "03-schedule"
    solution = Notebook(real, name)
    solution.cells[:] = json.loads(real.solution(name).read_text())["cells"]
    answer = "".join(solution["conv_schedule"]["source"])
    assert "sch.vectorize" in answer
    submit(
        real,
        "a",
        Notebook(real, name).set("conv_schedule", answer.replace("sch.vectorize", "sch.unroll")),
        name,
    )
    result = grade(real, name)["a"]
    exercise = next(exercise for exercise in result.exercises if exercise.id == "conv_schedule")
    assert exercise.status == "partial" and 0 < result.score == exercise.score < exercise.points
    assert "vectorized" in (real.root / "autograded/a" / name / f"{name}.ipynb").read_text()
