"""The pairs as a page that shows them side by side, and as a table."""

from pathlib import Path

from autograder.export.summary import template
from autograder.export.tables import as_csv, as_text
from autograder.export.writing import write_files
from autograder.similar.answers import Classwork
from autograder.similar.overlap import Text
from autograder.similar.pairing import Pairing
from course_utils.render.markup import plural

PUBLISHED = "published"
_MOST_SHOWN = 20_000  # Characters of one answer.


def write(work: Classwork, pairing: Pairing, out: Path) -> list[Path]:
    files = {
        f"{work.lesson.name}-similar.html": _page(work, pairing).encode(errors="replace"),
        f"{work.lesson.name}-similar.csv": _table(pairing),
    }
    return write_files(out, files)


def _table(pairing: Pairing) -> bytes:
    rows = [["student", "other", "exercise", "share", "reason", "mistake"]]
    for pair in pairing.pairs:
        names = [pair.student, PUBLISHED if pair.other is None else pair.other]
        if pair.other == PUBLISHED:  # A student of that id must not read as the solution.
            names.reverse()
        for match in pair.matches:
            row = [*names, match.exercise, f"{match.share:.2f}", " and ".join(match.reasons), match.mistake]
            rows.append([as_text(cell) for cell in row])
    return as_csv(rows)


def _page(work: Classwork, pairing: Pairing) -> str:
    source = Path(__file__).with_name("similar.html.j2").read_text(encoding="utf-8")
    page = template("head.html.j2").environment.from_string(source)
    return page.render(
        assignment=work.lesson.name,
        work=work,
        between=[pair for pair in pairing.pairs if pair.other is not None],
        published=[pair for pair in pairing.pairs if pair.other is None],
        crowds=pairing.crowds,
        lines=_lines,
        plural=plural,
    )


def _lines(text: Text, other: Text, is_code: bool) -> list[tuple[str, bool]]:
    """Gives each line, and whether the other answer has its like."""
    shared = text.lines_shared_with(other, 0.66 if is_code else 0.4)
    shown = text.source[:_MOST_SHOWN].rstrip().split("\n")
    lines = [(line, number in shared) for number, line in enumerate(shown)]
    return lines + [("[The rest is not shown.]", False)] * (len(text.source) > _MOST_SHOWN)
