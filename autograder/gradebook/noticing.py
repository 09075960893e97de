"""Takes what a person, or nbgrader's `collect`, has changed in submitted/ as facts."""

from dataclasses import replace
from datetime import UTC

from autograder import store
from autograder.gradebook import receiving
from autograder.gradebook.facts import Facts, Work
from autograder.gradebook.folders import Folders, Laid, listing_of, stamp_in
from autograder.gradebook.plan import Plan
from autograder.intake.collecting import Upload
from autograder.intake.identity import Identity
from autograder.intake.layouts import Stamp
from course_utils.archives import printable


def notice(disk: Folders, facts: Facts, assignment: str, scored: set[str], plan: Plan | None) -> None:
    """Adds to the facts what has changed in submitted/. `plan` stands in for a journal that is lost."""
    prefix, journal, work = f"submitted/{assignment}/", disk.journal, facts.of(assignment)
    known = {key.removeprefix(prefix) for key in (*journal.laid, *journal.moving) if key.startswith(prefix)}
    there, order = disk.students_in("submitted", assignment), work.downloads + 1
    for student in sorted((there | known) - {*disk.settings.student_id_exclude.split(",")}):
        key, folder = prefix + student, disk.path("submitted", student, assignment)
        old, new = journal.laid.get(key), journal.moving.get(key)
        if student not in there:
            # Work that has a score is laid again. Deleting any other is the end of it.
            if key not in journal.moving and student not in scored:
                _forget(disk, work, f"/{assignment}/{student}")
            elif key not in journal.moving:
                disk.missed.append(f"{student} ({assignment})")
            journal.laid.pop(key, None)
            continue
        listing = listing_of(folder)
        if old and old.listing == listing:
            continue
        if not old and plan and (own := plan.of(assignment).rows.get(student)):
            old = Laid.of(own.counted)
        text, files = stamp_in(folder), store.digest(folder)
        ours = [laid for laid in (new, old) if laid]
        same = next((laid for laid in ours if laid.files == files), None)
        timed = next((laid for laid in ours if laid.text == text), None)
        stamp = Stamp(text, timed.time) if timed else Stamp.read(text, UTC)
        upload = (same or next(iter(ours), Laid(""))).upload
        is_timed = bool(timed or (plan and same and same.time == stamp.time))
        if not (same and is_timed):
            disk.unkept.append(folder)
            found = Upload(Identity("folder", printable(student)), files, stamp, order=order)
            if not any(".ipynb" in path.name.lower() for path in store.files_in(folder)):
                found.lacks = f"holds no notebook of {assignment}"
            upload = _take(facts, work, student, upload, found, not same, not is_timed)
        journal.laid[key] = Laid(files, text, stamp.time, upload, listing)


def _forget(disk: Folders, work: Work, ending: str) -> None:
    """Leaves out each of a student's uploads whose folder is gone."""
    laid = disk.journal.laid
    for key in [key for key in laid if key.endswith(ending) and not key.startswith("autograded/")]:
        if not disk.folder_of(key).is_dir() and (upload := work.uploads.get(laid.pop(key).upload)):
            upload.deleted, upload.mended = True, "" if upload.files else upload.mended


def _take(facts: Facts, work: Work, student: str, key: str, found: Upload, files: bool, time: bool) -> str:
    """`files` and `time` say which of the two has changed. Gives the id of the upload that is there now."""
    old = work.uploads.get(key)
    if old and not (files and time and found.stamp.text):
        old.mended = found.files if files else old.mended
        # `nbgrader collect --update` brings the platform's time back, which must not undo a decision.
        if time and found.stamp.time and found.stamp.time == old.stamp.time:
            old.redated = None
        elif time:
            old.redated = found.stamp
            work.decided(student).times.pop(key, None)
        return key
    # New files with a new time are a new attempt, as `nbgrader collect --update` leaves one.
    found.sender, found.lists = f"login/{found.who.name}", len(facts.roster.groups)
    if old:
        found.who, found.sender = replace(old.who, late=False), old.sender
    facts.roster.made_up.setdefault(found.sender, found.who.name)
    if (new := receiving.enter(work, found)) != key and old:
        old.replaced, work.uploads[new].replaced = not found.lacks, False
        if key in work.inherited:
            work.inherited[new] = work.inherited[key]
    return new
