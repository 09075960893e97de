"""Another process that answers requests, and may crash, hang or eat memory at any moment."""

import signal
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Protocol

from course_utils.processes import wire
from course_utils.report import Finding


@dataclass(frozen=True)
class Limits:
    """For one request. Time is CPU time, so that a busy machine gives the same verdict as an idle one."""

    seconds: float = 10
    megabytes: int = 1400
    #: Code that sleeps uses no CPU, so the clock ends it after this many times `seconds`.
    patience: float = 10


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


class Process(ABC):
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader, self.writer = reader, writer
        self._ended: Ended | None = None

    @abstractmethod
    def usage(self) -> tuple[float, int]:
        """CPU seconds and bytes of memory in use; zeros once it is gone."""

    @abstractmethod
    def kill(self) -> int:
        """End it if it still runs, and give its exit status: minus the signal's number if one ended it."""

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
        cpu_before, started = self.usage()[0], time.monotonic()
        thread.start()
        try:
            while not finished.wait(0.05):
                cpu, memory = self.usage()
                if memory > limits.megabytes << 20:
                    raise Ended(
                        "out-of-memory", f"used more than {limits.megabytes} MB of memory, and was stopped"
                    )
                if (
                    cpu - cpu_before > limits.seconds
                    or time.monotonic() - started > limits.seconds * limits.patience
                ):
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

    def close(self, ended: Ended | None = None) -> Ended:
        if self._ended is None:
            status = self.kill()
            self._ended = ended or _describe(status)
            # A thread may still hold a stream's lock until it sees the end, so close them aside.
            threading.Thread(target=self._close_streams, daemon=True).start()
        return self._ended

    def _close_streams(self) -> None:
        for stream in (self.writer, self.reader):
            with suppress(OSError):
                stream.close()


def _describe(status: int) -> Ended:
    if 0 <= status < 256:
        return Ended("exit", f"ended its process, with exit status {status}")
    names = {-int(number): number.name for number in signal.Signals}
    name = names.get(status, f"status {status:#x}")
    return Ended("crash", f"crashed ({'segmentation fault' if name == 'SIGSEGV' else name})")


class Launcher(Protocol):
    def __call__(self) -> Process:
        """A fresh process that runs `worker.serve`. Raising here is a fault of the grader's own."""
