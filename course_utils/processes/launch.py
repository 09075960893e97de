"""Starts the processes in which untrusted code runs: plainly for a learner's `check`, or in the sandbox.

Importing TVM takes seconds, so on Linux one warm parent imports it, and forks a child for each process.
"""

import atexit
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from course_utils.processes import bubblewrap, inside
from course_utils.processes.inside import KILLED, NUMBER, READY, ROLES, Setup
from course_utils.processes.namespaces import SCRATCH
from course_utils.processes.other_user import Doors
from course_utils.processes.process import Ended, Limits, Process, ProcessGroup, ProcessWithScratch
from course_utils.settings import Settings

_CREDENTIALS = struct.Struct("iII")
_STARTING_SECONDS = 600
_FAILURES = (OSError, RuntimeError, Ended)


@dataclass(frozen=True)
class Support:
    """The kind of sandbox that a machine allows."""

    obstacle: str  #: Why there is no sandbox, or "".
    forks: bool  #: Whether a warm parent can make the processes; otherwise each starts Python anew.
    by_user: bool = False  #: Whether `other_user` isolates them, in bubblewrap's place.


class NotStarted(RuntimeError):
    """Ends a process that failed to start. `said` is what it wrote."""

    def __init__(self, subject: str, process: "subprocess.Popen[bytes]") -> None:
        process.kill()
        self.said = process.communicate(timeout=10)[1].decode(errors="replace").strip()
        super().__init__(f"{subject} did not start: {self.said[-300:]}")
        self.add_note(self.said)


def python(module: str, path_to: Callable[[Path | str], str] = str) -> list[str]:
    """The command that runs a module's `main`, from this very copy of Loopcraft even if another is installed.

    -P keeps the working folder off the path, where a learner may have a `numpy.py` of their own.
    """
    code = (
        f"import sys; sys.path += {list(map(path_to, bubblewrap.import_folders()))!r}; "
        f"sys.path.insert(0, {path_to(bubblewrap.TOP)!r}); import course_utils, {module.partition('.')[0]}; "
        f"del sys.path[0]; from {module} import main; main()"
    )
    return [path_to(sys.executable), "-P", "-c", code]


class Launcher:
    """Starts processes with the user's own rights. Without `forks`, each starts Python anew.

    With `ahead`, the next throwaway process then starts while the last is in use.
    """

    isolated = False
    _subject = "the checking process"
    _kind = Process

    def __init__(self, setup: Setup, forks: bool, ahead: bool = False) -> None:
        self._setup, self._forks, self._lock = setup, forks, threading.Lock()
        self._next = self._start("throwaway", subprocess.PIPE) if ahead and not forks else None
        if forks:
            self._start_parent()

    def throwaway(self) -> Process:
        """A fresh process that serves `judge.worker`. An error here is a fault of the grader's own."""
        return self._fork("throwaway") if self._forks else self._spawn("throwaway")

    def close(self, seconds: float | None = None) -> None:
        """The warm parent gets that long to end its children and itself."""
        if self._next:
            _end(self._next[0])
        if self._forks:
            self._control.close()
            with suppress(subprocess.TimeoutExpired):
                self._parent.wait(seconds)
            _end(self._parent)

    def _command(self, mode: str) -> tuple[list[str], Setup, dict[str, Any]]:
        """How to start a process: the command, its setup, and options for `Popen`."""
        return python(inside.__name__), self._setup, {"env": os.environ | bubblewrap.ONE_THREAD}

    def _start(self, mode: str, channel: Any) -> "tuple[subprocess.Popen[bytes], Setup]":
        command, setup, options = self._command(mode)
        process = subprocess.Popen(
            [*command, mode, json.dumps(asdict(setup))],
            stdin=channel,
            stdout=subprocess.DEVNULL if mode == "fork" else channel,
            stderr=subprocess.PIPE,
            start_new_session=True,
            **options,
        )
        return process, setup

    def _start_parent(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_STARTING_SECONDS)
        with theirs:
            self._parent, _ = self._start("fork", theirs)

    def _request(self, number: int, *channels: int) -> int | None:
        """The warm parent's reply, or None if it is gone. `inside.NUMBER` says what the numbers mean."""
        try:
            socket.send_fds(self._control, [NUMBER.pack(number)], channels)
            return NUMBER.unpack(self._control.recv(NUMBER.size, socket.MSG_WAITALL))[0]
        except (OSError, struct.error):
            self._control.close()
            return None
        except BaseException:  # Interrupted: the late reply would be taken for the next request's.
            self._control.close()
            raise

    def _fork(self, role: str) -> Process:
        ours, theirs = socket.socketpair()
        with ours:
            # The child's id inside is no use out here. The kernel translates the one on its first message.
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            with self._lock, theirs:
                if (child := self._request(ROLES.index(role), theirs.fileno())) is None:
                    _end(self._parent)
                    self._start_parent()
                    child = self._request(ROLES.index(role), theirs.fileno())
                if child is None:
                    raise NotStarted(self._subject, self._parent)
            ready, extras, _, _ = ours.recvmsg(len(READY), socket.CMSG_SPACE(_CREDENTIALS.size))
            if ready != READY:
                raise RuntimeError(f"{self._subject} could not isolate a new process")
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 0)
            pid, parent = _CREDENTIALS.unpack(extras[0][2])[0], self._parent

            def stop() -> int:
                with self._lock:
                    status = self._request(child) if parent is self._parent else None
                if status is None and self.isolated:  # No student can do this, so it must not cost marks.
                    raise RuntimeError("the sandbox was ended from outside")
                return KILLED if status is None else status

            waits = self._setup.walled and role == "notebook"
            return self._kind(ours.makefile("rb"), ours.makefile("wb"), pid, stop, waits)

    def _spawn(self, role: str) -> Process:
        with self._lock:
            process, setup = self._next or self._start(role, subprocess.PIPE)
            self._next = self._next and self._start(role, subprocess.PIPE)
        assert process.stdin and process.stdout and process.stderr
        if process.stdout.read(len(READY)) != READY:
            raise NotStarted(self._subject, process)
        process.stderr.close()

        def stop() -> int:
            # On Windows, a virtual environment's python.exe only starts the real one.
            with suppress(psutil.Error):
                for member in psutil.Process(process.pid).children(recursive=True)[::-1]:
                    with suppress(psutil.Error):
                        member.kill()
            with suppress(subprocess.TimeoutExpired):  # Bubblewrap needs a moment to pass on a crash.
                process.wait(1 if setup.walled else 0)
            process.kill()
            status = process.wait()
            if setup.home:
                shutil.rmtree(setup.home, ignore_errors=True)
            return status

        return self._kind(process.stdout, process.stdin, process.pid, stop, setup.walled)


def _end(process: "subprocess.Popen[bytes]") -> None:
    with process:  # Closes its pipes, and waits.
        process.kill()


def local_launcher() -> Launcher:
    """The launcher for checks in this Python process. The first call starts its warm-up, and returns."""
    return _launcher_of(os.getpid())  # A fork of this process must not share its warm parent.


@cache
def _launcher_of(owner: int) -> Launcher:
    launcher = Launcher(Setup(owner), forks=sys.platform == "linux", ahead=True)
    atexit.register(lambda: launcher.close(0.5) if os.getpid() == owner else None)
    return launcher


class Sandbox(Launcher):
    """Starts notebooks' processes too, and isolates all of them as far as the machine or `kind` allows.

    `preload` and `is_trial` are as in `Setup`, and `hidden` is as for `bubblewrap.bubblewrap`.
    `lessons` are the files of the course's checks, and `first` names the lesson that is being graded.
    """

    _subject = "the sandbox"

    def __init__(
        self,
        settings: Settings,
        preload: Sequence[str],
        hidden: Sequence[str],
        kind: Support | None = None,
        lessons: Mapping[str, bytes] | None = None,
        first: str = "",
        is_trial: bool = False,
    ) -> None:
        kind = kind or support()
        self.isolated = not kind.obstacle
        self.walled = self.isolated and not kind.by_user  #: Whether it is bubblewrap that isolates them.
        self._temporary = "/tmp" if kind.by_user else None  # TMPDIR may be closed to other users.
        self._doors = Doors(bubblewrap.python_folders() if kind.by_user else ())
        self._shelf = tempfile.TemporaryDirectory(prefix="loopcraft-", dir=self._temporary)
        shelf = Path(self._shelf.name)
        for name, data in (lessons or {}).items():
            (shelf / name).parent.mkdir(parents=True, exist_ok=True)
            (shelf / name).write_bytes(data)
        self.lessons = sorted(shelf.iterdir())  #: Their folders, as seen from outside.
        self._walls = bubblewrap.bubblewrap(hidden, str(shelf)) if self.walled else []
        if kind.by_user:
            self._kind = ProcessGroup
            for path in (shelf, *shelf.rglob("*")):
                path.chmod(0o755)
        elif self.walled and not kind.forks and "--size" not in self._walls:
            self._kind = ProcessWithScratch  # A forked child would mount a scratch folder with a size.
        setup = Setup(
            os.getpid(),
            session=(settings.model_dump_json(), bubblewrap.LESSONS if self.walled else str(shelf), first),
            preload=preload,
            megabytes=settings.grading.memory_megabytes,
            walled=self.walled,
            by_user=kind.by_user,
            doors=list(self._doors.open.values()),
            closed=hidden if kind.by_user else (),
            is_trial=is_trial,
        )
        super().__init__(setup, kind.forks)

    def notebook(self) -> Process:
        """A fresh process that serves a `grading.session.Session`."""
        return self._fork("notebook") if self._forks else self._spawn("notebook")

    def close(self, seconds: float | None = None) -> None:
        super().close(seconds)
        self._shelf.cleanup()
        self._doors.close()

    def _command(self, mode: str) -> tuple[list[str], Setup, dict[str, Any]]:
        home = "" if self.walled else tempfile.mkdtemp(prefix="loopcraft-", dir=self._temporary)
        environment, path_to = bubblewrap.environment(home or SCRATCH), self._doors.path_to
        if self._setup.by_user:
            os.chmod(home, 0o711)
        if path_to(sys.base_prefix) != sys.base_prefix:
            environment["PYTHONHOME"] = path_to(sys.base_prefix)
        # The warm parent ends when its channel closes, whichever thread started it.
        tie = ["--die-with-parent"] if self.walled and mode != "fork" else []
        options = {"env": environment, "cwd": home or "/", "pass_fds": self._setup.doors}
        return (
            [*self._walls, *tie, *python(inside.__name__, path_to)],
            replace(self._setup, home=home),
            options,
        )


@cache
def support() -> Support:
    """Finds what this machine allows by trying a real `Sandbox`, so no trial passes where jobs would fail."""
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
            closing(Sandbox(Settings(), list(bubblewrap.packages()), hidden, kind, is_trial=True)) as sandbox,
            closing(sandbox.notebook()) as process,
        ):
            if (said := process.reader.readline().decode()) != "\n":
                return said.strip() or "its process ended at once"
            return "" if process.usage()[1] else "its processes can't be measured"
    except _FAILURES as error:
        return _cause(error)


def full_failure() -> str:
    """Why the two kinds of process fail just as a job gets them, or "". It takes some seconds."""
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
    said = error.said[-300:] if isinstance(error, NotStarted) else ""
    return (said or str(error)).splitlines()[-1]
