"""Both ends of a warm parent, which imports TVM once and then forks a child on request.

A request is a number. With a socket it asks for a child to serve that, and the reply is the child's id.
Without one it is a child's id and asks for its end, and the reply is the exit status.

The sandbox imports this before it may start a thread, so it must not import NumPy or TVM.
"""

import os
import signal
import socket
import struct
import subprocess
import threading
from collections.abc import Callable

_NUMBER = struct.Struct("<q")
#: The exit status of a child that the parent can no longer be asked about.
KILLED = -9


class WarmParent:
    """The asking end. `start` launches a process that calls `serve` on the socket that it is given."""

    def __init__(
        self, start: Callable[[socket.socket], "subprocess.Popen[bytes]"], timeout: float | None = None
    ) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(timeout)
        with theirs:
            self.process = start(theirs)

    def request(self, number: int, *channels: int) -> int | None:
        """The reply, or None if the parent is gone."""
        try:
            socket.send_fds(self._control, [_NUMBER.pack(number)], channels)
            return _NUMBER.unpack(self._control.recv(_NUMBER.size, socket.MSG_WAITALL))[0]
        except (OSError, struct.error):
            self.hang_up()
            return None
        except BaseException:  # Interrupted: the late reply would be taken for the next request's.
            self.hang_up()
            raise

    def hang_up(self) -> None:
        """The parent then ends its children, and itself."""
        self._control.close()


def serve(
    control: socket.socket,
    child: Callable[[int, int], None],
    fork: Callable[[], int],
    end: Callable[[int], int],
) -> None:
    """The parent's end, until the other hangs up. A child runs `child(number, channel)`."""
    children: set[int] = set()
    try:
        while (request := socket.recv_fds(control, _NUMBER.size, 1))[0]:
            (number,), channels = _NUMBER.unpack(request[0]), request[1]
            if channels:
                if (reply := fork()) == 0:
                    try:
                        control.close()
                        child(number, channels[0])
                    finally:
                        os._exit(1)
                os.close(channels[0])
                children.add(reply)
            elif number in children:
                children.remove(number)
                reply = end(number)
            else:
                reply = KILLED
            control.sendall(_NUMBER.pack(reply))
    finally:
        for pid in children:
            end(pid)


def end_child(pid: int) -> int:
    """Gives its exit status."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def end_with(owner: int) -> None:
    """For a process with no warm parent: an endless loop must not outlive whoever asked for it."""
    import psutil

    def watch() -> None:
        try:
            psutil.Process(owner).wait()
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
