"""Where jobs run: in warm processes on this machine, or on a Dask cluster."""

import gc
import logging
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

import psutil

from autograder.course import CourseError
from autograder.grading.isolation import OPT_OUT
from autograder.grading.jobs import fingerprint, in_parts
from course_utils.grading.jobs import Job, JobOutcome, Terms
from course_utils.grading.reading import clip
from course_utils.processes.bubblewrap import ONE_THREAD
from course_utils.processes.launch import Sandbox, Support, python, support

_BYTES_PER_JOB = 2 << 30
_MOST_WARM = 3  #: Work on earlier releases needs a sandbox for each set of checks.
_warm: dict[Any, Sandbox] = {}
_lock = threading.Lock()


def work(job: Job, kind: Support | None = None) -> JobOutcome:
    """Runs in a worker. Never raises. `kind` is of the sandbox, if not the one that the machine allows."""
    return in_parts(job, partial(work_one, kind=kind))


def work_one(job: Job, kind: Support | None = None) -> JobOutcome:
    try:
        kind = kind or support()
        if job.terms.settings.grading.require_sandbox and kind.obstacle:
            cause = f"It was not run, because its worker has no sandbox: {kind.obstacle}."
            return JobOutcome(fault=f"{cause} `loopcraft doctor` on that machine gives the remedy. {OPT_OUT}")
        # A worker does one job at a time, so no two students' processes ever share a sandbox.
        with _lock:
            sandbox = warm_sandbox(job.terms, kind)  # It warms up while this process does.
            return _examiner()(job, sandbox)
    except Exception as error:
        return JobOutcome(fault=clip(f"The grader failed with {type(error).__name__}: {error}", 500))


@cache
def _examiner() -> Callable[[Job, Sandbox], JobOutcome]:
    """Imports `examine`, and freezes TVM's and PyTorch's objects, which each full collection would visit."""
    gc.disable()
    try:
        from course_utils.grading.examine import examine

        gc.freeze()
    finally:
        gc.enable()
    return examine


def work_remotely(job: Job) -> JobOutcome:
    if job.terms.grader != fingerprint():
        return JobOutcome(fault="A worker has another version of Loopcraft or its libraries than the course.")
    return work(job)


def warm_sandbox(terms: Terms, kind: Support | None = None) -> Sandbox:
    kind = kind or support()
    key = (terms.settings.model_dump_json(), terms.preload, terms.hidden, terms.lesson_digest(), kind)
    if key not in _warm:
        while len(_warm) >= _MOST_WARM:
            _warm.pop(next(iter(_warm))).close()
        _warm[key] = Sandbox(
            terms.settings, terms.preload, terms.hidden, kind, terms.lessons, terms.assignment
        )
    _warm[key] = _warm.pop(key)  # The one that was used longest ago comes first.
    return _warm[key]


def close_sandbox() -> None:
    """Closes the warm sandboxes, and returns once their processes have ended."""
    while _warm:
        _warm.popitem()[1].close()


@dataclass(frozen=True)
class Workers:
    submit: "Callable[[Job], Future[JobOutcome]]"
    slots: Callable[[], int]  #: How many jobs can run at once. Raises when none ever will.
    remote: bool = False


def open_workers(jobs: int | None, scheduler: str | None) -> AbstractContextManager[Workers]:
    return _cluster(scheduler) if scheduler else _local(jobs or _default_jobs())


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, psutil.virtual_memory().available // _BYTES_PER_JOB))


@contextmanager
def _local(count: int) -> Iterator[Workers]:
    """Starts local workers. multiprocessing would rerun the main script, and one death would end its pool."""
    own = threading.local()
    started: list[subprocess.Popen[bytes]] = []

    def run(job: Job) -> JobOutcome:
        if not hasattr(own, "process"):
            own.process = subprocess.Popen(
                python(__name__),
                env=os.environ | ONE_THREAD | {"TMPDIR": scratch},
                start_new_session=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            started.append(own.process)
        try:
            # Both ends are the grader's own. What students' processes send never comes this way.
            pickle.dump(job, own.process.stdin)
            own.process.stdin.flush()
            return pickle.load(own.process.stdout)
        except Exception:
            del own.process
            raise

    # A worker is killed, and so can't remove its own temporary files.
    litter = tempfile.TemporaryDirectory(prefix="loopcraft-", ignore_cleanup_errors=True)
    with litter as scratch, ThreadPoolExecutor(count) as threads:
        try:
            yield Workers(lambda job: threads.submit(run, job), lambda: count)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for process in started:
                process.kill()
    for process in started:
        with suppress(OSError), process:
            process.kill()


def main() -> None:
    """A local worker's main program. It ends when its input does, even in the middle of a job."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    jobs: SimpleQueue[Job] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump(work(jobs.get()), replies)
        replies.flush()


def _is_exposed(address: str) -> bool:
    """Whether jobs would leave this machine unencrypted."""
    from distributed.comm import get_address_host, parse_address

    if parse_address(address)[0] in ("tls", "wss", "inproc"):
        return False
    own = {found.address for card in psutil.net_if_addrs().values() for found in card}
    return get_address_host(address) not in {*own, "", "localhost", socket.gethostname()}


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise CourseError(
            "Grading on a cluster needs Dask. In a checkout, run `python run.py --extras "
            "gpu,llm,peers,tune,web,cluster doctor`; docs/cluster.md has the other ways."
        ) from None
    try:
        if _is_exposed(address):
            raise CourseError(
                f"Nothing was sent to {address}, because anybody on the network could read the secret seed "
                "and the students' work there, or change a mark. Use a tls:// address, as docs/cluster.md "
                "shows, or reach the scheduler through an SSH tunnel."
            )
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise CourseError(f"Can't reach a Dask scheduler at {address}: {error}") from None
    executor = client.get_executor(pure=False)

    def submit(job: Job) -> "Future[JobOutcome]":
        return executor.submit(work_remotely, job)

    def slots() -> int:
        try:
            if client.status == "running":
                return len(client.nthreads()) or 1
        except OSError:
            pass
        raise CourseError(f"The scheduler at {address} is gone. What was graded is kept: run this again.")

    with client:
        if not client.nthreads():
            logging.getLogger(__name__).warning("Waiting for workers to join the scheduler at %s.", address)
        yield Workers(submit, slots, remote=True)
