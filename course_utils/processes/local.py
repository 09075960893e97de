"""Starts throwaway processes on the learner's own machine.

Importing TVM takes seconds. On Linux one warm parent forks a child for each check; elsewhere the next process
starts while the last is in use.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import psutil

from course_utils.processes.forking import KILLED, WarmParent
from course_utils.processes.process import Process

#: One thread keeps results and CPU time repeatable, and lets a process fork after importing TVM.
WORKER_ENVIRONMENT = {
    "TVM_NUM_THREADS": "1",
    "TVM_BIND_THREADS": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def _python(*arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    root = str(Path(__file__).parents[2])
    # -P keeps the notebook's folder off the path: a learner's own `numpy.py` must not be imported.
    code = f"import sys; sys.path.append({root!r}); from course_utils.processes.spawn import main; main()"
    command = [sys.executable, "-P", "-c", code, *arguments]
    return subprocess.Popen(command, env=os.environ | WORKER_ENVIRONMENT, stderr=subprocess.PIPE, **options)


def _not_started(process: "subprocess.Popen[bytes]") -> RuntimeError:
    assert process.stderr is not None
    said = process.stderr.read().decode(errors="replace")
    return RuntimeError(f"the checking process did not start:\n{said}")


def _end(process: "subprocess.Popen[bytes]") -> None:
    with process:  # Closes its pipes, and waits.
        process.kill()


class _Local(Process):
    def __init__(self, reader: IO[bytes], writer: IO[bytes], pid: int, stop: Any) -> None:
        super().__init__(reader, writer)
        self._process, self._stop = psutil.Process(pid), stop

    def usage(self) -> tuple[float, int]:
        with suppress(psutil.Error):
            return sum(self._process.cpu_times()[:2]), self._process.memory_info().rss
        return 0.0, 0

    def kill(self) -> int:
        return self._stop()


class Spawner:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = self._start()
        atexit.register(lambda: _end(self._next))

    @staticmethod
    def _start() -> "subprocess.Popen[bytes]":
        return _python("once", str(os.getpid()), stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self) -> Process:
        with self._lock:
            process, self._next = self._next, self._start()
        assert process.stdin is not None and process.stdout is not None
        # It reports its own id, because on Windows a virtual environment's python.exe only starts the real
        # one.
        if not (line := process.stdout.readline()):
            raise _not_started(process)
        worker = psutil.Process(int(line))

        def stop() -> int:
            with suppress(psutil.Error):
                worker.kill()
            return process.wait()

        return _Local(process.stdout, process.stdin, worker.pid, stop)


class Forker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()
        atexit.register(self._close)

    def _close(self) -> None:
        self._parent.hang_up()
        if self._owner == os.getpid():
            with suppress(subprocess.TimeoutExpired):
                self._parent.process.wait(0.5)
            _end(self._parent.process)

    def _start(self) -> None:
        def start(control: socket.socket) -> "subprocess.Popen[bytes]":
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            return _python("fork", str(control.fileno()), pass_fds=[control.fileno()], **streams)

        self._parent, self._owner = WarmParent(start), os.getpid()

    def __call__(self) -> Process:
        ours, theirs = socket.socketpair()
        with self._lock, ours, theirs:
            pid = self._parent.request(0, theirs.fileno()) if self._owner == os.getpid() else None
            if pid is None:
                self._start()
                pid = self._parent.request(0, theirs.fileno())
            if pid is None:
                raise _not_started(self._parent.process)
            return _Local(ours.makefile("rb"), ours.makefile("wb"), pid, lambda: self._stop(pid))

    def _stop(self, pid: int) -> int:
        with self._lock:
            status = self._parent.request(pid)
        return KILLED if status is None else status


@cache
def local_launcher() -> Forker | Spawner:
    """The launcher of this Python process. The first call starts warming it up, and does not wait."""
    return Forker() if sys.platform == "linux" else Spawner()
