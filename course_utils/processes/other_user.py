"""Isolation in a container that forbids namespaces: root runs each untrusted process as a user of its own.

Such a user still sees whatever everybody may, so this suits only a machine that exists for one submission.
"""

import ctypes
import errno
import os
import platform
import re
import stat
import struct
import tempfile
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path

from course_utils.processes.namespaces import call, drop_capabilities

#: CAP_CHOWN, CAP_KILL, CAP_SETGID and CAP_SETUID.
_NEEDED = 1 << 0 | 1 << 5 | 1 << 6 | 1 << 7
_SET_SECCOMP, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 22, 36, 38
#: The kernel's code for each CPU, and its numbers for setsid, setpgid, socket and io_uring_setup.
#: Without the first two no process can leave the group that is ended. The others lead to the network.
_BARRED_CALLS = {"x86_64": (0xC000003E, (112, 109, 41, 425)), "aarch64": (0xC00000B7, (157, 154, 198, 425))}


def obstacle() -> str:
    """Why this process can't do it, or ""."""
    if platform.system() != "Linux" or platform.machine() not in _BARRED_CALLS:
        return "that needs Linux on x86-64 or ARM64"
    rights = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    return "" if int(rights, 16) & _NEEDED == _NEEDED else "that needs root's rights"


class Doors:
    """Open folders, by which the users reach Python even where a folder above it is closed to them."""

    def __init__(self, folders: Iterable[Path | str]) -> None:
        closed = [
            folder
            for folder in sorted(map(Path, folders))
            if not all(above.stat().st_mode & stat.S_IXOTH for above in folder.resolve().parents)
        ]
        self.open = {folder: os.open(folder, os.O_PATH) for folder in dict.fromkeys(closed)}

    def path_to(self, path: Path | str) -> str:
        for folder, number in self.open.items():
            if Path(path).is_relative_to(folder):
                return str(f"/proc/self/fd/{number}" / Path(path).relative_to(folder))
        return str(path)

    def close(self) -> None:
        while self.open:
            os.close(self.open.popitem()[1])


def become_parent() -> Iterator[int]:
    """Orphans come to this process from now on. Gives ids that no account has, one for each child."""
    import grp
    import pwd

    call("prctl", _SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    taken = {entry[2] for entry in (*pwd.getpwall(), *grp.getgrall())}
    return cycle(sorted(set(range(50_000, 60_000)) - taken))


def become(user: int) -> None:
    """Makes this process that user for good, with the working folder as its home."""
    os.chown(".", user, user)
    os.chmod(".", 0o700)
    os.umask(0o077)
    os.environ.update(dict.fromkeys(("HOME", "TMPDIR", "TEMP"), os.getcwd()))
    tempfile.tempdir = None
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    drop_capabilities()
    call("prctl", _SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    steps = _filter(*_BARRED_CALLS[platform.machine()])
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    call("prctl", _SET_SECCOMP, ctypes.c_ulong(2), program, ctypes.c_ulong(0), ctypes.c_ulong(0))


def _filter(cpu: int, barred: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    """A step is an operation, how many steps to skip if it holds and if not, and its operand."""
    load, equals, at_least, give = 0x20, 0x15, 0x35, 0x06
    count = len(barred)
    return [
        (load, 0, 0, 4),
        (equals, 0, count + 3, cpu),  # The calls of 32-bit code have other numbers,
        (load, 0, 0, 0),
        (at_least, count + 1, 0, 1 << 30),  # as do those of x32.
        *((equals, count - at, 0, number) for at, number in enumerate(barred)),
        (give, 0, 0, 0x7FFF0000),  # Allowed.
        (give, 0, 0, 0x50000 | errno.EPERM),
    ]


def within_reach(closed: Iterable[str]) -> Iterator[str]:
    """Yields each of these paths that this user can open or replace."""
    for path in map(Path, closed):
        is_open = any(os.access(path, right) for right in (os.R_OK, os.W_OK, os.X_OK))
        if is_open or any(
            os.access(p, os.W_OK) and not p.stat().st_mode & stat.S_ISVTX for p in path.parents
        ):
            yield str(path)
