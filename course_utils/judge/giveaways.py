"""Notices an answer that hands its work to the lesson's checks, or to another lesson's helpers.

Students have those files, so this can't stop them from copying. It stops a call from earning the marks.
"""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType
from typing import Any

from course_utils import lessons
from course_utils.diagnose.frames import is_learners, place
from course_utils.report import Finding


@contextmanager
def watching(answer: Any, lesson_name: str) -> Iterator[list[Finding]]:
    """Gives a list that receives the finding."""
    lesson = lesson_name and lessons.package_name(lesson_name)
    brought: list[Any] = []  # Arguments that come with the answer, and not from the check.
    while isinstance(answer, partial):
        answer, brought = answer.func, [*brought, answer.args, answer.keywords]
    brought += [getattr(answer, name, None) for name in ("__defaults__", "__kwdefaults__")]
    own_code, found, handed = getattr(answer, "__code__", None), list[Finding](), set[CodeType]()

    def trace(frame: FrameType, _event: str, _argument: Any) -> None:
        code = frame.f_code
        if code.co_filename not in lessons.files:
            if code is own_code and not _caller(frame):
                given = (value for name, value in frame.f_locals.items() if name not in code.co_freevars)
                handed.update({*_functions_in(given)} - {*_functions_in(brought)})
        elif not found and code not in handed and _is_barred(frame, lesson):
            caller = _caller(frame)
            if caller or code is own_code or _starts_a_thread(frame, lesson):
                found.append(_finding(frame, caller))

    previous, for_threads = sys.gettrace(), threading.gettrace()
    sys.settrace(trace if lesson else previous)
    threading.settrace(trace if lesson else for_threads)  # type: ignore[arg-type]
    try:
        yield found
    finally:
        sys.settrace(previous)
        threading.settrace(for_threads)  # type: ignore[arg-type]


def _functions_in(arguments: Any) -> Iterator[CodeType]:
    """A function that the check itself hands to the answer is there to be called."""
    for value in arguments:
        inner = (
            value.values()
            if isinstance(value, dict)
            else value
            if isinstance(value, list | tuple)
            else [value]
        )
        yield from (item.__code__ for item in inner if callable(item) and hasattr(item, "__code__"))


def _is_barred(frame: FrameType, lesson: str) -> bool:
    package, _, rest = str(frame.f_globals.get("__name__")).removeprefix(lessons.PREFIX).partition(".")
    # Methods and closures come with the objects that a check hands over, such as a network.
    return (package != lesson or rest.startswith("checks")) and frame.f_code.co_qualname.isidentifier()


def _caller(frame: FrameType) -> FrameType | None:
    """The learner's frame that the call came from, through any library. None if the lesson made it."""
    outer = frame.f_back
    while outer and outer.f_code.co_filename not in lessons.files:
        if outer.f_globals.get("__name__") == "course_utils.judge.answer":
            return None
        if is_learners(outer.f_code.co_filename):
            return outer
        outer = outer.f_back
    return None


def _starts_a_thread(frame: FrameType, lesson: str) -> bool:
    """Whether another lesson's function is all that this thread was started for."""
    outer = [above.f_code for above, _ in traceback.walk_stack(frame)][1:]
    is_foreign = not f"{frame.f_globals.get('__name__')}".startswith(f"{lessons.PREFIX}{lesson}.")
    is_first = not any(code.co_filename in lessons.files or code.co_name == "ask" for code in outer)
    return is_foreign and is_first


def _finding(frame: FrameType, caller: FrameType | None) -> Finding:
    file = lessons.files[frame.f_code.co_filename]
    owner = "the course's own checks" if "/checks" in file else "another lesson's helpers"
    return Finding(
        "given-away",
        f"The answer hands its work to `{frame.f_code.co_name}`, which belongs to {owner} ({file}), so it "
        "earns nothing.",
        place(caller, caller.f_lineno) if caller else "",
        "Write that part yourself. You may use TVM, PyTorch and NumPy, and all that this lesson imports.",
    )
