"""What students get, and the zip of it. A file gets in only by being listed here.

`repository` and `wheel` give the same contents other forms.
"""

import time
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from nbformat import NotebookNode
from packaging.requirements import Requirement

import course_utils
from autograder import kit, store
from autograder.build import guard, handouts, needed
from autograder.course import Course, CourseError
from course_utils.files import replacing
from course_utils.installer.steps import LESSON_EXTRAS
from course_utils.updating import manifest

TOP_FOLDER = "loopcraft-course"

KIT_FILES = ("run.py", "environment.yml", "LICENSE")
MANUAL = ("docs/students.md", "docs/pictures.md", "docs/gpu.md", "docs/web.md")
_PACKAGE_FILES = (
    *("*.py", "*.css", "*.html", "*.j2", "*.js"),
    *("package.json", "NOTICE.md", "digits.npz", "weights.safetensors"),
)
#: import-linter keeps course_utils from importing these.
_INSTRUCTOR_PINS = (
    *("jupytext", "sphinx", "myst-nb", "furo", "tomlkit", "dateparser", "pyyaml", "merge3"),
    *("hatchling", "docutils", "mdit-py-plugins"),
)


def write(course: Course, names: Sequence[str], path: Path) -> None:
    """Writes the students' zip and records the release. On any error, an earlier zip at `path` stays."""
    solutions = guard.built(course, names, "No zip was made")
    try:
        with replacing(path) as draft:
            draft.write_bytes(packed(course, solutions))
            for name in solutions:
                handouts.release(course, name)
    except OSError as error:
        raise CourseError(f"Can't make {path}: {error}") from error


def packed(course: Course, solutions: Mapping[str, NotebookNode]) -> bytes:
    """Packs these lessons for students, whether they are built or not. It records no release."""
    files = manifest.added_to(contents(course, solutions, "zip"))
    members = ((f"{TOP_FOLDER}/{name}", content) for name, content in sorted(files.items()))
    return store.zipped(members, time.localtime()[:6])


def contents(course: Course, solutions: Mapping[str, NotebookNode], product: str) -> dict[str, bytes]:
    """Gives the files by their path in a student's folder. Raises, naming `product`, on a leaked solution."""
    files = {name: kit.folder() / name for name in (*KIT_FILES, *MANUAL)}
    for owner in (Course(kit.folder()), course):  # The instructor's own glossary and syllabus come first.
        pages = (needed.PAGES / file for file in needed.pages(owner))
        files |= {page.as_posix(): owner.root / page for page in pages}
    files["README.md"] = Path(__file__).with_name("student_readme.md")
    package = Path(course_utils.__file__).parent
    for pattern in _PACKAGE_FILES:
        files |= {path.relative_to(package.parent).as_posix(): path for path in package.rglob(pattern)}
    found = {name: path.read_bytes() for name, path in files.items()}
    for name, solution in solutions.items():
        lesson = guard.lesson_files(course, name, solution)
        found |= {f"assignments/{name}/{file}": data for file, data in lesson.items()}
    found["pyproject.toml"] = _pinned().encode()
    # Hidden folders hold editors' copies, such as .ipynb_checkpoints.
    found = {name: data for name, data in found.items() if "/." not in name}
    guard.search(course, found.items(), f"No {product} was made", solutions)
    return found


def _pinned() -> str:
    """Writes the pyproject.toml that run.py installs: the kit's pins, for a package of course_utils alone."""
    hatch = {"build": {"targets": {"wheel": {"packages": ["course_utils"]}}}}
    return tomlkit.dumps(
        {"build-system": _kit()["build-system"], "project": students_project(), "tool": {"hatch": hatch}}
    )


def students_project() -> dict[str, Any]:
    source = _kit()["project"]
    project = {key: source[key] for key in ("name", "version", "license", "requires-python")}
    pins = [pin for pin in source["dependencies"] if Requirement(pin).name not in _INSTRUCTOR_PINS]
    extras = {name: source["optional-dependencies"][name] for name in LESSON_EXTRAS}
    return project | {"dependencies": pins, "optional-dependencies": extras}


def _kit() -> dict[str, Any]:
    return tomllib.loads((kit.folder() / "pyproject.toml").read_text(encoding="utf-8"))
