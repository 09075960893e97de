"""What a lesson ran on, and whether it had that machine to itself."""

import contextlib
import importlib.metadata
import os
import platform
import time
from dataclasses import dataclass
from datetime import date

import psutil

from course_utils.render.markup import plural

_LIBRARIES = {"TVM": "apache-tvm", "PyTorch": "torch", "NumPy": "numpy"}
#: The system counts CPU time in ticks, which are too coarse for a shorter stretch.
_STRETCH_SECONDS = 1.0


@dataclass(frozen=True)
class Run:
    """The facts of one lesson's run. They are published, so they name no host and no user."""

    date: str
    machine: str
    software: str
    threads: int  #: How many the lesson was allowed.
    cores: int  #: How many threads it would have had with no limit.
    at_once: int  #: Lessons that ran side by side, with this one.
    seconds: float
    busy_seconds: float  #: The seconds in which other programs were at work too.

    @classmethod
    def of(cls, load: "MachineLoad", threads: int, at_once: int) -> "Run":
        import torch  # Slow to load, and a site of kept runs has no need of it.

        processor = torch.cpu.get_capabilities().get("cpu_name") or "an unnamed processor"
        logical = os.cpu_count() or 1
        size = f"{plural(psutil.cpu_count(logical=False) or logical, 'core')}, {plural(logical, 'thread')}"
        machine = f"{processor} ({size}, {torch.backends.cpu.get_cpu_capability()})"
        system = f"{platform.system().replace('Darwin', 'macOS')} on {platform.machine()}"
        versions = [f"{name} {importlib.metadata.version(key)}" for name, key in _LIBRARIES.items()]
        software = ", ".join([system, f"Python {platform.python_version()}", *versions])
        today = date.today().isoformat()
        return cls(today, machine, software, threads, logical, at_once, load.seconds, load.busy_seconds)

    @property
    def is_busy(self) -> bool:
        return self.busy_seconds > 0.05 * self.seconds

    @property
    def is_alone(self) -> bool:
        return self.at_once == 1 and not self.is_busy


class MachineLoad:
    """Times the stretches of a run in which programs outside the kernel's family used the same cores."""

    def __init__(self, kernel: int) -> None:
        self.seconds = self.busy_seconds = 0.0
        self._kernel = psutil.Process(kernel)
        self._last = self._read()

    def note(self) -> None:
        """Takes a reading. It is called between cells, so that it disturbs no timing."""
        if time.monotonic() - self._last.clock < _STRETCH_SECONDS:
            return
        before, now = self._last, self._read()
        living = sum(used - before.living.get(pid, 0) for pid, used in now.living.items())
        # A process that ends leaves its time to its parent, unless the parent has ended first.
        ours = max(living, now.family - before.family)
        seconds = now.clock - before.clock
        # Only Linux tells the time of processes that have ended, so elsewhere a check looks like a stranger.
        allowed = max(0.5, cores() / 20) + (0 if psutil.LINUX else 1)
        if now.system - before.system - ours > allowed * seconds:
            self.busy_seconds += seconds
        self.seconds += seconds
        self._last = now

    def _read(self) -> "_Reading":
        living, ended = {os.getpid(): time.process_time()}, 0.0
        with contextlib.suppress(psutil.Error):  # nbclient reports a kernel that has died.
            for process in (self._kernel, *self._kernel.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    used = process.cpu_times()
                    living[process.pid] = used.user + used.system
                    ended += used.children_user + used.children_system
        each = psutil.cpu_times(percpu=True)
        usable = [each[core] for core in _usable() if core < len(each)] or each
        system = sum(core.user + core.system + getattr(core, "nice", 0) for core in usable)
        return _Reading(time.monotonic(), system, living, sum(living.values()) + ended)


@dataclass(frozen=True)
class _Reading:
    """The CPU seconds that have been used so far."""

    clock: float
    system: float
    living: dict[int, float]
    family: float  #: The sum for the living processes and their ended children.


def cores() -> int:
    return len(_usable())


def _usable() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
