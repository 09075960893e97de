"""Writes each student's feedback page, and packs the pages for a learning platform."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from nbgrader.utils import rmtree

from autograder import store
from autograder.export import feedback_page
from autograder.gradebook.book import Book
from autograder.gradebook.results import Result
from autograder.gradebook.written import Answers
from autograder.grading.batch import SECRET
from autograder.grading.jobs import fingerprint
from autograder.intake.identity import Identity
from autograder.store import TIMESTAMP
from course_utils.files import write_whole
from course_utils.grading.jobs import digest

#: nbgrader's exchange needs these beside a page, to release it to the student who submitted them.
EXCHANGE_FILES = (TIMESTAMP, SECRET)

_PLATFORMS = ("canvas", "moodle", "blackboard")


def write_feedback(book: Book, assignment: str, results: Sequence[Result]) -> None:
    """Writes a page for each student with a sure score, and removes the others' pages."""
    usual = 664 if book.folders.groupshared else 644
    mode = int(str(book.config.GenerateFeedback.get("permissions", usual)), 8)
    answers = Answers(book, assignment, results)
    for result in results:
        folder = book.folder("feedback", result.student, assignment)
        if result.is_sure:
            _write(book, result, folder, mode, answers.ticked(result))
        elif folder.exists():
            rmtree(str(folder))


def page_of(book: Book, result: Result) -> Path:
    return book.folder("feedback", result.student, result.assignment) / f"{result.assignment}.html"


def _write(book: Book, result: Result, folder: Path, mode: int, ticked: feedback_page.Ticked) -> None:
    student, assignment = result.student, result.assignment
    marked = book.folder("autograded", student, assignment)
    notebook, page = marked / f"{assignment}.ipynb", folder / f"{assignment}.html"
    for name in EXCHANGE_FILES:
        if not (data := _read(marked / name)):
            (folder / name).unlink(missing_ok=True)
        elif data != _read(folder / name):
            write_whole(folder / name, data, mode)
    # The page ends with what it was made from, so that one which would not change is not drawn again.
    made_from = digest(
        [asdict(result), repr(ticked), hashlib.sha256(_read(notebook)).hexdigest(), fingerprint()]
    )
    if not _read(page).endswith(seal := f"<!-- {made_from} -->\n".encode()):
        write_whole(page, feedback_page.page(result, notebook, ticked).encode(errors="replace") + seal, mode)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def write_zips(
    book: Book,
    assignment: str,
    results: Sequence[Result],
    whos: Mapping[str, Identity],
    out: Path,
    notes: list[str],
) -> Iterator[Path]:
    """Packs the pages for each platform, which gives a file to the student whose numbers start its name."""
    owners: dict[str, dict[str, list[Result]]] = {kind: defaultdict(list) for kind in _PLATFORMS}
    for result in results:
        who = whos[result.student]
        has_page = page_of(book, result).is_file()
        if who.kind in owners and result.is_sure and not result.has_old_mark and has_page:
            owners[who.kind][who.prefix].append(result)
    for kind, by_prefix in owners.items():
        path = out / f"{assignment}-feedback-{kind}.zip"
        if not by_prefix:
            path.unlink(missing_ok=True)  # An earlier run's would hand out marks that no longer hold.
            continue
        sent = []
        for result, *partners in by_prefix.values():
            # The platform shows a group's file to every member.
            if any(_shown(partner) != _shown(result) for partner in partners):
                names = " and ".join(own.student for own in (result, *partners))
                notes.append(f"{names} worked together but their feedback differs, so send it by hand.")
            else:
                sent.append(result)
        answers = Answers(book, assignment, results)
        write_whole(path, store.zipped(_file(answers, result, whos[result.student]) for result in sent))
        yield path


def _shown(result: Result) -> object:
    return result.score, result.slip_days, [(mark.score, mark.comment) for mark in result.marks]


def _file(answers: Answers, result: Result, who: Identity) -> tuple[str, bytes]:
    book = answers.book
    name, page = f"{result.assignment}-feedback.html", page_of(book, result).read_bytes()
    if who.kind != "canvas":
        return who.prefix + name, page
    # Canvas shows it under the name of the student's own upload, so it has to be that kind of file.
    zips = (path.name for path in book.folder("submitted", result.student, result.assignment).glob("*.zip"))
    upload = who.file or next(zips, f"{result.assignment}.ipynb")
    if not upload.lower().endswith(".zip"):
        marked = book.folder("autograded", result.student, result.assignment) / f"{result.assignment}.ipynb"
        return who.prefix + upload, feedback_page.as_notebook(result, marked, answers.ticked(result))
    return who.prefix + upload, store.zipped([(name, page)])
