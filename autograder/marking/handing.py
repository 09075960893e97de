"""Writes each marker's page and CSV."""

import base64
import codecs
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from markupsafe import Markup

from autograder import ignoring, store
from autograder.build.assignment import Lesson
from autograder.course import CourseError
from autograder.export.feedback_page import markdown
from autograder.export.summary import template
from autograder.export.tables import as_csv, as_number, as_text
from autograder.export.writing import write_files
from autograder.gradebook.written import Answers, Waiting, code, rubric_code
from autograder.marking.reading import Reader, Shown, flat
from autograder.marking.split import Split
from autograder.sheets import marks
from autograder.terminal import some
from course_utils.grading import regions
from course_utils.render.markup import plural

_COLUMNS = (
    "student",
    "assignment",
    "question",
    "answer",
    "out_of",
    "ticks",
    "mark",
    "comment",
    "marker",
    "rubric",
)
_LONGEST = 30_000  #: Excel holds 32,767 characters in a cell.


@dataclass(frozen=True)
class _Card:
    waiting: Waiting
    shown: Shown
    row: dict[str, str]  #: Its row of the CSV, with no mark yet.


def hand_out(answers: Answers, markers: list[str], out: Path, otherwise: str) -> Iterator[str]:
    """Yields what to tell the instructor. With no `markers`, they are the last run's, or else `otherwise`."""
    course, name = answers.book.course, answers.name
    lesson = Lesson.of(course, name).with_released(course)
    reader, found, behind = Reader(answers, lesson), [], []
    for one in answers.waiting():
        try:
            if answers.is_current(one.students[0], one.mark):
                found.append((one, reader.read(one)))
                continue
        except store.Lost:
            pass
        behind.append(one.students[0])
    if behind:
        yield f"Left out until you run `loopcraft grade {name}` again: {some(sorted({*behind}))}."
    if not found:
        yield f"No written answer of {name} waits for a mark."
        return
    # The labels' order says nothing of who is who.
    found.sort(key=lambda pair: (lesson.questions.index(pair[0].mark.id), pair[0].label))
    path = course.state / "marking" / f"{name}.json"
    before = store.load(path, Split) or Split()
    split = before.with_answers([one.key for one, _ in found], markers or before.markers or [otherwise])
    store.save(path, split)
    if moved := sum(before.given.get(one.key) not in (None, split.given[one.key]) for one, _ in found):
        yield f"The markers have changed, so {plural(moved, 'answer')} went to another. Send the pages anew."
    for marker in dict.fromkeys([*split.markers, *before.markers]):
        own = [_card(answers, marker, *pair) for pair in found if split.given[pair[0].key] == marker]
        yield from _write(answers, lesson, marker, own, out)
    yield "When the marks come back, run `loopcraft enter FILE...`."


def _card(answers: Answers, marker: str, one: Waiting, shown: Shown) -> _Card:
    text = shown.text if len(shown.text) < _LONGEST else f"{shown.text[:_LONGEST]} [more: see the page]"
    row = dict.fromkeys(_COLUMNS, "") | {
        "student": one.label,
        "assignment": answers.name,
        "question": one.mark.id,
        "answer": "\n".join(map(as_text, text.splitlines())),
        "out_of": as_number(one.mark.points),
        "marker": marker,
        "rubric": rubric_code(answers.rubric(one.mark.id)),
    }
    return _Card(one, shown, row)


def _write(answers: Answers, lesson: Lesson, marker: str, cards: list[_Card], out: Path) -> Iterator[str]:
    stem, left = f"{answers.name}-{marker}", cards
    for number in count(1):
        table = out / (f"{stem}.csv" if number == 1 else f"{stem}.{number}.csv")
        if (done := _marked_in(table)) is None:
            break
        rest = [card for card in left if (card.row["student"], card.row["question"]) not in done]
        if unentered := len(left) - len(rest):
            yield f"{table} has {plural(unentered, 'mark')} that you have not entered. It was left as it is."
        left = rest
    files = {f"{stem}.html": _page(answers, lesson, marker, cards, f"{stem}-marked.csv")} if cards else {}
    if left:  # With the byte-order mark, Excel reads the file as UTF-8.
        files[table.name] = codecs.BOM_UTF8 + as_csv([_COLUMNS, *(card.row.values() for card in left)])
    for old in {out / f"{stem}.html", table} - {out / name for name in files}:
        old.unlink(missing_ok=True)  # It lists answers that are marked, or are another's now.
    ignoring.keep_out(answers.book.course, *(out / name for name in files))
    written = " and ".join(map(str, write_files(out, files)))
    yield f"{marker} has {plural(len(cards), 'answer')} to mark" + (f": {written}" if written else ".")


def _marked_in(table: Path) -> set[tuple[str, str]] | None:
    """Gives the answers that the file marks. Gives None if nobody's work would be lost with the file."""
    if not table.exists():
        return None
    try:
        rows = marks.read(table)
    except CourseError:
        return set()
    is_used = any(row.is_marked or row.comment for row in rows)
    return {(row.student, row.question) for row in rows if row.is_marked} if is_used else None


def _page(answers: Answers, lesson: Lesson, marker: str, cards: list[_Card], saved_as: str) -> bytes:
    questions, here = [], Path(__file__).parent
    for name in dict.fromkeys(card.waiting.mark.id for card in cards):
        own, cells = [card for card in cards if card.waiting.mark.id == name], lesson.starter.cells
        model = answers.questions.get(name)
        questions.append(
            {
                "id": name,
                "points": own[0].waiting.mark.points,
                "asked": flat(cells[cells.index(lesson.graded[name]) - 1].source),
                "model": flat(regions.unmarked(model.source)) if model else "",
                "rubric": answers.rubric(name),
                "cards": own,
            }
        )
    script, course = (here / "page.js").read_text(encoding="utf-8"), answers.book.course
    page = template("head.html.j2").environment.from_string(
        (here / "page.html.j2").read_text(encoding="utf-8")
    )
    # A browser may give all pages from disk one storage, so the key names the course and the marker too.
    key = f"loopcraft/{code('marking', course.secret_seed())}/{answers.name}/{marker}/"
    return page.render(
        assignment=answers.name,
        marker=marker,
        questions=questions,
        data={"key": key, "file": saved_as, "columns": _COLUMNS, "rows": [card.row for card in cards]},
        inline=lambda text: Markup(markdown(text).strip().removeprefix("<p>").removesuffix("</p>")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    ).encode(errors="replace")
