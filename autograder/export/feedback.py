"""Writes the feedback pages of those students whose page would change."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from nbgrader.utils import rmtree

from autograder.export import feedback_page
from autograder.gradebook.book import Book
from autograder.gradebook.results import Result
from autograder.grading.batch import SECRET
from autograder.grading.jobs import fingerprint
from autograder.store import TIMESTAMP
from course_utils.files import write_whole
from course_utils.grading.jobs import digest

#: nbgrader's exchange needs these beside a page, to release it to the student who submitted them.
EXCHANGE_FILES = (TIMESTAMP, SECRET)


def write_feedback(book: Book, assignment: str, results: Sequence[Result]) -> None:
    """A student with no sure score gets no page. An old page stays until its successor is written whole."""
    mode = int(
        str(book.config.GenerateFeedback.get("permissions", 664 if book.folders.groupshared else 644)), 8
    )
    for result in results:
        folder = book.folder("feedback", result.student, assignment)
        if result.is_sure:
            _write(book, result, folder, mode)
        elif folder.exists():
            rmtree(str(folder))


def _write(book: Book, result: Result, folder: Path, mode: int) -> None:
    student, assignment = result.student, result.assignment
    marked = book.folder("autograded", student, assignment)
    notebook, page = marked / f"{assignment}.ipynb", folder / f"{assignment}.html"
    for name in EXCHANGE_FILES:
        if not (data := _read(marked / name)):
            (folder / name).unlink(missing_ok=True)
        elif data != _read(folder / name):
            write_whole(folder / name, data, mode)
    # The page ends with what it was made from, so that one which would not change is not drawn again.
    made_from = digest([asdict(result), hashlib.sha256(_read(notebook)).hexdigest(), fingerprint()])
    if not _read(page).endswith(seal := f"<!-- {made_from} -->\n".encode()):
        write_whole(page, feedback_page.page(result, notebook).encode(errors="replace") + seal, mode)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
