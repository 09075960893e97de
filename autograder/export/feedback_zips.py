"""Packs feedback for a platform, which gives each file to the student whose numbers start its name."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from autograder import store
from autograder.export import feedback_page
from autograder.gradebook.results import Result
from autograder.intake.identity import Identity
from course_utils.files import write_whole

_PLATFORMS = ("canvas", "moodle", "blackboard")

Folder = Callable[[str, str, str], Path]  #: As `Book.folder`.


def write(
    assignment: str,
    results: Sequence[Result],
    whos: Mapping[str, Identity],
    folder: Folder,
    out: Path,
    notes: list[str],
) -> Iterator[Path]:
    owners: dict[str, dict[str, list[Result]]] = {kind: defaultdict(list) for kind in _PLATFORMS}
    for result in results:
        who = whos[result.student]
        if (
            who.kind in owners
            and result.is_sure
            and not result.has_old_mark
            and _page(result, folder).is_file()
        ):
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
        write_whole(path, store.zipped(_file(result, whos[result.student], folder) for result in sent))
        yield path


def _shown(result: Result) -> object:
    return result.score, [(mark.score, mark.comment) for mark in result.marks]


def _page(result: Result, folder: Folder) -> Path:
    return folder("feedback", result.student, result.assignment) / f"{result.assignment}.html"


def _file(result: Result, who: Identity, folder: Folder) -> tuple[str, bytes]:
    name, page = f"{result.assignment}-feedback.html", _page(result, folder).read_bytes()
    if who.kind != "canvas":
        return who.prefix + name, page
    # Canvas shows it under the name of the student's own upload, so it has to be that kind of file.
    zips = (path.name for path in folder("submitted", result.student, result.assignment).glob("*.zip"))
    upload = who.file or next(zips, f"{result.assignment}.ipynb")
    if not upload.lower().endswith(".zip"):
        marked = folder("autograded", result.student, result.assignment) / f"{result.assignment}.ipynb"
        return who.prefix + upload, feedback_page.as_notebook(result, marked)
    return who.prefix + upload, store.zipped([(name, page)])
