"""The guard that every route to students passes: zip, git, wheel, Colab, site, exchange and Gradescope."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import nbformat
from nbformat import NotebookNode

from autograder.build import checks, needed, sync
from autograder.build.leaks import Secrets
from autograder.build.release import starter_notebook
from autograder.course import PRIVATE_FILES, Course, CourseError
from course_utils.grading.release import STARTER


def built(course: Course, names: Sequence[str], refusal: str) -> dict[str, NotebookNode]:
    """Gives the lessons' solutions. Raises unless they are built, since grading goes by the build."""
    if problems := sync.problems(course, names, may_be_run=True):
        raise CourseError.listing(f"{refusal}. Run `loopcraft build` first:", problems)
    return sync.solution_notebooks(course, names)


def lesson_files(course: Course, name: str, solution: NotebookNode) -> dict[str, bytes]:
    """Gives a lesson's files for students. None is read from assignments/, where somebody may have worked."""
    # These can't just be left out: `check` knows a package by the digest of all its files.
    if unused := [path.relative_to(course.root).as_posix() for path in needed.unused_modules(course, name)]:
        raise CourseError(
            f"Students get a lesson's packages whole, and nothing imports or names {', '.join(unused)}. "
            "Move what is private out of the package, or name the module in the lesson. Then build again."
        )
    # For a course folder of format 1, the checks are the kit's.
    files = needed.side_contents(course, name) | checks.fresh_files(course, name)
    starter = starter_notebook(solution)
    return files | {
        f"{name}.ipynb": f"{nbformat.writes(starter)}\n".encode(),
        STARTER: sync.kept_starter(course, name, starter),
    }


def search(
    course: Course,
    files: Iterable[tuple[str, bytes]],
    refusal: str,
    solutions: Mapping[str, NotebookNode] | None = None,
    *,
    shown: Iterable[str] = (),
    own: str = "",
) -> None:
    """Raises, starting with `refusal`, if one of these files holds a solution or is a private file's copy.

    `solutions` stand in for the built ones. Those of the lessons in `shown` are no secret, and nor is `own`.
    """
    secrets, private, leaks = Secrets.of(course, solutions).without(shown), _private(course), []
    for name, content in files:
        leaks += [str(leak) for leak in secrets.in_contents([(name, content)], own)]
        if original := private.get(_bare(content)):
            leaks.append(f"{name} is a copy of {original}")
    if leaks:
        raise CourseError.listing(f"{refusal}: students would see a solution or a private file.", leaks)


def _private(course: Course) -> dict[bytes, str]:
    """Names the private files by their content, which is the same through a link or under another name."""
    found = {}
    own = (path for name in PRIVATE_FILES for path in course.solutions.glob(f"*/{name}"))
    for path in (*own, course.state / "seed"):
        with suppress(FileNotFoundError):
            found[_bare(path.read_bytes())] = path.relative_to(course.root).as_posix()
    return {content: name for content, name in found.items() if content}


def _bare(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n").strip()
