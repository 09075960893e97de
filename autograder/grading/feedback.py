"""Writes the feedback pages with nbgrader's own converter, for those students whose page would change."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from nbconvert.exporters import HTMLExporter
from nbconvert.filters import Highlight2HTML
from nbgrader.converters import GenerateFeedback, NbGraderException
from nbgrader.utils import rmtree

from autograder.grading import store
from autograder.grading.book import Book
from autograder.grading.jobs import digest
from autograder.grading.results import Result


class _Exporter(HTMLExporter):
    """Most cells are the same for the whole class, so each is drawn once."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        highlight = lru_cache(maxsize=512)(Highlight2HTML(pygments_lexer="ipython3", parent=self))
        self._markdown = lru_cache(maxsize=512)(lambda source: HTMLExporter.markdown2html(self, {}, source))
        self.filters = {
            "highlight_code": lambda source, metadata=None: highlight(source),
            "markdown2html": self._markdown,
            **self.filters,
        }


class _Feedback(GenerateFeedback):
    def __init__(self, book: Book, assignment: str, students: Sequence[str]) -> None:
        quiet = logging.getLogger(__name__)
        quiet.setLevel(logging.ERROR)
        super().__init__(book.folders, config=book.config, log=quiet, force=True, exporter_class=_Exporter)
        folders = (book.folder("autograded", student, assignment) for student in students)
        self._chosen = {str(folder): [str(folder / f"{assignment}.ipynb")] for folder in folders}
        self.on_page: Callable[[str], None] = lambda student: None

    def init_notebooks(self) -> None:
        self.assignments = self._chosen

    def set_permissions(self, assignment_id: str, student_id: str) -> None:
        """The last step for a student."""
        super().set_permissions(assignment_id, student_id)
        self.on_page(student_id)


def write_feedback(
    book: Book, assignment: str, results: Sequence[Result], advance: Callable[[], None]
) -> None:
    """A student with no score gets no page, since nbgrader's would say 0."""
    stale = {}
    for result in results:
        student = result.student
        folder = book.folder("feedback", student, assignment)
        notebook = book.folder("autograded", student, assignment) / f"{assignment}.ipynb"
        if result.status == "graded" and notebook.is_file():
            state = digest([notebook.read_text(encoding="utf-8"), book.entries(student, assignment)])
            seen = book.record_path(student, assignment).with_suffix(".feedback")
            if not (
                (folder / f"{assignment}.html").is_file() and seen.is_file() and seen.read_text() == state
            ):
                seen.unlink(missing_ok=True)
                stale[student] = seen, state
                continue
        elif folder.exists():
            rmtree(str(folder))
        advance()
    if not stale:
        return

    def on_page(student: str) -> None:
        store.write_whole(*stale[student])
        advance()

    converter = _Feedback(book, assignment, list(stale))
    converter.on_page = on_page
    # nbgrader has logged whose page failed and why, and has gone on. The grades must still be written.
    with suppress(NbGraderException):
        converter.start()
