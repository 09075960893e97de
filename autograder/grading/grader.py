"""From a student's folder to a job, and from its verdict to a result. No gradebook is involved."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from autograder.build import checks, handouts, private
from autograder.build.assignment import Lesson, max_now, other_lessons
from autograder.build.source import source_notebook
from autograder.build.stamp import content_digest, read_notebook
from autograder.course import Course, CourseError
from autograder.gradebook.results import Result
from autograder.grading import isolation, workers
from autograder.grading.given import Builds, Given, KeptBuild, Way
from autograder.grading.jobs import JobInParts, Try, fingerprint
from course_utils import lessons
from course_utils.grading.cell_roles import Layout
from course_utils.grading.find_notebook import Misplaced, Submission, choose
from course_utils.grading.jobs import Job, JobOutcome, Terms
from course_utils.grading.reading import Refused
from course_utils.processes.launch import Support
from course_utils.settings import Settings


@dataclass(frozen=True)
class Work:
    """One student's notebook, read and ready to be judged."""

    submission: Submission
    layout: Layout
    job: Job
    lesson: Lesson  #: With just the exercises and questions that this student was asked, at today's points.
    is_current: bool = True  #: Whether it was made from the starter as that is now built.
    notes: tuple[str, ...] = ()  #: For the instructor, about the release that it was made from.
    #: Exercises that have been reworded since a release whose checks are lost.
    uncertain: tuple[str, ...] = ()

    def settled(self, verdict: JobOutcome) -> JobOutcome:
        """Refuses a notebook that has only some names in common with the lesson, unless it earned a mark."""
        cause = self.submission.doubt(self.job.terms.assignment)
        if not cause or verdict.fault or any(result.score for result in verdict.exercises):
            return verdict
        return JobOutcome(refusal=cause, sandboxed=verdict.sandboxed)


class Grader:
    """Grades one assignment. `hidden` names further paths that students' code must not see."""

    def __init__(self, course: Course, assignment: str, hidden: Iterable[Path | str] = ()) -> None:
        built = Lesson.of(course, assignment)
        _require_built(course, built)
        handouts.complete(course, assignment)
        #: With all that anybody is graded on, which may be more than the lesson now has.
        self.lesson = built.with_released(course)
        self.course, self.max_score = course, max_now(course, assignment) or 0
        self._builds, self._noted = Builds.of(course, built), set[bool]()
        unseen = [course.root, course.solutions, course.state, course.root / ".git", *hidden]
        self.terms = Terms(
            assignment,
            built.points,
            self._builds.current.settings(course.settings),
            course.secret_seed(),
            built.imports,
            tuple(map(str, unseen)),
            fingerprint(),
            _lesson_files(course, assignment),
            private.proved(course, assignment),
        )

    @cached_property
    def _others(self) -> list[Lesson]:
        return other_lessons(self.course, self.lesson.name)

    def require_sandbox(self) -> None:
        isolation.require_sandbox(self.course)

    def choose(self, folder: Path) -> Submission:
        """Finds the notebook to grade among a student's files. Raises `Refused`."""
        megabytes = self.course.settings.grading.notebook_megabytes
        current, *earlier = (build.lesson for build in self._builds.all)
        return choose(folder, current, lambda: self._others, megabytes, earlier)

    def recognise(self, folder: Path) -> str | None:
        """The assignment that these files are work on, "" for none of the course's, or None if unsure."""
        try:
            return self.lesson.name if self.choose(folder).is_certain else None
        except Refused as refusal:
            return refusal.other if isinstance(refusal, Misplaced) else None

    def prepare(self, folder: Path) -> Work:
        """Reads a student's files, and makes the job for them. Raises `Refused`."""
        submission = self.choose(folder)
        given = Given(submission, self._builds, self.lesson)
        made_from, judged_by, notes = given.made_from, given.releases[0], []
        if made_from.handout.settings != judged_by.handout.settings:
            notes.append(
                f"It was made for {_spelled(made_from)}, which this course has no record of handing out, so "
                f"it was judged for {_spelled(judged_by)}. If students did get that starter, put the "
                "setting back, then build and bundle once: both releases count from then on."
            )
        if lacking := given.lacking:
            notes.append(
                f"It was made from a release without {', '.join(lacking)}. Omit that again, or mark it by "
                "hand."
            )
        if spared := given.spared:
            notes.append(f"Its release did not ask for {', '.join(spared)}, so its maximum leaves that out.")
        job, lesson = _job_for(given, self.terms, self.course.settings), self.lesson.only(given.asked)
        is_current = made_from is self._builds.current
        return Work(submission, given.layout, job, lesson, is_current, tuple(notes), given.uncertain)

    def result(self, student: str, work: Work | None, verdict: JobOutcome) -> Result:
        """Makes a result with no total. The first one puts the checks that gave it on record."""
        if work and not {True, work.is_current} & self._noted:
            self._noted.add(work.is_current)
            # Students have a starter that they hand in, however it reached them.
            handouts.keep(self.course, self.lesson.name, self._builds.current.lesson.starter, work.is_current)
        unsure = [
            f"`{result.id}` was worded otherwise in its release, whose checks are lost. Today's judged it: "
            "see whether the answer is right for what was asked."
            for result in verdict.exercises
            if work and result.id in work.uncertain and result.status in ("failed", "partial")
        ]
        return Result(
            student,
            self.lesson.name,
            "flagged" if verdict.refusal else "error" if verdict.fault else "graded",
            max_score=float(sum(work.lesson.all_points.values())) if work else self.max_score,
            cause=verdict.refusal or verdict.fault,
            repairs=(*work.submission.repairs, *work.layout.repairs, *verdict.notes) if work else (),
            sandboxed=verdict.sandboxed,
            exercises=verdict.exercises,
            file=work.submission.file if work else "",
            notes=(*work.notes, *unsure) if work else (),
        )


def _require_built(course: Course, built: Lesson) -> None:
    name, settings = built.name, course.settings
    if any(key in settings.omit or settings.points.get(key, n) != n for key, n in built.all_points.items()):
        raise CourseError(f"loopcraft.toml has changed since {name} was built. Run `loopcraft build`.")
    if checks.has_own(course, name) and not lessons.ids(course.solutions / name):
        raise CourseError(f"{name} has checks that have not been built. Run `loopcraft build`.")
    # Otherwise the checks of a new question would be taken for mended checks of the built one.
    if checks.are_edited(course, name) and course.lesson(name).exists():
        solution = read_notebook(course.solution(name))
        if not solution or content_digest(solution) != content_digest(source_notebook(course, name)):
            raise CourseError(
                f"{name} and its checks have changed since it was built. Run `loopcraft build`."
            )


def _lesson_files(course: Course, assignment: str) -> dict[str, bytes]:
    """The lesson's files, and other lessons' code, so an answer that imports it fares as in a notebook."""
    names = {assignment, *(path.name for path in course.solutions.glob("*")), *lessons.stock()}
    return {
        f"{name}/{file}": data
        for name in sorted(names)
        for file, data in checks.files(course, name).items()
        if name == assignment or file.endswith((".py", lessons.MANIFEST))
    }


def _spelled(build: KeptBuild) -> str:
    return ", ".join(f"{key} = {value}" for key, value in build.handout.settings.items())


def grade_folder(course: Course, assignment: str, folder: Path, kind: Support | None = None) -> Result:
    """Grades one student in this process, as a platform's own autograder needs.

    The score is the sum of the exercises' marks; `max_score` includes the written questions.
    """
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


def _job_for(given: Given, today: Terms, settings: Settings) -> Job:
    """Makes a job, with a part for each set of checks that may judge some of its answers.

    `today` are the terms for work on the current starter, and `settings` are the course's.
    """
    submission, now, newest = given.submission, given.builds.now, given.releases[0]
    sources = (source for build in (given.made_from, *given.releases) for source in build.lesson.code)
    starter = tuple(dict.fromkeys(sources))
    parts: dict[object, Job] = {}

    def job(build: KeptBuild, way: Way) -> Job:
        terms = replace(today, settings=build.settings(settings))
        if way.version is not now or way.helpers:
            terms = _with_checks(terms, way, given.lesson.points)
        if way.version is not now:  # Private cases are written for today's question.
            terms = replace(terms, private="")
        code = given.layout_for(build).code
        return Job(terms, code, submission.modules, data=submission.helpers.data, starter=starter)

    def as_try(key: str, build: KeptBuild, way: Way) -> Try:
        if (part := (build, way.version, way.helpers and id(way.helpers))) not in parts:
            parts[part] = job(build, way)
        is_earlier = build is not newest or way.version is not now
        note = f"`{key}` has its mark for what an earlier release asked." if is_earlier else ""
        spare = as_try(key, build, way.spare) if way.spare else None
        return Try(list(parts).index(part), way.id, spare, note)

    tries = {
        key: tuple(as_try(key, build, way) for build, way in ways) for key, ways in given.ways.items() if ways
    }
    plain = job(newest, Way(now, ""))
    if [plain] == list(parts.values()) and tries == {key: (Try(0, key),) for key in today.points}:
        return plain
    return JobInParts(**vars(plain), parts=tuple(parts.values()), tries=tries)


def _with_checks(terms: Terms, way: Way, points: dict[str, float]) -> Terms:
    """The terms with those checks in place of today's, at today's points."""
    files, inside = way.files, f"{terms.assignment}/"
    judged = {key: points.get(key, own) for key, own in way.version.release.points.items()}
    listed = [entry["id"] for entry in json.loads(files[lessons.MANIFEST])["exercises"]]
    changes = {"points": judged, "omit": tuple(key for key in listed if key not in judged)}
    others = {name: data for name, data in terms.lessons.items() if not name.startswith(inside)}
    return replace(
        terms,
        points=judged,
        settings=terms.settings.model_copy(update=changes),
        preload=way.version.release.imports,
        lessons=others | {inside + name: data for name, data in files.items()},
    )
