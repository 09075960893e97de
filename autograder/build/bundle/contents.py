"""What students get, whichever way it reaches them. A file gets in only by being listed here."""

from collections.abc import Mapping
from pathlib import Path

from nbformat import NotebookNode

import course_utils
from autograder import kit
from autograder.build import guard, needed
from autograder.build.bundle import project
from autograder.course import Course

KIT_FILES = ("run.py", "environment.yml", "LICENSE")
MANUAL = ("docs/students.md", "docs/pictures.md", "docs/gpu.md")
_PACKAGE_FILES = (
    "*.py",
    "*.css",
    "*.html",
    "*.j2",
    "*.js",
    "package.json",
    "NOTICE.md",
    "digits.npz",
    "weights.safetensors",
)


def of(course: Course, solutions: Mapping[str, NotebookNode], product: str) -> dict[str, bytes]:
    """By path in a student's folder. Raises, naming the `product`, if a file holds a solution."""
    files = {name: kit.folder() / name for name in (*KIT_FILES, *MANUAL)}
    for owner in (Course(kit.folder()), course):  # The instructor's own glossary and syllabus come first.
        pages = (needed.PAGES / file for file in needed.pages(owner))
        files |= {page.as_posix(): owner.root / page for page in pages}
    files["README.md"] = Path(__file__).with_name("student_readme.md")
    package = Path(course_utils.__file__).parent
    for pattern in _PACKAGE_FILES:
        files |= {path.relative_to(package.parent).as_posix(): path for path in package.rglob(pattern)}
    contents = {name: path.read_bytes() for name, path in files.items()}
    for name, solution in solutions.items():
        contents |= {
            f"assignments/{name}/{file}": data
            for file, data in guard.lesson_files(course, name, solution).items()
        }
    contents["pyproject.toml"] = project.pinned().encode()
    # Hidden folders hold editors' copies, such as .ipynb_checkpoints.
    contents = {name: data for name, data in contents.items() if "/." not in name}
    guard.search(course, contents.items(), f"No {product} was made", solutions)
    return contents
