"""The bubblewrap command: an empty world, into which only Python and its libraries are let."""

import importlib.util
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from course_utils.processes.namespaces import SCRATCH, SCRATCH_BYTES

LESSONS = "/lessons"  #: Where the course's checks are, inside.

TOP = Path(__file__).resolve().parents[2]
_SYSTEM = [
    *(f"{top}/{name}" for top in ("", "/usr") for name in ("bin", "lib", "lib64")),
    *("/usr/share/zoneinfo", "/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system/cpu"),
]
_PACKAGES = ("tvm", "tvm_ffi", "torch", "numpy", "IPython", "psutil", "pydantic")
#: This keeps results and CPU time repeatable, and lets a process fork after importing TVM.
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("TVM", "OMP", "OPENBLAS", "MKL")}
ONE_THREAD["TVM_BIND_THREADS"] = "0"


@cache
def can_size_scratch(program: str) -> bool:
    """`--size` came with bubblewrap 0.7, and a setuid one refuses it. All our other options are in 0.4."""
    command = [program, "--size", str(SCRATCH_BYTES), "--tmpfs", SCRATCH, "--version"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def python_folders() -> list[Path]:
    """The folders that a new process loads Python and its libraries from."""
    return [Path(sys.prefix), Path(sys.base_prefix), TOP, *filter(Path.exists, import_folders())]


def environment(home: str) -> dict[str, str]:
    """The variables that students' code gets. Of the instructor's, only those that libraries load by."""
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "SYSTEMROOT") if name in os.environ}
    return {
        **kept,
        **ONE_THREAD,
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), home),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "USER": "student",
        "MALLOC_ARENA_MAX": "1",  # A thread's own heap would keep pages that `Session.repeat` must give back.
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "MPLBACKEND": "agg",
        # Where there are no walls, these keep an innocent `pip install` from changing anything.
        "PIP_NO_INDEX": "1",
        "PIP_DRY_RUN": "1",
    }


def bubblewrap(hidden: Iterable[str], lessons: str = "") -> list[str]:
    """The command. `hidden` paths stay out of sight even within a folder that Python needs."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    shown = {
        *map(Path, _SYSTEM),
        *(prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")),
        *(Path(path) for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(path)),
        *import_folders(),
        Path(sys.executable).resolve().parent,
        TOP / "course_utils",
    }
    shown = {path for path in shown if path.exists()}
    # An installed copy of the kit holds the solutions: this one, and any other in these libraries.
    copies = (copy for path in shown for copy in path.glob("python*/*-packages/autograder"))
    secrets = {path.resolve() for path in (*map(Path, hidden), *copies, TOP / "autograder") if path.exists()}
    if (TOP / "pyproject.toml").exists():
        secrets.add(TOP)
    # A folder can be in sight under several names, as /lib and /usr/lib are.
    masks = {
        path / secret.relative_to(path.resolve())
        for path in shown
        for secret in secrets
        if secret.is_relative_to(path.resolve())
    }
    mounts = {path: ["--ro-bind", str(path), str(path)] for path in shown}
    for path in masks:
        mounts[path] = ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", os.devnull, str(path)]
    program = shutil.which("bwrap") or "bwrap"
    size = ("--size", str(SCRATCH_BYTES)) if can_size_scratch(program) else ()
    return [
        program,
        *("--unshare-all", "--unshare-user", "--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"),
        *("--new-session", "--hostname", "grader", "--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"),
        *(*size, "--tmpfs", SCRATCH, "--chdir", SCRATCH),
        *(("--ro-bind", lessons, LESSONS) if lessons else ()),
        *(word for path in sorted(mounts) for word in mounts[path]),
        *(word for path in sorted(masks) if path.is_dir() for word in ("--remount-ro", str(path))),
        *("--remount-ro", "/dev", "--remount-ro", "/"),
    ]


def packages() -> dict[str, Path]:
    """The packages that the processes inside need, each with the folder that it is imported from."""
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES))
    return {spec.name: Path(spec.origin).parents[1] for spec in specs if spec.origin}


def import_folders() -> list[Path]:
    """Where the libraries are. `sys.path` holds the working folder too, and perhaps the whole checkout."""
    return list(dict.fromkeys([*map(Path, site.getsitepackages()), *packages().values()]))
