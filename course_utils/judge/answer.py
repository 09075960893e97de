"""The answer's side: calls the learner's function and their registered functions, wherever those live."""

import ctypes
import re
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from course_utils.diagnose import slips
from course_utils.diagnose.errors import explain
from course_utils.diagnose.externs import wrong_signature
from course_utils.diagnose.frames import Raised
from course_utils.diagnose.unanswered import blank_helpers, has_placeholder, is_blank, placeholder
from course_utils.judge import calling, giveaways
from course_utils.judge.attempt import Wrong
from course_utils.judge.exercise import Exercise
from course_utils.judge.forms import WrongResult
from course_utils.judge.messages import Artefact, Build, Call, Called, Failure, to_plain, to_tvm
from course_utils.judge.watch import Allocations, Watch, traced_call
from course_utils.processes import wire
from course_utils.processes.process import Ended
from course_utils.report import Finding


class LocalAnswer:
    """An answer in this process. Python code that runs for over `seconds` of CPU time is interrupted."""

    def __init__(self, answer: Any, exercise: Exercise, seconds: float = 20) -> None:
        self._answer, self._exercise, self._seconds = answer, exercise, seconds

    def ask(self, request: Build | Call) -> Artefact | Called | Failure:
        # A copy, so that an answer that changes its arguments does not change the next check's.
        request = wire.copy(request)
        if isinstance(request, Call):
            return self._call(request)
        with giveaways.watching(self._answer, self._exercise.lesson) as found:
            reply = self._build(request)
        return Failure(tuple(found)) if found else reply

    def _build(self, request: Build) -> Artefact | Failure:
        if is_blank(self._answer):
            return Failure((), unanswered=True)
        if not callable(self._answer):
            message = f"The answer should be a function, and this is a `{type(self._answer).__name__}`."
            return Failure((Finding("not-a-function", message, advice="Pass its name, without calling it."),))
        watch = Watch()
        try:
            with (
                watch.active(),
                slips.watching() as doubts,
                calling.watching(self._answer, self._exercise) as (answer, changed),
                calling.collecting_notes() as notes,
                _time_limit(self._seconds),
                calling.explained(*self._exercise.errors),
            ):
                artefact = self._exercise.form.produce(answer, request)
            seen = replace(
                artefact,
                lines=artefact.lines | watch.lines,
                doubts=tuple(doubts),
                changed=changed,
                notes=notes,
            )
            return wire.copy(replace(seen, has_placeholder=has_placeholder(self._answer)))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            findings = [self._explain(error)]
            if blank := blank_helpers(self._answer):
                names = ", ".join(f"`{name}`" for name in blank)
                findings.insert(
                    0, Finding("uses-unanswered", f"This uses {names}, which you have not written yet.")
                )
            graph = None
            with suppress(Exception):  # Half-built IR may not be readable. The error is still explained.
                graph = watch.unfinished_graph(Raised(error))
            # Frees a failed BlockBuilder now, while the warning that it prints is still being captured.
            traceback.clear_frames(error.__traceback__)
            if has_placeholder(self._answer):
                return Failure((placeholder(findings),), unanswered=True)
            return Failure(tuple(findings), graph=graph, lines=watch.lines)

    def _call(self, request: Call) -> Called | Failure:
        args = list(map(to_tvm, request.args))
        allocations = Allocations(args)
        try:
            function = tvm.get_global_func(request.name)
            with _time_limit(self._seconds), allocations.counting(), traced_call() as entered:
                result = function(*args)
            returned = to_plain(result) if isinstance(result, tvm_ffi.Tensor) else None
            if returned is None and hasattr(result, "__dlpack__"):
                returned = np.from_dlpack(result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            shapes = [getattr(arg, "shape", "(a scalar)") for arg in request.args]
            if (
                re.search(r"\(\) (takes|missing) .*positional argument", str(error))
                and not Raised(error).where
            ):
                return Failure((wrong_signature(request.name, str(error), shapes),))
            finding = self._explain(error)
            context = (
                f"When that happened, {request.subject} had been given tensors of shapes "
                f"{', '.join(map(str, shapes))}."
            )
            return Failure((finding, Finding("extern-raised", context)), has_placeholder(self._answer))
        return Called(tuple(map(to_plain, args)), returned, allocations.bytes, "".join(entered))

    def _explain(self, error: BaseException) -> Finding:
        if isinstance(error, Wrong):  # From the lesson's own `call`, which has seen the cause.
            raised, found = Raised(error.__cause__ or error), error.findings[0]
            detail = raised.full_text if error.__cause__ else ""
            return replace(found, where=found.where or raised.where, detail=detail)
        if isinstance(error, WrongResult):
            return Finding("wrong-result", str(error), advice="Check what each `return` hands back.")
        if isinstance(error, wire.BadMessage):
            return Finding("wrong-result", f"Your function's result can't be checked: {error}.")
        if isinstance(error, _TooLong):
            ended = Ended("timeout", f"was still running after {self._seconds:g} seconds, and was stopped")
            return replace(ended.finding("Your code"), where=Raised(error).where)
        return explain(error)


class _TooLong(BaseException):
    pass


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Raises `_TooLong` in this thread. Signals would do it only on POSIX, and only in the main thread."""
    thread, done, started = threading.get_ident(), threading.Event(), time.process_time()

    def wait() -> None:
        while not done.wait(0.25):
            if time.process_time() - started > seconds:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_TooLong))
                return

    watchdog = threading.Thread(target=wait, daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        done.set()
        watchdog.join()
