"""Brings .venv/ in line with pyproject.toml.

The stamp remembers the user's options, which pyproject.toml was installed, and the extras left for `later`.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from course_utils.installer import InstallError
from course_utils.installer.environment import Environment
from course_utils.installer.project import Project, off_pin, pins
from course_utils.installer.tools import Progress, Tools, fetch_pytorch

LESSON_EXTRAS = ("gpu", "llm", "peers", "tune", "web")


@dataclass(frozen=True)
class Wishes:
    chosen: list[str] | None  #: With --extras. Otherwise the last choice holds, or the lessons' extras.
    needed: list[str]  #: Further extras, for this command.
    torch_index: str | None  #: With --torch-index.
    default_torch_index: str
    #: A student's environment leaves the lessons' extras for later, and byte-compiling to the first import.
    #: An instructor's runs every lesson, and grades in a sandbox that can't save what it compiles.
    for_student: bool


def install(environment: Environment, project: Project, wishes: Wishes) -> None:
    def can_start() -> bool:  # What is being added for later lessons need not hold a command up.
        return bool(environment.stamp().get("later")) and _Plan(environment, project, wishes).is_done()

    _alone(environment, lambda: _Plan(environment, project, wishes).carry_out(), can_start)


def add_later(environment: Environment, names: Sequence[str]) -> None:
    """Installs these of the extras that were left for later, or with no names all of them."""

    def add() -> None:
        stamp = environment.stamp()
        later = stamp.get("later", [])
        if not (extras := [name for name in later if name in names or not names]):
            return
        project = Project(Path(stamp["root"]))
        if project.digest != stamp["project"]:  # New pins must not be installed under a running kernel.
            raise InstallError("The pins have changed. Stop JupyterLab, and run `python run.py lab` again.")
        progress = Progress(environment.log)
        progress.say(f"Installing the extras: {', '.join(extras)}")
        tools = Tools(environment, project.root, progress, compile=False)
        # The main pins are named again so that none of them moves. Offline, a cell should not wait long.
        tools.install(project.requirements(extras), {"retries": "1", "timeout": "15"})
        environment.write_stamp(stamp | {"later": [name for name in later if name not in extras]})

    _alone(environment, add, lambda: False)


def add_later_in_background(environment: Environment) -> None:
    """Installs the extras while the student reads. If that fails, the lesson that needs one tries again."""
    if later := environment.stamp().get("later"):
        print(f"The later lessons' extras ({', '.join(later)}) install in the background.", file=sys.stderr)
        quiet = subprocess.DEVNULL
        command = [environment.python, "-Pm", "course_utils.installer"]
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)


def _alone(environment: Environment, work: Callable[[], None], can_skip: Callable[[], bool]) -> None:
    waiting = False
    while True:
        with environment.locked() as is_ours:
            if is_ours:
                environment.mend()
                return work()
        if can_skip():
            return
        if not waiting:
            print("Waiting for another install to finish.", file=sys.stderr, flush=True)
        waiting = True


class _Plan:
    def __init__(self, environment: Environment, project: Project, wishes: Wishes) -> None:
        self._environment, self._project, self._wishes = environment, project, wishes
        self._old = old = environment.stamp()
        chosen = wishes.chosen
        if chosen is None:
            # The first release wrote its default down as if it had been chosen.
            chosen = old.get("chosen", None if old.get("extras") == ["peers", "tune"] else old.get("extras"))
        self._stamp: dict[str, Any] = {
            "root": str(project.root),
            "project": project.digest,
            "chosen": chosen,
            "torch_index": wishes.torch_index or old.get("torch_index"),
        }
        asked = {*(LESSON_EXTRAS if chosen is None else chosen), *wishes.needed}
        self._extras = sorted(asked & project.extras.keys())
        self._can_wait = wishes.for_student and chosen is None

    def is_done(self) -> bool:
        now = [name for name in self._extras if not (self._can_wait and name in self._old.get("later", []))]
        return (
            self._stamp.items() <= self._old.items()
            and not self._off_pin([self._project.itself, *self._project.requirements(now)])
            and self._environment.starts("-S", "-c", "")
        )

    def carry_out(self) -> None:
        if self.is_done():
            return
        environment, project, wishes = self._environment, self._project, self._wishes
        progress = Progress(environment.log)
        # An environment holds its own path, so one that has moved with the folder must be made again.
        moved = self._old.get("root", str(project.root)) != str(project.root)
        if moved or not environment.starts("-Pm", "pip", "--version"):
            progress.say(f"[1/3] Making {environment.folder}")
            environment.make()
            environment.write_stamp(self._stamp | {"project": None})  # A second try gets the same options.
        else:
            progress.say(f"[1/3] Bringing {environment.folder} up to date")
        # With that variable set, what is not compiled now would be compiled at every import.
        compile = not wishes.for_student or bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
        tools = Tools(environment, project.root, progress, compile)
        tools.fetch_uv()

        progress.say("[2/3] Finding PyTorch")
        if "torch" in self._off_pin(project.requirements()):
            version = pins(project.requirements())["torch"]
            fetch_pytorch(tools, progress, version, self._stamp["torch_index"], wishes.default_torch_index)

        progress.say("[3/3] Installing the pinned packages")
        later = [name for name in self._extras if self._can_wait and self._off_pin(project.extras[name])]
        now = ",".join(name for name in self._extras if name not in later)
        tools.install(["--editable", f".[{now}]" if now else "."])
        environment.write_stamp(self._stamp | {"later": later})
        progress.say(f"Ready, after {progress.elapsed()}.")

    def _off_pin(self, requirements: list[str]) -> list[str]:
        return off_pin(requirements, self._environment.site())
