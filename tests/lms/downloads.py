"""Makes downloads, and reads back what was collected."""

import io
import zipfile
from types import SimpleNamespace

from autograder.gradebook import receiving
from autograder.gradebook.book import Book
from autograder.gradebook.term import Intake
from autograder.intake import collecting

LAB = "01-lab"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def as_zip(tmp_path, files):
    path = tmp_path / "download.zip"
    path.write_bytes(files if isinstance(files, bytes) else zipped(files))
    return path


def as_folder(tmp_path, files):
    for name, content in files.items():
        path = tmp_path / "download" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "download"


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode("latin-1") for path in files}


def collect(source, course, assignment):
    """What `grade` does before it judges."""
    with Book.of(course) as book:
        with book.changing("collect"), book.learning() as facts:
            found = collecting.collect(source, course, book.submitted, assignment, lambda _: None, False)
            fresh = receiving.receive(facts, assignment, found)
        intake, rows = Intake.of(book, assignment), book.plan.of(assignment)
        return SimpleNamespace(
            kinds={upload.who.kind for upload in found.uploads},
            students=sorted(rows.rows),
            problems=intake.problems,
            notes=[*found.notes, *intake.notes, *receiving.passed_over(rows, fresh)],
            identities=intake.identities,
        )


def collected(course):
    return {home.parent.name: tree(home) for home in course.root.glob(f"submitted/*/{LAB}")}
