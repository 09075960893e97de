import dataclasses
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import nbformat
import psutil
import pytest

from autograder.site import execute, machine, page, project
from autograder.site.publish import publish
from tests.build.sample import NAME, make_course

ALONE = machine.Run(
    "2026-03-02", "A CPU", "Linux", threads=64, cores=64, at_once=1, seconds=90, busy_seconds=2
)
SHARED = dataclasses.replace(ALONE, at_once=2)
BUSY = dataclasses.replace(ALONE, busy_seconds=40)

# Like a kernel whose check runs in a process of its own, and has ended by the time that the cell has.
KERNEL = """
import subprocess, sys
while input():
    subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < 0.3: pass"])
    print(flush=True)
"""
# Waits until so many lessons have begun, and prints the most that it saw running.
MEETING = """
import os, pathlib, time
place, most = pathlib.Path({place!r}), 0
(place / f"{{os.getpid()}}.began").touch()
for _ in range(1200):
    if len(list(place.glob("*.began"))) >= {awaited}:
        break
    time.sleep(0.1)
for _ in range(5):
    files = os.listdir(place)
    most = max(most, sum(1 if file.endswith(".began") else -1 for file in files))
    time.sleep(0.1)
(place / f"{{os.getpid()}}.ended").touch()
print(most)
"""


@pytest.fixture
def course(tmp_path, monkeypatch):
    return make_course(tmp_path, monkeypatch)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells the time of processes that have ended")
def test_only_the_work_of_strangers_counts_as_busy(monkeypatch):
    now = SimpleNamespace(clock=0.0, system=0.0)
    monkeypatch.setattr(machine, "_STRETCH_SECONDS", 0)
    monkeypatch.setattr(machine, "_usable", lambda: {0})
    monkeypatch.setattr(machine, "time", SimpleNamespace(monotonic=lambda: now.clock, process_time=lambda: 0))
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [SimpleNamespace(user=now.system, system=0)])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KERNEL], **pipes) as kernel:
        load = machine.MachineLoad(kernel.pid)
        print("work", file=kernel.stdin, flush=True)
        kernel.stdout.readline()
        now.clock = now.system = 0.25
        load.note()
        assert (load.seconds, load.busy_seconds) == (0.25, 0)
        now.clock = now.system = 1.25
        load.note()
        assert (load.seconds, load.busy_seconds) == (1.25, 1)
        print(file=kernel.stdin, flush=True)


@pytest.mark.whole_lessons
def test_a_stranger_is_seen_on_the_page_and_in_a_warning(course, monkeypatch):
    # Every core's clock runs as if it were fully used, by work that is not the lesson's.
    each = lambda percpu: [SimpleNamespace(user=9 * time.monotonic(), system=0)] * psutil.cpu_count()  # noqa: E731
    monkeypatch.setattr(psutil, "cpu_times", each)
    monkeypatch.setattr(machine, "_STRETCH_SECONDS", 0)
    shown = []

    def build(laid_out, built):
        shown.append((laid_out / "assignments" / NAME / f"{NAME}.ipynb").read_text())
        built.mkdir()
        return []

    monkeypatch.setattr(project, "build", build)
    [warning] = publish(course, course.root / "site", run=[NAME])
    assert warning.startswith(f"{NAME}: other programs were busy") and "other programs were busy" in shown[0]


@pytest.mark.parametrize(
    ("kept", "jobs", "is_reused"),
    [
        (ALONE, None, True),
        (ALONE, 2, True),
        (SHARED, None, False),
        (SHARED, 1, False),
        (SHARED, 2, True),
        (BUSY, None, False),
        (BUSY, 2, True),
        (None, 2, False),  # Kept by a release that did not say how it ran.
    ],
)
def test_a_shared_run_never_stands_in_for_an_unshared_one(course, monkeypatch, kept, jobs, is_reused):
    runs = []

    def in_kernel(self, name, notebook, folder):
        runs.append(name)
        notebook.metadata["executed"] = {"threads": 64, **({"run": dataclasses.asdict(kept)} if kept else {})}
        return notebook

    monkeypatch.setattr(execute._Runner, "_in_kernel", in_kernel)
    monkeypatch.setattr(execute, "environment_digest", bytes)
    for _ in range(2):
        execute.execute_all(course, {NAME: nbformat.v4.new_notebook()}, jobs)
    assert len(runs) == (1 if is_reused else 2)


@pytest.mark.whole_lessons
@pytest.mark.parametrize(("jobs", "at_once"), [(None, 1), (2, 2), (9, 3)])
def test_lessons_run_one_at_a_time_unless_told_otherwise(course, tmp_path_factory, jobs, at_once):
    source = MEETING.format(place=str(tmp_path_factory.mktemp("meeting")), awaited=at_once)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    for name in "abc":
        shutil.copytree(course.solutions / NAME, course.solutions / name)
    executed = execute.execute_all(course, dict.fromkeys("abc", notebook), jobs).values()
    assert max(int(done.cells[0].outputs[0].text) for done in executed) == at_once
    assert {execute.run_of(done).at_once for done in executed} == {at_once}


def test_a_page_says_how_far_to_trust_its_timings():
    assert "had the machine to itself" in page.timings(ALONE) and "limited" not in page.timings(ALONE)
    assert "limited to 1 thread." in page.timings(dataclasses.replace(ALONE, threads=1))
    for run, cause in ((SHARED, "2 lessons ran at once"), (BUSY, "busy for 40 of the run's 90 seconds")):
        assert cause in (note := page.timings(run)) and "A CPU" in note and "to itself" not in note
