"""The leaderboard as a page to show the class, and as a table for the instructor."""

from collections.abc import Sequence
from pathlib import Path

from autograder.export.summary import template
from autograder.export.tables import as_csv, as_text
from autograder.export.writing import write_files
from autograder.grading.answer_timing import TimedAnswer
from course_utils.render.charts import duration


def write(assignment: str, case: str, entries: Sequence[TimedAnswer], out: Path) -> list[Path]:
    """Writes the page, which names only those with a time, and the table, which says why others have none."""
    entries = sorted(entries, key=lambda entry: (-entry.speedup, entry.student))
    rows = [["student", "speedup", "seconds", "baseline_seconds", "cause"]]
    for entry in entries:
        values = (entry.speedup, entry.seconds, entry.baseline)
        figures = (f"{value:.4g}" if value else "" for value in values)
        rows.append([as_text(entry.student), *figures, as_text(entry.cause)])
    timed = [entry for entry in entries if entry.speedup]
    page = template("leaderboard.html.j2").render(
        assignment=assignment, case=case, entries=timed, duration=duration
    )
    files = {
        f"{assignment}-leaderboard.html": page.encode(errors="replace"),
        f"{assignment}-leaderboard.csv": as_csv(rows),
    }
    return write_files(out, files)
