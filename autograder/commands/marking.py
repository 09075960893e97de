"""The commands for marking by question."""

import getpass
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import click

from autograder import ignoring
from autograder.course import Course, CourseError
from autograder.terminal import say
from course_utils.archives import printable

if TYPE_CHECKING:
    from autograder.gradebook.written import Answers

_MOST_PROBLEMS = 40


def _markers(_context: click.Context, _option: click.Parameter, given: str | None) -> list[str]:
    names = [] if given is None else [name.strip() for name in given.strip(", ").split(",")]
    for name in names:
        if not re.fullmatch(r"\w([\w .'@-]{0,60}\w)?", name):
            raise click.BadParameter(f"{name!r} can't be part of a file's name. Write the names as m1,m2,m3.")
    if len({name.casefold() for name in names}) < len(names):
        raise click.BadParameter("a marker is named twice.")
    return names


@click.command()
@click.argument("assignment")
@click.option(
    "--markers",
    metavar="A,B",
    callback=_markers,
    help="Those who share the answers.  [default: the last run's, or your login]",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the pages and the CSV files go.  [default: marking/ in the course folder]",
)
@click.option("--who", is_flag=True, help="Write nothing, and list who gave each mark.")
def marking(assignment: str, markers: list[str], out: Path | None, who: bool) -> None:
    """Share the written answers that wait among markers. Each gets a page and a CSV, without names."""
    from autograder.build.assignment import Lesson
    from autograder.gradebook.book import Book, sole_writer
    from autograder.gradebook.written import Answers
    from autograder.marking.handing import hand_out

    course, name = Course.find(), Path(assignment).name
    if name not in course.settings.out_of:
        Lesson.of(course, name)  # Names a misspelt assignment.
    elif not who:
        raise CourseError(f"{name} has no notebook, so there are no answers to show. Use `loopcraft enter`.")
    with sole_writer(course), Book.of(course) as book:
        answers = Answers(book, name, book.results(name))
        if not answers.results and not who:
            raise CourseError(f"Nothing of {name} is graded yet. Run `loopcraft grade {name} SOURCE`.")
        place = (out or course.root / "marking").resolve()
        say(_who(answers) if who else hand_out(answers, markers, place, getpass.getuser()))


def _who(answers: "Answers") -> Iterator[str]:
    from autograder.gradebook.written import by_hand

    given = defaultdict(list)
    for student, result in answers.results.items():
        for mark in result.marks:
            if (value := by_hand(mark)) is not None:
                marker = answers.marker(student, mark)
                given[mark.id, marker].append(value)
                yield f"{student}, {mark.id}: {value:g} of {mark.points:g}, from {marker}"
    for (question, marker), values in sorted(given.items()):
        yield f"{question}: {len(values):,} from {marker}, with a mean of {fmean(values):.2f}."
    if not given:
        yield f"Nobody has given a mark in {answers.name} yet."


@click.command()
@click.argument(
    "files", nargs=-1, required=True, metavar="FILE...", type=click.Path(True, dir_okay=False, path_type=Path)
)
@click.option("--skip", is_flag=True, help="Leave out the rows that have a problem, and enter the rest.")
@click.option("--replace", is_flag=True, help="Let these marks replace those that somebody else gave.")
def enter(files: tuple[Path, ...], skip: bool, replace: bool) -> None:
    """Take in marks from markers' files, or those of a quiz, an exam or a project.

    FILE is a CSV with the columns student, assignment, question and mark and, if wanted, comment and marker.
    If any row has a problem, nothing is entered.
    """
    from autograder.gradebook import entering
    from autograder.gradebook.book import Book
    from autograder.grading.summary import before_use
    from autograder.sheets import marks

    course, rows = Course.find(), [row for file in files for row in marks.read(file)]
    ignoring.keep_out(course, *files)
    if not (marked := [row for row in rows if row.is_marked]):
        raise CourseError(f"There is no mark in {' or '.join(map(str, files))}. Nothing was entered.")
    with Book.of(course) as book:
        with book.changing(f"enter {' '.join(file.name for file in files)}"):
            checked = entering.check(book, marked, replace)
            problems = [
                printable(line) for text in checked.problems[:_MOST_PROBLEMS] for line in text.split("\n")
            ]
            if more := checked.problems[_MOST_PROBLEMS:]:
                problems.append(f"There are {len(more):,} more.")
            if problems and not (skip and checked.sound):
                advice = [
                    "Mend these rows" + ", or add --skip to enter only the others" * bool(checked.sound) + "."
                ]
                if checked.disputed:
                    advice.append("To put the file's marks in place of the gradebook's, add --replace.")
                raise CourseError.listing("Nothing was entered.", problems, " ".join(advice))
            lines = entering.write(book, checked)
        say(problems, "These rows were left out:")
        if blank := len(rows) - len(marked):
            lines.append(f"Rows with no mark, from which nothing was taken: {blank:,}.")
        for name in dict.fromkeys(given.answers.name for given in checked.sound):
            lines += [f"{name}: {line}" for line in before_use(book.results(name))]
        say([*lines, *book.tell(), "`loopcraft export ASSIGNMENT` writes the grades and the feedback anew."])
