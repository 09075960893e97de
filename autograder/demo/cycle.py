"""Makes the demo's course, grades its class with nbgrader, and publishes its site."""

import fnmatch
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbgrader.utils import rmtree

from autograder import kit
from autograder.build import sync
from autograder.course import Course, CourseError
from autograder.demo.classroom import CLASS, submission
from autograder.site.publish import publish

MARKER = ".loopcraft-demo"
GRADED = "0[123]-*"

_RESULTS = ("assignments", "submitted", "autograded", "feedback", "gradebook.db", "grades.csv")


def prepare(out: Path) -> Course:
    """A built course in `out`. Of an earlier demo, only what a demo makes is replaced."""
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
                settings.write(
                    "\n[grading]\njobs = 1  # For so small a class, a second worker only costs time.\n"
                )
            records = [path for path in Course(out).state.glob("*") if path.name != "executed"]
            for path in (*(out / name for name in ("solutions", *_RESULTS)), *records):
                if path.is_dir() and not path.is_symlink():
                    rmtree(str(path))  # Also the files that nbgrader has made read-only.
                else:
                    path.unlink(missing_ok=True)
            shutil.copytree(fresh, out, dirs_exist_ok=True)
    except OSError as error:
        raise CourseError(f"Cannot make the demo in {out}: {error}") from None
    course = Course(out)
    sync.build(course)
    return course


def graded(course: Course) -> list[str]:
    return fnmatch.filter(course.lessons(), GRADED)


def hand_in(course: Course, name: str) -> None:
    solution, starter = (nbformat.read(path, 4) for path in (course.solution(name), course.starter(name)))
    for student in CLASS:
        folder = course.root / "submitted" / student.id / name
        folder.mkdir(parents=True)
        nbformat.write(submission(student, solution, starter), folder / f"{name}.ipynb")


def grade(course: Course) -> None:
    """One call for all the assignments, because each call must first load TVM and PyTorch."""
    from autograder.export.publish import publish as publish_grades

    for name in graded(course):
        hand_in(course, name)
    result = subprocess.run(
        [sys.executable, "-m", "nbgrader", "autograde", GRADED],
        cwd=course.root,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        raise CourseError(f"`nbgrader autograde` failed:\n{result.stdout}")
    # Each assignment's export replaces grades.csv, so gather the rows.
    grades, lines = course.root / "grades.csv", list[bytes]()
    for name in graded(course):
        publish_grades(course, name, course.root)
        lines += grades.read_bytes().splitlines(keepends=True)[1 if lines else 0 :]
    grades.write_bytes(b"".join(lines))


def run(course: Course, say: Callable[[str], None]) -> list[str]:
    """Grade and publish at once, since neither keeps every core busy. Returns the site's warnings."""

    def grade_and_say() -> None:
        grade(course)
        say(f"Graded {len(CLASS)} students on {', '.join(graded(course))} with nbgrader autograde")

    with ThreadPoolExecutor(1) as pool:
        grading = pool.submit(grade_and_say)
        warnings = publish(course, course.root / "site", on_done=lambda name: say(f"Ran {name} for the site"))
        grading.result()
    return warnings
