"""Grades as CSV: one assignment's table, and how a spreadsheet's cells are written."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal

from nbgrader.api import Student

from autograder.gradebook.lateness import duration
from autograder.gradebook.results import Result
from autograder.intake.identity import Identity, is_respelled
from course_utils.archives import printable
from course_utils.render.markup import plural


def about(student: Student) -> list[str]:
    """Gives the cells that say who a row is."""
    return [
        as_text(fact or "") for fact in (student.id, student.last_name, student.first_name, student.email)
    ]


def grades(results: Sequence[Result], whos: Mapping[str, Identity]) -> bytes:
    rows = [["student", "assignment", "score", "max_score", "status"]]
    ids = {result.student for result in results}
    for result in results:
        # The instructor's own name for a student, where the id had to be spelled otherwise.
        who = whos[result.student]
        name = who.name if who.name not in ids and is_respelled(who, result.student) else result.student
        status = "excused" if result.excused else "flagged" if result.doubts else result.status
        score = as_number(result.score if status == "graded" else None)
        rows.append([as_text(name), as_text(result.assignment), score, f"{result.max_score:g}", status])
    return as_csv(rows)


def cost_of_lateness(result: Result) -> str:
    slip = f" and used {plural(result.slip_days, 'slip day')}" if result.slip_days else ""
    penalty = two_decimals(result.late_penalty) if result.late_penalty else "nothing"
    return f"It came {duration(result.seconds_late)} late{slip}, and {penalty} was taken off."


def as_number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 6):.10g}"


def as_text(value: str) -> str:
    """Makes text safe in a CSV. Spreadsheets run a cell that starts like a formula, even after a `;`."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", printable(value))


def two_decimals(score: float) -> str:
    if not abs(score) < 1e15:  # A marker's slip, which has more digits than Decimal keeps.
        return f"{score:g}"
    rounded = Decimal(f"{score:.8f}").quantize(Decimal("0.01"), ROUND_HALF_UP)
    return f"{rounded:f}".rstrip("0").removesuffix(".")


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Writes the rows as they are. Pass each cell that holds somebody's text through `as_text` first."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")
