"""Kept states of the term's record, under .loopcraft/history/.

A state names the content of each file by its digest, so what has not changed is stored once.
"""

import gzip
import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nbgrader.coursedir import CourseDirectory
from sqlalchemy import make_url

from autograder import store
from autograder.course import Course, CourseError

LATEST, DAYS, FEWEST, MOST_BYTES = 20, 30, 3, 1 << 30

_MARKED = (".ipynb", "timestamp.txt", "submission_secret.txt")
_Files = dict[str, tuple[str, int, int]]  #: By name: the digest, the size and the time of change.


@dataclass(frozen=True)
class State:
    number: int
    time: str  #: In UTC.
    label: str
    marks: int  #: How many totals it holds.
    gradebook: str  #: This and the next two are digests.
    files: str
    totals: str


def database(folders: CourseDirectory) -> Path | None:
    """None for a gradebook on a server, whose backups are the server's."""
    url = make_url(folders.db_url)
    return Path(folders.root, url.database) if url.get_backend_name() == "sqlite" and url.database else None


def damage(path: Path) -> str:
    """What SQLite finds wrong with the file, if anything."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            found = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.OperationalError:
        raise  # Locked, unreadable or out of room, which is not damage.
    except sqlite3.DatabaseError as error:
        return str(error)
    return "" if found == "ok" else " ".join(found.split())[:200]


class History:
    def __init__(self, course: Course, folders: CourseDirectory) -> None:
        self.database, self._folder = database(folders), course.state / "history"
        self._roots = {name: course.state / name for name in ("results", "intake", "omitted")}
        self._roots["autograded"] = Path(folders.root, folders.autograded_directory)

    def states(self) -> list[State]:
        """The oldest first."""
        found = (store.load(path, State) for path in self._folder.glob("*.json"))
        return sorted(filter(None, found), key=lambda state: state.number)

    def remedy(self) -> str:
        if not (states := self.states()):
            return "No earlier state is kept, so put back a copy of your own."
        return (
            f"`loopcraft restore {states[-1].number}` goes back to the last kept state, of {states[-1].time} "
            "UTC; marks entered by hand since then have to be entered again."
        )

    def last_totals(self) -> dict[tuple[str, str], float]:
        try:
            rows = json.loads(self._get(self.states()[-1].totals))
        except (IndexError, CourseError):
            return {}
        return {(assignment, student): total for assignment, student, total in rows}

    def keep(self, label: str, totals: Mapping[tuple[str, str], float], prune: bool = True) -> State | None:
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
        try:
            known = self._files(last) if last else {}
        except CourseError:
            known = {}
        files = self._put(json.dumps(self._scan(known), sort_keys=True).encode())
        if last and (last.gradebook, last.files) == (gradebook, files):
            return last
        rows = self._put(json.dumps(sorted([*key, total] for key, total in totals.items())).encode())
        now = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
        state = State(last.number + 1 if last else 1, now, label, len(totals), gradebook, files, rows)
        store.save(self._folder / f"{state.number}.json", state)
        if prune:
            self._prune()
        return state

    def contents(self, state: State, root: str) -> dict[str, bytes]:
        files = self._files(state).items()
        return {name: self._get(entry[0]) for name, entry in files if name.startswith(f"{root}/")}

    def put_back(self, state: State) -> None:
        """All is read before anything is written, so that a damaged state changes nothing."""
        assert self.database
        wanted, now = self._files(state), self._scan({}, store_them=False)
        changed = {name: entry[0] for name, entry in wanted.items() if now.get(name, ("",))[0] != entry[0]}
        for digest in changed.values():
            self._get(digest)
        with closing(sqlite3.connect(":memory:")) as copy:
            copy.deserialize(self._get(state.gradebook))
            # Into the same file, which a running formgrader has open.
            with closing(sqlite3.connect(self.database, timeout=60)) as live:
                copy.backup(live)
        for name, digest in changed.items():
            is_shared = name.startswith("autograded/")
            store.write_whole(self._path(name), self._get(digest), 0o644 if is_shared else 0o600)
        for name in now.keys() - wanted.keys():
            self._path(name).unlink()
            if not any(self._path(name).parent.iterdir()):
                self._path(name).parent.rmdir()

    def _path(self, name: str) -> Path:
        root, _, rest = name.partition("/")
        return self._roots[root] / rest

    def _walk(self) -> Iterator[tuple[str, str]]:
        for root, top in self._roots.items():
            for parent, _, names in os.walk(top):
                inside = parent.removeprefix(str(top)).replace(os.sep, "/")
                for name in names:
                    if name.endswith(_MARKED if root == "autograded" else ".json"):
                        yield f"{root}{inside}/{name}", os.path.join(parent, name)

    def _scan(self, known: _Files, store_them: bool = True) -> _Files:
        files = {}
        for name, path in self._walk():
            status = os.stat(path)
            stamp = (status.st_size, status.st_mtime_ns)
            if name in known and known[name][1:] == stamp:
                files[name] = known[name]
            else:
                data = Path(path).read_bytes()
                files[name] = (self._put(data) if store_them else _digest(data), *stamp)
        return files

    def _files(self, state: State) -> _Files:
        return {name: tuple(entry) for name, entry in json.loads(self._get(state.files)).items()}

    def _blob(self, digest: str) -> Path:
        return self._folder / "contents" / f"{digest}.gz"

    def _put(self, data: bytes) -> str:
        if not (path := self._blob(digest := _digest(data))).exists():
            store.write_whole(path, gzip.compress(data, compresslevel=1))
        return digest

    def _get(self, digest: str) -> bytes:
        try:
            return gzip.decompress(self._blob(digest).read_bytes())
        except (OSError, EOFError, zlib.error):
            raise CourseError(f"{self._blob(digest)} is missing or damaged. Choose another state.") from None

    def _prune(self) -> None:
        """Keeps the latest states and the last one of each recent day, as far as the room allows."""
        states = self.states()
        daily = list({state.time[:10]: state for state in states}.values())
        wanted = sorted({*states[-LATEST:], *daily[-DAYS:]}, key=lambda state: -state.number)
        sizes = {entry.name[:-3]: entry.stat().st_size for entry in os.scandir(self._folder / "contents")}
        # Finding what is no longer needed means reading every state, so a few may gather first.
        if len(states) < len(wanted) + 5 and sum(sizes.values()) <= MOST_BYTES:
            return
        kept, needed = set[State](), set[str]()
        for state in wanted:
            try:
                own = {
                    state.gradebook,
                    state.files,
                    state.totals,
                    *(e[0] for e in self._files(state).values()),
                }
            except CourseError:
                continue
            if len(kept) >= FEWEST and sum(sizes.get(digest, 0) for digest in needed | own) > MOST_BYTES:
                break
            kept.add(state)
            needed |= own
        for state in set(states) - kept:
            (self._folder / f"{state.number}.json").unlink()
        for digest in sizes.keys() - needed:
            self._blob(digest).unlink(missing_ok=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
