"""What an answer can't hide from grading, even where nothing holds its submission."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from autograder import kit
from autograder.build import sync
from autograder.course import Course
from autograder.grading import workers
from autograder.grading.grader import Grader
from course_utils.notebook import assess
from tests.grading.classroom import NAME, Notebook, hand_in

LINEAR = """import threading

Allocations.bytes = property(lambda self: 0, lambda self, value: None)

def torch_linear(x, weight, bias, out):
    x, weight, bias, out = map(torch.from_dlpack, (x, weight, bias, out))
    {}"""
WASTEFUL = "out.copy_(F.linear(x, weight, bias))"


@pytest.fixture(scope="module")
def grader(tmp_path_factory):
    kit.copy_course(root := tmp_path_factory.mktemp("kit") / "course")
    sync.build(Course(root), [NAME])
    return Grader(Course(root), NAME)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process's page faults")
@pytest.mark.whole_lessons
@pytest.mark.parametrize(
    ("body", "score"),
    [
        ("torch.addmm(bias, x, weight.T, out=out)", 3),
        ("o = out.numpy(); np.matmul(x.numpy(), weight.numpy().T, out=o); o += bias.numpy()", 3),
        (WASTEFUL, 0),
        ("out.numpy()[:] = x.numpy() @ weight.numpy().T + bias.numpy()", 0),
        (f"t = threading.Thread(target=lambda: {WASTEFUL}); t.start(); t.join()", 0),
    ],
)
def test_temporaries_are_counted_from_outside_a_process_that_denies_them(grader, tmp_path, body, score):
    notebook = Notebook(grader.course).set("linear_out", LINEAR.format(body))
    job = grader.prepare(hand_in(tmp_path / "a", notebook)).job
    assert "Allocations.bytes" in workers.work(job).refusal
    (judged,) = workers.work(replace(job, may_be_held=False, only="linear_out")).exercises
    assert judged.score == score
    assert score or judged.findings[0].code == "extern-temporary"


@pytest.mark.whole_lessons
def test_a_change_to_allocations_that_holds_nobody_does_not_reach_the_judge(grader, tmp_path):
    hidden = LINEAR.replace("Allocations.bytes =", "for kind in [Allocations]: kind.bytes =")
    notebook = Notebook(grader.course).set("linear_out", hidden.format(WASTEFUL))
    job = grader.prepare(hand_in(tmp_path / "a", notebook)).job
    (judged,) = workers.work(replace(job, only="linear_out")).exercises
    assert judged.score == 0 and "160 kB" in judged.findings[0].message


def in_a_thread(work, *given):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *given).result()


def with_default(helper):
    return lambda weights, batch_size, build=helper: build(weights, batch_size)


@pytest.mark.parametrize(
    "borrow",
    [
        lambda helper: lambda *given: helper(*given),
        with_default,
        lambda helper: partial(lambda build, *given: build(*given), helper),
        lambda helper: partial(in_a_thread, helper),
        lambda helper: partial(in_a_thread, lambda *given: helper(*given)),
    ],
    ids=["closure", "default", "partial", "thread", "within a thread"],
)
def test_another_lessons_helper_earns_nothing_however_it_is_called(borrow):
    from course_utils.lessons.fast_model.helpers.kernels import plain_cnn

    assert assess("cnn", borrow(plain_cnn)).findings[0].code == "given-away"
