"""What the commands print: lines that may hold students' own text, and a failing disk as one sentence."""

import errno
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from autograder.course import CourseError
from course_utils.archives import printable

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_KEPT = (
    "and run the command again. No mark was lost, but the grades and feedback may be out of date until then."
)


def say(lines: Iterable[str], heading: str = "") -> None:
    """Prints the lines under the heading, which is left out where there are none."""
    for number, line in enumerate(lines):
        if heading and not number:
            click.secho(heading, fg="yellow", bold=True)
        click.echo(("  " if heading else "") + printable(line))


def some(names: list[str], separator: str = ", ", most: int = 8) -> str:
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if sentence := _sentence(error):
            raise CourseError(sentence) from None
        raise


def _sentence(error: BaseException | None) -> str:
    # SQLAlchemy and nbgrader each wrap the database's own error in one of theirs.
    while error and not isinstance(error, OSError | sqlite3.Error | CourseError):
        error = error.__cause__ or error.__context__
    if isinstance(error, OSError) and error.errno != errno.EPIPE:
        where = f" ({error.filename})" if error.filename else ""
        if error.errno in _NO_ROOM:
            return (
                f"The disk is full, or a limit on it is reached: {error.strerror}{where}. Free some space, "
                f"{_KEPT}"
            )
        return f"A file can't be read or written: {error.strerror or error}{where}. Mend that, {_KEPT}"
    if isinstance(error, sqlite3.OperationalError):
        return (
            f"The gradebook can't be read or written: {error}. See that the disk is not full, that you may "
            f"write in the course's folder and that no other program holds the file, {_KEPT}"
        )
    return ""
