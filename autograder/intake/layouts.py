"""Recognises a download by the names in it, and sorts its files into students' attempts."""

import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo

import yaml

from autograder import times
from autograder.course import CourseError
from autograder.encoding import decode
from autograder.intake.identity import Identity
from autograder.store import TIMESTAMP
from course_utils.archives import MB, FileEntry, Unreadable, printable

_MOODLE = re.compile(r"(?P<who>.*?)_assignsubmission_(?P<plugin>[a-z]+)_?(?P<file>.*)", re.DOTALL)
_BLIND = re.compile(
    r"participante?|teilnehmer\W?in|deelnemer|partecipante|deltagare|uczestnik|участник", re.I
)
# The word before the time is `attempt` in the teacher's language.
_BLACKBOARD = re.compile(
    r"(?P<head>.+?)_(?P<word>[^_\d]+)_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)", re.DOTALL
)
_BRIGHTSPACE = re.compile(
    r"(?P<user>\d+)-\d+ +- (?P<who>.+?) *- +(?P<time>[^-]{0,30}?\d{4}[^-]{3,16}?)(?: +- (?P<file>.+))?",
    re.DOTALL,
)
_GRADESCOPE, _MOST_METADATA = "submission_metadata.yml", 200 * MB
_EXCHANGE = re.compile(r"(?P<who>.+)\+(?P<assignment>[^+]+)\+(?P<time>\d{4}-\d\d-\d\d[ T]\d\d.*)")
_CANVAS_FILE = r"(?:(?P<attachment>[1-9][0-9]{0,18})_(?P<file>.+)|(?P<entry>(?:text|link)\.html))"
_CANVAS_ANONYMOUS = re.compile(rf"(?P<late>LATE_|late_)?anon_(?P<user>[A-Za-z0-9]{{5}})_{_CANVAS_FILE}", re.S)
_CANVAS_TAIL = re.compile(rf"(?P<late>_LATE|_late)?_(?P<user>[1-9][0-9]{{0,18}})_{_CANVAS_FILE}", re.S)


@dataclass(frozen=True)
class Stamp:
    """What one source says of when work was handed in."""

    text: str = ""  #: As it was written. Empty if the source gives no time.
    time: datetime | None = None  #: In UTC, as it was last read.
    unclear: str = ""  #: Why the text gives no time, as the rest of a sentence.

    @classmethod
    def read(cls, text: str, zone: tzinfo | None = None) -> "Stamp":
        if not (text := printable(text).strip()[:100]):
            return cls()
        try:
            return cls(text, times.read(text, zone))
        except times.Unclear as error:
            return cls(text, unclear=str(error))


@dataclass
class Delivery:
    who: Identity
    files: list[FileEntry] = field(default_factory=list)  #: Named from the student's own folder.
    stamp: Stamp = Stamp()
    serial: int = 0  #: Canvas gives no time, but numbers its uploads in order.
    folder: tuple[str, ...] = ()  #: Its place in an exchange.


@dataclass
class Download:
    attempts: list[Delivery] = field(default_factory=list)
    strays: list[FileEntry] = field(default_factory=list)  #: Files that belong to no student.


def sort_out(entries: list[FileEntry], assignment: str, others: Collection[str], zipped: bool) -> Download:
    """Sorts a download's files into attempts. Folders of the `others` assignments are passed over."""
    escaping = [entry for entry in entries if entry.parts[0] == ".."]
    levels = list(_unwrap([entry for entry in entries if entry.parts[0] != ".."]))
    download = _exchange(entries, assignment)
    for _, level, outside in levels:
        for platform in (_gradescope, _moodle, _brightspace, _blackboard, _canvas):
            if not download and (download := platform(level)):
                download.strays += outside
    if not download:
        _, level, outside = levels[_class_level(levels, {assignment, *others}, zipped)]
        download = folders(level, assignment, others)
        download.strays += outside
    download.strays = [entry for entry in [*download.strays, *escaping] if not entry.is_folder]
    return download


#: A wrapping folder, what it holds, and what lies outside it.
_Level = tuple[str, list[FileEntry], list[FileEntry]]


def _top_folders(entries: list[FileEntry]) -> set[str]:
    names = {entry.parts[0] for entry in entries if len(entry.parts) > 1 or entry.is_folder}
    return {name for name in names if not name.startswith(".")}


def _unwrap(entries: list[FileEntry]) -> Iterator[_Level]:
    wrapper = ""
    outside: list[FileEntry] = []
    for _ in range(8):
        yield wrapper, entries, outside
        if len(names := _top_folders(entries)) != 1:
            return
        wrapper = names.pop()
        outside = outside + [entry for entry in entries if entry.parts[0] != wrapper]
        entries = [e.at(*e.parts[1:]) for e in entries if e.parts[0] == wrapper and len(e.parts) > 1]


def _class_level(levels: list[_Level], assignments: set[str], zipped: bool) -> int:
    """Finds the level that holds the class. A lone folder either wraps the class or is the only student's."""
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


def folders(entries: list[FileEntry], assignment: str, others: Collection[str]) -> Download:
    """Reads `<student>/...`, or nbgrader's `<student>/<assignment>/...`."""
    download = Download()
    by_student: dict[str, list[FileEntry]] = defaultdict(list)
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
        attempt = Delivery(Identity("folder", name), files)
        for entry in files:
            if entry.parts == (TIMESTAMP,) and entry.open:
                attempt.stamp = Stamp.read(_head(entry), UTC)
                attempt.files = [other for other in files if other is not entry]
        download.attempts.append(attempt)
    return download


def _exchange(entries: list[FileEntry], assignment: str) -> Download | None:
    attempts: dict[tuple[str, ...], Delivery] = {}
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
            stamp = Stamp.read(re.sub(r"(?<! )\+.*", "", match["time"]), UTC)
            attempts[folder] = Delivery(Identity("exchange", match["who"]), stamp=stamp, folder=folder)
        if inner != (TIMESTAMP,):
            attempts[folder].files.append(entry.at(*inner or folder[-1:]))
    if len(courses := {"/".join(folder[:-1]) for folder in attempts}) > 1:
        raise CourseError(f"This exchange holds several courses. Name one of: {', '.join(sorted(courses))}.")
    return Download(list(attempts.values())) if used or len(unused) == 2 else None


def _moodle(entries: list[FileEntry]) -> Download | None:
    download = Download()
    attempts: dict[str, Delivery] = {}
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
        attempt = attempts.setdefault(match["who"], Delivery(who))
        if match["plugin"] == "file":
            attempt.who = who
        if parts := tuple(filter(None, [match["file"], *entry.parts[1:]])):
            attempt.files.append(entry.at(*parts))
    download.attempts = list(attempts.values())
    # Blind marking calls everyone by one word, in the teacher's language.
    names = {attempt.who.name for attempt in download.attempts}
    for attempt in download.attempts:
        name = attempt.who.name
        if _BLIND.fullmatch(name) or (len(attempts) > len(names) == 1 and " " not in name):
            attempt.who = replace(attempt.who, anonymous=True)
    return download if attempts else None


def _brightspace(entries: list[FileEntry]) -> Download | None:
    download = Download()
    attempts: dict[tuple[str, ...], Delivery] = {}
    for entry in entries:
        if not (match := _BRIGHTSPACE.fullmatch(entry.parts[0])):
            download.strays.append(entry)
            continue
        name, file = " ".join(match["who"].split()), match["file"] or ""
        if (key := (match["user"], name, match["time"])) not in attempts:
            prefix = entry.parts[0].removesuffix(file) + ("" if file else "/")
            # A file's name has no colon, so a quarter past one is written 115.
            stamp = Stamp.read(re.sub(r"(?<=\d{4}) +(\d\d?)[:_]?(\d\d)(?!\d)", r" \1:\2", match["time"]))
            attempts[key] = Delivery(Identity("brightspace", name, match["user"], prefix), stamp=stamp)
        if parts := tuple(filter(None, [file, *entry.parts[1:]])):
            attempts[key].files.append(entry.at(*parts))
    download.attempts = list(attempts.values())
    return download if attempts else None


def _gradescope(entries: list[FileEntry]) -> Download | None:
    """Only the metadata says whose a folder is. A group's folder becomes an attempt of each member."""
    metadata = next((entry for entry in entries if entry.parts == (_GRADESCOPE,) and entry.open), None)
    names = _top_folders(entries)
    numbered = [name for name in names if re.fullmatch(r"submission_\d+", name)]
    if not metadata and numbered and len(numbered) == len(names):
        raise CourseError(
            f"This is Gradescope's export without its {_GRADESCOPE}, which alone says whose each folder is. "
            "Give the whole export."
        )
    if not metadata or not numbered:
        return None
    files = defaultdict(list)
    for entry in entries:
        files[entry.parts[0]].append(entry)
    download = Download()
    for folder, submitters, stamp in _submissions(metadata):
        inside = files.pop(folder, []) if submitters else []
        own = [entry.at(*entry.parts[1:]) for entry in inside if entry.parts[1:]]
        for person in submitters:
            name, number, email = (str(person.get(key) or "").strip() for key in (":name", ":sid", ":email"))
            team = folder if len(submitters) > 1 else ""
            who = Identity("gradescope", name, number, email=email, team=team)
            download.attempts.append(Delivery(who, own, stamp))
    download.strays = [entry for left in files.values() for entry in left if entry is not metadata]
    return download


def _submissions(metadata: FileEntry) -> list[tuple[str, list[dict[str, str]], Stamp]]:
    try:
        # This loader makes only text, lists and tables, and so keeps the zeros that lead an id.
        found = yaml.load(metadata.read(_MOST_METADATA), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return [
            (folder, list(map(dict, about[":submitters"])), Stamp.read(about.get(":created_at", ""), UTC))
            for folder, about in found.items()
        ]
    except (Unreadable, ValueError, RecursionError, yaml.YAMLError, AttributeError, KeyError, TypeError):
        raise CourseError(f"{_GRADESCOPE} is damaged, or lacks the submitters. Export it again.") from None


def _blackboard(entries: list[FileEntry]) -> Download | None:
    named = [(entry, _BLACKBOARD.fullmatch(entry.parts[0])) for entry in entries]
    matches = [(entry, match) for entry, match in named if match]
    # In a download of another kind, one student's file may happen to have a time in its name.
    is_sure = any(match["word"] == "attempt" or not match["file"] for _, match in matches)
    ours = [entry for entry, _ in matches if is_sure or not _canvas_readings(entry.parts[0])]
    if not ours or len(ours) < sum(entry.is_work for entry, match in named if not match):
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
    attempts: dict[tuple[str, str], Delivery] = {}
    for entry, match in matches:
        head, time = match["head"], match["time"]
        login = logins.get(head) or head.removeprefix(title)
        who = Identity("blackboard", login, "", f"{head}_{match['word']}_{time}_")
        stamp = Stamp.read(f"{time[:10]} {time[11:].replace('-', ':')}")
        attempt = attempts.setdefault((head, time), Delivery(who, stamp=stamp))
        attempt.files.append(entry.at(match["file"] or "receipt.txt", *entry.parts[1:]))
    return Download(list(attempts.values()), [entry for entry, match in named if not match])


def _canvas(entries: list[FileEntry]) -> Download | None:
    # A browser or unzipper may have made a folder of a student's zip, but then Canvas's files are beside it.
    readings = {name: _canvas_readings(name) for name in {entry.parts[0] for entry in entries}}
    loose = [entry for entry in entries if len(entry.parts) == 1 and not entry.is_folder]
    ours = [entry for entry in loose if readings[entry.parts[0]]]
    if not ours or len(ours) < sum(not readings[name] for name in _top_folders(entries)):
        return None
    plain = [int(r[0][1]["attachment"] or 0) for r in readings.values() if len(r) == 1]
    usual = statistics.median(filter(None, plain)) if any(plain) else 0
    download = Download()
    attempts: dict[tuple[str, str, bool], Delivery] = {}
    for entry in entries:
        if not readings[entry.parts[0]]:
            download.strays.append(entry)
            continue
        name, match = min(readings[entry.parts[0]], key=lambda reading: _oddness(reading[1], usual))
        file, serial = match["file"] or match["entry"], int(match["attachment"] or 0)
        prefix, late = entry.parts[0].removesuffix(file), bool(match["late"])
        who = Identity("canvas", name, match["user"], prefix, late, match.re is _CANVAS_ANONYMOUS, file=file)
        attempt = attempts.setdefault((name, who.number, late), Delivery(who))
        # Feedback arrives under the name of the upload that it answers, so that should be the notebook.
        if (_suits_feedback(file), serial) > (_suits_feedback(attempt.who.file), attempt.serial):
            attempt.who = who
        attempt.serial = max(attempt.serial, serial)
        attempt.files.append(entry.at(file, *entry.parts[1:]))
    download.attempts = list(attempts.values())
    return download


def _suits_feedback(file: str) -> tuple[bool, ...]:
    name = file.lower()
    return name.endswith(".ipynb"), name.endswith(".zip"), ".ipynb" in name


def _canvas_readings(name: str) -> list[tuple[str, re.Match[str]]]:
    """Lists every way to read the name, since a student's name and a file's may both hold `_123_`."""
    if (match := _CANVAS_ANONYMOUS.fullmatch(name)) and not match["user"].isdecimal():
        return [("anon", match)]
    places = [found.start() for found in re.finditer("_", name[:256])]
    readings = [(name[:at], match) for at in places if (match := _CANVAS_TAIL.fullmatch(name, at))]
    return readings[:1] if readings and readings[0][1]["late"] else readings


def _oddness(match: re.Match[str], usual: float) -> tuple[bool, int, bool]:
    """Ranks a reading. One assignment's uploads have like numbers, and `_1_` is seldom a user's."""
    distance = abs(math.log10(int(match["attachment"]) / usual)) if usual and match["attachment"] else 0
    return not match["late"], int(distance * 2), len(match["user"]) < 3


def _head(entry: FileEntry) -> str:
    try:
        return decode(entry.read(4096), "replace")
    except Unreadable:
        return ""  # The fault is reported when the file is copied.
