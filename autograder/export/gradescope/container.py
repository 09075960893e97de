"""Finds the isolation that Gradescope's container allows."""

import stat
from dataclasses import replace
from pathlib import Path

from course_utils.processes import launch, other_user
from course_utils.processes.launch import Support, quick_failure

_BY_USER = Support("", forks=True, by_user=True)
#: What students' code must not open: the secret seed, the results, and the records of their submissions.
_CLOSED = ("source/course", "results", "submission", "submission_metadata.json", "*.zip")


def isolate(root: Path) -> Support:
    """Chooses bubblewrap where it starts, and else other users, to whom it closes the files under `root`."""
    machine = launch.support()
    if not machine.obstacle:
        return machine
    if failure := other_user.obstacle() or quick_failure(_BY_USER, _close(root.resolve())):
        return replace(
            machine, obstacle=f"{machine.obstacle}, and the code can't run as another user ({failure})"
        )
    return _BY_USER


def check_sandbox(root: Path) -> str:
    kind = isolate(root)
    return (
        f"none: {kind.obstacle}" if kind.obstacle else "a user of its own" if kind.by_user else "bubblewrap"
    )


def _close(root: Path) -> list[str]:
    # The grader goes on loading its own code after the student's has run, so they may only read that.
    for path in (root, root / "source"):
        path.chmod(path.stat().st_mode & ~(stat.S_IWGRP | stat.S_IWOTH))
    if not (code := root / "source" / "packages").is_symlink():
        for path in (code, *code.rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)
    closed = [path for pattern in _CLOSED for path in root.glob(pattern)]
    for path in closed:
        path.chmod(0o700 if path.is_dir() else 0o600)
    return list(map(str, closed))
