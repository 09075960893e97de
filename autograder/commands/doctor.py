"""`loopcraft doctor`: the students' checks, and then the sandbox, which only grading needs."""

import shutil
import sys
from collections.abc import Iterator

import click

from autograder.grading import isolation
from course_utils.launcher.doctor import Checkup, examine, report


@click.command()
def command() -> None:
    """Check versions, LLVM, the CPU and the sandbox, and say how to mend what is off."""
    report(_examine())


def _examine() -> Iterator[Checkup]:
    yield from examine()
    yield check_sandbox()


def check_sandbox() -> Checkup:
    if sys.platform == "linux" and not shutil.which("bwrap"):
        return _none("bubblewrap is not installed")
    try:  # The lines above may have just found a package missing.
        from course_utils.processes import launch
    except ImportError as error:
        return Checkup("FAIL", "sandbox", f"can't be tried: {error}", "Mend the lines above.")
    support = launch.support()
    if support.obstacle:
        return _none(support.obstacle)
    if failure := launch.full_failure():
        remedy = "Mend any line above. Python's packages must load without your environment variables."
        return Checkup("FAIL", "sandbox", f"starts, but grading can't run in it: {failure}", remedy)
    if not support.forks:
        found = "starts, but is the slower kind: without nested namespaces, each exercise takes seconds more"
        remedy = (
            "For the faster kind, give bwrap an unconfined AppArmor profile: see docs/sandbox.md."
            if isolation.apparmor_restricts()
            else "For the faster kind, ask the administrator to allow user namespaces within bwrap's."
        )
        return Checkup("note", "sandbox", found, remedy)
    return Checkup("ok", "sandbox", f"starts, with {shutil.which('bwrap')}, and loads TVM")


def _none(obstacle: str) -> Checkup:
    found = f"none, so students' work is not graded here unless you opt out: {obstacle}"
    return Checkup("note", "sandbox", found, isolation.remedy())
