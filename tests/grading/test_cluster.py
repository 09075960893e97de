"""Workers that die, here and on a Dask cluster."""

import shutil
from contextlib import nullcontext
from dataclasses import replace

import psutil
import pytest

from autograder.course import CourseError
from autograder.gradebook.book import Book
from autograder.grading import workers
from autograder.grading.batch import grade_class, grader_for
from autograder.grading.grader import Grader
from autograder.grading.jobs import fingerprint
from tests.grading.classroom import CLIP, NAME, WRONG_CLIP, in_this_process, submit
from tests.grading.submissions import first

pytestmark = pytest.mark.timeout(1800)


def hand_in_class(course, size):
    for number in range(size):
        submit(
            course, f"student-{number}", first(f"{WRONG_CLIP if number % 3 else CLIP}  # {number}")(course)
        )


@pytest.mark.whole_lessons
def test_a_cluster_that_loses_a_worker_gives_the_same_grades(course, copy_of, grade):
    distributed = pytest.importorskip("distributed")
    hand_in_class(course, 9)
    remote = copy_of(course)
    local = grade(course)
    fingerprint.cache_clear()
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        pytest.MonkeyPatch.context() as patch,
        distributed.LocalCluster(**options) as cluster,
        Book.of(remote) as book,
    ):
        patch.setattr(workers, "open_workers", lambda _, address: workers._cluster(address))
        (nanny,) = cluster.workers.values()
        victim = nanny.pid

        def track(results, _total):
            for done, result in enumerate(results):
                if done == 2:
                    psutil.Process(victim).kill()
                yield result

        batch = grade_class(
            book, grader_for(book, NAME), "grade", scheduler=cluster.scheduler_address, track=track
        )
        assert nanny.pid != victim and batch.judged == 9
        assert book.results(NAME) == list(local.values())
    assert [result.score for result in local.values()] == [1, 0, 0] * 3


def test_a_worker_with_other_code_refuses(course):
    job = Grader(course, NAME).prepare(submit(course, "a", first(CLIP)(course))).job
    assert (
        "another version" in workers.work_remotely(replace(job, terms=replace(job.terms, grader="x"))).fault
    )


@pytest.mark.parametrize("deaths, status", [(1, "graded"), (2, "error")])
def test_a_lost_job_gets_one_more_try(course, grade, monkeypatch, deaths, status):
    hand_in_class(course, 2)
    shutil.copytree(course.root / "submitted/student-0", course.root / "submitted/twin")
    with in_this_process(None, None) as real:
        left = [deaths]

    def dying(job):
        future = real.submit(job)
        if left[0] and any(cell.source.endswith("# 1") for cell in job.cells):
            left[0] -= 1
            future = type(future)()
            future.set_exception(RuntimeError("the worker died"))
        return future

    monkeypatch.setattr(workers, "open_workers", lambda *_: nullcontext(replace(real, submit=dying)))
    assert [result.status for result in grade(course).values()] == ["graded", status, "graded"]


@pytest.mark.parametrize(
    ("address", "is_used"),
    [
        ("tcp://head.example.edu:8786", False),
        ("192.0.2.7:8786", False),
        ("tls://head.example.edu:8786", True),
        ("tcp://127.0.0.1:8786", True),
        ("localhost:8786", True),
    ],
)
def test_jobs_leave_the_machine_only_encrypted(monkeypatch, address, is_used):
    def client(*_address, **_options):
        raise OSError("a stand-in, which connects to nothing")

    monkeypatch.setattr(pytest.importorskip("distributed"), "Client", client)
    with pytest.raises(CourseError, match="a stand-in" if is_used else "Nothing was sent.*tls://"):
        workers.open_workers(None, address).__enter__()
