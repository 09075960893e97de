"""Runs lessons in fresh kernels, and keeps the results until their inputs change."""

import base64
import copy
import dataclasses
import functools
import hashlib
import importlib.metadata
import importlib.resources
import os
import platform
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import cast

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError
from nbconvert.filters import strip_ansi
from nbformat import NotebookNode

from autograder.build import checks
from autograder.build.needed import side_contents
from autograder.build.release import starter_notebook
from autograder.build.source import source_notebook
from autograder.build.stamp import read_notebook
from autograder.course import Course, CourseError
from autograder.site.machine import MachineLoad, Run, cores
from course_utils.settings import BROWSER_FOLDER

CELL_SECONDS = 900


def execute(course: Course, name: str, *, starter: bool = False) -> NotebookNode:
    """Runs one lesson as lesson.md now gives it, and returns it with outputs. Raises if a cell fails."""
    notebook = source_notebook(course, name)
    runner = _Runner(course, jobs=1, must_be_alone=False)
    return runner.run(name, starter_notebook(notebook) if starter else notebook)


def execute_all(
    course: Course,
    notebooks: Mapping[str, NotebookNode],
    jobs: int | None = None,
    on_done: Callable[[str], None] = lambda name: None,
) -> dict[str, NotebookNode]:
    """Every notebook is tried, so that one error names all the lessons that fail.

    They run one at a time unless `jobs` says otherwise, and then only a run that had the machine to itself
    is taken from the cache.
    """
    must_be_alone = (jobs or 1) == 1
    jobs = max(1, min(jobs or 1, len(notebooks)))
    runner = _Runner(course, jobs, must_be_alone)
    executed, failures = {}, []
    with ThreadPoolExecutor(jobs) as pool:
        # Later lessons tend to be longer; starting with them leaves no core idle at the end.
        order = [*notebooks] if jobs == 1 else reversed([*notebooks])
        futures = {pool.submit(runner.run, name, notebooks[name]): name for name in order}
        try:
            for future in as_completed(futures):
                try:
                    executed[futures[future]] = future.result()
                    on_done(futures[future])
                except CourseError as error:
                    failures.append(error.message)
        finally:
            runner.stop.set()
            pool.shutdown(cancel_futures=True)
    if failures:
        raise CourseError("\n\n".join(sorted(failures)))
    return {name: executed[name] for name in notebooks}


def scores(executed: NotebookNode) -> dict[str, tuple[float, float]]:
    """Reads the score and points by exercise id from the check cells' values, as stock nbgrader does."""
    found = {}
    for cell in executed.cells:
        meta = cell.metadata.get("nbgrader", {})
        if cell.cell_type == "code" and meta.get("grade"):
            values = [o.data.get("text/plain") for o in cell.outputs if o.output_type == "execute_result"]
            try:
                score = float(values[-1])
            except (IndexError, TypeError, ValueError):
                score = float("nan")
            found[meta["grade_id"].removesuffix("_check")] = (score, float(meta["points"]))
    return found


def run_of(notebook: NotebookNode) -> Run | None:
    """Says how the notebook was run. Gives None for one that was not executed here."""
    run = notebook.metadata.get("executed", {}).get("run")
    return Run(**run) if run else None


def browser_files(notebook: NotebookNode) -> dict[str, bytes]:
    """Gives the files that a run's outputs load, by their address from the lesson's page."""
    files = notebook.metadata.get("executed", {}).get("files", {})
    return {name: base64.b64decode(data) for name, data in files.items()}


def _left_for_the_browser(folder: Path) -> dict[str, str]:
    """They go into the notebook, so that no run is ever published with the files of another."""
    files = (path.relative_to(folder) for path in (folder / BROWSER_FOLDER).rglob("*") if path.is_file())
    shown = sorted(file for file in files if not any(part.startswith(".") for part in file.parts))
    return {file.as_posix(): base64.b64encode((folder / file).read_bytes()).decode() for file in shown}


class _Runner:
    def __init__(self, course: Course, jobs: int, must_be_alone: bool) -> None:
        self.course, self.jobs, self.must_be_alone = course, jobs, must_be_alone
        limit = os.environ.get("TVM_NUM_THREADS", "")
        self.threads = max(1, cores() // jobs)
        if limit.isdecimal() and int(limit):
            self.threads = min(self.threads, int(limit))
        self.stop = threading.Event()
        self.environment = environment_digest()

    def run(self, name: str, notebook: NotebookNode) -> NotebookNode:
        files = side_contents(self.course, name) | checks.fresh_files(self.course, name)
        digest = hashlib.sha256(self.environment + nbformat.writes(notebook).encode())
        for file, data in sorted(files.items()):
            digest.update(file.encode() + data)
        solved = any("BEGIN SOLUTION" in cell.source for cell in notebook.cells)
        cache = self.course.state / "executed" / f"{name}.{'solution' if solved else 'starter'}.ipynb"
        cached = read_notebook(cache)
        if cached and self._can_reuse(cached, digest.hexdigest()):
            return cached
        with tempfile.TemporaryDirectory(prefix="loopcraft-", ignore_cleanup_errors=True) as scratch:
            checks.lay_out(files, Path(scratch))
            executed = self._in_kernel(name, copy.deepcopy(notebook), scratch)
            executed.metadata.executed["files"] = _left_for_the_browser(Path(scratch))
        # A lost mark may be a passing fault of the machine's, so it is never remembered.
        if all(score == (points if solved else 0) for score, points in scores(executed).values()):
            executed.metadata.executed["digest"] = digest.hexdigest()
            cache.parent.mkdir(parents=True, exist_ok=True)
            nbformat.write(executed, cache)
        return executed

    def _can_reuse(self, cached: NotebookNode, digest: str) -> bool:
        if cached.metadata.get("executed", {}).get("digest") != digest or not (run := run_of(cached)):
            return False
        return run.threads >= self.threads and (run.is_alone or not self.must_be_alone)

    def _in_kernel(self, name: str, notebook: NotebookNode, folder: str) -> NotebookNode:
        running = ""
        load: MachineLoad

        def started(notebook: NotebookNode) -> None:
            nonlocal load
            load = MachineLoad(cast(LocalProvisioner, manager.provisioner).pid or 0)

        def before(cell: NotebookNode, cell_index: int) -> None:
            nonlocal running
            running = cell.source
            if self.stop.is_set():
                raise CourseError(f"{name} was stopped.")

        # With no folders to search, "python3" is this interpreter, whatever kernels the user has installed.
        manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        client = NotebookClient(
            notebook,
            km=manager,
            timeout=CELL_SECONDS,
            startup_timeout=180,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            resources={"metadata": {"path": folder}},
            on_notebook_start=started,
            on_cell_execute=before,
            on_cell_executed=lambda **cell: load.note(),
        )
        environment = dict(os.environ)
        if self.threads < cores():
            # Thread pools that each claim every core would spoil one another's timings.
            share = str(self.threads)
            environment |= {"TVM_NUM_THREADS": share, "OMP_NUM_THREADS": share, "TVM_BIND_THREADS": "0"}
        try:
            # What a cell prints is in its outputs; the kernel would echo native code's share here too.
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            client.execute(env=environment, cleanup_kc=True, **quiet)
        except CellExecutionError as error:
            cause = strip_ansi(str(error)).rpartition("------------------\n")[2].strip()
        except CellTimeoutError:
            cause = f"It was still running after {CELL_SECONDS} seconds."
        except RuntimeError as error:
            cause = f"The kernel died or did not start: {error}"
        else:
            run = Run.of(load, self.threads, self.jobs)
            notebook.metadata["executed"] = {"threads": self.threads, "run": dataclasses.asdict(run)}
            return notebook
        raise CourseError(f"{self.course.lesson(name)} stopped in this cell:\n\n{running}\n\n{cause}")


def environment_digest() -> bytes:
    """Besides its own text, a lesson's outputs depend on course_utils, the libraries and the machine."""
    switches = sorted(item for item in os.environ.items() if item[0].startswith("LOOPCRAFT_"))
    digest = hashlib.sha256(repr([platform.uname(), _libraries(), switches]).encode())
    for path in sorted(Path(str(importlib.resources.files("course_utils"))).rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.digest()


@functools.cache
def _libraries() -> list[str]:
    return sorted(f"{package.name}=={package.version}" for package in importlib.metadata.distributions())
