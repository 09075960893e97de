"""The main program of the processes that `Sandbox` starts."""

import gc
import importlib
import json
import os
import re
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import pairwise, repeat
from pathlib import Path
from typing import IO, Any

from course_utils.processes import forking, namespaces, other_user

#: The numbers by which the warm parent is asked for each kind of child.
ROLES = {"notebook": -1, "throwaway": -2}
READY = b"!"
_MOST_PROCESSES = 64
_MOST_OF_A_USER = 4096

Serve = Callable[[IO[bytes], IO[bytes]], None]


def main() -> None:
    mode, argument = sys.argv[1:]
    options = json.loads(argument)
    if mode == "fork" and options["walled"]:
        namespaces.become_parent()
    # The channel moves aside, so that `print` and `input` can't reach it.
    reader, writer, silence = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
    os.dup2(silence, 0)
    os.dup2(silence, 1)
    roles = _warm_up(mode, options)
    os.dup2(silence, 2)
    if mode == "fork":
        return _fork_on_request(socket.socket(fileno=reader), roles, options)
    if not options["walled"]:
        forking.end_with(options["owner"])
    _limit(options)
    os.write(writer, READY)
    roles[ROLES[mode]](os.fdopen(reader, "rb"), os.fdopen(writer, "wb"))


def _try_out(options: dict[str, Any], reader: IO[bytes], writer: IO[bytes]) -> None:
    """Does in small what a notebook's process must, and sends a line: the obstacle, if there is one."""
    try:
        Path("trial").write_text("trial")
        threading.Thread().start()
        missing = [name for name in options["preload"] if not _is_readable(name)]
        obstacle = f"{', '.join(missing)} can't be seen from inside" if missing else ""
        if exposed := ", ".join(other_user.within_reach(options["closed"])):
            obstacle = f"it could reach {exposed}"
    except (OSError, RuntimeError) as error:
        obstacle = str(error)
    writer.write(f"{obstacle}\n".encode())
    writer.flush()
    reader.read()


def _is_readable(module: str) -> bool:
    return os.access(getattr(find_spec(module), "origin", None) or "", os.R_OK)


def _warm_up(mode: str, options: dict[str, Any]) -> dict[int, Serve]:
    if options["trial"]:
        return {ROLES["notebook"]: partial(_try_out, options)}
    if mode == "throwaway":
        sys.modules["torch"] = None  # type: ignore[assignment]  # TVM would import it, to no purpose.
    gc.disable()
    worker = importlib.import_module("course_utils.judge.worker")

    roles: dict[int, Serve] = {ROLES["throwaway"]: worker.serve}
    if mode != "throwaway":
        session = importlib.import_module("course_utils.grading.session")

        roles[ROLES["notebook"]] = session.Session(options["settings"], *options["lessons"]).serve
        for name in options["preload"]:
            with suppress(Exception):  # The cell that imports it will say what is wrong.
                importlib.import_module(name)
    worker.warm_up()
    # Otherwise each child's first collection would touch, and so copy, most of the parent's memory.
    gc.freeze()
    gc.enable()
    return roles


def _limit(options: dict[str, Any]) -> None:
    """Backstops. The limits that count are kept from outside, by `Process.ask`."""
    if sys.platform == "win32":
        return
    import resource

    import psutil

    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: namespaces.SCRATCH_BYTES}
    if sys.platform == "linux":
        used = psutil.Process(int(os.readlink("/proc/self"))).memory_info().data
        limits[resource.RLIMIT_DATA] = used + 2 * (options["megabytes"] << 20)
        with suppress(OSError):  # If the machine runs out of memory, this process should be the one to go.
            Path("/proc/self/oom_score_adj").write_text("1000")
        if options["by_user"]:
            limits[resource.RLIMIT_NPROC] = _MOST_PROCESSES
        elif options["walled"]:
            # Before Linux 5.14 this counts all of the instructor's threads too, in whatever namespace.
            kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
            limits[resource.RLIMIT_NPROC] = _MOST_PROCESSES if kernel >= (5, 14) else _MOST_OF_A_USER
    for kind, most in limits.items():
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(kind, (most, most))


def _fork_on_request(control: socket.socket, roles: dict[int, Serve], options: dict[str, Any]) -> None:
    walled = options["walled"]
    users = other_user.become_parent() if options["by_user"] else repeat(0)

    def fork() -> int:
        options["user"] = next(users)
        return namespaces.fork() if walled else os.fork()

    def child(role: int, channel: int) -> None:
        _serve(channel, roles[role], role == ROLES["notebook"], options)

    def end(pid: int) -> int:
        if not walled:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        status = forking.end_child(pid)
        with suppress(ChildProcessError):
            while options["by_user"]:  # Until the last of its group is gone.
                os.waitpid(-pid, 0)
        shutil.rmtree(str(pid), ignore_errors=True)
        return status

    try:
        forking.serve(control, child, fork, end)
    finally:
        if not walled:
            shutil.rmtree(options["home"], ignore_errors=True)
        os._exit(0)


def _serve(channel: int, serve: Serve, is_notebook: bool, options: dict[str, Any]) -> None:
    # No way to the parent may stay open here.
    for kept, following in pairwise(sorted([2, channel, *options["doors"], 1024])):
        os.closerange(kept + 1, following)
    os.setsid()
    if options["walled"]:
        namespaces.confine()
    else:
        os.mkdir(str(os.getpid()))
        os.chdir(str(os.getpid()))
    _limit(options)
    if options["by_user"]:
        other_user.become(options["user"])
    os.write(channel, READY)
    if options["walled"] and is_notebook:
        # A namespace's first process ignores its own signals, which a notebook's process would not.
        namespaces.carry_on_in_child()
    serve(os.fdopen(channel, "rb", closefd=False), os.fdopen(channel, "wb", closefd=False))
