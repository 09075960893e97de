"""Assignments with no notebook, such as a quiz or an exam. `[out_of]` in loopcraft.toml names them.

In nbgrader's tables each is one notebook of written questions. So its marks are kept, restored and exported
as all others are.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from nbgrader.api import Gradebook, MissingEntry

from autograder.course import SETTINGS_FILE, Course, CourseError
from autograder.gradebook.entries import Key, SubmissionRow
from autograder.gradebook.facts import AssignmentFacts, Facts
from autograder.gradebook.results import Mark, Result

#: The one question of an assignment that has a single mark.
TOTAL = "total"


def points(course: Course, facts: Facts, name: str) -> dict[str, float]:
    """Gives each question's points. An assignment of any other kind has none."""
    if (given := course.settings.out_of.get(name)) is None:
        # Marks that were entered go on counting if their line is deleted.
        return facts.assignments.get(name, AssignmentFacts()).out_of
    if (course.solutions / name).exists():
        raise CourseError(
            f"{SETTINGS_FILE}: [out_of] is for work with no notebook, and {name} is in solutions/. Give it "
            "another name."
        )
    return dict(given) if isinstance(given, dict) else {TOTAL: given}


def register(gradebook: Gradebook, facts: Facts, name: str, worth: Mapping[str, float]) -> None:
    """Enters the assignment and its questions. A question that is no longer listed keeps its marks."""
    gradebook.update_or_create_assignment(name)
    try:
        gradebook.find_notebook(name, name)
    except MissingEntry:
        gradebook.add_notebook(name, name, kernelspec="{}")
    for question, top in worth.items():
        gradebook.update_or_create_grade_cell(question, name, name, max_score=top, cell_type="markdown")
        gradebook.update_or_create_solution_cell(question, name, name)
    facts.of(name).out_of = dict(worth)


def results(
    name: str, worth: Mapping[str, float], found: Mapping[Key, SubmissionRow], students: Iterable[str]
) -> Iterator[Result]:
    """Once anybody has a mark, everybody has a result. One that lacks a mark is in doubt, and is not 0."""
    if not any(entry.parts for (assignment, _), entry in found.items() if assignment == name):
        return
    for student in sorted(students):
        entry = found.get((name, student))
        held = {mark.id: mark for mark in entry.marks} if entry else {}
        marks = [replace(held.get(key, Mark(key, top, True)), points=top) for key, top in worth.items()]
        doubts = [
            f"{mark.id} has the mark {mark.manual:g}, and is worth {mark.points:g}. Enter it again."
            for mark in marks
            if mark.manual is not None and not 0 <= mark.manual <= mark.points
        ]
        if lacking := [mark.id for mark in marks if mark.score is None]:
            which = f" for {', '.join(lacking)}" if len(lacking) < len(marks) else ""
            doubts.append(f"There is no mark{which}. Enter one, such as 0, or use `loopcraft excuse`.")
        yield Result(
            student,
            name,
            "graded",
            score=None if lacking else round(sum(mark.score or 0 for mark in marks), 6),
            max_score=round(sum(worth.values()), 6),
            marks=tuple(mark for mark in marks if mark.score is not None),
            doubts=tuple(doubts),
        )
