"""Turns a solution into a starter. `loopcraft build` and `nbgrader generate_assignment` share these steps."""

import contextlib
import copy
import logging
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader import preprocessors as stock
from nbgrader.converters import GenerateAssignment
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from autograder import configuration, ignoring, kit
from autograder.build import needed
from autograder.build.stamp import State, is_stamped, read_notebook, stamp, state_of
from autograder.course import Course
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
    configuration.take_literally(c, course.root, outer)
    ignoring.keep_out(course)  # Whatever handles students' data reads this configuration first.
    # The course's file is read last, so a default that is set here would win over the user's own choice.
    c.CourseDirectory.course_id = outer.CourseDirectory.get("course_id", COURSE_ID)
    c.CourseDirectory.source_directory = course.solutions.name
    c.CourseDirectory.release_directory = course.assignments.name
    ignored = outer.CourseDirectory.get("ignore")
    ignored = [*_IGNORE, *(ignored if isinstance(ignored, list) else ())]
    c.CourseDirectory.ignore = list(dict.fromkeys(ignored))
    c.GenerateAssignment.preprocessors = _STEPS
    # The starters ship built, so nbgrader would skip them and never tell the gradebook about them.
    c.GenerateAssignment.force = all(is_as_built(course, path) for path in course.assignments.glob("*/**/*"))
    c.Exchange.root = outer.Exchange.get("root", str(course.root / "exchange"))
    if "root" not in outer.Exchange:
        with contextlib.suppress(OSError):  # nbgrader reports this itself when it needs the folder.
            Path(c.Exchange.root).mkdir(exist_ok=True)


def configuration_of(course: Course) -> Config:
    """Gives the configuration that `nbgrader` reads in the course's folder."""
    defaults = Config()
    if not (course.root / "nbgrader_config.py").exists():
        configure(defaults, course.root)
    config = configuration.load(course.root, defaults)
    # nbgrader would take the working folder, which for `loopcraft` may be one inside the course.
    config.CourseDirectory.setdefault("root", str(course.root))
    return config


def starter_notebook(solution: NotebookNode) -> NotebookNode:
    notebook, resources = copy.deepcopy(solution), dict[str, Any]()
    for step in _STEPS:
        if step is not stock.SaveCells:
            notebook, resources = step(log=_log).preprocess(notebook, resources)
    return notebook


def built_starter(course: Course, name: str) -> NotebookNode | None:
    """Gives the starter that goes with the built solution, or None if `loopcraft build` has made none."""
    solution = read_notebook(course.solution(name))
    if solution is None or not is_stamped(solution):
        return None
    return solution if is_starter(solution) else starter_notebook(solution)


def is_starter(notebook: NotebookNode) -> bool:
    """Only a starter has checksums. One stands in for the solution where that must not be shipped."""
    return any("checksum" in cell.metadata.get("nbgrader", {}) for cell in notebook.cells)


def is_as_built(course: Course, path: Path) -> bool:
    """Says whether the build can make this file under assignments/ again, so that replacing loses nothing."""
    if not path.is_file() or kit.LEFT_BY_A_RUN & {*path.relative_to(course.assignments).parts}:
        return True
    if path.suffix == ".ipynb":
        return path == course.starter(path.stem) and state_of(read_notebook(path)) is State.AS_BUILT
    name, *inside = path.relative_to(course.assignments).parts
    if inside in ([STARTER], [lessons.MANIFEST]) and course.lesson(name).is_file():
        return True
    # The checks that an earlier build put there, as git leaves them when it brings newer ones.
    with contextlib.suppress(LookupError):
        folder = course.assignments / name
        if path in lessons.sources(folder) and lessons.manifest(folder)["checks"] == lessons.digest(folder):
            return True
    original = course.solutions / path.relative_to(course.assignments)
    return original.is_file() and original.read_bytes() == path.read_bytes()
