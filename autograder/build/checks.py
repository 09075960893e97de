"""A lesson's checks: where they are, what lesson.md says of each exercise, and whether the two agree."""

import ast
import io
import itertools
import json
import linecache
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autograder import kit
from autograder.build.lesson import STATEMENT, LessonCell, read_lesson
from autograder.build.needed import side_files
from autograder.course import Course, CourseError, suggest
from course_utils import lessons
from course_utils.settings import Settings

#: As lesson.md has it, this call would load the lesson with its default settings.
_START = re.compile(r"""^(start\(["'][^"']+["'])\)""", re.MULTILINE)
_HINT = re.compile(r"\n\nHint: +((?:.|\n(?!\s*\n))+)")


def has_own(course: Course, name: str) -> bool:
    return lessons.has_part(course.solutions / name, "checks")


def folder_of(course: Course, name: str) -> Path | None:
    """Gives the folder of the lesson's checks. A lesson with none of its own borrows them from the kit."""
    if has_own(course, name):
        return course.solutions / name
    return kit.first_checks(course, name) or lessons.stock().get(name)


def are_edited(course: Course, name: str) -> bool:
    """Says whether the lesson's Python has changed since the last build."""
    folder = course.solutions / name
    with suppress(LookupError):
        return has_own(course, name) and lessons.manifest(folder).get("checks") != lessons.digest(folder)
    return True


def files(course: Course, name: str) -> dict[str, bytes]:
    """Reads what the judge needs of a lesson, by path within its folder. There is no solution among it."""
    if not (folder := folder_of(course, name)):
        return {}
    paths = {*lessons.sources(folder), folder / lessons.MANIFEST}
    paths |= {folder / file for file in side_files(course, name)} if has_own(course, name) else set()
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(paths) if path.is_file()
    }


def fresh_files(course: Course, name: str) -> dict[str, bytes]:
    """Gives `files` with the titles, points and hints that lesson.md has now, whether it is built or not."""
    fresh = {lessons.MANIFEST: fresh_manifest(course, name)} if has_own(course, name) else {}
    return files(course, name) | fresh


def lay_out(contents: Mapping[str, bytes], folder: Path) -> None:
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def without_hints(cells: list[LessonCell]) -> list[LessonCell]:
    return [
        replace(c, source=_HINT.sub("", c.source)) if STATEMENT.search(c.source) and not c.is_code else c
        for c in cells
    ]


def manifest(course: Course, name: str, cells: list[LessonCell]) -> dict[str, Any]:
    """Collects each exercise's title, points, function and hints from the lesson's own text."""
    exercises, statements = [], {}
    for cell in cells:
        if not cell.is_code and (heading := STATEMENT.search(cell.source)):
            statements[cell.options.needs[0]] = heading[0].removeprefix("### Exercise:").strip(), cell
        if not (key := cell.options.answer):
            continue
        if not key.isidentifier() or key[0] == "_":
            raise cell.error(
                f"the id {key!r} must be a Python name that starts with a letter: the checks use it"
            )
        if key not in statements:
            raise cell.error(
                f'{key!r} has no statement above it. Open one with `+++ {{"needs": "{key}"}}`, and head it '
                "`### Exercise: Title`"
            )
        if not (points := cell.options.points):
            raise cell.error(f"give {key!r} its points, on a line `:points: N` under `:answer:`")
        title, statement = statements[key]
        hints = [" ".join(hint.split()) for hint in _HINT.findall(statement.source)]
        points = int(points) if points == int(points) else points
        exercises.append(
            {"id": key, "title": title, "points": points, "answer": _function(cell), "hints": hints}
        )
    title = cells[0].source.splitlines()[0].removeprefix("# ").strip()
    folder = course.solutions / name
    found = {"name": name, "title": title, "checks": lessons.digest(folder), "exercises": exercises}
    # Checks that an earlier kit built judge as they did then, until their author next edits them.
    with suppress(LookupError):
        if "format" not in lessons.manifest(folder) and not are_edited(course, name):
            return found
    return found | {"format": 3}


def _function(cell: LessonCell) -> str:
    """Names the answer's function: the one in the options, or with the exercise's id, or else the last."""
    try:
        defined = [node.name for node in ast.parse(cell.source).body if isinstance(node, ast.FunctionDef)]
    except SyntaxError as error:
        raise cell.error(f"the cell is not Python: {error.msg}, in its line {error.lineno}") from None
    key = str(cell.options.answer)
    return cell.options.function or (key if key in defined or not defined else defined[-1])


def fresh_manifest(course: Course, name: str) -> bytes:
    found = manifest(course, name, read_lesson(course.lesson(name), course.settings))
    return (json.dumps(found, indent=1, ensure_ascii=False) + "\n").encode()


@contextmanager
def in_use(course: Course, name: str) -> Iterator[Path | None]:
    """Makes the judge in this process use the lesson's checks as they now are, built or not."""
    if not has_own(course, name):
        with lessons.using(*filter(None, [folder_of(course, name)])):
            yield None
        return
    with TemporaryDirectory(prefix="loopcraft-") as scratch:
        lay_out(fresh_files(course, name), Path(scratch, name))
        with lessons.using(Path(scratch, name)):
            yield Path(scratch, name)


def is_tried(course: Course, name: str) -> bool:
    """Says whether the last build, or the kit's own, tried these very checks for these exercises."""

    def gist(found: Mapping[str, Any]) -> object:
        return found.get("checks"), [(entry["id"], entry["answer"]) for entry in found.get("exercises", ())]

    fresh = gist(json.loads(fresh_manifest(course, name)))
    for folder in filter(None, (course.solutions / name, lessons.stock().get(name))):
        with suppress(LookupError):
            if gist(lessons.manifest(folder)) == fresh:
                return True
    return False


def try_out(course: Course, name: str) -> list[str]:
    """Judges each solution once, so that an author's mistake stops the build and not a student.

    Gives a warning for each solution that loses marks.
    """
    from course_utils import exercises
    from course_utils.judge.answer import LocalAnswer
    from course_utils.judge.verdict import cases_of, judge

    cells = read_lesson(course.lesson(name), course.settings)
    asked = {cell.options.answer: cell for cell in cells if cell.options.answer}
    settings, warnings = course.settings.model_copy(update={"omit": ()}), []
    with in_use(course, name) as folder, blaming(course.solutions / name):
        assert folder
        declared = exercises.declared_in(name, folder, settings)
        for key in sorted(asked.keys() - declared.keys()):
            raise asked[key].error(
                f"the checks have no exercise {key!r}. Add one with that name to the lesson's checks.py."
                f"{suggest(key, declared.keys() - asked.keys())}"
            )
        for key in sorted(declared.keys() - asked.keys()):
            raise CourseError(f"{declared[key].place}: lesson.md has no cell with `:answer: {key}`.")
        found = exercises.assignment(name, settings).exercises
        for exercise in found:
            for fault in exercise.mistakes_faults(cases_of(exercise, 0)[0]):
                raise CourseError(f"The checks of {exercise.id!r} have a fault. {fault}")
        solutions = answers(cells, {e.id: e.answer for e in found}, settings)
        for exercise, answer in zip(found, solutions, strict=True):
            report = judge(exercise, LocalAnswer(answer, exercise))
            crashes = [f.message for f in report.findings if report.status == "error"]
            faults = [*report.faults, *crashes]
            if faults:
                raise CourseError(
                    f"The check of {exercise.id!r} fails on the lesson's own solution. {faults[0]}"
                )
            if not report.passed:
                cause = "".join(f" {finding.message}" for finding in report.findings[:1])
                warnings.append(f"Warning: the solution of {report.headline}.{cause}")
    return warnings


@contextmanager
def blaming(folder: Path) -> Iterator[None]:
    """Turns an error in a lesson's Python into a sentence with the file and the line."""
    from course_utils.judge.exercise import LessonError

    try:
        yield
    except CourseError:
        raise
    except LessonError as error:
        raise CourseError(str(error)) from None
    except Exception as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        own = [f"{lessons.files[file]}, line {line}" for file, line in places if file in lessons.files]
        cause = error.msg if isinstance(error, SyntaxError) else str(error).strip().partition("\n")[0]
        raise CourseError(f"{own[-1] if own else folder}: {type(error).__name__}: {cause}") from None


_numbers = itertools.count()


def run_cell(source: str, namespace: dict[str, Any]) -> None:
    # TVMScript and the findings read a function's source, as they can in a notebook.
    name = f"cell-{next(_numbers)}.py"
    linecache.cache[name] = (len(source), None, (source + "\n").splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)


def answers(cells: list[LessonCell], functions: Mapping[str, str], settings: Settings) -> Iterator[Any]:
    """Yields each solution as it stands at its own cell. `functions` gives its name, by exercise."""
    namespace: dict[str, Any] = {"__name__": "__main__", "_settings": settings.model_extra}
    for cell in cells:
        if cell.options.answer or "setup" in cell.options.tags:
            try:
                with redirect_stdout(io.StringIO()):
                    run_cell(_START.sub(r"\1, _settings)", cell.source), namespace)
            except Exception as error:
                raise cell.error(
                    f"this cell fails with {type(error).__name__}: {error}. An answer may rely only on the "
                    "setup cells and the answers above it"
                ) from None
        if cell.options.answer:
            yield namespace.get(functions[cell.options.answer])
