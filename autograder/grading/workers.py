"""Where jobs run: in warm processes on this machine, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil

from autograder.course import CourseError
from autograder.grading.jobs import Job, Terms, Verdict, clip, fingerprint
from autograder.sandbox.walls import support

if TYPE_CHECKING:
    from autograder.sandbox.launch import Sandbox

_BYTES_PER_JOB = 2 << 30
_warm: "dict[Any, Sandbox]" = {}
_lock = threading.Lock()


def work(job: Job) -> Verdict:
    """Runs in a worker. Never raises."""
    try:
        if job.terms.settings.grading.require_sandbox and support().obstacle:
            return Verdict(
                fault=f"A worker has no sandbox, and the course requires one: {support().obstacle}."
            )
        # A worker does one job at a time, so no two students' processes ever share a sandbox.
        with _lock:
            sandbox = _sandbox(job.terms)
            from autograder.grading.examine import examine

            return examine(job, sandbox)
    except Exception as error:
        return Verdict(fault=clip(f"The grader failed with {type(error).__name__}: {error}", 500))


def work_remotely(job: Job) -> Verdict:
    if job.terms.grader != fingerprint():
        return Verdict(fault="A worker has another version of Loopcraft or its libraries than the course.")
    return work(job)


def _sandbox(terms: Terms) -> "Sandbox":
    from autograder.sandbox.launch import Sandbox

    key = (terms.settings.model_dump_json(), terms.preload, terms.hidden, support())
    if key not in _warm:
        while _warm:
            _warm.popitem()[1].close()
        _warm[key] = Sandbox(terms.settings, terms.preload, terms.hidden)
    return _warm[key]


@dataclass(frozen=True)
class Workers:
    submit: "Callable[[Job], Future[Verdict]]"
    slots: Callable[[], int]  #: How many jobs can run at once.
    remote: bool = False


def open_workers(jobs: int | None, scheduler: str | None) -> AbstractContextManager[Workers]:
    return _cluster(scheduler) if scheduler else _local(jobs or _default_jobs())


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, psutil.virtual_memory().available // _BYTES_PER_JOB))


@contextmanager
def _local(count: int) -> Iterator[Workers]:
    context = multiprocessing.get_context("spawn")
    # Workers end when this pipe closes, as it does even if this process is killed.
    lifeline, held = context.Pipe(duplex=False)
    pools: list[ProcessPoolExecutor] = []

    def submit(job: Job) -> "Future[Verdict]":
        if pools:
            try:
                return pools[-1].submit(work, job)
            except BrokenProcessPool:
                pools.pop().shutdown()
        pools.append(ProcessPoolExecutor(count, context, _start_worker, (lifeline,)))
        return pools[-1].submit(work, job)

    try:
        yield Workers(submit, lambda: count)
    finally:
        held.close()
        for pool in pools:
            pool.shutdown(cancel_futures=True)
        lifeline.close()


def _start_worker(lifeline: Any) -> None:
    def watch() -> None:
        try:
            lifeline.recv_bytes()
        finally:
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update({f"{name}_NUM_THREADS": "1" for name in ("TVM", "OMP", "OPENBLAS", "MKL")})
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client
    except ImportError:
        raise CourseError("Grading on a cluster needs Dask: pip install 'loopcraft[cluster]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise CourseError(f"Can't reach a Dask scheduler at {address}: {error}") from None
    with client:
        executor = client.get_executor(pure=False)
        yield Workers(
            lambda job: executor.submit(work_remotely, job), lambda: len(client.nthreads()) or 1, remote=True
        )
