"""When an upload was handed in. The first of `RULES` that applies decides."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from autograder.gradebook.facts import Decisions
from autograder.intake.collecting import Upload
from autograder.intake.layouts import Stamp
from autograder.people.person import Sighting

_AGAIN = "Download the work and the worksheet again, and grade them together."
_CHANGED = f"Moodle's worksheet shows a change since the work was collected. {_AGAIN}"
_SHARED = f"Moodle's worksheet gives this the time of an earlier upload. {_AGAIN}"
_DRAFT = "Moodle's worksheet shows this as a draft, which the student has not submitted."


@dataclass(frozen=True)
class Timing:
    stamp: Stamp = Stamp()
    source: str = ""
    doubt: str = ""  #: Why these may not be the files that were handed in.
    late: bool = False  #: The platform says so.
    overruled: Stamp | None = None  #: The platform's time, where the instructor has set another.


@dataclass(frozen=True)
class Extension:
    """What Moodle's worksheets show of one student's."""

    until: datetime | None  #: None where its end can't be read.
    late: bool  #: Whether Moodle calls the work late all the same.
    withdrawn: bool  #: Whether a newer worksheet shows none.

    @classmethod
    def of(cls, sightings: list[Sighting]) -> "Extension | None":
        if not (shown := [sighting for sighting in sightings if sighting.extension]):
            return None
        last = max(shown, key=lambda sighting: sighting.saved)
        is_gone = any(other.saved > last.saved and _seconds(other) >= _seconds(last) for other in sightings)
        return cls(last.extension.time if last.extension else None, last.late, is_gone)


@dataclass(frozen=True)
class TimeClues:
    id: str
    upload: Upload
    decisions: Decisions
    shown: list[Timing]  #: What Moodle's worksheets say of this upload.


def timings(case: TimeClues) -> list[Timing]:
    """Gives the upload's times, the latest last. Moodle may have shown the same files at several."""
    return next(filter(None, (rule(case) for rule in RULES)))


def set_by_the_instructor(case: TimeClues) -> list[Timing]:
    """The time comes from `loopcraft attempt` or an edited timestamp.txt. An empty stamp means none."""
    if (stamp := case.decisions.times.get(case.id, case.upload.redated)) is None:
        return []
    theirs = next(filter(None, (rule(case) for rule in RULES[1:])))
    return [replace(t, stamp=stamp, source="set by hand", late=False, overruled=t.stamp) for t in theirs]


def given_in_the_download(case: TimeClues) -> list[Timing]:
    stamp = case.upload.stamp
    return [Timing(stamp, "from the download")] if stamp.text else []


def shown_in_the_worksheet(case: TimeClues) -> list[Timing]:
    known = case.upload.stamp  # An older record kept the time that it had read, and not the text.
    return [timing if timing.stamp.text else replace(timing, stamp=known) for timing in case.shown]


def not_known(case: TimeClues) -> list[Timing]:
    return [Timing(case.upload.stamp, late=case.upload.who.late)]


RULES = (set_by_the_instructor, given_in_the_download, shown_in_the_worksheet, not_known)


def from_worksheets(uploads: Mapping[str, Upload], sightings: list[Sighting]) -> dict[str, list[Timing]]:
    """Moodle's download has no times, so each time in a worksheet is matched to a sender's upload."""
    keys = sorted(uploads, key=lambda key: uploads[key].order)
    latest: dict[str, Sighting] = {}  # For each time, what the newest worksheet says.
    for sighting in sorted(sightings, key=lambda one: (_seconds(one), one.saved, not one.draft)):
        earlier = latest.get(sighting.stamp.text, sighting)
        given_with = list(dict.fromkeys([*earlier.given_with, *sighting.given_with]))
        latest[sighting.stamp.text] = replace(sighting, given_with=given_with)
    found: dict[str, list[Sighting]] = defaultdict(list)
    doubts, loose = dict[str, str](), list[Sighting]()
    for sighting in (sighting for sighting in latest.values() if sighting.stamp.text or len(latest) == 1):
        together = [key for key in sighting.given_with if key in uploads]
        for key in together[:1] if sighting.stamp.text else together:
            found[key].append(sighting)
        doubts |= dict.fromkeys(together[1:] if sighting.stamp.text else (), _SHARED)
        loose += [] if together else [sighting]
    for sighting in loose:
        # A worksheet that came alone tells of the last upload before it, or else of a later one.
        start = max(sum(uploads[key].order <= sighting.after for key in keys) - 1, 0)
        is_stale = any(_seconds(other) > _seconds(sighting) for own in found.values() for other in own)
        free = [key for key in keys[start : start + 1 if is_stale else None] if not found[key]]
        if free := [key for key in free if _fits(sighting, uploads[key])]:
            found[free[0]].append(sighting)
        elif not is_stale and len(latest) <= len(keys) and _fits(sighting, uploads[keys[-1]]):
            found[keys[-1]] = [sighting]
        elif not is_stale:
            doubts[keys[-1]] = _CHANGED
    blank = Timing(source="from the worksheet")

    def timing(key: str, sighting: Sighting) -> Timing:
        doubt = _DRAFT if sighting.draft else doubts[key] if doubts.get(key) == _CHANGED else ""
        return replace(blank, stamp=sighting.stamp, doubt=doubt, late=sighting.late)

    return {
        key: [timing(key, sighting) for sighting in found[key]] or [replace(blank, doubt=doubts.get(key, ""))]
        for key in keys
        if sightings
    }


def _fits(sighting: Sighting, upload: Upload) -> bool:
    """Says whether the upload was collected after that time. One after its own sheet is a wrong clock."""
    return not upload.collected.timestamp() < _seconds(sighting) <= sighting.saved


def _seconds(sighting: Sighting) -> float:
    return sighting.stamp.time.timestamp() if sighting.stamp.time else 0
