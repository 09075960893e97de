"""Turns a solution into a starter. `loopcraft build` and `nbgrader generate_assignment` share these steps."""

import contextlib
import copy
import logging
import os
import sysconfig
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader import preprocessors as stock
from nbgrader.api import Gradebook
from nbgrader.converters import GenerateAssignment
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from autograder import configuration, ignoring
from autograder.build import needed, paths
from autograder.build.stamp import State, is_stamped, read_notebook, stamp, state_of
from autograder.course import Course, CourseError
from course_utils import lessons
from course_utils.grading import regions
from course_utils.grading.release import STARTER

COURSE_ID = "loopcraft"

#: In the formgrader's own log, a line for each cell would bury the one that matters.
_log = logging.getLogger(__name__)
_log.setLevel(logging.WARNING)

_IGNORE = [*CourseDirectory.ignore.default(), *needed.NEVER]


class StubSolutions(stock.ClearSolutions):
    """Leaves a stub that runs and says how long the answer is. Other notebooks get nbgrader's own."""

    _ours = False

    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        self._ours = is_stamped(nb)
        return super().preprocess(nb, resources)

    def _replace_solution_region(self, cell: NotebookNode, language: str) -> bool:
        usable = not regions.fault(cell.source) and regions.solutions(cell.source)
        if self._ours and cell.cell_type == "code" and usable:
            cell.source = regions.stubbed(cell.source)
            return True
        return super()._replace_solution_region(cell, language)


class Restamp(stock.NbGraderPreprocessor):
    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        return stamp(nb) if is_stamped(nb) else nb, resources


_STEPS = [
    *(StubSolutions if s is stock.ClearSolutions else s for s in GenerateAssignment.preprocessors.default()),
    Restamp,
]


def configure(c: Config, root: Path) -> None:
    """Tell nbgrader where a course's folders are and how its starters are made."""
    course, outer = Course(root), configuration.outer()
    c.CourseDirectory.root = str(course.root)
    paths.configure(c, course.root, outer)
    ignoring.keep_out(course)  # Whatever handles students' data reads this configuration first.
    # The course's file is read last, so a default that is set here would win over the user's own choice.
    c.CourseDirectory.course_id = outer.CourseDirectory.get("course_id", COURSE_ID)
    c.CourseDirectory.source_directory = course.solutions.name
    c.CourseDirectory.release_directory = course.assignments.name
    ignored = outer.CourseDirectory.get("ignore")
    c.CourseDirectory.ignore = list(
        dict.fromkeys([*_IGNORE, *(ignored if isinstance(ignored, list) else ())])
    )
    c.GenerateAssignment.preprocessors = _STEPS
    # The starters ship built, so nbgrader would skip them and never tell the gradebook about them.
    c.GenerateAssignment.force = all(is_as_built(course, path) for path in course.assignments.glob("*/**/*"))
    c.Exchange.root = outer.Exchange.get("root", str(course.root / "exchange"))
    if "root" not in outer.Exchange:
        with contextlib.suppress(OSError):  # nbgrader reports this itself when it needs the folder.
            Path(c.Exchange.root).mkdir(exist_ok=True)


def configuration_of(course: Course) -> Config:
    """What `nbgrader` reads in the course's folder."""
    defaults = Config()
    if not (course.root / "nbgrader_config.py").exists():
        configure(defaults, course.root)
    config = configuration.load(course.root, defaults)
    # nbgrader would take the working folder, which for `loopcraft` may be one inside the course.
    config.CourseDirectory.setdefault("root", str(course.root))
    return config


def starter_notebook(solution: NotebookNode) -> NotebookNode:
    return _apply([step for step in _STEPS if step is not stock.SaveCells], solution, {})


def built_starter(course: Course, name: str) -> NotebookNode | None:
    """The starter that goes with the built solution; None where `loopcraft build` has made none."""
    solution = read_notebook(course.solution(name))
    if solution is None or not is_stamped(solution):
        return None
    # Only a starter has checksums. One stands in for the solution where that must not be shipped.
    is_starter = any("checksum" in cell.metadata.get("nbgrader", {}) for cell in solution.cells)
    return solution if is_starter else starter_notebook(solution)


def find_alembic() -> None:
    """nbgrader runs this program to make a gradebook. It is not on PATH unless the environment is active."""
    scripts, path = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    if scripts not in path.split(os.pathsep):
        os.environ["PATH"] = os.pathsep.join([scripts, path])


def register(course: Course, name: str, db_url: str | None = None, course_id: str = COURSE_ID) -> None:
    """Enter an assignment's cells and points in the gradebook as `generate_assignment` does."""
    solution = read_notebook(course.solution(name))
    if solution is None:
        raise CourseError(f"{course.solution(name)} is missing or damaged. Run `loopcraft build`.")
    db_url = db_url or paths.gradebook_url(course.root)
    find_alembic()
    with Gradebook(db_url, course_id) as gradebook:
        gradebook.update_or_create_assignment(name)
    try:
        _apply(_STEPS, solution, {"nbgrader": {"assignment": name, "notebook": name, "db_url": db_url}})
    except RuntimeError as error:
        raise CourseError(f"{name}: {error}") from None


def _apply(steps: list[type], notebook: NotebookNode, resources: dict[str, Any]) -> NotebookNode:
    notebook = copy.deepcopy(notebook)
    for step in steps:
        notebook, resources = step(log=_log).preprocess(notebook, resources)
    return notebook


def is_as_built(course: Course, path: Path) -> bool:
    """Whether nothing is lost with this file under assignments/."""
    if not path.is_file() or "__pycache__" in path.relative_to(course.assignments).parts:
        return True
    if path.suffix == ".ipynb":
        return path == course.starter(path.stem) and state_of(read_notebook(path)) is State.AS_BUILT
    name, *inside = path.relative_to(course.assignments).parts
    if inside in ([STARTER], [lessons.MANIFEST]) and course.lesson(name).is_file():
        return True
    # The checks that an earlier build put there, as git leaves them when it brings newer ones.
    with contextlib.suppress(LookupError):
        folder = course.assignments / name
        if path in lessons.sources(folder) and lessons.manifest(folder).get("checks") == lessons.digest(
            folder
        ):
            return True
    original = course.solutions / path.relative_to(course.assignments)
    return original.is_file() and original.read_bytes() == path.read_bytes()
