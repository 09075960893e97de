"""Runs the whole cycle on a small made-up class, in a course folder of its own.

The class's answers are derived from the solutions, so they follow the lessons.
"""

import ast
import copy
import fnmatch
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from autograder import kit
from autograder.build import sync
from autograder.course import Course, CourseError
from autograder.export import writing
from autograder.site.publish import publish
from course_utils.grading import regions
from course_utils.processes.launch import support

# Slips that learners make. A wrong answer gets the first that fits its solution.
_SLIPS = (
    (r"^(\s*)(\S+)\.copy_\(", r"\1_result = ("),
    (r", out=[^,()]+(\([^()]*\))?", ""),
    (r"\.vectorize\(", ".unroll("),
    (r'"max"', '"avg"'),
    (r"\bte\.max\(", "te.min("),
    (r" \+ ", " - "),
    (r"^(\s*)sch\.\w+\(.*\)$", r"\1pass"),
)

MARKER = ".loopcraft-demo"
GRADED = "0[123]-*"
COMPARED = "01-emit-te"
#: The lessons that are run for the site: the short unit, which needs no download and no search.
RUN = ("00-tensor-programs", "01-emit-te", "02-extern", "03-schedule")
_SETTINGS = "\n[grading]\njobs = 1  # For so small a class, a second worker only costs time.\n"
_NO_SANDBOX = "require_sandbox = false  # There is none here, and the class is made up.\n"
_RESULTS = ("assignments", "submitted", "autograded", "feedback", "gradebook.db", "grades.csv")


@dataclass(frozen=True)
class Student:
    id: str
    habit: str
    #: From a solution's cell, its position and the number of exercises, the cell that is handed in.
    answer: Callable[[str, int, int], str]
    writes: bool = False  #: Whether the written questions are answered.


def _right(source: str, position: int, count: int) -> str:
    return regions.unmarked(source)


def _blank(source: str, position: int, count: int) -> str:
    return regions.stubbed(source)


def _partly(source: str, position: int, count: int) -> str:
    return (_right if position < count / 2 else _blank)(source, position, count)


def _wrong(source: str, position: int, count: int) -> str:
    for pattern, slip in _SLIPS:
        for solution in regions.solutions(source):
            changed = re.sub(pattern, slip, solution, count=1, flags=re.MULTILINE)
            if changed != solution:
                return regions.unmarked(source.replace(solution, changed, 1))
    return regions.stubbed(source)


def _copying(source: str, position: int, count: int) -> str:
    """Hands in the wrong answers again, with other comments and layout."""
    return "# My own work.\n" + ast.unparse(ast.parse(_wrong(source, position, count)))


def _crashing(source: str, position: int, count: int) -> str:
    if position > 0:
        return _partly(source, position, count)
    crash = "ctypes.string_at(0)  # Reads address 0."
    return "import ctypes\n\n\n" + regions.replace(source, lambda _: crash)


CLASS = (
    Student("student-01", "right", _right, writes=True),
    Student("student-02", "partly right", _partly, writes=True),
    Student("student-03", "wrong", _wrong),
    Student("student-04", "blank", _blank),
    Student("student-05", "one answer crashes", _crashing),
    Student("student-06", "copies student-03", _copying),
)


def submission(student: Student, solution: NotebookNode, starter: NotebookNode) -> NotebookNode:
    notebook = copy.deepcopy(starter)
    pairs = zip(notebook.cells, solution.cells, strict=True)
    graded = [(cell, model.source) for cell, model in pairs if regions.solutions(model.source)]
    answers = [(cell, source) for cell, source in graded if cell.cell_type == "code"]
    for position, (cell, source) in enumerate(answers):
        cell.source = student.answer(source, position, len(answers))
    for cell, _ in graded:
        if cell.cell_type == "markdown" and student.writes:
            cell.source = "A made-up written answer, to try marking in the formgrader."
    return notebook


def prepare(out: Path, say: Callable[[str], None] = lambda line: None) -> Course:
    """Builds a course in `out`. An earlier demo is set aside, as somebody may have worked in it."""
    if out.exists() and not out.is_dir():
        raise CourseError(f"{out} is a file. Give --out a folder.")
    if not (out / MARKER).is_file() and any(out.glob("*")):
        raise CourseError(
            f"{out} holds files and is not an earlier demo, so it was left alone. "
            "Give --out a new or empty folder."
        )
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / MARKER).write_text("`loopcraft demo` replaces this course each time it runs.\n")
        with tempfile.TemporaryDirectory() as scratch:
            kit.copy_course(fresh := Path(scratch, "course"))
            with (fresh / "loopcraft.toml").open("a", encoding="utf-8") as settings:
                settings.write(_SETTINGS + (_NO_SANDBOX if support().obstacle else ""))
            _set_aside(out, {*(path.name for path in fresh.iterdir()), *_RESULTS}, say)
            shutil.copytree(fresh, out, dirs_exist_ok=True)
    except OSError as error:
        raise CourseError(f"Cannot make the demo in {out}: {error}") from None
    course = Course(out)
    sync.build(course)
    return course


def _set_aside(out: Path, names: set[str], say: Callable[[str], None]) -> None:
    state = Course(out).state
    records = [path for path in state.glob("*") if path.name not in ("executed", "replaced")]
    if old := [*(path for path in state.parent.iterdir() if path.name in names), *records]:
        state.mkdir(mode=0o700, exist_ok=True)
        (state / "replaced").mkdir(exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix="demo-", dir=state / "replaced"))
        for path in old:
            (place := aside / path.relative_to(state.parent)).parent.mkdir(exist_ok=True)
            path.rename(place)
        say(f"Moved the earlier demo to {aside}")


def graded(course: Course) -> list[str]:
    return fnmatch.filter(course.lessons(), GRADED)


def hand_in(course: Course, name: str) -> None:
    solution, starter = (nbformat.read(path, 4) for path in (course.solution(name), course.starter(name)))
    for student in CLASS:
        folder = course.root / "submitted" / student.id / name
        folder.mkdir(parents=True)
        nbformat.write(submission(student, solution, starter), folder / f"{name}.ipynb")


def grade(course: Course) -> None:
    """Grades all the assignments in one call, because each call must first load TVM and PyTorch."""
    for name in graded(course):
        hand_in(course, name)
    _command(course, "nbgrader", "autograde", GRADED)
    # Each assignment's export replaces grades.csv, so gather the rows.
    grades, lines = course.root / "grades.csv", list[bytes]()
    for name in graded(course):
        writing.publish(course, name, course.root)
        lines += grades.read_bytes().splitlines(keepends=True)[1 if lines else 0 :]
    grades.write_bytes(b"".join(lines))


def _command(course: Course, *words: str) -> None:
    """Runs a module in the course's folder, as its instructor would."""
    result = subprocess.run(
        [sys.executable, "-m", *words],
        cwd=course.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        raise CourseError(f"`python -m {' '.join(words)}` failed:\n{result.stdout}")


def mark(course: Course, say: Callable[[str], None]) -> None:
    """Grades the class, writes the term's table and looks for copies."""
    grade(course)
    say(f"Graded {len(CLASS)} students on {', '.join(graded(course))} with nbgrader autograde")
    _command(course, "autograder", "export")
    _command(course, "autograder", "similar", COMPARED)
    say(f"Wrote the term's table, and looked for copies in {COMPARED}")


def run(course: Course, say: Callable[[str], None]) -> list[str]:
    """Publishes the site and marks the class. Returns the site's warnings."""
    waiting, marking = set(RUN), []
    with ThreadPoolExecutor(1) as pool:

        def ran(name: str) -> None:
            say(f"Ran {name} for the site")
            waiting.discard(name)
            # A lesson needs the machine to itself for its timings, but Sphinx can share it.
            if not waiting:
                marking.append(pool.submit(mark, course, say))

        warnings = publish(course, course.root / "site", named=course.lessons(), run=RUN, on_done=ran)
        say("Wrote the site")
        marking[0].result()
    return warnings
