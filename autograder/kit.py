"""The kit's own lessons and set-up files, from which a course folder and the students' zip are made."""

import shutil
from pathlib import Path

from autograder.course import CourseError

_GITIGNORE = """\
# Students' work, their grades and the course's secret seed stay out of version control.
/submitted/
/autograded/
/feedback/
/exchange/
/gradebook.db*
/grades.csv
/*-grades.csv
/*-similar.*
/*-report.html
/*-leaderboard.*
/*-filled.*
/.loopcraft/
/site/
/demo/
/*.zip
.ipynb_checkpoints/
"""


def folder() -> Path:
    """Package data in a wheel (pyproject.toml lists it); otherwise the checkout."""
    package = Path(__file__).resolve().parent
    return package / "kit_files" if (package / "kit_files").is_dir() else package.parent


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
        generated = shutil.ignore_patterns("*.ipynb", ".*", "__pycache__")
        # copyfile, because an installed package's files may be read-only.
        for name in ("solutions", "docs/course"):
            if (source := folder() / name).is_dir():
                shutil.copytree(source, destination / name, ignore=generated, copy_function=shutil.copyfile)
        for name in ("loopcraft.toml", "nbgrader_config.py"):
            shutil.copyfile(folder() / name, destination / name)
        (destination / ".gitignore").write_text(_GITIGNORE, encoding="utf-8")
    except OSError as error:
        raise CourseError(f"Can't make a course in {destination}: {error}") from error
