"""The main program of the processes that `launch` starts."""

import importlib
import os
import signal
import socket
import sys

from course_utils.processes import forking


def main() -> None:
    mode, number = sys.argv[1], int(sys.argv[2])
    # Jupyter's interrupt reaches the whole process group, and is meant for the kernel.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # TVM imports PyTorch if it can, which only costs time and memory here.
    sys.modules["torch"] = None  # type: ignore[assignment]
    writer = os.fdopen(os.dup(1), "wb")
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)

    worker = importlib.import_module("course_utils.judge.worker")

    worker.warm_up()
    os.dup2(silence, 2)
    if mode == "fork":
        import resource

        def child(_number: int, channel: int) -> None:
            connection = socket.socket(fileno=channel)
            worker.serve(connection.makefile("rb"), connection.makefile("wb"))

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        forking.serve(socket.socket(fileno=number), child, os.fork, forking.end_child)
    else:
        forking.end_with(number)
        writer.write(b"%d\n" % os.getpid())
        writer.flush()
        worker.serve(sys.stdin.buffer, writer)
