"""Puts Loopcraft's grader behind the unchanged `nbgrader autograde` and the formgrader's button.

nbgrader's own hooks come too late: before any of them runs, it has passed over a misnamed notebook,
failed on a damaged one, or kept an old mark. So the converter's `start` is wrapped, and ordinary assignments
go on to it.
"""

import glob
from fnmatch import fnmatchcase
from pathlib import Path

from nbgrader.converters import Autograde, NbGraderException
from traitlets.config import Config

from autograder.build.release import find_alembic
from autograder.course import Course, CourseError
from autograder.grading.book import Book
from autograder.grading.lesson import built_assignments

_stock_start = Autograde.start


def configure(c: Config) -> None:
    """Call this from nbgrader_config.py."""
    c.ExportApp.plugin_class = "autograder.grading.gradebook_csv.GradebookCsv"
    Autograde.start = _start
    find_alembic()


def _start(converter: Autograde) -> None:
    folders = converter.coursedir
    course = Course(folders.root)
    ours = [name for name in built_assignments(course) if fnmatchcase(name, folders.assignment_id)]
    # A lesson that is not built must not fall to nbgrader, which would run it without a sandbox.
    ours += [name for name in course.lessons() if name == folders.assignment_id and name not in ours]
    try:
        count = sum(_grade(converter, course, name) for name in ours)
    except CourseError as error:
        converter.log.error(error.message)
        raise NbGraderException(error.message) from None
    if not ours or glob.has_magic(folders.assignment_id):
        skipped = {*ours, *course.lessons()}
        converter.init_destination = lambda assignment, student: (
            assignment not in skipped and Autograde.init_destination(converter, assignment, student)
        )
        _stock_start(converter)
    elif not count:
        where = Path(folders.format_path(folders.submitted_directory, folders.student_id, ours[0]))
        converter.log.error("No submissions were matched by '%s'", where)
        raise NbGraderException(f"No submissions were matched by '{where}'")


def _grade(converter: Autograde, course: Course, assignment: str) -> int:
    from autograder.grading.batch import Batch, submitters
    from autograder.grading.summary import attention

    log, results = converter.log, []
    with Book(course, converter.coursedir, converter.config) as book:
        batch = Batch(book, assignment, converter.permissions)
        students = submitters(book, assignment, converter.coursedir.student_id)
        unknown = [] if converter.create_student else set(students) - {s.id for s in book.gradebook.students}
        converter.run_pre_convert_hook()
        for result in batch.run(student for student in students if student not in unknown):
            results.append(result := book.with_totals(result))
            marks = "no score" if result.score is None else f"{result.score:g} of {result.max_score:g}"
            log.info("[%d/%d] %r, %s: %s", len(results), len(students), result.student, assignment, marks)
            for repair in result.repairs:
                log.info("    %r", repair)
        converter.run_post_convert_hook()
    for line in attention(
        results, dict.fromkeys(unknown, "There is no student with this id in the database.")
    ):
        log.warning("%s", line)
    if unknown or any(result.status == "error" for result in results):
        raise CourseError("Some submissions have no score through no fault of their own: see above.")
    return len(students)
