"""Starts the untrusted processes, and measures and ends them from outside."""

import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any

import psutil

from course_utils.processes import bubblewrap
from course_utils.processes.bubblewrap import Support
from course_utils.processes.forking import KILLED, WarmParent
from course_utils.processes.inside import READY, ROLES
from course_utils.processes.namespaces import SCRATCH
from course_utils.processes.other_user import Doors
from course_utils.processes.process import Ended, Limits, Process
from course_utils.settings import Settings

_CREDENTIALS = struct.Struct("iII")
#: Sleep is counted like CPU time, so the clock is only a last resort, out of reach of any load.
_PATIENCE = 100
_STARTING_SECONDS = 600
_FAILURES = (OSError, RuntimeError, Ended)


class NotStarted(RuntimeError):
    """Ends the process. `said` is the last of what it wrote."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        process.kill()
        self.said = process.communicate(timeout=10)[1].decode(errors="replace").strip()[-300:]
        super().__init__(f"the sandbox did not start: {self.said}")


class Tree(Process):
    """A process and all that it starts. With `waits`, the first only waits for the others."""

    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], pid: int, waits: bool, stop: Callable[[], int]
    ) -> None:
        super().__init__(reader, writer)
        self._root, self._waits, self._stop = psutil.Process(pid), waits, stop
        self._members = [] if waits else [self._root]
        self._listed = self._measured = time.monotonic()
        self._cpu = self._asleep = 0.0

    def ask(self, request: Any, limits: Limits) -> Any:
        self._measured = time.monotonic()
        return super().ask(request, replace(limits, patience=_PATIENCE))

    def usage(self) -> tuple[float, int]:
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

    def kill(self) -> int:
        status = self._stop()
        return 128 - status if self._waits and 128 < status < 160 else status


class _TreeAndScratch(Tree):
    """Where nothing could give the scratch folder a size, its files count as the memory that they are."""

    def usage(self) -> tuple[float, int]:
        seconds, memory = super().usage()
        for member in self._members:
            with suppress(OSError):
                return seconds, memory + shutil.disk_usage(f"/proc/{member.pid}/root{SCRATCH}").used
        return seconds, memory


class _Group(Tree):
    """With no namespace, an orphan leaves the tree. It can't leave the group."""

    def _list(self) -> list[psutil.Process]:
        members = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                members += [psutil.Process(pid)] if os.getpgid(pid) == self._root.pid else []
        return members


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    """psutil reads every process of the machine for this, while Linux usually keeps a list."""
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


class Sandbox:
    """`preload` names modules that every notebook imports. `hidden` is as for `bubblewrap.bubblewrap`.

    With `trying`, it is of that kind whatever the machine allows, and a notebook's process only reports.
    With `kind`, it is of that kind and does its work.
    `lessons` are the files of the course's checks, and `first` names the lesson that is being graded.
    """

    def __init__(
        self,
        settings: Settings,
        preload: Sequence[str],
        hidden: Sequence[str],
        trying: Support | None = None,
        lessons: Mapping[str, bytes] | None = None,
        first: str = "",
        kind: Support | None = None,
    ) -> None:
        kind = trying or kind or support()
        self.isolated, self._forks, self._by_user = not kind.obstacle, kind.forks, kind.by_user
        self.walled = self.isolated and not self._by_user  #: By bubblewrap.
        self._temporary = "/tmp" if self._by_user else None  # TMPDIR may be closed to other users.
        self._doors = Doors(bubblewrap.python_folders() if self._by_user else ())
        self._shelf = tempfile.TemporaryDirectory(prefix="loopcraft-", dir=self._temporary)
        for name, data in (lessons or {}).items():
            (path := Path(self._shelf.name, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        for path in (Path(self._shelf.name), *Path(self._shelf.name).rglob("*")) if self._by_user else ():
            path.chmod(0o755)
        self.lessons = sorted(Path(self._shelf.name).iterdir())  #: Their folders, as seen from outside.
        self._walls = bubblewrap.bubblewrap(hidden, self._shelf.name) if self.walled else []
        self._options = {
            "walled": self.walled,
            "by_user": self._by_user,
            "doors": list(self._doors.open.values()),
            "closed": list(hidden) if self._by_user else [],
            "owner": os.getpid(),
            "settings": settings.model_dump_json(),
            "megabytes": settings.grading.memory_megabytes,
            "preload": preload,
            "lessons": [bubblewrap.LESSONS if self.walled else self._shelf.name, first],
            "trial": trying is not None,
        }
        self._lock = threading.Lock()
        if self._forks:
            self._start_parent()

    def notebook(self) -> Tree:
        """A fresh process that serves a `Session`."""
        return self._fork("notebook") if self._forks else self._spawn("notebook")

    def throwaway(self) -> Tree:
        """The judge's `Launcher`."""
        return self._fork("throwaway") if self._forks else self._spawn("throwaway")

    def close(self) -> None:
        if self._forks:
            self._parent.hang_up()
            self._parent.process.communicate()
        self._shelf.cleanup()
        self._doors.close()

    def _start(self, mode: str, channel: Any) -> "tuple[subprocess.Popen[bytes], str]":
        home = SCRATCH if self.walled else tempfile.mkdtemp(prefix="loopcraft-", dir=self._temporary)
        environment, path_to = bubblewrap.environment(home), self._doors.path_to
        if self._by_user:
            os.chmod(home, 0o711)
        if path_to(sys.base_prefix) != sys.base_prefix:
            environment["PYTHONHOME"] = path_to(sys.base_prefix)
        python = bubblewrap.python(mode, json.dumps(self._options | {"home": home}), path_to=path_to)
        # The warm parent ends when its channel closes, whichever thread started it.
        tie = ["--die-with-parent"] if self.walled and mode != "fork" else []
        process = subprocess.Popen(
            [*self._walls, *tie, *python],
            env=environment,
            pass_fds=list(self._doors.open.values()),
            cwd="/" if self.walled else home,
            stdin=channel,
            stdout=subprocess.DEVNULL if mode == "fork" else channel,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        return process, home

    def _start_parent(self) -> None:
        self._parent = WarmParent(lambda control: self._start("fork", control)[0], _STARTING_SECONDS)

    def _fork(self, role: str) -> Tree:
        ours, theirs = socket.socketpair()
        with ours:
            # The child's id inside is no use out here. The kernel translates the one on its first message.
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            with self._lock, theirs:
                if (child := self._parent.request(ROLES[role], theirs.fileno())) is None:
                    with self._parent.process as gone:  # Closes its pipe, and waits.
                        gone.kill()
                    self._start_parent()
                    child = self._parent.request(ROLES[role], theirs.fileno())
                if child is None:
                    raise NotStarted(self._parent.process)
            ready, extras, _, _ = ours.recvmsg(len(READY), socket.CMSG_SPACE(_CREDENTIALS.size))
            if ready != READY:
                raise RuntimeError("the sandbox could not isolate a new process")
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 0)
            pid, parent = _CREDENTIALS.unpack(extras[0][2])[0], self._parent

            def stop() -> int:
                with self._lock:
                    status = self._parent.request(child) if parent is self._parent else None
                if status is None and self.isolated:  # No student can do this, so it must not cost marks.
                    raise RuntimeError("the sandbox was ended from outside")
                return KILLED if status is None else status

            waits = self.walled and role == "notebook"
            return (_Group if self._by_user else Tree)(
                ours.makefile("rb"), ours.makefile("wb"), pid, waits, stop
            )

    def _spawn(self, role: str) -> Tree:
        process, home = self._start(role, subprocess.PIPE)
        assert process.stdin and process.stdout and process.stderr
        if process.stdout.read(len(READY)) != READY:
            raise NotStarted(process)
        process.stderr.close()

        def stop() -> int:
            with suppress(psutil.Error):
                for member in psutil.Process(process.pid).children(recursive=True)[::-1]:
                    with suppress(psutil.Error):
                        member.kill()
            with suppress(subprocess.TimeoutExpired):  # Bubblewrap needs a moment to pass on a crash.
                process.wait(1 if self.walled else 0)
            process.kill()
            status = process.wait()
            if not self.walled:
                shutil.rmtree(home, ignore_errors=True)
            return status

        # A forked child mounts a scratch folder of its own, with a size. This one has bubblewrap's.
        kind = _TreeAndScratch if self.walled and "--size" not in self._walls else Tree
        return kind(process.stdout, process.stdin, process.pid, self.walled, stop)


@cache
def support() -> Support:
    """Tried through the class that grading uses, so that no trial passes where jobs would fail."""
    if sys.platform != "linux":
        return Support("bubblewrap exists only on Linux", forks=False)
    if not shutil.which("bwrap"):
        return Support("bubblewrap (bwrap) is not installed", forks=True)
    if not quick_failure(Support("", forks=True)):
        return Support("", forks=True)
    # Some systems let bubblewrap make namespaces, but not the programs that it starts.
    if failure := quick_failure(Support("", forks=False)):
        return Support(f"bubblewrap can't start here ({failure})", forks=True)
    return Support("", forks=False)


def quick_failure(kind: Support, hidden: Sequence[str] = ()) -> str:
    """Why a notebook's process can't be started, measured and ended, or "". TVM is found, but not loaded."""
    try:
        with (
            closing(Sandbox(Settings(), list(bubblewrap.packages()), hidden, trying=kind)) as sandbox,
            closing(sandbox.notebook()) as process,
        ):
            if (said := process.reader.readline().decode()) != "\n":
                return said.strip() or "its process ended at once"
            return "" if process.usage()[1] else "its processes can't be measured"
    except _FAILURES as error:
        return _cause(error)


def full_failure() -> str:
    """The same for both kinds of process just as a job gets them, which takes some seconds."""
    try:
        with closing(Sandbox(Settings(), (), ())) as sandbox:
            with closing(sandbox.notebook()) as process:
                process.ask(("write", {"trial.py": ""}), Limits())
            with closing(sandbox.throwaway()) as process:
                process.ask(("own_functions",), Limits())
    except _FAILURES as error:
        return _cause(error)
    return ""


def _cause(error: Exception) -> str:
    said = error.said if isinstance(error, NotStarted) else ""
    return (said or str(error)).splitlines()[-1]
