"""The optional packages, which a student's first start leaves for later."""

import importlib
import subprocess
import sys
from pathlib import Path

from course_utils.installer.environment import Environment
from course_utils.interrupts import interruptible

_INSTALL = [sys.executable, "-X", "utf8", "-Pm", "course_utils.installer"]
_tried: set[str] = set()


def is_for_later(extra: str) -> bool:
    """Whether run.py made this environment, and has yet to add the extra to it."""
    return extra in Environment(Path(sys.prefix)).stamp().get("later", [])


def fetch(extra: str) -> None:
    """Installs an extra that was left for later, if this is a notebook. Call it before importing the extra.

    A failure is printed and not raised, since the lessons go on without. Marking never installs anything.
    """
    if extra in _tried or not is_for_later(extra) or not _in_kernel():
        return
    print(
        f"This cell needs the extra `{extra}`, so it is being installed now. That happens once.", flush=True
    )
    last = ""
    with (
        interruptible(f"Installing the extra `{extra}` was interrupted. Run this cell again to finish it."),
        subprocess.Popen([*_INSTALL, extra], stderr=subprocess.PIPE, encoding="utf-8") as process,
    ):
        for line in process.stderr or ():
            if line.startswith("  "):  # What uv or pip prints.
                print(line, end="", flush=True)
            elif not line.startswith("The whole log"):
                last = line.strip()
    _tried.add(extra)
    importlib.invalidate_caches()
    print(f"{last} A new try needs a restart of the kernel." if process.returncode else "It is installed.")


def why_broken(module: str, error: str) -> str:
    """What to do about a module that is installed, but whose import fails with this text."""
    if "libomp" in error and sys.platform == "darwin":
        return f"{module} can't load without the OpenMP library, libomp. Run: brew install libomp"
    lines = [line.strip() for line in error.splitlines() if line.strip()] or ["it gives no reason"]
    return f"{module} is installed, but can't load: {lines[-1]}"


def _in_kernel() -> bool:
    from IPython import get_ipython

    return hasattr(get_ipython(), "kernel")
