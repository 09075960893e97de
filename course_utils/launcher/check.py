"""`check NOTEBOOK`: the marks that a saved notebook would get."""

import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from course_utils.grading.jobs import ExerciseResult
    from course_utils.grading.rehearsal import Rehearsal
    from course_utils.grading.saved import WrittenAnswer

STATES = {
    "passed": "passed",
    "partial": "partly right",
    "failed": "not right yet",
    "unanswered": "not answered yet",
    "error": "no mark: the checker itself failed",
}
VISIBLE = "Grading tries further inputs too, so an answer must be right in general."


@click.command()
@click.argument("notebook", type=click.Path(path_type=Path, readable=False))
def command(notebook: Path) -> None:
    """Show the marks that a saved notebook would get.

    It runs the file as grading will, on the visible cases, and lists each mark, any written answer that is
    blank, and any line that grading would skip. It leaves the notebook as it is. The exit status is 0
    whatever the marks are, and 1 where there are none to give.
    """
    from course_utils.grading.reading import Refused
    from course_utils.grading.rehearsal import rehearse
    from course_utils.updating import watching

    say(watching.news(notebook, notebook.resolve().parent.name))
    try:
        found = rehearse(notebook)
    except Refused as refusal:
        raise click.ClickException(printable(str(refusal))) from None
    say([as_text(found)])
    if found.fault:
        raise click.ClickException(printable(found.fault))


def say(lines: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows can't take every letter.
        sys.stdout.reconfigure(errors="replace")
    for line in lines:
        click.echo(printable(line))


def as_text(found: "Rehearsal") -> str:
    return printable("\n".join(_lines(found)))


def printable(text: str) -> str:
    """Blanks control characters, since a notebook's own text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _lines(found: "Rehearsal") -> Iterator[str]:
    width = max(len(entry.id) for entry in (*found.exercises, *found.written))  # type: ignore[attr-defined]
    yield f"{found.assignment}, as it was last saved:\n"
    for result in found.exercises:
        score = "-" if result.status == "error" else f"{result.score:g}"
        yield f"  {result.id:{width}}  {score:>4} / {result.points:<3g} {state(result)}"
        if result.findings and result.status != "unanswered":
            yield indent(str(result.findings[0]), " " * 6)
    for answer in found.written:
        score, words = written_state(answer)
        yield f"  {answer.id:{width}}  {score:>4} / {answer.points:<3g} {words}"
    yield f"\n{total(found)}"
    if found.notes:
        yield "\nNotes on how it ran:"
        yield from (f"  - {note}" for note in found.notes)
    if found.files:
        yield f"\n{hand_in(found)}"
    yield f"\n{VISIBLE}"


def state(result: "ExerciseResult") -> str:
    return "right numbers only" if result.status == "partial" and not result.score else STATES[result.status]


def written_state(answer: "WrittenAnswer") -> tuple[str, str]:
    """Gives a written answer's mark so far, and the reason for it."""
    if answer.is_blank:
        return "0", "written answer: blank"
    return "?", f"written answer: {'a person marks it' if answer.is_found else 'its cell was not found'}"


def total(found: "Rehearsal") -> str:
    blank = sum(answer.points for answer in found.written if answer.is_blank)
    waiting = sum(answer.points for answer in found.written if not answer.is_blank)
    line = f"Total: {found.score:g} of {found.points:g} automatic points."
    line += f" Blank written answers lose {blank:g} more." if blank else ""
    return line + (f" A person marks {waiting:g} more." if waiting else "")


def hand_in(found: "Rehearsal") -> str:
    folders = ", in a zip that keeps the folders" if any("/" in file for file in found.files) else ""
    return f"Hand in these with the notebook{folders}: {', '.join(found.files)}."
