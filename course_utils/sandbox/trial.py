"""Tries the sandbox through the class that grading uses, so that no trial passes where jobs would fail."""

from collections.abc import Sequence
from contextlib import closing

from course_utils.judge.process import Ended, Limits
from course_utils.sandbox.bubblewrap import Support, packages
from course_utils.sandbox.launch import NotStarted, Sandbox
from course_utils.settings import Settings

_FAILURES = (OSError, RuntimeError, Ended)


def quick_failure(kind: Support, hidden: Sequence[str] = ()) -> str:
    """Why a notebook's process can't be started, measured and ended, or "". TVM is found, but not loaded."""
    try:
        with (
            closing(Sandbox(Settings(), list(packages()), hidden, trying=kind)) as sandbox,
            closing(sandbox.notebook()) as process,
        ):
            if (said := process.reader.readline().decode()) != "\n":
                return said.strip() or "its process ended at once"
            return "" if process.usage()[1] else "its processes can't be measured"
    except _FAILURES as error:
        return _cause(error)


def full_failure() -> str:
    """The same for both kinds of process just as a job gets them, which takes some seconds."""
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
    said = error.said if isinstance(error, NotStarted) else ""
    return (said or str(error)).splitlines()[-1]
