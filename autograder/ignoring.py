"""Keeps students' data out of a course's git repository, whatever its files are called."""

import os
import re
import shlex
import subprocess
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import click

from autograder import store
from autograder.course import SETTINGS_FILE, Course

_HEADING = (
    "# Loopcraft: git leaves out all that is not let in here, so students' data stays out under any name."
)
RULES = f"""\
{_HEADING}
# To keep something of your own, add a line such as !/slides/ at the end.
/*
!/solutions/
!/assignments/
!/docs/
!/loopcraft.toml
!/nbgrader_config.py
!/README*
!/LICENSE*
!/.gitignore
!/.gitattributes
!/.github/
!/.gitlab-ci.yml
!/*.md
# A learning platform numbers the files in a download.
/*_[0-9][0-9][0-9]*.md
.ipynb_checkpoints/
__pycache__/
# The build's copies of what is in solutions/.
/assignments/*/checks.py
/assignments/*/checks/
/assignments/*/helpers.py
/assignments/*/helpers/
/assignments/*/settings.py
/assignments/*/exercises.json
starter.json
"""

_DATA = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".zip", ".ipynb", ".html", ".db")
#: The folders that the commands make.
_OURS = (
    "submitted",
    "autograded",
    "feedback",
    "marking",
    "quizzes",
    "exchange",
    "site",
    "demo",
    "colab",
    "dist",
    "__pycache__",
)


def keep_out(course: Course, *paths: Path | str | None) -> None:
    """Gives an older course the rules, and has git leave out these files and folders wherever they lie."""
    file = course.root / ".gitignore"
    with suppress(OSError):  # A course that can't be written to gets no data of students either.
        if (course.root / SETTINGS_FILE).is_file() and _HEADING.encode() not in (old := _read(file)):
            # First, so that the instructor's own lines still win.
            own = "".join(f"!/{_escaped(name)}/\n" for name in _own_folders(course))
            store.replace_file(file, f"{RULES}{own}\n".encode() + old)
            if _repository(course.root):
                click.echo(f"{file} now keeps out of git all that it does not list. Commit it.", err=True)
    for path in (Path(path).resolve() for path in paths if path):
        top = course.root if path.is_relative_to(course.root) else _repository(path.parent)
        holds_lessons = any(own.is_relative_to(path) for own in _kept(course))
        if top and not holds_lessons and not _is_left_out(course, path):
            line = os.fsencode(f"/{_escaped(path.relative_to(top).as_posix())}")
            with suppress(OSError):
                if line not in (lines := _read(top / ".gitignore").splitlines()):
                    store.replace_file(top / ".gitignore", b"\n".join([*lines, line, b""]))
    if paths:
        _say_once(_tracked(course, [Path(path).resolve() for path in paths if path]))


@cache
def _say_once(line: str) -> None:
    if line:
        click.secho(line, fg="yellow", err=True)


def _tracked(course: Course, given: list[Path]) -> str:
    """Warns of students' data that git already tracks. No rule keeps that out, and only its owner may act."""
    names = set()
    for name in _git(course, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"):
        top, path = name.partition("/")[0], course.root / name
        is_data = name.lower().endswith(_DATA) or top in (*_OURS, ".loopcraft")
        is_given = any(path.is_relative_to(one) for one in given if one != course.root)
        if (is_data or is_given) and not {".ipynb_checkpoints", "__pycache__"} & set(name.split("/")):
            names.add(top if _is_left_out(course, path) else name)
    if not names:
        return ""
    return (
        "git already tracks files that may hold students' data, and will commit each change to them. In "
        f"{course.root}, this stops it and keeps the files:\n"
        f"  git rm -r --cached -- {shlex.join(sorted(names))}\n"
        "Earlier commits still hold them. For one that holds no such data, add a line !/NAME to .gitignore."
    )


def news(course: Course) -> Iterator[str]:
    """Names what git leaves out, in case it is the instructor's own, and what it should leave out."""
    yield from filter(None, [_tracked(course, [])])
    names = sorted(path.name for path in course.root.iterdir())
    asked = [n for n in names if n not in _OURS and n[0] != "." and not n.lower().endswith((*_DATA, ".whl"))]
    # Each answer is the rule's file, its line, the rule and the path.
    found = _git(course, "check-ignore", "-z", "-v", "--no-index", "--stdin", given=asked)
    if left := [name for rule, name in zip(found[2::4], found[3::4], strict=True) if rule == "/*"]:
        yield (
            f"git leaves out {textwrap.shorten(', '.join(left), 300, placeholder=' and more')}. To keep one "
            "that holds no student's data, add a line !/NAME to .gitignore."
        )


def is_shared(course: Course) -> bool:
    """Says whether git has the course's settings, in a repository with a remote."""
    remotes = _git(course, "config", "-z", "--local", "--get-regexp", r"^remote\..*\.url$")
    return bool(remotes and _git(course, "ls-files", "-z", SETTINGS_FILE))


def _kept(course: Course) -> list[Path]:
    lessons = [top / name for name in course.lessons() for top in (course.solutions, course.assignments)]
    return [course.solutions, course.assignments, course.root / "docs" / "course", *lessons]


def _is_left_out(course: Course, path: Path) -> bool:
    """Says whether the rule `/*` covers the path. It then gets no line, which might hold a student's name."""
    if not path.is_relative_to(course.root):
        return False
    top = path.relative_to(course.root).parts[0]
    lines = os.fsdecode(_read(course.root / ".gitignore")).splitlines()
    let_in = (line[1:].strip("/").partition("/")[0].replace("\\", "") for line in lines if line[:1] == "!")
    return "/*" in lines and not any(name == top or Path(top).match(name or "*") for name in let_in)


def _own_folders(course: Course) -> list[str]:
    """Names the folders that git tracks, and that hold no kind of file that students' data comes in."""
    tracked = [name for name in _git(course, "ls-files", "-z") if "/" in name]
    doubtful = {name.partition("/")[0] for name in tracked if name.lower().endswith(_DATA)}
    folders = {name.partition("/")[0] for name in tracked} - doubtful - {*_OURS, ".loopcraft"}
    return sorted(name for name in folders if f"!/{name}/" not in RULES.splitlines())


def _git(course: Course, *arguments: str, given: list[str] | None = None) -> list[str]:
    """Runs git and splits its output at each NUL. Gives nothing where there is no repository, or no git."""
    if not _repository(course.root):
        return []
    names = b"".join(os.fsencode(name) + b"\0" for name in given or ())
    try:
        done = subprocess.run(["git", *arguments], cwd=course.root, input=names, capture_output=True)
    except FileNotFoundError:
        return []
    return [os.fsdecode(part) for part in done.stdout.split(b"\0")[:-1]]


def _repository(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def _read(file: Path) -> bytes:
    return file.read_bytes().removeprefix(b"\xef\xbb\xbf") if file.exists() else b""


def _escaped(name: str) -> str:
    return re.sub(r"[\\*?\[]| $", r"\\\g<0>", name).replace("\n", "?")
