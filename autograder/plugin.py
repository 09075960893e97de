"""Puts Loopcraft's grader and record behind nbgrader's unchanged commands and the formgrader's buttons.

nbgrader's own hooks come too late: before any of them runs, it has passed over a misnamed notebook,
failed on a damaged one, or kept an old mark. So the steps' `start` is wrapped, and ordinary assignments
go on to nbgrader's own.
"""

import glob
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial, wraps
from typing import Any

from nbgrader.apps import DbAssignmentRemoveApp, DbStudentRemoveApp, ExportApp, NbGraderAPI
from nbgrader.converters import Autograde, GenerateFeedback, NbGraderException
from nbgrader.exchange import ExchangeError, abc, default
from nbgrader.utils import temp_attrs
from traitlets.config import Application, Config

from autograder import configuration
from autograder.build import exchange as releasing
from autograder.build.assignment import built_assignments
from autograder.configuration import find_alembic
from autograder.course import SETTINGS_FILE, Course, CourseError
from autograder.gradebook.book import Book, sole_writer
from autograder.gradebook.results import Result
from autograder.grading import isolation
from autograder.terminal import explained
from course_utils.launcher import validate

Stock = Callable[[], None]


def configure(c: Config) -> None:
    """Call this from nbgrader_config.py."""
    ours = "autograder.export.gradebook_csv.GradebookCsv"
    c.ExportApp.plugin_class = configuration.outer().ExportApp.get("plugin_class", ours)
    for step, start in _STARTS.items():
        step.start = start
    for name, button in _BUTTONS.items():
        setattr(NbGraderAPI, name, button)
    releasing.configure()
    validate.configure()
    find_alembic()


def _wrapped(kind: Any, command: str, run: Callable[[Any, Book, str, Stock], None]) -> Callable[[Any], None]:
    stock = kind.start

    def start(step: Any) -> None:
        course = Course(step.coursedir.root)
        # One server may hold other courses too.
        if not (course.root / SETTINGS_FILE).exists() and not built_assignments(course):
            return stock(step)
        try:
            with explained(), Book(course, step.coursedir, step.config) as book, sole_writer(course):
                try:
                    run(
                        step,
                        book,
                        f"nbgrader {command} {step.coursedir.assignment_id}".strip(),
                        partial(stock, step),
                    )
                finally:
                    for line in book.tell():
                        step.log.warning("%s", line)
        except CourseError as error:
            step.log.error(error.message)
            if isinstance(step, Application):
                raise SystemExit(1) from None
            raise (ExchangeError if isinstance(step, abc.Exchange) else NbGraderException)(
                error.message
            ) from None

    return start


def _ours(step: Any, course: Course) -> list[str]:
    wanted = step.coursedir.assignment_id
    ours = [name for name in built_assignments(course) if fnmatchcase(name, wanted)]
    # A lesson that is not built must not fall to nbgrader, which would run it without a sandbox.
    return ours + [name for name in course.lessons() if name == wanted and name not in ours]


def _convert(converter: Any, book: Book, label: str, stock: Stock, count: int, step: str) -> None:
    """Gives nbgrader its own assignments. `count` says how many submissions to ours were dealt with."""
    folders, ours = converter.coursedir, _ours(converter, book.course)
    if ours and not glob.has_magic(folders.assignment_id):
        if not count:
            raise CourseError(
                f"No submissions were matched by '{book.folder(step, folders.student_id, ours[0])}'"
            )
        return
    skipped, left, is_wanted = {*ours, *book.course.lessons()}, book.left_out(), converter.init_destination
    if isinstance(converter, Autograde):  # nbgrader runs only what is in the gradebook.
        for name in {given.name for given in book.gradebook.assignments} - skipped:
            if fnmatchcase(name, folders.assignment_id) and book.students_in(step, name):
                isolation.require_opt_out(book.course, name)
    converter.init_destination = lambda assignment, student: (
        assignment not in skipped and student not in left and is_wanted(assignment, student)
    )
    _as_stock(converter, book, label, stock)


def _as_stock(_step: Any, book: Book, label: str, stock: Stock) -> None:
    """nbgrader's own step has its own connection, so the record is put right before it and after it."""
    book.put_right(label)
    try:
        stock()
    finally:
        book.put_right(label)


def _autograde(converter: Autograde, book: Book, label: str, assignment: str) -> int:
    from autograder.grading.batch import grade_class, grader_for
    from autograder.grading.summary import attention, before_use

    def track(results: Iterator[Result], total: int) -> Iterator[Result]:
        for number, result in enumerate(results, 1):
            log.info("[%d/%d] Judged %r, %s", number, total, result.student, assignment)
            yield result

    log, grader, pattern = converter.log, grader_for(book, assignment), converter.coursedir.student_id
    converter.run_pre_convert_hook()
    done = grade_class(book, grader, label, pattern, only_known=not converter.create_student, track=track)
    converter.run_post_convert_hook()
    results = [result for result in book.results(assignment) if result.student in done.students]
    for result in results:
        marks = f"{result.score:g} of {result.max_score:g}" if result.is_sure else "no score"
        log.info("%r, %s: %s", result.student, assignment, marks)
        for repair in result.repairs:
            log.info("    %r", repair)
    problems = done.kept_out | dict.fromkeys(
        done.unknown, "There is no student with this id in the database."
    )
    lines = list(attention(results, problems))
    for line in (*before_use(results), *lines):
        log.warning("%s", line)
    if done.unknown or any(result.status == "error" for result in results):
        raise CourseError("Some submissions have no score through no fault of their own: see above.")
    # The formgrader's button is for one student, and its success would say that they have a score.
    is_button = isinstance(converter.parent, NbGraderAPI) and not glob.has_magic(
        converter.coursedir.assignment_id
    )
    if is_button and lines and not any(result.status == "graded" for result in results):
        raise CourseError(lines[0])
    return len(done.students) + len(problems)


def _generate_feedback(step: Any, book: Book, assignment: str, only_existing: bool = False) -> int:
    from autograder.export.feedback import write_feedback
    from autograder.grading.summary import attention, before_use

    pattern = step.coursedir.student_id or "*"
    results = [r for r in book.results(assignment) if r.student == pattern or fnmatchcase(r.student, pattern)]
    if only_existing:
        results = [
            result for result in results if book.folder("feedback", result.student, assignment).exists()
        ]
    for line in (*before_use(results), *attention(results, {})):
        step.log.warning("%s", line)
    write_feedback(book, assignment, results)
    return sum(result.is_sure for result in results)


def _grading(converter: Autograde, book: Book, label: str, stock: Stock) -> None:
    count = sum(_autograde(converter, book, label, name) for name in _ours(converter, book.course))
    _convert(converter, book, label, stock, count, "submitted")


def _feedback(converter: GenerateFeedback, book: Book, label: str, stock: Stock) -> None:
    converter.run_pre_convert_hook()
    book.put_right(label)
    count = sum(_generate_feedback(converter, book, name) for name in _ours(converter, book.course))
    _convert(converter, book, label, stock, count, "autograded")
    converter.run_post_convert_hook()


def _release_feedback(exchange: Any, book: Book, label: str, stock: Stock) -> None:
    """The exchange hands a page only to one who submitted through it, and fails on anyone else."""
    from autograder.export.feedback import EXCHANGE_FILES

    book.put_right(label)
    folders, name = exchange.coursedir, exchange.coursedir.assignment_id
    if name in book.course.lessons():
        _generate_feedback(exchange, book, name, only_existing=True)
    pages = {s for s in book.students_in("feedback", name) if fnmatchcase(s, folders.student_id or "*")}
    pages -= (left := book.left_out().keys())
    if not pages:
        raise CourseError(f"There is no feedback on {name} to release. Generate it first.")
    outside = sorted(
        s for s in pages if not all((book.folder("feedback", s, name) / f).exists() for f in EXCHANGE_FILES)
    )
    news = (
        f"Not released, as this work did not come through the exchange: {', '.join(outside)}. Their pages "
        f"are in {folders.feedback_directory}/, and `loopcraft export {name}` packs them for a learning "
        "platform."
    )
    if len(outside) == len(pages):
        raise CourseError(news)
    with temp_attrs(folders, student_id_exclude=",".join([folders.student_id_exclude, *outside, *left])):
        stock()
    if outside:
        exchange.log.warning("%s", news)


def _export(_app: ExportApp, book: Book, label: str, stock: Stock) -> None:
    book.put_right(label)
    stock()


def _plainly(button: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """The formgrader shows a failure's traceback, where our own message is all that there is to say."""

    @wraps(button)
    def press(*arguments: Any, **options: Any) -> dict[str, Any]:
        outcome = button(*arguments, **options)
        _, *ours = re.split(
            r"^[\w.]*(?:NbGraderException|ExchangeError): ", outcome.get("error", ""), flags=re.M
        )
        return outcome | {"error": ours[-1].strip()} if ours and "Traceback" not in ours[-1] else outcome

    return press


_STARTS = {
    Autograde: _wrapped(Autograde, "autograde", _grading),
    GenerateFeedback: _wrapped(GenerateFeedback, "generate_feedback", _feedback),
    default.ExchangeReleaseFeedback: _wrapped(
        default.ExchangeReleaseFeedback, "release_feedback", _release_feedback
    ),
    ExportApp: _wrapped(ExportApp, "export", _export),
    DbStudentRemoveApp: _wrapped(DbStudentRemoveApp, "db student remove", _as_stock),
    DbAssignmentRemoveApp: _wrapped(DbAssignmentRemoveApp, "db assignment remove", _as_stock),
}
_BUTTONS = {
    name: _plainly(getattr(NbGraderAPI, name))
    for name in (
        "generate_assignment",
        "release_assignment",
        "autograde",
        "generate_feedback",
        "release_feedback",
    )
}
