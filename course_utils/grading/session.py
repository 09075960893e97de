"""Stands in for the kernel: runs a notebook's statements on request, then lets the judge call its answers.

The student's code can change all of this, so nothing that it reports is trusted.
"""

import ast
import builtins
import ctypes
import io
import os
import random
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np
import torch
import tvm

from course_utils import exercises, lessons, web
from course_utils.diagnose.errors import explain
from course_utils.grading.reach import Reach
from course_utils.grading.shell import Shell, nothing
from course_utils.grading.tripwire import Tripwire
from course_utils.judge.answer import LocalAnswer
from course_utils.judge.messages import Call, to_tvm
from course_utils.processes import wire
from course_utils.report import Finding, Report, Status
from course_utils.settings import Settings

MOST_OUTPUT = 5_000
_NO_HUGE_PAGES = 41  # PR_SET_THP_DISABLE

#: How each exercise's check went in the notebook: its status, its mark and its points.
Checks = dict[str, tuple[Status, float, float]]


class _Output(io.TextIOBase):
    """Keeps the start of what is written."""

    text = ""

    def write(self, text: str) -> int:
        self.text += text[: max(0, MOST_OUTPUT + 1 - len(self.text))]
        return len(text)


def _no_keyboard(*_arguments: Any) -> str:
    raise EOFError("nobody can type an answer during grading")


class Session:
    def __init__(self, settings_json: str, shelf: str, first: str) -> None:
        self._settings = Settings.model_validate_json(settings_json)
        self._first = first
        self._lessons = list(Path(shelf).iterdir())
        lessons.choose(*self._lessons)
        if first:
            exercises.assignment(first, self._settings)
        self._main = ModuleType("__main__")
        self._cells: dict[str, list[ast.stmt]] = {}
        self._shell = Shell(vars(self._main))
        self._checks: Checks = {}
        self._output = _Output()
        # The judge does the checking, and nobody is looking at the pictures.
        package = sys.modules["course_utils"]
        told = {"assess": self._assess, "check": self._check, "solved": self._solved}
        for name in package.__all__:
            setattr(package, name, told.get(name, nothing))
        vars(web).update(pad=nothing, race=nothing, ship=nothing)  # These compile before they draw.

    def _assess(self, exercise_id: str, answer: Any = None) -> Report:
        return Report(exercise_id, *self._checks.get(exercise_id, ("unanswered", 0, 0)))

    def _check(self, exercise_id: str, answer: Any = None) -> float:
        return self._assess(exercise_id).score

    def _solved(self, exercise_id: str) -> bool:
        return self._assess(exercise_id).passed

    def serve(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        sys.modules["__main__"] = self._main
        sys.stdout = sys.stderr = self._output
        sys.path.insert(0, "")  # As in a kernel, it follows `%cd`.
        sys.dont_write_bytecode = True  # A helper may be written twice within a second.
        vars(builtins).update(input=_no_keyboard, display=nothing, get_ipython=lambda: self._shell)
        # An answer that draws random numbers gets the same mark every time.
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        self._writer = writer
        wire.serve(reader, writer, self._handle)

    def _handle(self, request: Any) -> Any:
        if isinstance(request, tuple):
            return getattr(self, request[0])(*request[1:])
        return self._answer.ask(request)

    def write(self, files: dict[str, str], data: dict[str, np.ndarray] | None = None) -> None:
        """Writes the student's files, whose paths start at the notebook's folder and may lead upwards."""
        contents = {name: text.encode() for name, text in files.items()}
        contents |= {name: array.tobytes() for name, array in (data or {}).items()}
        for _ in range(max((name.split("/").count("..") for name in contents), default=0)):
            os.mkdir("notebook")
            os.chdir("notebook")
        sys.path.insert(1, os.getcwd())
        for name, content in contents.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)
        # Code may have added one of these folders by its path on the student's own machine.
        sys.path += sorted({str(Path(name).parent.resolve()) for name in files if "/" in name})

    def guard(self, allowed: list[str]) -> None:
        """From now on, a reach into the judge is the last thing that this process does."""

        def trip(reach: Reach) -> None:
            try:
                wire.send(self._writer, reach)
            finally:
                os._exit(1)

        Tripwire(allowed, self._lessons, trip)

    def stage(self, call: Call) -> None:
        """Prepares a call for `repeat`."""
        self._staged = partial(tvm.get_global_func(call.name), *map(to_tvm, call.args))

    def repeat(self) -> None:
        """Makes that call so that all the memory it takes is new pages, which can be counted from outside."""
        if sys.platform == "linux":
            library = ctypes.CDLL(None)
            library.prctl(_NO_HUGE_PAGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
            library.malloc_trim(0)
        with suppress(Exception):  # The call whose result counts has been made.
            self._staged()

    def read(self, cell: str, source: str) -> None:
        self._cells[cell] = self._shell.read(cell, source)

    def run(
        self, cell: str, index: int, checks: Checks | None = None, wanted: list[str] | None = None
    ) -> tuple[str, Finding | None]:
        """Run one statement, or only the parts that make the `wanted` names.

        Gives what it printed, and its error if any.
        """
        self._output.text, problem = "", None
        self._checks, self._shell.wanted = checks or {}, wanted
        try:
            self._shell.execute(cell, [self._cells[cell][index]], vars(self._main))
        except BaseException as error:
            problem = explain(error)
            traceback.clear_frames(error.__traceback__)  # Frees a BlockBuilder that was left open.
        return self._output.text, problem

    def choose(
        self, exercise_id: str, name: str = "", names: Sequence[str] = (), checks: Checks | None = None
    ) -> list[str]:
        """Make this function the one that the judge's requests go to.

        Gives those of `names` that are not defined.
        """
        exercise = exercises.find(exercise_id, self._settings, self._first)
        self._checks, self._shell.wanted = checks or {}, None
        answer = vars(self._main).get(name or exercise.answer)
        self._answer = LocalAnswer(answer, exercise, self._settings.grading.answer_seconds)
        return [name for name in names if name not in vars(self._main) and name not in vars(builtins)]
