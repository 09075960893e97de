"""Students' code runs in a sandbox, or not at all, unless the instructor has opted out."""

import shutil
import sys
from pathlib import Path

from autograder.course import SETTINGS_FILE, Course, CourseError

_SETTING = f"set `require_sandbox = false` under [grading] in {SETTINGS_FILE}"
OPT_OUT = (
    "Without a sandbox, a notebook can read the solutions and change any mark or file of yours. To accept "
    f"that, run `loopcraft grade` with --no-sandbox, or {_SETTING}."
)
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = """AppArmor restricts user namespaces here, as on Ubuntu 24.04. Allow them for bwrap:
  sudo apt install apparmor-profiles
  sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""


def require_sandbox(course: Course) -> None:
    """Call this before any student's code runs on this machine."""
    from course_utils.processes import launch  # `doctor` needs this module where psutil or NumPy is missing.

    if course.settings.grading.require_sandbox and (obstacle := launch.support().obstacle):
        raise CourseError(
            f"Nothing was run. Grading requires a sandbox, and there is none: {obstacle}.\n"
            f"{remedy()}\n{OPT_OUT}"
        )


def require_opt_out(course: Course, assignment: str) -> None:
    """Call this before nbgrader's own grader runs a student's notebook."""
    if course.settings.grading.require_sandbox:
        raise CourseError(
            f"{assignment} was not graded. It is an ordinary nbgrader assignment, and nbgrader's own grader "
            "has no sandbox, so a notebook could read this course's solutions and change any mark. Grade it "
            f"in a course folder and an account of its own. Or, to accept the risk, {_SETTING}: Loopcraft's "
            "lessons still get the sandbox wherever there is one."
        )


def waive(course: Course) -> None:
    """Opts out for as long as this object lives. A sandbox that the machine has is still used."""
    grading = course.settings.grading.model_copy(update={"require_sandbox": False})
    course.settings = course.settings.model_copy(update={"grading": grading})


def remedy() -> str:
    """How this machine can get a sandbox."""
    if sys.platform != "linux":
        return "Grade on Linux, or in a Linux container or WSL."
    if not shutil.which("bwrap"):
        return "Run: sudo apt install bubblewrap (or dnf; or conda install -c conda-forge bubblewrap)"
    if apparmor_restricts():
        return _APPARMOR_REMEDY
    return "It needs user namespaces: ask the administrator to allow them for bwrap, or in this container."


def apparmor_restricts() -> bool:
    return _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1"
