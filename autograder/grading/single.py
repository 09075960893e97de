"""Grades one student in this process and without a gradebook, as a platform's own autograder needs."""

from dataclasses import replace
from pathlib import Path

from autograder.course import Course
from autograder.gradebook.results import Result
from autograder.grading import workers
from autograder.grading.grader import Grader
from course_utils.grading.jobs import JobOutcome
from course_utils.grading.reading import Refused
from course_utils.processes.launch import Support


def grade_folder(course: Course, assignment: str, folder: Path, kind: Support | None = None) -> Result:
    """The score is the sum of the exercises' marks; `max_score` includes the written questions."""
    grader = Grader(course, assignment, [folder])
    if not kind:
        grader.require_sandbox()
    try:
        work = grader.prepare(folder)
    except Refused as refusal:
        return grader.result(folder.name, None, JobOutcome(refusal=str(refusal)))
    verdict = workers.work(work.job, kind)
    result = grader.result(folder.name, work, work.settled(verdict))
    if result.status != "graded":
        return result
    return replace(
        result,
        score=round(sum(exercise.score for exercise in result.exercises), 6),
        needs_manual_grade=any(map(work.layout.is_answered, work.lesson.questions)),
    )
