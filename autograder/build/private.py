"""Tries a lesson's private cases on its solutions, so that a wrong one stops its author and costs no mark."""

import hashlib

from autograder.build import checks, handouts
from autograder.build.lesson import as_json, read_lesson, settings_for
from autograder.course import Course, CourseError, read_text, suggest
from course_utils.files import write_whole
from course_utils.grading.jobs import digest
from course_utils.lessons import MANIFEST, PRIVATE_CASES
from course_utils.settings import Settings


def proved(course: Course, name: str, again: bool = False) -> str:
    """Gives the source of the lesson's private cases, or "". Raises unless the solutions pass them.

    They are tried once for each state of the checks, and with the settings of each release.
    """
    if not (path := course.solutions / name / PRIVATE_CASES).is_file():
        return ""
    source = read_text(path)
    if not course.lesson(name).is_file():  # A copy for Gradescope has no solutions. It was tried when packed.
        return source
    files = {file: hashlib.sha256(data).hexdigest() for file, data in checks.files(course, name).items()}
    files.pop(MANIFEST, None)
    today = as_json(settings_for(path.parent, course.settings))
    released = (today | handout.settings for handout in handouts.kept(course, name) if handout.released)
    for own in {digest(own): own for own in (today, *released)}.values():
        note = (
            course.state / "verdicts" / f"{digest([name, source, files, course.secret_seed(), own])}.proved"
        )
        if again or not note.exists():
            note.unlink(missing_ok=True)
            settings = course.settings.model_dump(exclude_unset=True) | own | {"omit": ()}
            release = ", ".join(f"{key} = {value}" for key, value in own.items() if value != today.get(key))
            _try(course, name, source, Settings.model_validate(settings), release)
            write_whole(note, b"")
    return source


def _try(course: Course, name: str, source: str, settings: Settings, release: str) -> None:
    from course_utils import exercises
    from course_utils.grading import private
    from course_utils.judge.answer import LocalAnswer
    from course_utils.judge.verdict import judge

    cells, secret = read_lesson(course.lesson(name), settings), course.secret_seed()
    file = f"{name}/{PRIVATE_CASES}"
    with checks.in_use(course, name), checks.blaming(course.solutions / file):
        found = exercises.assignment(name, settings).exercises
        functions = {exercise.id: exercise.answer for exercise in found}
        for key in private.declared(name, source).keys() - functions.keys():
            raise CourseError(
                f"{file}: the lesson has no exercise {key!r}. Name each function after an exercise's id, or "
                f"start its name with `_`.{suggest(key, functions)}"
            )
        for exercise, answer in zip(found, checks.answers(cells, functions, settings), strict=True):
            harder, cases = private.with_private(exercise, source, secret)
            if not cases or (report := judge(harder, LocalAnswer(answer, harder), secret=secret)).passed:
                continue
            if release and not judge(exercise, LocalAnswer(answer, exercise), secret=secret).passed:
                continue  # Today's solution says nothing about that release.
            case = private.failed_case(report, cases)
            raise CourseError(
                f"{case and case.place or file}: the solution of `{exercise.id}` does not pass "
                f"{case.label if case else 'with its private cases'}"
                f"{release and f' for {release}, which students have'}. {report.findings[0].message} "
                "Nobody is graded on this lesson until you mend or remove the case."
            )
