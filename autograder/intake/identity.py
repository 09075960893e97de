"""Who a student is to their learning platform, and the id that nbgrader knows them by."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["folder", "exchange", "canvas", "moodle", "blackboard"]

_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_MAX_ID = 60


@dataclass(frozen=True)
class Identity:
    kind: Kind
    name: str  #: The folder's name, the login, or the name as Canvas or Moodle wrote it.
    number: str = ""  #: Canvas's user id, or Moodle's participant or group id.
    prefix: str = ""  #: How the platform wants the name of this student's feedback file to start.
    late: bool = False  #: Canvas's mark.
    anonymous: bool = False  #: `number` is Canvas's anonymous id, which is in no grade sheet.

    def key(self, assignment: str, with_name: bool = False) -> str:
        """Equal for the same student. A number outlasts a change of name, and the end of blind marking."""
        if self.kind not in ("canvas", "moodle"):
            return f"login/{self.name}"
        scope = assignment if self.kind == "moodle" or self.anonymous else ""
        return f"{self.kind}/{scope}/{self.number}/{self.name if with_name or not self.number else ''}"


def assign_ids(identities: dict[str, Identity], known: dict[str, str]) -> dict[str, str]:
    """`known`, a map from key to id, with an id for each new key. No two differ by case alone."""
    ids = dict(known)
    taken = {student.casefold() for student in ids.values()}
    for key in sorted(identities.keys() - ids.keys()):
        who = identities[key]
        wanted = who.name
        if who.kind in ("canvas", "moodle"):
            wanted = "_".join(filter(None, ["-".join(who.name.split()), who.number]))
        ids[key] = next(c for c in _candidates(wanted, key) if c.casefold() not in taken)
        taken.add(ids[key].casefold())
    return ids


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
