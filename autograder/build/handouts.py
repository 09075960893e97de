"""Keeps each starter that students may have, with the settings and the checks that went with it.

A starter counts as released once it has been bundled in any form, put in nbgrader's exchange, published by
`site --no-solutions` or graded against. Other builds are kept for a while too, to recognise their text, but
their settings earn no marks.
"""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from autograder import kit, store
from autograder.build import checks, recovery
from autograder.build.lesson import as_json, settings_for
from autograder.build.release import built_starter
from autograder.build.source import source_notebook
from autograder.build.stamp import content_digest
from autograder.build.versions import Change, Edition, Version, change, counterpart
from autograder.course import Course, CourseError
from course_utils.grading.release import Release
from course_utils.settings import Settings

_MOST_UNRELEASED = 10


@dataclass(frozen=True)
class Handout:
    notebook: dict[str, Any]
    settings: dict[str, Any]  #: The lesson's own, which decide what a right answer is.
    released: bool
    kept: str  #: The time, in ISO form.
    #: The checks that were handed out or graded with while this was the starter, the oldest first.
    editions: tuple[Edition, ...] = ()
    merges: bool = False  #: It went out by a route that merges it, unasked, into answered notebooks.
    reworded: tuple[str, ...] = ()  #: Exercises that the instructor says ask what they always did.

    @classmethod
    def of(cls, course: Course, name: str, starter: NotebookNode, released: bool) -> "Handout":
        settings = Settings.model_validate(Release(name, starter).settings)
        asked = as_json(settings_for(course.solutions / name, settings))
        return cls(starter, asked, released, datetime.now(UTC).isoformat())

    @property
    def starter(self) -> NotebookNode:
        return nbformat.from_dict(self.notebook)

    def versions(self, name: str) -> list[Version]:
        release = Release(name, self.starter)
        return [Version(release, self.settings, edition, self.reworded) for edition in self.editions]


def folder(course: Course, name: str) -> Path:
    return course.state / "releases" / name


def kept(course: Course, name: str) -> list[Handout]:
    """Lists the lesson's kept starters, the newest first."""
    found = (_load(path) for path in folder(course, name).glob("*.json"))
    return sorted(found, key=lambda handout: handout.kept, reverse=True)


def is_released(course: Course, name: str) -> bool:
    """Says whether students may have any version of the lesson."""
    return any(handout.released for handout in kept(course, name))


def find(course: Course, name: str, starter: NotebookNode) -> Handout:
    """Gives this starter's handout as it is kept, or else a new one."""
    path = _path(course, name, starter)
    return _load(path) if path.exists() else Handout.of(course, name, starter, released=False)


def save(course: Course, name: str, handout: Handout) -> None:
    path = _path(course, name, handout.starter)
    if path.exists() and _load(path) == handout:
        return
    course.state.mkdir(mode=0o700, exist_ok=True)
    store.save(path, handout)
    for old in [h for h in kept(course, name) if not h.released and not h.editions][_MOST_UNRELEASED:]:
        _path(course, name, old.starter).unlink(missing_ok=True)


def keep(course: Course, name: str, starter: NotebookNode, released: bool, merges: bool = False) -> None:
    """Keeps a starter with its checks: it is being handed out, or a class is being graded with them."""
    complete(course, name)
    handout = find(course, name, starter)
    if released and not handout.released:
        handout = replace(handout, released=True, kept=datetime.now(UTC).isoformat())
    edition = recovery.as_built(course, name, starter)
    if edition and edition.solutions and not (handout.editions and handout.editions[-1].is_same(edition)):
        handout = replace(handout, editions=(*handout.editions, edition))
    save(course, name, replace(handout, merges=handout.merges or merges))


def release(course: Course, name: str, merges: bool = False) -> None:
    """Notes that students get the assignment as it is now built."""
    if starter := built_starter(course, name):
        keep(course, name, starter, True, merges)


def set_reworded(course: Course, name: str, starter: NotebookNode, exercise: str, undo: bool) -> None:
    """Notes that the exercise in `starter` asks what it always did. `undo` takes that from every version."""
    keep(course, name, starter, released=False)
    for handout in kept(course, name) if undo else [find(course, name, starter)]:
        reworded = {*handout.reworded} - {exercise} if undo else {*handout.reworded, exercise}
        save(course, name, replace(handout, reworded=tuple(sorted(reworded))))


def complete(course: Course, name: str) -> None:
    """Adds what an earlier kit did not keep, while it can still be found: releases, and their checks."""
    if not folder(course, name).exists() and (starter := built_starter(course, name)):
        for earlier, _ in recovery.copies(course, name):
            save(course, name, Handout.of(course, name, earlier, released=True))
        # Work that has come in is no trace of this starter, if students are known to have another.
        is_out = not folder(course, name).exists() and recovery.has_gone_out(course, name, starter)
        # A course folder of format 1 noted no release, so students may have it with no trace of that here.
        if is_out or (not checks.has_own(course, name) and kit.first_checks(course, name)):
            handout, edition = find(course, name, starter), recovery.as_built(course, name, starter)
            editions = (edition,) if edition else ()
            save(course, name, replace(handout, released=is_out or handout.released, editions=editions))
    for handout in [handout for handout in kept(course, name) if handout.released and not handout.editions]:
        if edition := recovery.as_handed_out(course, name, handout.starter):
            save(course, name, replace(handout, editions=(replace(edition, kept=handout.kept),)))


def supersede(course: Course, name: str, old: NotebookNode, new: NotebookNode) -> str:
    """Keeps the starter that a build is about to replace. Says what that means for students, if anything."""
    complete(course, name)
    if content_digest(old) == content_digest(new):
        return ""
    save(course, name, find(course, name, old))
    theirs = next((handout for handout in kept(course, name) if handout.released), None)
    if theirs is None or content_digest(theirs.starter) == content_digest(new):
        return ""
    texts = [{cell.source for cell in notebook.cells} for notebook in (theirs.starter, new)]
    count = max(len(texts[0] - texts[1]), len(texts[1] - texts[0]))
    ours = find(course, name, new)
    settings = "".join(
        f", and `{key}` from {theirs.settings.get(key)} to {value}"
        for key, value in ours.settings.items()
        if theirs.settings.get(key) != value
    )
    heading = (
        f"Students already have {name}, and this build changes {count} of its cells{settings}. Work made "
        "from their release is still judged against it, with the points and omissions as they now are. "
        f"To give them the change, run `loopcraft bundle {name}`."
    )
    return "\n  ".join([heading, *_changed_questions(course, name, theirs, ours)])


def _changed_questions(course: Course, name: str, theirs: Handout, ours: Handout) -> Iterator[str]:
    old, new = Release(name, theirs.starter), Release(name, ours.starter)
    for key in new.all_points:
        if not counterpart(key, new, old):
            yield f"`{key}` is new, and is outside the maximum of anyone who was not given it."
    for key in old.all_points:
        if not counterpart(key, old, new) and key not in course.settings.omit:
            yield f"`{key}` still counts for those who have it, unless loopcraft.toml lists it under `omit`."
    if not theirs.editions:
        return
    edition = Edition.of(checks.files(course, name), source_notebook(course, name))
    before, after = theirs.versions(name)[-1], Version(new, ours.settings, edition, ours.reworded)
    for key in old.answers if before.edition.code != edition.code else ():
        if (later := counterpart(key, old, new)) and (found := change(key, before, after)) is not Change.NONE:
            both = "by both checks, and the better mark counts"
            rule = "by their checks" if found is Change.OTHER else both
            yield (
                f"`{later}` may ask something else now, so work on their release is judged {rule}. If it is "
                f"the same question, run `loopcraft reworded {name} {later}`: then only the new check counts."
            )


def _path(course: Course, name: str, starter: NotebookNode) -> Path:
    return folder(course, name) / f"{content_digest(starter)}.json"


def _load(path: Path) -> Handout:
    try:
        if (handout := store.load(path, Handout)) and all(edition.files for edition in handout.editions):
            return handout
    except (ValueError, zipfile.BadZipFile):
        pass
    raise CourseError(
        f"{path} is damaged. It holds a starter that students may have. Put back a copy, or delete "
        "it to judge their work against the other releases."
    )
