"""Recognises a download by the names in it, and sorts its files into students' attempts."""

import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nbgrader.utils import parse_utc

from autograder.course import CourseError
from autograder.intake.entries import READ_ERRORS, Entry, printable
from autograder.intake.identity import Identity, Kind

TIMESTAMP = "timestamp.txt"

_MOODLE = re.compile(r"(?P<who>.*?)_assignsubmission_(?P<plugin>[a-z]+)_?(?P<file>.*)", re.DOTALL)
_BLACKBOARD = re.compile(r"(?P<head>.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)", re.S)
_EXCHANGE = re.compile(r"(?P<who>.+)\+(?P<assignment>[^+]+)\+(?P<time>\d{4}-\d\d-\d\d[ T]\d\d.*)")
_CANVAS_FILE = r"(?:(?P<attachment>[1-9][0-9]{0,18})_(?P<file>.+)|(?P<entry>(?:text|link)\.html))"
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_|late_)?anon_(?P<user>[A-Za-z0-9]{{5}})_{_CANVAS_FILE}", re.S)
_CANVAS_TAIL = re.compile(rf"(?P<late>_LATE|_late)?_(?P<user>[1-9][0-9]{{0,18}})_{_CANVAS_FILE}", re.S)


@dataclass
class Attempt:
    who: Identity
    files: list[Entry] = field(default_factory=list)  #: Named from the student's own folder.
    time: datetime | None = None  #: In UTC.
    serial: int = 0  #: Canvas gives no time, but numbers its uploads in order.
    folder: tuple[str, ...] = ()  #: Its place in an exchange.


@dataclass
class Download:
    kind: Kind
    attempts: list[Attempt] = field(default_factory=list)
    strays: list[Entry] = field(default_factory=list)  #: Files that belong to no student.


def sort_out(entries: list[Entry], assignment: str, others: Collection[str], zipped: bool) -> Download:
    """`others` are the course's other assignments, whose folders are passed over."""
    escaping = [entry for entry in entries if entry.parts[0] == ".."]
    levels = list(_unwrap([entry for entry in entries if entry.parts[0] != ".."]))
    download = _exchange(entries, assignment)
    for _, level, outside in levels:
        if not download and (download := _moodle(level) or _blackboard(level) or _canvas(level)):
            download.strays += outside
    if not download:
        _, level, outside = levels[_class_level(levels, {assignment, *others}, zipped)]
        download = folders(level, assignment, others)
        download.strays += outside
    download.strays = [entry for entry in [*download.strays, *escaping] if not entry.is_folder]
    return download


_Level = tuple[str, list[Entry], list[Entry]]  # A wrapping folder, what it holds, and what lies outside it.


def _top_folders(entries: list[Entry]) -> set[str]:
    names = {entry.parts[0] for entry in entries if len(entry.parts) > 1 or entry.is_folder}
    return {name for name in names if not name.startswith(".")}


def _unwrap(entries: list[Entry]) -> Iterator[_Level]:
    wrapper = ""
    outside: list[Entry] = []
    for _ in range(8):
        yield wrapper, entries, outside
        if len(names := _top_folders(entries)) != 1:
            return
        wrapper = names.pop()
        outside = outside + [entry for entry in entries if entry.parts[0] != wrapper]
        entries = [e.at(*e.parts[1:]) for e in entries if e.parts[0] == wrapper and len(e.parts) > 1]


def _class_level(levels: list[_Level], assignments: set[str], zipped: bool) -> int:
    """A lone folder is either wrapped round the class or the only student's own."""
    chosen = 0
    for depth, (wrapper, entries, _) in enumerate(levels[1:], 1):
        inside = _top_folders(entries)
        loose = sum(entry.is_work for entry in entries if len(entry.parts) == 1)
        working = {entry.parts[0] for entry in entries if entry.is_work} & inside
        if inside & assignments or len(working) <= loose:
            continue
        known = wrapper.lower() in ("submitted", "submissions") or wrapper in assignments
        if len(working) > 1 or known or (zipped and depth == 1):
            chosen = depth
    return chosen


def folders(entries: list[Entry], assignment: str, others: Collection[str]) -> Download:
    """`<student>/...`, or nbgrader's `<student>/<assignment>/...`."""
    download = Download("folder")
    by_student: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.parts[0].startswith("."):
            continue
        if len(entry.parts) == 1 and not entry.is_folder:
            download.strays.append(entry)
        else:
            by_student[entry.parts[0]].append(entry.at(*entry.parts[1:]))
    for name, found in by_student.items():
        found = [entry for entry in found if entry.parts and entry.parts[0] != ".earlier"]
        mine = [entry for entry in found if entry.parts[0] not in others]
        if found and not mine:
            continue
        files = [e.at(*e.parts[1:]) if e.parts[0] == assignment and e.parts[1:] else e for e in mine]
        attempt = Attempt(Identity("folder", name), files)
        for entry in files:
            if entry.parts == (TIMESTAMP,) and (time := _time(_head(entry))):
                attempt.time, attempt.files = time, [other for other in files if other is not entry]
        download.attempts.append(attempt)
    return download


def _exchange(entries: list[Entry], assignment: str) -> Download | None:
    attempts: dict[tuple[str, ...], Attempt] = {}
    used = False
    boxes = ((), ("inbound",))
    unused = set()
    for entry in entries:
        for depth, part in enumerate(entry.parts[:4]):
            if entry.parts[:depth][-1:] in boxes and (match := _EXCHANGE.fullmatch(part)):
                break
        else:
            # An exchange to which nothing has been submitted is no class of one.
            if entry.parts[-1] in ("inbound", "outbound") and entry.is_folder and len(entry.parts) < 3:
                unused.add(entry.parts[-1])
            continue
        used = True
        folder, inner = entry.parts[: depth + 1], entry.parts[depth + 1 :]
        if match["assignment"] != assignment:
            continue
        if folder not in attempts:
            # A random suffix follows the time, whose zone may itself start with a plus.
            time = _time(re.sub(r"(?<! )\+.*", "", match["time"]))
            attempts[folder] = Attempt(Identity("exchange", match["who"]), time=time, folder=folder)
        if inner != (TIMESTAMP,):
            attempts[folder].files.append(entry.at(*inner or folder[-1:]))
    if len(courses := {"/".join(folder[:-1]) for folder in attempts}) > 1:
        raise CourseError(f"This exchange holds several courses. Name one of: {', '.join(sorted(courses))}.")
    return Download("exchange", list(attempts.values())) if used or len(unused) == 2 else None


def _moodle(entries: list[Entry]) -> Download | None:
    download = Download("moodle")
    attempts: dict[str, Attempt] = {}
    for entry in entries:
        if not (match := _MOODLE.fullmatch(entry.parts[0])):
            download.strays.append(entry)
            continue
        name, _, number = match["who"].rpartition("_")
        if not number.isdecimal():
            name, number = match["who"].rstrip("_"), ""
        # Feedback goes back in the download's own style: in a folder, or under a longer name.
        prefix = entry.parts[0].removesuffix(match["file"]) + ("" if match["file"] else "/")
        who = Identity("moodle", name, number, prefix)
        attempt = attempts.setdefault(match["who"], Attempt(who))
        if match["plugin"] == "file":
            attempt.who = who
        if parts := tuple(filter(None, [match["file"], *entry.parts[1:]])):
            attempt.files.append(entry.at(*parts))
    download.attempts = list(attempts.values())
    return download if attempts else None


def _blackboard(entries: list[Entry]) -> Download | None:
    named = [(entry, _BLACKBOARD.fullmatch(entry.parts[0])) for entry in entries]
    matches = [(entry, match) for entry, match in named if match]
    if not matches:
        return None
    # Titles and usernames may both hold underscores; only a receipt says where one ends.
    logins: dict[str, str] = {}
    for entry, match in matches:
        if not match["file"]:
            for login in re.findall(r"\(([^()\n]+)\)\s*$", _head(entry), re.MULTILINE):
                if match["head"].endswith(f"_{login}"):
                    logins.setdefault(match["head"], login)
    titles = {head.removesuffix(login) for head, login in logins.items()}
    shared = os.path.commonprefix([match["head"] for _, match in matches])
    title = titles.pop() if len(titles) == 1 else shared[: shared.rfind("_") + 1]
    attempts: dict[tuple[str, str], Attempt] = {}
    for entry, match in matches:
        head, time = match["head"], match["time"]
        who = Identity(
            "blackboard", logins.get(head) or head.removeprefix(title), "", f"{head}_attempt_{time}_"
        )
        attempt = attempts.setdefault((head, time), Attempt(who, time=_local_time(time)))
        attempt.files.append(entry.at(match["file"] or "receipt.txt", *entry.parts[1:]))
    return Download("blackboard", list(attempts.values()), [entry for entry, match in named if not match])


def _canvas(entries: list[Entry]) -> Download | None:
    # A browser or unzipper may have made a folder of a student's zip, but then Canvas's files are beside it.
    readings = {name: _canvas_readings(name) for name in {entry.parts[0] for entry in entries}}
    loose = [entry for entry in entries if len(entry.parts) == 1 and not entry.is_folder]
    ours = [entry for entry in loose if readings[entry.parts[0]]]
    if not ours or len(ours) < sum(not readings[name] for name in _top_folders(entries)):
        return None
    plain = [int(r[0][1]["attachment"] or 0) for r in readings.values() if len(r) == 1]
    usual = statistics.median(filter(None, plain)) if any(plain) else 0
    download = Download("canvas")
    attempts: dict[tuple[str, str, bool], Attempt] = {}
    for entry in entries:
        if not readings[entry.parts[0]]:
            download.strays.append(entry)
            continue
        name, match = min(readings[entry.parts[0]], key=lambda reading: _oddness(reading[1], usual))
        file, serial, late = (
            match["file"] or match["entry"],
            int(match["attachment"] or 0),
            bool(match["late"]),
        )
        prefix = entry.parts[0].removesuffix(file)
        who = Identity("canvas", name, match["user"], prefix, late, match.re is _CANVAS_ANONYMOUS)
        attempt = attempts.setdefault((name, who.number, late), Attempt(who))
        if serial > attempt.serial:
            attempt.who, attempt.serial = who, serial
        attempt.files.append(entry.at(file, *entry.parts[1:]))
    download.attempts = list(attempts.values())
    return download


def _canvas_readings(name: str) -> list[tuple[str, re.Match[str]]]:
    """Every way to read it: the student's name and the file's may both hold numbers between underscores."""
    if (match := _CANVAS_ANONYMOUS.fullmatch(name)) and not match["user"].isdecimal():
        return [("anon", match)]
    places = [found.start() for found in re.finditer("_", name[:256])]
    readings = [(name[:at], match) for at in places if (match := _CANVAS_TAIL.fullmatch(name, at))]
    return readings[:1] if readings and readings[0][1]["late"] else readings


def _oddness(match: re.Match[str], usual: float) -> tuple[bool, int, bool]:
    """One assignment's uploads have numbers of like size, and `_1_` is likelier a team's than a user's."""
    distance = abs(math.log10(int(match["attachment"]) / usual)) if usual and match["attachment"] else 0
    return not match["late"], int(distance * 2), len(match["user"]) < 3


def _head(entry: Entry) -> str:
    try:
        if entry.open:
            with entry.open() as file:
                data = file.read(4096)
            return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    except READ_ERRORS:
        pass  # Reported when the file is copied.
    return ""


def _time(text: str) -> datetime | None:
    # nbgrader would read a detached `+0100` as 100 seconds.
    text = re.sub(r" (?=[+-]\d\d:?\d\d$)", "", printable(text).strip())
    try:
        # Without a year, the parser would fill in today's date.
        return parse_utc(text).replace(tzinfo=UTC) if re.search(r"\d{4}", text) else None
    except (ValueError, OverflowError, TypeError, OSError):
        return None


def _local_time(text: str) -> datetime | None:
    try:
        return datetime.strptime(text, "%Y-%m-%d-%H-%M-%S").astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None
