"""The kit's own lessons and set-up files, from which a course, a new lesson and a bundle are made."""

import re
import zipfile
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from autograder import ignoring, store
from autograder.course import LESSON_FILE, Course, CourseError, read_text
from course_utils import lessons
from course_utils.files import write_whole
from course_utils.settings import BROWSER_FOLDER

#: In a course: the kit's files as it last got them. It holds solutions, so it lies, and travels, with them.
BASE = "solutions/.kit-base"
#: In the kit: the same for the courses of its first release, which kept no such record.
FIRST_BASE = "upgrades/first-release.zip"
FIRST_CHECKS = "upgrades/first-release-checks.zip"

_COPIED = ("solutions/", "docs/course/")
#: The folders that running a notebook leaves beside it. The second may hold a solution, compiled.
LEFT_BY_A_RUN = {"__pycache__", BROWSER_FOLDER}
#: What the build, a run and editors make.
_GENERATED = (
    "*.ipynb",
    "exercises.json",
    "starter.json",
    *LEFT_BY_A_RUN,
    ".*",
    "*~",
    "*.bak",
    f"{LESSON_FILE}?*",
)


def folder() -> Path:
    """Gives the kit's folder: the checkout, or in a wheel the package data that pyproject.toml lists."""
    package = Path(__file__).resolve().parent
    return package / "kit_files" if (package / "kit_files").is_dir() else package.parent


def sources(top: Path) -> list[Path]:
    """Gives the files in a folder that people write."""
    return sorted(p for p in top.rglob("*") if p.is_file() and _is_source(p.relative_to(top).as_posix()))


def is_copied(name: str) -> bool:
    """Says whether `init` and `upgrade` bring a file with this path into a course."""
    return name.startswith(_COPIED) and _is_source(name)


def _is_source(name: str) -> bool:
    return not any(fnmatchcase(part, pattern) for part in name.split("/") for pattern in _GENERATED)


def course_files() -> dict[str, bytes]:
    """Gives the lessons and the course's pages, by their path in a course."""
    paths = (path for top in _COPIED for path in sources(folder() / top))
    return {path.relative_to(folder()).as_posix(): path.read_bytes() for path in paths}


def record_base(root: Path, files: Mapping[str, bytes]) -> None:
    # One packed file, so that neither a search-and-replace nor git's line ends can change it.
    write_whole(root / BASE, store.zipped(sorted(files.items())))


def copy_course(destination: Path) -> None:
    """Makes a course folder that is not yet built. Never writes over anything."""
    try:
        destination.mkdir(parents=True, exist_ok=True)
        # A folder fresh from `git init`, or one that holds the environment, counts as empty.
        taken = sorted({path.name for path in destination.iterdir()} - {".git", ".venv", ".DS_Store"})
        if taken:
            raise CourseError(
                f"{destination} is not empty (it holds {taken[0]}). Name a new or empty folder."
            )
        files = course_files()
        settings = {name: (folder() / name).read_bytes() for name in ("loopcraft.toml", "nbgrader_config.py")}
        # Content alone, because an installed package's files and folders may be read-only.
        for name, content in (files | settings).items():
            store.replace_file(destination / name, content)
        record_base(destination, files)
        (destination / ".gitignore").write_text(ignoring.RULES, encoding="utf-8")
    except OSError as error:
        raise CourseError(f"Can't make a course in {destination}: {error}") from error


def first_checks(course: Course, name: str) -> Path | None:
    """Gives the folder of checks for a lesson of the kit's first release, whose course folders hold none.

    Today's checks would not do: they ask for things that those lessons never said. An edited lesson counts
    as one of that release while it still has a quarter of its lines.
    """
    if not course.lesson(name).is_file():
        return None
    with zipfile.ZipFile(folder() / FIRST_BASE) as archive:
        original = zipfile.Path(archive, f"solutions/{name}/{LESSON_FILE}")
        lines = set(original.read_text(encoding="utf-8").splitlines()) if original.exists() else set()
    if len(lines.intersection(read_text(course.lesson(name)).splitlines())) <= len(lines) / 4:
        return None
    # They are unpacked where the instructor's own notebooks find them too.
    shelf = course.root / lessons.BORROWED
    course.state.mkdir(mode=0o700, exist_ok=True)
    with zipfile.ZipFile(folder() / FIRST_CHECKS) as archive:
        for file in archive.namelist():
            if file.startswith(f"{name}/"):
                store.replace_file(shelf / file, archive.read(file))
    return shelf / name


def new_lesson(course: Course, name: str) -> Path:
    """Makes a small working lesson from the templates, and gives its folder."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,59}", name, re.ASCII):
        raise CourseError(f"{name!r} can't name a lesson. Use letters, digits and hyphens, as in 09-pooling.")
    folder, package = course.solutions / name, lessons.package_name(name)
    if folder.exists():
        raise CourseError(f"{folder} exists already. Choose another name.")
    for other in {*course.lessons(), *lessons.stock()}:
        if lessons.package_name(other) == package:
            raise CourseError(
                f"{name} and the lesson {other} would both be {package!r} in Python. Choose another name."
            )
    folder.mkdir(parents=True)
    for template in Path(__file__).with_name("new_lesson").glob("*.txt"):
        text = template.read_text(encoding="utf-8").replace("NAME", name).replace("PACKAGE", package)
        (folder / template.stem).write_text(text, encoding="utf-8")
    return folder
