"""The main program of the processes that `launch` starts."""

import os
import signal
import socket
import struct
import sys
import threading

import psutil

#: A process id or an exit status, between `launch` and the forking parent.
NUMBER = struct.Struct("<q")


def main() -> None:
    mode, number = sys.argv[1], int(sys.argv[2])
    # Jupyter's interrupt reaches the whole process group, and is meant for the kernel.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # TVM imports PyTorch if it can, which only costs time and memory here.
    sys.modules["torch"] = None  # type: ignore[assignment]
    writer = os.fdopen(os.dup(1), "wb")
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)

    from course_utils.judge import worker

    worker.warm_up()
    os.dup2(silence, 2)
    if mode == "fork":
        _fork_on_request(socket.socket(fileno=number))
    else:
        threading.Thread(target=_end_with, args=(number,), daemon=True).start()
        writer.write(b"%d\n" % os.getpid())
        writer.flush()
        worker.serve(sys.stdin.buffer, writer)


def _end_with(pid: int) -> None:
    """An endless loop must not outlive the kernel that asked for it."""
    try:
        psutil.Process(pid).wait()
    finally:
        os._exit(0)


def _fork_on_request(control: socket.socket) -> None:
    """A request with a socket asks for a child to serve it; one with a child's id, for that child's end."""
    import resource

    from course_utils.judge import worker

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    children: set[int] = set()
    try:
        while (request := socket.recv_fds(control, NUMBER.size, 1))[0]:
            (pid,) = NUMBER.unpack(request[0])
            if request[1]:
                with socket.socket(fileno=request[1][0]) as connection:
                    if (reply := os.fork()) == 0:
                        try:
                            control.close()
                            worker.serve(connection.makefile("rb"), connection.makefile("wb"))
                        finally:
                            os._exit(1)
                children.add(reply)
            elif pid in children:
                children.remove(pid)
                os.kill(pid, signal.SIGKILL)
                reply = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            else:
                reply = -signal.SIGKILL
            control.sendall(NUMBER.pack(reply))
    finally:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
