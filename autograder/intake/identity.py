"""Who a student is to their learning platform, and the id that nbgrader knows them by."""

import hashlib
import re
import unicodedata
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from course_utils.archives import printable

Kind = Literal["folder", "exchange", "canvas", "moodle", "blackboard", "brightspace", "gradescope"]

_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_ID = 60


@dataclass(frozen=True)
class Identity:
    kind: Kind
    name: str  #: The folder's name, the login, or the name as the platform wrote it.
    number: str = ""  #: Canvas's user id, Moodle's participant or group id, or the like.
    prefix: str = ""  #: How the platform wants the name of this student's feedback file to start.
    late: bool = False  #: Canvas's mark.
    anonymous: bool = False  #: The name is hidden. Canvas's `number` is then in no grade sheet.
    email: str = ""
    file: str = ""  #: The upload that `prefix` belongs to. Canvas gives feedback its name.
    team: str = ""  #: The same for all who handed in one piece of work together.

    def printable(self) -> "Identity":
        texts = ("name", "number", "prefix", "email", "file", "team")
        return replace(self, **{name: printable(getattr(self, name)) for name in texts})  # type: ignore[arg-type]

    def key(self, assignment: str, with_name: bool = False) -> str:
        """Gives a key that is equal for one student. A number outlasts a new name, and blind marking."""
        if self.kind == "gradescope":
            return f"gradescope/{self.email.casefold() or self.number or self.name}"
        if self.kind == "brightspace":  # What its number means is not documented, so the name must agree too.
            return f"brightspace/{self.number}/{self.name}"
        if self.kind not in ("canvas", "moodle"):
            return f"login/{self.name}"
        scope = assignment if self.kind == "moodle" or self.anonymous else ""
        return f"{self.kind}/{scope}/{self.number}/{self.name if with_name or not self.number else ''}"


def made_up_id(who: Identity, key: str, taken: Container[str]) -> str:
    """Makes an id for a sender who is on no class list."""
    wanted = who.name
    if who.kind in ("canvas", "moodle", "brightspace"):
        wanted = "_".join(filter(None, ["-".join(who.name.split()), who.number]))
    elif who.kind == "gradescope":
        wanted = who.email.partition("@")[0] or who.number or "-".join(who.name.split())
    return free_id(wanted, key, taken)


def free_id(wanted: str, key: str, taken: Container[str]) -> str:
    """Gives `wanted`, respelled if it troubles nbgrader or a file system, or is `taken` in lower case."""
    return next(candidate for candidate in _candidates(wanted, key) if candidate.casefold() not in taken)


def is_respelled(who: Identity, student: str) -> bool:
    """Says whether the id is only this folder's name or login, spelled otherwise."""
    return student in _candidates(who.name, f"login/{who.name}")


def _candidates(wanted: str, key: str) -> Iterable[str]:
    wanted = unicodedata.normalize("NFC", wanted)
    # Letters, their accents and digits of any script, and what is common in logins and names.
    safe = "".join(c if unicodedata.category(c)[0] in "LMN" or c in " ._-@" else "_" for c in wanted)
    safe = safe.encode()[: 2 * _MAX_ID].decode(errors="ignore")[:_MAX_ID].lstrip(" .-@").rstrip(" .")
    if safe and safe == wanted and not _DEVICE.fullmatch(safe):
        yield safe
    mark = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
    for length in range(6, len(mark)):
        yield f"{safe.replace('.', '_').strip('_') or 'student'}-{mark[:length]}"
