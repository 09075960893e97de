"""The kit's own lessons and set-up files, from which a course folder and the students' zip are made."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from autograder import ignoring, store
from autograder.course import LESSON_FILE, CourseError
from course_utils.files import write_whole

#: In a course: the kit's files as it last got them. It holds solutions, so it lies, and travels, with them.
BASE = "solutions/.kit-base"
#: In the kit: the same for the courses of its first release, which kept no such record.
FIRST_BASE = "upgrades/first-release.zip"

_COPIED = ("solutions/", "docs/course/")
#: What the build, Python and editors make.
_GENERATED = (
    "*.ipynb",
    "exercises.json",
    "starter.json",
    "__pycache__",
    ".*",
    "*~",
    "*.bak",
    f"{LESSON_FILE}?*",
)


def folder() -> Path:
    """Package data in a wheel (pyproject.toml lists it); otherwise the checkout."""
    package = Path(__file__).resolve().parent
    return package / "kit_files" if (package / "kit_files").is_dir() else package.parent


def sources(top: Path) -> list[Path]:
    """The files in a folder that people write."""
    return sorted(p for p in top.rglob("*") if p.is_file() and _is_source(p.relative_to(top).as_posix()))


def is_copied(name: str) -> bool:
    """Whether `init` and `upgrade` bring a file with this path into a course."""
    return name.startswith(_COPIED) and _is_source(name)


def _is_source(name: str) -> bool:
    return not any(fnmatchcase(part, pattern) for part in name.split("/") for pattern in _GENERATED)


def course_files() -> dict[str, bytes]:
    """The lessons and the course's pages, by their path in a course."""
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
