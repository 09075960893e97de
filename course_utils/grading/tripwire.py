"""Notices, while a notebook runs, the reaches into the judge that the text of its cells does not show.

Those are in helper files, in text that is given to `exec`, and behind names that are put together.
"""

import ast
import builtins
import importlib
import linecache
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial, wraps
from itertools import islice
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from course_utils.diagnose.frames import is_learners
from course_utils.grading.reach import PRIVATE, Reach, Reader, is_allowed
from course_utils.judge import watch

_EVENTS = {"sys._current_frames", "gc.get_objects", "gc.get_referrers", "gc.get_referents"}
_TELLING = 200  #: A file of fewer characters may be the same as one of the checks' by chance.


class Tripwire:
    """Calls `trip` on a reach, for good. `allowed` is as for `Reader`, and `lessons` are folders."""

    def __init__(self, allowed: Collection[str], lessons: Iterable[Path], trip: Callable[[Reach], None]):
        self._allowed, self._trip, self._top = allowed, trip, os.getcwd()
        #: For the text of each of the lessons' own files, whether it is part of the checks.
        self._is_check = {
            _plain(path.read_bytes()): path.relative_to(folder).parts[0] in ("checks", "checks.py")
            for folder in lessons
            for path in folder.rglob("*.py")
        }
        builtins.__import__ = self._watched(builtins.__import__)
        importlib.import_module = self._watched(importlib.import_module)
        # Not by their audit events: Python raises one itself when a tracer fails, as in an endless recursion.
        for name in ("settrace", "setprofile"):
            setattr(sys, name, partial(self._set_tracer, name, getattr(sys, name)))
        sys.addaudithook(self._hear)
        # However a class or a module was come by: the judge keeps its own class, and the modules tell.
        watch.Allocations = type("Allocations", (watch.Allocations,), {"__module__": watch.__name__})  # type: ignore[misc,assignment]
        telling = self._telling_module()
        for name, module in list(sys.modules.items()):
            if PRIVATE.match(name) and type(module) is ModuleType:
                module.__class__ = telling

    def _telling_module(self) -> type[ModuleType]:
        def watched(action: Callable[..., Any]) -> Callable[..., Any]:
            def act(module: ModuleType, name: str, *value: Any) -> Any:
                if (name == "__dict__" or not name.startswith("__")) and self._is_called_by_student():
                    self._found(f"{'a change to ' if value else ''}{module.__name__}.{name}")
                return action(module, name, *value)

            return act

        actions = {name: watched(getattr(ModuleType, name)) for name in ("__getattribute__", "__setattr__")}
        return type("module", (ModuleType,), actions)

    def _is_students(self, file: str) -> bool:
        """Goes by where the file lies, so that a library in an odd place is never taken for theirs."""
        is_near = file.startswith(("<cell ", "<string>", self._top, "/tmp/")) or ".ipy" in file
        return is_learners(file) and (is_near or not (os.path.isabs(file) or file.startswith("<")))

    def _watched(self, load: Callable[..., Any]) -> Any:
        @wraps(load)
        def watched(name: str, *more: Any, **options: Any) -> Any:
            parts = more[2] if more[2:] else options.get("fromlist")
            module = load(name, *more, **options)
            start = getattr(module, "__name__", name) if parts or str(name).startswith(".") else name
            if str(start).startswith("course_utils"):
                for whole in [f"{start}.{part}" for part in parts] if parts else [start]:
                    if PRIVATE.match(whole) and self._is_asked_by_student():
                        self._found(whole)
            return module

        return watched

    def _set_tracer(self, name: str, set_it: Callable[[Any], None], tracer: Any) -> None:
        if self._is_called_by_student():
            self._found(f"sys.{name}")
        set_it(tracer)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "compile":
            self._read(arguments[0], arguments[1] or "<ast>")
        elif event in _EVENTS and self._is_called_by_student():
            self._found(event)

    def _read(self, source: Any, file: str) -> None:
        is_file = self._is_students(file) and not file.startswith(("<cell ", "<string>"))
        is_text = isinstance(source, bytes) and len(source) > _TELLING
        if is_text and (plain := _plain(source)) in self._is_check:
            if self._is_check[plain] and (is_file or self._is_asked_by_student()):
                self._found("a copy of the checks")
            return  # The lesson's helpers lie beside the notebook, and may be imported from there.
        if not is_file and not self._is_called_by_student():
            return
        try:
            found = Reader(self._allowed).reaches(
                source if isinstance(source, ast.AST) else ast.parse(source)
            )
        except (SyntaxError, ValueError, TypeError, RecursionError):
            return  # Python says what is wrong with it.
        if found and is_file and isinstance(source, bytes):
            text = b"".join(source.splitlines()[found[0].line - 1 :][:1]).decode(errors="replace")
            self._trip(replace(found[0], file=file.removeprefix(self._top + os.sep), text=text))
        elif found:
            self._found(found[0].name)

    def _is_called_by_student(self) -> bool:
        return any(self._is_students(frame.f_code.co_filename) for frame in islice(_frames(), 1))

    def _is_asked_by_student(self) -> bool:
        """Whether the student's code led here, through any library but not through the course's own code."""
        for frame in _frames():
            if self._is_students(frame.f_code.co_filename):
                return True
            if str(frame.f_globals.get("__name__")).startswith("course_utils"):
                break
        return False

    def _found(self, name: str) -> None:
        if is_allowed(name, self._allowed):
            return
        places = ((frame.f_code.co_filename, frame.f_lineno) for frame in _frames())
        own = (place for place in places if self._is_students(place[0]) and linecache.getline(*place))
        file, line = next(own, ("", 0))
        self._trip(Reach(name, line, file.removeprefix(self._top + os.sep), linecache.getline(file, line)))


def _frames() -> Iterator[FrameType]:
    """The stack's frames from the innermost outwards, without this module's own."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _plain(source: bytes) -> bytes:
    return b"".join(source.split())
