"""Kept states of the term's record, under .loopcraft/history/.

A state is a copy of the gradebook, which holds the facts too. It names the marked notebooks by their
digests, so what has not changed is stored once.
"""

import gzip
import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

from nbgrader.coursedir import CourseDirectory

from autograder import store
from autograder.course import Course, CourseError
from autograder.gradebook import database
from autograder.gradebook.entries import Key
from autograder.store import FolderStore
from course_utils.files import write_whole

LATEST, DAYS, FEWEST, MOST_BYTES = 20, 30, 3, 1 << 30


@dataclass(frozen=True)
class KeptState:
    number: int
    time: str  #: In UTC.
    label: str
    marks: int  #: How many totals it holds.
    gradebook: str  #: This field and the next two are digests.
    files: str
    totals: str


class History:
    def __init__(self, course: Course, folders: CourseDirectory) -> None:
        self.database, self._folder = database.path_of(folders), course.state / "history"
        self.contents = FolderStore(self._folder / "contents")

    def states(self) -> list[KeptState]:
        """Lists the kept states, the oldest first."""
        found = (store.load(path, KeptState) for path in self._folder.glob("*.json"))
        return sorted(filter(None, found), key=lambda state: state.number)

    def remedy(self) -> str:
        if not (states := self.states()):
            return "No earlier state is kept, so put back a copy of your own."
        return (
            f"`loopcraft restore {states[-1].number}` goes back to the last kept state, of {states[-1].time} "
            "UTC; marks entered by hand since then have to be entered again."
        )

    def totals(self, state: KeptState) -> dict[tuple[str, str], float]:
        try:
            rows = json.loads(self.get(state.totals))
        except CourseError:
            return {}
        return {(assignment, student): total for assignment, student, total in rows}

    def keep(
        self, label: str, totals: Mapping[tuple[str, str], float], marked: list[str]
    ) -> KeptState | None:
        """Gives the state that holds the record as it is now, which may be the last one."""
        if not self.database:
            return None
        last = next(reversed(self.states()), None)
        with (
            closing(sqlite3.connect(":memory:")) as copy,
            closing(sqlite3.connect(self.database, timeout=60)) as live,
        ):
            live.backup(copy)
            gradebook = self._put(copy.serialize())
        if last and last.gradebook == gradebook:
            return last
        files = self._put(json.dumps(marked).encode())
        rows = self._put(json.dumps(sorted([*key, total] for key, total in totals.items())).encode())
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
        state = KeptState(last.number + 1 if last else 1, now, label, len(totals), gradebook, files, rows)
        store.save(self._folder / f"{state.number}.json", state)
        # Going back must not thin out the very state that is wanted, or the way to undo it.
        if " restore " not in label:
            self._prune()
        return state

    def older_files(self, state: KeptState) -> dict[str, bytes] | None:
        """Reads the files that a state of format 2 holds beside the gradebook. Gives None for any other."""
        files = json.loads(self.get(state.files))
        if not isinstance(files, dict):
            return None
        return {name: self.get(entry[0]) for name, entry in files.items()}

    def _needs(self, state: KeptState) -> set[str]:
        files = json.loads(self.get(state.files))
        digests = [entry[0] for entry in files.values()] if isinstance(files, dict) else files
        return {state.gradebook, state.files, state.totals, *digests}

    def _put(self, data: bytes) -> str:
        if not (path := self.contents.path(digest := _digest(data))).exists():
            write_whole(path, gzip.compress(data, compresslevel=1), 0o600)
        return digest

    def get(self, digest: str) -> bytes:
        try:
            return gzip.decompress(self.contents.path(digest).read_bytes())
        except (OSError, EOFError, zlib.error):
            raise CourseError(
                f"{self.contents.path(digest)} is missing or damaged. Choose another state."
            ) from None

    def _prune(self) -> None:
        """Keeps the latest states and the last one of each recent day, as far as the room allows."""
        states = self.states()
        daily = list({state.time[:10]: state for state in states}.values())
        wanted = sorted({*states[-LATEST:], *daily[-DAYS:]}, key=lambda state: -state.number)
        sizes = {entry.name[:-3]: entry.stat().st_size for entry in os.scandir(self.contents.folder)}
        # Finding what is no longer needed means reading every state, so a few may gather first.
        if len(states) < len(wanted) + 5 and sum(sizes.values()) <= MOST_BYTES:
            return
        kept, needed = set[KeptState](), set[str]()
        for state in wanted:
            try:
                own = self._needs(state)
            except CourseError:
                continue
            if len(kept) >= FEWEST and sum(sizes.get(digest, 0) for digest in needed | own) > MOST_BYTES:
                break
            kept.add(state)
            needed |= own
        for state in set(states) - kept:
            (self._folder / f"{state.number}.json").unlink()
        for digest in sizes.keys() - needed:
            self.contents.path(digest).unlink(missing_ok=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


Totals = Mapping[Key, float]


def renamed(before: Totals, after: Totals, successors: Callable[[str], list[str]]) -> Totals:
    """Puts `before` under today's ids, in case a command that moved work was killed before its end."""
    return {
        key if key in after else (key[0], next(iter(successors(key[1])), key[1])): was
        for key, was in before.items()
    }


def lowered(before: Totals, after: Totals, way_back: KeptState | None, when: str = "") -> list[str]:
    lines = []
    for key, was in sorted(before.items()):
        if (now := after.get(key)) is None:
            lines.append(f"  {key[1]}, {key[0]}: {was:g} was withdrawn")
        elif now < was:
            lines.append(f"  {key[1]}, {key[0]}: down from {was:g} to {now:g}")
    if not lines:
        return []
    back = f" (`loopcraft restore {way_back.number}` goes back)" if way_back else ""
    return [f"Marks that went down or were withdrawn{when}{back}:", *lines]
