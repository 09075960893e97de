"""From a student's folder to a job, and from its verdict to a result. No gradebook is involved."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autograder.course import Course, CourseError
from autograder.grading.choosing import Submission, choose
from autograder.grading.jobs import Job, Terms, Verdict, fingerprint
from autograder.grading.layout import Layout, lay_out
from autograder.grading.lesson import Lesson, built_assignments
from autograder.grading.results import Result
from autograder.sandbox.walls import support


@dataclass(frozen=True)
class Work:
    submission: Submission
    layout: Layout
    job: Job


class Grader:
    """`hidden` names further paths that students' code must not see."""

    def __init__(self, course: Course, assignment: str, hidden: Iterable[Path | str] = ()) -> None:
        self.course, self.lesson = course, Lesson.of(course, assignment)
        settings, cells = course.settings, self.lesson.graded
        built = {
            name: cells[name].metadata.nbgrader.points for name in self.lesson.questions
        } | self.lesson.points
        if any(name in settings.omit or settings.points.get(name, now) != now for name, now in built.items()):
            raise CourseError(
                f"loopcraft.toml has changed since {assignment} was built. Run `loopcraft build`."
            )
        self.max_score = float(sum(built.values()))
        private = [course.root, course.solutions, course.state, course.root / ".git", *hidden]
        self.terms = Terms(
            assignment,
            self.lesson.points,
            settings,
            course.secret_seed(),
            self.lesson.imports,
            tuple(map(str, private)),
            fingerprint(),
        )

    @cached_property
    def _others(self) -> list[Lesson]:
        names = built_assignments(self.course)
        return [Lesson.of(self.course, name) for name in names if name != self.lesson.name]

    def require_sandbox(self) -> None:
        if self.course.settings.grading.require_sandbox and support().obstacle:
            raise CourseError(
                f"This course requires a sandbox, and there is none: {support().obstacle}. "
                "`loopcraft doctor` says how to get one."
            )

    def prepare(self, folder: Path) -> Work:
        """Raises `Refused`."""
        megabytes = self.course.settings.grading.notebook_megabytes
        submission = choose(folder, self.lesson, lambda: self._others, megabytes)
        layout = lay_out(submission.cells, self.lesson)
        return Work(submission, layout, Job(self.terms, layout.code, submission.modules))

    def result(self, student: str, work: Work | None, verdict: Verdict) -> Result:
        """Without a total."""
        return Result(
            student,
            self.lesson.name,
            "flagged" if verdict.refusal else "error" if verdict.fault else "graded",
            max_score=self.max_score,
            cause=verdict.refusal or verdict.fault,
            repairs=(*work.submission.repairs, *work.layout.repairs, *verdict.notes) if work else (),
            sandboxed=verdict.sandboxed,
            exercises=tuple(judged.result for judged in verdict.exercises),
            file=work.submission.file if work else "",
        )
