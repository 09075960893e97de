"""`update`, step by step. Each step may be cut short and done again."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from course_utils import lessons
from course_utils.grading.reading import Refused
from course_utils.updating import manifest
from course_utils.updating.copies import Copies
from course_utils.updating.document import Document
from course_utils.updating.files import Files
from course_utils.updating.folder import PACKAGE, Folder
from course_utils.updating.incoming import Part
from course_utils.updating.manifest import ENGINE
from course_utils.updating.notebooks import Notebooks

_RELOAD = (
    "If a notebook that changed is open, reload it before you go on (in JupyterLab: File > Reload Notebook "
    "from Disk). Then run its checks again."
)


@dataclass
class UpdateOutcome:
    news: list[str] = field(default_factory=list)
    is_whole: bool = True  #: False where a damaged notebook had to be left out.


def update(folder: Folder, bundle: dict[str, Part], force: bool = False) -> UpdateOutcome:
    """Takes a bundle in. An empty one brings the notebooks up to the lessons here. Raises `Refused`."""
    with folder.locked(30):
        files, here = Files(folder), folder.lessons()
        files.notice_unpacking()
        older = [] if force else list(_older(files, bundle))
        parts = {name: part for name, part in bundle.items() if name not in older}
        if older and not parts:
            raise Refused(
                "This zip is older than what the folder has, so nothing was changed. To go back to it all "
                "the same, add --force."
            )
        if ENGINE in parts and not force:
            _refuse_stranding(folder, parts)
        for name in here:
            Copies(folder, name).look()
        if parts:
            folder.unfinished.touch()
        # The engine goes first, because a new one runs old lessons, and an old one may not run new ones.
        engine = files.replace(ENGINE, parts[ENGINE]) if ENGINE in parts else []
        arrived = [name for name in parts if name != ENGINE and name not in here]
        outcome = UpdateOutcome([f"New: {', '.join(arrived)}."] if arrived else [])
        changed = [
            _update_lesson(Copies(folder, name), files, parts.get(name), outcome, is_asked=not bundle)
            for name in sorted({*here, *arrived})
        ]
        if parts:
            folder.unfinished.unlink()
        outcome.news += folder.tell()
    outcome.news += [*_about_engine(engine), *_about_older(older), *_about_copies(folder)]
    outcome.news += [_RELOAD] if any(changed) else []
    return outcome


def recover(folder: Folder) -> list[str]:
    """Brings back only the work that a zip was unpacked over. Call `watching.look` first."""
    news = []
    with folder.locked(30):
        for copies in (Copies(folder, name) for name in folder.lessons()):
            if (lost := copies.overwritten()) and copies.notebook.exists() and (release := copies.current()):
                notebooks = Notebooks(copies, release)
                notebooks.update_one(copies.notebook, lost)
                copies.settle()
                news += notebooks.news
    return news


def _update_lesson(
    copies: Copies, files: Files, part: Part | None, outcome: UpdateOutcome, is_asked: bool
) -> bool:
    """Says whether a notebook changed. Work that the student gave up comes back only if that `is_asked`."""
    starter = part.files[manifest.notebook_of(copies.name)] if part else None
    release = Document.read(starter).as_release(copies.name) if starter else copies.current()
    if not release:
        return False
    is_new, lost = not copies.notebook.parent.exists(), copies.overwritten()
    if not copies.notebook.exists():
        for copy in (*lost, copies.abandoned):
            if copy.exists():
                copies.folder.back_up(copies.notebook, copy.read_bytes())
                copy.unlink()
        lost = []
    elif is_asked and copies.abandoned.exists():
        lost.append(copies.abandoned)
    notebooks = Notebooks(copies, release, starter)
    notebooks.update(lost)  # Before starter.json is replaced: it may be the only sign of the old release.
    if part and files.replace(copies.name, part) and not is_new and not notebooks.news:
        outcome.news.append(f"{copies.name}: its checks or other files have changed. Run its checks again.")
    copies.settle()
    outcome.news += notebooks.news
    outcome.is_whole &= not notebooks.is_damaged
    return notebooks.is_changed


def _older(files: Files, bundle: dict[str, Part]) -> Iterator[str]:
    for name, part in bundle.items():
        is_here = name in files.received and (name == ENGINE or files.has_lesson(name))
        if is_here and part.manifest.is_older_than(files.received[name]):
            yield name


def _refuse_stranding(folder: Folder, parts: dict[str, Part]) -> None:
    """Refuses to strand lessons of the first bundles, whose checks were part of the engine."""
    inside = f"{PACKAGE}/exercises/__init__.py"
    if not (folder.root / inside).is_file() or inside in parts[ENGINE].files:
        return
    tops = (folder.root / "assignments" / name for name in folder.lessons() if name not in parts)
    if stranded := [top.name for top in tops if not lessons.has_part(top, "checks")]:
        raise Refused(
            f"The checks of {', '.join(stranded)} would stop working: they are part of this folder's engine, "
            "and the zip has no new ones for them. Nothing was changed. Ask for a zip that holds those "
            "lessons too, or add --force if you have finished with them."
        )


def _about_engine(changed: list[str]) -> Iterator[str]:
    if any(file.startswith(f"{PACKAGE}/") or file == "pyproject.toml" for file in changed):
        pins = " That will install the packages which have changed." if "pyproject.toml" in changed else ""
        yield f"The engine is new. If JupyterLab is running, stop it and run `python run.py lab` again.{pins}"
    elif changed:
        yield f"Replaced: {_some(changed)}."


def _about_older(older: list[str]) -> Iterator[str]:
    if older:
        names = ", ".join(name or "the engine" for name in older)
        yield f"This zip is older than what the folder has, so these were left as they are: {names}."


def _about_copies(folder: Folder) -> Iterator[str]:
    if folder.backups.exists():
        yield f"A copy of what was there is in {folder.short(folder.backups)}/."


def _some(files: list[str]) -> str:
    return ", ".join(files[:4]) + (f" and {len(files) - 4} more" if files[4:] else "")
