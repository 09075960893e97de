"""Puts nbgrader's own ways of handing an assignment out behind the guard, buttons included."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nbgrader.converters import GenerateAssignment, NbGraderException
from nbgrader.exchange import ExchangeError, abc

from autograder import kit
from autograder.build import checks, guard, handouts, needed, sync
from autograder.build.release import built_starter, is_as_built, starter_notebook
from autograder.build.stamp import State, read_notebook, state_of
from autograder.course import Course, CourseError
from autograder.store import read_files
from course_utils.grading.release import STARTER

_stock_notebooks = GenerateAssignment.init_notebooks
_stock_destination = GenerateAssignment.init_destination
_stock_assignment = GenerateAssignment.init_assignment


def configure() -> None:
    abc.ExchangeReleaseAssignment.setup_instance = _guarded
    GenerateAssignment.init_notebooks = _init_notebooks
    GenerateAssignment.init_destination = _init_destination
    GenerateAssignment.init_assignment = _init_assignment


def _guarded(exchange: Any, *arguments: Any, **options: Any) -> None:
    """traitlets calls this for each new object, so it reaches an exchange with a `start` of its own too."""
    super(abc.ExchangeReleaseAssignment, exchange).setup_instance(*arguments, **options)
    exchange.start = partial(_release, exchange, exchange.start)


def _release(exchange: Any, stock: Callable[[], Any]) -> Any:
    folders = exchange.coursedir
    course, refusal = Course(folders.root), f"{folders.assignment_id} was not released"
    if not course.lessons():  # One server may hold other courses too.
        return stock()
    source = Path(folders.format_path(folders.release_directory, ".", folders.assignment_id))
    with _failing(exchange, ExchangeError):
        if not (name := _lesson_in(course, source)):
            guard.search(course, read_files(source).items(), refusal)
            return stock()
        solutions = guard.built(course, [name], refusal)
        files = guard.lesson_files(course, name, solutions[name])
        guard.search(course, files.items(), refusal, solutions)
        for line in needed.news(course, [name], with_pages=False):
            exchange.log.warning("%s", line)
        if strays := sorted(f for f in read_files(source).keys() - files.keys() if not _is_litter(f)):
            exchange.log.warning("Left out, as no part of the lesson: %s.", ", ".join(strays))
        # An exchange copies a whole folder, so it is given one that holds nothing else.
        with (
            TemporaryDirectory(prefix="loopcraft-") as clean,
            _changed(folders, release_directory=clean, assignment_id=name),
        ):
            checks.lay_out(files, Path(folders.format_path(clean, ".", name)))
            outcome = stock()
        handouts.release(course, name)
    return outcome


def _lesson_in(course: Course, folder: Path) -> str | None:
    """Names the folder's lesson. Its name won't do: that may end in a slash, or differ in case on macOS."""
    for name in course.lessons():
        for own in (course.assignments / name, course.solutions / name):
            if folder == own or (folder.exists() and own.exists() and folder.samefile(own)):
                return name
    return None


def _is_litter(file: str) -> bool:
    return any(part.startswith(".") or part in kit.LEFT_BY_A_RUN for part in file.split("/"))


def _init_notebooks(converter: Any) -> None:
    """A lesson has one notebook, whatever else lies beside it. This runs before anything is removed."""
    _stock_notebooks(converter)
    course = Course(converter.coursedir.root)
    for folder in converter.assignments:
        if not (name := _lesson_in(course, Path(folder))):
            continue
        converter.assignments[folder] = [os.path.join(folder, course.solution(name).name)]
        refusal, solution = f"{name} was not generated", read_notebook(course.solution(name))
        with _failing(converter, NbGraderException):
            if solution is None or state_of(solution) is State.EDITED:
                raise CourseError(
                    f"{refusal}: {course.solution(name)} is missing or has been edited. "
                    "Run `loopcraft build`."
                )
            starter = "\n".join(cell.source for cell in starter_notebook(solution).cells).encode()
            files = {"The starter": starter} | needed.side_contents(course, name)
            guard.search(course, files.items(), refusal)


def _init_destination(converter: Any, assignment_id: str, student_id: str) -> bool:
    course, folder = Course(converter.coursedir.root), Path(converter._format_dest(assignment_id, student_id))
    is_replaced = converter.force or converter.coursedir.notebook_id != "*"
    if is_replaced and (name := _lesson_in(course, folder)):
        for path in sorted((course.assignments / name).rglob("*")):
            if not is_as_built(course, path):
                copy = course.keep_copy(path).relative_to(course.root)
                converter.log.warning("%s is kept as %s", path.relative_to(course.root), copy)
    return _stock_destination(converter, assignment_id, student_id)


def _init_assignment(converter: Any, assignment_id: str, student_id: str) -> None:
    course = Course(converter.coursedir.root)
    if not (name := _lesson_in(course, Path(converter._format_source(assignment_id, student_id)))):
        return _stock_assignment(converter, assignment_id, student_id)
    with _changed(converter.coursedir, ignore=["*", ".*"]):
        _stock_assignment(converter, assignment_id, student_id)
    starter = built_starter(course, name)
    kept = {STARTER: sync.kept_starter(course, name, starter)} if starter else {}
    folder = Path(converter._format_dest(assignment_id, student_id))
    checks.lay_out(needed.side_contents(course, name) | kept, folder)
    for line in needed.news(course, [name], with_pages=False):
        converter.log.warning("%s", line)


@contextmanager
def _changed(folders: Any, **values: Any) -> Iterator[None]:
    """Sets attributes for a block. nbgrader's `temp_attrs` would leave them changed after a failure."""
    with ExitStack() as stack:
        for key, value in values.items():
            stack.callback(setattr, folders, key, getattr(folders, key))
            setattr(folders, key, value)
        yield


@contextmanager
def _failing(step: Any, kind: type[Exception]) -> Iterator[None]:
    """Raises a `CourseError` as the `kind` that nbgrader expects, and on one line for the formgrader."""
    try:
        yield
    except CourseError as error:
        step.log.error("%s", error.message)
        heading, *lines = error.message.split("\n  ")
        raise kind(" ".join(f"{heading} {'; '.join(lines)}".split())) from None
