"""Another process that answers requests, and may crash, hang or eat memory at any moment."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from course_utils.processes import wire
from course_utils.processes.namespaces import SCRATCH
from course_utils.report import Finding

#: The wall clock ends a request after this many times its limit: a last resort, out of reach of any load.
_PATIENCE = 100


@dataclass(frozen=True)
class Limits:
    """What one request may take. Time is CPU time and sleep, so a busy machine gives the same verdict."""

    seconds: float = 10
    megabytes: int = 1400


class Ended(Exception):
    """The process is gone. `code` names the kind of end; `cause` completes "The code ..."."""

    def __init__(self, code: str, cause: str) -> None:
        super().__init__(cause)
        self.code, self.cause = code, cause

    def finding(self, subject: str) -> Finding:
        advice = {
            "crash": "Look for an index that can leave its buffer.",
            "timeout": "Look for a loop that never ends, or one that is unrolled or repeated far too often.",
            "out-of-memory": "Look for a tensor far larger than you meant.",
        }
        return Finding(self.code, f"{subject} {self.cause}.", advice=advice.get(self.code, ""))


class Process:
    """A process and all that it starts, measured from outside.

    `stop` ends them and gives the exit status, or minus the number of the signal that ended the process.
    With `waits`, the first process only waits for the others, and passes on their end as a shell would.
    """

    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], pid: int, stop: Callable[[], int], waits: bool
    ) -> None:
        self.reader, self.writer = reader, writer
        self._root, self._stop, self._waits = psutil.Process(pid), stop, waits
        self._members = [] if waits else [self._root]
        self._listed = self._measured = time.monotonic()
        self._cpu = self._asleep = 0.0
        self._ended: Ended | None = None

    def ask(self, request: Any, limits: Limits) -> Any:
        """Send a request and wait for its reply. Raises `Ended`, after which the process is closed."""
        if self._ended:
            raise self._ended
        outcome: list[Any] = []
        finished = threading.Event()

        def exchange() -> None:
            try:
                wire.send(self.writer, request)
                outcome.append(wire.receive(self.reader))
            except (EOFError, OSError, ValueError) as error:
                outcome.append(error)
            finally:
                finished.set()

        # Both sending and receiving can block for ever, and only a thread waits on pipes on every platform.
        thread = threading.Thread(target=exchange, daemon=True)
        started = self._measured = time.monotonic()
        before = self.usage()[0]
        thread.start()
        try:
            while not finished.wait(0.05):
                seconds, memory = self.usage()
                if memory > limits.megabytes << 20:
                    raise Ended(
                        "out-of-memory", f"used more than {limits.megabytes} MB of memory, and was stopped"
                    )
                if max(seconds - before, (time.monotonic() - started) / _PATIENCE) > limits.seconds:
                    raise Ended(
                        "timeout", f"was still running after {limits.seconds:g} seconds, and was stopped"
                    )
            if isinstance(outcome[0], wire.BadMessage):
                raise Ended("bad-message", f"sent a result that can't be read: {outcome[0]}")
        except BaseException as error:
            self.close(error if isinstance(error, Ended) else None)
            raise
        if isinstance(outcome[0], Exception):
            raise self.close()
        return outcome[0]

    def usage(self) -> tuple[float, int]:
        """The seconds of CPU time and sleep so far, and the bytes of memory in use."""
        now, cpu, memory, awake = time.monotonic(), 0.0, 0, False
        if not self._members or now - self._listed > 0.25:
            with suppress(psutil.Error, OSError):
                self._members = self._list()
            self._listed = now
        for member in self._members:
            with suppress(psutil.Error), member.oneshot():
                cpu += sum(member.cpu_times()[:4])
                memory += member.memory_info().rss
                awake |= member.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        # A process that waits for a core or a disk is not asleep. A long gap was this process's own wait.
        if not awake and cpu == self._cpu:
            self._asleep += min(now - self._measured, 0.06)
        self._cpu, self._measured = cpu, now
        return cpu + self._asleep, memory

    def page_faults(self) -> int:
        """How many pages its processes have touched for the first time. Only Linux tells."""
        count = 0
        with suppress(psutil.Error, OSError):
            for member in self._list():
                fields = Path(f"/proc/{member.pid}/stat").read_bytes().rpartition(b")")[2].split()
                count += int(fields[7]) + int(fields[8])  # Its own, and those of its children that ended.
        return count

    def _list(self) -> list[psutil.Process]:
        return [*([] if self._waits else [self._root]), *_descendants(self._root)]

    def close(self, ended: Ended | None = None) -> Ended:
        """Ends the process if it still runs, and says how it ended."""
        if self._ended is None:
            status = self._stop()
            self._ended = ended or _describe(128 - status if self._waits and 128 < status < 160 else status)
            # A thread may still hold a stream's lock until it sees the end, so close them aside.
            threading.Thread(target=self._close_streams, daemon=True).start()
        return self._ended

    def _close_streams(self) -> None:
        for stream in (self.writer, self.reader):
            with suppress(OSError):
                stream.close()


class ProcessWithScratch(Process):
    """Where nothing could give the scratch folder a size, its files count as the memory that they are."""

    def usage(self) -> tuple[float, int]:
        seconds, memory = super().usage()
        for member in self._members:
            with suppress(OSError):
                return seconds, memory + shutil.disk_usage(f"/proc/{member.pid}/root{SCRATCH}").used
        return seconds, memory


class ProcessGroup(Process):
    """Measures a process group. With no namespace an orphan leaves the tree, but it can't leave the group."""

    def _list(self) -> list[psutil.Process]:
        members = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                members += [psutil.Process(pid)] if os.getpgid(pid) == self._root.pid else []
        return members


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    """Reads the lists that Linux usually keeps, since psutil goes through every process of the machine."""
    lists = list(Path(f"/proc/{process.pid}/task").glob("*/children"))
    if not lists:
        return process.children(recursive=True)
    found = []
    for path in lists:
        with suppress(OSError):
            for pid in path.read_text().split():
                with suppress(psutil.Error):
                    found += [child := psutil.Process(int(pid)), *_descendants(child)]
    return found


def _describe(status: int) -> Ended:
    if 0 <= status < 256:
        return Ended("exit", f"ended its process, with exit status {status}")
    names = {-int(number): number.name for number in signal.Signals}
    name = names.get(status, f"status {status:#x}")
    return Ended("crash", f"crashed ({'segmentation fault' if name == 'SIGSEGV' else name})")
