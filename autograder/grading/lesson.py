"""An assignment as students got it, which is what a submission is compared with."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property

from nbformat import NotebookNode

from autograder.build.stamp import is_stamped, read_notebook
from autograder.course import Course, CourseError, suggest

_CHECK = re.compile(r'^check\("([\w-]+)", (\w+)\)', re.MULTILINE)


def normal(source: str) -> str:
    """A cell's text without the white space that editors change."""
    return "\n".join(line.rstrip() for line in source.strip().splitlines())


def grade_id(cell: NotebookNode) -> str:
    return cell.metadata.get("nbgrader", {}).get("grade_id", "")


def built_assignments(course: Course) -> list[str]:
    """Those that `loopcraft build` made. Any other in solutions/ is an ordinary nbgrader assignment."""
    names = sorted(folder.name for folder in course.solutions.glob("*"))
    return [name for name in names if (found := read_notebook(course.solution(name))) and is_stamped(found)]


def points_now(course: Course, name: str) -> dict[str, float] | None:
    """With what loopcraft.toml has changed since the build. None for an ordinary nbgrader assignment."""
    solution = read_notebook(course.solution(name))
    if solution is None or not is_stamped(solution):
        return None
    settings, built = course.settings, Lesson(name, solution).all_points
    return {
        key: settings.points.get(key, points) for key, points in built.items() if key not in settings.omit
    }


def other_lessons(course: Course, name: str) -> "list[Lesson]":
    """For telling whose notebook is whose. The released starters are quicker to read than to derive."""
    names = (other for other in built_assignments(course) if other != name)
    starters = ((other, read_notebook(course.starter(other))) for other in names)
    return [Lesson(other, starter) if starter else Lesson.of(course, other) for other, starter in starters]


@dataclass(frozen=True)
class Lesson:
    name: str
    starter: NotebookNode

    @classmethod
    def of(cls, course: Course, name: str) -> "Lesson":
        from autograder.build.release import built_starter

        if starter := built_starter(course, name):
            return cls(name, starter)
        if read_notebook(course.solution(name)) is None and course.lesson(name).exists():
            raise CourseError(f"{course.solution(name)} is missing or damaged. Run `loopcraft build`.")
        if (course.solutions / name).is_dir():
            raise CourseError(f"{name} is an ordinary nbgrader assignment: run `nbgrader autograde {name}`.")
        raise CourseError(f"There is no assignment {name!r}.{suggest(name, built_assignments(course))}")

    @cached_property
    def graded(self) -> dict[str, NotebookNode]:
        """The cells that nbgrader knows, by id."""
        return {grade_id(cell): cell for cell in self.starter.cells if grade_id(cell)}

    @cached_property
    def answers(self) -> dict[str, str]:
        """Each exercise's function name."""
        checks = (_CHECK.search(cell.source) for name, cell in self.graded.items() if name.endswith("_check"))
        return {check[1]: check[2] for check in checks if check}

    @cached_property
    def questions(self) -> list[str]:
        return [name for name, cell in self.graded.items() if cell.cell_type == "markdown"]

    @cached_property
    def points(self) -> dict[str, float]:
        return {name: float(self.check(name).metadata.nbgrader.points) for name in self.answers}

    @cached_property
    def all_points(self) -> dict[str, float]:
        """Of the exercises and the written questions."""
        written = {name: float(self.graded[name].metadata.nbgrader.points) for name in self.questions}
        return self.points | written

    @cached_property
    def setup(self) -> list[NotebookNode]:
        return [cell for cell in self.starter.cells if "setup" in cell.metadata.get("tags", ())]

    @cached_property
    def by_text(self) -> dict[tuple[str, str], NotebookNode]:
        return {(cell.cell_type, normal(cell.source)): cell for cell in self.starter.cells}

    @cached_property
    def imports(self) -> tuple[str, ...]:
        """The modules that the setup cells import, and names in them that may be modules."""
        names = set()
        for node in (node for cell in self.setup for node in ast.parse(cell.source).body):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
        return tuple(sorted(names))

    def check(self, exercise: str) -> NotebookNode:
        return self.graded[f"{exercise}_check"]
