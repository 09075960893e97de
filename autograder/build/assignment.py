"""A course's assignments as they are now built."""

import copy
from collections.abc import Collection

from nbformat import NotebookNode
from nbgrader.utils import compute_checksum

from autograder.build import handouts
from autograder.build.release import built_starter
from autograder.build.stamp import content_digest, is_stamped, read_notebook
from autograder.build.versions import counterpart
from autograder.course import Course, CourseError, suggest
from course_utils.grading.release import Release, grade_id


def built_assignments(course: Course) -> list[str]:
    """The assignments that `loopcraft build` made. Any other in solutions/ is an ordinary nbgrader one."""
    names = sorted(folder.name for folder in course.solutions.glob("*"))
    return [name for name in names if is_built(course, name)]


def is_built(course: Course, name: str) -> bool:
    return (found := read_notebook(course.solution(name))) is not None and is_stamped(found)


def points_now(course: Course, name: str) -> dict[str, float] | None:
    """The points, with loopcraft.toml's changes since the build. An ordinary nbgrader assignment has None."""
    solution = read_notebook(course.solution(name))
    if solution is None or not is_stamped(solution):
        return None
    settings, built = course.settings, Lesson(name, solution).with_released(course).all_points
    return {
        key: settings.points.get(key, points) for key, points in built.items() if key not in settings.omit
    }


def max_now(course: Course, name: str) -> float | None:
    """The maximum of a student who has handed nothing in: that of the newest release, at today's points."""
    points, solution = points_now(course, name), read_notebook(course.solution(name))
    if points is None or solution is None:
        return None
    released = [handout.starter for handout in handouts.kept(course, name) if handout.released]
    keys = Lesson(name, solution).all_points.keys()
    # To derive the starter is slow, and is needed only where the newest release asks something else.
    if released and (theirs := Lesson(name, released[0]).all_points.keys()) != keys:
        is_out = content_digest(Lesson.of(course, name).starter) in map(content_digest, released)
        keys = keys if is_out else theirs
    return float(sum(points.get(key, 0) for key in keys))


def other_lessons(course: Course, name: str) -> "list[Lesson]":
    """The other lessons, to tell notebooks apart. Released starters are quicker to read than to derive."""
    names = (other for other in built_assignments(course) if other != name)
    starters = ((other, read_notebook(course.starter(other))) for other in names)
    return [Lesson(other, starter) if starter else Lesson.of(course, other) for other, starter in starters]


class Lesson(Release):
    @classmethod
    def of(cls, course: Course, name: str) -> "Lesson":
        if starter := built_starter(course, name):
            return cls(name, starter)
        if read_notebook(course.solution(name)) is None and course.lesson(name).exists():
            raise CourseError(f"{course.solution(name)} is missing or damaged. Run `loopcraft build`.")
        if (course.solutions / name).is_dir():
            raise CourseError(f"{name} is an ordinary nbgrader assignment: run `nbgrader autograde {name}`.")
        raise CourseError(f"There is no assignment {name!r}.{suggest(name, built_assignments(course))}")

    def with_released(self, course: Course) -> "Lesson":
        """Adds the exercises and questions that only an earlier release has, which count for its students."""
        lesson, settings = self, course.settings
        for handout in handouts.kept(course, self.name):
            earlier = Lesson(self.name, handout.starter)
            for key in earlier.all_points if handout.released else ():
                if key in lesson.graded or key in settings.omit:
                    continue
                later = counterpart(key, earlier, self)
                points = settings.points.get(
                    key, self.all_points[later] if later else earlier.all_points[key]
                )
                lesson = lesson._with([*lesson.starter.cells, *earlier._cells_of(key, points)])
        return lesson

    def only(self, keys: Collection[str]) -> "Lesson":
        """The lesson with only these exercises and questions."""
        gone = {name for key in self.all_points if key not in keys for name in (key, f"{key}_check")}
        return self._with([c for c in self.starter.cells if grade_id(c) not in gone]) if gone else self

    def _with(self, cells: list[NotebookNode]) -> "Lesson":
        return Lesson(self.name, NotebookNode(self.starter | {"cells": cells}))

    def _cells_of(self, key: str, points: float) -> list[NotebookNode]:
        """An answer with its check, or a written question with its answer."""
        at = self.starter.cells.index(self.graded[key]) - (key in self.questions)
        cells = copy.deepcopy(self.starter.cells[at : at + 2])
        if cells[1].metadata.nbgrader.points != points:
            cells[1].metadata.nbgrader.points = points
            cells[1].metadata.nbgrader.checksum = compute_checksum(cells[1])
        return cells
