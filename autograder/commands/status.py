"""`loopcraft status`."""

from statistics import fmean

import click

from autograder.course import Course
from autograder.terminal import say, some
from autograder.times import spelled


@click.command()
def command() -> None:
    """Show the term at a glance, and what waits for a person. Nothing is changed."""
    from rich import box
    from rich.console import Console
    from rich.markup import escape
    from rich.table import Table

    from autograder.grading.summary import attention, before_use
    from autograder.record.gradebook import Book
    from autograder.record.term import Term, unjoined

    with Book.of(Course.find()) as book:
        term, waiting = Term.of(book), unjoined(book)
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
