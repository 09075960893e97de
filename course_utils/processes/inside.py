"""The main program of every process that a `Launcher` starts.

It imports TVM, and then either serves one role or becomes a warm parent, which forks a child on request.
Nothing may import NumPy or TVM before `main` does, since namespaces must be made before any thread starts.
"""

import gc
import json
import os
import re
import shutil
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise, repeat
from pathlib import Path
from typing import IO

import psutil

from course_utils.processes import namespaces, other_user

ROLES = ("notebook", "throwaway")
#: A request to the warm parent, or its reply. With a socket, the number is a role's place in `ROLES`, and
#: the reply is the id of a new child that serves the socket. Without one, it is the id of a child that is
#: to be ended, and the reply is its exit status.
NUMBER = struct.Struct("<q")
READY = b"!"
#: The exit status of a child that the parent can no longer be asked about.
KILLED = -9
_MOST_PROCESSES = 64
_MOST_OF_A_USER = 4096

Serve = Callable[[IO[bytes], IO[bytes]], None]


@dataclass(frozen=True)
class Setup:
    """What a process is told on its command line. The defaults suit a check on the learner's own machine."""

    owner: int  #: The id of the launcher's process.
    session: Sequence[str] = ()  #: The arguments for a notebook's `Session`, if notebooks are to run.
    preload: Sequence[str] = ()  #: Modules that every notebook imports.
    megabytes: int = 0  #: The limit on memory from which the backstops follow, if there are to be any.
    home: str = ""  #: A temporary folder, where no walls give the process one.
    walled: bool = False  #: Whether it runs within bubblewrap.
    by_user: bool = False  #: Whether each child becomes a user of its own.
    doors: Sequence[int] = ()  #: The open folders by which such a user reaches Python.
    closed: Sequence[str] = ()  #: The paths that such a user must not reach.
    is_trial: bool = False  #: Whether a notebook's process only reports if it could do its work.


def main() -> None:
    mode, setup = sys.argv[1], Setup(**json.loads(sys.argv[2]))
    if mode == "fork" and setup.walled:
        namespaces.become_parent()
    # The channel moves aside, so that `print` and `input` can't reach it.
    reader, writer, silence = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.dup2(silence, 0)
    os.dup2(silence, 1)
    programs: dict[str, Serve]
    programs = {"notebook": partial(_try_out, setup)} if setup.is_trial else _warm_up(mode, setup)
    os.dup2(silence, 2)
    if mode == "fork":
        try:
            _fork_on_request(socket.socket(fileno=reader), programs, setup)
        finally:
            if setup.home:
                shutil.rmtree(setup.home, ignore_errors=True)
            os._exit(0)
    if not setup.walled:
        _end_with(setup.owner)
    _limit(setup)
    os.write(writer, READY)
    programs[mode](os.fdopen(reader, "rb"), os.fdopen(writer, "wb"))


def _try_out(setup: Setup, reader: IO[bytes], writer: IO[bytes]) -> None:
    """Does in small what a notebook's process must, and sends a line: the obstacle, if there is one."""
    try:
        Path("trial").write_text("trial")
        threading.Thread().start()
        missing = [name for name in setup.preload if not _is_readable(name)]
        obstacle = f"{', '.join(missing)} can't be seen from inside" if missing else ""
        if exposed := ", ".join(other_user.within_reach(setup.closed)):
            obstacle = f"it could reach {exposed}"
    except (OSError, RuntimeError) as error:
        obstacle = str(error)
    writer.write(f"{obstacle}\n".encode())
    writer.flush()
    reader.read()


def _is_readable(module: str) -> bool:
    return os.access(getattr(find_spec(module), "origin", None) or "", os.R_OK)


def _warm_up(mode: str, setup: Setup) -> dict[str, Serve]:
    """Loads each role's program. They are imported by name, since they are built on this package."""
    runs_notebooks = bool(setup.session) and mode != "throwaway"
    if not runs_notebooks:
        sys.modules["torch"] = None  # type: ignore[assignment]  # TVM would import it, to no purpose.
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Jupyter's interrupt is meant for the kernel.
    gc.disable()
    worker = import_module("course_utils.judge.worker")
    programs = {"throwaway": worker.serve}
    if runs_notebooks:
        programs["notebook"] = import_module("course_utils.grading.session").Session(*setup.session).serve
        for name in setup.preload:
            with suppress(Exception):  # The cell that imports it will say what is wrong.
                import_module(name)
    worker.warm_up()
    # Otherwise each child's first collection would touch, and so copy, most of the parent's memory.
    gc.freeze()
    gc.enable()
    return programs


def _limit(setup: Setup) -> None:
    """Sets backstops. The limits that count are kept from outside, by `Process.ask`."""
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_CORE: 0}
    if setup.megabytes:
        limits[resource.RLIMIT_FSIZE] = namespaces.SCRATCH_BYTES
    if setup.megabytes and sys.platform == "linux":
        used = psutil.Process(int(os.readlink("/proc/self"))).memory_info().data
        limits[resource.RLIMIT_DATA] = used + 2 * (setup.megabytes << 20)
        with suppress(OSError):  # If the machine runs out of memory, this process should be the one to go.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if setup.by_user:
            limits[resource.RLIMIT_NPROC] = _MOST_PROCESSES
        elif setup.walled:
            # Before Linux 5.14 this counts all of the instructor's threads too, in whatever namespace.
            kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
            limits[resource.RLIMIT_NPROC] = _MOST_PROCESSES if kernel >= (5, 14) else _MOST_OF_A_USER
    for kind, most in limits.items():
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(kind, (most, most))


def _end_with(owner: int) -> None:
    """With no warm parent to end it, an endless loop must not outlive whoever asked for it."""

    def watch() -> None:
        try:
            psutil.Process(owner).wait()
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _fork_on_request(control: socket.socket, programs: dict[str, Serve], setup: Setup) -> None:
    """Serves as the warm parent until the launcher hangs up, and then ends the children that are left."""
    users = other_user.become_parent() if setup.by_user else repeat(0)
    children: set[int] = set()
    try:
        while (request := socket.recv_fds(control, NUMBER.size, 1))[0]:
            (number,), channels = NUMBER.unpack(request[0]), request[1]
            if channels:
                user = next(users)
                if (reply := namespaces.fork() if setup.walled else os.fork()) == 0:
                    try:
                        control.close()
                        _serve_as_child(channels[0], ROLES[number], programs, setup, user)
                    finally:
                        os._exit(1)
                os.close(channels[0])
                children.add(reply)
            elif number in children:
                children.remove(number)
                reply = _end_child(number, setup)
            else:
                reply = KILLED
            control.sendall(NUMBER.pack(reply))
    finally:
        for pid in children:
            _end_child(pid, setup)


def _serve_as_child(channel: int, role: str, programs: dict[str, Serve], setup: Setup, user: int) -> None:
    # No way to the parent may stay open here.
    for kept, following in pairwise(sorted([2, channel, *setup.doors, 1024])):
        os.closerange(kept + 1, following)
    os.setsid()
    if setup.walled:
        namespaces.confine()
    elif setup.home:
        os.mkdir(folder := Path(setup.home, str(os.getpid())))
        os.chdir(folder)
    _limit(setup)
    if setup.by_user:
        other_user.become(user)
    os.write(channel, READY)
    if setup.walled and role == "notebook":
        # A namespace's first process ignores its own signals, which a notebook's process would not.
        namespaces.carry_on_in_child()
    programs[role](os.fdopen(channel, "rb", closefd=False), os.fdopen(channel, "wb", closefd=False))


def _end_child(pid: int, setup: Setup) -> int:
    """Ends it with all that it has started, and gives its exit status."""
    if not setup.walled:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(ChildProcessError):
        while setup.by_user:  # Until the last of its group is gone.
            os.waitpid(-pid, 0)
    if setup.home:
        shutil.rmtree(Path(setup.home, str(pid)), ignore_errors=True)
    return status
