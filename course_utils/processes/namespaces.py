"""Walls between the children of one warm parent, inside bubblewrap's. Linux only."""

import ctypes
import os
from pathlib import Path

SCRATCH = "/scratch"
SCRATCH_BYTES = 200 << 20

_MOUNTS, _IPC, _USERS, _PIDS, _NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_NO_SUID_OR_DEVICES = 2 | 4
_CAPABILITY_VERSION = 0x20080522


def call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _unshare_as_new_user(kinds: int) -> None:
    user, group = os.getuid(), os.getgid()
    call("unshare", _USERS | kinds)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def carry_on_in_child() -> None:
    """Returns in a child only. This process waits, and passes on its end as a shell would.

    It keeps the child's files open, so whoever sees them close can already have the exit status.
    """
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass
        status = os.waitstatus_to_exitcode(ended[1])
        os._exit(status if status >= 0 else 128 - status)


def become_parent() -> None:
    """Gain the right to call `fork`. It must come before any thread starts."""
    _unshare_as_new_user(_PIDS)
    carry_on_in_child()


def fork() -> int:
    """The child is the first process of its own namespace: it can name no other, and all end with it."""
    # LLVM's OpenMP, which conda's PyTorch uses, notes its process's id here. Parent and child are both
    # process 1, so the child would take the note for a second copy of the library's, and abort.
    os.unsetenv(f"__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")
    own = os.open("/proc/self/ns/pid", os.O_RDONLY)
    try:
        call("unshare", _PIDS)
        if child := os.fork():
            call("setns", own, _PIDS)
        return child
    finally:
        os.close(own)


def confine() -> None:
    """Give a child empty folders of its own, and no rights over its parent or its siblings."""
    _unshare_as_new_user(_MOUNTS | _IPC | _NETWORK)
    # /tmp holds something only when Python itself is installed there.
    for folder in (SCRATCH, "/dev/shm", *([] if os.listdir("/tmp") else ["/tmp"])):
        options = f"size={SCRATCH_BYTES},nr_inodes=10000".encode()
        call("mount", b"tmpfs", folder.encode(), b"tmpfs", ctypes.c_ulong(_NO_SUID_OR_DEVICES), options)
    os.chdir(SCRATCH)
    drop_capabilities()


def drop_capabilities() -> None:
    call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
