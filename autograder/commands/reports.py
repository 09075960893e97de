"""The commands that report on a class."""

from pathlib import Path
from statistics import fmean

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say, some
from autograder.times import spelled
from course_utils.archives import printable

_FIRST = "Before you use these grades:"
_NOTHING = "Nothing is graded yet. Run `loopcraft grade ASSIGNMENT SOURCE`."
_OUT = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the page and the table go.  [default: the course folder]",
)


@click.command()
@click.option("--student", metavar="ID", help="Explain this student's total and percent, step by step.")
def status(student: str | None) -> None:
    """Show the term at a glance, and what waits for a person. Nothing is changed."""
    if student is None:
        _show_term(Course.find())
    else:
        _explain(Course.find(), student)


def _explain(course: Course, name: str) -> None:
    from autograder.export.term import explain
    from autograder.gradebook.book import Book
    from autograder.gradebook.decisions import student_named
    from autograder.gradebook.percent import Line, about_the_weights
    from autograder.gradebook.term import Term

    with Book.of(course) as book:
        if why := book.left_out().get(student := student_named(book, name)):
            raise CourseError(f"{student} {why}")
        if not (term := Term.of(book)).graded:
            raise CourseError(_NOTHING)
        say([*explain(term, Line.of(term, student), book.policy), *about_the_weights(term)])


def _show_term(course: Course) -> None:
    from rich import box
    from rich.console import Console
    from rich.markup import escape
    from rich.table import Table

    from autograder.gradebook.book import Book
    from autograder.gradebook.percent import about_the_weights
    from autograder.gradebook.term import Term, unjoined
    from autograder.grading.summary import attention, before_use

    with Book.of(course) as book:
        term = Term.of(book)
        waiting = [*unjoined(book), *about_the_weights(term)]
        left = f" Dropped or removed: {some(sorted(gone))}." if (gone := book.left_out()) else ""
        say([f"{len(term.students)} students.{left}", str(book.policy)])
        students = [student.id for student in term.students]
    titles = ("Assignment", "Due (UTC)", "Graded", "Mean", "Late", "To mark", "No score", "Missing")
    table, extensions, excuses = Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False), [], []
    for column in term.columns:
        results = [result for result in column.results.values() if not result.excused]
        scores = [result.score or 0 for result in results if result.is_sure]
        absent = [s for s in students if s not in column.results and s not in column.found.excused]
        missing = [student for student in absent if not column.doubts(student)]
        late, to_mark = sum(r.seconds_late > 0 for r in results), sum(r.needs_manual_grade for r in results)
        table.add_row(
            escape(column.name),
            f"{column.deadline:%Y-%m-%d %H:%M}" if column.deadline else "",
            str(len(scores)),
            f"{fmean(scores):.1f} of {column.points:g}" if scores else "",
            *map(str, (late, to_mark, len(results) - len(scores) + len(absent) - len(missing), len(missing))),
        )
        extensions += [
            f"{s} has {column.name} until {spelled(time)}" for s, time in column.own_deadlines.items()
        ]
        excuses += [f"{column.name}: {some(sorted(column.found.excused))}"] if column.found.excused else []
        waiting += [
            f"{column.name}: {line}" for line in (*before_use(results), *attention(results, column.problems))
        ]
        if missing and column.is_graded:
            waiting.append(f"{column.name}: Nothing was handed in by {some(missing)}.")
    if term.columns:
        Console(width=120).print(table)
    else:
        click.echo("No assignment has a deadline or any work yet.")
    say(extensions, "Extensions:")
    say(excuses, "Excused:")
    say(waiting, "Needs your attention:")


@click.command()
@click.argument("assignment", required=False)
@click.option(
    "--sheet",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A grade sheet from your learning platform; a copy is filled in.",
)
@click.option("--column", default="", help="The sheet's column to fill in, where its title doesn't tell.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where grades.csv, feedback/ and the class report go.  [default: the course folder]",
)
def export(assignment: str | None, sheet: Path | None, column: str, out: Path | None) -> None:
    """Write grades, feedback and the class report from the gradebook, without grading again.

    With no ASSIGNMENT, write the term's table: a row a student, a column an assignment, the total and the
    percent. A sheet then gets the percent.
    """
    if column and not sheet:
        raise click.UsageError("--column names a column of the sheet that you give with --sheet.")
    course = Course.find()
    out = (out or course.root).resolve()
    if assignment is None:
        _export_term(course, sheet, column, out)
    else:
        _export_one(course, Path(assignment).name, sheet, column, out)


def _export_one(course: Course, assignment: str, sheet: Path | None, column: str, out: Path) -> None:
    from autograder.build.assignment import Lesson
    from autograder.export.writing import write_views
    from autograder.gradebook import receiving
    from autograder.gradebook.book import Book, sole_writer
    from autograder.gradebook.term import Intake
    from autograder.grading.summary import attention, before_use
    from autograder.sheets.grade_sheet import read_sheet

    if assignment not in course.settings.out_of:
        Lesson.of(course, assignment)  # Names a misspelt assignment.
    with Book.of(course) as book, sole_writer(course):
        try:
            rows = read_sheet(course, assignment, sheet, column) if sheet else None
        except CourseError:
            rows = None  # It is raised again below, once the other files are written.
        with book.changing(f"export {assignment}"), book.learning() as facts:
            if rows:
                receiving.take_in_sheet(facts, course, assignment, rows)
        say(book.tell())
        results, intake = book.results(assignment), Intake.of(book, assignment)
        if not results and not intake.problems:
            raise CourseError(
                f"Nothing of {assignment} is graded yet. Run `loopcraft grade {assignment} SOURCE`."
            )
        say([*before_use(results), *attention(results, intake.problems)], _FIRST)
        say(f"Wrote {path}" for path in write_views(book, assignment, results, out, sheet, column))


def _export_term(course: Course, sheet: Path | None, column: str, out: Path) -> None:
    from autograder.export.term import TERM, fill, table
    from autograder.export.writing import write_files
    from autograder.gradebook import receiving
    from autograder.gradebook.book import Book, sole_writer
    from autograder.gradebook.percent import Line, about_the_weights
    from autograder.gradebook.term import Term, unjoined
    from autograder.grading.summary import attention, before_use
    from autograder.sheets.grade_sheet import read_sheet

    if sheet and sheet.resolve() == out / TERM:
        raise CourseError(f"{sheet} would be written over by Loopcraft's own {TERM}. Rename the sheet.")
    rows = read_sheet(course, "", sheet, column) if sheet else None
    with Book.of(course) as book, sole_writer(course):
        with book.changing("export"):
            if rows:
                with book.learning() as facts:
                    receiving.take_in_excuses(facts, course, rows)
        term = Term.of(book)
        say(book.tell())
        warnings = [*unjoined(book), *about_the_weights(term)]
        for own in term.columns:
            results = list(own.results.values())
            warnings += [
                f"{own.name}: {line}" for line in (*before_use(results), *attention(results, own.problems))
            ]
        say(warnings, _FIRST)
        if not term.graded:
            raise CourseError(_NOTHING)
        lines = [Line.of(term, student.id) for student in term.students]
        files = {TERM: table(term, lines)}
        if sheet and rows:
            files[f"{sheet.stem}-filled{sheet.suffix}"], notes = fill(rows, lines, book.plan.people)
            say(notes, "The sheet gets the term's percent, and no one assignment's score:")
        ignoring.keep_out(course, sheet, *(written := write_files(out, files)))
        say(f"Wrote {path}" for path in written)


@click.command()
@click.argument("assignment")
@_OUT
def similar(assignment: str, out: Path | None) -> None:
    """Show answers in submitted/ that are like each other or the published solution. No mark changes."""
    from autograder.similar import report
    from autograder.similar.answers import read_class
    from autograder.similar.pairing import find_pairs
    from course_utils.render.markup import plural

    course = Course.find()
    work = read_class(course, Path(assignment).name)
    for student, cause in work.unread.items():
        click.secho(printable(f"{student} was not compared: {cause}"), fg="yellow", err=True)
    pairing = find_pairs(work)
    published = sum(pair.other is None for pair in pairing.pairs)
    click.echo(
        f"Compared {plural(len(work.answers), 'submission')}: "
        f"{plural(len(pairing.pairs) - published, 'pair')} of students to look at, "
        f"and {published} like the published solution."
    )
    written = report.write(work, pairing, out or course.root)
    ignoring.keep_out(course, *written)
    for path in written:
        click.echo(f"Wrote {path}")


@click.command()
@click.argument("assignment", default="04-fast-model")
@_OUT
def leaderboard(assignment: str, out: Path | None) -> None:
    """Time the answers in submitted/, one at a time, against PyTorch. No mark changes."""
    from rich.console import Console
    from rich.progress import track

    from autograder.export import leaderboard
    from autograder.gradebook.book import Book
    from autograder.gradebook.term import submitters
    from autograder.grading.batch import grader_for
    from course_utils.judge.verdict import cases_of
    from course_utils.processes.launch import support

    course, assignment, console = Course.find(), Path(assignment).name, Console(stderr=True)
    with Book.of(course) as book:
        folders = {name: book.folder("submitted", name, assignment) for name in submitters(book, assignment)}
        timer = leaderboard.AnswerTimer(grader_for(book, assignment))
    if not folders:
        raise CourseError(f"Nobody has handed in {assignment}. Run `loopcraft grade` on the class first.")
    if obstacle := support().obstacle:
        click.secho(f"Students' code runs without a sandbox: {obstacle}.", fg="yellow", err=True)
    queue = track(folders.items(), "Timing", console=console, disable=not console.is_terminal)
    entries = [timer.time(student, folder) for student, folder in queue]
    click.echo(f"Timed {sum(bool(entry.speedup) for entry in entries)} of {len(entries)} submissions.")
    for path in leaderboard.write(
        assignment, cases_of(timer.exercise, None)[0].label, entries, out or course.root
    ):
        ignoring.keep_out(course, path)
        click.echo(f"Wrote {path}")
